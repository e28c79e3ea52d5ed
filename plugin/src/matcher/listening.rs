//! Evaluates a message for situations. A situation is a listener of each message that binds one of its terms.

use std::sync::Arc;

use tildemq_relatedness::words;

use super::triggering::Positions;
use super::{Candidate, Evaluation, Evidence, PredicateKey, QueryId, SharedPredicate, SharedTerm, TermKey};
use crate::number::Number;
use crate::query::Format;
use crate::resolve::{Reading, Resolved, Value};
use crate::site::Supply;

impl<'a> Evaluation<'a> {
    fn bound_terms(&self) -> impl Iterator<Item = &'a SharedTerm> {
        self.plan.bindings().filter_map(|(key, _)| self.matcher.terms.get(*key))
    }

    /// Whether the message binds a term in any situation's conditions.
    pub fn has_listeners(&self) -> bool {
        self.bound_terms().any(|term| !term.listeners.is_empty())
    }

    /// Every such situation. One may come up twice.
    pub fn listeners(&self) -> impl Iterator<Item = QueryId> {
        self.bound_terms().flat_map(|term| &term.listeners).map(|key| QueryId(*key))
    }

    /// Visits those that the message could give a new state. One may come up twice.
    pub fn for_triggered(&self, mut visit: impl FnMut(QueryId)) {
        self.bound_terms().flat_map(|term| &term.unindexed).for_each(|key| visit(QueryId(*key)));
        self.for_satisfied_triggers(true, &mut |trigger| {
            trigger.watchers.iter().for_each(|key| visit(QueryId(*key)))
        });
    }

    /// Situations hear a message in this order: by their oldest bound term, and then by their own age. `None` for one
    /// that is no listener.
    pub fn listener_rank(&self, id: QueryId) -> Option<(u64, u64)> {
        let standing = self.matcher.queries.get(id.0)?;
        let terms = standing.listens_to.iter().map(|key| &self.matcher.terms[*key]);
        let oldest = terms
            .filter(|term| term.bound.get().0 == self.matcher.message_number.get())
            .map(|term| term.serial)
            .min()?;
        Some((oldest, standing.serial))
    }

    fn predicate(&self, id: QueryId, position: usize) -> &'a SharedPredicate {
        &self.matcher.predicates[self.matcher.queries[id.0].predicates[position].0]
    }

    pub fn message(&self) -> Resolved<'a> {
        self.message
    }

    /// Visits the message's own readings that any situation's terms bind. One may come up twice.
    pub fn for_heard_readings(&self, mut visit: impl FnMut(&'a Reading, Value<'a>)) {
        let is_heard =
            |key: &TermKey| self.matcher.terms.get(*key).is_some_and(|term| !term.listeners.is_empty());
        for (_, binding) in self.plan.bindings().filter(|(key, _)| is_heard(key)) {
            let own = binding
                .best_named(self.message.shape)
                .filter(|one| one.reading.context.is_none() && !one.reading.is_shared);
            own.for_each(|candidate| visit(candidate.reading, self.value(candidate)));
        }
    }

    /// Visits each reading that answers a predicate, with its value, its truth and its score.
    pub fn for_answers(
        &self,
        id: QueryId,
        position: usize,
        mut visit: impl FnMut(&'a Reading, Value<'a>, (bool, f32)),
    ) {
        let key = self.matcher.queries[id.0].predicates[position].0;
        let predicate = &self.matcher.predicates[key];
        let is_alone = self.best_named(predicate).nth(1).is_none();
        for candidate in self.best_named(predicate) {
            let outcome = if is_alone { self.outcome(key) } else { self.judge(predicate, candidate).1 };
            if let Some(outcome) = outcome {
                visit(candidate.reading, self.value(candidate), outcome);
            }
        }
    }

    /// A reading's number in the unit of a predicate, or else in its quantity's.
    pub fn in_unit(&self, id: QueryId, position: usize, reading: &Reading, number: Number) -> Option<f64> {
        let comparison = &self.predicate(id, position).comparison;
        if comparison.is_operand {
            return comparison.operand(number, reading);
        }
        let usual = reading.quantity.as_ref().and_then(|quantity| quantity.unit.as_ref());
        Some(reading.convert(number, comparison.unit.as_ref().or(usual))?.as_f64())
    }

    /// Where the site puts the sender among its meters.
    pub fn supply(&self) -> Option<Arc<Supply>> {
        self.matcher.enricher.supply(self.message.shape)
    }

    /// Whether a query has matched by the envelope's fields and none of this part's own, as it may have in every part.
    pub fn is_matched_by_envelope(&self, id: QueryId) -> bool {
        let Some(standing) = self.matcher.queries.get(id.0) else { return false };
        let is_helpful = |(at, (key, _)): &(usize, &(PredicateKey, String))| {
            self.outcome(*key).is_some_and(|(truth, _)| truth == (standing.affirmed >> at & 1 == 1))
        };
        let helpful = standing.predicates.iter().enumerate().filter(is_helpful);
        let mut readings = helpful.flat_map(|(_, (key, _))| self.best_named(&self.matcher.predicates[*key]));
        let mut has_shared = false;
        let has_own = readings.any(|Candidate { reading, .. }| {
            has_shared |= reading.is_shared;
            !reading.is_shared && reading.context.is_none()
        });
        has_shared && !has_own
    }

    /// Appends a term's value, in one spelling: `2` and `Floor 2` are one floor.
    pub fn append_value(&self, id: QueryId, position: usize, key: &mut String) -> Option<()> {
        const MAX_BYTES: usize = 256;
        let candidate = self.best_named(self.predicate(id, position)).next()?;
        let spelt = candidate.reading.context.as_ref().and_then(|context| context.spellings.first());
        match (spelt, self.value(candidate)) {
            (Some(spelt), _) => key.push_str(spelt),
            (_, Value::Text(text)) if text.len() <= MAX_BYTES => {
                key.push_str(&self.matcher.scores.text(text).key)
            }
            (_, Value::Number(number)) => key.push_str(&words::key(&number.to_string())),
            (_, Value::Truth(truth)) => key.push_str(if truth { "true" } else { "false" }),
            _ => return None,
        }
        key.push('/');
        Some(())
    }

    /// What the message says of some of a query's predicates, whether they hold or not.
    pub fn evidence_for(&self, id: QueryId, positions: Positions, score: f32) -> Option<Evidence<'_>> {
        let standing = self.matcher.queries.get(id.0)?;
        let chosen =
            standing.predicates.iter().enumerate().filter(|(position, _)| positions >> position & 1 == 1);
        let reasons = chosen.filter_map(|(position, (key, _))| Some((position, self.outcome(*key)?.0, true)));
        Some(self.evidence_of(standing, score, reasons.collect()))
    }

    /// Whether any message of this shape could match, whatever its values.
    pub fn could_match(&self, id: QueryId) -> bool {
        let Some(standing) = self.matcher.queries.get(id.0) else { return false };
        if standing.options.format == Format::Readings {
            return true;
        } else if standing.is_situation {
            // One without readings may clear a retained message, and any measurement is a sign of life.
            let model = &self.message.shape.model;
            let tells_health =
                model.sender.availability.is_some() || standing.is_about_life && model.is_measured;
            return model.readings.is_empty() || tells_health || self.listener_rank(id).is_some();
        }
        let at_best = |position: usize| {
            self.binding(self.predicate(id, position)).map(|_| (standing.affirmed >> position & 1 == 1, 1.0))
        };
        standing.condition.is(true, &at_best).is_some()
    }
}
