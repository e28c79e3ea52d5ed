//! The last retained message of each topic.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytestring::ByteString;
use tildemq_plugin::topic_matches;

use super::message::Message;
use crate::delivery::original_topic;
use crate::devices::OWN_CLIENT;
use crate::input::Input;
use crate::store::records::WallTime;
use crate::store::{Key, Store, Table, records};

#[derive(Clone)]
pub struct Retained {
    pub message: Arc<Message>,
    /// The publisher's own tags and id, and the time of arrival: a query sees the message as it first came.
    pub themes: Vec<String>,
    pub client: String,
    pub arrived: SystemTime,
    /// By the steady clock. `None` if it is from before the start.
    pub received: Option<Duration>,
    /// See [`Input`] for these two.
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
            original_topic: self.original_topic.as_deref(),
            has_source_apart: self.has_source_apart,
        }
    }

    /// The broker's figures take nothing of the limit, and are not stored.
    fn weight(&self) -> usize {
        let themes: usize = self.themes.iter().map(|theme| theme.len() + 2 * size_of::<String>()).sum();
        if self.message.topic.starts_with("$SYS/tildemq/") {
            0
        } else {
            self.message.weight()
                + themes
                + self.client.len()
                + self.original_topic.as_ref().map_or(0, String::len)
        }
    }

    /// Whether the store would only be told a later time of arrival.
    fn repeats(&self, earlier: &Retained) -> bool {
        let (new, old) = (&self.message, &earlier.message);
        (&new.payload, new.qos, &new.properties, new.expires, &self.themes, self.has_source_apart)
            == (
                &old.payload,
                old.qos,
                &old.properties,
                old.expires,
                &earlier.themes,
                earlier.has_source_apart,
            )
    }
}

pub struct RetainedStore {
    store: Store,
    by_topic: BTreeMap<ByteString, Retained>,
    bytes: usize,
    /// Nothing expires before this.
    next_expiry: Option<Instant>,
}

impl RetainedStore {
    pub fn new(store: Store) -> RetainedStore {
        RetainedStore { store, by_topic: BTreeMap::new(), bytes: 0, next_expiry: None }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn has(&self, topic: &str) -> bool {
        self.by_topic.contains_key(topic)
    }

    /// Takes on a row of the store.
    pub fn restore(&mut self, record: records::Retained) {
        let message = Arc::new(Message::from_record(record.message));
        // The first release did not mark a rule's deliveries.
        let stated = original_topic(&message.payload).filter(|_| record.client == OWN_CLIENT);
        self.add(Retained {
            original_topic: record.original_topic.or(stated.map(String::from)),
            has_source_apart: record.has_source_apart,
            received: None,
            message,
            themes: record.themes,
            client: record.client,
            arrived: record.arrived.time(),
        });
    }

    fn add(&mut self, retained: Retained) {
        self.bytes += retained.weight();
        self.next_expiry = self.next_expiry.into_iter().chain(retained.message.expires).min();
        self.by_topic.insert(retained.message.topic.clone(), retained);
    }

    /// Replaces the topic's message. An empty payload clears it.
    ///
    /// Returns false if there is no room. The old message is then gone too, since it is no longer true.
    pub fn set(&mut self, new: Retained, most_bytes: usize) -> bool {
        let (topic, weight) = (&new.message.topic, new.weight());
        let (key, old) = (Key::only(Table::Retained, topic), self.by_topic.remove(topic));
        let old_weight = old.as_ref().map_or(0, Retained::weight);
        self.bytes -= old_weight;
        // The last 16th is kept for topics that are known, whose values vary in length.
        let room = if old.is_some() { most_bytes } else { most_bytes - most_bytes / 16 };
        let is_cleared = new.message.payload.is_empty();
        if is_cleared || weight > old_weight && self.bytes + weight > room {
            old.filter(|_| old_weight > 0).inspect(|_| self.store.delete(key));
            return is_cleared;
        }
        if weight > 0 && self.store.is_durable() && !old.as_ref().is_some_and(|old| new.repeats(old)) {
            let (message, themes) = (new.message.record(), new.themes.clone());
            let record = records::Retained {
                message,
                themes,
                client: new.client.clone(),
                arrived: WallTime::of(new.arrived),
                original_topic: new.original_topic.clone(),
                has_source_apart: new.has_source_apart,
            };
            if old.is_some() { self.store.update(key, &record) } else { self.store.insert(key, &record) }
        }
        self.add(new);
        true
    }

    /// The live messages whose topics match, in the order of their topics.
    pub fn matching<'a>(&'a self, filter: &'a str) -> impl Iterator<Item = &'a Retained> {
        // Without its slash, since `a/#` also matches `a`.
        let stem = filter.find(['+', '#']).map_or(filter, |wildcard| &filter[..wildcard.saturating_sub(1)]);
        self.by_topic
            .range::<str, _>((Bound::Included(stem), Bound::Unbounded))
            .take_while(move |(topic, _)| topic.starts_with(stem))
            .filter(move |(topic, retained)| topic_matches(filter, topic) && !retained.message.has_expired())
            .map(|(_, retained)| retained)
    }

    pub fn drop_expired(&mut self, now: Instant) {
        if self.next_expiry.is_some_and(|expiry| expiry <= now) {
            for (topic, expired) in self.by_topic.extract_if(.., |_, retained| retained.message.has_expired())
            {
                self.bytes -= expired.weight();
                self.store.delete(Key::only(Table::Retained, &topic));
            }
            self.next_expiry = self.by_topic.values().filter_map(|retained| retained.message.expires).min();
        }
    }
}
