//! The simulated school's week: the cookbook's queries on its capture, and reports from its history and its rollups.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde_json::{Value, json};
use tildemq_firmware_sim::{FaultKind, Week};

use crate::rig::past::{self, Past};
use crate::rig::*;

const HOUR: Duration = Duration::from_secs(3600);
const CONFIG: &str = "matching.zone = 'Europe/Berlin'\nsite.files = ['school.csv']\n";
const DAILY: &str = "increase(energy~) by floor; every=1 d";
const ALL_WEEK: &str = "since=2026-03-23T00:00:00Z&until=2026-03-29T22:30:00Z";

fn school() -> Site {
    let site = Site::new(CONFIG);
    site.write("school.csv", Week::site_csv());
    site
}

fn recipe(heading: &str) -> &'static str {
    let (_, section) = include_str!("../docs/cookbook.md").split_once(&format!("### {heading}\n")).unwrap();
    section.split_once("```query\n").unwrap().1.lines().next().unwrap()
}

fn time(text: &Value) -> SystemTime {
    let micros = text.as_str().unwrap().parse::<Timestamp>().unwrap().as_microsecond();
    SystemTime::UNIX_EPOCH + Duration::from_micros(micros as u64)
}

fn assert_daily_energy(reports: &[Value], week: &Week) {
    let of_floors: Vec<_> = week.energy.iter().filter(|day| day.floor.is_some()).collect();
    let rows =
        reports.iter().flat_map(|one| one["rows"].as_array().unwrap().iter().map(move |row| (one, row)));
    assert_eq!(rows.clone().count(), of_floors.len());
    for (report, row) in rows {
        let period = (time(&report["from"]), time(&report["time"]), row["values"]["floor"].as_u64());
        let day =
            of_floors.iter().find(|day| (day.start, day.end, day.floor.map(u64::from)) == period).unwrap();
        assert!(
            (row["values"]["energy"].as_f64().unwrap() - day.kilowatt_hours).abs() < 1e-6,
            "{row}, {day:?}"
        );
    }
}

#[test]
fn each_of_the_cookbooks_queries_finds_its_fault_and_nothing_else() {
    let faults = [
        ("A cold room", FaultKind::ColdRoom),
        ("A low spread", FaultKind::LowSpread),
        ("A meter that was reset", FaultKind::MeterReset),
        ("Water running at night", FaultKind::NightLeak),
        ("A stuck sensor", FaultKind::StuckSensor),
        ("A dead sensor", FaultKind::DeadSensor),
    ];
    let (site, headings) = (school(), faults.iter().map(|(heading, _)| *heading));
    site.write("queries", Vec::from_iter(headings.chain(["Energy by floor and day"]).map(recipe)).join("\n"));
    for week in [1, 2, 3].map(Week::new) {
        let lines = week.publications.iter().map(|sent| {
            let (time, payload) =
                (Timestamp::try_from(sent.time).unwrap().to_string(), hex::encode(&sent.payload));
            json!({"tst": time, "topic": sent.topic, "retain": sent.retain, "payload_hex": payload})
                .to_string()
        });
        let arguments = ["match", "--json", "--config", "tildemq.toml", "--queries", "queries"];
        let outcome = site.run(&arguments, Vec::from_iter(lines).join("\n"));
        assert_eq!(outcome.errors, "");
        let deliveries = outcome.objects();
        let of_query = |number: usize| deliveries.iter().filter(move |one| one["query"] == number);
        for (number, (heading, kind)) in (1..).zip(faults) {
            let (fault, firings) = (week.fault(kind), of_query(number).filter(|one| one["state"] == "fired"));
            let [firing] = Vec::from_iter(firings.clone())[..] else {
                panic!("{heading}: {:?}", Vec::from_iter(firings))
            };
            let is_in_place = match kind {
                FaultKind::ColdRoom => firing["values"]["room"].as_str() == fault.room,
                _ => firing["topic"] == fault.topic,
            };
            let is_in_time = (fault.start..fault.end + HOUR).contains(&time(&firing["time"]));
            assert!(is_in_place && is_in_time, "{fault:?}\n{firing}");
        }
        assert_daily_energy(&Vec::from_iter(of_query(faults.len() + 1).cloned()), &week);
    }
}

#[tokio::test]
async fn rollups_answer_as_the_messages_did_after_those_are_gone_and_take_later_corrections() {
    let (site, week) = (school(), Week::new(4));
    site.start().stop().await;
    let mut history = Past::open(&site.path("data")).unwrap();
    week.publications.iter().for_each(|sent| history.add(sent.time, &sent.topic, &sent.payload, 0).unwrap());
    history.finish().unwrap();
    let ask = |query: &str| {
        site.run(&["history", query, "--json", "--config", "tildemq.toml", "--data", "data"], "")
    };
    // The eighth is of the half hour after the last midnight.
    let seven_days = || Vec::from_iter(ask(DAILY).objects().into_iter().take(7));
    assert_daily_energy(&seven_days(), &week);

    let mut gateway = site.start();
    gateway.measures("rollups_points", |points| points > 50).await;
    assert_eq!(gateway.metric("rollups_kept_seconds"), 8 * 86_400);
    let peak = |web: &Web| {
        let chart = web.get(&format!("series?query=supply temperature~&{ALL_WEEK}"));
        chart["spread"]
            .as_array()
            .unwrap()
            .iter()
            .map(|step| step[2].as_f64().unwrap())
            .reduce(f64::max)
            .unwrap()
    };
    let peak_of_messages = peak(&gateway.web());
    gateway.stop().await;
    past::expire(&site.path("data"), week.end - 3 * HOUR).unwrap();
    assert_daily_energy(&seven_days(), &week);
    let csv = site.run(&["history", DAILY, "--csv", "--config", "tildemq.toml", "--data", "data"], "").output;
    assert!(csv.starts_with("from,time,floor,energy,energy unit,age,partial\n"), "{csv}");
    assert!(csv.contains("\n2026-03-29T00:00:00+01:00,2026-03-30T00:00:00+02:00,1,"), "{csv}");
    assert_eq!(ask("increase(energy~) over 1 h; every=1 d").objects().len(), 8);

    let mut gateway = site.start();
    let web = gateway.web();
    let reports = || web.get(&format!("history?query={DAILY}&{ALL_WEEK}"));
    assert_eq!((&reports()["rollups"], peak(&web)), (&true.into(), peak_of_messages));
    assert_daily_energy(reports()["deliveries"].as_array().unwrap(), &week);
    let first_floor = || reports()["deliveries"][1]["rows"][0]["values"]["energy"].as_f64().unwrap();
    let before = first_floor();
    site.configure(&format!(
        "{CONFIG}[[matching.field]]\ntopic = 'tele/meter_floor_1/#'\npath = 'ENERGY.Total'\nquantity = 'energy'\nunit = 'Wh'"
    ));
    gateway.reload();
    assert!((first_floor() - before / 1000.0).abs() < 1e-9, "{} after {before}", first_floor());
}
