//! An application message, apart from whom it goes to.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use bytestring::ByteString;
use rmqtt_codec::types::{Publish, QoS};
use rmqtt_codec::v5::PublishProperties;
use tildemq_plugin::{Delivery, Occurrence};

use super::properties::Properties;
use crate::access::Rights;
use crate::input::Input;
use crate::store::{StorageTime, records};

const THEME: &str = "theme";
const SCORE: &str = "score";
const STATE: &str = "state";
/// MQTT gives a string's length in 16 bits.
const LONGEST_STRING: usize = u16::MAX as usize;

#[derive(Clone)]
pub struct Message {
    pub topic: ByteString,
    pub payload: Bytes,
    pub qos: QoS,
    pub retain: bool,
    pub properties: Properties,
    pub expires: Option<Instant>,
    /// The topic that a match or an announcement came from, by which access to it is judged.
    pub origin: Option<ByteString>,
    pub sharers: Sharers,
}

/// How many backlogs share a message, and so count its memory once. None shares a clone yet.
#[derive(Default)]
pub struct Sharers(pub(super) AtomicU32);

impl Clone for Sharers {
    fn clone(&self) -> Sharers {
        Sharers::default()
    }
}

impl Message {
    /// All but the payload is copied, since a match may keep those parts long after the packet is gone.
    pub fn from_client(packet: Publish) -> Message {
        let copy = |text: ByteString| ByteString::from(&*text);
        let properties =
            packet.properties.map_or_else(PublishProperties::default, |sent| PublishProperties {
                correlation_data: sent.correlation_data.as_deref().map(Bytes::copy_from_slice),
                message_expiry_interval: sent.message_expiry_interval,
                content_type: sent.content_type.map(copy),
                user_properties: sent.user_properties.into_iter().map(|(k, v)| (copy(k), copy(v))).collect(),
                is_utf8_payload: sent.is_utf8_payload,
                response_topic: sent.response_topic.map(copy),
                // These two belong to one connection, not to the message.
                topic_alias: None,
                subscription_ids: Vec::new(),
            });
        Message {
            retain: packet.retain,
            properties: properties.into(),
            ..Message::new(copy(packet.topic), packet.payload, packet.qos)
        }
    }

    /// Starts its life: the one that its publisher gave it, or else `default_seconds`.
    pub fn start_expiring(&mut self, default_seconds: Option<NonZeroU32>, now: Instant) {
        let life = self.properties.message_expiry_interval.or(default_seconds);
        self.expires = life.and_then(|seconds| now.checked_add(Duration::from_secs(seconds.get().into())));
    }

    pub fn from_record(record: records::Message, now: Instant) -> Message {
        let expires = record.time_left().and_then(|left| now.checked_add(left));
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
            properties: properties.into(),
            expires,
            origin: record.origin.map(Into::into),
            ..Message::new(record.topic, record.payload, qos(record.qos))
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

    pub fn new(topic: impl Into<ByteString>, payload: impl Into<Bytes>, qos: QoS) -> Message {
        Message {
            topic: topic.into(),
            payload: payload.into(),
            qos,
            retain: false,
            properties: Properties::default(),
            expires: None,
            origin: None,
            sharers: Sharers::default(),
        }
    }

    /// A situation's firing or clearing. `on` gives the topic to deliver it on, from that of its last message.
    pub fn of_occurrence(
        Occurrence { topic, tags, delivery, .. }: Occurrence,
        on: impl Fn(&str) -> ByteString,
    ) -> Message {
        let original = Message::new(topic, "", QoS::ExactlyOnce);
        original.matched(&tags, delivery.into(), on(&original.topic))
    }

    /// Of a message that has been published, and not of a match.
    pub fn is_readable(&self, rights: &Rights) -> bool {
        rights.may_read(&self.topic) && self.origin.as_ref().is_none_or(|origin| rights.may_read(origin))
    }

    /// [MQTT-1.5.4-2] forbids that, and a subscriber that was sent one would disconnect.
    pub(super) fn has_null_in_properties(&self) -> bool {
        let PublishProperties { content_type, response_topic, user_properties, .. } = &*self.properties;
        let pairs = user_properties.iter().flat_map(|(name, value)| [name, value]);
        content_type.iter().chain(response_topic).chain(pairs).any(|text| text.contains('\0'))
    }

    pub fn has_expired(&self, now: Instant) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }

    /// `themes` are its own [`Self::themes`].
    pub fn input<'a>(&'a self, themes: &'a [String], client: &'a str, arrival: SystemTime) -> Input<'a> {
        let (topic, payload, retain) = (&*self.topic, &*self.payload, self.retain);
        Input {
            topic,
            payload,
            themes,
            client,
            retain,
            arrival,
            original_topic: None,
            has_source_apart: false,
        }
    }

    /// The values of the `theme` user property.
    pub fn themes(&self) -> Vec<String> {
        let properties = self.properties.user_properties.iter();
        properties.filter(|(name, _)| name == THEME).map(|(_, value)| value.to_string()).collect()
    }

    /// This message with one `theme` user property, which lists `tags`.
    pub fn tagged(&self, tags: &[String]) -> Message {
        let mut message = self.clone();
        set_themes(&mut message.properties, tags);
        message
    }

    /// What a query delivers on `topic` for this message, which has these `tags`.
    pub fn matched(&self, tags: &[String], delivery: Arc<Delivery>, topic: ByteString) -> Message {
        let mut properties = PublishProperties::clone(&self.properties);
        set_themes(&mut properties, tags);
        let score = if delivery.score == 1.0 {
            ByteString::from_static("1")
        } else {
            delivery.score.to_string().into()
        };
        set_user_property(&mut properties, SCORE, score);
        if let Some(state) = delivery.situation_state() {
            set_user_property(&mut properties, STATE, ByteString::from_static(state.as_str()));
        }
        if let Some(content_type) = delivery.content_type {
            properties.content_type = Some(ByteString::from_static(content_type));
            properties.is_utf8_payload = false;
        }
        let (payload, origin) = (Bytes::from_owner(PayloadOf(delivery)), Some(self.topic.clone()));
        Message {
            topic,
            payload,
            origin,
            properties: properties.into(),
            sharers: Sharers::default(),
            ..*self
        }
    }

    pub fn on_topic(&self, topic: ByteString) -> Message {
        let (payload, properties, origin) =
            (self.payload.clone(), self.properties.clone(), self.origin.clone());
        Message { topic, payload, properties, origin, sharers: Sharers::default(), ..*self }
    }

    /// About its size as a packet.
    #[inline]
    pub fn size(&self) -> usize {
        const HEADER_BYTES: usize = 28;
        HEADER_BYTES + self.topic.len() + self.payload.len() + self.properties.size()
    }

    /// About the memory that it takes, with what keeps it.
    pub fn weight(&self) -> usize {
        // Each has two strings, however short.
        const PROPERTY_BYTES: usize = 128;
        const KEEPING_BYTES: usize = 400;
        KEEPING_BYTES + self.size() + PROPERTY_BYTES * self.properties.user_properties.len()
    }
}

/// Lends a delivery's bytes to a message, without a copy.
struct PayloadOf(Arc<Delivery>);

impl AsRef<[u8]> for PayloadOf {
    fn as_ref(&self) -> &[u8] {
        &self.0.payload
    }
}

fn set_themes(properties: &mut PublishProperties, tags: &[String]) {
    let list = tags.join(",");
    if !list.is_empty() && list.len() <= LONGEST_STRING {
        set_user_property(properties, THEME, list.into());
    }
}

fn set_user_property(properties: &mut PublishProperties, name: &'static str, value: ByteString) {
    properties.user_properties.retain(|(other, _)| other != name);
    properties.user_properties.push((ByteString::from_static(name), value));
}

pub fn qos(level: u8) -> QoS {
    QoS::try_from(level).unwrap_or(QoS::AtLeastOnce)
}
