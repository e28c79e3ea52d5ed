//! A condition with arithmetic, which is judged by the latest points of all of a group's devices together.

use std::sync::Arc;

use super::answers::Answers;
use super::devices::Devices;

use super::points::Point;
use super::record::Contribution;
use crate::device::exact_hash;
use crate::matcher::{Definition, SideDefinition, rank};
use crate::number::reaches;
use crate::query::{Input, MAX_PREDICATES, Micros};

const MAX_CITED: usize = 20;

/// Two terms may bind one point, each in its own unit, so each has its own sample of it.
pub fn salt(position: usize) -> u64 {
    exact_hash([position as u8].into_iter())
}

/// Whether it holds, and by which messages. `None` where a formula lacks a term and nothing else makes it hold.
pub fn judge(
    devices: &Devices,
    (side, definition): (&SideDefinition, &Definition),
    (now, stale): (Micros, Micros),
    is_active: bool,
) -> Option<(bool, Contribution)> {
    let is_current = |point: &&Point| match definition.options.recent {
        Some(age) => now - point.heard <= age,
        None => !point.is_overdue(now, stale),
    };
    let operands = definition.operands();
    let (mut answers, mut scores) = (Answers::default(), [1f32; MAX_PREDICATES]);
    let mut cited: Vec<(&Point, u32)> = Vec::new();
    for point in devices.points().filter(is_current) {
        let own = point.sample.answers.only(side.positions & !operands);
        let helpful = own.helpful(side.affirmed);
        if helpful & !answers.helpful(side.affirmed) != 0 {
            scores[helpful.trailing_zeros() as usize] = point.sample.score;
            cited.push((point, helpful));
        }
        answers = answers.or(own).or(point.context);
    }
    let mut results = Vec::new();
    for calculation in &side.calculations {
        let own = devices.points().filter(|point| point.sample.answers.known & calculation.operands != 0);
        let mut inputs: Vec<_> =
            own.filter(is_current).filter_map(|point| Some((input(point)?, point))).collect();
        calculation.choose(&mut inputs);
        let Some(solution) = calculation.solve(&inputs, is_active) else { continue };
        let truths = calculation.operands & !(u32::from(!solution.holds) << calculation.position());
        answers = answers.or(Answers { known: calculation.operands, truths });
        for (input, point) in solution.used(&inputs) {
            scores[input.position] = scores[input.position].min(input.score);
            cited.push((point, 1 << input.position));
        }
        results.push((solution.holds, calculation.computed(&inputs, &solution)));
    }
    let score = side.condition.is(true, &|at| Some((answers.truth(at)?, scores[at])));
    let score = score.filter(|score| reaches(*score, definition.options.min));
    let computed = results.into_iter().min_by_key(|(holds, _)| *holds != score.is_some());
    if score.is_none() && computed.is_none() {
        return None;
    }
    // Context alone may have made it hold.
    cited.extend(
        devices.points().max_by_key(|point| point.heard).filter(|_| cited.is_empty()).map(|point| (point, 0)),
    );
    let mut contribution = cite(cited, side.positions | definition.grouped(), score.unwrap_or(1.0))?;
    contribution.computed = computed.map(|(_, computed)| computed.into());
    Some((score.is_some(), contribution))
}

fn input(Point { sample, record, .. }: &Point) -> Option<Input> {
    let position = sample.answers.known.trailing_zeros() as usize;
    Some(Input {
        position,
        value: sample.value?,
        score: sample.score,
        rank: rank(sample.score),
        device: exact_hash(record.device.bytes()),
        point: sample.point.wrapping_sub(salt(position)),
        circuit: sample.flow,
    })
}

/// The newest message, with the others before it. It also gives whatever no point has.
fn cite(mut points: Vec<(&Point, u32)>, all: u32, score: f32) -> Option<Contribution> {
    let of_points = points.iter().fold(0, |all, (_, own)| all | own);
    tiny_sort::stable::sort_by_key(&mut points, |(point, _)| {
        (point.sample.is_of_site, std::cmp::Reverse(point.heard))
    });
    let mut cited: Vec<Contribution> = Vec::new();
    for (point, positions) in points {
        match cited.iter().position(|one| Arc::ptr_eq(&one.record, &point.record)) {
            Some(same) => cited[same].positions |= positions,
            // Each device of a room gives its area, but only those that measure have a part in the result.
            None if point.sample.is_of_site && cited.iter().any(|one| one.positions & positions != 0) => {}
            None if cited.len() < MAX_CITED => {
                cited.push(Contribution::new(point.record.clone(), positions, point.sample.score))
            }
            None => {}
        }
    }
    cited.reverse();
    let last = cited.pop()?;
    Some(Contribution { positions: last.positions | all & !of_points, score, earlier: cited.into(), ..last })
}
