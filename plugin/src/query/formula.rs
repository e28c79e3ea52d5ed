//! Arithmetic, as it was typed.

use super::{Condition, Operator, Predicate};
use crate::lexicon::Derived;
use crate::number::Number;

/// Each of its terms is a predicate without a comparison. In a condition it stands as all of those, and the first
/// of them takes its truth.
#[derive(Clone, Debug)]
pub struct Formula {
    pub left: Expression,
    pub comparison: Option<(Operator, Expression)>,
    /// The unit after `as`.
    pub unit: Option<Derived>,
    /// That of its comparison, or else of its start.
    pub column: usize,
    pub operands: u32,
}

#[derive(Clone, Debug)]
pub enum Expression {
    /// A position among the query's predicates.
    Term(usize),
    Constant(Constant),
    Abs(Box<Expression>),
    /// With the column of its operator.
    Binary(Box<[Expression; 2]>, Operation, usize),
}

#[derive(Clone, Debug)]
pub struct Constant {
    pub value: f64,
    pub unit: Option<Derived>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
}

impl Operation {
    pub fn is_additive(self) -> bool {
        matches!(self, Operation::Add | Operation::Subtract)
    }

    fn symbol(self) -> &'static str {
        match self {
            Operation::Add => "plus",
            Operation::Subtract => "-",
            Operation::Multiply => "*",
            Operation::Divide => "divided by",
        }
    }
}

impl Expression {
    /// A bit for each of its terms.
    pub fn operands(&self) -> u32 {
        match self {
            Expression::Term(position) => 1 << position,
            Expression::Constant(_) => 0,
            Expression::Abs(inner) => inner.operands(),
            Expression::Binary(sides, ..) => sides[0].operands() | sides[1].operands(),
        }
    }

    fn for_constants(&mut self, visit: &mut dyn FnMut(&mut Constant)) {
        match self {
            Expression::Term(_) => {}
            Expression::Constant(constant) => visit(constant),
            Expression::Abs(inner) => inner.for_constants(visit),
            Expression::Binary(sides, ..) => sides.iter_mut().for_each(|side| side.for_constants(visit)),
        }
    }

    /// With `is_quoted`, its terms are as [`super::Query::spelt_out`] has them, and otherwise as they were typed.
    pub fn spelt(&self, predicates: &[Predicate], is_quoted: bool) -> String {
        match self {
            Expression::Term(position) => match &predicates[*position].term {
                Some(term) if !is_quoted => {
                    format!("{}{}", term.text, if term.approximate { "~" } else { "" })
                }
                term => term.as_ref().map(ToString::to_string).unwrap_or_default(),
            },
            Expression::Constant(Constant { value, unit, .. }) => {
                // SenML's `/`, for a ratio, would be a division after a space.
                let unit = unit.as_ref().map(|unit| format!(" {}", unit.symbol).replace(" /", "/"));
                format!("{}{}", Number::Float(*value), unit.unwrap_or_default())
            }
            Expression::Abs(inner) => format!("abs({})", inner.spelt(predicates, is_quoted)),
            Expression::Binary(sides, operation, _) => {
                let side = |at: usize| match &sides[at] {
                    // A chain needs no brackets, of which there may be only so many levels.
                    nested @ Expression::Binary(_, inner, _)
                        if at == 1 || inner.is_additive() != operation.is_additive() =>
                    {
                        format!("({})", nested.spelt(predicates, is_quoted))
                    }
                    other => other.spelt(predicates, is_quoted),
                };
                format!("{} {} {}", side(0), operation.symbol(), side(1))
            }
        }
    }
}

impl Formula {
    pub fn position(&self) -> usize {
        self.operands.trailing_zeros() as usize
    }

    pub fn for_constants(&mut self, visit: &mut dyn FnMut(&mut Constant)) {
        self.left.for_constants(visit);
        if let Some((_, right)) = &mut self.comparison {
            right.for_constants(visit);
        }
    }

    pub fn condition(&self) -> Condition {
        let positions = (0..u32::BITS as usize).filter(|at| self.operands >> at & 1 == 1);
        Condition::All(positions.map(Condition::Predicate).collect())
    }

    pub fn is(&self, condition: &Condition) -> bool {
        let Condition::All(parts) = condition else { return false };
        matches!(parts.first(), Some(Condition::Predicate(first)) if *first == self.position())
    }

    pub fn spelt_out(&self, predicates: &[Predicate]) -> String {
        let left = self.left.spelt(predicates, true);
        match (&self.comparison, &self.unit) {
            (Some((operator, right)), _) => {
                format!("{left} {} {}", operator.symbol(), right.spelt(predicates, true))
            }
            (None, Some(unit)) => format!("{left} as {}", unit.symbol),
            (None, None) => left,
        }
    }
}
