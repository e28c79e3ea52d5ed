//! Evaluates a message for situations. A situation is a listener of each message that binds one of its terms.

use tildemq_relatedness::words;

use super::triggering::Positions;
use super::{Evaluation, Evidence, QueryId, SharedPredicate, SharedTerm};
use crate::query::Outcome;
use crate::resolve::Value;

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
            .filter(|term| term.bound.get().0 == self.matcher.message_number)
            .map(|term| term.serial)
            .min()?;
        Some((oldest, standing.serial))
    }

    fn predicate(&self, id: QueryId, position: usize) -> &'a SharedPredicate {
        &self.matcher.predicates[self.matcher.queries[id.0].predicates[position].0]
    }

    pub fn outcome_at(&self, id: QueryId, position: usize) -> Outcome {
        self.outcome(self.matcher.queries[id.0].predicates[position].0)
    }

    /// Whether the site answers a predicate, and not the message.
    pub fn is_context(&self, id: QueryId, position: usize) -> bool {
        self.best_named(self.predicate(id, position)).any(|candidate| candidate.reading.context.is_some())
    }

    /// The numbers that satisfy the first predicate, in its unit or else in their quantity's.
    pub fn numbers(&self, id: QueryId) -> impl Iterator<Item = f64> {
        let predicate = self.predicate(id, 0);
        self.best_named(predicate).filter_map(move |candidate| {
            let (Value::Number(number), Some((true, _))) =
                (self.value(candidate), self.judge(predicate, candidate).1)
            else {
                return None;
            };
            let usual = candidate.reading.quantity.as_ref().and_then(|quantity| quantity.unit.as_ref());
            Some(candidate.reading.convert(number, predicate.comparison.unit.as_ref().or(usual))?.as_f64())
        })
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
        if standing.is_situation {
            // One without readings may clear a retained message.
            return self.message.shape.readings().is_empty() || self.listener_rank(id).is_some();
        }
        let at_best = |position: usize| {
            self.binding(self.predicate(id, position)).map(|_| (standing.affirmed >> position & 1 == 1, 1.0))
        };
        standing.condition.is(true, &at_best).is_some()
    }
}
