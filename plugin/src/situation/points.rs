//! One device's points, as far as they bear on a situation. Only those that help to satisfy it are kept.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::answers::Answers;
use super::record::{Contribution, Record};
use super::report::{Report, Sample};
use super::trend::Trend;
use crate::device::Channel;
use crate::matcher::{Definition, SideDefinition};
use crate::number::reaches;
use crate::query::Micros;

/// A point may be this many of its own intervals late, and missing from this many messages, before it is stale.
const GRACE_INTERVALS: Micros = 3;
const GRACE_MESSAGES: u8 = 2;

#[derive(Clone, Serialize, Deserialize)]
pub struct Point {
    pub sample: Sample,
    pub context: Answers,
    pub sender: u64,
    pub heard: Micros,
    /// The longest time between two of its samples.
    interval: Micros,
    /// It has been sent again with no change, so it is not only sent when it changes.
    is_periodic: bool,
    /// How many messages its sender has sent without it since.
    misses: u8,
    pub record: Arc<Record>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trend: Option<Box<Trend>>,
}

impl Point {
    pub fn new(sample: Sample, context: Answers, sender: u64, heard: Micros, record: Arc<Record>) -> Point {
        Point {
            sample,
            context,
            sender,
            heard,
            interval: 0,
            is_periodic: false,
            misses: 0,
            record,
            trend: None,
        }
    }

    /// Whether it is a measurement that should have been sent again by now.
    pub fn is_overdue(&self, now: Micros, stale: Micros) -> bool {
        self.sample.is_regular && now - self.heard > stale.max(GRACE_INTERVALS * self.interval)
    }

    pub fn key(&self) -> (Channel, u64) {
        (self.sample.channel, self.sample.point)
    }

    /// It stands for a message whose context alone satisfies a condition.
    fn is_context(&self) -> bool {
        self.sample.answers.is_empty()
    }

    fn helps(&self, side: &SideDefinition) -> bool {
        self.sample.answers.helpful(side.affirmed) & side.positions != 0 || self.is_context()
    }
}

/// A part of a message, as it changes its device's points.
pub struct Update<'a> {
    pub report: &'a Report,
    pub sender: u64,
    pub now: Micros,
    /// It is from before the period that the next report is to cover.
    pub is_reported: bool,
    pub record: &'a dyn Fn() -> Arc<Record>,
}

/// Sorted by their keys, so that a channel's are side by side.
#[derive(Default)]
pub struct Points(pub Vec<Point>);

/// A channel for which a condition holds.
pub struct Holding<'a> {
    pub points: &'a [Point],
    answers: Answers,
    pub score: f32,
}

impl Points {
    /// Returns whether a point has come, gone or changed its answers.
    pub fn update(&mut self, update: &Update<'_>, definition: &Definition) -> bool {
        let Update { report, sender, now, record, .. } = *update;
        let (mut wanted, mut negated, mut by_context) = (0, 0, false);
        for side in definition.sides.iter().filter(|side| report.is_selected(side)) {
            (wanted, negated) =
                (wanted | side.positions & side.affirmed, negated | side.positions & !side.affirmed);
            by_context |= report.context.make(&side.condition, true);
        }
        let mut has_changed = false;
        for point in self.0.iter_mut().filter(|point| point.sender == sender) {
            let context = point.context.updated_by(report.context);
            has_changed |= std::mem::replace(&mut point.context, context) != context;
        }
        let of_context = Sample { point: sender, score: 1.0, ..Sample::default() };
        let of_context = (!report.context.is_empty()).then_some((of_context, by_context));
        // `not` needs to know of the points that deny it too.
        let is_kept = |sample: &Sample| sample.answers.truths & wanted | sample.answers.known & negated != 0;
        for (sample, is_kept) in
            report.samples.iter().map(|sample| (*sample, is_kept(sample))).chain(of_context)
        {
            let new = || Point::new(sample, report.context, sender, now, record());
            match (self.0.binary_search_by_key(&(sample.channel, sample.point), Point::key), is_kept) {
                (Ok(at), true) => {
                    let earlier = &self.0[at];
                    let interval = earlier.interval.max(now - earlier.heard);
                    let is_periodic =
                        earlier.is_periodic || earlier.sample.value == sample.value && now > earlier.heard;
                    has_changed |= earlier.sample.answers != sample.answers;
                    if sample.is_held {
                        (self.0[at].heard, self.0[at].misses) = (now, 0);
                        continue;
                    }
                    let trend = Trend::follow(Some(&mut self.0[at]), &sample, update, definition.form);
                    self.0[at] = Point { interval, is_periodic, trend, ..new() };
                    continue;
                }
                (Ok(at), false) => drop(self.0.remove(at)),
                (Err(at), true) => {
                    self.0.reserve_exact(1 + self.0.len() / 8);
                    self.0.insert(
                        at,
                        Point { trend: Trend::follow(None, &sample, update, definition.form), ..new() },
                    );
                }
                (Err(_), false) => continue,
            }
            has_changed = true;
        }
        has_changed
    }

    /// Drops the measurements that the device has stopped sending, though it still sends others. Returns whether any was.
    pub fn drop_stopped(&mut self, Update { report, sender, now, .. }: &Update<'_>, stale: Micros) -> bool {
        let before = self.0.len();
        self.0.retain_mut(|point| {
            let is_sent =
                || report.samples.binary_search_by_key(&point.key(), |one| (one.channel, one.point)).is_ok();
            if !point.sample.is_regular || is_sent() {
                return true;
            }
            point.misses = point.misses.saturating_add((point.sender == *sender).into());
            !(point.is_overdue(*now, stale) && (point.is_periodic || point.misses >= GRACE_MESSAGES))
        });
        self.0.len() < before
    }

    /// The channels for which a condition holds. Each takes what it lacks from the device as a whole, and from channels
    /// of another kind: a relay's power goes with a probe's temperature, but not with another relay's state.
    pub fn holding<'a>(
        &'a self,
        side: &'a SideDefinition,
        min: f32,
        report: Option<&'a Report>,
    ) -> impl Iterator<Item = Holding<'a>> {
        let all =
            |points: &[Point]| points.iter().fold(Answers::default(), |all, one| all.or(one.sample.answers));
        let families = || self.0.chunk_by(|a, b| a.sample.channel.family == b.sample.channel.family);
        // What at least one family says, and what at least two do.
        let (mut once, mut twice) = (Answers::default(), Answers::default());
        for own in families().map(all) {
            twice = twice.or(Answers { known: once.known & own.known, truths: once.truths & own.truths });
            once = once.or(own);
        }
        families().flat_map(move |family| {
            let own = all(family);
            let others =
                twice.or(Answers { known: once.known & !own.known, truths: once.truths & !own.truths });
            family.chunk_by(|a, b| a.sample.channel == b.sample.channel).filter_map(move |points| {
                let newest =
                    points.iter().filter(|point| point.helps(side)).max_by_key(|point| point.heard)?;
                let answers = others.updated_by(all(points)).updated_by(newest.context);
                let score = side.condition.is(true, &|at| self.outcome(at, answers, report))?;
                reaches(score, min).then_some(Holding { points, answers, score })
            })
        })
    }

    fn outcome(&self, position: usize, answers: Answers, report: Option<&Report>) -> Option<(bool, f32)> {
        let truth = answers.truth(position)?;
        let of_report = report.filter(|report| report.answers.truth(position) == Some(truth));
        let of_point = || self.0.iter().find(|point| point.sample.answers.truth(position) == Some(truth));
        let score =
            of_report.map(|report| report.scores[position]).or_else(|| Some(of_point()?.sample.score));
        Some((truth, score.unwrap_or(1.0)))
    }

    /// For an aggregate.
    pub fn newest_contribution(&self, definition: &Definition) -> Option<Contribution> {
        let side = &definition.sides[0];
        let holdings = self.holding(side, definition.options.min, None);
        let newest = holdings.max_by_key(|holding| holding.points.iter().map(|point| point.heard).max())?;
        Some(self.contribution(&newest, None, side, definition.grouped()))
    }

    /// The message of a point that has had one value for so long.
    pub fn unchanged_for(&self, time: Micros, definition: &Definition) -> Option<Contribution> {
        let side = &definition.sides[0];
        self.holding(side, definition.options.min, None).find_map(|holding| {
            let point = holding.points.iter().find(|point| point.has_been_unchanged_for(time))?;
            Some(self.contribution(&holding, Some(point), side, definition.grouped()))
        })
    }

    /// The point by which a message has helped a condition to hold for a channel.
    pub fn reported(
        &self,
        holding: &Holding<'_>,
        side: &SideDefinition,
        update: &Update<'_>,
    ) -> Option<&Point> {
        let Channel { family, number } = holding.points[0].sample.channel;
        let keys = update.report.samples.iter().map(|sample| (sample.channel, sample.point));
        let keys = keys.filter(|(channel, _)| channel.family != family || channel.number == number);
        let keys = keys.chain([(Channel::default(), update.sender)]);
        let found = keys.filter_map(|key| self.0.binary_search_by_key(&key, Point::key).ok());
        found.map(|at| &self.0[at]).find(|point| point.helps(side) && point.heard == update.now)
    }

    /// The messages by which a condition holds for a channel: that of `last`, or of its newest point, and those that
    /// gave the other predicates.
    pub fn contribution(
        &self,
        holding: &Holding<'_>,
        last: Option<&Point>,
        side: &SideDefinition,
        grouped: u32,
    ) -> Contribution {
        let newest = holding.points.iter().filter(|point| point.helps(side)).max_by_key(|point| point.heard);
        let last = last.or(newest).unwrap_or(&holding.points[0]);
        let mut lacking = holding.answers.helpful(side.affirmed) & side.positions & !last.context.known;
        let mut earlier: Vec<Contribution> = Vec::new();
        if lacking & !last.sample.answers.helpful(side.affirmed) != 0 {
            let Channel { family, number } = holding.points[0].sample.channel;
            let is_near = |point: &&Point| {
                point.sample.channel.family != family || point.sample.channel.number == number
            };
            let is_of_last = |point: &&Point| Arc::ptr_eq(&point.record, &last.record);
            let near = || self.0.iter().filter(is_near);
            for point in near().filter(is_of_last).chain(holding.points).chain(near()) {
                let positions = point.sample.answers.helpful(side.affirmed) & lacking;
                lacking &= !positions;
                match earlier.iter_mut().find(|one| Arc::ptr_eq(&one.record, &point.record)) {
                    Some(same) => same.positions |= positions,
                    None if positions == 0 || is_of_last(&point) => {}
                    None => {
                        earlier.push(Contribution::new(point.record.clone(), positions, point.sample.score))
                    }
                }
            }
        }
        let positions = earlier.iter().fold(side.positions | grouped, |rest, one| rest & !one.positions);
        Contribution {
            earlier: earlier.into(),
            ..Contribution::new(last.record.clone(), positions, holding.score)
        }
    }
}
