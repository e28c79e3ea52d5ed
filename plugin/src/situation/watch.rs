//! One situation for one viewer. It routes each message to a group, within the quota of states.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::aggregate::Summary;
use super::answers::Answers;
use super::delayed::Delayed;
use super::group::{Clock, Group, Observation, Step, Transition};
use super::quota::Account;
use super::recent::{Recent, RecentValue};
use super::record::{Contribution, Record, When};
use super::state::is_trusted;
use super::{Due, SharedState};
use crate::matcher::Definition;
use crate::matcher::{Evaluation, QueryId};
use crate::number::reaches;
use crate::query::{Form, Function, Grouping, Micros, Outcome};

/// Says which topics a viewer may know of.
pub type Visibility = Box<dyn Fn(&str) -> bool + Send + Sync>;

pub struct Watch {
    pub id: QueryId,
    pub definition: Definition,
    pub viewer: String,
    pub sees: Visibility,
    pub account: Account,
    pub is_catching_up: bool,
    pub groups: HashMap<Arc<str>, Entry>,
    /// The group that each source was last in, where groups are not sources.
    members: HashMap<Arc<str>, Arc<str>>,
    recent: Recent,
    recent_timer: Option<Due>,
    pub weight: usize,
    /// Its own clock is this far ahead of the engine's, since it stood still while the gateway was down.
    pub offset: Micros,
    /// For one that is saved: the groups that have changed, and whether in a way that a restart must not lose.
    pub changes: Option<BTreeMap<Arc<str>, bool>>,
    /// When all of those were last saved, by its own clock.
    pub saved_in_full: Option<Micros>,
    pub delayed: Delayed,
}

pub struct Entry {
    pub group: Group,
    timer: Option<Due>,
    members: BTreeSet<Arc<str>>,
}

/// An evaluated message, with its source and time, as it is passed to situations.
#[derive(Clone, Copy)]
pub struct Heard<'a> {
    pub evaluation: &'a Evaluation<'a>,
    pub topic: &'a str,
    pub source: &'a str,
    pub when: When,
    pub is_replay: bool,
    /// Of a republished delivery.
    pub original_topic: Option<&'a str>,
    pub causes: &'a [QueryId],
    pub record: &'a dyn Fn(&Account) -> Arc<Record>,
}

impl Watch {
    pub fn new(id: QueryId, definition: Definition, viewer: &str, sees: Visibility) -> Watch {
        let (groups, members, recent) = Default::default();
        Watch {
            id,
            definition,
            viewer: viewer.into(),
            sees,
            account: Account::default(),
            is_catching_up: false,
            groups,
            members,
            recent,
            recent_timer: None,
            weight: 0,
            offset: 0,
            changes: None,
            saved_in_full: None,
            delayed: Delayed::default(),
        }
    }

    pub fn hear(&mut self, heard: &Heard<'_>, shared: &mut SharedState) {
        let (Heard { evaluation, source, .. }, id, now) = (*heard, self.id, shared.now + self.offset);
        if self.is_repeat(heard.original_topic) || heard.causes.contains(&id) {
            return;
        }
        if self.definition.options.recent.is_some() && !self.remember(heard, shared) {
            return;
        }
        let (definition, recent) = (&self.definition, &self.recent);
        let outcome =
            |position| evaluation.outcome_at(id, position).or_else(|| recent.outcome(source, position, now));
        let mut sides: [Outcome; 2] = [None; 2];
        for (found, side) in sides.iter_mut().zip(&definition.sides) {
            let holds =
                side.condition.is(true, &outcome).filter(|&score| reaches(score, definition.options.min));
            *found = holds
                .map(|score| (true, score))
                .or_else(|| Some((false, side.condition.is(false, &outcome)?)));
        }
        let answers = [0, 1].map(|side| match definition.sides.get(side) {
            Some(side) if side.has_alternatives => Answers::of(side.positions, outcome),
            _ => Answers::default(),
        });
        for side in [0, 1].into_iter().filter(|side| !answers[*side].is_empty()) {
            if (self.sees)(heard.topic) && !self.still_holds(source, side, answers[side], shared) {
                sides[side].get_or_insert((false, 1.0));
            }
        }
        let definition = &self.definition;
        let (holds, mut key) = (self.is_worth_a_group(source, sides), std::mem::take(&mut shared.key));
        key.clear();
        let has_group = sides != [None; 2]
            && (holds || !self.groups.is_empty())
            && match &definition.grouping {
                Grouping::Terms(terms) => {
                    terms.iter().all(|&at| evaluation.append_value(id, at, &mut key).is_some())
                }
                grouping => {
                    key.push_str(if *grouping == Grouping::Source { source } else { "*" });
                    true
                }
            };
        if has_group
            && (holds || self.groups.contains_key(&*key) || self.members.contains_key(source))
            && (self.sees)(heard.topic)
        {
            self.observe(heard, &key, sides, answers, shared);
        }
        shared.key = key;
    }

    /// Saves a message that is delayed until `due`, if it would change the state.
    pub fn expect(&mut self, heard: &Heard<'_>, due: Micros, shared: &mut SharedState) {
        let Heard { evaluation, source, .. } = *heard;
        if self.changes.is_none()
            || matches!(self.definition.form, Form::Reading | Form::Aggregate(_) | Form::Silence(_))
            || self.is_repeat(heard.original_topic)
            || heard.causes.contains(&self.id)
            || !(self.sees)(heard.topic)
        {
            return;
        }
        let key = self.members.get(source).map_or(source, |key| key);
        let is_news = self.definition.sides.iter().enumerate().any(|(at, side)| {
            let has_held =
                self.groups.get_mut(key).and_then(|entry| entry.group.answers(at, source)).is_some();
            has_held
                != side.condition.is(true, &|position| evaluation.outcome_at(self.id, position)).is_some()
        });
        if is_news || self.delayed.has(source, shared.now) {
            self.delayed.add(due, (heard.record)(&self.account), shared.now);
            shared.has_urgent_changes = true;
        }
    }

    /// Whether a message is a republished copy of one that this situation has already seen.
    pub fn is_repeat(&self, original_topic: Option<&str>) -> bool {
        original_topic.is_some_and(&self.sees) && !self.definition.asks_for_deliveries
    }

    /// Notes what a message says of a condition's alternatives. Returns false if none is left of those that made it hold.
    /// A leak sensor never denies smoke, so waiting for that would leave `leak or smoke` active for ever.
    fn still_holds(&mut self, source: &str, side: usize, answers: Answers, shared: &mut SharedState) -> bool {
        let key = self.members.get(source).map_or(source, |key| key);
        let known = self.groups.get_mut(key).and_then(|entry| entry.group.answers(side, source));
        // State that was saved by version 0.1 has no answers.
        let Some(known) = known.filter(|known| !known.is_empty()) else { return true };
        let earlier = std::mem::replace(known, known.updated_by(answers));
        if let Some(changes) = self.changes.as_mut().filter(|_| *known != earlier) {
            changes.insert(key.into(), true);
            shared.has_urgent_changes = true;
        }
        known.satisfy(&self.definition.sides[side].condition)
    }

    /// Whether a message starts a group: it satisfies a condition, or is a trusted source's, which overrules later ones.
    fn is_worth_a_group(&self, source: &str, sides: [Outcome; 2]) -> bool {
        let has_states = matches!(self.definition.form, Form::State | Form::While | Form::Allen(_));
        let has_say = has_states && is_trusted(&self.definition.sides[0].trust, source);
        has_say || sides.iter().flatten().any(|(truth, _)| *truth)
    }

    /// Stores the message's outcomes for `recent=`. Returns false if it has none of its own, apart from the site's.
    fn remember(&mut self, heard: &Heard<'_>, shared: &mut SharedState) -> bool {
        let Heard { evaluation, source, .. } = *heard;
        let (before, positions) = (self.recent.len(), self.definition.heard());
        let until = shared.now + self.offset + self.definition.options.recent.unwrap_or_default();
        let is_own = |at: &usize| positions >> at & 1 == 1 && !evaluation.is_context(self.id, *at);
        let own = || {
            (0..u32::BITS as usize)
                .filter(is_own)
                .filter_map(|at| Some((at, evaluation.outcome_at(self.id, at)?)))
        };
        if own().next().is_none() || !(self.sees)(heard.topic) {
            return false;
        } else if !self.recent.knows(source) && !shared.has_room(self) {
            shared.overflowed.insert(self.id);
            return true;
        }
        for (at, outcome) in own() {
            self.recent.note(at, RecentValue { outcome, record: (heard.record)(&self.account), until });
        }
        self.settle_recent(before, shared);
        true
    }

    fn observe(
        &mut self,
        heard: &Heard<'_>,
        key: &str,
        sides: [Outcome; 2],
        answers: [Answers; 2],
        shared: &mut SharedState,
    ) {
        let (Heard { evaluation, source, when, is_replay, .. }, id, now) =
            (*heard, self.id, shared.now + self.offset);
        let (definition, score) = (&self.definition, sides[0].map_or(0.0, |(_, score)| score));
        let sample = match (definition.form, sides[0]) {
            (Form::Aggregate(aggregate), Some((true, _))) if aggregate.function == Function::Count => {
                Summary::of(1.0, score, now)
            }
            (Form::Aggregate(_), Some((true, _))) => evaluation
                .numbers(id)
                .map(|value| Summary::of(value, score, now))
                .fold(Summary::NONE, Summary::and),
            _ => Summary::NONE,
        };
        let is_lacking = |at: &u32| evaluation.outcome_at(id, *at as usize).is_none();
        let evidence = |side: usize| {
            let Some(positions) = definition.sides.get(side).map(|side| side.positions) else {
                return (0, [].into());
            };
            let lacking = || {
                (0..u32::BITS)
                    .filter(|at| positions >> at & 1 == 1)
                    .filter(is_lacking)
                    .fold(0, |all, at| all | 1 << at)
            };
            let earlier =
                definition.options.recent.map(|_| self.recent.contributions(source, lacking(), now));
            (positions | definition.grouped(), earlier.unwrap_or_default())
        };
        let evidence: [(u32, Box<[Contribution]>); 2] = [evidence(0), evidence(1)];
        let account = self.account.clone();
        let contribution = |side: usize| {
            let (positions, earlier) = evidence[side].clone();
            Contribution {
                record: (heard.record)(&account),
                positions,
                score: sides[side].map_or(0.0, |(_, score)| score),
                earlier,
            }
        };
        if definition.form == Form::Reading {
            let transition =
                Transition { has_fired: true, score, contributions: vec![contribution(0)], aggregate: None };
            return shared.note(self, key, transition, Some(when.time));
        }
        let seen = Observation {
            source,
            when,
            sides,
            answers,
            sample,
            is_replay,
            has_room: shared.has_room(self),
            contribution: &contribution,
        };
        if self.admit(key, &seen, heard, shared) {
            self.step(key, Step::Observe(&seen), shared);
        }
    }

    /// Creates the group if needed, and moves the source out of any other. Returns whether the group exists.
    fn admit(
        &mut self,
        key: &str,
        seen: &Observation<'_>,
        heard: &Heard<'_>,
        shared: &mut SharedState,
    ) -> bool {
        let is_own_group = self.definition.grouping == Grouping::Source;
        let earlier = if is_own_group {
            self.groups.get_key_value(key).map(|(key, _)| key)
        } else {
            self.members.get(seen.source)
        };
        if earlier.is_some_and(|earlier| **earlier == *key) {
            return true;
        }
        self.forget_member(seen.source, shared);
        if !self.is_worth_a_group(seen.source, seen.sides) {
            return self.groups.contains_key(key);
        } else if !shared.has_room(self) {
            shared.overflowed.insert(self.id);
            return false;
        }
        let source = (heard.record)(&self.account).source.clone();
        let key = self.groups.get_key_value(key).map(|(key, _)| key.clone()).unwrap_or(if is_own_group {
            source.clone()
        } else {
            key.into()
        });
        if !self.groups.contains_key(&key) {
            self.insert(key.clone(), Group::new(self.definition.form), shared);
        }
        if let Some(entry) = self.groups.get_mut(&key).filter(|_| !is_own_group) {
            entry.members.insert(source.clone());
            self.members.insert(source, key);
            self.reweigh(0, 1, shared);
        }
        true
    }

    pub fn forget(&mut self, source: &str, shared: &mut SharedState) {
        let before = self.recent.len();
        self.recent.forget(source);
        self.settle_recent(before, shared);
        self.forget_member(source, shared);
        if self.definition.grouping == Grouping::Source {
            self.step(source, Step::Forget(source), shared);
        }
    }

    fn forget_member(&mut self, source: &str, shared: &mut SharedState) {
        let Some(key) = self.members.remove(source) else { return };
        self.groups.get_mut(&key).map(|entry| entry.members.remove(source));
        self.reweigh(1, 0, shared);
        self.step(&key, Step::Forget(source), shared);
    }

    /// A timer has run out: a group's, or without a key that of the recent readings.
    pub fn on_timer(&mut self, key: Option<&str>, shared: &mut SharedState) {
        if let Some(key) = key {
            self.groups.get_mut(key).into_iter().for_each(|entry| entry.timer = None);
            return self.step(key, Step::Tick, shared);
        }
        let before = self.recent.len();
        self.recent_timer = None;
        self.recent.purge(shared.now + self.offset, self.definition.options.recent.unwrap_or_default());
        self.settle_recent(before, shared);
    }

    fn settle_recent(&mut self, before: usize, shared: &mut SharedState) {
        self.reweigh(before, self.recent.len(), shared);
        let deadline = self.recent.deadline().map(|time| time - self.offset);
        shared.arm(&mut self.recent_timer, deadline, || (self.id, None));
    }

    fn step(&mut self, key: &str, step: Step<'_>, shared: &mut SharedState) {
        let clock =
            Clock { now: shared.now + self.offset, stale: shared.stale, is_catching_up: self.is_catching_up };
        let Some(Entry { group, timer, .. }) = self.groups.get_mut(key) else { return };
        let (before, samples, had_timer) = (group.weight(), group.samples(), timer.is_some());
        let (transitions, has_overflowed) = group.step(&self.definition, step, clock);
        let (after, deadline) = (group.weight(), group.deadline(&self.definition, clock.stale));
        shared.arm(timer, deadline.map(|time| time - self.offset), || (self.id, Some(key.into())));
        shared.overflowed.extend(has_overflowed.then_some(self.id));
        if let Some(changes) = &mut self.changes {
            let is_new_timer = matches!(step, Step::Observe(_)) && !had_timer && deadline.is_some();
            let has_counted = group.samples() != samples && self.definition.is_counting(group.samples());
            // The state of a group of several sources can change without a transition, and none of them may report again.
            let has_other_holders = before != after && !matches!(self.definition.form, Form::Aggregate(_));
            let is_urgent = !transitions.is_empty()
                || is_new_timer
                || has_counted
                || has_other_holders
                || (before == 0) != (after == 0);
            *changes.entry(key.into()).or_default() |= is_urgent;
            shared.has_urgent_changes |= is_urgent;
        }
        let time = if let Step::Observe(seen) = step { Some(seen.when.time) } else { None };
        transitions.into_iter().for_each(|transition| shared.note(self, key, transition, time));
        self.reweigh(before, after, shared);
        if after == 0 && deadline.is_none() {
            self.remove(key, shared);
        } else if self.groups.get(key).is_some_and(|entry| entry.members.len() > 2 * after) {
            // Sources that have gone would use up the bound of a group that lives on.
            self.renew_members(key, shared);
        }
    }

    /// Drops the members that the group's state no longer refers to.
    fn renew_members(&mut self, key: &str, shared: &mut SharedState) {
        let Some(entry) = self.groups.get_mut(key).filter(|_| self.definition.grouping != Grouping::Source)
        else {
            return;
        };
        let (before, key) = (self.members.len(), Arc::<str>::from(key));
        entry.members.iter().for_each(|source| _ = self.members.remove(source));
        entry.members = entry.group.sources();
        entry.members.retain(|source| !self.members.contains_key(source));
        self.members.extend(entry.members.iter().map(|source| (source.clone(), key.clone())));
        self.reweigh(before, self.members.len(), shared);
    }

    fn insert(&mut self, key: Arc<str>, group: Group, shared: &mut SharedState) {
        if self.definition.grouping == Grouping::Source {
            shared.stateful.add(self.id, Some(&key));
        } else if self.groups.is_empty() {
            shared.stateful.add(self.id, None);
        }
        self.groups.insert(key, Entry { group, timer: None, members: BTreeSet::new() });
    }

    fn remove(&mut self, key: &str, shared: &mut SharedState) {
        let Some(Entry { group, timer, members }) = self.groups.remove(key) else { return };
        if self.definition.grouping == Grouping::Source {
            shared.stateful.remove(self.id, Some(key));
        } else if self.groups.is_empty() {
            shared.stateful.remove(self.id, None);
        }
        timer.map(|due| shared.timers.remove(&due));
        members.iter().for_each(|source| _ = self.members.remove(source));
        self.reweigh(group.weight() + members.len(), 0, shared);
    }

    fn reweigh(&mut self, before: usize, after: usize, shared: &mut SharedState) {
        self.weight = self.weight + after - before;
        shared.quota.reweigh(&self.account, before, after);
    }

    /// The firing of each group that is active.
    pub fn active(&self) -> BTreeMap<&str, &Transition> {
        self.groups.iter().filter_map(|(key, entry)| Some((&**key, entry.group.active.as_ref()?))).collect()
    }

    /// The messages that its groups refer to.
    pub fn records(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.groups
            .values()
            .flat_map(|entry| entry.group.contributions())
            .map(|contribution| &contribution.record)
    }

    pub fn set_account(&mut self, account: Account, shared: &mut SharedState) {
        shared.quota.reweigh(&self.account, self.weight, 0);
        shared.quota.reweigh(&account, 0, self.weight);
        self.account = account;
    }

    /// Does what has become due in each group, after its clock has been moved.
    pub fn tick_all(&mut self, shared: &mut SharedState) {
        let keys: BTreeSet<_> = self.groups.keys().cloned().collect();
        keys.iter().for_each(|key| self.step(key, Step::Tick, shared));
        self.settle_recent(self.recent.len(), shared);
    }

    /// Takes on a group that was saved.
    pub fn restore(&mut self, key: &str, group: Group, shared: &mut SharedState) {
        self.remove(key, shared);
        self.reweigh(0, group.weight(), shared);
        self.insert(key.into(), group, shared);
        self.renew_members(key, shared);
        self.step(key, Step::Tick, shared);
    }

    /// Takes on the state that the same situation had in an earlier engine.
    pub fn inherit(&mut self, earlier: Watch, shared: &mut SharedState) {
        (self.offset, self.recent, self.account) = (earlier.offset, earlier.recent, earlier.account);
        (self.changes, self.saved_in_full, self.delayed) =
            (earlier.changes, earlier.saved_in_full, earlier.delayed);
        self.settle_recent(0, shared);
        let in_order: BTreeMap<_, _> = earlier.groups.into_iter().collect();
        in_order.into_iter().for_each(|(key, entry)| self.restore(&key, entry.group, shared));
    }

    pub fn end(mut self, shared: &mut SharedState) {
        let keys: Vec<_> = self.groups.keys().cloned().collect();
        keys.iter().for_each(|key| self.remove(key, shared));
        if let Some(due) = self.recent_timer {
            shared.timers.remove(&due);
        }
        shared.quota.reweigh(&self.account, self.weight, 0);
    }
}
