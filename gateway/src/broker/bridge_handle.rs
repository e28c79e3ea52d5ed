//! What a bridge or an export sees of the broker.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytestring::ByteString;
use parking_lot::Mutex;

use super::{Broker, IngestError};
use crate::bridge_queues::{Spool, Status};
use crate::mqtt::{Message, Publisher, QoS};
use crate::report::Loss;
use crate::store::records;

/// How long to wait before a spool that could not be read is tried again.
const RETRY_TIME: Duration = Duration::from_secs(5);
/// With MQTT 5, the retained messages that come this soon after subscribing are taken for the other broker's replay.
const REPLAY_TIME: Duration = Duration::from_secs(5);

pub struct BridgeHandle {
    broker: Broker,
    index: usize,
    spool: Arc<Spool>,
    inbound: Arc<[String]>,
    replays_until: Mutex<Instant>,
    pub name: ByteString,
    pub client_id: String,
    pub status: Option<Status>,
}

/// A message's place in the spool.
#[derive(Clone, Copy)]
pub struct SpoolEntry {
    pub row: i64,
    bytes: usize,
}

impl Broker {
    pub fn bridge_handle(&self, name: &str) -> Option<BridgeHandle> {
        let pipeline = self.pipeline();
        let (index, queue) = pipeline.bridge_queues().find(name)?;
        Some(BridgeHandle {
            broker: self.clone(),
            index,
            spool: queue.spool.clone(),
            inbound: queue.inbound.clone(),
            replays_until: Instant::now().into(),
            name: name.into(),
            client_id: queue.client_id.clone(),
            status: queue.status.clone(),
        })
    }
}

impl BridgeHandle {
    /// Whether the client id will be the same after a restart.
    pub fn is_durable(&self) -> bool {
        self.broker.store.is_durable()
    }

    pub fn set_connected(&self, is_connected: bool) {
        self.spool.set_connected(is_connected);
    }

    /// The other broker is about to send its retained messages.
    pub fn expect_replay(&self) {
        *self.replays_until.lock() = Instant::now() + REPLAY_TIME;
    }

    /// Logs why the link is down, and keeps that for the health page.
    pub fn report_outage(&self, cause: String) {
        self.warn(&cause);
        self.spool.set_cause(cause);
    }

    /// Logs it, unless the same was logged lately.
    pub fn warn(&self, text: impl Display) {
        let (kind, name) = self.spool.title();
        let line = format!("{name}: {text}");
        self.broker.report.warn(kind, &line, &line);
    }

    /// Logs that a message was set aside, unless one on the same topic was lately.
    pub fn warn_set_aside(&self, topic: &str, details: impl Display) {
        self.broker.report.warn(
            "message set aside",
            (&self.name, topic),
            format_args!("{}: {details}", self.name),
        );
    }

    /// Counts a message that was never in the spool.
    pub fn lost(&self, loss: Loss) {
        self.broker.report.lost(loss, &self.name);
    }

    /// Some of the messages after a row, in order. One that cannot be read is `None`.
    pub async fn read_spool(&self, after: i64) -> Vec<(SpoolEntry, Option<records::Message>)> {
        let rows = self.broker.store.read_spool(&self.name, after).await;
        rows.iter()
            .map(|(row, data)| (SpoolEntry { row: *row, bytes: data.len() }, records::decode(data)))
            .collect()
    }

    /// As [`Self::read_spool`], but waits until there is one.
    pub async fn spooled_after(&self, row: i64) -> Vec<(SpoolEntry, Option<records::Message>)> {
        loop {
            let messages = self.read_spool(row).await;
            if !messages.is_empty() {
                return messages;
            }
            let _ = tokio::time::timeout(RETRY_TIME, self.spool.arrival.notified()).await;
        }
    }

    /// Takes a message out of the spool: it has arrived, or it never will.
    pub fn finish(&self, entry: SpoolEntry, loss: Option<Loss>) {
        self.spool.remove(entry.row, entry.bytes, loss.is_none());
        if let Some(loss) = loss {
            self.lost(loss);
        }
    }

    pub async fn commit(&self) {
        self.broker.store.commit().await;
    }

    /// Hands a message from the other broker to the router. The future says whether it may be acknowledged. Further
    /// messages need not wait for that, so many share one sync of the disk.
    ///
    /// Without `knows_retain`, it is also retained where its topic has a retained message, which would go stale.
    pub fn receive(&self, record: records::Message, knows_retain: bool) -> impl Future<Output = bool> {
        let (broker, now) = (&self.broker, Instant::now());
        let mut message = Message::from_record(record, now);
        let is_owed = message.qos != QoS::AtMostOnce;
        // MQTT 3.1.1 flags only a replay as retained.
        let is_replay = message.retain && (!knows_retain || now < *self.replays_until.lock());
        let compare =
            || broker.core.lock().retained_payload(&message.topic).map(|kept| *kept == *message.payload);
        let is_same = if is_replay || !knows_retain { compare() } else { None };
        message.retain |= !knows_retain && is_same.is_some();
        // Heard again, a dead device's last reading would pass for a new one.
        let is_news = !(is_replay && is_same == Some(true));
        let publisher = Publisher::Bridge { index: self.index, filters: self.inbound.clone(), is_replay };
        let submit =
            || broker.submit(&self.name, message, publisher).inspect(|_| self.spool.count_received());
        let routed = is_news.then(submit);
        async move {
            let routed = match routed {
                None => return true,
                Some(Ok(routed)) => routed,
                Some(Err(error)) => return matches!(error, IngestError::Topic(_)),
            };
            if !is_owed && !broker.store.is_behind() && !broker.core.lock().is_inbox_full() {
                return true;
            }
            let Ok(outcome) = routed.await else { return false };
            // What a limit refuses would only come again, and hold up all that follows it.
            broker.is_written(outcome, is_owed).await || !is_owed
        }
    }
}
