//! The last retained message of each topic.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Weak};
use std::time::{Instant, SystemTime};

use bytestring::ByteString;
use tildemq_plugin::topic_matches;

use super::backlog::Total;
use super::ids::ClientId;
use super::message::Message;
use super::queued::Cause;
use crate::delivery::original_topic;
use crate::input::{Input, OWN_CLIENT};
use crate::store::records::{self, WallTime};
use crate::store::{Key, Store, Table};

#[derive(Clone)]
pub struct Retained {
    pub message: Arc<Message>,
    /// The publisher's own tags and id, and the time of arrival: a query sees the message as it first came.
    pub themes: Vec<String>,
    pub client: ClientId,
    pub arrived: SystemTime,
    /// `None` if it is from before the start.
    pub received: Option<Instant>,
    pub provenance: Provenance,
    /// False while it waits for the router. A query that begins meanwhile gets it live.
    pub is_routed: bool,
}

/// What the router finds out about a message. See [`Input`].
#[derive(Clone, Default, PartialEq)]
pub struct Provenance {
    pub original_topic: Option<String>,
    pub has_source_apart: bool,
}

impl Retained {
    pub fn input(&self) -> Input<'_> {
        Input {
            topic: &self.message.topic,
            payload: &self.message.payload,
            themes: &self.themes,
            client: &self.client,
            retain: true,
            arrival: self.arrived,
            original_topic: self.provenance.original_topic.as_deref(),
            has_source_apart: self.provenance.has_source_apart,
        }
    }

    /// The broker's metrics take nothing of the limit, and are not stored.
    fn weight(&self) -> usize {
        if self.message.topic.starts_with("$SYS/tildemq/") {
            return 0;
        }
        let themes: usize = self.themes.iter().map(|theme| theme.len() + 2 * size_of::<String>()).sum();
        let original_topic = self.provenance.original_topic.as_ref().map_or(0, String::len);
        self.message.weight() + themes + self.client.len() + original_topic
    }

    /// Whether the store would only be told a later time of arrival.
    fn repeats(&self, earlier: &Retained) -> bool {
        let (new, old) = (&self.message, &earlier.message);
        (&new.payload, new.qos, &*new.properties, new.expires, &self.themes)
            == (&old.payload, old.qos, &*old.properties, old.expires, &earlier.themes)
    }

    fn record(&self) -> records::Retained {
        records::Retained {
            message: self.message.record(),
            themes: self.themes.clone(),
            client: self.client.to_string(),
            arrived: WallTime::of(self.arrived),
            original_topic: self.provenance.original_topic.clone(),
            has_source_apart: self.provenance.has_source_apart,
        }
    }
}

struct Entry {
    retained: Arc<Retained>,
    /// A replay may hold its message, without counting its weight.
    is_lent: bool,
}

pub struct RetainedStore {
    store: Store,
    by_topic: BTreeMap<ByteString, Entry>,
    bytes: usize,
    /// Nothing expires before this.
    next_expiry: Option<Instant>,
    /// Lent messages that are retained no longer, with their weights, which count among the backlogs until they are freed.
    outstanding: Vec<(Weak<Message>, usize)>,
    backlogs: Total,
}

impl RetainedStore {
    pub fn new(store: Store, backlogs: Total) -> RetainedStore {
        RetainedStore {
            store,
            by_topic: BTreeMap::new(),
            bytes: 0,
            next_expiry: None,
            outstanding: Vec::new(),
            backlogs,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn payload(&self, topic: &str) -> Option<&[u8]> {
        self.by_topic.get(topic).map(|entry| &entry.retained.message.payload[..])
    }

    pub fn restore(&mut self, record: records::Retained, now: Instant) {
        let message = Arc::new(Message::from_record(record.message, now));
        // The first release did not mark a rule's deliveries.
        let stated = original_topic(&message.payload).filter(|_| record.client == OWN_CLIENT);
        let original_topic = record.original_topic.or(stated.map(String::from));
        self.add(Retained {
            provenance: Provenance { original_topic, has_source_apart: record.has_source_apart },
            received: None,
            is_routed: true,
            message,
            themes: record.themes,
            client: record.client.into(),
            arrived: record.arrived.time(),
        });
    }

    fn add(&mut self, retained: Retained) {
        self.bytes += retained.weight();
        self.next_expiry = self.next_expiry.into_iter().chain(retained.message.expires).min();
        self.by_topic
            .insert(retained.message.topic.clone(), Entry { retained: retained.into(), is_lent: false });
    }

    /// Returns whether this very message is retained, so that a replay need not count its weight.
    pub fn lend(&mut self, message: &Arc<Message>) -> bool {
        let entry = self.by_topic.get_mut(&message.topic);
        let Some(entry) = entry.filter(|entry| Arc::ptr_eq(&entry.retained.message, message)) else {
            return false;
        };
        entry.is_lent = true;
        true
    }

    /// Of an entry that has been removed.
    fn retire(&mut self, Entry { retained, is_lent }: Entry) -> Arc<Retained> {
        self.bytes -= retained.weight();
        if is_lent && Arc::strong_count(&retained.message) > 1 {
            let weight = retained.message.weight();
            self.backlogs.add(Cause::Subscribe, weight);
            self.outstanding.push((Arc::downgrade(&retained.message), weight));
        }
        retained
    }

    /// Replaces the topic's message. An empty payload clears it.
    ///
    /// Returns false if there is no room. The old message is then gone too, since it is no longer true.
    pub fn set(&mut self, mut new: Retained, most_bytes: usize) -> bool {
        let topic = &new.message.topic;
        let (key, old) = (Key::only(Table::Retained, topic), self.by_topic.remove(topic));
        let old = old.map(|entry| self.retire(entry));
        // It is most likely the same again, and then the row need not be written twice.
        if let Some(old) = old.as_ref().filter(|old| old.client == new.client) {
            new.provenance = old.provenance.clone();
        }
        let (weight, old_weight) = (new.weight(), old.as_deref().map_or(0, Retained::weight));
        // The last 16th is kept for topics that are known, whose values vary in length.
        let room = if old.is_some() { most_bytes } else { most_bytes - most_bytes / 16 };
        let is_cleared = new.message.payload.is_empty();
        if is_cleared || weight > old_weight && self.bytes + weight > room {
            if old_weight > 0 {
                self.store.delete(key);
            }
            return is_cleared;
        }
        match old {
            _ if weight == 0 || !self.store.is_durable() => {}
            Some(old) if new.repeats(&old) && new.provenance == old.provenance => {}
            Some(_) => self.store.update(key, &new.record()),
            None => self.store.insert(key, &new.record()),
        }
        self.add(new);
        true
    }

    /// Notes what the router has found, unless a later message has taken this one's place.
    pub fn mark_routed(&mut self, message: &Arc<Message>, provenance: Provenance) {
        let kept = self.by_topic.get_mut(&message.topic).map(|entry| &mut entry.retained);
        let kept = kept.filter(|kept| Arc::ptr_eq(&kept.message, message));
        let Some(kept) = kept.map(Arc::make_mut) else { return };
        kept.is_routed = true;
        if kept.provenance != provenance {
            self.bytes -= kept.weight();
            kept.provenance = provenance;
            self.bytes += kept.weight();
            if kept.weight() > 0 {
                self.store.update(Key::only(Table::Retained, &message.topic), &kept.record());
            }
        }
    }

    /// Those whose topics begin as the filter does, in the order of their topics.
    pub fn candidates<'a>(&'a self, filter: &'a str) -> impl Iterator<Item = &'a Arc<Retained>> {
        // Without its slash, since `a/#` also matches `a`.
        let stem = filter.find(['+', '#']).map_or(filter, |wildcard| &filter[..wildcard.saturating_sub(1)]);
        let end = if stem.len() == filter.len() { Bound::Included(stem) } else { Bound::Unbounded };
        self.by_topic
            .range::<str, _>((Bound::Included(stem), end))
            .take_while(move |(topic, _)| topic.starts_with(stem))
            .map(|(_, entry)| &entry.retained)
    }

    /// The live messages whose topics match, in that order.
    pub fn matching<'a>(&'a self, filter: &'a str, now: Instant) -> impl Iterator<Item = &'a Arc<Retained>> {
        self.candidates(filter)
            .filter(move |kept| topic_matches(filter, &kept.message.topic) && !kept.message.has_expired(now))
    }

    pub fn drop_expired(&mut self, now: Instant) {
        if self.next_expiry.is_some_and(|expiry| expiry <= now) {
            let expired = self.by_topic.extract_if(.., |_, entry| entry.retained.message.has_expired(now));
            for (topic, entry) in expired.collect::<Vec<_>>() {
                self.retire(entry);
                self.store.delete(Key::only(Table::Retained, &topic));
            }
            self.next_expiry =
                self.by_topic.values().filter_map(|entry| entry.retained.message.expires).min();
        }
        for (_, weight) in self.outstanding.extract_if(.., |(message, _)| message.strong_count() == 0) {
            self.backlogs.subtract(Cause::Subscribe, weight);
        }
        self.outstanding.shrink_to(2 * self.outstanding.len());
    }
}
