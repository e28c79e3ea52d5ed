//! What a site's files cost: for each message, and to load.

use std::fmt::Write;
use std::time::Instant;

use anyhow::ensure;
use tildemq_firmware_sim::{Building, DEFAULT_DEVICES};
use tildemq_plugin::Site;

use crate::bars::Bars;
use crate::gateway::Gateway;
use crate::matching::{PAIRS, time_engine};
use crate::median::Comparison;
use crate::queries;

/// Ten times as much may cost this many times more. Larger tables outgrow the processor's caches.
const LINEAR: f64 = 15.0;
const LOADS: usize = 7;

pub fn run() -> anyhow::Result<()> {
    let mut bars = Bars::default();
    warm_match(&mut bars)?;
    let none = peak_megabytes("a.csv", "device,room\n")?;
    for (name, content) in [("a.csv", table as fn(usize) -> String), ("a.ttl", model)] {
        let (small, large) = (content(10_000), content(100_000));
        let seconds = Comparison::of(LOADS, || Ok((time_load(name, &small)?, time_load(name, &large)?)))?;
        let megabytes = (peak_megabytes(name, &small)? - none, peak_megabytes(name, &large)? - none);
        println!(
            "{name}: 10,000 entities {:.3} s and {:.1} MB; 100,000 {:.3} s and {:.1} MB",
            seconds.baseline, megabytes.0, seconds.subject, megabytes.1
        );
        bars.at_most("times the time", seconds.ratio, LINEAR);
        bars.at_most("times the memory", megabytes.1 / megabytes.0, LINEAR);
    }
    bars.finish()
}

/// Each query gains a predicate that only the site can answer, and that holds, so that the matches stay the same.
fn warm_match(bars: &mut Bars) -> anyhow::Result<()> {
    let events: Vec<_> = Building::new(1, DEFAULT_DEVICES).take(5_000).collect();
    let asking = |(number, query)| format!("{query}, {}", ["owner != Nobody", "floor >= 1"][number % 2]);
    // The site would answer a query's own question about a place too, and add matches.
    let placeless = |query: &String| !query.contains("floor") && !query.contains("room");
    let placeless: Vec<_> = queries::hundred().into_iter().filter(placeless).collect();
    let asking: Vec<_> = placeless.iter().enumerate().map(asking).collect();
    let ((mut plain, plain_ids), (mut enriched, ids)) =
        (queries::engine("", &placeless)?, queries::engine("", &asking)?);
    let sheet = tildemq_sources::parse("demo.csv", include_bytes!("../../config/demo-building.csv"))?;
    enriched.set_site(Site::new([&sheet], &[]));
    let (with, without) =
        (queries::matches(&mut enriched, &ids, &events), queries::matches(&mut plain, &plain_ids, &events));
    ensure!(with == without, "the matches differ");
    let Comparison { baseline: plain, subject: enriched, ratio } = Comparison::of(PAIRS, || {
        Ok((time_engine(&mut plain, &events), time_engine(&mut enriched, &events)))
    })?;
    let each = |matches: Vec<Vec<usize>>| matches.concat().len() as f64 / events.len() as f64;
    println!(
        "{} subscriptions, {:.2} matches a message: {plain:.0} ns; with context {enriched:.0} ns",
        asking.len(),
        each(with)
    );
    bars.at_most("times the cost", ratio, 1.3);
    Ok(())
}

/// Seconds to read and join a file.
fn time_load(name: &str, content: &str) -> anyhow::Result<f64> {
    let start = Instant::now();
    let _site = Site::new([&tildemq_sources::parse(name, content.as_bytes())?], &[]);
    Ok(start.elapsed().as_secs_f64())
}

/// Of a gateway that has loaded the file.
fn peak_megabytes(name: &str, content: &str) -> anyhow::Result<f64> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join(name), content)?;
    let gateway = Gateway::in_memory(folder.path(), &format!("site.files = ['{name}']"))?;
    gateway.process.megabytes("VmHWM")
}

fn table(entities: usize) -> String {
    let row = |number| format!("sensor-{number},room {},{},team {}\n", number / 5, number / 500, number % 40);
    std::iter::once("device,room,floor,owner\n".into()).chain((0..entities).map(row)).collect()
}

/// Each room has a terminal unit with three points.
fn model(entities: usize) -> String {
    let mut text =
        String::from("@prefix b: <https://brickschema.org/schema/Brick#> . @prefix : <urn:site#> .\n");
    for room in 0..entities / 5 {
        let _ = writeln!(
            text,
            ":vav{room} a b:VAV ; b:feeds :room{room} ; b:hasPoint :t{room}, :s{room}, :f{room} .
            :room{room} a b:Room ; b:isPartOf :floor{} . :t{room} a b:Zone_Air_Temperature_Sensor .
            :s{room} a b:Zone_Air_Temperature_Setpoint . :f{room} a b:Supply_Air_Flow_Sensor .",
            room / 100
        );
    }
    text
}
