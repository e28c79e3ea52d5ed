//! `format=readings` between two engines: whose a message is, whether a site is up, and what a metered link is spared.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tildemq_plugin::uplink::{Reduction, STATUS_TOPIC, Uplink};
use tildemq_plugin::{Engine, Message, QueryId, Site, topic_matches};

use crate::rig::{arrival, engine, json};

const SHEET: &str = "Device,Room,Floor\nClimate 101,Lab,1";
const TOPIC: &str = "sensors/Climate 101";

struct Edge {
    engine: Engine,
    query: QueryId,
    uplink: Uplink,
}

fn at(seconds: u64) -> SystemTime {
    arrival() + Duration::from_millis(1000 * seconds + 1)
}

impl Edge {
    fn new(name: &str) -> Edge {
        Edge::with(name, "", "*", Reduction::default())
    }

    fn with(name: &str, config: &str, query: &str, reduction: Reduction) -> Edge {
        let mut engine = engine(config).unwrap();
        let sheet = tildemq_sources::parse("assets.csv", SHEET.as_bytes()).unwrap();
        engine.set_site(Site::named([&sheet], &[], Some(name)));
        let query = engine.subscribe(&format!("{query}; format=readings")).unwrap();
        Edge { engine, query, uplink: Uplink::new(reduction, 1 << 20) }
    }

    fn hear(&mut self, topic: &str, payload: &str, seconds: u64) -> Vec<Vec<u8>> {
        let event = self.engine.publish(&Message::new(topic, payload.as_bytes(), at(seconds)));
        let sent =
            if event.matched().next().is_some() { self.uplink.offer(&event, self.query) } else { Vec::new() };
        sent.into_iter().map(|(_, payload)| payload).collect()
    }

    fn relay(&mut self, topic: &str, payload: &str) -> Vec<u8> {
        self.hear(topic, payload, 0).remove(0)
    }
}

struct Centre(Engine);

impl Centre {
    fn new(queries: &[&str]) -> Centre {
        let mut engine = engine("").unwrap();
        queries.iter().for_each(|query| _ = engine.subscribe(query).unwrap());
        Centre(engine)
    }

    /// What is delivered, for a publisher who may write only `rights`.
    fn hear(&mut self, topic: &str, payload: &[u8], rights: &str) -> Vec<Value> {
        let message = Message::new(topic, payload, at(900)).with_client(rights);
        let event = self.0.publish_as(&message, &|other| topic_matches(rights, other));
        assert_eq!(event.decode_error(), None);
        let mut all: Vec<_> = event.matched().flat_map(|id| event.deliveries(id)).collect();
        all.extend(self.0.take_occurrences().into_iter().map(|one| one.delivery));
        all.iter().map(|one| json(&one.payload)).collect()
    }
}

fn pick(deliveries: &[Value], pointers: &[&str]) -> Value {
    let own = |one: &Value| pointers.iter().map(|pointer| json!(one.pointer(pointer))).collect::<Value>();
    deliveries.iter().map(own).collect()
}

#[test]
fn two_sites_devices_of_one_name_are_two_devices() {
    for (prefixes, devices) in [
        (["oak/", "elm/"], ["oak:Climate 101", "elm:Climate 101"]),
        (["", ""], ["Oak:Climate 101", "Elm:Climate 101"]),
    ] {
        let mut centre = Centre::new(&["temperature~, room, site"]);
        for ((name, prefix), device) in ["Oak", "Elm"].into_iter().zip(prefixes).zip(devices) {
            let sent = Edge::new(name).relay(TOPIC, r#"{"temp_f": 86}"#);
            let heard = centre.hear(&format!("{prefix}{TOPIC}"), &sent, "#");
            let values = json!({"temperature": 30, "room": "Lab", "site": name});
            assert_eq!(pick(&heard, &["/device", "/values"]), json!([[device, values]]));
        }
    }
}

#[test]
fn a_publisher_speaks_for_no_other_prefixs_device_or_site() {
    let (mut oak, mut centre) = (Edge::new("oak"), Centre::new(&["temperature~, site", "offline(*)"]));
    let sent = oak.relay(TOPIC, r#"{"temperature": 20}"#);
    let heard = centre.hear(&format!("sites/oak/{TOPIC}"), &sent, "sites/oak/#");
    assert_eq!(pick(&heard, &["/device", "/values/site"]), json!([["sites/oak:Climate 101", "oak"]]));

    let will = oak.engine.status(false);
    for (topic, stated, id) in [
        ("sites/elm/x", "x", "Climate 101"),
        ("sites/elm/oak/x", "x", "Climate 101"),
        ("sites/elm/x", "elm/x", "oak:Climate 101"),
        ("sites/elm/x", "sites/elm/x", "sites/oak:Climate 101"),
        ("sites/elm/x", "sites/oak/x", "Climate 101"),
    ] {
        for (original, site) in
            [(&sent, "oak"), (&sent, "sites/oak"), (&will, "oak"), (&will, "sites/oak"), (&will, "")]
        {
            let mut forged = json(original);
            forged["parts"][0]["device"]["id"] = id.into();
            forged["parts"][0]["device"]["site"] = site.into();
            let forged =
                format!(r#"{{"tildemq":"readings/1","topic":"{stated}","parts":{}}}"#, forged["parts"]);
            for heard in centre.hear(topic, forged.as_bytes(), "sites/elm/#") {
                assert_ne!(heard["device"], "sites/oak:Climate 101", "{forged}");
                assert_ne!(heard["values"]["site"], "oak", "{forged}");
            }
        }
    }
}

#[test]
fn two_gateways_below_the_level_of_one_site_share_its_name() {
    let mut centre = Centre::new(&["temperature~, site"]);
    for prefix in ["sites/oak/north", "sites/oak/south"] {
        let sent = Edge::new("Oak").relay(TOPIC, r#"{"temperature": 20}"#);
        let heard = centre.hear(&format!("{prefix}/{TOPIC}"), &sent, &format!("{prefix}/#"));
        assert_eq!(pick(&heard, &["/values/site"]), json!([["Oak"]]));
    }
}

#[test]
fn a_sites_will_takes_its_devices_offline_and_its_return_brings_them_back() {
    let mut centre = Centre::new(&["offline(temperature~) by site", "offline(uplink) by site"]);
    let mut edges = ["oak", "elm"].map(|name| (name, Edge::new(name)));
    for (name, edge) in &mut edges {
        centre.hear(&format!("{name}/{STATUS_TOPIC}"), &edge.engine.status(true), "#");
        // As RabbitMQ passes on a topic with a dot.
        centre.hear(&format!("{name}/probe/v1/2"), &edge.relay("probe/v1.2", r#"{"temperature": 20}"#), "#");
    }
    for (is_online, state) in [(false, "fired"), (true, "cleared")] {
        let heard = centre.hear(&format!("oak/{STATUS_TOPIC}"), &edges[0].1.engine.status(is_online), "#");
        assert_eq!(pick(&heard, &["/state", "/values/site"]), json!([[state, "oak"], [state, "oak"]]));
    }
}

#[test]
fn a_suspect_value_stays_behind_and_no_other_takes_its_place() {
    let sent = Edge::new("oak").relay("lab/probe", r#"{"temperature": -127, "max_temperature": 30}"#);
    assert!(!String::from_utf8_lossy(&sent).contains("127"));
    let heard =
        Centre::new(&["temperature~ > 26", "max temperature~ > 26"]).hear("oak/lab/probe", &sent, "#");
    assert_eq!(pick(&heard, &["/values"]), json!([[{"max temperature": 30}]]));
}

#[test]
fn corrections_and_quantities_of_the_edges_config_cross() {
    let config = "[[field]]\npath = 'x9'\nquantity = 'temperature'\nunit = '°F'\nscale = 0.1\n[quantity.acidity]\nnames = ['ph']";
    let sent =
        Edge::with("oak", config, "*", Reduction::default()).relay("pool", r#"{"x9": 860, "ph": 7.2}"#);
    let heard = Centre::new(&["temperature~, acidity~"]).hear("oak/pool", &sent, "#");
    assert_eq!(pick(&heard, &["/values"]), json!([[{"temperature": 30, "acidity": 7.2}]]));
}

#[test]
fn a_query_sends_only_its_points_and_whether_devices_are_online() {
    let mut edge = Edge::with("oak", "", "energy~", Reduction::default());
    let sent = json(&edge.relay("meter", r#"{"energy_kwh": 5, "power": 60, "room": "Hall", "fw": "a"}"#));
    assert_eq!(
        pick(sent["parts"][0]["points"].as_array().unwrap(), &["/point"]),
        json!([["energy_kwh"], ["room"]])
    );
    assert_eq!(edge.hear("probe", r#"{"temperature": 20}"#, 1).len(), 0);
    assert_eq!(json(&edge.relay("meter/availability", "offline"))["parts"][0]["online"], false);
}

#[test]
fn only_changes_cross_and_each_value_again_before_it_is_stale() {
    let mut edge = Edge::with("oak", "", "*", Reduction { only_changes: true, ..Reduction::default() });
    let mut sends = |topic, payload: &str, seconds| edge.hear(topic, payload, seconds).len();
    let reading = |degrees, noise: u64| {
        format!(r#"{{"temperature": {degrees}, "linkquality": {noise}, "uptime": {noise}}}"#)
    };
    let sent = [(20, 0), (20, 1), (21, 2), (21, 3), (21, 1201), (21, 1202)]
        .map(|(degrees, time)| sends("a", &reading(degrees, time % 200), time));
    assert_eq!(sent, [1, 0, 1, 0, 0, 1]);
    assert_eq!([sends("a/availability", "offline", 1203), sends("a", &reading(21, 4), 1204)], [1, 1]);
}

#[test]
fn a_summary_has_each_points_extremes_and_last_value_and_a_state_does_not_wait() {
    let reduction = Reduction { interval_seconds: Some(900), compress: true, ..Reduction::default() };
    let (mut edge, mut centre) = (Edge::with("oak", "", "*", reduction), Centre::new(&["co2~ or energy~"]));
    let mut summary = |start: u64, samples: &[(u32, u32)]| {
        for (time, (co2, energy)) in (start..).zip(samples) {
            assert!(edge.hear("a", &format!(r#"{{"co2": {co2}, "energy_kwh": {energy}}}"#), time).is_empty());
        }
        let end = at(start + 896).duration_since(SystemTime::UNIX_EPOCH).unwrap();
        let sent = edge.uplink.advance(end.as_micros() as i64);
        assert_eq!(sent.len(), 1);
        pick(&centre.hear("oak/a", &sent[0].1, "#"), &["/values/co2", "/values/energy"])
    };
    assert_eq!(summary(0, &[(500, 10)]), json!([[500, 10]]));
    assert_eq!(summary(900, &[(510, 11), (520, 12), (530, 13)]), json!([[530, 13]]));
    let with_reset = [(540, 14), (1900, 15), (600, 16), (450, 0), (700, 1), (550, 2)];
    assert_eq!(summary(1800, &with_reset), json!([[1900, null], [null, 16], [450, 0], [550, 2]]));
    let sent = [false, false, true, false]
        .map(|leak| edge.hear("b", &format!(r#"{{"water_leak": {leak}}}"#), 2700).len());
    assert_eq!(sent, [1, 0, 1, 1]);
}

#[test]
fn a_report_loses_nothing_of_a_backlog_that_arrives_after_its_period() {
    let (mut edge, mut centre) = (Edge::new("oak"), Centre::new(&["increase(energy~) by site; every=1 h"]).0);
    let mut reports = Vec::new();
    for (energy, measured, arrived) in
        [(10, 60, 60), (11, 600, 600), (13, 1200, 4000), (17, 1800, 4001), (25, 8000, 8000)]
    {
        let sent = edge.hear("meter", &format!(r#"{{"energy_kwh": {energy}}}"#), measured).remove(0);
        centre.publish(&Message::new("oak/meter", &sent, at(arrived)));
        reports.extend(centre.take_occurrences().iter().map(|one| json(&one.delivery.payload)));
    }
    assert_eq!(pick(&reports, &["/rows/0/values/energy"]), json!([[1], [6]]));
}

#[test]
fn a_corrected_scale_is_no_step_of_a_meter_at_either_end() {
    let (mut edge, query) = (Edge::new("oak"), "increase(energy~); every=1 h");
    let mut centre = Centre::new(&[query]).0;
    edge.engine.subscribe(query).unwrap();
    for (energy, time) in [(50_000, 60), (50_002, 120), (50_004, 180), (50_004, 3700)] {
        if time == 180 {
            edge.engine
                .set_overrides(&toml::from_str("field = [{path = 'energy_kwh', scale = 1.25}]").unwrap())
                .unwrap();
        }
        let sent = edge.hear("meter", &format!(r#"{{"energy_kwh": {energy}}}"#), time).remove(0);
        centre.publish(&Message::new("oak/meter", &sent, at(time)));
    }
    for engine in [&mut edge.engine, &mut centre] {
        assert_eq!(json(&engine.take_occurrences()[0].delivery.payload)["rows"][0]["values"]["energy"], 5);
    }
}

#[test]
fn a_cleared_retained_message_clears_at_the_centre() {
    let mut centre = Centre::new(&["leak~ = true; on=change"]);
    assert_eq!(
        centre.hear("oak/cellar", &Edge::new("oak").relay("cellar", r#"{"water_leak": true}"#), "#").len(),
        1
    );
    centre.0.publish(&Message::new("oak/cellar", b"", at(901)).with_retain(true));
    assert_eq!(json(&centre.0.take_occurrences()[0].delivery.payload)["reason"], "removed");
}

#[test]
fn each_press_of_a_button_crosses_at_once() {
    for interval_seconds in [None, Some(900)] {
        let mut edge =
            Edge::with("oak", "", "*", Reduction { only_changes: true, interval_seconds, compress: false });
        assert_eq!([0, 1, 2].map(|time| edge.hear("button", r#"{"action": "single"}"#, time).len()), [1; 3]);
    }
}

#[test]
fn a_long_batch_is_cut_into_payloads_that_the_centre_takes() {
    let sample = |at| format!(r#"{{"ts": {}, "temperature": {}}}"#, 1_772_440_000 + at, 20 + at % 5);
    let batch = format!("[{}]", (0..1300).map(sample).collect::<Vec<_>>().join(","));
    let (sent, mut centre) = (Edge::new("oak").hear("logger", &batch, 0), Centre::new(&["temperature~"]));
    assert!(sent.len() > 1);
    assert_eq!(sent.iter().map(|payload| centre.hear("oak/logger", payload, "#").len()).sum::<usize>(), 1300);
}

#[test]
fn the_first_version_of_the_format_is_read_and_a_later_one_is_named() {
    let plain = r#"{"tildemq":"readings/1","topic":"a","parts":[{"time":"2026-03-02T09:00:00Z","device":{"id":"a","site":"Oak",
        "context":[{"name":"Room","value":"Lab"}]},"points":[{"point":"t","quantity":"temperature","value":86,"unit":"°F",
        "qualifiers":[{"word":"supply","group":0}]}]}]}"#;
    let compressed = hex::decode(concat!(
        "78f903da01dd23981012b1a70423335d03635d03a310034b2b0303208ac24c1b8988c4e19f98ad8435aed1a2d3",
        "27310967a49510111016664821e186b34483948648e51a382c626b01d23a55f6"
    ))
    .unwrap();
    for payload in [plain.as_bytes(), &compressed] {
        let heard = Centre::new(&["supply temperature~, room, site"]).hear("oak/a", payload, "#");
        assert_eq!(
            pick(&heard, &["/values"]),
            json!([[{"supply temperature": 30, "room": "Lab", "site": "Oak"}]])
        );
    }
    let (mut centre, later) = (engine("").unwrap(), plain.replace("readings/1", "readings/2"));
    let error = centre.publish(&Message::new("a", later.as_bytes(), at(0))).decode_error();
    assert!(error.unwrap().to_string().contains("newer release"));
}

#[test]
fn a_description_that_is_damaged_or_too_long_is_refused() {
    let (sent, long) =
        (String::from_utf8(Edge::new("oak").relay(TOPIC, r#"{"co2": 500}"#)).unwrap(), "x".repeat(9000));
    for (old, new) in [
        (r#""site":"oak""#, r#""site":7"#.into()),
        ("Lab", long.clone()),
        (r#""point":"co2"#, format!(r#""point":"{long}"#)),
    ] {
        let (mut centre, payload) = (Centre::new(&["*"]).0, sent.replace(old, &new));
        let event = centre.publish(&Message::new("oak/a", payload.as_bytes(), at(0)));
        assert!(event.decode_error().is_some() && event.matched().next().is_none(), "{old}");
    }
}

#[test]
fn damaged_readings_are_no_panic() {
    let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
    let mut centre =
        Centre::new(&["*; format=readings", "*; format=influx", "sum(power~) by room > 1", "offline(*)"]).0;
    let batch = r#"[{"ts": 1772441000, "power": 5, "door_open": true}, {"ts": 1772441060, "power": 6, "door_open": false}]"#;
    let whole = [false, true].map(|compress| {
        Edge::with("oak", "", "*", Reduction { compress, ..Reduction::default() }).relay(TOPIC, batch)
    });
    let pieces = ["null", "[]", "{}", "\"\"", "1e999", "-1", "true", ",", "\"é\"", "18446744073709551615"];
    for _ in 0..3000 {
        let mut payload = random.choice(&whole).unwrap().clone();
        let start = random.usize(12..payload.len());
        let start = payload[start..].iter().position(|byte| *byte == b':').map_or(start, |at| start + at + 1);
        let end = payload[start..]
            .iter()
            .position(|byte| b",}".contains(byte))
            .map_or(payload.len(), |at| start + at);
        payload.splice(start..end, random.choice(pieces).unwrap().bytes());
        let event = centre.publish(&Message::new("oak/x", &payload, at(0)));
        refused += usize::from(event.decode_error().is_some());
        event.matched().for_each(|id| event.deliveries(id).for_each(drop));
        json(&event.inspect());
        centre.take_occurrences();
    }
    assert!((1000..2950).contains(&refused), "{refused}");
}

#[test]
fn a_file_that_is_limited_to_a_prefix_speaks_only_there() {
    let sheet = |name: &str, room: &str| {
        let text = format!("Device,Topic,Room\nClimate 101,,{room}\nBoiler,plant/boiler,{room} cellar");
        tildemq_sources::parse(name, text.as_bytes()).unwrap()
    };
    let warnings = Site::new([&sheet("oak.csv", "Lab"), &sheet("elm.csv", "Hall")], &[]).warnings();
    assert!(
        warnings.len() == 2
            && warnings[1].contains(r#"oak.csv and elm.csv both give a place to "Climate 101""#)
    );

    let site = Site::new(
        [&sheet("oak.csv", "Lab").with_prefix("oak"), &sheet("elm.csv", "Hall").with_prefix("elm")],
        &[],
    );
    assert_eq!(site.warnings(), [""; 0]);
    let mut centre = Centre::new(&["temperature~, room, site"]);
    centre.0.set_site(site);
    for (topic, expected) in [
        ("oak/sensors/Climate 101", json!([["oak:Climate 101", "Lab", "oak"]])),
        ("elm/sensors/Climate 101", json!([["elm:Climate 101", "Hall", "elm"]])),
        ("elm/plant/boiler", json!([["elm:Boiler", "Hall cellar", "elm"]])),
        ("elmwood/sensors/Climate 101", json!([])),
    ] {
        let heard = centre.hear(topic, br#"{"temperature": 20}"#, "#");
        assert_eq!(pick(&heard, &["/device", "/values/room", "/values/site"]), expected);
    }
}
