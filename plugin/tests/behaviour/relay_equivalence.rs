//! A property: any query gives the same values at a centre with no config as at the edge whose readings it hears.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use tildemq_firmware_sim::{Building, DEFAULT_DEVICES, Publication, Week};
use tildemq_plugin::uplink::{Reduction, Uplink};
use tildemq_plugin::{Delivery, Engine, Message, QueryId, Site};

use crate::rig::{arrival, engine, json};
use crate::script;

struct Pair {
    engines: [Engine; 2],
    uplink: (QueryId, Uplink),
    queries: Vec<(String, [QueryId; 2])>,
    /// The queries that have delivered anything.
    answered: BTreeSet<String>,
}

impl Pair {
    /// Queries that the edge refuses are passed over.
    fn new(config: &str, site: Site, queries: impl IntoIterator<Item = String>) -> Pair {
        let zone = if config.contains("zone =") { "" } else { "zone = 'UTC'" };
        let [mut edge, mut centre] =
            [&format!("{zone}\n{config}"), "zone = 'UTC'"].map(|text| engine(text).unwrap());
        edge.set_site(site);
        let uplink = Uplink::new(Reduction { compress: true, ..Reduction::default() }, 1 << 20);
        let uplink = (edge.subscribe("*; format=readings").unwrap(), uplink);
        let both = |text: String| {
            let ids = [edge.subscribe(&text).ok()?, centre.subscribe(&text).unwrap()];
            Some((text, ids))
        };
        let queries = queries.into_iter().filter_map(both).collect();
        Pair { engines: [edge, centre], uplink, queries, answered: BTreeSet::new() }
    }

    /// Returns how the two differ.
    fn publish(
        &mut self,
        topic: &str,
        payload: &[u8],
        tags: &[String],
        time: std::time::SystemTime,
    ) -> Vec<String> {
        let ([edge, centre], mut heard) = (&mut self.engines, [Vec::new(), Vec::new()]);
        let event = edge.publish(&Message::new(topic, payload, time).with_tags(tags));
        let deliveries = |event: &tildemq_plugin::Event<'_>| {
            event.matched().flat_map(|id| event.deliveries(id).map(move |one| (id, one))).collect::<Vec<_>>()
        };
        heard[0].extend(deliveries(&event));
        let is_relayed = event.matched().any(|id| id == self.uplink.0);
        let sent = if is_relayed { self.uplink.1.offer(&event, self.uplink.0) } else { Vec::new() };
        for (topic, payload) in &sent {
            let topic = format!("sites/a/{topic}");
            let event = centre.publish(&Message::new(&topic, payload, time));
            assert_eq!(event.decode_error(), None, "{topic}");
            heard[1].extend(deliveries(&event));
        }
        centre.advance(time.duration_since(std::time::UNIX_EPOCH).unwrap());
        for (engine, heard) in self.engines.iter_mut().zip(&mut heard) {
            heard.extend(engine.take_occurrences().into_iter().map(|one| (one.query, one.delivery)));
        }
        let mut faults = Vec::new();
        for (text, ids) in &self.queries {
            let [at_edge, at_centre] = [0, 1].map(|side| {
                let own = heard[side].iter().filter(|(id, _)| *id == ids[side]);
                let mut all: Vec<_> = own.map(|(_, one)| essence(one)).collect();
                all.sort();
                all
            });
            self.answered.extend((!at_edge.is_empty()).then(|| text.clone()));
            if at_edge != at_centre {
                let payload = String::from_utf8_lossy(payload);
                faults.push(format!(
                    "{text}\n  {topic} {payload:.300}\n  edge:   {at_edge:?}\n  centre: {at_centre:?}"
                ));
            }
        }
        faults
    }
}

/// A delivery without what says how it came.
fn essence(delivery: &Delivery) -> String {
    if delivery.content_type != Some("application/json") {
        return String::from_utf8_lossy(&delivery.payload).into();
    }
    let whole = json(&delivery.payload);
    let device = |of: &Value| of["device"].as_str().map(|id| id.trim_start_matches("sites/a:").to_owned());
    let items = |key: &str| whole[key].as_array().cloned().unwrap_or_default();
    let mut rows: Vec<_> = items("rows")
        .iter()
        .map(|row| json!([device(row), row["values"], row["room"]]).to_string())
        .collect();
    rows.sort();
    let matches: Vec<_> =
        items("matches").iter().map(|one| json!([one["term"], one["value"], one["unit"]])).collect();
    let [time, state, score, values] = ["time", "state", "score", "values"].map(|key| &whole[key]);
    json!([device(&whole), time, state, score, values, matches, rows]).to_string()
}

/// Asks for each reading by its quantity, its role and its name.
fn queries_about(inspection: &Value) -> Vec<String> {
    let mut queries = Vec::new();
    for reading in inspection["readings"].as_array().unwrap().iter().take(12) {
        let name = reading["point"].as_str().unwrap().rsplit('/').next().unwrap();
        queries.extend([
            format!("{name:?}"),
            format!("{name:?}~"),
            format!("{:?}", reading["path"].as_str().unwrap()),
        ]);
        if let Some(quantity) = reading["quantity"].as_str() {
            let role = reading["role"].as_str().unwrap_or_default();
            queries.extend([
                format!("{quantity}~"),
                format!("\"{role} {quantity}\"~"),
                format!("{quantity}~ = true"),
            ]);
            queries.push(format!("sum({quantity}~) > 0"));
        }
    }
    queries
}

#[test]
fn on_the_messages_and_sites_of_all_cases() {
    let (mut faults, mut answered) = (Vec::new(), 0);
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/behaviour/cases")).unwrap() {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        for scenario in text.split("\n== ").skip(1) {
            let after =
                |start: &'static str| scenario.lines().filter_map(move |line| line.strip_prefix(start));
            let config = after("config ").collect::<Vec<_>>().join("\n");
            // These change what a query's words mean, so the centre needs them too.
            if ["synonyms", "opposites", "quantity.", "units =", "schedule", "states", "_seconds"]
                .iter()
                .any(|key| config.contains(key))
            {
                continue;
            }
            let files: Vec<_> = scenario.lines().filter(|line| line.starts_with("file ")).collect();
            let site = Site::named(&script::sources(&files), &[], Some("Oak"));
            let sent =
                scenario.lines().filter(|line| ["+ ", "- ", "> "].iter().any(|sign| line.starts_with(sign)));
            let sent: Vec<_> =
                sent.map(|line| script::read_message(line[2..].split(" => ").next().unwrap())).collect();

            let (mut scout, mut is_any_withheld) = (engine(&config).unwrap(), false);
            scout.set_site(site.clone());
            let is_comparable =
                |query: &&str| !["from=", "find=", "format="].iter().any(|key| query.contains(key));
            let mut queries: BTreeSet<_> = after("? ").filter(is_comparable).map(String::from).collect();
            queries.extend(["*", "offline(*)", "room~, floor~"].map(String::from));
            for (topic, payload, tags) in &sent {
                let inspection =
                    json(&scout.publish(&Message::new(topic, payload, arrival()).with_tags(tags)).inspect());
                is_any_withheld |=
                    inspection["readings"].as_array().unwrap().iter().any(|one| one["withheld"].is_object());
                queries.extend(queries_about(&inspection));
            }
            // A withheld value stays at the edge, where a term for its own name finds it, and a sum lets go of its earlier ones.
            let is_by_quantity = |query: &String| {
                query.contains('~') && !query.starts_with('"') && !query.starts_with("sum") || query == "*"
            };
            queries.retain(|query| !is_any_withheld || is_by_quantity(query));
            let mut pair = Pair::new(&config, site, queries);
            for (at, (topic, payload, tags)) in (0..).zip(&sent) {
                faults.extend(pair.publish(
                    topic,
                    payload,
                    tags,
                    arrival() + Duration::from_millis(7 + 10 * at),
                ));
            }
            answered += pair.answered.len();
        }
    }
    assert!(faults.is_empty(), "{} differ:\n{}", faults.len(), faults[..faults.len().min(25)].join("\n"));
    assert!(answered > 3000, "{answered}");
}

/// Each with a threshold that its readings cross.
const MEASURES: [(&str, f64, &str); 12] = [
    ("temperature~", 21.0, "°C"),
    ("room temperature~", 70.0, "°F"),
    ("supply temperature~", 40.0, "°C"),
    ("device temperature~", 45.0, "°C"),
    ("setpoint~", 19.0, "°C"),
    ("humidity~", 45.0, "%"),
    ("co2~", 700.0, "ppm"),
    ("power~", 0.3, "kW"),
    ("phase 2 voltage~", 230.0, "V"),
    ("energy~", 100.0, "kWh"),
    ("volume~", 50.0, "m³"),
    ("battery level~", 70.0, "%"),
];
const STATES: [&str; 5] = [
    "contact~ = open",
    "occupancy~ = true",
    "heating~ = on",
    "state = ON",
    "supply temperature~ - return temperature~ > 3 K",
];
const CONTEXTS: [&str; 6] =
    ["", "", ", floor = 1", ", storey~ = first floor~", ", not room = Hall", ", site = Oak"];
const GROUPS: [&str; 5] = ["", " by room", " by floor", " by site", " by source"];

fn any_query(random: &mut Rng) -> String {
    let (term, usual, unit) = random.choice(MEASURES).unwrap();
    let limit = format!(
        "{} {:.1} {unit}",
        random.choice([">", "<", ">="]).unwrap(),
        usual * (0.9 + random.f64() / 5.0)
    );
    let [context, by, state] = [&CONTEXTS[..], &GROUPS, &STATES].map(|all| *random.choice(all).unwrap());
    let (function, time) =
        (random.choice(["sum", "avg", "min", "max"]).unwrap(), random.choice([2, 5, 15]).unwrap());
    let meter = random.choice(["energy~", "water~", "electricity~"]).unwrap();
    match random.u8(..13) {
        0 => format!("{term} {limit}{context}"),
        1 => format!("{term} as {unit} or {state}"),
        2 => format!("{term} {limit}{context}{by} for {time} min"),
        3 => format!("{state}{context}{by}; on=change"),
        4 => format!("{function}({term}{context}){by} {limit}"),
        5 => format!("{function}({term}{context}){by} over {time} min {limit}"),
        6 => format!("{function}({term}{context}){by}; every={time} min"),
        7 => format!("increase({meter}{context}){by}; every={time} min"),
        8 => format!("({state}) while ({term} {limit}){by}"),
        9 => format!("({state}) then ({term} {limit}) within {time} min{by}"),
        10 => format!("silent({term}){by} for {time} min"),
        11 => format!("unchanged({term}) for {time} min"),
        _ => format!("change({term}) over {time} min > 0"),
    }
}

fn agree_on(sent: impl Iterator<Item = Publication>, sheet: &str, seed: u64) {
    let source = tildemq_sources::parse("site.csv", sheet.as_bytes()).unwrap();
    let mut random = Rng::with_seed(seed);
    let queries: BTreeSet<_> = (0..70).map(|_| any_query(&mut random)).collect();
    let mut pair = Pair::new("", Site::named([&source], &[], Some("Oak")), queries);
    for (at, one) in (1..).zip(sent) {
        // A gateway gives no two messages one time.
        let faults = pair.publish(&one.topic, &one.payload, &[], one.time + Duration::from_micros(at));
        assert!(faults.is_empty(), "seed {seed}:\n{}", faults.join("\n"));
    }
    assert!(pair.answered.len() >= 20, "{:?}", pair.answered);
}

#[test]
fn on_random_queries_about_a_building() {
    for seed in 1..=2 {
        let sent = Building::new(seed, DEFAULT_DEVICES).take(2500);
        agree_on(sent, include_str!("../../../config/demo-building.csv"), seed);
    }
}

#[test]
fn on_random_queries_about_a_school() {
    let week = Week::new(1);
    for seed in 3..=4 {
        agree_on(week.publications.iter().take(2500).cloned(), &Week::site_csv(), seed);
    }
}
