//! A match, in the format that its query asked for.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::{Amount, Entry, RESULT, Score, Shown, senml, to_cbor, to_json};
use crate::matcher::{Bound, Evidence, Row, plainness, top_k};
use crate::number::{Number, reaches};
use crate::query::Format;
use crate::rdf::{JSON_LD_TYPE, TURTLE_TYPE};
use crate::resolve::Resolved;

pub const READINGS_TYPE: &str = "application/vnd.tildemq.readings+json";

/// What one query's subscribers are sent for one message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Delivery {
    /// The message, in the query's format.
    pub payload: Vec<u8>,
    /// From 0 to 1, where 1 is exact.
    pub score: f64,
    /// The payload's media type, or `None` if it is the publisher's own bytes.
    pub content_type: Option<&'static str>,
    /// `fired` or `cleared`, for a situation.
    #[deprecated(note = "use `Delivery::situation_state`")]
    pub state: Option<&'static str>,
}

/// Whether a situation has begun or ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SituationState {
    /// Its condition has come to hold.
    Fired,
    /// It no longer holds.
    Cleared,
}

impl SituationState {
    /// `fired` or `cleared`, as payloads spell it.
    pub fn as_str(self) -> &'static str {
        match self {
            SituationState::Fired => "fired",
            SituationState::Cleared => "cleared",
        }
    }

    fn parse(text: &str) -> Option<SituationState> {
        [SituationState::Fired, SituationState::Cleared].into_iter().find(|state| state.as_str() == text)
    }
}

impl Delivery {
    #[expect(deprecated, reason = "the field holds the state until it can be made private")]
    pub(crate) fn new(
        payload: Vec<u8>,
        score: f64,
        content_type: Option<&'static str>,
        state: Option<SituationState>,
    ) -> Delivery {
        Delivery { payload, score, content_type, state: state.map(SituationState::as_str) }
    }

    /// `None` unless its query [can clear](crate::Engine::can_clear).
    #[expect(deprecated, reason = "the field holds the state until it can be made private")]
    pub fn situation_state(&self) -> Option<SituationState> {
        SituationState::parse(self.state?)
    }

    /// Rebuilds one that was stored.
    #[doc(hidden)]
    pub fn from_parts(
        payload: Vec<u8>,
        score: f64,
        content_type: Option<&str>,
        state: Option<&str>,
    ) -> Delivery {
        let types = [
            "application/json",
            "text/plain",
            "application/cbor",
            "application/senml+json",
            READINGS_TYPE,
            TURTLE_TYPE,
            JSON_LD_TYPE,
        ];
        let content_type = types.into_iter().find(|known| content_type == Some(known));
        Delivery::new(payload, score, content_type, state.and_then(SituationState::parse))
    }
}

#[derive(Serialize)]
struct Match<'a> {
    topic: &'a str,
    source: &'a str,
    device: &'a str,
    time: String,
    score: Score,
    values: Keyed<'a, Shown<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Amount<'a>>,
    matches: Vec<Entry<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mappings: Option<Vec<Mapping<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<Vec<Entry<'a>>>,
    tags: &'a [String],
}

#[derive(Serialize)]
struct Mapping<'a> {
    score: Score,
    values: Keyed<'a, Shown<'a>>,
    paths: Keyed<'a, Cow<'a, str>>,
}

/// A map in the order of the query's terms.
pub(super) struct Keyed<'a, T>(pub Vec<(&'a str, T)>);

impl<T: Serialize> Serialize for Keyed<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

/// A term's value in the subscriber's own words and units.
pub struct Answer<'a> {
    pub term: &'a str,
    pub(super) value: Shown<'a>,
    pub(super) entry: Entry<'a>,
}

pub fn deliver(
    evidence: &Evidence<'_>,
    message: Resolved<'_>,
    payload: &[u8],
    time: impl Fn() -> Timestamp,
) -> Delivery {
    let whole = || Match {
        topic: &message.shape.topic,
        source: message.whose.source,
        device: message.whose.device,
        time: time().to_string(),
        score: Score(evidence.score),
        values: Keyed(values(evidence)),
        result: evidence.computed.as_ref().map(Amount::of),
        matches: matches(&evidence.rows),
        mappings: evidence.options.top.map(|k| mappings(evidence, k)),
        context: evidence
            .context
            .as_ref()
            .map(|all| all.iter().map(|one| Entry::of_site(one, message)).collect()),
        tags: message.shape.tags(),
    };
    let (payload, content_type) = match evidence.options.format {
        // The engine renders the others, which need more than the evidence.
        Format::Json | Format::Influx | Format::Readings | Format::Turtle | Format::JsonLd => {
            (to_json(&whole()), Some("application/json"))
        }
        Format::Raw => (payload.to_vec(), None),
        Format::Value => {
            let bare = match values(evidence).first().map(|(_, value)| *value) {
                Some(Shown::Text(text)) => text.into(),
                other => to_json(&other),
            };
            (bare, Some("text/plain"))
        }
        Format::Cbor => (to_cbor(&whole()), Some("application/cbor")),
        Format::Senml => (
            senml::pack(evidence.computed.as_ref(), &best_answers(evidence), message, time()),
            Some("application/senml+json"),
        ),
    };
    Delivery::new(payload, Score(evidence.score).rounded(), content_type, None)
}

/// A formula's result comes first, and its terms are as it took them.
fn values<'a>(evidence: &'a Evidence<'_>) -> Vec<(&'a str, Shown<'a>)> {
    let mut values: Vec<_> =
        best_answers(evidence).iter().map(|answer| (answer.term, answer.value)).collect();
    if let Some(computed) = &evidence.computed {
        for (term, value) in &computed.terms {
            values
                .iter_mut()
                .filter(|(own, _)| own == term)
                .for_each(|(_, own)| *own = Shown::Number(Number::Float(*value)));
        }
        values.retain(|(term, _)| *term != RESULT);
        values.insert(0, (RESULT, Shown::Number(Number::Float(computed.result))));
    }
    values
}

pub(super) fn best_answers<'a>(evidence: &Evidence<'a>) -> Vec<Answer<'a>> {
    answers(
        evidence.rows.iter().flat_map(|row| row.cells[..row.best_named].iter().map(move |cell| (row, cell))),
    )
}

/// For `*`, the term is the reading's quantity.
fn entry<'a>(row: &Row<'a>, &(bound, score): &(Bound<'a>, f32)) -> Entry<'a> {
    let entry = Entry::new(bound.reading, *bound.message, row.unit, score).with_via(bound.via);
    Entry { term: if bound.term.text.is_some() { Some(row.term) } else { entry.quantity.flatten() }, ..entry }
}

/// The first cell of each term.
fn answers<'r, 'a: 'r>(cells: impl Iterator<Item = (&'r Row<'a>, &'r (Bound<'a>, f32))>) -> Vec<Answer<'a>> {
    let mut answers: Vec<Answer<'a>> = Vec::new();
    for (row, cell @ (bound, _)) in cells {
        let entry = entry(row, cell);
        let term = entry.term.unwrap_or_default();
        let is_unasked = bound.term.text.is_none() && plainness(bound.reading, bound.message.lexicon) == 0.0;
        if !is_unasked && answers.iter().all(|earlier| earlier.term != term) {
            let value = match entry.value {
                Shown::Bool(truth) if bound.term.text.is_some() && bound.reading.quantity.is_some() => {
                    Shown::Bool(truth != bound.is_inverted())
                }
                other => other,
            };
            answers.push(Answer { term, value, entry });
        }
    }
    answers
}

pub(super) fn matches<'a>(rows: &[Row<'a>]) -> Vec<Entry<'a>> {
    let mut seen = std::collections::BTreeSet::new();
    let cells = rows.iter().flat_map(|row| row.cells[..row.best_named].iter().map(move |cell| (row, cell)));
    cells
        .filter(|(row, (bound, _))| {
            seen.insert((
                row.term,
                bound.reading.node,
                bound.reading.context.as_ref().map(|one| &one.fact.value),
            ))
        })
        .map(|(row, cell)| entry(row, cell))
        .collect()
}

fn mappings<'a>(evidence: &Evidence<'a>, k: usize) -> Vec<Mapping<'a>> {
    let rows: Vec<&Row<'a>> = evidence.rows.iter().filter(|row| row.decides).collect();
    let matrix: Vec<Vec<f32>> =
        rows.iter().map(|row| row.cells.iter().map(|(_, score)| *score).collect()).collect();
    let best = top_k(&matrix, k).into_iter().filter(|mapping| reaches(mapping.score, evidence.options.min));
    best.map(|mapping| {
        let answers =
            answers(rows.iter().zip(&mapping.columns).map(|(row, &column)| (*row, &row.cells[column])));
        Mapping {
            score: Score(mapping.score),
            values: Keyed(answers.iter().map(|answer| (answer.term, answer.value)).collect()),
            paths: Keyed(answers.iter().map(|answer| (answer.term, answer.entry.path.clone())).collect()),
        }
    })
    .collect()
}
