//! RDF statements as entities and edges, with each relation of a building's structure turned to point upwards.

use std::sync::Arc;

use foldhash::HashMap;
use percent_encoding::percent_decode_str;

use super::graph::{Edge, Entity, EntityId, Graph, Identified, NameId, Role, role_of};
use super::source::{Object, Source};
use super::vocabulary::{Name, Relations, VOCABULARY, Vocabulary, unit_symbol};

const TYPE: &str = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type";
const SUBCLASS: &str = "http://www.w3.org/2000/01/rdf-schema#subClassOf";
/// What an ontology says of its own terms is not about the site.
const SCHEMAS: [&str; 4] = ["2002/07/owl#", "2000/01/rdf-schema#", "ns/shacl#", "22-rdf-syntax-ns#"];
const MAX_SUPERCLASSES: usize = 16;

struct Loader<'a> {
    graph: &'a mut Graph,
    superclasses: HashMap<&'a str, &'a str>,
    classes: HashMap<(usize, &'a str), Vec<&'a str>>,
    kinds: HashMap<(usize, NameId), usize>,
    blanks: HashMap<(usize, &'a str), EntityId>,
    /// Whom a blank node describes.
    holders: HashMap<EntityId, EntityId>,
}

pub fn add(graph: &mut Graph, sources: &[&Source]) {
    let all = || {
        sources
            .iter()
            .enumerate()
            .flat_map(|(source, one)| one.triples.iter().map(move |triple| (source, triple)))
    };
    let (superclasses, classes, kinds, blanks, holders) = Default::default();
    let mut loader = Loader { graph, superclasses, classes, kinds, blanks, holders };
    for (source, (subject, predicate, object)) in all() {
        match (&**predicate, object) {
            (TYPE, Object::Resource(class)) if !class.ends_with("#NamedIndividual") => {
                loader.classes.entry(scoped(source, subject)).or_default().push(class);
            }
            (SUBCLASS, Object::Resource(class)) if !class.starts_with("_:") => {
                loader.superclasses.insert(subject, class);
            }
            _ => {}
        }
    }
    let is_of_schema = |class: &&str| SCHEMAS.iter().any(|schema| class.contains(schema));
    // Relations come first, so that a blank node's holder is known when its literals come.
    for is_relation in [true, false] {
        for (source, (subject, predicate, object)) in all() {
            let is_term = loader.superclasses.contains_key(&**subject)
                || loader
                    .classes
                    .get(&scoped(source, subject))
                    .is_some_and(|classes| classes.iter().any(is_of_schema));
            if !is_term && matches!(object, Object::Resource(_)) == is_relation {
                loader.add_triple(source, subject, predicate, object);
            }
        }
    }
}

/// A blank node's name holds within its file, and an IRI everywhere.
fn scoped(source: usize, resource: &str) -> (usize, &str) {
    (if resource.starts_with("_:") { source } else { usize::MAX }, resource)
}

fn local_name(iri: &str) -> String {
    let last =
        iri.rsplit(['#', '/', ':']).find(|part| !["", "this", "id", "it"].contains(part)).unwrap_or(iri);
    percent_decode_str(last).decode_utf8_lossy().into()
}

impl<'a> Loader<'a> {
    fn add_triple(&mut self, source: usize, subject: &'a str, predicate: &str, object: &'a Object) {
        let Vocabulary { labels, topics, clients, tags, units, .. } = &*VOCABULARY;
        let (from, name) =
            (self.entity(source, subject), self.graph.intern(&local_name(predicate), false, Name::new));
        let (relation, holder) = (self.graph.name(name), self.holders.get(&from).copied());
        let (is_label, is_topic, is_unit) = (labels.has(relation), topics.has(relation), units.has(relation));
        let (identifies, is_value) =
            (relation.identifies() || clients.has(relation), relation.bare == "value");
        let text: Arc<str> = match object {
            Object::Literal(text) => text.trim().into(),
            Object::Resource(iri) if predicate == TYPE || is_unit || tags.has(relation) => {
                local_name(iri).into()
            }
            Object::Resource(iri) => {
                let to = self.entity(source, iri);
                return self.relate(source, from, name, to);
            }
        };
        let entity = holder.unwrap_or(from);
        if is_unit {
            self.graph.entities[from].unit = Some(unit_symbol(&text).into());
        } else if is_topic {
            self.graph.add_topic(&text, entity, name);
        } else if identifies && matches!(object, Object::Literal(_)) {
            let kind = self.graph.kinds[self.graph.entities[entity].kind].name;
            self.graph.identify(
                &text,
                Identified { entity, under: if is_label { kind } else { name }, is_key: false },
            );
        }
        let own = &mut self.graph.entities[from];
        // Brick gives a property as a blank node with a value and a unit.
        if is_value && holder.is_some() {
            own.label = Some(own.unit.as_ref().map_or(text.clone(), |unit| format!("{text} {unit}").into()));
        } else if text.as_ref() != "NamedIndividual" {
            own.label = own.label.take().or(is_label.then(|| text.clone()));
            own.edges.push(Edge { name, source, text: Some(text), to: None });
        }
    }

    fn relate(&mut self, source: usize, from: EntityId, name: NameId, to: EntityId) {
        let (relation, Vocabulary { fed_by, relations, .. }) = (self.graph.name(name), &*VOCABULARY);
        let has_submeter = relations.submeters.has_key(&relation.key);
        if has_submeter || fed_by.has_key(&relation.key) && relations.up.has_key(&relation.key) {
            // As a relation of the structure, it is about to lose its name.
            let (lower, upper) = if has_submeter { (to, from) } else { (from, to) };
            let name = self.graph.intern("is fed by", false, Name::new);
            self.graph.connect(lower, Edge { name, source, text: None, to: Some((Role::Aside, upper)) });
        }
        let (Relations { up, down, serves, served, same, .. }, relation) =
            (&VOCABULARY.relations, self.graph.name(name));
        let is = |list: &super::vocabulary::List| list.has_key(&relation.key);
        let (lower, upper) = if is(down) || is(serves) { (to, from) } else { (from, to) };
        let has_rooms = self.graph.place_of(upper).is_some_and(|place| place.has_rooms)
            && self.graph.place_of(lower).is_some_and(|place| place.size == 1);
        let (upwards, downwards) = if is(up) || is(down) {
            (Role::Up, has_rooms.then_some(Role::Part))
        } else if is(serves) || is(served) {
            (Role::Aside, Some(Role::Serves))
        } else if is(same) {
            (Role::Same, Some(Role::Same))
        } else {
            if self.graph.entities[to].iri.is_none() {
                self.holders.insert(to, from);
            }
            let role = role_of(relation);
            return self
                .graph
                .connect(from, Edge { name, source, text: Some(Arc::default()), to: Some((role, to)) });
        };
        // Under one name, so that a relation that is stated both ways is one edge.
        for (from, to, role) in [(lower, upper, Some(upwards)), (upper, lower, downwards)] {
            let Some(role) = role else { continue };
            let words = match role {
                Role::Up => "is in",
                Role::Part => "has part",
                Role::Serves => "feeds",
                Role::Aside => "is fed by",
                _ => "same as",
            };
            let name = self.graph.intern(words, false, Name::new);
            self.graph.connect(from, Edge { name, source, text: None, to: Some((role, to)) });
        }
    }

    fn entity(&mut self, source: usize, resource: &'a str) -> EntityId {
        let is_blank = resource.starts_with("_:");
        let known =
            if is_blank { self.blanks.get(&(source, resource)) } else { self.graph.by_iri.get(resource) };
        if let Some(&known) = known {
            return known;
        }
        let (class, is_point) = self.class(source, resource);
        let kind = *self.kinds.entry((source, class)).or_insert_with(|| self.graph.add_kind(class, source));
        let (entity, iri) = (self.graph.entities.len(), (!is_blank).then(|| Arc::<str>::from(resource)));
        let name: Arc<str> = iri.as_deref().map(local_name).unwrap_or_default().into();
        let text = &self.graph.name(class).text;
        // A mere `Sensor` says nothing of its value.
        let meaning = (is_point && !["point", "sensor"].contains(&self.graph.name(class).key.as_str()))
            .then(|| text.clone());
        let new = Entity {
            name: name.clone(),
            iri: iri.clone(),
            kind,
            is_device: is_point,
            class: meaning,
            ..Entity::default()
        };
        self.graph.entities.push(new);
        self.graph.identify(&name, Identified { entity, under: class, is_key: true });
        match iri {
            Some(iri) => self.graph.by_iri.insert(iri, entity),
            None => self.blanks.insert((source, resource), entity),
        };
        entity
    }

    /// The most telling of a resource's classes, and whether that is a point's.
    fn class(&mut self, source: usize, resource: &'a str) -> (NameId, bool) {
        let mut best = None;
        for &class in self.classes.get(&scoped(source, resource)).into_iter().flatten() {
            let lineage = std::iter::successors(Some(class), |class| self.superclasses.get(class).copied());
            let lineage = || lineage.clone().take(MAX_SUPERCLASSES).map(local_name);
            let read = |text: &str| Name {
                place: lineage().find_map(|name| Name::of_class(&name).place),
                is_class: true,
                ..Name::new(text)
            };
            let id = self.graph.intern(&local_name(class), true, read);
            let is_point = |name: &String| {
                VOCABULARY.points.has_key(&name.rsplit('_').next().unwrap_or(name).to_lowercase())
            };
            let name = self.graph.name(id);
            best = best.max(Some((
                name.place.is_some(),
                lineage().any(|name| is_point(&name)),
                name.text.len(),
                id,
            )));
        }
        match best {
            Some((is_place, is_point, _, id)) => (id, is_point && !is_place),
            None => (self.graph.intern("thing", true, Name::new), false),
        }
    }
}
