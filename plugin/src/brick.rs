//! The class tree and the relations of Brick and RealEstateCore, by `data/brick_classes.txt`.

use std::sync::LazyLock;

use foldhash::HashMap;

/// Its namespace.
pub const BRICK: &str = "https://brickschema.org/schema/Brick#";
/// RealEstateCore's namespace.
pub const REC: &str = "https://w3id.org/rec#";
const TEXT: &str = include_str!("../data/brick_classes.txt");

static PARENTS: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    let classes = TEXT.lines().filter(|line| !line.starts_with('#')).take_while(|line| !line.is_empty());
    classes.map(|line| line.split_once(' ').unwrap_or((line, ""))).collect()
});

/// A term as the file spells it. Brick had its version in its namespace until 1.2.
pub fn short_name(iri: &str) -> Option<String> {
    let (namespace, name) = iri.split_once('#')?;
    let is_brick = namespace.contains("://brickschema.org/schema/")
        && (namespace.ends_with("/Brick") || namespace.ends_with("/BrickFrame"));
    if is_brick { Some(name.into()) } else { iri.strip_prefix(REC).map(|name| format!("rec:{name}")) }
}

pub fn iri(short_name: &str) -> String {
    short_name
        .strip_prefix("rec:")
        .map_or_else(|| format!("{BRICK}{short_name}"), |name| format!("{REC}{name}"))
}

/// Brick's class of this name, whatever its case and separators.
pub fn class_called(text: &str) -> Option<&'static str> {
    static BY_KEY: LazyLock<HashMap<String, &str>> =
        LazyLock::new(|| PARENTS.keys().map(|name| (key(name), *name)).collect());
    fn key(text: &str) -> String {
        text.replace([' ', '_'], "").to_lowercase()
    }
    BY_KEY.get(&key(text)).copied()
}

pub fn parents(short_name: &str) -> impl Iterator<Item = &'static str> + use<> {
    PARENTS.get(short_name).copied().unwrap_or_default().split_whitespace()
}

/// Whether one class is the other, or a kind of it.
pub fn is_a(class: &str, ancestor: &str) -> bool {
    class == ancestor || ancestors(class).contains(&ancestor)
}

/// The nearest first. Classes that are equivalent are each other's ancestors.
pub fn ancestors(short_name: &str) -> Vec<&'static str> {
    let (mut all, mut next): (Vec<_>, _) = (parents(short_name).collect(), 0);
    while let Some(&class) = all.get(next) {
        let new: Vec<_> = parents(class).filter(|parent| !all.contains(parent)).collect();
        all.extend(new);
        next += 1;
    }
    all
}

/// Each class with one of its parents.
pub fn subclasses() -> impl Iterator<Item = [&'static str; 2]> {
    PARENTS.keys().flat_map(|class| parents(class).map(|parent| [*class, parent]))
}

/// The pairs of relations that are each other's inverse (`<>`), or of which the first implies the second (`<`).
pub fn relations(sign: &str) -> impl Iterator<Item = [&'static str; 2]> {
    TEXT.lines().skip_while(|line| !line.is_empty()).filter_map(move |line| {
        let [first, own, second] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        (own == sign).then_some([first, second])
    })
}
