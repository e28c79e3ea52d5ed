//! `set` and `restore`, with the simulator's thermostats and with devices that the tests play.

use serde_json::{Value, json};
use tildemq_firmware_sim::ThermostatModel::{Fahrenheit, Shelly, Zigbee};
use tildemq_firmware_sim::Thermostats;

use crate::rig::Version::V5;
use crate::rig::*;

const ROOMS: &str = "Device,Room\nlab_valve,Lab\nshellytrv-8CF681A1B2C3,Lab\nlab_thermostat,Lab\nlab_window,Lab\nold_valve,Lab\nhall_window,Hall\n";
const TURN_DOWN: &str = "set = 'setpoint~'\nto = '8 °C'\nrestore = true";
const WINDOW: &str = "(window~ = open) while (heating~ = on) by room";
/// A thermostat that the tests play.
const PLC: &str =
    "[[matching.field]]\ntopic = 'plc/+'\npath = 'setpoint'\nunit = '°C'\ncommand = { topic = './write' }\n";

fn window(state: &str) -> String {
    json!({"window": state}).to_string()
}

async fn lab(rules: &str) -> (Site, Gateway, Thermostats) {
    let listener = format!("[[listener]]\naddress = '127.0.0.1:{}'", free_port());
    let site =
        Site::new(&format!("site.files = ['rooms.csv']\ncontrol.interval_seconds = 0\n{listener}\n{rules}"));
    site.write("rooms.csv", ROOMS);
    let (mut gateway, thermostats) = (site.start(), Thermostats::new("lab"));
    tokio::spawn(thermostats.clone().run("127.0.0.1".into(), gateway.port));
    let (web, trial) = (gateway.web(), json!({"set": "setpoint~", "to": "8 °C", "trial": true}));
    eventually(Some(3), || web.send("POST /api/set", &trial).json()["commands"].as_array().map(Vec::len))
        .await;
    (site, gateway, thermostats)
}

fn setpoints(thermostats: &Thermostats) -> [f64; 3] {
    [Zigbee, Shelly, Fahrenheit].map(|model| thermostats.setpoint(model))
}

/// Returns once the gateway has heard each of the thermostats report a setpoint of its own.
async fn heard(gateway: &mut Gateway, expected: [f64; 3]) {
    let (web, trial) = (gateway.web(), json!({"set": "setpoint~", "to": "8 °C", "trial": true}));
    let was = || {
        Vec::from_iter(
            web.send("POST /api/set", &trial).json()["commands"]
                .as_array()
                .unwrap()
                .iter()
                .map(|one| one["was"].as_f64()),
        )
    };
    eventually(true, || expected.iter().all(|value| was().contains(&Some(*value)))).await;
}

#[tokio::test]
async fn one_rule_turns_down_and_restores_three_makes_of_thermostat_across_a_sigkill() {
    let telling = "\n[[rule.action]]\non = 'both'\npublish = 'told'\npayload = '{{state}}'\nretain = true";
    let (site, mut gateway, thermostats) =
        lab(&rule("window", WINDOW, "", &format!("{TURN_DOWN}{telling}"))).await;
    let mut sensor = gateway.subscriber(V5, "sensor", "told").await;
    sensor.publish("hall_window", window("open")).await;
    sensor.publish("lab_window", window("open")).await;
    // The last goes no lower than 50 °F.
    heard(&mut gateway, [8.0, 8.0, 50.0]).await;
    eventually([8.0, 8.0, 50.0], || setpoints(&thermostats)).await;
    assert_eq!(sensor.texts().await, ["fired"], "the heating has stopped, by the rule's own command");
    drop(gateway);

    let mut gateway = site.start();
    let mut sensor = gateway.subscriber(V5, "sensor", "zigbee2mqtt/lab_valve").await;
    assert_eq!(sensor.next().await.json()["running_state"], "idle");
    assert_eq!(gateway.subscriber(V5, "late", "told").await.texts().await, ["fired"]);
    assert_eq!(setpoints(&thermostats), [8.0, 8.0, 50.0]);
    sensor.publish("lab_window", window("closed")).await;
    eventually([21.0, 20.5, 70.0], || setpoints(&thermostats)).await;
    gateway.measures("control_held_points", |points| points == 0).await;
    assert!(gateway.subscriber(V5, "retained", "+/+/set").await.received().await.is_empty());
}

#[tokio::test]
async fn a_persons_change_is_not_undone_and_a_deleted_rule_gives_its_points_back() {
    let (_site, mut gateway, thermostats) = lab("").await;
    let action = json!({"set": "setpoint~", "to": "8 °C", "restore": true});
    let mut window_rule =
        json!({"name": "window", "query": "window~ = open by room; on=change", "action": [action]});
    let mut sensor = gateway.client(V5, "sensor").await;
    sensor.publish("zigbee2mqtt/old_valve", r#"{"occupied_heating_setpoint": 20}"#).await;
    sensor.publish("lab_window", window("open")).await;

    let trial = gateway.web().send("POST /api/rules/trial", &window_rule).json();
    let payloads = |list: &Value| {
        Vec::from_iter(list["commands"].as_array().unwrap().iter().map(|one| one["payload"].clone()))
    };
    assert_eq!(payloads(&trial["control"]), ["50", "8", r#"{"occupied_heating_setpoint":8}"#]);
    assert_eq!(payloads(&trial["latest"][0]["actions"][0]), payloads(&trial["control"]));
    let skipped = &trial["control"]["skipped"][0];
    assert_eq!(
        [&skipped["device"], &skipped["reason"]],
        ["zigbee2mqtt/old_valve", "no command is known for it"]
    );
    assert_eq!(gateway.metric("control_commands_total"), 0);

    gateway.web().change("POST /api/rules", &window_rule);
    heard(&mut gateway, [8.0, 8.0, 50.0]).await;
    gateway.logged("nothing was sent to zigbee2mqtt/old_valve");
    thermostats.turn(Shelly, 23.0);
    gateway.measures("control_held_points", |points| points == 2).await;
    window_rule["name"] = "renamed".into();
    gateway.web().change("PUT /api/rules?name=window", &window_rule);
    assert_eq!(gateway.metric("control_held_points"), 2);
    gateway.web().change("DELETE /api/rules?name=renamed", "");
    eventually([21.0, 23.0, 70.0], || setpoints(&thermostats)).await;
}

#[tokio::test]
async fn a_command_expires_and_one_with_no_effect_is_an_alarm_until_the_device_obeys() {
    let receiver = Receiver::start();
    let channel =
        format!("[[channel]]\nname = 'chat'\nkind = 'slack'\nurl = '{}'\ngather_seconds = 0\n", receiver.url);
    let control = "[control]\nconfirm_seconds = 2\ninterval_seconds = 0\nnotify = 'chat'\n";
    let mut gateway = Gateway::with_config(&format!(
        "{control}{channel}{PLC}{}",
        rule("window", "window~ = open; on=change", "", TURN_DOWN)
    ));
    let mut device = gateway.subscriber(V5, "plc", "plc/a/write").await;
    device.publish("plc/a", r#"{"setpoint": 21, "window": "open"}"#).await;
    let command = device.next().await;
    assert_eq!((command.text(), command.retain), ("8".into(), false));
    assert!(command.properties.message_expiry_interval.is_some_and(|seconds| seconds <= 2));

    assert!(receiver.take().contains("plc/a was set to 8 °C at"));
    let alarm = gateway.web().get("alarms")["alarms"][0].take();
    assert_eq!([&alarm["severity"], &alarm["rule"], &alarm["state"]], ["high", "window", "unacknowledged"]);
    device.publish("plc/a", r#"{"setpoint": 8, "window": "open"}"#).await;
    assert!(receiver.take().contains("All clear. plc/a is at 8 °C"));
}

#[tokio::test]
async fn the_api_sets_points_within_the_callers_rights() {
    let access = "[[access]]\nuser = 'plc'\nread = ['#']\nwrite = ['#']\n[[access]]\nuser = 'ann'\nread = ['plc/a', 'plc/b']\nwrite = ['plc/a/#']\n";
    let site = Site::with_users(&format!("{access}{PLC}"), &["plc", "ann"]);
    let mut gateway = site.start();
    let (mut device, ann) =
        (gateway.login(Login::new(V5, "plc").user("plc", "plc")).await, gateway.web().user("ann"));
    device.subscribe("plc/+/write").await;
    for name in ["a", "b", "c"] {
        device.publish(&format!("plc/{name}"), r#"{"setpoint": 21}"#).await;
    }
    for (topics, to, status) in
        [("plc/b", "18 °C", 403), ("plc/c", "18 °C", 404), ("#", "18", 400), ("#", "64.4 °F", 200)]
    {
        let answer = ann.send("POST /api/set", json!({"set": "setpoint~", "to": to, "topics": topics}));
        assert!(answer.status == status && !answer.body.contains("plc/c"), "{answer:?}");
    }
    let command = device.next().await;
    assert_eq!((&*command.topic, command.text()), ("plc/a/write", "18".into()));
    device.has_nothing().await;
}

#[tokio::test]
async fn what_a_person_has_set_shortly_before_a_crash_is_what_is_restored() {
    let window_rule = rule("window", "window~ = open by *; on=change", "", TURN_DOWN);
    let site = Site::new(&format!("history.days = 0\ncontrol.interval_seconds = 0\n{PLC}{window_rule}"));
    for setpoint in [21, 18] {
        let (gateway, report) = (site.start(), json!({"setpoint": setpoint}).to_string());
        gateway.client(V5, "plc").await.publish("plc/a", report.clone()).await;
        let has_report = |file: &str| {
            String::from_utf8_lossy(&std::fs::read(site.path(file)).unwrap_or_default()).contains(&report)
        };
        eventually(true, || ["data/tildemq.journal", "data/tildemq.db-wal"].into_iter().any(has_report))
            .await;
    }
    let gateway = site.start();
    let mut plc = gateway.subscriber(V5, "plc", "plc/a/write").await;
    plc.publish("w", window("open")).await;
    assert_eq!(plc.next().await.text(), "8");
    plc.publish("plc/a", r#"{"setpoint": 8}"#).await;
    plc.publish("w", window("closed")).await;
    assert_eq!(plc.next().await.text(), "18");
}
