//! Which messages go into one bridge's spool.

use std::sync::Arc;

use tildemq_plugin::{Engine, Event, Occurrence, QueryId, topic_matches};

use super::Spool;
use super::route::{Route, Status};
use crate::clock::Now;
use crate::destination::Destination;
use crate::history::number_at;
use crate::mqtt::{Message, Outcome};
use crate::report::{Loss, Report};
use crate::router::{Routed, Router, report_topic};
use crate::store::{Key, Store, Table, records};

pub struct BridgeQueue {
    pub spool: Arc<Spool>,
    pub client_id: String,
    /// The filters on what comes in.
    pub inbound: Arc<[String]>,
    /// That of the first route with `format=readings`.
    pub status: Option<Status>,
    store: Store,
    report: Report,
    record: records::Bridge,
    /// One for each of the record's rules, while it is open.
    routes: Vec<Route>,
    most_bytes: u64,
}

impl BridgeQueue {
    pub(super) fn new(spool: Spool, record: records::Bridge, store: Store, report: Report) -> BridgeQueue {
        let (client_id, inbound, routes) = Default::default();
        BridgeQueue {
            spool: spool.into(),
            client_id,
            inbound,
            status: None,
            store,
            report,
            record,
            routes,
            most_bytes: u64::MAX,
        }
    }

    /// Stops taking messages, and gives the queries that are to be unsubscribed. The spool stays.
    pub(super) fn close(&mut self) -> impl Iterator<Item = QueryId> {
        self.spool.set_connected(false);
        self.routes.drain(..).filter_map(|route| route.query)
    }

    /// Starts taking messages, beginning with the retained ones of each rule that is new.
    pub(super) fn open(&mut self, bridge: &Destination, router: &mut Router, bytes: usize) {
        let mut record = records::Bridge { rules: Vec::new(), ..self.record.clone() };
        if record.client_id.is_empty() {
            record.client_id = format!("tildemq-{:012x}", fastrand::u64(..1 << 48));
        }
        self.client_id = bridge.client_id.clone().unwrap_or(record.client_id.clone());
        self.most_bytes = bridge.spool_bytes.map_or(u64::MAX, Into::into);
        self.inbound = bridge.inbound.iter().map(|route| route.filter.clone()).collect();
        for route in &bridge.outbound {
            self.routes.push(Route::new(route, router, bytes));
            record.rules.push(route.key());
        }
        self.status = self.routes.iter().find_map(|route| route.status(router.engine()));
        for index in 0..self.routes.len() {
            if self.record.rules.contains(&record.rules[index]) {
                continue;
            }
            for kept in router.retained(&self.routes[index].topics) {
                let query = self.routes[index].query;
                let event = query.map(|query| router.engine_mut().replay(query, &kept.input().message()));
                for outgoing in self.outgoing(index, &kept.message, event.as_ref(), false) {
                    self.spool.push(&outgoing);
                }
            }
        }
        if record != self.record {
            self.store.update(Key::only(Table::Bridges, &self.spool.name), &record);
            self.record = record;
        }
    }

    /// Spools the clearings that are owed by the situations which a bridge's new config lacks.
    pub(super) fn clear_removed(&self, bridge: &Destination, engine: &mut Engine) {
        let kept: Vec<_> = bridge.outbound.iter().map(|route| route.key()).collect();
        for (route, _) in self.routes.iter().zip(&self.record.rules).filter(|(_, rule)| !kept.contains(rule))
        {
            for clearing in route.query.map(|query| engine.owed_clearings(query)).unwrap_or_default() {
                let message = Message::of_occurrence(clearing, |topic| topic.into());
                self.push_if_room(&route.plain(&message), &mut Outcome::default());
            }
        }
    }

    /// Spools a message for each rule that takes it.
    pub(super) fn offer(&mut self, routed: &Routed<'_>, outcome: &mut Outcome) {
        for index in 0..self.routes.len() {
            for outgoing in
                self.outgoing(index, routed.message, Some(routed.event), routed.publisher.is_replay())
            {
                self.push_if_room(&outgoing, outcome);
            }
        }
    }

    pub(super) fn release_summaries(&mut self, now: Option<i64>) {
        for index in 0..self.routes.len() {
            let Some(uplink) = &mut self.routes[index].uplink else { continue };
            let due = match now {
                Some(now) => uplink.advance(now),
                None => uplink.release(number_at(Now::read().wall)),
            };
            for one in due {
                self.push_if_room(&self.routes[index].readings(one), &mut Outcome::default());
            }
        }
    }

    /// What a rule sends for a message, unless an earlier rule sends the same.
    fn outgoing(
        &mut self,
        index: usize,
        message: &Message,
        event: Option<&Event<'_>>,
        is_replay: bool,
    ) -> Vec<records::Message> {
        let route = &self.routes[index];
        let takes = |other: &Route| {
            (&other.prefix, other.query) == (&route.prefix, route.query)
                && topic_matches(&other.topics, &message.topic)
        };
        if !takes(route) || self.routes[..index].iter().any(takes) {
            return Vec::new();
        }
        self.routes[index].outgoing(message, event, is_replay)
    }

    pub(super) fn offer_occurrence(&self, occurrence: &Occurrence, outcome: &mut Outcome) {
        for route in self.routes.iter().filter(|route| route.query == Some(occurrence.query)) {
            let message = Message::of_occurrence(occurrence.clone(), |topic| match topic {
                "" => report_topic(&route.topics).into(),
                topic => topic.into(),
            });
            self.push_if_room(&route.plain(&message), outcome);
        }
    }

    fn push_if_room(&self, outgoing: &records::Message, outcome: &mut Outcome) {
        outcome.has_subscriber = true;
        let is_full = self.spool.bytes() >= self.most_bytes;
        if is_full || !self.store.has_room(Table::Spool, self.spool.bytes(), outgoing.payload.len()) {
            self.report.lost(Loss::SpoolFull, &self.spool.name);
            self.spool.count_dropped();
            outcome.has_no_room |= !is_full;
        } else {
            self.spool.push(outgoing);
            outcome.must_store = true;
        }
    }
}
