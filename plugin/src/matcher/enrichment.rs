//! Binds the terms that a message lacks to what the site says of its sender.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;

use super::scores::Role;
use super::term::{SAME_NAME, SAME_QUANTITY, Target, Term};
use crate::cache::{Cache, Interner};
use crate::lexicon::Lexicon;
use crate::number::reaches;
use crate::resolve::{CONTEXT_BYTES, Reading, Shape};
use crate::site::{
    Enrichment, Finding, Given, Graph, Name, Site, Starts, Supply, Walk, keep_best, place_score,
};

const OTHER_HEADING: f32 = 0.99;
const MAX_REQUESTS: usize = 1024;
/// Scoring more of a site's names than this against a term takes longer than a search.
const MAX_SCREENED_NAMES: usize = 64;

/// A value that the site gives a message.
#[derive(Clone)]
pub struct SiteValue {
    /// Shared by all devices that have this value, such as those of one room.
    pub reading: Arc<Reading>,
    /// The entities on the way, from the message's own.
    pub via: Arc<[Arc<str>]>,
    pub depth: u8,
}

/// All the context of each shape, for `fuse=all`.
type FullContexts = Cache<(u64, Enrichment), Arc<[SiteValue]>>;

pub struct Enricher {
    pub site: Site,
    pub requests: RefCell<BTreeSet<String>>,
    full_contexts: RefCell<FullContexts>,
    /// By shape.
    supplies: RefCell<Cache<u64, Option<Arc<Supply>>>>,
    /// The site's size bounds these, so only their first users pay for them.
    readings: RefCell<Interner<Reading>>,
    hasher: RandomState,
    last_id: Cell<u64>,
    /// Those of the latest shape, with its id, since its terms are bound one after another.
    starts: RefCell<Option<(u64, Starts)>>,
}

impl Enricher {
    pub fn new(bytes: usize) -> Enricher {
        Enricher {
            site: Site::default(),
            requests: RefCell::default(),
            full_contexts: Cache::new(bytes / 4 * 3).into(),
            supplies: Cache::new(bytes / 4).into(),
            readings: Interner::new(usize::MAX).into(),
            hasher: RandomState::default(),
            last_id: Cell::new(0),
            starts: RefCell::default(),
        }
    }

    /// Returns the earlier one.
    pub fn set_site(&mut self, site: Site) -> Site {
        self.full_contexts.get_mut().clear();
        self.supplies.get_mut().clear();
        self.starts.take();
        std::mem::replace(&mut self.site, site)
    }

    /// Whether [`Self::find`] could do anything for some device of this model.
    pub fn may_answer(&self, term: &Term, target: Target<'_>) -> bool {
        let has_name = |graph: &&Graph| {
            let mut names = graph.names().iter().chain(graph.site_name().map(|site| &site.name));
            term.approximate && graph.names().len() > MAX_SCREENED_NAMES
                || names.any(|name| reaches(score(term, name, target), term.min))
        };
        self.is_searched_for(term, target)
            && (target.shape.relay.is_some()
                || self.site.0.may_fetch_any()
                || self.site.0.all().iter().any(has_name))
    }

    pub fn graph(&self, shape: &Shape) -> &Graph {
        self.site.0.of_topic(&shape.topic)
    }

    /// The answer to `site` where neither a file nor another gateway's context has one.
    pub fn site_name<'a>(&'a self, shape: &'a Shape) -> Option<&'a Given> {
        shape.relay.as_ref().and_then(|relay| relay.site.as_ref()).or(self.graph(shape).site_name())
    }

    fn is_searched_for(&self, term: &Term, target: Target<'_>) -> bool {
        // A rating in a list is no stand-in for a measurement.
        let is_measured = term.quantity.is_some() && !term.is_ambiguous && term.place.is_none();
        !is_measured && term.text.is_some() && !target.shape.readings().is_empty()
    }

    /// The best-named values for a term, with their scores. Adds to `owed` the bytes of those that are not shared.
    pub fn find(&self, term: &Term, target: Target<'_>, owed: &mut usize) -> Vec<(SiteValue, f32)> {
        if !self.is_searched_for(term, target) {
            return Vec::new();
        }
        let given = |all: &mut dyn Iterator<Item = &Given>| {
            let mut found = Given::reached(all, &term.enrichment, &|name| score(term, name, target));
            keep_best(&mut found, term.min);
            found
        };
        let mut found = given(&mut relayed_facts(target.shape).iter());
        let of_files = self.search(term, target, |walk| self.run(walk, target.shape));
        if of_files.first().map(|one| one.score) > found.first().map(|one| one.score) {
            found = of_files;
        }
        if found.is_empty() {
            found = given(&mut self.site_name(target.shape).into_iter());
        }
        found
            .into_iter()
            .map(|found| (found.score, found))
            .map(|(score, found)| (self.share(found, target.lexicon, owed), score))
            .collect()
    }

    pub fn steps(&self, term: &Term, target: Target<'_>) -> Vec<[String; 2]> {
        self.search(term, target, |walk| {
            self.run(walk, target.shape);
            walk.steps()
        })
    }

    fn search<T>(
        &self,
        term: &Term,
        target: Target<'_>,
        run: impl FnOnce(&mut Walk<'_>) -> Vec<T>,
    ) -> Vec<T> {
        let graph = self.graph(target.shape);
        if graph.is_empty() || !self.is_searched_for(term, target) {
            return Vec::new();
        }
        let score = |name: &Name| score(term, name, target);
        let mut walk = Walk::for_term(graph, &term.enrichment, &score, term.min, term.place.is_some());
        let found = run(&mut walk);
        self.request(walk.wanted);
        found
    }

    fn run(&self, walk: &mut Walk<'_>, shape: &Shape) -> Vec<Finding> {
        let mut latest = self.starts.borrow_mut();
        latest.take_if(|(id, _)| *id != shape.id);
        let (_, starts) = latest
            .get_or_insert_with(|| (shape.id, Starts::new(self.graph(shape), &shape.topic, shape.links())));
        walk.run(starts, shape.links())
    }

    fn share(
        &self,
        Finding { fact, via, depth, .. }: Finding,
        lexicon: &Lexicon,
        owed: &mut usize,
    ) -> SiteValue {
        let hash = self.hasher.hash_one((&fact.value, &fact.alias, &fact.also, &fact.path, &fact.file));
        *owed += 16 + size_of_val(&*via);
        let reading = self.readings.borrow_mut().intern(
            (fact, hash, CONTEXT_BYTES),
            |reading, fact| reading.context.as_ref().is_some_and(|context| context.fact == *fact),
            |fact| Reading::of_fact(self.last_id.replace(self.last_id.get() + 1), fact, lexicon),
            owed,
        );
        SiteValue { reading, via, depth: depth as u8 }
    }

    pub fn full_context(&self, options: &Enrichment, target: Target<'_>) -> Arc<[SiteValue]> {
        let (key, mut full_contexts) = ((target.shape.id, options.clone()), self.full_contexts.borrow_mut());
        if let Some(values) = full_contexts.get(&key) {
            return values.clone();
        }
        let (mut walk, mut bytes) = (Walk::for_all(self.graph(target.shape), options), 0);
        let mut found = Given::reached(relayed_facts(target.shape), options, &|_| 1.0);
        let mut of_files = self.run(&mut walk, target.shape);
        of_files.retain(|own| found.iter().all(|relayed| !relayed.fact.name.means(&own.fact.name)));
        found.extend(of_files);
        self.request(walk.wanted);
        let values: Arc<[_]> =
            found.into_iter().map(|found| self.share(found, target.lexicon, &mut bytes)).collect();
        full_contexts.insert(key, values.clone(), bytes + size_of_val(&*values));
        values
    }

    pub fn supply(&self, shape: &Shape) -> Option<Arc<Supply>> {
        if let Some(relay) = &shape.relay {
            return relay.supply.clone();
        } else if self.graph(shape).is_empty() {
            return None;
        }
        let mut supplies = self.supplies.borrow_mut();
        supplies.get(&shape.id).cloned().unwrap_or_else(|| {
            let supply = self.graph(shape).supply(&shape.topic, shape.links()).map(Arc::new);
            supplies.insert(shape.id, supply.clone(), supply.as_ref().map_or(0, |supply| supply.bytes()));
            supply
        })
    }

    fn request(&self, urls: Vec<String>) {
        let mut requests = self.requests.borrow_mut();
        let room = MAX_REQUESTS.saturating_sub(requests.len());
        requests.extend(urls.into_iter().take(room));
    }
}

fn relayed_facts(shape: &Shape) -> &[Given] {
    shape.relay.as_ref().map_or(&[], |relay| &relay.facts)
}

fn score(term: &Term, name: &Name, Target { scores, themes, lexicon, .. }: Target<'_>) -> f32 {
    let Some(text) = &term.text else { return 0.0 };
    let is_called = name.is_called(&text.key);
    match term.place {
        // In a model, a `Conference_Room` is what answers to `room`.
        Some(place) if !term.approximate => {
            match name.place == Some(place) {
                true if is_called || name.is_class => 1.0,
                // `floor` finds a column `Etage` too, unless there is one of that very name.
                true if *text.key == *place.name() => OTHER_HEADING,
                _ => f32::from(is_called),
            }
        }
        Some(place) if !is_called => place_score(place, name),
        _ if is_called || !term.approximate => f32::from(is_called),
        // `Size (m²)` is an area in any language.
        _ if !text.written.contains([' ', '_'])
            && term.unit_by_name(lexicon).is_some_and(|own| {
                name.note
                    .as_deref()
                    .and_then(|note| lexicon.units.parse(note))
                    .is_some_and(|unit| unit.dimension == own.dimension)
            }) =>
        {
            SAME_QUANTITY
        }
        _ => {
            let related =
                scores.score(Role::Name, (text, &term.themes), (&scores.text(&name.text), themes)).min(0.99);
            related * if term.quantity.is_some() { SAME_NAME } else { 1.0 }
        }
    }
}
