//! A formula's result for one message.

use super::{Candidate, Evaluation, Row, SAME_QUANTITY, Standing};
use crate::query::{Calculation, Computed, Input, Outcome, Solution};
use crate::resolve::{Reading, Resolved, Value};

/// How well a reading is named, whatever its vendor calls the quantity.
pub fn rank(score: f32) -> f32 {
    (score / SAME_QUANTITY).min(1.0)
}

/// Equal for the points of one channel or heating circuit, whatever each measures.
pub fn circuit(reading: &Reading, message: Resolved<'_>) -> u64 {
    let scope = &message.shape.identity.scope;
    let flow = scope.flow.wrapping_add(reading.point.flow).wrapping_sub(reading.qualifiers.digest_of_role());
    flow.wrapping_add(scope.channel.and(reading.point.channel).number.into())
}

type Inputs<'a> = Vec<(Input, &'a Reading)>;

impl<'a> Evaluation<'a> {
    fn solve(&self, standing: &Standing, calculation: &Calculation) -> Option<(Solution, Inputs<'a>)> {
        let mut inputs = Vec::new();
        for &(position, _) in &calculation.terms {
            let predicate = &self.matcher.predicates[standing.predicates[position].0];
            for candidate @ Candidate { reading, score, .. } in self.best_named(predicate) {
                let Value::Number(number) = self.value(candidate) else { continue };
                let Some(value) = predicate.comparison.operand(number, reading) else { continue };
                let point = reading.context.as_ref().map_or(reading.node as u64, |context| !context.id);
                let (rank, circuit) = (rank(score), circuit(reading, self.message));
                inputs.push((Input { position, value, score, rank, device: 0, point, circuit }, reading));
            }
        }
        calculation.choose(&mut inputs);
        Some((calculation.solve(&inputs, false)?, inputs))
    }

    /// That of a predicate, or of the formula whose first term it is.
    #[inline(never)]
    pub(super) fn outcome_with_formulas(&self, standing: &Standing, position: usize) -> Outcome {
        let (truth, score) = self.outcome(standing.predicates[position].0)?;
        match standing.calculations.iter().find(|calculation| calculation.position() == position) {
            Some(calculation) => Some((self.solve(standing, calculation)?.0.holds, score)),
            None => Some((truth, score)),
        }
    }

    /// The result of the first formula among the predicates that have matched. It leaves in the rows, which are of
    /// those positions, only the readings that went into a formula.
    pub(super) fn compute(
        &self,
        standing: &Standing,
        positions: &[usize],
        rows: &mut [Row<'_>],
    ) -> Option<Computed> {
        let mut first = None;
        for calculation in standing.calculations.iter().filter(|one| positions.contains(&one.position())) {
            let Some((solution, inputs)) = self.solve(standing, calculation) else { continue };
            let own =
                positions.iter().zip(&mut *rows).filter(|(at, _)| calculation.operands >> **at & 1 == 1);
            for (position, row) in own {
                row.cells.retain(|(bound, _)| {
                    let mut used = solution.used(&inputs);
                    used.any(|(input, reading)| {
                        input.position == *position && std::ptr::eq(*reading, bound.reading)
                    })
                });
                row.best_named = row.cells.len();
            }
            first = first.or_else(|| Some(calculation.computed(&inputs, &solution)));
        }
        first
    }
}
