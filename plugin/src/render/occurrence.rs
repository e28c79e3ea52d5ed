//! A situation's firing or clearing, with the messages that made it.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::delivery::{Delivery, Keyed, best_answers, matches};
use super::{Entry, Score, to_json};
use crate::matcher::{Definition, Evidence, QueryId};
use crate::number::Number;
use crate::query::{Form, Format, Function, Micros};
use crate::resolve::Resolved;
use crate::situation::{Pending, Witness};

/// What a situation's subscribers are sent when it fires or clears.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Occurrence {
    /// Whose it is.
    pub query: QueryId,
    /// That of the last message that made it.
    pub topic: String,
    /// Equal for the occurrences of one source, room or floor.
    pub group: String,
    /// The last message's theme tags.
    pub tags: Vec<String>,
    /// In the query's format.
    pub delivery: Delivery,
}

/// What one witness says, apart from the engine that read it.
pub struct Testimony {
    witness: Witness,
    values: Vec<(String, Value)>,
    matches: Vec<Value>,
    context: Option<Vec<Value>>,
    tags: Vec<String>,
}

impl Testimony {
    pub fn new(witness: &Witness, evidence: &Evidence<'_>, message: Resolved<'_>) -> Testimony {
        Testimony {
            witness: witness.clone(),
            values: best_answers(evidence)
                .iter()
                .map(|answer| (answer.term.into(), json!(answer.value)))
                .collect(),
            matches: matches(&evidence.rows).iter().map(|entry| json!(entry)).collect(),
            context: evidence
                .context
                .as_ref()
                .map(|all| all.iter().map(|one| json!(Entry::of_site(one, message))).collect()),
            tags: message.shape.tags().to_vec(),
        }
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
    reason: Option<&'static str>,
    #[serde(flatten)]
    head: Listed<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    aggregate: Option<Value>,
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
    time: String,
    score: Score,
    values: Keyed<'a, &'a Value>,
}

fn listed(one: &Testimony) -> Listed<'_> {
    let Witness { record, score, .. } = &one.witness;
    let values = Keyed(one.values().collect());
    Listed {
        topic: &record.topic,
        source: &record.source,
        time: time(record.when.time),
        score: Score(*score),
        values,
    }
}

fn time(micros: Micros) -> String {
    Timestamp::from_microsecond(micros).unwrap_or_default().to_string()
}

/// `testimonies` are in the order of time.
pub fn occur(
    Pending { id, group, turn, time: when, reason }: Pending,
    definition: &Definition,
    testimonies: &[Testimony],
) -> Option<Occurrence> {
    let last = testimonies.last()?;
    let total = json!(turn.aggregate.and_then(|(value, _)| value).map(Number::Float));
    let aggregate =
        if let Form::Aggregate(aggregate) = definition.form { Some(aggregate.function) } else { None };
    let (term, unit) = &definition.measure;
    let term = if aggregate == Some(Function::Count) { "count" } else { term };

    // Each term has its latest value, and stands where the query has it.
    let mut by_position: Vec<_> = testimonies.iter().collect();
    by_position.sort_by_key(|one| one.witness.positions.trailing_zeros());
    let mut values: Vec<(&str, &Value)> = aggregate.map(|_| (term, &total)).into_iter().collect();
    for (term, _) in by_position.iter().flat_map(|one| one.values()) {
        let latest = testimonies.iter().rev().flat_map(Testimony::values).find(|(other, _)| *other == term);
        values.extend(latest.filter(|_| values.iter().all(|(known, _)| *known != term)));
    }
    let bare = values
        .first()
        .map_or(Vec::new(), |(_, value)| value.as_str().map_or_else(|| to_json(value), Into::into));

    let state =
        (definition.form != Form::Reading).then_some(if turn.has_fired { "fired" } else { "cleared" });
    let is_latest = |(at, one): &(usize, &Testimony)| {
        let is_same = |later: &Testimony| {
            (&later.witness.record.source, later.witness.positions)
                == (&one.witness.record.source, one.witness.positions)
        };
        !testimonies[at + 1..].iter().any(is_same)
    };
    let whole = Whole {
        state,
        reason,
        head: Listed { time: time(when), score: Score(turn.score), values: Keyed(values), ..listed(last) },
        aggregate: aggregate.zip(turn.aggregate).map(|(function, (_, samples))| {
            let unit = unit.as_ref().filter(|_| function != Function::Count);
            json!({"function": function.name(), "value": total, "unit": unit, "samples": samples})
        }),
        matches: testimonies.iter().enumerate().filter(is_latest).flat_map(|(_, one)| &one.matches).collect(),
        events: testimonies.iter().map(listed).collect(),
        context: last.context.as_ref(),
        tags: &last.tags,
    };
    let (payload, content_type) = match definition.options.format {
        Format::Raw => (last.witness.record.message().payload.into(), None),
        Format::Value => (bare, Some("text/plain")),
        Format::Cbor => (super::to_cbor(&whole), Some("application/cbor")),
        Format::Json | Format::Senml => (to_json(&whole), Some("application/json")),
    };
    let delivery = Delivery { payload, score: Score(turn.score).rounded(), content_type, state };
    Some(Occurrence {
        query: id,
        topic: last.witness.record.topic.to_string(),
        group,
        tags: last.tags.clone(),
        delivery,
    })
}
