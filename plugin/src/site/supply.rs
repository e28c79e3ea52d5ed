//! Which meters feed which, so that a submeter is not added to the meter above it.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use serde::{Deserialize, Serialize};

use super::graph::{EntityId, Graph};
use super::link::Links;
use super::vocabulary::VOCABULARY;

/// More meters above one than this are a mistake in the site's files.
const MAX_FEEDERS: usize = 32;

/// Hashes of entities' names. Situations save it, and each message renews it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Supply {
    own: Vec<u64>,
    /// All that feed it, also through others.
    feeders: Vec<u64>,
}

impl Supply {
    pub fn is_fed(&self) -> bool {
        !self.feeders.is_empty()
    }

    pub fn is_fed_by(&self, other: &Supply) -> bool {
        other.own.iter().any(|name| self.feeders.contains(name))
    }

    /// So that one site's `Main` feeds no other's meters.
    pub fn within(mut self, scope: &str) -> Supply {
        let salt = if scope.is_empty() { 0 } else { FixedState::default().hash_one(scope) };
        self.own.iter_mut().chain(&mut self.feeders).for_each(|name| *name ^= salt);
        self
    }

    pub fn bytes(&self) -> usize {
        size_of::<Supply>() + 8 * (self.own.len() + self.feeders.len())
    }
}

impl Graph {
    /// `None` if the site does not know the sender.
    pub fn supply(&self, topic: &str, links: &Links) -> Option<Supply> {
        let is_thing = |entity: &EntityId| self.place_of(*entity).is_none();
        let sure = self.starts(topic, links).into_iter().filter(|group| group.len() == 1).flatten();
        let mut own: Vec<_> = sure.filter(is_thing).collect();
        // In a model, it is a point's equipment that is fed.
        let points = own.iter().filter(|entity| self.entities[**entity].is_point);
        own.extend(points.flat_map(|point| self.above(*point)).filter(is_thing).collect::<Vec<_>>());
        let mut all = own.clone();
        for at in 0..MAX_FEEDERS {
            let Some(&entity) = all.get(at) else { break };
            for feeder in self.feeders(entity) {
                if own.contains(&feeder) && at >= own.len() {
                    // Meters that feed each other would all be left out.
                    return Some(self.named_supply(&own, &[]));
                } else if !all.contains(&feeder) {
                    all.push(feeder);
                }
            }
        }
        (!own.is_empty()).then(|| self.named_supply(&own, &all[own.len()..]))
    }

    fn named_supply(&self, own: &[EntityId], feeders: &[EntityId]) -> Supply {
        let names = |entities: &[EntityId]| {
            let names = entities.iter().flat_map(|entity| self.selves(*entity)).map(|entity| &*entity.name);
            names.filter(|name| !name.is_empty()).map(|name| FixedState::default().hash_one(name)).collect()
        };
        Supply { own: names(own), feeders: names(feeders) }.within(&self.prefix)
    }

    pub fn names_feeders(&self) -> bool {
        self.names().iter().any(|name| VOCABULARY.fed_by.has(name))
    }

    fn feeders(&self, entity: EntityId) -> Vec<EntityId> {
        self.feeds(entity).flat_map(|(_, feeders)| feeders).collect()
    }

    /// What each of an entity's cells says feeds it, and the entities of that name or topic.
    fn feeds(&self, entity: EntityId) -> impl Iterator<Item = (&str, Vec<EntityId>)> {
        let edges = self.selves(entity).flat_map(|own| &own.edges);
        edges.filter(|edge| VOCABULARY.fed_by.has(self.name(edge.name))).map(|edge| {
            let text = edge.text.as_deref().unwrap_or_default();
            let topics = [text.into(), format!("{}/{text}", self.prefix)];
            let by_topic = topics.iter().find_map(|topic| self.by_topic.get(&*topic.to_lowercase())).cloned();
            let named = || by_topic.unwrap_or_else(|| self.named(text, || None, false, false));
            (text, edge.to.map_or_else(named, |(_, to)| vec![to]))
        })
    }

    /// A name by which the site says that a sender is fed, and which it does not list.
    pub fn unknown_feeder(&self, topic: &str, links: &Links) -> Option<&str> {
        let feeds = self.starts(topic, links).into_iter().flatten().flat_map(|entity| self.feeds(entity));
        feeds.filter(|(_, feeders)| feeders.is_empty()).map(|(text, _)| text).next()
    }
}
