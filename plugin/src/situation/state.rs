//! Whether one condition holds for a group, whose devices may disagree (Baumgartner et al., section 3).

use serde::{Deserialize, Serialize};

use super::output::{Clock, Observation};
use super::record::{Contribution, When};
use crate::device::Cause;
use crate::query::{Micros, Trust};

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    /// By device.
    holders: Vec<Holder>,
    newest: When,
    /// Until then, only the trusted source is heard.
    pub trusted_until: Option<Micros>,
}

/// A device for which it holds: the message with which it began to, and the latest since.
#[derive(Serialize, Deserialize)]
struct Holder {
    first: Contribution,
    latest: Option<Contribution>,
    /// For `offline`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cause: Option<Cause>,
}

/// Whether `trust=` names a source or its device, or a level of either.
pub fn is_trusted(trust: &Trust, names: [&str; 2]) -> bool {
    let Trust::Source(trusted) = trust else { return false };
    names
        .iter()
        .flat_map(|name| name.split('/').chain([*name]))
        .any(|part| part.eq_ignore_ascii_case(trusted))
}

impl State {
    pub fn holds(&self) -> bool {
        !self.holders.is_empty()
    }

    pub fn has(&self, device: &str) -> bool {
        self.find(device).is_ok()
    }

    pub fn len(&self) -> usize {
        self.holders.len()
    }

    pub fn contributions(&self) -> impl Iterator<Item = &Contribution> {
        self.holders.iter().flat_map(|holder| [Some(&holder.first), holder.latest.as_ref()]).flatten()
    }

    pub fn contributions_mut(&mut self) -> impl Iterator<Item = &mut Contribution> {
        self.holders.iter_mut().flat_map(|holder| [Some(&mut holder.first), holder.latest.as_mut()]).flatten()
    }

    /// Each device's latest.
    pub fn latest(&self) -> impl Iterator<Item = &Contribution> {
        self.holders.iter().map(|holder| holder.latest.as_ref().unwrap_or(&holder.first))
    }

    /// Of the device that is surest.
    pub fn score(&self) -> f32 {
        self.latest().map(|latest| latest.score).fold(0.0, f32::max)
    }

    pub fn observe(&mut self, seen: &Observation<'_>, side: usize, trust: &Trust, clock: Clock) {
        let Some((holds, _)) = seen.sides[side] else { return };
        // A device's own points have been put in order already.
        let is_outdated = self.holds() && !self.has(seen.device) && seen.when.is_surely_before(self.newest);
        match trust {
            Trust::Any => {}
            _ if is_trusted(trust, [seen.source, seen.device]) => {
                self.trusted_until = Some(clock.now + clock.stale)
            }
            _ if self.trusted_until.is_some() && !self.has(seen.device) || is_outdated => return,
            _ => {}
        }
        self.newest = seen.when;
        self.holders.retain(|holder| *trust == Trust::Any || *holder.first.record.device == *seen.device);
        match (self.find(seen.device), holds) {
            (Ok(at), true) => self.holders[at].latest = Some(seen.contribution(side)),
            (Ok(at), false) => drop(self.holders.remove(at)),
            (Err(at), true) => {
                self.insert(at, Holder { first: seen.contribution(side), latest: None, cause: None })
            }
            (Err(_), false) => {}
        }
    }

    /// For a condition that holds of a group as a whole, or does not.
    pub fn set(&mut self, contribution: Option<Contribution>) {
        match (self.holders.first_mut(), contribution) {
            (Some(holder), Some(latest)) => holder.latest = Some(latest),
            (None, Some(first)) => self.insert(0, Holder { first, latest: None, cause: None }),
            (_, None) => self.holders.clear(),
        }
    }

    fn insert(&mut self, at: usize, holder: Holder) {
        self.holders.reserve_exact(1);
        self.holders.insert(at, holder);
    }

    /// Cites other messages for a device, if it holds for that and its points no longer refer to those that are cited.
    pub fn cite(&mut self, device: &str, latest: impl FnOnce() -> Contribution) {
        let Ok(at) = self.find(device) else { return };
        let (holder, latest) = (&mut self.holders[at], latest());
        let cited = holder.latest.as_ref().unwrap_or(&holder.first);
        if (&cited.record.topic, cited.record.when) != (&latest.record.topic, latest.record.when) {
            *holder = Holder { first: latest, latest: None, cause: None };
        }
    }

    /// `last` is the device's last message.
    pub fn go_offline(&mut self, last: Contribution, will: Option<Contribution>, cause: Cause) {
        match self.find(&last.record.device) {
            Ok(at) => {
                _ = self.holders[at]
                    .cause
                    .as_mut()
                    .filter(|own| cause.overrules(**own))
                    .map(|own| *own = cause)
            }
            Err(at) => self.insert(at, Holder { first: last, latest: will, cause: Some(cause) }),
        }
    }

    pub fn come_online(&mut self, device: &str, cause: Cause) {
        if self.find(device).is_ok_and(|at| self.holders[at].cause.is_none_or(|own| cause.overrules(own))) {
            self.forget(device);
        }
    }

    pub fn forget(&mut self, device: &str) {
        if let Ok(at) = self.find(device) {
            self.holders.remove(at);
        }
    }

    /// Takes on another's holders, and sorts all by their devices, which may have changed.
    pub fn merge(&mut self, other: &mut State) {
        self.holders.append(&mut other.holders);
        for holder in &mut self.holders {
            let is_another = |latest: &mut Contribution| {
                !latest.is_from_hub && latest.record.device != holder.first.record.device
            };
            if let Some(latest) = holder.latest.take_if(is_another) {
                holder.first = latest;
            }
        }
        tiny_sort::stable::sort_by(&mut self.holders, |a, b| {
            a.first.record.device.cmp(&b.first.record.device)
        });
        self.holders.dedup_by(|a, b| a.first.record.device == b.first.record.device);
    }

    pub fn tick(&mut self, now: Micros) {
        self.trusted_until.take_if(|until| *until <= now);
    }

    fn find(&self, device: &str) -> Result<usize, usize> {
        self.holders.binary_search_by(|holder| (*holder.first.record.device).cmp(device))
    }
}
