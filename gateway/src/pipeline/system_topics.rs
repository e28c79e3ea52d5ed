//! The metrics as retained messages under `$SYS`, and the recent rates.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::metrics::Metric;
use crate::mqtt::{Message, QoS};

const RATE_SECONDS: usize = 300;

#[derive(Default)]
pub struct SystemTopics {
    published: HashMap<String, u64>,
    /// The messages received and delivered, as of each of the last seconds.
    totals: VecDeque<[u64; 2]>,
    pub history_bytes: u64,
}

impl SystemTopics {
    pub fn note_totals(&mut self, totals: [u64; 2]) {
        self.totals.push_back(totals);
        self.totals.drain(..self.totals.len().saturating_sub(RATE_SECONDS + 1));
    }

    /// The messages received and delivered in each of the last seconds.
    pub fn rates(&self) -> [Vec<u64>; 2] {
        [0, 1].map(|at| {
            self.totals.iter().zip(self.totals.iter().skip(1)).map(|(a, b)| b[at] - a[at]).collect()
        })
    }

    /// A message for each metric that has changed since the last call, and an empty one for each that is gone.
    pub fn changes(&mut self, metrics: &[Metric]) -> Vec<Message> {
        let current = metrics.iter().map(|metric| (metric.topic(), metric.value())).collect();
        let earlier = std::mem::replace(&mut self.published, current);
        let changed = self.published.iter().filter(|(topic, value)| earlier.get(*topic) != Some(value));
        let gone = earlier.keys().filter(|topic| !self.published.contains_key(*topic));
        changed
            .map(|(topic, value)| (topic, value.to_string()))
            .chain(gone.map(|topic| (topic, String::new())))
            .map(|(topic, text)| Message {
                retain: true,
                ..Message::new(topic.as_str(), text, QoS::AtMostOnce)
            })
            .collect()
    }
}
