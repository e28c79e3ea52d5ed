//! What the site says of which device a message is from, and of what it is called.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use super::graph::{EntityId, Graph, Role};
use super::link::Links;
use super::vocabulary::Name;

/// How many relations may lie between a point and its place.
const MAX_STEPS: usize = 4;

pub struct SiteDevice<'a> {
    pub id: &'a str,
    /// That of its file, within which its id counts.
    pub prefix: &'a str,
    /// The topic is one point of it, and not the device itself under another prefix.
    pub is_by_point: bool,
}

impl Graph {
    /// The device that the site lists under this very topic, or under the last level of the id that a topic gives.
    ///
    /// A row for the levels above is left aside, since it may be a gateway's or a whole floor's.
    pub fn device<'a>(&'a self, topic: &'a str, own_id: &str) -> Option<SiteDevice<'a>> {
        if self.entities.is_empty() {
            return None;
        }
        let by_level = |text: &str| {
            let mut levels = text.rsplit('/');
            Some(self.named(levels.next()?, || levels.clone().next().map(Name::of_rows), false, false))
        };
        let by_topic = self.by_topic.get(topic.to_lowercase().as_str()).cloned();
        // A last level such as `temperature` is many devices'.
        let is_code =
            topic.rsplit('/').next().is_some_and(|last| last.contains(|c: char| c.is_ascii_digit()));
        let levels: Vec<_> = topic.split('/').take_while(|_| self.has_addresses).collect();
        let (by_address, after) = self.by_address(&levels).unzip();
        let all = [by_topic, by_address, by_level(topic).filter(|_| is_code), by_level(own_id)];
        let found = all.into_iter().flatten().find(|found| !found.is_empty())?;
        let own = &self.entities[found[0]];
        let namesakes = self.named(&own.name, || None, false, false);
        let is_same = |other: &EntityId| {
            self.entities[*other].name == own.name && self.place_hash(*other) == self.place_hash(found[0])
        };
        if own.name.contains('/') || !found.iter().chain(&namesakes).all(is_same) {
            // The points of one controller are in different rooms, so each address is a device.
            let length = topic.len() - after?.iter().map(|level| level.len() + 1).sum::<usize>();
            return Some(SiteDevice { id: &topic[..length], prefix: "", is_by_point: true });
        }
        let is_point = own.is_point;
        let equipment = self.above(found[0]).filter(|above| is_point && self.place_of(*above).is_none());
        let equipment = equipment.min_by_key(|above| self.entities[*above].is_controller);
        let prefix = &self.source_prefixes[self.source_of(found[0])];
        match equipment.map(|equipment| &self.entities[equipment]) {
            Some(equipment) => Some(SiteDevice { id: &equipment.name, prefix, is_by_point: true }),
            None => (own.is_device || own.iri.is_some()).then_some(SiteDevice {
                id: &own.name,
                prefix,
                is_by_point: is_point,
            }),
        }
        .filter(|device| !device.id.is_empty())
    }

    pub(super) fn above(&self, entity: EntityId) -> impl Iterator<Item = EntityId> {
        let edges = self.selves(entity).flat_map(|own| &own.edges);
        edges.filter_map(|edge| edge.to).filter(|(role, _)| *role == Role::Up).map(|(_, to)| to)
    }

    /// What the site calls the device with this id, or else the sender of a message.
    pub fn device_name(&self, id: &str, topic: &str, links: &Links) -> Option<&str> {
        let id = id.strip_prefix(&self.prefix).and_then(|id| id.strip_prefix(':')).unwrap_or(id);
        let by_id = self.named(id, || None, false, false);
        let linked = self.starts(topic, links).into_iter().filter(|group| group.len() == 1).flatten();
        let is_own = |entity: &EntityId| {
            self.place_of(*entity).is_none() && (by_id.contains(entity) || self.entities[*entity].is_device)
        };
        let entity = by_id.iter().copied().chain(linked).find(is_own)?;
        let name =
            Some(&*self.entities[entity].name).filter(|name| !name.is_empty() && !name.contains(['#', '+']));
        self.selves(entity).find_map(|own| own.label.as_deref()).or(name)
    }

    /// Equal for names that the site puts in one place. With `may_be_place`, the name may be that of the place itself.
    pub fn place_named(&self, name: &str, may_be_place: bool) -> Option<u64> {
        if !self.knows(name) {
            return None;
        }
        match self.named(name, || None, false, false).first() {
            Some(entity) => self.place_hash(*entity),
            None => (may_be_place && !self.named(name, || None, false, true).is_empty())
                .then(|| FixedState::default().hash_one(name)),
        }
    }

    /// Of the smallest place that an entity is in.
    fn place_hash(&self, entity: EntityId) -> Option<u64> {
        let upwards = std::iter::successors(Some(entity), |entity| self.above(*entity).next());
        upwards.take(MAX_STEPS).find_map(|entity| {
            let own = self.place_of(entity).map(|_| &self.entities[entity].name);
            let cells = self.selves(entity).flat_map(|own| &own.edges);
            let cells =
                cells.filter_map(|edge| Some((self.name(edge.name).place?.size, edge.text.as_ref()?)));
            own.or(cells.min().map(|(_, text)| text)).map(|text| FixedState::default().hash_one(&**text))
        })
    }
}
