//! The values of a match that can be drawn, and whether a device's earlier message still counts.

use foldhash::HashMap;
use serde_json::Value;

use super::Part;
use crate::matcher::{QueryId, Row};
use crate::query::Computed;
use crate::render::{RESULT, Score, shown};
use crate::resolve::{self, Reading, Resolved};
use crate::situation::LONGEST_BACKLOG;

/// In microseconds.
const WIDEST_ZONE_ERROR: i64 = 26 * 3_600_000_000;

/// A number or a truth of a match. True is 1.
pub struct Measure<'a> {
    pub term: &'a str,
    pub quantity: Option<&'a str>,
    pub value: f64,
    pub unit: Option<&'a str>,
    pub is_flag: bool,
}

/// Which readings of a message are still its device's present ones. The default counts them all.
#[derive(Default)]
pub struct Recency {
    /// The points that later messages have. Only fields with no quantity keep their value here.
    later: HashMap<u64, Value>,
    /// The message should have been sent again by now.
    pub is_overdue: bool,
    /// A later message has come on its topic.
    pub is_followed: bool,
}

impl Recency {
    /// Notes a message, before going on to an earlier one.
    pub fn pass(&mut self, part: Part<'_>) {
        let message = part.resolved();
        for reading in message.shape.readings() {
            self.later.entry(message.point(reading)).or_insert_with(|| match reading.quantity {
                Some(_) => Value::Null,
                None => shown(reading, message, None),
            });
        }
    }

    pub(super) fn counts(&self, reading: &Reading, message: Resolved<'_>) -> bool {
        if reading.context.is_some() {
            return true;
        }
        match (self.later.get(&message.point(reading)), &reading.quantity) {
            (Some(_), Some(_)) => false,
            // A room or a model that each message repeats goes with the earlier readings too.
            (Some(later), None) => *later == shown(reading, message, None),
            // States and counters may be sent only when they change.
            (None, Some(_)) => !(self.is_overdue && reading.point.is_regular),
            (None, None) => !(self.is_overdue && self.is_followed),
        }
    }
}

impl Part<'_> {
    fn is_matching(self, query: QueryId) -> bool {
        self.event.parts_matching(query).any(|at| at == self.at)
    }

    /// Whether it states a time so long before its arrival that no time zone explains it, nor a clock that was never set.
    pub fn is_backdated(self) -> bool {
        (WIDEST_ZONE_ERROR..LONGEST_BACKLOG).contains(&(self.event.message.arrival_micros() - self.time()))
    }

    /// Whether it has the fields that a query needs, whatever their values.
    pub fn could_match(self, query: QueryId) -> bool {
        self.event.engine.evaluation(self.at).could_match(query)
    }

    /// The score with which the readings that still count satisfy a query, which need not be the one that it was
    /// replayed for. It is in thousandths.
    pub fn score(self, query: QueryId, recency: &Recency) -> Option<u16> {
        let counts = |reading: &Reading| recency.counts(reading, self.resolved());
        let score = self.event.engine.evaluation(self.at).score_without(query, &counts)?;
        let is_open = self.event.engine.matcher.is_open(query, self.event.message.arrival_micros());
        is_open.then(|| (Score(score).rounded() * 1000.0).round() as u16)
    }

    /// Shows the best value of what the query measures, if this part satisfies it.
    pub fn measure(self, query: QueryId, show: impl FnOnce(Measure<'_>)) {
        let mut show = Some(show).filter(|_| self.is_matching(query));
        if show.is_some() {
            self.measures(query, &Recency::default(), &mut |one| _ = show.take().map(|show| show(one)));
        }
    }

    /// Shows each value of what the query measures, the best first. That is a formula's result, or else a quantity
    /// rather than a field that only chooses devices.
    pub fn measures(self, query: QueryId, recency: &Recency, show: &mut dyn FnMut(Measure<'_>)) {
        let (evaluation, message) = (self.event.engine.evaluation(self.at), self.resolved());
        let Some(evidence) = evaluation.evidence(query) else { return };
        if let Some(Computed { result, unit, .. }) = &evidence.computed {
            return show(Measure {
                term: RESULT,
                quantity: None,
                value: *result,
                unit: unit.as_deref(),
                is_flag: false,
            });
        }
        let number = |row: &Row<'_>, reading: &Reading| match message.value(reading) {
            _ if reading.context.is_some() || !recency.counts(reading, message) => None,
            resolve::Value::Number(number) => Some((reading.convert(number, row.unit)?.as_f64(), false)),
            resolve::Value::Truth(truth) => Some((truth.into(), true)),
            _ => None,
        };
        let drawable = evidence.rows.iter().filter_map(|row| {
            let mut cells = row.cells.iter().map(|(bound, _)| bound);
            let best =
                cells.find(|bound| bound.term.place.is_none() && number(row, bound.reading).is_some())?;
            Some(((best.reading.quantity.is_none(), row.is_equality), row)).filter(|_| row.term != "*")
        });
        let Some((_, row)) = drawable.min_by_key(|(rank, _)| *rank) else { return };
        for reading in row.cells[..row.best_named].iter().map(|(bound, _)| bound.reading) {
            if let Some((value, is_flag)) = number(row, reading) {
                let unit = row.unit.or(reading.delivered_in()).map(|unit| unit.symbol.as_str());
                let quantity = reading.quantity.as_ref().map(|quantity| quantity.name.as_str());
                show(Measure { term: row.term, quantity, value, unit, is_flag });
            }
        }
    }
}
