//! The site as RDF: for SPARQL, and as a Brick model.

use std::collections::HashSet;
use std::sync::Arc;

use foldhash::HashMap;
use oxrdf::vocab::{rdf as rdf_terms, rdfs};
use oxrdf::{Literal, NamedNode, NamedOrBlankNode, Term, Triple};

use super::graph::{Edge, EntityId, Graph, NameId, Role};
use super::iris::{Named, place_classes, place_iri};
use super::source::{Object, Statement};
use super::triples::SUBCLASS;
use super::vocabulary::{Place, VOCABULARY};
use crate::rdf::{self, BRICK, OWL, QUDT, is_a, term, triple};

struct Writer<'a> {
    graph: &'a Graph,
    is_export: bool,
    only: Option<&'a HashSet<String>>,
    each: &'a mut dyn FnMut(Triple),
    properties: HashMap<NameId, NamedNode>,
    /// By row, what the cells that lead to it call it.
    called: HashMap<EntityId, &'a Arc<str>>,
    /// By property, the unit in its heading.
    notes: HashMap<String, Option<&'a str>>,
}

impl Graph {
    pub(super) fn statements(&self, only: Option<&HashSet<String>>, each: &mut dyn FnMut(Triple)) {
        for source in (0..self.sources.len()).filter(|source| self.is_own(*source)) {
            self.stated[source]
                .iter()
                .filter_map(|one| self.as_stated(source, one, only))
                .for_each(&mut *each);
        }
        let mut writer = Writer::new(self, false, only, each);
        let rows = (0..self.entities.len()).filter(|id| !self.kind_of(*id).is_class);
        rows.filter(|id| self.is_own(self.source_of(*id))).for_each(|id| writer.entity(id));
    }

    pub(super) fn brick_model(&self, each: &mut dyn FnMut(Triple)) {
        let mut writer = Writer::new(self, true, None, each);
        (0..self.entities.len())
            .filter(|id| self.is_own(self.source_of(*id)))
            .for_each(|id| writer.entity(id));
    }

    fn as_stated(
        &self,
        source: usize,
        statement: &Statement,
        only: Option<&HashSet<String>>,
    ) -> Option<Triple> {
        let Statement { subject, predicate, object, annotation, .. } = statement;
        let node = |name: &str| -> NamedOrBlankNode {
            if name.starts_with("_:") {
                self.blank(source, name).into()
            } else {
                rdf::lenient_iri(name).into()
            }
        };
        if let Some(only) = only.filter(|_| **predicate != *SUBCLASS) {
            let is_shown = |name: &str| only.contains(&node(name).to_string());
            let is_hidden = |name: &String| {
                (name.starts_with("_:") || self.by_iri.contains_key(&**name)) && !is_shown(name)
            };
            if !is_shown(subject) || matches!(object, Object::Resource(name) if is_hidden(name)) {
                return None;
            }
        }
        let object: Term = match (object, annotation.as_deref()) {
            (Object::Resource(name), _) => node(name).into(),
            (Object::Literal(text), None) => Literal::from(text.as_str()).into(),
            (Object::Literal(text), Some(annotation)) => match annotation.strip_prefix('@') {
                Some(language) => Literal::new_language_tagged_literal(text, language)
                    .unwrap_or_else(|_| text.as_str().into()),
                None => Literal::new_typed_literal(text, rdf::lenient_iri(annotation)),
            }
            .into(),
        };
        Some(Triple::new(node(subject), rdf::lenient_iri(predicate), object))
    }
}

impl<'a> Writer<'a> {
    fn new(
        graph: &'a Graph,
        is_export: bool,
        only: Option<&'a HashSet<String>>,
        each: &'a mut dyn FnMut(Triple),
    ) -> Self {
        let cells = graph.entities.iter().rev().flat_map(|entity| &entity.edges);
        let cells = cells.filter(|edge| !graph.name(edge.name).is_id());
        let called = cells
            .filter_map(|edge| Some((edge.to?.1, edge.text.as_ref().filter(|text| !text.is_empty())?)))
            .collect();
        Writer {
            graph,
            is_export,
            only,
            each,
            called,
            properties: HashMap::default(),
            notes: HashMap::default(),
        }
    }

    /// What a query gives for it.
    fn label(&self, id: EntityId) -> Option<&'a Arc<str>> {
        let (entity, kind) = (&self.graph.entities[id], self.graph.kind_of(id));
        match self.called.get(&id).filter(|_| !entity.is_device) {
            _ if kind.is_class => entity.label.as_ref(),
            called => called.copied().or(entity.label.as_ref()).or(Some(&entity.name)),
        }
    }

    fn state(&mut self, subject: &NamedOrBlankNode, predicate: NamedNode, object: impl Into<Term>) {
        (self.each)(triple(subject, predicate, object));
    }

    fn is_shown(&self, id: EntityId) -> bool {
        self.only.is_none_or(|only| only.contains(&self.graph.iris()[id].to_string()))
    }

    fn entity(&mut self, id: EntityId) {
        let (graph, is_modelled) = (self.graph, self.graph.kind_of(id).is_class);
        let (entity, iri) = (&graph.entities[id], &graph.iris()[id]);
        if !self.is_shown(id) || !is_modelled && entity.name.is_empty() {
            return;
        }
        if is_modelled || graph.earlier_selves(id).next().is_none() {
            graph.class_statements(id).into_iter().for_each(&mut *self.each);
            if let Some(label) = self.label(id) {
                let predicate =
                    if entity.name.is_empty() { rdf::own(["field", "value"]) } else { rdfs::LABEL.into() };
                self.state(iri, predicate, Literal::from(&**label));
            }
        }
        let earlier: Vec<_> =
            graph.earlier_selves(id).filter(|_| !is_modelled).map(|other| &graph.entities[other]).collect();
        if let Some(symbol) = entity
            .unit
            .as_deref()
            .filter(|_| graph.is_point(id) && earlier.iter().all(|one| one.unit.is_none()))
        {
            self.unit(iri, symbol);
        }
        let is_overruled = |edge: &Edge| {
            let mut theirs = earlier.iter().flat_map(|other| &other.edges);
            theirs.any(|other| other.text.is_some() && graph.name(other.name).means(graph.name(edge.name)))
        };
        let places: Vec<_> = graph.place_cells(id).filter(|_| !is_modelled).collect();
        for edge in entity.edges.iter().filter(|edge| !is_overruled(edge)) {
            let name = graph.name(edge.name);
            // A key that is an IRI has only said whose row it is.
            let is_key =
                edge.to.is_none() && edge.text.as_ref().is_some_and(|text| graph.by_iri.contains_key(text));
            let is_said = is_key
                || places.iter().any(|(_, cell)| std::ptr::eq(*cell, edge))
                || is_modelled
                    && (name.key == "type" || VOCABULARY.labels.has(name) && edge.text == entity.label)
                || entity.unit.is_some() && VOCABULARY.units.has(name);
            let is_own_name = !is_modelled && name.place.is_some() && name.place == graph.place_of(id);
            if let Some(text) = edge.text.as_ref().filter(|_| is_own_name) {
                // Under its own heading, it would be a second room.
                if Some(text) != self.label(id) {
                    self.state(iri, rdf::own(["field", "name"]), Literal::from(&**text));
                }
            } else if !is_said && edge.to.is_none_or(|(_, to)| self.is_shown(to)) {
                self.edge(id, edge);
            }
        }
        if places.iter().any(|(_, cell)| !is_overruled(cell)) {
            self.places(id, &places, &is_overruled);
        }
    }

    fn unit(&mut self, point: &NamedOrBlankNode, symbol: &str) {
        match rdf::unit_iri(symbol) {
            Some(unit) => {
                (self.each)(is_a(&unit, term(QUDT, "Unit")));
                self.state(point, term(BRICK, "hasUnit"), unit);
            }
            None => self.state(point, rdf::own(["field", "unit"]), Literal::from(symbol)),
        }
    }

    fn place_class(&mut self, iri: &NamedOrBlankNode, place: &Place) {
        place_classes(iri, place.class()).into_iter().for_each(&mut *self.each);
    }

    fn edge(&mut self, id: EntityId, edge: &Edge) {
        let (graph, iris) = (self.graph, self.graph.iris());
        let Some((role, to)) = edge.to else {
            let (property, text) = (self.property(edge.name), edge.text.as_deref().unwrap_or_default());
            let name = graph.name(edge.name);
            let literal = if name.identifies() { text.into() } else { self.literal(text) };
            return self.state(&iris[id], property, literal);
        };
        let leads =
            |from: EntityId, wanted| graph.entities[from].edges.iter().any(|other| other.to == Some(wanted));
        let predicate = match role {
            _ if edge.text.is_some() => self.property(edge.name),
            Role::Same
                if iris[id] != iris[to] && graph.kind_of(id).is_class && graph.kind_of(to).is_class =>
            {
                term(OWL, "sameAs")
            }
            Role::Up => graph.relation(id, graph.upwards(id, graph.place_of(to).is_some()), to),
            Role::Serves => graph.relation(id, "feeds", to),
            Role::Aside if graph.name(edge.name).key == "ishostedby" => graph.relation(id, "isHostedBy", to),
            Role::Aside if !leads(to, (Role::Serves, id)) => graph.relation(id, "isSubMeterOf", to),
            _ => return,
        };
        self.state(&iris[id], predicate, iris[to].clone());
    }

    /// A query can calculate with `21,5`. An export keeps it as it was written.
    fn literal(&self, text: &str) -> Literal {
        let is_decimal =
            text.split_once(',').is_some_and(|(whole, fraction)| fraction.len() != 3 || whole == "0");
        let number = (is_decimal && !self.is_export).then(|| rdf::literal(&text.replacen(',', ".", 1)));
        number
            .filter(|number| number.datatype() != oxrdf::vocab::xsd::STRING)
            .unwrap_or_else(|| rdf::literal(text))
    }

    /// `field:rated_power` for `Rated power (kW)`. Its label has the heading.
    fn property(&mut self, id: NameId) -> NamedNode {
        if let Some(known) = self.properties.get(&id) {
            return known.clone();
        }
        let name = self.graph.name(id);
        let note = name.note.as_deref();
        let main = &name.text[..name.text.len() - note.map_or(0, |note| note.len() + 2)];
        let mut local = main
            .to_lowercase()
            .split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join("_");
        if *self.notes.entry(local.clone()).or_insert(note) != note {
            local = format!("{local}_{}", note.unwrap_or_default());
        }
        let property = rdf::own(["field", &local]);
        (self.each)(is_a(&property, rdf_terms::PROPERTY.into()));
        (self.each)(triple(&property, rdfs::LABEL.into(), Literal::from(&*name.text)));
        if let Some(unit) = note.and_then(|note| rdf::unit_iri(note.trim())) {
            (self.each)(triple(&property, term(QUDT, "hasUnit"), unit));
        }
        self.properties.entry(id).or_insert(property).clone()
    }

    /// Makes each of a row's places an entity, in the next larger ones.
    fn places(
        &mut self,
        id: EntityId,
        cells: &[(Named<'a>, &'a Edge)],
        is_overruled: &dyn Fn(&Edge) -> bool,
    ) {
        let (graph, iris) = (self.graph, self.graph.iris());
        let (prefix, around) = (
            &graph.source_prefixes[graph.source_of(id)],
            Vec::from_iter(cells.iter().map(|(named, _)| *named)),
        );
        let listed = |cell: &Edge| cell.to.map(|(_, to)| to).filter(|to| graph.place_of(*to).is_some());
        let node = |(named, cell): &(Named<'_>, &Edge)| -> NamedOrBlankNode {
            listed(cell).map_or_else(|| place_iri(prefix, *named, &around).into(), |to| iris[to].clone())
        };
        for outer @ ((place, text), cell) in cells {
            let iri = node(outer);
            if listed(cell).is_none() {
                self.place_class(&iri, place);
                self.state(&iri, rdfs::LABEL.into(), Literal::from(*text));
                for using in graph.uses(id).iter().filter(|_| place.size == 1) {
                    self.state(&iri, rdf::own(["field", "use"]), Literal::from(&**using));
                }
            }
            let inner =
                || cells.iter().filter(|((other, _), cell)| place.holds(other) && listed(cell).is_none());
            let largest = inner().map(|((other, _), _)| other.size).max();
            for one in inner().filter(|((other, _), _)| Some(other.size) == largest) {
                self.state(&node(one), term(BRICK, "isPartOf"), iri.clone());
            }
            if (largest.is_none() || place.has_rooms) && !is_overruled(cell) {
                self.state(&iris[id], term(BRICK, graph.upwards(id, true)), iri);
            }
        }
    }
}
