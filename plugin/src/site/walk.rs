//! Spreading activation from a message's entity (Hasan 2016, 7.8.5), under constraints of distance, fan-out and path.
//!
//! The path leads up from a device to its room and floor, and along what it feeds. It never comes down from a place, and
//! takes no place from what feeds the device or from its owner. Where it forks, a value counts only if all branches agree.

use std::hash::BuildHasher;
use std::sync::Arc;

use super::aliases::Names;
use super::graph::{Edge, EntityId, Graph, Role};
use super::link::Links;
use super::naming::{without_building, without_kind};
use super::options::{Enrichment, Retrieval, Strategy, is_fetched};
use super::vocabulary::{Name, Place, VOCABULARY};
use crate::number::reaches;

/// The relations that are followed from one entity, the branches of one relation, and the entities of one search.
const FAN_OUT: usize = 6;
const MAX_BRANCHES: usize = 256;
const MAX_VISITS: usize = 2500;
const MAX_FACTS: usize = 64;
/// A name that scores this ends a guided search, and one within `TIE` of another is as good.
const GOOD: f32 = 0.9;
pub(super) const TIE: f32 = 0.04;

/// A value that the site gives a message.
#[derive(PartialEq)]
pub struct Fact {
    pub name: Arc<Name>,
    pub value: Arc<str>,
    /// What people call the entity, where the value is its key.
    pub alias: Option<Arc<str>>,
    /// What else it answers to: its key, its number, or what a room is used for.
    pub also: Vec<Arc<str>>,
    pub file: Arc<str>,
    /// The kinds of thing on the way, and the name.
    pub path: String,
}

/// A fact, and how a search came to it.
pub struct Finding {
    pub fact: Fact,
    /// The entities on the way, from the message's own.
    pub via: Arc<[Arc<str>]>,
    /// How many they are, which is known even where another gateway has gone that way.
    pub depth: usize,
    pub score: f32,
}

impl Fact {
    /// `2` for `second floor`.
    pub fn bare_value(&self) -> Option<String> {
        without_kind(&self.value, &self.name)
    }

    /// `1` for `HQ2_Floor_1`.
    pub fn short_value(&self) -> Option<String> {
        without_building(&self.value, &self.name)
    }
}

/// The entities that searches for one message start from.
pub struct Starts(Vec<Vec<EntityId>>);

impl Starts {
    pub fn new(graph: &Graph, topic: &str, links: &Links) -> Starts {
        Starts(if graph.is_empty() { Vec::new() } else { graph.starts(topic, links) })
    }
}

/// One search.
pub struct Walk<'a> {
    graph: &'a Graph,
    options: &'a Enrichment,
    /// How well a name answers the term. `None` asks for everything.
    term: Option<&'a dyn Fn(&Name) -> f32>,
    min: f32,
    wants_place: bool,
    /// The entities from the start to here, each with the name that led to it.
    trail: Vec<(EntityId, Option<&'a Name>)>,
    /// The edges that were followed.
    steps: Vec<(EntityId, EntityId)>,
    /// The IRIs that were met and may be fetched.
    pub wanted: Vec<String>,
}

/// Where a path has been.
#[derive(Clone, Copy, Default)]
struct Course {
    place: Option<&'static Place>,
    has_risen_from_place: bool,
    is_aside: bool,
    /// It has come from a point such as a zone's temperature.
    is_about_served: bool,
}

impl<'a> Walk<'a> {
    /// A search for the best-named values. `wants_place` spares it the ways that lead to none.
    pub fn for_term(
        graph: &'a Graph,
        options: &'a Enrichment,
        term: &'a dyn Fn(&Name) -> f32,
        min: f32,
        wants_place: bool,
    ) -> Self {
        Walk { term: Some(term), min, wants_place, ..Walk::for_all(graph, options) }
    }

    /// A search for the nearest value under each name.
    pub fn for_all(graph: &'a Graph, options: &'a Enrichment) -> Self {
        let (trail, steps, wanted) = Default::default();
        Walk { graph, options, term: None, min: 0.0, wants_place: false, trail, steps, wanted }
    }

    pub fn run(&mut self, starts: &Starts, links: &Links) -> Vec<Finding> {
        let mut found = Vec::new();
        if self.options.depth == 0 || self.graph.is_empty() {
            return found;
        }
        links.fields.iter().for_each(|(_, value)| self.want(value));
        for group in &starts.0 {
            let more = self.fork(
                group.iter().map(|&entity| (entity, Course::default())),
                None,
                self.options.depth,
                true,
            );
            // An earlier start wins, however far its value is.
            self.merge(&mut found, more, false);
            if self.is_settled(&found) {
                break;
            }
        }
        found
    }

    /// The theme tags of a message's entity and of the places that it is in.
    pub fn tags(graph: &Graph, topic: &str, links: &Links) -> Vec<String> {
        let options = Enrichment::default();
        let mut walk = Walk { wants_place: true, ..Walk::for_all(graph, &options) };
        let lists = walk
            .run(&Starts::new(graph, topic, links), links)
            .into_iter()
            .filter(|found| VOCABULARY.tags.has(&found.fact.name));
        lists.map(|found| found.fact.value.replace([';', '|'], ",")).collect()
    }

    /// The names of the entities at the ends of each edge that was followed.
    pub fn steps(&self) -> Vec<[String; 2]> {
        self.steps
            .iter()
            .map(|&(from, to)| [from, to].map(|entity| self.graph.entities[entity].name.to_string()))
            .collect()
    }

    /// The entities that a search for everything passes.
    pub(super) fn reach(graph: &Graph, topic: &str, links: &Links) -> Vec<EntityId> {
        let (options, starts) = (Enrichment::default(), Starts::new(graph, topic, links));
        let mut walk = Walk::for_all(graph, &options);
        walk.run(&starts, links);
        starts.0.into_iter().flatten().chain(walk.steps.iter().map(|(_, to)| *to)).collect()
    }

    fn want(&mut self, iri: &str) {
        if self.options.retrieve == Retrieval::Deref && self.graph.may_fetch(iri) {
            self.wanted.push(iri.split('#').next().unwrap_or(iri).into());
        }
    }

    fn is_settled(&self, found: &[Finding]) -> bool {
        self.term.is_some()
            && self.options.find == Strategy::Guided
            && found.first().is_some_and(|fact| fact.score >= GOOD)
    }

    fn may_use(&self, source: usize) -> bool {
        self.options.retrieve == Retrieval::Deref || !is_fetched(&self.graph.sources[source])
    }

    /// Visits each branch. `reach` is how many entities long a path may be.
    fn fork(
        &mut self,
        branches: impl Iterator<Item = (EntityId, Course)>,
        by: Option<&'a Name>,
        reach: usize,
        must_agree: bool,
    ) -> Vec<Finding> {
        let mut found: Option<Vec<Finding>> = None;
        for (entity, course) in branches {
            if self.steps.len() >= MAX_VISITS {
                return Vec::new();
            }
            self.steps.extend(self.trail.last().map(|&(from, _)| (from, entity)));
            self.trail.push((entity, by));
            let more = self.visit(entity, course, reach);
            self.trail.pop();
            let is_same =
                |a: &Finding, b: &Finding| a.fact.name.means(&b.fact.name) && a.fact.value == b.fact.value;
            match &mut found {
                None => found = Some(more),
                Some(found) if must_agree => {
                    found.retain(|fact| more.iter().any(|other| is_same(fact, other)))
                }
                Some(found) => self.merge(found, more, true),
            }
            if must_agree && found.as_ref().is_some_and(Vec::is_empty) {
                break;
            }
        }
        found.unwrap_or_default()
    }

    fn visit(&mut self, entity: EntityId, course: Course, mut reach: usize) -> Vec<Finding> {
        let (graph, place) = (self.graph, self.graph.place_of(entity));
        let own = &graph.entities[entity];
        let is_about_served = course.is_about_served || own.is_about_served;
        let course = Course { place: place.or(course.place), is_about_served, ..course };
        own.iri
            .iter()
            .chain(own.edges.iter().filter_map(|edge| edge.text.as_ref()))
            .for_each(|iri| self.want(iri));
        let mut found = Vec::new();
        self.merge(&mut found, self.facts(entity, course), true);
        for relation in self.relations(entity, course) {
            if self.is_settled(&found) {
                reach = reach.min(found[0].via.len() - 1);
            }
            let (Edge { name, text, to: Some((role, first)), .. }, true) =
                (&relation[0], self.trail.len() < reach)
            else {
                continue;
            };
            let by = if text.is_some() { graph.name(*name) } else { graph.kind_of(*first) };
            let next = Course {
                is_aside: course.is_aside
                    || *role == Role::Aside
                    || *role != Role::Same && graph.entities[*first].is_controller
                    || course.place.is_some() && graph.place_of(*first).is_none() && *role == Role::Refers,
                has_risen_from_place: course.has_risen_from_place || place.is_some() && *role != Role::Same,
                ..course
            };
            let targets = relation.iter().filter_map(|edge| Some(edge.to?.1));
            let branches: Vec<_> =
                targets.filter(|to| self.trail.iter().all(|(visited, _)| visited != to)).collect();
            let by = (*role != Role::Same).then_some(&**by);
            let more = self.fork(branches.into_iter().map(|to| (to, next)), by, reach, *role != Role::Part);
            self.merge(&mut found, more, true);
        }
        found
    }

    /// The relations to follow from an entity, the most promising first.
    fn relations(&self, entity: EntityId, course: Course) -> Vec<&'a [Edge]> {
        let graph = self.graph;
        let group = |edge: &Edge| (edge.name, edge.to.map(|(role, to)| (role, graph.entities[to].kind)));
        let groups = graph.entities[entity].edges.chunk_by(|a, b| group(a) == group(b));
        let mut open: Vec<_> = groups
            .filter(|edges| edges.len() <= MAX_BRANCHES && self.may_follow(&edges[0], course))
            .collect();
        let role = |edges: &&[Edge]| edges[0].to.map(|(role, _)| role);
        if course.is_about_served && open.iter().any(|edges| role(edges) == Some(Role::Serves)) {
            let is_mounting =
                |(role, to)| role == Role::Up && graph.place_of(to).is_some_and(|place| place.size < 3);
            open.retain(|edges| !edges[0].to.is_some_and(is_mounting));
        }
        match (self.options.find, self.term) {
            (Strategy::Guided, Some(term)) => {
                let activation = |edges: &&[Edge]| {
                    let Some((role, to)) = edges[0].to else { return 0 };
                    let relatedness = term(graph.name(edges[0].name)).max(term(graph.kind_of(to)));
                    let pull = if role == Role::Aside {
                        0.0
                    } else if graph.place_of(to).is_some() {
                        0.5
                    } else {
                        0.4
                    };
                    -(1000.0 * (relatedness + pull)) as i32
                };
                open.sort_by_cached_key(activation);
                open.truncate(FAN_OUT);
            }
            // By a fixed hash, so that a replay gives the same.
            (Strategy::Random, _) => {
                let toss = |to: EntityId| {
                    foldhash::quality::FixedState::default().hash_one((entity as u32, to as u32))
                };
                open.retain(|edges| edges[0].to.is_some_and(|(_, to)| toss(to) % 2 == 0));
            }
            _ => {}
        }
        open
    }

    fn may_follow(&self, edge: &Edge, course: Course) -> bool {
        let Some((role, to)) = edge.to.filter(|_| self.may_use(edge.source)) else { return false };
        let (place, is_guided) = (self.graph.place_of(to), self.options.find == Strategy::Guided);
        match role {
            Role::Same => true,
            _ if course.is_aside && place.is_some() => false,
            Role::Up => !course.is_aside,
            Role::Serves => course.place.is_none() && !course.is_aside,
            Role::Part => !course.has_risen_from_place,
            Role::Aside => place.is_none() && !(self.wants_place && is_guided),
            Role::Refers if place.is_some() => is_above(place, course),
            Role::Refers => course.place.is_none() || !self.graph.entities[to].is_device,
        }
    }

    /// What an entity itself says.
    fn facts(&self, entity: EntityId, course: Course) -> Vec<Finding> {
        let (graph, own) = (self.graph, &self.graph.entities[entity]);
        let kind = graph.kind_of(entity);
        let is_led_to =
            self.trail.last().is_some_and(|(_, by)| by.is_some_and(|by| std::ptr::eq(by, &**kind)));
        let mut facts: Vec<_> = self
            .fact(kind, graph.source_of(entity), is_led_to, || graph.called(entity))
            .into_iter()
            .collect();
        facts.retain(|_| {
            own.iri.is_some()
                || !own.edges.iter().any(|edge| graph.name(edge.name).means(kind) && edge.text.is_some())
        });
        for edge in &own.edges {
            let (name, Some(text)) = (graph.name(edge.name), &edge.text) else { continue };
            let is_own_place = name.place.is_some() && name.place == kind.place;
            if name.place.is_some() && (course.is_aside || !is_own_place && !is_above(name.place, course)) {
                continue;
            }
            facts.extend(self.fact(name, edge.source, false, || {
                let mut names = match edge.to.map(|(_, to)| graph.called(to)) {
                    // A relation has no text of its own.
                    Some(called) if text.is_empty() || name.is_id() => called,
                    Some(called) if called.value == *text => called,
                    Some(Names { value, also, .. }) => {
                        Names { value: text.clone(), alias: Some(value), also }
                    }
                    None => Names { value: text.clone(), alias: None, also: Vec::new() },
                };
                if name.place.is_some_and(|place| place.size == 1) {
                    names.also.extend(graph.uses(entity));
                }
                names
            }));
        }
        facts
    }

    fn fact(
        &self,
        name: &Arc<Name>,
        source: usize,
        is_led_to: bool,
        value: impl Fn() -> Names,
    ) -> Option<Finding> {
        let file = &self.graph.sources[source];
        let score = self.term.map_or(1.0, |term| term(name));
        if !reaches(score, self.min) || !self.may_use(source) || !self.options.takes_from(file) {
            return None;
        }
        let Names { value, alias, also } = Some(value()).filter(|names| !names.value.is_empty())?;
        let steps = self.trail.iter().filter_map(|(_, by)| *by).chain((!is_led_to).then_some(&**name));
        let path = steps.map(|name| &*name.text).collect::<Vec<_>>().join(".");
        let via = self.trail.iter().map(|&(entity, _)| self.graph.entities[entity].name.clone()).collect();
        Some(Finding {
            fact: Fact { name: name.clone(), value, alias, also, file: file.clone(), path },
            via,
            depth: self.trail.len(),
            score,
        })
    }

    /// Keeps the best-named facts, or for no term those of each name. Among equals, the nearest stay if `by_distance`, and
    /// else those that were there.
    fn merge(&self, found: &mut Vec<Finding>, more: Vec<Finding>, by_distance: bool) {
        let earlier = found.len();
        found.extend(more);
        let beats = |(a_at, a): (usize, &Finding), (b_at, b): (usize, &Finding)| {
            let are_rivals =
                self.term.is_some() || a.fact.name.means(&b.fact.name) && !VOCABULARY.tags.has(&a.fact.name);
            let is_first = a_at < earlier && b_at >= earlier;
            let is_nearer = if by_distance { a.via.len() < b.via.len() } else { is_first };
            let is_level = by_distance && a.via.len() == b.via.len();
            let repeats = a_at < b_at && (a.fact.value == b.fact.value || a.fact.file != b.fact.file);
            are_rivals
                && (a.score > b.score + TIE
                    || a.score >= b.score - TIE
                        && (is_nearer || is_level && (a.score > b.score || a.score == b.score && repeats)))
        };
        found.truncate(4 * MAX_FACTS);
        let stays: Vec<_> = found
            .iter()
            .enumerate()
            .map(|fact| !found.iter().enumerate().any(|other| beats(other, fact)))
            .collect();
        let mut stays = stays.into_iter();
        found.retain(|_| stays.next() == Some(true));
        found.truncate(MAX_FACTS);
    }
}

/// Whether a place can hold the one that a path has come to.
fn is_above(place: Option<&Place>, course: Course) -> bool {
    place
        .zip(course.place)
        .is_none_or(|(next, last)| next.size == 0 || next.size >= last.size && next != last)
}
