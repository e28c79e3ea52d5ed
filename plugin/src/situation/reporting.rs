//! When a report is due. Its boundaries are by the wall clock, which may be wrong, and its timer by the steady one.

use serde::{Deserialize, Serialize};

use super::table::{MAX_ROWS, Table};
use super::watch::Watch;
use super::{Due, SharedState};
use crate::query::{Micros, SECOND};

/// A clock that is before 2020 has not been set.
const EARLIEST: Micros = 1_577_836_800 * SECOND;
/// A last report that is further ahead than this, and than its period, was sent by a clock that was wrong, or this
/// clock is.
const FURTHEST_AHEAD: Micros = 2 * 3600 * SECOND;
/// A longer gap in a capture gets one report for its start.
const MAX_IN_A_ROW: Micros = 1000;
const MAX_WAITING: usize = 10_000;
/// So a frequent report costs no more than so many matches would.
const ROWS_A_SECOND: usize = 100;
/// No group has this key.
pub const TIMER_KEY: &str = "";

/// Its times are by the wall clock.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reporting {
    /// The boundary up to which reports have been sent, or at which the first period began.
    from: Option<Micros>,
    /// Since when messages have been heard.
    since: Option<Micros>,
    /// The reports up to here are not asked for.
    #[serde(skip)]
    pub muted_until: Micros,
    #[serde(skip)]
    timer: Option<(Due, Micros)>,
    #[serde(skip)]
    pub is_unsaved: bool,
    /// The time that the gateway was down after an owed report fell due. The situation's clock takes it after that report.
    #[serde(skip)]
    pub downtime: Micros,
}

impl Reporting {
    pub fn without_timer(self) -> Reporting {
        Reporting { timer: None, ..self }
    }
}

pub fn is_set(wall: Micros) -> bool {
    wall >= EARLIEST
}

impl Watch {
    pub fn cancel_report(&mut self, shared: &mut SharedState) {
        if let Some((timer, _)) = self.reporting.timer.take() {
            shared.timers.remove(&timer);
        }
    }

    pub fn schedule_report(&mut self, wall: Micros, shared: &mut SharedState) {
        self.cancel_report(shared);
        let Some(period) = self.definition.options.period.as_ref().filter(|_| is_set(wall)) else { return };
        if self.reporting.from.is_none() {
            self.reporting.from = Some(period.up_to(wall));
            self.reporting.is_unsaved = true;
            shared.has_urgent_changes |= self.changes.is_some();
        }
        self.reporting.since.get_or_insert(wall);
        let from = self.reporting.from.filter(|from| *from <= wall + FURTHEST_AHEAD.max(period.shortest()));
        self.set_report_timer(period.after(from.unwrap_or(wall)), shared);
    }

    /// A sample that is measured at the very boundary closes its period.
    fn set_report_timer(&mut self, boundary: Micros, shared: &mut SharedState) {
        let timer = shared.due(boundary + 1 - shared.wall_offset);
        shared.timers.insert(timer, (self.id, TIMER_KEY.into()));
        self.reporting.timer = Some((timer, boundary));
    }

    pub fn report_so_far(&self, now: Micros) -> Option<Table> {
        let from = self.reporting.from.filter(|from| *from < now)?;
        Some(Table { is_partial: true, ..self.table((from, now), MAX_ROWS) })
    }

    /// Sends one report, however many boundaries have passed. The clock is being moved on to `until`.
    pub fn report(&mut self, until: Micros, shared: &mut SharedState) {
        let options = &self.definition.options;
        let (Some(period), Some((_, due))) = (options.period.clone(), self.reporting.timer.take()) else {
            return;
        };
        let backlog_starts = until - MAX_IN_A_ROW * period.shortest();
        let time = due.max(period.up_to(shared.now.max(backlog_starts) + shared.wall_offset - 1));
        // Outside its hours the period goes on, but a report that fell due in them is still owed.
        let is_open = options.hours.as_ref().is_none_or(|hours| hours.is_open(time) || hours.is_open(due));
        if is_open && shared.tables.len() >= MAX_WAITING {
            shared.overflowed.insert(self.id);
        } else if is_open {
            let earlier = self.reporting.from.replace(time).filter(|from| *from < time);
            let from = earlier.unwrap_or_else(|| period.up_to(time - 1));
            let mut table =
                self.table((from, time), MAX_ROWS.min((period.shortest() / SECOND) as usize * ROWS_A_SECOND));
            let is_late = earlier.is_none() || self.reporting.since.is_some_and(|since| since > from);
            table.is_partial |= self.definition.adds_up_periods() && is_late;
            self.lacks_devices &= !shared.has_room(self);
            shared.tables.extend((time > self.reporting.muted_until).then_some(table));
            self.reporting.since = Some(time);
            self.reporting.is_unsaved = true;
            shared.has_urgent_changes |= self.changes.is_some();
            if self.definition.adds_up_periods() {
                self.begin_period(shared);
            }
        }
        if self.reporting.downtime > 0 {
            self.offset += std::mem::take(&mut self.reporting.downtime);
            self.tick_all(shared);
        }
        self.set_report_timer(period.after(time), shared);
    }
}
