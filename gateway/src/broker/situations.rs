//! The clock of situations, and their way to subscribers, bridges and rules.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rmqtt::types::QoS;
use tildemq_plugin::{Occurrence, QueryId, topic_matches};

use super::hub::Hub;
use super::message::Message;
use super::publishing::{Origin, Routed, Sender};
use super::report::Loss;
use super::round::Round;
use super::ruling::Publication;
use super::running_rule::Running;
use super::subscriptions::Interest;
use crate::access::Rights;
use crate::delivery::{Trigger, as_object};
use crate::home_assistant::Outgoing;

/// How often rules' state is saved in full. What a restart must not lose is saved at once.
const SAVE_INTERVAL: Duration = Duration::from_secs(300);
/// A small state that has changed is saved sooner, since a crash sets an aggregate's values back to the last save.
const LEAST_SAVE_INTERVAL: Duration = Duration::from_secs(5);
const SAVED_BYTES_A_SECOND: u64 = 2048;
/// How often the counts of rules with plain queries are.
const COUNT_INTERVAL: Duration = Duration::from_secs(10);

impl Hub {
    pub fn set_time(&mut self) {
        self.now = self.started.elapsed();
        self.engine.set_time(SystemTime::now(), self.now);
    }

    /// Moves the clock on, and does what that makes due.
    pub fn advance(&mut self) {
        self.set_time();
        self.follow_timers();
    }

    pub fn follow_timers(&mut self) {
        let mut routed = Routed::default();
        self.deliver_occurrences(Origin::default(), &mut routed);
        self.follow_rules(&mut routed);
    }

    pub fn tick_situations(&mut self) {
        self.advance();
        self.rules.offer_due(self.now);
        self.follow_rules(&mut Routed::default());
        self.rules.report_problems(&mut self.report);
        // After a crash, a new or edited rule would otherwise start from what was true before the alarm.
        if std::mem::take(&mut self.has_alarm_in_open_batch) {
            self.history.seal();
        }
        if self.is_save_due() {
            self.saved = self.now;
            self.save_rules();
        } else if self.now >= self.counts_saved + COUNT_INTERVAL {
            self.counts_saved = self.now;
            self.rules.store_records();
        }
        self.engine.take_overflows().iter().for_each(|query| self.report.lost(Loss::SituationFull, query));
    }

    fn is_save_due(&self) -> bool {
        let (elapsed, rules) = (self.now.saturating_sub(self.saved), &self.rules.running);
        // Without a history, the card is meant to be spared.
        elapsed >= SAVE_INTERVAL
            || elapsed >= LEAST_SAVE_INTERVAL
                && !self.config.history.keep().is_zero()
                && rules.iter().any(|rule| self.engine.has_unsaved_changes(rule.query))
                && rules.iter().map(Running::state_bytes).sum::<usize>() as u64
                    <= elapsed.as_secs() * SAVED_BYTES_A_SECOND
    }

    pub fn save_rules(&mut self) {
        let _transaction = self.store.transaction();
        self.rules.store_state(&mut self.engine, true);
        self.rules.store_records();
    }

    /// Has the rules act, and routes what they and the announcer publish.
    ///
    /// A situation's new state is stored in one transaction with all that its actions store. Or a crash in between would
    /// leave an alarm that counts as raised, and that nobody is ever told of.
    pub fn follow_rules(&mut self, routed: &mut Routed) {
        let mut transaction = None;
        self.has_alarm_in_open_batch |= self.rules.has_situation_to_act_on();
        loop {
            if self.engine.take_need_to_save() || self.rules.has_situation_to_act_on() {
                transaction.get_or_insert_with(|| self.store.transaction());
            }
            routed.must_store |= self.rules.act(self.now, &mut self.report);
            let Some(Publication { message, chain, original_topic }) = self.rules.publications.pop_front()
            else {
                break;
            };
            let origin =
                Origin { chain: &chain, original_topic: original_topic.as_deref(), is_replay: false };
            routed.must_store |= self.route_one(Sender::Broker, message, origin).must_store;
        }
        self.rules.cascade = 0;
        if transaction.is_some() {
            self.rules.store_state(&mut self.engine, false);
            routed.must_store = true;
        }
        drop(transaction);
        while let Some(Outgoing { topic, payload, retain, origin }) = self.announcer.outbox.pop_front() {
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
        for Occurrence { query, topic, group, tags, delivery, .. } in self.engine.take_occurrences() {
            // A change of state is told only once, so it may use the store's reserve as a rule's firing does.
            let _transaction = delivery.state.is_some().then(|| self.store.transaction());
            let original = Message::from_broker(topic.as_str(), "", QoS::ExactlyOnce).tagged(&tags);
            if let Some(audiences) = self.subscriptions.queries.get_mut(&query) {
                let (limits, sessions, report) = (&self.config.limits, &mut self.sessions, &mut self.report);
                let mut round = Round {
                    limits,
                    sessions,
                    report,
                    sender: Sender::Broker,
                    original: &original,
                    repeated_topic: None,
                    routed,
                };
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
            // A replay is no new match. But a state that it changes is true, and nothing else may come to say so.
            if !origin.is_replay || delivery.state.is_some() {
                self.rules.offer_occurrence(
                    query,
                    Trigger { topic, group: Some(group), delivery },
                    origin.chain,
                );
            }
        }
    }

    /// Subscribes to a query for one who reads these topics with these rights. Its state counts against `user`'s share.
    pub fn subscribe_query(
        &mut self,
        query: &str,
        topics: &str,
        user: &str,
        rights: Rights,
    ) -> Result<QueryId, tildemq_plugin::QueryError> {
        let (viewer, topics) = (format!("{topics:?} {rights:?}"), topics.to_owned());
        let sees = move |topic: &str| topic_matches(&topics, topic) && rights.may_read(topic);
        self.engine.subscribe_as(query, &viewer, sees).inspect(|query| self.engine.charge(*query, user))
    }

    /// What a subscriber is told of a situation at once: whatever is active. A new one starts from the retained messages.
    pub fn catch_up(&mut self, interest: &Interest, is_new: bool) -> Vec<Arc<Message>> {
        let Interest::Match { query, topics, .. } = interest else { return Vec::new() };
        let message =
            |occurrence| Arc::new(Message::of_occurrence(occurrence, |topic| interest.delivered_on(topic)));
        self.active(*query, topics.as_deref().unwrap_or("#"), is_new).into_iter().map(message).collect()
    }

    pub fn active(&mut self, query: QueryId, topics: &str, is_new: bool) -> Vec<Occurrence> {
        let mut retained: Vec<_> = self.retained.matching(topics).take_while(|_| is_new).collect();
        retained.sort_by_key(|kept| kept.arrived);
        self.engine.catch_up(query, retained.iter().map(|kept| kept.input().message()));
        self.engine.take_occurrences()
    }
}
