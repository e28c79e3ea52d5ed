//! Reports and charts from the rollups.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::codec::{Day, Quarters};
use super::series::Shard;
use super::{Cell, Kind, QUARTER, Rows, day_of, item_of};
use crate::engine::{Engine, Pass};
use crate::matcher::QueryId;
use crate::number::Number;
use crate::query::{Aggregate, Form, Function, Micros, Purpose, SECOND};
use crate::render::Delivery;
use crate::resolve::Reading;
use crate::situation::{Counted, Record, Row, Table, Watch};

/// A series that a query's term binds.
struct Bound {
    key: u64,
    shard: usize,
    record: Arc<Record>,
    point: u64,
    first: Micros,
    last: Micros,
    /// From the device's number to the query's unit.
    slope: f64,
    zero: f64,
}

/// The term that a chart is of, and its unit.
pub type Drawn = (String, Option<String>);

/// One source's samples in a quarter of an hour, or in a day.
pub struct Point<'a> {
    pub source: &'a str,
    pub time: Micros,
    pub count: u32,
    pub min: f64,
    pub max: f64,
    pub mean: f64,
}

/// The rows that have been read and may be needed again.
struct Reader<'a> {
    rows: &'a mut dyn Rows,
    /// The start of each day that has any.
    starts: Vec<Micros>,
    days: BTreeMap<i64, Day>,
    quarters: BTreeMap<i64, HashMap<u64, Vec<Cell>>>,
}

impl Bound {
    fn convert(&self, cell: Cell) -> Cell {
        let [a, b] = [cell.min, cell.max].map(|value| value * self.slope + self.zero);
        let sum = cell.sum * self.slope + self.zero * f64::from(cell.count);
        Cell { min: a.min(b), max: a.max(b), sum, increase: cell.increase * self.slope.abs(), ..cell }
    }
}

impl Reader<'_> {
    fn new(rows: &mut dyn Rows) -> Reader<'_> {
        let mut starts: Vec<_> = rows.items(Kind::Days).into_iter().map(day_of).collect();
        starts.dedup();
        Reader { rows, starts, days: BTreeMap::new(), quarters: BTreeMap::new() }
    }

    /// Visits the cells that lie after `from` and up to `to`, each with its place among `bound`, which is sorted by
    /// shard and key. With `in_days`, a day that lies wholly in that time is one cell.
    fn visit(
        &mut self,
        bound: &[Bound],
        (from, to): (Micros, Micros),
        in_days: bool,
        each: &mut dyn FnMut(usize, Cell),
    ) {
        const LONGEST_DAY: Micros = 26 * 3600 * SECOND;
        self.days.retain(|_, day| day.end > from);
        self.quarters.retain(|item, _| self.days.contains_key(item));
        let first = self.starts.partition_point(|start| *start <= from - LONGEST_DAY);
        for &start in self.starts[first..].iter().take_while(|start| **start < to) {
            let mut offset = 0;
            for own in bound.chunk_by(|a, b| a.shard == b.shard) {
                let (item, own) = (item_of(start, own[0].shard), (offset..).zip(own).collect::<Vec<_>>());
                offset += own.len();
                let day = self.days.entry(item).or_insert_with(|| {
                    let is_own = |key| own.binary_search_by_key(&key, |(_, one)| one.key).is_ok();
                    self.rows
                        .get(Kind::Days, item)
                        .and_then(|row| Day::from_row(&row, &is_own))
                        .unwrap_or_default()
                });
                // What has been measured of today so far lies wholly in a time that ends now.
                let is_within =
                    start >= from && (day.end <= to || day.cells.values().all(|cell| cell.last <= to));
                if day.end <= from {
                    continue;
                } else if !(is_within && in_days || self.quarters.contains_key(&item)) {
                    let read = self.rows.get(Kind::Quarters, item).and_then(|row| Quarters::from_row(&row));
                    let of_own = |all: Quarters| {
                        own.iter().map(|(_, one)| (one.key, all.get(one.key, start))).collect()
                    };
                    self.quarters.extend(read.map(|all| (item, of_own(all))));
                }
                for (at, one) in own {
                    match self.quarters.get(&item).filter(|_| !(is_within && in_days)) {
                        Some(quarters) => {
                            let is_meant =
                                |cell: &&Cell| cell.count > 0 && cell.last > from && cell.last - QUARTER < to;
                            quarters[&one.key]
                                .iter()
                                .filter(is_meant)
                                .for_each(|cell| each(at, one.convert(*cell)));
                        }
                        None => day
                            .cells
                            .get(&one.key)
                            .filter(|_| is_within)
                            .into_iter()
                            .for_each(|cell| each(at, one.convert(*cell))),
                    }
                }
            }
        }
    }
}

impl Engine {
    /// Whether a query is a report that the rollups can give, and if so, whether it needs only their exact days.
    #[doc(hidden)]
    pub fn fits_rollups(&self, query: QueryId) -> Option<bool> {
        let definition = &self.situations.watches.get(&query)?.definition;
        let (Form::Aggregate(aggregate), Some(period)) = (definition.form, &definition.options.period) else {
            return None;
        };
        let fits = match (aggregate.function, aggregate.window) {
            (Function::Increase, None) => true,
            (Function::Avg | Function::Min | Function::Max | Function::Increase, Some(window)) => {
                window % QUARTER == 0
            }
            _ => false,
        };
        let is_plain =
            definition.hold == 0 && aggregate.clear.is_none() && definition.options.recent.is_none();
        let is_of_days = period.is_aligned_to(96 * QUARTER) && aggregate.window.is_none();
        (fits && is_plain && period.is_aligned_to(QUARTER) && !self.compares_readings(query))
            .then_some(is_of_days)
    }

    /// Whether it takes only those readings that pass a test, which rollups cannot tell from the others.
    fn compares_readings(&self, query: QueryId) -> bool {
        let read = self.query_text(query).and_then(|text| self.matcher.read(text, &self.lexicon).ok());
        read.is_none_or(|(query, terms)| {
            let mut all = query.predicates.iter().zip(&terms).enumerate();
            let is_measured =
                |at: usize| terms[at].quantity.is_some() || at == 0 && terms[at].place.is_none();
            !query.formulas.is_empty()
                || all.any(|(at, (predicate, _))| predicate.comparison.is_some() && is_measured(at))
        })
    }

    /// Each series that `find` wants, sorted by shard and key. It is given the part of the engine's message, and a reading.
    fn bind(
        &mut self,
        rows: &mut dyn Rows,
        sees: &dyn Fn(&str) -> bool,
        mut find: impl FnMut(&Engine, usize, &Reading, Number) -> Option<f64>,
    ) -> Vec<Bound> {
        let mut bound = Vec::new();
        for (shard, Shard { series, exemplars, .. }) in Shard::load_all(rows).into_iter().enumerate() {
            let mut in_order: Vec<_> = series.into_iter().collect();
            tiny_sort::stable::sort_by_key(&mut in_order, |(_, series)| series.exemplar);
            for own in in_order.chunk_by(|a, b| a.1.exemplar == b.1.exemplar) {
                let exemplar = exemplars.get(&own[0].1.exemplar).filter(|one| sees(&one.record.topic));
                let Some(record) = exemplar.map(|one| &one.record) else { continue };
                let at = self.read_record(record);
                let message = self.resolved(at);
                let record = Arc::new(record.of_device(message.whose.device));
                for (key, series) in
                    own.iter().filter(|(_, one)| !self.directory.has_forgotten(&record.device, one.last))
                {
                    let readings = message.shape.readings().iter().filter(|one| one.point.id == series.point);
                    bound.extend(readings.into_iter().find_map(|reading| {
                        let (scale, offset) = reading.decoding.of_register().unwrap_or((1.0, 0.0));
                        let mut convert =
                            |sent: f64| find(self, at, reading, Number::Float(sent * scale + offset));
                        let (zero, large) = (convert(0.0)?, convert(1e9)?);
                        let (point, record, slope) =
                            (message.point(reading), record.clone(), (large - zero) / 1e9);
                        Some(Bound {
                            key: *key,
                            shard,
                            record,
                            point,
                            first: series.first,
                            last: series.last,
                            slope,
                            zero,
                        })
                    }));
                }
            }
        }
        tiny_sort::stable::sort_by_key(&mut bound, |one| (one.shard, one.key));
        bound
    }

    /// The reports of a query that [fits](Self::fits_rollups), for the boundaries after `from` and up to `until`. With
    /// `so_far`, the last period is reported though it has not ended. `each` says whether to go on.
    ///
    /// Returns `false`, having given nothing, if the query turns out to select by values that change.
    #[doc(hidden)]
    pub fn report_from_rollups(
        &mut self,
        query: QueryId,
        rows: &mut dyn Rows,
        (from, until, so_far): (Micros, Micros, bool),
        sees: &dyn Fn(&str) -> bool,
        each: &mut dyn FnMut(Delivery) -> bool,
    ) -> bool {
        let Some(definition) = self.situations.watches.get(&query).map(|watch| &watch.definition) else {
            return false;
        };
        let (text, hours) = (definition.text.clone(), definition.options.hours.clone());
        let (Form::Aggregate(aggregate), Some(period)) = (definition.form, definition.options.period.clone())
        else {
            return false;
        };
        let bound = self.bind(rows, sees, |engine, at, reading, number| {
            let (evaluation, mut is_bound) = (engine.evaluation(at), false);
            evaluation
                .for_answers(query, 0, |own, _, (truth, _)| is_bound |= truth && std::ptr::eq(own, reading));
            is_bound.then(|| evaluation.in_unit(query, 0, reading, number))?
        });
        let all: Vec<_> = (0..bound.len()).collect();
        let Some(groups) = self.group(&text, &bound, &all) else { return false };
        let (mut reader, mut present, mut groups) = (Reader::new(rows), all, groups);
        let Some(first) = bound.iter().map(|one| one.first).min() else { return true };
        let mut start = period.up_to(from.max(first).max(reader.starts.first().copied().unwrap_or(0)));
        let mut time = start;
        while time < until {
            time = period.after(time);
            if time > until && !so_far
                || time <= until && hours.as_ref().is_some_and(|hours| !hours.is_open(time))
            {
                continue;
            }
            let end = time.min(until);
            let span = (aggregate.window.map_or(start, |window| end - window), end);
            let is_present = |at: &usize| bound[*at].first <= span.1 && bound[*at].last > span.0;
            let now_present: Vec<_> = (0..bound.len()).filter(is_present).collect();
            if now_present != present {
                groups = self.group(&text, &bound, &now_present).unwrap_or_default();
                present = now_present;
            }
            let mut cells = vec![Cell::EMPTY; bound.len()];
            reader.visit(&bound, span, true, &mut |at, cell| cells[at].add(cell));
            let rows =
                groups.iter().filter_map(|group| group.row(aggregate, &bound, &cells, span.0)).collect();
            let is_partial = time > until || first > span.0 && aggregate.window.is_none();
            if !each(self.render_table(&Table {
                id: query,
                time: end,
                from: start,
                is_partial,
                rows,
                omitted: 0,
            })) {
                break;
            }
            start = time;
        }
        true
    }

    /// Has a situation hear the messages of some series, to learn which of them it would take, and in which groups.
    fn group(&mut self, text: &str, bound: &[Bound], present: &[usize]) -> Option<Vec<Group>> {
        let (id, definition) =
            self.matcher.subscribe(text, ("rollups", Purpose::Standing), &self.lexicon).ok()?;
        let mut definition = definition?;
        if let Form::Aggregate(aggregate) = &mut definition.form {
            (aggregate.window, aggregate.comparison) = (None, None);
        }
        (definition.options.period, definition.options.hours) = (None, None);
        self.situations.add(Watch::new(id, definition, "rollups", Box::new(|_| true)));
        let mut in_order: Vec<_> = present.iter().map(|at| &bound[*at]).collect();
        tiny_sort::stable::sort_by_key(&mut in_order, |one| (one.last, Arc::as_ptr(&one.record)));
        in_order.dedup_by_key(|one| Arc::as_ptr(&one.record));
        for one in in_order {
            self.situations.watches.get_mut(&id)?.offset += 1;
            self.read_record(&one.record);
            self.notify_situations(&one.record.message().with_retain(false), Pass::Replay(id));
        }
        let counted = self.situations.watches.get(&id)?.counted();
        self.unsubscribe(id);
        let mut by_point = HashMap::<_, Vec<usize>>::default();
        for &at in present {
            by_point
                .entry((&*bound[at].record.topic, &*bound[at].record.device, bound[at].point))
                .or_default()
                .push(at);
        }
        let group = |counted: Counted| {
            let own = counted
                .points
                .iter()
                .filter_map(|(record, point)| by_point.get(&(&record.topic, &record.device, *point)));
            Group { members: own.flatten().copied().collect(), counted }
        };
        Some(counted?.into_iter().map(group).collect())
    }

    /// Visits what a plain query's first measured term had after `from` and up to `until`, by quarters of an hour unless
    /// `in_days`. `None` if it has nothing there, or takes only some of its readings.
    #[doc(hidden)]
    pub fn draw_from_rollups(
        &mut self,
        query: QueryId,
        rows: &mut dyn Rows,
        (from, until, in_days): (Micros, Micros, bool),
        sees: &dyn Fn(&str) -> bool,
        each: &mut dyn FnMut(Point<'_>),
    ) -> Option<Drawn> {
        let mut drawn = None;
        if self.compares_readings(query) || self.matcher.options(query)?.hours.is_some() {
            return None;
        }
        let bound = self.bind(rows, sees, |engine, at, reading, number| {
            let evaluation = engine.evaluation(at);
            let evidence = evaluation.evidence(query)?;
            let is_own = |row: &&crate::matcher::Row<'_>| {
                row.cells.first().is_some_and(|(one, _)| one.reading.quantity.is_some())
            };
            let row = evidence.rows.iter().find(is_own).or(evidence.rows.first())?;
            let unit = row.unit.or(reading.delivered_in()).map(|unit| unit.symbol.clone());
            let is_drawn = std::ptr::eq(row.cells.first()?.0.reading, reading) && row.term != "*";
            let is_drawn = is_drawn
                && *drawn.get_or_insert((row.term.to_string(), unit.clone())) == (row.term.into(), unit);
            reading.convert(number, row.unit).filter(|_| is_drawn).map(Number::as_f64)
        });
        let mut reader = Reader::new(rows);
        // A day at a time, so that little is held.
        let starts = reader.starts.iter().copied().filter(|start| (from + 1..until).contains(start));
        let edges: Vec<_> = [from].into_iter().chain(starts).chain([until]).collect();
        for span in edges.windows(2) {
            reader.visit(&bound, (span[0], span[1]), in_days, &mut |at, cell| {
                let [min, max, mean] = [cell.min, cell.max, cell.mean()].map(tidy);
                each(Point {
                    source: &bound[at].record.source,
                    time: cell.last.min(until),
                    count: cell.count,
                    min,
                    max,
                    mean,
                });
            });
        }
        drawn
    }
}

/// Without the noise of many additions.
fn tidy(value: f64) -> f64 {
    format!("{value:.10e}").parse().unwrap_or(value)
}

struct Group {
    counted: Counted,
    /// Places among the bound series.
    members: Vec<usize>,
}

impl Group {
    fn row(&self, aggregate: Aggregate, bound: &[Bound], cells: &[Cell], start: Micros) -> Option<Row> {
        let mut total = Cell::EMPTY;
        self.members.iter().for_each(|at| total.add(cells[*at]));
        let value = (total.count > 0).then(|| match aggregate.function {
            Function::Min => total.min,
            Function::Max => total.max,
            Function::Avg => total.mean(),
            _ => total.increase,
        });
        let (value, is_increase) = (value.map(tidy), aggregate.function == Function::Increase);
        let oldest = self.members.iter().map(|at| cells[*at].last.max(start)).min()?;
        let devices = HashSet::from_iter(self.members.iter().map(|at| &bound[*at].record.device)).len();
        (aggregate.holds(value, false) || is_increase && aggregate.comparison.is_none()).then(|| Row {
            contributions: vec![self.counted.contribution.clone()],
            aggregate: Some(value),
            measured: if is_increase { oldest } else { total.last },
            devices: is_increase.then_some(devices),
        })
    }
}
