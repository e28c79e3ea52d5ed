//! What a delivery says, for a person, whatever the query's format.
#![allow(missing_docs, reason = "it is hidden from the docs")]

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::occurrence::{RenderedContribution, merged_values, unit_of};
use super::{Naming, RESULT};
use crate::matcher::Definition;
use crate::query::{Form, Grouping, Micros};

/// With more, it may have had others too.
const MAX_TOPICS: usize = 19;
const MAX_TEXT_BYTES: usize = 256;

/// It is a stored format: a field may be added, with a default, and no more.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Summary {
    /// Of its last message, unless it is of a whole group's.
    pub device: Option<String>,
    pub name: Option<String>,
    pub room: Option<String>,
    pub floor: Option<String>,
    /// The terms after `by`, and their values.
    pub place: Vec<Quoted>,
    /// The other terms, but for those that the site answers.
    pub values: Vec<Quoted>,
    /// The terms that the site's own files answer.
    pub site_terms: Vec<String>,
    /// `silent`, `offline`, `unchanged`, or an aggregate's function.
    pub form: Option<String>,
    /// Those of its messages, if they are all known.
    pub topics: Option<Vec<String>>,
    /// In microseconds since 1970: its time, and since when its condition had held.
    pub time: Micros,
    pub since: Micros,
    /// How many seconds the site's clock was ahead of UTC.
    pub utc_offset: i32,
    /// Of a clearing.
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Quoted {
    pub term: String,
    pub value: Value,
    pub unit: Option<String>,
}

impl Summary {
    /// About what it takes in memory.
    pub fn bytes(&self) -> usize {
        let Summary { device, name, room, floor, place, values, site_terms, topics, .. } = self;
        let texts = [device, name, room, floor]
            .into_iter()
            .flatten()
            .chain(site_terms)
            .chain(topics.iter().flatten());
        let quoted = place
            .iter()
            .chain(values)
            .map(|one| 2 * size_of::<Quoted>() + one.term.len() + one.value.as_str().map_or(0, str::len));
        size_of::<Summary>()
            + texts.map(|text| 2 * size_of::<String>() + text.len()).chain(quoted).sum::<usize>()
    }

    /// Of a plain match. `matches` are its entries as a delivery lists them.
    pub(crate) fn of_values(mut values: Vec<Quoted>, matches: &[&Value], naming: Naming) -> Summary {
        let entry = |term: &str| matches.iter().find(|entry| entry["term"] == term);
        let file = |term: &str| entry(term).and_then(|entry| entry["file"].as_str());
        let is_of_own_file = |one: &&Quoted| file(&one.term).is_some_and(|file| !file.contains("://"));
        let site_terms = values.iter().filter(is_of_own_file).map(|one| one.term.clone()).collect();
        for text in values
            .iter_mut()
            .filter_map(|one| if let Value::String(text) = &mut one.value { Some(text) } else { None })
        {
            *text = text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into();
        }
        let (of_site, own): (Vec<_>, Vec<_>) = values.into_iter().partition(|one| file(&one.term).is_some());
        let short = |text: String| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_string();
        let [name, room, floor] = [naming.name, naming.room, naming.floor].map(|text| text.map(short));
        Summary {
            name,
            room,
            floor,
            values: if own.is_empty() { of_site } else { own },
            site_terms,
            ..Summary::default()
        }
    }

    /// `total` is an aggregate's value.
    pub(crate) fn of_situation(
        definition: &Definition,
        total: Option<f64>,
        rendered: &[RenderedContribution],
        naming: Naming,
    ) -> Summary {
        let quote = |(term, value): (&str, Value)| Quoted {
            term: term.into(),
            value,
            unit: unit_of(term, definition, rendered),
        };
        let all: Vec<_> = merged_values(definition, total, rendered).into_iter().map(quote).collect();
        let is_place = |one: &Quoted| definition.group_terms.contains(&one.term);
        let place = all.iter().filter(|one| is_place(one)).cloned().collect();
        let matches: Vec<_> = rendered.iter().rev().flat_map(|one| &one.matches).collect();
        let mut summary = Summary::of_values(all, &matches, naming);
        summary.values.retain(|one| !is_place(one));

        let is_aggregate = matches!(definition.form, Form::Aggregate(_));
        let last = rendered.iter().rfind(|one| !one.contribution.is_from_hub).or(rendered.last());
        summary.device = last.map(|last| last.contribution.record.device.to_string());
        if is_aggregate && definition.grouping != Grouping::Source {
            (summary.device, summary.name, summary.room, summary.floor) = Default::default();
        }
        let topics = rendered.iter().map(|one| one.contribution.record.topic.to_string());
        let form = match definition.form {
            Form::Silence(_) => Some("silent"),
            Form::Offline => Some("offline"),
            Form::Unchanged(_) => Some("unchanged"),
            form => form.function().map(|function| function.name()),
        };
        let topics = (!is_aggregate && rendered.len() <= MAX_TOPICS).then(|| topics.collect());
        Summary { place, form: form.map(String::from), topics, ..summary }
    }
}

/// The values and the entries of a plain match.
pub fn quoted(evidence: &crate::matcher::Evidence<'_>) -> (Vec<Quoted>, Vec<Value>) {
    let result = evidence.computed.as_ref().map(|computed| Quoted {
        term: RESULT.into(),
        value: computed.result.into(),
        unit: computed.unit.as_deref().map(String::from),
    });
    let answers = super::delivery::best_answers(evidence);
    let values = answers.iter().map(|answer| Quoted {
        term: answer.term.into(),
        value: serde_json::json!(answer.value),
        unit: answer.entry.unit.map(String::from),
    });
    (
        result.into_iter().chain(values).collect(),
        answers.iter().map(|answer| serde_json::json!(answer.entry)).collect(),
    )
}
