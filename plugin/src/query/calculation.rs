//! A formula whose units have been settled, and its result for some readings.

use serde::{Deserialize, Serialize};

use super::{Operation, Operator};
use crate::number::Number;

/// Names that rank this close are equally good.
const TIE: f32 = 0.01;

#[derive(Clone, Debug)]
pub struct Calculation {
    pub left: Node,
    pub comparison: Option<(Operator, Node)>,
    /// The threshold that it must pass to clear.
    pub clear: Option<f64>,
    /// That of the result.
    pub unit: Option<String>,
    /// Each with its position among the query's predicates, the first first.
    pub terms: Vec<(usize, String)>,
    pub operands: u32,
}

#[derive(Clone, Debug)]
pub enum Node {
    Term(usize),
    Constant(f64),
    Abs(Box<Node>),
    Binary(Box<[Node; 2]>, Operation),
}

/// A reading that one of the terms binds.
#[derive(Clone, Copy)]
pub struct Input {
    pub position: usize,
    pub value: f64,
    pub score: f32,
    /// How well it is named, whatever its vendor calls the quantity.
    pub rank: f32,
    pub device: u64,
    pub point: u64,
    /// Equal for the points of one channel or heating circuit.
    pub circuit: u64,
}

/// What a calculation has come to. Situations save it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Computed {
    pub result: f64,
    pub unit: Option<String>,
    /// Each term's value: the mean, where readings tie.
    pub terms: Vec<(String, f64)>,
}

pub struct Solution {
    pub holds: bool,
    pub result: f64,
    circuit: Option<u64>,
}

impl Node {
    pub fn scaled(self, factor: f64) -> Node {
        match self {
            node if (factor - 1.0).abs() < 1e-12 => node,
            Node::Constant(value) => Node::Constant(Number::computed(value * factor).as_f64()),
            node => Node::Binary([node, Node::Constant(factor)].into(), Operation::Multiply),
        }
    }

    /// `None` for a missing term, and for a division by zero.
    fn value(&self, term: &impl Fn(usize) -> Option<f64>) -> Option<f64> {
        let value = match self {
            Node::Term(position) => term(*position)?,
            Node::Constant(value) => *value,
            Node::Abs(inner) => inner.value(term)?.abs(),
            Node::Binary(sides, operation) => {
                let (left, right) = (sides[0].value(term)?, sides[1].value(term)?);
                match operation {
                    Operation::Add => Number::sum(left, right),
                    Operation::Subtract => Number::sum(left, -right),
                    Operation::Multiply => Number::computed(left * right).as_f64(),
                    Operation::Divide => Number::computed(left / right).as_f64(),
                }
            }
        };
        value.is_finite().then_some(value)
    }
}

impl Calculation {
    /// That of the predicate which takes its truth.
    pub fn position(&self) -> usize {
        self.operands.trailing_zeros() as usize
    }

    /// Leaves the inputs that count: each reading for the term that names it best, and each term's best-named.
    pub fn choose<T>(&self, inputs: &mut Vec<(Input, T)>) {
        let words = |input: &Input| {
            let term = self.terms.iter().find(|(position, _)| *position == input.position);
            term.map_or(0, |(_, text)| text.split([' ', '_']).count())
        };
        let is_outdone = |own: &Input, other: &Input| {
            // A reading that two terms name equally well counts for neither, or its difference from itself would.
            let is_rival =
                other.position != own.position && (words(other), other.score) >= (words(own), own.score);
            other.rank > own.rank + TIE || other.rank >= own.rank - TIE && is_rival
        };
        tiny_sort::stable::sort_by_key(inputs, |(input, _)| (input.device, input.point));
        let (mut best, mut kept) = ([0f32; u32::BITS as usize], Vec::with_capacity(inputs.len()));
        for same in inputs.chunk_by(|a, b| (a.0.device, a.0.point) == (b.0.device, b.0.point)) {
            for (own, _) in same {
                let is_kept = !same.iter().any(|(other, _)| is_outdone(own, other));
                if is_kept {
                    best[own.position] = best[own.position].max(own.rank);
                }
                kept.push(is_kept);
            }
        }
        let mut kept = kept.into_iter();
        inputs.retain(|(input, _)| kept.next() == Some(true) && input.rank >= best[input.position] - TIE);
    }

    /// Of [chosen](Self::choose) inputs. A device with several circuits is judged by each, and one that holds is enough.
    pub fn solve<T>(&self, inputs: &[(Input, T)], is_active: bool) -> Option<Solution> {
        let solve = |circuit: Option<u64>| {
            let term = |position: usize| mean(inputs, position, circuit);
            let result = self.left.value(&term)?;
            let holds = match (&self.comparison, self.clear.filter(|_| is_active)) {
                (Some((operator, _)), Some(clear)) => operator.inclusive().compares(result, clear),
                (Some((operator, right)), None) => operator.compares(result, right.value(&term)?),
                (None, _) => true,
            };
            Some(Solution { holds, result, circuit })
        };
        match circuits(inputs) {
            circuits if circuits.len() < 2 => solve(None),
            circuits => circuits.into_iter().filter_map(|one| solve(Some(one))).min_by_key(|one| !one.holds),
        }
    }

    pub fn computed<T>(&self, inputs: &[(Input, T)], solution: &Solution) -> Computed {
        let value = |(at, term): &(usize, String)| Some((term.clone(), mean(inputs, *at, solution.circuit)?));
        let terms = self.terms.iter().filter_map(value).collect();
        Computed { result: solution.result, unit: self.unit.clone(), terms }
    }
}

impl Solution {
    pub fn used<'a, T>(&self, inputs: &'a [(Input, T)]) -> impl Iterator<Item = &'a (Input, T)> + use<'a, T> {
        let circuit = self.circuit;
        let own = inputs.iter().filter(|(input, _)| Some(input.circuit) == circuit);
        let has_own = own.fold(0u32, |all, (input, _)| all | 1 << input.position);
        inputs.iter().filter(move |(one, _)| Some(one.circuit) == circuit || has_own >> one.position & 1 == 0)
    }
}

/// Those of one device that have readings for two or more terms.
fn circuits<T>(inputs: &[(Input, T)]) -> Vec<u64> {
    if inputs.len() < 4 || inputs.iter().any(|(input, _)| input.device != inputs[0].0.device) {
        return Vec::new();
    }
    let mut all: Vec<_> = inputs.iter().map(|(input, _)| (input.circuit, input.position)).collect();
    tiny_sort::stable::sort(&mut all);
    all.dedup();
    all.chunk_by(|a, b| a.0 == b.0).filter(|terms| terms.len() > 1).map(|terms| terms[0].0).collect()
}

/// A circuit takes the terms that it lacks from the whole device.
fn mean<T>(inputs: &[(Input, T)], position: usize, circuit: Option<u64>) -> Option<f64> {
    let of = |circuit: Option<u64>| {
        let is_meant =
            |one: &&Input| one.position == position && circuit.is_none_or(|own| own == one.circuit);
        let values = inputs.iter().map(|(input, _)| input).filter(is_meant);
        match values.fold((0.0, 0), |(sum, count), input| (sum + input.value, count + 1)) {
            (_, 0) => None,
            (only, 1) => Some(only),
            (sum, count) => Some(Number::computed(sum / f64::from(count)).as_f64()),
        }
    };
    of(circuit).or_else(|| of(None).filter(|_| circuit.is_some()))
}
