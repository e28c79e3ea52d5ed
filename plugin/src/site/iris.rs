//! What each entity is called in RDF, and which of them has made an observation.

use foldhash::HashMap;
use oxrdf::vocab::rdfs;
use oxrdf::{BlankNode, Literal, NamedNode, NamedOrBlankNode, Triple};

use super::graph::{Edge, EntityId, Graph, Role};
use super::link::Links;
use super::vocabulary::Place;
use super::walk::Walk;
use crate::rdf::{self, BRICK, is_a, term, triple};

/// A kind of place, and its name.
pub type Named<'a> = (&'static Place, &'a str);

/// The entity that a message or a field is linked to.
#[derive(Clone, Copy)]
pub struct Sensor<'a> {
    pub iri: &'a NamedOrBlankNode,
    pub is_point: bool,
    pub has_unit: bool,
}

/// A place is named after those that it is in, since each building may have a room 101. A room may be in several zones.
pub fn place_iri(prefix: &str, (place, text): Named<'_>, around: &[Named<'_>]) -> NamedNode {
    let mut outer: Vec<_> =
        around.iter().filter(|(other, _)| other.holds(place) && !other.has_rooms).collect();
    tiny_sort::stable::sort_by_key(&mut outer, |(other, _)| (std::cmp::Reverse(other.size), other.name()));
    let steps =
        outer.into_iter().copied().chain([(place, text)]).flat_map(|(place, text)| [place.name(), text]);
    rdf::own(["place"].into_iter().chain(Some(prefix).filter(|prefix| !prefix.is_empty())).chain(steps))
}

/// Brick 1.5 has RealEstateCore's places, and the shapes of 1.4 also want a `Location`.
pub fn place_classes(place: &(impl Into<NamedOrBlankNode> + Clone), class: NamedNode) -> [Triple; 2] {
    [is_a(place, class), is_a(place, term(BRICK, "Location"))]
}

/// A device's room, floor and building, each a part of the next.
pub fn place_statements(device: &NamedNode, places: &[Named<'_>]) -> Vec<Triple> {
    let (mut all, mut inner) = (Vec::new(), (device.clone(), "hasLocation"));
    for &(place, text) in places {
        let iri = place_iri("", (place, text), places);
        all.extend([
            triple(&inner.0, term(BRICK, inner.1), iri.clone()),
            triple(&iri, rdfs::LABEL.into(), Literal::from(text)),
        ]);
        all.extend(place_classes(&iri, place.class()));
        inner = (iri, "isPartOf");
    }
    all
}

impl Graph {
    pub(super) fn iris(&self) -> &[NamedOrBlankNode] {
        self.iris.get_or_init(|| {
            let (mut all, mut repeats) = (Vec::<NamedOrBlankNode>::new(), HashMap::default());
            for (id, entity) in self.entities.iter().enumerate() {
                let iri = match (&entity.iri, self.blank_names.get(&id), self.earlier_selves(id).min()) {
                    (Some(iri), ..) => rdf::lenient_iri(iri).into(),
                    (_, Some(name), _) => self.blank(self.source_of(id), name).into(),
                    (.., Some(earlier)) => all[earlier].clone(),
                    _ => {
                        let count =
                            repeats.entry((entity.kind, &entity.name)).and_modify(|n| *n += 1).or_insert(1);
                        self.row_iri(id, *count).into()
                    }
                };
                all.push(iri);
            }
            all
        })
    }

    /// The same thing in a model, or in a table that has the say.
    pub(super) fn earlier_selves(&self, entity: EntityId) -> impl Iterator<Item = EntityId> {
        let same = self.entities[entity].edges.iter().filter_map(|edge| edge.to);
        same.filter(move |(role, to)| *role == Role::Same && *to < entity).map(|(_, to)| to)
    }

    pub(super) fn blank(&self, source: usize, name: &str) -> BlankNode {
        let scoped = format!("{}/{}/{name}", self.source_prefixes[source], self.sources[source]);
        BlankNode::new_unchecked(format!("b{:x}", crate::device::exact_hash(scoped.bytes())))
    }

    /// `count` tells apart the rows of one name.
    fn row_iri(&self, id: EntityId, count: usize) -> NamedNode {
        let (entity, prefix) = (&self.entities[id], &*self.source_prefixes[self.source_of(id)]);
        if let Some(place) = self.place_of(id).filter(|_| !entity.name.is_empty()) {
            let around: Vec<_> = self.place_cells(id).map(|(named, _)| named).collect();
            return place_iri(prefix, (place, &entity.name), &around);
        }
        let kind = if entity.is_device { "device" } else { &self.kind_of(id).bare };
        let count = if count > 1 { count.to_string() } else { String::new() };
        let steps = [if entity.is_device { "" } else { "site" }, kind, prefix, &count, &entity.name];
        rdf::own(steps.into_iter().filter(|step| !step.is_empty()))
    }

    /// The cells of a row that name the places that it is in.
    pub(super) fn place_cells(&self, id: EntityId) -> impl Iterator<Item = (Named<'_>, &Edge)> {
        let own = self.place_of(id);
        self.entities[id].edges.iter().filter_map(move |edge| {
            let place = self.name(edge.name).place.filter(|place| own.is_none_or(|own| place.holds(own)))?;
            Some(((place, edge.text.as_deref().filter(|text| !text.is_empty())?), edge))
        })
    }

    /// `keys` are those of a field. Without any, it is the sender of the whole message.
    pub fn sensor(&self, topic: &str, links: &Links, keys: &[&str]) -> Option<Sensor<'_>> {
        if self.entities.is_empty() {
            return None;
        }
        let groups = match links.points.iter().find(|point| keys.contains(&point.as_str())) {
            Some(point) => vec![self.named(point, || None, false, false)],
            None if keys.is_empty() => self.starts(
                topic,
                &Links { client: links.client.clone(), fields: links.fields.clone(), points: Vec::new() },
            ),
            None => return None,
        };
        let iris = self.iris();
        let is_one = |group: &&Vec<EntityId>| group.iter().all(|other| iris[*other] == iris[group[0]]);
        let id = groups
            .iter()
            .filter(is_one)
            .filter_map(|group| group.first())
            .find(|id| self.place_of(**id).is_none())?;
        let has = |is_so: fn(&super::graph::Entity) -> bool| self.selves(*id).any(is_so);
        Some(Sensor {
            iri: &iris[*id],
            is_point: has(|own| own.is_point || own.unit.is_some()),
            has_unit: has(|own| own.unit.is_some()),
        })
    }

    /// The entities that a message's context comes from.
    pub fn context_entities(&self, topic: &str, links: &Links) -> impl Iterator<Item = String> {
        Walk::reach(self, topic, links).into_iter().map(|entity| self.iris()[entity].to_string())
    }
}
