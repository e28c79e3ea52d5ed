//! A message's way from its publisher into the backlog of each subscriber.

use std::cell::{LazyCell, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use rmqtt::codec::v5::PublishAckReason;
use rmqtt::types::{ClientId, CodecPublish, Id, PublishResult, QoS};
use tildemq_plugin::{is_reserved, topic_matches};

use super::hub::Hub;
use super::message::Message;
use super::report::{Loss, Refused};
use super::retained::Retained;
use super::round::Round;
use super::running_rule::RuleId;
use crate::access::Rights;
use crate::delivery::original_topic;
use crate::devices::OWN_CLIENT;
use crate::history::{Entry, number_at};
use crate::input::{Input, MayWrite, Receipt};
use crate::store::Store;
use crate::topic;

#[derive(Clone, Copy, PartialEq)]
pub enum Sender<'a> {
    Broker,
    Client(&'a ClientId),
    /// With the index of its outlet.
    Bridge(usize),
    Http(&'a Rights),
}

/// What has led to a message, as far as rules care.
#[derive(Clone, Copy, Default)]
pub struct Origin<'a> {
    pub chain: &'a [RuleId],
    /// Of a delivery that a rule publishes as it is.
    pub original_topic: Option<&'a str>,
    /// It is another broker's retained message, sent again on connecting.
    pub is_replay: bool,
}

/// What is left to do for a message that has been routed.
#[derive(Default)]
pub struct Routed {
    /// A subscriber is behind, and should get a turn.
    pub should_yield: bool,
    /// It is not to be acknowledged until the store has committed.
    pub must_store: bool,
    /// A limit kept it from being stored.
    pub has_no_room: bool,
}

impl Routed {
    /// Waits for the store if the publisher `is_owed` an acknowledgement, or would outrun the disk.
    pub async fn is_written(&self, store: &Store, is_owed: bool) -> bool {
        if self.should_yield {
            // Or a burst that is already in the socket would outrun even a subscriber that reads at once.
            tokio::task::yield_now().await;
        }
        !(self.must_store && (is_owed || store.is_behind())) || store.commit().await
    }
}

impl Hub {
    /// Routes a client's packet if it may publish there. The error is the answer to it.
    pub fn publish(&mut self, id: &Id, packet: &CodecPublish) -> Result<Routed, PublishResult> {
        let client = &id.client_id;
        let session =
            self.sessions.get(client).filter(|session| session.is_connected_by(id) && !self.stopping);
        // Closing is the only way to withhold an MQTT 3.1.1 acknowledgement.
        let session = session
            .ok_or_else(|| PublishResult::reason_code(PublishAckReason::UnspecifiedError, None, true))?;
        let is_once = packet.qos == QoS::ExactlyOnce;
        if is_once && session.repeats.is_repeat(packet) {
            return Ok(Routed { must_store: true, ..Routed::default() });
        }
        self.admit(client, &packet.topic, session.rights.may_write(&packet.topic))?;
        let mut routed =
            self.route(Sender::Client(client), Message::from_client(packet, &self.config.limits));
        if is_once
            && !routed.has_no_room
            && let Some(session) = self.sessions.get_mut(client)
        {
            routed.must_store |= session.repeats.note(packet);
        }
        Ok(routed)
    }

    pub fn publish_will(&mut self, client: &ClientId) {
        let Some(session) = self.sessions.get_mut(client).filter(|_| !self.stopping) else { return };
        let Some(will) = session.take_will() else { return };
        let may_write = session.rights.may_write(&will.topic);
        if self.admit(client, &will.topic, may_write).is_ok() {
            self.route(Sender::Client(client), Message::from_client(&will, &self.config.limits));
        }
    }

    /// Whether a bridge may publish on a topic.
    pub fn check_topic(&mut self, bridge: &str, topic: &str) -> Result<(), PublishResult> {
        self.admit(bridge, topic, true)
    }

    pub fn admit(&mut self, client: &str, topic: &str, may_write: bool) -> Result<(), PublishResult> {
        let (code, reason) = if let Err(fault) = topic::check_name(topic) {
            (PublishAckReason::TopicNameInvalid, fault)
        } else if is_the_brokers_own(topic) {
            (PublishAckReason::NotAuthorized, "only the broker publishes there")
        } else if !may_write {
            (PublishAckReason::NotAuthorized, "the access rules do not let this client write there")
        } else {
            self.report.received += 1;
            return Ok(());
        };
        self.report.refused(
            Refused::Message,
            (client, topic),
            format_args!("{reason} (client {client:?}, topic {topic:?})"),
        );
        let breaks_protocol = code == PublishAckReason::TopicNameInvalid;
        Err(PublishResult::reason_code(code, Some(reason.into()), breaks_protocol))
    }

    pub fn route(&mut self, sender: Sender<'_>, message: Message) -> Routed {
        self.route_from(sender, message, Origin::default())
    }

    /// Routes a message, and all that rules publish on its account.
    pub fn route_from(&mut self, sender: Sender<'_>, message: Message, origin: Origin<'_>) -> Routed {
        self.advance();
        let mut routed = self.route_one(sender, message, origin);
        self.follow_rules(&mut routed);
        routed
    }

    /// Sends a message to plain subscribers, through the queries and across bridges, and retains it if it asks for that.
    pub fn route_one(&mut self, sender: Sender<'_>, message: Message, origin: Origin<'_>) -> Routed {
        if let Some(outlet) = self.outlets.iter().find(|outlet| outlet.has_sent(&message)) {
            self.report.lost(Loss::Looped, &outlet.name);
            return Routed::default();
        }
        let (themes, arrived) = (message.themes(), SystemTime::now());
        let original = Arc::new(message);
        let (topic, payload, retain) = (&*original.topic, &original.payload[..], original.retain);
        let (client, rights) = match sender {
            Sender::Client(id) => (&**id, self.sessions.get(id).map(|session| &session.rights)),
            Sender::Http(rights) => ("", Some(rights)),
            Sender::Broker => (OWN_CLIENT, None),
            Sender::Bridge(_) => ("", None),
        };
        // A delivery from another gateway is all that is known here of its device.
        let original_topic = origin.original_topic.or_else(|| {
            original_topic(payload).filter(|stated| *stated != topic && self.roster.has_topic(stated))
        });
        let forbidden = RefCell::new(BTreeSet::new());
        let may_write = |other: &str| {
            let is_allowed = match (rights, sender) {
                (Some(rights), _) => rights.may_write(other),
                (None, Sender::Bridge(index)) if !self.outlets[index].takes_in(other) => false,
                (None, _) => tildemq_plugin::is_in_reach(topic, other),
            };
            forbidden.borrow_mut().extend((!is_allowed).then(|| other.to_owned()));
            is_allowed
        };
        let may_write = (rights != Some(&Rights::All)).then_some::<MayWrite<'_>>(&may_write);
        let (revision, causes) = (self.engine.revision(), self.rules.queries_of(origin.chain));
        let input = Input {
            topic,
            payload,
            themes: &themes,
            client,
            retain,
            arrival: arrived,
            original_topic,
            has_source_apart: false,
        };
        let event =
            input.publish(&mut self.engine, Receipt { steady_time: self.now, may_write, causes: &causes });
        let fault = event.undecodable();
        fault.iter().for_each(|reason| self.report.undecodable(topic, reason));
        let tagged = LazyCell::new(|| original.tagged(event.tags()));
        let plain =
            if self.config.tag_plain_deliveries { Arc::new(tagged.clone()) } else { original.clone() };

        let mut routed = Routed::default();
        let mut round = Round {
            limits: &self.config.limits,
            sessions: &mut self.sessions,
            report: &mut self.report,
            sender,
            original: &original,
            repeated_topic: None,
            routed: &mut routed,
        };
        self.subscriptions.plain.visit(topic, &mut |audience| round.serve(audience, || Some(&plain)));
        for query in event.matched() {
            let Some(audiences) = self.subscriptions.queries.get_mut(&query) else { continue };
            round.repeated_topic = original_topic.filter(|_| !event.is_news_to(query, |_| true));
            round.serve_query(audiences, |on| Some(tagged.matched(event.render(query)?, on)));
        }
        if !origin.is_replay {
            self.rules.offer(topic, &event, origin.chain);
        }
        if !topic.starts_with('$') {
            let (kind, arrival, qos) = (event.kind(), number_at(arrived), original.qos.value());
            let entry = Entry {
                kind,
                arrival,
                qos,
                retain,
                topic,
                client,
                original_topic,
                has_source_apart: event.has_source_apart(),
                themes: &themes.join(","),
                payload,
            };
            let is_clearing = retain && payload.is_empty();
            if event.has_readings() || is_clearing {
                self.history.record(&entry, self.now);
            }
            if is_clearing {
                self.roster.note_clearing(topic, self.now);
            } else if event.has_readings() || fault.is_some() {
                self.roster.note(&entry, fault.as_deref(), Some(self.now));
            }
            if original_topic.is_none() && !self.announcer.hear(topic, payload, &event, revision, self.now) {
                self.report.lost(Loss::EntitiesFull, topic);
            }
        }
        self.taps.iter().for_each(|tap| tap.offer(topic, &event, &mut self.report));
        for (_, outlet) in
            self.outlets.iter_mut().enumerate().filter(|(index, _)| sender != Sender::Bridge(*index))
        {
            outlet.offer(&original, &event, &mut routed, &mut self.report);
        }
        if let Some(lesson) = event.lesson() {
            routed.must_store = true;
            if !self.announcements.keep(&original.topic, original.payload.slice_ref(lesson), forbidden.take())
            {
                self.report.lost(Loss::AnnouncementsFull, topic);
            }
        }
        if original.retain {
            routed.must_store = true;
            let retained = Retained {
                message: plain,
                themes: themes.clone(),
                client: client.into(),
                arrived,
                received: Some(self.now),
                original_topic: original_topic.map(String::from),
                has_source_apart: event.has_source_apart(),
            };
            if !self.retained.set(retained, self.config.limits.retained_bytes.get()) {
                self.report.lost(Loss::RetainedFull, topic);
                routed.has_no_room = true;
            }
        }
        self.deliver_occurrences(origin, &mut routed);
        routed
    }
}

fn is_the_brokers_own(topic: &str) -> bool {
    topic.starts_with('$')
        && (is_reserved(topic)
            || topic_matches("$share/#", topic)
            // Where a Mosquitto bridge reports its link, as Mosquitto allows too.
            || topic_matches("$SYS/#", topic) && !topic_matches("$SYS/broker/connection/+/state", topic))
}
