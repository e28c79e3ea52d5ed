//! A query's results, within the limit of rows, and their formats.

use std::io;

use foldhash::HashMap;
use oxrdf::vocab::xsd;
use oxrdf::{GraphNameRef, Literal, Term, Triple, Variable};
use oxrdfxml::RdfXmlSerializer;
use serde_json::{Value, json};
use sparesults::{QueryResultsFormat, QueryResultsSerializer};
use spareval::{QueryEvaluationError, QueryResults};
use tildemq_plugin::rdf::{self, JSON_LD_TYPE, TURTLE_TYPE};

use super::protocol::Failure;
use crate::tables::inert;

pub const N_TRIPLES_TYPE: &str = "application/n-triples";
const RDF_XML_TYPE: &str = "application/rdf+xml";

type Row = Vec<Option<Term>>;

pub enum Results {
    Truth(bool),
    Rows(Vec<Variable>, Vec<Row>),
    Triples(Vec<Triple>),
}

fn take<T>(
    all: impl Iterator<Item = Result<T, QueryEvaluationError>>,
    most: usize,
) -> Result<Vec<T>, Failure> {
    let taken: Vec<_> = all
        .take(most.saturating_add(1))
        .collect::<Result<_, _>>()
        .map_err(|error| Failure::Refused(error.to_string()))?;
    let too_many = || {
        Failure::OverLimit(format!(
            "the result has more than the limit of {most} rows (limits.sparql_rows); add a LIMIT"
        ))
    };
    Some(taken).filter(|taken| taken.len() <= most).ok_or_else(too_many)
}

/// What is in `all` more often than in `earlier`.
fn added<T: Eq + std::hash::Hash>(mut all: Vec<T>, earlier: Vec<T>) -> Vec<T> {
    let mut counts = HashMap::<T, usize>::default();
    earlier.into_iter().for_each(|one| *counts.entry(one).or_default() += 1);
    all.retain(|one| counts.get_mut(one).filter(|count| **count > 0).map(|count| *count -= 1).is_none());
    all
}

impl Results {
    pub fn take(results: QueryResults<'_>, most: usize) -> Result<Results, Failure> {
        Ok(match results {
            QueryResults::Boolean(truth) => Results::Truth(truth),
            QueryResults::Solutions(all) => {
                let variables = all.variables().to_vec();
                Results::Rows(variables, take(all.map(|one| Ok(one?.values().to_vec())), most)?)
            }
            QueryResults::Graph(all) => {
                // Oxigraph leaves out only the repeats that are near each other.
                let (mut triples, mut seen) = (take(all, most)?, foldhash::HashSet::default());
                triples.retain(|triple| seen.insert(triple.clone()));
                Results::Triples(triples)
            }
        })
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Results::Truth(truth) => !truth,
            Results::Rows(_, rows) => rows.is_empty(),
            Results::Triples(triples) => triples.is_empty(),
        }
    }

    /// The payloads for what the earlier results lack. A solution gains the `time`, if it has none.
    pub fn news(self, earlier: Results, time: Option<&str>) -> Vec<String> {
        match (self, earlier) {
            (Results::Truth(true), Results::Truth(false)) => vec![json!({"boolean": true}).to_string()],
            (Results::Rows(variables, rows), Results::Rows(_, earlier)) => {
                added(rows, earlier).iter().map(|row| plain_object(&variables, row, time)).collect()
            }
            (Results::Triples(triples), Results::Triples(earlier)) => {
                Some(rdf::n_triples(&added(triples, earlier)))
                    .filter(|text| !text.is_empty())
                    .into_iter()
                    .collect()
            }
            _ => Vec::new(),
        }
    }

    /// In the first of the media types that fits them, or else as JSON or Turtle. Returns that type too.
    pub fn write(self, accepted: &[String]) -> io::Result<(&'static str, Vec<u8>)> {
        let format = accepted.iter().find_map(|media_type| QueryResultsFormat::from_media_type(media_type));
        let format = format.unwrap_or(QueryResultsFormat::Json);
        let serializer = QueryResultsSerializer::from_format(format);
        let body = match self {
            Results::Triples(mut triples) => {
                triples.sort_by_cached_key(|triple| triple.subject.to_string());
                return write_triples(&triples.iter().collect::<Vec<_>>(), accepted);
            }
            Results::Truth(truth) => serializer.serialize_boolean_to_writer(Vec::new(), truth)?,
            Results::Rows(variables, rows) => {
                let mut writer = serializer.serialize_solutions_to_writer(Vec::new(), variables.clone())?;
                for mut row in rows {
                    row.iter_mut().flatten().filter(|_| format == QueryResultsFormat::Csv).for_each(defuse);
                    writer.serialize(
                        variables.iter().zip(&row).filter_map(|(name, term)| Some((name, term.as_ref()?))),
                    )?;
                }
                writer.finish()?
            }
        };
        Ok((format.media_type(), body))
    }
}

/// A spreadsheet would run a text that looks like a formula.
fn defuse(term: &mut Term) {
    if let Term::Literal(literal) = term {
        *literal = Literal::from(inert(&literal.value().into()));
    }
}

fn write_triples(triples: &[&Triple], accepted: &[String]) -> io::Result<(&'static str, Vec<u8>)> {
    let known = |media_type: &String| match media_type.as_str() {
        "application/json" => Some(JSON_LD_TYPE),
        "application/xml" => Some(RDF_XML_TYPE),
        other => {
            [TURTLE_TYPE, N_TRIPLES_TYPE, JSON_LD_TYPE, RDF_XML_TYPE].into_iter().find(|own| *own == other)
        }
    };
    let media_type = accepted.iter().find_map(known).unwrap_or(TURTLE_TYPE);
    let body = match media_type {
        N_TRIPLES_TYPE => rdf::n_triples(triples.iter().copied()).into(),
        JSON_LD_TYPE => rdf::json_ld(triples, GraphNameRef::DefaultGraph),
        RDF_XML_TYPE => {
            let mut writer = RdfXmlSerializer::new().for_writer(Vec::new());
            triples.iter().try_for_each(|triple| writer.serialize_triple(*triple))?;
            writer.finish()?
        }
        _ => rdf::turtle(triples),
    };
    Ok((media_type, body))
}

/// A solution as a device would say it, so that queries and rules can read it. Its keys keep their order.
fn plain_object(variables: &[Variable], row: &Row, time: Option<&str>) -> String {
    let value = |term: &Term| match term {
        Term::Literal(literal) => {
            let is_typed = literal.datatype() != xsd::STRING && literal.language().is_none();
            let parsed = serde_json::from_str(literal.value())
                .ok()
                .or_else(|| literal.value().parse::<f64>().ok().map(Value::from));
            parsed
                .filter(|value: &Value| is_typed && (value.is_number() || value.is_boolean()))
                .unwrap_or_else(|| literal.value().into())
        }
        Term::NamedNode(node) => node.as_str().into(),
        Term::BlankNode(node) => node.to_string().into(),
    };
    let pair = |(name, term): (&Variable, &Option<Term>)| {
        Some(format!("{}:{}", json!(name.as_str()), value(term.as_ref()?)))
    };
    let time = time
        .filter(|_| variables.iter().all(|name| name.as_str() != "time"))
        .map(|time| format!("\"time\":\"{time}\""));
    format!("{{{}}}", variables.iter().zip(row).filter_map(pair).chain(time).collect::<Vec<_>>().join(","))
}
