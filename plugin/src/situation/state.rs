//! Whether one condition holds for a group, whose sources may disagree (Baumgartner et al., section 3).

use serde::{Deserialize, Serialize};

use super::answers::Answers;
use super::group::{Clock, Observation};
use super::record::{Contribution, When};
use crate::query::{Micros, Trust};

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    /// By source.
    holders: Vec<Holder>,
    newest: When,
    /// Until then, only the trusted source is heard.
    pub trusted_until: Option<Micros>,
}

/// A source for which it holds: the message with which it began to, and the latest since.
#[derive(Serialize, Deserialize)]
struct Holder {
    first: Contribution,
    latest: Option<Contribution>,
    /// Only where the condition has alternatives.
    #[serde(default, skip_serializing_if = "Answers::is_empty")]
    answers: Answers,
}

/// Whether `trust=` names a source, or a level of it.
pub fn is_trusted(trust: &Trust, source: &str) -> bool {
    let Trust::Source(name) = trust else { return false };
    [source].into_iter().chain(source.split('/')).any(|part| part.eq_ignore_ascii_case(name))
}

impl State {
    pub fn holds(&self) -> bool {
        !self.holders.is_empty()
    }

    pub fn len(&self) -> usize {
        self.holders.len()
    }

    pub fn contributions(&self) -> impl Iterator<Item = &Contribution> {
        self.holders.iter().flat_map(|holder| [Some(&holder.first), holder.latest.as_ref()]).flatten()
    }

    /// Of the source that is surest.
    pub fn score(&self) -> f32 {
        self.holders
            .iter()
            .map(|holder| holder.latest.as_ref().unwrap_or(&holder.first).score)
            .fold(0.0, f32::max)
    }

    pub fn observe(&mut self, seen: &Observation<'_>, side: usize, trust: &Trust, clock: Clock) {
        let Some((holds, _)) = seen.sides[side] else { return };
        match trust {
            Trust::Any => {}
            _ if is_trusted(trust, seen.source) => self.trusted_until = Some(clock.now + clock.stale),
            _ if self.trusted_until.is_some() || self.holds() && seen.when.is_surely_before(self.newest) => {
                return;
            }
            _ => {}
        }
        self.newest = seen.when;
        self.holders.retain(|holder| *trust == Trust::Any || *holder.first.record.source == *seen.source);
        match (self.find(seen.source), holds) {
            (Ok(at), true) => {
                let holder = &mut self.holders[at];
                holder.latest = Some(seen.contribution(side));
                holder.answers = holder.answers.updated_by(seen.answers[side]);
            }
            (Ok(at), false) => drop(self.holders.remove(at)),
            (Err(at), true) => {
                self.holders.reserve_exact(1);
                self.holders.insert(
                    at,
                    Holder { first: seen.contribution(side), latest: None, answers: seen.answers[side] },
                );
            }
            (Err(_), false) => {}
        }
    }

    pub fn answers(&mut self, source: &str) -> Option<&mut Answers> {
        let at = self.find(source).ok()?;
        Some(&mut self.holders[at].answers)
    }

    pub fn forget(&mut self, source: &str) {
        if let Ok(at) = self.find(source) {
            self.holders.remove(at);
        }
    }

    pub fn tick(&mut self, now: Micros) {
        self.trusted_until.take_if(|until| *until <= now);
    }

    fn find(&self, source: &str) -> Result<usize, usize> {
        self.holders.binary_search_by(|holder| (*holder.first.record.source).cmp(source))
    }
}
