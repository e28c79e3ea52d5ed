//! A message's points as time series: for line protocol, and for Prometheus.

use std::sync::Arc;

use foldhash::HashMap;
use tildemq_relatedness::words;

use super::Engine;
use crate::device::exact_hash;
use crate::lexicon::Unit;
use crate::matcher::{Evidence, SiteValue};
use crate::message::Message;
use crate::number::{Number, reaches};
use crate::query::{Micros, SECOND};
use crate::render::prometheus::{Naming, exposition};
use crate::render::{Labels, RESULT, Sample, write_line};
use crate::resolve::{Reading, Resolved, Value, View};
use crate::site::{Enrichment, Name, place_score};

/// States, setpoints, counters and levels may be sent only when they change. They count while their device has been
/// heard within this time.
pub(crate) const QUIET_DEVICE: Micros = 25 * 3600 * SECOND;
/// So that one device cannot take all series.
const MAX_SERIES_A_DEVICE: usize = 2_000;
/// A line that is longer counts as several series.
const SERIES_BYTES: usize = 320;

/// The newest sample of a point. One that is suspect has no line, and still hides an earlier one.
struct Newest {
    time: Micros,
    device: u64,
    is_regular: bool,
    line: Option<String>,
}

impl Engine {
    /// All that the site says of a part's sender.
    pub(crate) fn context(&self, at: usize, options: &Enrichment) -> Arc<[SiteValue]> {
        let (matcher, Resolved { shape, lexicon, .. }) = (&self.matcher, self.resolved(at));
        let target = matcher.target(shape, self.parts.list[at].plan.themes(), lexicon);
        matcher.enricher.full_context(options, target)
    }

    /// What a part's device is called: by an admin, by its own gateway, by its announcement, or by the site.
    pub(crate) fn device_name(&self, at: usize) -> Option<&str> {
        let Resolved { shape, document, whose, .. } = self.resolved(at);
        let of_field =
            |reading: &Reading| self.discovery.device_name(&shape.topic, Some(&reading.whole_path(document)));
        let announced = || match &shape.relay {
            Some(relay) => relay.name.as_deref(),
            None if shape.model.sender.is_listed => shape.readings().iter().find_map(of_field),
            None => self
                .discovery
                .device_name(&shape.topic, None)
                .or_else(|| self.discovery.name_on(&shape.identity.root)),
        };
        let of_site =
            || self.matcher.enricher.graph(shape).device_name(whose.device, &shape.topic, shape.links());
        self.directory.name(whose.device).or_else(announced).or_else(of_site)
    }

    pub(super) fn labels(&self, at: usize) -> Labels {
        let (message, context) = (self.resolved(at), self.context(at, &Enrichment::default()));
        let Resolved { shape, whose, .. } = message;
        let facts = || context.iter().filter_map(|one| Some(&one.reading.context.as_ref()?.fact));
        let place = |kind: &Name| {
            // A field of its own must have that very name: a dimmer has a `level` too.
            let mut own =
                shape.readings().iter().filter(|one| one.quantity.is_none() && one.names.has(&kind.key));
            let own = match own.next().map(|reading| message.value(reading)) {
                Some(Value::Text(text)) => Some(text.to_owned()),
                Some(Value::Number(number)) => Some(number.to_string()),
                _ => None,
            };
            let scored =
                facts().map(|fact| (kind.place.map_or(0.0, |place| place_score(place, &fact.name)), fact));
            let best = scored.filter(|(score, _)| reaches(*score, 0.5)).min_by(|a, b| b.0.total_cmp(&a.0));
            let listed = best.map(|(_, fact)| fact.alias.as_deref().unwrap_or(&fact.value));
            // One room has one spelling, whether a device names it or not.
            let is_listed = |own: &String| listed.is_some_and(|listed| words::key(listed) == words::key(own));
            own.filter(|own| !is_listed(own)).or(listed.map(String::from))
        };
        let [room, floor, building, site] = Name::labelled_places().each_ref().map(place);
        let site = site.or_else(|| Some(self.matcher.enricher.site_name(shape)?.value.to_string()));
        // A series is the same whether a device's own gateway or a central one exports it.
        let relay = shape.relay.as_ref().filter(|_| *whose.device == *shape.identity.device);
        let device = relay.and_then(|relay| whose.device.get(relay.site_bytes..)).unwrap_or(whose.device);
        let name = self.device_name(at).filter(|name| *name != device).map(String::from);
        let [name, room, floor, building, site] =
            [name, room, floor, building, site].map(Option::unwrap_or_default);
        Labels { device: device.into(), name, room, floor, building, site }
    }

    /// `None` if it is withheld, suspect or no number.
    fn sample<'a>(&self, at: usize, message: Resolved<'a>, unit: Option<&'a Unit>) -> Option<Sample<'a>> {
        let reading = Some(&message.shape.readings()[at]).filter(|reading| !reading.is_withheld())?;
        let unit = unit.or(reading.delivered_in());
        let number = match message.value(reading) {
            Value::Number(number) => reading.convert(number, unit)?,
            Value::Truth(truth) => Number::Integer(truth.into()),
            _ => return None,
        };
        let described = &self.described_points(message)[at];
        let measure = reading.quantity.as_ref().map_or("value", |quantity| &quantity.name);
        Some(Sample { measure, point: described.point.clone(), role: described.role.clone(), number, unit })
    }

    /// The lines of a part that has matched.
    pub(super) fn line_protocol(&self, at: usize, evidence: &Evidence<'_>, time: jiff::Timestamp) -> String {
        let (message, labels, mut lines) = (self.resolved(at), self.labels(at), String::new());
        let asked = evidence.asked_points();
        for (position, reading) in message.shape.readings().iter().enumerate() {
            let unit = match &asked {
                Some(asked) => {
                    asked.iter().find(|(own, _)| std::ptr::eq(*own, reading)).map(|(_, unit)| *unit)
                }
                None => is_point(reading).then_some(None),
            };
            let sample =
                unit.filter(|_| !reading.is_shared).and_then(|unit| self.sample(position, message, unit));
            sample.iter().for_each(|sample| write_line(&mut lines, sample, &labels, time));
        }
        if let Some(computed) = &evidence.computed {
            let unit = computed.unit.as_deref().and_then(|symbol| self.lexicon.units.parse(symbol));
            let (point, role, number) = (RESULT.into(), String::new(), Number::Float(computed.result));
            write_line(&mut lines, &Sample { measure: RESULT, point, role, number, unit }, &labels, time);
        }
        lines
    }

    /// Prometheus's text of each point's newest sample among some messages, which come in the order in which they
    /// get room. Each comes with whether it is from before the start. `now` is in microseconds since 1970.
    #[doc(hidden)]
    pub fn exposition<'a>(
        &mut self,
        messages: impl Iterator<Item = (Message<'a>, bool)>,
        is_offline: &dyn Fn(&str) -> bool,
        now: Micros,
        most_series: usize,
    ) -> String {
        let (naming, stale) = (Naming::new(&self.lexicon.units), self.situations.stale());
        let mut points = HashMap::<(u64, u64), Newest>::default();
        // When each was last heard, and how many series it has.
        let mut devices = HashMap::<u64, (Micros, usize)>::default();
        let (mut used, mut omitted) = (0, 0);
        for (message, is_from_before) in messages {
            self.read_again(&message);
            for (at, measured) in self.measured(&message).into_iter().enumerate() {
                let part = self.resolved(at);
                let (device, arrival) = (part.whose.device, message.arrival_micros());
                if is_offline(device) || self.directory.has_forgotten(device, arrival) {
                    continue;
                }
                let backlog = self.timestamps(at, &message).and_then(|stamps| stamps.backlog_time());
                let (time, labels) = (backlog.map_or(measured, |own| own.min(measured)), self.labels(at));
                let device = exact_hash(device.bytes());
                let (heard, series) = devices.entry(device).or_default();
                *heard = time.max(*heard);
                for (position, reading) in part.shape.readings().iter().enumerate() {
                    let (key, is_regular) = ((device, part.point(reading)), reading.point.is_regular);
                    let known = points.get(&key).map(|known| known.time);
                    if !is_point(reading) || is_regular && now - time > stale || known > Some(time) {
                        continue;
                    } else if known.is_none() && (used >= most_series || *series >= MAX_SERIES_A_DEVICE) {
                        omitted += 1;
                        continue;
                    }
                    // After a crash it may be older than one that was scraped, and any fall would count as a reset.
                    let may_fall = |sample: &Sample<'_>| {
                        is_from_before && self.lexicon.devices.points.counters.has(sample.measure)
                    };
                    let sample = self.sample(position, part, None).filter(|sample| !may_fall(sample));
                    let line = sample.and_then(|sample| naming.line(&sample, &labels));
                    let weight = |line: &Option<String>| {
                        line.as_ref().map_or(1, |line| line.len().div_ceil(SERIES_BYTES))
                    };
                    let added = weight(&line);
                    let removed = points
                        .insert(key, Newest { time, device, is_regular, line })
                        .map_or(0, |old| weight(&old.line));
                    (used, *series) = (used + added - removed, *series + added - removed);
                }
            }
        }
        let is_current =
            |point: &Newest| point.is_regular || now - devices[&point.device].0 <= stale.max(QUIET_DEVICE);
        let mut current: Vec<_> = points.into_values().filter(is_current).collect();
        tiny_sort::stable::sort_by_key(&mut current, |point| std::cmp::Reverse(point.time));
        exposition(current.into_iter().filter_map(|point| point.line).collect(), omitted)
    }
}

/// Whether `*` exports it. An envelope's readings are a part of their own, and an echo is the same point again.
pub(super) fn is_point(reading: &Reading) -> bool {
    reading.quantity.is_some() && !reading.is_shared && !reading.is_echo && reading.view != View::Written
}
