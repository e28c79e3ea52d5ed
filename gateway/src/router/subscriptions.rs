//! Who is subscribed to which query.

use std::cell::LazyCell;
use std::sync::Arc;

use bytestring::ByteString;
use foldhash::HashMap;
use tildemq_plugin::{QueryId, topic_matches};

use crate::access::Rights;
use crate::mqtt::{
    Message, Options, Outcome, SessionId, SharedCore, Source, Subscriber, Subscribers, SubscriptionName,
    SubscriptionTree,
};

/// What a `$match` filter asks for.
#[derive(Clone)]
pub struct Interest {
    pub query: QueryId,
    /// `$match/<query>` as it was typed, and the topic filter after it.
    pub prefix: ByteString,
    pub topics: Option<ByteString>,
    /// For a report, [that](Rights::seal) of the rights with which it is made.
    pub seal: Option<ByteString>,
}

impl Interest {
    pub fn topics(&self) -> &str {
        self.topics.as_deref().unwrap_or("#")
    }

    pub fn sees(&self, topic: &str, rights: &Rights) -> bool {
        topic_matches(self.topics(), topic) && rights.may_read(topic)
    }

    /// The topic on which it gets what comes from another.
    pub fn delivered_on(&self, topic: &str) -> ByteString {
        if self.topics.is_some() { below(&self.prefix, topic) } else { self.prefix.clone() }
    }
}

/// A report is from no one topic, and is delivered on one that its filter takes.
pub fn report_topic(filter: &str) -> String {
    filter.replace(['+', '#'], "report")
}

fn below(prefix: &str, topic: &str) -> ByteString {
    (String::with_capacity(prefix.len() + 1 + topic.len()) + prefix + "/" + topic).into()
}

pub struct Subscription {
    pub interest: Interest,
    pub options: Options,
    /// The serial number of its replay of the history. Until that ends it gets nothing live.
    pub replay: Option<u64>,
}

/// The live subscribers of one query, which the engine tells from others by its text.
pub struct QuerySubscribers {
    prefix: ByteString,
    /// Of `$match/<query>` itself.
    bare: Option<Subscribers>,
    by_topic: SubscriptionTree,
    /// For a report, whose subscribers all have one filter and the same rights: its topic, and their seal.
    report: Option<(String, ByteString)>,
}

impl QuerySubscribers {
    pub fn seal(&self) -> Option<&str> {
        self.report.as_ref().map(|(_, seal)| &**seal)
    }

    /// `render` is given the topic to deliver on. It is called once for each, and only if a filter takes the message.
    pub fn deliver(
        &mut self,
        core: &SharedCore,
        source: Source<'_>,
        outcome: &mut Outcome,
        render: impl Fn(ByteString) -> Vec<Arc<Message>>,
    ) {
        let (topic, prefix) =
            (self.report.as_ref().map_or(&*source.original.topic, |(topic, _)| topic), &self.prefix);
        // Rendering comes first, since the network would wait for it under the lock.
        let mut send = |subscribers: &mut Subscribers, messages: &[Arc<Message>]| {
            for message in messages.iter().map(Some).chain(messages.is_empty().then_some(None)) {
                core.lock().fan_out(source, outcome).deliver(subscribers, message);
            }
        };
        let nested = LazyCell::new(|| render(below(prefix, topic)));
        self.by_topic.visit(topic, &mut |subscribers| send(subscribers, &nested));
        if let Some(subscribers) = self.bare.as_mut().filter(|_| !topic.starts_with('$')) {
            send(subscribers, &render(prefix.clone()));
        }
    }
}

#[derive(Default)]
pub struct Subscriptions {
    by_session: HashMap<SessionId, HashMap<SubscriptionName, Subscription>>,
    by_query: HashMap<QueryId, QuerySubscribers>,
}

impl Subscriptions {
    pub fn get(&self, session: SessionId, name: &SubscriptionName) -> Option<&Subscription> {
        self.by_session.get(&session)?.get(name)
    }

    pub fn of_session(&self, session: SessionId) -> impl Iterator<Item = (&SubscriptionName, &Subscription)> {
        self.by_session.get(&session).into_iter().flatten()
    }

    pub fn of_query(&mut self, query: QueryId) -> Option<&mut QuerySubscribers> {
        self.by_query.get_mut(&query)
    }

    pub fn iter(&self) -> impl Iterator<Item = (SessionId, &SubscriptionName, &Subscription)> {
        self.by_session
            .iter()
            .flat_map(|(session, own)| own.iter().map(|(name, held)| (*session, name, held)))
    }

    /// The session must have none of that name.
    pub fn insert(&mut self, session: SessionId, name: &SubscriptionName, new: Subscription) {
        if new.replay.is_none() {
            let (topics, subscriber) =
                (new.interest.topics.as_ref(), Subscriber { session, options: new.options });
            self.update(&new.interest, |place| Subscribers::add(place, name, topics, subscriber));
        }
        self.by_session.entry(session).or_default().insert(name.clone(), new);
    }

    pub fn remove(&mut self, session: SessionId, name: &SubscriptionName) -> Option<Subscription> {
        let own = self.by_session.get_mut(&session)?;
        let removed = own.remove(name)?;
        if own.is_empty() {
            self.by_session.remove(&session);
        }
        self.update(&removed.interest, |place| Subscribers::remove(place, name, session));
        Some(removed)
    }

    /// Keeps nothing of a query that ends up without subscribers.
    fn update(
        &mut self,
        interest @ Interest { query, prefix, topics, seal }: &Interest,
        change: impl FnOnce(&mut Option<Subscribers>),
    ) {
        let new = || QuerySubscribers {
            prefix: prefix.clone(),
            bare: None,
            by_topic: SubscriptionTree::default(),
            report: seal.clone().map(|seal| (report_topic(interest.topics()), seal)),
        };
        let all = self.by_query.entry(*query).or_insert_with(new);
        match topics {
            Some(filter) => all.by_topic.update(filter, change),
            None => change(&mut all.bare),
        }
        if all.bare.is_none() && all.by_topic.is_empty() {
            self.by_query.remove(query);
        }
    }
}
