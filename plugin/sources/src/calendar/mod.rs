//! When the events of an iCalendar file (RFC 5545) take place.

mod recurrence;
mod syntax;
mod time;

use std::collections::{HashMap, HashSet};

use anyhow::{Context, bail, ensure};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use recurrence::Rule;
use syntax::{Event, Property};
use time::{Length, Moment};

use crate::MAX_FILE_BYTES;

/// In one file, counting those that an exception takes out again.
const MAX_OCCURRENCES: usize = 100_000;
/// Days and overrides looked at in one file, as a rule can search for long and find nothing.
const MAX_STEPS: usize = 5_000_000;

#[derive(Default)]
struct Work {
    occurrences: usize,
    steps: usize,
}

impl Work {
    fn occurrence(&mut self) -> anyhow::Result<()> {
        self.occurrences += 1;
        ensure!(
            self.occurrences <= MAX_OCCURRENCES,
            "the calendar has more than the limit of {MAX_OCCURRENCES} occurrences"
        );
        Ok(())
    }

    fn step(&mut self) -> anyhow::Result<()> {
        self.steps += 1;
        ensure!(
            self.steps <= MAX_STEPS,
            "the calendar's rules search more than the limit of {MAX_STEPS} days"
        );
        Ok(())
    }
}

/// The start and exclusive end of every occurrence, as wall-clock times in `zone`, sorted.
///
/// A time with no zone, or with one that the time zone database lacks, is taken to be in `zone`. Rules are followed
/// to the end of 2099. It is an error if an event cannot be honoured, or if the calendar is over 32 MiB, has over
/// 100,000 occurrences or has rules that search over 5,000,000 days.
pub fn events(text: &str, zone: &TimeZone) -> anyhow::Result<Vec<(DateTime, DateTime)>> {
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "it is over the limit of {} MiB", MAX_FILE_BYTES >> 20);
    let events = syntax::events(text)?;
    let events = current(&events);
    let mut overrides: HashMap<&str, Vec<Moment>> = HashMap::new();
    for event in &events {
        let id = event.one("RECURRENCE-ID", |id| {
            ensure!(!id.has_range, "RANGE is not supported");
            Moment::parse(&id.value, id.zone(zone))
        })?;
        if let (Some(id), Some(uid)) = (id, event.text("UID")) {
            overrides.entry(uid).or_default().push(id);
        }
    }
    let (mut found, mut work) = (Vec::new(), Work::default());
    for event in &events {
        if !event.text("STATUS").is_some_and(|status| status.eq_ignore_ascii_case("CANCELLED")) {
            let overridden = event.text("UID").and_then(|uid| overrides.get(uid));
            occurrences(event, overridden.map_or(&[], Vec::as_slice), zone, &mut work, &mut found)?;
        }
    }
    found.sort_unstable();
    Ok(found)
}

/// Leaves out what a later revision replaces. Equal revisions stay, as feeds reuse a UID for different events.
fn current(events: &[Event]) -> Vec<&Event> {
    fn key(event: &Event) -> Option<(&str, Option<&str>)> {
        Some((event.text("UID")?, event.text("RECURRENCE-ID")))
    }
    let revision = |event: &Event| event.text("SEQUENCE").and_then(time::digits).unwrap_or(0);
    let mut latest = HashMap::new();
    for event in events {
        let latest = latest.entry(key(event)).or_insert(0);
        *latest = revision(event).max(*latest);
    }
    events.iter().filter(|event| key(event).is_none() || latest[&key(event)] == revision(event)).collect()
}

fn occurrences(
    event: &Event,
    overridden: &[Moment],
    zone: &TimeZone,
    work: &mut Work,
    found: &mut Vec<(DateTime, DateTime)>,
) -> anyhow::Result<()> {
    let place = || event.place(event.line);
    let moment = |property: &Property| Moment::parse(&property.value, property.zone(zone));
    let first = event.one("DTSTART", moment)?.context("it has no DTSTART").with_context(place)?;
    // Thunderbird writes both, and means DTEND.
    let length = match event.one("DTEND", |end| first.length_to(&moment(end)?, zone))? {
        Some(length) => length,
        None => event.one("DURATION", |duration| Length::parse(&duration.value))?.unwrap_or_default(),
    };
    // An override is one occurrence, even where a program has copied the series' rule into it.
    if event.text("RECURRENCE-ID").is_some() {
        work.occurrence().with_context(place)?;
        found.push(first.occurrence(first.local, length, zone).with_context(place)?);
        return Ok(());
    }

    // Starts that are excluded or already found, and whole days that are excluded.
    let (mut taken, mut days_off) = (HashSet::new(), HashSet::new());
    let mut exclude = |moment: &Moment| {
        let set = if moment.is_date { &mut days_off } else { &mut taken };
        first.align(moment, zone).map(|start| _ = set.insert(start))
    };
    for id in overridden {
        work.step().and_then(|()| exclude(id)).with_context(place)?;
    }
    event.each("EXDATE", &mut |dates| {
        let written_in = dates.zone(zone);
        dates.items().try_for_each(|date| exclude(&Moment::parse(date, written_in.clone())?))
    })?;
    let mut add = |start: DateTime, length, work: &mut Work| {
        work.occurrence()?;
        if !days_off.contains(&start.date().to_datetime(first.local.time())) && taken.insert(start) {
            found.push(first.occurrence(start, length, zone)?);
        }
        Ok(())
    };
    // These come first, since a period can change the length of an occurrence that the rule also gives.
    event.each("RDATE", &mut |dates| {
        let written_in = dates.zone(zone);
        dates.items().try_for_each(|item| {
            let (start, end) = item.split_once('/').map_or((item, None), |(start, end)| (start, Some(end)));
            let start = Moment::parse(start, written_in.clone())?;
            let length = match end {
                None => length,
                Some(duration) if duration.contains('P') => Length::parse(duration)?,
                Some(end) => start.length_to(&Moment::parse(end, written_in.clone())?, zone)?,
            };
            add(first.align(&start, zone)?, length, work)
        })
    })?;
    add(first.local, length, work).with_context(place)?;
    event.each("EXRULE", &mut |_| bail!("it is not supported"))?;
    event.each("RRULE", &mut |rule| {
        Rule::parse(&rule.value, &first, zone)?.expand(work, &mut |start, work| add(start, length, work))
    })
}
