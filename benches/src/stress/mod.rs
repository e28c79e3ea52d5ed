//! Puts the gateway through crashes, floods and outages, on loopback. `stress [WORD]...` picks trials and transports.

mod exactly_once;
mod kills;
mod memory;
mod outage;

use anyhow::ensure;

use crate::transport::Transport;

/// The publishers outrun a subscriber that is away for a third of the time, and what a full backlog drops is not promised.
const LARGE_BACKLOGS: &str = "limits = { backlog_bytes = 500_000_000, total_backlog_bytes = 500_000_000 }";

type Trial = fn(Transport) -> anyhow::Result<()>;

const TRIALS: [(&str, Trial, &[Transport]); 6] = [
    ("kills", kills::run, &Transport::ALL),
    ("qos2", exactly_once::run, &Transport::ALL),
    ("stall", memory::stalled_subscriber, &Transport::ALL),
    ("churn", memory::churn, &Transport::ALL),
    ("rumqttd", |_| outage::to_rumqttd(), &[Transport::Tcp]),
    ("mosquitto", |_| outage::to_mosquitto(), &[Transport::Tcp]),
];

pub fn run(words: &[&str]) -> anyhow::Result<()> {
    let (names, transport_names) = (TRIALS.map(|(name, ..)| name), Transport::ALL.map(Transport::name));
    ensure!(
        words.iter().all(|word| names.contains(word) || transport_names.contains(word)),
        "the trials are: {}; the transports: {}",
        names.join(", "),
        transport_names.join(", ")
    );
    let is_chosen =
        |name, among: &[&str]| words.contains(&name) || !among.iter().any(|one| words.contains(one));
    let (mut failed, mut has_run) = (Vec::new(), false);
    for (name, trial, transports) in TRIALS.into_iter().filter(|(name, ..)| is_chosen(name, &names)) {
        for &transport in transports.iter().filter(|one| is_chosen(one.name(), &transport_names)) {
            let title = format!("{name} {}", transport.name());
            println!("{title}");
            has_run = true;
            if let Err(error) = trial(transport) {
                println!("  FAILED: {error:#}");
                failed.push(title);
            }
        }
    }
    ensure!(has_run, "the bridge's trials run only over tcp");
    ensure!(failed.is_empty(), "failed: {}", failed.join("; "));
    Ok(())
}

/// The number that a payload is.
fn number(payload: &[u8]) -> Option<usize> {
    str::from_utf8(payload).ok()?.trim().parse().ok()
}
