//! How long other clients wait while the gateway does one client's heavy work. `bystander [CASE]...` runs some cases.

mod cases;
mod probes;

use anyhow::{Context, ensure};

use crate::bars::Bars;
use crate::gateway::Gateway;
use crate::median::{median, rounds};
use probes::Waits;

const ROUNDS: usize = 3;
/// In milliseconds. It is allowed however short the work is.
const ALLOWED_WAIT: f64 = 100.0;

/// Prepares a new gateway, and then has [`probes::during`] watch the work.
type Case = fn(&Gateway) -> anyhow::Result<Waits>;

const CASES: [(&str, Case); 7] = [
    ("subscribe", cases::one_subscribe),
    ("three", cases::three_subscribes),
    ("situation", cases::situation),
    ("plain", cases::plain),
    ("scans", cases::scans),
    ("reload", cases::reload),
    ("now", cases::present),
];

pub fn run(chosen: &[&str]) -> anyhow::Result<()> {
    let (names, mut bars) = (CASES.map(|(name, _)| name), Bars::default());
    ensure!(chosen.iter().all(|name| names.contains(name)), "the cases are: {}", names.join(", "));
    for (name, case) in CASES.into_iter().filter(|(name, _)| chosen.is_empty() || chosen.contains(name)) {
        let once = |_| {
            let folder = tempfile::tempdir()?;
            let start = if name == "plain" { Gateway::start } else { Gateway::in_memory };
            case(&start(folder.path(), "")?)
        };
        let runs = (0..rounds(ROUNDS)).map(once).collect::<Result<Vec<_>, _>>().context(name)?;
        let typical = |of: fn(&Waits) -> f64| median(runs.iter().map(of));
        println!(
            "{name}: {:.0} ms of work; the longest ping {:.0} ms, delivery {:.0}, PUBACK {:.0}, and match {:.0}",
            typical(|run| run.work),
            typical(|run| run.ping),
            typical(|run| run.delivery),
            typical(|run| run.acknowledgement),
            typical(|run| run.matched),
        );
        let share = typical(|run| {
            run.ping.max(run.delivery).max(run.acknowledgement) / ALLOWED_WAIT.max(run.work / 10.0)
        });
        bars.at_most(&format!("{name}: the longest wait, times what is allowed"), share, 1.0);
        if name == "now" {
            let share = typical(|run| run.matched / ALLOWED_WAIT.max(run.work / 10.0));
            bars.at_most("now: the longest wait for a match, times what is allowed", share, 1.0);
        }
        let wills: usize = runs.iter().map(|run| run.wills).sum();
        bars.at_most(&format!("{name}: wills of healthy devices"), wills as f64, 0.0);
    }
    bars.finish()
}
