//! Reads a query, refuses what it may not do, and notes which predicates it can see.

use foldhash::HashSet;
use oxrdf::NamedNode;
use spargebra::SparqlParser;
use spargebra::algebra::{
    AggregateExpression, Expression, Function, GraphPattern, OrderExpression, PropertyPathExpression,
};
use spargebra::term::{NamedNodePattern, TermPattern};
use tildemq_plugin::rdf::PREFIXES;

use super::arithmetic;

pub const MAX_QUERY_BYTES: usize = 64 << 10;
pub const RELATED: &str = "urn:tildemq:related";
/// Stands for `NOW()` in a standing query, where it must be the same with an event and without it.
pub const NOW: &str = "urn:tildemq:now";
pub const READ_ONLY: &str = "the gateway only answers queries; updates and LOAD are refused";

pub struct Query {
    pub parsed: spargebra::Query,
    predicates: HashSet<NamedNode>,
    /// Some pattern takes any predicate.
    takes_any: bool,
}

impl Query {
    /// A hostile text can take any time or stack, so only a worker reads a client's.
    pub fn read(text: &str, is_standing: bool) -> Result<Query, String> {
        let parser = || {
            PREFIXES.iter().fold(SparqlParser::new(), |parser, (prefix, namespace)| {
                parser.with_prefix(*prefix, *namespace).expect("the built-in prefixes are IRIs")
            })
        };
        let text = text.trim_start_matches('\u{feff}');
        let mut parsed = parser().parse_query(text).map_err(|error| match parser().parse_update(text) {
            Ok(update) if !update.operations.is_empty() => READ_ONLY.into(),
            _ => format!("the query is no SPARQL: {}", brief(&error.to_string())),
        })?;
        let is_describing = matches!(parsed, spargebra::Query::Describe { .. });
        let mut found = Found { takes_any: is_describing, is_standing, ..Found::default() };
        let (spargebra::Query::Select { pattern, .. }
        | spargebra::Query::Ask { pattern, .. }
        | spargebra::Query::Construct { pattern, .. }
        | spargebra::Query::Describe { pattern, .. }) = &mut parsed;
        found.pattern(pattern);
        let is_blank = |term: &TermPattern| matches!(term, TermPattern::BlankNode(_));
        match &parsed {
            _ if found.has_service => Err("SERVICE is refused, since the gateway asks nobody else".into()),
            _ if is_standing && found.has_random => Err("RAND, UUID and BNODE would make every solution new each time, so a standing query has none".into()),
            _ if is_standing && is_describing => Err("a standing query is a SELECT, an ASK or a CONSTRUCT".into()),
            spargebra::Query::Construct { template, .. }
                if is_standing && template.iter().any(|one| is_blank(&one.subject) || is_blank(&one.object)) =>
            {
                Err("a blank node would be new each time, so a standing CONSTRUCT has none; make an IRI with BIND".into())
            }
            _ => match found.unknown_function {
                Some(name) => Err(format!("there is no such function as {name}; the gateway has <{RELATED}>(?a, ?b)")),
                None => Ok(Query { parsed, predicates: found.predicates, takes_any: found.takes_any }),
            },
        }
    }

    /// The names in the `quantity:` namespace that it has.
    pub fn quantities(&self) -> Vec<String> {
        let text = self.parsed.to_string();
        text.split("<urn:tildemq:quantity:")
            .skip(1)
            .filter_map(|rest| Some(rest.split_once('>')?.0.into()))
            .collect()
    }

    pub fn names(&self, predicate: &NamedNode) -> bool {
        self.predicates.contains(predicate)
    }

    /// Whether a statement with this predicate could change its answer.
    pub fn can_see(&self, predicate: &NamedNode) -> bool {
        self.takes_any || self.names(predicate)
    }
}

/// The parser lists every character that could have come next.
fn brief(error: &str) -> String {
    const MAX_BYTES: usize = 160;
    if let Some((place, _)) = error.split_once(": ").filter(|_| error.contains("Prefix not found")) {
        return format!("{place}: a prefix is not declared");
    }
    let cut = &error[..error.floor_char_boundary(MAX_BYTES)];
    cut.replace('\n', " ") + if cut.len() < error.len() { " ..." } else { "" }
}

#[derive(Default)]
struct Found {
    predicates: HashSet<NamedNode>,
    takes_any: bool,
    is_standing: bool,
    has_service: bool,
    has_random: bool,
    unknown_function: Option<NamedNode>,
}

impl Found {
    fn pattern(&mut self, pattern: &mut GraphPattern) {
        use GraphPattern::*;
        match pattern {
            Bgp { patterns } => {
                for triple in patterns {
                    match &triple.predicate {
                        NamedNodePattern::NamedNode(predicate) => {
                            _ = self.predicates.insert(predicate.clone())
                        }
                        NamedNodePattern::Variable(_) => self.takes_any = true,
                    }
                }
            }
            Path { path, .. } => self.path(path),
            Join { left, right } | Union { left, right } | Minus { left, right } => {
                [left, right].into_iter().for_each(|side| self.pattern(side));
            }
            LeftJoin { left, right, expression } => {
                [left, right].into_iter().for_each(|side| self.pattern(side));
                expression.iter_mut().for_each(|expression| self.expression(expression));
            }
            Filter { expr: expression, inner } | Extend { inner, expression, .. } => {
                self.expression(expression);
                self.pattern(inner);
            }
            OrderBy { inner, expression } => {
                for OrderExpression::Asc(key) | OrderExpression::Desc(key) in expression {
                    self.expression(key);
                }
                self.pattern(inner);
            }
            Group { inner, aggregates, .. } => {
                for (_, aggregate) in aggregates {
                    if let AggregateExpression::FunctionCall { expr, .. } = aggregate {
                        self.expression(expr);
                    }
                }
                self.pattern(inner);
            }
            Graph { inner, .. }
            | Project { inner, .. }
            | Distinct { inner }
            | Reduced { inner }
            | Slice { inner, .. } => self.pattern(inner),
            Service { .. } => self.has_service = true,
            Values { .. } => {}
        }
    }

    fn path(&mut self, path: &PropertyPathExpression) {
        use PropertyPathExpression::*;
        match path {
            NamedNode(predicate) => _ = self.predicates.insert(predicate.clone()),
            Reverse(inner) | OneOrMore(inner) => self.path(inner),
            // A path of no steps has every node of the graph.
            ZeroOrMore(inner) | ZeroOrOne(inner) => {
                self.takes_any = true;
                self.path(inner);
            }
            Sequence(first, second) | Alternative(first, second) => {
                [first, second].into_iter().for_each(|one| self.path(one))
            }
            NegatedPropertySet(_) => self.takes_any = true,
        }
    }

    fn expression(&mut self, expression: &mut Expression) {
        use Expression::*;
        let parts: Vec<&mut Expression> = match expression {
            NamedNode(_) | Literal(_) | Variable(_) | Bound(_) => return,
            Exists(pattern) => return self.pattern(pattern),
            UnaryPlus(a) | UnaryMinus(a) | Not(a) => vec![a],
            Or(a, b)
            | And(a, b)
            | Equal(a, b)
            | SameTerm(a, b)
            | Greater(a, b)
            | GreaterOrEqual(a, b)
            | Less(a, b)
            | LessOrEqual(a, b)
            | Add(a, b)
            | Subtract(a, b)
            | Multiply(a, b)
            | Divide(a, b) => vec![a, b],
            If(a, b, c) => vec![a, b, c],
            In(a, list) => list.iter_mut().chain([&mut **a]).collect(),
            FunctionCall(function @ Function::Now, _) if self.is_standing => {
                return *function = Function::Custom(oxrdf::NamedNode::new_unchecked(NOW));
            }
            FunctionCall(Function::Rand | Function::Uuid | Function::StrUuid | Function::BNode, list) => {
                self.has_random = true;
                list.iter_mut().collect()
            }
            FunctionCall(Function::Custom(name), list) => {
                let is_known = name.as_str() == RELATED && list.len() == 2
                    || name.as_str().starts_with("http://www.w3.org/2001/XMLSchema#");
                self.unknown_function = self.unknown_function.take().or((!is_known).then(|| name.clone()));
                list.iter_mut().collect()
            }
            Coalesce(list) | FunctionCall(_, list) => list.iter_mut().collect(),
        };
        parts.into_iter().for_each(|part| self.expression(part));
        arithmetic::rewrite(expression);
    }
}
