//! `/api/series`: a query's past values, few enough to draw.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::fast::FixedState;
use serde_json::{Value, json};
use tildemq_plugin::introspection::Measure;
use tildemq_plugin::rollup::{Drawn, Point};

use super::call::{self, ApiError, ApiResult, Call};
use super::search::{Range, Search, search};
use crate::history::{number_at, rollups};
use crate::store::Order;

const STEPS: i64 = 180;
const HOUR: i64 = 3_600_000_000;
const QUARTER: i64 = HOUR / 4;
const LINES: usize = 8;
const COUNTED_SOURCES: usize = 100_000;

/// The values within one step.
#[derive(Clone, Copy)]
struct Step {
    count: f64,
    mean: f64,
    least: f64,
    most: f64,
    /// The latest arrival.
    time: i64,
}

impl Step {
    fn add(&mut self, other: Step) {
        self.count += other.count;
        self.mean += (other.mean - self.mean) * other.count / self.count;
        (self.least, self.most) = (self.least.min(other.least), self.most.max(other.most));
        self.time = self.time.max(other.time);
    }
}

type Steps = BTreeMap<i64, Step>;

#[derive(Default)]
struct Chart {
    from: i64,
    /// Of a step.
    length: i64,
    all: Steps,
    lines: BTreeMap<String, Steps>,
    sources: HashSet<u64>,
}

impl Chart {
    fn add(&mut self, source: &str, step: Step) {
        let position = (step.time - self.from) / self.length;
        self.sources
            .extend((self.sources.len() < COUNTED_SOURCES).then(|| FixedState::default().hash_one(source)));
        if self.lines.len() < LINES && !self.lines.contains_key(source) {
            self.lines.insert(source.into(), Steps::new());
        }
        for steps in [&mut self.all].into_iter().chain(self.lines.get_mut(source)) {
            steps.entry(position).and_modify(|own| own.add(step)).or_insert(step);
        }
    }
}

/// Draws what is older than the history, or all of a range that is too long to scan. Returns up to when.
fn draw_from_rollups(search: &mut Search, chart: &mut Chart) -> Option<(Drawn, i64)> {
    let (from, until, _held) = (chart.from, number_at(search.until), search.broker.hold_rollups());
    let mut archive = search.broker.archive();
    let is_long = chart.length >= HOUR && archive.progress.through > 0;
    if !is_long && !rollups::are_needed(&mut archive, from) {
        return None;
    }
    let start = archive.first_arrival().filter(|_| !is_long);
    let end = start.map_or(until, |start| until.min((start / QUARTER + 1) * QUARTER));
    let mut rows = rollups::up_to_date(&mut search.engine, &mut archive);
    let span = (from, end, chart.length >= 24 * HOUR);
    let drawn =
        search.engine.draw_from_rollups(search.query, &mut rows, span, &search.is_visible, &mut |point| {
            let Point { source, time, count, min, max, mean } = point;
            chart.add(source, Step { count: count.into(), mean, least: min, most: max, time });
        });
    Some((drawn?, end))
}

pub async fn get(call: Call) -> ApiResult {
    let range: Range = call.parameters()?;
    search(&call, range, Order::NewestFirst, |mut search| {
        let (query, from, until) = (search.query, number_at(search.from), number_at(search.until));
        if search.engine.is_situation(query) {
            return Err(ApiError::bad("a situation has no series; /api/history gives its past"));
        }
        let mut chart = Chart { from, length: (until - from) / STEPS + 1, ..Chart::default() };
        let (mut drawn, start) = match draw_from_rollups(&mut search, &mut chart) {
            Some(((term, unit), end)) => (Some((term, unit, false)), end + 1),
            None => (None, from),
        };
        if start <= until {
            search.visit(|entry, event| {
                for part in event.parts() {
                    // A batch's samples are drawn at their own times.
                    let time = if event.parts().len() > 1 { part.time().min(entry.arrival) } else { entry.arrival };
                    part.measure(query, |Measure { term, value, unit, is_flag }| {
                        let drawn = drawn.get_or_insert_with(|| (term.to_owned(), unit.map(String::from), is_flag));
                        if (drawn.0.as_str(), drawn.1.as_deref()) == (term, unit) && time >= start {
                            chart.add(part.source(), Step { count: 1.0, mean: value, least: value, most: value, time });
                        }
                    });
                }
            });
        }
        let points = |steps: &Steps| steps.values().map(|step| json!([step.time / 1000, step.mean])).collect::<Value>();
        let range = |step: &Step| json!([step.time / 1000, step.least, step.most]);
        let spread = |steps: &Steps| steps.values().map(range).collect::<Value>();
        let line = |(source, steps): (&String, &Steps)| {
            json!({"source": source, "points": points(steps), "spread": spread(steps)})
        };
        let (term, unit, is_flag) = drawn.map_or((None, None, false), |(term, unit, is_flag)| (Some(term), unit, is_flag));
        call::json(&json!({
            "term": term, "unit": unit, "is_flag": is_flag, "sources": chart.sources.len(),
            "complete": search.is_complete(), "from": from / 1000, "until": until / 1000,
            "step": chart.length / 1000, "lines": chart.lines.iter().map(line).collect::<Value>(), "spread": spread(&chart.all),
        }))
    })
    .await
}
