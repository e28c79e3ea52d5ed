//! Reads the payloads back with ordinary parsers, and checks that the ground truth is what they state.

use std::collections::HashSet;

use serde_json::Value;
use tildemq_firmware_sim::{Building, DEFAULT_DEVICES, Publication, Week};

/// The payload's leaves by dotted path. A bare value is named by the end of its topic.
pub fn fields(publication: &Publication) -> Vec<(String, Value)> {
    let Publication { topic, payload, .. } = publication;
    let bare_name = topic.trim_end_matches("/state").rsplit('/').next().unwrap();
    let value = if topic.starts_with("nodes/") {
        ciborium::from_reader(&payload[..]).unwrap()
    } else if b"{[".contains(&payload[0]) {
        serde_json::from_slice(payload).unwrap_or_else(|error| panic!("{topic}: {error}"))
    } else {
        let text = str::from_utf8(payload).unwrap();
        return vec![(bare_name.to_owned(), text.parse::<f64>().map_or(text.into(), Value::from))];
    };
    let (mut leaves, mut open) = (Vec::new(), vec![(String::new(), value)]);
    while let Some((path, value)) = open.pop() {
        match value {
            Value::Object(map) => open.extend(map.into_iter().map(|(key, v)| (format!("{path}.{key}"), v))),
            Value::Array(items) => open.extend(items.into_iter().map(|v| (path.clone(), v))),
            leaf => leaves.push((path[1..].to_owned(), leaf)),
        }
    }
    leaves
}

/// Quantity, whether it is internal, and value.
type Reading = (&'static str, bool, f64);

fn read(topic: &str, path: &str, value: &Value, fahrenheit: bool, mains: bool) -> Option<Reading> {
    let x = match value {
        Value::Bool(flag) => f64::from(*flag),
        Value::Number(number) => number.as_f64()?,
        text if text == "open" || text == "ON" => 1.0,
        text if text == "close" || text == "OFF" => 0.0,
        _ => return None,
    };
    let from_fahrenheit = (x - 32.0) / 1.8;
    let degrees = if fahrenheit { from_fahrenheit } else { x };
    let relay = topic.contains("1pm-");
    let name = path.rsplit('.').next()?.to_lowercase();
    let (quantity, value) = match name.as_str() {
        _ if path == "ESP32.Temperature" => return Some(("temperature", true, x)),
        "device_temperature" => return Some(("temperature", true, x)),
        "temperature" | "tc" if relay => return Some(("temperature", true, x)),
        "temperature_f" => return Some(("temperature", true, from_fahrenheit)),
        "temperature" | "local_temperature" | "tc" | "temp" | "tempc_sht" | "tempc_ds" => {
            ("temperature", degrees)
        }
        "main_inlet_temp" | "main_outlet_temp" | "outside_temp" | "discharge_temp" => ("temperature", x),
        name if name.ends_with("_act_power") => ("power", x),
        "a_current" | "b_current" | "c_current" => ("current", x),
        "a_voltage" | "b_voltage" | "c_voltage" => ("voltage", x),
        "tempf" => ("temperature", from_fahrenheit),
        "dewpoint" => ("dew_point", degrees),
        "occupied_heating_setpoint" => ("temperature_setpoint", x),
        "pi_heating_demand" => ("valve_position", x),
        "humidity" | "rh" | "hum_sht" | "humiditypct" => ("humidity", x),
        "pressure" => ("pressure", x),
        "pressureinhg" => ("pressure", x * 33.86389),
        "co2" => ("co2", x),
        "pm2_5" => ("pm2_5", x),
        "illuminance" | "lux" | "light" => ("illuminance", x),
        "occupancy" | "presence" => ("occupancy", x),
        "peoplecount" => ("people_count", x),
        "contact" => ("contact", 1.0 - x),
        "sensor" => ("contact", x),
        "water_leak" => ("leak", x),
        "battery" | "percent" => ("battery_level", x),
        "battery_low" => ("battery_low", x),
        "v" | "batv" => ("battery_voltage", x),
        "voltage" if mains => ("voltage", x),
        "voltage" | "vdd" | "vbat_mv" => ("battery_voltage", x / 1000.0),
        "linkquality" => ("signal_quality", x),
        "rssi" | "rssi_dbm" => ("signal_strength", x),
        "power" | "apower" => ("power", x),
        "power_kw" => ("power", x * 1000.0),
        "apparentpower" => ("apparent_power", x),
        "reactivepower" => ("reactive_power", x),
        "factor" => ("power_factor", x),
        "current" => ("current", x),
        "energy" if relay => ("energy", x / 60_000.0),
        "total" if relay => ("energy", x / 1000.0),
        "total_m3" => ("volume", x),
        "energy_wh" => ("energy", x / 1000.0),
        "energy" | "total" | "today" | "yesterday" => ("energy", x),
        _ => return None,
    };
    Some((quantity, false, value))
}

/// Returns the topics that a discovery message puts in °F.
fn check_truth(publications: impl IntoIterator<Item = Publication>) -> HashSet<String> {
    let mut fahrenheit_topics = HashSet::new();
    for publication in publications {
        let (topic, fields) = (&publication.topic, fields(&publication));
        let field = |name: &str| fields.iter().find(|(path, _)| path == name).and_then(|(_, v)| v.as_str());
        if field("unit_of_meas") == Some("°F") {
            fahrenheit_topics.insert(field("stat_t").unwrap().to_owned());
        }
        let fahrenheit = field("TempUnit") == Some("F") || fahrenheit_topics.contains(topic);
        let mains = fields.iter().any(|(path, _)| path.to_lowercase().ends_with("current"));

        let mut stated: Vec<Reading> =
            fields.iter().filter_map(|(path, value)| read(topic, path, value, fahrenheit, mains)).collect();
        let mut truth: Vec<Reading> =
            publication.truth.iter().map(|t| (t.quantity, t.internal, t.value)).collect();
        stated.sort_by(|a, b| a.partial_cmp(b).unwrap());
        truth.sort_by(|a, b| a.partial_cmp(b).unwrap());
        let agree = |(a, b): (&Reading, &Reading)| (a.0, a.1) == (b.0, b.1) && (a.2 - b.2).abs() < 1e-9;
        assert!(
            stated.len() == truth.len() && stated.iter().zip(&truth).all(agree),
            "{topic} states {stated:?}, but its truth is {truth:?}"
        );
    }
    fahrenheit_topics
}

#[test]
fn the_truth_is_all_that_the_payloads_state_and_no_more() {
    let fahrenheit_topics = check_truth(Building::new(7, DEFAULT_DEVICES).take(20_000));
    assert_eq!(fahrenheit_topics.len(), 1);
}

#[test]
fn the_weeks_truth_is_what_its_payloads_state() {
    check_truth(Week::new(7).publications);
}
