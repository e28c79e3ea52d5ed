//! Stores the messages that taught the engine what others mean, since many are never sent again.

use bytes::Bytes;
use bytestring::ByteString;
use foldhash::HashMap;
use tildemq_plugin::{DiscoveryUpdate, Engine};

use crate::access::announcing;
use crate::mqtt::{Message, Outcome};
use crate::report::{Loss, Report};
use crate::router::{Observer, Routed};
use crate::store::records::Announcement;
use crate::store::{Contents, Key, Store, Table};

const ROW_BYTES: usize = 200;

pub struct Announcements {
    store: Store,
    report: Report,
    weights: HashMap<ByteString, usize>,
    bytes: usize,
    pub most_bytes: usize,
    next_order: u64,
}

impl Announcements {
    pub fn new(store: Store, report: Report) -> Announcements {
        Announcements { store, report, weights: HashMap::default(), bytes: 0, most_bytes: 0, next_order: 0 }
    }

    /// Teaches an engine the stored ones.
    pub fn restore(&mut self, contents: &mut Contents, engine: &mut Engine, has_access_rules: bool) {
        let mut stored =
            self.report.take_records::<Announcement>(&self.store, contents, Table::Announcements);
        tiny_sort::stable::sort_by_key(&mut stored, |(_, announcement)| announcement.order);
        for (Key { owner: topic, .. }, announcement) in stored {
            announcing::restore(engine, &topic, &announcement, has_access_rules);
            self.count(&topic, &announcement);
        }
    }

    fn count(&mut self, topic: &ByteString, announcement: &Announcement) {
        let weight = weight(topic, announcement);
        self.weights.insert(topic.clone(), weight);
        self.bytes += weight;
        self.next_order = self.next_order.max(announcement.order + 1);
    }

    fn remove(&mut self, topic: &ByteString) {
        if let Some(weight) = self.weights.remove(topic) {
            self.bytes -= weight;
            self.store.delete(Key::only(Table::Announcements, topic));
        }
    }

    fn insert(&mut self, topic: &ByteString, payload: Bytes, routed: &Routed<'_>) {
        if !self.store.is_durable() {
            return;
        }
        let announcement =
            Announcement { payload, order: self.next_order, forbidden: Some(routed.forbidden.clone()) };
        if self.bytes + weight(topic, &announcement) > self.most_bytes {
            return self.report.lost(Loss::AnnouncementsFull, topic);
        }
        self.count(topic, &announcement);
        self.store.insert(Key::only(Table::Announcements, topic), &announcement);
    }
}

impl Observer for Announcements {
    fn on_message(&mut self, routed: &Routed<'_>, outcome: &mut Outcome) {
        let Some(update) = routed.event.discovery_update() else { return };
        let Message { topic, .. } = routed.message;
        outcome.must_store = true;
        self.remove(topic);
        if let DiscoveryUpdate::Store(kept) = update {
            self.insert(topic, Bytes::copy_from_slice(kept), routed);
        }
    }
}

fn weight(topic: &str, Announcement { payload, forbidden, .. }: &Announcement) -> usize {
    ROW_BYTES + topic.len() + payload.len() + forbidden.iter().flatten().map(String::len).sum::<usize>()
}
