//! What goes into a group's memory, and the firings and clearings that come out.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::record::{Contribution, When};
use crate::query::{Micros, Outcome};

const MAX_LISTED: usize = 20;

#[derive(Clone, Copy)]
pub struct Clock {
    pub now: Micros,
    /// How long a point's last value counts.
    pub stale: Micros,
    /// Past messages are being gone through, so a state is not to fire yet.
    pub is_catching_up: bool,
    /// Outside the hours of `when=`: a time before which they do not begin.
    pub closed_until: Option<Micros>,
    /// While catching up: the start of the period that the next report is to cover.
    pub period_start: Option<Micros>,
}

/// What one message, with its device's other points, says of a situation's conditions.
pub struct Observation<'a> {
    pub device: &'a str,
    pub source: &'a str,
    pub when: When,
    pub sides: [Outcome; 2],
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

/// Why a situation has cleared.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    Condition,
    Stale,
    Offline,
    Removed,
    Rule,
}

/// Terms and their values.
pub type Place = Vec<(String, serde_json::Value)>;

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
    /// The name that its group had when it fired, if that was another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Arc<str>>,
    /// The values of the `by` terms as they were delivered, since the site may come to give its messages others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<Box<Place>>,
    /// Of a clearing: why, and the source of its firing if that was the same device's.
    #[serde(skip)]
    pub ending: Option<(Reason, Option<Arc<str>>)>,
}

impl Transition {
    /// Those of all the messages that made it, if it has kept them all.
    pub fn topics(&self) -> Option<Vec<&str>> {
        let messages = self.contributions.iter().flat_map(|own| own.earlier.iter().chain([own]));
        let is_whole = self.aggregate.is_none() && self.contributions.len() < MAX_LISTED;
        is_whole.then(|| messages.map(|own| &*own.record.topic).collect())
    }

    pub fn firing(
        score: f32,
        contributions: Vec<Contribution>,
        aggregate: Option<(Option<f64>, u64)>,
    ) -> Transition {
        Transition {
            has_fired: true,
            score,
            contributions,
            aggregate,
            group: None,
            place: None,
            ending: None,
        }
    }

    /// Without a `cause`, the clearing cites the last message of the firing.
    pub fn into_clearing(mut self, cause: Option<Contribution>, reason: Reason) -> Transition {
        let last = std::mem::take(&mut self.contributions).into_iter().rfind(|one| !one.is_from_hub);
        let source = last
            .as_ref()
            .zip(cause.as_ref())
            .filter(|(last, cause)| last.record.device == cause.record.device);
        let ending = Some((reason, source.map(|(last, _)| last.record.source.clone())));
        Transition { has_fired: false, contributions: cause.or(last).into_iter().collect(), ending, ..self }
    }
}

pub struct Output<'a> {
    pub clock: Clock,
    pub active: &'a mut Option<Transition>,
    pub aggregate: Option<(Option<f64>, u64)>,
    /// That of any clearing.
    pub reason: Reason,
    pub transitions: Vec<Transition>,
    pub has_overflowed: bool,
}

impl<'a> Output<'a> {
    pub fn new(clock: Clock, active: &'a mut Option<Transition>) -> Output<'a> {
        let (reason, transitions) = (Reason::Condition, Vec::new());
        Output { clock, active, aggregate: None, reason, transitions, has_overflowed: false }
    }

    pub fn is_active(&self) -> bool {
        self.active.is_some()
    }

    /// Clears any earlier firing first, so that firings and clearings alternate.
    pub fn fire(&mut self, score: f32, mut contributions: Vec<Contribution>) {
        self.clear(|| None);
        tiny_sort::stable::sort_by_key(&mut contributions, |contribution| {
            (contribution.record.when.epoch.number, contribution.record.when.corrected())
        });
        // Each of a hub's devices cites its will, which must not crowd out their own messages.
        let mut has_will = false;
        contributions.retain(|one| !one.is_from_hub || !std::mem::replace(&mut has_will, true));
        contributions.drain(..contributions.len().saturating_sub(MAX_LISTED));
        contributions.shrink_to_fit();
        self.transitions
            .push(self.active.insert(Transition::firing(score, contributions, self.aggregate)).clone());
    }

    pub fn clear(&mut self, cause: impl FnOnce() -> Option<Contribution>) {
        if let Some(fired) = self.active.take() {
            let clearing = fired.into_clearing(cause(), self.reason);
            self.transitions.push(Transition { aggregate: self.aggregate, ..clearing });
        }
    }
}
