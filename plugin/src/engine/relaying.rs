//! Describes a message for another gateway, and takes in what another gateway has described.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;

use super::parts::{Part, Parts};
use super::{Engine, Event};
use crate::decode::relayed::RECEIVED;
use crate::device::{Senders, stable_hash};
use crate::discovery::MayWrite;
use crate::matcher::{Evidence, QueryId};
use crate::message::Message;
use crate::query::Micros;
use crate::render::readings::{MAX_POINTS, Sample, Snapshot};
use crate::resolve::{Clock, DeviceDescription, PointDescription, Reading, Resolved, Value};
use crate::site::{Enrichment, FactDescription};
use crate::situation::LONGEST_BACKLOG;

/// About what one takes in a cache.
const POINT_BYTES: usize = 512;

impl Engine {
    /// `format=readings` also takes what says whether a device is online, and with a bare `*` all that has a field.
    pub(super) fn match_relaying(&mut self, only: Option<QueryId>) {
        let is_taken =
            [false, true].map(|all| (0..self.parts.list.len()).any(|at| self.is_relayed_anyway(at, all)));
        let taking = self
            .matcher
            .relaying
            .iter()
            .filter(|(query, all)| is_taken[usize::from(*all)] && only.is_none_or(|only| only == *query));
        self.woken.matched.extend(taking.map(|(query, _)| *query));
        tiny_sort::stable::sort(&mut self.woken.matched);
        self.woken.matched.dedup();
    }

    fn is_relayed_anyway(&self, at: usize, is_everything: bool) -> bool {
        let message = self.resolved(at);
        message.is_online().is_some() || is_everything && !message.shape.readings().is_empty()
    }

    /// Whether its readings name a site that another prefix has. `may_write` is `None` for one who may write all.
    pub(super) fn claims_anothers_site(&mut self, may_write: Option<MayWrite<'_>>) -> bool {
        let claims = self.parts.list.iter().filter_map(|part| part.shape.relay.as_ref()?.claim.as_ref());
        let owners = &mut self.situations.owners;
        claims.into_iter().any(|(site, root)| !owners.claim_site(site, root, may_write))
    }

    /// When each part was measured, by the clock of this gateway or of the one that has relayed it.
    pub(crate) fn measured(&self, message: &Message<'_>) -> Vec<Micros> {
        let (parts, arrival) = (&self.parts.list, message.arrival_micros());
        let timed = parts.iter().filter_map(|part| Some((part.ids, part.stated?.as_microsecond())));
        let newest: foldhash::HashMap<u64, Micros> = timed.collect();
        let measured = |(at, part): (usize, &Part)| {
            let relayed = part.shape.relay.as_ref().and_then(|_| {
                let received = self.parts.document(part).text(RECEIVED).and_then(|text| text.parse().ok());
                received.or_else(|| self.parts.stated(at, message.arrival(), &self.zone))
            });
            let age = part
                .stated
                .zip(newest.get(&part.ids))
                .map_or(0, |(own, newest)| newest - own.as_microsecond());
            let relayed = relayed.map(|time| time.as_microsecond().min(arrival));
            relayed.filter(|time| arrival - time <= LONGEST_BACKLOG).unwrap_or(arrival - age)
        };
        parts.iter().enumerate().map(measured).collect()
    }

    pub(crate) fn described_points(&self, message: Resolved<'_>) -> Arc<[PointDescription]> {
        let mut cache = self.described.borrow_mut();
        cache.get(&message.shape.id).cloned().unwrap_or_else(|| {
            let readings = message.shape.readings().iter().zip(message.point_names());
            let points: Arc<[_]> =
                readings.map(|(one, name)| PointDescription::new(one, name, message)).collect();
            cache.insert(message.shape.id, points.clone(), points.len() * POINT_BYTES);
            points
        })
    }
}

impl Parts {
    /// The devices that a part's availability speaks for, each with whether it is about that very device.
    pub fn spoken_for(
        &self,
        part: &Part,
        message: &Message<'_>,
        senders: &Senders,
        is_online: bool,
    ) -> BTreeMap<Arc<str>, bool> {
        let sender = self.sender(part, message.client);
        match &part.shape.relay {
            None => senders.spoken_for(message.topic, &sender, part.shape.identity.covers(), is_online),
            Some(relay) => senders.spoken_for_by_gateway(
                &sender,
                &relay.gateway,
                relay.speaks_for.as_deref(),
                !relay.has_prefix,
            ),
        }
    }
}

impl Event<'_> {
    /// Whether it is another gateway's readings.
    #[doc(hidden)]
    pub fn is_relayed(&self) -> bool {
        self.engine.parts.list[0].shape.relay.is_some()
    }

    /// The parts that a query with `format=readings` takes, the oldest first.
    pub(crate) fn snapshots(&self, query: QueryId) -> Vec<Snapshot> {
        let engine = self.engine;
        let options = engine.matcher.options(query);
        let Some(options) = options.filter(|_| engine.matcher.is_open(query, self.message.arrival_micros()))
        else {
            return Vec::new();
        };
        let is_everything = engine.matcher.relaying.contains(&(query, true));
        let snapshot = |(at, measured): (usize, Micros)| {
            let (evaluation, message) = (engine.evaluation(at), engine.resolved(at));
            let readings = message.shape.readings();
            let evidence = match engine.is_relayed_anyway(at, is_everything) {
                true => None,
                false => {
                    Some(evaluation.evidence(query)?).filter(|evidence| evidence.asked_points().is_some())
                }
            };
            let mut points = engine.described_points(message);
            let is_taken = |at: &usize| {
                let is_asked = |evidence: &Evidence<'_>| {
                    evidence.cells().any(|(_, own)| std::ptr::eq(own, &readings[*at]))
                };
                points[*at].is_place || evidence.as_ref().is_none_or(is_asked)
            };
            let taken: Vec<_> = (0..readings.len()).filter(is_taken).take(MAX_POINTS).collect();
            if taken.len() < readings.len() {
                points = taken.iter().map(|at| points[*at].clone()).collect();
            }
            let (time, received) = (self.time(at), Timestamp::from_microsecond(measured).ok());
            let values = taken.iter().map(|at| relayed_value(&readings[*at], message)).collect();
            Some(Snapshot {
                device: self.describe_device(at, &options.enrichment).into(),
                points,
                online: message.is_online(),
                sample: Sample { time: Some(time), received: received.filter(|own| *own != time), values },
            })
        };
        engine.measured(&self.message).into_iter().enumerate().filter_map(snapshot).collect()
    }

    fn describe_device(&self, at: usize, enrichment: &Enrichment) -> DeviceDescription {
        let (Engine { parts, matcher, senders, .. }, message) = (self.engine, self.engine.resolved(at));
        let (Resolved { shape, whose, .. }, enricher) = (message, &matcher.enricher);
        let context = self.engine.context(at, enrichment);
        let facts = context.iter().filter_map(|one| Some((&one.reading.context.as_ref()?.fact, one.depth)));
        let spoken_for = message
            .is_online()
            .map(|online| parts.spoken_for(&parts.list[at], &self.message, senders, online));
        let others = spoken_for.into_iter().flatten().filter(|(_, is_own)| !is_own);
        let has_meters = shape.relay.is_some() || enricher.graph(shape).names_feeders();
        DeviceDescription {
            id: whose.device.into(),
            source: Some(whose.source).filter(|source| **source != *shape.topic).map(String::from),
            name: self.engine.device_name(at).map(String::from),
            site: enricher.site_name(shape).map(|site| site.value.to_string()),
            tags: shape.tags().into(),
            context: facts.map(|(fact, depth)| FactDescription::new(fact, depth.into())).collect(),
            meters: has_meters.then(|| enricher.supply(shape)).flatten().map(|supply| (*supply).clone()),
            speaks_for: others.map(|(device, _)| device.to_string()).collect(),
            gateway: false,
            listed: matches!(shape.model.clock, Clock::Sample(_)),
            key: shape.identity.sender.wrapping_sub(stable_hash(&shape.topic)),
        }
    }
}

/// The point of a withheld or suspect value is still described, or a term would bind another in its place.
fn relayed_value<'a>(reading: &'a Reading, message: Resolved<'a>) -> serde_json::Value {
    match message.value(reading) {
        _ if reading.is_withheld() => json!(null),
        Value::Number(number) => json!(number),
        Value::Truth(truth) => json!(truth),
        Value::Text(text) => json!(text),
        Value::Suspect(_) | Value::Null => json!(null),
    }
}
