//! Situations agree with naive references, on seeded streams that arrive shuffled within the lateness.

use std::time::{Duration, UNIX_EPOCH};

use proptest::prelude::RngExt as _;
use proptest::test_runner::{RngAlgorithm, TestRng};
use tildemq_plugin::Message;

use crate::rig::{arrival, engine, json};

const SOURCES: u64 = 3;
const LENGTH: u64 = 240;
const END: u64 = LENGTH + 60;
const LATENESS: u64 = 8;

/// At most one a second.
#[derive(Clone, Copy)]
struct Report {
    time: u64,
    source: u64,
    a: Option<u64>,
    b: Option<u64>,
}

/// Its second, and whether it fired. Firings may list the seconds of their events.
type Transition = (u64, bool, Vec<u64>);

#[derive(Clone, Copy, PartialEq)]
enum Compared {
    Transitions,
    TransitionsAndEvents,
    /// Only which events each firing starts with.
    Starts,
    SiteTransitions,
}

fn stream(seed: u8) -> Vec<(Duration, Report)> {
    let mut rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
    let mut below = |limit: u64| rng.random_range(0..limit);
    let mut reports = Vec::new();
    for time in 0..LENGTH {
        let (fields, source) = (below(5), below(SOURCES));
        let [a, b] = [[1, 3, 4], [2, 3, 4]].map(|with| with.contains(&fields).then(|| below(10)));
        if fields > 0 {
            reports.push((
                Duration::from_millis(time * 1000 + below(LATENESS * 1000)),
                Report { time, source, a, b },
            ));
        }
    }
    reports
}

/// `reference` is given one source's reports in order, or for a site all of them.
fn agree(query: &str, compared: Compared, reference: impl Fn(&[Report]) -> Vec<Transition>) {
    let config = format!("[situations]\nlateness_seconds = {LATENESS}\nstale_seconds = 6");
    let (mut engine, mut firings) = (engine(&config).unwrap(), 0);
    for seed in 0..8 {
        // Half a second in, so that no time looks rounded.
        let start = arrival() + Duration::from_millis(500 + u64::from(seed) * 2000 * END);
        let epoch = start.duration_since(UNIX_EPOCH).unwrap();
        let second = |time: &serde_json::Value| {
            let time: jiff::Timestamp = time.as_str().unwrap().parse().unwrap();
            let after = Duration::from_micros(time.as_microsecond() as u64) - epoch;
            assert_eq!(after.subsec_nanos(), 0, "{query}");
            after.as_secs()
        };
        let id = engine.subscribe(query).unwrap();
        let mut sent = stream(seed);
        let reports: Vec<_> = sent.iter().map(|(_, report)| *report).collect();
        sent.sort_by_key(|(arrives, _)| *arrives);
        assert!(!sent.is_sorted_by_key(|(_, report)| report.time));
        for (arrives, Report { time, source, a, b }) in sent {
            let fields =
                [("a", a), ("b", b)].map(|(name, value)| value.map(|value| format!(r#","{name}":{value}"#)));
            let ts = epoch.as_millis() as u64 + time * 1000;
            let payload = format!(r#"{{"ts":{ts}{}}}"#, fields.into_iter().flatten().collect::<String>());
            engine.publish(&Message::new(&format!("s{source}"), payload.as_bytes(), start + arrives));
        }
        engine.finish(epoch + Duration::from_secs(END));
        assert_eq!(engine.late_messages(), 0);
        let delivered: Vec<_> =
            engine.take_occurrences().iter().map(|one| json(&one.delivery.payload)).collect();
        engine.unsubscribe(id);
        let is_site = compared == Compared::SiteTransitions;
        for source in 0..if is_site { 1 } else { SOURCES } {
            let own = delivered.iter().filter(|one| is_site || one["source"] == format!("s{source}"));
            let transition = |one: &serde_json::Value| {
                let has_fired = one["state"] == "fired";
                let is_listed =
                    has_fired && matches!(compared, Compared::TransitionsAndEvents | Compared::Starts);
                let events = one["events"].as_array().unwrap().iter().filter(|_| is_listed);
                (second(&one["time"]), has_fired, events.map(|event| second(&event["time"])).collect())
            };
            let mut found: Vec<Transition> = own.map(transition).collect();
            assert!(
                found.iter().enumerate().all(|(at, transition)| transition.1 == (at % 2 == 0)),
                "{query}: {found:?}"
            );
            found.retain(|transition| transition.1 || compared != Compared::Starts);
            found
                .iter_mut()
                .filter(|_| compared == Compared::Starts)
                .for_each(|transition| transition.2.truncate(1));
            let heard: Vec<_> =
                reports.iter().filter(|one| is_site || one.source == source).copied().collect();
            assert_eq!(found, reference(&heard), "{query}, seed {seed}, source {source}");
            firings += found.iter().filter(|transition| transition.1).count();
        }
    }
    assert!(firings >= 10, "{query} fired {firings} times");
}

fn high(value: Option<u64>) -> bool {
    value.is_some_and(|value| value > 4)
}

fn low(value: Option<u64>) -> bool {
    value.is_some_and(|value| value <= 4)
}

/// From when to when a field was high. One that has not ended has `u64::MAX`.
fn intervals(reports: &[Report], field: fn(&Report) -> Option<u64>) -> Vec<[u64; 2]> {
    let known: Vec<_> = reports.iter().filter(|one| field(one).is_some()).collect();
    let runs: Vec<_> = known.chunk_by(|x, y| high(field(x)) == high(field(y))).collect();
    let starts = runs.iter().enumerate().filter(|(_, run)| high(field(run[0])));
    starts.map(|(at, run)| [run[0].time, runs.get(at + 1).map_or(u64::MAX, |next| next[0].time)]).collect()
}

fn spells(spells: impl Iterator<Item = [u64; 2]>) -> Vec<Transition> {
    spells
        .flat_map(|[from, to]| [(from, true, vec![]), (to, false, vec![])])
        .filter(|transition| transition.0 < END)
        .collect()
}

/// Asks each second, before its report and after, whether something holds of the reports so far.
fn edges(reports: &[Report], holds: impl Fn(&[Report], u64, bool) -> bool) -> Vec<Transition> {
    let mut transitions: Vec<Transition> = Vec::new();
    for (now, is_after) in (0..END).flat_map(|now| [(now, false), (now, true)]) {
        let heard = reports.partition_point(|one| one.time < now + u64::from(is_after));
        let holds = holds(&reports[..heard], now, is_after);
        if holds != transitions.last().is_some_and(|transition| transition.1) {
            transitions.push((now, holds, vec![]));
        }
    }
    transitions
}

#[test]
fn states_that_hold() {
    for (query, hold) in [("a > 4 for 6 s", 6), ("a > 4; on=change", 0)] {
        agree(query, Compared::Transitions, |reports| {
            let held = intervals(reports, |one| one.a).into_iter().map(|[from, to]| [from + hold, to]);
            spells(held.filter(|[from, to]| from <= to))
        });
    }
    agree("(a > 4) while (b > 4)", Compared::Transitions, |reports| {
        edges(reports, |heard, _, _| {
            high(heard.iter().rev().find_map(|one| one.a)) && high(heard.iter().rev().find_map(|one| one.b))
        })
    });
}

#[test]
fn silence() {
    agree("silent(a) for 7 s", Compared::Transitions, |reports| {
        let times = reports.iter().filter(|one| one.a.is_some()).map(|one| one.time);
        let times: Vec<_> = times.chain([u64::MAX]).collect();
        spells(times.windows(2).map(|pair| [pair[0] + 7, pair[1]]).filter(|[from, to]| from < to))
    });
}

#[test]
fn sequences() {
    for consume in ["recent", "oldest"] {
        let query = format!("(a > 4) then (b > 4) within 12 s; consume={consume}");
        agree(&query, Compared::TransitionsAndEvents, |reports| {
            let (mut transitions, mut firsts, mut lapses) = (Vec::new(), Vec::<u64>::new(), None);
            for &Report { time, a, b, .. } in reports {
                let cleared = lapses.take_if(|lapses| *lapses < time || low(a) || low(b));
                transitions.extend(cleared.map(|lapses: u64| (lapses.min(time), false, vec![])));
                firsts.retain(|first| time - first <= 12);
                let chosen = if consume == "recent" { firsts.last() } else { firsts.first() };
                if let (Some(&first), true) = (chosen, high(b)) {
                    firsts.retain(|other| *other > first);
                    transitions.extend(lapses.map(|_| (time, false, vec![])));
                    transitions.push((time, true, vec![first, time]));
                    lapses = Some(time + 12);
                } else if lapses.is_some() {
                    lapses = Some(time + 12);
                } else if high(a) {
                    firsts.push(time);
                }
            }
            transitions.extend(lapses.map(|lapses| (lapses, false, vec![])));
            transitions
        });
    }
}

#[test]
fn absence() {
    agree("(a > 4) then not (b > 4) within 5 s", Compared::TransitionsAndEvents, |reports| {
        let (mut transitions, mut free_from) = (Vec::new(), 0);
        for first in reports.iter().filter(|one| high(one.a) && !high(one.b)) {
            let due = first.time + 5;
            if first.time < free_from
                || reports.iter().any(|one| high(one.b) && (first.time..=due).contains(&one.time))
            {
                continue;
            }
            let end = reports.iter().find(|one| one.time > due && (high(one.b) || low(one.a)));
            transitions.push((due, true, vec![first.time]));
            transitions.extend(end.map(|end| (end.time, false, vec![])));
            free_from = end.map_or(u64::MAX, |end| end.time);
        }
        transitions
    });
}

#[test]
fn aggregates() {
    type Holds = fn(&[u64]) -> bool;
    let cases: [(&str, &str, Holds); 5] = [
        ("sum(a)", "> 12", |all| all.iter().sum::<u64>() > 12),
        ("avg(a)", "> 5", |all| all.iter().sum::<u64>() > 5 * all.len() as u64),
        ("min(a)", "< 2", |all| all.iter().any(|&one| one < 2)),
        ("max(a)", "<= 6", |all| all.iter().max().is_some_and(|&max| max <= 6)),
        ("count(a > 4)", ">= 2", |all| all.iter().filter(|&&one| one > 4).count() >= 2),
    ];
    for (function, comparison, holds) in cases {
        for (by, compared) in [("*", Compared::SiteTransitions), ("source", Compared::Transitions)] {
            agree(&format!("{function} by {by} over 9 s {comparison}"), compared, |reports| {
                edges(reports, |heard, now, _| {
                    holds(
                        &heard
                            .iter()
                            .filter(|one| now - one.time < 9)
                            .filter_map(|one| one.a)
                            .collect::<Vec<_>>(),
                    )
                })
            });
        }
        agree(&format!("{function} {comparison}"), Compared::SiteTransitions, |reports| {
            // A value still counts at the very moment at which it is 6 s old.
            let of = |heard: &[Report], now: u64, age: u64| {
                let latest = |source| heard.iter().rfind(|one| one.source == source && one.a.is_some());
                holds(
                    &(0..SOURCES)
                        .filter_map(latest)
                        .filter(|one| now - one.time <= age)
                        .filter_map(|one| one.a)
                        .collect::<Vec<_>>(),
                )
            };
            let mut transitions: Vec<Transition> = Vec::new();
            for (now, age) in (0..END).flat_map(|now| [(now, 6), (now, 5)]) {
                let holds = of(&reports[..reports.partition_point(|one| one.time <= now)], now, age);
                transitions.extend(
                    (holds != transitions.last().is_some_and(|transition| transition.1)).then_some((
                        now,
                        holds,
                        vec![],
                    )),
                );
            }
            transitions
        });
    }
}

#[test]
fn allens_relations() {
    type Holds = fn([u64; 2], [u64; 2]) -> bool;
    let relations: [(&str, &str, Holds); 7] = [
        ("before", "after", |x, y| x[1] < y[0] && y[0] - x[1] <= 9),
        ("meets", "met by", |x, y| x[1] == y[0]),
        ("overlaps", "overlapped by", |x, y| x[0] < y[0] && y[0] < x[1] && x[1] < y[1]),
        ("starts", "started by", |x, y| x[0] == y[0] && x[1] < y[1]),
        ("during", "contains", |x, y| x[0] > y[0] && x[1] < y[1]),
        ("finishes", "finished by", |x, y| x[0] > y[0] && x[1] == y[1]),
        ("equals", "equals", |x, y| x == y),
    ];
    for (name, inverse, holds) in relations {
        let (is_before, x, y) = (name == "before", "(a > 4)", "(b > 4)");
        let within = if is_before { "within 9 s" } else { "" };
        for query in [format!("{x} {name} {y} {within}"), format!("{y} {inverse} {x} {within}")] {
            agree(&query, Compared::Starts, |reports| {
                let (mut xs, mut transitions) = (intervals(reports, |one| one.a), Vec::new());
                xs.retain(|x| x[1] < END);
                for y in intervals(reports, |one| one.b) {
                    let mut related: Vec<_> = xs.iter().copied().filter(|&x| holds(x, y)).collect();
                    if is_before {
                        // The latest is taken, and uses up those before it.
                        related.drain(..related.len().saturating_sub(1));
                        xs.retain(|x| related.iter().all(|used| x > used));
                    }
                    transitions.extend(related.iter().map(|x| (x[1].max(y[0]), true, vec![x[0].min(y[0])])));
                }
                transitions
            });
        }
    }
}
