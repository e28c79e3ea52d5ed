//! SUBSCRIBE and UNSUBSCRIBE. Plain filters are served here, and queries are passed to the router.

use std::fmt::Display;
use std::sync::Arc;

use rmqtt_codec::types::QoS;
use rmqtt_codec::v5::{self, Packet, RetainHandling, SubscribeAckReason as Code, UnsubscribeAckReason};

use super::client::{Awaited, Subscribing};
use super::connection::Wait;
use super::inbox::ReplyTo;
use super::queued::{Cause, Queued};
use super::subscriptions::to_record;
use super::{
    ConnectionId, Core, Job, Message, Options, SessionId, SubscribeRequest, Subscriber, Subscribers,
    SubscriptionName,
};
use crate::access::Rights;
use crate::clock::Now;
use crate::report::Refused;
use crate::topic;

/// The code and the reason for a SUBACK.
pub struct Refusal(Code, String);

impl Refusal {
    pub fn over_quota(reason: &str) -> Refusal {
        Refusal(Code::QuotaExceeded, reason.into())
    }

    pub fn invalid(reason: impl Display) -> Refusal {
        Refusal(Code::TopicFilterInvalid, reason.to_string())
    }
}

impl SubscribeRequest {
    /// [MQTT-3.3.1-9] to [MQTT-3.3.1-11]. A shared subscription gets none, by section 4.8.2.
    pub fn wants_retained(&self, is_new: bool) -> bool {
        self.name.group.is_none()
            && match self.retain_handling {
                RetainHandling::AtSubscribe => true,
                RetainHandling::AtSubscribeNew => is_new,
                RetainHandling::NoAtSubscribe => false,
            }
    }
}

impl Core {
    pub(super) fn begin_subscribing(&mut self, id: ConnectionId, packet: v5::Subscribe) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        let bytes = packet.topic_filters.iter().map(|entry| size_of_val(entry) + entry.0.len()).sum();
        client.subscribing = Some(Box::new(Subscribing {
            packet_id: packet.packet_id,
            subscription_id: packet.id,
            filters: packet.topic_filters.into_iter(),
            codes: Vec::new(),
            reason: None,
            awaits: None,
            has_begun: false,
            bytes,
        }));
    }

    /// Serves the next filter, or sends the SUBACK.
    pub(super) fn continue_subscribing(&mut self, id: ConnectionId, now: Now) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        let (Some(session), Some(subscribing)) = (client.session_id(), &mut client.subscribing) else {
            return;
        };
        let Some((filter, asked)) = subscribing.filters.next() else { return self.send_suback(id, session) };
        // A bridge must not get its own messages back, and passes the retain flag on.
        let (name, is_bridge) = (SubscriptionName::parse(&filter), client.connection.is_bridge());
        let options = Options {
            qos: asked.qos,
            no_local: asked.no_local || is_bridge && name.group.is_none(),
            retain_as_published: asked.retain_as_published || is_bridge,
            id: subscribing.subscription_id,
        };
        let request = SubscribeRequest {
            connection: id,
            session,
            name,
            options,
            retain_handling: asked.retain_handling,
        };
        if let Err(refusal) = check_group(&request) {
            self.finish_subscription(&request, Err(refusal));
        } else if request.name.is_query() {
            subscribing.awaits = Some(Awaited::Router);
            self.inbox.push(Job::Subscribe(request));
        } else {
            self.serve_plain(request, now);
        }
    }

    fn serve_plain(&mut self, request: SubscribeRequest, now: Now) {
        if !self.has_long_replay(&request) {
            let outcome =
                self.subscribe_plain(&request, now).map(|messages| self.send_retained(&request, messages));
            self.finish_subscription(&request, outcome);
        } else if let Some(subscribing) = self.subscribing(request.connection) {
            subscribing.awaits = Some(Awaited::Replay);
            self.replays.push(request);
        }
    }

    fn subscribing(&mut self, id: ConnectionId) -> Option<&mut Subscribing> {
        self.clients.get_mut(&id)?.subscribing.as_deref_mut()
    }

    /// [MQTT-3.8.4-6]
    fn send_suback(&mut self, id: ConnectionId, session: SessionId) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        let Some(done) = client.subscribing.take() else { return };
        let is_stored = self.sessions.get(session).is_some_and(|session| session.store.is_some());
        let wait = if is_stored { Wait::Store(self.commits.request(id)) } else { Wait::NOTHING };
        let (packet_id, reason_string) = (done.packet_id, done.reason.map(Into::into));
        let ack = v5::SubscribeAck { packet_id, properties: Vec::new(), reason_string, status: done.codes };
        client.connection.reply(Packet::SubscribeAck(ack), wait);
        self.end_subscribing(id, session);
    }

    /// Lets live messages follow what a SUBSCRIBE has asked for.
    pub(super) fn end_subscribing(&mut self, id: ConnectionId, session: SessionId) {
        if let Some(session) = self.sessions.get_mut(session) {
            session.backlog.end_deferral(id);
            if let Some(present) = session.connection {
                self.ready.push(present);
            }
        }
    }

    /// Returns the retained messages that it is owed.
    pub(super) fn subscribe_plain(
        &mut self,
        request: &SubscribeRequest,
        now: Now,
    ) -> Result<Vec<Arc<Message>>, Refusal> {
        let SubscribeRequest { session, name, options, .. } = request;
        let is_new = self.check_subscription(request, Some(&name.filter))?;
        self.add_subscription(*session, name, *options);
        self.begin_subscription(request);
        if !request.wants_retained(is_new) {
            return Ok(Vec::new());
        }
        Ok(self.retained.matching(&name.filter, now.steady).map(|kept| kept.message.clone()).collect())
    }

    /// Holds a request to the limits, and to the rights on its `topics`. Without those, nothing will be kept of it.
    /// Returns whether the subscription is new.
    pub fn check_subscription(
        &self,
        request: &SubscribeRequest,
        topics: Option<&str>,
    ) -> Result<bool, Refusal> {
        let session = self.sessions.get(request.session);
        let session =
            session.ok_or_else(|| Refusal(Code::UnspecifiedError, "the session has ended".into()))?;
        topic::check_filter(&request.name.filter).map_err(Refusal::invalid)?;
        let (limits, is_new) = (&self.settings.limits, !session.subscriptions.contains_key(&request.name));
        let is_owed_retained = || {
            let about_now = self.next_tick;
            let has_any = |topics| self.retained.matching(topics, about_now).next().is_some();
            request.wants_retained(is_new) && topics.is_some_and(has_any)
        };
        // A replay is never cut short. What bounds them is that a client far behind cannot ask for another.
        let reason =
            if !session.backlog.takes_replay(limits) && (request.name.is_query() || is_owed_retained()) {
                "too many retained messages still wait for this client"
            } else if self.are_replays_full() && is_owed_retained() {
                "limits.total_backlog_bytes is reached, and retained messages still wait for other clients"
            } else if topics.is_none() || !is_new {
                ""
            } else if session.subscriptions.len() >= limits.subscriptions_per_client {
                "limits.subscriptions_per_client is reached"
            } else if request.name.is_query() && session.queries >= limits.queries_per_client {
                "limits.queries_per_client is reached"
            } else if self.subscription_bytes >= limits.subscription_bytes {
                "limits.subscription_bytes is reached"
            } else {
                ""
            };
        if !reason.is_empty() {
            return Err(Refusal(Code::QuotaExceeded, reason.into()));
        }
        topics.map_or(Ok(()), |topics| check_readable(&session.rights, topics)).map(|()| is_new)
    }

    fn are_replays_full(&self) -> bool {
        self.sessions.backlog_bytes() >= self.settings.limits.total_backlog_bytes
            && self.sessions.replay_bytes() >= self.settings.limits.backlog_reserve_bytes
    }

    /// Whether the matches of retained messages that the router has gathered may take so much memory.
    pub fn check_replays(&self, bytes: usize) -> Result<(), Refusal> {
        // A match is about twice the size of its message, and one query must be able to have them all.
        let most = self.settings.limits.total_backlog_bytes.max(2 * self.settings.limits.retained_bytes);
        if self.sessions.replay_bytes() + bytes <= most {
            return Ok(());
        }
        Err(Refusal(
            Code::QuotaExceeded,
            "there is no room now for so many matches of retained messages".into(),
        ))
    }

    /// Takes the place of the session's earlier one of that name, by [MQTT-3.8.4-3]. A query is only noted.
    pub fn add_subscription(&mut self, id: SessionId, name: &SubscriptionName, options: Options) {
        let earlier = self.note_subscription(id, name, options);
        if let Some(session) = self.sessions.get(id).filter(|_| earlier != Some(options))
            && let Some(store) = &session.store
        {
            store.update(name.key(&session.client), &to_record(name, options));
        }
    }

    /// Returns the options that it had.
    pub(super) fn note_subscription(
        &mut self,
        id: SessionId,
        name: &SubscriptionName,
        options: Options,
    ) -> Option<Options> {
        let session = self.sessions.get_mut(id)?;
        let earlier = session.subscriptions.insert(name.clone(), options);
        if earlier.is_none() {
            session.queries += usize::from(name.is_query());
            self.subscription_count += 1;
            self.subscription_bytes += name.weight();
        }
        if !name.is_query() {
            self.subscriptions.update(&name.filter, |place| {
                if earlier.is_some() {
                    Subscribers::remove(place, name, id);
                }
                Subscribers::add(place, name, None, Subscriber { session: id, options });
            });
        }
        earlier
    }

    /// Returns whether there was one.
    pub fn remove_subscription(&mut self, id: SessionId, name: &SubscriptionName) -> bool {
        let Some(session) = self.sessions.get_mut(id) else { return false };
        if session.subscriptions.remove(name).is_none() {
            return false;
        }
        self.subscription_count -= 1;
        self.subscription_bytes -= name.weight();
        if let Some(store) = &session.store {
            store.delete(name.key(&session.client));
        }
        if name.is_query() {
            session.queries -= 1;
        } else {
            self.subscriptions.update(&name.filter, |place| Subscribers::remove(place, name, id));
        }
        true
    }

    /// The session's messages wait for its SUBACK, and live ones for what is sent first.
    pub fn begin_subscription(&mut self, request: &SubscribeRequest) {
        if let Some(subscribing) = self.subscribing(request.connection) {
            subscribing.has_begun = true;
        }
        if let Some(session) = self.sessions.get_mut(request.session) {
            session.backlog.defer_live_messages(request.connection, &request.name.filter);
        }
    }

    /// Gives one filter its code in the SUBACK.
    pub fn finish_subscription(&mut self, request: &SubscribeRequest, outcome: Result<(), Refusal>) {
        if let Err(refusal) = &outcome {
            self.report_refusal(request.session, &request.name, refusal);
        }
        let Some(subscribing) = self.subscribing(request.connection) else {
            return self.end_subscribing(request.connection, request.session);
        };
        subscribing.awaits = None;
        subscribing.codes.push(match (outcome, request.options.qos) {
            (Ok(()), QoS::AtMostOnce) => Code::GrantedQos0,
            (Ok(()), QoS::AtLeastOnce) => Code::GrantedQos1,
            (Ok(()), QoS::ExactlyOnce) => Code::GrantedQos2,
            (Err(Refusal(code, reason)), _) => {
                subscribing.reason.get_or_insert(reason);
                code
            }
        });
        self.ready.push(request.connection);
    }

    pub fn report_refusal(&self, session: SessionId, name: &SubscriptionName, Refusal(_, reason): &Refusal) {
        if let Some((client, filter)) =
            self.sessions.get(session).map(|session| (&session.client, &name.filter))
        {
            let details = format_args!("{reason} (client {client:?}, filter {filter:?})");
            self.report.refused(Refused::Subscription, (client, filter), details);
        }
    }

    /// Queues what a SUBSCRIBE has asked for.
    pub fn send_answers(
        &mut self,
        id: SessionId,
        options: Options,
        messages: Vec<Arc<Message>>,
        retain: bool,
    ) {
        let Some(session) = self.sessions.get_mut(id) else { return };
        for message in messages {
            let (qos, cause) = (message.qos.min(options.qos), Cause::Subscribe);
            let is_lent = self.retained.lend(&message);
            session.send(
                Queued { message, qos, retain, subscription_id: options.id, cause, is_lent, row: None },
                &mut self.ready,
            );
        }
    }

    pub(super) fn unsubscribe(&mut self, id: ConnectionId, packet: v5::Unsubscribe) {
        let Some(session) = self.clients.get(&id).and_then(|client| client.session_id()) else { return };
        let (mut status, mut names) = (Vec::new(), Vec::new());
        for name in packet.topic_filters.iter().map(|filter| SubscriptionName::parse(filter)) {
            let existed = self.remove_subscription(session, &name);
            status.push(if existed {
                UnsubscribeAckReason::Success
            } else {
                UnsubscribeAckReason::NoSubscriptionExisted
            });
            if existed && name.is_query() {
                names.push(name);
            }
        }
        let is_stored = self.sessions.get(session).is_some_and(|session| session.store.is_some());
        let wait = match is_stored && status.contains(&UnsubscribeAckReason::Success) {
            // No match may follow the UNSUBACK, by [MQTT-3.10.4-2].
            _ if !names.is_empty() => Wait::Router,
            true => Wait::Store(self.commits.request(id)),
            false => Wait::NOTHING,
        };
        let ack = v5::UnsubscribeAck {
            packet_id: packet.packet_id,
            properties: Vec::new(),
            reason_string: None,
            status,
        };
        let reply = self
            .clients
            .get_mut(&id)
            .map(|client| client.connection.reply(Packet::UnsubscribeAck(ack), wait));
        if !names.is_empty() {
            self.inbox.push(Job::Unsubscribe { session, names, reply: ReplyTo::Client(id, reply) });
        }
    }
}

/// Refuses a filter that names one forbidden topic. With wildcards, each message is judged as it comes.
fn check_readable(rights: &Rights, filter: &str) -> Result<(), Refusal> {
    if topic::has_wildcard(filter) || rights.may_read(filter) {
        return Ok(());
    }
    Err(Refusal(Code::NotAuthorized, "the access rules do not let this client read there".into()))
}

fn check_group(SubscribeRequest { name, options, .. }: &SubscribeRequest) -> Result<(), Refusal> {
    match &name.group {
        // [MQTT-4.8.2-1], [MQTT-4.8.2-2]
        Some(group) if topic::check_name(group).is_err() => {
            Err(Refusal::invalid("a shared subscription needs a group name without wildcards"))
        }
        // [MQTT-3.8.3-4]
        Some(_) if options.no_local => Err(Refusal::invalid("a shared subscription cannot be no-local")),
        _ => Ok(()),
    }
}
