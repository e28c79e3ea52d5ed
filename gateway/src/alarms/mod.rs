//! Alarms: the situations of rules, as people see to them. `docs/alarms.md` has their states.

mod alarm;
mod log;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

pub use alarm::{Alarm, Signature, State, Step, Subject};
pub use log::{Entry, Event, Log};
use tildemq_plugin::introspection::Summary;

use crate::notifications::{Kind, Outbox};
use crate::report::{Loss, Report};
use crate::store::{Contents, Item, Key, Store, Table};

/// A rule's name, and one of its groups.
pub type Name = (String, String);

#[derive(Clone, Copy)]
pub struct Time {
    /// In microseconds since 1970. Shelves and escalations go by it, so that a restart does not put them off.
    pub wall: i64,
    pub uptime: Duration,
}

/// What a person can do to an alarm.
#[derive(Clone, Copy)]
pub enum Operation {
    Acknowledge,
    Shelve { until: i64 },
    Unshelve,
}

pub struct Alarms {
    store: Store,
    report: Report,
    /// All that are not normal.
    listed: BTreeMap<Name, Alarm>,
    bytes: usize,
    pub most_bytes: usize,
    pub log: Log,
    pub outbox: Outbox,
}

impl Alarms {
    pub fn new(store: Store, report: Report) -> Alarms {
        let (log, outbox) = (Log::new(store.clone()), Outbox::new(store.clone(), report.clone()));
        Alarms { store, report, listed: BTreeMap::new(), bytes: 0, most_bytes: 0, log, outbox }
    }

    pub fn restore(&mut self, contents: &mut Contents) {
        for (key, alarm) in self.report.take_records::<Alarm>(&self.store, contents, Table::Alarms) {
            let Item::Text(group) = key.item else { continue };
            self.bytes += alarm.bytes();
            self.listed.insert((key.owner.to_string(), group.to_string()), alarm);
        }
        self.log.restore(contents);
        self.outbox.restore(contents);
    }

    pub fn all(&self) -> impl Iterator<Item = (&Name, &Alarm)> {
        self.listed.iter()
    }

    fn take(&mut self, name: &Name) -> Option<Alarm> {
        self.listed.remove(name).inspect(|alarm| self.bytes -= alarm.bytes())
    }

    /// Tells whom it is due to tell, and keeps it unless it is normal.
    fn put(&mut self, name: Name, mut alarm: Alarm, time: Time) {
        for (at, kind) in alarm.take_due(time.wall) {
            let step = &alarm.steps[at];
            // Through an outage, one reminder says as much as many.
            if kind == Kind::Fired || !self.outbox.has_reminder(&step.channel, alarm.id) {
                self.outbox.push(&step.channel, alarm.notice(kind, step), time.uptime);
            }
        }
        if alarm.state() == State::Normal {
            return self.store.delete(key(&name));
        }
        self.store.update(key(&name), &alarm);
        self.bytes += alarm.bytes();
        self.listed.insert(name, alarm);
    }

    /// For one that is active already, it only takes on the severity and the steps.
    pub fn raise(&mut self, name: Name, subject: Subject, steps: Vec<Step>, time: Time) {
        let earlier = self.take(&name);
        if let Some(mut active) = earlier.clone().filter(|earlier| earlier.cleared.is_none()) {
            active.subject = Subject { summary: active.subject.summary, ..subject };
            active.plan(steps);
            return self.put(name, active, time);
        }
        let (id, shelved) =
            earlier.map_or((self.log.next_number(), None), |earlier| (earlier.id, earlier.shelved));
        let mut alarm =
            Alarm { id, subject, cleared: None, acknowledged: None, shelved, raised: time.wall, steps };
        self.log.add(Event::Fired, &alarm, unsigned(time));
        if self.make_room() || alarm.shelved.is_some() {
            return self.put(name, alarm, time);
        }
        self.report.lost(Loss::AlarmsFull, &name.0);
        self.store.delete(key(&name));
        for (at, kind) in alarm.take_due(time.wall) {
            self.outbox.push(&alarm.steps[at].channel, alarm.notice(kind, &alarm.steps[at]), time.uptime);
        }
    }

    /// Those that have returned to normal give way, the oldest first. The log still has them.
    fn make_room(&mut self) -> bool {
        if self.bytes > self.most_bytes {
            let returned = self.listed.iter().filter(|(_, alarm)| alarm.state() == State::Returned);
            let mut returned: Vec<_> = returned.map(|(name, alarm)| (alarm.raised, name.clone())).collect();
            tiny_sort::stable::sort_by(&mut returned, |a, b| b.0.cmp(&a.0));
            while let Some((_, name)) = returned.pop().filter(|_| self.bytes > self.most_bytes / 4 * 3) {
                self.take(&name);
                self.store.delete(key(&name));
            }
        }
        self.bytes <= self.most_bytes
    }

    /// `steps` have the clearing's own texts. Returns whether there was such an alarm.
    pub fn clear(&mut self, name: &Name, summary: Summary, steps: Option<Vec<Step>>, time: Time) -> bool {
        let is_active = self.listed.get(name).is_some_and(|alarm| alarm.cleared.is_none());
        let Some(mut alarm) = is_active.then(|| self.take(name)).flatten() else { return false };
        if let Some(steps) = steps {
            alarm.plan(steps);
        }
        alarm.cleared = Some(summary);
        self.log.add(Event::Cleared, &alarm, unsigned(time));
        let mut told = Vec::new();
        for step in alarm.steps.iter().filter(|step| step.tells_clearing && alarm.shelved.is_none()) {
            if (step.told.is_some() || !step.tells_firing) && !told.contains(&&step.channel) {
                self.outbox.push(&step.channel, alarm.notice(Kind::Cleared, step), time.uptime);
                told.push(&step.channel);
            }
        }
        self.put(name.clone(), alarm, time);
        true
    }

    /// Doing it again changes nothing, but for the time of a shelving.
    pub fn operate(&mut self, name: &Name, operation: Operation, by: Signature, time: Time) {
        let Some(mut alarm) = self.take(name) else { return };
        let event = match operation {
            Operation::Acknowledge if alarm.acknowledged.is_none() => {
                alarm.acknowledged = Some(by.clone());
                Some(Event::Acknowledged)
            }
            Operation::Shelve { until } => {
                alarm.shelved = Some((until, by.clone()));
                Some(Event::Shelved)
            }
            // It is new again if it is active, and otherwise normal.
            Operation::Unshelve if alarm.shelved.take().is_some() => {
                (alarm.raised, alarm.acknowledged) = (time.wall, alarm.cleared.as_ref().map(|_| by.clone()));
                alarm.steps.iter_mut().for_each(|step| step.told = None);
                Some(Event::Unshelved)
            }
            _ => None,
        };
        if let Some(event) = event {
            self.log.add(event, &alarm, by);
            let untold = self.outbox.withdraw_reminders(alarm.id);
            let is_untold = |step: &&mut Step| {
                step.after_seconds > 0 && step.repeat_seconds == 0 && untold.contains(&step.channel)
            };
            alarm.steps.iter_mut().filter(is_untold).for_each(|step| step.told = None);
        }
        self.put(name.clone(), alarm, time);
    }

    /// Once a second: ends shelvings, and repeats and escalates.
    pub fn tick(&mut self, time: Time) {
        let is_due = |alarm: &Alarm| {
            alarm.shelved.as_ref().is_some_and(|(until, _)| *until <= time.wall) || alarm.has_due(time.wall)
        };
        let due: Vec<_> =
            self.listed.iter().filter(|(_, alarm)| is_due(alarm)).map(|(name, _)| name.clone()).collect();
        let _transaction = (!due.is_empty()).then(|| self.store.transaction());
        // For one that is not shelved, this only tells whom it is due to tell.
        due.iter().for_each(|name| self.operate(name, Operation::Unshelve, unsigned(time), time));
    }

    /// Follows the rules that have been given other names.
    pub fn rename(&mut self, names: &BTreeMap<&str, &str>, time: Time) {
        let moved: Vec<_> =
            self.listed.keys().filter(|(rule, _)| names.contains_key(&**rule)).cloned().collect();
        let moved: Vec<_> = moved.into_iter().filter_map(|name| Some((self.take(&name)?, name))).collect();
        moved.iter().for_each(|(_, name)| self.store.delete(key(name)));
        for (mut alarm, (rule, group)) in moved {
            alarm.subject.rule = names[&*rule].into();
            let name = (alarm.subject.rule.clone(), group);
            self.take(&name);
            self.put(name, alarm, time);
        }
    }
}

fn unsigned(time: Time) -> Signature {
    Signature { time: time.wall, user: None, note: None }
}

fn key((rule, group): &Name) -> Key {
    Key { table: Table::Alarms, owner: rule.as_str().into(), item: Item::Text(group.as_str().into()) }
}
