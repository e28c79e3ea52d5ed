//! What a bridge sees of the broker.

use std::fmt::Display;
use std::time::{Duration, Instant};

use bytestring::ByteString;
use rmqtt::types::QoS;

use super::SharedHub;
use super::message::{Message, expiry};
use super::outlet::Outlet;
use super::publishing::{Origin, Sender};
use super::report::Loss;
use crate::store::{Store, records};

/// How long to wait before a spool that could not be read is tried again.
const RETRY_TIME: Duration = Duration::from_secs(5);
/// With MQTT 5, the retained messages that come this soon after subscribing are taken for the other broker's replay.
const REPLAY_TIME: Duration = Duration::from_secs(5);

pub struct Port {
    pub(super) hub: SharedHub,
    pub(super) store: Store,
    /// Outlets are only ever added.
    pub(super) index: usize,
    pub name: ByteString,
    pub client_id: String,
}

/// A message's place in the spool.
#[derive(Clone, Copy)]
pub struct Slot {
    pub row: i64,
    bytes: usize,
}

impl Port {
    fn outlet<T>(&self, change: impl FnOnce(&mut Outlet) -> T) -> T {
        change(&mut self.hub.lock().outlets[self.index])
    }

    /// Whether the client id will be the same after a restart.
    pub fn is_durable(&self) -> bool {
        self.store.is_durable()
    }

    pub fn set_connected(&self, is_connected: bool) {
        self.outlet(|outlet| outlet.is_connected = is_connected);
    }

    /// The other broker is about to send its retained messages.
    pub fn expect_replay(&self) {
        self.outlet(|outlet| outlet.replays_until = Instant::now() + REPLAY_TIME);
    }

    /// Logs it, unless the same was logged lately.
    pub fn warn(&self, text: impl Display) {
        let line = format!("{}: {text}", self.name);
        self.hub.lock().report.warnings.warn("bridge", &line, &line);
    }

    /// Logs that a message was set aside, unless one on the same topic was lately.
    pub fn warn_set_aside(&self, topic: &str, details: impl Display) {
        let details = format_args!("{}: {details}", self.name);
        self.hub.lock().report.warnings.warn("message set aside", (&self.name, topic), details);
    }

    /// Counts a message that was never in the spool.
    pub fn lost(&self, loss: Loss) {
        self.hub.lock().report.lost(loss, &self.name);
    }

    /// Some of the messages after a row, in order. One that cannot be read is `None`.
    pub async fn read_spool(&self, after: i64) -> Vec<(Slot, Option<records::Message>)> {
        let rows = self.store.read_spool(&self.name, after).await;
        rows.iter()
            .map(|(row, data)| (Slot { row: *row, bytes: data.len() }, records::decode(data)))
            .collect()
    }

    /// As [`Self::read_spool`], but waits until there is one.
    pub async fn spooled_after(&self, row: i64) -> Vec<(Slot, Option<records::Message>)> {
        let arrival = self.outlet(|outlet| outlet.arrival.clone());
        loop {
            let messages = self.read_spool(row).await;
            if !messages.is_empty() {
                return messages;
            }
            let _ = tokio::time::timeout(RETRY_TIME, arrival.notified()).await;
        }
    }

    /// Takes a message out of the spool: it has arrived, or it never will.
    pub fn finish(&self, slot: Slot, loss: Option<Loss>) {
        let hub = &mut *self.hub.lock();
        let outlet = &mut hub.outlets[self.index];
        outlet.unspool(slot.row, slot.bytes);
        match loss {
            Some(loss) => hub.report.lost(loss, &self.name),
            None => outlet.sent += 1,
        }
    }

    /// Routes a message from the other broker. Returns whether it may be acknowledged.
    ///
    /// Without `knows_retain`, it is also retained where its topic has a retained message, which would go stale.
    pub async fn receive(&self, record: records::Message, knows_retain: bool) -> bool {
        let mut message = Message::from_record(record);
        let is_owed = message.qos != QoS::AtMostOnce;
        let routed = {
            let hub = &mut *self.hub.lock();
            if hub.stopping {
                return false;
            } else if hub.check_topic(&self.name, &message.topic).is_err() {
                return true;
            }
            // MQTT 3.1.1 flags only a replay as retained.
            let is_replay =
                message.retain && (!knows_retain || Instant::now() < hub.outlets[self.index].replays_until);
            message.retain |= !knows_retain && hub.retained.has(&message.topic);
            message.expires = expiry(
                message.properties.message_expiry_interval.or(hub.config.limits.message_expiry_seconds),
            );
            hub.outlets[self.index].received += 1;
            hub.route_from(Sender::Bridge(self.index), message, Origin { is_replay, ..Origin::default() })
        };
        // What a limit refuses would only come again, and hold up all that follows it.
        routed.is_written(&self.store, is_owed).await || !is_owed
    }
}
