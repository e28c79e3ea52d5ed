//! Lengths of time, and how they are typed.

use jiff::{Span, SpanRelativeTo};

/// A length of time, or a point on a clock that only runs forwards.
pub type Micros = i64;

pub const SECOND: Micros = 1_000_000;
const LONGEST: Micros = 366 * 86_400 * SECOND;

/// `10 min`, `2h`, `1 h 30 min` or `7 days`.
pub fn duration(text: &str) -> Result<Micros, &'static str> {
    let read =
        || text.to_lowercase().parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok();
    match read().map(|length| length.as_micros()) {
        Some(length) if (1000..=LONGEST.into()).contains(&length) => Ok(length as Micros),
        Some(_) => Err("a time from 1 ms to 366 days"),
        None => Err("a number and a unit of time, such as `30 s`, `10 min`, `2 h` or `7 d`"),
    }
}
