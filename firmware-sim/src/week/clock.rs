//! The week's time, and what the school's clock in Europe/Berlin shows.

use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A duration, or a time counted from the start of the week.
pub type Seconds = i64;

pub const MINUTE: Seconds = 60;
pub const HOUR: Seconds = 60 * MINUTE;
pub const DAY: Seconds = 24 * HOUR;
/// Half an hour into the next week, so that Sunday is seen to end.
pub const END: Seconds = at(7, 30 * MINUTE);

/// Monday 23 March 2026, 00:00 CET, in seconds since the Unix epoch.
const START: i64 = 1_774_220_400;
/// On Sunday the clocks go from 02:00 to 03:00.
const SUMMER_TIME: Seconds = 6 * DAY + 2 * HOUR;

/// When the clock shows `time_of_day` on `day`. Monday is 0.
pub const fn at(day: i64, time_of_day: Seconds) -> Seconds {
    let shown = day * DAY + time_of_day;
    if shown >= SUMMER_TIME + HOUR { shown - HOUR } else { shown }
}

/// The day, and the time of day that the clock shows.
pub fn local(time: Seconds) -> (i64, Seconds) {
    let shown = if time >= SUMMER_TIME { time + HOUR } else { time };
    (shown.div_euclid(DAY), shown.rem_euclid(DAY))
}

pub fn is_school_day(day: i64) -> bool {
    day.rem_euclid(7) < 5
}

/// Whether it is a school day, and the clock is within `hours`.
pub fn on_school_day(time: Seconds, hours: Range<Seconds>) -> bool {
    let (day, time_of_day) = local(time);
    is_school_day(day) && hours.contains(&time_of_day)
}

pub fn utc_offset(time: Seconds) -> Seconds {
    if time >= SUMMER_TIME { 2 * HOUR } else { HOUR }
}

pub fn unix_millis(time: Seconds) -> i64 {
    (START + time) * 1000
}

pub fn system_time(time: Seconds) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs((START + time) as u64)
}

/// How much of `length` has elapsed, from 0 to 1.
pub fn progress(elapsed: Seconds, length: Seconds) -> f64 {
    (elapsed as f64 / length as f64).clamp(0.0, 1.0)
}
