//! Weekdays and times of day, as people type them.

use jiff::civil::Date;

pub const DAY_SECONDS: i32 = 86_400;

const NAMES: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// A bit for each weekday, from Monday.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Weekdays(pub u8);

impl Weekdays {
    pub const ALL: Weekdays = Weekdays(0x7f);
    pub const MONDAY: Weekdays = Weekdays(1);

    pub fn has(self, date: Date) -> bool {
        self.0 >> date.weekday().to_monday_zero_offset() & 1 == 1
    }

    /// `mon`, `mon-fri`, `fri-mon` or `weekends`.
    pub fn parse(word: &str) -> Option<Weekdays> {
        let day = |text: &str| NAMES.iter().position(|name| text.len() >= 2 && name.starts_with(text));
        let (first, last) = match word.strip_suffix('s').filter(|rest| rest.len() > 3).unwrap_or(word) {
            "weekday" => (0, 4),
            "weekend" => (5, 6),
            "daily" => (0, 6),
            range => {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                (day(first)?, day(last)?)
            }
        };
        Some(Weekdays((0..=(last + 7 - first) % 7).fold(0, |days, step| days | 1 << ((first + step) % 7))))
    }
}

/// `7:30`, `07:30` or `24:00`, in seconds since midnight.
pub fn time_of_day(word: &str) -> Option<i32> {
    let (hour, minute) = word.split_once(':').filter(|(_, minute)| minute.len() == 2)?;
    let (hour, minute): (u8, u8) = (hour.parse().ok()?, minute.parse().ok()?);
    Some(i32::from(hour) * 3600 + i32::from(minute) * 60).filter(|time| minute < 60 && *time <= DAY_SECONDS)
}

/// The days, times and ranges of a text, however those are spaced and joined.
pub fn items(text: &str) -> Vec<String> {
    let text = text.to_lowercase().replace(['–', '—', '−'], "-").replace(" to ", "-").replace(',', " ");
    let closed_up = text.split('-').map(str::trim).collect::<Vec<_>>().join("-");
    closed_up
        .split_whitespace()
        .filter(|word| !["and", "or", "at"].contains(word))
        .map(String::from)
        .collect()
}
