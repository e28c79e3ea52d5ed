//! All that was understood of one message, with the reasons.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;

use super::{Entry, Withheld, to_json};
use crate::lexicon::NO_QUANTITY;
use crate::matcher::plainness;
use crate::resolve::{Reading, Resolved, UnitFrom, Value, Why};
use crate::site::{Graph, Mention};

#[derive(Serialize)]
struct Inspection<'a> {
    topic: &'a str,
    source: &'a str,
    device: &'a str,
    time: String,
    /// Where it is a will or an availability message.
    #[serde(skip_serializing_if = "Option::is_none")]
    online: Option<bool>,
    tags: BTreeSet<&'a String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    entities: Vec<Mention<'a>>,
    readings: Vec<Inspected<'a>>,
    remarks: Vec<String>,
}

#[derive(Serialize)]
struct Inspected<'a> {
    #[serde(flatten)]
    entry: Entry<'a>,
    device: &'a str,
    point: String,
    /// Where the message has parts, those of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<String>,
    /// What it is for, where its name, its topic or its equipment says so.
    #[serde(skip_serializing_if = "String::is_empty")]
    role: String,
    why: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    withheld: Option<Withheld>,
    /// The config that would state what was decided, to paste and correct.
    r#override: String,
}

/// `parts` are each with its time, the oldest first.
pub fn inspect(
    topic: &str,
    parts: &[(Resolved<'_>, Timestamp)],
    site: &Graph,
    mut remarks: Vec<String>,
) -> Vec<u8> {
    let (mut readings, mut entities) = (Vec::new(), Vec::new());
    for &(message, time) in parts {
        let Resolved { shape, document, whose, .. } = message;
        for reading in shape.listed_readings().map(|(_, reading)| reading) {
            let entry = Entry::new(reading, message, None, plainness(reading, message.lexicon));
            if let Value::Suspect(reason) = message.value(reading) {
                remarks.push(format!(
                    "`{}` {reason}",
                    if entry.path.is_empty() { &reading.names.own } else { &*entry.path }
                ));
            }
            let inspected = Inspected {
                entry,
                device: whose.device,
                point: message.point_name(reading),
                source: (parts.len() > 1).then_some(whose.source),
                time: (parts.len() > 1).then(|| time.to_string()),
                role: reading.qualifiers.words(true, message.lexicon).join(" "),
                why: why(reading, message),
                withheld: Withheld::of(reading),
                r#override: override_for(reading, message),
            };
            readings.push((document.placing(reading.node).origin, inspected));
        }
        let linked = site.of_topic(topic).linked(&shape.topic, shape.links());
        let new: Vec<_> = linked
            .into_iter()
            .filter(|entity| !entities.iter().rev().take(64).any(|own| own == entity))
            .collect();
        entities.extend(new);
    }
    tiny_sort::stable::sort_by_key(&mut readings, |(origin, _)| *origin);
    let (last @ Resolved { shape, whose, .. }, time) = parts[parts.len() - 1];
    let is_one_device = parts.iter().all(|(part, _)| part.whose.device == whose.device);
    let (source, device) = match () {
        _ if *shape.topic != *topic => (topic, topic),
        _ if is_one_device => (whose.source, whose.device),
        _ => (&*shape.source, &*shape.identity.device),
    };
    to_json(&Inspection {
        topic,
        source,
        device,
        time: time.to_string(),
        online: last.is_online().filter(|_| is_one_device),
        tags: parts.iter().flat_map(|(part, _)| part.shape.tags()).collect(),
        entities,
        readings: readings.into_iter().map(|(_, reading)| reading).collect(),
        remarks,
    })
}

fn why(reading: &Reading, message: Resolved<'_>) -> String {
    let mut why = match &reading.why {
        Why::Config => "the config says so".into(),
        Why::Discovery => "the device announced it".into(),
        Why::Site => "by its class in the site's files".into(),
        Why::Convention(vendor) => format!("by the {vendor} conventions"),
        Why::Profile(name) => format!("by the {name} profile"),
        Why::Name(words) => format!("its name or unit says `{words}`"),
        Why::Dismissed(word) => format!("`{word}` makes it no measurement"),
        Why::Relayed => "its site's gateway says so".into(),
        Why::UnknownName => "no quantity has such a name and value".into(),
    };
    if let Some((unit, from)) = &reading.unit {
        let from = match from {
            UnitFrom::Config => "the config",
            UnitFrom::Payload => "the message",
            UnitFrom::Discovery => "the device's announcement",
            UnitFrom::Site => "the site's files",
            UnitFrom::Convention => "its vendor's conventions",
            UnitFrom::Profile => "the profile",
            UnitFrom::Inferred => "the rest of its device",
            UnitFrom::Assumed => "a guess",
        };
        why += &format!("; sent in {}, going by {from}", unit.symbol);
    }
    if reading.is_read_inverted(message.document, message.lexicon) {
        why += "; its true is the quantity's false";
    }
    if reading.quantity.is_some() && plainness(reading, message.lexicon) == 0.0 {
        why += "; it is the device's own, so only a term that asks for that binds it";
    }
    if let Some(doubt) = reading.confidence.withheld() {
        why += &format!("; withheld: {}", doubt.reason());
    }
    why
}

fn override_for(reading: &Reading, message: Resolved<'_>) -> String {
    let (quantity, path) = (reading.quantity.as_ref(), message.rule_path(reading));
    let texts = [
        ("topic", Some(message.shape.topic.as_ref())),
        ("source", message.shared_source()),
        ("path", Some(&*path)),
        ("quantity", Some(quantity.map_or(NO_QUANTITY, |quantity| &quantity.name))),
        ("unit", reading.sent_in().map(|unit| unit.symbol.as_str())),
    ];
    let mut lines = vec!["[[matching.field]]".to_string()];
    lines.extend(
        texts.into_iter().filter_map(|(key, text)| Some(format!("{key} = {}", toml::Value::from(text?)))),
    );
    lines.extend(
        reading
            .decoding
            .scale_and_offset
            .map(|(scale, offset)| format!("scale = {scale:?}\noffset = {offset:?}")),
    );
    if quantity.is_some_and(|quantity| quantity.is_flag) {
        lines.push(format!("invert = {}", reading.is_read_inverted(message.document, message.lexicon)));
    }
    lines.join("\n")
}
