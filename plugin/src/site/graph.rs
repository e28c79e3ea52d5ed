//! Entities, and what leads from one to another.

use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};
use serde::Serialize;

use super::given::Given;
use super::identifier::identifier;
use super::naming::{without_building, without_kind};
use super::source::Statement;
use super::vocabulary::{Name, Place, VOCABULARY};
use crate::topic::is_below;

/// How deep equipment is looked into, for its parts.
const MAX_NESTING: usize = 6;

pub type EntityId = usize;
pub type NameId = usize;

#[derive(Default)]
pub struct Graph {
    /// The levels that its topics start with, or nothing.
    pub(super) prefix: String,
    /// By their prefixes, the graphs of the files that are limited to one. Each has those that are not, too.
    pub(super) limited: HashMap<String, Graph>,
    /// The answer to `site` where no file has one.
    pub(super) site_name: Option<Given>,
    /// By source, its prefix.
    pub(super) source_prefixes: Vec<String>,
    pub(super) sources: Vec<Arc<str>>,
    /// By source.
    pub(super) stated: Vec<Arc<Vec<Statement>>>,
    pub(super) warnings: Vec<String>,
    pub(super) notes: Vec<String>,
    /// By entity, once RDF has been asked for.
    pub(super) iris: OnceLock<Vec<oxrdf::NamedOrBlankNode>>,
    /// Whether some identifier is an address on a bus, which may take several levels of a topic.
    pub(super) has_addresses: bool,
    pub(super) bases: Vec<String>,
    pub(super) entities: Vec<Entity>,
    pub(super) kinds: Vec<Kind>,
    names: Vec<Arc<Name>>,
    /// A class is read otherwise than a heading.
    name_ids: HashMap<(Arc<str>, bool), NameId>,
    pub(super) identified: HashMap<Box<str>, Vec<Identified>>,
    pub(super) by_iri: HashMap<Arc<str>, EntityId>,
    /// The names that blank nodes have in their files.
    pub(super) blank_names: HashMap<EntityId, Box<str>>,
    pub(super) by_topic: HashMap<Box<str>, Vec<EntityId>>,
    /// Filters with wildcards, each under one of its other levels, or under `#` if it has none.
    pub(super) by_level: HashMap<Box<str>, Vec<(Box<str>, EntityId)>>,
    /// The keys of the fields that name one of the site's own kinds of thing.
    pub(super) own_fields: HashSet<String>,
}

/// The rows of one table, or the entities of one class in one file.
pub struct Kind {
    pub name: NameId,
    pub source: usize,
    pub count: usize,
    pub identifiers: Vec<NameId>,
    pub joins: Vec<NameId>,
}

#[derive(Default)]
pub struct Entity {
    pub name: Arc<str>,
    pub label: Option<Arc<str>>,
    pub iri: Option<Arc<str>>,
    pub kind: usize,
    /// It is something that should be heard from.
    pub is_device: bool,
    pub is_point: bool,
    /// It stands wherever its cabinet does, which says nothing of its points.
    pub is_controller: bool,
    /// It measures where its equipment feeds, as a zone's temperature does.
    pub is_about_served: bool,
    /// What a point's value is, and the unit that it is in.
    pub class: Option<Arc<str>>,
    pub unit: Option<Arc<str>>,
    pub edges: Vec<Edge>,
}

/// An attribute, a relation, or a cell that is both.
#[derive(Clone)]
pub struct Edge {
    pub name: NameId,
    pub source: usize,
    pub text: Option<Arc<str>>,
    pub to: Option<(Role, EntityId)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// The same thing, in another table or file.
    Same,
    /// What it is in or is a part of.
    Up,
    /// Any other relation or reference.
    Refers,
    /// What it feeds.
    Serves,
    /// A room of a zone.
    Part,
    /// What feeds it, its owner, and whatever else is somewhere else.
    Aside,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Identified {
    pub entity: EntityId,
    /// The column or the class that the identifier stands under.
    pub under: NameId,
    pub is_key: bool,
}

#[derive(PartialEq, Serialize)]
pub struct Mention<'a> {
    name: &'a str,
    file: &'a str,
}

impl Graph {
    pub fn is_empty(&self) -> bool {
        self.entities.is_empty() && self.bases.is_empty()
    }

    /// The one that speaks of a topic.
    #[inline]
    pub fn of_topic(&self, topic: &str) -> &Graph {
        if self.limited.is_empty() {
            return self;
        }
        let mut stems = std::iter::successors(Some(topic), |topic| Some(topic.rsplit_once('/')?.0));
        stems.find_map(|stem| self.limited.get(stem)).unwrap_or(self)
    }

    /// This one and those of the prefixes, in the order of those.
    pub fn all(&self) -> Vec<&Graph> {
        let mut all: Vec<_> = self.limited.values().chain([self]).collect();
        tiny_sort::stable::sort_by_key(&mut all, |graph| &graph.prefix);
        all
    }

    /// The names of the sources of all graphs.
    pub fn files(&self) -> Vec<&str> {
        let mut files = Vec::new();
        for graph in self.all() {
            files.extend(
                (0..graph.sources.len()).filter(|at| graph.is_own(*at)).map(|at| &*graph.sources[at]),
            );
        }
        files
    }

    pub fn site_name(&self) -> Option<&Given> {
        self.site_name.as_ref()
    }

    /// Whether a source has this graph's very prefix. Each is the own of one graph.
    pub(super) fn is_own(&self, source: usize) -> bool {
        self.source_prefixes[source] == self.prefix
    }

    /// Every heading, class and relation.
    pub fn names(&self) -> &[Arc<Name>] {
        &self.names
    }

    pub fn may_fetch_any(&self) -> bool {
        !self.bases.is_empty()
    }

    pub(super) fn name(&self, id: NameId) -> &Arc<Name> {
        &self.names[id]
    }

    pub(super) fn kind_of(&self, entity: EntityId) -> &Arc<Name> {
        self.name(self.kinds[self.entities[entity].kind].name)
    }

    pub(super) fn place_of(&self, entity: EntityId) -> Option<&'static Place> {
        self.kind_of(entity).place
    }

    pub(super) fn source_of(&self, entity: EntityId) -> usize {
        self.kinds[self.entities[entity].kind].source
    }

    pub(super) fn mention<'a>(&'a self, entity: &'a Entity) -> Mention<'a> {
        Mention { name: &entity.name, file: &self.sources[self.kinds[entity.kind].source] }
    }

    pub(super) fn intern(&mut self, text: &str, is_class: bool, read: impl FnOnce(&str) -> Name) -> NameId {
        *self.name_ids.entry((text.into(), is_class)).or_insert_with(|| {
            self.names.push(read(text).into());
            self.names.len() - 1
        })
    }

    pub(super) fn add_kind(&mut self, name: NameId, source: usize) -> usize {
        self.own_fields.insert(self.names[name].bare.clone());
        self.kinds.push(Kind { name, source, count: 0, identifiers: Vec::new(), joins: Vec::new() });
        self.kinds.len() - 1
    }

    pub(super) fn identify(&mut self, text: &str, entry: Identified) {
        if VOCABULARY.addresses.has(self.name(entry.under)) {
            // With dots it is a KNX device's own address, and none that it sends on.
            if text.contains('.') {
                return;
            }
            self.has_addresses = true;
        }
        let name = self.name(entry.under);
        for key in [Some(text.into()), without_kind(text, name), without_building(text, name)]
            .iter()
            .flatten()
            .filter_map(|text| identifier(text))
        {
            let entries = self.identified.entry(key.as_str().into()).or_default();
            entries.extend((entries.last() != Some(&entry)).then_some(entry));
        }
        note(&mut self.kinds[self.entities[entry.entity].kind].identifiers, entry.under);
    }

    pub(super) fn look_up(&self, text: &str) -> &[Identified] {
        identifier(text).and_then(|key| self.identified.get(key.as_str())).map_or(&[], Vec::as_slice)
    }

    /// A topic of one level is a device's name too, as Tasmota's is.
    pub(super) fn add_topic(&mut self, topic: &str, entity: EntityId, under: NameId) {
        let prefix = &self.source_prefixes[self.source_of(entity)];
        let is_relative = !prefix.is_empty() && topic.contains('/') && !is_below(topic, prefix);
        let topic: &str = &if is_relative { format!("{prefix}/{topic}") } else { topic.to_owned() };
        let is_wild = |level: &&str| matches!(*level, "+" | "#");
        if topic.split('/').any(|level| is_wild(&level)) {
            let crowd = |level: &&str| self.by_level.get(*level).map_or(0, Vec::len);
            let level = topic.rsplit('/').filter(|level| !is_wild(level)).min_by_key(crowd).unwrap_or("#");
            self.by_level.entry(level.into()).or_default().push((topic.into(), entity));
        } else if topic.contains('/') {
            self.by_topic.entry(topic.trim_end_matches('/').to_lowercase().into()).or_default().push(entity);
        } else {
            self.identify(topic, Identified { entity, under, is_key: false });
        }
        self.entities[entity].is_device = true;
        note(&mut self.kinds[self.entities[entity].kind].identifiers, under);
    }

    pub(super) fn connect(&mut self, from: EntityId, edge: Edge) {
        if edge.to.is_some() {
            note(&mut self.kinds[self.entities[from].kind].joins, edge.name);
        }
        self.entities[from].edges.push(edge);
    }

    /// Puts each entity's edges of one relation, to one kind of thing, side by side.
    pub(super) fn finish(&mut self) {
        let kinds: Vec<_> = self.entities.iter().map(|entity| entity.kind).collect();
        // Within a file, a box comes before its damper. Then it is by name, so that the order of statements decides nothing.
        let mut ranks: Vec<_> =
            self.kinds.iter().map(|kind| (kind.source, 0, self.names[kind.name].text.clone())).collect();
        for (entity, kind) in
            kinds.iter().enumerate().filter(|(entity, _)| self.entities[*entity].iri.is_some())
        {
            let whole = |part: &EntityId| self.above(*part).find(|above| self.place_of(*above).is_none());
            ranks[*kind].1 =
                ranks[*kind].1.max(std::iter::successors(Some(entity), whole).take(MAX_NESTING).count());
        }
        let modelled: Vec<_> = self.entities.iter().map(|entity| entity.iri.clone()).collect();
        for entity in &mut self.entities {
            self.kinds[entity.kind].count += 1;
            let mut words = entity.class.iter().flat_map(|class| class.split([' ', '_']));
            entity.is_about_served = words.any(|word| VOCABULARY.served_places.has_key(&word.to_lowercase()));
            tiny_sort::stable::sort_by_key(&mut entity.edges, |edge| {
                let kind = edge.to.map(|(role, to)| (role, &ranks[kinds[to]], kinds[to]));
                (kind, edge.name, edge.to.map(|(_, to)| (&modelled[to], to)))
            });
            entity.edges.dedup_by(|a, b| (a.name, a.to, &a.text) == (b.name, b.to, &b.text));
            entity.edges.shrink_to_fit();
        }
    }
}

/// The role of a heading or a relation that is not one of a building's structure.
pub fn role_of(name: &Name) -> Role {
    if VOCABULARY.aside.has(name) { Role::Aside } else { Role::Refers }
}

fn note(names: &mut Vec<NameId>, name: NameId) {
    const LIMIT: usize = 32;
    names.extend((names.len() < LIMIT && !names.contains(&name)).then_some(name));
}
