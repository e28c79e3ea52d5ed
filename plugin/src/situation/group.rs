//! The state of one situation for one source, room or floor. It is a stored format, through serde: a field may be added,
//! with a default, and no more.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::aggregate::{Latest, Summary, Window};
use super::allen::Intervals;
use super::answers::Answers;
use super::record::{Contribution, When};
use super::sequence::Sequence;
use super::state::State;
use crate::matcher::Definition;
use crate::query::{Form, Micros, Outcome};

const MAX_LISTED: usize = 20;
/// So many slices of a window take about as much memory as one source's state.
const SLICES_A_STATE: usize = 6;

#[derive(Clone, Copy)]
pub struct Clock {
    pub now: Micros,
    /// How long a source's last value counts.
    pub stale: Micros,
    /// Past messages are being gone through, so a state is not to fire yet.
    pub is_catching_up: bool,
}

/// What one message says of a situation's conditions.
pub struct Observation<'a> {
    pub source: &'a str,
    pub when: When,
    pub sides: [Outcome; 2],
    pub answers: [Answers; 2],
    /// For an aggregate.
    pub sample: Summary,
    /// It is a retained message, which shows a state and is no event.
    pub is_replay: bool,
    pub has_room: bool,
    pub contribution: &'a dyn Fn(usize) -> Contribution,
}

impl Observation<'_> {
    pub fn is(&self, side: usize, truth: bool) -> bool {
        self.sides[side].is_some_and(|(found, _)| found == truth)
    }

    pub fn contribution(&self, side: usize) -> Contribution {
        (self.contribution)(side)
    }
}

/// A situation's firing or clearing.
#[derive(Clone, Serialize, Deserialize)]
pub struct Transition {
    pub has_fired: bool,
    pub score: f32,
    /// One at least, the latest last.
    #[serde(rename = "witnesses")]
    pub contributions: Vec<Contribution>,
    /// An aggregate's value, and how many samples it is of.
    pub aggregate: Option<(Option<f64>, u64)>,
}

pub struct Output<'a> {
    pub clock: Clock,
    active: &'a mut Option<Transition>,
    aggregate: Option<(Option<f64>, u64)>,
    pub transitions: Vec<Transition>,
    pub has_overflowed: bool,
}

impl Output<'_> {
    pub fn is_active(&self) -> bool {
        self.active.is_some()
    }

    /// Clears any earlier firing first, so that firings and clearings alternate.
    pub fn fire(&mut self, score: f32, mut contributions: Vec<Contribution>) {
        self.clear(|| None);
        contributions.sort_by_key(|contribution| {
            (contribution.record.when.epoch.number, contribution.record.when.corrected())
        });
        contributions.drain(..contributions.len().saturating_sub(MAX_LISTED));
        contributions.shrink_to_fit();
        self.transitions.push(
            self.active
                .insert(Transition { has_fired: true, score, contributions, aggregate: self.aggregate })
                .clone(),
        );
    }

    /// Without a `cause`, the clearing cites the last message of the firing.
    pub fn clear(&mut self, cause: impl FnOnce() -> Option<Contribution>) {
        if let Some(mut fired) = self.active.take() {
            let contributions = cause().or(fired.contributions.pop()).into_iter().collect();
            self.transitions.push(Transition {
                has_fired: false,
                score: fired.score,
                contributions,
                aggregate: self.aggregate,
            });
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Group {
    memory: Memory,
    /// Since when its condition has held.
    since: Option<Micros>,
    pub active: Option<Transition>,
    /// The last message, for an aggregate that holds with no samples and so has no other message to cite.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last: Option<Box<Contribution>>,
}

#[derive(Serialize, Deserialize)]
enum Memory {
    One(State),
    Both(Box<[State; 2]>),
    /// The last report, and when it will have been too long ago.
    Silence(Option<(Contribution, Micros)>),
    Latest(Latest),
    Window(Box<Window>),
    Sequence(Sequence),
    Allen(Box<([State; 2], Intervals)>),
}

/// What happens to a group.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    Observe(&'a Observation<'a>),
    /// A source has left it, or its retained message was cleared.
    Forget(&'a str),
    Tick,
}

impl Group {
    pub fn new(form: Form) -> Group {
        let memory = match form {
            Form::Reading | Form::State => Memory::One(State::default()),
            Form::While => Memory::Both(Box::default()),
            Form::Silence(_) => Memory::Silence(None),
            Form::Aggregate(aggregate) if aggregate.window.is_some() => Memory::Window(Box::default()),
            Form::Aggregate(_) => Memory::Latest(Latest::default()),
            Form::Sequence(_) | Form::Absence(_) => Memory::Sequence(Sequence::default()),
            Form::Allen(_) => Memory::Allen(Box::default()),
        };
        Group { memory, since: None, active: None, last: None }
    }

    /// Returns its transitions, and whether it has had to drop something.
    pub fn step(&mut self, definition: &Definition, step: Step<'_>, clock: Clock) -> (Vec<Transition>, bool) {
        let mut output = Output {
            clock,
            active: &mut self.active,
            aggregate: None,
            transitions: Vec::new(),
            has_overflowed: false,
        };
        self.memory.step(definition, step, &mut output);
        if let (Step::Observe(seen), Form::Aggregate(aggregate)) = (step, definition.form)
            && Summary::NONE.satisfies(aggregate)
        {
            self.last = Some(seen.contribution(0).into());
        }
        if let Some(holds) = self.memory.holds(definition, &mut output) {
            self.since = holds.then(|| self.since.unwrap_or(clock.now));
            match (self.since, step) {
                (None, Step::Observe(seen)) => output
                    .clear(|| Some(seen.contribution(usize::from(!seen.is(0, false) && seen.is(1, false))))),
                (None, _) => output.clear(|| None),
                (Some(_), _) if clock.is_catching_up => {}
                (Some(since), _) if !output.is_active() && since + definition.hold <= clock.now => {
                    let (score, mut contributions) = self.memory.evidence();
                    if contributions.is_empty() {
                        contributions.extend(self.last.as_deref().cloned());
                    }
                    if contributions.is_empty() {
                        self.since = None
                    } else {
                        output.fire(score, contributions)
                    }
                }
                _ => {}
            }
        }
        (output.transitions, output.has_overflowed)
    }

    /// When its next timer is due.
    pub fn deadline(&self, definition: &Definition, stale: Micros) -> Option<Micros> {
        let trust = self.memory.states().iter().filter_map(|state| state.trusted_until);
        let own = match (&self.memory, definition.form) {
            (Memory::Silence(last), _) => last.as_ref().map(|(_, due)| *due),
            (Memory::Latest(latest), _) => latest.oldest().map(|oldest| oldest + stale + 1),
            (Memory::Window(window), Form::Aggregate(aggregate)) => {
                window.oldest().zip(aggregate.window).map(|(a, b)| a + b)
            }
            (Memory::Sequence(sequence), _) => sequence.deadline(),
            (Memory::Allen(both), _) => both.1.deadline(),
            _ => None,
        };
        let held = self.since.filter(|_| self.active.is_none()).map(|since| since + definition.hold);
        trust.chain(own).chain(held).min()
    }

    /// The sources whose leaving would change it.
    pub fn sources(&self) -> BTreeSet<Arc<str>> {
        self.contributions().into_iter().map(|contribution| contribution.record.source.clone()).collect()
    }

    pub fn contributions(&self) -> Vec<&Contribution> {
        match &self.memory {
            Memory::Silence(last) => last
                .iter()
                .map(|(last, _)| last)
                .chain(self.active.iter().flat_map(|transition| &transition.contributions))
                .collect(),
            Memory::Latest(latest) => latest.contributions().iter().collect(),
            Memory::Sequence(sequence) => sequence.contributions().collect(),
            memory => memory.states().iter().flat_map(State::contributions).collect(),
        }
    }

    /// Those of a source for which a condition holds.
    pub fn answers(&mut self, side: usize, source: &str) -> Option<&mut Answers> {
        let states = match &mut self.memory {
            Memory::One(state) => std::slice::from_mut(state),
            Memory::Both(states) => &mut states[..],
            Memory::Allen(both) => &mut both.0,
            _ => return None,
        };
        states.get_mut(side)?.answers(source)
    }

    /// How many samples an aggregate has.
    pub fn samples(&self) -> u64 {
        match &self.memory {
            Memory::Latest(latest) => latest.total().count,
            Memory::Window(window) => window.total().count,
            _ => 0,
        }
    }

    /// Gives a source more time before it counts as silent, but not beyond `latest`.
    pub fn put_off_silence(&mut self, by: Micros, latest: Micros) {
        if let Memory::Silence(Some((_, due))) = &mut self.memory {
            *due = latest.min(*due + by);
        }
    }

    /// How many states it counts for in the quota. A group with none and no deadline can be removed.
    pub fn weight(&self) -> usize {
        let own = match &self.memory {
            Memory::Silence(last) => usize::from(last.is_some()),
            Memory::Latest(latest) => latest.contributions().len(),
            Memory::Window(window) => window.slices().div_ceil(SLICES_A_STATE),
            Memory::Sequence(sequence) => sequence.len(),
            Memory::Allen(both) => both.1.len(),
            Memory::One(_) | Memory::Both(_) => 0,
        };
        let states =
            self.memory.states().iter().map(|state| state.len().max(state.trusted_until.is_some().into()));
        (own + states.sum::<usize>()).max((self.active.is_some() || self.last.is_some()).into())
    }
}

impl Memory {
    fn states(&self) -> &[State] {
        match self {
            Memory::One(state) => std::slice::from_ref(state),
            Memory::Both(states) => &states[..],
            Memory::Allen(both) => &both.0,
            _ => &[],
        }
    }

    fn step(&mut self, definition: &Definition, step: Step<'_>, output: &mut Output<'_>) {
        let (clock, consume) = (output.clock, definition.options.consume.unwrap_or_default());
        let notify = |states: &mut [State]| {
            for (side, state) in states.iter_mut().enumerate() {
                match step {
                    Step::Observe(seen) => state.observe(seen, side, &definition.sides[side].trust, clock),
                    Step::Forget(source) => state.forget(source),
                    Step::Tick => state.tick(clock.now),
                }
            }
        };
        match (self, definition.form, step) {
            (Memory::One(state), ..) => notify(std::slice::from_mut(state)),
            (Memory::Both(states), ..) => notify(&mut states[..]),
            (Memory::Allen(both), Form::Allen(allen), _) => {
                notify(&mut both.0);
                if let Step::Observe(seen) = step {
                    both.1.observe(seen, &both.0, allen, output);
                }
                both.1.drop_unheld(&both.0);
                both.1.tick(allen, consume, output);
            }
            (Memory::Silence(last), Form::Silence(time), Step::Observe(seen)) if seen.is(0, true) => {
                output.clear(|| Some(seen.contribution(0)));
                *last = Some((seen.contribution(0), clock.now + time + 1));
            }
            (Memory::Silence(last), _, Step::Forget(source)) => {
                // Another source's silence goes on.
                let is_own = |contribution: &Contribution| *contribution.record.source == *source;
                last.take_if(|(contribution, _)| is_own(contribution));
                if output.active.iter().flat_map(|transition| &transition.contributions).any(is_own) {
                    output.clear(|| None);
                }
            }
            (Memory::Silence(last), _, Step::Tick) => {
                if let Some((contribution, _)) = last.take_if(|(_, due)| *due <= clock.now) {
                    output.fire(contribution.score, vec![contribution]);
                }
            }
            (Memory::Latest(latest), _, Step::Observe(seen)) if seen.sample.count > 0 => {
                latest.set(seen.sample, seen.contribution(0))
            }
            (
                Memory::Latest(latest),
                _,
                Step::Observe(&Observation { source, .. }) | Step::Forget(source),
            ) => latest.forget(source),
            (Memory::Latest(latest), _, Step::Tick) => latest.expire(clock.now - clock.stale),
            (Memory::Window(window), Form::Aggregate(aggregate), _) => {
                let length = aggregate.window.unwrap_or_default();
                window.expire(clock.now - length + 1);
                if let Step::Observe(seen) = step
                    && seen.sample.count > 0
                {
                    window.add(seen.sample, seen.contribution(0), length, seen.has_room);
                }
            }
            (Memory::Sequence(sequence), Form::Sequence(time), Step::Observe(seen)) => {
                sequence.observe_then(seen, time, consume, output)
            }
            (Memory::Sequence(sequence), Form::Absence(time), Step::Observe(seen)) => {
                sequence.observe_then_not(seen, time, consume, output)
            }
            (Memory::Sequence(sequence), _, Step::Forget(source)) => sequence.forget(source),
            (Memory::Sequence(sequence), form, Step::Tick) => {
                sequence.tick(matches!(form, Form::Absence(_)), output)
            }
            _ => {}
        }
    }

    /// `None` for the forms that fire by themselves.
    fn holds(&self, definition: &Definition, output: &mut Output<'_>) -> Option<bool> {
        let (total, aggregate) = match (self, definition.form) {
            (Memory::One(_) | Memory::Both(_), _) => return Some(self.states().iter().all(State::holds)),
            (Memory::Latest(latest), Form::Aggregate(aggregate)) => (latest.total(), aggregate),
            (Memory::Window(window), Form::Aggregate(aggregate)) => (window.total(), aggregate),
            _ => return None,
        };
        output.aggregate = Some((total.value(aggregate.function), total.count));
        Some(total.satisfies(aggregate))
    }

    /// The score is the product over two states, and the lowest of an aggregate's samples.
    fn evidence(&self) -> (f32, Vec<Contribution>) {
        match self {
            Memory::Latest(latest) => (latest.total().score, latest.contributions().into()),
            Memory::Window(window) => (window.total().score, window.contributions().cloned().collect()),
            _ => (
                self.states().iter().map(State::score).product(),
                self.states().iter().flat_map(State::contributions).cloned().collect(),
            ),
        }
    }
}
