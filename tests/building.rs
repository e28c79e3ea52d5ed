//! What the API says of the building now: current readings, the uploaded spreadsheet, and corrections for a model.

use serde_json::{Value, json};

use crate::rig::*;

fn post(web: &Web, topic: &str, payload: Value) {
    web.change(&format!("POST /api/ingest/{topic}"), payload);
}

fn point(web: &Web, device: &str) -> Value {
    web.get(&format!("device?device={device}"))["points"][0]["value"].clone()
}

#[tokio::test]
async fn only_a_points_newest_reading_matches_now() {
    let mut gateway = Gateway::start();
    let web = gateway.web();
    post(
        &web,
        "a/probe",
        json!({"temp_c": 30, "humidity": 80, "floor": 2, "supply_temp_c": 50, "return_temp_c": 49}),
    );
    post(&web, "a/probe", json!({"temp_c": 20, "floor": 2, "return_temp_c": 30}));
    for (query, matching) in [
        ("temperature~ > 26", 0),
        ("temperature~ < 26", 1),
        ("humidity~ > 70, floor = 2", 1),
        ("temperature~ > 26, humidity~ > 70", 0),
        ("temperature~ > 26 or humidity~ > 70", 1),
        ("not temperature~ < 26", 0),
        ("supply temperature~ - return temperature~ < 3 K", 0),
    ] {
        assert_eq!(web.get(&format!("trial?query={query}"))["matching"], matching, "{query}");
    }
    let room = &web.get("overview")["rooms"][0];
    assert_eq!([&room["readings"], &room["most"]], [&json!(1), &json!(20.0)]);
    assert_eq!(web.status("GET /api/overview?query=offline(*)"), 400);

    // A wrong time zone, a backlog, and a clock that was never set.
    for (hours, matching) in [(3, 1), (96, 0), (9_000, 1)] {
        let time = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(hours);
        post(&web, &format!("late/{hours}/up"), json!({"co2": 900, "time": time.to_string()}));
        assert_eq!(
            web.get(&format!("trial?query=co2~&topics=late/{hours}/up"))["matching"],
            matching,
            "{hours}"
        );
    }
}

#[tokio::test]
async fn an_upload_wins_over_the_configs_files_and_replaces_the_last_one() {
    let site = Site::new("site.files = ['rooms.csv']\nstorage.folder = 'data'");
    site.write("rooms.csv", "device,room\nprobe,Old\n");
    let mut gateway = site.start();
    let (web, room) = (gateway.web(), |web: &Web| web.get("devices")["devices"][0]["room"].clone());
    post(&web, "a/probe", json!({"temp_c": 20}));
    let tried = web.send("POST /api/site/trial?name=a.csv", "device,room\nprobe,Tried\n").json();
    assert_eq!([&tried["rows"][0]["room"], &room(&web)], ["Tried", "Old"]);
    web.change("PUT /api/site?name=first.csv", "device,room,owner\nprobe,First,Ann\n");
    web.change("PUT /api/site?name=second.csv", "device,room\nprobe,Second\n");
    for (name, body) in [
        ("../x.csv", "a"),
        (".x", "a"),
        ("", "a"),
        ("x.json", "{"),
        ("x.csv", ""),
        ("x", "SQLite format 3\0"),
    ] {
        assert_eq!(web.send(&format!("PUT /api/site?name={name}"), body).status, 400, "{name}");
    }
    assert_eq!(web.with("Content-Length: 9000000").status("PUT /api/site?name=x.csv"), 413);
    gateway.reload();
    assert_eq!(
        (room(&web), web.get("site")["files"].clone()),
        (json!("Second"), json!(["second.csv", "rooms.csv"]))
    );
    gateway.stop().await;

    let capture = r#"{"topic": "a/probe", "payload": {"temp_c": 20}}"#;
    assert_eq!(
        site.run(&["match", "--json", "--config", "tildemq.toml", "room = Second"], capture).objects().len(),
        1
    );
    site.write("data/uploaded-site/second.csv", "\0");
    let mut gateway = site.start();
    let web = gateway.web();
    assert_eq!([&room(&web), &web.get("health")["problems"][0]["kind"]], ["Old", "site"]);
    web.change("DELETE /api/site", "");
    assert_eq!(web.get("health")["problems"], json!([]));
}

#[tokio::test]
async fn the_site_and_corrections_are_for_admins() {
    let mut gateway = Site::with_users("", &["bob"]).start();
    let bob = gateway.web().user("bob");
    let routes =
        "GET site,PUT site?name=a,DELETE site,POST site/trial?name=a,GET corrections,POST corrections/trial";
    for route in routes.split(',') {
        assert_eq!(bob.status(&route.replace(' ', " /api/")), 403, "{route}");
    }
}

/// Each payload is that of the devices `d0` to `d11`, of which the last is left out. `d12` comes later.
#[tokio::test]
async fn a_models_correction_reaches_future_devices_in_any_kind_of_payload() {
    type Send = fn(&Web, std::ops::Range<usize>);
    let kinds: [(&str, Send); 5] = [
        ("own topics", |web, all| {
            all.for_each(|at| post(web, &format!("x/d{at}"), json!({"temperature": 215, "zq": "a"})))
        }),
        ("bare values", |web, all| all.for_each(|at| post(web, &format!("x/d{at}/temperature"), json!(215)))),
        ("a shared topic", |web, all| {
            all.for_each(|at| post(web, "x/up", json!({"device_id": format!("d{at}"), "temperature": 215})));
        }),
        ("a list", |web, all| {
            post(
                web,
                "x/up",
                (0..all.end).map(|at| json!({"device_id": format!("d{at}"), "temperature": 215})).collect(),
            );
        }),
        ("records", |web, all| {
            let records = json!([{"name": "temperature", "value": 215}, {"name": "zq", "value": "a"}]);
            all.for_each(|at| post(web, &format!("x/d{at}"), records.clone()));
        }),
    ];
    for (kind, send) in kinds {
        let mut gateway = Gateway::start();
        let web = gateway.web();
        send(&web, 0..12);
        // The first device on a shared topic gets a source of its own once there is a second.
        send(&web, 0..12);
        let question = web.get("review/questions")["questions"][0].clone();
        assert_eq!(question["count"], 12, "{kind}");
        let mut correction =
            json!({"path": question["path"], "model": question["model"], "unit": "°C", "scale": 0.1});
        let changes = web.send("POST /api/corrections/trial", &correction).json()["changes"].clone();
        let last = changes.as_array().unwrap().iter().find(|one| one["device"] == "x/d11").expect(kind);
        assert_eq!([&last["after"]["value"], &point(&web, "x/d11")], [&json!(21.5), &Value::Null], "{kind}");

        correction["model"]["except"] = json!([last["source"].as_str().or(last["topic"].as_str())]);
        web.change("PUT /api/corrections", &correction);
        send(&web, 12..13);
        let values = ["x/d0", "x/d10", "x/d11", "x/d12"].map(|device| point(&web, device));
        assert_eq!(json!(values), json!([21.5, 21.5, null, 21.5]), "{kind}");
        assert!(web.send("GET /api/overrides", "").body.contains("version = 2"));

        let listed = web.get("corrections")["corrections"][0].clone();
        web.change("PUT /api/corrections", json!([{"path": listed["path"], "model": listed["model"]}]));
        assert_eq!(
            (web.get("corrections"), point(&web, "x/d0")),
            (json!({"corrections": []}), Value::Null),
            "{kind}"
        );
    }
}

#[tokio::test]
async fn a_list_of_corrections_is_saved_whole_or_not_at_all() {
    let mut gateway = Gateway::start();
    let (web, good) = (gateway.web(), json!({"topics": ["a"], "path": "t", "unit": "°F"}));
    let refusal =
        web.send("PUT /api/corrections", json!([good, {"topics": ["b"], "path": "t", "scale": "big"}]));
    assert!(refusal.body.contains("expected a number"), "{}", refusal.body);
    let bad = json!({"topics": ["b"], "path": "t", "quantity": "co2", "unit": "W"});
    assert_eq!(web.send("PUT /api/corrections", json!([good, bad])).status, 400);
    assert_eq!(web.get("corrections"), json!({"corrections": []}));
}
