//! The state of one situation for one device, room or floor. It is a stored format, through serde: a field may be added,
//! with a default, and no more.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::aggregate::{Latest, Summary};
use super::devices::Devices;
use super::hearing::Hearing;
use super::joint;
use super::memory::Memory;
use super::output::{Clock, Output, Reason, Transition};
use super::points::{Point, Points};
use super::record::{Contribution, Record};
use crate::device::Cause;
use crate::matcher::Definition;
use crate::query::{Form, Function, Micros, SECOND};

/// What a meter has used while it was silent for up to this long is counted when it is back.
const METER_LIFETIME: Micros = 62 * 86_400 * SECOND;

#[derive(Serialize, Deserialize)]
pub struct Group {
    pub(super) memory: Memory,
    /// Since when its condition has held.
    pub(super) since: Option<Micros>,
    pub active: Option<Transition>,
    /// The last message, for an aggregate that holds with no samples and so has no other message to cite.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) last: Option<Box<Contribution>>,
    #[serde(default, rename = "points", skip_serializing_if = "Devices::is_empty")]
    pub(super) devices: Devices,
    /// When the points that count only for a time are next looked through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) sweep: Option<Micros>,
    /// It has fired outside the hours of `when=`, and nobody has been told.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_withheld: bool,
    /// That of its last step. The samples of a batch come with earlier times, and must not take it back.
    #[serde(skip)]
    now: Option<Micros>,
}

/// What happens to a group.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    Hear(&'a Hearing<'a>),
    Forget(&'a str, Scope<'a>),
    /// A hub's devices go in one step.
    Availability(&'a [(&'a str, Notice<'a>)]),
    /// A report has covered what its meters have added.
    Reported,
    Tick,
}

/// Which of a device's points.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// Those that came up to this time, by the wall clock.
    Until(Micros),
    /// Its retained message was cleared.
    Topic(&'a str),
    /// The sender on this topic has moved to another group.
    Sender(u64, &'a str),
    /// Those that have gone already, since their fields are now read as something else.
    Retracted,
}

/// A will, or an availability message.
#[derive(Clone, Copy)]
pub struct Notice<'a> {
    pub is_online: bool,
    pub cause: Cause,
    /// `None` if the situation may not know of the message.
    pub record: Option<&'a dyn Fn() -> Arc<Record>>,
}

/// What a step has led to.
#[derive(Default)]
pub struct Stepped {
    pub transitions: Vec<Transition>,
    pub has_overflowed: bool,
    /// A point has come, gone or changed its answers.
    pub has_other_points: bool,
}

impl Group {
    pub fn new(form: Form) -> Group {
        let (memory, devices) = (Memory::new(form), Devices::default());
        Group {
            memory,
            since: None,
            active: None,
            last: None,
            devices,
            sweep: None,
            is_withheld: false,
            now: None,
        }
    }

    pub fn step(&mut self, definition: &Definition, step: Step<'_>, mut clock: Clock) -> Stepped {
        clock.now = *self.now.insert(self.now.map_or(clock.now, |last| last.max(clock.now)));
        let mut active = self.active.take();
        let (mut output, mut has_other_points) = (Output::new(clock, &mut active), false);
        let cause = match step {
            Step::Hear(hearing) => self.hear(hearing, definition, &mut output, &mut has_other_points),
            Step::Forget(device, scope) => {
                output.reason = Reason::Removed;
                has_other_points = self.forget(device, scope, definition, &mut output);
                None
            }
            Step::Availability(notices) => notices.iter().fold(None, |cited, (device, notice)| {
                self.note_availability(device, *notice, definition, &mut output).or(cited)
            }),
            Step::Reported => {
                self.devices.change_all(|_, points| points.0.iter_mut().for_each(Point::mark_reported));
                let devices: Vec<_> = self.devices.names().cloned().collect();
                devices.iter().for_each(|device| self.follow_trend(device, definition, clock.now));
                None
            }
            Step::Tick => {
                self.tick(definition, &mut output);
                None
            }
        };
        self.sweep = self.sweep.or(point_lifetime(definition, clock.stale).map(|age| clock.now + age + 1));
        self.sweep.take_if(|_| self.devices.is_empty());
        if let Some(holds) = self.memory.settle(definition, &mut output) {
            self.since = holds.then(|| self.since.unwrap_or(clock.now));
            match self.since {
                None => output.clear(|| cause),
                Some(since)
                    if !clock.is_catching_up
                        && clock.closed_until.is_none()
                        && !output.is_active()
                        && since + definition.hold <= clock.now =>
                {
                    self.fire(&mut output)
                }
                Some(_) => {}
            }
        }
        let Output { mut transitions, has_overflowed, .. } = output;
        self.active = active;
        if clock.closed_until.is_some() || self.is_withheld {
            self.withhold(&mut transitions, clock.closed_until.is_none());
        }
        Stepped { transitions, has_overflowed, has_other_points }
    }

    /// The forms that fire by themselves do so at any hour, but are told only once the hours have begun.
    fn withhold(&mut self, transitions: &mut Vec<Transition>, is_open: bool) {
        transitions.retain(|transition| {
            let was_withheld = std::mem::replace(&mut self.is_withheld, transition.has_fired && !is_open);
            if transition.has_fired { is_open } else { !was_withheld }
        });
        self.is_withheld &= self.active.is_some();
        if is_open && std::mem::take(&mut self.is_withheld) {
            transitions.extend(self.active.clone());
        }
    }

    fn fire(&mut self, output: &mut Output<'_>) {
        let (score, mut contributions) = self.memory.evidence();
        if contributions.is_empty() {
            contributions.extend(self.last.as_deref().cloned());
        }
        if contributions.is_empty() { self.since = None } else { output.fire(score, contributions) }
    }

    /// Returns whether it had any of those points.
    fn forget(
        &mut self,
        device: &str,
        scope: Scope<'_>,
        definition: &Definition,
        output: &mut Output<'_>,
    ) -> bool {
        let is_gone = |record: &Record, own: Option<u64>| match scope {
            Scope::Until(time) => record.arrival <= time,
            Scope::Retracted => false,
            Scope::Topic(topic) => *record.topic == *topic,
            Scope::Sender(sender, topic) => own.map_or(*record.topic == *topic, |own| own == sender),
        };
        let has_dropped = self.devices.change(device, |points| {
            points.0.extract_if(.., |point| is_gone(&point.record, Some(point.sender))).count() > 0
        });
        self.memory.forget_events(|one| *one.record.device == *device && is_gone(&one.record, None), output);
        self.review(device, definition);
        has_dropped
    }

    /// Brings the memory in line with a device's points, after some have gone.
    pub(super) fn review(&mut self, device: &str, definition: &Definition) {
        let now = self.now.unwrap_or(Micros::MIN / 2);
        if definition.form.is_trend() && definition.form.function().is_some() {
            self.follow_trend(device, definition, now);
            return self.follow_submeters(None, definition, now);
        }
        let (none, min) = (Points::default(), definition.options.min);
        let points = self.devices.get(device).unwrap_or(&none);
        match (&mut self.memory, definition.form) {
            (Memory::Latest(latest), _) => resample(latest, device, points, definition),
            (Memory::One(state), Form::Offline) if points.0.is_empty() => state.forget(device),
            (_, Form::Offline) => {}
            (Memory::One(state), Form::Unchanged(time)) => match points.unchanged_for(time, definition) {
                Some(contribution) => state.cite(device, || contribution),
                None => state.forget(device),
            },
            (memory, _) => {
                for (state, side) in memory.states_mut().iter_mut().zip(&definition.sides) {
                    if !side.calculations.is_empty() {
                        let judged = joint::judge(
                            &self.devices,
                            (side, definition),
                            (now, Micros::MAX),
                            state.holds(),
                        );
                        state.set(judged.filter(|(holds, _)| *holds).map(|(_, contribution)| contribution));
                        continue;
                    }
                    match points.holding(side, min, None).next() {
                        Some(holding) => state
                            .cite(device, || points.contribution(&holding, None, side, definition.grouped())),
                        None => state.forget(device),
                    }
                }
            }
        }
    }

    /// Returns the message that a clearing is to cite.
    fn note_availability(
        &mut self,
        device: &str,
        Notice { is_online, cause, record }: Notice<'_>,
        definition: &Definition,
        output: &mut Output<'_>,
    ) -> Option<Contribution> {
        let cited = || record.map(|record| Contribution::new(record(), definition.grouped(), 1.0));
        match (&mut self.memory, definition.form) {
            (Memory::One(state), Form::Offline) => {
                if is_online {
                    state.come_online(device, cause);
                }
                let known = &self.devices.get(device)?.0[0];
                let positions = definition.heard() | definition.grouped();
                let last = Contribution::new(known.record.clone(), positions, known.sample.score);
                let notice = cited().map(|notice| Contribution {
                    score: last.score,
                    is_from_hub: *notice.record.device != *device,
                    ..notice
                });
                if is_online {
                    // Only the device's own message says whose the clearing is, and in which room.
                    let is_enough = |notice: &Contribution| !notice.is_from_hub && definition.grouped() == 0;
                    return Some(notice.filter(is_enough).unwrap_or(last)).filter(|_| output.is_active());
                }
                let will = notice.filter(|will| will.record.topic != last.record.topic);
                state.go_offline(last, will, cause);
            }
            (Memory::Latest(latest), _) if !is_online => {
                output.reason = Reason::Offline;
                self.devices.change(device, |points| points.0.clear());
                latest.forget(device);
            }
            _ => {}
        }
        cited().filter(|_| output.is_active())
    }

    fn tick(&mut self, definition: &Definition, output: &mut Output<'_>) {
        let Clock { now, stale, .. } = output.clock;
        if definition.form.is_trend() {
            while let Memory::Latest(latest) = &self.memory
                && let Some(device) = latest.reported_before(now)
            {
                self.follow_trend(&device, definition, now);
            }
        } else if let Memory::Latest(latest) = &mut self.memory {
            output.reason = Reason::Stale;
            while let Some(device) = latest.reported_before(now - stale) {
                self.devices.change(&device, |points| {
                    let ages = points.ages();
                    points.0.retain(|point| point.heard >= now - stale || !ages(point));
                    resample(latest, &device, points, definition);
                });
            }
        }
        if let Some(age) =
            point_lifetime(definition, stale).filter(|_| self.sweep.take_if(|due| *due <= now).is_some())
        {
            let (states, mut gone) = (self.memory.states(), Vec::new());
            self.devices.change_all(|device, points| {
                let is_held = states.iter().any(|state| state.has(device));
                if !is_held && points.0.iter().all(|point| point.heard < now - age) {
                    points.0.clear();
                    gone.extend(definition.form.is_trend().then(|| device.to_string()));
                }
            });
            gone.iter().for_each(|device| self.review(device, definition));
        }
        self.memory.tick(definition, output);
        if matches!(self.memory, Memory::Window(_)) && self.samples() == 0 {
            output.reason = Reason::Stale;
        }
    }

    /// When its next timer is due.
    pub fn deadline(
        &self,
        definition: &Definition,
        stale: Micros,
        closed_until: Option<Micros>,
    ) -> Option<Micros> {
        let held = self.since.filter(|_| self.active.is_none()).map(|since| since + definition.hold);
        let held = held
            .map(|due| due.max(closed_until.unwrap_or(due)))
            .or(closed_until.filter(|_| self.is_withheld));
        [self.memory.deadline(definition, stale), held, self.sweep].into_iter().flatten().min()
    }

    /// The messages of the devices whose leaving would change it.
    pub fn records(&self) -> impl Iterator<Item = &Arc<Record>> {
        let silent = self.active.iter().filter(|_| matches!(self.memory, Memory::Silence(_)));
        let contributions =
            self.memory.contributions().into_iter().chain(silent.flat_map(|firing| &firing.contributions));
        contributions.map(|one| &one.record).chain(self.devices.points().map(|point| &point.record))
    }

    /// Each of its devices, with the senders that are known. 0 stands for any.
    pub fn members(&self) -> BTreeSet<(Arc<str>, u64)> {
        let of_points = self.devices.points().map(|point| (point.record.device.clone(), point.sender));
        let others = self.records().filter(|record| self.devices.get(&record.device).is_none());
        of_points.chain(others.map(|record| (record.device.clone(), 0))).collect()
    }

    pub fn holds_for(&self, side: usize, device: &str) -> bool {
        self.memory.states().get(side).is_some_and(|state| state.has(device))
    }

    pub fn knows(&self, device: &str) -> bool {
        self.devices.get(device).is_some()
    }

    /// How many samples an aggregate has.
    pub fn samples(&self) -> u64 {
        self.memory.total().count
    }

    /// How many conditions hold, for how many devices, and how many events wait.
    pub fn holdings(&self) -> usize {
        self.memory.weight()
    }

    /// Gives a device more time before it counts as silent, but not beyond `latest`.
    pub fn put_off_silence(&mut self, by: Micros, latest: Micros) {
        if let Memory::Silence(Some((_, due))) = &mut self.memory {
            *due = latest.min(*due + by);
        }
    }

    /// One that has been read from the store has had no step yet.
    pub(super) fn set_time(&mut self, now: Micros) {
        self.now.get_or_insert(now);
    }

    /// Lets its clock be set back, as a situation's is when it starts from past messages.
    pub fn forget_time(&mut self) {
        self.now = None;
    }

    /// How many states it counts for in the quota. A group with none and no deadline can be removed.
    pub fn weight(&self) -> usize {
        self.memory
            .weight()
            .max(self.devices.weight())
            .max((self.active.is_some() || self.last.is_some()).into())
    }
}

/// How long a device's points count once it is silent, if not for ever.
fn point_lifetime(definition: &Definition, stale: Micros) -> Option<Micros> {
    match definition.form {
        Form::Offline => None,
        Form::Aggregate(aggregate) => Some(match aggregate.function {
            Function::Increase => METER_LIFETIME.max(
                aggregate
                    .window
                    .or(definition.options.period.as_ref().map(|period| period.longest()))
                    .unwrap_or(0),
            ),
            Function::Change => stale.max(aggregate.window.unwrap_or(0)),
            _ => stale,
        }),
        _ => definition.options.recent,
    }
}

pub(super) fn resample(latest: &mut Latest, device: &str, points: &Points, definition: &Definition) {
    let Form::Aggregate(aggregate) = definition.form else { return };
    let newest = points.newest_contribution(definition);
    let summary = newest.as_ref().map_or(Summary::NONE, |_| points.summary(aggregate, definition));
    match newest.filter(|_| summary.count > 0) {
        Some(contribution) => latest.set(summary, contribution),
        None => latest.forget(device),
    }
}
