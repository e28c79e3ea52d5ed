//! Says what a delivery means in one line, as in "Room 101: CO2 1,650 ppm since 10:10".

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::Value;
use tildemq_plugin::introspection::{Quoted, Summary};

use super::Kind;

const MAX_TEXT_CHARS: usize = 80;
const MAX_VALUES: usize = 6;
/// The `form` of a summary that tells of a command. Its values are the one sent, and the one reported.
pub const COMMAND: &str = "command";

/// The site's clock, as it stands when a text is read.
pub struct Clock {
    pub zone: TimeZone,
    pub now: Timestamp,
}

impl Clock {
    /// With its day, unless that is today.
    pub fn time(&self, micros: i64) -> String {
        let [then, now] = [Timestamp::from_microsecond(micros).unwrap_or_default(), self.now]
            .map(|time| self.zone.to_datetime(time));
        then.strftime(if then.date() == now.date() { "%H:%M" } else { "%a %-d %b %H:%M" }).to_string()
    }
}

pub fn line(kind: Kind, summary: &Summary, clock: &Clock) -> String {
    let (device, since, time) = (device(summary), clock.time(summary.since), clock.time(summary.time));
    let (values, first) = (values(summary), summary.values.first());
    let subject = first.map_or(String::new(), |one| term(&one.term) + " ");
    let what = match (kind, summary.form.as_deref(), summary.reason.as_deref()) {
        (Kind::Cleared, _, Some("stale")) => {
            format!("{subject}no longer known at {time}, since the readings have stopped")
        }
        (Kind::Cleared, _, Some("offline")) => {
            format!("{subject}no longer known at {time}, since a device has gone offline")
        }
        (Kind::Cleared, _, Some("removed")) => {
            format!("no longer followed at {time}, since the device or its reading is gone")
        }
        (Kind::Cleared, _, Some("rule")) => {
            format!("no longer followed at {time}, since the rule has changed")
        }
        (Kind::Cleared, Some("silent" | "offline"), _) => format!("{device} is back at {time}"),
        (Kind::Cleared, Some(COMMAND), _) => {
            format!("{device} is at {} at {time}", summary.values.last().map_or(String::new(), amount))
        }
        (_, Some(COMMAND), _) => {
            let [sent, reported] =
                [first, summary.values.last()].map(|one| one.map_or(String::new(), amount));
            format!("{device} was set to {sent} at {since}, but is still at {reported}")
        }
        (_, Some("offline"), _) => format!("{device} is offline since {since}"),
        (_, Some("silent"), _) => format!(
            "{device} has sent no {} since {since}",
            first.map_or("reading".into(), |one| term(&one.term))
        ),
        (Kind::Cleared | Kind::Match, ..) => format!("{values} at {time}"),
        (_, Some("unchanged"), _) => format!("{values}, unchanged since {since}"),
        _ => format!("{values} since {since}"),
    };
    let is_known = summary.reason.as_deref().is_none_or(|reason| reason == "condition");
    let start = match kind {
        Kind::Cleared if is_known => "All clear. ",
        Kind::Cleared => "Alarm ended. ",
        Kind::Reminder => "Not acknowledged. ",
        _ => "",
    };
    match place(summary) {
        Some(place) => format!("{start}{place}: {what}"),
        None if what.starts_with(&device) => format!("{start}{what}"),
        None if summary.device.is_some() => format!("{start}{device}: {what}"),
        None => format!("{start}{}", capitalised(&what)),
    }
}

/// Its group, or else its device's room.
pub fn place(summary: &Summary) -> Option<String> {
    let named = |kind: &str, value: &Value| {
        let name = text(value.as_str().map_or(&value.to_string(), |text| text));
        let has_word = name.split(|c: char| !c.is_alphabetic()).any(|word| word.chars().count() > 2);
        capitalised(&if has_word { name } else { format!("{kind} {name}") })
    };
    let group: Vec<_> = summary.place.iter().map(|one| named(&one.term, &one.value)).collect();
    if group.is_empty() {
        summary.room.as_deref().map(|room| named("room", &room.into()))
    } else {
        Some(group.join(", "))
    }
}

pub fn device(summary: &Summary) -> String {
    text(summary.name.as_deref().or(summary.device.as_deref()).unwrap_or("a device"))
}

pub fn values(summary: &Summary) -> String {
    let said = |(at, one): (usize, &Quoted)| {
        let measure = match summary.form.as_deref().filter(|_| at == 0) {
            Some("sum") => "total ",
            Some("avg") => "average ",
            Some("min") => "lowest ",
            Some("max") => "highest ",
            Some("change") => "change of ",
            Some("increase") => "increase of ",
            _ => "",
        };
        match one.value {
            Value::Bool(truth) => format!("{}{}", if truth { "" } else { "no " }, term(&one.term)),
            _ => format!("{measure}{} {}", term(&one.term), amount(one)),
        }
    };
    summary.values.iter().take(MAX_VALUES).enumerate().map(said).collect::<Vec<_>>().join(", ")
}

/// How an active alarm's group stands.
pub fn present(summary: &Summary) -> String {
    summary
        .form
        .clone()
        .filter(|form| form == "offline" || form == "silent")
        .unwrap_or_else(|| values(summary))
}

/// What has changed since a firing, if anything.
pub fn update(fired: &Summary, latest: &Summary) -> Option<String> {
    let text = present(latest);
    if latest.device != fired.device {
        return Some(format!("{text}, from {}", device(latest)));
    }
    (text != present(fired)).then_some(text)
}

/// A word with a digit is a formula, as `co2` and `pm10` are.
fn term(written: &str) -> String {
    let word = |word: &str| if word.contains(char::is_numeric) { word.to_uppercase() } else { word.into() };
    text(&written.split([' ', '_']).map(word).collect::<Vec<_>>().join(" "))
}

pub fn amount(Quoted { value, unit, .. }: &Quoted) -> String {
    match (value, value.as_f64()) {
        (_, Some(value)) => match unit {
            Some(unit) => format!("{} {unit}", number(value)),
            // It may be a code.
            None => number(value).replace(',', ""),
        },
        (Value::Bool(truth), _) => if *truth { "yes" } else { "no" }.into(),
        (Value::String(written), _) => text(written),
        _ => "unknown".into(),
    }
}

fn number(value: f64) -> String {
    let decimals = match value.abs() {
        100.0..1e15 => 1,
        0.1..100.0 => 2,
        0.0001..0.1 => 5,
        0.0 => return "0".into(),
        _ => return format!("{value:.2e}"),
    };
    let digits = format!("{:.decimals$}", value.abs());
    let mut digits = digits.trim_end_matches('0').trim_end_matches('.').to_string();
    let whole = digits.find('.').unwrap_or(digits.len());
    (1..whole).rev().filter(|at| (whole - at) % 3 == 0).for_each(|at| digits.insert(at, ','));
    if value < 0.0 { format!("-{digits}") } else { digits }
}

fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// A device's text, kept short.
pub fn text(written: &str) -> String {
    let mut kept = one_line(&written.chars().take(MAX_TEXT_CHARS).collect::<String>());
    kept.extend(written.chars().nth(MAX_TEXT_CHARS).map(|_| '…'));
    kept
}

/// Without what would start a new line, or turn the direction of writing.
pub fn one_line(text: &str) -> String {
    text.replace(
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'),
        " ",
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn said(kind: Kind, change: impl Fn(&mut Summary)) -> String {
        let at = |time: &str| time.parse::<Timestamp>().unwrap();
        let mut summary = Summary {
            device: Some("z/a7".into()),
            name: Some("Climate 101".into()),
            room: Some("101".into()),
            values: vec![Quoted { term: "co2".into(), value: json!(1650), unit: Some("ppm".into()) }],
            since: at("2026-03-02T09:10:00Z").as_microsecond(),
            time: at("2026-03-02T09:20:00Z").as_microsecond(),
            ..Summary::default()
        };
        change(&mut summary);
        line(
            kind,
            &summary,
            &Clock { zone: TimeZone::fixed(jiff::tz::offset(1)), now: at("2026-03-02T22:00:00Z") },
        )
    }

    #[test]
    fn a_line_says_where_what_and_since_when() {
        assert_eq!(said(Kind::Fired, |_| {}), "Room 101: CO2 1,650 ppm since 10:10");
        assert_eq!(said(Kind::Cleared, |_| {}), "All clear. Room 101: CO2 1,650 ppm at 10:20");
        assert_eq!(
            said(Kind::Fired, |one| one.room = Some("library".into())),
            "Library: CO2 1,650 ppm since 10:10"
        );
        assert_eq!(said(Kind::Fired, |one| one.room = None), "Climate 101: CO2 1,650 ppm since 10:10");
        assert_eq!(
            said(Kind::Fired, |one| one.since -= 86_400_000_000),
            "Room 101: CO2 1,650 ppm since Sun 1 Mar 10:10"
        );
        assert_eq!(
            said(Kind::Fired, |one| one.form = Some("silent".into())),
            "Room 101: Climate 101 has sent no CO2 since 10:10"
        );
        assert_eq!(
            said(Kind::Fired, |one| one.room = Some("a\r\nBcc: x".into())),
            "A  Bcc: x: CO2 1,650 ppm since 10:10"
        );
    }

    #[test]
    fn only_a_condition_that_has_ended_is_an_all_clear() {
        for reason in ["stale", "offline", "removed", "rule"] {
            let text = said(Kind::Cleared, |one| one.reason = Some(reason.into()));
            assert!(
                text.starts_with("Alarm ended. Room 101: ")
                    && text.contains("no longer")
                    && !text.contains("ppm"),
                "{text}"
            );
        }
    }

    #[test]
    fn a_truth_is_said_as_people_do_and_a_code_has_no_comma() {
        let of = |term: &str, value: Value| {
            values(&Summary {
                values: vec![Quoted { term: term.into(), value, unit: None }],
                ..Summary::default()
            })
        };
        assert_eq!(
            [of("leak", json!(true)), of("leak", json!(false)), of("error_code", json!(12345))],
            ["leak", "no leak", "error code 12345"]
        );
    }

    #[test]
    fn numbers_are_rounded_and_grouped() {
        let all = [
            (-1234567.89, "-1,234,567.9"),
            (100.0, "100"),
            (99.999, "100"),
            (21.456, "21.46"),
            (0.0123, "0.0123"),
            (-0.0, "0"),
            (1e20, "1.00e20"),
        ];
        all.into_iter().for_each(|(value, expected)| assert_eq!(number(value), expected));
    }
}
