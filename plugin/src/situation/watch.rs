//! One situation for one viewer. It routes each message to a group, within the quota of states.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::delayed::Delayed;
use super::group::{Group, Notice, Scope, Step, Stepped};
use super::hearing::Hearing;
use super::holding::Held;
use super::members::Members;
use super::output::{Clock, Transition};
use super::points::Update;
use super::quota::Account;
use super::record::Record;
use super::report::{Heard, Report};
use super::reporting::Reporting;
use super::state::is_trusted;
use super::{Due, SharedState};
use crate::device::Cause;
use crate::matcher::{Definition, Evaluation, QueryId};
use crate::query::{Form, Grouping, Micros};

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
    pub(super) members: Members,
    pub weight: usize,
    /// Its own clock is this far ahead of the engine's, since it stood still while the gateway was down.
    pub offset: Micros,
    /// For one that is saved: the groups that have changed, and whether in a way that a restart must not lose.
    pub changes: Option<BTreeMap<Arc<str>, bool>>,
    /// When all of those were last saved, by its own clock.
    pub saved_in_full: Option<Micros>,
    pub delayed: Delayed,
    pub reporting: Reporting,
    /// A device has found no room, and there has been none since.
    pub lacks_devices: bool,
    /// Its occurrences come with summaries.
    pub is_summarised: bool,
    /// The groups for which its rule has sent commands.
    pub(super) held: HashMap<String, Held>,
}

pub struct Entry {
    pub group: Group,
    timer: Option<Due>,
    /// Devices and their senders.
    pub(super) members: BTreeSet<(Arc<str>, u64)>,
}

impl Watch {
    pub fn new(id: QueryId, definition: Definition, viewer: &str, sees: Visibility) -> Watch {
        Watch {
            id,
            definition,
            viewer: viewer.into(),
            sees,
            account: Account::default(),
            is_catching_up: false,
            groups: HashMap::default(),
            members: Members::default(),
            weight: 0,
            offset: 0,
            changes: None,
            saved_in_full: None,
            delayed: Delayed::default(),
            reporting: Reporting::default(),
            lacks_devices: false,
            is_summarised: false,
            held: HashMap::default(),
        }
    }

    pub fn is_by_device(&self) -> bool {
        self.definition.grouping == Grouping::Source
    }

    /// Whether a message is its own output, or a republished copy of one that it has already seen.
    fn ignores(&self, heard: &Heard<'_>) -> bool {
        self.is_repeat(heard.original_topic) || heard.causes.contains(&self.id)
    }

    pub fn is_repeat(&self, original_topic: Option<&str>) -> bool {
        original_topic.is_some_and(&self.sees) && !self.definition.asks_for_deliveries
    }

    pub fn hear(&mut self, heard: &Heard<'_>, shared: &mut SharedState) {
        if !self.ignores(heard) {
            let (mut report, mut key) = std::mem::take(&mut shared.buffers);
            let is_active = self.definition.hysteresis.is_some()
                && self.key_of(heard.evaluation, &mut key).is_some()
                && self.groups.get(&*key).is_some_and(|entry| entry.group.active.is_some());
            report.read(heard, self.id, &self.definition, is_active);
            if !self.held.is_empty() && self.key_of(heard.evaluation, &mut key).is_some() {
                self.keep_effects(heard, &key, &mut report);
            }
            self.route(heard, &report, &mut key, shared);
            shared.buffers = (report, key);
        }
    }

    fn route(&mut self, heard: &Heard<'_>, report: &Report, key: &mut String, shared: &mut SharedState) {
        let starts = self.is_worth_a_group(heard, report);
        // A message about other points may show that one has gone stale.
        let ages = self.is_by_device()
            && heard.origin.is_sign_of_life
            && !matches!(self.definition.form, Form::Silence(_));
        if !starts && (self.groups.is_empty() || report.answers.is_empty() && !ages)
            || self.key_of(heard.evaluation, key).is_none()
        {
            return;
        }
        let is_known = || {
            self.groups.contains_key(&**key) || self.members.groups_of(heard.origin.device).next().is_some()
        };
        if (starts || is_known()) && (self.sees)(heard.origin.topic) && self.admit(key, starts, heard, shared)
        {
            let account = self.account.clone();
            let hearing = Hearing {
                origin: heard.origin,
                report,
                has_room: shared.has_room(self),
                record: &|| (heard.record)(&account),
            };
            self.step(key, Step::Hear(&hearing), shared);
        }
    }

    pub fn key_of(&self, evaluation: &Evaluation<'_>, key: &mut String) -> Option<()> {
        key.clear();
        match &self.definition.grouping {
            Grouping::Terms(terms) => {
                terms.iter().try_for_each(|&at| evaluation.append_value(self.id, at, key))?
            }
            Grouping::Source => key.push_str(evaluation.message().whose.device),
            Grouping::Site => key.push('*'),
        }
        Some(())
    }

    /// Whether a message starts a group: it has something to remember, or is a trusted source's, which overrules later ones.
    fn is_worth_a_group(&self, heard: &Heard<'_>, report: &Report) -> bool {
        let Definition { form, sides, options, .. } = &self.definition;
        let has_states = matches!(form, Form::State | Form::While | Form::Allen(_));
        let has_say = || {
            is_trusted(&sides[0].trust, [heard.origin.source, heard.origin.device])
                && !report.answers.is_empty()
        };
        let is_alone = options.recent.is_none() && matches!(form, Form::Silence(_)) || *form == Form::Offline;
        let is_of_use = |side| match is_alone {
            true => report.satisfies(side, options.min).is_some(),
            false => {
                report.helps(side)
                    || report.is_selected(side) && report.answers.known & side.positions & !side.affirmed != 0
            }
        };
        sides.iter().any(is_of_use) || has_states && has_say()
    }

    /// Saves a message that is delayed until `due`, if it would change the state.
    pub fn expect(
        &mut self,
        heard: &Heard<'_>,
        is_availability: bool,
        due: Micros,
        shared: &mut SharedState,
    ) {
        if self.changes.is_none()
            || matches!(self.definition.form, Form::Reading | Form::Aggregate(_) | Form::Silence(_))
            || self.ignores(heard)
            || !(self.sees)(heard.origin.topic)
        {
            return;
        }
        let report = &mut shared.buffers.0;
        report.read(heard, self.id, &self.definition, false);
        let key = self
            .members
            .group_of(heard.origin.device, heard.origin.sender)
            .map_or(heard.origin.device, |(_, key)| key);
        let has_held = |at: usize| {
            self.groups.get(key).is_some_and(|entry| entry.group.holds_for(at, heard.origin.device))
        };
        let is_news = match self.definition.form {
            Form::Offline => is_availability,
            _ => {
                self.definition.sides.iter().enumerate().any(|(at, side)| has_held(at) != report.helps(side))
            }
        };
        if is_news || self.delayed.has(heard.origin.device, shared.now) {
            self.delayed.add(due, (heard.record)(&self.account), shared.now);
            shared.has_urgent_changes = true;
        }
    }

    /// The groups that have anything of a device.
    pub fn keys_of(&self, device: &str) -> BTreeSet<Arc<str>> {
        let own = self.groups.get_key_value(device).filter(|_| self.is_by_device()).map(|(key, _)| key);
        own.into_iter().chain(self.members.groups_of(device)).cloned().collect()
    }

    /// The groups that remember a message on one of some topics.
    pub fn keys_with(&self, is_meant: &dyn Fn(&str) -> bool) -> BTreeSet<Arc<str>> {
        let groups = self
            .groups
            .iter()
            .filter(|(_, entry)| entry.group.records().any(|record| is_meant(&record.topic)));
        groups.map(|(key, _)| key.clone()).collect()
    }

    /// Clears what held only by the points that [reading again](Group::reidentify) has taken from a device.
    pub fn retract(&mut self, key: &str, device: &str, shared: &mut SharedState) {
        let mut keys = self.keys_of(device);
        keys.extend(self.groups.get_key_value(key).map(|(key, _)| key.clone()));
        keys.iter().for_each(|key| self.step(key, Step::Forget(device, Scope::Retracted), shared));
    }

    pub fn forget(&mut self, device: &str, scope: Scope<'_>, shared: &mut SharedState) {
        self.keys_of(device).iter().for_each(|key| self.step(key, Step::Forget(device, scope), shared));
    }

    /// Tells it of a will or an availability message. `devices` are those that it speaks for, each with whether it is its own.
    ///
    /// That a device has gone is told also to a viewer who may read only its other topics.
    pub fn hear_availability(
        &mut self,
        heard: &Heard<'_>,
        is_online: bool,
        devices: &BTreeMap<Arc<str>, bool>,
        shared: &mut SharedState,
    ) {
        if self.ignores(heard) {
            return;
        }
        let (account, is_seen) = (self.account.clone(), (self.sees)(heard.origin.topic));
        let record = &|| (heard.record)(&account);
        let is_known = devices.keys().any(|device| !self.keys_of(device).is_empty());
        if self.definition.is_about_all_offline() && is_seen && !is_online && !is_known {
            self.note_by_will(heard, record, shared);
        }
        let mut by_group = BTreeMap::<_, Vec<_>>::new();
        for (device, is_own) in devices {
            let cause = Cause::new(heard.origin.topic, *is_own);
            let notice = Notice { is_online, cause, record: is_seen.then_some(record) };
            self.keys_of(device)
                .into_iter()
                .for_each(|key| by_group.entry(key).or_default().push((&**device, notice)));
        }
        by_group.iter().for_each(|(key, notices)| self.step(key, Step::Availability(notices), shared));
    }

    /// Notes a device of which nothing but its will has been heard.
    fn note_by_will(
        &mut self,
        heard: &Heard<'_>,
        record: &dyn Fn() -> Arc<Record>,
        shared: &mut SharedState,
    ) {
        let mut key = String::new();
        if self.key_of(heard.evaluation, &mut key).is_some() && self.admit(&key, true, heard, shared) {
            let update = Update {
                report: &Report::default(),
                sender: heard.origin.sender,
                now: shared.now + self.offset,
                is_reported: false,
                record,
            };
            let Some(Entry { group, .. }) = self.groups.get_mut(&*key) else { return };
            let before = group.weight();
            group.note_known(heard.origin.device, 1.0, &update);
            let after = group.weight();
            self.reweigh(before, after, shared);
        }
    }

    /// A device that reports is online, whatever has been said of it.
    pub fn hear_sign_of_life(&mut self, heard: &Heard<'_>, shared: &mut SharedState) {
        let is_offline = |key: &str| {
            self.groups.get(key).is_some_and(|entry| entry.group.holds_for(0, heard.origin.device))
        };
        if self
            .members
            .groups_of(heard.origin.device)
            .map(|key| &**key)
            .chain([heard.origin.device])
            .any(is_offline)
        {
            self.hear_availability(heard, true, &[(heard.origin.device.into(), true)].into(), shared);
        }
    }

    pub fn on_timer(&mut self, key: &str, shared: &mut SharedState) {
        self.groups.get_mut(key).into_iter().for_each(|entry| entry.timer = None);
        self.step(key, Step::Tick, shared);
    }

    fn clock(&self, shared: &SharedState) -> Clock {
        let (now, wall, options) =
            (shared.now + self.offset, shared.now + shared.wall_offset, &self.definition.options);
        // A report's hours say when it is sent, and not what holds.
        let hours = options.hours.as_ref().filter(|_| !self.definition.is_table).map(|hours| hours.at(wall));
        let period = options.period.as_ref().filter(|_| self.is_catching_up);
        Clock {
            now,
            stale: shared.stale,
            is_catching_up: self.is_catching_up,
            closed_until: hours.filter(|(is_open, _)| !is_open).map(|(_, until)| now + (until - wall)),
            period_start: period.map(|period| period.up_to(wall) - shared.wall_offset),
        }
    }

    pub(super) fn step(&mut self, key: &str, step: Step<'_>, shared: &mut SharedState) {
        let clock = self.clock(shared);
        let Some(Entry { group, timer, .. }) = self.groups.get_mut(key) else { return };
        let (before, holdings, samples, had_timer) =
            (group.weight(), group.holdings(), group.samples(), timer.is_some());
        let Stepped { transitions, has_overflowed, has_other_points } =
            group.step(&self.definition, step, clock);
        let (after, deadline) =
            (group.weight(), group.deadline(&self.definition, clock.stale, clock.closed_until));
        shared.arm(timer, deadline.map(|time| time - self.offset), || (self.id, key.into()));
        shared.overflowed.extend(has_overflowed.then_some(self.id));
        if let Some(changes) = self.changes.as_mut().filter(|_| self.definition.form != Form::Reading) {
            let is_new_timer = matches!(step, Step::Hear(_)) && !had_timer && deadline.is_some();
            let has_counted = group.samples() != samples && self.definition.is_counting(group.samples());
            // The state of a group can change without a transition, and none of its devices may report again.
            let has_other_holders = (has_other_points || group.holdings() != holdings)
                && !matches!(self.definition.form, Form::Aggregate(_));
            let is_urgent = !transitions.is_empty()
                || matches!(step, Step::Reported)
                || is_new_timer
                || has_counted
                || has_other_holders
                || matches!(step, Step::Availability(..)) && group.samples() != samples
                || (before == 0) != (after == 0);
            *changes.entry(key.into()).or_default() |= is_urgent;
            shared.has_urgent_changes |= is_urgent;
        }
        let time = if let Step::Hear(hearing) = step { Some(hearing.origin.when.time) } else { None };
        if !self.definition.is_table {
            transitions.into_iter().for_each(|transition| shared.note(self, key, transition, time));
        }
        self.reweigh(before, after, shared);
        if after == 0 && deadline.is_none() {
            self.remove(key, shared);
        } else if self.groups.get(key).is_some_and(|entry| entry.members.len() > 2 * after) {
            // Devices that have gone would use up the bound of a group that lives on.
            self.renew_members(key, shared);
        }
    }

    pub(super) fn insert(&mut self, key: Arc<str>, group: Group, shared: &mut SharedState) {
        if self.is_by_device() {
            shared.stateful.add(self.id, Some(&key));
        } else if self.groups.is_empty() {
            shared.stateful.add(self.id, None);
        }
        self.groups.insert(key, Entry { group, timer: None, members: BTreeSet::new() });
    }

    pub fn remove(&mut self, key: &str, shared: &mut SharedState) -> Option<Group> {
        let Entry { group, timer, members } = self.groups.remove(key)?;
        if self.is_by_device() {
            shared.stateful.remove(self.id, Some(key));
        } else if self.groups.is_empty() {
            shared.stateful.remove(self.id, None);
        }
        timer.map(|due| shared.timers.remove(&due));
        members.iter().for_each(|(device, sender)| self.members.remove(device, *sender, key));
        self.reweigh(group.weight() + members.len(), 0, shared);
        Some(group)
    }

    pub(super) fn reweigh(&mut self, before: usize, after: usize, shared: &mut SharedState) {
        self.weight = self.weight + after - before;
        shared.quota.reweigh(&self.account, before, after);
    }

    /// The firing of each group that is active.
    pub fn active(&self) -> BTreeMap<&str, &Transition> {
        let told =
            self.groups.iter().filter(|(_, entry)| !entry.group.is_withheld && !self.definition.is_table);
        told.filter_map(|(key, entry)| Some((&**key, entry.group.active.as_ref()?))).collect()
    }

    /// The messages that its groups refer to.
    pub fn records(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.groups.values().flat_map(|entry| entry.group.records())
    }

    pub fn set_account(&mut self, account: Account, shared: &mut SharedState) {
        shared.quota.reweigh(&self.account, self.weight, 0);
        shared.quota.reweigh(&account, 0, self.weight);
        self.account = account;
    }

    /// Lets its clock be set back.
    pub fn forget_time(&mut self) {
        self.groups.values_mut().for_each(|entry| entry.group.forget_time());
    }

    /// Does what has become due in each group, after its clock has been moved.
    pub fn tick_all(&mut self, shared: &mut SharedState) {
        self.step_all(Step::Tick, shared);
    }

    pub(super) fn begin_period(&mut self, shared: &mut SharedState) {
        self.step_all(Step::Reported, shared);
    }

    fn step_all(&mut self, step: Step<'_>, shared: &mut SharedState) {
        let keys: BTreeSet<_> = self.groups.keys().cloned().collect();
        keys.iter().for_each(|key| self.step(key, step, shared));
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
        (self.offset, self.account) = (earlier.offset, earlier.account);
        (self.changes, self.saved_in_full, self.delayed) =
            (earlier.changes, earlier.saved_in_full, earlier.delayed);
        (self.reporting, self.lacks_devices) = (earlier.reporting.without_timer(), earlier.lacks_devices);
        let mut in_order = Vec::from_iter(earlier.groups);
        tiny_sort::stable::sort_by(&mut in_order, |a, b| a.0.cmp(&b.0));
        in_order.into_iter().for_each(|(key, entry)| self.restore(&key, entry.group, shared));
    }

    pub fn end(mut self, shared: &mut SharedState) {
        self.cancel_report(shared);
        let keys: Vec<_> = self.groups.keys().cloned().collect();
        keys.iter().for_each(|key| drop(self.remove(key, shared)));
        shared.quota.reweigh(&self.account, self.weight, 0);
    }
}
