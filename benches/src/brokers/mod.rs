//! The gateway's CPU and latency beside Mosquitto's and rumqttd's. `brokers [WORD]...` runs the loads with those words.

mod load;

use std::path::Path;

use crate::bars::Bars;
use crate::gateway::Gateway;
use crate::peers;
use crate::process::Process;
use anyhow::{anyhow, bail, ensure};
use rumqttc::QoS;

pub use load::{Cost, Load, Traffic};

const ROUNDS: usize = 5;
const PACE: u32 = 2_000;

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
            for (rate, speed, count) in [(None, "saturated", 60_000), (Some(PACE), "paced", 5_000)] {
                let name = format!("{} qos{} {speed}", if is_plain { "plain" } else { "queries" }, qos as u8);
                if words.iter().all(|word| name.contains(word)) {
                    println!("{name}");
                    compare(is_plain, Load { qos, rate, count }, &mut bars)?;
                    has_run = true;
                }
            }
        }
    }
    ensure!(has_run, "no load has those words, which are: plain, queries, qos0, qos1, saturated, paced");
    bars.finish()
}

fn compare(is_plain: bool, load: Load, bars: &mut Bars) -> anyhow::Result<()> {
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
    for _ in 0..ROUNDS {
        for ((broker, traffic), costs) in entrants.iter().zip(&mut costs) {
            costs.push(measure(|folder| start(*broker, folder), traffic)?);
        }
    }
    let medians: Vec<Cost> = costs.iter().map(|costs| Cost::median(costs)).collect();
    for ((broker, _), Cost { cpu, p99 }) in entrants.iter().zip(&medians) {
        let latency = load.rate.map(|_| format!(", p99 {p99:.0} µs")).unwrap_or_default();
        println!("  {broker:?}: {cpu:.1} µs of CPU a message{latency}");
    }
    bars.at_most(
        "CPU, times Mosquitto's",
        medians[0].cpu / medians[1].cpu,
        if is_plain { 1.0 } else { 1.25 },
    );
    if load.rate.is_some() {
        bars.at_most("p99, times Mosquitto's", medians[0].p99 / medians[1].p99, 2.0);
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
