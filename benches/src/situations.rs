//! What situations cost as time goes by, and as their windows grow.

use std::time::{Duration, Instant, SystemTime};

use anyhow::ensure;
use tildemq_plugin::{Engine, Message};

use crate::bars::Bars;
use crate::median::Comparison;
use crate::{process, queries};

const DEVICES: u64 = 1_000;
const QUERIES: u64 = 1_000;
const DAY: u64 = 86_400;
/// Seconds between a device's reports.
const PERIOD: u64 = 1_800;
const START: u64 = 1_772_400_000;
const TIMED_DAYS: usize = 9;

pub fn run() -> anyhow::Result<()> {
    let mut bars = Bars::default();
    a_week(&mut bars)?;
    longer_windows(&mut bars)?;
    bars.finish()
}

/// One of each form.
fn forms(limit: u64, window: &str) -> [String; 8] {
    let (hot, stuffy) =
        (format!("temperature~ > {}.{limit:03} °C", 24), format!("co2~ > {} ppm", 1100 + limit));
    [
        format!("{hot} for {window}"),
        format!("silent({stuffy}) for {window}"),
        format!("avg(temperature~) by room over {window} > 22.{limit:03} °C"),
        format!("max(co2~) by room > {} ppm", 1200 + limit),
        format!("({hot}) then ({stuffy}) within {window} by room"),
        format!("({hot}) then not ({stuffy}) within {window} by room"),
        format!("({hot}) while ({stuffy}) by room"),
        format!("({hot}) during ({stuffy}) by room"),
    ]
}

/// Five devices share a room. The values of one in twenty wander through the limits. Returns how many deliveries there were.
fn report(engine: &mut Engine, seconds: std::ops::Range<u64>) -> usize {
    let mut deliveries = 0;
    for number in seconds.start * DEVICES / PERIOD..seconds.end * DEVICES / PERIOD {
        let (device, since) = (number % DEVICES, Duration::from_millis(1000 * number * PERIOD / DEVICES));
        let wave =
            |hours: f64| (since.as_secs_f64() / hours / 3600.0 * std::f64::consts::TAU + device as f64).sin();
        let reach = if device % 20 == 0 { 1.0 } else { 0.3 };
        let (temperature, co2) = (22.0 + 3.0 * reach * wave(24.0), 900.0 + 400.0 * reach * wave(12.0));
        let payload =
            format!(r#"{{"temp_c": {temperature:.1}, "co2": {co2:.0}, "room": "r{}"}}"#, device / 5);
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(START) + since;
        engine.publish(&Message::new(&format!("site/probe{device}"), payload.as_bytes(), time));
        deliveries += engine.take_occurrences().len();
    }
    deliveries
}

/// Every query hears every device.
fn a_week(bars: &mut Bars) -> anyhow::Result<()> {
    let texts: Vec<_> = (0..QUERIES / 8).flat_map(|limit| forms(limit, "2 h")).collect();
    let (mut engine, _) = queries::engine("situations.states = 2_000_000", &texts)?;
    let (mut sizes, mut deliveries, start) = (Vec::new(), 0, Instant::now());
    for day in 0..7 {
        deliveries += report(&mut engine, day * DAY..(day + 1) * DAY);
        sizes.push(process::own_megabytes()?);
    }
    let each = start.elapsed().as_secs_f64() * 1e6 / (7 * DAY * DEVICES / PERIOD) as f64;
    println!(
        "{} queries, {DEVICES} devices, {deliveries} deliveries, {each:.0} µs an event",
        engine.query_count()
    );
    println!("  MB after each day: {sizes:.1?}");
    ensure!(
        deliveries > 0 && engine.take_overflowed().is_empty(),
        "a bound was reached, which would hide growth"
    );
    bars.at_most("the last day's memory, times the second's", sizes[6] / sizes[1], 1.05);
    Ok(())
}

/// The windows have filled before the timing starts.
fn longer_windows(bars: &mut Bars) -> anyhow::Result<()> {
    let filled = |window| {
        let (mut engine, _) = queries::engine("", &forms(0, window))?;
        report(&mut engine, 0..5 * DAY);
        anyhow::Ok(engine)
    };
    let time = |engine: &mut Engine, day: u64| {
        let start = Instant::now();
        report(engine, day * DAY..(day + 1) * DAY);
        let each = start.elapsed().as_secs_f64() * 1e9 / (DAY * DEVICES / PERIOD) as f64;
        ensure!(engine.take_overflowed().is_empty(), "a bound was reached");
        Ok(each)
    };
    let (mut short, mut long, mut day) = (filled("1 h")?, filled("100 h")?, 5);
    let Comparison { baseline, subject, ratio } = Comparison::of(TIMED_DAYS, || {
        let pair = (time(&mut short, day)?, time(&mut long, day)?);
        day += 1;
        Ok(pair)
    })?;
    println!(
        "one query of each form: {baseline:.0} ns an event with windows of 1 h, {subject:.0} ns with 100 h"
    );
    bars.at_most("times the cost", ratio, 1.25);
    Ok(())
}
