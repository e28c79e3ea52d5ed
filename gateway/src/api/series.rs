//! `/api/series`: a query's past values, few enough to draw.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};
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
    /// The latest value, and when it was measured.
    last: f64,
    time: i64,
}

impl Step {
    fn add(&mut self, other: Step) {
        self.count += other.count;
        self.mean += (other.mean - self.mean) * other.count / self.count;
        (self.least, self.most) = (self.least.min(other.least), self.most.max(other.most));
        if other.time >= self.time {
            (self.last, self.time) = (other.last, other.time);
        }
    }
}

type Steps = BTreeMap<i64, Step>;

#[derive(Default)]
struct Line {
    steps: Steps,
    /// By step, the last time at which the source had the query's fields and did not match.
    misses: BTreeMap<i64, i64>,
}

#[derive(Default)]
struct Chart {
    from: i64,
    /// Of a step.
    length: i64,
    all: Steps,
    lines: BTreeMap<String, Line>,
    sources: HashSet<u64>,
    /// The sources that match with another term or unit than the one that is drawn.
    left_out: HashSet<u64>,
    /// The samples that arrived in the range, and are dated before it.
    earlier: usize,
    /// The last miss of each source that may yet get a line.
    early_misses: HashMap<u64, i64>,
}

fn digest(source: &str) -> u64 {
    FixedState::default().hash_one(source)
}

fn count(sources: &mut HashSet<u64>, source: &str) {
    sources.extend((sources.len() < COUNTED_SOURCES).then(|| digest(source)));
}

impl Chart {
    fn add(&mut self, source: &str, step: Step) {
        let position = (step.time - self.from) / self.length;
        count(&mut self.sources, source);
        if self.lines.len() < LINES && !self.lines.contains_key(source) {
            self.lines.insert(source.into(), Line::default());
            if let Some(time) = self.early_misses.remove(&digest(source)) {
                self.add_miss(source, time);
            }
        }
        for steps in [&mut self.all].into_iter().chain(self.lines.get_mut(source).map(|line| &mut line.steps))
        {
            steps.entry(position).and_modify(|own| own.add(step)).or_insert(step);
        }
    }

    fn add_miss(&mut self, source: &str, time: i64) {
        let has_room = self.lines.len() < LINES && self.early_misses.len() < COUNTED_SOURCES;
        if let Some(line) = self.lines.get_mut(source) {
            let latest = line.misses.entry((time - self.from) / self.length).or_insert(time);
            *latest = time.max(*latest);
        } else if has_room {
            self.early_misses.insert(digest(source), time);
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
            chart.add(source, Step { count: count.into(), mean, least: min, most: max, last: mean, time });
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
                    let (time, mut has_matched) = (part.time().min(entry.arrival), false);
                    part.measure(query, |Measure { term, value, unit, is_flag, .. }| {
                        has_matched = true;
                        let drawn = drawn.get_or_insert_with(|| (term.to_owned(), unit.map(String::from), is_flag));
                        if (drawn.0.as_str(), drawn.1.as_deref()) != (term, unit) {
                            count(&mut chart.left_out, part.source());
                        } else if time < from {
                            chart.earlier += 1;
                        } else if time >= start {
                            let step = Step { count: 1.0, mean: value, least: value, most: value, last: value, time };
                            chart.add(part.source(), step);
                        }
                    });
                    if !has_matched && time >= start && part.could_match(query) {
                        chart.add_miss(part.source(), time);
                    }
                }
            });
        }
        let range = |step: &Step| json!([step.time / 1000, step.least, step.most]);
        let spread = |steps: &Steps| steps.values().map(range).collect::<Value>();
        let line = |(source, Line { steps, misses }): (&String, &Line)| {
            let points: Value = steps.values().map(|step| json!([step.time / 1000, step.mean])).collect();
            let last: Value = steps.values().map(|step| step.last).collect();
            let misses: Value = misses.values().map(|time| time / 1000).collect();
            json!({"source": source, "points": points, "spread": spread(steps), "last": last, "misses": misses})
        };
        let (term, unit, is_flag) = drawn.map_or((None, None, false), |(term, unit, is_flag)| (Some(term), unit, is_flag));
        call::json(&json!({
            "term": term, "unit": unit, "is_flag": is_flag, "sources": chart.sources.len(),
            "left_out": chart.left_out.difference(&chart.sources).count(), "earlier": chart.earlier,
            "complete": search.is_complete(), "from": from / 1000, "until": until / 1000,
            "step": chart.length / 1000, "lines": chart.lines.iter().map(line).collect::<Value>(), "spread": spread(&chart.all),
        }))
    })
    .await
}
