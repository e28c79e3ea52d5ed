//! A message's way from its publisher to plain subscribers and the inbox, and its acknowledgement.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Instant;

use rmqtt_codec::types::QoS;
use rmqtt_codec::v5::{
    DisconnectReasonCode as Code, Packet, PublishAck, PublishAck2, PublishAck2Reason, PublishAckReason,
};
use tildemq_plugin::{is_reserved, topic_matches};

use super::codec::{Disconnection, Incoming};
use super::connection::{RECEIVE_MAXIMUM, Reply, ReplyId, Wait};
use super::driving::BUSY_TICK;
use super::inbox::{self, HeldRecord, InboxRecord, ReplyTo};
use super::{
    ClientId, ConnectionId, Core, FanOut, Job, Message, Options, Outcome, Publication, Publisher, Retained,
    Source,
};
use crate::clock::Now;
use crate::report::{Loss, Refused};
use crate::store::Table;
use crate::topic;

/// The user property that lists the bridges by which a message has left.
pub const VIA: &str = "tildemq-via";
const NO_ROOM: &str = "it was delivered, but there is no room to store it";

/// Why a message may not be published under its topic.
pub enum TopicRefusal {
    Malformed(&'static str),
    Forbidden(&'static str),
}

impl Core {
    pub(super) fn publish(
        &mut self,
        id: ConnectionId,
        packet: Incoming,
        now: Now,
    ) -> Result<(), Disconnection> {
        let Some(client) = self.clients.get(&id) else { return Ok(()) };
        let Some((session_id, session)) =
            client.session_id().and_then(|id| Some((id, self.sessions.get(id)?)))
        else {
            return Ok(());
        };
        // Closing is the only way to withhold an MQTT 3.1.1 acknowledgement.
        if self.is_stopping {
            return Err(Disconnection(Code::ServerShuttingDown, "the broker is stopping"));
        }
        let receipt = packet.packet_id.filter(|_| packet.message.qos == QoS::ExactlyOnce);
        if receipt.is_some_and(|receipt| session.receipts.is_repeat(receipt, &packet)) {
            let reply = self.expect_acknowledgement(id, &packet, None);
            self.acknowledge(
                id,
                reply,
                Outcome { has_subscriber: true, must_store: true, ..Outcome::default() },
                now,
            );
            return Ok(());
        }
        // [MQTT-3.3.4-7]. QoS 1 alone cannot get there, since the connection pauses first.
        let is_at_maximum = session.receipts.count() >= RECEIVE_MAXIMUM.get().into();
        if is_at_maximum && packet.message.qos != QoS::AtMostOnce && client.connection.is_v5() {
            return Err(Disconnection(Code::ReceiveMaximumExceeded, "it has exceeded the Receive Maximum"));
        }
        let (name, rights, is_durable) =
            (session.client.clone(), session.rights.clone(), session.store.is_some());
        match self.admit(&name, &packet.message.topic, rights.may_write(&packet.message.topic)) {
            Ok(()) => {}
            // [MQTT-3.3.2-2]
            Err(TopicRefusal::Malformed(reason)) => {
                self.close(id, Some(Disconnection(Code::TopicNameInvalid, reason)), now);
                return Ok(());
            }
            Err(TopicRefusal::Forbidden(reason)) => {
                self.expect_acknowledgement(id, &packet, Some(reason));
                return Ok(());
            }
        }
        let reply = self.expect_acknowledgement(id, &packet, None);
        let mut message = packet.message;
        message.start_expiring(self.settings.limits.message_expiry_seconds, now.steady);
        let mut publication = Publication::new(message, Publisher::Client { id: name, rights }, now);
        // A repeat will be passed over, so the packet id may be stored only together with the message.
        let _atomic = (receipt.is_some() && is_durable).then(|| self.store.atomic());
        let is_accepted = self.accept(&mut publication);
        if let Some((receipt, session)) = receipt.zip(self.sessions.get_mut(session_id))
            && session.receipts.insert(receipt)
            && is_accepted
        {
            let user = session.record.user.clone();
            publication.outcome.must_store = true;
            self.store_publication(&mut publication, user);
        }
        if !is_accepted {
            self.acknowledge(id, reply, publication.outcome, now);
        } else if let Some(client) = self.clients.get_mut(&id) {
            client.unrouted_bytes += publication.message.weight();
            self.inbox.push(Job::Route(Publication { reply: ReplyTo::Client(id, reply), ..publication }));
        }
        Ok(())
    }

    /// Takes a message that has not come over MQTT, and has been [admitted](Self::admit).
    pub fn submit(
        &mut self,
        mut message: Message,
        publisher: Publisher,
        now: Now,
        done: Box<dyn FnOnce(Outcome) + Send>,
    ) {
        message.start_expiring(self.settings.limits.message_expiry_seconds, now.steady);
        let mut publication = Publication::new(message, publisher, now);
        if self.accept(&mut publication) {
            self.inbox.push(Job::Route(Publication { reply: ReplyTo::Caller(done), ..publication }));
        } else {
            done(publication.outcome);
        }
    }

    /// Counts a message as received or refused. `who` is for the log.
    pub fn admit(&mut self, who: &str, topic: &str, may_write: bool) -> Result<(), TopicRefusal> {
        let refusal = if let Err(fault) = topic::check_name(topic) {
            TopicRefusal::Malformed(fault)
        } else if is_the_brokers_own(topic) {
            TopicRefusal::Forbidden("only the broker publishes there")
        } else if !may_write {
            TopicRefusal::Forbidden("the access rules do not let this client write there")
        } else {
            self.received += 1;
            return Ok(());
        };
        let (TopicRefusal::Malformed(reason) | TopicRefusal::Forbidden(reason)) = refusal;
        let details = format_args!("{reason} (client {who:?}, topic {topic:?})");
        self.report.refused(Refused::Message, (who, topic), details);
        Err(refusal)
    }

    /// The first step of every message. Returns false if it has left by a bridge, and so has come round.
    pub fn accept(&mut self, publication: &mut Publication) -> bool {
        let mut via = publication.message.properties.user_properties.iter().filter(|(name, _)| name == VIA);
        if let Some((bridge, _)) = via.find_map(|(_, id)| self.bridges.iter().find(|(_, own)| **id == **own))
        {
            self.report.lost(Loss::Looped, bridge);
            return false;
        }
        if !self.settings.tags_plain_deliveries {
            // The broker's own messages do not go through the inbox, and a client may have taken its id.
            let is_behind = !matches!(publication.publisher, Publisher::Broker)
                && self.inbox.has_unfinished(&publication.publisher);
            self.forward_holding(publication, publication.message.clone(), is_behind);
        }
        true
    }

    /// Sends `plain` to the plain subscribers of a message, and retains it if it asks for that.
    pub fn forward(&mut self, publication: &mut Publication, plain: Arc<Message>) {
        self.forward_holding(publication, plain, false);
    }

    fn forward_holding(&mut self, publication: &mut Publication, plain: Arc<Message>, may_hold: bool) {
        let Publication { message: original, publisher, arrival, outcome, held, .. } = publication;
        publication.is_forwarded = true;
        let mut fan_out = FanOut {
            limits: &self.settings.limits,
            sessions: &mut self.sessions,
            ready: &mut self.ready,
            report: &self.report,
            delivered: &mut self.delivered,
            source: Source { original, client: publisher.mqtt_client(), repeated_topic: None },
            outcome,
            held: may_hold.then_some(held),
        };
        self.subscriptions
            .visit(&original.topic, &mut |subscribers| fan_out.deliver(subscribers, Some(&plain)));
        // [MQTT-3.3.1-5]
        if original.retain {
            outcome.must_store = true;
            let retained = Retained {
                message: plain,
                themes: original.themes(),
                client: publisher.client_id(),
                arrived: arrival.wall,
                received: Some(arrival.steady),
                provenance: Default::default(),
                is_routed: false,
            };
            if !self.retained.set(retained, self.settings.limits.retained_bytes) {
                self.report.lost(Loss::RetainedFull, &original.topic);
                outcome.has_no_room = true;
            }
        }
    }

    /// Keeps a client's message through a crash that comes before the router has read it.
    pub(super) fn store_publication(&self, publication: &mut Publication, user: Option<String>) {
        if self.store.is_durable() && publication.row.is_none() {
            let (message, client) =
                (publication.message.record(), publication.publisher.client_id().to_string());
            let held = publication.held.iter().filter_map(|subscriber| {
                let session =
                    self.sessions.get(subscriber.session).filter(|session| session.store.is_some())?;
                let Options { qos, retain_as_published, id, .. } = subscriber.options;
                Some(HeldRecord {
                    client: session.client.to_string(),
                    qos: qos.value(),
                    retain_as_published,
                    id,
                })
            });
            let record = InboxRecord {
                message,
                client,
                user,
                is_forwarded: publication.is_forwarded,
                held: held.collect(),
            };
            self.store.insert(inbox::key(*publication.row.insert(self.store.next_number())), &record);
        }
    }

    /// Keeps the acknowledgement's place among the replies, as [MQTT-4.6.0-2] asks of clients. With a `refusal` it is complete.
    fn expect_acknowledgement(
        &mut self,
        id: ConnectionId,
        packet: &Incoming,
        refusal: Option<&str>,
    ) -> Option<ReplyId> {
        let reason_code =
            if refusal.is_some() { PublishAckReason::NotAuthorized } else { PublishAckReason::Success };
        let (packet_id, reason_string) = (packet.packet_id?, refusal.map(Into::into));
        let ack = PublishAck { packet_id, reason_code, reason_string, properties: Vec::new() };
        let ack = if packet.message.qos == QoS::ExactlyOnce {
            Packet::PublishReceived(ack)
        } else {
            Packet::PublishAck(ack)
        };
        let wait = if refusal.is_some() { Wait::NOTHING } else { Wait::Router };
        let topic = &packet.message.topic;
        let topic = refusal.is_none().then(|| topic[..topic.floor_char_boundary(256)].into());
        Some(self.clients.get_mut(&id)?.connection.replies().push(Reply { packet: ack, wait, topic }))
    }

    pub(super) fn acknowledge(
        &mut self,
        id: ConnectionId,
        reply: Option<ReplyId>,
        outcome: Outcome,
        now: Now,
    ) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        if outcome.has_subscriber_behind {
            client.note_subscriber_behind(now.steady);
        }
        let Some(reply) = reply else {
            if outcome.must_store && self.store.is_behind() {
                client.throttle = self.commits.request(id);
                self.ready.push(id);
            }
            return;
        };
        let Some(Reply { packet, wait, .. }) = client.connection.replies().get_mut(reply) else { return };
        *wait = if outcome.must_store { Wait::Store(self.commits.request(id)) } else { Wait::NOTHING };
        if let (Packet::PublishAck(ack) | Packet::PublishReceived(ack), false) =
            (packet, outcome.has_subscriber)
        {
            ack.reason_code = PublishAckReason::NoMatchingSubscribers;
        }
        if outcome.has_no_room {
            self.withhold(id, reply, now);
        }
        self.ready.push(id);
    }

    /// Refuses a message that could not be stored, if this reply is to one.
    pub(super) fn withhold(&mut self, id: ConnectionId, reply: ReplyId, now: Now) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        let (is_v5, session) =
            (client.connection.is_v5(), client.session_id().and_then(|id| self.sessions.get_mut(id)));
        let Some(Reply { packet, topic, .. }) = client.connection.replies().get_mut(reply) else { return };
        let (Some(topic), Packet::PublishAck(ack) | Packet::PublishReceived(ack)) =
            (topic.take(), &mut *packet)
        else {
            return;
        };
        (ack.reason_code, ack.reason_string) = (PublishAckReason::QuotaExceeded, Some(NO_ROOM.into()));
        let name = session.as_ref().map_or_else(ClientId::new, |session| session.client.clone());
        // [MQTT-4.3.3-9]: it is new if it comes again.
        if let (Packet::PublishReceived(ack), Some(session)) = (packet, session) {
            session.receipts.remove(ack.packet_id.get());
        }
        let details = format_args!("{NO_ROOM} (client {name:?}, topic {topic:?})");
        self.report.refused(Refused::Acknowledgement, &name, details);
        if !is_v5 {
            client.connection.replies().abandon_from(reply);
            self.close(id, None, now);
        }
    }

    /// For a PUBREL.
    pub(super) fn release(&mut self, id: ConnectionId, packet_id: NonZeroU16) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        let Some(session) = client.session_id().and_then(|id| self.sessions.get_mut(id)) else { return };
        let is_known = session.receipts.remove(packet_id.get());
        let reason_code =
            if is_known { PublishAck2Reason::Success } else { PublishAck2Reason::PacketIdNotFound };
        // The client may then use the id again, by [MQTT-4.3.3-12], so a crash must not bring it back.
        let wait =
            if session.store.is_some() { Wait::Store(self.commits.request(id)) } else { Wait::NOTHING };
        let ack = PublishAck2 { packet_id, reason_code, properties: Vec::new(), reason_string: None };
        client.connection.reply(Packet::PublishComplete(ack), wait);
    }

    /// Stores and acknowledges the messages that have waited too long behind another's work.
    pub(super) fn acknowledge_overdue(&mut self, now: Now) {
        let (mut jobs, mut acknowledged) = (std::mem::take(&mut self.inbox.jobs), Vec::new());
        for job in &mut jobs {
            let Job::Route(publication) = job else { continue };
            let ReplyTo::Client(id, Some(reply)) = publication.reply else { continue };
            let Some(client) = self.clients.get(&id) else { continue };
            // The wait for its publisher's earlier messages counts too.
            let since = client.waiting_since.into_iter().fold(publication.arrival.steady, Instant::min);
            let is_overdue =
                inbox::is_overdue(since, now.steady) && now.steady >= publication.arrival.steady + BUSY_TICK;
            let Some((_, login)) = client.session.as_ref().filter(|_| is_overdue) else { continue };
            let has_room =
                || self.store.has_room(Table::Inbox, self.inbox.bytes() as u64, publication.message.size());
            if Some(id) != self.inbox.being_served && (!self.store.is_durable() || has_room()) {
                self.store_publication(publication, login.user().map(String::from));
                publication.reply = ReplyTo::Client(id, None);
                acknowledged.push((
                    id,
                    reply,
                    Outcome { has_subscriber: true, must_store: true, ..publication.outcome },
                ));
            }
        }
        self.inbox.jobs = jobs;
        for (id, reply, outcome) in acknowledged {
            self.acknowledge(id, Some(reply), outcome, now);
        }
    }
}

fn is_the_brokers_own(topic: &str) -> bool {
    topic.starts_with('$')
        && (is_reserved(topic)
            || topic_matches("$share/#", topic)
|| topic_matches("$sparql/#", topic)
            // Where a Mosquitto bridge reports its link, as Mosquitto allows too.
            || topic_matches("$SYS/#", topic) && !topic_matches("$SYS/broker/connection/+/state", topic))
}
