//! What is to be published and logged in this turn of Mosquitto's loop.

use std::ffi::CStr;
use std::time::{Duration, Instant};

use tildemq_plugin::Delivery;

const MAX_BYTES: usize = 64 << 20;
const WARNINGS_A_MINUTE: usize = 30;

#[derive(Default)]
pub struct Outgoing {
    /// With one, Mosquitto asks no plugin and looks at no subscription.
    pub client: Option<String>,
    pub topic: String,
    pub payload: Vec<u8>,
    pub qos: u8,
    pub content_type: Option<&'static str>,
    pub properties: Vec<(&'static CStr, String)>,
}

impl Outgoing {
    pub fn matched(topic: String, delivery: Delivery, tags: &[String], qos: u8) -> Outgoing {
        let theme = (!tags.is_empty()).then(|| (c"theme", tags.join(",")));
        let properties = theme.into_iter().chain([(c"score", delivery.score.to_string())]).collect();
        Outgoing {
            client: None,
            topic,
            payload: delivery.payload,
            qos,
            content_type: delivery.content_type,
            properties,
        }
    }
}

#[derive(Default)]
pub struct Outbox {
    messages: Vec<Outgoing>,
    bytes: usize,
    warnings: Vec<String>,
    warned: usize,
    minute_began: Option<Instant>,
}

impl Outbox {
    pub fn send(&mut self, message: Outgoing) {
        if self.is_full() {
            return self.warn("a message was dropped: 64 MiB wait to be published");
        }
        self.bytes += 1024 + message.topic.len() + message.payload.len();
        self.messages.push(message);
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    /// Whoever takes the id next may be another user.
    pub fn forget(&mut self, client: Option<&str>) {
        self.messages
            .retain(|message| message.client.as_deref().is_none_or(|own| client.is_some_and(|id| id != own)));
    }

    pub fn warn(&mut self, warning: impl ToString) {
        self.warned += 1;
        self.warnings.extend((self.warned <= WARNINGS_A_MINUTE).then(|| warning.to_string()));
    }

    pub fn take_messages(&mut self) -> Vec<Outgoing> {
        std::mem::take(&mut self.messages)
    }

    /// Returns the lines to log. Messages that were taken count as waiting until now, since Mosquitto held them.
    pub fn end_turn(&mut self, now: Instant) -> Vec<String> {
        if now - *self.minute_began.get_or_insert(now) >= Duration::from_secs(60) {
            let unsaid = std::mem::take(&mut self.warned).saturating_sub(WARNINGS_A_MINUTE);
            self.warnings.extend((unsaid > 0).then(|| format!("{unsaid} more warnings in the last minute")));
            self.minute_began = Some(now);
        }
        self.bytes = 0;
        std::mem::take(&mut self.warnings)
    }
}
