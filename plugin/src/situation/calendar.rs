//! Keeps the timers of `when=` and `every=` in step with the wall clock.

use foldhash::HashMap;

use super::{SharedState, Watch, reporting};
use crate::matcher::QueryId;
use crate::query::Micros;

#[derive(Default, PartialEq)]
enum Timers {
    #[default]
    InStep,
    Outdated,
    /// The wall clock has not been set.
    AwaitingClock,
}

#[derive(Default)]
pub struct Calendar {
    followers: Vec<QueryId>,
    timers: Timers,
}

impl Calendar {
    pub fn add(&mut self, watch: &Watch) {
        if watch.definition.options.hours.is_some() || watch.definition.options.period.is_some() {
            self.followers.push(watch.id);
            self.outdate();
        }
    }

    pub fn remove(&mut self, id: QueryId) {
        self.followers.retain(|other| *other != id);
    }

    pub fn outdate(&mut self) {
        self.timers = Timers::Outdated;
    }

    pub fn is_outdated(&self, wall: Micros) -> bool {
        self.timers == Timers::Outdated || self.timers == Timers::AwaitingClock && reporting::is_set(wall)
    }

    /// The clock is about to be moved on to `until`.
    #[cold]
    pub fn set_timers(
        &mut self,
        watches: &mut HashMap<QueryId, Watch>,
        shared: &mut SharedState,
        until: Micros,
    ) {
        let walls = [shared.now, until].map(|time| time + shared.wall_offset);
        let wall = walls.into_iter().find(|wall| reporting::is_set(*wall));
        for id in &self.followers {
            match watches.get_mut(id) {
                Some(watch) if watch.definition.is_table => watch.schedule_report(wall.unwrap_or(0), shared),
                Some(watch) => watch.tick_all(shared),
                None => {}
            }
        }
        let awaits_clock = wall.is_none() && !self.followers.is_empty();
        self.timers = if awaits_clock { Timers::AwaitingClock } else { Timers::InStep };
    }
}
