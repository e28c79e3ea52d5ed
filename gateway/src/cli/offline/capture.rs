//! A capture: one message on each line, as JSON, such as `mosquitto_sub -F %j` prints.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, bail};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::Value;
use serde_json::value::RawValue;
use tildemq_plugin::{Engine, Event};

use super::lines::Lines;
use crate::input::Input;

/// More faults than this mean that the file is not a capture, and would only bury the first.
const MAX_REPORTED: usize = 10;

pub struct Captured {
    pub line: usize,
    pub topic: String,
    payload: Vec<u8>,
    tags: Vec<String>,
    client: String,
    retain: bool,
    pub arrival: SystemTime,
}

impl Captured {
    pub fn publish<'a>(&'a self, engine: &'a mut Engine) -> Event<'a> {
        self.input().publish_recorded(engine)
    }

    pub fn input(&self) -> Input<'_> {
        let Captured { topic, payload, tags, client, .. } = self;
        let (retain, arrival) = (self.retain, self.arrival);
        Input {
            topic,
            payload,
            themes: tags,
            client,
            retain,
            arrival,
            original_topic: None,
            has_source_apart: false,
        }
    }
}

/// Calls `each` for every message. A bad line is skipped, and makes the result an error at the end.
pub fn replay<W: Write>(
    path: Option<&Path>,
    out: &mut W,
    mut each: impl FnMut(&Captured, &mut W) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut lines = Lines::open(path)?;
    let (mut clock, mut faults, start) = (None, 0, SystemTime::now());
    while let Some(line) = lines.next()? {
        match parse(&line, lines.number, &mut clock, start) {
            Ok(captured) => each(&captured, out)?,
            Err(error) => {
                faults += 1;
                if faults <= MAX_REPORTED {
                    eprintln!("{}, line {}: {error:#}", lines.name, lines.number);
                }
            }
        }
        // Live traffic may be piped in.
        if lines.may_wait() {
            out.flush()?;
        }
    }
    out.flush()?;
    match faults {
        0 => Ok(()),
        _ => bail!("{faults} of the lines of {} could not be read", lines.name),
    }
}

fn parse(
    line: &str,
    number: usize,
    clock: &mut Option<SystemTime>,
    start: SystemTime,
) -> anyhow::Result<Captured> {
    let keys: BTreeMap<String, &RawValue> = serde_json::from_str(line.trim_end_matches(',')).map_err(|error| {
        anyhow!("not a JSON object at column {}; a capture has one on each line, as `mosquitto_sub -F %j` prints them", error.column())
    })?;
    let raw = |key: &str| {
        keys.iter().find(|(name, _)| name.trim().eq_ignore_ascii_case(key)).map(|(_, value)| value.get())
    };
    let value = |key: &str| {
        raw(key).map_or(Ok(Value::Null), serde_json::from_str).with_context(|| format!("cannot read `{key}`"))
    };
    let Value::String(topic) = value("topic")? else { bail!("`topic` is missing, or is not a string") };
    let payload = match (value("payload_hex")?, raw("payload")) {
        (Value::String(digits), _) => {
            hex::decode(digits.replace(' ', "")).context("`payload_hex` is not hexadecimal")?
        }
        (Value::Null, Some("null")) => Vec::new(),
        (Value::Null, Some(text)) if text.starts_with('"') => {
            serde_json::from_str::<String>(text).context("cannot read `payload`")?.into()
        }
        // `mosquitto_sub -F %J` prints a JSON payload as it is.
        (Value::Null, Some(json)) => json.into(),
        (Value::Null, None) => bail!("there is neither `payload` nor `payload_hex`"),
        _ => bail!("`payload_hex` is not a string"),
    };
    let properties = value("properties")?;
    let user_properties = &properties["user-properties"];
    let themes = user_properties
        .as_array()
        .map_or(std::slice::from_ref(user_properties), Vec::as_slice)
        .iter()
        .map(|property| &property["theme"]);
    let tags = value("tags")?;
    let tags = tags
        .as_array()
        .map_or(std::slice::from_ref(&tags), Vec::as_slice)
        .iter()
        .chain(themes)
        .filter(|tag| !tag.is_null());
    let tags = tags
        .map(|tag| tag.as_str().map(String::from).context("`tags` is not a list of strings"))
        .collect::<anyhow::Result<_>>()?;
    *clock = arrival(&value("tst")?)?.or(*clock);
    let retain = [Value::Bool(true), 1.into()].contains(&value("retain")?);
    // Lines without times come a millisecond apart, however fast they are read.
    let arrival = clock.unwrap_or(start + Duration::from_millis(number as u64));
    let client = value("client_id")?.as_str().unwrap_or_default().into();
    Ok(Captured { line: number, topic, payload, tags, client, retain, arrival })
}

fn arrival(tst: &Value) -> anyhow::Result<Option<SystemTime>> {
    let from_seconds = |seconds: f64| {
        SystemTime::UNIX_EPOCH
            .checked_add(Duration::from_micros((seconds * 1e6).round() as u64))
            .filter(|_| (0.0..1e11).contains(&seconds))
    };
    let time = match tst {
        Value::Null => return Ok(None),
        Value::Number(seconds) => seconds.as_f64().and_then(from_seconds),
        Value::String(text) => {
            // Mosquitto writes local time with both a `Z` and its offset.
            let text = text.trim().replace("Z+", "+").replace("Z-", "-");
            let local =
                || TimeZone::system().to_timestamp(text.parse().ok().filter(|_| text.contains(':'))?).ok();
            text.parse::<Timestamp>()
                .ok()
                .or_else(local)
                .and_then(|time| time.try_into().ok())
                .or_else(|| from_seconds(text.parse().ok()?))
        }
        _ => None,
    };
    time.map(Some).with_context(|| {
        format!("`tst` is {tst}, which is neither a time such as 2026-03-02T09:00:00Z nor seconds since 1970")
    })
}
