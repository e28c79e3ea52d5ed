//! The gateway's size, its time to start, and its memory.

use std::time::{Duration, Instant};

use crate::bars::Bars;
use crate::client::Client;
use crate::gateway::{self, Gateway};
use crate::median::median;
use crate::queries;
use rumqttc::{Publish, QoS};
use tildemq_firmware_sim::Building;

const QUERIES_A_CLIENT: usize = 10;
const STARTS: usize = 9;
const MINUTES: u64 = 5;

pub fn run() -> anyhow::Result<()> {
    let (mut bars, folder) = (Bars::default(), tempfile::tempdir()?);
    println!("with a data folder");
    bars.at_most("MB of binary", gateway::binary()?.metadata()?.len() as f64 / 1e6, 25.0);
    let starts = (0..STARTS).map(|_| time_start()).collect::<Result<Vec<_>, _>>()?;
    bars.at_most("seconds from the start to a CONNACK", median(starts), 0.5);
    let gateway = Gateway::start(folder.path(), "")?;
    Client::connect(gateway.port, "first", false)?;
    std::thread::sleep(Duration::from_secs(3));
    let idle = gateway.process.megabytes("VmHWM")?;
    bars.at_most("MB idle", idle, 20.0);

    let (small, large) = (peak_megabytes(1_000)?, peak_megabytes(10_000)?);
    bars.at_most("MB with 1,000 devices and 1,000 queries", small, 64.0);
    println!("  MB with ten times that: {large:.2}");
    bars.at_most("times as much above idle", (large - idle) / (small - idle), 10.0);
    bars.finish()
}

/// Seconds until a gateway with a new data folder has accepted a client.
fn time_start() -> anyhow::Result<f64> {
    let folder = tempfile::tempdir()?;
    let start = Instant::now();
    let gateway = Gateway::start(folder.path(), "")?;
    Client::connect(gateway.port, "first", false)?;
    Ok(start.elapsed().as_secs_f64())
}

/// Each device has a connection of its own, and reports for a few simulated minutes.
fn peak_megabytes(count: usize) -> anyhow::Result<f64> {
    rlimit::increase_nofile_limit(2 * count as u64)?;
    let folder = tempfile::tempdir()?;
    let gateway = Gateway::start(folder.path(), "limits.connections = 20_000")?;
    for (number, own) in queries::many(count).chunks(QUERIES_A_CLIENT).enumerate() {
        let mut client = Client::connect(gateway.port, &format!("reader {number}"), false)?;
        own.iter().try_for_each(|query| client.subscribe(&format!("$match/{query}/#"), QoS::AtMostOnce))?;
        let reader = std::thread::Builder::new().stack_size(128 << 10);
        reader.spawn(move || while client.read().is_ok() {})?;
    }
    let connect = |number| Client::connect(gateway.port, &format!("device {number}"), false);
    let mut devices = (0..count).map(connect).collect::<Result<Vec<_>, _>>()?;
    let mut end = None;
    for sent in Building::new(1, count) {
        if sent.time > *end.get_or_insert(sent.time + Duration::from_secs(60 * MINUTES)) {
            break;
        }
        let message =
            Publish { retain: sent.retain, ..Publish::new(sent.topic, QoS::AtMostOnce, sent.payload) };
        devices[sent.device].publish_all([message].into_iter(), drop)?;
    }
    gateway.process.megabytes("VmHWM")
}
