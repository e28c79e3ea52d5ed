//! Edges that send `format=readings` to a central gateway, directly or through a cluster.

use serde_json::json;

use crate::rig::Version::*;
use crate::rig::mock_broker::{Answer, MockBroker, Script};
use crate::rig::*;

const ALL: &str = "'$match/*; format=readings/#'";
const CONNECTED: &str = r#"bridge_connected{bridge="up"}"#;

fn edge(name: &str, room: &str, ports: &[u16], out: &str) -> Site {
    let addresses: Vec<_> = ports.iter().map(|port| format!("mqtt://127.0.0.1:{port}")).collect();
    let bridge =
        format!("[[bridge]]\nname = 'up'\naddress = {addresses:?}\nprefix = '{name}'\nout = [{out}]");
    let site = Site::new(&format!("[site]\nname = '{name}'\nfiles = ['assets.csv']\n{bridge}"));
    site.write("assets.csv", format!("Device,Room\nClimate 101,{room}"));
    site
}

#[tokio::test]
async fn a_centre_with_no_config_tells_sites_apart_and_knows_when_one_is_down() {
    let centre = Gateway::start();
    let mut hot = centre.subscriber(V5, "hot", "$match/temperature~ > 26 °C, room, site/#").await;
    let mut down = centre.subscriber(V5, "down", "$match/offline(temperature~) by site/#").await;
    let sites = [("oak", "Lab"), ("elm", "Hall")]
        .map(|(name, room)| (name, room, edge(name, room, &[centre.port], ALL)));
    let mut gateways = Vec::new();
    for (name, room, site) in &sites {
        gateways.push(site.start());
        gateways.last().unwrap().client(V3, "d").await.publish("sensors/Climate 101", HOT).await;
        let heard = hot.next().await.json();
        assert_eq!(heard["device"], format!("{name}:Climate 101"));
        assert_eq!(heard["values"], json!({"temperature": 30, "room": room, "site": name}));
    }
    // A reload connects again before the will is due.
    gateways[0].reload();
    gateways.pop();
    let fired = down.next().await.json();
    assert_eq!((&fired["state"], &fired["values"]["site"]), (&json!("fired"), &json!("elm")));
    let _elm = sites[1].2.start();
    assert_eq!(down.next().await.json()["state"], "cleared");
    down.has_nothing().await;
}

#[tokio::test]
async fn a_stop_sends_the_summary_that_waits() {
    let centre = Gateway::start();
    let mut far = centre.subscriber(V5, "far", "$match/co2~; format=value/#").await;
    let site = edge("oak", "Lab", &[centre.port], &format!("{{ filter = {ALL}, interval_seconds = 86400 }}"));
    let mut gateway = site.start();
    gateway.measures(CONNECTED, |connected| connected == 1).await;
    let readings = [500, 600, 1900, 700, 650]
        .map(|ppm| Outgoing::new("air", format!(r#"{{"co2": {ppm}}}"#)).qos(QoS::AtLeastOnce));
    gateway.client(V3, "d").await.send_all(readings).await;
    gateway.stop().await;
    assert_eq!(
        [far.next().await.text(), far.next().await.text(), far.next().await.text()],
        ["500", "1900", "650"]
    );
}

#[tokio::test]
async fn a_bridge_goes_on_at_another_node_and_keeps_what_a_failing_cluster_refuses() {
    let failing = MockBroker::start(Script::publishing(|_, _| Answer::Code(0x83)));
    let sound = MockBroker::start(Script::publishing(|_, _| Answer::Accept));
    for round in 1..=2 {
        let site = edge("oak", "Lab", &[free_port(), failing.port, sound.port], "'a'");
        let mut gateway = site.start();
        gateway.client(V3, "d").await.publish("a", round.to_string()).await;
        sound.sees(|seen| seen.texts().len() == round).await;
        assert_eq!(gateway.metric(r#"dropped_total{reason="rejected"}"#), 0);
    }
}

#[test]
fn mistakes_are_named() {
    for (out, cause) in [
        ("{ filter = 'a/#', only_changes = true }", "need a query with `format=readings`"),
        ("'$match/*; format=readings; every=1 h/#'", "`only_changes` or `interval_seconds`"),
        (&format!("{{ filter = {ALL}, interval_seconds = 0 }}"), "from 1 to 86400"),
    ] {
        let errors = edge("oak", "Lab", &[1], out).run(&["check"], "").errors;
        assert!(errors.contains(cause), "{out}: {errors}");
    }
    let site = Site::new("site.files = ['a.csv', 'b.csv']");
    ["a.csv", "b.csv"].into_iter().for_each(|name| site.write(name, "Device,Room\nClimate 101,Lab"));
    let outcome = site.run(&["check"], "");
    assert!((outcome.errors + &outcome.output).contains(r#"both give a place to "Climate 101""#));
}

#[tokio::test]
async fn beside_another_broker_a_reload_does_not_pass_its_retained_readings_for_new_ones() {
    let existing = Gateway::start();
    let mut device = existing.client(V3, "d").await;
    device.retain("lab/probe", HOT).await;
    let site = Site::new(&format!(
        "[[bridge]]\nname = 'in'\naddress = 'mqtt://127.0.0.1:{}'\nin = ['lab/#']",
        existing.port
    ));
    let mut gateway = site.start();
    gateway.measures(r#"bridge_received_total{bridge="in"}"#, |count| count == 1).await;
    let mut near = gateway.subscriber(V3, "near", "lab/#").await;
    near.only().await;
    gateway.reload();
    gateway.measures(r#"bridge_connected{bridge="in"}"#, |connected| connected == 1).await;
    for topic in ["lab/first", "lab/second"] {
        device.publish(topic, "1").await;
        assert_eq!(near.next().await.topic, topic);
    }
}

#[tokio::test]
async fn a_correction_at_the_centre_is_refused() {
    let mut centre = Gateway::start();
    let mut far = centre.subscriber(V5, "far", "oak/lab/#").await;
    let site = edge("oak", "Lab", &[centre.port], ALL);
    let gateway = site.start();
    gateway.client(V3, "d").await.publish("lab/probe", HOT).await;
    far.next().await;
    let correction = json!({"topics": ["oak/lab/probe"], "path": "temp_f", "unit": "°C"});
    assert!(centre.web().send("PUT /api/corrections", correction).body.contains("correct them there"));
}
