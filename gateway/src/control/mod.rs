//! Control: sends rules' and people's commands, checks them, and undoes them. `docs/control.md` is the guide.

mod point;
mod settings;
mod targets;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
pub use point::Order;
use point::Point;
pub use settings::Settings;
pub use targets::{Finder, describe};
use tildemq_plugin::control::{Target, Writable};
use tildemq_plugin::introspection::{Part, Quoted, Summary};
use tokio::sync::Notify;

use crate::alarms::Name;
use crate::mqtt::{Message, QoS};
use crate::notifications::wording::COMMAND;
use crate::report::Report;
use crate::store::{Contents, Key, Store, Table};

/// About what a point takes, with its claims.
const POINT_BYTES: usize = 1024;

/// How a rule, or a person, sets a point.
#[derive(Clone)]
pub enum Manner {
    /// Until this group clears.
    Holding(Name),
    /// For good, by a group that is active, or by a match.
    Lasting(Option<Name>),
    ByPerson,
}

/// A command that has had no effect, or the end of that.
pub struct Fault {
    /// That of its alarm.
    pub name: Name,
    pub summary: Summary,
    pub is_over: bool,
}

pub struct Controller {
    store: Store,
    pub settings: Settings,
    pub most_bytes: usize,
    /// By device, and by the number of its row.
    points: BTreeMap<String, BTreeMap<i64, Point>>,
    count: usize,
    pub changed: Arc<Notify>,
    /// The groups whose points have changed, for [`Self::points_of`].
    pub regrouped: BTreeSet<Name>,
    pub faults: Vec<Fault>,
    pub sent: u64,
}

impl Controller {
    pub fn new(store: Store) -> Controller {
        let (settings, most_bytes, points, count, changed, regrouped, faults, sent) = Default::default();
        Controller { store, settings, most_bytes, points, count, changed, regrouped, faults, sent }
    }

    /// Its settings must be in place.
    pub fn restore(&mut self, contents: &mut Contents, report: &Report, order: Order<'_>) {
        for (key, mut point) in report.take_records::<Point>(&self.store, contents, Table::Commands) {
            point.resume(&self.settings, order);
            self.points.entry(key.owner.to_string()).or_default().insert(key.number(), point);
            self.count += 1;
        }
    }

    fn all(&self) -> impl Iterator<Item = &Point> {
        self.points.values().flat_map(BTreeMap::values)
    }

    /// The groups that have set points, and have not cleared.
    pub fn claimants(&self) -> BTreeSet<Name> {
        self.all().flat_map(|point| &point.claims).map(|claim| claim.by.clone()).collect()
    }

    /// Those that a group has set, each with its device.
    pub fn points_of(&self, name: &Name) -> Vec<(String, u64)> {
        let own = self.all().filter(|point| point.claims.iter().any(|claim| claim.by == *name));
        own.map(|point| (point.writable.device.clone(), point.writable.point)).collect()
    }

    pub fn held(&self) -> usize {
        self.all().filter(|point| !point.claims.is_empty()).count()
    }

    /// Changes one point. `change` says whether there is anything to store.
    fn change(
        &mut self,
        (device, number): (&str, i64),
        wall: i64,
        change: &mut dyn FnMut(&mut Point, &Settings) -> bool,
    ) {
        let Some(point) = self.points.get_mut(device).and_then(|own| own.get_mut(&number)) else { return };
        let claimants =
            |point: &Point| BTreeSet::from_iter(point.claims.iter().map(|claim| claim.by.clone()));
        let (before, due) = (claimants(point), point.next_due(&self.settings));
        if change(point, &self.settings) {
            self.regrouped.extend(before.symmetric_difference(&claimants(point)).cloned());
            self.faults.extend(fault(point, number, wall));
            self.store.update(key(device, number), point);
            self.store.hurry();
        }
        if point.next_due(&self.settings) != due {
            self.changed.notify_one();
        }
    }

    fn change_all(
        &mut self,
        wall: i64,
        is_meant: &dyn Fn(&Point) -> bool,
        change: &mut dyn FnMut(&mut Point, &Settings) -> bool,
    ) {
        let all = self
            .points
            .iter()
            .flat_map(|(device, own)| own.iter().map(move |(number, point)| (device, *number, point)));
        let meant: Vec<_> = all
            .filter(|(.., point)| is_meant(point))
            .map(|(device, number, _)| (device.clone(), number))
            .collect();
        meant.iter().for_each(|(device, number)| self.change((device, *number), wall, change));
    }

    fn number_of(&self, writable: &Writable) -> Option<i64> {
        let mut own = self.points.get(&writable.device)?.iter();
        own.find(|(_, point)| point.writable.is_same_point(writable)).map(|(number, _)| *number)
    }

    pub fn command(&mut self, target: &Target, manner: &Manner, order: Order<'_>) -> anyhow::Result<()> {
        let (writable, value, _) = target.outcome.as_ref().map_err(|cause| anyhow::anyhow!("{cause}"))?;
        let known = self.number_of(writable);
        ensure!(
            known.is_some() || self.count * POINT_BYTES < self.most_bytes,
            "the commanded points have their share of memory_mb"
        );
        let number = known.unwrap_or_else(|| {
            let own = self.points.entry(writable.device.clone()).or_default();
            let number = own.keys().next_back().map_or(0, |last| last + 1);
            own.insert(number, Point::new(writable.clone(), target.name.clone(), target.room.clone()));
            self.count += 1;
            number
        });
        let mut can_be_restored = true;
        self.change((&writable.device, number), order.wall, &mut |point, _| {
            // Its announcement or its correction may have changed.
            if point.writable.unit == writable.unit {
                point.writable =
                    Writable { value: point.writable.value.or(writable.value), ..writable.clone() };
            }
            let before = crate::store::records::encode(point);
            match manner.clone() {
                Manner::Holding(_) if !point.can_be_restored() => can_be_restored = false,
                Manner::Holding(by) => point.hold(by, *value, order),
                Manner::Lasting(by) => point.set(by, *value, order),
                Manner::ByPerson => point.take_over(*value, order),
            }
            crate::store::records::encode(point) != before
        });
        ensure!(can_be_restored, "it has reported no value that it could get back");
        Ok(())
    }

    /// A group has cleared.
    pub fn release(&mut self, name: &Name, order: Order<'_>) {
        self.change_all(order.wall, &|point| point.is_claimed_by(name), &mut |point, _| {
            point.release(name, order);
            true
        });
    }

    /// Follows the rules that have been given other names.
    pub fn rename(&mut self, names: &BTreeMap<&str, &str>, wall: i64) {
        self.change_all(wall, &|_| !names.is_empty(), &mut |point, _| {
            let own = point.claims.iter_mut().map(|claim| &mut claim.by.0).chain(&mut point.alarm);
            let own = own.chain(point.command.as_mut().map(|command| &mut command.rule));
            own.filter_map(|rule| Some((*names.get(&**rule)?, rule)))
                .map(|(new, rule)| *rule = new.into())
                .count()
                > 0
        });
    }

    /// Whether it has faults or regrouped points to pass on.
    pub fn has_news(&self) -> bool {
        !self.faults.is_empty() || !self.regrouped.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Takes what a device reports of its commanded points.
    pub fn hear(&mut self, part: Part<'_>, wall: i64, now: Duration) {
        if !self.points.contains_key(part.device()) {
            return;
        }
        for writable in part.writables() {
            let Some((number, value)) = self.number_of(&writable).zip(writable.value) else { continue };
            self.change((&writable.device, number), wall, &mut |point, settings| {
                point.writable.unit == writable.unit
                    && point.hear(value, settings, Order { rule: "", wall, now })
            });
        }
    }

    /// For a device that is said to be gone. What a rule holds is still given back, in case it is not.
    pub fn forget(&mut self, device: &str, wall: i64) {
        self.change_all(
            wall,
            &|point| point.writable.device == device && !point.is_held(),
            &mut |point, _| {
                point.abandon();
                true
            },
        );
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.all().filter_map(|point| point.next_due(&self.settings)).min()
    }

    /// Ends the waits that are over, and stores the commands that are due. Send them once that is on the disk.
    pub fn prepare(&mut self, wall: i64, now: Duration) {
        let settings = self.settings.clone();
        let is_due = |point: &Point| point.next_due(&settings).is_some_and(|due| due <= now);
        self.change_all(wall, &is_due, &mut |point, settings| {
            point.expire(settings, now) | point.prepare(settings, now)
        });
    }

    pub fn take_due(&mut self, now: Duration) -> Vec<Message> {
        let mut messages = Vec::new();
        for point in self.points.values_mut().flat_map(BTreeMap::values_mut) {
            let Some(value) = point.take_due(&self.settings, now) else { continue };
            let (topic, payload) = (point.writable.encoding.topic.clone(), point.writable.payload(value));
            let rule = point.command.as_ref().map_or("", |command| &command.rule);
            tracing::debug!("sending {payload:?} to {topic:?} for the rule {rule:?}");
            let mut message = Message::new(topic, payload, QoS::AtLeastOnce);
            message.properties.message_expiry_interval = NonZeroU32::new(self.settings.confirm_seconds);
            messages.push(message);
        }
        self.sent += messages.len() as u64;
        messages
    }

    /// Once a second.
    pub fn drop_idle(&mut self, now: Duration) {
        self.points.retain(|device, own| {
            for (number, _) in own.extract_if(.., |_, point| point.is_idle(&self.settings, now)) {
                self.store.delete(key(device, number));
                self.count -= 1;
            }
            !own.is_empty()
        });
    }
}

/// What has become of a point's alarm, if anything.
fn fault(point: &mut Point, number: i64, wall: i64) -> Option<Fault> {
    let (rule, is_over) = match (&point.alarm, &point.command) {
        (None, Some(command)) if point.has_failed() => {
            (point.alarm.insert(command.rule.clone()).clone(), false)
        }
        (Some(_), None) => (point.alarm.take()?, true),
        _ => return None,
    };
    let Writable { device, topic, path, unit, value, .. } = &point.writable;
    let quote = |value: Option<f64>| {
        let as_word = value
            .filter(|_| point.writable.is_on_off())
            .map(|on| if on == 0.0 { "off" } else { "on" }.into());
        Quoted { term: path.clone(), value: as_word.unwrap_or(value.into()), unit: unit.clone() }
    };
    let sent = point.command.as_ref();
    let summary = Summary {
        device: Some(device.clone()),
        name: point.name.clone(),
        room: point.room.clone(),
        values: sent.map(|command| quote(Some(command.value))).into_iter().chain([quote(*value)]).collect(),
        form: Some(COMMAND.into()),
        topics: Some(vec![topic.clone()]),
        time: wall,
        since: sent.map_or(wall, |command| command.made),
        ..Summary::default()
    };
    Some(Fault { name: (rule, format!("{FAULT_PREFIX}{number} {device}")), summary, is_over })
}

/// It starts the group of a command's alarm. No situation's group has it.
pub const FAULT_PREFIX: char = '\0';

fn key(device: &str, number: i64) -> Key {
    Key::new(Table::Commands, &device.into(), number)
}
