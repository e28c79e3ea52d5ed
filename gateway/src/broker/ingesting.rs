//! Messages that come over HTTP or a bridge.

use bytes::Bytes;
use tokio::sync::oneshot;

use super::Broker;
use crate::access::Rights;
use crate::clock::Now;
use crate::mqtt::{Message, Outcome, Publisher, TopicRefusal, qos};

pub struct Posted {
    pub topic: String,
    pub payload: Bytes,
    pub qos: u8,
    pub retain: bool,
    pub themes: Vec<String>,
}

pub enum IngestError {
    Topic(TopicRefusal),
    /// It may have been delivered all the same.
    NotStored,
}

impl Broker {
    /// Returns when an MQTT publisher would be acknowledged. `who` is for the log.
    pub async fn ingest(&self, who: &str, rights: &Rights, posted: Posted) -> Result<(), IngestError> {
        let Posted { topic, payload, qos: level, retain, themes } = posted;
        // A copy, since the body may be a slice of the connection's buffer.
        let message = Message::new(topic, Bytes::copy_from_slice(&payload), qos(level)).tagged(&themes);
        let routed = self.submit(who, Message { retain, ..message }, Publisher::Http(rights.clone()))?;
        let outcome = routed.await.map_err(|_| IngestError::NotStored)?;
        let is_written = self.is_written(outcome, level > 0).await && !outcome.has_no_room;
        if is_written || level == 0 { Ok(()) } else { Err(IngestError::NotStored) }
    }

    /// Plain subscribers have the message at once. The receiver is told when the router has finished with it.
    pub(super) fn submit(
        &self,
        who: &str,
        message: Message,
        publisher: Publisher,
    ) -> Result<oneshot::Receiver<Outcome>, IngestError> {
        let ((done, routed), mut core) = (oneshot::channel(), self.core.lock());
        if core.is_stopping() {
            return Err(IngestError::NotStored);
        }
        let may_write = publisher.rights().is_none_or(|rights| rights.may_write(&message.topic));
        core.admit(who, &message.topic, may_write).map_err(IngestError::Topic)?;
        core.submit(message, publisher, Now::read(), Box::new(|outcome| _ = done.send(outcome)));
        drop(core);
        self.worker.notify();
        Ok(routed)
    }

    /// Waits for the store if the publisher `is_owed` an acknowledgement, or would outrun the disk.
    pub(super) async fn is_written(&self, outcome: Outcome, is_owed: bool) -> bool {
        !(outcome.must_store && (is_owed || self.store.is_behind())) || self.store.commit().await
    }
}
