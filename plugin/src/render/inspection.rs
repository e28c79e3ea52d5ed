//! All that was understood of one message, with the reasons.

use jiff::Timestamp;
use serde::Serialize;

use super::{Entry, to_json};
use crate::lexicon::NO_QUANTITY;
use crate::matcher::plainness;
use crate::resolve::{Reading, Resolved, UnitFrom, Value, Why};
use crate::site::Mention;

#[derive(Serialize)]
struct Inspection<'a> {
    topic: &'a str,
    source: &'a str,
    time: String,
    tags: &'a [String],
    #[serde(skip_serializing_if = "Vec::is_empty")]
    entities: Vec<Mention<'a>>,
    readings: Vec<Inspected<'a>>,
    remarks: Vec<String>,
}

#[derive(Serialize)]
struct Inspected<'a> {
    #[serde(flatten)]
    entry: Entry<'a>,
    why: String,
    /// The config that would state what was decided, to paste and correct.
    r#override: String,
}

pub fn inspect(
    topic: &str,
    message: Resolved<'_>,
    time: Timestamp,
    entities: Vec<Mention<'_>>,
    mut remarks: Vec<String>,
) -> Vec<u8> {
    let shape = message.shape;
    let mut readings = Vec::new();
    for reading in shape.readings().iter() {
        if let Value::Suspect(reason) = message.value(reading) {
            remarks.push(format!(
                "`{}` {reason}",
                if reading.path.is_empty() { &reading.names.own } else { &reading.path }
            ));
        }
        let entry = Entry::new(reading, message, None, plainness(reading, message.lexicon));
        readings.push(Inspected {
            entry,
            why: why(reading, message),
            r#override: override_for(reading, message),
        });
    }
    to_json(&Inspection {
        topic,
        source: if *shape.topic == *topic { &shape.source } else { topic },
        time: time.to_string(),
        tags: shape.tags(),
        entities,
        readings,
        remarks,
    })
}

fn why(reading: &Reading, message: Resolved<'_>) -> String {
    let mut why = match &reading.why {
        Why::Config => "the config says so".into(),
        Why::Discovery => "the device announced it".into(),
        Why::Site => "by its class in the site's files".into(),
        Why::Convention(vendor) => format!("by the {vendor} conventions"),
        Why::Name(words) => format!("its name or unit says `{words}`"),
        Why::Dismissed(word) => format!("`{word}` makes it no measurement"),
        Why::UnknownName => "no quantity has such a name and value".into(),
    };
    if let Some((unit, from)) = &reading.unit {
        let from = match from {
            UnitFrom::Config => "the config",
            UnitFrom::Payload => "the message",
            UnitFrom::Discovery => "the device's announcement",
            UnitFrom::Site => "the site's files",
            UnitFrom::Convention => "its vendor's conventions",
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
    why
}

fn override_for(reading: &Reading, message: Resolved<'_>) -> String {
    let quantity = reading.quantity.as_ref();
    let texts = [
        ("topic", Some(message.shape.topic.as_ref())),
        ("source", message.shape.identity()),
        ("path", Some(reading.lasting_path())),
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
