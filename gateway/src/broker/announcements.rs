//! Stores the messages that taught the engine what others mean, since many are never sent again.

use std::collections::BTreeSet;

use bytes::Bytes;
use bytestring::ByteString;
use rmqtt::types::HashMap;

use crate::store::records::Announcement;
use crate::store::{Key, Store, Table};

const MOST_BYTES: usize = 32 << 20;
const ROW_BYTES: usize = 200;

pub struct Announcements {
    store: Store,
    weights: HashMap<ByteString, usize>,
    bytes: usize,
    next_order: u64,
}

impl Announcements {
    pub fn new(store: Store) -> Announcements {
        Announcements { store, weights: HashMap::default(), bytes: 0, next_order: 0 }
    }

    /// Takes on a row of the store.
    pub fn restore(&mut self, topic: &ByteString, announcement: &Announcement) {
        let weight = weight(topic, announcement);
        self.weights.insert(topic.clone(), weight);
        self.bytes += weight;
        self.next_order = self.next_order.max(announcement.order + 1);
    }

    /// An empty payload withdraws the topic's announcement. Returns false if there is no room for it.
    pub fn keep(&mut self, topic: &ByteString, payload: Bytes, forbidden: BTreeSet<String>) -> bool {
        let (key, earlier) = (Key::only(Table::Announcements, topic), self.weights.remove(topic));
        self.bytes -= earlier.unwrap_or(0);
        earlier.inspect(|_| self.store.delete(key.clone()));
        let announcement = Announcement { payload, order: self.next_order, forbidden: Some(forbidden) };
        if announcement.payload.is_empty() || !self.store.is_durable() {
            return true;
        } else if self.bytes + weight(topic, &announcement) > MOST_BYTES {
            return false;
        }
        self.restore(topic, &announcement);
        self.store.insert(key, &announcement);
        true
    }
}

fn weight(topic: &str, Announcement { payload, forbidden, .. }: &Announcement) -> usize {
    ROW_BYTES + topic.len() + payload.len() + forbidden.iter().flatten().map(String::len).sum::<usize>()
}
