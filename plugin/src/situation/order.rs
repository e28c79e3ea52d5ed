//! Each point's newest sample, by which a backlog and a repeat are told from news.

use std::cell::Cell;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use super::record::When;
use crate::cache::Cache;
use crate::decode::NodeId;
use crate::matcher::Evaluation;
use crate::query::{Micros, SECOND};
use crate::resolve::{Value, View};

/// Two clocks that both count as right may differ by this much.
const CLOCK_TOLERANCE: Micros = 2 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Freshness {
    New,
    /// The same value with the same time.
    Repeat,
    Older,
}

#[derive(Clone, Copy)]
struct Newest {
    when: When,
    /// A hash of its value and of the time that it stated, or 0 if it stated none.
    digest: u64,
}

pub struct PointOrder(Cache<u64, Cell<Newest>>);

impl PointOrder {
    pub fn new(bytes: usize) -> PointOrder {
        PointOrder(Cache::new(bytes))
    }

    pub fn inherit(&mut self, earlier: PointOrder) {
        self.0.inherit(earlier.0);
    }

    /// Judges each reading that a situation hears, and lists them by their nodes.
    pub fn admit_all(
        &mut self,
        evaluation: &Evaluation<'_>,
        when: When,
        stated: Option<Micros>,
        judged: &mut Vec<(NodeId, Freshness)>,
    ) {
        let message = evaluation.message();
        let device = FixedState::default().hash_one(message.whose.device);
        evaluation.for_heard_readings(|reading, value| {
            if let Err(at) = judged.binary_search_by_key(&reading.node, |(node, _)| *node) {
                // Another gateway sends the two views of one field as two values, of which neither repeats the other.
                let view = u64::from(reading.view == View::Written && message.shape.relay.is_some());
                let point = device ^ message.point(reading) ^ view;
                judged.insert(at, (reading.node, self.admit(point, value, when, stated)));
            }
        });
    }

    /// Notes a sample if it is new. `point` is a hash of its device and its point.
    fn admit(&mut self, point: u64, value: Value<'_>, when: When, stated: Option<Micros>) -> Freshness {
        let hasher = FixedState::default();
        let digest = stated.map_or(0, |stated| match value {
            Value::Number(number) => hasher.hash_one((stated, number.as_f64().to_bits())),
            Value::Truth(truth) => hasher.hash_one((stated, truth)),
            Value::Text(text) => hasher.hash_one((stated, text)),
            Value::Suspect(_) | Value::Null => 0,
        });
        let Some(known) = self.0.get(&point) else {
            self.0.insert(point, Newest { when, digest }.into(), 0);
            return Freshness::New;
        };
        let newest = known.get();
        let is_clear = when.shares_clock_with(newest.when) || newest.when.since(when) > CLOCK_TOLERANCE;
        if digest != 0 && digest == newest.digest {
            return Freshness::Repeat;
        } else if stated.is_some() && is_clear && when.is_surely_before(newest.when) {
            return Freshness::Older;
        }
        known.set(Newest { when, digest });
        Freshness::New
    }
}
