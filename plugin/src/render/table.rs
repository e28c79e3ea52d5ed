//! A report, or the table of the present.

use serde::Serialize;
use serde_json::Value;

use super::delivery::{Delivery, Keyed};
use super::occurrence::{RenderedContribution, computed, merged_values, time, unit_of};
use super::{to_cbor, to_json};
use crate::matcher::{Definition, Warning};
use crate::query::{Format, Grouping, Micros, SECOND};
use crate::situation::{Row, Table};

/// What people call a device, and where it is.
#[derive(Clone, Default, Serialize)]
pub struct Naming {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub room: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub floor: Option<String>,
}

#[derive(Serialize)]
pub struct RenderedRow {
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    device: Option<String>,
    #[serde(flatten)]
    naming: Naming,
    #[serde(skip_serializing_if = "Option::is_none")]
    devices: Option<usize>,
    time: String,
    /// In seconds.
    age: Micros,
    #[serde(serialize_with = "as_map")]
    values: Vec<(String, Value)>,
    #[serde(serialize_with = "as_map")]
    units: Vec<(String, String)>,
    /// Where a term has more readings than the one in `values`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    matches: Vec<Value>,
}

fn as_map<S: serde::Serializer>(
    pairs: &[(String, impl Serialize)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    Keyed(pairs.iter().map(|(key, value)| (key.as_str(), value)).collect()).serialize(serializer)
}

#[derive(Serialize)]
struct Whole<'a> {
    time: String,
    from: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    partial: bool,
    rows: &'a [RenderedRow],
    #[serde(skip_serializing_if = "Option::is_none")]
    omitted: Option<usize>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    warnings: &'a [Warning],
}

impl RenderedRow {
    /// `naming` is that of the last message's device.
    pub fn new(
        (row, now): (&Row, Micros),
        definition: &Definition,
        rendered: &[RenderedContribution],
        naming: Naming,
    ) -> RenderedRow {
        let mut values = merged_values(definition, row.aggregate.flatten(), rendered);
        let is_of_one = definition.grouping == Grouping::Source || row.aggregate.is_none();
        if row.aggregate.is_some() {
            // What selects the devices is of one of them, and not of the group.
            let mut is_total = true;
            values.retain(|(term, _)| {
                std::mem::take(&mut is_total) || definition.group_terms.iter().any(|own| own == term)
            });
        }
        let is_grouped = |term: &str| definition.group_terms.iter().any(|own| own == term);
        tiny_sort::stable::sort_by_key(&mut values, |(term, _)| !is_grouped(term));
        let spelt = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let place: Vec<_> =
            values.iter().filter(|(term, _)| is_grouped(term)).map(|(_, value)| spelt(value)).collect();
        let unit = |term: &str| unit_of(term, definition, rendered);
        let with_topics = rendered
            .iter()
            .flat_map(|one| one.matches.iter().map(|entry| (entry, &*one.contribution.record.topic)));
        let matches: Vec<_> =
            with_topics.filter(|_| row.aggregate.is_none() && computed(rendered).is_none()).collect();
        let mut measured: Vec<_> = matches
            .iter()
            .filter(|(one, _)| one["file"].is_null())
            .map(|(one, _)| one["term"].as_str())
            .collect();
        tiny_sort::stable::sort(&mut measured);
        let has_more = measured.windows(2).any(|pair| pair[0] == pair[1]);
        let last = rendered.iter().rfind(|one| !one.contribution.is_from_hub).or(rendered.last());
        RenderedRow {
            group: match definition.grouping {
                Grouping::Source => None,
                Grouping::Site => Some("*".into()),
                Grouping::Terms(_) => Some(place.join("/")),
            },
            device: last.filter(|_| is_of_one).map(|last| last.contribution.record.device.to_string()),
            naming: if is_of_one { naming } else { Naming::default() },
            devices: row.devices.filter(|_| !is_of_one),
            time: time(row.measured),
            age: (now - row.measured).max(0) / SECOND,
            units: values.iter().filter_map(|(term, _)| Some((term.to_string(), unit(term)?))).collect(),
            values: values.into_iter().map(|(term, value)| (term.into(), value)).collect(),
            matches: if has_more { matches.into_iter().map(with_topic).collect() } else { Vec::new() },
        }
    }
}

fn with_topic((entry, topic): (&Value, &str)) -> Value {
    let mut entry = entry.clone();
    entry["topic"] = topic.into();
    entry
}

pub fn tabulate(table: &Table, rows: &[RenderedRow], warnings: &[Warning], format: Format) -> Delivery {
    let omitted = Some(table.omitted).filter(|omitted| *omitted > 0);
    let whole = Whole {
        time: time(table.time),
        from: time(table.from),
        partial: table.is_partial,
        rows,
        omitted,
        warnings,
    };
    match format {
        Format::Cbor => Delivery::new(to_cbor(&whole), 1.0, Some("application/cbor"), None),
        _ => Delivery::new(to_json(&whole), 1.0, Some("application/json"), None),
    }
}
