//! How a query was read, and which known fields it binds.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;

use super::{Score, Shown, Withheld, to_json};
use crate::lexicon::Lexicon;
use crate::matcher::{Binding, Matcher, Term, Warning};
use crate::query::{Options, Query, QueryError};
use crate::resolve::{Confidence, Context, Shape, UnitFrom, Value};

const MAX_BINDINGS: usize = 200;

#[derive(Serialize)]
struct Refusal<'a> {
    query: &'a str,
    error: String,
    column: usize,
}

#[derive(Serialize)]
struct Explanation<'a> {
    query: &'a str,
    read_as: String,
    predicates: Vec<ReadPredicate<'a>>,
    tags: &'a [String],
    options: Options,
    bindings: Vec<BoundField<'a>>,
    /// How many more there are than were listed.
    omitted: usize,
    /// Readings of a term's quantity that it does not bind, since they are probably wrong.
    withheld: Vec<WithheldField<'a>>,
    warnings: Vec<Warning>,
}

#[derive(Serialize)]
struct WithheldField<'a> {
    term: &'a str,
    source: &'a str,
    topic: &'a str,
    path: &'a str,
    confidence: Confidence,
    #[serde(flatten)]
    reason: Withheld,
}

#[derive(Serialize)]
struct ReadPredicate<'a> {
    term: &'a str,
    approximate: bool,
    quantity: Option<&'a str>,
    operator: Option<&'static str>,
    value: Shown<'a>,
    unit: Option<&'a str>,
}

#[derive(Serialize)]
struct BoundField<'a> {
    term: &'a str,
    source: &'a str,
    topic: &'a str,
    path: Box<str>,
    #[serde(flatten)]
    context: Option<BoundContext>,
    quantity: Option<String>,
    /// What the device sends.
    unit: Option<String>,
    unit_from: Option<UnitFrom>,
    score: Score,
    #[serde(skip_serializing_if = "Option::is_none")]
    confidence: Option<Confidence>,
}

#[derive(Serialize)]
struct BoundContext {
    file: Arc<str>,
    via: Arc<[Arc<str>]>,
    value: serde_json::Value,
}

/// `shapes` are those that the asker may know of, the newest first.
pub fn explain(
    text: &str,
    read: Result<(Query, Vec<Term>, Vec<Warning>), QueryError>,
    shapes: &[&Shape],
    lexicon: &Lexicon,
    matcher: &Matcher,
) -> Vec<u8> {
    let (query, terms, warnings) = match read {
        Ok(read) => read,
        Err(error) => {
            return to_json(&Refusal { query: text, error: error.to_string(), column: error.column() });
        }
    };
    let predicates: Vec<_> = query
        .predicates
        .iter()
        .zip(&terms)
        .map(|(predicate, term)| {
            let quantity = term.quantity.as_ref();
            let usual = || quantity?.delivered_in(term.dimension?);
            ReadPredicate {
                term: predicate.term.as_ref().map_or("*", |term| &term.text),
                approximate: !predicate.is_exact(),
                quantity: quantity.map(|quantity| quantity.name.as_str()),
                operator: predicate.comparison.as_ref().map(|(operator, _)| operator.symbol()),
                value: predicate.comparison.as_ref().map_or(Shown::Null, |(_, operand)| {
                    operand.number.map_or(Shown::Text(&operand.written.text), Shown::Number)
                }),
                unit: predicate.unit().or_else(usual).map(|unit| unit.symbol.as_str()),
            }
        })
        .collect();

    let (mut bindings, mut seen) = (Vec::new(), BTreeSet::new());
    for shape in shapes {
        let themes = matcher.scores.themes(shape.tags());
        for (term, read) in terms.iter().zip(&predicates) {
            for candidate in Binding::new(term, matcher.target(shape, &themes, lexicon)).best_named(shape) {
                let (reading, context) = (candidate.reading, candidate.reading.context.as_deref());
                let name = context.map_or(&*reading.names.own, |context| &context.fact.value).to_string();
                let is_new =
                    seen.insert((read.term, &shape.source, &shape.topic, reading.path.clone(), name));
                bindings.extend(is_new.then(|| BoundField {
                    term: read.term,
                    source: &shape.source,
                    topic: &shape.topic,
                    path: reading.path.clone(),
                    context: context.map(|Context { fact, document, .. }| BoundContext {
                        file: fact.file.clone(),
                        via: candidate.via.cloned().unwrap_or_default(),
                        value: match reading.value(document, lexicon) {
                            Value::Number(number) => serde_json::json!(number),
                            _ => serde_json::json!(fact.value),
                        },
                    }),
                    quantity: reading.quantity.as_ref().map(|quantity| quantity.name.clone()),
                    unit: reading.sent_in().map(|unit| unit.symbol.clone()),
                    unit_from: reading.unit.as_ref().map(|(_, from)| *from),
                    score: Score(candidate.score),
                    confidence: reading.quantity.as_ref().map(|_| reading.confidence),
                }));
            }
        }
    }
    let mut withheld = withheld(&terms, &predicates, shapes);
    let held: BTreeSet<_> = withheld.iter().map(|one| (one.term, one.source, one.topic, one.path)).collect();
    // An earlier value of the field may have been delivered.
    bindings.retain(|one| !held.contains(&(one.term, one.source, one.topic, &*one.path)));
    tiny_sort::stable::sort_by(&mut bindings, |a, b| {
        b.score
            .0
            .total_cmp(&a.score.0)
            .then_with(|| (a.source, a.topic, &a.path).cmp(&(b.source, b.topic, &b.path)))
    });
    let omitted = bindings.len().saturating_sub(MAX_BINDINGS);
    bindings.truncate(MAX_BINDINGS);
    withheld.truncate(MAX_BINDINGS);
    to_json(&Explanation {
        query: text,
        read_as: query.spelt_out(),
        predicates,
        tags: &query.tags,
        options: query.options,
        bindings,
        omitted,
        withheld,
        warnings,
    })
}

fn withheld<'a>(terms: &[Term], read: &[ReadPredicate<'a>], shapes: &[&'a Shape]) -> Vec<WithheldField<'a>> {
    let (mut fields, mut seen) = (Vec::new(), BTreeSet::new());
    let readings =
        shapes.iter().flat_map(|shape| shape.readings().iter().map(move |reading| (*shape, reading)));
    for (shape, reading) in readings {
        let is_asked = |(term, _): &(&Term, _)| {
            term.approximate
                && reading.quantity.is_some()
                && (term.text.is_none() || term.quantity == reading.quantity)
        };
        let Some((_, read)) = terms.iter().zip(read).find(is_asked) else { continue };
        let (source, topic, path) = (&*shape.source, &*shape.topic, &*reading.path);
        // A field's newest shape says how it is read now.
        if seen.insert((source, topic, path)) {
            let field = |reason| WithheldField {
                term: read.term,
                source,
                topic,
                path,
                confidence: reading.confidence,
                reason,
            };
            fields.extend(Withheld::of(reading).map(field));
        }
    }
    tiny_sort::stable::sort_by_key(&mut fields, |field| (field.source, field.topic, field.path));
    fields
}
