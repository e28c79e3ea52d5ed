//! Random traffic through trends, hours, reports and rollups, against references that keep everything and walk the
//! clock minute by minute. Every run crosses a change of daylight saving, and restarts on the way.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use jiff::Timestamp;
use jiff::civil::DateTime;
use serde_json::Value;
use tildemq_plugin::rollup::{Folder, Kind, Rows, SHARDS};
use tildemq_plugin::{Engine, Message, QueryId};

use crate::rig::{engine, json};
use crate::script::site;

const RUNS: u64 = 24;
const HOUR: i64 = 3600;
const SPAN: i64 = 72 * HOUR;
const DEVICES: usize = 4;
const SITE: &str = "file a.csv Device,Floor\\nd0,0\\nd1,1\\nd2,0\\nd3,1";
/// Each is about a day before the clocks change. Santiago skips a midnight, and Lord Howe moves by half an hour.
const STARTS: [(&str, &str); 6] = [
    ("Europe/Berlin", "2026-03-27T20:00:00Z"),
    ("Europe/Berlin", "2026-10-23T20:00:00Z"),
    ("America/New_York", "2026-10-31T00:00:00Z"),
    ("America/Santiago", "2026-09-05T00:00:00Z"),
    ("America/Santiago", "2026-04-03T20:00:00Z"),
    ("Australia/Lord_Howe", "2026-10-02T10:00:00Z"),
];

/// In seconds since 1970. No sample is at a whole minute, where periods and hours end.
struct Sample {
    time: i64,
    device: usize,
    payload: String,
    /// What the reference takes it for: the value, or for a meter what was used since its last true sample.
    value: f64,
}

type Total = fn(&[f64]) -> f64;

struct World {
    zone: &'static str,
    start: i64,
    random: Rng,
}

impl World {
    fn all() -> impl Iterator<Item = World> {
        (0..RUNS).map(|seed| {
            let (zone, start) = STARTS[seed as usize % STARTS.len()];
            World {
                zone,
                start: start.parse::<Timestamp>().unwrap().as_second(),
                random: Rng::with_seed(seed),
            }
        })
    }

    fn end(&self) -> i64 {
        self.start + SPAN
    }

    fn local(&self, time: i64) -> DateTime {
        Timestamp::from_second(time).unwrap().in_tz(self.zone).unwrap().datetime()
    }

    fn minutes(&self) -> impl Iterator<Item = i64> + use<> {
        (self.start + 60..self.end()).step_by(60)
    }

    fn midnights(&self) -> Vec<i64> {
        self.minutes().filter(|time| self.local(*time).date() != self.local(time - 60).date()).collect()
    }

    /// `next` gives a device's next payload and value. Each device has its own second of the minute.
    fn samples(&mut self, mut next: impl FnMut(usize, i64, &mut Rng) -> (String, f64)) -> Vec<Sample> {
        let mut all = Vec::new();
        for device in 0..DEVICES {
            let (mut time, mut minutes) = (self.start + 7 + device as i64, 0);
            while time < self.end() {
                let (payload, value) = next(device, minutes, &mut self.random);
                all.push(Sample { time, device, payload, value });
                minutes =
                    if self.random.u8(..40) == 0 { self.random.i64(60..200) } else { self.random.i64(5..20) };
                time += 60 * minutes;
            }
        }
        all.sort_by_key(|sample| sample.time);
        all
    }

    /// They reset, wrap at 16 bits and glitch, though not twice in a few samples nor just before `quiet` times.
    fn meters(&mut self, quiet: &[i64]) -> Vec<Sample> {
        let start = self.start;
        let mut meters = [52_000.0, 65_000.0, 8_000.0, 64_500.0].map(|register| (register, 0.0, 0, start));
        self.samples(|device, minutes, random| {
            let (register, unsaid, calm, time) = &mut meters[device];
            let used = (minutes * random.i64(2..=4)) as f64 / 4.0;
            (*unsaid, *calm, *time) = (*unsaid + used, *calm + 1, *time + 60 * minutes);
            *register = (*register + used) % 65_536.0;
            // Just below a round number, a reset cannot be told from a wrap-around.
            let plain = [700.0..1_500.0, 1_700.0..6_000.0, 7_000.0..9_400.0, 17_000.0..60_000.0];
            let is_free = *calm > 12 && plain.iter().any(|range| range.contains(register));
            let is_free = is_free && quiet.iter().all(|end| !(end - 4 * HOUR..*end).contains(time));
            let (shown, is_true) = match random.u8(..).checked_rem(if is_free { 60 } else { 0 }) {
                Some(0) => (0.0, false),
                Some(1) => (4_294_967.0, false),
                Some(2) => {
                    *register = used;
                    (used, true)
                }
                _ => return (format!(r#"{{"energy_kwh": {register}}}"#), std::mem::take(unsaid)),
            };
            *calm = 0;
            (format!(r#"{{"energy_kwh": {shown}}}"#), if is_true { std::mem::take(unsaid) } else { 0.0 })
        })
    }

    /// They wander in half degrees, and at times stand still. Odd ones speak Fahrenheit.
    fn thermometers(&mut self) -> Vec<Sample> {
        let mut all = [(20.0, 0u8); DEVICES];
        self.samples(|device, _, random| {
            let (value, still) = &mut all[device];
            *still = if random.u8(..30) == 0 { random.u8(..25) } else { still.saturating_sub(1) };
            *value =
                (*value + f64::from(if *still > 0 { 0 } else { random.i8(-3..=3) }) / 2.0).clamp(14.0, 26.0);
            let shown = [("c", *value), ("f", (*value * 18.0 + 320.0) / 10.0)][device % 2];
            (format!(r#"{{"temp_{}": {}}}"#, shown.0, shown.1), *value)
        })
    }

    fn engine(&self, query: &str) -> (Engine, QueryId) {
        let mut engine = engine(&format!("zone = '{}'", self.zone)).unwrap();
        engine.set_site(site(&[SITE]));
        let id = engine.subscribe(query).unwrap();
        // Changes are noted from the first call on.
        engine.save(id, true);
        (engine, id)
    }

    /// Each delivery. A restart comes about once in 100 samples, with another steady clock.
    fn run(&mut self, query: &str, samples: &[Sample]) -> Vec<Value> {
        let (mut engine, mut id) = self.engine(query);
        let (mut rows, mut delivered, mut offset) = (BTreeMap::new(), Vec::new(), 0);
        let times = |time: i64, offset: i64| (UNIX_EPOCH + seconds(time), seconds(time - offset));
        for sample in samples {
            let ((wall, steady), topic) = (times(sample.time, offset), format!("d{}", sample.device));
            engine.publish(&Message::new(&topic, sample.payload.as_bytes(), wall).with_steady_time(steady));
            delivered.extend(engine.take_occurrences());
            if self.random.u8(..100) == 0 {
                rows.extend(engine.save(id, true));
                ((engine, id), offset) = (self.engine(query), self.random.i64(..self.start).max(0));
                let kept: Vec<_> =
                    rows.iter().filter_map(|(key, row)| Some((&**key, &row.as_ref()?[..]))).collect();
                let (wall, steady) = times(sample.time, offset);
                engine.set_time(wall, steady);
                assert!(kept.is_empty() || engine.restore_state(id, &kept, steady).is_ok());
            }
        }
        let (wall, steady) = times(self.end(), offset);
        engine.set_time(wall, steady);
        delivered.extend(engine.take_occurrences());
        delivered.iter().map(|one| json(&one.delivery.payload)).collect()
    }

    /// The reports from rollups that were folded in several goes.
    fn rolled_up(&mut self, query: &str, samples: &[Sample]) -> Vec<Value> {
        let (mut stored, (mut engine, id)) = (Stored::default(), self.engine(query));
        for (batch, samples) in (1..).zip(samples.chunks(self.random.usize(50..400))) {
            let mut folder = Folder::open(&engine, &mut stored);
            for Sample { time, device, payload, .. } in samples {
                let topic = format!("d{device}");
                folder.add(
                    &mut engine,
                    &Message::new(&topic, payload.as_bytes(), UNIX_EPOCH + seconds(*time)),
                    batch,
                );
            }
            for shard in 0..SHARDS as usize {
                let changed = folder.flush(shard, batch, &mut stored);
                stored.0.extend(changed.into_iter().map(|(kind, item, row)| ((kind, item), row)));
            }
        }
        let (mut reports, span) = (Vec::new(), (0, (self.end() - 1) * 1_000_000, false));
        assert!(engine.report_from_rollups(id, &mut stored, span, &|_| true, &mut |report| {
            reports.push(json(&report.payload));
            true
        }));
        reports
    }
}

#[derive(Default)]
struct Stored(BTreeMap<(Kind, i64), Vec<u8>>);

impl Rows for Stored {
    fn get(&mut self, kind: Kind, item: i64) -> Option<Vec<u8>> {
        self.0.get(&(kind, item)).cloned()
    }

    fn items(&mut self, kind: Kind) -> Vec<i64> {
        self.0.keys().filter(|(own, _)| *own == kind).map(|(_, item)| *item).collect()
    }
}

fn seconds(time: i64) -> Duration {
    Duration::from_secs(time as u64)
}

fn time_of(delivery: &Value) -> i64 {
    delivery["time"].as_str().unwrap().parse::<Timestamp>().unwrap().as_second()
}

/// Each report's time, and its floors' values in hundredths.
fn by_floor(reports: &[Value], term: &str) -> Vec<(i64, Vec<i64>)> {
    let value = |row: &Value| (row["values"][term].as_f64().unwrap_or_default() * 100.0).round() as i64;
    reports
        .iter()
        .map(|one| (time_of(one), one["rows"].as_array().unwrap().iter().map(value).collect()))
        .collect()
}

/// Of each floor's samples after `from` and up to `to`.
fn reference(samples: &[Sample], (from, to): (i64, i64), total: Total) -> (i64, Vec<i64>) {
    let of_floor = |floor| {
        let own = samples.iter().filter(|one| one.device % 2 == floor && one.time > from && one.time <= to);
        (total(&Vec::from_iter(own.map(|one| one.value))) * 100.0).round() as i64
    };
    (to, vec![of_floor(0), of_floor(1)])
}

/// When each device fired and cleared, by `time` seconds.
fn transitions(deliveries: &[Value], device: usize) -> Vec<(i64, bool)> {
    let own = deliveries.iter().filter(|one| one["source"] == format!("d{device}"));
    own.map(|one| (time_of(one), one["state"] == "fired")).collect()
}

/// `holds` is asked at each of these times, and told whether it has fired.
fn walk(mut times: Vec<i64>, mut holds: impl FnMut(i64, bool) -> bool) -> Vec<(i64, bool)> {
    let mut all: Vec<(i64, bool)> = Vec::new();
    times.sort_unstable();
    for time in times {
        let is_active = all.last().is_some_and(|last| last.1);
        if holds(time, is_active) != is_active {
            all.push((time, !is_active));
        }
    }
    all
}

fn of_device(samples: &[Sample], device: usize) -> Vec<(i64, f64)> {
    samples.iter().filter(|one| one.device == device).map(|one| (one.time, one.value)).collect()
}

#[test]
fn each_local_day_has_what_its_meters_used() {
    for mut world in World::all() {
        let ends = world.midnights();
        let (samples, query) = (world.meters(&ends), "increase(energy~) by floor; every=1 d");
        let starts = [0].into_iter().chain(ends.clone());
        let expected: Vec<_> =
            starts.zip(ends).map(|day| reference(&samples, day, |all| all.iter().sum())).collect();
        assert_eq!(by_floor(&world.run(query, &samples), "energy"), expected, "{}", world.zone);
        assert_eq!(by_floor(&world.rolled_up(query, &samples), "energy"), expected, "{}", world.zone);
    }
}

#[test]
fn rollups_have_the_extremes_and_the_means_of_the_samples() {
    let totals: [(&str, Total); 3] = [
        ("min", |all| all.iter().copied().fold(f64::MAX, f64::min)),
        ("max", |all| all.iter().copied().fold(f64::MIN, f64::max)),
        ("avg", |all| all.iter().sum::<f64>() / all.len() as f64),
    ];
    for (mut world, (function, total)) in World::all().zip(totals.into_iter().cycle().step_by(4)) {
        let (samples, query) =
            (world.thermometers(), format!("{function}(temperature~) over 1 d by floor; every=1 d"));
        let found = by_floor(&world.rolled_up(&query, &samples), "temperature");
        assert_eq!(Vec::from_iter(found.iter().map(|(time, _)| *time)), world.midnights());
        for (end, floors) in found {
            // A quarter's mean is rounded as its samples are.
            let (_, expected) = reference(&samples, (end - 24 * HOUR, end), total);
            let tolerance = if function == "avg" { 5 } else { 0 };
            let is_near = floors.iter().zip(&expected).all(|(one, other)| (one - other).abs() <= tolerance);
            assert!(floors.len() == 2 && is_near, "{query}: {floors:?}, {expected:?}");
        }
    }
}

#[test]
fn a_change_is_that_within_its_window() {
    for mut world in World::all() {
        let samples = world.thermometers();
        // Half a minute over, so that no sample arrives just as another leaves.
        let (found, window) = (world.run("change(temperature~) over 3630 s > 2.2 K", &samples), 3630);
        assert!(found.len() > 20);
        for device in 0..DEVICES {
            let own = of_device(&samples, device);
            let times =
                own.iter().flat_map(|(time, _)| [*time, time + window]).filter(|time| *time < world.end());
            let expected = walk(times.collect(), |now, _| {
                let within: Vec<_> =
                    own.iter().filter(|(time, _)| *time <= now && time + window > now).collect();
                within.first().zip(within.last()).is_some_and(|(first, last)| last.1 - first.1 > 2.2)
            });
            assert_eq!(transitions(&found, device), expected);
        }
    }
}

#[test]
fn unchanged_is_one_value_for_that_long() {
    for mut world in World::all() {
        let samples = world.thermometers();
        let found = world.run("unchanged(temperature~) for 2 h", &samples);
        assert!(found.len() > 4);
        for device in 0..DEVICES {
            let own = of_device(&samples, device);
            let expected = walk(own.iter().map(|(time, _)| *time).collect(), |now, _| {
                let past = &own[..own.partition_point(|(time, _)| *time <= now)];
                let same = past.iter().rev().take_while(|(_, value)| *value == past[past.len() - 1].1);
                same.last().is_some_and(|(since, _)| now - since >= 2 * HOUR)
            });
            assert_eq!(transitions(&found, device), expected);
        }
    }
}

#[test]
fn it_fires_in_its_local_hours_and_clears_past_its_second_threshold() {
    for mut world in World::all() {
        let (samples, (opens, closes)) =
            (world.thermometers(), (world.random.i8(0..4), world.random.i8(20..24)));
        // One span runs over midnight, and its end is near where the clocks change.
        let query = format!(
            "temperature~ > 21 °C; clear=19 °C; when=fri-sat {closes}:00-{opens}:30, sun 12:00-14:00"
        );
        let found = world.run(&query, &samples);
        let is_open = |time: i64| {
            let local = world.local(time);
            let (day, minute) = (local.weekday().to_monday_one_offset(), (local.hour(), local.minute()));
            matches!(day, 5 | 6) && minute >= (closes, 0)
                || matches!(day, 6 | 7) && minute < (opens, 30)
                || day == 7 && (12..14).contains(&local.hour())
        };
        assert!(!found.is_empty());
        for device in 0..DEVICES {
            let own = of_device(&samples, device);
            let times = own.iter().map(|(time, _)| *time).chain(world.minutes());
            let expected = walk(times.collect(), |now, is_active| {
                let latest = own[own.partition_point(|(time, _)| *time <= now) - 1].1;
                if is_active { latest >= 19.0 } else { latest > 21.0 && is_open(now) }
            });
            assert_eq!(transitions(&found, device), expected, "{}: {query}", world.zone);
        }
    }
}
