//! A group hears a part of a message: its device's points change, and then what holds.

use std::sync::Arc;

use super::aggregate::Summary;
use super::flows::ECHO_TIME;
use super::group::{Group, resample};
use super::joint;
use super::memory::Memory;
use super::output::{Clock, Observation, Output, Reason, Transition};
use super::points::{Point, Points, Update};
use super::record::{Contribution, Record};
use super::report::{Origin, Report, Sample};
use crate::matcher::{Definition, SideDefinition};
use crate::query::{Form, Function, Micros, Outcome};

pub struct Hearing<'a> {
    pub origin: Origin<'a>,
    pub report: &'a Report,
    pub has_room: bool,
    pub record: &'a dyn Fn() -> Arc<Record>,
}

/// What a device's points say once a message has changed them.
#[derive(Default)]
struct Verdict {
    sides: [Outcome; 2],
    /// For a condition that this message has helped to hold.
    contributions: [Option<Contribution>; 2],
    /// What it adds to a window.
    sample: Option<Summary>,
    has_other_points: bool,
    has_stale_points: bool,
}

impl Group {
    /// Returns the message that a clearing is to cite.
    pub(super) fn hear(
        &mut self,
        hearing: &Hearing<'_>,
        definition: &Definition,
        output: &mut Output<'_>,
        has_other_points: &mut bool,
    ) -> Option<Contribution> {
        let (Origin { device, source, when, is_replay, sender, .. }, report) =
            (hearing.origin, hearing.report);
        let (now, is_trend) = (output.clock.now, definition.form.is_trend());
        let is_reported = output.clock.period_start.is_some_and(|start| now <= start);
        let update = Update { report, sender, now, is_reported, record: hearing.record };
        let cited = |side: usize, score: f32| {
            Contribution::new(
                (hearing.record)(),
                definition.sides[side].positions | definition.grouped(),
                score,
            )
        };
        if definition.form == Form::Offline {
            let score = report.satisfies(&definition.sides[0], definition.options.min);
            *has_other_points = score.is_some_and(|score| self.note_known(device, score, &update));
            return None;
        }
        let is_held = self.memory.states().iter().any(|state| state.has(device));
        let Group { devices, memory, .. } = self;
        let mut verdict = if keeps_points(hearing.origin, definition) {
            devices.change(device, |points| {
                let verdict = judge(points, hearing, &update, definition, (is_held, output.clock.stale));
                if let (Memory::Latest(latest), false) = (&mut *memory, report.answers.is_empty() || is_trend)
                {
                    resample(latest, device, points, definition);
                }
                verdict
            })
        } else {
            judge_alone(report, definition, &update)
        };
        match definition.form {
            Form::Unchanged(time) if verdict.sides[0].is_some() || verdict.has_stale_points => {
                let found =
                    self.devices.get(device).and_then(|points| points.unchanged_for(time, definition));
                verdict.sides[0] =
                    found.as_ref().map(|found| (true, found.score)).or(is_held.then_some((false, 1.0)));
                verdict.contributions[0] = found;
            }
            Form::Aggregate(_) if is_trend && !report.answers.is_empty() => {
                self.follow_trend(device, definition, now);
                if verdict.has_other_points && report.supply.is_some() {
                    self.follow_submeters(Some(device), definition, now);
                }
            }
            _ if definition.operands() != 0 => self.judge_jointly(&mut verdict, report, definition, output),
            _ => {}
        }
        let Verdict { sides, contributions, sample, .. } = &verdict;
        *has_other_points = verdict.has_other_points || verdict.has_stale_points;
        if *has_other_points && !matches!(self.memory, Memory::Latest(_)) {
            // What has been cited may no longer hold, though the condition does.
            self.cite_anew(device, sides, definition);
        }
        if verdict.has_stale_points && !verdict.has_other_points {
            output.reason = Reason::Stale;
        }
        let contribution = |side: usize| {
            contributions[side]
                .clone()
                .unwrap_or_else(|| cited(side, sides[side].map_or(0.0, |(_, score)| score)))
        };
        let seen = Observation {
            device,
            source,
            when,
            sides: *sides,
            is_replay,
            has_room: hearing.has_room,
            contribution: &contribution,
        };
        match definition.form {
            Form::Reading if seen.is(0, true) => {
                let whole = contribution(0);
                output.transitions.push(Transition::firing(whole.score, vec![whole], None));
            }
            Form::Reading => {}
            _ => self.memory.observe(&seen, sample.unwrap_or(Summary::NONE), definition, output),
        }
        if matches!(definition.form, Form::Aggregate(aggregate) if Summary::NONE.satisfies(aggregate, false))
            && *sides != [None; 2]
        {
            self.last = Some(contribution(0).into());
        }
        let is_cause = output.is_active() && output.reason == Reason::Condition;
        is_cause.then(|| contribution(usize::from(!seen.is(0, false) && seen.is(1, false))))
    }

    /// Replaces what one device's points say of the conditions that have arithmetic.
    fn judge_jointly(
        &self,
        verdict: &mut Verdict,
        report: &Report,
        definition: &Definition,
        output: &mut Output<'_>,
    ) {
        for (at, side) in
            definition.sides.iter().enumerate().filter(|(_, side)| !side.calculations.is_empty())
        {
            let is_news = verdict.has_other_points
                || verdict.has_stale_points
                || report
                    .samples
                    .iter()
                    .any(|sample| sample.answers.known & side.positions != 0 && !sample.is_of_site)
                || report.samples.iter().any(|sample| sample.is_of_site)
                    && self.has_no_overdue_points(output.clock);
            let times = (output.clock.now, output.clock.stale);
            let judged = is_news
                .then(|| joint::judge(&self.devices, (side, definition), times, output.is_active()))
                .flatten();
            let has_held = self.memory.states().get(at).is_some_and(|state| state.holds());
            let is_lost = is_news && has_held && judged.is_none();
            if is_lost && !verdict.has_other_points {
                output.reason = Reason::Stale;
            }
            verdict.sides[at] = judged
                .as_ref()
                .map(|(holds, cited)| (*holds, cited.score))
                .or(is_lost.then_some((false, 1.0)));
            verdict.contributions[at] = judged.map(|(_, cited)| cited);
        }
    }

    fn has_no_overdue_points(&self, clock: Clock) -> bool {
        !self.devices.points().any(|point| point.is_overdue(clock.now, clock.stale))
    }

    /// Notes a device for `offline`. Returns whether it is new.
    pub(super) fn note_known(&mut self, device: &str, score: f32, update: &Update<'_>) -> bool {
        let sample = Sample { score, ..Sample::default() };
        let point = Point::new(sample, Default::default(), update.sender, update.now, (update.record)());
        self.devices.change(device, |points| {
            let is_new = points.0.pop().is_none();
            points.0.reserve_exact(1);
            points.0.push(point);
            is_new
        })
    }

    fn cite_anew(&mut self, device: &str, sides: &[Outcome; 2], definition: &Definition) {
        let Some(points) = self.devices.get(device) else { return };
        for ((state, side), _) in self
            .memory
            .states_mut()
            .iter_mut()
            .zip(&definition.sides)
            .zip(sides)
            .filter(|((_, side), said)| said.is_none() && side.calculations.is_empty())
        {
            if let Some(holding) = points.holding(side, definition.options.min, None).next() {
                state.cite(device, || points.contribution(&holding, None, side, definition.grouped()));
            }
        }
    }
}

/// Silence is judged by each message alone. So is a window's sample, unless its device may have other topics.
fn keeps_points(origin: Origin<'_>, definition: &Definition) -> bool {
    match definition.form {
        form if form.is_trend() || definition.options.recent.is_some() => true,
        Form::Silence(_) => false,
        Form::Aggregate(aggregate) if aggregate.window.is_some() => !origin.is_only_topic,
        _ => true,
    }
}

fn judge_alone(report: &Report, definition: &Definition, update: &Update<'_>) -> Verdict {
    let side = &definition.sides[0];
    let Some(score) = report.satisfies(side, definition.options.min) else { return Verdict::default() };
    let of = |value: f64| Summary::of(value, score, update.now);
    let sample = match definition.form {
        Form::Aggregate(aggregate) if aggregate.function == Function::Count => Some(of(1.0)),
        _ => report.samples.iter().filter_map(|sample| sample.value).map(of).reduce(Summary::and),
    };
    Verdict { sides: [Some((true, score)), None], sample, ..Verdict::default() }
}

fn judge(
    points: &mut Points,
    hearing: &Hearing<'_>,
    update: &Update<'_>,
    definition: &Definition,
    (is_held, stale): (bool, Micros),
) -> Verdict {
    let (report, min, mut verdict) = (update.report, definition.options.min, Verdict::default());
    let aggregate = if let Form::Aggregate(aggregate) = definition.form { Some(aggregate) } else { None };
    if let Some(age) = definition.options.recent.filter(|_| !is_held) {
        // A plain match takes from earlier messages only what this one does not answer.
        let answered = if definition.form == Form::Reading { report.answers.known } else { 0 };
        points.0.retain(|point| {
            let is_added_up = aggregate.is_some() && point.sample.value.is_some();
            (point.heard >= update.now - age || is_added_up) && point.sample.answers.known & answered == 0
        });
    }
    let is_echo = |sample: &Sample| {
        let same = points
            .0
            .iter()
            .filter(|point| (point.sample.flow, point.sample.value) == (sample.flow, sample.value));
        same.filter(|point| point.sample.channel.number == sample.channel.number).any(|point| {
            *point.record.topic != *hearing.origin.topic && update.now - point.heard <= ECHO_TIME
        })
    };
    let is_windowed =
        aggregate.is_some_and(|aggregate| aggregate.window.is_some()) && !definition.form.is_trend();
    let is_echo = is_windowed && report.samples.first().is_some_and(is_echo);
    let before = [0, 1].map(|at| {
        definition.sides.get(at).is_some_and(|side| points.holding(side, min, None).next().is_some())
    });
    verdict.has_other_points = points.update(update, definition);
    // The site's values come with any of a device's topics, and say nothing of what it has stopped sending.
    let is_of_site = !report.samples.is_empty() && report.samples.iter().all(|sample| sample.is_of_site);
    verdict.has_stale_points = aggregate.is_none()
        && hearing.origin.is_sign_of_life
        && !is_of_site
        && points.drop_stopped(update, stale);

    for (at, side) in definition.sides.iter().enumerate() {
        let mut holdings = points.holding(side, min, Some(report)).peekable();
        if holdings.peek().is_none() {
            verdict.sides[at] =
                (before[at] || report.denies(side)).then_some((false, denial_score(report, side)));
            continue;
        }
        let reported = holdings.find_map(|holding| Some((points.reported(&holding, side, update)?, holding)));
        // It may also have come to hold because a point that denied it has gone.
        let found = reported.map(|(point, holding)| (Some(point), holding));
        let found =
            found.or_else(|| Some((None, points.holding(side, min, None).next().filter(|_| !before[at])?)));
        if let Some((point, holding)) = found {
            verdict.sides[at] = Some((true, holding.score));
            if aggregate.is_none() || is_windowed {
                verdict.contributions[at] =
                    Some(points.contribution(&holding, point, side, definition.grouped()));
            }
        }
    }
    if let (Some(aggregate), Some((true, score)), true) =
        (aggregate, verdict.sides[0], is_windowed && !is_echo)
    {
        let (mut sample, is_count) = (Summary::NONE, aggregate.function == Function::Count);
        points.for_counted(aggregate, definition, |point, score| {
            let is_new =
                report.samples.binary_search_by_key(&point.key(), |one| (one.channel, one.point)).is_ok();
            if let Some(value) = point.sample.value.filter(|_| is_new) {
                sample = sample.and(Summary::of(value, score, update.now));
            }
        });
        verdict.sample = Some(if is_count { Summary::of(1.0, score, update.now) } else { sample });
    }
    verdict
}

fn denial_score(report: &Report, side: &SideDefinition) -> f32 {
    side.condition.is(false, &|at| Some((report.answers.truth(at)?, report.scores[at]))).unwrap_or(1.0)
}
