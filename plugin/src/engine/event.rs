//! What the engine made of a message.

use std::cell::RefCell;
use std::sync::Arc;

use jiff::Timestamp;

use super::Engine;
use crate::decode::Refusal;
use crate::matcher::{Plan, QueryId, RenderKey};
use crate::message::Message;
use crate::render::{self, Delivery};
use crate::resolve::{Resolved, Shape};

/// How many of one message's deliveries are kept for other queries that would deliver the same.
const KEPT_DELIVERIES: usize = 8;

/// A message as the engine understood it, and the queries that it matched. Nothing is rendered until it is asked for.
pub struct Event<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) message: Message<'a>,
    pub(crate) shape: Arc<Shape>,
    pub(crate) plan: Plan,
    pub(crate) refusal: Option<Refusal>,
    pub(crate) discovery_update: Option<&'a [u8]>,
    pub(crate) rendered: RefCell<Vec<(RenderKey, Arc<Delivery>)>>,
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

impl Event<'_> {
    /// Why the payload could not be decoded, if it could not. It then matches nothing.
    pub fn decode_error(&self) -> Option<DecodeError> {
        self.refusal.map(DecodeError)
    }

    /// `Some` if the message changed how others are read, as a discovery config or a Sparkplug birth does.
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
        self.shape.tags()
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
        !self.shape.readings().is_empty()
    }

    /// Equal for messages that were read alike: those of one topic, with the same keys and kinds of value.
    ///
    /// A store can keep it with each message. If one of them still has it when replayed, and [`Self::could_match`]
    /// says no, then all that have it can be passed over.
    pub fn kind(&self) -> u64 {
        self.shape.kind
    }

    /// Whether any message of this [kind](Self::kind) could satisfy a query or tell a situation something, whatever its values.
    pub fn could_match(&self, query: QueryId) -> bool {
        self.engine.matcher.evaluation(&self.plan, self.resolved()).could_match(query)
    }

    /// What to send to the subscribers of a query, or `None` if the message does not satisfy it.
    pub fn render(&self, query: QueryId) -> Option<Delivery> {
        self.render_shared(query).map(Arc::unwrap_or_clone)
    }

    /// As [`Self::render`], but queries that deliver the same may be given the very same one.
    #[doc(hidden)]
    pub fn render_shared(&self, query: QueryId) -> Option<Arc<Delivery>> {
        let evaluation = self.engine.matcher.evaluation(&self.plan, self.resolved());
        let render_key =
            (self.engine.woken.matched.len() > 1).then(|| evaluation.render_key(query)).flatten();
        let mut rendered = self.rendered.borrow_mut();
        if let Some((_, same)) = rendered.iter().find(|(earlier, _)| Some(earlier) == render_key.as_ref()) {
            return Some(same.clone());
        }
        let evidence = evaluation.evidence(query)?;
        let delivery =
            Arc::new(render::deliver(&evidence, self.resolved(), self.message.payload, || self.time()));
        if let Some(render_key) = render_key.filter(|_| rendered.len() < KEPT_DELIVERIES) {
            rendered.push((render_key, delivery.clone()));
        }
        Some(delivery)
    }

    /// All that was understood, and why, as the JSON that `tildemq inspect --json` prints.
    pub fn inspect(&self) -> Vec<u8> {
        let remarks = self
            .refusal
            .map(|refusal| refusal.to_string())
            .into_iter()
            .chain(self.engine.document.remarks.iter().map(ToString::to_string));
        let entities = self.engine.matcher.enricher.site.0.linked(&self.shape.topic, self.shape.links());
        render::inspect(self.message.topic, self.resolved(), self.time(), entities, remarks.collect())
    }

    /// The steps through the site that a query's terms take for this message, for the measure of a search's precision.
    #[doc(hidden)]
    pub fn steps(&self, query: QueryId) -> Vec<[String; 2]> {
        self.engine.matcher.evaluation(&self.plan, self.resolved()).steps(query)
    }

    pub(crate) fn resolved(&self) -> Resolved<'_> {
        self.engine.resolver.resolved(&self.shape, &self.engine.document, &self.engine.lexicon)
    }

    fn time(&self) -> Timestamp {
        self.shape.model.clock.read(&self.engine.document, self.message.arrival(), &self.engine.zone)
    }
}
