//! What steady, durable traffic writes to the disk in a day.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rumqttc::{Publish, QoS};

use crate::bars::Bars;
use crate::client::Client;
use crate::gateway::Gateway;

pub const USUAL_SECONDS: u32 = 150;
const DEVICES: u32 = 200;
/// Seconds between a device's reports.
const PERIOD: u32 = 30;

pub fn run(seconds: u32) -> anyhow::Result<()> {
    // Beside this program, since the usual place for temporary files may be in memory.
    let folder = tempfile::tempdir_in(std::env::current_exe()?.parent().context("no folder")?)?;
    let gateway = Gateway::start(folder.path(), "")?;
    let mut subscriber = Client::connect(gateway.port, "logger", true)?;
    subscriber.subscribe("sensors/#", QoS::AtLeastOnce)?;
    let connect = |number| Client::connect(gateway.port, &format!("device {number}"), false);
    let mut devices = (0..DEVICES).map(connect).collect::<Result<Vec<_>, _>>()?;
    let mut random = fastrand::Rng::with_seed(1);
    let mut report = |number: u32| {
        let device = number % DEVICES;
        let message = Publish::new(
            format!("sensors/room{}/climate{device}", device / 4),
            QoS::AtLeastOnce,
            reading(&mut random),
        );
        devices[device as usize].publish(Publish { retain: true, ..message })?;
        subscriber.receive(|message| message.payload.len())
    };

    // First reports, and the history's batch of them, are written only once in a gateway's life.
    (0..DEVICES).try_for_each(|number| report(number).map(drop))?;
    std::thread::sleep(Duration::from_secs(7));
    let (before, start, mut payload_bytes) = (gateway.process.written_bytes()?, Instant::now(), 0);
    let count = seconds * DEVICES / PERIOD;
    for number in 0..count {
        payload_bytes += report(number)?;
        let next = Duration::from_secs(((number + 1) * PERIOD).into()) / DEVICES;
        std::thread::sleep(next.saturating_sub(start.elapsed()));
    }
    let written = (gateway.process.written_bytes()? - before) as f64;
    ensure!(written > 0.0, "{} is not on a disk that counts its writes", folder.path().display());
    let (mut bars, count) = (Bars::default(), f64::from(count));
    println!(
        "{count} messages of {:.0} bytes in {seconds} s: {:.0} bytes written for each",
        payload_bytes as f64 / count,
        written / count
    );
    bars.at_most("GB written a day", written / f64::from(seconds) * 86_400.0 / 1e9, 1.5);
    bars.finish()
}

/// As Zigbee2MQTT sends it.
fn reading(random: &mut fastrand::Rng) -> String {
    let mut between = |low: f64, high: f64| low + random.f64() * (high - low);
    format!(
        concat!(
            r#"{{"battery":{:.0},"humidity":{:.2},"linkquality":{:.0},"pressure":{:.1},"temperature":{:.2},"#,
            r#""voltage":{:.0},"co2":{:.0},"illuminance_lux":{:.0},"power_outage_count":3,"occupancy":false}}"#
        ),
        between(60.0, 100.0),
        between(35.0, 60.0),
        between(40.0, 200.0),
        between(990.0, 1030.0),
        between(19.0, 25.0),
        between(2900.0, 3100.0),
        between(420.0, 1200.0),
        between(0.0, 800.0),
    )
}
