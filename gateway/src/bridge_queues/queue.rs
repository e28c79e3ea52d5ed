//! Which messages go into one bridge's spool.

use std::sync::Arc;

use tildemq_plugin::{Engine, Event, Filter, Occurrence, QueryId, topic_matches};

use super::Spool;
use crate::bridge_settings::{self, Bridge};
use crate::mqtt::{Message, Outcome};
use crate::report::{Loss, Report};
use crate::router::{Matches, Router, report_topic};
use crate::store::{Key, Store, Table, records};

pub struct BridgeQueue {
    pub spool: Arc<Spool>,
    pub client_id: String,
    /// The filters on what comes in.
    pub inbound: Arc<[String]>,
    store: Store,
    report: Report,
    record: records::Bridge,
    /// One for each of the record's rules, while it is open.
    routes: Vec<Route>,
    most_bytes: u64,
}

struct Route {
    prefix: String,
    query: Option<QueryId>,
    topics: String,
}

impl Route {
    fn new(prefix: String, filter: &str, router: &mut Router) -> Route {
        let Ok(Filter::Match { query, topics }) = router.engine().read_filter(filter) else {
            return Route { prefix, query: None, topics: filter.into() };
        };
        let topics = topics.unwrap_or("#").to_owned();
        let (viewer, seen) = (format!("bridge {topics}"), topics.clone());
        let query =
            router.engine_mut().subscribe_as(query, &viewer, move |topic| topic_matches(&seen, topic));
        Route { prefix, query: query.ok().inspect(|query| router.keep(*query)), topics }
    }

    fn outgoing(&self, message: &Message) -> records::Message {
        records::Message {
            topic: format!("{}{}", self.prefix, message.topic),
            origin: None,
            ..message.record()
        }
    }
}

impl BridgeQueue {
    pub(super) fn new(spool: Spool, record: records::Bridge, store: Store, report: Report) -> BridgeQueue {
        let (client_id, inbound, routes) = Default::default();
        BridgeQueue {
            spool: spool.into(),
            client_id,
            inbound,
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
    pub(super) fn open(&mut self, bridge: &Bridge, router: &mut Router) {
        let mut record = records::Bridge { rules: Vec::new(), ..self.record.clone() };
        if record.client_id.is_empty() {
            record.client_id = format!("tildemq-{:012x}", fastrand::u64(..1 << 48));
        }
        self.client_id = bridge.client_id.clone().unwrap_or(record.client_id.clone());
        self.most_bytes = bridge.spool_bytes.map_or(u64::MAX, Into::into);
        self.inbound = bridge.inbound().into_iter().map(|route| route.filter).collect();
        for bridge_settings::Route { filter, prefix } in bridge.outbound() {
            self.routes.push(Route::new(prefix.clone(), &filter, router));
            record.rules.push((prefix, filter));
        }
        for (index, route) in self
            .routes
            .iter()
            .enumerate()
            .filter(|(index, _)| !self.record.rules.contains(&record.rules[*index]))
        {
            for kept in router.retained(&route.topics) {
                let event =
                    route.query.map(|query| router.engine_mut().replay(query, &kept.input().message()));
                for outgoing in self.outgoing(index, &kept.message, event.as_ref()) {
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
    pub(super) fn clear_removed(&self, bridge: &Bridge, engine: &mut Engine) {
        let kept: Vec<_> = bridge.outbound().into_iter().map(|route| (route.prefix, route.filter)).collect();
        for (route, _) in self.routes.iter().zip(&self.record.rules).filter(|(_, rule)| !kept.contains(rule))
        {
            for clearing in route.query.map(|query| engine.owed_clearings(query)).unwrap_or_default() {
                let message = Message::of_occurrence(clearing, |topic| topic.into());
                self.push_if_room(&route.outgoing(&message), &mut Outcome::default());
            }
        }
    }

    /// Spools a message for each rule that takes it.
    pub(super) fn offer(&self, message: &Message, event: &Event<'_>, outcome: &mut Outcome) {
        for outgoing in (0..self.routes.len()).flat_map(|index| self.outgoing(index, message, Some(event))) {
            self.push_if_room(&outgoing, outcome);
        }
    }

    pub(super) fn offer_occurrence(&self, occurrence: &Occurrence, outcome: &mut Outcome) {
        for route in self.routes.iter().filter(|route| route.query == Some(occurrence.query)) {
            let message = Message::of_occurrence(occurrence.clone(), |topic| match topic {
                "" => report_topic(&route.topics).into(),
                topic => topic.into(),
            });
            self.push_if_room(&route.outgoing(&message), outcome);
        }
    }

    fn push_if_room(&self, outgoing: &records::Message, outcome: &mut Outcome) {
        outcome.has_subscriber = true;
        if self.spool.bytes() >= self.most_bytes {
            self.report.lost(Loss::SpoolFull, &self.spool.name);
        } else if !self.store.has_room(Table::Spool, self.spool.bytes(), outgoing.payload.len()) {
            self.report.lost(Loss::SpoolFull, &self.spool.name);
            outcome.has_no_room = true;
        } else {
            self.spool.push(outgoing);
            outcome.must_store = true;
        }
    }

    /// What a rule sends for a message, unless an earlier rule sends the same.
    fn outgoing(&self, index: usize, message: &Message, event: Option<&Event<'_>>) -> Vec<records::Message> {
        let route = &self.routes[index];
        let takes = |other: &Route| {
            (&other.prefix, other.query) == (&route.prefix, route.query)
                && topic_matches(&other.topics, &message.topic)
        };
        if !takes(route) || self.routes[..index].iter().any(takes) {
            return Vec::new();
        }
        let Some((query, event)) = route.query.zip(event) else { return vec![route.outgoing(message)] };
        let sees = |topic: &str| topic_matches(&route.topics, topic);
        if !event.matched().any(|matched| matched == query && event.is_news_to(query, sees)) {
            return Vec::new();
        }
        let matches = Matches::new(message, event).render(query, message.topic.clone());
        matches.iter().map(|matched| records::Message { retain: false, ..route.outgoing(matched) }).collect()
    }
}
