//! The site's calendar: opening hours for `when=`, and the boundaries of reports for `every=`.

mod hours;
mod period;
mod schedule;
#[cfg(test)]
mod tests;
mod words;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use hours::Hours;
use jiff::Timestamp;
use jiff::tz::TimeZone;
pub use period::Period;
use schedule::Schedule;
pub use schedule::{ScheduleSetting, Stretch};

use crate::duration::Micros;

#[derive(Clone)]
pub struct Calendar {
    pub zone: TimeZone,
    /// By their names in lower case.
    schedules: BTreeMap<String, Arc<Schedule>>,
}

impl Calendar {
    /// Schedules with mistakes are left out. [`ScheduleSetting::check`] reports those.
    pub fn new(zone: TimeZone, settings: &BTreeMap<String, ScheduleSetting>) -> Calendar {
        let named =
            settings.iter().filter_map(|(name, own)| Some((name.to_lowercase(), own.read().ok()?.into())));
        Calendar { zone, schedules: named.collect() }
    }

    /// The value of `when=`: some hours or a schedule's name, either after `not`.
    pub fn hours(&self, text: &str) -> Result<Hours, String> {
        let text = text.to_lowercase();
        let (is_negated, text) = text.strip_prefix("not ").map_or((false, &*text), |rest| (true, rest));
        let schedule = match self.schedules.get(text) {
            Some(named) => named.clone(),
            None => Schedule::weekly(text).map_err(|cause| self.with_names(cause))?.into(),
        };
        Ok(Hours::new(schedule, is_negated, self.zone.clone()))
    }

    fn with_names(&self, cause: String) -> String {
        let names: Vec<_> = self.schedules.keys().map(String::as_str).collect();
        match names.is_empty() {
            true => format!("{cause}, and the config names no schedule"),
            false => format!("{cause}, and the config's schedules are `{}`", names.join("`, `")),
        }
    }
}

/// Times outside jiff's years are those of a broken clock, and count as its first or last safe year.
fn timestamp(time: Micros) -> Timestamp {
    const YEAR_9000: Micros = 221_845_392_000_000_000;
    Timestamp::from_microsecond(time.clamp(0, YEAR_9000)).unwrap_or_default()
}
