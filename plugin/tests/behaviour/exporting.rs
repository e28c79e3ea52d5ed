//! Points as time series: line protocol, and Prometheus's text.

use std::time::{Duration, UNIX_EPOCH};

use tildemq_plugin::{Engine, Message, Site};

use crate::rig::{arrival, engine};

const BOILER: &str =
    r#"{"flow_temp": 60, "return_temp": 45.5, "outdoor_temp": -127, "energy_kwh": 2, "uptime": 9}"#;
const TIME: &str = "1772442000000000000";

fn furnished() -> Engine {
    let mut engine = engine("").unwrap();
    let sheet = tildemq_sources::parse("rooms.csv", b"Device,Room,Floor\nboiler,Plant room,0").unwrap();
    engine.set_site(Site::named([&sheet], &[], Some("Oak")));
    engine
}

fn deliver(engine: &mut Engine, query: &str, topic: &str, payload: &[u8]) -> String {
    let query = engine.subscribe(query).unwrap();
    let event = engine.publish(&Message::new(topic, payload, arrival()));
    String::from_utf8(event.deliveries(query).flat_map(|one| one.payload).collect()).unwrap()
}

fn lines(query: &str, topic: &str, payload: &str) -> Vec<String> {
    let text = deliver(&mut furnished(), &format!("{query}; format=influx"), topic, payload.as_bytes());
    text.lines().map(|line| line.replace(TIME, "T")).collect()
}

/// Each message comes with its age in minutes.
fn series(messages: &[(&str, &str, u64)], most: usize) -> Vec<String> {
    let message = |&(topic, payload, age): &(&'_ str, &'_ str, u64)| {
        (topic.to_owned(), payload.to_owned(), arrival() - Duration::from_secs(60 * age))
    };
    let messages: Vec<_> = messages.iter().map(message).collect();
    let messages = messages
        .iter()
        .map(|(topic, payload, time)| (Message::new(topic, payload.as_bytes(), *time), topic == "restored"));
    let now = arrival().duration_since(UNIX_EPOCH).unwrap().as_micros() as i64;
    let text = furnished().exposition(messages, &|device| device == "gone", now, most);
    let is_sample = |line: &&str| !line.starts_with('#') && *line != "tildemq_readings_omitted 0";
    text.lines().filter(is_sample).map(|line| line.trim_start_matches("tildemq_").into()).collect()
}

#[test]
fn each_point_that_is_not_suspect_has_a_line_with_its_place() {
    let line = |measure, point, rest| {
        format!(r"{measure},device=boiler,floor=0,point={point},room=Plant\ room,site=Oak,{rest} T")
    };
    let all = [
        line("temperature", "flow_temp,role=supply", "unit=°C value=60"),
        line("temperature", "return_temp,role=return", "unit=°C value=45.5"),
        line("energy", "energy_kwh,role=boiler", "unit=kWh value=2"),
    ];
    assert_eq!(lines("*", "plant/boiler", BOILER), all);
    assert_eq!(lines("floor = 0", "plant/boiler", BOILER), all);
    assert_eq!(
        lines("energy~ as Wh, floor = 0", "plant/boiler", BOILER),
        [line("energy", "energy_kwh,role=boiler", "unit=Wh value=2000")]
    );
    assert_eq!(
        lines("uptime", "plant/boiler", BOILER),
        [r"value,device=boiler,floor=0,point=uptime,room=Plant\ room,site=Oak value=9 T"]
    );
}

#[test]
fn a_batchs_samples_have_their_own_times() {
    let batch = r#"[{"ts": 1772441000, "contact": false}, {"ts": 1772441060, "contact": true}]"#;
    let times: Vec<_> =
        lines("*", "door", batch).iter().map(|line| line.rsplit(' ').next().unwrap().to_owned()).collect();
    assert_eq!(times, ["1772441000000000000", "1772441060000000000"]);
}

#[test]
fn a_devices_text_stays_text() {
    let payload = r#"{"temp": 20, "room": "a=b, \"c\"\nd\\"}"#;
    assert_eq!(
        lines("*", "x y,z", payload),
        [r#"temperature,device=x\ y\,z,point=temp,room=a\=b\,\ "c"%0Ad%5C,site=Oak,unit=°C value=20 T"#]
    );
    assert_eq!(
        series(&[("x y,z", payload, 0)], 9),
        [r#"temperature_celsius{device="x y,z",point="temp",room="a=b, \"c\"\nd\\",site="Oak"} 20"#]
    );
}

#[test]
fn a_centre_exports_the_lines_that_the_edge_would() {
    let relayed = deliver(&mut furnished(), "*; format=readings", "plant/boiler", BOILER.as_bytes());
    let at_centre =
        deliver(&mut engine("").unwrap(), "*; format=influx", "oak/plant/boiler", relayed.as_bytes());
    assert_eq!(at_centre, deliver(&mut furnished(), "*; format=influx", "plant/boiler", BOILER.as_bytes()));
}

#[test]
fn prometheus_gets_base_units() {
    let payload = r#"{"temp_f": 86, "humidity": 45, "energy_kwh": 2, "pressure_hpa": 1000, "people_count": 3, "water_leak": true}"#;
    let shown: Vec<_> = series(&[("a", payload, 0)], 9)
        .iter()
        .map(|line| {
            let (name, rest) = line.split_once('{').unwrap();
            format!("{name} {}", rest.rsplit(' ').next().unwrap())
        })
        .collect();
    assert_eq!(
        shown,
        [
            "energy_joules_total 7200000",
            "humidity_ratio 0.45",
            "leak 1",
            "people_count_value 3",
            "pressure_pascals 100000",
            "temperature_celsius 30"
        ]
    );
}

#[test]
fn prometheus_gets_no_stale_suspect_or_offline_point() {
    let (both, failed) = (r#"{"temperature": 20, "battery": 80}"#, r#"{"temperature": -127}"#);
    let messages = [
        ("new", both, 59),
        ("old", both, 61),
        ("dead", both, 26 * 60),
        ("gone", both, 0),
        ("failed", failed, 1),
        ("failed", both, 2),
    ];
    let shown: Vec<_> = series(&messages, 99)
        .iter()
        .map(|line| line.split(",point").next().unwrap().replace('"', ""))
        .collect();
    let batteries = ["failed", "new", "old"].map(|device| format!("battery_level_ratio{{device={device}"));
    assert_eq!(shown, [&batteries[..], &["temperature_celsius{device=new".into()]].concat());
}

#[test]
fn a_counter_from_before_the_start_is_left_out() {
    let shown = series(&[("restored", r#"{"energy_kwh": 5, "power": 60}"#, 0)], 9);
    assert_eq!(shown, [r#"power_watts{device="restored",point="power",site="Oak"} 60"#]);
}

#[test]
fn two_prefixes_that_give_one_site_keep_their_series_apart() {
    let relayed = deliver(&mut furnished(), "*; format=readings", "plug", br#"{"power": 60}"#);
    let mut centre = engine("").unwrap();
    for prefix in ["ash", "fir"] {
        let line = deliver(&mut centre, "*; format=influx", &format!("{prefix}/plug"), relayed.as_bytes());
        assert!(line.starts_with(&format!("power,device={prefix}:plug,point=power,site=Oak,")), "{line}");
    }
}

#[test]
fn series_past_the_limit_are_counted() {
    let shown = series(&["a", "b", "c", "d", "a"].map(|topic| (topic, r#"{"temperature": 20}"#, 0)), 2);
    assert_eq!((shown.len(), &*shown[2]), (3, "readings_omitted 2"));
}
