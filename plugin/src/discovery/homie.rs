//! Homie's attributes (versions 3 and 4) and description (version 5), and units on plain sibling topics.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::commands::Control;
use super::{Announced, AnnouncedCommand, Hint};
use crate::lexicon::Command;

/// What versions 3 and 4 say of how a property is set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Attribute {
    Settable,
    Datatype,
    Format,
}

impl Attribute {
    pub fn named(last: &str) -> Option<Attribute> {
        match last {
            "$settable" => Some(Attribute::Settable),
            "$datatype" => Some(Attribute::Datatype),
            "$format" => Some(Attribute::Format),
            _ => None,
        }
    }

    pub(super) fn read(self, property: &str, text: &str) -> Option<Announced> {
        let control = || Control::Attribute(self, text.into()).into();
        (self != Attribute::Settable || text == "true")
            .then(|| Announced::control(property.into(), String::new(), control()))
    }
}

/// For a property that is settable. A number's format is `[min]:[max][:step]`.
pub fn command(property: &str, datatype: &str, format: Option<&str>) -> Option<AnnouncedCommand> {
    let mut command = Command { topic: format!("{property}/set"), ..Command::default() };
    match datatype {
        "boolean" => (command.off, command.on) = (Some("false".into()), Some("true".into())),
        "integer" | "float" => {
            let mut numbers = format.unwrap_or_default().split(':').map(|number| number.trim().parse().ok());
            [command.min, command.max, command.step] = [(); 3].map(|()| numbers.next().flatten());
        }
        _ => return None,
    }
    Some(AnnouncedCommand { command, is_whole: datatype == "integer", ..AnnouncedCommand::default() })
}

/// Reads `above/last`, where `last` is `$unit`, `$name`, `unit` or `something_unit`.
pub fn attribute(above: &str, last: &str, text: &str) -> Option<Announced> {
    let text = Some(text.trim_matches('"').to_string());
    let of_property = |hint| Some(Announced::field(above.into(), Some(String::new()), hint));
    let topic = match last {
        "$name" => return of_property(Hint { name: text, ..Hint::default() }),
        "$unit" => return of_property(Hint { unit: text, ..Hint::default() }),
        "unit" | "units" | "Unit" | "Units" | "unit_of_measurement" => above.to_string(),
        _ => format!(
            "{above}/{}",
            ["_unit", "-unit", "Unit", "_units"].iter().find_map(|suffix| last.strip_suffix(suffix))?
        ),
    };
    Some(Announced::field(topic, None, Hint { unit: text, ..Hint::default() }))
}

#[derive(Deserialize)]
struct Description {
    name: Option<String>,
    #[serde(default)]
    nodes: BTreeMap<String, Node>,
}

#[derive(Deserialize)]
struct Node {
    #[serde(default)]
    properties: BTreeMap<String, Value>,
}

/// It is read loosely, so that one faulty property costs only itself.
fn hint(property: &Value) -> Hint {
    let text = |key: &str| property[key].as_str();
    let is_boolean = text("datatype") == Some("boolean");
    let labels = text("format").filter(|_| is_boolean).and_then(|format| format.split_once(','));
    Hint {
        name: text("name").map(String::from),
        unit: text("unit").map(String::from),
        is_settable: property["settable"] == true && !is_boolean,
        labels: labels.map(|(of_false, of_true)| [of_false, of_true].map(|label| label.trim().into())),
        ..Hint::default()
    }
}

pub fn description(device: &str, text: &str) -> Option<Vec<Announced>> {
    let description: Description = serde_json::from_str(text).ok()?;
    let nodes = description.nodes.into_iter().filter(|(id, _)| id.len() <= super::MAX_TEXT_BYTES);
    let properties = nodes.flat_map(|(node, Node { properties })| {
        properties.into_iter().map(move |(id, property)| {
            let topic = format!("{device}/{node}/{id}");
            let datatype = property["datatype"].as_str().filter(|_| property["settable"] == true);
            let command =
                datatype.and_then(|datatype| command(&topic, datatype, property["format"].as_str()));
            Announced {
                control: command.map(Into::into),
                ..Announced::field(topic, Some(String::new()), hint(&property))
            }
        })
    });
    // As earlier versions give it, on the device's `$name`.
    let name = description.name.filter(|name| name.len() <= super::MAX_TEXT_BYTES);
    let name = name.map(|name| Hint { name: Some(name), ..Hint::default() });
    let name = name.map(|hint| Announced::field(device.into(), Some(String::new()), hint));
    Some(properties.take(super::MAX_HINTS_AN_ANNOUNCEMENT).chain(name).collect())
}
