//! Announcing readings by MQTT discovery.

use serde_json::{Value, json};

use crate::rig::Version::V5;
use crate::rig::*;

const ANNOUNCE: &str = "home_assistant.announce = true\n";
/// Home Assistant keeps an entity's history under this.
const PROBE: &str = "homeassistant/sensor/tildemq/bfffb53bd894704e";

async fn configs(gateway: &Gateway) -> Vec<Value> {
    let retained = gateway.subscriber(V5, "configs", "+/+/tildemq/+/config").await.received().await;
    retained.iter().map(Received::json).collect()
}

#[tokio::test]
async fn a_reading_becomes_an_entity_whose_state_is_in_its_unit() {
    let site = Site::new(&format!("{ANNOUNCE}site.files = ['rooms.csv']"));
    site.write("rooms.csv", "device,room\nprobe,Kiln room\n");
    let gateway = site.start();
    let mut assistant = gateway.subscriber(V5, "assistant", "homeassistant/+/+/+/config").await;
    assistant.publish("lab/probe", r#"{"temp_f": 86, "door": "open", "note": "x"}"#).await;
    let [sensor, door] = [assistant.next().await, assistant.next().await];
    assert_eq!(sensor.topic, format!("{PROBE}/config"));
    let (sensor, door) = (sensor.json(), door.json());
    let keys = ["name", "device_class", "unit_of_measurement", "state_class"];
    assert_eq!(
        json!(keys.map(|key| &sensor[key])),
        json!(["Temperature", "temperature", "°C", "measurement"])
    );
    assert_eq!(json!(keys.map(|key| &door[key])), json!(["Contact", "opening", null, null]));
    assert!(
        sensor["device"] == door["device"]
            && sensor["device"]["suggested_area"] == "Kiln room"
            && sensor["unique_id"] != door["unique_id"]
    );

    // It subscribes only now, as Home Assistant does.
    for config in [sensor, door] {
        assistant.subscribe(config["state_topic"].as_str().unwrap()).await;
    }
    for prompt in [None, Some(("homeassistant/status", "online"))] {
        assert!(assistant.send_all(prompt.map(|(topic, payload)| Outgoing::new(topic, payload))).await);
        let mut states = [assistant.next().await.text(), assistant.next().await.text()];
        states.sort();
        assert_eq!(states, ["30", "ON"]);
    }
    assistant.publish("lab/probe", r#"{"temp_f": "unavailable", "door": "closed", "note": "x"}"#).await;
    assert_eq!(assistant.texts().await, ["None", "OFF"]);
    assistant.publish("lab/probe", r#"{"temp_f": 70, "door": "open", "note": "x"}"#).await;
    assert_eq!(assistant.texts().await, ["21.11111", "ON"]);
}

#[tokio::test]
async fn a_meter_has_the_class_of_its_medium_and_a_tank_is_no_meter() {
    let site = Site::new(ANNOUNCE);
    let gateway = site.start();
    let mut assistant = gateway.subscriber(V5, "assistant", "homeassistant/+/+/+/config").await;
    for (topic, payload, classes) in [
        ("water_heater/a", r#"{"gas_total": "8 m³"}"#, ["gas", "total_increasing"]),
        ("tank/b", r#"{"water_consumption": "8 L"}"#, ["water", "total_increasing"]),
        ("water/c", r#"{"oil_consumption": "8 L"}"#, ["volume", "total_increasing"]),
        ("cistern/d", r#"{"water_volume": "8 L"}"#, ["volume_storage", "measurement"]),
        ("yard/e", r#"{"tank_level": "8 L"}"#, ["volume_storage", "measurement"]),
        ("shed/f", r#"{"remaining_energy": "8 kWh"}"#, ["energy_storage", "measurement"]),
    ] {
        assistant.publish(topic, payload).await;
        let config = assistant.next().await.json();
        assert_eq!([&config["device_class"], &config["state_class"]], classes, "{payload}");
    }
}

#[tokio::test]
async fn no_gateway_reads_an_announcement_back_also_after_a_restart() {
    let site = Site::new(ANNOUNCE);
    for _ in 0..2 {
        let mut gateway = site.start();
        let mut everything = gateway.subscriber(V5, "s", "$match/* or state or name/#").await;
        everything.publish("lab/probe", HOT).await;
        let [config] = &configs(&gateway).await[..] else { panic!("not one entity") };
        // As a bridge would bring them back.
        everything.retain(&format!("{PROBE}/config"), config.to_string()).await;
        everything.publish(&format!("{PROBE}/state"), "30").await;
        assert_eq!(everything.only().await.json()["topic"], "lab/probe");
        assert_eq!(
            (gateway.web().get("devices")["heard"].clone(), configs(&gateway).await.len()),
            (json!(1), 1)
        );
        gateway.stop().await;
    }
    assert_eq!(
        site.run(&["history", "--json", "--data", "data", "* or state or name"], "").objects().len(),
        2
    );
}

#[tokio::test]
async fn a_correction_changes_an_entity_and_what_is_no_longer_wanted_is_withdrawn() {
    let site = Site::new(ANNOUNCE);
    let mut gateway = site.start();
    let (web, mut device) = (gateway.web(), gateway.client(V5, "device").await);
    let own =
        json!({"stat_t": "known/probe", "val_tpl": "{{ value_json.temp_f }}", "dev_cla": "temperature"});
    device.retain("homeassistant/sensor/known/config", own.to_string()).await;
    device.publish("known/probe", HOT).await;
    for (change, classes) in [
        (json!({}), json!(["humidity"])),
        (json!({"quantity": "soil_moisture"}), json!(["moisture"])),
        (json!({"ignore": true}), json!([])),
        (json!({}), json!(["humidity"])),
    ] {
        let mut correction = change;
        (correction["topics"], correction["path"]) = (json!(["lab/pot"]), json!("rh"));
        web.change("PUT /api/corrections", correction);
        device.publish("lab/pot", r#"{"rh": 40}"#).await;
        assert_eq!(
            configs(&gateway).await.iter().map(|config| config["device_class"].clone()).collect::<Value>(),
            classes
        );
    }
    gateway.stop().await;
    site.configure("");
    assert_eq!(
        site.start().subscriber(V5, "s", "homeassistant/#").await.topics().await,
        ["homeassistant/sensor/known/config"]
    );
}

#[tokio::test]
async fn an_announcement_reveals_no_topic_that_its_reader_may_not_read() {
    let gateway = Gateway::with_config(&format!(
        "{ANNOUNCE}[[access]]\nread = ['homeassistant/#', 'hall/#']\nwrite = ['#']"
    ));
    let mut assistant = gateway.subscriber(V5, "assistant", "homeassistant/#").await;
    assistant.publish("vault/probe", HOT).await;
    assistant.has_nothing().await;
    assistant.publish("hall/probe", HOT).await;
    assert_eq!(
        configs(&gateway).await.iter().map(|config| &config["device"]["name"]).collect::<Vec<_>>(),
        ["hall/probe"]
    );
}
