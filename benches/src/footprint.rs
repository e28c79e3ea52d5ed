//! The gateway's size, its time to start, and its memory.

use std::time::{Duration, Instant};

use crate::bars::Bars;
use crate::client::{Client, as_publish};
use crate::gateway::{self, Gateway};
use crate::median::{median, rounds};
use crate::queries;
use crate::readers::Readers;
use rumqttc::QoS;
use tildemq_firmware_sim::Building;

const QUERIES_A_CLIENT: usize = 10;
const STARTS: usize = 9;
const MINUTES: u64 = 5;
/// Time for an allocator to return what it has freed.
const REST: Duration = Duration::from_secs(3);

pub fn run() -> anyhow::Result<()> {
    let (mut bars, folder) = (Bars::default(), tempfile::tempdir()?);
    println!("with a data folder");
    bars.at_most("MB of binary", gateway::binary()?.metadata()?.len() as f64 / 1e6, 25.0);
    let starts = (0..STARTS).map(|_| time_start()).collect::<Result<Vec<_>, _>>()?;
    bars.at_most("seconds from the start to a CONNACK", median(starts), 0.5);
    let gateway = Gateway::start(folder.path(), "")?;
    Client::connect(gateway.port, "first", false)?;
    std::thread::sleep(REST);
    let idle = gateway.process.megabytes("VmHWM")?;
    bars.at_most("MB idle", idle, 20.0);

    let (small, large) = (peak_megabytes(1_000)?, peak_megabytes(10_000)?);
    bars.at_most("MB with 1,000 devices and 1,000 queries", small, 64.0);
    println!("  MB with ten times that: {large:.2}");
    bars.at_most("times as much above idle", (large - idle) / (small - idle), 10.0);
    private_memory(&mut bars)?;
    bars.finish()
}

/// Only the figure that does not depend on the page cache.
pub fn run_private() -> anyhow::Result<()> {
    let mut bars = Bars::default();
    private_memory(&mut bars)?;
    bars.finish()
}

fn private_memory(bars: &mut Bars) -> anyhow::Result<()> {
    let once = |_| {
        let folder = tempfile::tempdir()?;
        let gateway = Gateway::start(folder.path(), "")?;
        let _devices = connect_and_report(&gateway, 900)?;
        std::thread::sleep(REST);
        gateway.process.megabytes("RssAnon")
    };
    let sizes = (0..rounds(3)).map(once).collect::<Result<Vec<_>, _>>()?;
    bars.at_most("MB of private memory with 900 devices", median(sizes), 16.0);
    Ok(())
}

/// Seconds until a gateway with a new data folder has accepted a client.
fn time_start() -> anyhow::Result<f64> {
    let folder = tempfile::tempdir()?;
    let start = Instant::now();
    let gateway = Gateway::start(folder.path(), "")?;
    Client::connect(gateway.port, "first", false)?;
    Ok(start.elapsed().as_secs_f64())
}

/// With this many devices, and as many queries.
fn peak_megabytes(count: usize) -> anyhow::Result<f64> {
    let folder = tempfile::tempdir()?;
    let gateway = Gateway::start(folder.path(), "limits.connections = 20_000")?;
    Readers::start(gateway.port, &queries::many(count), QUERIES_A_CLIENT)?;
    let _devices = connect_and_report(&gateway, count)?;
    gateway.process.megabytes("VmHWM")
}

/// Each device has a connection of its own, and reports for a few simulated minutes.
fn connect_and_report(gateway: &Gateway, count: usize) -> anyhow::Result<Vec<Client>> {
    let connect = |number| Client::connect(gateway.port, &format!("device {number}"), false);
    let mut devices = (0..count).map(connect).collect::<Result<Vec<_>, _>>()?;
    let mut end = None;
    for sent in Building::new(1, count) {
        if sent.time > *end.get_or_insert(sent.time + Duration::from_secs(60 * MINUTES)) {
            break;
        }
        devices[sent.device].publish_all([as_publish(&sent, QoS::AtMostOnce)].into_iter(), drop)?;
    }
    Ok(devices)
}
