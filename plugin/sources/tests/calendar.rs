//! Holiday calendars, in the forms that programs export.

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use tildemq_sources::calendar::events;

fn berlin() -> TimeZone {
    TimeZone::get("Europe/Berlin").unwrap()
}

/// A space separates lines and `|` events. The first event's own lines start at line 4.
fn calendar(events: &str) -> String {
    let event = |lines: &str| {
        format!("BEGIN:VEVENT\nSUMMARY:Closed\n{}\nEND:VEVENT\n", lines.trim().replace(' ', "\n"))
    };
    format!("BEGIN:VCALENDAR\n{}END:VCALENDAR\n", events.split('|').map(event).collect::<String>())
}

/// Midnight is left out, and so is the end of a single day.
fn read(text: &str) -> String {
    let show = |time: DateTime| {
        time.strftime(if time.time() == Time::MIN { "%Y%m%d" } else { "%Y%m%dT%H%M" }).to_string()
    };
    let show = |(start, end): (DateTime, DateTime)| match start.duration_until(end).as_secs() {
        86_400 if start.time() == Time::MIN => show(start),
        _ => format!("{}/{}", show(start), show(end)),
    };
    let found = events(text, &berlin()).unwrap_or_else(|error| panic!("{error:#}\n{text}"));
    found.into_iter().map(show).collect::<Vec<_>>().join(" ")
}

fn error(text: &str) -> String {
    format!("{:#}", events(text, &berlin()).map(|found| found.len()).unwrap_err())
}

const EVENTS: &[(&str, &str)] = &[
    ("DTSTART;VALUE=DATE:20261224 DTEND;VALUE=DATE:20270107", "20261224/20270107"),
    ("DTSTART:20261225 DTEND:20261225 RRULE:", "20261225"),
    ("DTSTART:20261226 | DTSTART:20261225 | DTSTART:20261227 STATUS:CANCELLED", "20261225 20261226"),
    ("DTSTART:20261224 DURATION:P2W", "20261224/20270107"),
    ("DTSTART:20261224 DTEND:20261226 DURATION:PT0S", "20261224/20261226"),
    ("DTSTART;TZID=Asia/Tokyo:20261224 DTEND:99991231", "20261224/99991231"),
    ("DTSTART:20261224T120000", "20261224T1200/20261224T1200"),
    ("DTSTART:20260701T100000Z DURATION:PT1H30M", "20260701T1200/20260701T1330"),
    ("DTSTART;TZID=America/New_York:20260701T060000 DTEND:20260701T120000Z", "20260701T1200/20260701T1400"),
    ("DTSTART;X=\"a:b;c\";TZID=\"Europe/London\":20260701T060000", "20260701T0700/20260701T0700"),
    ("DTSTART;TZID=Romance:20260701T060000 DTEND:20260702", "20260701T0600/20260702"),
    // The clocks change on 29 March and 25 October.
    ("DTSTART:20260328T120000 DURATION:P1D", "20260328T1200/20260329T1200"),
    ("DTSTART:20260328T120000 DURATION:PT24H", "20260328T1200/20260329T1300"),
    ("DTSTART:20260329T023000", "20260329T0330/20260329T0330"),
    ("DTSTART:20261025T004500Z DURATION:PT30M", "20261025T0245/20261025T0245"),
    ("DTSTART:20260328T000000 DTEND:20260329T000000 RRULE:FREQ=DAILY;COUNT=2", "20260328 20260329"),
    (
        "DTSTART:20260328T110000Z RRULE:FREQ=DAILY;COUNT=2",
        "20260328T1200/20260328T1200 20260329T1300/20260329T1300",
    ),
    ("DTSTART:20260101 RDATE:20260501,20260101 RDATE:20261003 EXDATE:20260501", "20260101 20261003"),
    (
        "DTSTART:20260101T080000 RDATE;VALUE=PERIOD:20260101T070000Z/PT1H,20260102T080000/20260102T100000",
        "20260101T0800/20260101T0900 20260102T0800/20260102T1000",
    ),
    ("DTSTART:20260101 RRULE:FREQ=DAILY;COUNT=4 EXDATE:20260101,20260102T230000Z", "20260102 20260104"),
    (
        "DTSTART:20260101T080000 RRULE:FREQ=DAILY;UNTIL=20260104T070000Z EXDATE:20260101T070000Z,20260102 \
         EXDATE;TZID=Europe/London:20260103T070000,20260104T080000",
        "20260104T0800/20260104T0800",
    ),
    (
        "UID:a RECURRENCE-ID;TZID=Romance:20260102T000000 DTSTART:20260110 RRULE:FREQ=DAILY \
         | UID:a DTSTART:20260101 RRULE:FREQ=DAILY;COUNT=4 | UID:a RECURRENCE-ID:20260103 STATUS:CANCELLED \
         | UID:b RECURRENCE-ID:20260104 DTSTART:20260111",
        "20260101 20260104 20260110 20260111",
    ),
    ("UID:a SEQUENCE:2 DTSTART:20260102 | UID:a SEQUENCE:1 DTSTART:20260101", "20260102"),
    ("UID:a DTSTART:20260101 | UID:a SEQUENCE:1 STATUS:CANCELLED", ""),
    ("UID:a DTSTART:20260101 | UID:a DTSTART:20260102", "20260101 20260102"),
    ("DTSTART:20260101 | SEQUENCE:1 DTSTART:20260102", "20260101 20260102"),
];

/// A rule and its days, of which the first is the start.
const RULES: &[(&str, &str)] = &[
    ("YEARLY", "20971225 20981225 20991225"),
    ("YEARLY;UNTIL=99991231", "20991231"),
    ("YEARLY;COUNT=2", "20240229 20280229"),
    ("YEARLY;INTERVAL=2;COUNT=3;BYMONTH=1,3", "20260310 20280110 20280310"),
    ("YEARLY;COUNT=3;BYMONTH=11;BYDAY=4TH", "20261126 20271125 20281123"),
    ("YEARLY;COUNT=3;BYMONTH=5;BYDAY=-1MO", "20260525 20270531 20280529"),
    ("YEARLY;COUNT=3;BYDAY=20MO", "19970519 19980518 19990517"),
    ("YEARLY;COUNT=2;BYDAY=MO;BYMONTH=9;BYSETPOS=1", "20260907 20270906"),
    ("YEARLY;COUNT=3;INTERVAL=4;BYMONTH=11;BYDAY=TU;BYMONTHDAY=2,3,4,5,6,7,8", "19961105 20001107 20041102"),
    ("YEARLY;BYMONTH=2;BYMONTHDAY=30", "20260101"),
    ("YEARLY;INTERVAL=4294967295", "20260101"),
    ("MONTHLY;COUNT=3", "20260131 20260331 20260531"),
    ("MONTHLY;COUNT=4;BYMONTHDAY=1,-1", "20260131 20260201 20260228 20260301"),
    ("MONTHLY;COUNT=3;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1", "20260130 20260227 20260331"),
    ("MONTHLY;INTERVAL=2;COUNT=4;BYDAY=+1SU,-1SU", "19970907 19970928 19971102 19971130"),
    ("WEEKLY;UNTIL=20260115", "20260101 20260108 20260115"),
    ("WEEKLY;INTERVAL=2;COUNT=4;BYDAY=TU,SU;WKST=MO", "19970805 19970810 19970819 19970824"),
    ("WEEKLY;INTERVAL=2;COUNT=4;BYDAY=TU,SU;WKST=SU", "19970805 19970817 19970819 19970831"),
    ("WEEKLY;COUNT=2;BYDAY=MO", "20260101 20260105"),
    ("DAILY;INTERVAL=10;COUNT=3;BYHOUR=9;", "20260101 20260111 20260121"),
    ("DAILY;COUNT=3;BYMONTH=1", "20260130 20260131 20270101"),
    ("DAILY;UNTIL=20260101T230000Z", "20260101 20260102"),
    ("DAILY;UNTIL=20260102T235959Z", "20260101 20260102"),
];

fn cases() -> Vec<(String, &'static str)> {
    let rule = |&(rule, days): &(_, &'static str)| {
        (calendar(&format!("DTSTART:{} RRULE:FREQ={rule}", &days[..8])), days)
    };
    EVENTS.iter().map(|&(lines, times)| (calendar(lines), times)).chain(RULES.iter().map(rule)).collect()
}

#[test]
fn events_and_rules_however_the_file_was_saved() {
    for (text, expected) in cases() {
        let folded: String =
            text.chars().map(|c| if c == '\n' { "\r\n".into() } else { format!("{c}\r\n\t") }).collect();
        let marked = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
        for text in [text.to_lowercase(), text.replace('\n', "\r"), folded, marked, text] {
            assert_eq!(read(&text), expected, "{text}");
        }
    }
}

#[test]
fn only_events_count() {
    let text = "BEGIN:VCALENDAR\nBEGIN:VTIMEZONE\nTZID:W. Europe Standard Time\nBEGIN:STANDARD\n\
        DTSTART:16011028T030000\nRRULE:FREQ=YEARLY;BYDAY=-1SU;BYMONTH=10\nEND:STANDARD\nEND:VTIMEZONE\n\
        BEGIN:VTODO\nDTSTART:20260101\nEND:VTODO\nBEGIN:VEVENT\nBEGIN:VALARM\nDURATION:PT5M\nEND:VALARM\n\
        DTSTART;TZID=\"W. Europe Standard Time\":20261224T120000\nEND:VEVENT\nEND:VCALENDAR\n";
    assert_eq!(read(text), "20261224T1200/20261224T1200");
    assert_eq!(
        read(&format!("{text}\u{feff}{}", calendar("DTSTART:20260501"))),
        format!("20260501 {}", read(text))
    );
    assert_eq!(read("BEGIN:VCALENDAR\nEND:VCALENDAR"), "");
}

#[test]
fn an_error_names_the_line_and_the_event() {
    for (line, expected) in [
        ("RRULE:FREQ=HOURLY", "RRULE: \"FREQ=HOURLY\" is not supported"),
        ("RRULE:FREQ=YEARLY;BYWEEKNO=20", "BYWEEKNO=20"),
        ("RRULE:FREQ=YEARLY;BYYEARDAY=100", "BYYEARDAY=100"),
        ("RRULE:FREQ=DAILY;BYHOUR=9", "BYHOUR=9"),
        ("RRULE:RSCALE=HEBREW;FREQ=YEARLY", "RSCALE=HEBREW"),
        ("RRULE:FREQ=DAILY;INTERVAL=0", "INTERVAL=0"),
        ("RRULE:FREQ=YEARLY;BYMONTH=-1", "BYMONTH=-1"),
        ("RRULE:FREQ=YEARLY;BYDAY=1€", "BYDAY=1€"),
        ("RRULE:FREQ=WEEKLY;BYDAY=2MO", "a number in BYDAY"),
        ("RRULE:FREQ=DAILY;COUNT=1;COUNT=2", "COUNT is given twice"),
        ("RRULE:COUNT=2", "FREQ is missing"),
        ("EXRULE:FREQ=DAILY", "EXRULE: it is not supported"),
        ("RECURRENCE-ID;RANGE=THISANDFUTURE:20260101", "RANGE is not supported"),
        ("DTSTART:20260102", "given twice"),
        ("DTEND:20251231", "ends before it starts"),
        ("DTEND:20260230", "not a date"),
        ("EXDATE:2026-01-02", "not a date"),
        ("DURATION:-P1D", "not a duration"),
        ("DURATION:P1M", "not a duration"),
        ("DURATION:PT", "not a duration"),
        ("DTEND=20260102", "a colon"),
    ] {
        let error = error(&calendar(&format!("DTSTART:20260101T080000 {line}")));
        assert!(error.starts_with("line 5, event \"Closed\"") && error.contains(expected), "{line}: {error}");
    }
}

#[test]
fn what_is_no_calendar_or_too_large_is_refused() {
    let whole = calendar("DTSTART:20260101");
    let many = |lines: &str, count| calendar(&vec![lines; count].join("|"));
    for (text, expected) in [
        (" \n".into(), "it is empty"),
        ("<!doctype html>".into(), "line 1: it is not an iCalendar file"),
        ("BEGIN:VCARD\nEND:VCARD".into(), "not an iCalendar file"),
        (whole.replace("END:VCALENDAR", ""), "cut short"),
        (whole.replace("END:VEVENT", ""), "the END of \"VEVENT\" is missing"),
        (calendar("BEGIN:VEVENT"), "an END is missing"),
        (calendar("UID:a"), "line 2, event \"Closed\": it has no DTSTART"),
        (calendar("CALSCALE:JULIAN"), "must be GREGORIAN"),
        (calendar("DTSTART:20260101 DURATION:P4294967295W"), "beyond the year 9999"),
        (calendar(&"BEGIN:VALARM ".repeat(20)), "limit of 16 deep"),
        (" ".repeat(33 << 20), "limit of 32 MiB"),
        (many("DTSTART:20260101 RRULE:FREQ=DAILY", 4), "limit of 100000 occurrences"),
        (many("DTSTART:00010101 RRULE:FREQ=YEARLY;BYDAY=1MO;BYMONTHDAY=20", 7), "limit of 5000000 days"),
    ] {
        let error = error(&text);
        assert!(error.contains(expected), "{expected}: {error}");
    }
}

#[test]
fn a_damaged_file_is_refused_or_read_in_order() {
    let (mut random, cases, zone) = (fastrand::Rng::with_seed(5545), cases(), berlin());
    let pieces =
        ["", "0", "1", "9", "9999", "0000", "-", ",", ";", ":", "\"", "/", "T", "Z", "é", "\n", "\n "];
    let mut accepted = 0;
    for _ in 0..3000 {
        let mut text = cases[random.usize(..cases.len())].0.clone();
        for _ in 0..random.usize(1..3) {
            let (at, piece) = (random.usize(..text.len()), pieces[random.usize(..pieces.len())]);
            let end = text.floor_char_boundary(at + if random.bool() { piece.len().max(1) } else { 0 });
            text.replace_range(text.floor_char_boundary(at)..end, piece);
        }
        if let Ok(found) = events(&text, &zone) {
            assert!(found.is_sorted() && found.iter().all(|(start, end)| start <= end), "{text}");
            accepted += 1;
        }
    }
    assert!(accepted > 100, "{accepted}");
}
