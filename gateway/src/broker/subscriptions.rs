//! Who is subscribed to what: by topic filter, and by query.

use bytestring::ByteString;
use rmqtt::types::{ClientId, HashMap, SharedGroup, SubscriptionOptions, TopicFilter};
use tildemq_plugin::QueryId;

use super::filter_tree::FilterTree;

/// A subscription's name: `a`, `$share/g/a` and `$share/h/a` are three.
pub type SubscriptionName = (Option<SharedGroup>, TopicFilter);

/// As its session holds it.
pub struct Subscription {
    pub interest: Interest,
    pub options: SubscriptionOptions,
    /// The number of the replay that it is in, while it gets nothing live.
    pub replay: Option<u64>,
}

/// What a subscription asks for.
#[derive(Clone)]
pub enum Interest {
    Plain {
        filter: ByteString,
    },
    /// `prefix` is `$match/<query>` as it was typed, and `topics` the filter after it.
    Match {
        query: QueryId,
        prefix: ByteString,
        topics: Option<ByteString>,
    },
}

impl Interest {
    /// The topic on which it gets what comes from another.
    pub fn delivered_on(&self, topic: &str) -> ByteString {
        match self {
            Interest::Plain { .. } => topic.into(),
            Interest::Match { prefix, topics: Some(_), .. } => [prefix, "/", topic].concat().into(),
            Interest::Match { prefix, .. } => prefix.clone(),
        }
    }

    /// About the memory that a subscription takes: itself, a node for each level, and a query's terms.
    fn weight(&self) -> usize {
        let (topics, query) = match self {
            Interest::Plain { filter } => (&**filter, 0),
            Interest::Match { prefix, topics, .. } => {
                (topics.as_deref().unwrap_or_default(), 1024 + 64 * prefix.len())
            }
        };
        512 + 2 * topics.len() + 512 * topics.split('/').count() + query
    }
}

pub struct Subscriber {
    pub client: ClientId,
    pub options: SubscriptionOptions,
}

/// The members of a `$share` group.
#[derive(Default)]
pub struct Group {
    pub members: Vec<Subscriber>,
    /// The member to ask first.
    pub turn: usize,
}

/// Everyone with the same interest.
#[derive(Default)]
pub struct Audience {
    /// The filter after its query.
    pub topics: Option<ByteString>,
    pub individuals: Vec<Subscriber>,
    pub groups: HashMap<SharedGroup, Group>,
}

impl Audience {
    fn add(&mut self, subscriber: Subscriber) {
        match subscriber.options.shared_group() {
            Some(name) => self.groups.entry(name.clone()).or_default().members.push(subscriber),
            None => self.individuals.push(subscriber),
        }
    }

    fn remove(&mut self, client: &str, group: Option<&SharedGroup>) {
        let Some(name) = group else { return self.individuals.retain(|other| other.client != client) };
        if let Some(group) = self.groups.get_mut(name) {
            group.members.retain(|other| other.client != client);
            if group.members.is_empty() {
                self.groups.remove(name);
            }
        }
    }

    fn is_empty(&self) -> bool {
        self.individuals.is_empty() && self.groups.is_empty()
    }
}

/// The audiences of one query, which the engine tells from others by its text.
pub struct QueryAudiences {
    pub prefix: ByteString,
    /// Of `$match/<query>` itself.
    pub bare: Option<Audience>,
    pub by_topic: FilterTree<Audience>,
}

#[derive(Default)]
pub struct Subscriptions {
    pub plain: FilterTree<Audience>,
    pub queries: HashMap<QueryId, QueryAudiences>,
    count: usize,
    bytes: usize,
}

impl Subscriptions {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Counts one, which gets nothing until it joins.
    pub fn add(&mut self, interest: &Interest) {
        self.count += 1;
        self.bytes += interest.weight();
    }

    pub fn join(&mut self, interest: &Interest, subscriber: Subscriber) {
        self.update(interest, |audience| audience.add(subscriber));
    }

    pub fn remove(&mut self, interest: &Interest, client: &str, group: Option<&SharedGroup>) {
        self.count -= 1;
        self.bytes -= interest.weight();
        self.update(interest, |audience| audience.remove(client, group));
    }

    /// Changes an audience, and keeps nothing of one that ends up empty.
    fn update(&mut self, interest: &Interest, change: impl FnOnce(&mut Audience)) {
        let change = |place: &mut Option<Audience>| {
            let topics = if let Interest::Match { topics, .. } = interest { topics } else { &None };
            change(place.get_or_insert_with(|| Audience { topics: topics.clone(), ..Audience::default() }));
            place.take_if(|audience| audience.is_empty());
        };
        match interest {
            Interest::Plain { filter } => self.plain.update(filter, change),
            Interest::Match { query, prefix, topics } => {
                let audiences = self.queries.entry(*query).or_insert_with(|| QueryAudiences {
                    prefix: prefix.clone(),
                    bare: None,
                    by_topic: FilterTree::default(),
                });
                match topics {
                    Some(filter) => audiences.by_topic.update(filter, change),
                    None => change(&mut audiences.bare),
                }
                if audiences.bare.is_none() && audiences.by_topic.is_empty() {
                    self.queries.remove(query);
                }
            }
        }
    }
}
