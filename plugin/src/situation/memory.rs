//! What each form of situation remembers for a group, besides its devices' points.

use serde::{Deserialize, Serialize};

use super::aggregate::{Latest, Summary, Window};
use super::allen::Intervals;
use super::output::{Observation, Output};
use super::record::Contribution;
use super::sequence::Sequence;
use super::state::State;
use crate::matcher::Definition;
use crate::query::{Form, Micros};

/// So many slices of a window take about as much memory as one device's state.
const SLICES_A_STATE: usize = 6;

#[derive(Serialize, Deserialize)]
pub enum Memory {
    One(State),
    Both(Box<[State; 2]>),
    /// The last report, and when it will have been too long ago.
    Silence(Option<(Contribution, Micros)>),
    Latest(Latest),
    Window(Box<Window>),
    Sequence(Sequence),
    Allen(Box<([State; 2], Intervals)>),
}

impl Memory {
    pub fn new(form: Form) -> Memory {
        match form {
            Form::Reading | Form::State | Form::Offline | Form::Unchanged(_) => Memory::One(State::default()),
            Form::While => Memory::Both(Box::default()),
            Form::Silence(_) => Memory::Silence(None),
            Form::Aggregate(aggregate) if aggregate.window.is_some() && !form.is_trend() => {
                Memory::Window(Box::default())
            }
            Form::Aggregate(_) => Memory::Latest(Latest::default()),
            Form::Sequence(_) | Form::Absence(_) => Memory::Sequence(Sequence::default()),
            Form::Allen(_) => Memory::Allen(Box::default()),
        }
    }

    pub fn states(&self) -> &[State] {
        match self {
            Memory::One(state) => std::slice::from_ref(state),
            Memory::Both(states) => &states[..],
            Memory::Allen(both) => &both.0,
            _ => &[],
        }
    }

    pub fn states_mut(&mut self) -> &mut [State] {
        match self {
            Memory::One(state) => std::slice::from_mut(state),
            Memory::Both(states) => &mut states[..],
            Memory::Allen(both) => &mut both.0,
            _ => &mut [],
        }
    }

    /// `sample` is what it adds to a window.
    pub fn observe(
        &mut self,
        seen: &Observation<'_>,
        sample: Summary,
        definition: &Definition,
        output: &mut Output<'_>,
    ) {
        let (clock, consume) = (output.clock, definition.options.consume.unwrap_or_default());
        for (side, state) in self.states_mut().iter_mut().enumerate() {
            if definition.sides[side].calculations.is_empty() {
                state.observe(seen, side, &definition.sides[side].trust, clock);
            } else if let Some((holds, _)) = seen.sides[side] {
                state.set(holds.then(|| seen.contribution(side)));
            }
        }
        match (self, definition.form) {
            (Memory::Allen(both), Form::Allen(allen)) => both.1.observe(seen, &both.0, allen, output),
            (Memory::Silence(last), Form::Silence(time)) if seen.is(0, true) => {
                output.clear(|| Some(seen.contribution(0)));
                *last = Some((seen.contribution(0), clock.now + time + 1));
            }
            (Memory::Window(window), Form::Aggregate(aggregate)) => {
                let length = aggregate.window.unwrap_or_default();
                window.expire(clock.now - length + 1);
                if sample.count > 0 {
                    window.add(sample, seen.contribution(0), length, seen.has_room);
                }
            }
            (Memory::Sequence(sequence), Form::Sequence(time)) => {
                sequence.observe_then(seen, time, consume, output)
            }
            (Memory::Sequence(sequence), Form::Absence(time)) => {
                sequence.observe_then_not(seen, time, consume, output)
            }
            _ => {}
        }
    }

    /// Drops the events that are `gone`. What holds is dropped by the device's points.
    pub fn forget_events(&mut self, is_gone: impl Fn(&Contribution) -> bool, output: &mut Output<'_>) {
        match self {
            Memory::Silence(last) => {
                last.take_if(|(contribution, _)| is_gone(contribution));
                // Another device's silence goes on.
                if output.active.iter().flat_map(|transition| &transition.contributions).any(is_gone) {
                    output.clear(|| None);
                }
            }
            Memory::Sequence(sequence) => sequence.forget(is_gone),
            _ => {}
        }
    }

    pub fn tick(&mut self, definition: &Definition, output: &mut Output<'_>) {
        let now = output.clock.now;
        self.states_mut().iter_mut().for_each(|state| state.tick(now));
        match (self, definition.form) {
            (Memory::Silence(last), _) => {
                if let Some((contribution, _)) = last.take_if(|(_, due)| *due <= now) {
                    output.fire(contribution.score, vec![contribution]);
                }
            }
            (Memory::Window(window), Form::Aggregate(aggregate)) => {
                window.expire(now - aggregate.window.unwrap_or_default() + 1)
            }
            (Memory::Sequence(sequence), form) => sequence.tick(matches!(form, Form::Absence(_)), output),
            _ => {}
        }
    }

    /// Ends each step. Returns whether it holds, or `None` for the forms that fire by themselves.
    pub fn settle(&mut self, definition: &Definition, output: &mut Output<'_>) -> Option<bool> {
        let (total, aggregate) = match (&mut *self, definition.form) {
            (Memory::Allen(both), Form::Allen(allen)) => {
                both.1.drop_unheld(&both.0);
                both.1.tick(allen, definition.options.consume.unwrap_or_default(), output);
                return None;
            }
            (Memory::One(_) | Memory::Both(_), _) => return Some(self.states().iter().all(State::holds)),
            (Memory::Latest(latest), Form::Aggregate(aggregate)) => (latest.total(), aggregate),
            (Memory::Window(window), Form::Aggregate(aggregate)) => (window.total(), aggregate),
            _ => return None,
        };
        output.aggregate = Some((total.value(aggregate), total.count));
        Some(total.satisfies(aggregate, output.is_active()))
    }

    /// The score is the product over two states, and the lowest of an aggregate's samples.
    pub fn evidence(&self) -> (f32, Vec<Contribution>) {
        match self {
            Memory::Latest(latest) => (latest.total().score, latest.contributions().into()),
            Memory::Window(window) => (window.total().score, window.contributions().cloned().collect()),
            _ => (
                self.states().iter().map(State::score).product(),
                self.states().iter().flat_map(State::contributions).cloned().collect(),
            ),
        }
    }

    pub fn deadline(&self, definition: &Definition, stale: Micros) -> Option<Micros> {
        let own = match (self, definition.form) {
            (Memory::Silence(last), _) => last.as_ref().map(|(_, due)| *due),
            (Memory::Latest(latest), _) => {
                latest.oldest().map(|oldest| oldest + 1 + if definition.form.is_trend() { 0 } else { stale })
            }
            (Memory::Window(window), Form::Aggregate(aggregate)) => {
                window.oldest().zip(aggregate.window).map(|(a, b)| a + b)
            }
            (Memory::Sequence(sequence), _) => sequence.deadline(),
            (Memory::Allen(both), _) => both.1.deadline(),
            _ => None,
        };
        self.states().iter().filter_map(|state| state.trusted_until).chain(own).min()
    }

    /// Those of the devices whose leaving would change it.
    pub fn contributions(&self) -> Vec<&Contribution> {
        match self {
            Memory::Silence(last) => last.iter().map(|(last, _)| last).collect(),
            Memory::Latest(latest) => latest.contributions().iter().collect(),
            Memory::Sequence(sequence) => sequence.contributions().collect(),
            memory => memory.states().iter().flat_map(State::contributions).collect(),
        }
    }

    /// Every one that it has. Those that are kept by device need sorting afterwards.
    pub fn contributions_mut(&mut self) -> Vec<&mut Contribution> {
        match self {
            Memory::One(state) => state.contributions_mut().collect(),
            Memory::Both(states) => states.iter_mut().flat_map(State::contributions_mut).collect(),
            Memory::Silence(last) => last.iter_mut().map(|(last, _)| last).collect(),
            Memory::Latest(latest) => latest.contributions_mut().collect(),
            Memory::Window(window) => window.contributions_mut().collect(),
            Memory::Sequence(sequence) => sequence.contributions_mut().collect(),
            Memory::Allen(both) => {
                let (states, intervals) = &mut **both;
                states
                    .iter_mut()
                    .flat_map(State::contributions_mut)
                    .chain(intervals.contributions_mut())
                    .collect()
            }
        }
    }

    /// Of an aggregate's samples.
    pub fn total(&self) -> Summary {
        match self {
            Memory::Latest(latest) => latest.total(),
            Memory::Window(window) => window.total(),
            _ => Summary::NONE,
        }
    }

    /// How many states it counts for in the quota.
    pub fn weight(&self) -> usize {
        let own = match self {
            Memory::Silence(last) => usize::from(last.is_some()),
            Memory::Latest(latest) => latest.contributions().len(),
            Memory::Window(window) => window.slices().div_ceil(SLICES_A_STATE),
            Memory::Sequence(sequence) => sequence.len(),
            Memory::Allen(both) => both.1.len(),
            Memory::One(_) | Memory::Both(_) => 0,
        };
        own + self
            .states()
            .iter()
            .map(|state| state.len().max(state.trusted_until.is_some().into()))
            .sum::<usize>()
    }
}
