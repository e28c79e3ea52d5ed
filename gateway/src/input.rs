//! The only place where messages are passed to an engine. `clippy.toml` forbids direct calls, which can easily omit
//! the retain flag or the steady time, without which no timer runs.
#![allow(clippy::disallowed_methods, reason = "this is where they are allowed")]

use std::time::{Duration, SystemTime};

use tildemq_plugin::{Engine, Event, Message, QueryId};

/// The client id of the gateway's own messages, which are from no device.
pub const OWN_CLIENT: &str = "$tildemq";

/// Says which topics a message's publisher may write.
pub type MayWrite<'a> = &'a dyn Fn(&str) -> bool;

#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub topic: &'a str,
    pub payload: &'a [u8],
    pub themes: &'a [String],
    pub client: &'a str,
    pub retain: bool,
    pub arrival: SystemTime,
    /// For a republished delivery, the topic of the device's message.
    pub original_topic: Option<&'a str>,
    /// For a stored message: its publisher had no right to publish for the source that it names, so it counts as a
    /// separate source.
    pub has_source_apart: bool,
}

/// How a new message comes to an engine.
pub struct Receipt<'a, 'b> {
    pub steady_time: Duration,
    /// `None` where the publisher may write every topic.
    pub may_write: Option<MayWrite<'b>>,
    /// The situations whose deliveries have led to it.
    pub causes: &'a [QueryId],
}

impl<'a> Input<'a> {
    /// Whether it withdraws its topic's retained message.
    pub fn is_clearing(&self) -> bool {
        self.retain && self.payload.is_empty()
    }

    /// For `Engine::replay`, which does not advance the clock.
    pub fn message(self) -> Message<'a> {
        Message::new(self.topic, self.payload, self.arrival)
            .with_tags(self.themes)
            .with_client(self.client)
            .with_retain(self.retain)
            .with_original_topic(self.original_topic)
            .with_source_apart(self.has_source_apart)
    }

    pub fn publish(self, engine: &'a mut Engine, receipt: Receipt<'a, '_>) -> Event<'a> {
        let message = self.message().with_steady_time(receipt.steady_time).with_causes(receipt.causes);
        match receipt.may_write {
            Some(may_write) => engine.publish_as(&message, may_write),
            None => engine.publish(&message),
        }
    }

    /// For an engine that goes through a capture or the history, and whose only clock is the messages' arrivals.
    pub fn publish_recorded(self, engine: &'a mut Engine) -> Event<'a> {
        let steady_time = self.arrival.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.publish(engine, Receipt { steady_time, may_write: None, causes: &[] })
    }
}
