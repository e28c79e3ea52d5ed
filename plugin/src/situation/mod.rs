//! Situations: state per device or group, in the order of events, on a clock that only runs forwards.

mod aggregate;
mod allen;
mod answers;
mod calendar;
mod counter;
mod delayed;
mod device_clock;
mod devices;
mod flows;
mod group;
mod hearing;
mod holding;
mod joint;
mod members;
mod membership;
mod memory;
mod order;
mod output;
mod owners;
mod points;
mod quota;
mod record;
mod regrouping;
mod report;
mod reporting;
mod saving;
mod sequence;
mod state;
mod stateful;
mod table;
mod trend;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use calendar::Calendar;
pub use counter::Counter;
use device_clock::DeviceClocks;
pub use device_clock::{LONGEST_BACKLOG, Timestamps};
use foldhash::HashMap;
pub use group::{Group, Scope};
pub use holding::Held;
pub use order::Freshness;
use order::PointOrder;
pub use output::{Reason, Transition};
use owners::Owners;
pub use quota::Account;
use quota::Quota;
pub use record::{Budget, ClockEpoch, Contribution, Record, Remembered, When};
pub use regrouping::Reread;
pub use report::{Heard, Origin, Report};
pub use reporting::is_set;
use serde::Deserialize;
use stateful::Stateful;
pub use table::{Counted, MAX_ROWS, Row, Table};
pub use watch::Watch;

use crate::limits::MemoryLimits;
use crate::matcher::{Definition, QueryId};
use crate::query::{Form, Micros, SECOND};

/// About what one state takes.
const STATE_BYTES: usize = 500;
const MAX_WAITING: usize = 100_000;
const MAX_TRANSITIONS: usize = 100_000;
/// The remainder is reserved for the broker's own situations.
const MAX_TRANSITIONS_OF_SUBSCRIBERS: usize = 75_000;
/// The wall and steady clocks are read one after the other, so a smaller difference is jitter and not a clock step.
const MIN_STEP: Micros = SECOND / 10;

/// The `[matching.situations]` table.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SituationSettings {
    /// How long messages wait to be put in the order of their own times. Every situation is that much later.
    lateness_seconds: u32,
    /// How long a point's last value counts in an aggregate, and a trusted source overrules the others.
    stale_seconds: u32,
    /// About one for each device that a situation tracks, at some 500 bytes.
    states_per_query: usize,
    states: Option<usize>,
}

impl Default for SituationSettings {
    fn default() -> Self {
        SituationSettings { lateness_seconds: 0, stale_seconds: 3600, states_per_query: 20_000, states: None }
    }
}

/// A time, and a number that orders what is due at the same.
type Due = (Micros, u64);

/// A transition that is yet to be rendered.
pub struct Pending {
    pub id: QueryId,
    pub group: String,
    pub transition: Transition,
    /// By the wall clock.
    pub time: Micros,
}

/// What all situations share.
pub struct SharedState {
    /// Every event up to here has been heard.
    now: Micros,
    /// How far the wall clock was last ahead of that one.
    wall_offset: Micros,
    stale: Micros,
    settings: SituationSettings,
    timers: BTreeMap<Due, (QueryId, Arc<str>)>,
    serial: u64,
    quota: Quota,
    stateful: Stateful,
    /// Some situation has a change that a restart must not lose.
    pub has_urgent_changes: bool,
    pub pending: Vec<Pending>,
    pub tables: Vec<Table>,
    pub overflowed: BTreeSet<QueryId>,
    /// For a message and its group's key. They are kept for their room.
    buffers: (Report, String),
}

impl SharedState {
    fn has_room(&self, watch: &Watch) -> bool {
        watch.weight < self.settings.states_per_query && self.quota.has_room(&watch.account)
    }

    fn due(&mut self, time: Micros) -> Due {
        self.serial += 1;
        (time, self.serial)
    }

    /// A timer that is too early is left, and set again when it expires, so that most messages touch none.
    fn arm(
        &mut self,
        timer: &mut Option<Due>,
        deadline: Option<Micros>,
        whose: impl FnOnce() -> (QueryId, Arc<str>),
    ) {
        let Some(deadline) = deadline.filter(|deadline| timer.is_none_or(|(set, _)| *deadline < set)) else {
            return;
        };
        let due = self.due(deadline);
        timer.replace(due).map(|earlier| self.timers.remove(&earlier));
        self.timers.insert(due, whose());
    }

    /// `time` is that of the message that caused it, if one did.
    fn note(&mut self, watch: &Watch, group: &str, transition: Transition, time: Option<Micros>) {
        let (id, limit) = (
            watch.id,
            if watch.account == Account::Broker { MAX_TRANSITIONS } else { MAX_TRANSITIONS_OF_SUBSCRIBERS },
        );
        if self.pending.len() >= limit {
            self.overflowed.insert(id);
            return;
        }
        // Timers that wait for a time to pass are set a microsecond after it.
        let by_timer = (self.now + self.wall_offset) / 1000 * 1000;
        let group = transition.group.as_deref().unwrap_or(group).into();
        self.pending.push(Pending { id, group, transition, time: time.unwrap_or(by_timer) });
    }
}

pub struct Situations {
    pub watches: HashMap<QueryId, Watch>,
    /// An earlier engine's, by query and viewer, until they are asked for again.
    pub inherited: HashMap<(String, String), Watch>,
    pub shared: SharedState,
    pub budgets: [Budget; 2],
    pub epoch: ClockEpoch,
    knows_wall_clock: bool,
    /// Messages that are delayed for reordering, by the time that they state.
    waiting: BTreeMap<Due, Arc<Record>>,
    /// The latest time of any message that has been heard, and how many have come after a later one.
    newest: When,
    pub late: u64,
    pub clocks: DeviceClocks,
    pub order: PointOrder,
    pub owners: Owners,
    /// Those that are `offline`.
    about_life: Vec<QueryId>,
    calendar: Calendar,
    /// Those with `every=` that have started with nothing.
    pub new_reports: Vec<QueryId>,
    /// Those that the latest message was for, each with its rank. It is kept for its buffer.
    listeners: Vec<((u64, u64), QueryId)>,
}

/// The rank of a situation whose terms a message does not bind.
const LAST: (u64, u64) = (u64::MAX, 0);

fn ranked(id: QueryId, heard: &Heard<'_>) -> Option<((u64, u64), QueryId)> {
    Some((heard.evaluation.listener_rank(id)?, id))
}

impl Situations {
    pub fn new(settings: SituationSettings, limits: &MemoryLimits) -> Situations {
        let (timers, pending, overflowed, buffers) = Default::default();
        let stale = Micros::from(settings.stale_seconds) * SECOND;
        let (watches, waiting, newest, listeners) = Default::default();
        let now = Micros::MIN / 2;
        let shared = SharedState {
            now,
            wall_offset: 0,
            stale,
            settings,
            timers,
            serial: 0,
            quota: Quota::new(settings.states.unwrap_or(limits.situation_states / STATE_BYTES)),
            stateful: Stateful::default(),
            has_urgent_changes: false,
            pending,
            tables: Vec::new(),
            overflowed,
            buffers,
        };
        let epoch = ClockEpoch { number: 1, stepped: 0 };
        Situations {
            watches,
            inherited: HashMap::default(),
            shared,
            budgets: Budget::pair(limits.situation_payloads),
            epoch,
            knows_wall_clock: false,
            waiting,
            newest,
            late: 0,
            clocks: DeviceClocks::new(limits.devices / 6),
            order: PointOrder::new(limits.devices / 4),
            owners: Owners::new(limits.devices / 4),
            about_life: Vec::new(),
            calendar: Calendar::default(),
            new_reports: Vec::new(),
            listeners,
        }
    }

    /// Keeps its own settings, and takes the rest from those of an earlier engine, whose query ids mean nothing here.
    pub fn inherit(&mut self, earlier: Situations) {
        let SharedState { now, wall_offset, serial, .. } = earlier.shared;
        (self.shared.now, self.shared.wall_offset, self.shared.serial) = (now, wall_offset, serial);
        (self.epoch, self.knows_wall_clock) = (earlier.epoch, earlier.knows_wall_clock);
        (self.waiting, self.newest, self.late) = (earlier.waiting, earlier.newest, earlier.late);
        for (budget, earlier) in self.budgets.iter_mut().zip(&earlier.budgets) {
            budget.inherit(earlier);
        }
        self.clocks.inherit(earlier.clocks);
        self.order.inherit(earlier.order);
        self.owners.inherit(earlier.owners);
        let named = |watch: Watch| ((watch.definition.text.clone(), watch.viewer.clone()), watch);
        self.inherited = earlier.watches.into_values().map(named).collect();
    }

    pub fn add(&mut self, mut watch: Watch) {
        if let Some(earlier) = self.inherited.remove(&(watch.definition.text.clone(), watch.viewer.clone())) {
            watch.inherit(earlier, &mut self.shared);
        } else if watch.definition.options.period.is_some() {
            self.new_reports.push(watch.id);
        }
        self.about_life.extend((watch.definition.form == Form::Offline).then_some(watch.id));
        self.calendar.add(&watch);
        self.watches.insert(watch.id, watch);
    }

    pub fn set_wall_offset(&mut self, offset: Micros) {
        // The first reading is no step.
        if !std::mem::replace(&mut self.knows_wall_clock, true) {
            self.shared.wall_offset = offset;
            self.calendar.outdate();
        }
        let step = offset - std::mem::replace(&mut self.shared.wall_offset, offset);
        if step.abs() >= MIN_STEP {
            self.epoch = ClockEpoch { number: self.epoch.number + 1, stepped: self.epoch.stepped + step };
            self.calendar.outdate();
        }
    }

    /// How long a measurement counts.
    pub fn stale(&self) -> Micros {
        self.shared.stale
    }

    pub fn lateness(&self) -> Micros {
        Micros::from(self.shared.settings.lateness_seconds) * SECOND
    }

    pub fn remove(&mut self, id: QueryId) {
        self.shared.pending.retain(|pending| pending.id != id);
        self.about_life.retain(|other| *other != id);
        self.calendar.remove(id);
        self.new_reports.retain(|other| *other != id);
        self.shared.tables.retain(|table| table.id != id);
        self.watches.remove(&id).into_iter().for_each(|watch| watch.end(&mut self.shared));
    }

    /// Runs the timers up to a time, and stops at the first waiting message that is due, which is returned.
    pub fn advance(&mut self, until: Micros) -> Option<Arc<Record>> {
        let message = self
            .waiting
            .first_entry()
            .filter(|first| first.key().0 <= until)
            .map(|first| first.remove_entry());
        let until = message.as_ref().map_or(until, |((time, _), _)| *time);
        self.run_timers(until);
        message.map(|(_, record)| record)
    }

    pub fn run_timers(&mut self, until: Micros) {
        if self.calendar.is_outdated(until + self.shared.wall_offset) {
            self.calendar.set_timers(&mut self.watches, &mut self.shared, until);
        }
        while let Some(timer) = self.shared.timers.first_entry().filter(|first| first.key().0 <= until) {
            let ((time, _), (id, key)) = timer.remove_entry();
            self.shared.now = self.shared.now.max(time);
            match self.watches.get_mut(&id) {
                Some(watch) if *key == *reporting::TIMER_KEY => watch.report(until, &mut self.shared),
                Some(watch) => watch.on_timer(&key, &mut self.shared),
                None => {}
            }
        }
        self.shared.now = self.shared.now.max(until);
    }

    pub fn now(&self) -> Micros {
        self.shared.now
    }

    pub fn wall(&self) -> Micros {
        self.shared.now + self.shared.wall_offset
    }

    /// Sets the clock to the time of a batch's sample, which may be past, so that timers run as if it had come then.
    /// Every timer that was due before the batch has run, so only those of its own samples can.
    pub fn go_back_to(&mut self, time: Micros) {
        self.shared.now = self.shared.now.min(time);
        self.run_timers(time);
    }

    /// Whether a message that no situation's terms bind could still tell one something.
    pub fn has_state_of(&self, device: &str) -> bool {
        !self.about_life.is_empty() || self.shared.stateful.of(device).next().is_some()
    }

    /// Keeps a message back until its time, if that is still to come and there is room.
    pub fn delay(
        &mut self,
        time: Micros,
        bytes: usize,
        heard: &Heard<'_>,
        is_availability: bool,
        now: Micros,
    ) -> bool {
        let waits = time > now && self.waiting.len() < MAX_WAITING && self.budgets[0].has_room(bytes);
        if waits {
            self.waiting.insert(self.shared.due(time), (heard.record)(&Account::Shared));
            self.listeners.clear();
            self.listeners.extend(heard.evaluation.listeners().filter_map(|id| ranked(id, heard)));
            self.listeners.extend(self.about_life.iter().map(|id| ranked(*id, heard).unwrap_or((LAST, *id))));
            self.notify_listeners(|watch, shared| watch.expect(heard, is_availability, time, shared));
        }
        waits
    }

    /// Counts a message that has come after a later one.
    pub fn note_time(&mut self, when: When, has_own_time: bool) {
        self.late += u64::from(has_own_time && when.is_surely_before(self.newest));
        if !has_own_time || when.since(self.newest) > 0 {
            self.newest = when;
        }
    }

    /// Tells the listeners of a message. With `only`, it tells no other.
    pub fn hear(&mut self, heard: &Heard<'_>, only: Option<QueryId>) {
        for id in self
            .about_life
            .iter()
            .filter(|id| heard.origin.is_sign_of_life && only.is_none_or(|only| only == **id))
        {
            self.watches
                .get_mut(id)
                .into_iter()
                .for_each(|watch| watch.hear_sign_of_life(heard, &mut self.shared));
        }
        self.listeners.clear();
        let mut add = |id| self.listeners.extend(ranked(id, heard));
        match only {
            Some(id) => add(id),
            None => {
                heard.evaluation.for_triggered(&mut add);
                self.shared.stateful.grouped().for_each(add);
                let own = self.shared.stateful.of(heard.origin.device);
                self.listeners.extend(own.map(|id| ranked(id, heard).unwrap_or((LAST, id))));
            }
        }
        self.notify_listeners(|watch, shared| watch.hear(heard, shared));
    }

    /// Whether any situation could be changed by a device's going or coming.
    pub fn heeds_availability(&self, is_online: bool) -> bool {
        !is_online || !self.about_life.is_empty()
    }

    /// Tells of a will or an availability message, and of the `devices` that it speaks for.
    pub fn hear_availability(
        &mut self,
        heard: &Heard<'_>,
        is_online: bool,
        devices: &BTreeMap<Arc<str>, bool>,
        only: Option<QueryId>,
    ) {
        let stateful = &self.shared.stateful;
        let others = devices.keys().flat_map(|device| stateful.of(device)).chain(stateful.grouped());
        let is_told =
            |id: &QueryId| only.is_none_or(|only| only == *id) && self.watches[id].definition.heeds_wills();
        let told = self.about_life.iter().copied().chain(others.filter(|_| !is_online)).filter(is_told);
        self.listeners = told.map(|id| (LAST, id)).collect();
        self.notify_listeners(|watch, shared| watch.hear_availability(heard, is_online, devices, shared));
    }

    fn notify_listeners(&mut self, notify: impl Fn(&mut Watch, &mut SharedState)) {
        self.listeners.sort_unstable();
        self.listeners.dedup();
        for (_, id) in &self.listeners {
            if let Some(watch) = self.watches.get_mut(id) {
                notify(watch, &mut self.shared);
            }
        }
    }

    /// A topic's retained message has been cleared. With `only`, that is told to one situation.
    pub fn forget(&mut self, topic: &str, only: Option<QueryId>, causes: &[QueryId]) {
        let devices = self.owners.of_retained(topic);
        let hears = |watch: &&mut Watch| {
            only.is_none_or(|id| id == watch.id) && !causes.contains(&watch.id) && (watch.sees)(topic)
        };
        let mut seeing: Vec<_> = self.watches.values_mut().filter(hears).collect();
        tiny_sort::stable::sort_by_key(&mut seeing, |watch| watch.id);
        for watch in seeing {
            devices.iter().for_each(|device| watch.forget(device, Scope::Topic(topic), &mut self.shared));
        }
    }

    /// Drops what came from each of some devices up to a time.
    pub fn forget_devices(&mut self, devices: &BTreeMap<String, Micros>) {
        let mut all: Vec<_> = self.watches.values_mut().collect();
        tiny_sort::stable::sort_by_key(&mut all, |watch| watch.id);
        for watch in all {
            devices
                .iter()
                .for_each(|(device, time)| watch.forget(device, Scope::Until(*time), &mut self.shared));
        }
    }

    /// A retained message that arrived before this says nothing of the present to a situation.
    pub fn oldest_of_use(&self, id: QueryId) -> Micros {
        let Some(Definition { form, options, .. }) = self.watches.get(&id).map(|watch| &watch.definition)
        else {
            return 0;
        };
        let age = if let Form::Aggregate(aggregate) = form {
            aggregate.window.or(Some(self.shared.stale))
        } else {
            options.recent
        };
        age.map_or(Micros::MIN, |age| self.shared.now + self.shared.wall_offset - age)
    }

    /// Queues the firing of each active group again.
    pub fn repeat_active(&mut self, id: QueryId) {
        let Some(watch) = self.watches.get(&id) else { return };
        for (key, transition) in watch.active() {
            let time = transition.contributions.last().map(|contribution| contribution.record.when.time);
            self.shared.note(watch, key, transition.clone(), time);
        }
    }

    /// Queues a clearing for each active group, without changing its state.
    pub fn note_clearings(&mut self, id: QueryId) {
        let time = (self.shared.now + self.shared.wall_offset) / 1000 * 1000;
        for (key, fired) in self.watches.get(&id).map(Watch::active).unwrap_or_default() {
            let transition = fired.clone().into_clearing(None, Reason::Rule);
            let group = fired.group.as_deref().unwrap_or(key).into();
            self.shared.pending.push(Pending { id, group, transition, time });
        }
    }
}
