//! Finds the queries that a message satisfies, without meeting the others.
//!
//! A query sleeps until a predicate that it needs comes true. If it keeps being woken in vain, it takes to watching
//! one that failed instead, each time with twice the patience. So it is woken about as seldom as its rarest
//! predicate holds, whichever that is.

use super::comparison::Bound;
use super::index::{Gate, Ladder, Slots};
use super::{Candidate, Evaluation, QueryId, QueryKey, SharedTerm};
use crate::cache::Cache;
use crate::decode::Content;
use crate::number::Number;
use crate::query::Condition;
use crate::resolve::Value;

/// Up to this many gates are quicker to try than to look up.
const FEW: usize = 3;
const FIRST_PATIENCE: u32 = 4;
const MAX_REMEMBERED_TEXT_BYTES: usize = 256;

/// A set of a query's predicates, by position.
pub type Positions = u32;

/// For values that no threshold sorts, such as texts: the gates of a ladder that each one opens, and the ladder's version.
pub type Openings = Cache<Occasion, (Slots, u64)>;

/// All that decides which of a ladder's gates a value opens.
#[derive(PartialEq, Eq, Hash)]
pub struct Occasion {
    ladder: u64,
    /// The id of the message's model, and the reading's node. Both are 0 for a value of the site.
    model: u64,
    node: u32,
    /// The id of the message's tags, or 0 where they do not count.
    themes: u64,
    name_score: u32,
    value: Recurring,
}

/// A value that is likely to come again.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Recurring {
    Text(u64),
    Truth(bool),
    Whole(i64),
    Context(u64),
}

/// What a message has led to.
#[derive(Default)]
pub struct Woken {
    pub matched: Vec<QueryId>,
    /// Queries that should watch these predicates from now on.
    pub(super) restless: Vec<(QueryKey, Positions)>,
}

impl<'a> Evaluation<'a> {
    pub fn wake_all(&self, woken: &mut Woken) {
        self.for_open_gates(false, &mut |gate| self.wake(gate, woken));
    }

    /// Visits the watched gates that the message opens, of situations or of other queries. One may come up twice.
    pub(super) fn for_open_gates(&self, of_situations: bool, visit: &mut dyn FnMut(&Gate)) {
        let mut visit_if_open = |gate: &Gate| {
            if self.outcome(gate.predicate).is_some_and(|(truth, _)| truth == gate.truth) {
                visit(gate);
            }
        };
        for (key, binding) in self.plan.bindings() {
            let Some(term) = self.matcher.terms.get(*key) else { continue };
            for ladder in term.index(of_situations).ladders.iter().filter(|ladder| ladder.watchers > 0) {
                for candidate in binding.best_named(self.message.shape) {
                    self.climb(term, ladder, candidate, &mut visit_if_open);
                }
            }
        }
    }

    /// Visits the watched gates of a ladder that one value could open.
    fn climb(
        &self,
        term: &SharedTerm,
        ladder: &Ladder,
        candidate: Candidate<'a>,
        visit: &mut impl FnMut(&Gate),
    ) {
        let (Candidate { reading, score, .. }, value) = (candidate, self.value(candidate));
        // The site's values have other spellings too.
        let is_sorted =
            ladder.has_thresholds() && matches!(value, Value::Number(_)) && reading.context.is_none();
        let positions = match value {
            Value::Suspect(_) | Value::Null => return,
            Value::Number(number) if is_sorted => {
                let converted = reading.convert(number, ladder.unit.as_ref());
                converted.map_or(0..0, |number| ladder.reached_by(number.as_f64()))
            }
            _ => 0..ladder.gates.len(),
        };
        let is_worth_caching = !is_sorted && positions.len() > FEW;
        match is_worth_caching.then(|| recurring(value, self.bound(&term.term, candidate))).flatten() {
            Some(value) => {
                let occasion = Occasion {
                    ladder: ladder.id,
                    model: if reading.context.is_none() { self.message.shape.model.id } else { 0 },
                    node: reading.node as u32,
                    themes: if ladder.is_themed { self.target.themes.id } else { 0 },
                    name_score: score.to_bits(),
                    value,
                };
                self.look_up(occasion, ladder, candidate, visit);
            }
            None => ladder.watched(positions).for_each(visit),
        }
    }

    fn look_up(
        &self,
        occasion: Occasion,
        ladder: &Ladder,
        candidate: Candidate<'a>,
        visit: &mut impl FnMut(&Gate),
    ) {
        let mut openings = self.matcher.openings.borrow_mut();
        let known = openings.get(&occasion);
        if let Some((open, _)) = known.filter(|(_, version)| *version == ladder.version) {
            return ladder.watched_among(open).for_each(visit);
        }
        let opens = |gate: &&Gate| match known {
            Some((open, version)) if gate.added <= *version => open.contains(gate.slot),
            _ => {
                let (_, outcome) = self.judge(&self.matcher.predicates[gate.predicate], candidate);
                outcome.is_some_and(|(truth, _)| truth == gate.truth)
            }
        };
        let open = Slots::new(ladder.gates.iter().filter(opens).map(|gate| gate.slot));
        ladder.watched_among(&open).for_each(visit);
        let bytes = open.heap_bytes();
        openings.insert(occasion, (open, ladder.version), bytes);
    }

    fn wake(&self, gate: &Gate, woken: &mut Woken) {
        for &key in &gate.watchers {
            let standing = &self.matcher.queries[key];
            if standing.round.replace(self.matcher.round) == self.matcher.round {
                continue;
            } else if self.score(standing).is_some() {
                woken.matched.push(QueryId(key));
                continue;
            }
            let in_vain = standing.woken_in_vain.get().wrapping_add(1);
            standing.woken_in_vain.set(in_vain);
            if in_vain >= FIRST_PATIENCE && in_vain.is_power_of_two() {
                let fails = |part: &Condition, truth| self.is(truth, part, standing).is_none();
                woken.restless.push((key, wakers(&standing.condition, true, &fails)));
            }
        }
    }
}

fn recurring(value: Value<'_>, bound: Bound<'_>) -> Option<Recurring> {
    let of_text = |text: &str| {
        (text.len() <= MAX_REMEMBERED_TEXT_BYTES).then(|| Recurring::Text(bound.target.scores.text(text).id))
    };
    if let Some(context) = &bound.reading.context {
        return Some(Recurring::Context(context.id));
    }
    match (value, bound.message.document.content(bound.reading.node)) {
        (Value::Text(text), _) => of_text(text),
        (Value::Truth(truth), _) => Some(Recurring::Truth(truth)),
        // A measurement keeps changing, where the number of a room does not.
        _ if bound.reading.quantity.is_some() => None,
        (_, Content::Number(Number::Integer(whole))) => whole.try_into().ok().map(Recurring::Whole),
        (Value::Number(Number::Integer(_)), Content::Text(span)) => of_text(bound.message.document.str(span)),
        _ => None,
    }
}

/// Predicates of which one must be as `condition` needs it, for that to be `truth`. Where there is a choice, it falls
/// on the first part that `is_rare`, or else on the first.
pub fn wakers(condition: &Condition, truth: bool, is_rare: &impl Fn(&Condition, bool) -> bool) -> Positions {
    match (condition, truth) {
        (Condition::Predicate(index), _) => 1 << index,
        (Condition::Not(inner), _) => wakers(inner, !truth, is_rare),
        (Condition::All(parts), true) | (Condition::Any(parts), false) => {
            wakers(parts.iter().find(|part| is_rare(part, truth)).unwrap_or(&parts[0]), truth, is_rare)
        }
        (Condition::All(parts) | Condition::Any(parts), _) => {
            parts.iter().fold(0, |all, part| all | wakers(part, truth, is_rare))
        }
    }
}

/// The predicates that help `condition` to be `truth` by being true. The others help by being false.
pub fn affirmed(condition: &Condition, truth: bool) -> Positions {
    match condition {
        Condition::Predicate(index) => Positions::from(truth) << index,
        Condition::Not(inner) => affirmed(inner, !truth),
        Condition::All(parts) | Condition::Any(parts) => {
            parts.iter().fold(0, |all, part| all | affirmed(part, truth))
        }
    }
}
