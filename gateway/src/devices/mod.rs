//! The registry of devices: their latest messages, and whether they are online. It is bounded, and outlasts a restart.
//!
//! It keeps messages and not readings, so that a correction or a new site file applies to what was heard before.

mod last_messages;
mod presence;
pub mod present;
mod saving;
mod settable;

pub use last_messages::{LastMessage, LastMessages};
pub use presence::{Presence, Presences};
use saving::Saver;
pub use saving::stored_messages;
use settable::SettableValues;

use crate::history::{Entry, number_at};
use crate::input::OWN_CLIENT;
use crate::mqtt::Outcome;
use crate::router::{Observer, Routed};
use crate::store::Store;

/// The part of its memory that is for whether devices are online.
const PRESENCE_PARTS: usize = 8;

pub struct Registry {
    pub messages: LastMessages,
    pub presences: Presences,
    pub settable: SettableValues,
    saver: Saver,
}

impl Registry {
    pub fn new(store: Store) -> Registry {
        Registry {
            messages: LastMessages::default(),
            presences: Presences::default(),
            settable: SettableValues::default(),
            saver: Saver::new(store),
        }
    }

    pub fn configure(&mut self, bytes: usize, quota: Option<u64>) {
        self.presences.most_bytes = bytes / PRESENCE_PARTS;
        self.messages.most_bytes = bytes - self.presences.most_bytes;
        self.saver.set_quota(quota);
    }

    /// Drops a device, with the messages of these kinds, which were its alone.
    pub fn forget(&mut self, device: &str, kinds: &[u64]) {
        kinds.iter().for_each(|kind| self.messages.remove(*kind));
        self.presences.remove(device);
    }
}

impl Observer for Registry {
    fn on_message(&mut self, routed: &Routed<'_>, _: &mut Outcome) {
        let input = routed.input;
        if !routed.is_from_device_topic() || input.client == OWN_CLIENT || input.original_topic.is_some() {
            return;
        }
        let mut is_news = true;
        if routed.is_clearing() {
            self.messages.note_clearing(input.topic, routed.now);
        } else if routed.event.has_fields() || routed.fault.is_some() {
            let themes = input.themes.join(",");
            let entry = Entry::of(routed, &themes);
            is_news = self.messages.hear(&entry, routed.event, routed.fault, routed.now);
            if self.settable.is_needed {
                self.settable.hear(entry.kind, routed.event);
            }
        }
        for part in routed.event.parts().filter(|_| is_news) {
            self.presences.hear(part, number_at(input.arrival));
        }
    }
}
