//! One alarm, and its states as ISA-18.2 has them.

use serde::{Deserialize, Serialize};
use tildemq_plugin::introspection::Summary;

use crate::notifications::{Kind, Notice, Severity};

const SECOND: i64 = 1_000_000;

/// A stored format, as are its parts: a field may be added, with a default, and no more. Times are in microseconds since 1970.
#[derive(Clone, Deserialize, Serialize)]
pub struct Alarm {
    pub id: i64,
    pub subject: Subject,
    pub cleared: Option<Summary>,
    pub acknowledged: Option<Signature>,
    /// Until when, and by whom.
    pub shelved: Option<(i64, Signature)>,
    /// When it last came to want an acknowledgement. Escalations count from then.
    pub raised: i64,
    pub steps: Vec<Step>,
}

/// What an alarm is about.
#[derive(Clone, Deserialize, Serialize)]
pub struct Subject {
    /// Empty for a command that came through the API.
    pub rule: String,
    /// The filter of the topics that it may be made from.
    pub topics: String,
    pub severity: Severity,
    pub summary: Summary,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Signature {
    pub time: i64,
    /// `None` where the gateway has no users.
    pub user: Option<String>,
    pub note: Option<String>,
}

/// Whom to tell, and when: one `notify` action.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
pub struct Step {
    pub channel: String,
    pub after_seconds: u32,
    pub repeat_seconds: u32,
    pub tells_firing: bool,
    pub tells_clearing: bool,
    pub text: Option<String>,
    /// When it last told of this firing.
    pub told: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Unacknowledged,
    Acknowledged,
    /// It has returned to normal, and nobody has acknowledged it.
    Returned,
    Shelved,
    Normal,
}

impl Alarm {
    pub fn state(&self) -> State {
        match (&self.shelved, &self.cleared, &self.acknowledged) {
            (Some(_), ..) => State::Shelved,
            (_, None, None) => State::Unacknowledged,
            (_, None, Some(_)) => State::Acknowledged,
            (_, Some(_), None) => State::Returned,
            (_, Some(_), Some(_)) => State::Normal,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        let steps = self
            .steps
            .iter()
            .map(|step| size_of::<Step>() + step.channel.len() + step.text.as_ref().map_or(0, String::len));
        // Room for its key, its clearing and two notes.
        2 * (size_of::<Alarm>() + self.subject.summary.bytes() + self.subject.rule.len())
            + steps.sum::<usize>()
    }

    /// Takes on other steps. A channel that has been told is not told again.
    pub(super) fn plan(&mut self, mut steps: Vec<Step>) {
        for step in &mut steps {
            let same = self.steps.iter().filter(|old| old.channel == step.channel);
            step.told = same.filter(|old| old.after_seconds >= step.after_seconds).find_map(|old| old.told);
        }
        self.steps = steps;
    }

    /// Goes on from the same group's alarm, which has cleared and is still listed.
    pub(super) fn follow(&mut self, earlier: Alarm) {
        let longest = self.steps.iter().map(|step| i64::from(step.after_seconds) * SECOND).max();
        // A leak that comes and goes must still be escalated.
        if earlier
            .cleared
            .as_ref()
            .zip(longest)
            .is_some_and(|(cleared, longest)| self.raised - cleared.time < longest)
        {
            self.raised = earlier.raised;
        }
        (self.id, self.shelved) = (earlier.id, earlier.shelved);
        // Those who were told before the shelving are still owed its end.
        if self.shelved.is_some() {
            let steps = std::mem::replace(&mut self.steps, earlier.steps);
            self.plan(steps);
        }
    }

    pub(super) fn notice(&self, kind: Kind, step: &Step) -> Notice {
        let summary = self.cleared.as_ref().unwrap_or(&self.subject.summary).clone();
        Notice {
            alarm: Some(self.id),
            text: step.text.clone(),
            ..Notice::new(kind, &self.subject.rule, self.subject.severity, summary)
        }
    }

    /// When a step next tells of the firing.
    fn due(&self, step: &Step) -> Option<i64> {
        let (from, seconds) = match step.told {
            _ if !step.tells_firing || self.state() != State::Unacknowledged => return None,
            None => (self.raised, step.after_seconds),
            Some(told) => (told, Some(step.repeat_seconds).filter(|seconds| *seconds > 0)?),
        };
        Some(from + i64::from(seconds) * SECOND)
    }

    /// Also where the clock has been set back, which would otherwise put an escalation off.
    pub(super) fn has_due(&self, now: i64) -> bool {
        let is_ahead = |step: &Step| step.told.unwrap_or(self.raised) > now;
        self.steps.iter().any(|step| self.due(step).is_some_and(|due| due <= now || is_ahead(step)))
    }

    /// Notes the steps that are due as done, and returns their positions.
    pub(super) fn take_due(&mut self, now: i64) -> Vec<(usize, Kind)> {
        self.raised = self.raised.min(now);
        self.steps.iter_mut().for_each(|step| step.told = step.told.map(|told| told.min(now)));
        let due: Vec<_> = (0..self.steps.len())
            .filter(|at| self.due(&self.steps[*at]).is_some_and(|due| due <= now))
            .collect();
        let tell = |at: usize| {
            let is_first = self.steps[at].told.replace(now).is_none() && self.steps[at].after_seconds == 0;
            (at, if is_first { Kind::Fired } else { Kind::Reminder })
        };
        due.into_iter().map(tell).collect()
    }
}
