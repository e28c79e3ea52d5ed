//! Turtle, of which N-Triples is a part, and JSON-LD.

use anyhow::{anyhow, ensure};
use oxjsonld::{JsonLdErrorCode, JsonLdParser};
use oxrdf::{NamedNode, NamedOrBlankNode, Term, Triple};
use oxttl::TurtleParser;
use tildemq_plugin::{Object, Source, Statement};

use crate::{Tally, s223};

pub fn read_turtle(text: &str, base: &str, source: Source) -> anyhow::Result<Source> {
    // Exported models have spaces and brackets in their IRIs.
    let triples = TurtleParser::new().lenient().with_base_iri(base)?.for_slice(text);
    let explain = |error: oxttl::TurtleSyntaxError| {
        anyhow!("line {}: {}", error.location().start.line + 1, error.message())
    };
    collect(triples.map(|triple| triple.map_err(explain)), source)
}

pub fn read_json_ld(text: &str, base: &str, source: Source) -> anyhow::Result<Source> {
    let quads = JsonLdParser::new().lenient().with_base_iri(base)?.for_slice(text);
    let explain = |error: oxjsonld::JsonLdSyntaxError| match (error.code(), error.location()) {
        (Some(JsonLdErrorCode::LoadingRemoteContextFailed), _) => {
            anyhow!("its `@context` is a URL, which is not fetched; put it in the file")
        }
        (_, Some(place)) => anyhow!("line {}: {error}", place.start.line + 1),
        _ => anyhow!("{error}"),
    };
    collect(quads.map(|quad| quad.map(Triple::from).map_err(explain)), source)
}

fn collect(
    triples: impl Iterator<Item = anyhow::Result<Triple>>,
    mut source: Source,
) -> anyhow::Result<Source> {
    let (mut tally, mut statements) = (Tally::default(), Vec::new());
    for triple in triples {
        let Triple { subject, predicate, object } = triple?;
        let subject = match subject {
            NamedOrBlankNode::NamedNode(node) => node.into_string(),
            blank => blank.to_string(),
        };
        let (object, annotation) = match object {
            Term::NamedNode(node) => (Object::Resource(node.into_string()), None),
            Term::Literal(literal) => {
                let (text, datatype, language) = literal.destruct();
                let annotation =
                    language.map(|language| format!("@{language}")).or(datatype.map(NamedNode::into_string));
                (Object::Literal(text), annotation.map(Box::from))
            }
            blank => (Object::Resource(blank.to_string()), None),
        };
        let (subject, predicate) = (subject.into(), predicate.into_string().into());
        let statement = Statement { subject, predicate, object, annotation, is_raw: false };
        tally.add_statement(&statement)?;
        statements.push(statement);
    }
    ensure!(!statements.is_empty(), "it holds no statements");
    s223::add(statements, &mut source).map(|()| source)
}
