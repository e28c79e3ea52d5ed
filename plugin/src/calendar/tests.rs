//! Hours and periods, against examples and against a walk through the local clock minute by minute.

use jiff::civil::{DateTime, Weekday};
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::duration::SECOND;

const MINUTE: Micros = 60 * SECOND;
/// Rules of their own, so that no zone database is needed: Berlin, New York, and Santiago, which changes at midnight.
const ZONES: [&str; 4] =
    ["CET-1CEST,M3.5.0,M10.5.0/3", "EST5EDT,M3.2.0,M11.1.0", "CLT4CLST,M9.1.6/24,M4.1.6/24", "NPT-5:45"];

fn berlin() -> TimeZone {
    TimeZone::posix(ZONES[0]).unwrap()
}

fn at(local: &str) -> Micros {
    berlin().to_timestamp(local.parse().unwrap()).unwrap().as_microsecond()
}

fn calendar(settings: &str) -> Calendar {
    Calendar::new(berlin(), &toml::from_str(settings).unwrap())
}

#[test]
fn hours_are_read_as_people_type_them() {
    let school =
        r#"School = { hours = "mon-fri 08:00-16:00", holidays = [2026-03-04, "2026-03-09..2026-03-10"] }"#;
    // 2 March 2026 is a Monday.
    for (text, open, closed) in [
        ("mon-fri 08:00-16:00", "2026-03-02T08:00", "2026-03-02T16:00"),
        ("Monday to Friday 8:00 – 16:00", "2026-03-06T15:59", "2026-03-07T09:00"),
        ("weekdays 8-16, sat 9-12", "2026-03-07T11:00", "2026-03-07T13:00"),
        ("mon, wed 08:00-12:00, 13:00-17:00", "2026-03-04T14:00", "2026-03-03T14:00"),
        ("fri 22:00-06:00", "2026-03-07T05:59", "2026-03-06T05:00"),
        ("22:00-06:00, sat-sun", "2026-03-08T12:00", "2026-03-09T12:00"),
        ("fri-mon", "2026-03-02T23:59", "2026-03-03T00:00"),
        ("tues and thurs 18:00-24:00", "2026-03-05T23:59", "2026-03-06T00:00"),
        ("school", "2026-03-03T09:00", "2026-03-04T09:00"),
        ("SCHOOL", "2026-03-11T09:00", "2026-03-10T09:00"),
        ("not school", "2026-03-04T09:00", "2026-03-05T09:00"),
    ] {
        let hours = calendar(school).hours(text).unwrap();
        assert_eq!((hours.is_open(at(open)), hours.is_open(at(closed))), (true, false), "{text}");
    }
    for text in ["", "scool", "08:00", "8:00-8:00", "25:00-26:00", "08:60-09:00", "mon 8am-4pm", "m-f"] {
        assert!(calendar(school).hours(text).unwrap_err().contains("`school`"), "{text}");
    }
}

#[test]
fn periods_end_by_the_local_clock() {
    for (text, from, next) in [
        ("15 min", "2026-03-02T09:00", "2026-03-02T09:15"),
        ("6 h", "2026-03-29T00:00", "2026-03-29T06:00"),
        ("1 d", "2026-10-25T00:00", "2026-10-26T00:00"),
        ("day", "2026-03-29T12:00", "2026-03-30T00:00"),
        ("week", "2026-03-03T00:00", "2026-03-09T00:00"),
        ("7 d", "2026-03-03T00:00", "2026-03-09T00:00"),
        ("Month", "2026-03-01T00:00", "2026-04-01T00:00"),
        ("1 month 07:00", "2026-03-01T00:00", "2026-03-01T07:00"),
        ("quarter", "2026-02-01T00:00", "2026-04-01T00:00"),
        ("year", "2026-02-01T00:00", "2027-01-01T00:00"),
        ("mon 07:00", "2026-03-02T07:00", "2026-03-09T07:00"),
        ("mon-fri 15:00, 07:00", "2026-03-06T07:00", "2026-03-06T15:00"),
        ("02:30", "2026-03-28T12:00", "2026-03-29T03:00"),
    ] {
        assert_eq!(Period::parse(text, &berlin()).unwrap().after(at(from)), at(next), "{text}");
    }
    for text in ["", "7 min", "500 ms", "36 h", "2 months", "mon 25:00", "07:00 mon", "soon"] {
        assert!(Period::parse(text, &berlin()).is_err(), "{text}");
    }
}

/// The minutes of four days around a change of the clocks, each with its local time.
fn minutes(zone: usize, change: usize) -> (TimeZone, Vec<(Micros, DateTime)>) {
    let zone = TimeZone::posix(ZONES[zone]).unwrap();
    let start = timestamp(at("2026-01-01T00:00"));
    let change = zone.following(start).nth(change).map_or(start, |change| change.timestamp());
    let times = (-2880..2880).map(|minute| change.as_microsecond() + minute * MINUTE);
    let all = times.map(|time| (time, zone.to_datetime(timestamp(time)))).collect();
    (zone, all)
}

fn minute_of(local: DateTime) -> i32 {
    i32::from(local.hour()) * 60 + i32::from(local.minute())
}

proptest! {
    #![proptest_config(crate::testing::seeded(48))]

    #[test]
    fn hours_follow_the_local_clock(zone in 0..4usize, change in 0..2usize, start in 0..48i32, length in 1..47i32) {
        let ((zone, minutes), end) = (minutes(zone, change), (start + length) % 48);
        let text = format!("sat-sun {}:{:02}-{}:{:02}", start / 2, start % 2 * 30, end / 2, end % 2 * 30);
        let hours = Calendar::new(zone, &BTreeMap::new()).hours(&text).unwrap();
        for (time, local) in minutes {
            let since_start = (minute_of(local) - start * 30).rem_euclid(1440);
            let began = local - jiff::SignedDuration::from_mins(since_start.into());
            let is_open = since_start < length * 30 && [Weekday::Saturday, Weekday::Sunday].contains(&began.weekday());
            prop_assert_eq!(hours.is_open(time), is_open, "{} at {}", text, local);
        }
    }

    #[test]
    fn a_daily_time_comes_once_a_day(zone in 0..4usize, change in 0..2usize, halves in prop_oneof![0..7, 0..48]) {
        let (zone, minutes) = minutes(zone, change);
        let period = Period::parse(&format!("{}:{:02}", halves / 2, halves % 2 * 30), &zone).unwrap();
        let shifted = |local: DateTime| (local - jiff::SignedDuration::from_mins(i64::from(halves) * 30)).date();
        let (mut day, mut last) = (shifted(minutes[0].1), None);
        for (time, local) in minutes {
            if shifted(local) > day {
                prop_assert!(last.is_none_or(|last| period.after(last) == time));
                (day, last) = (shifted(local), Some(time));
            }
            prop_assert!(last.is_none_or(|last| period.up_to(time) == last), "{}", local);
        }
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(2048))]

    #[test]
    fn any_text_is_refused_or_moves_on(
        pieces in vec(prop::sample::select(&["mon", "su", "-", " ", ",", "7", "24", ":", "00", "d", "h", "month", "not ", "é"][..]), 0..7),
        time in prop_oneof![0..4_000_000_000_000_000i64, 0..i64::MAX / 4],
    ) {
        let text = pieces.concat();
        if let Ok(hours) = calendar("").hours(&text) {
            prop_assert!(hours.at(time).1 > time);
        }
        if let Ok(period) = Period::parse(&text, &berlin()) {
            prop_assert!(period.up_to(time) <= time && period.after(time) > time);
        }
    }
}
