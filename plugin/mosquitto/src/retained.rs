//! A copy of the retained messages, since a plugin cannot read Mosquitto's.

use std::collections::BTreeMap;

use crate::input::{Arrival, Incoming};

const MAX_BYTES: usize = 32 << 20;
const KEEPING_BYTES: usize = 200;

pub struct Kept {
    pub payload: Vec<u8>,
    pub qos: u8,
    pub client: String,
    pub arrived: Arrival,
}

#[derive(Default)]
pub struct Retained {
    pub by_topic: BTreeMap<String, Kept>,
    bytes: usize,
}

impl Retained {
    /// Returns false if there is no room. The old message is then gone too, since it is no longer true.
    pub fn set(&mut self, client: &str, message: Incoming<'_>, arrived: Arrival) -> bool {
        let weight =
            |kept: &Kept| KEEPING_BYTES + message.topic.len() + kept.client.len() + kept.payload.len();
        self.bytes -= self.by_topic.remove(message.topic).as_ref().map_or(0, weight);
        let kept = Kept { payload: message.payload.into(), qos: message.qos, client: client.into(), arrived };
        if kept.payload.is_empty() || self.bytes + weight(&kept) > MAX_BYTES {
            return kept.payload.is_empty();
        }
        self.bytes += weight(&kept);
        self.by_topic.insert(message.topic.into(), kept);
        true
    }
}
