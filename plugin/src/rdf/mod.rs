//! The names and formats of the gateway's RDF, which `docs/sparql.md` lists. The Rust items are not public, and may change
//! in any release.
#![allow(missing_docs, reason = "it is hidden from the docs")]

mod units;
mod writing;

use oxrdf::vocab::{rdf, rdfs, xsd};
use oxrdf::{Literal, NamedNode, NamedOrBlankNode, Term, Triple};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode_byte, utf8_percent_encode};
pub use units::{unit_iri, unit_symbol};
pub use writing::{JSON_LD_TYPE, TURTLE_TYPE, json_ld, n_triples, turtle};

use crate::brick;
pub use crate::brick::{BRICK, REC};

pub const OWN: &str = "urn:tildemq:";
/// Of a message's fields and a table's columns.
pub const FIELD: &str = "urn:tildemq:field:";
pub const SOSA: &str = "http://www.w3.org/ns/sosa/";
pub const QUDT: &str = "http://qudt.org/schema/qudt/";
pub const OWL: &str = "http://www.w3.org/2002/07/owl#";
const UNIT: &str = "http://qudt.org/vocab/unit/";

/// A query need not declare these.
pub const PREFIXES: [(&str, &str); 12] = [
    ("brick", BRICK),
    ("field", FIELD),
    ("owl", OWL),
    ("quantity", "urn:tildemq:quantity:"),
    ("qudt", QUDT),
    ("rdf", "http://www.w3.org/1999/02/22-rdf-syntax-ns#"),
    ("rdfs", "http://www.w3.org/2000/01/rdf-schema#"),
    ("rec", REC),
    ("sosa", SOSA),
    ("tildemq", OWN),
    ("unit", UNIT),
    ("xsd", "http://www.w3.org/2001/XMLSchema#"),
];

/// One device's samples of one time, as a named graph.
pub struct EventGraph {
    pub name: NamedNode,
    /// When it was measured, in microseconds since 1970.
    pub time: i64,
    /// Its topic, device, time and places.
    pub about: Vec<Triple>,
    /// Each point's key, and its observation or field. A suspect value has no statements.
    pub points: Vec<(u64, Vec<Triple>)>,
}

impl EventGraph {
    pub fn triples(&self) -> impl Iterator<Item = &Triple> {
        self.about.iter().chain(self.points.iter().flat_map(|(_, triples)| triples))
    }
}

/// A term of a namespace. `name` must need no escaping.
pub fn term(namespace: &str, name: &str) -> NamedNode {
    NamedNode::new_unchecked(format!("{namespace}{name}"))
}

/// `urn:tildemq:` and some texts, separated by colons. Any text stays one step.
pub fn own<'a>(steps: impl IntoIterator<Item = &'a str>) -> NamedNode {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    let mut iri = String::from("urn:tildemq");
    for step in steps {
        iri.push(':');
        for c in step.chars() {
            match c.is_alphabetic() {
                true => iri.push(c),
                false => iri.extend(utf8_percent_encode(c.encode_utf8(&mut [0; 4]), ESCAPED)),
            }
        }
    }
    NamedNode::new_unchecked(iri)
}

/// An IRI from a file. Exported models have spaces and brackets in theirs, which no other program would read.
pub fn lenient_iri(text: &str) -> NamedNode {
    let mut iri = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let is_escape = || {
            text.get(at + 1..at + 3).is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
        };
        match c.is_ascii_control() || " <>\"{}|^`\\[]".contains(c) || c == '%' && !is_escape() {
            true => iri.push_str(percent_encode_byte(c as u8)),
            false => iri.push(c),
        }
    }
    NamedNode::new_unchecked(iri)
}

pub fn triple(
    subject: &(impl Into<NamedOrBlankNode> + Clone),
    predicate: NamedNode,
    object: impl Into<Term>,
) -> Triple {
    Triple::new(subject.clone(), predicate, object)
}

/// A number or a date where the text is one, and as it is written, since room 1.10 is not room 1.1.
pub fn literal(text: &str) -> Literal {
    if text.len() == 10 && text.as_bytes()[4] == b'-' && text.parse::<jiff::civil::Date>().is_ok() {
        return Literal::new_typed_literal(text, xsd::DATE);
    }
    let digits = text.strip_prefix('-').unwrap_or(text);
    let is_digits =
        |text: &str| (1..=18).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit());
    let (whole, fraction) =
        digits.split_once('.').map_or((digits, None), |(whole, rest)| (whole, Some(rest)));
    match fraction {
        _ if !is_digits(whole) || whole.len() > 1 && whole.starts_with('0') => text.into(),
        None => Literal::new_typed_literal(text, xsd::INTEGER),
        Some(fraction) if is_digits(fraction) => Literal::new_typed_literal(text, xsd::DECIMAL),
        Some(_) => text.into(),
    }
}

/// Brick's class of this name, whatever its case and separators.
pub fn brick_class(name: &str) -> Option<NamedNode> {
    brick::class_called(name).map(|name| term("", &brick::iri(name)))
}

pub fn is_equipment(class: &str) -> bool {
    brick::short_name(class).is_some_and(|name| brick::is_a(&name, "Equipment"))
}

/// Today's name of a term of an earlier Brick.
pub fn current_name(iri: &str) -> Option<NamedNode> {
    Some(brick::iri(&brick::short_name(iri)?)).filter(|current| current != iri).map(NamedNode::new_unchecked)
}

/// What Brick and RealEstateCore say of their classes and relations, as far as it is inferred from.
pub fn brick_schema() -> impl Iterator<Item = Triple> {
    let stating = |predicate: NamedNode| {
        move |pair: [&str; 2]| {
            let [subject, object] = pair.map(|name| NamedNode::new_unchecked(brick::iri(name)));
            Triple::new(subject, predicate.clone(), object)
        }
    };
    let classes = brick::subclasses().map(stating(rdfs::SUB_CLASS_OF.into()));
    let inverses = brick::relations("<>").map(stating(term(OWL, "inverseOf")));
    classes.chain(inverses).chain(brick::relations("<").map(stating(rdfs::SUB_PROPERTY_OF.into())))
}

/// Brick has deprecated its places for RealEstateCore's, and does not link them.
pub fn equivalent_places() -> impl Iterator<Item = Triple> {
    let same = ["Room", "Zone", "Wing", "Building", "Site"].map(|name| (name, name)).into_iter();
    let pairs = same.chain([("Floor", "Level"), ("HVAC_Zone", "HVACZone")]);
    pairs.map(|(old, new)| Triple::new(term(BRICK, old), term(OWL, "equivalentClass"), term(REC, new)))
}

pub fn is_a(subject: &(impl Into<NamedOrBlankNode> + Clone), class: NamedNode) -> Triple {
    triple(subject, rdf::TYPE.into(), class)
}
