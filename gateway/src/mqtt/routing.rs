//! The core's side towards the router.

use std::sync::Arc;
use std::time::Instant;

use super::inbox::{self, ReplyTo};
use super::{
    ClientId, Core, FanOut, Job, Message, Options, Outcome, Provenance, Publication, Retained, SessionId,
    Source, SubscriptionName,
};
use crate::access::Rights;
use crate::clock::Now;

/// Whose a session is.
pub struct Identity {
    pub client: ClientId,
    pub user: Option<String>,
    pub rights: Rights,
}

impl Core {
    /// Whether there are jobs that are to be done now.
    pub fn needs_router(&self) -> bool {
        self.inbox.jobs.len() > self.gathered_messages()
    }

    /// For a router that nobody awaits deliveries from. A few messages at QoS 0 may then wait until it next looks, since
    /// reading them together takes far less than reading each after a sleep, with cold caches.
    pub fn let_messages_gather(&mut self, may_gather: bool) {
        self.inbox.may_gather = may_gather && !self.settings.tags_plain_deliveries && !self.is_stopping;
    }

    pub fn gathered_messages(&self) -> usize {
        if self.inbox.is_gathering() && self.waiting.is_empty() { self.inbox.jobs.len() } else { 0 }
    }

    pub fn is_inbox_empty(&self) -> bool {
        self.inbox.jobs.is_empty()
    }

    /// A publisher that is not a connection must then wait for the router by itself.
    pub fn is_inbox_full(&self) -> bool {
        self.inbox.bytes() >= self.settings.limits.inbox_bytes
    }

    pub fn next_job(&mut self) -> Option<Job> {
        self.inbox.pop()
    }

    /// The next job, if that is to route a message, and no more wait than that one or those that have gathered.
    pub fn first_of_few(&self) -> Option<&Publication> {
        let most = if self.inbox.may_gather { inbox::GATHERED_MESSAGES } else { 1 };
        match self.inbox.jobs.front() {
            Some(Job::Route(publication)) if self.inbox.jobs.len() <= most => Some(publication),
            _ => None,
        }
    }

    /// The time up to which the router has been told of every message.
    pub fn routed_until(&self, now: Now) -> Now {
        self.inbox.oldest_arrival().unwrap_or(now)
    }

    /// The router is done with a message, so its publisher can be answered.
    pub fn finish_publication(&mut self, publication: Publication, now: Now) {
        let Publication { message, publisher, mut outcome, reply, row, .. } = publication;
        self.inbox.finish(&publisher);
        if let Some(row) = row {
            self.store.delete(inbox::key(row));
        }
        if let Some((id, client)) = reply.connection().and_then(|id| Some((id, self.clients.get_mut(&id)?))) {
            client.unrouted_bytes -= message.weight();
            if self.waiting.remove(&id) {
                client.connection.excuse_silence(now.steady);
                self.ready.push(id);
            }
        }
        outcome.must_store |= row.is_some();
        self.answer(reply, outcome, now);
    }

    pub fn finish_unsubscribing(&mut self, reply: ReplyTo, now: Now) {
        self.answer(reply, Outcome { must_store: self.store.is_durable(), ..Outcome::default() }, now);
    }

    fn answer(&mut self, reply: ReplyTo, outcome: Outcome, now: Now) {
        match reply {
            ReplyTo::Nobody => {}
            ReplyTo::Client(id, reply) => self.acknowledge(id, reply, outcome, now),
            ReplyTo::Caller(done) => done(outcome),
        }
    }

    pub fn fan_out<'a>(&'a mut self, source: Source<'a>, outcome: &'a mut Outcome) -> FanOut<'a> {
        let Core { settings, sessions, ready, report, delivered, .. } = self;
        FanOut { limits: &settings.limits, sessions, ready, report, delivered, source, outcome, held: None }
    }

    /// Sends a message to the plain subscribers who have waited for its turn.
    pub fn send_held(&mut self, Publication { message, publisher, outcome, held, .. }: &mut Publication) {
        let source = Source { original: message, client: publisher.mqtt_client(), repeated_topic: None };
        for subscriber in std::mem::take(held) {
            if let Some(session) = self.sessions.get_mut(subscriber.session) {
                session.held_messages -= 1;
            }
            self.fan_out(source, outcome).send(&subscriber, None, Some(message));
        }
    }

    /// `message` is the one that was retained.
    pub fn mark_routed(&mut self, message: &Arc<Message>, provenance: Provenance) {
        self.retained.mark_routed(message, provenance);
    }

    /// The retained messages that the router has read, in the order of their topics.
    pub fn retained(&self, filter: &str, now: Instant) -> Vec<Arc<Retained>> {
        self.retained.matching(filter, now).filter(|kept| kept.is_routed).cloned().collect()
    }

    pub fn retained_payload(&self, topic: &str) -> Option<&[u8]> {
        self.retained.payload(topic)
    }

    pub fn identity(&self, id: SessionId) -> Option<Identity> {
        let session = self.sessions.get(id)?;
        Some(Identity {
            client: session.client.clone(),
            user: session.record.user.clone(),
            rights: session.rights.clone(),
        })
    }

    pub fn query_subscriptions(&self) -> Vec<(SessionId, SubscriptionName, Options)> {
        let mut all = Vec::new();
        for (id, session) in self.sessions.iter().filter(|(_, session)| session.queries > 0) {
            let queries = session.subscriptions.iter().filter(|(name, _)| name.is_query());
            all.extend(queries.map(|(name, options)| (id, name.clone(), *options)));
        }
        all
    }

    /// Whether its client has room for more of the history. `None` while it is absent.
    pub fn takes_history(&self, id: SessionId) -> Option<bool> {
        let session = self.sessions.get(id).filter(|session| session.connection.is_some())?;
        Some(session.backlog.takes_history(&self.settings.limits))
    }

    /// Each one's name and client id. A message that names one in [`super::VIA`] is dropped.
    pub fn set_bridges(&mut self, bridges: Vec<(ClientId, String)>) {
        self.bridges = bridges;
    }
}
