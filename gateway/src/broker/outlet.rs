//! The broker's end of a bridge: which messages leave, and the spool in which they wait.

use std::sync::Arc;
use std::time::Instant;

use bytestring::ByteString;
use tildemq_plugin::{Engine, Event, Filter, QueryId, topic_matches};
use tokio::sync::Notify;

use super::message::Message;
use super::publishing::Routed;
use super::report::{Loss, Report};
use super::retained::RetainedStore;
use crate::metrics::Metric;
use crate::store::{Key, Store, Table, records};

/// The user property that lists the bridges by which a message has left.
pub const VIA: &str = "tildemq-via";

pub struct Outlet {
    pub name: ByteString,
    store: Store,
    record: records::Bridge,
    pub client_id: String,
    routes: Vec<Route>,
    /// The filters on what comes in.
    inbound: Vec<String>,
    most_bytes: u64,
    /// Told of each message that is spooled.
    pub arrival: Arc<Notify>,
    pub is_connected: bool,
    /// Until then, retained messages from the other broker are taken for its replay.
    pub replays_until: Instant,
    pub spooled: u64,
    spooled_bytes: u64,
    pub sent: u64,
    pub received: u64,
}

struct Route {
    prefix: String,
    query: Option<QueryId>,
    topics: String,
}

impl Outlet {
    /// `spool` is the number and the size of the messages that the store has.
    pub fn new(name: ByteString, store: Store, record: records::Bridge, spool: (u64, u64)) -> Outlet {
        Outlet {
            name,
            store,
            record,
            client_id: String::new(),
            routes: Vec::new(),
            inbound: Vec::new(),
            most_bytes: u64::MAX,
            arrival: Arc::default(),
            is_connected: false,
            replays_until: Instant::now(),
            spooled: spool.0,
            spooled_bytes: spool.1,
            sent: 0,
            received: 0,
        }
    }

    /// Stops taking messages, and gives the queries that are to be unsubscribed. The spool stays.
    pub fn close(&mut self) -> impl Iterator<Item = QueryId> {
        self.is_connected = false;
        self.routes.drain(..).filter_map(|route| route.query)
    }

    /// Starts taking messages, beginning with the retained ones of each rule that is new.
    pub fn open(
        &mut self,
        bridge: &crate::bridge_settings::Bridge,
        engine: &mut Engine,
        retained: &RetainedStore,
    ) {
        let mut record = records::Bridge { rules: Vec::new(), ..self.record.clone() };
        if record.client_id.is_empty() {
            record.client_id = format!("tildemq-{:012x}", fastrand::u64(..1 << 48));
        }
        self.client_id = bridge.client_id.clone().unwrap_or(record.client_id.clone());
        self.most_bytes = bridge.spool_bytes.map_or(u64::MAX, Into::into);
        self.inbound = bridge.inbound().into_iter().map(|route| route.filter).collect();
        for crate::bridge_settings::Route { filter, prefix } in bridge.outbound() {
            let (query, topics) = match engine.read_filter(&filter) {
                Ok(Filter::Match { query, topics }) => {
                    let (topics, seen) = (topics.unwrap_or("#"), topics.unwrap_or("#").to_owned());
                    (
                        engine
                            .subscribe_as(query, &format!("bridge {topics}"), move |topic| {
                                topic_matches(&seen, topic)
                            })
                            .ok(),
                        topics,
                    )
                }
                _ => (None, filter.as_str()),
            };
            self.routes.push(Route { prefix: prefix.clone(), query, topics: topics.into() });
            record.rules.push((prefix, filter));
        }
        for index in (0..self.routes.len())
            .filter(|&index| !self.record.rules.contains(&record.rules[index]))
            .collect::<Vec<_>>()
        {
            let (query, topics) = (self.routes[index].query, self.routes[index].topics.clone());
            for kept in retained.matching(&topics) {
                let event = query.map(|query| engine.replay(query, &kept.input().message()));
                self.outgoing(index, &kept.message, event.as_ref()).inspect(|message| self.spool(message));
            }
        }
        if record != self.record {
            self.store.update(Key::only(Table::Bridges, &self.name), &record);
            self.record = record;
        }
    }

    pub fn takes_in(&self, topic: &str) -> bool {
        self.inbound.iter().any(|filter| topic_matches(filter, topic))
    }

    /// Spools the clearings that are owed by the situations which a bridge's new config lacks.
    pub fn clear_removed(
        &mut self,
        bridge: &crate::bridge_settings::Bridge,
        engine: &mut Engine,
        report: &mut Report,
    ) {
        let kept: Vec<_> = bridge.outbound().into_iter().map(|route| (route.prefix, route.filter)).collect();
        for index in 0..self.routes.len() {
            let Some(query) = self.routes[index].query.filter(|_| !kept.contains(&self.record.rules[index]))
            else {
                continue;
            };
            for occurrence in engine.owed_clearings(query) {
                let message = Message::of_occurrence(occurrence, |topic| topic.into());
                self.spool_occurrence(index, &message, &mut Routed::default(), report);
            }
        }
    }

    /// Spools a message for each rule that takes it.
    pub fn offer(&mut self, message: &Message, event: &Event<'_>, routed: &mut Routed, report: &mut Report) {
        for index in 0..self.routes.len() {
            let Some(outgoing) = self.outgoing(index, message, Some(event)) else { continue };
            self.spool_if_room(&outgoing, routed, report);
        }
    }

    pub fn offer_occurrence(
        &mut self,
        query: QueryId,
        message: impl Fn() -> Message,
        routed: &mut Routed,
        report: &mut Report,
    ) {
        for index in (0..self.routes.len())
            .filter(|&index| self.routes[index].query == Some(query))
            .collect::<Vec<_>>()
        {
            self.spool_occurrence(index, &message(), routed, report);
        }
    }

    fn spool_occurrence(
        &mut self,
        index: usize,
        message: &Message,
        routed: &mut Routed,
        report: &mut Report,
    ) {
        let topic = format!("{}{}", self.routes[index].prefix, message.topic);
        self.spool_if_room(&records::Message { topic, origin: None, ..message.record() }, routed, report);
    }

    fn spool_if_room(&mut self, outgoing: &records::Message, routed: &mut Routed, report: &mut Report) {
        if self.spooled_bytes >= self.most_bytes {
            report.lost(Loss::SpoolFull, &self.name);
        } else if !self.store.has_room(Table::Spool, self.spooled_bytes, outgoing.payload.len()) {
            report.lost(Loss::SpoolFull, &self.name);
            routed.has_no_room = true;
        } else {
            self.spool(outgoing);
            routed.must_store = true;
        }
    }

    /// What a rule sends for a message, unless an earlier rule sends the same.
    fn outgoing(
        &self,
        index: usize,
        message: &Message,
        event: Option<&Event<'_>>,
    ) -> Option<records::Message> {
        let route = &self.routes[index];
        let takes = |other: &Route| {
            (&other.prefix, other.query) == (&route.prefix, route.query)
                && topic_matches(&other.topics, &message.topic)
        };
        if !takes(route) || self.routes[..index].iter().any(takes) {
            return None;
        }
        let record = match route.query.zip(event) {
            Some((query, event)) => {
                let sees = |topic: &str| topic_matches(&route.topics, topic);
                event.matched().find(|matched| *matched == query && event.is_news_to(query, sees))?;
                let matched =
                    message.tagged(event.tags()).matched(event.render(query)?, message.topic.clone());
                records::Message { retain: false, ..matched.record() }
            }
            None => message.record(),
        };
        Some(records::Message { topic: format!("{}{}", route.prefix, message.topic), origin: None, ..record })
    }

    fn spool(&mut self, message: &records::Message) {
        let data = records::encode(message);
        self.spooled += 1;
        self.spooled_bytes += data.len() as u64;
        self.store.spool(&self.name, data);
        self.arrival.notify_one();
    }

    pub fn unspool(&mut self, row: i64, bytes: usize) {
        self.spooled = self.spooled.saturating_sub(1);
        self.spooled_bytes = self.spooled_bytes.saturating_sub(bytes as u64);
        self.store.delete(Key::new(Table::Spool, &self.name, row));
    }

    /// Whether a message has left by this bridge, and so has come round.
    pub fn has_sent(&self, message: &Message) -> bool {
        message
            .properties
            .user_properties
            .iter()
            .any(|(name, value)| name == VIA && **value == *self.client_id)
    }

    pub fn figures(&self) -> [Metric; 5] {
        [
            Metric::Gauge("connected", self.is_connected.into()),
            Metric::Gauge("spool/messages", self.spooled),
            Metric::Gauge("spool/bytes", self.spooled_bytes),
            Metric::Counter("sent", self.sent),
            Metric::Counter("received", self.received),
        ]
        .map(|figure| Metric::OfBridge(self.name.to_string(), figure.into()))
    }
}
