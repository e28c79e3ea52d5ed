//! Runs `cases/situations.txt` and `cases/trends.txt`, which are model-written. Each line is one step:
//!
//! ```text
//! == title
//! config TOML               a line of the situations' settings, straight after the title
//! file NAME TEXT            a site's file, in the same place
//! ? query                   starts afresh, for a subscriber who may not read `secret/...`
//! SECONDS [topic payload]   moves the steady clock, and publishes; `!topic` is retained
//!   => state {JSON}         one delivery of the last step, which has at least these members
//! now query                 works out the present from the messages so far, as a delivery
//! wall SECONDS              sets how far the wall clock is ahead
//! restart [urgent]          saves, and restores in an engine whose clock is a day on
//! down SECONDS              restarts after so long
//! reload                    a new engine inherits, and is subscribed to
//! late N, overflows N       what has been counted
//! ```
//!
//! A delivery that no line expects is a fault. In a payload, `@12.5` is that second's timestamp.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;
use tildemq_plugin::{Engine, Message, QueryId, SituationState};

use crate::rig::{arrival, engine, json};
use crate::script::site;

struct Run<'a> {
    config: &'a str,
    query: &'a str,
    engine: Engine,
    id: QueryId,
    rows: BTreeMap<String, Vec<u8>>,
    /// Of the script, and how far each clock is ahead of that.
    now: f64,
    steady: f64,
    wall: f64,
    delivered: VecDeque<Value>,
    /// Each topic's last payload, and its second.
    last: BTreeMap<String, (String, f64)>,
}

/// Lines that start with `file` make its site.
fn engine_with(config: &str) -> Engine {
    let (files, config): (Vec<_>, Vec<_>) = config.lines().partition(|line| line.starts_with("file "));
    let (zone, config): (Vec<_>, Vec<_>) = config.into_iter().partition(|line| line.starts_with("zone "));
    let zone = zone.first().unwrap_or(&"zone = 'UTC'");
    let mut engine = engine(&format!("{zone}\n[situations]\n{}", config.join("\n"))).unwrap();
    engine.set_site(site(&files));
    engine
}

fn subscribe(engine: &mut Engine, query: &str) -> QueryId {
    let id = engine.subscribe_as(query, "viewer", |topic| !topic.starts_with("secret/"));
    id.unwrap_or_else(|error| panic!("{query}: {error}"))
}

impl<'a> Run<'a> {
    fn new(config: &'a str, query: &'a str) -> Run<'a> {
        let mut engine = engine_with(config);
        let id = subscribe(&mut engine, query);
        assert_eq!(engine.save(id, true), []);
        let (rows, delivered, last) = Default::default();
        Run { config, query, engine, id, rows, now: 0.0, steady: 100.0, wall: 0.0, delivered, last }
    }

    fn save(&mut self, in_full: bool) {
        for (key, row) in self.engine.save(self.id, in_full) {
            self.rows.remove(&key);
            self.rows.extend(row.map(|row| (key, row)));
        }
    }

    fn restore(&mut self) -> bool {
        let rows: Vec<_> = self.rows.iter().map(|(key, row)| (key.as_str(), row.as_slice())).collect();
        self.engine.restore_state(self.id, &rows, Duration::from_secs_f64(self.now + self.steady)).is_ok()
    }

    fn go(&mut self, now: f64, message: &str) {
        self.now = now;
        let steady = Duration::from_secs_f64(now + self.steady);
        let start = arrival().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
        let (topic, payload) = message.split_once(' ').unwrap_or((message, ""));
        let payload = payload.split_once('@').map_or(payload.into(), |(head, rest)| {
            let (time, tail) = rest.split_at(rest.find([',', '}']).unwrap());
            format!("{head}{}{tail}", start + time.parse::<f64>().unwrap())
        });
        let arrives = UNIX_EPOCH + Duration::from_secs_f64(start + now + self.wall);
        if topic.is_empty() && ["every=", "when="].iter().any(|option| self.query.contains(option)) {
            self.engine.set_time(arrives, steady);
        } else if topic.is_empty() {
            self.engine.advance(steady);
        } else {
            self.last.insert(topic.into(), (payload.clone(), now));
            let message = Message::new(topic.trim_start_matches('!'), payload.as_bytes(), arrives);
            self.engine.publish(&message.with_steady_time(steady).with_retain(topic.starts_with('!')));
        }
        self.delivered.extend(self.engine.take_occurrences().iter().map(|one| json(&one.delivery.payload)));
        self.save(false);
    }

    fn present(&self, query: &str) -> Value {
        let (mut engine, at) =
            (engine_with(self.config), |second| arrival() + Duration::from_secs_f64(second));
        let mut last: Vec<_> = self.last.iter().collect();
        last.sort_by(|a, b| a.1.1.total_cmp(&b.1.1));
        let past = last.into_iter().map(|(topic, (payload, second))| {
            (Message::new(topic, payload.as_bytes(), at(*second)), Duration::from_secs_f64(self.now - second))
        });
        engine.set_time(at(self.now), at(self.now).duration_since(UNIX_EPOCH).unwrap());
        json(&engine.present(query, |topic| !topic.starts_with("secret/"), past).unwrap().payload)
    }

    fn step(&mut self, line: &'a str) -> Result<(), String> {
        let (word, rest) = line.trim().split_once(' ').unwrap_or((line, ""));
        let check = |is_right: bool, found: String| if is_right { Ok(()) } else { Err(found) };
        let count = |found: u64| check(found.to_string() == rest, found.to_string());
        if word == "=>" {
            let (state, members) = rest.split_once(' ').unwrap_or((rest, "{}"));
            let found = self.delivered.pop_front().ok_or("nothing")?;
            let other = if found["rows"].is_array() { "table" } else { "matched" };
            let is_right = found["state"].as_str().unwrap_or(other) == state;
            return check(is_right && has(&found, &json(members.as_bytes())), found.to_string());
        }
        let unexpected = std::mem::take(&mut self.delivered);
        match word {
            "end" => {}
            "?" => *self = Run::new(self.config, rest),
            "wall" => self.wall = rest.parse().unwrap(),
            "late" => count(self.engine.late_messages())?,
            "overflows" => count(self.engine.take_overflowed().len() as u64)?,
            "reload" => {
                let earlier = std::mem::replace(&mut self.engine, engine_with(self.config));
                self.engine.inherit(earlier);
                self.id = subscribe(&mut self.engine, self.query);
            }
            "now" => self.delivered.push_back(self.present(rest)),
            "restart" | "down" => {
                self.save(rest != "urgent");
                let (rows, steady) = (std::mem::take(&mut self.rows), self.steady + 86_400.0);
                *self =
                    Run { rows, steady, now: self.now, wall: self.wall, ..Run::new(self.config, self.query) };
                if word == "down" {
                    self.now += rest.parse::<f64>().unwrap();
                    let wall = arrival() + Duration::from_secs_f64(self.now + self.wall);
                    self.engine.set_time(wall, Duration::from_secs_f64(self.now + self.steady));
                }
                check(self.restore(), "refused".into())?;
            }
            time => self.go(time.parse().unwrap(), rest),
        }
        check(unexpected.is_empty(), format!("before it, {}", Value::from_iter(unexpected)))
    }
}

fn has(found: &Value, wanted: &Value) -> bool {
    match (found, wanted) {
        (_, Value::Object(members)) => members.iter().all(|(key, wanted)| has(&found[key], wanted)),
        (Value::Array(found), Value::Array(wanted)) => {
            found.len() == wanted.len() && found.iter().zip(wanted).all(|(found, wanted)| has(found, wanted))
        }
        (Value::Number(found), _) => found.as_f64() == wanted.as_f64(),
        _ => found == wanted,
    }
}

#[test]
fn scripted() {
    run(include_str!("cases/situations.txt"));
}

#[test]
fn trends_hours_and_tables() {
    run(include_str!("cases/trends.txt"));
}

fn run(script: &str) {
    let mut faults = Vec::new();
    for scenario in script.split("\n== ").skip(1) {
        let mut lines = scenario.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        let title = lines.next().unwrap();
        assert!(scenario.contains("=>"), "{title} expects no delivery");
        let (config, steps): (Vec<_>, Vec<_>) =
            lines.partition(|line| line.starts_with("config ") || line.starts_with("file "));
        let config = config.join("\n").replace("config ", "");
        let mut run = Run::new(&config, &steps[0]["? ".len()..]);
        for step in steps[1..].iter().chain(&["end"]) {
            faults.extend(run.step(step).err().map(|found| format!("{title}\n  {step}\n  found: {found}")));
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn a_score_is_the_product_over_two_conditions_and_the_lowest_of_an_aggregate() {
    let messages = [r#"x {"temp": 30}"#, r#"y {"temperature": 30}"#, r#"x {"temp": 40}"#];
    let score = |query: &str| {
        let mut run = Run::new("", query);
        messages.iter().zip(1..).for_each(|(message, time)| run.go(time.into(), message));
        run.delivered.front().unwrap_or_else(|| panic!("{query}"))["score"].as_f64().unwrap()
    };
    let [first, second] = ["temperature~; on=change", "temperature~ > 35; on=change"].map(score);
    assert!(first < 0.985 && second < 0.985, "{first} {second}");
    for joint in ["then (temperature~ > 35) within 9 s", "while (temperature~ > 35)"] {
        assert!((score(&format!("(temperature~) {joint}")) - first * second).abs() < 0.011, "{joint}");
    }
    assert_eq!(score("count(temperature~) > 1"), first);
}

#[test]
fn one_who_joins_is_told_only_what_is_active_after_the_retained_messages() {
    let mut run = Run::new("", "a = 1; on=change");
    run.go(0.0, "");
    let retained =
        [("x", r#"{"a":1}"#), ("y", r#"{"a":1}"#), ("x", r#"{"a":0}"#), ("secret/z", r#"{"a":1}"#)];
    let messages =
        retained.map(|(topic, payload)| Message::new(topic, payload.as_bytes(), arrival()).with_retain(true));
    let active = run.engine.backfill(run.id, messages);
    let told: Vec<_> = active.iter().map(|one| (one.delivery.situation_state(), &*one.topic)).collect();
    assert_eq!(told, [(Some(SituationState::Fired), "y")]);
    run.go(1.0, r#"y {"a":1}"#);
    assert!(run.delivered.is_empty());
}

/// Rows as version 1 saved them, 4 s after `x` and `y` first reported. Never write them anew.
#[test]
fn saved_rows_keep_restoring() {
    let lines: Vec<Vec<_>> =
        include_str!("cases/saved.tsv").lines().map(|line| line.split('\t').collect()).collect();
    assert_eq!(lines.len(), 7);
    for line in lines {
        let [query, expected, rows @ ..] = &line[..] else { panic!("{line:?}") };
        let rows = rows.iter().map(|row| row.split_once('=').unwrap());
        let rows: BTreeMap<_, _> =
            rows.map(|(key, row)| (key.to_string(), hex::decode(row).unwrap())).collect();
        let mut run = Run { rows: rows.clone(), now: 4.0, steady: 7.0, ..Run::new("", query) };
        assert!(run.restore(), "{query}");
        assert_eq!(go_on(&mut run), *expected, "{query}");

        assert!(!Run { rows: rows.clone(), ..Run::new("", "other for 1 s") }.restore());
        let mut damaged = Run { rows, ..Run::new("", query) };
        damaged.rows.last_entry().unwrap().get_mut().truncate(20);
        assert!(!damaged.restore(), "{query}");
    }
}

fn go_on(run: &mut Run<'_>) -> String {
    let mut transitions = Vec::new();
    for (time, message) in [(5, r#"x {"a":1}"#), (9, ""), (11, ""), (12, r#"x {"a":0,"b":1}"#), (13, "")] {
        run.go(time.into(), message);
        transitions
            .extend(run.delivered.drain(..).map(|one| format!("{time} {} {}", one["state"], one["topic"])));
    }
    transitions.join(", ").replace('"', "")
}

fn send(engine: &mut Engine, client: &str, topic: &str, payload: &str, second: u64) {
    let message = Message::new(topic, payload.as_bytes(), arrival() + Duration::from_secs(second));
    engine.publish(&message.with_client(client));
}

#[test]
fn a_room_of_many_devices_behind_a_hub_is_named_and_clears_when_its_rule_ends() {
    let mut engine = engine_with("");
    let id = subscribe(&mut engine, "offline(*) by room");
    (0..30)
        .for_each(|at| send(&mut engine, "gw", &format!("gw1/m{at}"), r#"{"room": "lab", "power": 1}"#, 0));
    send(&mut engine, "gw", "gw1/status", "offline", 1);
    for occurrences in [engine.take_occurrences(), engine.owed_clearings(id)] {
        let rooms: Vec<_> =
            occurrences.iter().map(|one| json(&one.delivery.payload)["values"]["room"].clone()).collect();
        assert_eq!(rooms, ["lab"]);
    }
}

#[test]
fn a_hub_that_returns_as_another_client_revives_its_devices() {
    let mut engine = engine_with("");
    subscribe(&mut engine, "offline(power~)");
    send(&mut engine, "first", "site/gw1/m1", r#"{"power": 600}"#, 0);
    send(&mut engine, "first", "site/gw1/status", "offline", 1);
    send(&mut engine, "second", "site/gw1/status", "online", 2);
    let occurrences = engine.take_occurrences();
    let states: Vec<_> = occurrences.iter().map(|one| json(&one.delivery.payload)["state"].clone()).collect();
    assert_eq!(states, ["fired", "cleared"]);
}
