//! Sums and extremes of a group's latest values, or of its samples in a window. Nothing is ever subtracted, so nothing drifts.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::record::Contribution;
use crate::number::Number;
use crate::query::{Aggregate, Function, Micros};

/// Samples within this part of a window share a slice, and leave it together.
const SLICES: Micros = 256;
const LISTED_SAMPLES: usize = 5;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Summary {
    pub count: u64,
    sum: f64,
    min: f64,
    max: f64,
    pub score: f32,
    /// When the earliest of them came.
    first: Micros,
}

impl Summary {
    pub const NONE: Summary = Summary {
        count: 0,
        sum: 0.0,
        min: f64::INFINITY,
        max: f64::NEG_INFINITY,
        score: 1.0,
        first: Micros::MAX,
    };

    pub fn of(value: f64, score: f32, time: Micros) -> Summary {
        Summary { count: 1, sum: value, min: value, max: value, score, first: time }
    }

    pub fn and(self, other: Summary) -> Summary {
        Summary {
            count: self.count + other.count,
            sum: self.sum + other.sum,
            min: self.min.min(other.min),
            max: self.max.max(other.max),
            score: self.score.min(other.score),
            first: self.first.min(other.first),
        }
    }

    /// With no samples, only the count has a value.
    pub fn value(self, aggregate: Aggregate) -> Option<f64> {
        let value = match aggregate.function {
            Function::Count => return Some(self.count as f64),
            Function::Sum | Function::Increase => self.sum,
            // That of the point which goes furthest the way that is asked for.
            Function::Change if aggregate.is_upward().unwrap_or(self.max >= -self.min) => self.max,
            Function::Change => self.min,
            Function::Avg => self.sum / self.count as f64,
            Function::Min => self.min,
            Function::Max => self.max,
        };
        (self.count > 0 && value.is_finite()).then(|| Number::computed(value).as_f64())
    }

    pub fn satisfies(self, aggregate: Aggregate, is_active: bool) -> bool {
        aggregate.holds(self.value(aggregate), is_active)
    }
}

/// Each device's latest samples, under a tree of their summaries.
#[derive(Default, Serialize, Deserialize)]
pub struct Latest {
    slots: BTreeMap<Arc<str>, usize>,
    #[serde(rename = "witnesses")]
    contributions: Vec<Contribution>,
    /// The root is at 1, and the second half holds the samples.
    tree: Vec<Summary>,
}

impl Latest {
    pub fn total(&self) -> Summary {
        self.tree.get(1).copied().unwrap_or(Summary::NONE)
    }

    pub fn contributions(&self) -> &[Contribution] {
        &self.contributions
    }

    pub fn set(&mut self, sample: Summary, contribution: Contribution) {
        let slot = *self.slots.entry(contribution.record.device.clone()).or_insert(self.contributions.len());
        if slot == self.tree.len() / 2 {
            let leaves = self.tree.split_off(slot);
            self.tree = vec![Summary::NONE; 2 * (2 * slot).max(1)];
            leaves.into_iter().enumerate().for_each(|(slot, leaf)| self.put(slot, leaf));
        }
        match self.contributions.get_mut(slot) {
            Some(earlier) => *earlier = contribution,
            None => self.contributions.push(contribution),
        }
        self.put(slot, sample);
    }

    pub fn forget(&mut self, device: &str) {
        let Some(slot) = self.slots.remove(device) else { return };
        self.contributions.swap_remove(slot);
        let last = self.contributions.len();
        self.put(slot, self.tree[self.tree.len() / 2 + last]);
        self.put(last, Summary::NONE);
        self.slots.extend(self.contributions.get(slot).map(|moved| (moved.record.device.clone(), slot)));
    }

    /// A device with a sample from before a time.
    pub fn reported_before(&self, time: Micros) -> Option<Arc<str>> {
        let mut node = Some(1).filter(|_| self.total().first < time)?;
        while node < self.tree.len() / 2 {
            node = 2 * node + usize::from(self.tree[2 * node].first >= time);
        }
        Some(self.contributions[node - self.tree.len() / 2].record.device.clone())
    }

    fn leaves(&self) -> impl Iterator<Item = (&Contribution, &Summary)> {
        self.contributions.iter().zip(&self.tree[self.tree.len() / 2..])
    }

    /// Each with the time of its oldest sample.
    pub fn with_times(&self) -> impl Iterator<Item = (&Contribution, Micros)> {
        self.leaves().map(|(contribution, summary)| (contribution, summary.first))
    }

    /// Follow it with [`Self::merge`].
    pub fn contributions_mut(&mut self) -> impl Iterator<Item = &mut Contribution> {
        self.contributions.iter_mut()
    }

    /// Takes on another's samples, and files all under their devices, which may have changed.
    pub fn merge(&mut self, other: &Latest) {
        let earlier = std::mem::take(self);
        earlier
            .leaves()
            .chain(other.leaves())
            .for_each(|(contribution, summary)| self.set(*summary, contribution.clone()));
    }

    pub fn oldest(&self) -> Option<Micros> {
        Some(self.total()).filter(|total| total.count > 0).map(|total| total.first)
    }

    fn put(&mut self, slot: usize, sample: Summary) {
        let mut node = self.tree.len() / 2 + slot;
        self.tree[node] = sample;
        while node > 1 {
            node /= 2;
            self.tree[node] = self.tree[2 * node].and(self.tree[2 * node + 1]);
        }
    }
}

/// A queue of two stacks, so that a sample costs the same however long the window is.
#[derive(Default, Serialize, Deserialize)]
pub struct Window {
    /// The oldest slice is last. Each has the time of its last sample, and the summary of it and all before it here.
    leaving: Vec<(Micros, Summary)>,
    /// The newest is last. Each has its own summary.
    arriving: Vec<(Micros, Summary)>,
    arrived: Option<Summary>,
    #[serde(rename = "witnesses")]
    contributions: VecDeque<Contribution>,
}

impl Window {
    pub fn total(&self) -> Summary {
        self.leaving.last().map_or(Summary::NONE, |(_, all)| *all).and(self.arrived.unwrap_or(Summary::NONE))
    }

    /// The last few samples.
    pub fn contributions(&self) -> impl Iterator<Item = &Contribution> {
        self.contributions.iter().rev().take(self.total().count.try_into().unwrap_or(usize::MAX))
    }

    pub fn contributions_mut(&mut self) -> impl Iterator<Item = &mut Contribution> {
        self.contributions.iter_mut()
    }

    pub fn slices(&self) -> usize {
        self.leaving.len() + self.arriving.len()
    }

    /// Without room, the last slice grows.
    pub fn add(&mut self, sample: Summary, contribution: Contribution, length: Micros, has_room: bool) {
        match self
            .arriving
            .last_mut()
            .filter(|(_, slice)| sample.first - slice.first <= length / SLICES || !has_room)
        {
            Some((last, slice)) => (*last, *slice) = (sample.first, slice.and(sample)),
            None => self.arriving.push((sample.first, sample)),
        }
        self.arrived = Some(self.arrived.unwrap_or(Summary::NONE).and(sample));
        if self.contributions.len() == LISTED_SAMPLES {
            self.contributions.pop_front();
        }
        self.contributions.push_back(contribution);
    }

    pub fn expire(&mut self, before: Micros) {
        while self.oldest().is_some_and(|oldest| oldest < before) {
            if self.leaving.is_empty() {
                let mut all = Summary::NONE;
                for (last, slice) in std::mem::take(&mut self.arriving).into_iter().rev() {
                    all = all.and(slice);
                    self.leaving.push((last, all));
                }
                self.arrived = None;
            }
            self.leaving.pop();
        }
    }

    pub fn oldest(&self) -> Option<Micros> {
        self.leaving.last().or(self.arriving.first()).map(|(last, _)| *last)
    }
}
