//! What a bridge sends to a central gateway: readings, perhaps fewer than came, and word that its site is up. It is
//! not public.
#![allow(missing_docs, reason = "it is hidden from the docs")]

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;
use serde_json::Value;

use crate::cache::Cache;
use crate::engine::{Engine, Event};
use crate::matcher::QueryId;
use crate::query::{Format, Micros, SECOND};
use crate::render::readings::{Compressor, Sample, Snapshot, encode};
use crate::resolve::{DeviceDescription, PointDescription};

/// Below the bridge's prefix.
pub const STATUS_TOPIC: &str = "tildemq/status";
/// An unchanged value is sent again after this, which is well before it would go stale at the centre.
const HEARTBEAT: Micros = 1200 * SECOND;
/// Summaries leave so much before each boundary of the clock, so that the centre has them for its report.
const LEAD: Micros = 5 * SECOND;
/// About what a sample and each of its values take, and a point's description.
const SAMPLE_BYTES: usize = 96;
const VALUE_BYTES: usize = 48;
const POINT_BYTES: usize = 512;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Reduction {
    pub only_changes: bool,
    pub interval_seconds: Option<u32>,
    pub compress: bool,
}

/// A topic, and a payload for it.
pub type Outgoing = (String, Vec<u8>);

pub struct Uplink {
    reduction: Reduction,
    compressor: Option<Compressor>,
    /// By a hash of its device and its name, each point's value as it was last sent.
    sent: Cache<u64, Sent>,
    /// By topic and device, and there in the order of their last samples.
    held: BTreeMap<(String, String), Vec<Summary>>,
    held_bytes: usize,
    most_held_bytes: usize,
    slot: Option<Micros>,
}

#[derive(Clone, Copy)]
struct Sent {
    digest: u64,
    number: Option<f64>,
    time: Micros,
}

/// The samples of one kind of part, in one interval, that hold each point's least and greatest value, and the last.
struct Summary {
    last: Snapshot,
    earlier: Vec<Sample>,
}

impl Uplink {
    pub fn new(reduction: Reduction, bytes: usize) -> Uplink {
        Uplink {
            reduction,
            compressor: reduction.compress.then(Compressor::default),
            sent: Cache::new(bytes / 4),
            held: BTreeMap::new(),
            held_bytes: 0,
            most_held_bytes: bytes / 4 * 3,
            slot: None,
        }
    }

    /// What to send now for a message that has matched a query with `format=readings`.
    pub fn offer(&mut self, event: &Event<'_>, query: QueryId) -> Vec<Outgoing> {
        let (topic, now) = (event.message.topic, event.message.arrival_micros());
        let (mut outgoing, mut urgent) = (self.advance(now), Vec::new());
        let Reduction { only_changes, interval_seconds, .. } = self.reduction;
        for mut snapshot in event.snapshots(query) {
            if only_changes || interval_seconds.is_some() {
                drop_codes(&mut snapshot);
            }
            if snapshot.online == Some(false) {
                outgoing.extend(self.start_afresh(now));
            }
            if interval_seconds.is_some() && snapshot.online.is_none() {
                let is_due = self.held_bytes >= self.most_held_bytes || self.changes_state(&snapshot);
                let key = (topic.to_owned(), snapshot.device.id.clone());
                self.hold(key.clone(), snapshot);
                if let Some(summaries) = is_due.then(|| self.held.remove(&key)).flatten() {
                    self.held_bytes -= summaries.iter().map(Summary::bytes).sum::<usize>();
                    urgent.extend(self.summarise(summaries, now));
                }
            } else if snapshot.online.is_some() || self.note_if_news(&snapshot, now) {
                urgent.push(snapshot);
            }
        }
        outgoing.extend(self.encode(topic, &urgent));
        outgoing
    }

    /// The summaries that are due at a time of the wall clock, in microseconds since 1970.
    pub fn advance(&mut self, now: Micros) -> Vec<Outgoing> {
        let Some(interval) = self.reduction.interval_seconds.map(|seconds| Micros::from(seconds) * SECOND)
        else {
            return Vec::new();
        };
        let slot = (now + LEAD.min(interval / 2)) / interval;
        if self.slot.replace(slot) == Some(slot) { Vec::new() } else { self.release(now) }
    }

    /// All that is held, before the centre is told to drop something. Each next sample is news, whatever its value.
    pub fn start_afresh(&mut self, now: Micros) -> Vec<Outgoing> {
        let outgoing = self.release(now);
        self.sent.clear();
        outgoing
    }

    /// All that is held.
    pub fn release(&mut self, now: Micros) -> Vec<Outgoing> {
        let mut by_topic = BTreeMap::<String, Vec<Summary>>::new();
        for ((topic, _), summaries) in std::mem::take(&mut self.held) {
            by_topic.entry(topic).or_default().extend(summaries);
        }
        self.held_bytes = 0;
        // A point may come on several topics, and its newest sample must arrive last.
        let mut all = Vec::from_iter(by_topic);
        let newest = |summaries: &[Summary]| {
            summaries.iter().map(|one| one.last.sample.received.or(one.last.sample.time)).max()
        };
        tiny_sort::stable::sort_by_key(&mut all, |(_, summaries)| newest(summaries));
        let encode = |(topic, summaries): (String, _)| {
            let snapshots = self.summarise(summaries, now);
            self.encode(&topic, &snapshots)
        };
        all.into_iter().flat_map(encode).collect()
    }

    fn hold(&mut self, key: (String, String), snapshot: Snapshot) {
        let summaries = self.held.entry(key).or_default();
        let mut earlier = Vec::new();
        if let Some(at) = summaries.iter().position(|summary| summary.last.is_like(&snapshot)) {
            let summary = summaries.remove(at);
            self.held_bytes -= summary.bytes();
            earlier = summary.earlier;
            earlier.push(summary.last.sample);
        }
        let mut summary = Summary { last: snapshot, earlier };
        summary.keep_extremes(|_| None);
        self.held_bytes += summary.bytes();
        summaries.push(summary);
    }

    fn summarise(&mut self, summaries: Vec<Summary>, now: Micros) -> Vec<Snapshot> {
        let mut snapshots = Vec::new();
        for mut summary in summaries {
            let device = summary.last.device.clone();
            summary.keep_extremes(|point| self.sent.get(&key(&device, point))?.number);
            let Summary { last, earlier } = summary;
            if self.note_if_news(&last, now) || !earlier.is_empty() {
                snapshots.extend(earlier.into_iter().map(|sample| Snapshot { sample, ..last.clone() }));
                snapshots.push(last);
            }
        }
        snapshots
    }

    /// Whether a truth or a word differs from what was last sent, as that of a leak or a mode may. It does not wait.
    fn changes_state(&self, snapshot: &Snapshot) -> bool {
        let mut states = significant(snapshot).filter(|(_, value)| !value.is_number() && !value.is_null());
        has_event(snapshot)
            || states.any(|(key, value)| self.sent.get(&key).is_none_or(|sent| sent.digest != digest(value)))
    }

    /// Whether a snapshot is to be sent.
    fn note_if_news(&mut self, snapshot: &Snapshot, now: Micros) -> bool {
        let Reduction { only_changes, interval_seconds, .. } = self.reduction;
        if !only_changes && interval_seconds.is_none() {
            return true;
        }
        let is_known = |(key, value): &(u64, &Value)| {
            self.sent.get(key).is_some_and(|sent| {
                sent.digest == digest(value) && (0..HEARTBEAT).contains(&(now - sent.time))
            })
        };
        // It stands for the device, for one that has no significant point.
        let whole = (FixedState::default().hash_one(&snapshot.device.id), &Value::Null);
        let all: Vec<_> = significant(snapshot).chain([whole]).collect();
        let is_news = !only_changes || has_event(snapshot) || !all.iter().all(is_known);
        for (key, value) in all.into_iter().filter(|_| is_news) {
            self.sent.insert(key, Sent { digest: digest(value), number: value.as_f64(), time: now }, 0);
        }
        is_news
    }

    fn encode(&mut self, topic: &str, snapshots: &[Snapshot]) -> Vec<Outgoing> {
        let finish = |payload| match &mut self.compressor {
            Some(compressor) => (topic.to_owned(), compressor.compress(payload)),
            None => (topic.to_owned(), payload),
        };
        encode(topic, snapshots).into_iter().map(finish).collect()
    }
}

impl Summary {
    /// Keeps each point's earlier values only where they lie beyond the last one and the one `sent` before, so a meter
    /// or a steady drift costs nothing.
    fn keep_extremes(&mut self, sent: impl Fn(&PointDescription) -> Option<f64>) {
        let Summary { last, earlier } = self;
        let mut is_needed = vec![false; earlier.len()];
        // Words stay, since they may say which devices a query is about.
        let is_thinned = |(at, point): &(usize, &PointDescription)| {
            !point.is_place && (point.quantity.is_some() || last.sample.values[*at].is_number())
        };
        for (at, point) in last.points.iter().enumerate().filter(is_thinned) {
            let number = |sample: &Sample| {
                sample.values[at].as_f64().filter(|_| is_significant(point, &sample.values[at]))
            };
            let known = [number(&last.sample), sent(point)];
            let extremes = [1.0, -1.0].map(|sign| {
                let all =
                    earlier.iter().enumerate().filter_map(|(index, one)| Some((index, sign * number(one)?)));
                let beyond =
                    all.filter(|(_, value)| known.iter().flatten().all(|known| *value > sign * known));
                beyond.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(index, _)| index)
            });
            for (index, sample) in earlier.iter_mut().enumerate() {
                match extremes.contains(&Some(index)) {
                    true => is_needed[index] = true,
                    false => sample.values[at] = Value::Null,
                }
            }
        }
        let mut is_needed = is_needed.into_iter();
        earlier.retain(|_| is_needed.next() == Some(true));
    }

    fn bytes(&self) -> usize {
        let sample = |sample: &Sample| {
            SAMPLE_BYTES
                + sample
                    .values
                    .iter()
                    .map(|value| VALUE_BYTES + value.as_str().map_or(0, str::len))
                    .sum::<usize>()
        };
        (self.last.points.len() + 2) * POINT_BYTES
            + self.earlier.iter().chain([&self.last.sample]).map(sample).sum::<usize>()
    }
}

/// Leaves out the texts that are times, addresses and ids, which neither compress nor say anything of a building.
fn drop_codes(Snapshot { points, sample, .. }: &mut Snapshot) {
    let is_kept = |(point, value): &(&PointDescription, &Value)| {
        point.is_place
            || value.as_str().is_none_or(|text| text.bytes().filter(u8::is_ascii_digit).nth(3).is_none())
    };
    let all = || points.iter().zip(&sample.values);
    if !all().all(|one| is_kept(&one)) {
        let kept: (Vec<_>, _) =
            all().filter(is_kept).map(|(point, value)| (point.clone(), value.clone())).unzip();
        (*points, sample.values) = (kept.0.into(), kept.1);
    }
}

/// Whether a change of it is news. That of a radio's signal, an uptime or a message's number is not.
fn is_significant(point: &PointDescription, value: &Value) -> bool {
    match (&point.quantity, value) {
        _ if point.shared => false,
        (Some(quantity), _) => !quantity.starts_with("signal"),
        (None, other) => other.is_string() || other.is_boolean(),
    }
}

fn has_event(Snapshot { points, sample, .. }: &Snapshot) -> bool {
    points.iter().zip(&sample.values).any(|(point, value)| point.is_event && !value.is_null() && value != "")
}

fn significant(Snapshot { device, points, sample, .. }: &Snapshot) -> impl Iterator<Item = (u64, &Value)> {
    let all = points.iter().zip(&sample.values).filter(|(point, value)| is_significant(point, value));
    all.map(|(point, value)| (key(device, point), value))
}

fn key(device: &DeviceDescription, point: &PointDescription) -> u64 {
    FixedState::default().hash_one((&device.id, &point.point, &point.quantity, &point.unit))
}

fn digest(value: &Value) -> u64 {
    FixedState::default().hash_one(value)
}

pub fn is_readings(payload: &[u8]) -> bool {
    crate::decode::relayed::is_relayed(payload)
}

impl Engine {
    /// Whether a query has `format=readings`.
    #[doc(hidden)]
    pub fn gives_readings(&self, query: &str) -> bool {
        self.matcher
            .read(query, &self.lexicon)
            .is_ok_and(|(query, _)| query.options.format == Format::Readings)
    }

    /// The query with `format=influx`. It is an error if it has another.
    #[doc(hidden)]
    pub fn as_line_protocol(&self, query: &str) -> Result<String, crate::QueryError> {
        let (read, _) = self.matcher.read(query, &self.lexicon)?;
        let query = match read.options.format {
            Format::Influx => query.into(),
            _ => format!("{}; format=influx", query.trim_end().trim_end_matches(';')),
        };
        self.check_query(&query).map(|()| query)
    }

    /// The payload on [`STATUS_TOPIC`] that says whether this gateway, and with it each of its devices, is online.
    #[doc(hidden)]
    pub fn status(&self, is_online: bool) -> Vec<u8> {
        let site = self.matcher.enricher.site.0.site_name().map(|site| site.value.to_string());
        let device =
            DeviceDescription { id: "tildemq".into(), site, gateway: true, ..DeviceDescription::default() };
        let values = vec![if is_online { "online" } else { "offline" }.into()];
        let snapshot = Snapshot {
            device: device.into(),
            points: Arc::new([PointDescription::field("uplink")]),
            online: Some(is_online),
            sample: Sample { time: None, received: None, values },
        };
        encode(STATUS_TOPIC, &[snapshot]).concat()
    }
}
