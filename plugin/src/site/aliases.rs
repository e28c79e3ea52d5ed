//! All that an entity answers to.

use std::sync::Arc;

use super::graph::{EntityId, Graph};
use super::naming::without_start;
use super::vocabulary::{List, Name, VOCABULARY};

/// How many relations may lie between a room and its building.
const MAX_STEPS: usize = 4;
const MAX_USES: usize = 4;

/// As a [`super::Fact`] has them.
pub struct Names {
    pub value: Arc<str>,
    pub alias: Option<Arc<str>>,
    pub also: Vec<Arc<str>>,
}

impl Graph {
    /// Its label, or else its key.
    pub(super) fn called(&self, entity: EntityId) -> Names {
        let own = &self.entities[entity];
        let value = own.label.clone().unwrap_or_else(|| own.name.clone());
        let mut also: Vec<_> = own.label.iter().map(|_| own.name.clone()).collect();
        // An export labels a row as the cells did that led to it, and has its other name too.
        let is_exported = own
            .iri
            .as_ref()
            .is_some_and(|iri| iri.starts_with("urn:tildemq:place:") || iri.starts_with("urn:tildemq:site:"));
        let alias = is_exported
            .then(|| self.texts(entity, &VOCABULARY.labels).find(|label| *label != value))
            .flatten();
        let Some(place) = self.place_of(entity) else { return Names { value, alias, also } };
        let upwards = std::iter::successors(self.above(entity).next(), |above| self.above(*above).next());
        let outer = upwards.take(MAX_STEPS).map(|above| &self.entities[above]);
        let mut starts = outer.flat_map(|above| above.label.iter().chain([&above.name]));
        also.extend(starts.find_map(|start| without_start(&value, start)).map(Arc::from));
        match place.size {
            1 => also.extend(self.uses(entity)),
            _ => also.extend(self.texts(entity, &VOCABULARY.floor_numbers).take(1)),
        }
        Names { value, alias, also }
    }

    /// What a room is used for, by its own row or class, or by the row of a device in it.
    pub(super) fn uses(&self, entity: EntityId) -> Vec<Arc<str>> {
        let (kind, mut uses): (_, Vec<_>) =
            (self.kind_of(entity), self.texts(entity, &VOCABULARY.room_uses).collect());
        if kind.place.is_some_and(|place| place.size == 1) {
            // A model's classes are its `type`, and a mere `Room` is no use.
            let is_plain = |text: &Arc<str>| Name::new(text).place.is_some();
            uses.extend(self.texts(entity, &VOCABULARY.uses).filter(|text| !is_plain(text)));
        }
        uses.truncate(MAX_USES);
        uses
    }

    fn texts(&self, entity: EntityId, headings: &List) -> impl Iterator<Item = Arc<str>> {
        let edges = self.selves(entity).flat_map(|own| &own.edges);
        let texts = edges.filter(|edge| headings.has_key(&self.name(edge.name).key));
        texts.filter_map(|edge| edge.text.clone()).filter(|text| !text.is_empty())
    }
}
