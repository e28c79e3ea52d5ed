//! A situation's firing or clearing, with the messages that made it.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::delivery::{Delivery, Keyed, SituationState, best_answers, matches};
use super::{Amount, Entry, RESULT, Score, Summary, to_json};
use crate::matcher::{Definition, Evidence, QueryId};
use crate::number::Number;
use crate::query::{Computed, Form, Format, Grouping, Micros};
use crate::resolve::Resolved;
use crate::situation::{Contribution, Pending, Reason};

/// What a situation's subscribers are sent when it fires or clears.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Occurrence {
    /// Whose it is.
    pub query: QueryId,
    /// That of the last message that made it. A report is of no one topic, and has an empty one.
    pub topic: String,
    /// Equal for the occurrences of one device, room or floor.
    pub group: String,
    /// The last message's theme tags.
    pub tags: Vec<String>,
    /// In the query's format.
    pub delivery: Delivery,
    /// For a situation that is [summarised](crate::Engine::summarise).
    #[doc(hidden)]
    pub summary: Option<Box<Summary>>,
}

/// What one contribution says, apart from the engine that read it.
pub struct RenderedContribution {
    pub(super) contribution: Contribution,
    values: Vec<(String, Value)>,
    pub(super) units: Vec<(String, String)>,
    pub(super) matches: Vec<Value>,

    context: Option<Vec<Value>>,
    tags: Vec<String>,
}

impl RenderedContribution {
    pub fn new(
        contribution: &Contribution,
        evidence: &Evidence<'_>,
        message: Resolved<'_>,
    ) -> RenderedContribution {
        let answers = best_answers(evidence);
        RenderedContribution {
            contribution: contribution.clone(),
            values: answers.iter().map(|answer| (answer.term.into(), json!(answer.value))).collect(),
            units: answers
                .iter()
                .filter_map(|answer| Some((answer.term.into(), answer.entry.unit?.into())))
                .collect(),
            matches: matches(&evidence.rows).iter().map(|entry| json!(entry)).collect(),
            context: evidence
                .context
                .as_ref()
                .map(|all| all.iter().map(|one| json!(Entry::of_site(one, message))).collect()),
            tags: message.shape.tags().to_vec(),
        }
    }

    pub fn into_values(self) -> Vec<(String, Value)> {
        self.values
    }

    fn values(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.values.iter().map(|(term, value)| (term.as_str(), value))
    }
}

#[derive(Serialize)]
struct Whole<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Reason>,
    #[serde(flatten)]
    head: Listed<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    aggregate: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Amount<'a>>,
    matches: Vec<&'a Value>,
    events: Vec<Listed<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<&'a Vec<Value>>,
    tags: &'a [String],
}

#[derive(Serialize)]
struct Listed<'a> {
    topic: &'a str,
    source: &'a str,
    device: &'a str,
    time: String,
    score: Score,
    values: Keyed<'a, &'a Value>,
}

fn listed(one: &RenderedContribution) -> Listed<'_> {
    let Contribution { record, score, .. } = &one.contribution;
    let values = Keyed(one.values().collect());
    Listed {
        topic: &record.topic,
        source: &record.source,
        device: &record.device,
        time: time(record.when.time),
        score: Score(*score),
        values,
    }
}

pub(super) fn time(micros: Micros) -> String {
    Timestamp::from_microsecond(micros).unwrap_or_default().to_string()
}

/// That of the latest message to have one.
pub(super) fn computed(rendered: &[RenderedContribution]) -> Option<&Computed> {
    rendered.iter().rev().find_map(|one| one.contribution.computed.as_deref())
}

/// An aggregate's or a formula's result comes first. Each term has its latest value, and stands where the query has it.
pub(super) fn merged_values<'a>(
    definition: &'a Definition,
    total: Option<f64>,
    rendered: &'a [RenderedContribution],
) -> Vec<(&'a str, Value)> {
    let number = |value: f64| json!(Number::Float(value));
    let mut values: Vec<(&str, Value)> = Vec::new();
    values.extend(definition.total().map(|(term, _)| (term, total.map_or(Value::Null, number))));
    if let Some(computed) = computed(rendered) {
        values.push((RESULT, number(computed.result)));
        let terms = computed.terms.iter().filter(|(term, _)| term != RESULT);
        values.extend(terms.map(|(term, value)| (term.as_str(), number(*value))));
    }
    let mut by_position: Vec<_> = rendered.iter().collect();
    tiny_sort::stable::sort_by_key(&mut by_position, |one| one.contribution.positions.trailing_zeros());
    for (term, _) in by_position.iter().flat_map(|one| one.values()) {
        if values.iter().all(|(known, _)| *known != term) {
            let latest = rendered
                .iter()
                .rev()
                .flat_map(RenderedContribution::values)
                .find(|(other, _)| *other == term);
            values.extend(latest.map(|(term, value)| (term, value.clone())));
        }
    }
    values
}

/// `rendered` are in the order of time.
pub fn occur(
    Pending { id, group, transition, time: when }: Pending,
    definition: &Definition,
    rendered: &[RenderedContribution],
) -> Option<Occurrence> {
    let last = rendered.iter().rfind(|one| !one.contribution.is_from_hub).or(rendered.last())?;
    let total = transition.aggregate.and_then(|(value, _)| value);
    let mut values = merged_values(definition, total, rendered);
    for (term, value) in transition.place.iter().flat_map(|place| place.iter()) {
        values.iter_mut().filter(|(own, _)| own == term).for_each(|(_, own)| *own = value.clone());
    }
    let bare = values
        .first()
        .map_or(Vec::new(), |(_, value)| value.as_str().map_or_else(|| to_json(value), Into::into));

    let state = (definition.form != Form::Reading).then_some(if transition.has_fired {
        SituationState::Fired
    } else {
        SituationState::Cleared
    });
    let is_latest = |(at, one): &(usize, &RenderedContribution)| {
        let is_same = |later: &RenderedContribution| {
            (&later.contribution.record.device, later.contribution.positions)
                == (&one.contribution.record.device, one.contribution.positions)
        };
        !rendered[at + 1..].iter().any(is_same)
    };
    let whole = Whole {
        state: state.map(SituationState::as_str),
        reason: transition.ending.as_ref().map(|(reason, _)| *reason),
        head: Listed {
            // A subscriber may pair a clearing with its firing by this.
            source: transition
                .ending
                .as_ref()
                .and_then(|(_, source)| source.as_deref())
                .unwrap_or(&last.contribution.record.source),
            // What is left of a device that has been joined to another ends under its own name.
            device: match (&transition.ending, &transition.group, &definition.grouping) {
                (Some((Reason::Removed, _)), Some(earlier), Grouping::Source) => earlier,
                _ => &last.contribution.record.device,
            },
            time: time(when),
            score: Score(transition.score),
            values: Keyed(values.iter().map(|(term, value)| (*term, value)).collect()),
            ..listed(last)
        },
        aggregate: definition.form.function().zip(transition.aggregate).map(|(function, (_, samples))| {
            let (unit, value) = (definition.total().and_then(|(_, unit)| unit), total.map(Number::Float));
            json!({"function": function.name(), "value": value, "unit": unit, "samples": samples})
        }),
        result: computed(rendered).map(Amount::of),
        matches: rendered.iter().enumerate().filter(is_latest).flat_map(|(_, one)| &one.matches).collect(),
        events: rendered.iter().map(listed).collect(),
        context: last.context.as_ref(),
        tags: &last.tags,
    };
    let (payload, content_type) = match definition.options.format {
        Format::Raw => (last.contribution.record.payload().into(), None),
        Format::Value => (bare, Some("text/plain")),
        Format::Cbor => (super::to_cbor(&whole), Some("application/cbor")),
        Format::Json
        | Format::Senml
        | Format::Influx
        | Format::Readings
        | Format::Turtle
        | Format::JsonLd => (to_json(&whole), Some("application/json")),
    };
    let delivery = Delivery::new(payload, Score(transition.score).rounded(), content_type, state);
    Some(Occurrence {
        query: id,
        topic: last.contribution.record.topic.to_string(),
        group,
        tags: last.tags.clone(),
        delivery,
        summary: None,
    })
}

/// That of one of the [merged values](merged_values).
pub(super) fn unit_of(
    term: &str,
    definition: &Definition,
    rendered: &[RenderedContribution],
) -> Option<String> {
    match (definition.total(), computed(rendered)) {
        (Some((own, unit)), _) if own == term => unit.map(String::from),
        (_, Some(computed)) if term == RESULT => computed.unit.clone(),
        _ => rendered
            .iter()
            .rev()
            .flat_map(|one| &one.units)
            .find(|(own, _)| own == term)
            .map(|(_, unit)| unit.clone()),
    }
}
