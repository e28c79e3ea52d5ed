//! Identifiers to which two files each give a place. Only the earlier file's counts, so one may be another site's.

use super::graph::{EntityId, Graph, Identified};

const MAX_LISTED: usize = 100;

impl Graph {
    /// Each with the two files, in the order of the identifiers.
    pub(super) fn double_claims(&self) -> Vec<[&str; 3]> {
        let is_placed = |entity: EntityId| {
            self.entities[entity]
                .edges
                .iter()
                .any(|edge| edge.text.is_some() && self.name(edge.name).place.is_some())
        };
        let claim = |entities: &mut dyn Iterator<Item = EntityId>| {
            let mut devices = entities.filter(|one| self.entities[*one].is_device && is_placed(*one));
            let first = devices.next()?;
            let second = devices.find(|other| self.source_of(*other) != self.source_of(first))?;
            let files = [first, second].map(|entity| self.source_of(entity));
            let [earlier, later] = files.map(|file| &*self.sources[file]);
            files.iter().any(|file| self.is_own(*file)).then_some([
                &*self.entities[first].name,
                earlier,
                later,
            ])
        };
        let keys = |entries: &Vec<Identified>| {
            claim(&mut entries.iter().filter(|entry| entry.is_key).map(|entry| entry.entity))
        };
        let topics = self.by_topic.values().filter_map(|entities| claim(&mut entities.iter().copied()));
        let all: std::collections::BTreeSet<_> =
            self.identified.values().filter_map(keys).chain(topics).collect();
        all.into_iter().take(MAX_LISTED).collect()
    }
}
