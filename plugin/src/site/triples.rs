//! RDF statements as entities and edges, with each relation of a building's structure turned to point upwards.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use tildemq_relatedness::words;

use super::classes::{Class, Superclasses, local_name};
use super::graph::{Edge, Entity, EntityId, Graph, Identified, NameId, Role, role_of};
use super::source::{Object, Source, Statement};
use super::vocabulary::{Name, Relations, VOCABULARY, Vocabulary};
use crate::rdf::{BRICK, FIELD, OWN, SOSA, unit_symbol};

const TYPE: &str = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type";
pub const SUBCLASS: &str = "http://www.w3.org/2000/01/rdf-schema#subClassOf";
/// What an ontology says of its own terms is not about the site.
const SCHEMAS: [&str; 4] = ["2002/07/owl#", "2000/01/rdf-schema#", "ns/shacl#", "22-rdf-syntax-ns#"];
const LABEL: &str = "http://www.w3.org/2000/01/rdf-schema#label";
/// The class of an entity that has none.
pub const UNTYPED: &str = "thing";

struct Loader<'a> {
    graph: &'a mut Graph,
    superclasses: Superclasses<'a>,
    read_classes: HashMap<&'a str, Class>,
    /// The headings that an export's properties were made from.
    headings: HashMap<&'a str, &'a str>,
    classes: HashMap<(usize, &'a str), Vec<&'a str>>,
    /// What is said to be something's point, whatever its class.
    points: HashSet<(usize, &'a str)>,
    kinds: HashMap<(usize, NameId), usize>,
    blanks: HashMap<(usize, &'a str), EntityId>,
    /// Whom a blank node describes.
    holders: HashMap<EntityId, EntityId>,
}

pub fn add(graph: &mut Graph, sources: &[&Source]) {
    let all = || {
        sources.iter().enumerate().flat_map(|(source, one)| {
            one.triples.iter().filter(|one| !one.is_raw).map(move |triple| (source, triple))
        })
    };
    let (superclasses, read_classes, headings, classes, points, kinds, blanks, holders) = Default::default();
    let mut loader =
        Loader { graph, superclasses, read_classes, headings, classes, points, kinds, blanks, holders };
    for (source, Statement { subject, predicate, object, .. }) in all() {
        match (&**predicate, object) {
            (TYPE, Object::Resource(class)) if !class.ends_with("#NamedIndividual") => {
                loader.classes.entry(scoped(source, subject)).or_default().push(class);
            }
            (SUBCLASS, Object::Resource(class)) if !class.starts_with("_:") => {
                loader.superclasses.0.entry(subject).or_default().push(class);
            }
            (LABEL, Object::Literal(text)) if subject.starts_with(FIELD) => {
                _ = loader.headings.insert(subject, text)
            }
            (_, Object::Resource(_)) if predicate.ends_with("isPointOf") => {
                _ = loader.points.insert(scoped(source, subject))
            }
            (_, Object::Resource(point)) if predicate.ends_with("hasPoint") => {
                _ = loader.points.insert(scoped(source, point))
            }
            _ => {}
        }
    }
    let is_of_schema = |class: &&str| SCHEMAS.iter().any(|schema| class.contains(schema));
    // Relations come first, so that a blank node's holder is known when its literals come.
    for is_relation in [true, false] {
        for (source, Statement { subject, predicate, object, .. }) in all() {
            let is_term = loader.superclasses.0.contains_key(&**subject)
                || subject.contains("://qudt.org/vocab/")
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

impl<'a> Loader<'a> {
    fn add_triple(&mut self, source: usize, subject: &'a str, predicate: &str, object: &'a Object) {
        let Vocabulary { labels, topics, clients, tags, classes, units, .. } = &*VOCABULARY;
        let heading =
            self.headings.get(predicate).map_or_else(|| local_name(predicate), |text| text.to_string());
        let (from, name) = (self.entity(source, subject), self.graph.intern(&heading, false, Name::new));
        let (relation, holder) = (self.graph.name(name), self.holders.get(&from).copied());
        let (own, is_column) = (&self.graph.entities[from], predicate.starts_with(FIELD));
        let (is_label, is_topic, is_class) =
            (labels.has(relation), topics.has(relation), is_column && classes.has(relation));
        // As a column, it is also a flat.
        let is_unit = units.has(relation) && (!is_column || own.is_point || own.class.is_some());
        // A list of points may call one `Temperature`, which any device's field would then name.
        let is_vague =
            |text: &str| is_label && own.is_point && subject.starts_with(OWN) && words::split(text).len() < 2;
        let is_vague = matches!(object, Object::Literal(text) if is_vague(text));
        let (identifies, is_value) =
            (relation.identifies() || clients.has(relation), relation.bare == "value");
        let text: Arc<str> = match object {
            Object::Literal(text) => text.trim().into(),
            Object::Resource(iri) if predicate == TYPE || is_unit || tags.has(relation) => {
                local_name(iri).into()
            }
            Object::Resource(iri) => {
                let to = self.entity(source, iri);
                return self.relate(source, (from, name, to), !predicate.starts_with(SOSA));
            }
        };
        let entity = holder.unwrap_or(from);
        if is_unit {
            self.graph.entities[from].unit = Some(unit_symbol(&text).into());
        } else if is_class {
            self.graph.entities[from].class = Some(text.clone());
        } else if is_topic {
            self.graph.add_topic(&text, entity, name);
        } else if identifies && !is_vague && matches!(object, Object::Literal(_)) {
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

    fn relate(&mut self, source: usize, (from, name, to): (EntityId, NameId, EntityId), is_bricks: bool) {
        let (relation, relations) = (self.graph.name(name), &VOCABULARY.relations);
        let has_submeter = relations.submeters.has_key(&relation.key);
        if has_submeter || relations.submeter_of.has_key(&relation.key) {
            // A submeter need not be anywhere near its main meter.
            let (lower, upper) = if has_submeter { (to, from) } else { (from, to) };
            let name = self.graph.intern("is fed by", false, Name::new);
            return self
                .graph
                .connect(lower, Edge { name, source, text: None, to: Some((Role::Aside, upper)) });
        }
        let (Relations { up, down, serves, served, hosted, same, .. }, relation) =
            (&VOCABULARY.relations, self.graph.name(name));
        let is = |list: &super::vocabulary::List| list.has_key(&relation.key);
        let (lower, upper) = if is(down) || is(serves) { (to, from) } else { (from, to) };
        let has_rooms = self.graph.place_of(upper).is_some_and(|place| place.has_rooms)
            && self.graph.place_of(lower).is_some_and(|place| place.size == 1);
        let (upwards, downwards) = if is_bricks && is(hosted) {
            // In Brick it is a controller that hosts, and in SOSA whatever a sensor is mounted on.
            let name = self.graph.intern("is hosted by", false, Name::new);
            return self
                .graph
                .connect(lower, Edge { name, source, text: None, to: Some((Role::Aside, upper)) });
        } else if is(up) || is(down) {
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
        let (class, (is_point, is_controller)) = self.class(source, resource);
        let Name { place, kinds, .. } = &**self.graph.name(class);
        let is_point = is_point
            || place.is_none() && kinds.is_empty() && self.points.contains(&scoped(source, resource));
        let kind = *self.kinds.entry((source, class)).or_insert_with(|| self.graph.add_kind(class, source));
        let (entity, iri) = (self.graph.entities.len(), (!is_blank).then(|| Arc::<str>::from(resource)));
        let name: Arc<str> = iri.as_deref().map(local_name).unwrap_or_default().into();
        let text = &self.graph.name(class).text;
        // A mere `Sensor` says nothing of its value.
        let meaning = (is_point
            && !["point", "sensor", UNTYPED].contains(&self.graph.name(class).key.as_str()))
        .then(|| text.clone());
        // An export lists the fields of its devices too, which are not heard from on their own.
        let is_device = match resource.strip_prefix(OWN) {
            Some(rest) => rest.starts_with("device:") || is_point && !rest.starts_with("point:"),
            None => is_point,
        };
        let new = Entity {
            name: name.clone(),
            iri: iri.clone(),
            kind,
            is_device,
            is_point,
            is_controller,
            class: meaning,
            ..Entity::default()
        };
        self.graph.entities.push(new);
        self.graph.identify(&name, Identified { entity, under: class, is_key: true });
        match iri {
            Some(iri) => _ = self.graph.by_iri.insert(iri, entity),
            None => {
                self.graph.blank_names.insert(entity, resource.into());
                self.blanks.insert((source, resource), entity);
            }
        };
        entity
    }

    /// The most telling of a resource's classes, and whether it is a point and whether a controller.
    fn class(&mut self, source: usize, resource: &'a str) -> (NameId, (bool, bool)) {
        let (mut best, mut is_controller) = (None, false);
        for &iri in self.classes.get(&scoped(source, resource)).into_iter().flatten() {
            let class = self.read_classes.entry(iri).or_insert_with(|| self.superclasses.read(iri));
            let Class { name, is_point, .. } = &*class;
            // An export has had to call a row of a table equipment.
            let id = match resource
                .strip_prefix(OWN)
                .filter(|rest| rest.starts_with("device:") || rest.starts_with("site:"))
            {
                Some(_) if iri.strip_prefix(BRICK) == Some("Equipment") => {
                    self.graph.intern("device", true, Name::class)
                }
                Some(rest) if iri.starts_with(OWN) || rest.starts_with("site:") => {
                    self.graph.intern(&name.text, true, |_| Name { kinds: Vec::new(), ..name.clone() })
                }
                _ => self.graph.intern(&name.text, true, |_| name.clone()),
            };
            let is_sized = name.place.map(|place| place.size > 0);
            best = best.max(Some((is_sized, *is_point, !name.kinds.is_empty(), name.text.len(), id)));
            is_controller |= class.is_controller;
        }
        match best {
            Some((_, is_point, .., id)) => (id, (is_point, is_controller)),
            None => (self.graph.intern(UNTYPED, true, Name::class), (false, false)),
        }
    }
}
