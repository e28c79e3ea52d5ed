//! What keeping the history costs, and what skipping saves when it is read.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::ensure;
use rumqttc::{Publish, QoS};
use tildemq_firmware_sim::{Building, DEFAULT_DEVICES};

use crate::bars::Bars;
use crate::brokers::{self, Load, Pace, Traffic};
use crate::client::Client;
use crate::gateway::{self, Gateway};
use crate::median::Comparison;

const PAIRS: usize = 9;
const EVENTS: usize = 1_000_000;
/// One event in so many is from a gas detector.
const RARITY: usize = 1_000;
/// Longer than a batch stays open.
const SEALING: Duration = Duration::from_secs(7);

pub fn run() -> anyhow::Result<()> {
    let mut bars = Bars::default();
    let load = Load { qos: QoS::AtMostOnce, pace: Pace::Bursts, count: 100_000 };
    for (name, traffic) in [("plain", Traffic::plain(load)), ("100 queries", Traffic::by_queries(load)?)] {
        let cpu = |config| {
            let start =
                |folder: &Path| Gateway::start(folder, config).map(|gateway| (gateway.port, gateway.process));
            brokers::measure(start, &traffic).map(|cost| cost.cpu)
        };
        let Comparison { baseline: without, subject: with, ratio } =
            Comparison::of(PAIRS, || Ok((cpu("history.days = 0")?, cpu("")?)))?;
        println!("{name}: {without:.1} µs of CPU a message without history, {with:.1} with");
        bars.at_most("times the CPU", ratio, 1.25);
    }
    reading(&mut bars)?;
    bars.finish()
}

fn reading(bars: &mut Bars) -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let gateway = Gateway::start(folder.path(), "storage.quota_bytes = 1_000_000_000")?;
    let messages = Building::new(1, DEFAULT_DEVICES).take(EVENTS).enumerate().map(|(number, sent)| {
        match number % RARITY {
            0 => Publish::new("cellar/detector", QoS::AtLeastOnce, r#"{"radon": 300}"#),
            _ => Publish::new(sent.topic, QoS::AtMostOnce, sent.payload),
        }
    });
    Client::connect(gateway.port, "building", false)?.publish_all(messages, drop)?;
    std::thread::sleep(SEALING);
    let megabytes = gateway.metric("history_bytes")? as f64 / 1e6;
    let time = |query: &str| {
        let (start, mut command) = (Instant::now(), Command::new(gateway::binary()?));
        let done =
            command.args(["history", query, "--json", "--data", "data"]).current_dir(&folder).output()?;
        ensure!(done.stderr.is_empty(), "{}", String::from_utf8_lossy(&done.stderr));
        anyhow::Ok((start.elapsed().as_secs_f64(), done.stdout))
    };
    let Comparison { baseline: selective, subject: full, ratio } = Comparison::of(PAIRS, || {
        // The second query finds the same, but every message could satisfy it, so that none is passed over.
        let (selective, full) = (time("radon > 100")?, time("radon > 100 or (*, not *)")?);
        let found = [&selective, &full].map(|(_, lines)| lines.iter().filter(|&&byte| byte == b'\n').count());
        ensure!(found == [EVENTS / RARITY; 2], "found {found:?}");
        Ok((selective.0, full.0))
    })?;
    println!(
        "{EVENTS} events in {megabytes:.0} MB: {selective:.3} s for a selective query, {full:.3} s for a full scan"
    );
    bars.at_least("times as fast", ratio, 10.0);
    Ok(())
}
