//! Context that comes with a message from another gateway, in place of a search through the site's files.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::options::Enrichment;
use super::vocabulary::{Name, Place, kinds_of_equipment};
use super::walk::{Fact, Finding, TIE};
use crate::brick;
use crate::number::reaches;

/// What deliveries give as the `file` of such a value, and of the gateway's site name.
const FILE: &str = "gateway";

/// A fact in `format=readings`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct FactDescription {
    name: String,
    value: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    alias: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    also: Vec<Arc<str>>,
    /// How many entities long the way to it was, where that is more than the device's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    depth: Option<usize>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    class: bool,
    /// A word for its kind of place, where its name is none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    place: Option<String>,
}

pub struct Given {
    pub name: Arc<Name>,
    pub value: Arc<str>,
    alias: Option<Arc<str>>,
    also: Vec<Arc<str>>,
    pub depth: usize,
}

impl FactDescription {
    pub fn new(Fact { name, value, alias, also, .. }: &Fact, depth: usize) -> FactDescription {
        let is_unsaid = |place: &&Place| Name::new(&name.text).place != Some(place);
        FactDescription {
            name: name.text.to_string(),
            value: value.clone(),
            alias: alias.clone(),
            also: also.clone(),
            depth: Some(depth).filter(|depth| *depth > 1),
            class: name.is_class,
            place: name.place.filter(is_unsaid).map(|place| place.word().into()),
        }
    }

    pub fn longest_text(&self) -> usize {
        let texts =
            [&*self.name, &self.value].into_iter().chain(self.alias.as_deref()).chain(self.place.as_deref());
        texts.map(str::len).max().unwrap_or(0).max(self.also.iter().map(|text| text.len() + 16).sum())
    }

    pub fn read(self) -> Given {
        let name = Name::new(&self.name);
        let place = self.place.map_or(name.place, |word| Name::new(&word).place);
        let ancestors = if self.class { brick::ancestors(&self.name) } else { Vec::new() };
        let name =
            Name { place, is_class: self.class, kinds: kinds_of_equipment(ancestors.into_iter()), ..name }
                .into();
        Given { name, value: self.value, alias: self.alias, also: self.also, depth: self.depth.unwrap_or(1) }
    }
}

impl Given {
    pub fn site(name: &str) -> Given {
        Given { name: Name::new("site").into(), value: name.into(), alias: None, also: Vec::new(), depth: 1 }
    }

    pub fn bytes(&self) -> usize {
        size_of::<(Given, Name)>()
            + 3 * self.name.text.len()
            + self.value.len()
            + self.also.iter().map(|text| text.len() + 32).sum::<usize>()
            + self.alias.as_ref().map_or(0, |alias| alias.len())
    }

    /// Those that a search with these options would reach, each with its score.
    pub fn reached<'a>(
        all: impl IntoIterator<Item = &'a Given>,
        options: &Enrichment,
        score: &dyn Fn(&Name) -> f32,
    ) -> Vec<Finding> {
        let is_reached = |given: &&Given| given.depth <= options.depth && options.takes_from(FILE);
        let finding = |Given { name, value, alias, also, depth }: &Given| {
            let (path, file) = (name.text.to_string(), FILE.into());
            let fact = Fact {
                name: name.clone(),
                value: value.clone(),
                alias: alias.clone(),
                also: also.clone(),
                file,
                path,
            };
            Finding { fact, via: Arc::new([]), depth: *depth, score: score(name) }
        };
        all.into_iter().filter(is_reached).map(finding).collect()
    }
}

/// Keeps the best-named, and of those the nearest, as a search does.
pub fn keep_best(found: &mut Vec<Finding>, min: f32) {
    let best = |found: &[Finding]| found.iter().map(|one| one.score).fold(0.0, f32::max);
    let least = best(found) - TIE;
    found.retain(|one| reaches(one.score, min) && one.score >= least);
    let nearest = found.iter().map(|one| one.depth).min();
    found.retain(|one| Some(one.depth) == nearest);
    let least = best(found);
    found.retain(|one| one.score >= least);
    // A search ends at the first kind of entity that answers: at a box, and not also at its damper.
    let first =
        found.first().map(|one| one.fact.name.clone()).filter(|name| name.is_class && name.place.is_none());
    found.retain(|one| first.as_ref().is_none_or(|first| one.fact.name == *first));
}
