//! One field as it was understood, and its value in a message.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::confidence::Confidence;
use super::context::Context;
use super::decoding::Decoding;
use super::names::Names;
use super::outline;
use super::qualifiers::Qualifiers;
use super::recognition::is_listed_as;
use super::unit::UnitFrom;
use crate::decode::{Amount, Content, Document, NodeId, amount};
use crate::device::PointKey;
use crate::discovery::{ANY_OTHER, UNKNOWN_TRUTH};
use crate::lexicon::{Command, Lexicon, Quantity, State, Unit};
use crate::number::Number;

pub struct Reading {
    pub node: NodeId,
    pub path: Box<str>,
    pub names: Names,
    pub quantity: Option<Quantity>,
    /// The unit that the device sends it in.
    pub unit: Option<(Unit, UnitFrom)>,
    pub qualifiers: Qualifiers,
    pub confidence: Confidence,
    pub view: View,
    /// An override speaks of it.
    pub is_corrected: bool,
    /// A threshold, an offset or a fault of whatever the rest of its name says.
    pub is_setting: bool,
    /// It repeats another reading of the message in a second unit.
    pub is_echo: bool,
    /// It is the envelope's, and every part of the message has it.
    pub is_shared: bool,
    pub point: PointKey,
    pub decoding: Decoding,
    pub why: Why,
    pub command: Option<Box<StatedCommand>>,
    /// Where it is the site's value, and not the message's.
    pub context: Option<Box<Context>>,
}

/// How an override, a profile or a convention says that a field is set.
#[derive(PartialEq)]
pub struct StatedCommand {
    pub command: Arc<Command>,
    /// It wins over an announcement.
    pub is_override: bool,
}

/// A field such as `error_code` has two readings: a fault, and the number that it is.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum View {
    #[default]
    Only,
    /// It answers only terms for its quantity.
    Measured,
    /// It answers all other terms, and is not listed.
    Written,
}

/// What settled the quantity.
#[derive(PartialEq)]
pub enum Why {
    Config,
    Discovery,
    Site,
    Convention(&'static str),
    Profile(Arc<str>),
    Name(String),
    Dismissed(String),
    /// Another gateway has.
    Relayed,
    UnknownName,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// In the unit that the device sends.
    Number(Number),
    Truth(bool),
    Text(&'a str),
    /// Not a reading, for this reason. It satisfies nothing.
    Suspect(&'static str),
    Null,
}

impl Reading {
    /// Its path in the whole message, of which `document` may be a part.
    pub fn whole_path(&self, document: &Document) -> Cow<'_, str> {
        if self.context.is_some() { (*self.path).into() } else { document.whole_path(self.node, &self.path) }
    }

    /// What a rule calls it. A record's position in a list may change, where its name does not.
    pub fn lasting_path(&self, document: &Document) -> Cow<'_, str> {
        let path = self.whole_path(document);
        let is_listed = path.split('.').any(|step| step.parse::<usize>().is_ok());
        if is_listed && !path.contains(&*self.names.own) { (*self.names.own).into() } else { path }
    }

    pub fn is_withheld(&self) -> bool {
        self.confidence.withheld().is_some()
    }

    pub(super) fn dismiss(&mut self, word: &str) {
        (self.quantity, self.unit, self.why) = (None, None, Why::Dismissed(word.into()));
        self.confidence = Confidence::CERTAIN;
    }

    pub fn sent_in(&self) -> Option<&Unit> {
        self.unit.as_ref().map(|(unit, _)| unit)
    }

    /// The unit that it is delivered in when the query names none.
    pub fn delivered_in(&self) -> Option<&Unit> {
        let sent = self.sent_in()?;
        self.quantity.as_ref().and_then(|quantity| quantity.delivered_in(sent.dimension)).or(Some(sent))
    }

    /// `number` in `unit`, or in the usual unit. `None` if it cannot be had in that one.
    pub fn convert(&self, number: Number, unit: Option<&Unit>) -> Option<Number> {
        match (self.sent_in(), unit.or_else(|| self.delivered_in())) {
            (Some(sent), Some(wanted)) => sent.convert(number, wanted),
            (None, None) => Some(number),
            _ => None,
        }
    }

    /// About what [`Self::convert`] gives.
    #[inline(always)]
    pub fn estimate(&self, number: Number, unit: Option<&Unit>) -> Option<f64> {
        match (self.sent_in(), unit.or_else(|| self.delivered_in())) {
            (Some(sent), Some(wanted)) => sent.estimate(number.as_f64(), wanted),
            (None, None) => Some(number.as_f64()),
            _ => None,
        }
    }

    /// The value, with every check that needs no history.
    #[inline(always)]
    pub fn value<'a>(&self, document: &'a Document, lexicon: &Lexicon) -> Value<'a> {
        self.ordinary_number(document).map_or_else(|| self.checked_value(document, lexicon), Value::Number)
    }

    /// Its value, if that is a number which needs no scale and no check.
    #[inline(always)]
    pub fn ordinary_number(&self, document: &Document) -> Option<Number> {
        let Content::Number(number) = document.content(self.node) else { return None };
        self.decoding.ordinary?.contains(number.as_f64()).then_some(number)
    }

    fn checked_value<'a>(&self, document: &'a Document, lexicon: &Lexicon) -> Value<'a> {
        if self.decoding.quality.iter().any(|(node, quality)| quality.is_bad(document, *node, lexicon)) {
            return Value::Suspect("is of bad quality, as its sender says");
        }
        let content = document.content(self.node);
        let Some(quantity) = &self.quantity else { return self.plain_value(document) };
        if quantity.is_flag {
            let truth =
                self.truth(document, quantity, lexicon).map(|truth| truth != self.decoding.always_inverted);
            return truth.map_or(Value::Suspect("is neither true nor false"), Value::Truth);
        }
        let sent = match content {
            Content::Number(number) => number,
            Content::Text(span) => match amount(document.str(span)) {
                Some(Amount::Number { number, unit, .. })
                    if unit.is_empty() || lexicon.units.parse(unit).is_some() =>
                {
                    number
                }
                Some(Amount::AmbiguousComma) => {
                    return Value::Suspect("has a comma that may mark decimals or thousands");
                }
                _ => return Value::Suspect("is not a number"),
            },
            _ => return Value::Suspect("is not a number"),
        };
        let number = self.scaled(sent);
        if self.decoding.has_wrong_unit {
            Value::Suspect("is in a unit that is unknown or of another kind")
        } else if quantity.errors.contains(&number.as_f64())
            || lexicon.grammar.errors.numbers.contains(&sent.as_f64())
            || self.decoding.stated.as_ref().is_some_and(|stated| stated.errors.contains(&sent.as_f64()))
        {
            Value::Suspect("is what sensors send when they fail")
        } else if !number.as_f64().is_finite()
            || self.decoding.valid.is_some_and(|valid| !valid.contains(number.as_f64()))
        {
            Value::Suspect("is outside what this quantity can be")
        } else {
            Value::Number(number)
        }
    }

    fn plain_value<'a>(&self, document: &'a Document) -> Value<'a> {
        match document.content(self.node) {
            Content::Bool(truth) => Value::Truth(truth != self.decoding.always_inverted),
            Content::Number(number) => Value::Number(self.scaled(number)),
            Content::Text(span) if self.context.as_ref().is_some_and(|context| context.is_text) => {
                Value::Text(document.str(span))
            }
            Content::Text(span) => match amount(document.str(span)) {
                Some(Amount::Number { number, unit: "", is_code: false }) => {
                    Value::Number(self.scaled(number))
                }
                Some(Amount::Number { number, unit, .. })
                    if !unit.is_empty() && self.decoding.unit_in_value =>
                {
                    Value::Number(self.scaled(number))
                }
                _ => Value::Text(document.str(span)),
            },
            _ => Value::Null,
        }
    }

    fn scaled(&self, number: Number) -> Number {
        self.decoding
            .scale_and_offset
            .map_or(number, |(scale, offset)| Number::computed(number.as_f64() * scale + offset))
    }

    /// Whether this message's value of a flag is taken as the opposite of what it says.
    pub fn is_read_inverted(&self, document: &Document, lexicon: &Lexicon) -> bool {
        let as_written = self
            .quantity
            .as_ref()
            .and_then(|quantity| lexicon.truth(self.written_truth(document), quantity, false));
        as_written.is_some_and(|truth| self.value(document, lexicon) == Value::Truth(!truth))
    }

    fn written_truth<'a>(&self, document: &'a Document) -> &'a str {
        match (document.content(self.node), outline::number(document, self.node).and_then(Number::whole)) {
            (Content::Bool(true), _) | (_, Some(1)) => "true",
            (Content::Bool(false), _) | (_, Some(0)) => "false",
            (Content::Text(span), _) => document.str(span).trim(),
            _ => "",
        }
    }

    fn truth(&self, document: &Document, quantity: &Quantity, lexicon: &Lexicon) -> Option<bool> {
        let (written, number) = (self.written_truth(document), outline::number(document, self.node));
        if let Some(stated) = &self.decoding.stated {
            let is_sent = |listed: &String| {
                is_listed_as(listed, written) || number.is_some() && Number::parse(listed) == number
            };
            let has_value =
                || number.is_some() || !written.is_empty() && lexicon.state(written) != Some(State::Missing);
            let side =
                |fits: &dyn Fn(&String) -> bool| stated.truths.iter().position(|all| all.iter().any(fits));
            if number.is_some_and(|number| stated.errors.contains(&number.as_f64())) {
                return None;
            } else if let Some(side) = side(&is_sent)
                .or_else(|| side(&|listed| (listed == "*" || listed == ANY_OTHER) && has_value()))
            {
                return Some(side == 1);
            } else if stated.is_closed {
                return None;
            } else if side(&|listed| listed == UNKNOWN_TRUTH).is_some() {
                return quantity.own_truth(written);
            }
        }
        let by_code =
            || Some((number.filter(|_| quantity.is_code)?.as_f64() != 0.0) != self.decoding.inverted);
        lexicon.truth(written, quantity, self.decoding.inverted).or_else(by_code)
    }

    /// Of a message's own readings, which have no context.
    pub fn is_same_as(&self, other: &Reading) -> bool {
        let Reading {
            node,
            path,
            names,
            quantity,
            unit,
            qualifiers,
            confidence,
            view,
            is_corrected,
            is_setting,
            is_echo,
            is_shared,
            point,
            decoding,
            why,
            command,
            context: _,
        } = self;
        (node, path, names, quantity, unit)
            == (&other.node, &other.path, &other.names, &other.quantity, &other.unit)
            && (qualifiers, is_setting, is_echo, decoding, why)
                == (&other.qualifiers, &other.is_setting, &other.is_echo, &other.decoding, &other.why)
            && (is_corrected, command) == (&other.is_corrected, &other.command)
            && (is_shared, point, confidence, view)
                == (&other.is_shared, &other.point, &other.confidence, &other.view)
    }

    pub fn heap_bytes(&self) -> usize {
        self.path.len()
            + self.point.name.len()
            + self.names.heap_bytes()
            + self.qualifiers.others.iter().map(|word| word.len() + 40).sum::<usize>()
            + 96
    }
}
