//! Zigbee2MQTT's `bridge/devices`: what each device exposes.

use serde::Deserialize;
use serde_json::Value;

use super::{About, Announced, AnnouncedCommand, Hint, MAX_HINTS_AN_ANNOUNCEMENT, MAX_TEXT_BYTES};
use crate::lexicon::{Command, VALUE};

/// The bit of `access` for a property that can be set.
const SETTABLE: u8 = 0b010;

#[derive(Deserialize)]
struct Device {
    friendly_name: Option<String>,
    definition: Option<Definition>,
}

#[derive(Deserialize)]
struct Definition {
    #[serde(default)]
    exposes: Vec<Exposed>,
}

#[derive(Deserialize)]
struct Exposed {
    property: Option<Box<str>>,
    unit: Option<Box<str>>,
    access: Option<u8>,
    #[serde(default)]
    features: Box<[Exposed]>,
    // These are read loosely, so that an odd one costs only its command.
    r#type: Option<Box<Value>>,
    name: Option<Box<Value>>,
    category: Option<Box<Value>>,
    value_min: Option<Box<Value>>,
    value_max: Option<Box<Value>>,
    value_step: Option<Box<Value>>,
    value_on: Option<Box<Value>>,
    value_off: Option<Box<Value>>,
}

fn text(value: &Option<Box<Value>>) -> &str {
    value.as_deref().and_then(Value::as_str).unwrap_or_default()
}

impl Exposed {
    /// `group` is the type of what it is a feature of. Locks and a device's own settings are left alone.
    fn command(&self, topic: &str, group: &str) -> Option<AnnouncedCommand> {
        let property = self.property.as_deref().filter(|_| self.category.is_none())?;
        let (name, is_binary) = (text(&self.name), text(&self.r#type) == "binary");
        let is_setpoint = group == "climate" && name.ends_with("_setpoint");
        let kind = match (group, name) {
            _ if !is_binary && text(&self.r#type) != "numeric" => return None,
            // A thermostat's `window_detection` is exposed as a switch too.
            ("switch", _) if !property.starts_with("state") => None,
            ("switch" | "light" | "fan", "state") | ("cover", "position") => Some(group.into()),
            _ if is_setpoint || group.is_empty() => None,
            _ => return None,
        };
        let number = |value: &Option<Box<Value>>| value.as_deref()?.as_f64();
        let json = |value: &Option<Box<Value>>| value.as_ref().map(ToString::to_string);
        let command = Command {
            topic: format!("{topic}/set"),
            payload: Some(format!("{{{}:{VALUE}}}", Value::from(property))),
            unit: None,
            min: number(&self.value_min),
            max: number(&self.value_max),
            step: number(&self.value_step),
            on: json(&self.value_on),
            off: json(&self.value_off),
            kind,
        };
        let is_main = is_setpoint && !name.starts_with("unoccupied");
        (is_binary == command.on.is_some()).then(|| AnnouncedCommand {
            command,
            is_main,
            ..AnnouncedCommand::default()
        })
    }
}

pub fn read(base: &str, text: &str) -> Option<Vec<Announced>> {
    let mut announced = Vec::new();
    for device in serde_json::from_str::<Vec<Device>>(text).ok()? {
        if let (Some(name), Some(definition)) =
            (device.friendly_name.filter(|name| name.len() <= MAX_TEXT_BYTES), device.definition)
        {
            let first = announced.len();
            add(&format!("{base}/{name}"), ("", ""), &definition.exposes, &mut announced);
            if let Some(first) = announced.get_mut(first) {
                first.about = About::FieldOf(super::Device { name: Some(name), ..Default::default() }.into());
            }
        }
    }
    Some(announced)
}

/// A composite's features lie under its property. Those of a light or a thermostat, which have none, lie at the top.
fn add(topic: &str, (above, group): (&str, &str), exposes: &[Exposed], announced: &mut Vec<Announced>) {
    for exposed in exposes {
        let path =
            [above, exposed.property.as_deref().unwrap_or_default()].join(".").trim_matches('.').to_string();
        if path.len() > MAX_TEXT_BYTES || announced.len() >= MAX_HINTS_AN_ANNOUNCEMENT {
            continue;
        }
        add(topic, (&path, text(&exposed.r#type)), &exposed.features, announced);
        let is_settable = exposed.access.is_some_and(|access| access & SETTABLE != 0);
        if exposed.features.is_empty() && !path.is_empty() && (is_settable || exposed.unit.is_some()) {
            let hint =
                Hint { unit: exposed.unit.as_deref().map(String::from), is_settable, ..Hint::default() };
            let command = exposed.command(topic, group).filter(|_| is_settable && above.is_empty());
            announced.push(Announced {
                control: command.map(Into::into),
                ..Announced::field(topic.into(), Some(path), hint)
            });
        }
    }
}
