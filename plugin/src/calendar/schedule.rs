//! A week's opening hours, and the holidays that override them, in local time.

use std::path::PathBuf;

use jiff::civil::{Date, DateTime};
use serde::Deserialize;

use super::words::{DAY_SECONDS, Weekdays, items, time_of_day};

/// From a local time up to, but not including, another.
pub type Stretch = (DateTime, DateTime);

/// A table under `[matching.schedule]`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScheduleSetting {
    /// Without it, it is open at all times but holidays.
    #[serde(deserialize_with = "crate::lexicon::one_or_many")]
    hours: Vec<String>,
    holidays: Vec<toml::Value>,
    #[serde(deserialize_with = "crate::lexicon::one_or_many")]
    pub holiday_files: Vec<PathBuf>,
    /// What those files hold, once they have been read.
    #[serde(skip)]
    pub from_files: Option<Vec<Stretch>>,
}

#[derive(Debug, Default)]
pub struct Schedule {
    spans: Vec<Span>,
    /// In order, and none touches the next.
    holidays: Vec<Stretch>,
}

/// In seconds since midnight. One that ends before it starts runs on into the next day.
#[derive(Debug)]
struct Span {
    days: Weekdays,
    start: i32,
    end: i32,
}

impl ScheduleSetting {
    pub fn check(&self, name: &str) -> Result<(), String> {
        if Schedule::weekly(name).is_ok() || name.to_lowercase().starts_with("not ") {
            return Err(format!("`when={name}` means something already; give the schedule another name"));
        } else if !self.holiday_files.is_empty() && self.from_files.is_none() {
            return Err("`holiday_files` are read only by the gateway and its commands".into());
        }
        self.read().map(drop)
    }

    pub(super) fn read(&self) -> Result<Schedule, String> {
        let mut schedule = Schedule::default();
        for text in self.hours.iter().map(String::as_str).chain(self.hours.is_empty().then_some("daily")) {
            schedule.spans.extend(Schedule::weekly(text)?.spans);
        }
        let mut holidays = self.holidays.iter().map(holiday).collect::<Result<Vec<_>, _>>()?;
        holidays.extend(self.from_files.iter().flatten());
        tiny_sort::stable::sort(&mut holidays);
        for (start, end) in holidays {
            match schedule.holidays.last_mut().filter(|(_, last)| start <= *last) {
                Some((_, last)) => *last = end.max(*last),
                None => schedule.holidays.push((start, end)),
            }
        }
        Ok(schedule)
    }
}

/// A date, with or without quotes, or the first and the last of some days.
fn holiday(value: &toml::Value) -> Result<Stretch, String> {
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    let (first, last) = text.split_once("..").or_else(|| text.split_once(" to ")).unwrap_or((&text, &text));
    let date = |text: &str| Date::strptime("%Y-%m-%d", text.trim()).ok();
    let stretch = || Some((date(first)?.into(), date(last)?.tomorrow().ok()?.into()));
    stretch().filter(|(start, end)| start < end).ok_or_else(|| {
        format!("the holiday `{text}` is neither a date nor a range such as \"2026-12-21..2027-01-03\"")
    })
}

impl Schedule {
    /// Times go with the days before them. Days without times are whole, and times without days are daily.
    pub fn weekly(text: &str) -> Result<Schedule, String> {
        let (mut spans, mut days, mut has_times) = (Vec::new(), Weekdays::default(), false);
        for item in items(text) {
            if let Some(more) = Weekdays::parse(&item) {
                days = Weekdays(more.0 | if has_times { 0 } else { days.0 });
                has_times = false;
                continue;
            }
            let time = |text: &str| time_of_day(text).or_else(|| time_of_day(&format!("{text}:00")));
            let times = item.split_once('-').and_then(|(start, end)| Some((time(start)?, time(end)?)));
            let Some((start, end)) = times.filter(|(start, end)| start != end && *start < DAY_SECONDS) else {
                return Err(format!(
                    "`{item}` is neither days such as `mon-fri` nor hours such as `08:00-16:00`"
                ));
            };
            spans.push(Span { days: if days.0 == 0 { Weekdays::ALL } else { days }, start, end });
            has_times = true;
        }
        if !has_times && days.0 != 0 {
            spans.push(Span { days, start: 0, end: DAY_SECONDS });
        }
        if spans.is_empty() {
            return Err("no days or hours are given".into());
        }
        Ok(Schedule { spans, holidays: Vec::new() })
    }

    /// Whether it is open, and a later time before which that does not change.
    pub fn at(&self, time: DateTime) -> (bool, DateTime) {
        let (today, midnight) = (time.date(), DateTime::from(time.date()));
        let second = time.duration_since(midnight).as_secs() as i32;
        let is_in = |&Span { days, start, end }: &Span| match start < end {
            true => days.has(today) && (start..end).contains(&second),
            false => {
                days.has(today) && second >= start
                    || second < end && today.yesterday().is_ok_and(|yesterday| days.has(yesterday))
            }
        };
        let edges = self.spans.iter().flat_map(|span| [span.start, span.end]);
        let edge = edges.filter(|edge| *edge > second).min().unwrap_or(DAY_SECONDS);
        let edge = midnight.saturating_add(jiff::SignedDuration::from_secs(edge.into()));
        match self.holidays.get(self.holidays.partition_point(|(_, end)| *end <= time)) {
            Some(&(start, end)) if start <= time => (false, end),
            next => (self.spans.iter().any(is_in), next.map_or(edge, |(start, _)| edge.min(*start))),
        }
    }
}
