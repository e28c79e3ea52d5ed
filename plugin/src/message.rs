//! A message going in.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;

use crate::matcher::QueryId;
use crate::query::Micros;
use crate::resolve::Envelope;

/// A published message.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub(crate) topic: &'a str,
    pub(crate) payload: &'a [u8],
    pub(crate) tags: &'a [String],
    pub(crate) client: Option<&'a str>,
    pub(crate) is_retained: bool,
    pub(crate) is_apart: bool,
    pub(crate) original_topic: Option<&'a str>,
    pub(crate) causes: &'a [QueryId],
    arrival: SystemTime,
    steady: Option<Duration>,
}

impl<'a> Message<'a> {
    /// `arrival` is when the broker received it, and is its time unless the payload states one.
    pub fn new(topic: &'a str, payload: &'a [u8], arrival: SystemTime) -> Message<'a> {
        Message {
            topic,
            payload,
            tags: &[],
            client: None,
            is_retained: false,
            is_apart: false,
            original_topic: None,
            causes: &[],
            arrival,
            steady: None,
        }
    }

    /// Adds the publisher's theme tags. Each may be a list with commas.
    pub fn with_tags(self, tags: &'a [String]) -> Message<'a> {
        Message { tags, ..self }
    }

    /// Adds the publisher's client id, by which the site may know the device.
    pub fn with_client(self, id: &'a str) -> Message<'a> {
        Message { client: Some(id), ..self }
    }

    /// Says whether it is retained. An empty retained message clears any condition that its topic had satisfied.
    pub fn with_retain(self, is_retained: bool) -> Message<'a> {
        Message { is_retained, ..self }
    }

    /// Says that it is a delivery, published again, of a message on another topic. See [`crate::Event::is_news_to`].
    #[doc(hidden)]
    pub fn with_original_topic(self, original_topic: Option<&'a str>) -> Message<'a> {
        Message { original_topic, ..self }
    }

    /// For a message from before, gives what [`crate::Event::has_source_apart`] said of it.
    #[doc(hidden)]
    pub fn with_source_apart(self, is_apart: bool) -> Message<'a> {
        Message { is_apart, ..self }
    }

    /// Adds the situations whose deliveries have led to it. They do not hear it.
    #[doc(hidden)]
    pub fn with_causes(self, causes: &'a [QueryId]) -> Message<'a> {
        Message { causes, ..self }
    }

    /// Adds its arrival by a clock that is never set, so that setting the wall clock fires no timer. Without it, the
    /// time since 1970 stands in, so give it with every message that an engine is to [publish](crate::Engine::publish), or with none.
    pub fn with_steady_time(self, time: Duration) -> Message<'a> {
        Message { steady: Some(time), ..self }
    }

    pub(crate) fn envelope(&self) -> Envelope<'a> {
        Envelope { topic: self.topic, client: self.client, tags: self.tags, is_apart: self.is_apart }
    }

    pub(crate) fn arrival_micros(&self) -> Micros {
        self.arrival.duration_since(SystemTime::UNIX_EPOCH).map_or(0, micros)
    }

    pub(crate) fn steady_micros(&self) -> Micros {
        self.steady.map_or_else(|| self.arrival_micros(), micros)
    }

    /// Many parsers of times stop at six decimals.
    pub(crate) fn arrival(&self) -> Timestamp {
        Timestamp::from_microsecond(self.arrival_micros()).unwrap_or_default()
    }
}

/// What a device or a source is called on a topic whose publisher may not speak for it.
pub fn name_apart<'a>(topic: &'a str, source: &str) -> Cow<'a, str> {
    let is_from_topic = source.split('/').all(|part| topic.split('/').any(|level| level == part));
    if is_from_topic { topic.into() } else { format!("{topic}/{source}").into() }
}

pub(crate) fn micros(time: Duration) -> Micros {
    time.as_micros().min((Micros::MAX / 4) as u128) as Micros
}
