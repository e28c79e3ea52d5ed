//! What one part of a message says to one situation, point by point.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::answers::Answers;
use super::joint::salt;
use super::order::Freshness;
use super::quota::Account;
use super::record::{Record, When};
use crate::decode::NodeId;
use crate::device::{Channel, exact_hash};
use crate::matcher::{Definition, Evaluation, QueryId, SideDefinition, circuit};
use crate::number::{Number, reaches};
use crate::query::{Form, Function, MAX_PREDICATES};
use crate::resolve::{Reading, Value};
use crate::site::Supply;

/// Whose a part of a message is, and when it was measured.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub topic: &'a str,
    pub source: &'a str,
    pub device: &'a str,
    /// Equal for one device's messages that are in one place, by a hash that is the same in every run.
    pub sender: u64,
    pub when: When,
    /// It shows that its device is at work now.
    pub is_sign_of_life: bool,
    /// Its device is named by its topic, and so has no other.
    pub is_only_topic: bool,
    pub is_replay: bool,
}

/// An evaluated part of a message, as it is passed to situations.
#[derive(Clone, Copy)]
pub struct Heard<'a> {
    pub evaluation: &'a Evaluation<'a>,
    pub origin: Origin<'a>,
    /// Its readings that are no news.
    pub old: &'a [(NodeId, Freshness)],
    /// Of a republished delivery.
    pub original_topic: Option<&'a str>,
    pub causes: &'a [QueryId],
    pub record: &'a dyn Fn(&Account) -> Arc<Record>,
}

/// One point's sample.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Sample {
    pub channel: Channel,
    pub point: u64,
    pub node: u16,
    pub answers: Answers,
    pub score: f32,
    /// For an aggregate, only that of its first term, and in its unit.
    pub value: Option<f64>,
    /// For a formula's term, its circuit.
    pub flow: u64,
    /// For an increase, what 1 of the device's register is in the unit of `value`.
    #[serde(skip)]
    pub unit: f64,
    /// It is a measurement that its device is expected to send again.
    pub is_regular: bool,
    /// It is one of the site's values, in a formula.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_of_site: bool,
    /// It repeats the point's earlier sample, in place of one that a command has brought about.
    #[serde(skip)]
    pub is_held: bool,
}

/// The scores of the predicates that a message answers.
pub type Scores = [f32; MAX_PREDICATES];

/// It keeps its buffer from one message to the next.
#[derive(Default)]
pub struct Report {
    pub samples: Vec<Sample>,
    /// What the site and the envelope say.
    pub context: Answers,
    /// Of the samples and the context together.
    pub answers: Answers,
    pub scores: Scores,
    /// For an increase.
    pub supply: Option<Arc<Supply>>,
}

impl Report {
    /// `is_active` says whether its group has fired, so that `clear=` is the threshold.
    pub fn read(&mut self, heard: &Heard<'_>, id: QueryId, definition: &Definition, is_active: bool) {
        let (evaluation, message) = (heard.evaluation, heard.evaluation.message());
        // A repeat tells a new situation what holds, but is no event and no new sample.
        let takes_repeats = matches!(definition.form, Form::State | Form::While | Form::Allen(_));
        let (operands, hysteresis) = (definition.operands(), definition.hysteresis.filter(|_| is_active));
        let is_increase = definition.form.function() == Some(Function::Increase);
        self.supply = is_increase.then(|| evaluation.supply()).flatten();
        self.samples.clear();
        (self.context, self.answers) = Default::default();
        let mut positions = definition.heard();
        while positions != 0 {
            let position = positions.trailing_zeros() as usize;
            positions &= positions - 1;
            evaluation.for_answers(id, position, |reading, value, (truth, score)| {
                let freshness = heard
                    .old
                    .binary_search_by_key(&reading.node, |(node, _)| *node)
                    .map(|at| heard.old[at].1);
                let is_operand = operands >> position & 1 == 1;
                let is_context = (reading.context.is_some() || reading.is_shared) && !is_operand;
                if !is_context
                    && reading.context.is_none()
                    && freshness.is_ok_and(|freshness| freshness == Freshness::Older || !takes_repeats)
                {
                    return;
                }
                let in_unit = |number| evaluation.in_unit(id, position, reading, number);
                let truth = match (hysteresis.filter(|own| own.position == position), value) {
                    (Some(clear), Value::Number(number)) => {
                        in_unit(number).map_or(truth, |value| clear.operator.compares(value, clear.threshold))
                    }
                    _ => truth,
                };
                let answer = Answers::one(position, truth);
                if self
                    .answers
                    .truth(position)
                    .is_none_or(|known| (known, self.scores[position]) < (truth, score))
                {
                    self.scores[position] = score;
                }
                self.answers = self.answers.or(answer);
                if is_context {
                    self.context = self.context.or(answer);
                    return;
                }
                let is_measure = position == 0 && truth;
                let value = match (value, definition.form) {
                    (Value::Number(number), _) if is_operand => in_unit(number),
                    (Value::Number(number), Form::Aggregate(_)) => {
                        is_measure.then(|| in_unit(number)).flatten()
                    }
                    (_, Form::Unchanged(_)) => fingerprint(value).filter(|_| is_measure),
                    (Value::Number(number), _) => Some(number.as_f64()),
                    _ => None,
                };
                let step =
                    || Number::Float(reading.decoding.of_register().map_or(1.0, |(scale, _)| scale.abs()));
                let sample = Sample {
                    unit: if is_increase { in_unit(step()).unwrap_or(1.0) } else { 1.0 },
                    channel: message.shape.identity.scope.channel.and(reading.point.channel),
                    point: message.point(reading),
                    node: reading.node as u16,
                    answers: answer,
                    score,
                    value,
                    flow: message.shape.identity.scope.flow.wrapping_add(reading.point.flow),
                    is_regular: reading.point.is_regular,
                    is_of_site: reading.context.is_some(),
                    is_held: false,
                };
                self.samples.push(if is_operand {
                    sample.of_operand(position, reading, circuit(reading, message))
                } else {
                    sample
                });
            });
        }
        // It is stable, so a point keeps the score and the value of its first predicate.
        self.samples.sort_by_key(|sample| (sample.channel, sample.point));
        self.samples.dedup_by(|later, first| {
            let is_same = (later.channel, later.point) == (first.channel, first.point);
            first.answers = if is_same { first.answers.or(later.answers) } else { first.answers };
            is_same
        });
    }

    /// The score with which the message satisfies a condition by itself.
    pub fn satisfies(&self, side: &SideDefinition, min: f32) -> Option<f32> {
        let outcome = |at: usize| Some((self.answers.truth(at)?, self.scores[at]));
        side.condition.is(true, &outcome).filter(|score| reaches(*score, min))
    }

    /// Whether its context leaves a condition able to hold.
    pub fn is_selected(&self, side: &SideDefinition) -> bool {
        self.context.known & side.positions == 0
            || side.at_best().updated_by(self.context).make(&side.condition, true)
    }

    /// Whether it says, with a say over other devices, that a condition does not hold. That takes a measurement, from a
    /// device that is known to be one of those which the condition is about.
    pub fn denies(&self, side: &SideDefinition) -> bool {
        let selectors = side.selectors | self.context.known;
        let selected = side.at_best().only(!selectors).or(self.answers.only(selectors));
        self.answers.make(&side.condition, false) && selected.make(&side.condition, true)
    }

    /// Whether a sample of it, or its context alone, goes some way to satisfy a condition.
    pub fn helps(&self, side: &SideDefinition) -> bool {
        let is_helpful = |sample: &Sample| sample.answers.helpful(side.affirmed) & side.positions != 0;
        self.is_selected(side)
            && (self.samples.iter().any(is_helpful) || self.context.make(&side.condition, true))
    }
}

impl Sample {
    fn of_operand(self, position: usize, reading: &Reading, circuit: u64) -> Sample {
        let (channel, point) = match &reading.context {
            Some(context) => (Channel::default(), exact_hash(context.fact.path.bytes())),
            None => (self.channel, self.point),
        };
        Sample { channel, point: point.wrapping_add(salt(position)), flow: circuit, ..self }
    }
}

/// A number that is equal for equal values.
fn fingerprint(value: Value<'_>) -> Option<f64> {
    match value {
        Value::Number(number) => Some(number.as_f64()),
        Value::Truth(truth) => Some(truth.into()),
        Value::Text(text) => Some((exact_hash(text.bytes()) >> 12) as f64),
        Value::Suspect(_) | Value::Null => None,
    }
}

impl SideDefinition {
    fn at_best(&self) -> Answers {
        Answers { known: self.positions, truths: self.affirmed & self.positions }
    }
}
