//! Says how a query is read, and why it may never deliver.

use super::Engine;
use crate::decode::Document;
use crate::matcher::{Term, Warning, related};
use crate::query::{self, Form, Format, Function, Purpose, Query, asks_for_deliveries};
use crate::render::{self, Score};
use crate::resolve::{Shape, Whose};

/// What a query's deliveries can have.
#[allow(missing_docs, reason = "it is hidden from the docs")]
pub struct DeliveryKeys {
    pub keys: Vec<&'static str>,
    /// Those under `values`, or `None` if `*` leaves them open.
    pub terms: Option<Vec<String>>,
    pub is_report: bool,
    pub is_json: bool,
    pub can_clear: bool,
}

impl Engine {
    /// The JSON that `$explain` delivers. It tells only of topics that `may_read` allows.
    pub fn explain(&self, query: &str, may_read: impl Fn(&str) -> bool) -> Vec<u8> {
        let read = query::refuse_slash(query, &self.lexicon.units)
            .and_then(|()| self.matcher.read(query, &self.lexicon));
        let shapes = self.readable_shapes(may_read);
        let read = read.map(|(query, terms)| {
            let warnings = self.warnings_of((&query, &terms), &shapes);
            (query, terms, warnings)
        });
        render::explain(query, read, &shapes, &self.lexicon, &self.matcher)
    }

    /// Why a query may never deliver, going by the messages that the engine has read on topics that `may_read` allows.
    #[doc(hidden)]
    pub fn warnings(&self, query: &str, may_read: impl Fn(&str) -> bool) -> Vec<Warning> {
        let read = |purpose| self.matcher.read_for(query, purpose, &self.lexicon).ok();
        let Some((query, terms)) = read(Purpose::Standing).or_else(|| read(Purpose::Table)) else {
            return Vec::new();
        };
        self.warnings_of((&query, &terms), &self.readable_shapes(may_read))
    }

    fn readable_shapes(&self, may_read: impl Fn(&str) -> bool) -> Vec<&Shape> {
        let mut shapes = self.resolver.known();
        shapes.retain(|shape| !shape.topic.starts_with('$') && may_read(&shape.topic));
        shapes
    }

    fn warnings_of(&self, read: (&Query, &[Term]), shapes: &[&Shape]) -> Vec<Warning> {
        let nothing = Document::default();
        // A delivery that was published again has every term of its query, and is no device's message.
        let is_of_use = |shape: &&&Shape| {
            !shape.readings().is_empty() && (asks_for_deliveries(read.0) || !shape.is_delivery)
        };
        let known = shapes.iter().filter(is_of_use).map(|shape| {
            let whose = Whose { source: &shape.source, device: &shape.identity.device, key: shape.salt };
            self.resolver.resolved(shape, &nothing, whose, &self.lexicon)
        });
        self.matcher.warnings(read, &known.collect::<Vec<_>>(), &self.lexicon)
    }

    /// How well `found` answers `asked`, from 0 to 1, in the light of some theme tags.
    pub fn related(&self, asked: &str, found: &str, tags: &[String]) -> f64 {
        Score(related(asked, found, tags, &self.lexicon, &self.matcher.scores)).rounded()
    }

    /// `None` if the query has a mistake.
    #[doc(hidden)]
    pub fn delivery_keys(&self, query: &str) -> Option<DeliveryKeys> {
        let (query, _) = self.matcher.read(query, &self.lexicon).ok()?;
        let (is_report, is_json) = (query.is_table(), query.options.format == Format::Json);
        let form = query.situation.as_ref().map(|situation| situation.form).filter(|_| !is_report);
        let (function, has_result) = (form.and_then(|form| form.function()), !query.formulas.is_empty());
        let has_values = is_json && !is_report;
        let keys = [
            (has_values, "source score values matches tags context topic"),
            (!is_json, "topic score payload"),
            (is_json && is_report, "from rows"),
            (has_values && form.is_some(), "events"),
            (has_values && function.is_some(), "aggregate"),
            (has_values && has_result, render::RESULT),
        ];
        let results = [(function == Some(Function::Count), "count"), (has_result, render::RESULT)];
        let results =
            results.into_iter().filter(|(is_given, _)| *is_given).map(|(_, name)| Some(name.into()));
        let terms = query.predicates.into_iter().map(|predicate| Some(predicate.term?.text)).chain(results);
        Some(DeliveryKeys {
            keys: keys
                .into_iter()
                .filter(|(is_given, _)| *is_given)
                .flat_map(|(_, keys)| keys.split(' '))
                .collect(),
            terms: terms.filter(|_| has_values).collect(),
            is_report,
            is_json,
            can_clear: form.is_some_and(|form| form != Form::Reading),
        })
    }
}
