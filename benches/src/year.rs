//! What a year of rollups takes on the disk, and how much sooner they give a monthly report than the messages do.

use std::f64::consts::TAU;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use anyhow::ensure;
use serde_json::Value;
use tildemq_plugin::{Engine, Message, Settings, Table};

use crate::bars::Bars;
use crate::gateway::{self, Gateway};
use crate::median::median;
use crate::past::{self, Past};

/// Each has five points. One in four is a meter.
const DEVICES: u32 = 200;
const DAYS: u32 = 366;
const DAY: Duration = Duration::from_secs(86_400);
const REPORTS_A_DAY: u32 = 288;
const ROUNDS: usize = 5;
const QUERY: &str = "increase(energy~) by floor; every=month";
/// It leaves room for the year's messages too.
const CONFIG: &str =
    "matching.zone = 'Europe/Berlin'\nsite.files = ['site.csv']\nstorage.quota_bytes = 20_000_000_000";

pub fn run() -> anyhow::Result<()> {
    // Beside this program, since the usual place for temporary files may be in memory.
    let folder = tempfile::tempdir_in(gateway::binary()?.with_file_name(""))?;
    let (folder, data, now) = (folder.path(), &folder.path().join("data"), SystemTime::now());
    let rows: String = (0..DEVICES).map(|device| format!("device{device},{}\n", device % 5)).collect();
    std::fs::write(folder.join("site.csv"), format!("Device,Floor\n{rows}"))?;
    Gateway::start(folder, CONFIG)?.process.stop()?;
    write_year(data, now - DAY * DAYS)?;
    let (scan, by_scan) = report(folder)?;

    let (gateway, start) = (Gateway::start(folder, CONFIG)?, Instant::now());
    while gateway.metric("rollups_points")? == 0 {
        std::thread::sleep(Duration::from_millis(200));
    }
    let (points, memory) = (gateway.metric("rollups_points")?, gateway.process.megabytes("VmHWM")?);
    ensure!(points == 5 * u64::from(DEVICES), "the rollups have {points} points");
    let samples = points * u64::from(DAYS * REPORTS_A_DAY);
    println!(
        "{samples} samples were rolled up in {:.0} s, in {memory:.0} MB of memory",
        start.elapsed().as_secs_f64()
    );
    gateway.process.stop()?;
    let bytes = past::expire(data, now - 7 * DAY)?;

    let reports = (0..ROUNDS).map(|_| report(folder)).collect::<Result<Vec<_>, _>>()?;
    let (rolled_up, by_rollups) = (median(reports.iter().map(|(seconds, _)| *seconds)), &reports[0].1);
    let is_same = by_scan.iter().zip(by_rollups).all(|(one, other)| (one - other).abs() < 1e-3);
    ensure!(
        by_scan.len() >= 55 && by_scan.len() == by_rollups.len() && is_same,
        "{by_scan:?}\n{by_rollups:?}"
    );
    println!("the monthly report takes {rolled_up:.3} s from the rollups, and {scan:.1} s from the messages");
    let mut bars = Bars::default();
    bars.at_most("MB for the rollups and a week of messages", bytes as f64 / 1e6, 200.0);
    bars.at_least("times as fast", scan / rolled_up, 100.0);
    bars.finish()
}

/// Values follow the day, with noise in their last digits, which is what costs room.
fn write_year(data: &Path, start: SystemTime) -> anyhow::Result<()> {
    let (mut past, mut random) = (Past::open(data)?, fastrand::Rng::with_seed(1));
    let mut engine = Engine::new(&Settings::default(), Table::builtin())?;
    let mut devices: Vec<_> =
        (0..DEVICES).map(|device| (format!("site/device{device}"), 0, 1000.0)).collect();
    for round in 0..DAYS * REPORTS_A_DAY {
        let wave = (f64::from(round) / f64::from(REPORTS_A_DAY) * TAU).sin();
        let mut near = |mean: f64, swing: f64, noise: f64| mean + swing * wave + noise * (random.f64() - 0.5);
        for (number, (topic, kind, energy)) in (0..).zip(&mut devices) {
            let payload = if number % 4 == 0 {
                let (power, voltage) = (near(3000.0, 2000.0, 1500.0), near(230.0, 2.0, 3.0));
                *energy += power / 12_000.0;
                format!(
                    r#"{{"energy":{energy:.3},"power":{power:.1},"voltage":{voltage:.1},"current":{:.2},"power_factor":{:.2}}}"#,
                    power / voltage,
                    near(0.9, 0.03, 0.05)
                )
            } else {
                format!(
                    r#"{{"temperature":{:.2},"humidity":{:.1},"co2":{:.0},"illuminance":{:.0},"pressure":{:.1}}}"#,
                    near(21.0, 2.0, 0.3),
                    near(45.0, 8.0, 2.0),
                    near(800.0, 300.0, 80.0),
                    near(350.0, 300.0, 60.0),
                    near(1010.0, 3.0, 0.4)
                )
            };
            let time = start + DAY / REPORTS_A_DAY * round + Duration::from_secs(number);
            if round == 0 {
                *kind = engine.publish(&Message::new(topic, payload.as_bytes(), time)).kind();
            }
            past.add(time, topic, payload.as_bytes(), *kind)?;
        }
    }
    Ok(past.finish()?)
}

/// How many seconds the command takes, and each row's energy.
fn report(folder: &Path) -> anyhow::Result<(f64, Vec<f64>)> {
    let (start, mut command) = (Instant::now(), Command::new(gateway::binary()?));
    command.args(["history", QUERY]).args("--since 365d --json --config tildemq.toml --data data".split(' '));
    let (done, seconds) = (command.current_dir(folder).output()?, start.elapsed().as_secs_f64());
    ensure!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    let reports: Vec<Value> =
        serde_json::Deserializer::from_slice(&done.stdout).into_iter().collect::<Result<_, _>>()?;
    let rows = reports.iter().flat_map(|report| report["rows"].as_array()).flatten();
    Ok((seconds, rows.filter_map(|row| row["values"]["energy"].as_f64()).collect()))
}
