//! A message's fields and context, as data.

use std::sync::{Arc, Weak};

use serde::Serialize;
use serde_json::Value;

use crate::engine::Event;
use crate::matcher::{Target, plainness};
use crate::render::shown;
use crate::resolve::{self, Shape, UnitFrom, Why};
use crate::site::Enrichment;

/// Equal for messages that were read by the very same shape, in an engine or in its snapshots.
pub struct Mark(Weak<Shape>);

impl PartialEq for Mark {
    fn eq(&self, other: &Mark) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

pub struct Field<'a> {
    /// As a rule about it would give it.
    pub path: &'a str,
    /// As an exact term would give it.
    pub name: &'a str,
    pub quantity: Option<&'a str>,
    /// `null` where it is suspect.
    pub value: Value,
    pub unit: Option<&'a str>,
    pub sent_in: Option<&'a str>,
    /// For a quantity that is true or false: which, and whether the device says the opposite.
    pub truth: Option<bool>,
    pub is_flag: bool,
    pub is_inverted: bool,
    /// It is about the device itself.
    pub is_internal: bool,
    /// It repeats another in a second unit.
    pub is_echo: bool,
    pub doubt: Option<Doubt>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    GuessedUnit,
    Unrecognised,
}

impl Event<'_> {
    #[doc(hidden)]
    pub fn source(&self) -> &str {
        &self.shape.source
    }

    #[doc(hidden)]
    pub fn mark(&self) -> Mark {
        Mark(Arc::downgrade(&self.shape))
    }

    /// The source, where it is one of several on its topic.
    #[doc(hidden)]
    pub fn identity(&self) -> Option<&str> {
        self.shape.identity()
    }

    /// In the order of `inspect`.
    #[doc(hidden)]
    pub fn fields(&self) -> impl Iterator<Item = Field<'_>> {
        let message = self.resolved();
        self.shape.readings().iter().map(move |reading| {
            let (value, quantity) = (message.value(reading), reading.quantity.as_ref());
            let doubt = match (&reading.unit, &reading.why, value) {
                (Some((_, UnitFrom::Assumed)), ..) => Some(Doubt::GuessedUnit),
                (_, Why::UnknownName, resolve::Value::Number(_) | resolve::Value::Truth(_)) => {
                    Some(Doubt::Unrecognised)
                }
                _ => None,
            };
            let is_flag = quantity.is_some_and(|quantity| quantity.is_flag);
            Field {
                path: reading.lasting_path(),
                name: &reading.names.own,
                quantity: quantity.map(|quantity| quantity.name.as_str()),
                value: shown(reading, message, None),
                unit: reading.delivered_in().map(|unit| unit.symbol.as_str()),
                sent_in: reading.sent_in().map(|unit| unit.symbol.as_str()),
                truth: if let resolve::Value::Truth(truth) = value { Some(truth) } else { None },
                is_flag,
                is_inverted: is_flag && reading.is_read_inverted(message.document, message.lexicon),
                is_internal: quantity.is_some() && plainness(reading, message.lexicon) == 0.0,
                is_echo: reading.is_echo,
                doubt,
            }
        })
    }

    /// Whether the device has announced this field to Home Assistant itself.
    #[doc(hidden)]
    pub fn is_known_to_home_assistant(&self, path: &str) -> bool {
        self.engine.discovery.is_known_to_home_assistant(&self.shape.topic, path)
    }

    /// The `floor` or the `room` that the message is from. A field of its own must have that very name: a dimmer has a
    /// `level` too.
    #[doc(hidden)]
    pub fn place(&self, kind: &str) -> Option<String> {
        let own = self
            .shape
            .readings()
            .iter()
            .find(|reading| reading.quantity.is_none() && reading.names.has(kind));
        match own.map(|reading| shown(reading, self.resolved(), None)) {
            Some(Value::String(text)) => return Some(text),
            Some(Value::Number(number)) => return Some(number.to_string()),
            _ if self.engine.matcher.enricher.site.0.is_empty() => return None,
            _ => {}
        }
        let (_, terms) = self.engine.matcher.read(&format!("{kind}~"), &self.engine.lexicon).ok()?;
        let (found, _) =
            self.with_target(|target| target.enricher.find(&terms[0], target, &mut 0)).into_iter().next()?;
        let fact = &found.reading.context.as_ref()?.fact;
        Some(fact.alias.as_deref().unwrap_or(&fact.value).into())
    }

    /// The names and values of all that the site says of the sender.
    #[doc(hidden)]
    pub fn context(&self) -> Vec<(String, String)> {
        let all = self.with_target(|target| target.enricher.full_context(&Enrichment::default(), target));
        let facts =
            all.iter().filter_map(|value| value.reading.context.as_ref()).map(|context| &context.fact);
        facts.map(|fact| (fact.name.text.to_string(), fact.value.to_string())).collect()
    }

    pub(super) fn with_target<T>(&self, work: impl FnOnce(Target<'_>) -> T) -> T {
        let matcher = &self.engine.matcher;
        work(matcher.target(&self.shape, &matcher.scores.themes(self.shape.tags()), &self.engine.lexicon))
    }
}
