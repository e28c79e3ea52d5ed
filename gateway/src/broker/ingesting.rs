//! Messages that come over HTTP.

use bytes::Bytes;
use rmqtt::codec::v5::PublishAckReason;

use super::Broker;
use super::message::{Message, expiry, qos};
use super::publishing::Sender;
use crate::access::Rights;

pub struct Posted {
    pub topic: String,
    pub payload: Bytes,
    pub qos: u8,
    pub retain: bool,
    pub themes: Vec<String>,
}

pub enum Unaccepted {
    BadTopic(String),
    Forbidden(String),
    /// It may have been delivered all the same.
    NotStored,
}

impl Broker {
    /// Returns when an MQTT publisher would be acknowledged. `who` is for the log.
    pub async fn ingest(&self, who: &str, rights: &Rights, posted: Posted) -> Result<(), Unaccepted> {
        let Posted { topic, payload, qos: level, retain, themes } = posted;
        let routed = {
            let hub = &mut *self.hub.lock();
            if hub.stopping {
                return Err(Unaccepted::NotStored);
            }
            hub.admit(who, &topic, rights.may_write(&topic)).map_err(|answer| {
                let reason = answer.reason_string.map_or(String::new(), |reason| reason.to_string());
                if answer.reason_code == PublishAckReason::TopicNameInvalid {
                    Unaccepted::BadTopic(reason)
                } else {
                    Unaccepted::Forbidden(reason)
                }
            })?;
            let expires = expiry(hub.config.limits.message_expiry_seconds);
            // A copy, since the body may be a slice of the connection's buffer.
            let message =
                Message::from_broker(topic, Bytes::copy_from_slice(&payload), qos(level)).tagged(&themes);
            hub.route(Sender::Http(rights), Message { retain, expires, ..message })
        };
        let is_written = routed.is_written(&self.store, level > 0).await && !routed.has_no_room;
        if is_written || level == 0 { Ok(()) } else { Err(Unaccepted::NotStored) }
    }
}
