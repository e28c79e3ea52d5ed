//! How well one value satisfies one predicate. This is the value half of the similarity matrix.

use std::cmp::Ordering;
use std::sync::Arc;

use tildemq_relatedness::words;

use super::index::Reach;
use super::scores::{Role, Scores, Text, Themes};
use super::term::{Target, Term};
use crate::lexicon::{Quantity, State, Unit, around};
use crate::number::{Number, reaches};
use crate::query::{Operator, Predicate};
use crate::resolve::{Context, Reading, Resolved, Value};

/// A longer text equals nothing, and is not worth splitting into words to find that out.
const MAX_TEXT_BYTES: usize = 1024;
/// The score of the same number or truth in other words: `2` and `second floor`, `on` and `true`.
const RESTATED: f32 = 0.95;

/// A predicate less its term.
pub struct Comparison {
    pub unit: Option<Unit>,
    against: Option<Against>,
    /// It is a term of a formula.
    pub is_operand: bool,
}

struct Against {
    operator: Operator,
    text: Arc<Text>,
    number: Option<Number>,
    approximate: bool,
    themes: Arc<Themes>,
}

/// A reading of one message, bound to a term.
#[derive(Clone, Copy)]
pub struct Bound<'a> {
    pub term: &'a Term,
    pub reading: &'a Reading,
    /// For one of the site's values, the entities on the way to it.
    pub via: Option<&'a Arc<[Arc<str>]>>,
    pub message: &'a Resolved<'a>,
    pub target: &'a Target<'a>,
}

impl Bound<'_> {
    /// Whether the subscriber's true is the false of the reading's quantity.
    pub fn is_inverted(&self) -> bool {
        if self.term.quantity == self.reading.quantity {
            self.term.inverted
        } else {
            self.reading.decoding.inverted
        }
    }
}

impl Term {
    /// With `min=0`, even a comparison that fails is a match.
    pub(super) fn can_fail(&self) -> bool {
        !reaches(0.0, self.min)
    }

    /// A bare number is in the quantity's own unit, which a reading of another dimension cannot be.
    pub(super) fn is_comparable(&self, reading: &Reading, unit: Option<&Unit>) -> bool {
        let Some(quantity) = reading.quantity.as_ref().filter(|_| unit.is_none()) else { return true };
        let meant = self.dimension.or_else(|| Some(quantity.unit.as_ref()?.dimension));
        meant.is_none() || meant == reading.sent_in().map(|unit| unit.dimension)
    }
}

impl Comparison {
    pub fn is_equality(&self) -> bool {
        self.against
            .as_ref()
            .is_some_and(|against| matches!(against.operator, Operator::Equal | Operator::NotEqual))
    }

    pub fn new(predicate: &Predicate, tags: &[String], scores: &Scores) -> Comparison {
        let against = predicate.comparison.as_ref().map(|(operator, operand)| Against {
            operator: *operator,
            text: scores.text(&operand.written.text),
            number: operand.number,
            approximate: operand.written.approximate,
            themes: scores.themes(tags),
        });
        Comparison { unit: predicate.unit().cloned(), against, is_operand: false }
    }

    /// A number as a formula takes it. One with no unit is taken to be in the unit that the formula needs.
    pub fn operand(&self, number: Number, reading: &Reading) -> Option<f64> {
        // What a heading has in brackets may be a unit that is not known.
        let has_note = reading.context.as_ref().is_some_and(|context| context.fact.name.note.is_some());
        let is_bare = reading.sent_in().is_none() && reading.quantity.is_none() && !has_note;
        if is_bare { Some(number) } else { reading.convert(number, self.unit.as_ref()) }.map(Number::as_f64)
    }

    /// Whether its score can depend on a message's tags.
    pub fn is_themed(&self) -> bool {
        self.against.as_ref().is_some_and(|against| against.approximate)
    }

    pub fn reach(&self, truth: bool) -> Reach {
        let Some(Against { operator, number: Some(number), .. }) = self.against else {
            return Reach::Unknown;
        };
        match (operator, truth) {
            (Operator::Greater | Operator::AtLeast, true) | (Operator::Less | Operator::AtMost, false) => {
                Reach::From(number.as_f64())
            }
            (Operator::Equal, true) | (Operator::NotEqual, false) => Reach::At(number.as_f64()),
            (Operator::Equal | Operator::NotEqual, _) => Reach::Unknown,
            _ => Reach::UpTo(number.as_f64()),
        }
    }

    /// Whether a number is on the right side of the threshold. `None` where it takes [`Self::score`] to tell.
    #[inline(always)]
    pub fn clearly_holds(&self, number: Number, reading: &Reading, term: &Term) -> Option<bool> {
        let against = self.against.as_ref().filter(|against| against.operator.orders())?;
        let (unit, threshold) = (self.unit.as_ref(), against.number?.as_f64());
        let (low, high) =
            around(reading.estimate(number, unit).filter(|_| term.is_comparable(reading, unit))?)?;
        let order = if low > threshold { Ordering::Greater } else { Ordering::Less };
        (low > threshold || high < threshold).then(|| against.operator.holds(order))
    }

    /// From 0 to 1, or `None` if the value is absent or unusable.
    pub fn score(&self, value: Value<'_>, bound: Bound<'_>) -> Option<f32> {
        let Some(against) = &self.against else {
            return match value {
                Value::Number(number) if self.is_operand => self.operand(number, bound.reading).map(|_| 1.0),
                _ if self.is_operand => None,
                Value::Number(number) => bound.reading.convert(number, self.unit.as_ref()).map(|_| 1.0),
                Value::Truth(_) | Value::Text(_) => self.unit.is_none().then_some(1.0),
                Value::Suspect(_) | Value::Null => None,
            };
        };
        let score = match value {
            Value::Number(number) => self.score_number(against, number, bound),
            Value::Truth(truth) if self.unit.is_none() => against.score_truth(truth, bound),
            Value::Text(text) if text.len() <= MAX_TEXT_BYTES => self.score_text(against, text, bound),
            Value::Text(_) if !against.operator.orders() => Some(0.0),
            _ => None,
        };
        let score = match &bound.reading.context {
            Some(context) if score != Some(1.0) => {
                self.score_otherwise_spelt(against, context, bound).into_iter().chain(score).reduce(f32::max)
            }
            _ => score,
        }?;
        Some(if against.operator == Operator::NotEqual {
            f32::from(!reaches(score, bound.term.min))
        } else {
            score
        })
    }

    fn score_otherwise_spelt(&self, against: &Against, context: &Context, bound: Bound<'_>) -> Option<f32> {
        if !against.operator.orders() && context.spellings.contains(&against.text.key) {
            return Some(1.0);
        }
        let by_number = context.number.zip(against.number).filter(|_| self.unit.is_none());
        let by_number = by_number.and_then(|(found, wanted)| against.compare(found, wanted));
        by_number.or_else(|| {
            let others =
                context.fact.alias.iter().chain(&context.fact.also).filter(|_| !against.operator.orders());
            others.filter_map(|other| self.score_text(against, other, bound)).reduce(f32::max)
        })
    }

    fn score_number(&self, against: &Against, number: Number, bound: Bound<'_>) -> Option<f32> {
        let reading = bound.reading;
        if let Some(wanted) = against.number {
            let converted = reading.convert(number, self.unit.as_ref())?;
            return against
                .compare(converted, wanted)
                .filter(|_| bound.term.is_comparable(reading, self.unit.as_ref()));
        }
        let truth = || Some(number.whole().filter(|bit| matches!(bit, 0 | 1))? == 1);
        if spells(&against.text, number, bound) {
            Some(1.0)
        } else if reading.quantity.is_some() {
            None
        } else if against.approximate
            && (number_in(&against.text, bound, true) == Some(number)
                || truth().is_some() && truth() == against.truth(bound))
        {
            Some(RESTATED)
        } else {
            Some(0.0)
        }
    }

    fn score_text(&self, against: &Against, written: &str, bound: Bound<'_>) -> Option<f32> {
        let Target { scores, lexicon, themes, .. } = *bound.target;
        let text = scores.text(written);
        // Keys leave out punctuation, which is all that some values have.
        let is_equal =
            text.key == against.text.key && (!text.key.is_empty() || *against.text.written == *written);
        if is_equal && !against.operator.orders() {
            return Some(1.0);
        }
        if let Some(wanted) = against.number {
            let is_lenient = against.approximate || bound.term.approximate;
            return match number_in(&text, bound, is_lenient).filter(|_| self.unit.is_none()) {
                Some(number) => {
                    Some(against.compare(number, wanted)? * if text.words.len() > 1 { RESTATED } else { 1.0 })
                }
                None if against.operator.orders()
                    || self.unit.is_some()
                    || lexicon.state(written) == Some(State::Missing) =>
                {
                    None
                }
                None => Some(0.0),
            };
        } else if !against.approximate || text.key.is_empty() {
            return Some(0.0);
        }
        if let (Some(State::Truth(found)), Some(wanted)) = (lexicon.state(written), against.truth(bound))
            && (found != wanted
                || ["true", "false", "yes", "no"]
                    .iter()
                    .any(|word| *word == text.key || *word == against.text.key))
        {
            return Some(f32::from(found == wanted) * RESTATED);
        }
        let number = number_in(&text, bound, true);
        let restated =
            if number.is_some() && number == number_in(&against.text, bound, true) { RESTATED } else { 0.0 };
        Some(scores.score(Role::Value, (&against.text, &against.themes), (&text, themes)).max(restated))
    }
}

impl Against {
    /// `!=` is scored as `=`, and turned round by the caller.
    fn compare(&self, found: Number, wanted: Number) -> Option<f32> {
        let order = found.partial_cmp(&wanted)?;
        Some(f32::from(self.operator.holds(order) != (self.operator == Operator::NotEqual)))
    }

    fn truth(&self, bound: Bound<'_>) -> Option<bool> {
        match (self.number.and_then(Number::whole), bound.target.lexicon.state(&self.text.written)) {
            (Some(bit @ (0 | 1)), _) => Some(bit == 1),
            (None, Some(State::Truth(truth))) => Some(truth),
            _ => None,
        }
    }

    fn score_truth(&self, found: bool, bound: Bound<'_>) -> Option<f32> {
        if self.operator.orders() {
            return None;
        }
        let of_quantity = |quantity: &Quantity| {
            quantity.own_truth(&self.text.written).or_else(|| Some(self.truth(bound)? != bound.is_inverted()))
        };
        let wanted = bound.reading.quantity.as_ref().map_or_else(|| self.truth(bound), of_quantity)?;
        Some(f32::from(found == wanted))
    }
}

/// Whether a text is a number as the device wrote it: `second` for 2, or `"21 °C"`.
fn spells(text: &Text, number: Number, bound: Bound<'_>) -> bool {
    let has_letters = |text: &str| text.contains(|c: char| c.is_alphabetic() && !matches!(c, 'e' | 'E'));
    let written = bound.message.document_of(bound.reading).text(bound.reading.node);
    match text.words.as_slice() {
        all if !all.iter().any(|word| words::is_number(word)) => false,
        _ if has_letters(&text.key) != written.is_some_and(has_letters) => false,
        [only] => Number::parse(only) == Some(number),
        _ => written.map_or_else(|| words::key(&number.to_string()), words::key) == text.key,
    }
}

/// The number that a text is: `third`, or with `is_lenient` also `3rd floor` in a field called `floor`.
fn number_in(text: &Text, bound: Bound<'_>, is_lenient: bool) -> Option<Number> {
    let is_name = |word: &String| {
        bound.term.text.iter().any(|term| term.words.contains(word)) || bound.reading.names.has(word)
    };
    let mut rest = text.words.iter().filter(|word| words::is_number(word) || !is_lenient || !is_name(word));
    let (Some(only), None) = (rest.next(), rest.next()) else { return None };
    Number::parse(only).filter(|_| words::is_number(only))
}
