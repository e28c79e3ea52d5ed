//! What the engine reuses, and what it works out again.

use tildemq_plugin::{Engine, Message};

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
