//! SUBSCRIBE and UNSUBSCRIBE, and what a new subscription is sent at once.

use std::fmt::Display;
use std::sync::Arc;

use bytestring::ByteString;
use rmqtt::codec::v5::{RetainHandling, SubscribeAckReason};
use rmqtt::types::{ClientId, Id, QoS, Subscribe, SubscriptionOptions, Unsubscribe};
use tildemq_plugin::{Filter, topic_matches};

use super::hub::Hub;
use super::message::Message;
use super::parcel::{Cause, Parcel};
use super::report::Refused;
use super::session::Session;
use super::subscriptions::{Interest, Subscriber, Subscription, SubscriptionName};
use crate::access::Rights;
use crate::store::{Item, Key, Table, records};
use crate::topic;

/// The code for the SUBACK, and the reason for the log.
struct Refusal(SubscribeAckReason, String);

fn invalid(reason: impl Display) -> Refusal {
    Refusal(SubscribeAckReason::TopicFilterInvalid, reason.to_string())
}

impl Hub {
    /// Returns whether the subscription goes to the store.
    pub fn subscribe(&mut self, id: &Id, request: &Subscribe) -> Result<bool, SubscribeAckReason> {
        // Copies: the packet's own strings would keep the connection's read buffer alive.
        let (filter, mut options) = (ByteString::from(&*request.topic_filter), request.opts.clone());
        let group = match &mut options {
            SubscriptionOptions::V3(options) => &mut options.shared_group,
            SubscriptionOptions::V5(options) => &mut options.shared_group,
        };
        *group = group.as_deref().map(ByteString::from);
        self.try_subscribe(id, &filter, &options)
            .map_err(|refusal| self.refuse(&id.client_id, &filter, refusal))
    }

    fn refuse(&mut self, client: &str, filter: &str, Refusal(code, reason): Refusal) -> SubscribeAckReason {
        let details = format_args!("{reason} (client {client:?}, filter {filter:?})");
        self.report.refused(Refused::Subscription, (client, filter), details);
        code
    }

    fn try_subscribe(
        &mut self,
        id: &Id,
        filter: &ByteString,
        options: &SubscriptionOptions,
    ) -> Result<bool, Refusal> {
        let Some(session) = self.sessions.get(&id.client_id).filter(|session| session.is_connected_by(id))
        else {
            return Err(Refusal(SubscribeAckReason::UnspecifiedError, "the session was taken over".into()));
        };
        let (client, name) = (session.client.clone(), (options.shared_group().cloned(), filter.clone()));
        let (rights, store) = (session.rights.clone(), session.store.clone());
        let held = session.subscriptions.get(&name).map(|held| record(filter, &held.options));
        check_group(options)?;
        // The engine speaks first, since it can say more about a wildcard in a query.
        let kind = self.engine.read_filter(filter).map_err(invalid)?;
        topic::check_filter(filter).map_err(invalid)?;
        self.check_limits(session, kind, held.is_none())?;
        match kind {
            Filter::Plain => check_readable(&rights, filter)?,
            Filter::Match { topics, .. } => check_readable(&rights, topics.unwrap_or("#"))?,
            Filter::Explain { query, topic } => {
                let explanation = self.explanation(&rights, query, topic);
                self.answer(&client, options, vec![explanation], false);
                return Ok(false);
            }
        }
        let (queries, wants_past) = (self.engine.query_count(), wants_retained(options, held.is_none()));
        let interest = self.enrol(&client, filter, kind, options.clone(), wants_past)?;
        let record = record(filter, options);
        if let Some(store) = store.as_ref().filter(|_| held.as_ref() != Some(&record)) {
            store.update(key(&client, &name), &record);
        }
        if wants_past {
            let retained = match interest {
                Interest::Match { query, .. } if self.engine.since(query).is_some() => Vec::new(),
                Interest::Match { query, .. } if self.engine.is_situation(query) => {
                    self.catch_up(&interest, self.engine.query_count() > queries)
                }
                _ => self.replay(&rights, &interest),
            };
            self.answer(&client, options, retained, true);
        }
        Ok(store.is_some())
    }

    /// Gives a session a subscription that it had before a restart or with another engine, if that still reads.
    pub fn reinstate(&mut self, client: &ClientId, filter: ByteString, options: SubscriptionOptions) {
        let name = (options.shared_group().cloned(), filter.clone());
        let kind = self.engine.read_filter(&filter).map_err(invalid);
        if let Err(refusal) = kind.and_then(|kind| self.enrol(client, &filter, kind, options, false)) {
            self.refuse(client, &filter, refusal);
            self.store.delete(key(client, &name));
        }
    }

    /// Starts routing to a subscription, in place of the session's earlier one of that name.
    fn enrol(
        &mut self,
        client: &ClientId,
        filter: &ByteString,
        kind: Filter<'_>,
        options: SubscriptionOptions,
        wants_past: bool,
    ) -> Result<Interest, Refusal> {
        let session = self.sessions.get(client);
        let rights = session.map_or(Rights::none(), |session| session.rights.clone());
        let user = session
            .and_then(|session| session.terms.user.clone())
            .unwrap_or_else(|| format!("client {client}"));
        let interest = match kind {
            Filter::Match { query, topics } => Interest::Match {
                query: self.subscribe_query(query, topics.unwrap_or("#"), &user, rights).map_err(invalid)?,
                prefix: filter
                    .slice_ref(&filter[..filter.len() - topics.map_or(0, |topics| topics.len() + 1)]),
                topics: topics.map(|topics| filter.slice_ref(topics)),
            },
            _ => Interest::Plain { filter: filter.clone() },
        };
        let name = (options.shared_group().cloned(), filter.clone());
        let since =
            if let Interest::Match { query, .. } = interest { self.engine.since(query) } else { None };
        if let (Interest::Match { query, .. }, true) =
            (&interest, since.is_some() && options.has_shared_group())
        {
            self.engine.unsubscribe(*query);
            return Err(invalid("a shared subscription cannot have `since=`"));
        }
        self.stop_routing(client, &name);
        self.subscriptions.add(&interest);
        let replay = since.filter(|_| wants_past).map(|since| self.start_replay(client, &name, since));
        if replay.is_none() {
            self.subscriptions
                .join(&interest, Subscriber { client: client.clone(), options: options.clone() });
        }
        if let Some(session) = self.sessions.get_mut(client) {
            session.queries += usize::from(kind != Filter::Plain);
            session.subscriptions.insert(name, Subscription { interest: interest.clone(), options, replay });
        }
        Ok(interest)
    }

    /// Returns whether that goes to the store.
    pub fn unsubscribe(&mut self, id: &Id, request: &Unsubscribe) -> bool {
        let name = (request.shared_group.clone(), request.topic_filter.clone());
        self.session_of(id).is_some() && self.withdraw(&id.client_id, &name)
    }

    /// Ends a subscription, if there is one. Returns whether that goes to the store.
    pub fn withdraw(&mut self, client: &ClientId, name: &SubscriptionName) -> bool {
        let was_held = self.stop_routing(client, name);
        let session = self.sessions.get(client).filter(|session| was_held && session.store.is_some());
        session.inspect(|session| self.store.delete(key(&session.client, name))).is_some()
    }

    fn stop_routing(&mut self, client: &ClientId, name: &SubscriptionName) -> bool {
        let Some(session) = self.sessions.get_mut(client) else { return false };
        let Some(Subscription { interest, .. }) = session.subscriptions.remove(name) else { return false };
        self.subscriptions.remove(&interest, client, name.0.as_ref());
        if let Interest::Match { query, .. } = interest {
            self.engine.unsubscribe(query);
            session.queries -= 1;
        }
        true
    }

    fn check_limits(&self, session: &Session, kind: Filter<'_>, is_new: bool) -> Result<(), Refusal> {
        let limits = &self.config.limits;
        // A replay is never cut short. What bounds them is that a client far behind cannot ask for another.
        let reason = match kind {
            _ if !session.backlog.has_room(Cause::Subscribe, limits) => {
                "more than limits.backlog_bytes of retained messages still wait for this client"
            }
            Filter::Explain { .. } => return Ok(()),
            _ if !is_new => return Ok(()),
            _ if session.subscriptions.len() >= limits.subscriptions_per_client.get() => {
                "limits.subscriptions_per_client is reached"
            }
            Filter::Match { .. } if session.queries >= limits.queries_per_client.get() => {
                "limits.queries_per_client is reached"
            }
            _ if self.subscriptions.bytes() >= limits.subscription_bytes.get() => {
                "limits.subscription_bytes is reached"
            }
            _ => return Ok(()),
        };
        Err(Refusal(SubscribeAckReason::QuotaExceeded, reason.into()))
    }

    fn explanation(&self, rights: &Rights, query: &str, topic: &str) -> Arc<Message> {
        let explanation = self.engine.explain(query, |source| rights.may_read(source));
        let mut message = Message::from_broker(topic, explanation, QoS::ExactlyOnce);
        message.properties.content_type = Some(ByteString::from_static("application/json"));
        Arc::new(message)
    }

    /// The retained messages, or their matches, that a new subscription gets.
    fn replay(&mut self, rights: &Rights, interest: &Interest) -> Vec<Arc<Message>> {
        let filter = match interest {
            Interest::Plain { filter } => filter,
            Interest::Match { topics, .. } => topics.as_deref().unwrap_or("#"),
        };
        let candidates =
            self.retained.matching(filter).filter(|retained| retained.message.is_readable(rights));
        let Interest::Match { query, .. } = interest else {
            return candidates.map(|retained| retained.message.clone()).collect();
        };
        let matches = candidates.filter_map(|retained| {
            let event = self.engine.replay(*query, &retained.input().message());
            let sees = |topic: &str| topic_matches(filter, topic) && rights.may_read(topic);
            event.matched().find(|query| event.is_news_to(*query, sees))?;
            let topic = interest.delivered_on(&retained.message.topic);
            Some(Arc::new(retained.message.tagged(event.tags()).matched(event.render(*query)?, topic)))
        });
        matches.collect()
    }

    /// Queues what a SUBSCRIBE has asked for. rmqtt writes the SUBACK before it looks at these.
    pub fn answer(
        &mut self,
        client: &ClientId,
        options: &SubscriptionOptions,
        messages: Vec<Arc<Message>>,
        retain: bool,
    ) {
        let Some(session) = self.sessions.get_mut(client) else { return };
        for message in messages {
            let qos = message.qos.less_value(options.qos());
            let subscription_id = options.subscription_identifier();
            let parcel = Parcel { message, qos, retain, subscription_id, cause: Cause::Subscribe, row: None };
            session.send(parcel, &mut self.report);
        }
    }
}

fn key(client: &ClientId, (group, filter): &SubscriptionName) -> Key {
    let share = group.as_ref().map(|group| format!("$share/{group}/")).unwrap_or_default();
    Key {
        table: Table::Subscriptions,
        owner: client.clone(),
        item: Item::Text(format!("{share}{filter}").into()),
    }
}

fn record(filter: &str, options: &SubscriptionOptions) -> records::Subscription {
    records::Subscription {
        filter: filter.into(),
        group: options.shared_group().map(ToString::to_string),
        qos: options.qos().value(),
        no_local: options.no_local() == Some(true),
        retain_as_published: options.retain_as_published() == Some(true),
        id: options.subscription_identifier(),
    }
}

/// Refuses a filter that names one forbidden topic. With wildcards, each message is judged as it comes.
fn check_readable(rights: &Rights, filter: &str) -> Result<(), Refusal> {
    if topic::has_wildcard(filter) || rights.may_read(filter) {
        return Ok(());
    }
    Err(Refusal(
        SubscribeAckReason::NotAuthorized,
        "the access rules do not let this client read there".into(),
    ))
}

fn check_group(options: &SubscriptionOptions) -> Result<(), Refusal> {
    match options.shared_group() {
        Some(name) if topic::check_name(name).is_err() => {
            Err(invalid("a shared subscription needs a group name without wildcards"))
        }
        Some(_) if options.no_local() == Some(true) => {
            Err(invalid("a shared subscription cannot be no-local"))
        }
        _ => Ok(()),
    }
}

fn wants_retained(options: &SubscriptionOptions, is_new: bool) -> bool {
    !options.has_shared_group()
        && match options.retain_handling() {
            None | Some(RetainHandling::AtSubscribe) => true,
            Some(RetainHandling::AtSubscribeNew) => is_new,
            Some(RetainHandling::NoAtSubscribe) => false,
        }
}
