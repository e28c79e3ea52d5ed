//! When a query may deliver: a schedule, in the site's zone.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use jiff::tz::TimeZone;

use super::schedule::Schedule;
use super::timestamp;
use crate::duration::Micros;

#[derive(Clone)]
pub struct Hours {
    schedule: Arc<Schedule>,
    is_negated: bool,
    zone: TimeZone,
    /// From when, until when, and whether it is open then. Most messages need no more.
    known: Cell<(Micros, Micros, bool)>,
}

impl Hours {
    pub(super) fn new(schedule: Arc<Schedule>, is_negated: bool, zone: TimeZone) -> Hours {
        Hours { schedule, is_negated, zone, known: Cell::default() }
    }

    /// Whether it is open at a time of the wall clock, and a later time before which that does not change.
    pub fn at(&self, time: Micros) -> (bool, Micros) {
        let (from, until, is_open) = self.known.get();
        if (from..until).contains(&time) {
            return (is_open, until);
        }
        let local = self.zone.to_datetime(timestamp(time));
        let (is_open, edge) = self.schedule.at(local);
        let until = time + (edge.duration_since(local).as_micros() as Micros).max(1);
        // The local time jumps there.
        let transition = self.zone.following(timestamp(time)).next();
        let transition = transition.map(|next| next.timestamp().as_microsecond()).filter(|next| *next > time);
        let (is_open, until) = (is_open != self.is_negated, until.min(transition.unwrap_or(until)));
        self.known.set((time, until, is_open));
        (is_open, until)
    }

    pub fn is_negated(&self) -> bool {
        self.is_negated
    }

    pub fn is_open(&self, time: Micros) -> bool {
        self.at(time).0
    }
}

/// The query's text says which they are.
impl fmt::Debug for Hours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Hours")
    }
}
