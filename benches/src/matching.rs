//! The plugin on one core, from bytes to the set of matched subscriptions.

use std::hint::black_box;
use std::time::Instant;

use crate::bars::Bars;
use crate::median::{Comparison, median};
use crate::queries;
use anyhow::ensure;
use tildemq_firmware_sim::{Building, DEFAULT_DEVICES, Publication};
use tildemq_plugin::{Engine, Message};

/// Few enough to stay in the processor's caches, as a message does that a broker has just read.
const EVENTS: usize = 5_000;
/// The slow matchers get this many of them, on which all must agree.
const COMPARED_EVENTS: usize = 1_000;
pub const PAIRS: usize = 200;
/// Each matcher starts cold this often.
const COLD_STARTS: usize = 5;
/// How often the matchers with caches see all the events, from a cold start.
const PASSES: usize = 40;

pub fn run() -> anyhow::Result<()> {
    let (events, mut bars): (Vec<_>, _) =
        (Building::new(1, DEFAULT_DEVICES).take(EVENTS).collect(), Bars::default());
    beside_parsing(&events, &mut bars)?;
    with_more_subscriptions(&events, &mut bars)?;
    beside_a_plain_matcher(&events, &mut bars)?;
    bars.finish()
}

/// Nanoseconds an event.
fn time(events: &[Publication], mut handle: impl FnMut(&Publication)) -> f64 {
    let start = Instant::now();
    events.iter().for_each(&mut handle);
    start.elapsed().as_secs_f64() * 1e9 / events.len() as f64
}

pub fn time_engine(engine: &mut Engine, events: &[Publication]) -> f64 {
    time(events, |sent| {
        black_box(engine.publish(&Message::new(&sent.topic, &sent.payload, sent.time)).matched().count());
    })
}

fn beside_parsing(events: &[Publication], bars: &mut Bars) -> anyhow::Result<()> {
    let parse = |sent: &Publication| serde_json::from_slice::<serde_json::Value>(&sent.payload);
    let json: Vec<_> = events.iter().filter(|sent| parse(sent).is_ok()).cloned().collect();
    let (mut engine, _) = queries::engine("", &queries::hundred())?;
    let Comparison { baseline: theirs, subject: ours, ratio } = Comparison::of(PAIRS, || {
        Ok((time(&json, |sent| drop(black_box(parse(sent)))), time_engine(&mut engine, &json)))
    })?;
    println!(
        "{} JSON payloads: {ours:.0} ns each with 100 subscriptions, {theirs:.0} ns to parse",
        json.len()
    );
    bars.at_most("times serde_json", ratio, 1.5);
    Ok(())
}

fn with_more_subscriptions(events: &[Publication], bars: &mut Bars) -> anyhow::Result<()> {
    let ((mut few, few_ids), (mut many, many_ids)) =
        (queries::engine("", &queries::hundred())?, queries::engine("", &queries::many(10_000))?);
    let expected = queries::matches(&mut few, &few_ids, events);
    ensure!(many.query_count() == 10_000 && queries::matches(&mut many, &many_ids, events) == expected);
    let each = expected.iter().map(Vec::len).sum::<usize>() as f64 / events.len() as f64;
    let Comparison { baseline: few, subject: many, ratio } =
        Comparison::of(PAIRS, || Ok((time_engine(&mut few, events), time_engine(&mut many, events))))?;
    println!(
        "all payloads, {each:.1} matches each: {few:.0} ns with 100 subscriptions, {many:.0} ns with 10,000"
    );
    bars.at_most("times the cost with 100", ratio, 3.0);
    Ok(())
}

fn beside_a_plain_matcher(events: &[Publication], bars: &mut Bars) -> anyhow::Result<()> {
    let few = &events[..COMPARED_EVENTS];
    let cold = |settings: &str, shares: bool| {
        let (mut engine, _) = queries::engine(settings, &[])?;
        if !shares {
            engine.stop_sharing_predicates();
        }
        let ids = queries::subscribe(&mut engine, &queries::hundred())?;
        anyhow::Ok((engine, ids))
    };
    let (mut rates, mut matches) = (Vec::new(), Vec::new());
    for (name, events, settings, shares) in [
        ("no cache, no shared predicates", few, "cache_mb = 0", false),
        ("shared predicates alone", few, "cache_mb = 0", true),
        ("caches alone", events, "", false),
        ("both, as the gateway runs", events, "", true),
    ] {
        let (mut engine, ids) = cold(settings, shares)?;
        matches.push(queries::matches(&mut engine, &ids, few));
        ensure!(matches.last() == matches.first(), "with {name}, the matches differ");
        let passes = if settings.is_empty() { PASSES } else { 1 };
        let run = |_| {
            let (mut engine, _) = cold(settings, shares)?;
            anyhow::Ok(
                1e9 * passes as f64 / (0..passes).map(|_| time_engine(&mut engine, events)).sum::<f64>(),
            )
        };
        let rate = median((0..COLD_STARTS).map(run).collect::<Result<Vec<_>, _>>()?);
        println!("{name}: {rate:.0} events a second");
        rates.push(rate);
    }
    bars.at_least("times the plain matcher", rates[3] / rates[0], 10.0);
    Ok(())
}
