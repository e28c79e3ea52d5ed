//! One reading as Home Assistant's MQTT discovery describes it.

use serde_json::{Value, json};
use tildemq_plugin::introspection::{Field, Part};

use crate::diagnostics::text;

const CLASSES: &str = include_str!("classes.txt");
/// A meter's count may be a day's or a lifetime's, and this state class takes both.
const METERED: [&str; 6] = ["energy", "thermal_energy", "reactive_energy", "volume", "rain", "run_time"];
/// Words that tell what is held from what has passed a meter. The one nearest to the value decides.
const OF_A_METER: [&str; 7] = ["consumption", "meter", "total", "import", "export", "today", "flow"];
const OF_A_STORE: [&str; 4] = ["remaining", "stored", "capacity", "content"];
const OF_A_VESSEL: [&str; 6] = ["tank", "cistern", "reservoir", "silo", "barrel", "level"];
const MEDIA: [&str; 5] = ["gas", "water", "oil", "fuel", "air"];
const ABBREVIATIONS: [&str; 9] = ["co", "co2", "cop", "no2", "o3", "voc", "pm1", "pm2_5", "pm10"];
const ABOUT_THE_DEVICE: [&str; 6] = [
    "battery_level",
    "battery_health",
    "battery_voltage",
    "battery_low",
    "signal_strength",
    "signal_quality",
];

pub struct Description {
    /// The prefix of its `/config` and `/state` topics.
    pub stem: String,
    pub config: String,
}

/// The ids that a field's entity may have: the first release's, and one for where another device has taken that.
///
/// The first release went by topic and path alone, so the devices of a shared topic had one entity between them.
pub fn ids(topic: &str, part: Part<'_>, field: &Field<'_>) -> [String; 2] {
    let own = digest(&[part.first_source(), topic, &field.path, &format!("{:x}", part.ids())]);
    [digest(&[part.first_source(), topic, &field.first_path]), own]
}

pub fn stem(prefix: &str, field: &Field<'_>, id: &str) -> String {
    format!("{prefix}/{}/tildemq/{id}", if field.is_flag { "binary_sensor" } else { "sensor" })
}

/// What Home Assistant knows the device of a source by.
pub fn device_id(source: &str) -> String {
    format!("tildemq_{}", digest(&[source]))
}

/// `None` for a field that is not to be announced. `is_alone` says that no other field of the message has its quantity.
pub fn describe(
    prefix: &str,
    id: &str,
    part: Part<'_>,
    field: &Field<'_>,
    is_alone: bool,
) -> Option<Description> {
    let quantity =
        field.quantity.filter(|_| !field.is_echo && !part.is_known_to_home_assistant(&field.first_path))?;
    let (source, stem) = (part.source(), stem(prefix, field, id));
    let words = quantity.replace("2_5", "2.5").replace('_', " ");
    let capitals = if ABBREVIATIONS.contains(&quantity) { words.len() } else { 1 };
    let mut name: String = words
        .chars()
        .take(capitals)
        .flat_map(char::to_uppercase)
        .chain(words.chars().skip(capitals))
        .collect();
    if !is_alone || field.is_internal {
        name += &format!(" ({})", if field.path.is_empty() { field.name } else { &field.path });
    }
    let words = if METERED.contains(&quantity) { part.words(field) } else { Vec::new() };
    let (class, state_class) = classes(quantity, field.unit, &words);
    let mut config = json!({
        "name": name,
        "unique_id": format!("tildemq_{id}"),
        "state_topic": format!("{stem}/state"),
        "device_class": class,
        "unit_of_measurement": field.unit,
        "state_class": (!field.is_flag).then_some(state_class),
        "entity_category": (field.is_internal || ABOUT_THE_DEVICE.contains(&quantity)).then_some("diagnostic"),
        "device": {"identifiers": [device_id(source)], "name": part.name().unwrap_or(source)},
        "origin": {"name": "tildemq"},
    });
    if let Some(room) = part.place("room") {
        config["device"]["suggested_area"] = room.into();
    }
    config.as_object_mut()?.retain(|_, value| !value.is_null());
    Some(Description { stem, config: config.to_string() })
}

/// The device class and the state class. `words` are those of the field, the nearest first.
fn classes(quantity: &str, unit: Option<&str>, words: &[String]) -> (Option<&'static str>, &'static str) {
    let words = || words.iter().map(String::as_str);
    let says_stored =
        |word: &str| OF_A_STORE.contains(&word) || quantity == "volume" && OF_A_VESSEL.contains(&word);
    let is_stored = ["volume", "energy", "thermal_energy"].contains(&quantity)
        && words().find(|word| says_stored(word) || OF_A_METER.contains(word)).is_some_and(says_stored);
    let kind = if is_stored { Some("stored") } else { words().find(|word| MEDIA.contains(word)) };
    let class = text::entries(CLASSES).find_map(|(_, line)| {
        let mut columns = line.split_whitespace();
        let (own, class) = (columns.next()?, columns.next()?);
        let fits = own == quantity && columns.next() == unit;
        (fits && columns.next().is_none_or(|only| Some(only) == kind)).then_some(class)
    });
    let state_class = match quantity {
        "wind_direction" if unit == Some("°") => "measurement_angle",
        _ if METERED.contains(&quantity) && !is_stored && unit != Some("mm/h") => "total_increasing",
        _ => "measurement",
    };
    (class, state_class)
}

/// How Home Assistant is told that a value is unknown.
pub const UNKNOWN: &str = "None";

pub fn state(field: &Field<'_>) -> String {
    match (&field.value, field.truth) {
        (_, Some(truth)) => if truth { "ON" } else { "OFF" }.into(),
        // Home Assistant would show every digit of a conversion.
        (Value::Number(number), _) if number.is_f64() => {
            format!("{:.5}", number.as_f64().unwrap_or_default())
                .trim_end_matches('0')
                .trim_end_matches('.')
                .into()
        }
        (Value::Number(number), _) => number.to_string(),
        _ => UNKNOWN.into(),
    }
}

/// Home Assistant keeps an entity's history under this, so it must be the same in every release.
fn digest(parts: &[&str]) -> String {
    hex::encode(&ring::digest::digest(&ring::digest::SHA256, parts.join("\0").as_bytes()).as_ref()[..8])
}
