//! What released versions have stored opens whole. The files in `data` must never change.

use std::fs;
use std::path::Path;

use rusqlite::Connection;
use serde_json::Value;

use crate::rig::Version::{V3, V5};
use crate::rig::*;

const DATABASE: &str = "data/tildemq.db";

#[tokio::test]
async fn format_1_opens_whole() {
    let upstream = Gateway::start();
    let mut far = upstream.subscriber(V5, "far", "#").await;
    let bridge =
        format!("[[bridge]]\nname = 'up'\naddress = 'mqtt://127.0.0.1:{}'\nout = ['lab/#']", upstream.port);
    let site = Site::new(&bridge);
    fs::create_dir(site.path("data")).unwrap();
    Connection::open(site.path(DATABASE)).unwrap().execute_batch(include_str!("data/format-1.sql")).unwrap();
    let gateway = site.start();

    let spooled = far.next().await;
    assert_eq!(
        (spooled.text().as_str(), spooled.retain, spooled.property("theme")),
        ("86", false, vec!["kiln"])
    );
    let retained = gateway.subscriber(V5, "s", HOT_QUERY).await.only().await;
    assert_eq!(
        (&retained.json()["values"]["temperature"], retained.property("theme")),
        (&30.into(), vec!["climate,kiln,lab,probe"])
    );
    let mut back = gateway.login(Login::persistent(V3, "dashboard")).await;
    back.publish("lab/probe", "95").await;
    let values = back
        .received()
        .await
        .iter()
        .map(|message| message.json()["values"]["temperature"].clone())
        .collect::<Vec<_>>();
    assert_eq!(values, [30, 35]);
    assert_eq!(far.next().await.text(), "95");
    gateway.counts("dropped/damaged", 0).await;
}

/// It has a rule's state, a plain batch and a compressed one.
#[tokio::test]
async fn format_1_opens_with_its_history_and_its_rules_state() {
    let rule = "name = 'hot'\nquery = 'temperature~ > 26 °C; on=change'\ntopics = 'lab/#'";
    let action = "on = 'both'\npublish = 'alarm'\npayload = '{{state}} {{source}}'";
    let site = Site::new(&format!("history.days = 65535\n[[rule]]\n{rule}\n[[rule.action]]\n{action}"));
    fs::create_dir(site.path("data")).unwrap();
    Connection::open(site.path(DATABASE))
        .unwrap()
        .execute_batch(include_str!("data/format-1-history.sql"))
        .unwrap();
    let gateway = site.start();
    let past = site.run(&["history", "*", "--json", "--data", "data"], "").objects();
    assert_eq!(
        (past.len(), &past[0]["values"]["temperature"], &past[8]["values"]["power"]),
        (9, &30.into(), &8.into())
    );
    assert!(past[0]["tags"].to_string().contains("kiln") && past[0]["time"] == "2026-12-25T15:05:47.019024Z");
    let mut client = gateway.subscriber(V5, "c", "alarm").await;
    assert!(client.send_all([HOT, COOL].map(|payload| Outgoing::new("lab/probe", payload))).await);
    assert_eq!(client.texts().await, ["cleared lab/probe"]);
}

/// 38a00f3 wrote this folder, and was killed while a timer ran, three alarms stood, and a subscriber and a bridge were away.
/// Its rule `peak` had taken its own alarm for a second meter.
#[tokio::test]
async fn the_first_releases_data_folder_goes_on_where_it_stopped() {
    let (upstream, site) = (Gateway::start(), Site::new(""));
    let mut far = upstream.subscriber(V5, "far", "#").await;
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/data/release-1");
    fs::create_dir(site.path("data")).unwrap();
    for name in [DATABASE, "data/tildemq.db-wal", "data/overrides.toml"] {
        fs::copy(fixture.join(name), site.path(name)).unwrap();
    }
    let config = fs::read_to_string(fixture.join("tildemq.toml")).unwrap();
    site.configure(&config.replace("18991", &upstream.port.to_string()));
    let mut gateway = site.start();

    assert_eq!(far.next().await.text(), r#"{"power_kw": 9}"#);
    let mut manager = gateway.login(Login::persistent(V3, "manager")).await;
    for expected in ["hot fired lab", "open fired hall/door", "stuffy fired lab/air"] {
        assert_eq!(manager.next().await.text(), expected);
    }
    let past = site.run(&["history", "temperature~", "--json", "--data", "data"], "").objects();
    assert_eq!(past.iter().map(|one| &one["values"]["temperature"]).collect::<Vec<&Value>>(), [30, 20]);
    let mut late = gateway.subscriber(V5, "late", "peak").await;
    assert_eq!(late.only().await.json()["state"], "fired");

    let entity = "homeassistant/binary_sensor/tildemq/f5c19d7d908b7301/config";
    let doors = async || gateway.subscriber(V5, "hub", "homeassistant/binary_sensor/#").await.topics().await;
    assert_eq!(doors().await, [entity]);
    // Both temperatures are in °F, by an announcement and by a correction.
    for (topic, payload) in [
        ("lab/kiln", r#"{"temp": 68}"#),
        ("lab/probe", "68"),
        ("hall/door", r#"{"contact": "closed"}"#),
        ("lab/air", r#"{"co2": 500}"#),
        ("meter", r#"{"power_kw": 1}"#),
    ] {
        late.publish(topic, payload).await;
    }
    assert_eq!(
        manager.texts().await,
        ["hot cleared lab", "open cleared hall/door", "stuffy cleared lab/air"]
    );
    assert_eq!(late.only().await.json()["state"], "cleared");
    assert_eq!(doors().await, [entity]);
    assert_eq!(gateway.metric(r#"dropped_total{reason="damaged"}"#), 0);
}

/// 38a00f3 wrote this folder after `traffic.txt`, when it took each source for one device.
#[tokio::test]
async fn the_first_releases_alarms_corrections_and_entities_follow_their_devices() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/data/release-1-devices");
    let read = |name: &str| fs::read_to_string(fixture.join(name)).unwrap();
    let site = Site::new(&read("tildemq.toml"));
    fs::create_dir(site.path("data")).unwrap();
    for name in [DATABASE, "data/overrides.toml"] {
        fs::copy(fixture.join(name), site.path(name)).unwrap();
    }
    let gateway = site.start();
    let mut manager = gateway.login(Login::persistent(V3, "manager")).await;
    let mut alarms = async |traffic: String| {
        for (topic, payload) in traffic.lines().filter_map(|line| line.split_once(' ')) {
            manager.publish(topic, payload).await;
        }
        manager.received().await.iter().map(|one| format!("{} {}", one.topic, one.text())).collect::<Vec<_>>()
    };

    // Two outlets of one Shelly have one alarm between them. Nothing fires again.
    assert_eq!(alarms(read("traffic.txt")).await, ["alarms/busy/shellypro2pm-aa/status/switch:1 cleared"]);
    // 68 is cool only by the corrections, which say °F.
    let changes = [("2000", "1"), ("1500", "1"), ("1800", "1"), (" 86", " 68"), (": 30", ": 20")];
    let calm = changes.iter().fold(read("traffic.txt"), |text, (from, to)| text.replace(from, to));
    let cleared = [
        "busy/tele/kettle/SENSOR",
        "peak",
        "busy/shellypro2pm-aa/status/switch:0",
        "hot/bms",
        "hot/tele/hub/SENSOR",
        "hot/rtl_433/events/Nexus-TH/7",
        "hot/radio/up",
    ];
    assert_eq!(alarms(calm).await, cleared.map(|alarm| format!("alarms/{alarm} cleared")));

    let mut entities = gateway.subscriber(V5, "hub", "homeassistant/+/+/+/config").await.topics().await;
    entities.sort();
    assert_eq!(entities, read("entities.txt").lines().collect::<Vec<_>>());
}

/// 38a00f3 took a water heater for a leak, and had no radon of its own.
#[tokio::test]
async fn the_first_releases_false_alarm_clears_and_its_true_one_stays() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/data/release-1-plant");
    let site = Site::new(&fs::read_to_string(fixture.join("tildemq.toml")).unwrap());
    fs::create_dir(site.path("data")).unwrap();
    fs::copy(fixture.join(DATABASE), site.path(DATABASE)).unwrap();
    let gateway = site.start();
    let mut manager = gateway.login(Login::persistent(V3, "manager")).await;
    let alarm = manager.only().await;
    assert_eq!((alarm.topic.as_str(), alarm.text().as_str()), ("alarms/leak/heatpump/main", "cleared"));
    manager.publish("cellar/probe", r#"{"water_leak": false}"#).await;
    assert_eq!(manager.topics().await, ["alarms/leak/cellar/probe"]);
}
