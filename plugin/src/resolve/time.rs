//! When a message says that it was measured.

use std::cmp::Reverse;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::fields::Field;
use super::outline::{self, Class, Outline};
use crate::decode::{Amount, Document, NodeId, Role, amount};
use crate::lexicon::Grammar;
use crate::number::Number;

/// 2010-01-01. Clocks that were never set start in 1970, 1980, 2000 or 2001.
const EARLIEST_SECOND: i64 = 1_262_304_000;
/// A device's clock that is further ahead than any wrong time zone could put it is not believed.
const MAX_AHEAD: SignedDuration = SignedDuration::from_hours(26);
/// SenML times below 2^28 are seconds from now.
const SENML_RELATIVE: f64 = 268_435_456.0;

static UTC: TimeZone = TimeZone::UTC;

/// Where a shape has its time.
#[derive(PartialEq)]
pub enum Clock {
    /// The fields to try, in order, and whether the key says that it is UTC.
    Fields(Vec<(NodeId, bool)>),
    /// The time of one of the samples that a message lists.
    Sample(NodeId),
    /// Each record's base time and time.
    Senml(Vec<[Option<NodeId>; 2]>),
}

impl Clock {
    pub fn find(fields: &[Field<'_>], outline: &Outline<'_>, grammar: &Grammar) -> Clock {
        let member =
            |record: NodeId, key: &str| outline.children(record).find(|&node| outline.key(node) == key);
        let is_record = |record: NodeId| ["v", "vb", "vs"].iter().any(|key| member(record, key).is_some());
        if !outline.is_empty()
            && matches!(outline.class(0), Class::Array)
            && outline.children(0).any(is_record)
        {
            let records = outline.children(0).scan(None, |base, record| {
                *base = member(record, "bt").or(*base);
                Some([*base, member(record, "t")])
            });
            return Clock::Senml(records.collect());
        }
        // A sample's own time comes before its envelope's.
        let marked = (0..outline.len()).filter(|node| outline.placing(*node).role == Role::Time);
        if let Some(node) = marked.min_by_key(|node| (outline.placing(*node).is_shared, Reverse(*node))) {
            return Clock::Sample(node);
        }
        let rank = |field: &Field<'_>| {
            // A LoRaWAN sensor's own time comes before that at which its network heard it.
            let is_decoded = matches!(field.keys[..], ["object", key] | [.., "decoded_payload" | "normalized_payload", key] if key != "t");
            let depth = if is_decoded { 0 } else { field.keys.len() };
            Some((depth, grammar.keys.time.rank(outline.key(field.node))?, field.node))
        };
        let mut ranked: Vec<_> = fields.iter().filter_map(rank).collect();
        tiny_sort::stable::sort(&mut ranked);
        let is_utc = |node: NodeId| outline.key(node).to_ascii_lowercase().contains("utc");
        Clock::Fields(ranked.into_iter().take(3).map(|(_, _, node)| (node, is_utc(node))).collect())
    }

    pub fn stated(&self, document: &Document, arrival: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let is_believable = |time: &Timestamp| {
            time.as_second() >= EARLIEST_SECOND && time.duration_since(arrival) <= MAX_AHEAD
        };
        match self {
            Clock::Fields(nodes) => nodes.iter().find_map(|&(node, is_utc)| {
                parse(document, node, if is_utc { &UTC } else { zone }).filter(is_believable)
            }),
            Clock::Sample(node) if document.is_named_by_step(*node) => {
                let step = document.step(*node);
                Number::parse(step).map_or_else(|| parse_text(step, zone), parse_epoch).filter(is_believable)
            }
            Clock::Sample(node) => parse(document, *node, zone).filter(is_believable),
            Clock::Senml(records) => {
                let seconds = |record: &[Option<NodeId>; 2]| {
                    record
                        .iter()
                        .filter_map(|&node| outline::number(document, node?))
                        .map(|n| n.as_f64())
                        .sum::<f64>()
                };
                let time = |seconds: f64| match seconds < SENML_RELATIVE {
                    true => arrival.checked_add(SignedDuration::try_from_secs_f64(seconds).ok()?).ok(),
                    false => Timestamp::from_microsecond((seconds * 1e6).round() as i64).ok(),
                };
                records.iter().map(seconds).filter_map(time).filter(is_believable).max()
            }
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Clock::Fields(nodes) => size_of_val(nodes.as_slice()),
            Clock::Sample(_) => 0,
            Clock::Senml(records) => size_of_val(records.as_slice()),
        }
    }
}

fn parse(document: &Document, node: NodeId, zone: &TimeZone) -> Option<Timestamp> {
    if let Some(text) =
        document.text(node).filter(|text| !matches!(amount(text), Some(Amount::Number { unit: "", .. })))
    {
        return parse_text(text, zone);
    }
    parse_epoch(outline::number(document, node)?)
}

fn parse_text(text: &str, zone: &TimeZone) -> Option<Timestamp> {
    // A date without a time of day would put every reading at midnight.
    let text = Some(text.trim()).filter(|text| text.contains(':'))?;
    let (text, zone) = text.strip_suffix(" UTC").map_or((text, zone), |text| (text, &UTC));
    text.parse().ok().or_else(|| zone.to_timestamp(text.parse::<DateTime>().ok()?).ok())
}

fn parse_epoch(epoch: Number) -> Option<Timestamp> {
    // Present times in s, ms, µs and ns lie a factor of a thousand apart.
    let nanoseconds_each: i128 = match epoch.as_f64() {
        ..1e11 => 1_000_000_000,
        ..1e14 => 1_000_000,
        ..1e17 => 1_000,
        _ => 1,
    };
    let nanoseconds = match epoch.whole() {
        Some(whole) => whole.checked_mul(nanoseconds_each)?,
        None => ((epoch.as_f64() * nanoseconds_each as f64 / 1e3).round() as i128).checked_mul(1000)?,
    };
    Timestamp::from_nanosecond(i64::try_from(nanoseconds).ok()?.into()).ok()
}
