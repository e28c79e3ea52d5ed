//! Times as people type them.

use std::time::{Duration, SystemTime};

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};

/// A time without a zone is this machine's.
pub fn parse(text: &str) -> Result<SystemTime, &'static str> {
    let ago = || {
        ZonedDateTime::now()
            .checked_sub(text.trim_end_matches(" ago").parse::<Span>().ok()?.abs())
            .ok()
            .map(|then| then.timestamp())
    };
    let local = || TimeZone::system().to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let time =
        text.parse::<Timestamp>().ok().or_else(local).or_else(ago).or((text == "now").then(Timestamp::now));
    let since_epoch = |time: Timestamp| Duration::try_from(time.as_duration()).unwrap_or_default();
    time.map(|time| SystemTime::UNIX_EPOCH + since_epoch(time))
        .ok_or("expected how long ago, as in 2h or 7d, or a time, as in 2026-03-02T09:00")
}
