//! One message's round of its subscribers.

use std::cell::LazyCell;
use std::sync::Arc;

use bytestring::ByteString;
use rmqtt::types::{ClientId, HashMap, QoS};
use tildemq_plugin::topic_matches;

use super::backlog::Keeping;
use super::message::Message;
use super::parcel::{Cause, Parcel};
use super::publishing::{Routed, Sender};
use super::report::{Loss, Report};
use super::session::Session;
use super::subscriptions::{Audience, Group, QueryAudiences, Subscriber};
use crate::limits::Limits;

pub struct Round<'a> {
    pub limits: &'a Limits,
    pub sessions: &'a mut HashMap<ClientId, Session>,
    pub report: &'a mut Report,
    pub sender: Sender<'a>,
    pub original: &'a Message,
    /// The message repeats one on this topic, and so is no match for those who have had that.
    pub repeated_topic: Option<&'a str>,
    pub routed: &'a mut Routed,
}

impl Round<'_> {
    /// `render` is given the topic to deliver on. It is called once for each, and only when somebody is to get it.
    pub fn serve_query(
        &mut self,
        audiences: &mut QueryAudiences,
        render: impl Fn(ByteString) -> Option<Message>,
    ) {
        let (topic, prefix) = (&*self.original.topic, &audiences.prefix);
        let nested = LazyCell::new(|| render([prefix, "/", topic].concat().into()).map(Arc::new));
        audiences.by_topic.visit(topic, &mut |audience| self.serve(audience, || nested.as_ref()));
        if let Some(audience) = audiences.bare.as_mut().filter(|_| !topic.starts_with('$')) {
            let bare = LazyCell::new(|| render(prefix.clone()).map(Arc::new));
            self.serve(audience, || bare.as_ref());
        }
    }

    pub fn serve<'m>(&mut self, audience: &mut Audience, message: impl Fn() -> Option<&'m Arc<Message>>) {
        let repeated_topic = self
            .repeated_topic
            .filter(|topic| topic_matches(audience.topics.as_deref().unwrap_or("#"), topic));
        for subscriber in &audience.individuals {
            self.send(subscriber, repeated_topic, &message);
        }
        for group in audience.groups.values_mut() {
            if let Some(chosen) = self.choose(group) {
                group.turn = chosen + 1;
                self.send(&group.members[chosen], repeated_topic, &message);
            }
        }
    }

    /// The next in turn of the members that may read the topic: one with room if any has, and of those
    /// a connected one if any is.
    fn choose(&self, group: &Group) -> Option<usize> {
        let count = group.members.len();
        let mut best = None;
        for index in (0..count).map(|step| (group.turn + step) % count) {
            let member = &group.members[index];
            let Some(session) = self.sessions.get(&member.client) else { continue };
            let fitness =
                (session.backlog.has_room(Cause::Publish, self.limits), session.connection.is_some());
            if self.original.is_readable(&session.rights) && best.is_none_or(|(_, best)| fitness > best) {
                best = Some((index, fitness));
                if fitness == (true, true) {
                    break;
                }
            }
        }
        best.map(|(index, _)| index)
    }

    fn send<'m>(
        &mut self,
        subscriber: &Subscriber,
        repeated_topic: Option<&str>,
        message: impl Fn() -> Option<&'m Arc<Message>>,
    ) {
        let Subscriber { client, options } = subscriber;
        let Some(session) = self.sessions.get_mut(client) else { return };
        let is_echo = options.no_local() == Some(true) && self.sender == Sender::Client(client);
        let is_repeat = repeated_topic.is_some_and(|topic| session.rights.may_read(topic));
        // A match, too, is judged by the topic that it came from.
        if is_echo || is_repeat || !self.original.is_readable(&session.rights) {
            return;
        }
        let qos = self.original.qos.less_value(options.qos());
        match session.connection {
            None if qos == QoS::AtMostOnce => return,
            Some(_) if session.backlog.is_behind() => self.routed.should_yield = true,
            _ => {}
        }
        if !session.backlog.has_room(Cause::Publish, self.limits) {
            return self.report.lost(Loss::BacklogFull, client);
        }
        let Some(message) = message() else { return };
        let parcel = Parcel {
            message: message.clone(),
            qos,
            retain: message.retain && options.retain_as_published() == Some(true),
            subscription_id: options.subscription_identifier(),
            cause: Cause::Publish,
            row: None,
        };
        self.report.delivered += u64::from(!self.original.topic.starts_with('$'));
        match session.send(parcel, self.report) {
            Keeping::InMemory => {}
            Keeping::Stored => self.routed.must_store = true,
            Keeping::NoRoom => self.routed.has_no_room = true,
        }
    }
}
