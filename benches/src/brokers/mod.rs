//! The gateway's CPU and latency beside Mosquitto's and rumqttd's. `brokers [WORD]...` runs the loads with those words.

mod load;

use std::path::Path;

use crate::bars::Bars;
use crate::gateway::Gateway;
use crate::median::{median, rounds};
use crate::peers;
use crate::process::Process;
use anyhow::{anyhow, bail, ensure};
use rumqttc::QoS;

pub use load::{Cost, Load, Pace, Traffic};

const ROUNDS: usize = 5;

#[derive(Clone, Copy, Debug)]
enum Broker {
    Tildemq,
    Mosquitto,
    Rumqttd,
}

pub fn run(words: &[&str]) -> anyhow::Result<()> {
    let (mut bars, mut has_run) = (Bars::default(), false);
    for is_plain in [true, false] {
        for qos in [QoS::AtMostOnce, QoS::AtLeastOnce] {
            for (pace, speed, count) in [(Pace::Bursts, "bursts", 30_000), (Pace::Single, "single", 3_000)] {
                let name = format!("{} qos{} {speed}", if is_plain { "plain" } else { "queries" }, qos as u8);
                if words.iter().all(|word| name.contains(word)) {
                    println!("{name}");
                    compare(&name, is_plain, Load { qos, pace, count }, &mut bars)?;
                    has_run = true;
                }
            }
        }
    }
    ensure!(has_run, "no load has those words, which are: plain, queries, qos0, qos1, bursts, single");
    bars.finish()
}

fn compare(name: &str, is_plain: bool, load: Load, bars: &mut Bars) -> anyhow::Result<()> {
    let entrants = if is_plain {
        [Broker::Tildemq, Broker::Mosquitto, Broker::Rumqttd]
            .map(|broker| (broker, Traffic::plain(load)))
            .into()
    } else {
        let queries = Traffic::by_queries(load)?;
        let filters = queries.by_plain_filters();
        vec![(Broker::Tildemq, queries), (Broker::Mosquitto, filters)]
    };
    let mut costs = vec![Vec::new(); entrants.len()];
    for _ in 0..rounds(ROUNDS) {
        for ((broker, traffic), costs) in entrants.iter().zip(&mut costs) {
            costs.push(measure(|folder| start(*broker, folder), traffic)?);
        }
    }
    for ((broker, _), costs) in entrants.iter().zip(&costs) {
        let Cost { cpu, p99 } = Cost::median(costs);
        let latency = if load.pace == Pace::Single { format!(", p99 {p99:.0} µs") } else { String::new() };
        println!("  {broker:?}: {cpu:.1} µs of CPU a message{latency}");
    }
    let ratio = |of: fn(&Cost) -> f64| {
        median(costs[0].iter().zip(&costs[1]).map(|(gateway, mosquitto)| of(gateway) / of(mosquitto)))
    };
    let (cpu_bar, p99_bar) = match (is_plain, load.pace) {
        (true, Pace::Bursts) => (0.25, None),
        (true, Pace::Single) => (1.0, Some(1.25)),
        (false, Pace::Bursts) => (0.4, None),
        (false, Pace::Single) => (1.25, Some(2.0)),
    };
    bars.at_most(&format!("{name}: CPU, times Mosquitto's"), ratio(|cost| cost.cpu), cpu_bar);
    if let Some(bar) = p99_bar {
        bars.at_most(&format!("{name}: p99, times Mosquitto's"), ratio(|cost| cost.p99), bar);
    }
    Ok(())
}

/// The broker has one core and its clients another, as if they were on other machines.
pub fn measure(
    start: impl Fn(&Path) -> anyhow::Result<(u16, Process)> + Sync,
    traffic: &Traffic,
) -> anyhow::Result<Cost> {
    let cores = core_affinity::get_core_ids().unwrap_or_default();
    let (Some(&for_clients), Some(&for_broker)) = (cores.first(), cores.get(1)) else {
        bail!("this needs two cores")
    };
    let work = || {
        core_affinity::set_for_current(for_broker);
        let folder = tempfile::tempdir()?;
        let (port, process) = start(folder.path())?;
        core_affinity::set_for_current(for_clients);
        traffic.run(port, &process)
    };
    std::thread::scope(|scope| scope.spawn(work).join()).map_err(|_| anyhow!("the load failed"))?
}

fn start(broker: Broker, folder: &Path) -> anyhow::Result<(u16, Process)> {
    match broker {
        Broker::Tildemq => Gateway::in_memory(folder, "").map(|gateway| (gateway.port, gateway.process)),
        Broker::Mosquitto => peers::mosquitto(folder),
        Broker::Rumqttd => peers::rumqttd_apart(),
    }
}
