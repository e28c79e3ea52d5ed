//! The boundaries at which reports are due, by the site's clock.

use std::fmt;

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

use super::timestamp;
use super::words::{DAY_SECONDS, Weekdays, items, time_of_day};
use crate::duration::{Micros, SECOND, duration};

const HOUR: Micros = 3600 * SECOND;
const DAY: Micros = 24 * HOUR;
/// Periods of several days are counted from here, so that those of whole weeks end on Mondays.
const A_MONDAY: Date = Date::constant(1970, 1, 5);

const EXPECTED: &str = "a part of a day such as `15 min`, or `1 d`, `week`, `month`, `year`, or days and a time such as `mon 07:00`";

#[derive(Clone)]
pub struct Period {
    rule: Rule,
    zone: TimeZone,
}

#[derive(Clone, Debug)]
enum Rule {
    /// A part of an hour. The hour that daylight saving repeats has its boundaries twice.
    Short(Micros),
    /// On some days, at so many seconds after midnight.
    OnDays(Days, Vec<i32>),
}

#[derive(Clone, Copy, Debug)]
enum Days {
    Of(Weekdays),
    Each(i64),
    /// The first of each so many months, from January.
    Months(i8),
}

impl Days {
    fn has(self, date: Date) -> bool {
        match self {
            Days::Of(weekdays) => weekdays.has(date),
            Days::Each(count) => date.duration_since(A_MONDAY).as_hours() / 24 % count == 0,
            Days::Months(count) => date.day() == 1 && (date.month() - 1) % count == 0,
        }
    }

    fn parse(words: &[String]) -> Option<Days> {
        let text = words.concat();
        Some(match text.strip_prefix('1').unwrap_or(&text) {
            "" if text.is_empty() => Days::Of(Weekdays::ALL),
            "day" => Days::Of(Weekdays::ALL),
            "week" | "weekly" => Days::Of(Weekdays::MONDAY),
            "month" | "monthly" | "mo" if text != "mo" => Days::Months(1),
            "quarter" | "quarterly" => Days::Months(3),
            "year" | "yearly" | "y" => Days::Months(12),
            _ => match duration(&words.join(" ")) {
                Ok(length) => Days::Each(Some(length / DAY).filter(|_| length % DAY == 0)?),
                Err(_) => {
                    let add = |all: u8, word: &String| Some(all | Weekdays::parse(word)?.0);
                    Days::Of(Weekdays(words.iter().try_fold(0, add)?))
                }
            },
        })
    }
}

impl Period {
    /// The error says what is expected.
    pub fn parse(text: &str, zone: &TimeZone) -> Result<Period, &'static str> {
        let words = items(text);
        let spelt = match words.concat().as_str() {
            "hour" | "hourly" => Ok(HOUR),
            "minute" => Ok(60 * SECOND),
            // jiff would read `07:00:00` as seven hours.
            _ if text.contains(':') => Err(""),
            _ => duration(text),
        };
        let rule = match spelt {
            Ok(length) if length < DAY && (DAY % length != 0 || length % SECOND != 0) => {
                return Err("whole seconds that divide a day evenly, such as `15 min` or `6 h`");
            }
            Ok(length) if HOUR % length == 0 => Rule::Short(length),
            Ok(length) if length < DAY => {
                let times = (0..DAY_SECONDS).step_by((length / SECOND) as usize);
                Rule::OnDays(Days::Of(Weekdays::ALL), times.collect())
            }
            _ => {
                let (days, times) = words.split_at(words.partition_point(|word| !word.contains(':')));
                let times = times.iter().map(|word| time_of_day(word).filter(|time| *time < DAY_SECONDS));
                let mut times: Vec<i32> = times.collect::<Option<_>>().ok_or(EXPECTED)?;
                times.extend(times.is_empty().then_some(0));
                tiny_sort::stable::sort(&mut times);
                times.dedup();
                Rule::OnDays(Days::parse(days).filter(|_| !words.is_empty()).ok_or(EXPECTED)?, times)
            }
        };
        Ok(Period { rule, zone: zone.clone() })
    }

    pub fn daily(zone: &TimeZone) -> Period {
        Period { rule: Rule::OnDays(Days::Of(Weekdays::ALL), vec![0]), zone: zone.clone() }
    }

    /// The first boundary after a time.
    pub fn after(&self, time: Micros) -> Micros {
        match &self.rule {
            Rule::Short(length) => self.up_to(time) + length,
            Rule::OnDays(days, times) => {
                let dates =
                    std::iter::successors(self.date(time).yesterday().ok(), |date| date.tomorrow().ok());
                let later = |date: Date| {
                    let at = times.partition_point(|second| self.instant(date, *second) <= time);
                    Some(self.instant(date, *times.get(at)?))
                };
                dates.filter(|date| days.has(*date)).find_map(later).unwrap_or(time + DAY)
            }
        }
    }

    /// The last boundary up to and including a time.
    pub fn up_to(&self, time: Micros) -> Micros {
        match &self.rule {
            Rule::Short(length) => {
                let offset = Micros::from(self.zone.to_offset(timestamp(time)).seconds()) * SECOND;
                time - (time + offset).rem_euclid(*length)
            }
            Rule::OnDays(days, times) => {
                let dates = std::iter::successors(Some(self.date(time)), |date| date.yesterday().ok());
                let earlier = |date: Date| {
                    let count = times.partition_point(|second| self.instant(date, *second) <= time);
                    Some(self.instant(date, times[count.checked_sub(1)?]))
                };
                dates.filter(|date| days.has(*date)).find_map(earlier).unwrap_or(time)
            }
        }
    }

    /// About the least time between two boundaries.
    pub fn shortest(&self) -> Micros {
        match &self.rule {
            Rule::Short(length) => *length,
            Rule::OnDays(_, times) => {
                times.windows(2).map(|pair| Micros::from(pair[1] - pair[0]) * SECOND).min().unwrap_or(DAY)
            }
        }
    }

    /// At least the most time between two boundaries.
    pub fn longest(&self) -> Micros {
        match &self.rule {
            Rule::Short(length) => *length,
            Rule::OnDays(Days::Of(_), _) => 8 * DAY,
            Rule::OnDays(Days::Each(count), _) => (count + 1) * DAY,
            Rule::OnDays(Days::Months(count), _) => Micros::from(*count) * 32 * DAY,
        }
    }

    /// Whether every boundary is a multiple of so long after midnight.
    pub fn is_aligned_to(&self, step: Micros) -> bool {
        match &self.rule {
            Rule::Short(length) => length % step == 0,
            Rule::OnDays(_, times) => times.iter().all(|time| Micros::from(*time) * SECOND % step == 0),
        }
    }

    fn date(&self, time: Micros) -> Date {
        self.zone.to_datetime(timestamp(time)).date()
    }

    /// Of a time that daylight saving repeats, the first. One that it skips comes when the clocks jump.
    fn instant(&self, date: Date, second: i32) -> Micros {
        let local = DateTime::from(date).saturating_add(SignedDuration::from_secs(second.into()));
        let Ok(instant) = self.zone.to_ambiguous_timestamp(local).earlier() else { return Micros::MAX };
        let jump = || self.zone.following(instant).next().map(|transition| transition.timestamp());
        let is_skipped = self.zone.to_datetime(instant) != local;
        is_skipped.then(jump).flatten().unwrap_or(instant).as_microsecond()
    }
}

impl fmt::Debug for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rule.fmt(f)
    }
}
