//! A subscription's name and options, and the subscribers who share a filter.

use std::num::NonZeroU32;

use bytestring::ByteString;
use foldhash::HashMap;
use rmqtt_codec::types::QoS;

use super::filter_tree::FilterTree;
use super::ids::{ClientId, SessionId};
use super::message::qos;
use crate::store::{Item, Key, Table, records};

/// `a`, `$share/g/a` and `$share/h/a` are three.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SubscriptionName {
    pub filter: ByteString,
    pub group: Option<ByteString>,
}

impl SubscriptionName {
    /// Copies the text, which would otherwise keep its whole packet alive.
    pub fn parse(written: &str) -> SubscriptionName {
        match written.strip_prefix("$share/").map(|rest| rest.split_once('/').unwrap_or((rest, ""))) {
            Some((group, filter)) => SubscriptionName { filter: filter.into(), group: Some(group.into()) },
            None => SubscriptionName { filter: written.into(), group: None },
        }
    }

    /// Whether it is the router's to serve: a `$match`, a `$now` or an `$explain`.
    pub fn is_query(&self) -> bool {
        tildemq_plugin::is_reserved(&self.filter)
    }

    pub fn key(&self, client: &ClientId) -> Key {
        Key { table: Table::Subscriptions, owner: client.clone(), item: Item::Text(self.to_string().into()) }
    }

    /// About the memory that it takes: itself, a node for each level, and a query's terms.
    pub fn weight(&self) -> usize {
        let (query, topics) = match self.filter.strip_prefix("$match/") {
            Some(rest) => rest.split_once('/').unwrap_or((rest, "")),
            None => ("", &*self.filter),
        };
        let terms = if query.is_empty() { 0 } else { 1472 + 64 * query.len() };
        512 + 2 * topics.len()
            + 512 * topics.split('/').count()
            + terms
            + self.group.as_ref().map_or(0, |group| group.len())
    }
}

impl std::fmt::Display for SubscriptionName {
    fn fmt(&self, output: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.group {
            Some(group) => write!(output, "$share/{group}/{}", self.filter),
            None => output.write_str(&self.filter),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Options {
    pub qos: QoS,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub id: Option<NonZeroU32>,
}

pub fn to_record(name: &SubscriptionName, options: Options) -> records::Subscription {
    let Options { no_local, retain_as_published, id, .. } = options;
    let (filter, group) = (name.filter.to_string(), name.group.as_ref().map(ToString::to_string));
    records::Subscription { filter, group, qos: options.qos.value(), no_local, retain_as_published, id }
}

pub fn from_record(record: records::Subscription) -> (SubscriptionName, Options) {
    let records::Subscription { filter, group, no_local, retain_as_published, id, .. } = record;
    let name = SubscriptionName { filter: filter.into(), group: group.map(Into::into) };
    (name, Options { qos: qos(record.qos), no_local, retain_as_published, id })
}

#[derive(Clone, Copy)]
pub struct Subscriber {
    pub session: SessionId,
    pub options: Options,
}

/// The members of a `$share` group.
#[derive(Default)]
pub(super) struct Group {
    pub members: Vec<Subscriber>,
    /// The member to ask first.
    pub next: usize,
}

/// All subscribers of one filter.
#[derive(Default)]
pub struct Subscribers {
    /// For a query, the topic filter after it.
    pub(super) topics: Option<ByteString>,
    pub(super) individuals: Vec<Subscriber>,
    pub(super) groups: HashMap<ByteString, Group>,
}

pub type SubscriptionTree = FilterTree<Subscribers>;

impl Subscribers {
    pub fn add(
        place: &mut Option<Subscribers>,
        name: &SubscriptionName,
        topics: Option<&ByteString>,
        new: Subscriber,
    ) {
        let all =
            place.get_or_insert_with(|| Subscribers { topics: topics.cloned(), ..Subscribers::default() });
        match &name.group {
            Some(group) => all.groups.entry(group.clone()).or_default().members.push(new),
            None => all.individuals.push(new),
        }
    }

    /// Empties the place with the last one.
    pub fn remove(place: &mut Option<Subscribers>, name: &SubscriptionName, session: SessionId) {
        let Some(all) = place else { return };
        match &name.group {
            None => all.individuals.retain(|other| other.session != session),
            Some(name) => {
                if let Some(group) = all.groups.get_mut(name) {
                    group.members.retain(|other| other.session != session);
                    if group.members.is_empty() {
                        all.groups.remove(name);
                    }
                }
            }
        }
        place.take_if(|all| all.individuals.is_empty() && all.groups.is_empty());
    }
}
