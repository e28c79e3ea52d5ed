//! What a worker knows: the site, and the events that are in its window.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use oxrdf::{NamedNode, Triple};
use oxttl::NTriplesParser;
use tildemq_plugin::rdf::brick_schema;

use super::dataset::{Dataset, Id, Quad, SITE};
use super::inference::Inference;
use super::protocol::Event;
use super::query::Query;

pub struct Knowledge {
    pub dataset: Dataset,
    inference: Inference,
    /// Each event's arrival and graph, the oldest first.
    arrivals: BTreeMap<u64, (i64, Id)>,
    graphs: HashMap<Id, Graph>,
    /// Where only the latest samples are kept: those by point.
    latest: Option<HashMap<u64, Sample>>,
}

struct Graph {
    /// Its key among the arrivals.
    position: u64,
    topic: String,
    /// The points whose latest sample it has.
    points: HashSet<u64>,
}

struct Sample {
    time: i64,
    graph: Id,
    quads: Vec<Quad>,
}

/// The gateway has written them, from files that were read leniently.
fn triples(text: &str) -> impl Iterator<Item = Triple> {
    NTriplesParser::new().lenient().for_slice(text).flatten()
}

impl Knowledge {
    pub fn new(is_latest: bool) -> Knowledge {
        let (dataset, arrivals, graphs) = Default::default();
        Knowledge {
            dataset,
            inference: Inference::of_brick(),
            arrivals,
            latest: is_latest.then(HashMap::default),
            graphs,
        }
    }

    pub fn clear_site(&mut self) {
        self.dataset.clear(SITE);
        self.inference = Inference::of_brick();
    }

    pub fn add_to_site(&mut self, text: &str) {
        for triple in triples(text) {
            self.inference.learn(&triple);
            self.dataset.insert(triple, SITE);
        }
    }

    /// Brick's own statements would bury the site's, so only a query that asks for their predicates gets them.
    pub fn finish_site(&mut self, query: &Query) {
        brick_schema()
            .filter(|triple| query.names(&triple.predicate))
            .for_each(|triple| _ = self.dataset.insert(triple, SITE));
        for quad in self.dataset.quads_of(SITE) {
            let implied = self.dataset.triple(quad).map(|triple| self.inference.consequences(&triple));
            implied
                .into_iter()
                .flatten()
                .filter(|one| query.can_see(&one.predicate))
                .for_each(|one| _ = self.dataset.insert(one, SITE));
        }
    }

    /// Returns its graph, unless that is known already or has only older samples.
    pub fn add(&mut self, event: &Event, query: &Query) -> Option<Id> {
        let graph = self.dataset.hold(NamedNode::new_unchecked(&event.name).into());
        let is_newer = |key: &u64| {
            self.latest.as_ref().and_then(|all| all.get(key)).is_none_or(|known| known.time <= event.time)
        };
        let points: Vec<_> = event.points.iter().filter(|(key, _)| is_newer(key)).collect();
        if points.is_empty() && !event.points.is_empty() || self.graphs.contains_key(&graph) {
            self.dataset.release(graph);
            return None;
        }
        let position = self.arrivals.last_key_value().map_or(0, |(last, _)| last + 1);
        self.arrivals.insert(position, (event.arrival, graph));
        let kept = points.iter().map(|(key, _)| *key).filter(|_| self.latest.is_some());
        self.graphs.insert(graph, Graph { position, topic: event.topic.clone(), points: kept.collect() });
        // Its type keeps the graph from being empty.
        triples(&event.about).take(1).for_each(|triple| _ = self.dataset.insert(triple, graph));
        self.insert(&event.about, graph, query);
        for (key, text) in points {
            let sample = Sample { time: event.time, graph, quads: self.insert(text, graph, query) };
            if let Some(older) = self
                .latest
                .as_mut()
                .and_then(|all| all.insert(*key, sample))
                .filter(|older| older.graph != graph)
            {
                self.drop_sample(*key, older);
            }
        }
        Some(graph)
    }

    fn insert(&mut self, text: &str, graph: Id, query: &Query) -> Vec<Quad> {
        let mut quads = Vec::new();
        for triple in triples(text) {
            let all = self.inference.consequences(&triple).into_iter().chain([triple]);
            quads.extend(
                all.filter(|one| query.can_see(&one.predicate))
                    .filter_map(|one| self.dataset.insert(one, graph)),
            );
        }
        quads
    }

    fn drop_sample(&mut self, point: u64, Sample { graph, quads, .. }: Sample) {
        quads.into_iter().for_each(|quad| self.dataset.remove(quad));
        if self.graphs.get_mut(&graph).is_some_and(|own| own.points.remove(&point) && own.points.is_empty()) {
            self.drop_graph(graph);
        }
    }

    pub fn withdraw(&mut self, topic: &str) {
        let own = self.graphs.iter().filter(|(_, graph)| self.latest.is_some() && graph.topic == topic);
        own.map(|(id, _)| *id).collect::<Vec<_>>().into_iter().for_each(|graph| self.drop_graph(graph));
    }

    /// Drops the events that arrived before a time, and those after `now`, from before the clock was set back.
    pub fn expire(&mut self, before: i64, now: i64) {
        while let Some((_, &(arrival, graph))) = self.arrivals.first_key_value()
            && !(before..=now).contains(&arrival)
        {
            self.drop_graph(graph);
        }
    }

    fn drop_graph(&mut self, graph: Id) {
        let Some(Graph { position, points, .. }) = self.graphs.remove(&graph) else { return };
        self.arrivals.remove(&position);
        if let Some(latest) = &mut self.latest {
            points.iter().for_each(|point| _ = latest.remove(point));
        }
        self.dataset.clear(graph);
        self.dataset.release(graph);
    }
}
