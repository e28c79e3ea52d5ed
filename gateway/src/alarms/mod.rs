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

use crate::notifications::{Kind, Notice, Outbox, wording};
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

    /// `latest` is how its group stands, for a reminder.
    fn tell_due(&mut self, alarm: &mut Alarm, latest: Option<Summary>, time: Time) {
        let update = latest.and_then(|latest| wording::update(&alarm.subject.summary, &latest));
        for (at, kind) in alarm.take_due(time.wall) {
            let step = &alarm.steps[at];
            self.outbox.push(
                &step.channel,
                Notice { update: update.clone(), ..alarm.notice(kind, step) },
                time.uptime,
            );
        }
    }

    fn tell_clearing(&mut self, alarm: &Alarm, time: Time) {
        let mut told = Vec::new();
        for step in alarm.steps.iter().filter(|step| step.tells_clearing) {
            if (step.told.is_some() || !step.tells_firing) && !told.contains(&&step.channel) {
                self.outbox.push(&step.channel, alarm.notice(Kind::Cleared, step), time.uptime);
                told.push(&step.channel);
            }
        }
    }

    /// Tells whom it is due to tell, and keeps it unless it is normal.
    fn put(&mut self, name: Name, mut alarm: Alarm, time: Time) {
        self.tell_due(&mut alarm, None, time);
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
            // An escalation counts from when somebody has been told.
            if active.steps.is_empty() && !steps.is_empty() {
                active.raised = time.wall;
            }
            active.plan(steps);
            return self.put(name, active, time);
        }
        let id = self.log.next_number();
        let mut alarm =
            Alarm { id, subject, cleared: None, acknowledged: None, shelved: None, raised: time.wall, steps };
        if let Some(earlier) = earlier {
            alarm.follow(earlier);
        }
        self.log.add(Event::Fired, &alarm, unsigned(time));
        if self.make_room() || alarm.shelved.is_some() {
            return self.put(name, alarm, time);
        }
        self.report.lost(Loss::AlarmsFull, &name.0);
        self.store.delete(key(&name));
        self.tell_due(&mut alarm, None, time);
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
        match steps {
            Some(steps) => alarm.plan(steps),
            None => alarm.steps.iter_mut().for_each(|step| step.text = None),
        }
        alarm.cleared = Some(summary);
        self.log.add(Event::Cleared, &alarm, unsigned(time));
        if alarm.shelved.is_none() {
            self.tell_clearing(&alarm, time);
        }
        self.put(name.clone(), alarm, time);
        true
    }

    /// Doing it again changes only the time of a shelving, and logs a note.
    pub fn operate(&mut self, name: &Name, operation: Operation, by: Signature, time: Time) {
        let Some(mut alarm) = self.take(name) else { return };
        let event = match operation {
            Operation::Acknowledge if alarm.acknowledged.is_none() => {
                alarm.acknowledged = Some(by.clone());
                Some(Event::Acknowledged)
            }
            Operation::Acknowledge if by.note.is_some() => Some(Event::Acknowledged),
            Operation::Shelve { until } => {
                // One that has returned owes no all-clear.
                if alarm.state() == State::Returned {
                    alarm.steps.clear();
                }
                alarm.shelved = Some((until, by.clone()));
                Some(Event::Shelved)
            }
            // It is new again if it is active, and otherwise normal.
            Operation::Unshelve if alarm.shelved.take().is_some() => {
                if alarm.cleared.is_some() {
                    self.tell_clearing(&alarm, time);
                }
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
    pub fn tick(&mut self, time: Time, latest: &mut dyn FnMut(&Name) -> Option<Summary>) {
        let is_due = |alarm: &Alarm| {
            alarm.shelved.as_ref().is_some_and(|(until, _)| *until <= time.wall) || alarm.has_due(time.wall)
        };
        let due: Vec<_> =
            self.listed.iter().filter(|(_, alarm)| is_due(alarm)).map(|(name, _)| name.clone()).collect();
        let _transaction = (!due.is_empty()).then(|| self.store.transaction());
        for name in due {
            match self.listed[&name].shelved {
                Some(_) => self.operate(&name, Operation::Unshelve, unsigned(time), time),
                None => {
                    let Some(mut alarm) = self.take(&name) else { continue };
                    self.tell_due(&mut alarm, latest(&name), time);
                    self.put(name, alarm, time);
                }
            }
        }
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
