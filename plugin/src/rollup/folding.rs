//! Folds past messages into the rollups.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::codec::{Day, MAX_QUARTERS, Quarters};
use super::series::{Exemplar, Series, Shard};
use super::{Cell, Kind, QUARTER, Rows, SHARDS, item_of};
use crate::calendar::Period;
use crate::device::exact_hash;
use crate::engine::{Engine, Event};
use crate::message::Message;
use crate::number::Number;
use crate::query::{Micros, SECOND};
use crate::resolve::{Reading, UnitFrom, Value, View, Why};
use crate::situation::{Budget, Counter, Record, When, is_set};

const MAX_POINTS_A_SHARD: usize = 1_600;
/// What a point's message may take, and so what a flood of them does.
const MAX_EXEMPLAR_BYTES: usize = 4 << 10;
/// So many cells are gathered before they must be [flushed](Folder::flush).
const MAX_CELLS: usize = 50_000;
const DAY: Micros = 86_400 * SECOND;
/// After this long a quiet, an earlier time than the last is that of a clock which was set back, and no backlog's.
const QUIET: Micros = 600 * SECOND;

pub struct Folder {
    shards: Vec<Shard>,
    /// For each shard, by the start of the quarter and the point.
    cells: Vec<HashMap<(Micros, u64), Cell>>,
    days: Period,
    /// The kinds whose exemplars are from this fold.
    renewed: HashSet<u64>,
    /// The shards that were full with no point to spare.
    full: u32,
    /// How many samples found no room.
    pub dropped: u64,
}

/// One point's value in one message, as its device sent it.
struct Sample<'a> {
    reading: &'a Reading,
    value: f64,
    time: Micros,
    stated: Option<Micros>,
}

impl Folder {
    pub fn open(engine: &Engine, rows: &mut dyn Rows) -> Folder {
        let (shards, cells) = (Shard::load_all(rows), (0..SHARDS).map(|_| HashMap::default()).collect());
        Folder {
            shards,
            cells,
            days: Period::daily(&engine.zone),
            renewed: HashSet::default(),
            full: 0,
            dropped: 0,
        }
    }

    pub fn points(&self) -> usize {
        self.shards.iter().map(|shard| shard.series.len()).sum()
    }

    pub fn needs_flushing(&self) -> bool {
        self.cells.iter().map(HashMap::len).sum::<usize>() >= MAX_CELLS
    }

    /// Adds a message of the history's batch with this number. A point that has had that batch passes over it.
    pub fn add(&mut self, engine: &mut Engine, message: &Message<'_>, batch: i64) {
        // A delivery that was published again says nothing new.
        if message.original_topic.is_some() || !is_set(message.arrival_micros()) {
            return;
        }
        let event = engine.read_stored(message);
        for (at, time) in event.engine.measured(message).into_iter().enumerate() {
            let stated = event.engine.timestamps(at, message).map(|stamps| stamps.stated);
            if is_set(time) {
                self.add_part(&event, at, (time, stated), batch);
            }
        }
    }

    fn add_part(
        &mut self,
        event: &Event<'_>,
        at: usize,
        (time, stated): (Micros, Option<Micros>),
        batch: i64,
    ) {
        let (message, part) = (event.engine.resolved(at), &event.engine.parts.list[at]);
        let sample = |reading: &'_ Reading| {
            let is_wanted = reading.quantity.is_some() || reading.why == Why::UnknownName;
            // Another gateway has scaled each view of a field by itself.
            let second_view = if message.shape.relay.is_some() { View::Written } else { View::Measured };
            let is_wanted = is_wanted && !reading.is_shared && reading.view != second_view;
            let Value::Number(number) = is_wanted.then(|| message.value(reading))? else { return None };
            let unscaled = |(scale, offset)| Number::computed((number.as_f64() - offset) / scale);
            Some(reading.decoding.of_register().map_or(number, unscaled).as_f64())
                .filter(|one| one.abs() < 1e100)
        };
        let samples = message.shape.readings().iter();
        let samples: Vec<_> = samples
            .filter_map(|reading| Some(Sample { reading, value: sample(reading)?, time, stated }))
            .collect();
        let sender = exact_hash(event.message.topic.bytes()) ^ part.ids ^ u64::from(event.message.is_apart);
        let (number, kind) = ((sender >> 32) as usize % SHARDS as usize, part.shape.kind ^ part.ids);
        let usable = samples.iter().filter(|sample| !sample.reading.is_withheld()).count();
        if samples.is_empty() || !self.keep_exemplar((number, kind), usable, event, at) {
            return self.dropped += samples.len() as u64;
        }
        for sample in samples {
            // A device that changes its unit starts another series, since numbers are kept as they were sent.
            let unit = sample.reading.unit.as_ref().filter(|(_, from)| *from == UnitFrom::Payload);
            let key = sender.wrapping_add(sample.reading.point.id)
                ^ unit.map_or(0, |(unit, _)| exact_hash(unit.symbol.bytes()));
            if !self.shards[number].series.contains_key(&key) && !self.make_room(number, time) {
                self.dropped += 1;
                continue;
            }
            let (point, counters) = (sample.reading.point.id, &message.lexicon.devices.points.counters);
            let new = || Series {
                exemplar: kind,
                point,
                first: time,
                last: time,
                stated: None,
                counter: None,
                through: 0,
            };
            let series = self.shards[number].series.entry(key).or_insert_with(new);
            let may_count =
                sample.reading.quantity.as_ref().is_none_or(|quantity| counters.has(&quantity.name));
            if let Some(cell) =
                (batch > series.through).then(|| series.add(&sample, kind, may_count)).flatten()
            {
                self.cells[number]
                    .entry(((time - 1) / QUARTER * QUARTER, key))
                    .or_insert(Cell::EMPTY)
                    .add(cell);
            }
        }
    }

    /// Returns whether the shard has one of that kind.
    fn keep_exemplar(
        &mut self,
        (shard, kind): (usize, u64),
        usable: usize,
        event: &Event<'_>,
        at: usize,
    ) -> bool {
        let exemplars = &mut self.shards[shard].exemplars;
        match exemplars.get(&kind) {
            Some(own) if own.usable > usable || own.usable == usable && self.renewed.contains(&kind) => {
                return true;
            }
            None if exemplars.len() >= 2 * MAX_POINTS_A_SHARD => return false,
            _ => {}
        }
        let (message, [budget, _]) = (event.engine.resolved(at), Budget::pair(usize::MAX));
        let when = When { time: event.message.arrival_micros(), ..When::default() };
        let mut bare = event.message;
        bare.payload = &[];
        let whole = || Arc::new(Record::new(&bare, message.whose, when, &budget));
        let record = match event.engine.parts.is_split() || event.message.payload.len() > MAX_EXEMPLAR_BYTES {
            true => Record::of_part(&bare, (message.document, message.whose), when, &budget, whole),
            false => Record::new(&event.message, message.whose, when, &budget),
        };
        if record.part.as_ref().is_none_or(|part| part.len() <= 8 * MAX_EXEMPLAR_BYTES) {
            self.renewed.insert(kind);
            exemplars.insert(kind, Exemplar { record: Arc::new(record), usable });
        }
        exemplars.contains_key(&kind)
    }

    /// Points that were sent for less than a day, and not in the last, make way. Then those not sent for a year do.
    fn make_room(&mut self, number: usize, now: Micros) -> bool {
        let series = &mut self.shards[number].series;
        if series.len() >= MAX_POINTS_A_SHARD && self.full >> number & 1 == 0 {
            series.retain(|_, own| now - own.last < if own.last - own.first < DAY { DAY } else { 400 * DAY });
            self.full |= u32::from(series.len() >= MAX_POINTS_A_SHARD) << number;
        }
        series.len() < MAX_POINTS_A_SHARD
    }

    /// The rows of one shard that have changed, once all batches `through` this one have been added. They are to be
    /// stored together or not at all.
    pub fn flush(&mut self, shard: usize, through: i64, rows: &mut dyn Rows) -> Vec<(Kind, i64, Vec<u8>)> {
        let mut by_day = BTreeMap::<Micros, BTreeMap<u64, Vec<(Micros, Cell)>>>::new();
        let mut days = HashMap::default();
        for ((quarter, key), cell) in std::mem::take(&mut self.cells[shard]) {
            let day = *days.entry(quarter).or_insert_with(|| self.days.up_to(quarter));
            by_day.entry(day).or_default().entry(key).or_default().push((quarter, cell));
        }
        let mut changed = Vec::new();
        for (start, points) in by_day {
            let item = item_of(start, shard);
            let mut day =
                rows.get(Kind::Days, item).and_then(|row| Day::from_row(&row, &|_| true)).unwrap_or_default();
            let mut quarters =
                rows.get(Kind::Quarters, item).and_then(|row| Quarters::from_row(&row)).unwrap_or_default();
            day.end = day.end.max(self.days.after(start));
            for (key, mut new) in points {
                let mut cells = quarters.get(key, start);
                tiny_sort::stable::sort_by_key(&mut new, |(quarter, _)| *quarter);
                for (quarter, cell) in new {
                    let at = (((quarter - start) / QUARTER) as usize).min(MAX_QUARTERS - 1);
                    cells.resize(cells.len().max(at + 1), Cell::EMPTY);
                    cells[at].add(cell);
                    day.cells.entry(key).or_insert(Cell::EMPTY).add(cell);
                }
                quarters.set(key, &cells);
            }
            changed.extend([(Kind::Days, item, day.to_row()), (Kind::Quarters, item, quarters.to_row())]);
        }
        if !changed.is_empty() {
            let own = &mut self.shards[shard];
            own.through = own.through.max(through);
            own.drop_unused_exemplars();
            changed.push((Kind::Points, shard as i64, own.to_row()));
        }
        self.full &= !(1 << shard);
        changed
    }
}

impl Series {
    /// `None` for a repeat, and for a backlog's sample.
    fn add(
        &mut self,
        &Sample { value, time, stated, .. }: &Sample<'_>,
        kind: u64,
        may_count: bool,
    ) -> Option<Cell> {
        if let Some((stated, (before, earlier))) = stated.zip(self.stated)
            && (stated < before && time - self.last < QUIET || (stated, value) == (before, earlier))
        {
            return None;
        }
        (self.first, self.last) = (self.first.min(time), self.last.max(time));
        (self.exemplar, self.stated) = (kind, stated.map(|stated| (stated, value)));
        let mut increase = 0.0;
        if may_count {
            let (counter, counted) =
                self.counter.get_or_insert_with(|| (Counter::new(time, value, 1.0), 0.0));
            counter.add(time, value, 1.0);
            increase = Number::sum(counter.total(), -*counted).max(0.0);
            *counted = counter.total().max(*counted);
        }
        Some(Cell { count: 1, min: value, max: value, sum: value, increase, last: time })
    }
}
