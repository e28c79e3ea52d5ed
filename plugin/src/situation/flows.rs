//! Which of a device's points an aggregate takes, so that each flow counts once.

use std::sync::LazyLock;

use super::aggregate::Summary;
use super::points::{Point, Points};
use crate::device::stable_hash;
use crate::matcher::{self, Definition};
use crate::query::{Aggregate, Function, Micros, SECOND};

/// Names that score this close are equally plain.
const TIE: f32 = 0.01;
/// The same value of one point, on a second topic within this time, is the same sample.
pub const ECHO_TIME: Micros = 2 * SECOND;

/// What `pv1_power` or `energy_t1` has in its flow that `pv_power` or `energy` has not.
static NUMBERINGS: LazyLock<Vec<u64>> = LazyLock::new(|| {
    let labels = [0, stable_hash("t"), stable_hash("tariff")];
    (1..=8)
        .flat_map(|number| labels.map(|label| label.wrapping_add(stable_hash(&number.to_string()))))
        .collect()
});

/// How plainly a point is what the term asks for, whatever its vendor calls the quantity.
fn rank(point: &Point) -> f32 {
    matcher::rank(point.sample.score)
}

fn best(points: &[&Point]) -> f32 {
    points.iter().map(|point| rank(point)).fold(0.0, f32::max)
}

/// Leaves a total or else its channels, a lifetime's counter rather than today's, and of two topics the newer.
fn count_once(points: &mut Vec<&Point>) {
    let whole = points.partition_point(|point| point.sample.channel.is_whole_device());
    let parts = whole + points[whole..].iter().take_while(|point| point.sample.channel.is_room()).count();
    if whole > 0 && best(&points[..whole]) >= best(&points[parts..]) - TIE {
        points.truncate(parts);
    } else {
        points.drain(..whole);
    }
    let channels = points.chunk_by(|a, b| a.sample.channel == b.sample.channel);
    let plainest = |channel: &[&'_ Point]| best(channel) - TIE;
    let least: Vec<f32> =
        channels.flat_map(|channel| std::iter::repeat_n(plainest(channel), channel.len())).collect();
    let mut least = least.into_iter();
    points.retain(|point| least.next().is_some_and(|least| rank(point) >= least));

    let flow = |point: &Point| (point.sample.channel.number, point.sample.flow);
    points.sort_by_key(|point| (flow(point), std::cmp::Reverse(point.heard)));
    if points.first().map(|point| flow(point)) != points.last().map(|point| flow(point)) {
        let flows: Vec<_> = points.iter().map(|point| flow(point)).collect();
        points.retain(|point| {
            let (channel, own) = flow(point);
            NUMBERINGS
                .iter()
                .all(|number| flows.binary_search(&(channel, own.wrapping_sub(*number))).is_err())
        });
    }
    let mut newest: Option<&Point> = None;
    points.retain(|point| {
        let first = *newest.insert(newest.filter(|first| flow(first) == flow(point)).unwrap_or(point));
        first.record.topic == point.record.topic
    });
}

impl Points {
    /// Visits the points whose values count, each with the score of its condition.
    pub fn for_counted(
        &self,
        aggregate: Aggregate,
        definition: &Definition,
        mut visit: impl FnMut(&Point, f32),
    ) {
        let holding = self.holding(&definition.sides[0], definition.options.min, None);
        let mut score = 1.0f32;
        let valued = holding.flat_map(|holding| {
            score = score.min(holding.score);
            holding
                .points
                .iter()
                .filter(|point| point.sample.value.is_some())
                .map(move |point| (point, holding.score))
        });
        if self.0.len() == 1 || matches!(aggregate.function, Function::Min | Function::Max | Function::Change)
        {
            return valued.for_each(|(point, score)| visit(point, score));
        }
        let mut points: Vec<&Point> = valued.map(|(point, _)| point).collect();
        // A point that is left out lowers no score.
        let of_others = score / points.iter().map(|point| point.sample.score).fold(1.0, f32::min);
        count_once(&mut points);
        points.into_iter().for_each(|point| visit(point, point.sample.score * of_others.min(1.0)));
    }

    /// Whether a point's age is that of its device's part in an aggregate. What only selects, such as a mode, has none.
    pub fn ages(&self) -> impl Fn(&Point) -> bool + use<> {
        let answers_first = |point: &Point| point.sample.answers.known & 1 == 1;
        let has_first = self.0.iter().any(answers_first);
        move |point| !has_first || answers_first(point)
    }

    /// The device's part in an aggregate of latest values.
    pub fn summary(&self, aggregate: Aggregate, definition: &Definition) -> Summary {
        let ages = self.ages();
        let oldest =
            self.0.iter().filter(|point| ages(point)).map(|point| point.heard).min().unwrap_or_default();
        if aggregate.function == Function::Count {
            let first = self.holding(&definition.sides[0], definition.options.min, None).next();
            return first.map_or(Summary::NONE, |holding| Summary::of(1.0, holding.score, oldest));
        }
        let mut summary = Summary::NONE;
        self.for_counted(aggregate, definition, |point, score| {
            summary = summary.and(Summary::of(point.sample.value.unwrap_or_default(), score, oldest));
        });
        summary
    }
}
