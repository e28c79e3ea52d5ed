//! What [`Engine::is_prepared_for`](crate::Engine::is_prepared_for) found, so that `publish` need not decode it again.

use std::sync::Arc;

use crate::decode::Refusal;
use crate::message::Message;
use crate::resolve::Shape;

/// A message's shape, and why its payload was not decoded.
pub type Found = (Arc<Shape>, Option<Refusal>);

#[derive(Default)]
pub struct Lookahead {
    /// Valid only while the engine's document is that message's.
    found: Option<Found>,
    revision: u64,
    topic: String,
    payload: Vec<u8>,
    client: String,
    tags: Vec<String>,
}

impl Lookahead {
    pub fn keep(&mut self, message: &Message<'_>, revision: u64, found: Found) {
        (self.found, self.revision) = (Some(found), revision);
        message.topic.clone_into(&mut self.topic);
        message.payload.clone_into(&mut self.payload);
        message.client.unwrap_or_default().clone_into(&mut self.client);
        message.tags.clone_into(&mut self.tags);
    }

    /// `None` unless it is the same message, and the engine would still read it the same way.
    pub fn take(&mut self, message: &Message<'_>, revision: u64) -> Option<Found> {
        self.found.take().filter(|_| {
            self.revision == revision
                && self.topic == message.topic
                && self.payload == message.payload
                && self.client == message.client.unwrap_or_default()
                && self.tags == message.tags
        })
    }

    pub fn clear(&mut self) {
        self.found = None;
    }
}
