//! The shapes of what is delivered, which subscribers' programs depend on.

use serde_json::{Value, json};
use tildemq_plugin::Message;

use crate::rig::{self, Rig};

const PROBE: &str =
    r#"{"Time": "2026-03-02T08:30:00", "DS18B20": {"Temperature": 81.5}, "TempUnit": "F", "floor": 2}"#;

fn delivered(query: &str, payload: &str) -> Value {
    rig::json(&Rig::new("").deliver(query, "tele/lab/SENSOR", payload).payload)
}

#[test]
fn json_has_the_values_and_where_each_came_from() {
    let expected = json!({
        "topic": "tele/lab/SENSOR", "source": "tele/lab/SENSOR", "device": "tele/lab", "time": "2026-03-02T08:30:00Z", "score": 1,
        "values": {"temperature": 27.5, "floor": 2},
        "matches": [
            {"term": "temperature", "path": "DS18B20.Temperature", "quantity": "temperature", "value": 27.5,
             "unit": "°C", "unit_from": "payload", "raw": 81.5, "score": 1, "confidence": 0.96},
            {"term": "floor", "path": "floor", "quantity": null, "value": 2, "raw": 2, "score": 1},
        ],
        "tags": ["climate", "lab"],
    });
    assert_eq!(delivered("temperature~ > 26 °C, floor = 2", PROBE), expected);
}

#[test]
fn a_senml_pack_with_a_secondary_unit_says_so_in_its_version() {
    for (query, version) in [("humidity~", None), ("humidity~, co2~", Some(26))] {
        let delivery =
            Rig::new("").deliver(&format!("{query}; format=senml"), "a", r#"{"rh": 40, "co2": 500}"#);
        assert_eq!(crate::rig::json(&delivery.payload)[0]["bver"].as_u64(), version);
    }
}

#[test]
fn each_format_has_its_bytes_and_its_content_type() {
    let senml = r#"[{"bn":"tele/lab/SENSOR/","bt":1772440200,"n":"temperature","u":"Cel","v":27.5},{"n":"floor","v":2}]"#;
    for (query, payload, content_type) in [
        ("temperature~ > 26; format=raw", PROBE, None),
        ("temperature~ as K, floor; format=value", "300.65", Some("text/plain")),
        ("floor, temperature~; format=value", "2", Some("text/plain")),
        ("TempUnit; format=value", "F", Some("text/plain")),
        ("temperature~ as °F, floor; format=senml", senml, Some("application/senml+json")),
    ] {
        let delivery = Rig::new("").deliver(query, "tele/lab/SENSOR", PROBE);
        assert_eq!(
            (str::from_utf8(&delivery.payload).unwrap(), delivery.content_type),
            (payload, content_type)
        );
    }
}

#[test]
fn cbor_says_what_json_does() {
    let delivery = Rig::new("").deliver("temperature~; format=cbor", "tele/lab/SENSOR", PROBE);
    assert_eq!(
        ciborium::from_reader::<Value, _>(&*delivery.payload).unwrap(),
        delivered("temperature~", PROBE)
    );
}

#[test]
fn values_has_the_first_of_a_tie_and_matches_has_them_all() {
    let delivery = delivered("temperature~ > 26", r#"{"temp1": 20, "temp2": 27, "temp3": 29}"#);
    let paths: Vec<_> = delivery["matches"].as_array().unwrap().iter().map(|entry| &entry["path"]).collect();
    assert_eq!(
        (&delivery["values"], paths),
        (&json!({"temperature": 27}), vec![&json!("temp2"), &json!("temp3")])
    );
}

#[test]
fn top_lists_the_best_mappings_in_order() {
    let delivery = delivered(
        "temperature~, humidity~; top=3",
        r#"{"temperature": 21, "temp": 22, "humidity": 40, "rh": 41}"#,
    );
    let mappings = delivery["mappings"].as_array().unwrap();
    assert_eq!(
        mappings[0],
        json!({"score": 1, "values": {"temperature": 21, "humidity": 40},
        "paths": {"temperature": "temperature", "humidity": "humidity"}})
    );
    assert_eq!(
        mappings.iter().map(|mapping| mapping["score"].as_f64().unwrap()).collect::<Vec<_>>(),
        [1.0, 0.95, 0.95]
    );
    assert_ne!(mappings[1]["paths"], mappings[2]["paths"]);
}

#[test]
fn the_score_that_is_shown_passes_as_a_minimum() {
    let mut rig = Rig::new("");
    let payload = r#"{"appliance": "notebook computer", "temp": 20}"#;
    let query = "device~ = laptop~, temperature~";
    let score = rig.deliver(query, "a", payload).score;
    assert!(score < 0.99);
    rig.deliver(&format!("{query}; min={score}"), "a", payload);
    rig.ask(&format!("{query}; min={}", score + 0.002));
    assert!(rig.publish("a", payload.as_bytes(), &[]).delivery.is_none());
}

#[test]
fn a_replay_is_matched_for_one_query_and_teaches_nothing() {
    let mut engine = rig::engine("").unwrap();
    let [hot, any] = ["temperature~ > 26", "*"].map(|query| engine.subscribe(query).unwrap());
    engine.replay(hot, &Message::new("lab/temperature/$unit", "°F".as_bytes(), rig::arrival()));
    let reading = Message::new("lab/temperature", b"70", rig::arrival());
    assert_eq!(engine.replay(hot, &reading).matched().collect::<Vec<_>>(), [hot]);
    assert_eq!(engine.replay(any, &reading).matched().collect::<Vec<_>>(), [any]);
}
