//! Statements as text.

use std::fmt::Write;

use oxjsonld::JsonLdSerializer;
use oxrdf::{GraphNameRef, NamedOrBlankNode, Term, Triple};
use oxttl::TurtleSerializer;

use super::PREFIXES;

pub const TURTLE_TYPE: &str = "text/turtle";
pub const JSON_LD_TYPE: &str = "application/ld+json";
const INFALLIBLE: &str = "the prefixes are IRIs, and memory takes any bytes";

pub fn n_triples<'a>(triples: impl IntoIterator<Item = &'a Triple>) -> String {
    triples.into_iter().fold(String::new(), |mut text, triple| {
        _ = writeln!(text, "{triple} .");
        text
    })
}

/// With the prefixes that it uses.
pub fn turtle(triples: &[&Triple]) -> Vec<u8> {
    let iris = || {
        triples.iter().flat_map(|triple| {
            let subject =
                if let NamedOrBlankNode::NamedNode(node) = &triple.subject { node.as_str() } else { "" };
            let object = match &triple.object {
                Term::NamedNode(node) => node.as_str(),
                Term::Literal(literal) => literal.datatype().as_str(),
                Term::BlankNode(_) => "",
            };
            [subject, triple.predicate.as_str(), object]
        })
    };
    // Any other name would be written with backslashes, which not every parser takes.
    let is_plain = |name: &str| {
        !name.ends_with('.')
            && !name.starts_with(['-', '.'])
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
    };
    let used = PREFIXES.iter().filter(|(_, namespace)| {
        let mut names = iris().filter_map(|iri| iri.strip_prefix(namespace)).peekable();
        names.peek().is_some() && names.all(is_plain)
    });
    let serializer = used.fold(TurtleSerializer::new(), |serializer, (prefix, namespace)| {
        serializer.with_prefix(*prefix, *namespace).expect(INFALLIBLE)
    });
    let mut writer = serializer.for_writer(Vec::new());
    triples.iter().for_each(|triple| writer.serialize_triple(*triple).expect(INFALLIBLE));
    writer.finish().expect(INFALLIBLE)
}

pub fn json_ld(triples: &[&Triple], graph: GraphNameRef<'_>) -> Vec<u8> {
    let mut writer = JsonLdSerializer::new().for_writer(Vec::new());
    triples
        .iter()
        .for_each(|triple| writer.serialize_quad(triple.as_ref().in_graph(graph)).expect(INFALLIBLE));
    writer.finish().expect(INFALLIBLE)
}
