//! What the engine made of a message.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use jiff::Timestamp;

use super::Engine;
use crate::decode::Refusal;
use crate::matcher::{QueryId, RenderKey};
use crate::message::Message;
use crate::query::Format;
use crate::render::{self, Delivery, READINGS_TYPE, Score, readings};

/// How many of one message's deliveries are kept for other queries that would deliver the same.
const KEPT_DELIVERIES: usize = 8;

/// A message as the engine understood it, and the queries that it matched. Nothing is rendered until it is asked for.
///
/// A message that lists several devices, or several timed samples, has a part for each.
pub struct Event<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) message: Message<'a>,
    refusal: Option<Refusal>,
    discovery_update: Option<&'a [u8]>,
    rendered: RefCell<Vec<(usize, RenderKey, Arc<Delivery>)>>,
    /// Those of all parts, where there are several.
    tags: OnceCell<Vec<String>>,
}

/// Why a payload could not be decoded, or an announcement was refused.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error(transparent)]
pub struct DecodeError(Refusal);

/// What a broker should store for a topic, so that discovery survives a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiscoveryUpdate<'a> {
    /// Store this payload, replacing any earlier one.
    Store(&'a [u8]),
    /// Delete what is stored.
    Delete,
}

impl<'a> Event<'a> {
    pub(super) fn new(
        engine: &'a Engine,
        message: Message<'a>,
        refusal: Option<Refusal>,
        discovery_update: Option<&'a [u8]>,
    ) -> Event<'a> {
        Event {
            engine,
            message,
            refusal,
            discovery_update,
            rendered: RefCell::default(),
            tags: OnceCell::new(),
        }
    }

    /// Why the payload could not be decoded, if it could not. It then matches nothing.
    pub fn decode_error(&self) -> Option<DecodeError> {
        self.refusal.map(DecodeError)
    }

    /// `Some` if the message changed how others are read, as a discovery config or a Sparkplug birth does, and at times
    /// an ordinary message. What is to be stored need not be the message's own payload.
    ///
    /// Give the stored payloads to a new engine by [`Engine::learn`], in the order in which they came.
    pub fn discovery_update(&self) -> Option<DiscoveryUpdate<'_>> {
        let payload = self.discovery_update?;
        Some(if payload.is_empty() { DiscoveryUpdate::Delete } else { DiscoveryUpdate::Store(payload) })
    }

    /// [`Self::decode_error`] as text.
    #[deprecated(note = "use `Event::decode_error`")]
    pub fn undecodable(&self) -> Option<String> {
        self.refusal.map(|refusal| refusal.to_string())
    }

    /// [`Self::discovery_update`], with an empty payload for a deletion.
    #[deprecated(note = "use `Event::discovery_update`")]
    pub fn lesson(&self) -> Option<&[u8]> {
        self.discovery_update
    }

    /// The message's theme tags, sorted.
    pub fn tags(&self) -> &[String] {
        let parts = &self.engine.parts.list;
        if let [only] = &parts[..] {
            return only.shape.tags();
        }
        self.tags.get_or_init(|| {
            let all: std::collections::BTreeSet<_> =
                parts.iter().flat_map(|part| part.shape.tags()).collect();
            all.into_iter().take(crate::tag::MAX_TAGS).cloned().collect()
        })
    }

    /// The queries that the message satisfies, each once, in no particular order.
    pub fn matched(&self) -> impl Iterator<Item = QueryId> {
        self.engine.woken.matched.iter().copied()
    }

    /// Whether a match is for a subscriber who `sees` these topics. A republished delivery is not, if the subscriber has
    /// had the original, unless the query is written for deliveries.
    #[doc(hidden)]
    pub fn is_news_to(&self, query: QueryId, sees: impl Fn(&str) -> bool) -> bool {
        self.message
            .original_topic
            .is_none_or(|topic| !sees(topic) || self.engine.matcher.asks_for_deliveries(query))
    }

    /// Whether its publisher may not speak for the source that it reads as, so that situations keep it apart.
    #[doc(hidden)]
    pub fn has_source_apart(&self) -> bool {
        self.message.is_apart
    }

    /// Whether it has any reading, and so could match something.
    pub fn has_readings(&self) -> bool {
        self.engine.parts.list.iter().any(|part| !part.shape.readings().is_empty())
    }

    /// Whether it has any field, be it one that an override ignores. It then shows that its device is alive.
    #[doc(hidden)]
    pub fn has_fields(&self) -> bool {
        self.engine.parts.list.iter().any(|part| part.shape.has_ignored || !part.shape.readings().is_empty())
    }

    /// Equal for messages that were read alike: those of one topic and the same devices, with the same keys and kinds of value.
    ///
    /// A store can keep it with each message. If one of them still has it when replayed, and [`Self::could_match`]
    /// says no, then all that have it can be passed over.
    pub fn kind(&self) -> u64 {
        let kinds = self.engine.parts.list.iter().map(|part| part.shape.kind ^ part.ids);
        if self.engine.parts.list.len() == 1 {
            return kinds.sum();
        }
        std::collections::BTreeSet::from_iter(kinds).into_iter().fold(0, u64::wrapping_add)
    }

    /// Whether any message of this [kind](Self::kind) could satisfy a query or tell a situation something, whatever its values.
    pub fn could_match(&self, query: QueryId) -> bool {
        (0..self.engine.parts.list.len()).any(|at| self.engine.evaluation(at).could_match(query))
    }

    /// The first of a query's [deliveries](Self::deliveries), or `None` if the message does not satisfy it.
    pub fn render(&self, query: QueryId) -> Option<Delivery> {
        self.deliveries(query).next()
    }

    /// What to send to the subscribers of a query: one for each part that satisfies it, the oldest first. With
    /// `format=raw` or `format=readings` there is one for the whole message.
    pub fn deliveries(&self, query: QueryId) -> impl Iterator<Item = Delivery> {
        self.shared_deliveries(query).map(|(delivery, _)| Arc::unwrap_or_clone(delivery))
    }

    /// As [`Self::deliveries`], each with its part's tags. Queries that deliver the same may be given the very same one.
    #[doc(hidden)]
    pub fn shared_deliveries(&self, query: QueryId) -> impl Iterator<Item = (Arc<Delivery>, &[String])> {
        let format = self.format(query);
        let (is_raw, is_relayed) = (format == Some(Format::Raw), format == Some(Format::Readings));
        let tags =
            move |at: usize| if is_raw { self.tags() } else { self.engine.parts.list[at].shape.tags() };
        let parts = self.parts_matching(query).filter(move |_| !is_relayed);
        let all = parts.filter_map(move |at| Some((self.render_part(at, query)?, tags(at))));
        let relayed = if is_relayed { self.relayed(query) } else { Vec::new() };
        all.take(if is_raw { 1 } else { usize::MAX }).chain(relayed.into_iter().map(|one| (one, self.tags())))
    }

    fn relayed(&self, query: QueryId) -> Vec<Arc<Delivery>> {
        let payloads = readings::encode(self.message.topic, &self.snapshots(query));
        payloads
            .into_iter()
            .map(|payload| Delivery::new(payload, 1.0, Some(READINGS_TYPE), None).into())
            .collect()
    }

    /// How many deliveries a query that has matched gets, without the cost of making them.
    #[doc(hidden)]
    pub fn delivery_count(&self, query: QueryId) -> usize {
        match self.format(query) {
            Some(Format::Raw | Format::Readings) => 1,
            _ => self.parts_matching(query).count(),
        }
    }

    fn format(&self, query: QueryId) -> Option<Format> {
        Some(self.engine.matcher.options(query)?.format)
    }

    /// The only part of a message is always among them.
    pub(crate) fn parts_matching(&self, query: QueryId) -> impl Iterator<Item = usize> {
        let parts = &self.engine.parts;
        let from = &parts.matched[parts.matched.partition_point(|(other, _)| *other < query)..];
        let listed = from.iter().take_while(move |(own, _)| *own == query).map(|(_, at)| *at);
        let is_open = self.engine.matcher.is_open(query, self.message.arrival_micros());
        (parts.list.len() == 1).then_some(0).into_iter().chain(listed).filter(move |_| is_open)
    }

    pub(crate) fn render_part(&self, at: usize, query: QueryId) -> Option<Arc<Delivery>> {
        let evaluation = self.engine.evaluation(at);
        let render_key =
            (self.engine.woken.matched.len() > 1).then(|| evaluation.render_key(query)).flatten();
        let mut rendered = self.rendered.borrow_mut();
        if let Some((.., same)) =
            rendered.iter().find(|(part, key, _)| *part == at && Some(key) == render_key.as_ref())
        {
            return Some(same.clone());
        }
        let evidence = evaluation.evidence(query)?;
        let delivery = Arc::new(if evidence.options.format == Format::Influx {
            let lines = Some(self.engine.line_protocol(at, &evidence, self.time(at)))
                .filter(|lines| !lines.is_empty())?;
            Delivery::new(lines.into(), Score(evidence.score).rounded(), Some("text/plain"), None)
        } else if let format @ (Format::Turtle | Format::JsonLd) = evidence.options.format {
            let (payload, content_type) = self.as_rdf(at, format);
            Delivery::new(payload, Score(evidence.score).rounded(), Some(content_type), None)
        } else {
            render::deliver(&evidence, evaluation.message(), self.message.payload, || self.time(at))
        });
        if let Some(render_key) = render_key.filter(|_| rendered.len() < KEPT_DELIVERIES) {
            rendered.push((at, render_key, delivery.clone()));
        }
        Some(delivery)
    }

    /// All that was understood, and why, as the JSON that `tildemq inspect --json` prints.
    pub fn inspect(&self) -> Vec<u8> {
        self.inspect_parts(0..self.engine.parts.list.len())
    }

    pub(crate) fn inspect_parts(&self, parts: std::ops::Range<usize>) -> Vec<u8> {
        let refusal = self.refusal.map(|refusal| refusal.to_string());
        let remarks =
            refusal.into_iter().chain(self.engine.parts.whole.remarks.iter().map(ToString::to_string));
        let parts: Vec<_> = parts.map(|at| (self.engine.resolved(at), self.time(at))).collect();
        let site = &self.engine.matcher.enricher.site.0;
        render::inspect(self.message.topic, &parts, site, remarks.collect())
    }

    /// The steps through the site that a query's terms take for this message, for the measure of a search's precision.
    #[doc(hidden)]
    pub fn steps(&self, query: QueryId) -> Vec<[String; 2]> {
        self.engine.evaluation(0).steps(query)
    }

    pub(crate) fn time(&self, at: usize) -> Timestamp {
        let arrival = self.message.arrival();
        self.engine.parts.stated(at, arrival, &self.engine.zone).unwrap_or(arrival)
    }
}
