//! A calendar's lines, grouped into events.

use anyhow::{Context, bail, ensure};
use jiff::tz::TimeZone;

use super::MAX_OCCURRENCES;

const MAX_DEPTH: usize = 16;
/// Kept properties in one file, which take far more memory than their lines.
const MAX_PROPERTIES: usize = 10 * MAX_OCCURRENCES;
/// The properties that say when an event is, or which one it is.
const KEPT: [&str; 12] = [
    "DTSTART",
    "DTEND",
    "DURATION",
    "RRULE",
    "RDATE",
    "EXRULE",
    "EXDATE",
    "RECURRENCE-ID",
    "SEQUENCE",
    "STATUS",
    "SUMMARY",
    "UID",
];

pub struct Property {
    line: usize,
    name: String,
    zone_name: Option<String>,
    pub has_range: bool,
    /// In upper case, unless it is free text.
    pub value: String,
}

impl Property {
    fn parse(line: usize, text: &str) -> Option<Self> {
        let (mut is_quoted, mut start, mut parts) = (false, 0, Vec::new());
        for (index, byte) in text.bytes().enumerate() {
            is_quoted ^= byte == b'"';
            if is_quoted || !matches!(byte, b';' | b':') {
                continue;
            }
            parts.push(&text[start..index]);
            start = index + 1;
            if byte == b':' {
                let parameter = |name| {
                    let mut pairs = parts.iter().filter_map(|part| part.split_once('='));
                    Some(pairs.find(|pair| pair.0.eq_ignore_ascii_case(name))?.1.trim_matches('"'))
                };
                let (name, mut value) =
                    (parts[0].trim().to_ascii_uppercase(), text[start..].trim().to_owned());
                if name != "SUMMARY" && name != "UID" {
                    value.make_ascii_uppercase();
                }
                let (zone_name, has_range) =
                    (parameter("TZID").map(str::to_owned), parameter("RANGE").is_some());
                return Some(Self { line, name, zone_name, has_range, value });
            }
        }
        None
    }

    /// The zone that TZID names. Windows' names are not in the database, and nearly always mean the reader's own.
    pub fn zone(&self, own: &TimeZone) -> Option<TimeZone> {
        let known = TimeZone::get(self.zone_name.as_ref()?).ok().filter(|zone| !zone.is_unknown());
        Some(known.unwrap_or_else(|| own.clone()))
    }

    pub fn items(&self) -> impl Iterator<Item = &str> {
        self.value.split(',').map(str::trim).filter(|item| !item.is_empty())
    }
}

pub struct Event {
    pub line: usize,
    properties: Vec<Property>,
}

impl Event {
    pub fn text(&self, name: &str) -> Option<&str> {
        self.properties.iter().find(|property| property.name == name).map(|property| property.value.as_str())
    }

    /// How an error about this event begins.
    pub fn place(&self, line: usize) -> String {
        match self.text("SUMMARY").map(|summary| summary.replace("\\,", ",").replace("\\;", ";")) {
            Some(summary) => format!("line {line}, event {}", quoted(&summary)),
            None => format!("line {line}, event without a summary"),
        }
    }

    /// Reads each property of a name, and says where an error is.
    pub fn each(
        &self,
        name: &str,
        read: &mut dyn FnMut(&Property) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        for property in self.properties.iter().filter(|property| property.name == name) {
            read(property).with_context(|| format!("{}, {name}", self.place(property.line)))?;
        }
        Ok(())
    }

    /// Reads a property that may be given once.
    pub fn one<T>(
        &self,
        name: &str,
        read: impl Fn(&Property) -> anyhow::Result<T>,
    ) -> anyhow::Result<Option<T>> {
        let mut value = None;
        self.each(name, &mut |property| {
            ensure!(value.replace(read(property)?).is_none(), "it is given twice");
            Ok(())
        })?;
        Ok(value)
    }
}

/// A piece of the file, short enough for an error.
pub fn quoted(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(80)])
}

/// Each line with its continuations, and its number.
fn unfold(text: &str) -> impl Iterator<Item = (usize, String)> {
    let lines =
        text.lines().zip(1..).flat_map(|(line, number)| line.split('\r').map(move |line| (number, line)));
    let mut lines = lines.filter(|(_, line)| !line.is_empty()).peekable();
    std::iter::from_fn(move || {
        let (number, line) = lines.next()?;
        // Files that were joined have a byte order mark each.
        let mut line = line.trim_start_matches('\u{feff}').to_owned();
        while let Some((_, more)) = lines.next_if(|(_, line)| line.starts_with([' ', '\t'])) {
            line.push_str(&more[1..]);
        }
        Some((number, line))
    })
}

pub fn events(text: &str) -> anyhow::Result<Vec<Event>> {
    let (mut events, mut open) = (Vec::<Event>::new(), Vec::<String>::new());
    let (mut is_calendar, mut kept) = (false, 0);
    for (line, text) in unfold(text).filter(|(_, text)| !text.trim().is_empty()) {
        ensure!(
            !open.is_empty() || text.trim().eq_ignore_ascii_case("BEGIN:VCALENDAR"),
            "line {line}: it is not an iCalendar file, as BEGIN:VCALENDAR is missing"
        );
        is_calendar = true;
        let event = events.last_mut().filter(|_| open.last().is_some_and(|name| name == "VEVENT"));
        let Some(property) = Property::parse(line, &text) else {
            let place = event.map_or_else(|| format!("line {line}"), |event| event.place(line));
            bail!("{place}: {} is not a name, a colon and a value", quoted(&text));
        };
        match (property.name.as_str(), event) {
            ("BEGIN", _) => {
                ensure!(
                    open.len() < MAX_DEPTH,
                    "line {line}: it is nested over the limit of {MAX_DEPTH} deep"
                );
                if property.value == "VEVENT" {
                    ensure!(open.len() == 1, "line {line}: an END is missing before this event");
                    ensure!(
                        events.len() < MAX_OCCURRENCES,
                        "it has more than the limit of {MAX_OCCURRENCES} events"
                    );
                    events.push(Event { line, properties: Vec::new() });
                }
                open.push(property.value);
            }
            ("END", _) => {
                let name = open.pop().unwrap_or_default();
                ensure!(name == property.value, "line {line}: the END of {} is missing", quoted(&name));
            }
            ("CALSCALE", _) => {
                ensure!(property.value == "GREGORIAN", "line {line}: CALSCALE must be GREGORIAN")
            }
            // Some feeds write an empty RRULE into every event.
            (name, Some(event)) if KEPT.contains(&name) && !property.value.is_empty() => {
                kept += 1;
                ensure!(kept <= MAX_PROPERTIES, "it has more than the limit of {MAX_PROPERTIES} properties");
                event.properties.push(property);
            }
            _ => {}
        }
    }
    ensure!(is_calendar, "it is empty");
    ensure!(open.is_empty(), "it is cut short, as END:VCALENDAR is missing");
    Ok(events)
}
