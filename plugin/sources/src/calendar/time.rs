//! A calendar's dates, times and durations.

use anyhow::{Context, ensure};
use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;

use super::syntax::quoted;

const DAY_SECONDS: i64 = 86_400;

/// A number that has nothing but digits.
pub fn digits(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

pub fn add_days(date: Date, days: i64) -> Option<Date> {
    date.checked_add(SignedDuration::from_secs(days.checked_mul(DAY_SECONDS)?)).ok()
}

/// Days follow the wall clock when it changes, and seconds do not.
#[derive(Clone, Copy, Default)]
pub struct Length {
    days: i64,
    seconds: i64,
}

impl Length {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let parse = || {
            let rest = text.strip_prefix('+').unwrap_or(text).strip_prefix('P')?;
            let (days, time) = rest.split_once('T').unwrap_or((rest, ""));
            let sum = |mut text: &str, units: &[(char, i64)]| {
                let mut sum = 0;
                for &(unit, size) in units {
                    if let Some((count, rest)) = text.split_once(unit) {
                        (sum, text) = (sum + i64::from(digits(count)?) * size, rest);
                    }
                }
                text.is_empty().then_some(sum)
            };
            let seconds = sum(time, &[('H', 3600), ('M', 60), ('S', 1)])?;
            (!days.is_empty() || !time.is_empty())
                .then_some(Self { days: sum(days, &[('W', 7), ('D', 1)])?, seconds })
        };
        parse().with_context(|| format!("{} is not a duration such as P2D or PT1H30M", quoted(text)))
    }
}

/// A date or a time, as it is written.
pub struct Moment {
    pub local: DateTime,
    pub is_date: bool,
    zone: Option<TimeZone>,
}

impl Moment {
    /// The form decides whether it is a date, since feeds leave out `VALUE=DATE`.
    pub fn parse(text: &str, zone: Option<TimeZone>) -> anyhow::Result<Self> {
        let parse = || {
            let (date, time) = text.split_once('T').unwrap_or((text, "000000"));
            let (time, zone) =
                time.strip_suffix('Z').map_or((time, zone), |time| (time, Some(TimeZone::UTC)));
            let (day, clock) =
                (digits(date).filter(|_| date.len() == 8)?, digits(time).filter(|_| time.len() == 6)?);
            let pair = |number: u32| (number % 100) as i8;
            let second = if pair(clock) == 60 { 59 } else { pair(clock) };
            let local = Date::new((day / 10_000) as i16, pair(day / 100), pair(day))
                .ok()?
                .to_datetime(Time::new(pair(clock / 10_000), pair(clock / 100), second, 0).ok()?);
            let is_date = date == text;
            Some(Self { local, is_date, zone: zone.filter(|_| !is_date) })
        };
        parse().with_context(|| format!("{} is not a date such as 20261224 or 20261224T120000", quoted(text)))
    }

    /// `other` on the clock of the series that starts at `self`. Programs mix dates and times, though RFC 5545 forbids
    /// it.
    pub fn align(&self, other: &Self, own: &TimeZone) -> anyhow::Result<DateTime> {
        let time = other.local.time();
        // Exchange gives a day as its local midnight in UTC. Others just append T000000Z or T235959Z to the date.
        let is_day =
            other.zone != Some(TimeZone::UTC) || time == Time::MIN || time == Time::constant(23, 59, 59, 0);
        let local = match &other.zone {
            Some(zone) if !(self.is_date && is_day) && zone != self.zone.as_ref().unwrap_or(own) => {
                self.zone.as_ref().unwrap_or(own).to_datetime(zone.to_timestamp(other.local)?)
            }
            _ => other.local,
        };
        Ok(if self.is_date || other.is_date { local.date().to_datetime(self.local.time()) } else { local })
    }

    pub fn length_to(&self, end: &Self, own: &TimeZone) -> anyhow::Result<Length> {
        let zone = self.zone.as_ref().unwrap_or(own);
        let end_zone = end.zone.as_ref().unwrap_or(zone);
        // Outlook writes whole days as midnight to midnight, which they must stay when the clocks change.
        let is_days = zone == end_zone && self.local.time() == Time::MIN && end.local.time() == Time::MIN;
        let length = if self.is_date || is_days {
            let seconds = end.local.duration_since(self.local).as_secs();
            Length { days: seconds / DAY_SECONDS, seconds: seconds % DAY_SECONDS }
        } else {
            let (start, end) = (zone.to_timestamp(self.local)?, end_zone.to_timestamp(end.local)?);
            Length { days: 0, seconds: end.duration_since(start).as_secs() }
        };
        ensure!(length.days >= 0 && length.seconds >= 0, "it ends before it starts");
        Ok(length)
    }

    /// The start and end in `own` of an occurrence of the series that starts at `self`.
    pub fn occurrence(
        &self,
        start: DateTime,
        length: Length,
        own: &TimeZone,
    ) -> anyhow::Result<(DateTime, DateTime)> {
        let convert = || {
            // gov.uk and others have written a single day with the same start and end.
            let days = if self.is_date && length.seconds == 0 { length.days.max(1) } else { length.days };
            let end = add_days(start.date(), days)?.to_datetime(start.time());
            let seconds = SignedDuration::from_secs(length.seconds);
            if self.is_date {
                return Some((start, end.checked_add(seconds).ok()?));
            }
            let zone = self.zone.as_ref().unwrap_or(own);
            let start = own.to_datetime(zone.to_timestamp(start).ok()?);
            let end = own.to_datetime(zone.to_timestamp(end).ok()?.checked_add(seconds).ok()?);
            // The clocks may go back in between.
            Some((start, end.max(start)))
        };
        convert().context("it lasts beyond the year 9999")
    }
}
