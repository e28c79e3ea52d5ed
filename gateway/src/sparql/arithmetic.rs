//! Products and quotients of decimals. Oxigraph gives an error where one needs over 18 places, as `10 / 3 * 1.8` does, and a
//! FILTER takes an error for false. Here the result is then a double.

use oxrdf::vocab::xsd;
use oxrdf::{Literal, NamedNode, Term};
use spareval::QueryEvaluator;
use spargebra::algebra::{Expression, Function};
use sparopt::algebra::Expression as Evaluable;

struct Operation {
    name: &'static str,
    exact: fn(Box<Evaluable>, Box<Evaluable>) -> Evaluable,
    rounded: fn(f64, f64) -> f64,
}

const MULTIPLY: Operation =
    Operation { name: "urn:tildemq:multiply", exact: Evaluable::Multiply, rounded: |a, b| a * b };
const DIVIDE: Operation =
    Operation { name: "urn:tildemq:divide", exact: Evaluable::Divide, rounded: |a, b| a / b };

/// Makes `*` or `/` a call of one of [the functions](with_functions).
pub fn rewrite(expression: &mut Expression) {
    let (operation, operands) = match expression {
        Expression::Multiply(a, b) => (MULTIPLY, [a, b]),
        Expression::Divide(a, b) => (DIVIDE, [a, b]),
        _ => return,
    };
    let operands =
        operands.map(|operand| std::mem::replace(&mut **operand, Expression::Coalesce(Vec::new())));
    *expression =
        Expression::FunctionCall(Function::Custom(NamedNode::new_unchecked(operation.name)), operands.into());
}

pub fn with_functions(evaluator: QueryEvaluator) -> QueryEvaluator {
    [MULTIPLY, DIVIDE].into_iter().fold(evaluator, |evaluator, operation| {
        evaluator.with_custom_function(NamedNode::new_unchecked(operation.name), move |operands| {
            operation.apply(operands)
        })
    })
}

impl Operation {
    fn apply(&self, operands: &[Term]) -> Option<Term> {
        let [Term::Literal(a), Term::Literal(b)] = operands else { return None };
        let exact = (self.exact)(Box::new(a.clone().into()), Box::new(b.clone().into()));
        let number = |operand: &Literal| {
            operand
                .value()
                .parse()
                .ok()
                .filter(|_| [xsd::DECIMAL, xsd::INTEGER].contains(&operand.datatype()))
        };
        QueryEvaluator::new().evaluate_expression(&exact, []).or_else(|| {
            Some((self.rounded)(number(a)?, number(b)?))
                .filter(|result| result.is_finite())
                .map(|result| Literal::from(result).into())
        })
    }
}
