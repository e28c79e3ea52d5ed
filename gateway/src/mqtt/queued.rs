//! A message on its way to one subscription.

use std::num::{NonZeroU16, NonZeroU32};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use rmqtt_codec::types::QoS;

use super::codec::Outgoing;
use super::message::{Message, qos};
use crate::store::records;

/// The weight of one whose message is counted elsewhere. A queue may have room for twice what it holds.
pub const SHARED_BYTES: usize = 2 * size_of::<Queued>();

pub struct Queued {
    pub message: Arc<Message>,
    pub qos: QoS,
    pub retain: bool,
    pub subscription_id: Option<NonZeroU32>,
    pub cause: Cause,
    /// Its memory is counted with the retained messages.
    pub is_lent: bool,
    /// Its number in the store, if it is kept there.
    pub row: Option<i64>,
}

/// The two causes are weighed apart, so that a large retained replay crowds out no live message.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Publish,
    Subscribe,
}

impl Queued {
    pub fn from_record(row: i64, record: records::Queued, now: Instant) -> Queued {
        Queued {
            message: Arc::new(Message::from_record(record.message, now)),
            qos: qos(record.qos),
            retain: record.retain,
            subscription_id: record.subscription_id,
            cause: if record.is_replay { Cause::Subscribe } else { Cause::Publish },
            is_lent: false,
            row: Some(row),
        }
    }

    pub fn record(&self, begun: Option<(u16, bool)>) -> records::Queued {
        let Queued { retain, subscription_id, .. } = *self;
        records::Queued {
            message: self.message.record(),
            qos: self.qos.value(),
            retain,
            subscription_id,
            begun,
            is_replay: self.cause == Cause::Subscribe,
        }
    }

    /// What it adds to the memory of all backlogs, as it joins one.
    pub fn join(&self) -> usize {
        self.added_weight(|sharers| sharers.fetch_add(1, Ordering::Relaxed) == 0)
    }

    /// What it frees, as it leaves that.
    pub fn leave(&self) -> usize {
        self.added_weight(|sharers| sharers.fetch_sub(1, Ordering::Relaxed) == 1)
    }

    fn added_weight(&self, is_only_sharer: impl FnOnce(&AtomicU32) -> bool) -> usize {
        // A row is a copy, and after a restart so is its message.
        let may_share = self.cause == Cause::Publish && self.row.is_none();
        if self.is_lent || may_share && !is_only_sharer(&self.message.sharers.0) {
            SHARED_BYTES
        } else {
            self.message.weight()
        }
    }

    pub fn packet(&self, packet_id: Option<NonZeroU16>, dup: bool, now: Instant) -> Outgoing<'_> {
        let Queued { ref message, qos, retain, subscription_id, .. } = *self;
        // [MQTT-3.3.2-6]
        let expiry_seconds = message.properties.message_expiry_interval.map(|interval| {
            let Some(expires) = message.expires else { return interval };
            let left = expires.saturating_duration_since(now).as_millis().div_ceil(1000);
            NonZeroU32::new(left.min(interval.get().into()) as u32).unwrap_or(NonZeroU32::MIN)
        });
        Outgoing {
            message,
            topic: &message.topic,
            alias: None,
            qos,
            retain,
            dup,
            packet_id,
            subscription_id,
            expiry_seconds,
        }
    }
}
