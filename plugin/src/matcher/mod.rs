//! The standing queries. They share their terms and predicates, and a message wakes only those that it could satisfy.

mod binding;
mod calculating;
mod comparison;
mod definition;
mod dimensions;
mod enrichment;
mod evaluation;
mod frontier;
mod index;
mod listening;
mod meaning;
mod plan;
mod pool;
mod scores;
mod term;
mod trial;
mod triggering;
mod warnings;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

pub use binding::Binding;
use binding::Candidate;
pub use calculating::{circuit, rank};
pub use comparison::Bound;
use comparison::Comparison;
pub use definition::{Definition, SideDefinition};
use enrichment::Enricher;
pub use enrichment::SiteValue;
pub use evaluation::{Evaluation, Evidence, RenderKey, Row};
pub use frontier::top_k;
use index::{Index, TriggerSpec};
pub use plan::Plan;
use plan::Plans;
use pool::Pool;
pub use scores::Scores;
use scores::Themes;
use slotmap::new_key_type;
pub use term::{SAME_QUANTITY, Target, Term, plainness, related};
pub use trial::{NearMatch, Trial};
pub use triggering::Woken;
use triggering::{Positions, TriggerCache, affirmed, wakers};
pub use warnings::Warning;

use crate::cache::Cache;
use crate::calendar::Calendar;
use crate::lexicon::Lexicon;
use crate::query::{
    self, Calculation, Condition, Micros, Options, Outcome, Purpose, QueryError, asks_for_deliveries,
};
use crate::resolve::{Resolved, Shape};
use crate::site::Site;

new_key_type! {
    struct TermKey;
    struct PredicateKey;
    struct QueryKey;
    struct FormKey;
}

/// Names a standing query. Subscribers who typed the same text get the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueryId(QueryKey);

pub struct Matcher {
    pub scores: Scores,
    pub enricher: Enricher,
    calendar: Calendar,
    /// How many queries have a `when=`.
    with_hours: usize,
    /// The queries with `format=readings`, each with whether it is a bare `*`.
    pub relaying: Vec<(QueryId, bool)>,
    terms: Pool<TermKey, SharedTerm>,
    predicates: Pool<PredicateKey, SharedPredicate>,
    queries: Pool<QueryKey, Standing>,
    /// Queries that differ only in the values that they compare with have the same form.
    forms: Pool<FormKey, ()>,
    /// In the order in which they came, so that a plan can catch up with the newer ones.
    terms_by_serial: BTreeMap<u64, TermKey>,
    serial: u64,
    plans: Plans,
    trigger_cache: RefCell<TriggerCache>,
    /// Incremented for each message. A result that is stamped with an older number is stale.
    message_number: Cell<u64>,
    /// How many queries have been added.
    query_serial: u64,
    /// Off only to measure what sharing gains.
    pub shares: bool,
}

struct SharedTerm {
    term: Term,
    serial: u64,
    index: Index,
    situation_index: Index,
    /// The situations that have it in a condition.
    listeners: Vec<QueryKey>,
    /// Those of them that hear every message, and so are in no index.
    unindexed: Vec<QueryKey>,
    /// A message's number, and the term's position in that message's plan.
    bound: Cell<(u64, usize)>,
}

impl SharedTerm {
    fn index(&self, of_situations: bool) -> &Index {
        if of_situations { &self.situation_index } else { &self.index }
    }
}

struct SharedPredicate {
    term: TermKey,
    comparison: Comparison,
    outcome: Cell<(u64, Outcome)>,
}

struct Standing {
    /// With exact predicates first.
    condition: Condition,
    /// The same, if it is only a few predicates that must all hold, as most are. They are then read with no further access.
    conjunction: heapless::Vec<PredicateKey, 4>,
    /// Each with its term as it was typed.
    predicates: Vec<(PredicateKey, String)>,
    calculations: Box<[Calculation]>,
    options: Options,
    serial: u64,
    /// It matches no message by itself.
    is_situation: bool,
    /// Any of a device's measurements bears on it, as on `offline`.
    is_about_life: bool,
    /// The terms in a situation's conditions.
    listens_to: Vec<TermKey>,
    /// The predicates that are in an index.
    indexed: Positions,
    asks_for_deliveries: bool,
    form: FormKey,
    affirmed: Positions,
    watching: Positions,
    false_wakeups: Cell<u32>,
    message_number: Cell<u64>,
}

const _: () = assert!(query::MAX_PREDICATES <= Positions::BITS as usize);

impl Matcher {
    pub fn new(scores: Scores, calendar: Calendar, bytes: usize) -> Matcher {
        Matcher {
            scores,
            calendar,
            with_hours: 0,
            relaying: Vec::new(),
            enricher: Enricher::new(bytes / 16),
            terms: Pool::default(),
            predicates: Pool::default(),
            queries: Pool::default(),
            forms: Pool::default(),
            terms_by_serial: BTreeMap::new(),
            serial: 0,
            plans: Plans::new(bytes / 4 * 3),
            trigger_cache: Cache::new(bytes / 16 * 3).into(),
            message_number: Cell::new(0),
            query_serial: 0,
            shares: true,
        }
    }

    /// Returns the earlier one.
    pub fn set_site(&mut self, site: Site) -> Site {
        self.plans.clear();
        self.enricher.set_site(site)
    }

    /// Whether a query may deliver at a time of the wall clock.
    #[inline]
    pub fn is_open(&self, id: QueryId, time: Micros) -> bool {
        let hours = || self.options(id)?.hours.as_ref();
        self.with_hours == 0 || hours().is_none_or(|hours| hours.is_open(time))
    }

    pub fn has_hours(&self) -> bool {
        self.with_hours > 0
    }

    /// A situation is shared only among those of one `viewer`, and the first of them is given its definition.
    pub fn subscribe(
        &mut self,
        text: &str,
        (viewer, purpose): (&str, Purpose),
        lexicon: &Lexicon,
    ) -> Result<(QueryId, Option<Definition>), QueryError> {
        let own_name = format!("{text}\0{viewer}{}", if purpose == Purpose::Table { "\0now" } else { "" });
        if let Some(key) = [text, &own_name]
            .iter()
            .filter(|_| !text.contains('\0') && purpose == Purpose::Standing)
            .find_map(|name| self.queries.share(name))
        {
            return Ok((QueryId(key), None));
        }
        let (query, terms) = self.read_for(text, purpose, lexicon)?;
        let operands = query.operands();
        self.with_hours += usize::from(query.options.hours.is_some());
        let definition = Definition::new(text, &query, &terms);
        let places = terms.iter().enumerate().filter(|(_, term)| term.place.is_some());
        let places: Positions = places.fold(0, |all, (at, _)| all | 1 << at);
        let asks_for_deliveries = asks_for_deliveries(&query);
        let scope = if self.shares { "" } else { text };
        let predicates: Vec<_> = query
            .predicates
            .iter()
            .zip(terms)
            .enumerate()
            .map(|(at, (predicate, term))| {
                let label = predicate.term.as_ref().map_or("*", |term| &term.text).to_string();
                (self.share_predicate((predicate, operands >> at & 1 == 1), term, &query.tags, scope), label)
            })
            .collect();
        let is_everything =
            matches!(&query.predicates[..], [only] if only.term.is_none() && only.comparison.is_none());
        let mut condition = query.condition;
        exact_first(&mut condition, &query.predicates);
        let (watching, affirmed, indexed) = match &definition {
            None => (wakers(&condition, true, &|_, _| false), affirmed(&condition, true), Positions::MAX),
            Some(definition) if definition.hears_everything() => (0, affirmed(&condition, true), 0),
            Some(definition) => {
                let (mut watching, mut all_affirmed) = (0, 0);
                for side in &definition.sides {
                    // Each point is remembered, but a place comes with every message.
                    watching |= wakers(&side.condition, true, &|_, _| false) | side.positions & !places;
                    all_affirmed |= affirmed(&side.condition, true);
                }
                (watching, all_affirmed, watching)
            }
        };
        let heard = definition.as_ref().map_or(0, Definition::heard);
        let heard = predicates.iter().enumerate().filter(|(at, _)| heard >> at & 1 == 1);
        let listens_to: Vec<_> = heard.map(|(_, (predicate, _))| self.predicates[*predicate].term).collect();
        let (false_wakeups, message_number) = Default::default();
        let form = self.share_form(&condition, &predicates, (&query.options, &query.calculations));
        self.query_serial += 1;
        let keys = condition.parts_of(true).iter().map(|part| match part {
            Condition::Predicate(index) => Some(predicates[*index].0),
            _ => None,
        });
        let keys: Vec<_> = keys.collect::<Option<_>>().filter(|_| operands == 0).unwrap_or_default();
        let standing = Standing {
            conjunction: heapless::Vec::from_slice(&keys).unwrap_or_default(),
            condition,
            predicates,
            calculations: query.calculations.into(),
            options: query.options,
            serial: self.query_serial,
            is_situation: definition.is_some(),
            is_about_life: definition
                .as_ref()
                .is_some_and(|definition| definition.form == query::Form::Offline),
            listens_to,
            indexed,
            asks_for_deliveries,
            form,
            affirmed,
            watching: 0,
            false_wakeups,
            message_number,
        };
        let key = self.queries.add(if standing.is_situation { &own_name } else { text }, standing);
        if self.queries[key].options.format == query::Format::Readings {
            self.relaying.push((QueryId(key), is_everything));
        }
        for &term in &self.queries[key].listens_to {
            self.terms[term].listeners.push(key);
            if indexed == 0 {
                self.terms[term].unindexed.push(key);
            }
        }
        self.for_triggers(key, indexed, Index::add);
        self.watch(key, watching);
        Ok((QueryId(key), definition))
    }

    fn share_form(
        &mut self,
        condition: &Condition,
        predicates: &[(PredicateKey, String)],
        rest: (&Options, &[Calculation]),
    ) -> FormKey {
        let parts = predicates.iter().map(|(key, label)| {
            let SharedPredicate { term, comparison, .. } = &self.predicates[*key];
            (self.terms[*term].serial, label, comparison.unit.as_ref().map(|unit| &unit.symbol))
        });
        let key = format!("{:?}", (condition, parts.collect::<Vec<_>>(), rest));
        self.forms.share(&key).unwrap_or_else(|| self.forms.add(&key, ()))
    }

    /// Sets which of its predicates trigger a query.
    fn watch(&mut self, key: QueryKey, wanted: Positions) {
        let earlier = std::mem::replace(&mut self.queries[key].watching, wanted);
        self.for_triggers(key, earlier & !wanted, |index, spec| index.set_watching(spec, key, false));
        self.for_triggers(key, wanted & !earlier, |index, spec| index.set_watching(spec, key, true));
    }

    fn for_triggers(
        &mut self,
        key: QueryKey,
        chosen: Positions,
        change: impl Fn(&mut Index, TriggerSpec<'_>),
    ) {
        let standing = &self.queries[key];
        for (position, &(predicate, _)) in standing.predicates.iter().enumerate() {
            let (SharedPredicate { term, comparison, .. }, truth) =
                (&self.predicates[predicate], standing.affirmed >> position & 1 == 1);
            if chosen >> position & 1 == 1 {
                let spec = TriggerSpec {
                    serial: standing.serial * u64::from(Positions::BITS) + position as u64,
                    predicate,
                    truth,
                    reach: comparison.reach(truth),
                    unit: comparison.unit.as_ref(),
                    is_themed: comparison.is_themed(),
                };
                let term = &mut self.terms[*term];
                change(if standing.is_situation { &mut term.situation_index } else { &mut term.index }, spec);
            }
        }
    }

    /// Finds the queries that a message satisfies. `plan` is what [`Self::begin`] last returned.
    pub fn match_all(&mut self, plan: &Plan, message: Resolved<'_>, woken: &mut Woken) {
        if plan.bindings().next().is_none() {
            return;
        }
        woken.rewatch.reserve(self.queries.len());
        self.evaluation(plan, message).wake_all(woken);
        for (key, wanted) in woken.rewatch.drain(..) {
            self.watch(key, wanted);
        }
    }

    fn share_predicate(
        &mut self,
        (predicate, is_operand): (&query::Predicate, bool),
        term: Term,
        tags: &[String],
        scope: &str,
    ) -> PredicateKey {
        let term_key = format!("{scope}{}", term.key(tags));
        let written = predicate.comparison.as_ref().map(|(_, operand)| &operand.written.text);
        let key = format!(
            "{term_key} {predicate} {is_operand} {written:?} {:?}",
            if predicate.is_exact() { &[] } else { tags }
        );
        if let Some(shared) = self.predicates.share(&key) {
            return shared;
        }
        let term = self.terms.share(&term_key).unwrap_or_else(|| {
            self.serial += 1;
            let added = self.terms.add(
                &term_key,
                SharedTerm {
                    term,
                    serial: self.serial,
                    index: Index::default(),
                    situation_index: Index::default(),
                    listeners: Vec::new(),
                    unindexed: Vec::new(),
                    bound: Cell::new((0, 0)),
                },
            );
            self.terms_by_serial.insert(self.serial, added);
            added
        });
        let mut comparison = Comparison::new(predicate, tags, &self.scores);
        comparison.is_operand = is_operand;
        self.predicates.add(&key, SharedPredicate { term, comparison, outcome: Cell::default() })
    }

    /// Returns whether that was its last subscriber.
    pub fn unsubscribe(&mut self, QueryId(key): QueryId) -> bool {
        if self.queries.has_one_user(key) {
            self.watch(key, 0);
            self.for_triggers(key, self.queries[key].indexed, Index::remove);
        }
        let Some(standing) = self.queries.release(key) else { return false };
        self.forms.release(standing.form);
        self.relaying.retain(|(id, _)| id.0 != key);
        self.with_hours -= usize::from(standing.options.hours.is_some());
        for term in standing.listens_to {
            self.terms[term].listeners.retain(|listener| *listener != key);
            self.terms[term].unindexed.retain(|listener| *listener != key);
        }
        for (predicate_key, _) in standing.predicates {
            if let Some(term) = self
                .predicates
                .release(predicate_key)
                .and_then(|predicate| self.terms.release(predicate.term))
            {
                self.terms_by_serial.remove(&term.serial);
            }
        }
        true
    }

    /// A situation's is followed by its viewer.
    pub fn key(&self, id: QueryId) -> Option<&str> {
        self.queries.key(id.0)
    }

    pub fn options(&self, id: QueryId) -> Option<&Options> {
        Some(&self.queries.get(id.0)?.options)
    }

    pub fn asks_for_deliveries(&self, id: QueryId) -> bool {
        self.queries.get(id.0).is_some_and(|query| query.asks_for_deliveries)
    }

    pub fn query_count(&self) -> usize {
        self.queries.len()
    }

    pub fn misses(&self) -> u64 {
        self.plans.misses
    }

    pub fn target<'a>(&'a self, shape: &'a Shape, themes: &'a Themes, lexicon: &'a Lexicon) -> Target<'a> {
        Target { shape, themes, lexicon, scores: &self.scores, enricher: &self.enricher }
    }

    /// `plan` is what [`Self::begin`] last returned.
    pub fn evaluation<'a>(&'a self, plan: &'a Plan, message: Resolved<'a>) -> Evaluation<'a> {
        let target = self.target(message.shape, plan.themes(), message.lexicon);
        Evaluation { matcher: self, plan, message, target, values: Default::default() }
    }
}

/// Orders each group so that the cheap, exact predicates can spare the others. Returns whether all are exact.
fn exact_first(condition: &mut Condition, predicates: &[query::Predicate]) -> bool {
    match condition {
        Condition::Predicate(index) => predicates[*index].is_exact(),
        Condition::Not(inner) => exact_first(inner, predicates),
        Condition::All(parts) | Condition::Any(parts) => {
            let mut marked: Vec<_> =
                parts.drain(..).map(|mut part| (exact_first(&mut part, predicates), part)).collect();
            tiny_sort::stable::sort_by_key(&mut marked, |(is_exact, _)| !is_exact);
            let all_exact = marked.iter().all(|(is_exact, _)| *is_exact);
            parts.extend(marked.into_iter().map(|(_, part)| part));
            all_exact
        }
    }
}

#[cfg(test)]
mod tests {
    use tildemq_relatedness::{Relatedness, Table};

    use super::*;

    #[test]
    fn queries_share_what_they_can_and_free_it_with_their_last_subscriber() {
        let lexicon = Lexicon::default();
        let calendar = Calendar::new(jiff::tz::TimeZone::UTC, &BTreeMap::new());
        let mut matcher =
            Matcher::new(Scores::new(Relatedness::new(Table::builtin(), &[], &[]), 0), calendar, 0);
        let sizes = |matcher: &Matcher| {
            (
                matcher.queries.len(),
                matcher.predicates.len(),
                matcher.terms.len(),
                matcher.terms_by_serial.len() + matcher.forms.len(),
            )
        };
        let texts =
            ["temp~ > 1, a = b", "temp~ > 1, a = b", "a = b or temp~ > 1 or a = b", "temp~ > 2; format=raw"];
        let ids = texts.map(|text| matcher.subscribe(text, ("", Purpose::Standing), &lexicon).unwrap().0);
        assert_eq!(sizes(&matcher), (3, 3, 2, 5));
        matcher.unsubscribe(ids[0]);
        assert_eq!(sizes(&matcher), (3, 3, 2, 5));
        ids[1..].iter().for_each(|&id| assert!(matcher.unsubscribe(id)));
        assert_eq!(sizes(&matcher), (0, 0, 0, 0));
    }

    #[test]
    fn an_exact_predicate_is_the_first_to_wake_a_query() {
        let lexicon = Lexicon::default();
        let mut query = query::parse("a~ = x~, b = y, c~", &lexicon.units, Purpose::Standing).unwrap();
        exact_first(&mut query.condition, &query.predicates);
        assert_eq!(wakers(&query.condition, true, &|_, _| false), 1 << 1);
    }
}
