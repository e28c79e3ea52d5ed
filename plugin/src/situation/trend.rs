//! What a point remembers of its earlier values, for `unchanged`, `change` and `increase`.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::aggregate::Summary;
use super::counter::Counter;
use super::devices::Devices;
use super::flows::ECHO_TIME;
use super::group::Group;
use super::memory::Memory;
use super::points::{Point, Update};
use super::report::Sample;
use crate::matcher::Definition;
use crate::number::Number;
use crate::query::{Aggregate, Form, Function, Micros, SECOND};
use crate::site::Supply;

/// Of samples that are closer than this part of a window, only some are kept.
const SLICES: Micros = 256;
/// The increase of a meter that has gone quiet is worked out so many times as it leaves the window.
const DECAY_STEPS: Micros = 60;
const NEVER: Micros = Micros::MAX / 4;

#[derive(Clone, Serialize, Deserialize)]
pub enum Trend {
    /// Since when.
    Unchanged(Micros),
    Change(Track),
    Increase(Box<Meter>),
}

/// Times and values, the oldest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Track(VecDeque<(Micros, f64)>);

#[derive(Clone, Serialize, Deserialize)]
pub struct Meter {
    counter: Counter,
    /// Of the counter's total.
    track: Track,
    /// The total that reports have covered.
    reported: f64,
    /// When its last sample came, and how long after the one before.
    heard: Micros,
    interval: Micros,
    supply: Option<Arc<Supply>>,
}

impl Track {
    /// Keeps one sample from before the window, since a meter's step may lie across its start.
    fn add(&mut self, time: Micros, value: f64, window: Micros) {
        let before_last = self.0.len().checked_sub(2).map(|at| self.0[at].0);
        if before_last.is_some_and(|before| time - before < window / SLICES) {
            self.0.pop_back();
        }
        self.0.push_back((time, value));
        while self.0.get(1).is_some_and(|(second, _)| *second < time - window) {
            self.0.pop_front();
        }
    }

    /// With the time after which that may differ.
    fn change(&self, now: Micros, window: Micros) -> Option<(f64, Micros)> {
        let first = self.0.partition_point(|(time, _)| *time < now - window);
        let (&(start, earliest), &(_, latest)) = (self.0.get(first)?, self.0.back()?);
        (first + 1 < self.0.len()).then(|| (Number::sum(latest, -earliest), start + window))
    }

    /// Between two samples, it has risen evenly.
    fn at(&self, time: Micros) -> Option<f64> {
        let after = self.0.partition_point(|(own, _)| *own < time);
        Some(match (after.checked_sub(1).map(|at| self.0[at]), self.0.get(after)) {
            (Some((from, low)), Some(&(to, high))) => {
                high - (high - low) * (to - time) as f64 / (to - from) as f64
            }
            (before, after) => before.or(after.copied())?.1,
        })
    }
}

impl Meter {
    fn add(&mut self, now: Micros, sample: &Sample, value: f64, window: Option<Micros>) {
        // The same sample on a second topic says nothing of its pace.
        self.interval = if now - self.heard > ECHO_TIME { now - self.heard } else { self.interval };
        self.heard = now;
        let mut before = self.counter.total();
        if let Some(factor) = self.counter.correction(value, sample.unit) {
            let totals =
                self.track.0.iter_mut().map(|(_, total)| total).chain([&mut self.reported, &mut before]);
            totals.for_each(|total| *total = Number::computed(*total * factor).as_f64());
        }
        self.counter.add(now, value, sample.unit);
        let total = self.counter.total();
        if total < before {
            self.track.0.iter_mut().for_each(|(_, earlier)| *earlier = earlier.min(total));
        }
        if let Some(window) = window.filter(|_| self.counter.is_settled() || total > before) {
            self.track.add(now, total, window);
        }
    }

    /// With the time after which that may differ.
    fn increase(&self, aggregate: Aggregate, now: Micros) -> Option<(f64, Micros)> {
        let Some(window) = aggregate.window else {
            return Some((Number::sum(self.counter.total(), -self.reported).max(0.0), NEVER));
        };
        let (&(first, _), &(last, total)) = (self.track.0.front()?, self.track.0.back()?);
        let since = |start: Micros| Some(Number::sum(total, -self.track.at(start)?));
        // Until its next sample is overdue, the window ends at its last, or a steady use would seem to come and go.
        let overdue = self.heard + (self.interval + self.interval / 2).min(window.max(3600 * SECOND));
        if aggregate.is_upward() == Some(false) {
            // Too little is known only of a whole window, and silence does not show it.
            let unknown = overdue.max(last + window);
            return Some((since(last - window)?, unknown))
                .filter(|_| first <= last - window && now <= unknown);
        } else if now <= overdue {
            return Some((since(last - window)?, overdue));
        }
        let left = since(now - window).filter(|_| now <= last + window)?;
        Some((left, if left > 0.0 { now + (window / DECAY_STEPS).max(1000) } else { last + window }))
    }
}

impl Trend {
    /// That of a point's new sample, which takes over what its earlier one had.
    pub fn follow(
        earlier: Option<&mut Point>,
        sample: &Sample,
        update: &Update<'_>,
        form: Form,
    ) -> Option<Box<Trend>> {
        let (value, now) = (sample.value.filter(|_| form.is_trend())?, update.now);
        let window = if let Form::Aggregate(aggregate) = form { aggregate.window } else { None };
        let is_same = earlier.as_ref().is_some_and(|earlier| earlier.sample.value == Some(value));
        let mut trend = earlier.and_then(|earlier| earlier.trend.take()).unwrap_or_else(|| {
            Box::new(match form.function() {
                None => Trend::Unchanged(now),
                Some(Function::Change) => Trend::Change(Track::default()),
                Some(_) => {
                    let counter = Counter::new(now, value, sample.unit);
                    Trend::Increase(Box::new(Meter {
                        counter,
                        track: Track::default(),
                        reported: 0.0,
                        heard: now,
                        interval: 0,
                        supply: None,
                    }))
                }
            })
        });
        match &mut *trend {
            Trend::Unchanged(since) => *since = if is_same { *since } else { now },
            Trend::Change(track) => track.add(now, value, window?),
            Trend::Increase(meter) => {
                meter.add(now, sample, value, window);
                meter.supply.clone_from(&update.report.supply);
                if update.is_reported {
                    meter.reported = meter.counter.total();
                }
            }
        }
        Some(trend)
    }

    pub fn samples(&self) -> usize {
        match self {
            Trend::Unchanged(_) => 0,
            Trend::Change(track) => track.0.len(),
            Trend::Increase(meter) => meter.track.0.len(),
        }
    }
}

impl Point {
    pub fn has_been_unchanged_for(&self, time: Micros) -> bool {
        matches!(self.trend.as_deref(), Some(Trend::Unchanged(since)) if self.heard - since >= time)
    }

    fn supply(&self) -> Option<&Supply> {
        let Trend::Increase(meter) = self.trend.as_deref()? else { return None };
        meter.supply.as_deref()
    }

    /// What it has added so far is left out of later reports.
    pub fn mark_reported(&mut self) {
        if let Some(Trend::Increase(meter)) = self.trend.as_deref_mut() {
            meter.reported = meter.counter.total().max(meter.reported);
        }
    }
}

impl Devices {
    /// Whether the site says that another of these meters feeds it.
    pub fn has_feeder_of(&self, point: &Point) -> bool {
        let Some(own) = point.supply().filter(|own| own.is_fed()) else { return false };
        let others = self.points().filter(|other| other.record.device != point.record.device);
        others.filter_map(Point::supply).any(|other| own.is_fed_by(other))
    }
}

impl Group {
    /// Works out a device's part in a change or an increase. A summary's time is that after which it is out of date.
    pub(super) fn follow_trend(&mut self, device: &str, definition: &Definition, now: Micros) {
        let (Memory::Latest(latest), Form::Aggregate(aggregate)) = (&mut self.memory, definition.form) else {
            return;
        };
        let Some(points) = self.devices.get(device) else { return latest.forget(device) };

        let mut summary = Summary::NONE;
        points.for_counted(aggregate, definition, |point, score| {
            let found = match point.trend.as_deref() {
                Some(Trend::Change(track)) => aggregate.window.and_then(|window| track.change(now, window)),
                Some(Trend::Increase(meter)) if !self.devices.has_feeder_of(point) => {
                    meter.increase(aggregate, now)
                }
                _ => None,
            };
            if let Some((value, until)) = found {
                summary = summary.and(Summary::of(value, score, until));
            }
        });
        match points.newest_contribution(definition).filter(|_| summary.count > 0) {
            Some(contribution) => latest.set(summary, contribution),
            None => latest.forget(device),
        }
    }

    /// After a meter has come or gone, those that the site says are fed by any may count or no longer count.
    pub(super) fn follow_submeters(&mut self, feeder: Option<&str>, definition: &Definition, now: Micros) {
        let feeder = feeder.and_then(|device| self.devices.get(device)).map(|points| &points.0);
        let is_fed = |own: &Supply| match feeder {
            Some(points) => points.iter().filter_map(Point::supply).any(|other| own.is_fed_by(other)),
            None => own.is_fed(),
        };
        let fed = self.devices.points().filter(|point| point.supply().is_some_and(is_fed));
        for device in fed.map(|point| point.record.device.clone()).collect::<Vec<_>>() {
            self.follow_trend(&device, definition, now);
        }
    }
}
