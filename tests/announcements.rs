//! Nobody speaks for a device whose topics they may not write.

use crate::rig::Version::V5;
use crate::rig::*;

const ACCESS: &str =
    "[[access]]\nclient = 'sensor-*'\nwrite = ['devices/%c/#', 'temperature/#', 'spBv1.0/site/NBIRTH/#']
[[access]]\nclient = 'hub'\nwrite = ['homeassistant/#', 'ha/#']
[[access]]\nclient = 'manager'\nread = ['#']\nwrite = ['#']\n";

#[tokio::test]
async fn an_announcement_counts_under_a_prefix_or_for_its_publishers_own_topics_also_after_a_restart() {
    let site = Site::new(ACCESS);
    let mut gateway = site.start();
    let mut sensor = gateway.client(V5, "sensor-1").await;
    sensor.retain("devices/sensor-1/sensor/x/config", scaling_config("secret/boiler")).await;
    sensor.retain("devices/sensor-1/sensor/y/config", scaling_config("devices/sensor-1/state")).await;
    gateway.logged("only for topics that its publisher may write");
    let mut hub = gateway.client(V5, "hub").await;
    hub.publish("homeassistant/sensor/z/config", scaling_config("lab/probe")).await;
    hub.publish("ha/sensor/z/config", scaling_config("hall/probe")).await;
    for _ in 0..2 {
        for (topic, expected) in [
            ("secret/boiler", "95"),
            ("devices/sensor-1/state", "9.5"),
            ("lab/probe", "9.5"),
            ("hall/probe", "95"),
        ] {
            assert_eq!(
                delivered_value(gateway.client(V5, "manager").await, topic).await,
                expected,
                "{topic}"
            );
        }
        gateway.stop().await;
        gateway = site.start();
    }
    let past = site.run(&["history", "temperature~", "--topics", "secret/#", "--json", "--data", "data"], "");
    assert_eq!(past.objects()[0]["values"]["temperature"], 95);
    for prefix in ["matching.discovery_prefixes = ['ha']", "home_assistant.prefix = 'ha'"] {
        site.configure(&format!("{prefix}\n{ACCESS}"));
        gateway.reload();
        assert_eq!(
            delivered_value(gateway.client(V5, "manager").await, "hall/probe").await,
            "9.5",
            "{prefix}"
        );
    }
}

#[tokio::test]
async fn a_config_from_over_http_or_a_bridge_is_held_to_its_publishers_topics_too() {
    let upstream = Gateway::start();
    let mut far = upstream.client(V5, "far").await;
    far.retain("devices/far/sensor/x/config", scaling_config("secret/boiler")).await;
    far.retain("devices/far/sensor/y/config", scaling_config("devices/far/state")).await;
    let bridge =
        format!("[[bridge]]\nname = 'up'\naddress = 'mqtt://127.0.0.1:{}'\nin = ['#']\n", upstream.port);
    let mut gateway = Gateway::with_config(&format!("{ACCESS}[[access]]\nwrite = ['web/#']\n{bridge}"));
    gateway.web().change("POST /api/ingest/web/sensor/x/config", scaling_config("secret/tank"));
    gateway.measures(r#"bridge_received_total{bridge="up"}"#, |count| count == 2).await;
    for (topic, expected) in [("secret/boiler", "95"), ("secret/tank", "95"), ("devices/far/state", "9.5")] {
        assert_eq!(delivered_value(gateway.client(V5, "manager").await, topic).await, expected, "{topic}");
    }
}

#[tokio::test]
async fn a_unit_on_a_sibling_topic_needs_the_right_to_the_values_topic() {
    let gateway = Gateway::with_config(&format!(
        "{ACCESS}[[access]]\nclient = 'units'\nwrite = ['boiler/temperature/unit']"
    ));
    for (publisher, expected) in [("units", "95"), ("manager", "35")] {
        gateway.client(V5, publisher).await.publish("boiler/temperature/unit", "°F").await;
        let mut manager = gateway.subscriber(V5, "manager", "$match/temperature~; format=value").await;
        manager.publish("boiler/temperature", "95").await;
        assert_eq!(manager.texts().await, [expected]);
    }
}

#[tokio::test]
async fn a_sparkplug_birth_needs_the_right_to_its_data_even_if_it_is_retained() {
    let gateway = Gateway::with_config(ACCESS);
    let mut manager = gateway.client(V5, "manager").await;
    manager.publish("spBv1.0/site/NBIRTH/edge", b"\x12\x0a\x0a\x04Temp\x10\x07\x20\x03").await;
    gateway
        .client(V5, "sensor-1")
        .await
        .retain("spBv1.0/site/NBIRTH/edge", b"\x12\x0a\x0a\x04Volt\x10\x07\x20\x03")
        .await;
    manager.subscribe("$match/temperature~; format=value").await;
    manager.publish("spBv1.0/site/NDATA/edge", b"\x12\x04\x10\x07\x50\x15").await;
    assert_eq!(manager.texts().await, ["21"]);
}

#[tokio::test]
async fn a_topic_that_reads_as_anothers_source_does_not_clear_its_alarm() {
    let gateway = Gateway::with_config(ACCESS);
    let mut manager = gateway.subscriber(V5, "manager", "$match/temperature~ > 90 °C; on=change").await;
    manager.publish("boiler", r#"{"temperature": 95}"#).await;
    let mut sensor = gateway.client(V5, "sensor-1").await;
    sensor.retain("temperature/boiler", "20").await;
    sensor.retain("temperature/boiler", "").await;
    assert_eq!(manager.only().await.json()["state"], "fired");
    manager.publish("temperature/boiler", "20").await;
    assert_eq!(manager.only().await.json()["state"], "cleared");
}

#[tokio::test]
async fn nor_does_it_when_a_situation_starts_from_the_past() {
    const QUERY: &str = "temperature~ > 90 °C; on=change";
    let site = Site::new(ACCESS);
    let gateway = site.start();
    gateway.client(V5, "manager").await.retain("boiler", r#"{"temperature": 95}"#).await;
    gateway.client(V5, "sensor-1").await.retain("temperature/boiler", "20").await;
    gateway.stop().await;
    let action = "on = 'both'\npublish = 'alarm'\npayload = '{{state}}'\nretain = true";
    site.configure(&(ACCESS.to_owned() + &rule("new", QUERY, "", action)));
    let gateway = site.start();
    gateway.client(V5, "sensor-1").await.publish("temperature/boiler", "21").await;
    let mut manager = gateway.subscriber(V5, "manager", "alarm").await;
    assert_eq!(manager.texts().await, ["fired"]);
    manager.subscribe(&format!("$match/{QUERY}")).await;
    assert_eq!(manager.only().await.json()["state"], "fired");
    assert_eq!(site.run(&["history", QUERY, "--json", "--data", "data"], "").objects().len(), 1);
}

#[tokio::test]
async fn a_device_keeps_its_source_through_a_restart_beside_another_topic_of_that_source() {
    let site = Site::new(&format!("{ACCESS}[[access]]\nclient = 'probe'\nwrite = ['room/temperature']"));
    let gateway = site.start();
    gateway.client(V5, "probe").await.retain("room/temperature", "95").await;
    gateway.client(V5, "manager").await.retain("room/humidity", "40").await;
    gateway.stop().await;
    let gateway = site.start();
    let mut manager = gateway.subscriber(V5, "manager", "$match/temperature~ > 90 °C; on=change").await;
    assert_eq!(manager.only().await.json()["state"], "fired");
    gateway.client(V5, "probe").await.publish("room/temperature", "20").await;
    assert_eq!(manager.only().await.json()["state"], "cleared");
}
