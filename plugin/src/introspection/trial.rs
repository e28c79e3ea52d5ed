//! A query that is being tried out.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::Part;
use crate::engine::Engine;
use crate::matcher::{self, NearMatch, QueryId};
use crate::query::QueryError;
use crate::render::{Delivery, Score, shown};

pub struct Trial(matcher::Trial);

/// A field that a term binds, or nearly does. Those of devices that are alike are equal.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Lead {
    pub term: String,
    /// Its path, or the level of the topic that names it.
    field: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    quantity: Option<String>,
    /// What the device sends.
    unit: Option<String>,
    /// Where the score depends on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    #[serde(rename = "score", serialize_with = "as_score")]
    pub thousandths: u16,
    /// Why no `min` lets it in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left_out: Option<String>,
}

fn as_score<S: serde::Serializer>(thousandths: &u16, serializer: S) -> Result<S::Ok, S::Error> {
    Score(f32::from(*thousandths) / 1000.0).serialize(serializer)
}

impl Engine {
    #[doc(hidden)]
    pub fn trial(&self, query: &str) -> Result<Trial, QueryError> {
        matcher::Trial::new(query, &self.matcher, &self.lexicon).map(Trial)
    }
}

impl Part<'_> {
    /// Shows each lead with its value, and that value's unit.
    pub fn leads(self, trial: &Trial, mut each: impl FnMut(Lead, Value, Option<&str>)) {
        let message = self.resolved();
        let show = |NearMatch { term, reading, unit, score, is_by_value, exclusion }: NearMatch<'_>| {
            let unit =
                unit.filter(|unit| reading.sent_in().is_some_and(|own| own.dimension == unit.dimension));
            let value = shown(reading, message, unit);
            let lead = Lead {
                term: term.into(),
                field: match (&*reading.names.own, &*reading.names.parent) {
                    _ if !reading.path.is_empty() => message.rule_path(reading).into(),
                    (own @ ("state" | "value"), parent) if !parent.is_empty() => format!("{parent}/{own}"),
                    (own, _) => own.into(),
                },
                file: reading.context.as_ref().map(|context| context.fact.file.to_string()),
                quantity: reading.quantity.as_ref().map(|quantity| quantity.name.clone()),
                unit: reading.sent_in().map(|unit| unit.symbol.clone()),
                value: is_by_value.then(|| value.as_str().map_or_else(|| value.to_string(), String::from)),
                thousandths: (Score(score).rounded() * 1000.0).round() as u16,
                left_out: exclusion,
            };
            each(lead, value, unit.or(reading.delivered_in()).map(|unit| unit.symbol.as_str()));
        };
        self.with_target(|target| trial.0.visit(message, target, show));
    }

    /// What it delivers, if it satisfies the query, which need not be the one that it was replayed for.
    pub fn render(self, query: QueryId) -> Option<Delivery> {
        self.event.render_part(self.at, query).map(Arc::unwrap_or_clone)
    }
}
