//! The packets of MQTT 3.1.1 and 5, as one set of types.
//!
//! `rumqttc` does most of the work. Answers are read here, since it drops a DISCONNECT that has a reason code and no
//! properties, and fails on a code that it does not expect in that packet. Mosquitto sends both.

use std::num::NonZeroU32;

use anyhow::{Context, bail};
use bytes::{Buf, Bytes, BytesMut};
use rumqttc::v5::mqttbytes::{QoS, v5};

use super::failure::Reason;
use super::transport::Frame;
use crate::bridge_queues::Status;
use crate::bridge_settings::{Bridge, Protocol};
use crate::store::records::Message;

pub const PINGREQ: [u8; 2] = [0xC0, 0];

/// Time enough to connect again after a reload, or to another node, before the centre is told that the site is down.
const WILL_DELAY_SECONDS: u32 = 3;

pub enum Incoming {
    ConnAck {
        reason: Reason,
        has_session: bool,
        properties: Option<Box<v5::ConnAckProperties>>,
    },
    /// With its packet id, which is 0 at QoS 0.
    Publish(Box<Message>, u16),
    /// A PUBLISH over `limits.packet_bytes`: its topic and packet id.
    TooLarge(String, u16),
    PubAck(u16, Reason),
    SubAck(u16, Vec<Reason>),
    PingResp,
    Disconnect(Reason),
}

pub enum Outgoing {
    V3(rumqttc::Packet),
    V5(Box<v5::Packet>),
}

pub struct Login<'a> {
    pub id: &'a str,
    /// Without it, the session is clean.
    pub session_seconds: Option<u32>,
    /// Its `offline` is the will.
    pub status: Option<&'a Status>,
}

impl Outgoing {
    pub fn connect(
        settings: &Bridge,
        &Login { id, session_seconds, status }: &Login<'_>,
        largest: u32,
    ) -> Outgoing {
        let (keep_alive, is_clean) = (settings.keep_alive_seconds, session_seconds.is_none());
        let (user, password) = (settings.user.as_deref(), settings.password.as_deref().unwrap_or_default());
        if settings.protocol == Protocol::V3 {
            let login = user.map(|user| rumqttc::Login::new(user, password));
            let will = |status: &Status| {
                rumqttc::LastWill::new(
                    &status.topic,
                    status.offline.clone(),
                    rumqttc::QoS::AtLeastOnce,
                    false,
                )
            };
            let last_will = status.map(will);
            let packet = rumqttc::Connect {
                keep_alive,
                clean_session: is_clean,
                login,
                last_will,
                ..rumqttc::Connect::new(id)
            };
            return Outgoing::V3(rumqttc::Packet::Connect(packet));
        }
        let will = status.map(|status| {
            let properties = v5::LastWillProperties {
                delay_interval: Some(WILL_DELAY_SECONDS),
                payload_format_indicator: None,
                message_expiry_interval: None,
                content_type: None,
                response_topic: None,
                correlation_data: None,
                user_properties: Vec::new(),
            };
            v5::LastWill::new(
                &status.topic,
                status.offline.clone(),
                QoS::AtLeastOnce,
                false,
                Some(properties),
            )
        });
        // A will waits no longer than its session lasts [MQTT 5, 3.1.3.2.2].
        let session_seconds = session_seconds.or(status.map(|_| 2 * WILL_DELAY_SECONDS));
        let is_clean = session_seconds.is_none();
        let properties = Some(v5::ConnectProperties {
            session_expiry_interval: session_seconds,
            max_packet_size: Some(largest),
            ..v5::ConnectProperties::new()
        });
        let packet = v5::Connect { keep_alive, client_id: id.into(), clean_start: is_clean, properties };
        Outgoing::V5(
            v5::Packet::Connect(packet, will, user.map(|user| v5::Login::new(user, password))).into(),
        )
    }

    /// At QoS 1 if it has a packet id, whatever the message's own.
    pub fn publish(protocol: Protocol, message: Message, packet_id: Option<u16>) -> Outgoing {
        let (pkid, retain) = (packet_id.unwrap_or(0), message.retain);
        if protocol == Protocol::V3 {
            let qos = packet_id.map_or(rumqttc::QoS::AtMostOnce, |_| rumqttc::QoS::AtLeastOnce);
            let packet = rumqttc::Publish::from_bytes(message.topic, qos, message.payload);
            return Outgoing::V3(rumqttc::Packet::Publish(rumqttc::Publish { pkid, retain, ..packet }));
        }
        let left = message.time_left().filter(|_| message.life_seconds.is_some());
        let properties = v5::PublishProperties {
            payload_format_indicator: message.is_utf8.then_some(1),
            message_expiry_interval: left.map(|left| left.as_millis().div_ceil(1000).max(1) as u32),
            response_topic: message.response_topic,
            correlation_data: message.correlation_data,
            user_properties: message.user_properties,
            content_type: message.content_type,
            ..Default::default()
        };
        let qos = packet_id.map_or(QoS::AtMostOnce, |_| QoS::AtLeastOnce);
        let packet = v5::Publish::new(message.topic, qos, message.payload, Some(properties));
        Outgoing::V5(v5::Packet::Publish(v5::Publish { pkid, retain, ..packet }).into())
    }

    pub fn subscribe(protocol: Protocol, filters: &[&str], pkid: u16) -> Outgoing {
        if protocol == Protocol::V3 {
            let filter =
                |path: &&str| rumqttc::SubscribeFilter::new((*path).into(), rumqttc::QoS::AtLeastOnce);
            let filters = filters.iter().map(filter).collect();
            return Outgoing::V3(rumqttc::Packet::Subscribe(rumqttc::Subscribe { pkid, filters }));
        }
        let filter = |path: &&str| v5::Filter {
            nolocal: true,
            preserve_retain: true,
            ..v5::Filter::new(*path, QoS::AtLeastOnce)
        };
        let filters = filters.iter().map(filter).collect();
        Outgoing::V5(v5::Packet::Subscribe(v5::Subscribe { pkid, filters, properties: None }).into())
    }

    /// The same in both versions.
    pub fn puback(packet_id: u16) -> Outgoing {
        Outgoing::V3(rumqttc::Packet::PubAck(rumqttc::PubAck::new(packet_id)))
    }

    pub fn size(&self) -> usize {
        match self {
            Outgoing::V3(packet) => packet.size(),
            Outgoing::V5(packet) => packet.size(),
        }
    }

    pub fn write(&self, output: &mut BytesMut) -> anyhow::Result<()> {
        match self {
            Outgoing::V3(packet) => packet.write(output, usize::MAX)?,
            Outgoing::V5(packet) => packet.write(output, None)?,
        };
        Ok(())
    }
}

pub fn decode(protocol: Protocol, mut frame: Frame) -> anyhow::Result<Incoming> {
    let first = *frame.bytes.first().context("an empty packet")?;
    if first >> 4 == 3 && !frame.is_too_large {
        return publish(protocol, &mut frame.bytes);
    }
    let body = &mut frame.bytes.freeze().slice(frame.body_start..);
    Ok(match first >> 4 {
        2 => {
            let (flags, code) = (body.try_get_u8()?, body.try_get_u8()?);
            let properties = if body.is_empty() { None } else { v5::ConnAckProperties::read(body)? };
            let texts =
                properties.iter().flat_map(|stated| [&stated.reason_string, &stated.server_reference]);
            let reason = Reason::new("CONNACK", code, texts.flatten().cloned());
            Incoming::ConnAck { reason, has_session: flags & 1 == 1, properties: properties.map(Box::new) }
        }
        3 => {
            let length = usize::from(body.try_get_u16()?);
            let topic = String::from_utf8_lossy(body.get(..length).context("a topic is cut short")?).into();
            body.advance(length);
            Incoming::TooLarge(topic, if first & 0b110 == 0 { 0 } else { body.try_get_u16()? })
        }
        4 => {
            let (packet_id, code) = (body.try_get_u16()?, body.try_get_u8().unwrap_or(0));
            let text =
                v5::PubAckProperties::read(body).ok().flatten().and_then(|stated| stated.reason_string);
            Incoming::PubAck(packet_id, Reason::new("PUBACK", code, text))
        }
        9 => {
            let packet_id = body.try_get_u16()?;
            let properties = if protocol == Protocol::V5 { v5::SubAckProperties::read(body)? } else { None };
            let text = properties.and_then(|stated| stated.reason_string);
            // One more than was asked for is enough to see that the count is wrong.
            let codes = body.iter().take(super::subscriptions::MAX_FILTERS + 1);
            Incoming::SubAck(
                packet_id,
                codes.map(|code| Reason::new("SUBACK", *code, text.clone())).collect(),
            )
        }
        13 => Incoming::PingResp,
        14 => {
            let code = body.try_get_u8().unwrap_or(0);
            let properties = v5::DisconnectProperties::extract(body).ok().flatten();
            let texts =
                properties.into_iter().flat_map(|stated| [stated.reason_string, stated.server_reference]);
            Incoming::Disconnect(Reason::new("DISCONNECT", code, texts.flatten()))
        }
        kind => bail!("a packet of type {kind} was not expected"),
    })
}

fn publish(protocol: Protocol, bytes: &mut BytesMut) -> anyhow::Result<Incoming> {
    if protocol == Protocol::V3 {
        let rumqttc::Packet::Publish(sent) = rumqttc::Packet::read(bytes, usize::MAX)? else {
            bail!("not a PUBLISH")
        };
        let message = message(sent.topic, &sent.payload, sent.qos as u8, sent.retain);
        return Ok(Incoming::Publish(message.into(), sent.pkid));
    }
    let v5::Packet::Publish(sent) = v5::Packet::read(bytes, None)? else { bail!("not a PUBLISH") };
    let (topic, stated) = (String::from_utf8_lossy(&sent.topic).into(), sent.properties.unwrap_or_default());
    let message = Message {
        life_seconds: stated
            .message_expiry_interval
            .map(|seconds| NonZeroU32::new(seconds).unwrap_or(NonZeroU32::MIN)),
        content_type: stated.content_type,
        is_utf8: stated.payload_format_indicator == Some(1),
        response_topic: stated.response_topic,
        correlation_data: stated.correlation_data.as_deref().map(Bytes::copy_from_slice),
        user_properties: stated.user_properties,
        ..message(topic, &sent.payload, sent.qos as u8, sent.retain)
    };
    Ok(Incoming::Publish(message.into(), sent.pkid))
}

/// Copies the payload, which is a slice of the connection's read buffer.
fn message(topic: String, payload: &[u8], qos: u8, retain: bool) -> Message {
    Message { topic, payload: Bytes::copy_from_slice(payload), qos, retain, ..Message::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(protocol: Protocol, first: u8, body: &[u8], is_too_large: bool) -> anyhow::Result<Incoming> {
        let bytes = [&[first, body.len() as u8], body].concat().as_slice().into();
        decode(protocol, Frame { bytes, body_start: 2, is_too_large })
    }

    #[test]
    fn a_reason_is_read_in_its_short_and_its_long_form() {
        for (first, body, expected) in [
            (0xE0, &b""[..], "DISCONNECT 0x00, normal disconnection"),
            (0xE0, b"\x90", "DISCONNECT 0x90, topic name invalid"),
            (0xE0, b"\x9D\x04\x1C\0\x01b", "DISCONNECT 0x9D, server moved: b"),
            (0x40, b"\0\x01\x95", "PUBACK 0x95, packet too large"),
            (0x40, b"\0\x01\x83\x05\x1F\0\x02no", "PUBACK 0x83, implementation specific error: no"),
            (0x20, b"\0\x01", "CONNACK 0x01, unsupported protocol version"),
        ] {
            let (Incoming::Disconnect(reason)
            | Incoming::PubAck(_, reason)
            | Incoming::ConnAck { reason, .. }) = read(Protocol::V5, first, body, false).unwrap()
            else {
                panic!("{expected}")
            };
            assert_eq!(reason.to_string(), expected);
        }
    }

    #[test]
    fn rubbish_is_an_error_and_no_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        let likely = [0, 0, 0, 1, 2, 3, 5, 0x0B, 0x1F, 0x26, 0x80, 0xFF];
        let errors = (0..50_000).filter(|_| {
            let body: Vec<_> = (0..random.usize(..12)).filter_map(|_| random.choice(likely)).collect();
            let protocol = if random.bool() { Protocol::V3 } else { Protocol::V5 };
            read(protocol, random.u8(..), &body, random.bool()).is_err()
        });
        assert!((25_000..50_000).contains(&errors.count()));
    }
}
