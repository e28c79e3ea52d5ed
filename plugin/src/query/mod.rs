//! The query language. `docs/queries.md` has its grammar.

mod calculation;
mod error;
mod filter;
mod formula;
mod lexer;
mod options;
mod parser;
mod republishing;
mod situation;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::fmt;

pub use crate::duration::{Micros, SECOND};
pub use calculation::{Calculation, Computed, Input, Node, Solution};
pub use error::QueryError;
pub use filter::{Filter, refuse_slash, split_filter, split_table_filter};
pub use formula::{Constant, Expression, Formula, Operation};
pub use options::{Consumption, Format, Options, Trust, Written};
pub use parser::{Purpose, parse};
pub use republishing::asks_for_deliveries;
pub use situation::{Aggregate, Allen, Form, Function, Grouping, Relation, Situation};

use crate::lexicon::Unit;
use crate::number::Number;

const MAX_QUERY_BYTES: usize = 1024;
const MAX_NESTING: usize = 16;
pub const MAX_PREDICATES: usize = 32;

#[derive(Debug)]
pub struct Query {
    /// Of a situation with two, the first.
    pub condition: Condition,
    pub situation: Option<Situation>,
    /// In the order in which they were typed.
    pub predicates: Vec<Predicate>,
    pub formulas: Vec<Formula>,
    /// One for each formula, once the meaning of the terms has settled their units.
    pub calculations: Vec<Calculation>,
    /// What `clear=` means, where it is about a predicate.
    pub hysteresis: Option<Hysteresis>,
    pub tags: Vec<String>,
    pub options: Options,
    pub purpose: Purpose,
}

/// What a predicate is judged by while its situation is active.
#[derive(Clone, Copy, Debug)]
pub struct Hysteresis {
    pub position: usize,
    pub operator: Operator,
    /// In the predicate's unit.
    pub threshold: f64,
}

#[derive(Clone, Debug)]
pub enum Condition {
    /// A position in [`Query::predicates`].
    Predicate(usize),
    Not(Box<Condition>),
    All(Vec<Condition>),
    Any(Vec<Condition>),
}

/// A truth and its score, or `None` for unknown.
pub type Outcome = Option<(bool, f32)>;

impl Condition {
    /// The score with which it is known to be `truth`, given each predicate's outcome.
    pub fn is(&self, truth: bool, outcome: &impl Fn(usize) -> Outcome) -> Option<f32> {
        let mut product = 1.0;
        for part in self.parts_of(truth) {
            product *= match part {
                Condition::Predicate(index) => outcome(*index).filter(|(found, _)| *found == truth)?.1,
                part => part.nested_is(truth, outcome)?,
            };
        }
        Some(product)
    }

    /// What must all be `truth` for it to be.
    pub fn parts_of(&self, truth: bool) -> &[Condition] {
        match (self, truth) {
            (Condition::All(parts), true) | (Condition::Any(parts), false) => parts,
            _ => std::slice::from_ref(self),
        }
    }

    fn nested_is(&self, truth: bool, outcome: &impl Fn(usize) -> Outcome) -> Option<f32> {
        match (self, truth) {
            (Condition::Not(inner), _) => inner.is(!truth, outcome),
            (Condition::Predicate(_), _) | (Condition::All(_), true) | (Condition::Any(_), false) => {
                self.is(truth, outcome)
            }
            (Condition::All(parts) | Condition::Any(parts), _) => {
                let mut best = None;
                for score in parts.iter().filter_map(|part| part.is(truth, outcome)) {
                    best = Some(score.max(best.unwrap_or(0.0)));
                    if score >= 1.0 {
                        break;
                    }
                }
                best
            }
        }
    }

    /// A bit for each of its predicates.
    pub fn positions(&self) -> u32 {
        match self {
            Condition::Predicate(index) => 1 << index,
            Condition::Not(inner) => inner.positions(),
            Condition::All(parts) | Condition::Any(parts) => {
                parts.iter().fold(0, |all, part| all | part.positions())
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct Predicate {
    /// `None` is `*`.
    pub term: Option<Text>,
    pub comparison: Option<(Operator, Operand)>,
    /// The unit after `as` or after the number, and its column.
    pub unit: Option<(Unit, usize)>,
    pub column: usize,
}

#[derive(Clone, Debug)]
pub struct Text {
    pub text: String,
    pub approximate: bool,
}

#[derive(Clone, Debug)]
pub struct Operand {
    pub written: Text,
    pub number: Option<Number>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Operator {
    /// The longer spellings first.
    const ALL: [Operator; 6] = [
        Operator::NotEqual,
        Operator::AtMost,
        Operator::AtLeast,
        Operator::Equal,
        Operator::Less,
        Operator::Greater,
    ];

    pub fn symbol(self) -> &'static str {
        match self {
            Operator::Equal => "=",
            Operator::NotEqual => "!=",
            Operator::Less => "<",
            Operator::AtMost => "<=",
            Operator::Greater => ">",
            Operator::AtLeast => ">=",
        }
    }

    pub fn holds(self, order: Ordering) -> bool {
        match self {
            Operator::Equal => order.is_eq(),
            Operator::NotEqual => order.is_ne(),
            Operator::Less => order.is_lt(),
            Operator::AtMost => order.is_le(),
            Operator::Greater => order.is_gt(),
            Operator::AtLeast => order.is_ge(),
        }
    }

    pub fn negated(self) -> Operator {
        match self {
            Operator::Equal => Operator::NotEqual,
            Operator::NotEqual => Operator::Equal,
            Operator::Less => Operator::AtLeast,
            Operator::AtMost => Operator::Greater,
            Operator::Greater => Operator::AtMost,
            Operator::AtLeast => Operator::Less,
        }
    }

    /// Whether it holds of high values, or of low ones. `None` for `=` and `!=`.
    pub fn is_upward(self) -> Option<bool> {
        self.orders().then(|| self.holds(Ordering::Greater))
    }

    /// The same, but that it holds at the threshold too.
    pub fn inclusive(self) -> Operator {
        match self {
            Operator::Less => Operator::AtMost,
            Operator::Greater => Operator::AtLeast,
            other => other,
        }
    }

    pub fn compares(self, value: f64, threshold: f64) -> bool {
        value.partial_cmp(&threshold).is_some_and(|order| self.holds(order))
    }

    pub fn orders(self) -> bool {
        !matches!(self, Operator::Equal | Operator::NotEqual)
    }
}

impl Predicate {
    pub fn unit(&self) -> Option<&Unit> {
        self.unit.as_ref().map(|(unit, _)| unit)
    }

    pub fn is_exact(&self) -> bool {
        self.term.as_ref().is_some_and(|term| !term.approximate)
            && self.comparison.as_ref().is_none_or(|(_, operand)| !operand.written.approximate)
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escaped = self.text.replace('\\', "\\\\").replace('"', "\\\"").replace("%2", "%252");
        write!(f, "\"{escaped}\"{}", if self.approximate { "~" } else { "" })
    }
}

impl fmt::Display for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(term) = &self.term else { return f.write_str("*") };
        let unit = self.unit().map(|unit| format!(" {}", unit.symbol)).unwrap_or_default();
        match &self.comparison {
            Some((operator, Operand { number: Some(number), written })) => {
                write!(
                    f,
                    "{term} {} {number}{unit}{}",
                    operator.symbol(),
                    if written.approximate { "~" } else { "" }
                )
            }
            Some((operator, operand)) => write!(f, "{term} {} {}", operator.symbol(), operand.written),
            None if unit.is_empty() => term.fmt(f),
            None => write!(f, "{term} as{unit}"),
        }
    }
}

impl Query {
    /// The predicates that are terms of formulas.
    pub fn operands(&self) -> u32 {
        self.formulas.iter().fold(0, |all, formula| all | formula.operands)
    }

    /// Whether it delivers tables, and not matches or changes of state.
    pub fn is_table(&self) -> bool {
        self.purpose == Purpose::Table || self.options.every.is_some()
    }

    /// The condition with every text quoted and every group in brackets, which shows how it was read.
    pub fn spelt_out(&self) -> String {
        let first = self.spell(&self.condition, false);
        let Some(situation) = &self.situation else { return first };
        let second = situation.second.as_ref().map(|second| self.spell(second, false)).unwrap_or_default();
        let terms = if let Grouping::Terms(terms) = &situation.grouping { terms.as_slice() } else { &[] };
        let terms: Vec<_> = terms.iter().map(|&index| self.predicates[index].to_string()).collect();
        situation.spelt_out(&first, &second, &terms.join(", "))
    }

    fn spell(&self, condition: &Condition, is_nested: bool) -> String {
        if let Some(formula) = self.formulas.iter().find(|formula| formula.is(condition)) {
            return formula.spelt_out(&self.predicates);
        }
        let (parts, word) = match condition {
            Condition::Predicate(index) => return self.predicates[*index].to_string(),
            Condition::Not(inner) => return format!("not {}", self.spell(inner, true)),
            Condition::All(parts) => (parts, " and "),
            Condition::Any(parts) => (parts, " or "),
        };
        let joined = parts.iter().map(|part| self.spell(part, true)).collect::<Vec<_>>().join(word);
        if is_nested { format!("({joined})") } else { joined }
    }
}
