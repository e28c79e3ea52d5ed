//! Reads the week's ground truth naively: each fault must be there, and nothing else may look like it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use tildemq_firmware_sim::{FaultKind, Model, SchoolDevice, Week};

use crate::truth::fields;

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
/// The longest time between two reports of a healthy sensor.
const INTERVAL: i64 = 16 * MINUTE;

static WEEKS: LazyLock<Vec<Week>> = LazyLock::new(|| (0..12).map(Week::new).collect());
static SUMMER_TIME: LazyLock<i64> = LazyLock::new(|| parse("2026-03-29T01:00:00Z"));
static MONDAY: LazyLock<i64> = LazyLock::new(|| parse("2026-03-23T00:00:00Z"));

/// Seconds since the Unix epoch, and a value.
type Sample = (i64, f64);

fn seconds(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap().as_secs() as i64
}

fn parse(time: &str) -> i64 {
    seconds(humantime::parse_rfc3339_weak(time).unwrap())
}

fn in_berlin(time: i64) -> i64 {
    time + if time < *SUMMER_TIME { HOUR } else { 2 * HOUR }
}

fn day(time: i64) -> i64 {
    (in_berlin(time) - *MONDAY) / DAY
}

fn hour(time: i64) -> i64 {
    in_berlin(time) % DAY / HOUR
}

fn in_school_hours(time: i64) -> bool {
    day(time) < 5 && (8..16).contains(&hour(time))
}

/// The `nth` reading of a quantity in each of a device's messages.
fn series(week: &Week, device: &SchoolDevice, quantity: &str, nth: usize) -> Vec<Sample> {
    let index = week.devices.iter().position(|other| other == device).unwrap();
    let own = week.publications.iter().filter(|publication| publication.device == index);
    own.filter_map(|publication| {
        let reading = publication.truth.iter().filter(|t| t.quantity == quantity && !t.internal).nth(nth)?;
        Some((seconds(publication.time), reading.value))
    })
    .collect()
}

fn span(week: &Week, kind: FaultKind) -> (i64, i64) {
    (seconds(week.fault(kind).start), seconds(week.fault(kind).end))
}

fn of_model(week: &Week, model: Model) -> impl Iterator<Item = &SchoolDevice> {
    week.devices.iter().filter(move |device| device.model == model)
}

/// A stretch of one device's reports, from the first to the last.
#[derive(Debug)]
struct Run<'a> {
    device: &'a SchoolDevice,
    start: i64,
    end: i64,
}

impl<'a> Run<'a> {
    fn of(device: &'a SchoolDevice, samples: &[Sample]) -> Self {
        Self { device, start: samples[0].0, end: samples[samples.len() - 1].0 }
    }

    fn length(&self) -> i64 {
        self.end - self.start
    }
}

fn runs<'a>(device: &'a SchoolDevice, samples: &[Sample], holds: impl Fn(&Sample) -> bool) -> Vec<Run<'a>> {
    let runs = samples.split(|sample| !holds(sample)).filter(|run| !run.is_empty());
    runs.map(|run| Run::of(device, run)).collect()
}

/// Checks that the longest run is the fault, to within `slack` at each end. Returns the next longest's length.
#[track_caller]
fn check_longest(week: &Week, kind: FaultKind, mut runs: Vec<Run>, at_least: i64, slack: i64) -> i64 {
    runs.sort_by_key(Run::length);
    let (run, fault) = (runs.pop().unwrap(), week.fault(kind));
    assert_eq!((&run.device.name, run.device.room), (&fault.device, fault.room));
    assert!(run.length() >= at_least, "{run:?}");
    assert!((run.start - seconds(fault.start)).abs() <= slack, "{run:?} is not {fault:?}");
    assert!((run.end - seconds(fault.end)).abs() <= slack, "{run:?} is not {fault:?}");
    runs.last().map_or(0, Run::length)
}

/// How far below its room's setpoint a device's latest temperature is, whenever either is reported.
fn deficits(week: &Week, device: &SchoolDevice, valve: &SchoolDevice) -> Vec<Sample> {
    let temperatures = series(week, device, "temperature", 0);
    let setpoints = series(week, valve, "temperature_setpoint", 0);
    let latest = |samples: &[Sample], time| {
        samples[..samples.partition_point(|sample| sample.0 <= time)].last().map(|sample| sample.1)
    };
    let times: BTreeSet<i64> = temperatures.iter().chain(&setpoints).map(|sample| sample.0).collect();
    let deficit = |time| Some((time, latest(&setpoints, time)? - latest(&temperatures, time)?));
    times.into_iter().filter_map(deficit).collect()
}

#[test]
fn one_room_is_cold_for_hours_and_the_others_only_while_they_warm_up() {
    for week in WEEKS.iter() {
        let fault = week.fault(FaultKind::ColdRoom);
        let (start, end) = span(week, FaultKind::ColdRoom);
        assert!(in_school_hours(start) && in_school_hours(end));
        assert!((4 * HOUR..=5 * HOUR).contains(&(end - start)));
        let thermometer = week.devices.iter().find(|device| device.name == fault.device).unwrap();
        let valve = of_model(week, Model::ZigbeeValve).find(|valve| valve.room == fault.room).unwrap();
        let setpoint = series(week, valve, "temperature_setpoint", 0).into_iter().find(|s| s.0 > start);
        for (time, celsius) in series(week, thermometer, "temperature", 0) {
            assert!(!(start..end).contains(&time) || setpoint.unwrap().1 - celsius >= 3.0);
        }
        for kelvins in [1.0, 3.0] {
            let (mut by_thermometers, mut by_valves) = (Vec::new(), Vec::new());
            for valve in of_model(week, Model::ZigbeeValve) {
                for device in week.devices.iter().filter(|device| device.room == valve.room) {
                    let found = if device == valve { &mut by_valves } else { &mut by_thermometers };
                    found.extend(runs(device, &deficits(week, device, valve), |sample| sample.1 >= kelvins));
                }
            }
            let is_fault = |run: &Run| run.device.room == fault.room && run.length() >= 3 * HOUR;
            let is_warm_up = |run: &Run| hour(run.start) == 6 && run.length() < HOUR;
            assert_eq!(by_valves.iter().filter(|run| is_fault(run)).count(), 1);
            for run in by_thermometers.iter().chain(&by_valves) {
                assert!(is_fault(run) || is_warm_up(run), "{run:?}");
            }
            let next = check_longest(week, FaultKind::ColdRoom, by_thermometers, 3 * HOUR, 40 * MINUTE);
            assert!(next > 0, "no room warms up from {kelvins} K below");
        }
    }
}

#[test]
fn setpoints_rise_by_four_kelvins_at_six_on_school_days() {
    for week in WEEKS.iter() {
        for valve in of_model(week, Model::ZigbeeValve) {
            let setpoints = series(week, valve, "temperature_setpoint", 0);
            let rises = setpoints.windows(2).filter(|pair| pair[1].1 > pair[0].1);
            let rises = rises.map(|p| (day(p[1].0), hour(p[0].0), hour(p[1].0), p[1].1 - p[0].1));
            assert_eq!(rises.collect::<Vec<_>>(), [0, 1, 2, 3, 4].map(|day| (day, 5, 6, 4.0)));
        }
    }
}

#[test]
fn one_circuits_spread_is_low_for_hours_and_the_others_only_as_they_start() {
    for week in WEEKS.iter() {
        let (start, end) = span(week, FaultKind::LowSpread);
        assert!((4 * HOUR..=6 * HOUR).contains(&(end - start)));
        for kelvins in [2.0, 5.0] {
            let mut found = Vec::new();
            for circuit in of_model(week, Model::TasmotaHeatingCircuit) {
                let [supply, back] = [0, 1].map(|nth| series(week, circuit, "temperature", nth));
                let spreads: Vec<_> = supply.iter().zip(back).map(|(s, b)| (s.0, s.1 - b.1)).collect();
                found.extend(runs(circuit, &spreads, |sample| sample.1 < kelvins));
            }
            assert_eq!(found.iter().filter(|run| hour(run.start) == 6).count(), 3 * 5);
            assert_eq!(found.len(), 3 * 5 + 1);
            assert!(check_longest(week, FaultKind::LowSpread, found, 3 * HOUR, 6 * MINUTE) < 8 * MINUTE);
        }
    }
}

#[test]
fn one_lifetime_counter_restarts_and_another_dips_once() {
    for week in WEEKS.iter() {
        let (mut resets, mut dips) = (Vec::new(), Vec::new());
        for meter in of_model(week, Model::TasmotaMeter) {
            for window in series(week, meter, "energy", 0).windows(3) {
                let (before, (time, value), after) = (window[0].1, window[1], window[2].1);
                if value < before {
                    if after < before { &mut resets } else { &mut dips }.push((meter, time, value));
                }
            }
        }
        let (&[(meter, time, value)], &[(dipped, _, dip)]) = (&resets[..], &dips[..]) else {
            panic!("{resets:?} and {dips:?}");
        };
        let fault = week.fault(FaultKind::MeterReset);
        assert_eq!((&meter.name, meter.fed_by), (&fault.device, Some("main")));
        assert!((0..6 * MINUTE).contains(&(time - seconds(fault.start))) && value < 1.0);
        assert!(dipped != meter && dipped.fed_by.is_some() && dip == 0.0);
    }
}

#[test]
fn the_daily_energy_is_what_the_lifetime_counters_add() {
    for week in WEEKS.iter() {
        let mut added = BTreeMap::new();
        for meter in of_model(week, Model::TasmotaMeter) {
            let mut counter = series(week, meter, "energy", 0);
            counter.retain(|sample| sample.1 > 0.0 || meter.name == week.fault(FaultKind::MeterReset).device);
            for pair in counter.windows(2) {
                let (before, (time, value)) = (pair[0].1, pair[1]);
                *added.entry((&meter.name, day(time))).or_insert(0.0) +=
                    if value < before { value } else { value - before };
            }
        }
        assert_eq!(week.energy.len(), 3 * 7);
        for energy in &week.energy {
            let (start, end) = (seconds(energy.start), seconds(energy.end));
            assert_eq!((in_berlin(start) % DAY, in_berlin(end) - in_berlin(start)), (0, DAY));
            assert!(
                (added[&(&energy.device, day(start))] - energy.kilowatt_hours).abs() < 1e-6,
                "{energy:?}"
            );
        }
        for main in week.energy.iter().filter(|energy| energy.floor.is_none()) {
            let floors = week.energy.iter().filter(|e| e.floor.is_some() && e.start == main.start);
            let rest = main.kilowatt_hours - floors.map(|energy| energy.kilowatt_hours).sum::<f64>();
            assert!((5.0..10.0).contains(&rest), "{rest} kWh are on no sub-meter");
        }
    }
}

#[test]
fn todays_counter_restarts_at_local_midnight() {
    for week in WEEKS.iter() {
        let reset = week.fault(FaultKind::MeterReset);
        for meter in of_model(week, Model::TasmotaMeter) {
            let today = series(week, meter, "energy", 2);
            for pair in today.windows(2) {
                let is_reset =
                    meter.name == reset.device && (pair[0].0 + 1..=pair[1].0).contains(&seconds(reset.start));
                let is_midnight = day(pair[1].0) > day(pair[0].0);
                assert_eq!(pair[1].1 < pair[0].1, is_midnight || is_reset, "{pair:?}");
            }
            assert_eq!(day(today.last().unwrap().0), 7);
        }
    }
}

#[test]
fn water_runs_through_one_night_and_trickles_in_the_others() {
    for week in WEEKS.iter() {
        let meter = of_model(week, Model::WmbusWaterMeter).next().unwrap();
        let volumes = series(week, meter, "volume", 0);
        let in_last_hour = |&(time, volume): &Sample| {
            let first = volumes.partition_point(|sample| sample.0 < time - HOUR);
            (time, (volume - volumes[first].1) * 1000.0)
        };
        let litres: Vec<Sample> = volumes.iter().map(in_last_hour).collect();
        let at_night = |time| !(6..22).contains(&hour(time));
        for threshold in [50.0, 100.0] {
            let found = runs(meter, &litres, |&(time, litres)| at_night(time) && litres > threshold);
            assert_eq!(found.len(), 1, "{found:?}");
            check_longest(week, FaultKind::NightLeak, found, 4 * HOUR, HOUR);
        }
        let (start, end) = span(week, FaultKind::NightLeak);
        assert_eq!((hour(start), hour(end), day(end) - day(start)), (22, 6, 1));
        let leaking = volumes.windows(2).filter(|pair| start <= pair[0].0 && pair[1].0 <= end);
        let mut rates: Vec<f64> = leaking
            .map(|pair| (pair[1].1 - pair[0].1) * 1000.0 * HOUR as f64 / (pair[1].0 - pair[0].0) as f64)
            .collect();
        rates.sort_by(f64::total_cmp);
        // The median leaves out the flushes. The meter's 1 L is up to 7 L an hour between two reports.
        assert!(rates[0] > 140.0 - 7.0 && rates[rates.len() / 2] < 240.0 + 7.0, "{rates:?}");
        let trickles = runs(meter, &litres, |&(time, litres)| at_night(time) && litres > 20.0);
        assert!(trickles.len() >= 5);
        assert!(litres.iter().any(|&(time, litres)| in_school_hours(time) && litres > 200.0));
    }
}

#[test]
fn one_temperature_is_stuck_for_a_day_and_others_are_steady_for_an_hour_or_two() {
    for week in WEEKS.iter() {
        let mut found = Vec::new();
        for device in &week.devices {
            for nth in [0, 1] {
                let temperatures = series(week, device, "temperature", nth);
                found.extend(temperatures.chunk_by(|a, b| a.1 == b.1).map(|run| Run::of(device, run)));
            }
        }
        let next = check_longest(week, FaultKind::StuckSensor, found, DAY, HOUR);
        assert!((HOUR..3 * HOUR).contains(&next), "{next} s");
    }
}

#[test]
fn one_sensor_falls_silent_for_good_and_one_meter_for_an_hour() {
    for week in WEEKS.iter() {
        let mut last = vec![seconds(week.start); week.devices.len()];
        let reports = week.publications.iter().map(|p| (p.device, seconds(p.time)));
        let mut found = Vec::new();
        for (index, end) in reports.chain((0..last.len()).map(|index| (index, seconds(week.end)))) {
            let start = std::mem::replace(&mut last[index], end);
            if end - start > INTERVAL {
                found.push(Run { device: &week.devices[index], start, end });
            }
        }
        assert!(found.len() == 2 && found[0].device.fed_by.is_some(), "{found:?}");
        assert_eq!(day(found[0].start) + 1, day(found[0].end));
        let gap = check_longest(week, FaultKind::DeadSensor, found, 2 * DAY, INTERVAL);
        assert!((55 * MINUTE..80 * MINUTE).contains(&gap), "{gap} s");
    }
}

#[test]
fn the_air_is_stale_in_lessons_and_on_one_evening_and_two_batteries_are_low() {
    for week in WEEKS.iter() {
        let stale = |device| runs(device, &series(week, device, "co2", 0), |sample| sample.1 > 1400.0);
        let (lessons, evenings): (Vec<_>, Vec<_>) =
            week.devices.iter().flat_map(stale).partition(|run| in_school_hours(run.start));
        assert!(lessons.len() >= 5);
        assert!(evenings.len() == 1 && evenings[0].device.room == Some("Hall"), "{evenings:?}");
        assert!(evenings[0].length() >= 30 * MINUTE);

        let lowest = |device| series(week, device, "battery_level", 0).last().map(|sample| sample.1);
        let levels = week.devices.iter().filter_map(|device| Some((device.model, lowest(device)?)));
        let low: Vec<_> = levels.filter(|&(_, level)| level < 45.0).collect();
        assert_eq!(low.len(), 2);
        assert!(low.iter().all(|&(model, level)| model == Model::ZigbeeValve && level <= 15.0), "{low:?}");
    }
}

#[test]
fn the_seed_decides_the_week_and_each_fault_has_a_device_of_its_own() {
    assert!(Week::new(3) == WEEKS[3]);
    for week in WEEKS.iter() {
        assert_eq!(week.faults.iter().map(|fault| &fault.device).collect::<BTreeSet<_>>().len(), 6);
        for fault in &week.faults {
            let sender = week.publications.iter().find(|p| p.topic == fault.topic).unwrap().device;
            assert_eq!(week.devices[sender].name, fault.device);
        }
    }
    for kind in WEEKS[0].faults.iter().map(|fault| fault.kind) {
        let starts: BTreeSet<_> = WEEKS.iter().map(|week| day(seconds(week.fault(kind).start))).collect();
        let devices: BTreeSet<_> = WEEKS.iter().map(|week| &week.fault(kind).device).collect();
        assert!(starts.len() > 1 && (devices.len() > 1 || kind == FaultKind::NightLeak), "{kind:?}");
    }
}

#[test]
fn the_school_is_the_same_for_every_seed() {
    let devices = &WEEKS[0].devices;
    assert_eq!(devices.len(), 27);
    let rooms: BTreeMap<_, _> = of_model(&WEEKS[0], Model::ZigbeeValve).map(|v| (v.room, v.floor)).collect();
    assert_eq!((rooms.len(), rooms.values().collect::<BTreeSet<_>>().len()), (10, 2));
    assert!(rooms.keys().all(|&room| devices.iter().filter(|device| device.room == room).count() == 2));
    let models = [Model::TasmotaClimateUs, Model::TasmotaHeatingCircuit, Model::TasmotaMeter];
    assert_eq!(models.map(|model| of_model(&WEEKS[0], model).count()), [1, 3, 3]);
    for week in WEEKS.iter() {
        assert_eq!(&week.devices, devices);
        assert!((30_500..33_500).contains(&week.publications.len()), "{}", week.publications.len());
    }
}

#[test]
fn devices_report_every_five_ten_or_fifteen_minutes() {
    for week in WEEKS.iter() {
        let mut times = vec![BTreeSet::new(); week.devices.len()];
        for publication in week.publications.iter().filter(|publication| publication.time > week.start) {
            times[publication.device].insert(seconds(publication.time));
        }
        let mut exceptions = 0;
        for times in times {
            let gaps: Vec<i64> = times.iter().zip(times.iter().skip(1)).map(|(a, b)| b - a).collect();
            let misses =
                |minutes: i64| gaps.iter().filter(|&gap| (gap - minutes * MINUTE).abs() > 20).count();
            exceptions += [5, 10, 15].map(misses).into_iter().min().unwrap();
        }
        assert_eq!(exceptions, 1, "only the sub-meter's silence");
    }
}

#[test]
fn the_week_is_in_order_and_tasmota_states_berlin_time() {
    let week = &WEEKS[0];
    assert_eq!(seconds(week.start), parse("2026-03-22T23:00:00Z"));
    assert_eq!(seconds(week.end), parse("2026-03-29T22:30:00Z"));
    assert!(week.publications.is_sorted_by_key(|publication| publication.time));
    for publication in week.publications.iter().filter(|publication| publication.topic.ends_with("/SENSOR")) {
        let (_, stated) = fields(publication).into_iter().find(|(path, _)| path == "Time").unwrap();
        assert_eq!(parse(stated.as_str().unwrap()), in_berlin(seconds(publication.time)));
    }
}

#[test]
fn the_spreadsheet_names_each_device_as_its_messages_do() {
    let (week, csv) = (&WEEKS[0], Week::site_csv());
    let rows: Vec<Vec<&str>> = csv.lines().map(|line| line.split(',').collect()).collect();
    assert_eq!(rows[0], ["Device", "Room", "Floor", "Area (m²)", "Fed by"]);
    assert_eq!(rows.len(), 1 + week.devices.len());
    for publication in &week.publications {
        let name = rows[1 + publication.device][0];
        let is_named = publication.topic.split('/').any(|level| level == name)
            || str::from_utf8(&publication.payload).unwrap().contains(&format!(r#""{name}""#));
        assert!(is_named, "{} does not name {name}", publication.topic);
    }
    let fed: Vec<_> = rows.iter().filter(|row| row[4] == "main").map(|row| row[2]).collect();
    assert_eq!(fed, ["1", "2"]);
}
