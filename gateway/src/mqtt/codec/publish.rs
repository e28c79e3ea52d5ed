//! PUBLISH, which nearly all traffic is. The codec takes several allocations for each, and cannot tell a packet's size
//! before it is written, or leave its payload where it is.

use std::num::{NonZeroU16, NonZeroU32};

use bytes::{BufMut, Bytes, BytesMut};
use rmqtt_codec::types::{Publish, QoS};

use super::properties::id;
use super::{FixedHeader, Version};
use crate::mqtt::message::Message;

const LONGEST_BODY: usize = (1 << 28) - 1;

/// A client's PUBLISH.
pub struct Incoming {
    pub message: Message,
    pub packet_id: Option<NonZeroU16>,
    pub dup: bool,
}

impl From<Publish> for Incoming {
    fn from(packet: Publish) -> Incoming {
        Incoming { packet_id: packet.packet_id, dup: packet.dup, message: Message::from_client(packet) }
    }
}

impl Incoming {
    /// Of a whole PUBLISH. `None` leaves it to the codec: it has properties, or a fault.
    pub fn read_plain(version: Version, packet: &[u8], header: FixedHeader) -> Option<Incoming> {
        let (flags, qos) = (packet[0], QoS::try_from(packet[0] >> 1 & 0b11).ok()?);
        let (length, rest) = packet[header.length..].split_first_chunk()?;
        let (topic, mut rest) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
        let mut packet_id = None;
        if qos != QoS::AtMostOnce {
            let (number, after) = rest.split_first_chunk()?;
            (packet_id, rest) = (Some(NonZeroU16::new(u16::from_be_bytes(*number))?), after);
        }
        if version == Version::V5 {
            rest = rest.strip_prefix(&[0])?;
        }
        let topic = str::from_utf8(topic).ok().filter(|topic| !topic.is_empty())?;
        let message =
            Message { retain: flags & 1 != 0, ..Message::new(topic, Bytes::copy_from_slice(rest), qos) };
        Some(Incoming { message, packet_id, dup: flags & 0b1000 != 0 })
    }
}

/// A PUBLISH to a client: a message, and what differs between its subscribers.
#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub message: &'a Message,
    /// Empty where the alias stands for it.
    pub topic: &'a str,
    pub alias: Option<NonZeroU16>,
    pub qos: QoS,
    pub retain: bool,
    pub dup: bool,
    pub packet_id: Option<NonZeroU16>,
    pub subscription_id: Option<NonZeroU32>,
    pub expiry_seconds: Option<NonZeroU32>,
}

impl Outgoing<'_> {
    /// Appends all but the payload. Returns false, with nothing written, if the whole would be larger than `largest`.
    pub fn write_head(&self, version: Version, largest: usize, output: &mut BytesMut) -> bool {
        let (mut properties, mut body) = (Length(0), Length(self.message.payload.len()));
        body.string(self.topic.as_bytes());
        body.add(if self.packet_id.is_some() { 2 } else { 0 });
        if version == Version::V5 {
            self.write_properties(&mut properties);
            body.variable(properties.0);
            body.add(properties.0);
        }
        let mut whole = Length(body.0.saturating_add(1));
        whole.variable(body.0);
        if body.0 > LONGEST_BODY || whole.0 > largest {
            return false;
        }
        output.bytes(&[0x30 | u8::from(self.dup) << 3 | self.qos.value() << 1 | u8::from(self.retain)]);
        output.variable(body.0);
        output.string(self.topic.as_bytes());
        if let Some(packet_id) = self.packet_id {
            output.put_u16(packet_id.get());
        }
        if version == Version::V5 {
            output.variable(properties.0);
            self.write_properties(output);
        }
        true
    }

    fn write_properties(&self, output: &mut impl Writer) {
        let properties = &*self.message.properties;
        if let Some(alias) = self.alias {
            output.bytes(&[id::TOPIC_ALIAS]);
            output.bytes(&alias.get().to_be_bytes());
        }
        if let Some(seconds) = self.expiry_seconds {
            output.bytes(&[id::MESSAGE_EXPIRY]);
            output.bytes(&seconds.get().to_be_bytes());
        }
        if properties.is_utf8_payload {
            output.bytes(&[id::PAYLOAD_FORMAT, 1]);
        }
        if let Some(content_type) = &properties.content_type {
            output.bytes(&[id::CONTENT_TYPE]);
            output.string(content_type.as_bytes());
        }
        if let Some(topic) = &properties.response_topic {
            output.bytes(&[id::RESPONSE_TOPIC]);
            output.string(topic.as_bytes());
        }
        if let Some(data) = &properties.correlation_data {
            output.bytes(&[id::CORRELATION_DATA]);
            output.string(data);
        }
        if let Some(subscription_id) = self.subscription_id {
            output.bytes(&[id::SUBSCRIPTION_ID]);
            output.variable(subscription_id.get() as usize);
        }
        // [MQTT-3.3.2-18]
        for (name, value) in &properties.user_properties {
            output.bytes(&[id::USER]);
            output.string(name.as_bytes());
            output.string(value.as_bytes());
        }
    }
}

/// Lets the same code measure and write.
trait Writer {
    fn bytes(&mut self, bytes: &[u8]);

    fn string(&mut self, bytes: &[u8]);

    /// A variable byte integer.
    fn variable(&mut self, mut number: usize) {
        while number > 0x7f {
            self.bytes(&[number as u8 | 0x80]);
            number >>= 7;
        }
        self.bytes(&[number as u8]);
    }
}

impl Writer for BytesMut {
    fn bytes(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }

    fn string(&mut self, bytes: &[u8]) {
        self.extend_from_slice(&(bytes.len() as u16).to_be_bytes());
        self.extend_from_slice(bytes);
    }
}

struct Length(usize);

impl Length {
    fn add(&mut self, more: usize) {
        self.0 = self.0.saturating_add(more);
    }
}

impl Writer for Length {
    fn bytes(&mut self, bytes: &[u8]) {
        self.add(bytes.len());
    }

    /// A match's topic may be longer than a string can be, and then no packet holds it.
    fn string(&mut self, bytes: &[u8]) {
        self.add(if bytes.len() > u16::MAX.into() { usize::MAX } else { 2 + bytes.len() });
    }
}
