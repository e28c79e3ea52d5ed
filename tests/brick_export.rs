//! `tildemq site --export brick`. `tests/systems/brick_export.py` checks it against Brick's shapes.

use serde_json::{Value, json};

use crate::rig::*;

const FILES: [(&str, &str); 3] = [
    (
        "devices.csv",
        "Device,Topic,Building,Floor,Room,Owner,Tags,Unit\nth-01,,A,1,101,Ann,kiln,4B\nth-02,,B,1,101,,,\nBoiler,plant/#,A,0,Plant room,,,",
    ),
    ("rooms.csv", "Room,Building,Name,Use,Area (m²)\n101,A,Orion,Classroom,\"42,5\"\n101,B,Vega,Office,12"),
    (
        "points.csv",
        "Point,Class,Unit,Floor\np1,Supply Air Temperature Sensor,°F,3\np2,Vorlauf Temperatur,°C,3",
    ),
];

fn capture() -> String {
    let messages = [
        ("z/th-01", json!({"temp_f": 86})),
        ("z/th-02", json!({"temperature": 19, "battery": 80})),
        ("plant/boiler/state", json!({"return_temperature": 48})),
        ("bms/p1", json!(59)),
        ("bms/p2", json!(61)),
        ("shed/probe", json!({"temperature": 4})),
        ("hub/events", json!({"id": "a4c1", "humidity": 51, "room": "Attic"})),
    ];
    messages
        .map(|(topic, payload)| {
            json!({"topic": topic, "payload": payload, "tst": "2026-03-02T09:00:00Z"}).to_string() + "\n"
        })
        .concat()
}

fn answers(site: &Site, files: &[&str], query: &str) -> Vec<Value> {
    let flags: Vec<_> = files.iter().flat_map(|file| ["--site", file]).collect();
    let deliveries = site.run(&[&["match", "--json", query], &flags[..]].concat(), capture()).objects();
    deliveries.iter().map(|one| json!([one["topic"], one["device"], one["values"], one["tags"]])).collect()
}

#[test]
fn the_export_gives_the_same_answers_and_a_room_that_is_added_to_it_takes_effect() {
    let site = Site::new("site.files = ['devices.csv', 'rooms.csv', 'points.csv']");
    FILES.iter().for_each(|(name, text)| site.write(name, text));
    let model = site.run(&["site", "--export", "brick", "--config", "tildemq.toml", "-"], capture()).output;
    site.write("model.ttl", &model);
    for query in [
        "temperature~",
        "supply temperature~, floor",
        "room, floor, building",
        "room = Orion, owner, unit",
        "room = classroom~",
        "area > 20 m²",
        "humidity~, room",
    ] {
        let before = answers(&site, &FILES.map(|(name, _)| name), query);
        assert!(!before.is_empty(), "{query}");
        assert_eq!(answers(&site, &["model.ttl"], query), before, "{query}\n{model}");
    }

    let points = "SELECT ?class ?unit { <urn:tildemq:device:th-01> brick:hasPoint [ a ?class ; brick:hasUnit ?unit ] FILTER (?class = brick:Temperature_Sensor) }";
    assert!(
        site.run(&["sparql", "--site", "model.ttl", points], "")
            .output
            .ends_with("brick:Temperature_Sensor  unit:DEG_F\n")
    );
    site.write(
        "model.ttl",
        format!(
            "{model}<urn:tildemq:device:shed%2Fprobe> brick:hasLocation <urn:Shed> . <urn:Shed> a rec:Room ."
        ),
    );
    assert_eq!(answers(&site, &["model.ttl"], "room = Shed").len(), 1);
}

#[tokio::test]
async fn a_data_folder_s_devices_are_exported() {
    let site = Site::new("");
    let mut gateway = site.start();
    gateway.web().change("POST /api/ingest/lab/probe", r#"{"outdoor_temperature_f": 50}"#);
    gateway.stop().await;
    let model = site.run(&["site", "--export", "brick", "--data", "data"], "").output;
    assert!(
        model.contains("a brick:Outside_Air_Temperature_Sensor")
            && model.contains("brick:hasUnit unit:DEG_F"),
        "{model}"
    );
    assert!(site.run(&["site", "--export", "brick"], "").errors.contains("nothing to export"));
}
