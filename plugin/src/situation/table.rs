//! What holds in each of a situation's groups at one time, as the rows of a report or of the present.

use std::sync::Arc;

use super::group::Group;
use super::memory::Memory;
use super::record::{Contribution, Record};
use super::watch::Watch;
use crate::matcher::{Definition, QueryId};
use crate::natural_order::natural_order;
use crate::query::{Form, Function, Grouping, Micros};

pub const MAX_ROWS: usize = 20_000;
/// A row has the values of so many of a device's messages.
const MAX_MESSAGES: usize = 64;

/// It is yet to be rendered. Its times are by the wall clock.
pub struct Table {
    pub id: QueryId,
    pub time: Micros,
    pub from: Micros,
    /// The increase was not followed from the start of the period, or some devices found no room.
    pub is_partial: bool,
    pub rows: Vec<Row>,
    pub omitted: usize,
}

pub struct Row {
    /// The oldest first. Only a count of nothing has none.
    pub contributions: Vec<Contribution>,
    pub aggregate: Option<Option<f64>>,
    /// When the oldest of its values was measured.
    pub measured: Micros,
    pub devices: Option<usize>,
}

/// The points that an aggregate takes in one group.
pub struct Counted {
    /// It says which group it is.
    pub contribution: Contribution,
    /// Each with its message.
    pub points: Vec<(Arc<Record>, u64)>,
}

impl Watch {
    fn active_groups(&self) -> Vec<&Group> {
        let active = self.groups.iter().filter(|(_, entry)| entry.group.active.is_some());
        let mut active: Vec<_> =
            active.map(|(key, entry)| ((natural_order(key), key), &entry.group)).collect();
        tiny_sort::stable::sort_by(&mut active, |a, b| a.0.cmp(&b.0));
        active.into_iter().map(|(_, group)| group).collect()
    }

    /// For an aggregate of latest values. `None` if a point counts by the value of another, which may have changed.
    pub fn counted(&self) -> Option<Vec<Counted>> {
        let Form::Aggregate(aggregate) = self.definition.form else { return None };
        let mut all = Vec::new();
        for group in self.active_groups() {
            if group.devices.points().any(|point| point.sample.answers.known > 1) {
                return None;
            }
            let mut points = Vec::new();
            for own in group.devices.names().filter_map(|device| group.devices.get(device)) {
                own.for_counted(aggregate, &self.definition, |point, _| {
                    points.extend(
                        (!group.devices.has_feeder_of(point))
                            .then(|| (point.record.clone(), point.sample.point)),
                    );
                });
            }
            all.extend(group.memory.evidence().1.pop().map(|contribution| Counted { contribution, points }));
        }
        Some(all)
    }

    /// That of one group, if it is active.
    pub fn row(&self, key: &str) -> Option<Row> {
        let group = &self.groups.get(key)?.group;
        group.active.as_ref().and_then(|_| group.row(&self.definition, 0))
    }

    pub fn table(&self, (from, time): (Micros, Micros), limit: usize) -> Table {
        let active = self.active_groups();
        let mut rows: Vec<_> =
            active.iter().take(limit).filter_map(|group| group.row(&self.definition, from)).collect();
        if let Form::Aggregate(aggregate) = self.definition.form
            && (aggregate.function, &self.definition.grouping) == (Function::Count, &Grouping::Site)
            && self.groups.is_empty()
            && aggregate.holds(Some(0.0), false)
        {
            rows.push(Row {
                contributions: Vec::new(),
                aggregate: Some(Some(0.0)),
                measured: time,
                devices: Some(0),
            });
        }
        Table {
            id: self.id,
            time,
            from,
            is_partial: self.lacks_devices,
            rows,
            omitted: active.len().saturating_sub(limit),
        }
    }
}

fn measured(contribution: &Contribution) -> Micros {
    contribution.record.when.corrected()
}

impl Group {
    fn row(&self, definition: &Definition, from: Micros) -> Option<Row> {
        if let Form::Aggregate(aggregate) = definition.form {
            let (_, mut all) = self.memory.evidence();
            let is_latest = matches!(self.memory, Memory::Latest(_));
            let devices = is_latest.then_some(all.len());
            all.extend(self.last.as_deref().filter(|_| all.is_empty()).cloned());
            let (oldest, newest) = (all.iter().map(measured).min()?, all.into_iter().max_by_key(measured)?);
            // Meters that have said nothing have not used nothing. What a backlog has added is in no other report.
            let is_quiet = definition.adds_up_periods() && measured(&newest) <= from;
            return Some(Row {
                aggregate: Some(
                    self.memory.total().value(aggregate).filter(|value| !is_quiet || *value > 0.0),
                ),
                measured: if is_latest { oldest } else { measured(&newest) },
                contributions: vec![newest],
                devices,
            });
        }
        let latest = self.memory.states().iter().flat_map(|state| state.latest());
        let mut all: Vec<Contribution> = match definition.form {
            Form::State | Form::While | Form::Unchanged(_) => latest.cloned().collect(),
            _ => self.active.as_ref()?.contributions.clone(),
        };
        if definition.form == Form::State && definition.operands() == 0 {
            self.add_other_points(&mut all, definition);
        }
        tiny_sort::stable::sort_by_key(&mut all, measured);
        all.drain(..all.len().saturating_sub(MAX_MESSAGES));
        let oldest = all.iter().flat_map(|one| one.earlier.iter().chain([one])).map(measured).min()?;
        Some(Row { contributions: all, aggregate: None, measured: oldest, devices: None })
    }

    /// A device may send each of its points on a topic of its own.
    fn add_other_points(&self, all: &mut Vec<Contribution>, definition: &Definition) {
        let side = &definition.sides[0];
        let holders: Vec<_> = all.iter().filter_map(|one| self.devices.get(&one.record.device)).collect();
        let holdings =
            holders.into_iter().flat_map(|points| points.holding(side, definition.options.min, None));
        for point in holdings.flat_map(|holding| holding.points).take(MAX_MESSAGES * MAX_MESSAGES) {
            let is_own = |one: &Contribution| Arc::ptr_eq(&one.record, &point.record);
            let is_cited = all.iter().any(|one| is_own(one) || one.earlier.iter().any(is_own));
            let positions = point.sample.answers.helpful(side.affirmed);
            if positions != 0 && !is_cited {
                all.push(Contribution::new(point.record.clone(), positions, point.sample.score));
            }
        }
    }
}
