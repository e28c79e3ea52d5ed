//! Each point's least, greatest, mean and increase, by quarter of an hour and by day. It is not public.
//!
//! Numbers are kept as their devices sent them, with one message for each point. That is read again for each query, so
//! later corrections and changes to the site apply to the past too. `docs/storage.md` has the format.
#![allow(missing_docs, reason = "it is hidden from the docs")]

mod answering;
mod codec;
mod folding;
mod series;

use std::collections::BTreeMap;

pub use answering::{Drawn, Point};
pub use folding::Folder;

use crate::query::{Micros, SECOND};

const QUARTER: Micros = 900 * SECOND;
/// Points are shared out among so many rows, by their topics, so that a row stays small.
pub const SHARDS: i64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// By shard: its points, and what the next fold goes on from.
    Points,
    /// These two by the start of a day in seconds since 1970, times [`SHARDS`], plus the shard.
    Days,
    Quarters,
}

impl Kind {
    pub fn name(self) -> &'static str {
        ["points", "days", "quarters"][self as usize]
    }
}

/// Where the rollups are stored.
pub trait Rows {
    fn get(&mut self, kind: Kind, item: i64) -> Option<Vec<u8>>;

    /// In order.
    fn items(&mut self, kind: Kind) -> Vec<i64>;
}

/// Stored rows, and later ones that are only in memory.
pub struct Overlay<'a, R> {
    pub stored: &'a mut R,
    pub changed: BTreeMap<(Kind, i64), Vec<u8>>,
}

impl<R: Rows> Rows for Overlay<'_, R> {
    fn get(&mut self, kind: Kind, item: i64) -> Option<Vec<u8>> {
        self.changed.get(&(kind, item)).cloned().or_else(|| self.stored.get(kind, item))
    }

    fn items(&mut self, kind: Kind) -> Vec<i64> {
        let mut all = self.stored.items(kind);
        all.extend(self.changed.keys().filter(|(own, _)| *own == kind).map(|(_, item)| item));
        tiny_sort::stable::sort(&mut all);
        all.dedup();
        all
    }
}

fn item_of(day: Micros, shard: usize) -> i64 {
    day / SECOND * SHARDS + shard as i64
}

/// The start of the day that a row is of.
pub fn day_of(item: i64) -> Micros {
    item.div_euclid(SHARDS).saturating_mul(SECOND)
}

/// A point's samples in some time.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Cell {
    count: u32,
    min: f64,
    max: f64,
    sum: f64,
    increase: f64,
    /// When the last was measured.
    last: Micros,
}

impl Cell {
    const EMPTY: Cell =
        Cell { count: 0, min: f64::INFINITY, max: f64::NEG_INFINITY, sum: 0.0, increase: 0.0, last: 0 };

    fn add(&mut self, other: Cell) {
        *self = Cell {
            count: self.count.saturating_add(other.count),
            min: self.min.min(other.min),
            max: self.max.max(other.max),
            sum: self.sum + other.sum,
            increase: self.increase + other.increase,
            last: self.last.max(other.last),
        };
    }

    fn mean(self) -> f64 {
        self.sum / f64::from(self.count)
    }
}
