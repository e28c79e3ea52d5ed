//! The thermostats, against the broker's side of MQTT on a loopback socket.

use std::time::Duration;

use rumqttc::{ConnectReturnCode, Packet, Publish, QoS, SubAck, SubscribeReasonCode};
use serde_json::{Value, json};
use tildemq_firmware_sim::ThermostatModel::{Fahrenheit, Shelly, Zigbee};
use tildemq_firmware_sim::Thermostats;
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::fleet::Peer;

const VALVE: &str = "zigbee2mqtt/lab_valve";
const VALVE_SET: &str = "zigbee2mqtt/lab_valve/set";
const VALVE_SET_PROPERTY: &str = "zigbee2mqtt/lab_valve/set/occupied_heating_setpoint";
const SHELLY_STATUS: &str = "shellies/shellytrv-8CF681A1B2C3/status";
const SHELLY_INFO: &str = "shellies/shellytrv-8CF681A1B2C3/info";
const SHELLY_SET: &str = "shellies/shellytrv-8CF681A1B2C3/thermostat/0/command/target_t";
const WALL: &str = "thermostats/lab_thermostat/state";
const WALL_SET: &str = "thermostats/lab_thermostat/setpoint/set";

async fn start(room: &str) -> (Thermostats, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let thermostats = Thermostats::new(room);
    tokio::spawn(thermostats.clone().run("127.0.0.1".to_owned(), listener.local_addr().unwrap().port()));
    (thermostats, listener)
}

/// Accepts a connection and its subscriptions, which must come first, and returns the filters.
async fn accept(listener: &TcpListener) -> (Peer, Vec<String>) {
    let (mut peer, connect) = Peer::accept(listener, ConnectReturnCode::Success).await;
    assert!(connect.clean_session);
    let mut filters = Vec::new();
    while filters.len() < 3 {
        let Some(Packet::Subscribe(subscribe)) = peer.next().await else { panic!("no SUBSCRIBE") };
        assert_eq!(subscribe.filters[0].qos, QoS::AtLeastOnce);
        filters.push(subscribe.filters[0].path.clone());
        let granted = vec![SubscribeReasonCode::Success(QoS::AtLeastOnce)];
        peer.send(Packet::SubAck(SubAck::new(subscribe.pkid, granted))).await;
    }
    (peer, filters)
}

/// The next JSON payload on `topic`. Only announcements may be retained.
async fn read(peer: &mut Peer, topic: &str) -> Value {
    loop {
        let packet = timeout(Duration::from_secs(10), peer.next()).await.expect(topic).unwrap();
        if let Packet::Publish(publish) = packet
            && publish.topic == topic
        {
            assert_eq!(publish.retain, topic.ends_with("/devices") || topic.ends_with("/config"));
            return serde_json::from_slice(&publish.payload).unwrap();
        }
    }
}

/// Returns once the command is acknowledged.
async fn command(peer: &mut Peer, topic: &str, payload: &str) {
    let publish = Publish { pkid: 1, ..Publish::new(topic, QoS::AtLeastOnce, payload) };
    peer.send(Packet::Publish(publish)).await;
    while !matches!(peer.next().await.unwrap(), Packet::PubAck(_)) {}
}

#[tokio::test]
async fn subscribe_then_announce_then_keep_reporting() {
    let (_, listener) = start("lab").await;
    let (mut peer, filters) = accept(&listener).await;
    assert_eq!(filters, ["zigbee2mqtt/lab_valve/set/#", SHELLY_SET, WALL_SET]);

    let valve = &read(&mut peer, "zigbee2mqtt/bridge/devices").await[1];
    assert_eq!(valve["friendly_name"], "lab_valve");
    let setpoint = &valve["definition"]["exposes"][0]["features"][0];
    assert_eq!(json!([setpoint["value_min"], setpoint["value_max"]]), json!([5, 35]));
    let config = read(&mut peer, "homeassistant/climate/lab_thermostat/config").await;
    assert_eq!(config["temperature_command_topic"], WALL_SET);
    assert_eq!(config["temperature_state_topic"], WALL);

    for _ in 0..2 {
        assert_eq!(read(&mut peer, VALVE).await["occupied_heating_setpoint"], 21);
        assert_eq!(read(&mut peer, SHELLY_STATUS).await["target_t"]["value"], 20.5);
        assert_eq!(read(&mut peer, SHELLY_INFO).await["thermostats"][0]["target_t"]["value"], 20.5);
        assert_eq!(read(&mut peer, WALL).await["setpoint"], 70);
    }
}

#[tokio::test]
async fn obey_and_heat_only_above_the_rooms_temperature() {
    let (thermostats, listener) = start("lab").await;
    let (mut peer, _) = accept(&listener).await;
    read(&mut peer, WALL).await;
    let busy = r#" {"a":[1,{},[]],"b":"\"}é\\", "occupied_heating_setpoint" : 35 ,"c":null} "#;
    let (running, position) = ((VALVE, "/running_state"), (SHELLY_INFO, "/thermostats/0/pos"));
    for (model, topic, payload, setpoint, (report, pointer), expected) in [
        (Zigbee, VALVE_SET, r#"{"occupied_heating_setpoint":19}"#, 19.0, running, json!("idle")),
        (Zigbee, VALVE_SET, busy, 35.0, running, json!("heat")),
        (Zigbee, VALVE_SET_PROPERTY, "19.4", 19.5, running, json!("heat")),
        (Shelly, SHELLY_SET, "4", 4.0, position, json!(0.0)),
        (Shelly, SHELLY_SET, "19.5", 19.5, position, json!(12.5)),
        (Fahrenheit, WALL_SET, "66.0", 66.0, (WALL, "/action"), json!("idle")),
        (Fahrenheit, WALL_SET, "66.6", 67.0, (WALL, "/action"), json!("heating")),
    ] {
        command(&mut peer, topic, payload).await;
        let state = timeout(Duration::from_secs(2), read(&mut peer, report)).await.expect(payload);
        assert_eq!(state.pointer(pointer), Some(&expected), "{payload}");
        assert_eq!(thermostats.setpoint(model), setpoint, "{payload}");
    }
}

#[tokio::test]
async fn ignore_what_is_malformed_or_out_of_range() {
    let (thermostats, listener) = start("lab").await;
    let (mut peer, _) = accept(&listener).await;
    let deep = format!(r#"{{"a":{}"#, "[".repeat(20_000));
    for (topic, payload) in [
        (VALVE_SET, r#"{"occupied_heating_setpoint":35.5}"#),
        (VALVE_SET, r#"{"occupied_heating_setpoint":"23"}"#),
        (VALVE_SET, r#"{"occupied_heating_setpoint":23"#),
        (VALVE_SET, r#"{"occupied_heating_setpoint":23,}"#),
        (VALVE_SET, r#"{"occupied_heating_setpoint":23}}"#),
        (VALVE_SET, r#"{"a":{"occupied_heating_setpoint":23}}"#),
        (VALVE_SET, "23"),
        (VALVE_SET, &deep),
        (VALVE_SET_PROPERTY, "4.5"),
        (VALVE_SET_PROPERTY, "023"),
        ("zigbee2mqtt/lab_valve/set/local_temperature", "23"),
        (SHELLY_SET, "31.5"),
        (SHELLY_SET, "NaN"),
        (SHELLY_SET, ""),
        (WALL_SET, "21"),
        (WALL_SET, "91"),
        (WALL_SET, "72 °F"),
    ] {
        command(&mut peer, topic, payload).await;
        let setpoints = [Zigbee, Shelly, Fahrenheit].map(|model| thermostats.setpoint(model));
        assert_eq!(setpoints, [21.0, 20.5, 70.0], "{topic} {payload}");
    }
}

#[tokio::test]
async fn report_a_turn_at_once_or_on_reconnecting() {
    let (thermostats, listener) = start("lab").await;
    let (mut peer, _) = accept(&listener).await;
    read(&mut peer, WALL).await;
    thermostats.turn(Fahrenheit, 120.0);
    thermostats.turn(Fahrenheit, f64::NAN);
    assert_eq!(timeout(Duration::from_secs(2), read(&mut peer, WALL)).await.unwrap()["setpoint"], 90);

    drop(peer);
    Peer::accept(&listener, ConnectReturnCode::NotAuthorized).await;
    thermostats.turn(Zigbee, 17.5);
    let (mut peer, _) = accept(&listener).await;
    read(&mut peer, "zigbee2mqtt/bridge/devices").await;
    assert_eq!(read(&mut peer, VALVE).await["occupied_heating_setpoint"], 17.5);
    assert_eq!(read(&mut peer, WALL).await["setpoint"], 90);
}

#[tokio::test]
async fn any_room_makes_valid_topics_and_json() {
    let (_, listener) = start("a/#\"b").await;
    let (mut peer, _) = accept(&listener).await;
    assert_eq!(read(&mut peer, "zigbee2mqtt/bridge/devices").await[1]["friendly_name"], "a___b_valve");
}
