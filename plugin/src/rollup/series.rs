//! The points of one shard. It is a stored format, through serde: a field may be added, with a default, and no more.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::codec::{pack, unpack};
use super::{Kind, Rows, SHARDS};
use crate::query::Micros;
use crate::situation::{Counter, Record};

#[derive(Default, Serialize, Deserialize)]
pub struct Shard {
    /// The last of the history's batches that has been folded into it.
    pub through: i64,
    pub series: BTreeMap<u64, Series>,
    /// By the kind of their parts.
    pub exemplars: BTreeMap<u64, Exemplar>,
}

/// A message that says what its points are.
#[derive(Serialize, Deserialize)]
pub struct Exemplar {
    pub record: Arc<Record>,
    /// How many of its readings were usable. One with fewer does not take its place.
    pub usable: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Series {
    pub exemplar: u64,
    /// Its reading's id among the message's.
    pub point: u64,
    /// When its first and its last sample were measured.
    pub first: Micros,
    pub last: Micros,
    /// The time that its last sample stated, and that sample.
    pub stated: Option<(Micros, f64)>,
    /// With the total that has been put into cells.
    pub counter: Option<(Counter, f64)>,
    /// The batches up to here were folded into it before this fold began.
    #[serde(skip)]
    pub through: i64,
}

impl Shard {
    /// One that is missing or damaged starts afresh.
    pub fn load_all(rows: &mut dyn Rows) -> Vec<Shard> {
        let mut load = |item| ciborium::from_reader(&unpack(&rows.get(Kind::Points, item)?)?[..]).ok();
        let mut all: Vec<Shard> = (0..SHARDS).map(|item| load(item).unwrap_or_default()).collect();
        for shard in &mut all {
            shard.series.values_mut().for_each(|series| series.through = shard.through);
        }
        all
    }

    pub fn to_row(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        ciborium::into_writer(self, &mut bytes).expect("memory takes any bytes");
        pack(&bytes)
    }

    pub fn drop_unused_exemplars(&mut self) {
        let used: std::collections::BTreeSet<_> =
            self.series.values().map(|series| series.exemplar).collect();
        self.exemplars.retain(|kind, _| used.contains(kind));
    }
}
