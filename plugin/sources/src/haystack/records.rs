//! Haystack's records as a Brick model: markers make a class, and references the building's structure.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::LazyLock;

use anyhow::ensure;
use haystack_core::data::HDict;
use haystack_core::kinds::Kind;
use serde::Deserialize;
use tildemq_plugin::{Object, Source, Statement, rdf};

use crate::model::Model;

/// A `disMacro` may name a record that has one too.
const MAX_MACRO_DEPTH: usize = 4;
const MAX_NAME_BYTES: usize = 256;

#[derive(Deserialize)]
struct Tables {
    point_words: Vec<[String; 2]>,
    entity_classes: Vec<[String; 2]>,
    units: BTreeMap<String, String>,
    references: References,
    /// The tags about a server's own bookkeeping, or their starts.
    unused: Vec<String>,
}

#[derive(Deserialize)]
struct References {
    /// Each with the class of a record that the file lacks.
    within: BTreeMap<String, String>,
    fed_by: Vec<String>,
}

static TABLES: LazyLock<Tables> = LazyLock::new(|| crate::built_in(include_str!("../../data/haystack.toml")));

struct Records<'a> {
    by_id: HashMap<&'a str, &'a HDict>,
    /// The ids that are referred to as a place or as equipment, and that the file lacks.
    missing: BTreeSet<&'a str>,
}

pub fn add(all: &[HDict], source: &mut Source) -> anyhow::Result<()> {
    let identified: Vec<_> =
        all.iter().filter_map(|record| Some((references(record, "id").next()?.0, record))).collect();
    ensure!(!identified.is_empty(), "none of its Haystack records has an `id`");
    let mut records = Records { by_id: identified.iter().copied().collect(), missing: BTreeSet::new() };
    let mut model = Model::new(source);
    identified.iter().for_each(|(id, record)| records.add(&mut model, id, record));
    if identified.len() < all.len() {
        model.source.warn(format!(
            "{} of its {} records have no `id`, and are left out",
            all.len() - identified.len(),
            all.len()
        ));
    }
    if let Some(first) = records.missing.first() {
        let count = records.missing.len();
        model.source.warn(format!(
            "it refers to {count} places or pieces of equipment that it does not hold, such as @{first}"
        ));
    }
    model.finish()
}

/// A server's ids are its own, and hold in all of its exports.
fn iri(id: &str) -> String {
    rdf::own(["haystack", id]).into_string()
}

/// Each id, and what the reference calls it.
fn references<'a>(
    record: &'a HDict,
    tag: &str,
) -> impl Iterator<Item = (&'a str, Option<&'a str>)> + use<'a> {
    let values = match record.get(tag) {
        Some(Kind::List(items)) => &items[..],
        other => other.map_or(&[][..], std::slice::from_ref),
    };
    let is_reference = tag == "id" || tag.ends_with("Ref");
    values.iter().filter_map(move |value| match value {
        Kind::Ref(reference) if reference.val == "null" => None,
        Kind::Ref(reference) => {
            Some((&*reference.val, reference.dis.as_deref().filter(|name| *name != reference.val)))
        }
        Kind::Str(id) if is_reference && !id.is_empty() => Some((id.trim_start_matches('@'), None)),
        _ => None,
    })
}

fn text(value: &Kind) -> Option<String> {
    match value {
        Kind::Str(text) => Some(text.clone()),
        Kind::Number(number) => {
            Some(format!("{} {}", number.val, number.unit.as_deref().map_or("", unit)).trim_end().into())
        }
        Kind::Bool(truth) => Some(truth.to_string()),
        Kind::Date(date) => Some(date.to_string()),
        Kind::Time(time) => Some(time.to_string()),
        Kind::Uri(uri) => Some(uri.val().into()),
        _ => None,
    }
}

fn unit(name: &str) -> &str {
    TABLES.units.get(name).map_or(name, String::as_str)
}

fn has_marker(record: &HDict, tag: &str) -> bool {
    matches!(record.get(tag), Some(Kind::Marker))
}

fn is_point(record: &HDict) -> bool {
    has_marker(record, "point") || record.has("kind") && !has_marker(record, "equip")
}

fn entity_class(record: &HDict) -> Option<&'static str> {
    let fits = |[tags, _]: &&[String; 2]| tags.split(' ').all(|tag| has_marker(record, tag));
    TABLES.entity_classes.iter().find(fits).map(|[_, class]| class.as_str())
}

impl<'a> Records<'a> {
    fn add(&mut self, model: &mut Model<'_>, id: &str, record: &'a HDict) {
        let (own, is_point) = (iri(id), is_point(record));
        let is_place =
            !is_point && ["site", "space", "floor", "room"].iter().any(|tag| has_marker(record, tag));
        if is_point {
            let function = [("sensor", "Sensor"), ("sp", "Setpoint"), ("cmd", "Command")]
                .into_iter()
                .find(|(tag, _)| has_marker(record, tag));
            model.class(&own, &self.point_class(record), function.map_or("Point", |(_, class)| class));
            model.unit(&own, unit(&record.get("unit").and_then(text).unwrap_or_default()));
        } else if let Some(class) = entity_class(record) {
            model.class(&own, class, "Equipment");
        }
        model.label(&own, &self.name(record, MAX_MACRO_DEPTH).unwrap_or_default());
        for (tag, value) in record.sorted_tags() {
            if *value == Kind::Marker {
                let (predicate, object) = (rdf::own(["marker"]).as_str().into(), Object::Literal(tag.into()));
                model.add(Statement {
                    subject: own.as_str().into(),
                    predicate,
                    object,
                    annotation: None,
                    is_raw: true,
                });
            } else if tag == "id"
                || TABLES.unused.iter().any(|unused| {
                    unused.strip_suffix('*').map_or(unused == tag, |start| tag.starts_with(start))
                })
            {
                continue;
            } else if references(record, tag).next().is_none() {
                model.field(&own, tag, &text(value).unwrap_or_default());
            }
            let is_implied = self.is_implied(record, tag);
            for (target, name) in references(record, tag).filter(|_| !is_implied) {
                let lacking = TABLES.references.within.get(tag).filter(|_| !self.by_id.contains_key(target));
                if let Some(class) = lacking.filter(|_| self.missing.insert(target)) {
                    // Without its record, only its name says whether a space is a floor.
                    let is_floor =
                        tag == "spaceRef" && name.is_some_and(|name| name.to_lowercase().contains("floor"));
                    model.class(&iri(target), if is_floor { "Floor" } else { class }, "Equipment");
                    model.label(&iri(target), name.unwrap_or_default());
                }
                match relation(tag, is_point, is_place) {
                    Some(relation) => model.relate(&own, relation, &iri(target)),
                    None => model.link(&own, rdf::own(["field", tag]).as_str(), &iri(target)),
                }
            }
        }
    }

    /// Every record repeats its site, which its equipment or its space says already.
    fn is_implied(&self, record: &HDict, tag: &str) -> bool {
        let site = |record| references(record, "siteRef").next().map(|(id, _)| id);
        let mut nearer = ["equipRef", "spaceRef"].into_iter().flat_map(|tag| references(record, tag));
        tag == "siteRef"
            && is_point(record)
            && nearer.any(|(id, _)| self.by_id.get(id).is_some_and(|above| site(above) == site(record)))
    }

    fn point_class(&self, record: &HDict) -> String {
        // A speed's point need not say what turns.
        let equipment = references(record, "equipRef")
            .next()
            .and_then(|(id, _)| self.by_id.get(id))
            .filter(|_| has_marker(record, "speed"));
        let is_lent = |tag: &str| {
            ["fan", "pump"].contains(&tag) && equipment.is_some_and(|equipment| has_marker(equipment, tag))
        };
        let mut words = Vec::new();
        for [_, word] in TABLES.point_words.iter().filter(|[tag, _]| has_marker(record, tag) || is_lent(tag))
        {
            if !words.contains(&word.as_str()) {
                words.push(word);
            }
        }
        if words.is_empty() { "Point".into() } else { words.join("_") }
    }

    /// By `dis`, `disMacro`, its id's own name, `name` or `navName`.
    fn name(&self, record: &HDict, depth: usize) -> Option<String> {
        let tag = |tag: &str| record.get(tag).and_then(text);
        let of_id = || Some(references(record, "id").next()?.1?.into());
        let by_macro = || self.expand(record, &tag("disMacro")?, depth.checked_sub(1)?);
        tag("dis").or_else(by_macro).or_else(of_id).or_else(|| tag("name")).or_else(|| tag("navName"))
    }

    /// Fills in `$tag` and `${tag}`. `None` if one is missing.
    fn expand(&self, record: &HDict, pattern: &str, depth: usize) -> Option<String> {
        let mut pieces = pattern.split('$');
        let mut name = String::from(pieces.next()?);
        for piece in pieces.take(8) {
            let (tag, rest) = match piece.strip_prefix('{') {
                Some(braced) => braced.split_once('}')?,
                None => piece.split_at(
                    piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len()),
                ),
            };
            name += &match references(record, tag).next() {
                Some((id, called)) => self
                    .by_id
                    .get(id)
                    .and_then(|other| self.name(other, depth))
                    .or(called.map(String::from))?,
                None => text(record.get(tag)?)?,
            };
            name += rest;
            name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        }
        Some(name)
    }
}

/// Brick's name for a reference, where it is one of the building's structure.
fn relation(tag: &str, is_point: bool, is_place: bool) -> Option<&'static str> {
    let References { within, fed_by } = &TABLES.references;
    Some(match tag {
        "submeterOf" => "isSubMeterOf",
        "deviceRef" if is_point => "isHostedBy",
        _ if is_point && (within.contains_key(tag) || tag.starts_with("weather")) => "isPointOf",
        _ if within.contains_key(tag) && (is_place || tag == "equipRef") => "isPartOf",
        _ if within.contains_key(tag) => "hasLocation",
        _ if !is_point && fed_by.iter().any(|own| own == tag) => "isFedBy",
        _ => return None,
    })
}
