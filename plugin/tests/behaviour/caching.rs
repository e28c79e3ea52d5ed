//! What the engine reuses, and what it works out again.

use tildemq_plugin::{Engine, MemoryLimits, Message, Settings, Site, Source, Table};

use crate::rig::{arrival, engine};

fn message<'a>(topic: &'a str, payload: &'a str) -> Message<'a> {
    Message::new(topic, payload.as_bytes(), arrival())
}

fn values(engine: &mut Engine, topic: &str, payload: &str) -> Vec<String> {
    let event = engine.publish(&message(topic, payload));
    let deliveries = event.matched().filter_map(|id| event.render(id));
    deliveries.map(|delivery| String::from_utf8(delivery.payload).unwrap()).collect()
}

#[test]
fn it_is_prepared_for_what_it_has_seen() {
    let mut engine = engine("").unwrap();
    engine.subscribe("temperature~ > 1").unwrap();
    for (topic, first, later) in
        [("lab/probe", r#"{"temp": 20}"#, r#"{"temp": 21}"#), ("$SYS/broker/uptime", "1", "2")]
    {
        for _ in 0..2 {
            assert!(!engine.is_prepared_for(&message(topic, first)), "{topic}");
        }
        values(&mut engine, topic, first);
        assert!(engine.is_prepared_for(&message(topic, later)), "{topic}");
    }
    engine.subscribe("humidity~ > 1").unwrap();
    for payload in ["", "{}", "<a><b>"] {
        assert!(engine.is_prepared_for(&message("lab/probe", payload)), "{payload}");
    }
    assert!(!engine.is_prepared_for(&message("lab/probe", r#"{"temp": 22}"#)));

    let long = format!(r#"{{"note": "{}"}}"#, "x".repeat(20_000));
    for (topic, payload) in [("lab/long", &*long), ("lab/probe/unit", "°F")] {
        values(&mut engine, topic, payload);
        assert!(!engine.is_prepared_for(&message(topic, payload)), "{topic}");
    }
}

#[test]
fn asking_whether_it_is_prepared_changes_no_result() {
    let mut engine = engine("").unwrap();
    engine.subscribe("temperature~ as °C; format=value").unwrap();
    let (cold, warm) = (r#"{"temp": 5}"#, r#"{"temp": 50}"#);
    values(&mut engine, "a", cold);
    for (asked, published, value) in [(cold, cold, "5"), (cold, warm, "50")] {
        assert!(engine.is_prepared_for(&message("a", asked)));
        assert_eq!(values(&mut engine, "a", published), [value]);
    }
    assert!(engine.is_prepared_for(&message("a", warm)));
    engine.set_overrides(&toml::from_str("field = [{topic = 'a', unit = '°F'}]").unwrap()).unwrap();
    assert_eq!(values(&mut engine, "a", warm), ["10"]);
}

const READING: &str = r#"{"temp": 20, "battery": 90}"#;

/// The cache misses when each of some devices of one model reports once.
fn misses(engine: &mut Engine, devices: usize) -> u64 {
    let before = engine.cache_misses();
    for device in 0..devices {
        engine.publish(&message(&format!("site/probe{device}"), READING));
    }
    engine.cache_misses() - before
}

/// Five devices share a room.
fn site(devices: usize) -> Site {
    let row = |device| {
        vec![format!("asset-{device}"), format!("site/probe{device}"), format!("Lab {}", device / 5)]
    };
    let headings = ["device", "topic", "room"].map(String::from).to_vec();
    let mut source = Source::new("assets.csv");
    source.add_records("assets", std::iter::once(headings).chain((0..devices).map(row)).collect());
    Site::new([&source], &[])
}

#[test]
fn devices_of_one_model_share_their_plan() {
    let mut engine = engine("").unwrap();
    engine.subscribe("temperature~ > 1").unwrap();
    assert_eq!(misses(&mut engine, 50), 50 + 1);
    assert_eq!(misses(&mut engine, 50), 0);
    engine.subscribe("battery level~ < 20 %").unwrap();
    assert_eq!(misses(&mut engine, 50), 1);
    engine.subscribe("temperature~ > 2").unwrap();
    assert_eq!(misses(&mut engine, 50), 0);
}

#[test]
fn only_a_term_that_the_site_may_answer_is_bound_for_each_device() {
    let mut engine = engine("").unwrap();
    engine.set_site(site(50));
    engine.subscribe("room = Lab 3").unwrap();
    assert_eq!(misses(&mut engine, 50), 50 + 1 + 50);
    engine.subscribe("colour = red").unwrap();
    assert_eq!(misses(&mut engine, 50), 1);
    engine.subscribe("device = asset-7").unwrap();
    assert_eq!(misses(&mut engine, 50), 1 + 50);
}

#[test]
fn devices_that_share_a_plan_keep_their_own_topics_and_rooms() {
    let mut engine = engine("").unwrap();
    engine.set_site(site(15));
    engine.subscribe("probe 7 temperature~ > 1; format=value").unwrap();
    for room in [0, 3, 4, 5, 6] {
        engine.subscribe(&format!("room = Lab {room}; format=value")).unwrap();
    }
    for device in (0..15).chain(0..15) {
        let expected: &[&str] = match device {
            0..5 => &["Lab 0"],
            7 => &["20"],
            _ => &[],
        };
        assert_eq!(values(&mut engine, &format!("site/probe{device}"), READING), expected, "{device}");
    }
}

#[test]
fn the_default_cache_holds_five_thousand_devices_and_their_site() {
    let mut engine = engine("").unwrap();
    engine.set_site(site(5_000));
    for query in ["temperature~ > 1, room~ = Lab 1", "device != asset-1, room = Lab 2", "battery < 5"] {
        engine.subscribe(query).unwrap();
    }
    misses(&mut engine, 5_000);
    assert_eq!(misses(&mut engine, 5_000), 0);
}

#[test]
fn an_announcement_outdates_only_the_topics_that_it_changes() {
    let mut engine = engine("").unwrap();
    engine.subscribe("temperature~ as °C; format=value").unwrap();
    misses(&mut engine, 20);
    for (unit, expected) in [("°F", "-6.67"), ("°C", "20.00")] {
        let config = format!(
            r#"{{"state_topic": "site/probe3", "value_template": "{{{{ value_json.temp }}}}",
                "device_class": "temperature", "unit_of_measurement": "{unit}"}}"#
        );
        values(&mut engine, "homeassistant/sensor/probe3/config", &config);
        // Its shape, and a plan for what is now a model of its own.
        assert_eq!(misses(&mut engine, 20), 2);
        let value: f64 = values(&mut engine, "site/probe3", READING)[0].parse().unwrap();
        assert_eq!(format!("{value:.2}"), expected);
    }
}

#[test]
fn cache_mb_wins_over_the_memory_limits() {
    let mut limits = MemoryLimits::default();
    limits.cache = 0;
    for (config, reuses) in [("", false), ("cache_mb = 8", true)] {
        let settings = toml::from_str::<Settings>(config).unwrap().with_memory_limits(limits);
        let mut engine = Engine::new(&settings, Table::builtin()).unwrap();
        misses(&mut engine, 3);
        assert_eq!(misses(&mut engine, 3) == 0, reuses, "{config}");
    }
}

#[test]
fn a_lower_memory_limit_applies_to_what_is_inherited() {
    let (mut limits, earlier) = (MemoryLimits::default(), engine("").unwrap());
    limits.announcements = 0;
    let mut engine = Engine::new(&Settings::default().with_memory_limits(limits), Table::builtin()).unwrap();
    engine.inherit(earlier);
    let refusal = engine.publish(&message("lab/probe/unit", "°F")).decode_error().unwrap().to_string();
    assert!(refusal.contains("over the limit"), "{refusal}");
}
