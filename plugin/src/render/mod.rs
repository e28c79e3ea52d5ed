//! What subscribers and commands are shown. Every shape here is public, so fields are added and never changed.

mod delivery;
mod explanation;
mod inspection;
mod line_protocol;
mod occurrence;
pub mod prometheus;
pub mod readings;
mod senml;
mod series;
mod summary;
mod table;
mod withholding;

use std::borrow::Cow;
use std::sync::Arc;

pub use delivery::{Delivery, READINGS_TYPE, SituationState, deliver};
pub use explanation::explain;
pub use inspection::inspect;
pub use line_protocol::write_line;
pub use occurrence::{Occurrence, RenderedContribution, occur};
use serde::{Serialize, Serializer};
pub use series::{Labels, Sample};
pub use summary::{Quoted, Summary, quoted};
pub use table::{Naming, RenderedRow, tabulate};
pub use withholding::Withheld;

use crate::decode::Content;
use crate::lexicon::Unit;
use crate::matcher::SiteValue;
use crate::number::Number;
use crate::query::Computed;
use crate::resolve::{Confidence, Reading, Resolved, UnitFrom, Value};

/// A reading's value as a delivery would have it.
pub fn shown(reading: &Reading, message: Resolved<'_>, unit: Option<&Unit>) -> serde_json::Value {
    serde_json::json!(Entry::new(reading, message, unit, 1.0).value)
}

/// The key of a formula's result among the values.
pub const RESULT: &str = "result";
/// Room for most deliveries.
const USUAL_BYTES: usize = 768;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(untagged)]
enum Shown<'a> {
    Number(Number),
    Bool(bool),
    Text(&'a str),
    Null,
}

/// A formula's result.
#[derive(Serialize)]
struct Amount<'a> {
    value: Number,
    unit: Option<&'a str>,
}

impl<'a> Amount<'a> {
    fn of(computed: &'a Computed) -> Amount<'a> {
        Amount { value: Number::Float(computed.result), unit: computed.unit.as_deref() }
    }
}

/// One reading, as `matches` and `inspect` list it.
#[derive(Serialize)]
struct Entry<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    term: Option<&'a str>,
    path: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    via: Option<&'a [Arc<str>]>,
    /// The site's values have neither this nor `raw`.
    #[serde(skip_serializing_if = "Option::is_none")]
    quantity: Option<Option<&'a str>>,
    value: Shown<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unit: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unit_from: Option<UnitFrom>,
    #[serde(skip_serializing_if = "Option::is_none")]
    raw: Option<Shown<'a>>,
    score: Score,
    /// Of a reading with a quantity.
    #[serde(skip_serializing_if = "Option::is_none")]
    confidence: Option<Confidence>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    suspect: bool,
}

impl<'a> Entry<'a> {
    fn of_site(value: &'a SiteValue, message: Resolved<'a>) -> Entry<'a> {
        Entry::new(&value.reading, message, None, 1.0).with_via(Some(&value.via))
    }

    /// A way that ends at the message's own entity is not shown.
    fn with_via(self, via: Option<&'a Arc<[Arc<str>]>>) -> Entry<'a> {
        Entry { via: via.map(|via| &**via).filter(|via| via.len() > 1), ..self }
    }

    /// With its number in `unit`, or in its quantity's.
    fn new(reading: &'a Reading, message: Resolved<'a>, unit: Option<&'a Unit>, score: f32) -> Entry<'a> {
        let value = message.value(reading);
        let shown = match (value, reading.quantity.as_ref().and_then(|quantity| quantity.shown_as.as_ref())) {
            // A formula takes a bare number as it is.
            (Value::Number(number), _) if reading.sent_in().is_none() && reading.quantity.is_none() => {
                Shown::Number(number)
            }
            (Value::Number(number), _) => reading.convert(number, unit).map_or(Shown::Null, Shown::Number),
            (Value::Truth(truth), Some(words)) => Shown::Text(&words[usize::from(truth)]),
            (Value::Truth(truth), None) => Shown::Bool(truth),
            (Value::Text(text), _) => Shown::Text(text),
            (Value::Suspect(_) | Value::Null, _) => Shown::Null,
        };
        let (fact, document) = (reading.context.as_ref().map(|context| &context.fact), message.document);
        Entry {
            term: None,
            path: reading.whole_path(document),
            file: fact.map(|fact| &*fact.file),
            via: None,
            quantity: fact
                .is_none()
                .then(|| reading.quantity.as_ref().map(|quantity| quantity.name.as_str())),
            value: shown,
            unit: reading.delivered_in().map(|usual| unit.unwrap_or(usual).symbol.as_str()),
            unit_from: reading.unit.as_ref().map(|(_, from)| *from),
            raw: fact.is_none().then(|| match document.content(reading.node) {
                Content::Number(number) => Shown::Number(number),
                Content::Bool(truth) => Shown::Bool(truth),
                Content::Text(span) => Shown::Text(document.str(span)),
                _ => Shown::Null,
            }),
            score: Score(score),
            confidence: reading.quantity.as_ref().map(|_| reading.confidence),
            suspect: matches!(value, Value::Suspect(_)),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Score(pub f32);

impl Score {
    /// Rounded down to three decimals, so that the score that is shown passes as a `min`.
    pub fn rounded(self) -> f64 {
        (f64::from(self.0) * 1000.0 + 5e-4).floor() / 1000.0
    }
}

impl Serialize for Score {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Number::Float(self.rounded()).serialize(serializer)
    }
}

fn to_cbor(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).expect("memory takes any bytes");
    bytes
}

fn to_json(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(USUAL_BYTES);
    serde_json::to_writer(&mut bytes, value).expect("maps here have text keys, and memory takes any bytes");
    bytes.shrink_to_fit();
    bytes
}
