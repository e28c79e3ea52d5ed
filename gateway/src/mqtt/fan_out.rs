//! One message's way into the backlogs of its subscribers.

use std::sync::Arc;

use rmqtt_codec::types::QoS;
use tildemq_plugin::topic_matches;

use super::backlog::Keeping;
use super::inbox::Outcome;
use super::message::Message;
use super::queued::{Cause, Queued};
use super::ready::Ready;
use super::session::Sessions;
use super::subscriptions::{Group, Subscriber, Subscribers};
use crate::limits::Limits;
use crate::report::{Loss, Report};

/// The message that a fan-out is for, by which access to whatever is made of it is judged.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub original: &'a Message,
    /// The client that has published it.
    pub client: Option<&'a str>,
    /// It repeats a message on this topic, and so is no match for those who have had that.
    pub repeated_topic: Option<&'a str>,
}

pub struct FanOut<'a> {
    pub(super) limits: &'a Limits,
    pub(super) sessions: &'a mut Sessions,
    pub(super) ready: &'a mut Ready,
    pub(super) report: &'a Report,
    pub(super) delivered: &'a mut u64,
    pub(super) source: Source<'a>,
    pub(super) outcome: &'a mut Outcome,
    /// Given where the publisher's earlier messages still wait for the router. See [`super::Publication::held`].
    pub(super) held: Option<&'a mut Vec<Subscriber>>,
}

impl FanOut<'_> {
    /// `message` is `None` for a match that could not be rendered.
    pub fn deliver(&mut self, subscribers: &mut Subscribers, message: Option<&Arc<Message>>) {
        let topics = subscribers.topics.as_deref().unwrap_or("#");
        let repeated_topic = self.source.repeated_topic.filter(|topic| topic_matches(topics, topic));
        for subscriber in &subscribers.individuals {
            self.send(subscriber, repeated_topic, message);
        }
        for group in subscribers.groups.values_mut() {
            if let Some(chosen) = self.choose(group) {
                group.next = chosen + 1;
                self.send(&group.members[chosen], repeated_topic, message);
            }
        }
    }

    /// The next in turn of the members that may read the topic: one with room if any has, and of those
    /// a connected one if any is.
    fn choose(&self, group: &Group) -> Option<usize> {
        let (count, original) = (group.members.len(), self.source.original);
        let mut best = None;
        for index in (0..count).map(|step| (group.next + step) % count) {
            let Some(session) = self.sessions.get(group.members[index].session) else { continue };
            let qos = original.qos.min(group.members[index].options.qos);
            let has_room = session.backlog.has_room(original, qos, self.limits);
            let fitness = (has_room, session.connection.is_some());
            if original.is_readable(&session.rights) && best.is_none_or(|(_, best)| fitness > best) {
                best = Some((index, fitness));
                if fitness == (true, true) {
                    break;
                }
            }
        }
        best.map(|(index, _)| index)
    }

    pub(super) fn send(
        &mut self,
        subscriber @ &Subscriber { session, options }: &Subscriber,
        repeated_topic: Option<&str>,
        message: Option<&Arc<Message>>,
    ) {
        let (Some(session), original) = (self.sessions.get_mut(session), self.source.original) else {
            return;
        };
        // [MQTT-3.8.3-3]
        let is_echo = options.no_local && self.source.client == Some(&session.client);
        let is_repeat = repeated_topic.is_some_and(|topic| session.rights.may_read(topic));
        if is_echo || is_repeat || !original.is_readable(&session.rights) {
            return;
        }
        self.outcome.has_subscriber = true;
        if let Some(held) = self.held.as_mut().filter(|_| session.queries > 0 || session.held_messages > 0) {
            session.held_messages += 1;
            return held.push(*subscriber);
        }
        // [MQTT-3.8.4-8]
        let qos = original.qos.min(options.qos);
        if session.connection.is_none() && qos == QoS::AtMostOnce {
            return;
        } else if !session.backlog.has_room(message.map_or(original, |own| own), qos, self.limits) {
            return self.report.lost(Loss::BacklogFull, &session.client);
        }
        let Some(message) = message else { return };
        self.outcome.has_subscriber_behind |=
            session.connection.is_some() && session.backlog.is_behind(self.limits);
        // [MQTT-3.3.1-12]
        let (retain, message) = (message.retain && options.retain_as_published, message.clone());
        let queued = Queued {
            message,
            qos,
            retain,
            subscription_id: options.id,
            cause: Cause::Publish,
            is_lent: false,
            row: None,
        };
        *self.delivered += u64::from(!original.topic.starts_with('$'));
        match session.send(queued, self.ready) {
            Keeping::InMemory => {}
            Keeping::Stored => self.outcome.must_store = true,
            Keeping::NoRoom => self.outcome.has_no_room = true,
        }
    }
}
