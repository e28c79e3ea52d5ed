//! Moves state to the devices that its messages now read as: after an upgrade, an announcement, or an admin's word.
//!
//! Timers go on, and what has fired stays active under the name that it fired with.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::SharedState;
use super::answers::Answers;
use super::group::Group;
use super::memory::Memory;
use super::output::{Reason, Transition};
use super::points::{Point, Points, Update};
use super::record::{Contribution, Record};
use super::report::Report;
use super::state::State;
use super::watch::Watch;
use crate::matcher::Definition;
use crate::query::{Form, Micros};

/// One part of a remembered message, as it reads now.
pub struct Reread {
    pub record: Arc<Record>,
    pub sender: u64,
    pub report: Report,
}

/// Reads a remembered message again. It gives each of its parts, or none if that cannot be done.
pub type Reader<'a> = &'a mut dyn FnMut(&Arc<Record>) -> Vec<Reread>;

impl Reread {
    fn points(&self, heard: Micros, definition: &Definition) -> Vec<Point> {
        let mut points = Points::default();
        points.update(
            &Update {
                report: &self.report,
                sender: self.sender,
                now: heard,
                is_reported: false,
                record: &|| self.record.clone(),
            },
            definition,
        );
        points.0
    }
}

/// The part that a record of a whole message stands for.
fn main_part(parts: &[Reread], definition: &Definition) -> Option<usize> {
    let helps = |part: &Reread| definition.sides.iter().any(|side| part.report.helps(side));
    parts.iter().position(helps).or((!parts.is_empty()).then_some(0))
}

impl Group {
    /// Returns whether anything has moved. Adds to `retracted` the devices with a field that no longer answers a term.
    pub fn reidentify(
        &mut self,
        definition: &Definition,
        now: Micros,
        read: Reader<'_>,
        retracted: &mut BTreeSet<Arc<str>>,
    ) -> bool {
        let mut points: Vec<Point> = Vec::new();
        let mut has_changed = false;
        for mut point in std::mem::take(&mut self.devices).into_points() {
            let parts = read(&point.record);
            if let Some(part) = parts.first() {
                let same = part.report.samples.iter().find(|sample| {
                    let operands = definition.operands();
                    sample.node == point.sample.node
                        && sample.answers.known & operands == point.sample.answers.known & operands
                });
                if same.is_none() && point.sample.answers != Answers::default() && parts.len() == 1 {
                    retracted.insert(part.record.device.clone());
                    continue;
                }
                let key = point.key();
                match same.filter(|_| point.sample.answers != Answers::default()) {
                    Some(same) => {
                        (point.sample.channel, point.sample.point, point.sample.flow) =
                            (same.channel, same.point, same.flow)
                    }
                    None if point.sample.point == point.sender => point.sample.point = part.sender,
                    None => {}
                }
                has_changed |= key != point.key() || point.record.device != part.record.device;
                (point.sender, point.record) = (part.sender, part.record.clone());
            }
            points.push(point);
        }
        // Version 1 kept no points, but its messages still tell them.
        let (is_latest, mut cited) = (matches!(self.memory, Memory::Latest(_)), Vec::new());
        match &self.memory {
            Memory::Latest(latest) => cited.extend(latest.with_times()),
            memory => {
                cited.extend(memory.states().iter().flat_map(State::latest).map(|latest| (latest, now)))
            }
        }
        for (one, heard) in cited.into_iter().filter(|(one, _)| one.record.device.is_empty()) {
            for record in one.earlier.iter().chain([one]).map(|one| &one.record) {
                let parts = read(record);
                let main = main_part(&parts, definition);
                if parts.iter().all(|part| part.report.answers.is_empty()) {
                    retracted.extend(parts.iter().map(|part| part.record.device.clone()));
                }
                let wanted = parts.iter().enumerate().filter(|(at, _)| is_latest || Some(*at) == main);
                points.extend(wanted.flat_map(|(_, part)| part.points(heard, definition)));
            }
        }
        let firing = self.active.iter_mut().flat_map(|firing| &mut firing.contributions);
        for one in self.memory.contributions_mut().into_iter().chain(firing).chain(self.last.as_deref_mut()) {
            has_changed |= rename(one, definition, read);
        }
        self.devices = points.into();
        if definition.form.is_trend() {
            self.set_time(now);
        }
        if has_changed {
            self.merge(Group::new(definition.form), definition);
        }
        has_changed
    }

    /// The device that it is about, where groups are devices.
    fn device(&self) -> Option<Arc<str>> {
        let firing = self.active.iter().flat_map(|firing| firing.contributions.first());
        let cited = self.records().chain(firing.map(|one| &one.record)).next().cloned();
        let of_window =
            || self.memory.evidence().1.pop().or(self.last.as_deref().cloned()).map(|one| one.record);
        cited.or_else(of_window).map(|record| record.device.clone())
    }

    /// Takes on what another group has. Returns the firing that is left over, if both were active.
    fn merge(&mut self, mut other: Group, definition: &Definition) -> Option<Transition> {
        let is_silent = |memory: &Memory| matches!(memory, Memory::Silence(None));
        let has_later_report = matches!((&self.memory, &other.memory), (Memory::Silence(own), Memory::Silence(Some((_, due)))) if own.as_ref().is_none_or(|(_, own)| own < due));
        // Of windows and sequences only one can be kept.
        if has_later_report
            || !matches!(self.memory, Memory::Silence(_)) && self.active.is_none() && other.active.is_some()
        {
            std::mem::swap(self, &mut other);
        }
        let is_ended =
            matches!(self.memory, Memory::Silence(_)) && !is_silent(&self.memory) || self.active.is_some();
        self.since = self.since.into_iter().chain(other.since).min();
        self.devices = Vec::from_iter(
            std::mem::take(&mut self.devices).into_points().chain(other.devices.into_points()),
        )
        .into();
        for (own, theirs) in self.memory.states_mut().iter_mut().zip(other.memory.states_mut()) {
            own.merge(theirs);
        }
        if let (Memory::Latest(own), Memory::Latest(theirs)) = (&mut self.memory, &mut other.memory) {
            own.merge(theirs);
            self.devices
                .names()
                .cloned()
                .collect::<Vec<_>>()
                .iter()
                .for_each(|device| self.review(device, definition));
        }
        if !is_ended {
            self.active = other.active.take();
        }
        other.active
    }
}

/// Returns whether it is now another device's.
fn rename(one: &mut Contribution, definition: &Definition, read: Reader<'_>) -> bool {
    let mut parts = read(&one.record);
    let new = match main_part(&parts, definition) {
        Some(main) => parts.swap_remove(main).record,
        None if one.record.device.is_empty() => Arc::new(one.record.of_device(&one.record.source)),
        None => one.record.clone(),
    };
    let has_changed = std::mem::replace(&mut one.record, new).device != one.record.device;
    one.earlier
        .iter_mut()
        .fold(has_changed, |has_changed, earlier| rename(earlier, definition, read) || has_changed)
}

impl Watch {
    /// Puts back a group that has been [read again](Group::reidentify), and that had this key.
    pub fn regroup(&mut self, key: &str, mut group: Group, shared: &mut SharedState) {
        let new_key = group.device().filter(|_| self.is_by_device()).unwrap_or(key.into());
        if self.is_by_device() && self.definition.form != Form::Offline {
            let others: Vec<_> =
                group.devices.names().filter(|device| **device != new_key).cloned().collect();
            for device in others {
                group.devices.change(&device, |points| points.0.clear());
                group.review(&device, &self.definition);
            }
        }
        if let Some(firing) = group.active.as_mut().filter(|_| *new_key != *key) {
            firing.group.get_or_insert(key.into());
        }
        if let Some(mut earlier) = self.remove(&new_key, shared) {
            if let Some(left_over) = earlier.merge(group, &self.definition) {
                shared.note(self, &new_key, left_over.into_clearing(None, Reason::Removed), None);
            }
            group = earlier;
        }
        if let Some(changes) = &mut self.changes {
            changes.extend([(key.into(), true), (new_key.clone(), true)]);
            shared.has_urgent_changes = true;
        }
        self.restore(&new_key, group, shared);
    }
}
