//! An application message, apart from whom it goes to.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use bytes::Bytes;
use bytestring::ByteString;
use rmqtt::codec::v5::PublishProperties;
use rmqtt::types::{CodecPublish, QoS};
use tildemq_plugin::{Delivery, Occurrence};

use crate::access::Rights;
use crate::limits::Limits;
use crate::store::{StorageTime, records};

const THEME: &str = "theme";
const SCORE: &str = "score";
const STATE: &str = "state";
/// MQTT gives a string's length in 16 bits.
pub const LONGEST_STRING: usize = u16::MAX as usize;

#[derive(Clone)]
pub struct Message {
    pub topic: ByteString,
    pub payload: Bytes,
    pub qos: QoS,
    pub retain: bool,
    pub properties: PublishProperties,
    pub expires: Option<Instant>,
    /// The topic that a match or an announcement came from, by which access to it is judged.
    pub origin: Option<ByteString>,
}

impl Message {
    /// Copies what a client sent. A packet's parts are slices of the connection's read buffer, so
    /// keeping ten bytes of one would keep kilobytes alive.
    pub fn from_client(packet: &CodecPublish, limits: &Limits) -> Message {
        let copy = |text: &ByteString| ByteString::from(&**text);
        let properties = packet.properties.as_ref().map_or_else(PublishProperties::default, |sent| {
            PublishProperties {
                correlation_data: sent.correlation_data.as_deref().map(Bytes::copy_from_slice),
                message_expiry_interval: sent.message_expiry_interval,
                content_type: sent.content_type.as_ref().map(copy),
                user_properties: sent.user_properties.iter().map(|(k, v)| (copy(k), copy(v))).collect(),
                is_utf8_payload: sent.is_utf8_payload,
                response_topic: sent.response_topic.as_ref().map(copy),
                // These two belong to one connection, not to the message.
                topic_alias: None,
                subscription_ids: Vec::new(),
            }
        });
        let expires = expiry(properties.message_expiry_interval.or(limits.message_expiry_seconds));
        Message {
            topic: copy(&packet.topic),
            payload: Bytes::copy_from_slice(&packet.payload),
            qos: packet.qos,
            retain: packet.retain,
            properties,
            expires,
            origin: None,
        }
    }

    pub fn from_record(record: records::Message) -> Message {
        let expires = record.time_left().and_then(|left| Instant::now().checked_add(left));
        let properties = PublishProperties {
            correlation_data: record.correlation_data,
            message_expiry_interval: record.life_seconds,
            content_type: record.content_type.map(Into::into),
            user_properties: record.user_properties.into_iter().map(|(k, v)| (k.into(), v.into())).collect(),
            is_utf8_payload: record.is_utf8,
            response_topic: record.response_topic.map(Into::into),
            ..PublishProperties::default()
        };
        Message {
            retain: record.retain,
            properties,
            expires,
            origin: record.origin.map(Into::into),
            ..Message::from_broker(record.topic, record.payload, qos(record.qos))
        }
    }

    pub fn record(&self) -> records::Message {
        let (properties, text) = (&self.properties, ByteString::to_string);
        records::Message {
            topic: text(&self.topic),
            payload: self.payload.clone(),
            qos: self.qos.value(),
            retain: self.retain,
            origin: self.origin.as_ref().map(text),
            expires: self.expires.map(StorageTime::at),
            life_seconds: properties.message_expiry_interval,
            content_type: properties.content_type.as_ref().map(text),
            is_utf8: properties.is_utf8_payload,
            response_topic: properties.response_topic.as_ref().map(text),
            correlation_data: properties.correlation_data.clone(),
            user_properties: properties.user_properties.iter().map(|(k, v)| (text(k), text(v))).collect(),
        }
    }

    /// A message of the broker's own.
    pub fn from_broker(topic: impl Into<ByteString>, payload: impl Into<Bytes>, qos: QoS) -> Message {
        Message {
            topic: topic.into(),
            payload: payload.into(),
            qos,
            retain: false,
            properties: PublishProperties::default(),
            expires: None,
            origin: None,
        }
    }

    /// A situation's firing or clearing. `on` gives the topic to deliver it on, from that of its last message.
    pub fn of_occurrence(
        Occurrence { topic, tags, delivery, .. }: Occurrence,
        on: impl Fn(&str) -> ByteString,
    ) -> Message {
        let original = Message::from_broker(topic, "", QoS::ExactlyOnce).tagged(&tags);
        original.matched(delivery, on(&original.topic))
    }

    /// Of a message that has been published, and not of a match.
    pub fn is_readable(&self, rights: &Rights) -> bool {
        rights.may_read(&self.topic) && self.origin.as_ref().is_none_or(|origin| rights.may_read(origin))
    }

    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= Instant::now())
    }

    /// The values of the `theme` user property.
    pub fn themes(&self) -> Vec<String> {
        let properties = self.properties.user_properties.iter();
        properties.filter(|(name, _)| name == THEME).map(|(_, value)| value.to_string()).collect()
    }

    /// This message with one `theme` user property, which lists `tags`.
    pub fn tagged(&self, tags: &[String]) -> Message {
        let (mut message, list) = (self.clone(), tags.join(","));
        if !list.is_empty() && list.len() <= LONGEST_STRING {
            message.set_user_property(THEME, list.into());
        }
        message
    }

    /// What a query delivers on `topic` for this message, which is [`Self::tagged`].
    pub fn matched(&self, rendering: Delivery, topic: ByteString) -> Message {
        let (payload, origin) = (rendering.payload.into(), Some(self.topic.clone()));
        let mut message = Message { topic, payload, origin, properties: self.properties.clone(), ..*self };
        let score = if rendering.score == 1.0 {
            ByteString::from_static("1")
        } else {
            rendering.score.to_string().into()
        };
        message.set_user_property(SCORE, score);
        if let Some(state) = rendering.state {
            message.set_user_property(STATE, ByteString::from_static(state));
        }
        if let Some(content_type) = rendering.content_type {
            message.properties.content_type = Some(ByteString::from_static(content_type));
            message.properties.is_utf8_payload = false;
        }
        message
    }

    fn set_user_property(&mut self, name: &'static str, value: ByteString) {
        let properties = &mut self.properties.user_properties;
        properties.retain(|(other, _)| other != name);
        properties.push((ByteString::from_static(name), value));
    }

    pub fn size(&self) -> usize {
        packet_size(&self.topic, &self.payload, &self.properties)
    }

    /// About the memory that it takes, with what keeps it.
    pub fn weight(&self) -> usize {
        // Each has two strings, however short.
        const PROPERTY_BYTES: usize = 128;
        const KEEPING_BYTES: usize = 400;
        KEEPING_BYTES + self.size() + PROPERTY_BYTES * self.properties.user_properties.len()
    }
}

pub fn expiry(life_seconds: Option<NonZeroU32>) -> Option<Instant> {
    Instant::now().checked_add(Duration::from_secs(life_seconds?.get().into()))
}

pub fn qos(level: u8) -> QoS {
    QoS::try_from(level).unwrap_or(QoS::AtLeastOnce)
}

/// The most that a PUBLISH packet with this content can take, in bytes.
pub fn packet_size(topic: &str, payload: &[u8], properties: &PublishProperties) -> usize {
    // Fixed header 5, topic length 2, packet id 2, property length 4, and the properties of fixed size:
    // expiry 5, subscription identifier 5, topic alias 3, payload format 2.
    const FRAME: usize = 28;
    let strings = [
        properties.correlation_data.as_ref().map(|data| data.len()),
        properties.content_type.as_ref().map(|text| text.len()),
        properties.response_topic.as_ref().map(|text| text.len()),
    ];
    let strings: usize = strings.into_iter().flatten().map(|length| 3 + length).sum();
    let pairs: usize = properties.user_properties.iter().map(|(k, v)| 5 + k.len() + v.len()).sum();
    FRAME + topic.len() + payload.len() + strings + pairs
}
