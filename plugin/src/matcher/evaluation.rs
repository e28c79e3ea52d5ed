//! One message against the standing queries, in three-valued logic: what is unknown satisfies neither side.

use std::cell::Cell;
use std::sync::Arc;

use super::comparison::Bound;
use super::{
    Binding, Candidate, FormKey, Matcher, Plan, PredicateKey, QueryId, SharedPredicate, SiteValue, Standing,
    Target, Term,
};
use crate::lexicon::Unit;
use crate::number::reaches;
use crate::query::{Computed, Condition, Options, Outcome};
use crate::resolve::{Reading, Resolved, Value};
use crate::site::Fusion;

pub struct Evaluation<'a> {
    pub(super) matcher: &'a Matcher,
    pub(super) plan: &'a Plan,
    pub(super) message: Resolved<'a>,
    pub(super) target: Target<'a>,
    /// The latest few readings that were looked at, each with its value.
    pub(super) values: [Cell<Option<(&'a Reading, Value<'a>)>>; 2],
}

/// Why a query matched.
pub struct Evidence<'a> {
    pub score: f32,
    pub options: &'a Options,
    /// All that the site says of the sender, if the query asks for that.
    pub context: Option<Arc<[SiteValue]>>,
    /// In the order in which the predicates were typed.
    pub rows: Vec<Row<'a>>,
    pub computed: Option<Computed>,
}

/// Equal for two queries that would render one message to the same bytes.
#[derive(PartialEq)]
pub struct RenderKey(FormKey, Vec<Outcome>);

/// One predicate's row of the similarity matrix, without its zeros.
pub struct Row<'a> {
    pub term: &'a str,
    pub unit: Option<&'a Unit>,
    /// Each a reading and the product of its name's and its value's scores, the best first.
    pub cells: Vec<(Bound<'a>, f32)>,
    /// How many cells are of the best-named readings. The rest are looked at only for `top=`.
    pub best_named: usize,
    /// It is in the branch of each `or` that gave the score.
    pub decides: bool,
    /// It compares with `=` or `!=`, which mostly chooses devices.
    pub is_equality: bool,
}

impl<'a> Evidence<'a> {
    /// The best-named readings that have satisfied each predicate.
    pub fn cells(&self) -> impl Iterator<Item = (&Row<'a>, &'a Reading)> {
        self.rows
            .iter()
            .flat_map(|row| row.cells[..row.best_named].iter().map(move |(bound, _)| (row, bound.reading)))
    }

    /// The points that its terms name, each with the unit that is asked for. `None` if it has `*`, or only selects
    /// devices, as `floor = 2` does.
    pub fn asked_points(&self) -> Option<Vec<(&'a Reading, Option<&'a Unit>)>> {
        let mut asked = Vec::new();
        for row in &self.rows {
            for (Bound { term, reading, message, .. }, _) in &row.cells[..row.best_named] {
                term.text.as_ref()?;
                let is_number = matches!(message.value(reading), Value::Number(_) | Value::Truth(_));
                if is_number && reading.context.is_none() && term.place.is_none() {
                    asked.push((*reading, row.unit));
                }
            }
        }
        (!asked.is_empty()).then_some(asked)
    }
}

impl<'a> Evaluation<'a> {
    pub fn matches(&self, id: QueryId) -> bool {
        self.matcher.queries.get(id.0).and_then(|standing| self.score(standing)).is_some()
    }

    /// The score with which it matches if the readings that `counts` refuses are taken for absent.
    pub fn score_without(&self, id: QueryId, counts: &dyn Fn(&Reading) -> bool) -> Option<f32> {
        let standing = self.matcher.queries.get(id.0)?;
        self.score(standing)?;
        let outcome = |index: usize| {
            let predicate = &self.matcher.predicates[standing.predicates[index].0];
            let counted = || self.best_named(predicate).filter(|candidate| counts(candidate.reading));
            if predicate.comparison.is_operand {
                counted().next().and_then(|_| self.outcome_with_formulas(standing, index))
            } else {
                self.best_outcome(predicate, counted())
            }
        };
        standing.condition.is(true, &outcome).filter(|score| reaches(*score, standing.options.min))
    }

    #[inline(always)]
    pub(super) fn score(&self, standing: &Standing) -> Option<f32> {
        let mut score =
            if standing.conjunction.is_empty() { self.is(true, &standing.condition, standing)? } else { 1.0 };
        for key in &standing.conjunction {
            score *= self.outcome(*key).filter(|(truth, _)| *truth)?.1;
        }
        (!standing.is_situation && reaches(score, standing.options.min)).then_some(score)
    }

    /// The score with which `condition` is known to be `truth`.
    pub(super) fn is(&self, truth: bool, condition: &Condition, standing: &Standing) -> Option<f32> {
        if standing.calculations.is_empty() {
            condition.is(truth, &|index| self.outcome(standing.predicates[index].0))
        } else {
            condition.is(truth, &|index| self.outcome_with_formulas(standing, index))
        }
    }

    /// Worked out once a message, however many queries ask.
    #[inline]
    pub(super) fn outcome(&self, key: PredicateKey) -> Outcome {
        let predicate = &self.matcher.predicates[key];
        let (message_number, known) = predicate.outcome.get();
        if message_number == self.matcher.message_number.get() { known } else { self.settle(predicate) }
    }

    fn settle(&self, predicate: &SharedPredicate) -> Outcome {
        let outcome = match self.binding(predicate) {
            None => None,
            Some(binding) => self.settle_number(predicate, binding).or_else(|| self.settle_any(predicate)),
        };
        predicate.outcome.set((self.matcher.message_number.get(), outcome));
        outcome
    }

    /// The commonest case in few steps: one field, whose ordinary number is clearly above or below a threshold.
    #[inline(always)]
    fn settle_number(&self, predicate: &SharedPredicate, binding: &Binding) -> Outcome {
        let (reading, score) = binding.only_field(self.message.shape)?;
        let term = &self.matcher.terms[predicate.term].term;
        let number = reading.ordinary_number(self.message.document).filter(|_| term.can_fail())?;
        Some((predicate.comparison.clearly_holds(number, reading, term)?, score))
    }

    #[inline(never)]
    fn settle_any(&self, predicate: &SharedPredicate) -> Outcome {
        self.best_outcome(predicate, self.best_named(predicate))
    }

    #[inline(always)]
    fn best_outcome(
        &self,
        predicate: &SharedPredicate,
        candidates: impl Iterator<Item = Candidate<'a>>,
    ) -> Outcome {
        let judged = candidates.filter_map(|candidate| self.judge(predicate, candidate).1);
        // One reading that satisfies it is enough, and it is false only if none does.
        judged.max_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)))
    }

    pub(super) fn binding(&self, predicate: &SharedPredicate) -> Option<&'a Binding> {
        let (message_number, position) = self.matcher.terms[predicate.term].bound.get();
        (message_number == self.matcher.message_number.get()).then(|| self.plan.binding(position))
    }

    #[inline]
    pub(super) fn best_named(&self, predicate: &SharedPredicate) -> impl Iterator<Item = Candidate<'a>> {
        self.binding(predicate).map(|binding| binding.best_named(self.message.shape)).into_iter().flatten()
    }

    /// The readings with worse names, where a query asks for them.
    fn others(
        &self,
        predicate: &SharedPredicate,
        standing: &Standing,
    ) -> impl Iterator<Item = Candidate<'a>> {
        let binding = standing.options.top.and_then(|_| self.binding(predicate));
        binding.map(|binding| binding.others(self.message.shape)).into_iter().flatten()
    }

    #[inline(always)]
    pub(super) fn value(&self, Candidate { reading, .. }: Candidate<'a>) -> Value<'a> {
        let ordinary = reading.ordinary_number(self.message.document_of(reading));
        ordinary.map_or_else(|| self.checked_value(reading), Value::Number)
    }

    fn checked_value(&self, reading: &'a Reading) -> Value<'a> {
        let place = &self.values[reading.node % self.values.len()];
        let known = place.get().filter(|(whose, _)| std::ptr::eq(*whose, reading));
        known.map(|(_, value)| value).unwrap_or_else(|| {
            let value = self.message.value(reading);
            place.set(Some((reading, value)));
            value
        })
    }

    pub(super) fn bound<'s>(
        &'s self,
        term: &'s Term,
        Candidate { reading, via, .. }: Candidate<'a>,
    ) -> Bound<'s> {
        Bound { term, reading, via, message: &self.message, target: &self.target }
    }

    pub(super) fn judge(
        &self,
        predicate: &SharedPredicate,
        candidate: Candidate<'a>,
    ) -> (Bound<'_>, Outcome) {
        let term = &self.matcher.terms[predicate.term].term;
        let bound = self.bound(term, candidate);
        let outcome =
            predicate.comparison.score(self.value(candidate), bound).and_then(|value| {
                match reaches(value, term.min) {
                    true => {
                        Some((true, candidate.score * value)).filter(|(_, score)| reaches(*score, term.min))
                    }
                    false => Some((false, candidate.score)),
                }
            });
        (bound, outcome)
    }

    pub fn render_key(&self, id: QueryId) -> Option<RenderKey> {
        let standing = self.matcher.queries.get(id.0)?;
        let mut outcomes = Vec::with_capacity(standing.predicates.len());
        for (key, _) in &standing.predicates {
            let predicate = &self.matcher.predicates[*key];
            if standing.options.top.is_none() && self.best_named(predicate).take(2).count() == 1 {
                // Matching has judged this reading already.
                outcomes.push(self.outcome(*key));
            } else {
                let shown = self.best_named(predicate).chain(self.others(predicate, standing));
                outcomes.extend(shown.map(|candidate| self.judge(predicate, candidate).1));
            }
        }
        Some(RenderKey(standing.form, outcomes))
    }

    pub fn evidence(&self, id: QueryId) -> Option<Evidence<'_>> {
        let standing = self.matcher.queries.get(id.0)?;
        let score = self.score(standing)?;
        let mut reasons = Vec::new();
        self.reasons(true, &standing.condition, standing, true, &mut reasons);
        reasons.sort_unstable();
        let positions: Vec<_> = reasons.iter().map(|(position, ..)| *position).collect();
        let mut evidence = self.evidence_of(standing, score, reasons);
        evidence.computed = self.compute(standing, &positions, &mut evidence.rows);
        Some(evidence)
    }

    /// `reasons` are as [`Self::reasons`] collects them.
    pub(super) fn evidence_of(
        &self,
        standing: &'a Standing,
        score: f32,
        reasons: Vec<(usize, bool, bool)>,
    ) -> Evidence<'_> {
        let rows = reasons.into_iter().map(|(index, truth, decides)| {
            let (key, term) = &standing.predicates[index];
            let predicate = &self.matcher.predicates[*key];
            let row = |candidates: &mut dyn Iterator<Item = Candidate<'a>>, ceiling: f32| {
                let judged = candidates.map(|candidate| self.judge(predicate, candidate));
                let mut cells: Vec<_> = judged
                    .filter_map(|(bound, outcome)| {
                        Some((bound, outcome.filter(|(found, _)| *found == truth)?.1.min(ceiling)))
                    })
                    .collect();
                cells.sort_by(|a, b| b.1.total_cmp(&a.1));
                cells
            };
            let mut cells = row(&mut self.best_named(predicate), 1.0);
            let best_named = cells.len();
            // Names bind first, so a better value under a worse name does not rank higher.
            cells.extend(row(
                &mut self.others(predicate, standing),
                cells.last().map_or(0.0, |(_, score)| *score),
            ));
            let (unit, is_equality) =
                (predicate.comparison.unit.as_ref(), predicate.comparison.is_equality());
            Row { term, unit, cells, best_named, decides, is_equality }
        });
        let (options, enrichment) = (&standing.options, &standing.options.enrichment);
        let context = (enrichment.fuse == Fusion::All)
            .then(|| self.matcher.enricher.full_context(enrichment, self.target));
        Evidence { score, options, context, rows: rows.collect(), computed: None }
    }

    pub fn steps(&self, id: QueryId) -> Vec<[String; 2]> {
        let Matcher { queries, predicates, terms, enricher, .. } = self.matcher;
        let own = queries.get(id.0).into_iter().flat_map(|standing| &standing.predicates);
        own.flat_map(|(key, _)| enricher.steps(&terms[predicates[*key].term].term, self.target)).collect()
    }

    /// Collects the predicates that make `condition` be `truth`: each one's position, its own truth, and whether it decides.
    fn reasons(
        &self,
        truth: bool,
        condition: &Condition,
        standing: &Standing,
        decides: bool,
        reasons: &mut Vec<(usize, bool, bool)>,
    ) {
        let Some(score) = self.is(truth, condition, standing) else { return };
        match condition {
            Condition::Predicate(index) => reasons.push((*index, truth, decides)),
            Condition::Not(inner) => self.reasons(!truth, inner, standing, decides, reasons),
            Condition::All(parts) | Condition::Any(parts) => {
                let needs_all = matches!(condition, Condition::All(_)) == truth;
                let best =
                    parts.iter().position(|part| !needs_all && self.is(truth, part, standing) == Some(score));
                for (position, part) in parts.iter().enumerate() {
                    self.reasons(
                        truth,
                        part,
                        standing,
                        decides && (needs_all || best == Some(position)),
                        reasons,
                    );
                }
            }
        }
    }
}
