//! Recurrence rules (RFC 5545, section 3.3.10) that repeat daily or less often.

use anyhow::{Context, bail, ensure};
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;

use super::Work;
use super::syntax::quoted;
use super::time::{Moment, add_days, digits};

const LAST: DateTime = Date::constant(2099, 12, 31).to_datetime(Time::MAX);
const WEEKDAYS: [&str; 7] = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"];

#[derive(Clone, Copy, PartialEq)]
enum Frequency {
    Daily,
    Weekly,
    Monthly,
    Yearly,
}

/// Numbers from -366 to 366, as bits, so that a long list costs no more to search than a short one.
#[derive(Clone, Copy, Default, PartialEq)]
struct Set([u64; 12]);

impl Set {
    fn parse(list: &str, max: u32, is_signed: bool) -> Option<Self> {
        let mut set = Self::default();
        for item in list.split(',') {
            set.insert(ordinal(item, max).filter(|&number| is_signed || number > 0)?);
        }
        Some(set)
    }

    fn insert(&mut self, number: i16) {
        let bit = (number + 366) as usize;
        self.0[bit / 64] |= 1 << (bit % 64);
    }

    fn has(&self, number: i16) -> bool {
        let bit = (number + 366) as usize;
        self.0[bit / 64] & 1 << (bit % 64) != 0
    }

    fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the `nth` of `count` is wanted, counted from either end.
    fn allows(&self, nth: i16, count: i16) -> bool {
        self.is_empty() || self.has(nth) || self.has(nth - count - 1)
    }
}

fn ordinal(text: &str, max: u32) -> Option<i16> {
    let number =
        digits(text.strip_prefix(['+', '-']).unwrap_or(text)).filter(|number| (1..=max).contains(number))?;
    Some(if text.starts_with('-') { -(number as i16) } else { number as i16 })
}

fn weekday(date: Date) -> usize {
    date.weekday().to_monday_zero_offset() as usize
}

pub struct Rule {
    first: DateTime,
    until: DateTime,
    frequency: Frequency,
    interval: u32,
    count: u32,
    week_start: usize,
    months: Set,
    month_days: Set,
    /// The ordinals of each weekday from Monday, with 0 for every one.
    weekdays: Option<[Set; 7]>,
    positions: Set,
}

impl Rule {
    pub fn parse(text: &str, first: &Moment, zone: &TimeZone) -> anyhow::Result<Self> {
        let mut rule = Self {
            first: first.local,
            until: LAST,
            frequency: Frequency::Daily,
            interval: 1,
            count: u32::MAX,
            week_start: 0,
            months: Set::default(),
            month_days: Set::default(),
            weekdays: None,
            positions: Set::default(),
        };
        let mut names = Vec::new();
        for part in text.split(';').filter(|part| !part.is_empty()) {
            let (name, value) = part.split_once('=').unwrap_or((part, ""));
            ensure!(!names.contains(&name), "{name} is given twice");
            names.push(name);
            match name {
                "UNTIL" => rule.until = first.align(&Moment::parse(value, None)?, zone)?.min(LAST),
                // RFC 5545 says to ignore these beside a date.
                "BYHOUR" | "BYMINUTE" | "BYSECOND" if first.is_date => {}
                _ => rule.set(name, value).with_context(|| format!("{} is not supported", quoted(part)))?,
            }
        }
        ensure!(names.contains(&"FREQ"), "FREQ is missing");
        // What the rule leaves open is as at the start.
        let date = first.local.date();
        match (rule.frequency, rule.weekdays.is_none()) {
            (Frequency::Weekly, true) => rule.weekdays.insert(Default::default())[weekday(date)].insert(0),
            (Frequency::Monthly | Frequency::Yearly, true) if rule.month_days.is_empty() => {
                rule.month_days.insert(date.day().into());
                if rule.frequency == Frequency::Yearly && rule.months.is_empty() {
                    rule.months.insert(date.month().into());
                }
            }
            (Frequency::Daily | Frequency::Weekly, false)
                if rule.weekdays.iter().flatten().any(|set| (1..=53).any(|n| set.has(n) || set.has(-n))) =>
            {
                bail!("a number in BYDAY needs FREQ=MONTHLY or FREQ=YEARLY")
            }
            _ => {}
        }
        Ok(rule)
    }

    fn set(&mut self, name: &str, value: &str) -> Option<()> {
        let named_day = |name: &str| WEEKDAYS.iter().position(|&day| day == name);
        match (name, value) {
            ("FREQ", "DAILY") => self.frequency = Frequency::Daily,
            ("FREQ", "WEEKLY") => self.frequency = Frequency::Weekly,
            ("FREQ", "MONTHLY") => self.frequency = Frequency::Monthly,
            ("FREQ", "YEARLY") => self.frequency = Frequency::Yearly,
            ("INTERVAL", _) => self.interval = digits(value).filter(|&interval| interval > 0)?,
            ("COUNT", _) => self.count = digits(value).filter(|&count| count > 0)?,
            ("WKST", _) => self.week_start = named_day(value)?,
            ("BYMONTH", _) => self.months = Set::parse(value, 12, false)?,
            ("BYMONTHDAY", _) => self.month_days = Set::parse(value, 31, true)?,
            ("BYSETPOS", _) => self.positions = Set::parse(value, 366, true)?,
            ("BYDAY", _) => {
                for item in value.split(',').map(str::trim) {
                    let (nth, day) = item.split_at_checked(item.len().checked_sub(2)?)?;
                    let nth = if nth.is_empty() { 0 } else { ordinal(nth, 53)? };
                    self.weekdays.get_or_insert_default()[named_day(day)?].insert(nth);
                }
            }
            _ => return None,
        }
        Some(())
    }

    /// The first and last day of the day, week, month or year that is `offset` after that of the start.
    fn period(&self, offset: i64) -> Option<(Date, Date)> {
        let start = self.first.date();
        let month = |months: i64| {
            let months = i64::from(start.year()) * 12 + months;
            Date::new((months / 12).try_into().ok()?, (months % 12) as i8 + 1, 1).ok()
        };
        match self.frequency {
            Frequency::Daily => add_days(start, offset).map(|day| (day, day)),
            Frequency::Weekly => {
                let day = add_days(start, offset * 7 - ((weekday(start) + 7 - self.week_start) % 7) as i64)?;
                Some((day, add_days(day, 6)?))
            }
            Frequency::Monthly => {
                month(i64::from(start.month()) - 1 + offset).map(|day| (day, day.last_of_month()))
            }
            Frequency::Yearly => month(offset * 12).map(|day| (day, day.last_of_year())),
        }
    }

    fn allows(&self, day: Date) -> bool {
        let in_month = (day.day().into(), day.days_in_month().into());
        self.month_days.allows(in_month.0, in_month.1)
            && self.weekdays.as_ref().is_none_or(|weekdays| {
                let is_in_year = self.frequency == Frequency::Yearly && self.months.is_empty();
                let (nth, count) =
                    if is_in_year { (day.day_of_year(), day.days_in_year()) } else { in_month };
                let wanted = &weekdays[weekday(day)];
                wanted.has(0) || wanted.has((nth - 1) / 7 + 1) || wanted.has((nth - count) / 7 - 1)
            })
    }

    /// Gives each start after the first, which always counts as an occurrence.
    pub fn expand(
        &self,
        work: &mut Work,
        add: &mut dyn FnMut(DateTime, &mut Work) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (mut offset, mut count, mut days) = (0, 1, Vec::new());
        while let Some((mut day, last)) = self.period(offset).filter(|period| period.0 <= self.until.date()) {
            days.clear();
            while day <= last {
                work.step()?;
                if !self.months.allows(day.month().into(), 12) {
                    day = day.last_of_month();
                } else if self.allows(day) {
                    days.push(day);
                }
                day = day.tomorrow()?;
            }
            for (day, nth) in days.iter().zip(1..) {
                let start = day.to_datetime(self.first.time());
                if count == self.count || start > self.until {
                    return Ok(());
                } else if start > self.first && self.positions.allows(nth, days.len() as i16) {
                    add(start, work)?;
                    count += 1;
                }
            }
            offset += i64::from(self.interval);
        }
        Ok(())
    }
}
