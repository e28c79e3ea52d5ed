//! From a term and a value to each device's command, and rules that are not cleared by their own.

use std::time::Duration;

use serde_json::{Value, json};
use tildemq_plugin::control::{Scope, Search};
use tildemq_plugin::{Engine, Message, QueryId};

use crate::rig::{arrival, engine};

type Messages<'a> = &'a [(&'a str, &'a str)];

/// Each command as its topic and payload, or why there is none.
fn sent(config: &str, messages: Messages<'_>, set: &str, to: &str) -> Vec<String> {
    sent_as(config, messages, (set, to), &|_| true)
}

fn sent_as(
    config: &str,
    messages: Messages<'_>,
    (set, to): (&str, &str),
    may_write: &dyn Fn(&str) -> bool,
) -> Vec<String> {
    let mut engine = engine(config).unwrap();
    let messages: Vec<_> =
        messages.iter().map(|(topic, payload)| Message::new(topic, payload.as_bytes(), arrival())).collect();
    messages.iter().for_each(|message| drop(engine.publish_as(message, may_write)));
    commands(&mut engine, &messages, set, to)
}

fn commands(engine: &mut Engine, messages: &[Message<'_>], set: &str, to: &str) -> Vec<String> {
    let goal = engine.read_goal(set, to).unwrap();
    let mut search = Search::new(engine, &goal, Scope::All).unwrap();
    messages.iter().for_each(|message| search.add(engine, message));
    let targets = search.finish(engine).into_iter();
    let spelt = targets.map(|target| match target.outcome {
        Ok((point, value, _)) => {
            format!("{} {} (was {})", point.encoding.topic, point.payload(value), json!(point.value))
        }
        Err(reason) => reason,
    });
    spelt.collect()
}

fn zigbee(devices: &[(&str, Value)]) -> String {
    let device =
        |(name, exposes): &(&str, Value)| json!({"friendly_name": name, "definition": {"exposes": exposes}});
    Value::from_iter(devices.iter().map(device)).to_string()
}

fn degrees(name: &str) -> Value {
    json!({"type": "numeric", "name": name, "property": name, "access": 7, "unit": "°C", "value_min": 5, "value_max": 30, "value_step": 0.5})
}

fn on_off(kind: &str, property: &str) -> Value {
    json!({"type": kind, "features": [{"type": "binary", "name": "state", "property": property, "access": 7, "value_on": "ON", "value_off": "OFF"}]})
}

#[test]
fn zigbee2mqtt_is_told_what_it_exposes_and_nothing_is_guessed() {
    let devices = zigbee(&[
        (
            "trv",
            json!([{"type": "climate", "features": [degrees("occupied_heating_setpoint")]}, degrees("eco_temperature")]),
        ),
        ("lamp", json!([on_off("light", "state")])),
        ("cellar pump plug", json!([on_off("switch", "state")])),
        ("pump room socket", json!([on_off("switch", "state")])),
        ("door", json!([on_off("lock", "state")])),
        (
            "blind",
            json!([{"type": "cover", "features": [{"type": "numeric", "name": "position", "property": "position", "access": 7, "value_min": 0, "value_max": 100}]}]),
        ),
    ]);
    let states = [
        (
            "zigbee2mqtt/trv",
            r#"{"occupied_heating_setpoint": 21, "eco_temperature": 16, "local_temperature": 19}"#,
        ),
        ("zigbee2mqtt/lamp", r#"{"state": "ON", "brightness": 40}"#),
        ("zigbee2mqtt/cellar pump plug", r#"{"state": "OFF"}"#),
        ("zigbee2mqtt/pump room socket", r#"{"state": "OFF"}"#),
        ("zigbee2mqtt/door", r#"{"state": "ON"}"#),
        ("zigbee2mqtt/blind", r#"{"position": 30}"#),
    ];
    let all = [&[("zigbee2mqtt/bridge/devices", &*devices)][..], &states].concat();
    let trv = |payload: &str, was: f64| vec![format!("zigbee2mqtt/trv/set {{{payload}}} (was {was:?})")];
    for (set, to, expected) in [
        ("setpoint~", "8.2 °C", trv(r#""occupied_heating_setpoint":8"#, 21.0)),
        ("setpoint~", "68 °F", trv(r#""occupied_heating_setpoint":20"#, 21.0)),
        ("setpoint~", "-40 °C", trv(r#""occupied_heating_setpoint":5"#, 21.0)),
        ("eco temperature~", "15 °C", trv(r#""eco_temperature":15"#, 16.0)),
        ("light~", "off", vec![r#"zigbee2mqtt/lamp/set {"state":"OFF"} (was 1.0)"#.into()]),
        ("pump~", "on", vec![r#"zigbee2mqtt/cellar pump plug/set {"state":"ON"} (was 0.0)"#.into()]),
        ("blind~", "closed", vec![r#"zigbee2mqtt/blind/set {"position":0} (was 30.0)"#.into()]),
        ("position~", "55 %", vec![r#"zigbee2mqtt/blind/set {"position":55} (was 30.0)"#.into()]),
        ("temperature~", "8 °C", vec!["no command is known for it".into()]),
    ] {
        assert_eq!(sent("", &all, set, to), expected, "{set} to {to}");
    }
    assert!(sent("", &all, "state", "off").iter().all(|line| !line.contains("door")));
    assert_eq!(sent("", &all, "switch~", "off").len(), 2);
    assert_eq!(sent("", &states, "setpoint~", "8 °C"), ["no command is known for it"]);
}

#[test]
fn a_thermostat_that_heats_and_cools_is_set_only_when_the_term_says_which() {
    let features = ["occupied_heating_setpoint", "occupied_cooling_setpoint"].map(degrees);
    let devices = zigbee(&[("unit", json!([{"type": "climate", "features": features}]))]);
    let all = [
        ("zigbee2mqtt/bridge/devices", &*devices),
        ("zigbee2mqtt/unit", r#"{"occupied_heating_setpoint": 20, "occupied_cooling_setpoint": 25}"#),
    ];
    assert!(matches!(&sent("", &all, "setpoint~", "8 °C")[..], [only] if only.contains("say which")));
    assert_eq!(
        sent("", &all, "heating setpoint~", "8 °C"),
        [r#"zigbee2mqtt/unit/set {"occupied_heating_setpoint":8} (was 20.0)"#]
    );
}

#[test]
fn home_assistants_entities_are_told_in_their_own_units_and_templates() {
    let climate = json!({"temp_cmd_t": "~/cmd", "temp_stat_t": "~/sp", "~": "t"});
    let with = |more: Value| {
        Value::from_iter(
            climate
                .as_object()
                .into_iter()
                .chain(more.as_object())
                .flatten()
                .map(|(key, value)| (key.clone(), value.clone())),
        )
    };
    let position = json!({"set_pos_t": "t/cmd", "pos_t": "t/sp", "pos_open": 0, "pos_clsd": 255});
    for (component, config, state, set, to, expected) in [
        ("climate", with(json!({"temp_unit": "F"})), "70", "setpoint~", "8 °C", "t/cmd 46 (was 70.0)"),
        (
            "climate",
            with(json!({"temp_unit": "F", "min_temp": "50"})),
            "70",
            "setpoint~",
            "8 °C",
            "t/cmd 50 (was 70.0)",
        ),
        (
            "climate",
            with(json!({})),
            "21",
            "setpoint~",
            "8 °C",
            "its unit is only guessed; state it in a correction",
        ),
        (
            "climate",
            with(
                json!({"temp_unit": "C", "temp_step": 0.5, "temp_stat_tpl": "{{ value | int / 10 }}", "temp_cmd_tpl": r#"{"sp": {{ (value * 10) | int }}}"#}),
            ),
            "215",
            "setpoint~",
            "8.4 °C",
            r#"t/cmd {"sp": 85} (was 21.5)"#,
        ),
        (
            "climate",
            with(json!({"temp_unit": "C", "temp_cmd_tpl": "{{ '%04x' % value }}"})),
            "21",
            "setpoint~",
            "8 °C",
            "its command template is not understood",
        ),
        (
            "water_heater",
            with(json!({"temp_unit": "C"})),
            "55",
            "setpoint~",
            "8 °C",
            "it is for `water`, which the term must then name",
        ),
        ("cover", position, "51", "blind~", "20 %", "t/cmd 204 (was 80.0)"),
        (
            "switch",
            json!({"cmd_t": "t/cmd", "stat_t": "t/sp", "pl_on": "go", "pl_off": "halt", "stat_on": "1", "stat_off": "0"}),
            "1",
            "relay~",
            "off",
            "t/cmd halt (was 1.0)",
        ),
        (
            "light",
            json!({"cmd_t": "t/cmd", "stat_t": "t/sp", "schema": "json"}),
            r#"{"state": "OFF"}"#,
            "light~",
            "on",
            r#"t/cmd {"state":"ON"} (was 0.0)"#,
        ),
        (
            "valve",
            json!({"cmd_t": "t/cmd", "stat_t": "t/sp"}),
            "open",
            "valve~",
            "closed",
            "t/cmd CLOSE (was 1.0)",
        ),
    ] {
        let (topic, config) = (format!("homeassistant/{component}/x/config"), config.to_string());
        assert_eq!(sent("", &[(&topic, &config), ("t/sp", state)], set, to), [expected], "{config}");
    }
}

#[test]
fn a_confined_announcer_cannot_have_commands_sent_where_it_may_not_write() {
    for (command, expected) in [
        ("door/unlock", "its announcer may not write its command topic"),
        ("own/state/set", "own/state/set OFF (was 1.0)"),
    ] {
        let config = json!({"cmd_t": command, "stat_t": "own/state"}).to_string();
        let all = [("own/switch/x/config", &*config), ("own/state", "ON")];
        assert_eq!(sent_as("", &all, ("switch~", "off"), &|topic| topic.starts_with("own/")), [expected]);
    }
}

#[test]
fn homie_properties_are_set_within_their_format() {
    let version_4 = [
        ("homie/hall/stat/setpoint/$settable", "true"),
        ("homie/hall/stat/setpoint/$datatype", "integer"),
        ("homie/hall/stat/setpoint/$format", "10:28"),
        ("homie/hall/stat/setpoint/$unit", "°C"),
        ("homie/hall/stat/setpoint", "21"),
    ];
    assert_eq!(sent("", &version_4, "setpoint~", "17.6 °C"), ["homie/hall/stat/setpoint/set 18 (was 21.0)"]);
    assert_eq!(sent("", &version_4[1..], "setpoint~", "17.6 °C"), ["no command is known for it"]);
    let properties = json!({
        "setpoint": {"datatype": "float", "settable": true, "unit": "°C", "format": "5:30:2"},
        "light": {"datatype": "boolean", "settable": true},
    });
    let description = json!({"nodes": {"n": {"properties": properties}}}).to_string();
    let version_5 = [
        ("homie/5/hall/$description", &*description),
        ("homie/5/hall/n/setpoint", "21"),
        ("homie/5/hall/n/light", "true"),
    ];
    assert_eq!(sent("", &version_5, "setpoint~", "99 °C"), ["homie/5/hall/n/setpoint/set 29 (was 21.0)"]);
    assert_eq!(sent("", &version_5, "light~", "off"), ["homie/5/hall/n/light/set false (was 1.0)"]);
}

#[test]
fn shelly_and_tasmota_are_known_by_their_topics_and_each_point_is_told_once() {
    let trv = [
        ("shellies/shellytrv-A1/status", r#"{"target_t": {"value": 20, "units": "C"}}"#),
        ("shellies/shellytrv-A1/info", r#"{"thermostats": [{"target_t": {"value": 21, "units": "C"}}]}"#),
    ];
    let gen_2 = r#"{"src": "plus-1", "dst": "x", "method": "NotifyStatus", "params": {"ts": 1, "switch:1": {"id": 1, "output": true}}}"#;
    let all: [(Messages<'_>, _, _, _); 7] = [
        (&trv, "setpoint~", "8 °C", "shellies/shellytrv-A1/thermostat/0/command/target_t 8 (was 21.0)"),
        (
            &[("shellies/shelly1-A1/relay/0", "on")],
            "relay~",
            "off",
            "shellies/shelly1-A1/relay/0/command off (was 1.0)",
        ),
        (&[("plus-1/events/rpc", gen_2)], "switch~", "off", "plus-1/command/switch:1 off (was 1.0)"),
        (
            &[("plus-2/status/cover:0", r#"{"id": 0, "current_pos": 40}"#)],
            "blind~",
            "open",
            "plus-2/command/cover:0 pos,100 (was 40.0)",
        ),
        (
            &[("plus-3/status/thermostat:0", r#"{"id": 0, "target_C": 21, "current_C": 19}"#)],
            "setpoint~",
            "8 °C",
            r#"plus-3/rpc {"id":1,"src":"tildemq","method":"Thermostat.SetConfig","params":{"config":{"id":0,"target_C":8}}} (was 21.0)"#,
        ),
        (
            &[("stat/heater/POWER", "ON"), ("stat/heater/RESULT", r#"{"POWER": "OFF"}"#)],
            "heater~",
            "on",
            "cmnd/heater/POWER ON (was 0.0)",
        ),
        (&[("a/b/tele/STATE", r#"{"POWER2": "ON"}"#)], "plug~", "off", "a/b/cmnd/POWER2 OFF (was 1.0)"),
    ];
    for (messages, set, to, expected) in all {
        assert_eq!(sent("", messages, set, to), [expected]);
        assert!(sent("profiles = false", messages, set, to).iter().all(|line| !line.contains("(was")));
    }
}

#[test]
fn an_override_or_a_profile_says_how_any_other_is_set() {
    let config = "[[field]]\ntopic = 'plc/+'\npath = 'sp'\nquantity = 'temperature_setpoint'\nunit = '°C'\nscale = 0.1\n\
                  command = { topic = './write', payload = 'sp={{value}}', min = 100, max = 300, step = 5 }";
    let messages = [("plc/a", r#"{"sp": 215, "floor": 1}"#), ("plc/b", r#"{"sp": 190, "floor": 2}"#)];
    assert_eq!(sent(config, &messages, "setpoint~, floor = 2", "17.3 °C"), ["plc/b/write sp=175 (was 19.0)"]);
    assert_eq!(sent(config, &messages[..1], "setpoint~", "8 °C"), ["plc/a/write sp=100 (was 21.5)"]);
    assert!(
        engine("[[field]]\npath = 'x'\ncommand = { topic = 'a/#' }")
            .is_err_and(|error| error.contains("no topic"))
    );

    let profile = "base = 'acme/+'\n[fields]\nw = 'temperature_setpoint °F'\n[commands]\nw = { topic = '../in/{{-1}}', step = 1 }";
    let settings = tildemq_plugin::Settings::default().with_profile("acme", profile);
    let mut engine = Engine::new(&settings, tildemq_plugin::Table::builtin()).unwrap();
    assert_eq!(
        commands(&mut engine, &[Message::new("acme/7/w", b"70", arrival())], "setpoint~", "20 °C"),
        ["acme/7/in/w 68 (was 70.0)"]
    );
}

#[test]
fn a_goal_that_cannot_be_meant_is_refused() {
    let engine = engine("").unwrap();
    for (set, to, cause) in [
        ("setpoint~", "8", "needs its unit"),
        ("setpoint~", "off", "a temperature"),
        ("setpoint~", "+2 °C", "not a change"),
        ("temperature~", "8 kW", "does not fit"),
        ("setpoint~", "warm", "`to` is a number"),
        ("light~", "on, x = 1", "`to` is a number"),
        ("*", "on", "one term"),
        ("setpoint~ > 3", "8 °C", "one term"),
        ("setpoint~, a = 1 for 5 min", "8 °C", "takes no"),
    ] {
        let error = engine.read_goal(set, to).err().unwrap_or_default();
        assert!(error.contains(cause), "{set} to {to}: {error}");
    }
}

struct Room {
    engine: Engine,
    query: QueryId,
    seconds: u64,
}

impl Room {
    fn new(query: &str) -> Room {
        let mut engine = engine("").unwrap();
        Room { query: engine.subscribe(query).unwrap(), engine, seconds: 0 }
    }

    fn states(&mut self) -> String {
        self.engine
            .take_occurrences()
            .iter()
            .map(|one| one.delivery.situation_state().unwrap().as_str())
            .collect()
    }

    fn hear(&mut self, topic: &str, payload: &str) -> String {
        self.seconds += 600;
        let time = Duration::from_secs(self.seconds);
        self.engine
            .publish(&Message::new(topic, payload.as_bytes(), arrival() + time).with_steady_time(time));
        self.states()
    }

    fn hold(&mut self, is_undone: bool) {
        self.engine.hold(self.query, "*", Vec::new(), is_undone);
    }

    fn release(&mut self) -> String {
        self.engine.release(self.query, "*");
        self.states()
    }
}

#[test]
fn a_held_group_clears_by_its_cause_and_not_by_the_effect_of_its_command() {
    let [heating, idle] =
        ["heat", "idle"].map(|state| format!(r#"{{"running_state": "{state}", "local_temperature": 19}}"#));
    for query in
        ["(window~ = open) while (heating~ = on) by *", "(window~ = open) while (running_state = heat) by *"]
    {
        let mut room = Room::new(query);
        assert_eq!(room.hear("trv", &heating) + &room.hear("w", r#"{"window": "open"}"#), "fired");
        room.hold(false);
        // For longer than it takes a point to go stale.
        assert!((0..300).all(|_| room.hear("trv", &idle).is_empty()), "{query}");
        assert_eq!(room.hear("w", r#"{"window": "closed"}"#) + &room.release(), "cleared");
        assert_eq!(room.hear("w", r#"{"window": "open"}"#), "", "the heating is known to be off");
    }
}

#[test]
fn a_rule_that_is_only_about_its_effect_is_held_if_clearing_would_undo_the_command() {
    for (query, is_undone, expected) in [
        ("power~ > 2 kW by *; on=change", true, ["", "cleared"]),
        ("sum(power~) > 2 kW", true, ["", "cleared"]),
        ("power~ > 2 kW by *; on=change", false, ["cleared", ""]),
        ("power~ > 2 kW by *; clear=1 kW", true, ["cleared", ""]),
    ] {
        let mut room = Room::new(query);
        assert_eq!(room.hear("plug", r#"{"power_w": 2500}"#), "fired");
        room.hold(is_undone);
        assert_eq!([room.hear("plug", r#"{"power_w": 0}"#), room.release()], expected, "{query}");
    }
}

#[test]
fn a_plug_that_is_switched_off_does_not_clear_its_own_rule_at_a_threshold() {
    let mut room = Room::new("power~ > 2 kW by *; clear=1 kW");
    assert_eq!(room.hear("plug", r#"{"power_w": 2500}"#), "fired");
    room.engine.hold(room.query, "*", vec![("plug".into(), 0)], true);
    assert_eq!([room.hear("plug", r#"{"power_w": 0}"#), room.release()], ["", "cleared"]);
}

#[test]
fn what_only_looks_like_a_rooms_setpoint_a_blind_or_a_plug_must_be_named() {
    let freezer =
        json!({"stat_t": "freezer/setpoint", "cmd_t": "x/cmd", "unit_of_meas": "°C", "min": -30, "max": 10});
    let cooler =
        json!({"temp_stat_t": "x/sp", "temp_cmd_t": "x/cmd", "temp_unit": "C", "modes": ["off", "cool"]});
    let range = json!({"temp_lo_stat_t": "x/target_temperature_low/state", "temp_lo_cmd_t": "x/cmd", "temp_unit": "C"});
    let fridge =
        json!({"stat_t": "fridge/setpoint", "cmd_t": "x/cmd", "unit_of_meas": "°C", "min": -50, "max": 50});
    let by_name = json!({"pos_t": "garage_door/position", "set_pos_t": "x/cmd"});
    let garage = json!({"pos_t": "x/position", "set_pos_t": "x/cmd", "dev_cla": "garage"});
    for (component, config, state, to, refused, named) in [
        ("number", freezer, ("freezer/setpoint", "-20"), "8 °C", "setpoint~", "freezer setpoint~"),
        ("number", fridge, ("fridge/setpoint", "4"), "8 °C", "setpoint~", "fridge setpoint~"),
        ("cover", by_name, ("garage_door/position", "0"), "open", "blind~", "garage door~"),
        ("climate", cooler, ("x/sp", "24"), "8 °C", "heating setpoint~", "cooling setpoint~"),
        (
            "climate",
            range,
            ("x/target_temperature_low/state", "20"),
            "8 °C",
            "cooling setpoint~",
            "heating setpoint~",
        ),
        ("cover", garage, ("x/position", "0"), "open", "blind~", "garage door~"),
    ] {
        let (topic, config) = (format!("homeassistant/{component}/x/config"), config.to_string());
        let is_sent = |set| sent("", &[(&topic, &config), state], set, to).concat().contains("x/cmd");
        assert_eq!([refused, named].map(is_sent), [false, true], "{named}");
    }

    let devices = zigbee(&[
        ("cooler", json!([{"type": "climate", "features": [degrees("occupied_cooling_setpoint")]}])),
        ("trv", json!([on_off("switch", "window_detection")])),
    ]);
    let all = [
        ("zigbee2mqtt/bridge/devices", &*devices),
        ("zigbee2mqtt/cooler", r#"{"occupied_cooling_setpoint": 25}"#),
        ("zigbee2mqtt/trv", r#"{"window_detection": "ON"}"#),
        ("tele/blind/STATE", r#"{"POWER1": "OFF"}"#),
        ("tele/blind/SENSOR", r#"{"Shutter1": {"Position": 40}}"#),
    ];
    assert_eq!(sent("", &all, "setpoint~", "8 °C"), ["it is for `cooling`, which the term must then name"]);
    assert_eq!(sent("", &all, "plug~", "on"), ["its relays may drive a motor"]);
}
