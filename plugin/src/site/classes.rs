//! What a model's class stands for, by the classes above it in the files and in Brick.

use foldhash::HashMap;
use percent_encoding::percent_decode_str;

use super::vocabulary::{Name, VOCABULARY, kinds_of_equipment};
use crate::brick;

const MAX_ANCESTORS: usize = 32;

pub struct Class {
    pub name: Name,
    pub is_point: bool,
    pub is_controller: bool,
}

/// By class, those that the files put directly above it.
#[derive(Default)]
pub struct Superclasses<'a>(pub HashMap<&'a str, Vec<&'a str>>);

pub fn local_name(iri: &str) -> String {
    let last =
        iri.rsplit(['#', '/', ':']).find(|part| !["", "this", "id", "it"].contains(part)).unwrap_or(iri);
    // A bare `%`, as in `%CAPACITY`, escapes nothing.
    percent_decode_str(last).decode_utf8().map_or_else(|_| last.into(), Into::into)
}

impl Superclasses<'_> {
    pub fn read(&self, class: &str) -> Class {
        let (text, lineage) = (local_name(class), self.lineage(class));
        let kinds = kinds_of_equipment(lineage.iter().map(String::as_str));
        // RealEstateCore's `Space` is above buildings too.
        let names = lineage
            .iter()
            .skip(1)
            .filter(|name| *name != "rec:Space")
            .map(|name| name.trim_start_matches("rec:"));
        let place = [&*text].into_iter().chain(names).find_map(|name| Name::of_class(name).place);
        let place = place.filter(|_| kinds.is_empty());
        let ends_in_point = |name: &String| {
            VOCABULARY.points.has_key(&name.rsplit('_').next().unwrap_or(name).to_lowercase())
        };
        let is_point = place.is_none() && kinds.is_empty() && lineage.iter().any(ends_in_point);
        let is_controller =
            |name: &String| VOCABULARY.controllers.has(&Name::new(name.trim_start_matches("rec:")));
        let name = Name { place, is_class: true, kinds, ..Name::new(&text) };
        Class { name, is_point, is_controller: lineage.iter().any(is_controller) }
    }

    /// The names of a class and of those above it, the nearest first. RealEstateCore's start with `rec:`.
    fn lineage(&self, class: &str) -> Vec<String> {
        let (mut iris, mut next) = (vec![class], 0);
        while let Some(iri) = iris.get(next).filter(|_| iris.len() < MAX_ANCESTORS) {
            let parents = self.0.get(iri).into_iter().flatten().take(MAX_ANCESTORS);
            let new: Vec<_> = parents.filter(|parent| !iris.contains(parent)).collect();
            iris.extend(new);
            next += 1;
        }
        let own = iris.iter().map(|iri| brick::short_name(iri).unwrap_or_else(|| local_name(iri)));
        let of_brick =
            iris.iter().filter_map(|iri| brick::short_name(iri)).flat_map(|name| brick::ancestors(&name));
        own.chain(of_brick.map(String::from)).collect()
    }
}
