//! The core's jobs, and the messages that rules and Home Assistant's announcer publish on their account.

use super::Pipeline;
use crate::clock::Now;
use crate::delivery::original_topic;
use crate::mqtt::{Job, Message, Outcome, Publication, Publisher, QoS};
use crate::router::Origin;
use crate::rules::{self, RuleId};
use crate::sparql::standing;
use crate::threads::contain_panic;

impl Pipeline {
    /// Does the next job. Returns whether there was one.
    pub fn run_job(&mut self) -> bool {
        let Some(job) = self.core.lock().next_job() else { return false };
        match job {
            Job::Route(publication) => self.serve(publication),
            Job::Subscribe(request) => {
                self.core.lock().let_messages_gather(false);
                self.advance(Now::read());
                if let Some(since) = self.router.subscribe(&request) {
                    self.start_history_replay(since);
                } else if self.router.has_table_requests() {
                    self.table_asked.notify_one();
                }
            }
            Job::Unsubscribe { session, names, reply } => {
                names.iter().for_each(|name| self.router.unsubscribe(session, name));
                self.core.lock().finish_unsubscribing(reply, Now::read());
            }
            Job::EndSession(session) => self.router.end_session(session),
            Job::RenewRights(session) => self.router.renew_situations(session),
        }
        true
    }

    /// Routes the few messages that wait, as long as their like has been understood before. Returns whether no job is left.
    pub fn run_quick_jobs(&mut self) -> bool {
        loop {
            let core = self.core.lock();
            if !core.first_of_few().is_some_and(|next| self.router.is_prepared_for(next)) {
                return core.is_inbox_empty();
            }
            drop(core);
            self.run_job();
        }
    }

    /// Routes the messages that have been left to gather, so that whoever looks sees them.
    pub fn run_gathered_jobs(&mut self) {
        let count = self.core.lock().gathered_messages();
        (0..count).for_each(|_| _ = self.run_job());
    }

    /// Call it after a query, a bridge or an announcer may have been added.
    pub(super) fn update_gathering(&self) {
        let is_awaited = self.has_queries()
            || !self.settings.destinations.is_empty()
            || !self.observers.sparql.is_empty()
            || self.settings.home_assistant.announce;
        self.core.lock().let_messages_gather(!is_awaited);
    }

    fn serve(&mut self, mut publication: Publication) {
        let _atomic = publication.is_stored().then(|| self.store.atomic());
        if publication.has_held() {
            self.core.lock().send_held(&mut publication);
        }
        // It is finished whatever happens, or a stored one would come back after each restart.
        contain_panic(|| {
            publication.arrival = self.router.stamp(publication.arrival);
            self.set_time(publication.arrival);
            self.route(&mut publication, &[], None);
            self.follow_rules(&mut publication.outcome);
        });
        self.core.lock().finish_publication(publication, self.router.clock().now());
    }

    fn route(&mut self, publication: &mut Publication, chain: &[RuleId], republished: Option<&str>) {
        let message = publication.message.clone();
        // A delivery from another gateway is all that is known here of its device.
        let is_known =
            |stated: &&str| **stated != *message.topic && self.observers.registry.messages.has_topic(stated);
        let original_topic = republished.or_else(|| original_topic(&message.payload).filter(is_known));
        let origin = Origin { causes: &self.observers.rules.queries_of(chain), original_topic };
        self.observers.lend(chain, |observers| self.router.route(publication, origin, observers));
    }

    /// Follow it with [`Self::follow_rules`].
    pub(super) fn publish_own(
        &mut self,
        message: Message,
        chain: &[RuleId],
        republished: Option<&str>,
    ) -> Outcome {
        let arrival = self.router.stamp(self.router.clock().now());
        let mut publication = Publication::new(message, Publisher::Broker, arrival);
        if self.core.lock().accept(&mut publication) {
            self.route(&mut publication, chain, republished);
        }
        publication.outcome
    }

    /// For a standing SPARQL query. Statements are for other such queries, and are no device's readings.
    pub fn publish_solutions(&mut self, topic: &str, payloads: &[String]) {
        self.advance(Now::read());
        for payload in payloads {
            let (mut message, content_type) = (
                Message::new(topic, payload.clone(), QoS::AtLeastOnce),
                standing::Settings::content_type(payload),
            );
            message.properties.content_type = Some(content_type.into());
            message.start_expiring(self.core.lock().limits().message_expiry_seconds, Now::read().steady);
            self.publish_own(message, &[], (content_type != "application/json").then_some(""));
            self.follow_rules(&mut Outcome::default());
        }
    }

    /// Has the rules act, and routes what they and the announcer publish.
    ///
    /// A situation's new state is stored in one transaction with all that its actions store. Or a crash in between would
    /// leave an alarm that counts as raised, and that nobody is ever told of.
    pub(super) fn follow_rules(&mut self, outcome: &mut Outcome) {
        let mut transaction = None;
        self.has_alarm_in_open_batch |= self.observers.rules.has_situation_to_act_on();
        loop {
            let needs_to_save = self.router.engine_mut().take_need_to_save();
            if needs_to_save
                || self.observers.rules.has_situation_to_act_on()
                || self.observers.rules.control.has_news()
            {
                transaction.get_or_insert_with(|| self.store.transaction());
            }
            if self.observers.rules.has_work() {
                let (has_queued, has_released) =
                    self.with_rules(|rules, context| (rules.act(context), rules.follow_points(context)));
                outcome.must_store |= has_queued;
                if has_released {
                    self.deliver_occurrences();
                    continue;
                }
            }
            let Some(rules::Publication { message, chain, original_topic }) =
                self.observers.rules.next_publication()
            else {
                break;
            };
            outcome.must_store |= self.publish_own(message, &chain, original_topic.as_deref()).must_store;
        }
        if transaction.is_some() {
            self.observers.rules.save_changes(self.router.engine_mut());
            outcome.must_store = true;
        }
        drop(transaction);
        while let Some(message) = self.observers.home_assistant.outbox.pop_front() {
            self.publish_own(message, &[], None);
        }
    }
}
