//! A site's files in the running gateway, and `tildemq site`.

use serde_json::json;

use crate::rig::Version::{V3, V5};
use crate::rig::*;

const CONFIG: &str = "site.files = ['assets.csv']";
const ASSETS: &str = "Device,Client ID,Room,Floor\nprobe,,Lab,2\nmeter,esp-7,Hall,1\nspare,,Lab,2\n";
const FLOORS: &str = "$match/floor; format=value/#";

fn site(config: &str) -> Site {
    let site = Site::new(config);
    site.write("assets.csv", ASSETS);
    site
}

#[tokio::test]
async fn a_query_matches_on_a_floor_that_no_device_sends() {
    let gateway = site(CONFIG).start();
    let mut subscriber = gateway.subscriber(V5, "s", "$match/temperature~ > 26 °C, floor = 2/#").await;
    let mut publisher = gateway.client(V3, "p").await;
    for topic in ["lab/probe", "hall/meter", "unlisted"] {
        publisher.publish(topic, HOT).await;
    }
    let delivery = subscriber.only().await.json();
    assert_eq!(delivery["values"], json!({"temperature": 30, "floor": 2}));
    assert_eq!(
        delivery["matches"][1],
        json!({"term": "floor", "path": "Floor", "file": "assets.csv", "value": 2, "score": 1})
    );
}

#[tokio::test]
async fn a_device_is_known_by_its_client_id_also_in_a_replay_after_a_restart() {
    let site = site(CONFIG);
    let gateway = site.start();
    gateway.client(V3, "esp-7").await.retain("data/a", HOT).await;
    gateway.client(V3, "esp-8").await.retain("data/b", HOT).await;
    gateway.stop().await;
    assert_eq!(site.start().subscriber(V3, "s", FLOORS).await.texts().await, ["1"]);
}

#[tokio::test]
async fn a_changed_file_is_read_again_and_a_broken_one_keeps_its_last_good_version() {
    let site = site(CONFIG);
    let mut gateway = site.start();
    let (mut subscriber, mut publisher) =
        (gateway.subscriber(V3, "s", FLOORS).await, gateway.client(V3, "p").await);
    for (content, logged, floor) in [
        ("Device;Floor\nprobe;3\n", "assets.csv was read again", "3"),
        ("Device;Floor\nprobe;4\n\"meter;1\n", "assets.csv, line 3: a quote is never closed", "3"),
        ("", "assets.csv: it is empty", "3"),
        ("Device;Floor\nprobe;5\n", "assets.csv was read again", "5"),
    ] {
        site.write("assets.csv", content);
        gateway.logged(logged);
        if content.is_empty() {
            gateway.reload();
        }
        publisher.publish("probe", HOT).await;
        assert_eq!(subscriber.texts().await, [floor]);
    }
}

#[tokio::test]
async fn a_broken_file_fails_the_check_but_only_as_a_flag_stops_the_start() {
    let site = Site::new(CONFIG);
    site.write("assets.csv", "device,room\nprobe,Lab, west\n");
    for arguments in [
        &["check"][..],
        &["serve", "--listen", "127.0.0.1:0", "--site", "assets.csv"],
        &["match", "--site", "assets.csv", "a"],
    ] {
        let outcome = site.run(arguments, "");
        assert!(
            outcome.code == 2 && outcome.errors.contains("assets.csv, line 2: it has 3 cells"),
            "{}",
            outcome.errors
        );
    }
    let gateway = site.start();
    gateway.client(V3, "p").await.publish("probe", HOT).await;
    assert!(gateway.stop().await.contains("left out until it is mended"));
}

#[tokio::test]
async fn an_explanation_shows_context_only_for_topics_that_the_client_may_read() {
    let gateway = site(&format!("{CONFIG}\n[[access]]\nread = ['lab/#']\nwrite = ['#']")).start();
    let mut client = gateway.client(V3, "c").await;
    client.publish("lab/probe", HOT).await;
    client.publish("hall/meter", HOT).await;
    client.subscribe("$explain/room~").await;
    let bindings = client.only().await.json()["bindings"].take();
    assert_eq!(bindings.as_array().unwrap().len(), 1);
    assert_eq!(
        ["topic", "file", "path", "value"].map(|key| bindings[0][key].as_str().unwrap()),
        ["lab/probe", "assets.csv", "Room", "Lab"]
    );
}

#[test]
fn the_command_lists_unknown_and_silent_devices() {
    let capture =
        ["lab/probe", "unlisted"].map(|topic| json!({"topic": topic, "payload": HOT}).to_string()).join("\n");
    let capture = capture + "\n" + &json!({"topic": "x", "client_id": "esp-7", "payload": "1"}).to_string();
    let site = site("");
    let summary = site.run(&["site", "--json", "--site", "assets.csv", "-"], &capture).objects().remove(0);
    assert_eq!((&summary["devices"], &summary["heard_with_no_entity"]), (&json!(3), &json!(["unlisted"])));
    assert_eq!(summary["never_heard"], json!([{"name": "spare", "file": "assets.csv"}]));
    let table = site.run(&["site", "--site", "assets.csv", "-"], &capture).output;
    assert!(
        table.contains("Device, Client ID") && table.contains("Never heard: 1\n  spare (assets.csv)"),
        "{table}"
    );
    assert_eq!(site.run(&["site"], "").code, 2);
}

#[test]
fn the_demos_spreadsheet_knows_each_simulated_device() {
    let line = |sent: tildemq_firmware_sim::Publication| {
        json!({"topic": sent.topic, "payload_hex": hex::encode(sent.payload)}).to_string() + "\n"
    };
    let story =
        include_str!("../config/demo-story.txt").lines().filter(|line| line.starts_with(char::is_numeric));
    let story = story.map(|line| line.split_once(' ').unwrap().1.split_once(' ').unwrap());
    let story = story.map(|(topic, payload)| json!({"topic": topic, "payload": payload}).to_string() + "\n");
    let capture: String = tildemq_firmware_sim::Building::new(1, tildemq_firmware_sim::DEFAULT_DEVICES)
        .take(300)
        .map(line)
        .chain(
            tildemq_firmware_sim::Thermostats::new("library")
                .reports()
                .iter()
                .map(|(topic, payload)| json!({"topic": topic, "payload": payload}).to_string() + "\n"),
        )
        .chain(story)
        .collect();
    let sheet = concat!(env!("CARGO_MANIFEST_DIR"), "/../config/demo-building.csv");
    let summary = Site::new("").run(&["site", "--json", "--site", sheet, "-"], capture).objects().remove(0);
    assert_eq!(
        [&summary["devices"], &summary["heard_with_no_entity"], &summary["never_heard"]],
        [&json!(65), &json!([]), &json!([])]
    );
}
