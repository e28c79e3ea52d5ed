//! The clock of situations, and their way to subscribers, bridges and rules.

use std::sync::Arc;
use std::time::Duration;

use rmqtt::types::{ClientId, QoS};
use tildemq_plugin::{Occurrence, QueryId, topic_matches};

use super::hub::Hub;
use super::message::Message;
use super::publishing::{Origin, Routed, Sender};
use super::report::Loss;
use super::round::Round;
use super::subscriptions::Interest;
use crate::access::Rights;
use crate::delivery::{Trigger, as_object};
use crate::home_assistant::Notice;

/// How often rules' state is saved in full. What a restart must not lose is saved at once.
const SAVE_INTERVAL: Duration = Duration::from_secs(300);

impl Hub {
    /// Moves the clock on, and does what that makes due.
    pub fn advance(&mut self) {
        let mut routed = Routed::default();
        self.now = self.started.elapsed();
        self.engine.advance(self.now);
        self.deliver_occurrences(Origin::default(), &mut routed);
        self.follow_rules(&mut routed);
    }

    pub fn tick_situations(&mut self) {
        self.advance();
        self.rules.tick(self.now, &mut self.report);
        self.follow_rules(&mut Routed::default());
        let in_full = self.now >= self.saved + SAVE_INTERVAL;
        self.saved = if in_full { self.now } else { self.saved };
        self.rules.save(&mut self.engine, in_full);
        self.engine.take_overflows().iter().for_each(|query| self.report.lost(Loss::SituationFull, query));
    }

    /// Routes what rules and the announcer have published.
    pub fn follow_rules(&mut self, routed: &mut Routed) {
        while let Some((message, chain)) = self.rules.next_message() {
            let own = self.route_one(Sender::Broker, message, Origin { chain: &chain, is_replay: false });
            routed.must_store |= own.must_store;
        }
        while let Some(Notice { topic, payload, retain, origin }) = self.announcer.outbox.pop_front() {
            let message =
                Message::from_broker(topic, payload, if retain { QoS::AtLeastOnce } else { QoS::AtMostOnce });
            self.route_one(
                Sender::Broker,
                Message { retain, origin: Some(origin), ..message },
                Origin::default(),
            );
        }
    }

    pub fn deliver_occurrences(&mut self, origin: Origin<'_>, routed: &mut Routed) {
        let (mut is_rules, _transaction) = (false, self.store.transaction());
        for Occurrence { query, topic, group, tags, delivery, .. } in self.engine.take_occurrences() {
            let original = Message::from_broker(topic.as_str(), "", QoS::ExactlyOnce).tagged(&tags);
            if let Some(audiences) = self.subscriptions.queries.get_mut(&query) {
                let (limits, sessions, report) = (&self.config.limits, &mut self.sessions, &mut self.report);
                let mut round =
                    Round { limits, sessions, report, sender: Sender::Broker, original: &original, routed };
                round.serve_query(audiences, |on| Some(original.matched(delivery.clone(), on)));
            }
            for tap in self.taps.iter().filter(|tap| tap.query == query) {
                tap.send(|| Some(as_object(delivery.clone(), &topic)), &mut self.report);
            }
            for outlet in &mut self.outlets {
                outlet.offer_occurrence(
                    query,
                    || original.matched(delivery.clone(), original.topic.clone()),
                    routed,
                    &mut self.report,
                );
            }
            if let Some(position) = self.rules.position_of(query).filter(|_| !origin.is_replay) {
                is_rules = true;
                self.rules.trigger(
                    position,
                    Trigger { topic, group: Some(group), delivery },
                    origin.chain,
                    self.now,
                    &mut self.report,
                );
            }
        }
        if is_rules && self.rules.save(&mut self.engine, false) {
            self.store.hurry();
        }
    }

    /// Subscribes to a query for one who reads these topics with these rights.
    pub fn subscribe_query(
        &mut self,
        query: &str,
        topics: &str,
        rights: Rights,
    ) -> Result<QueryId, tildemq_plugin::QueryError> {
        let (viewer, topics) = (format!("{topics:?} {rights:?}"), topics.to_owned());
        self.engine.subscribe_as(query, &viewer, move |topic| {
            topic_matches(&topics, topic) && rights.may_read(topic)
        })
    }

    /// What a subscriber is told of a situation at once: whatever is active. A new one starts from the retained messages.
    pub fn catch_up(&mut self, interest: &Interest, is_new: bool) -> Vec<Arc<Message>> {
        let Interest::Match { query, topics, .. } = interest else { return Vec::new() };
        let message = |Occurrence { topic, tags, delivery, .. }| {
            let original = Message::from_broker(topic, "", QoS::ExactlyOnce).tagged(&tags);
            Arc::new(original.matched(delivery, interest.delivered_on(&original.topic)))
        };
        self.active(*query, topics.as_deref().unwrap_or("#"), is_new).into_iter().map(message).collect()
    }

    pub fn active(&mut self, query: QueryId, topics: &str, is_new: bool) -> Vec<Occurrence> {
        let mut retained: Vec<_> = self.retained.matching(topics).take_while(|_| is_new).collect();
        retained.sort_by_key(|kept| kept.arrived);
        self.engine.catch_up(query, retained.iter().map(|kept| kept.input()));
        self.engine.take_occurrences()
    }

    /// Gives a session's situations its present rights. One whose rights are the same keeps its state.
    pub fn renew_situations(&mut self, client: &ClientId) {
        let held = self.sessions.get(client).into_iter().flat_map(|session| &session.subscriptions);
        let is_situation = |interest: &Interest| matches!(interest, Interest::Match { query, .. } if self.engine.is_situation(*query));
        let own = held
            .filter(|(_, held)| is_situation(&held.interest))
            .map(|((_, filter), held)| (filter.clone(), held.options.clone()));
        for (filter, options) in own.collect::<Vec<_>>() {
            self.reinstate(client, filter, options);
        }
    }
}
