//! Packets from and to bytes, by rmqtt-codec. Every version's packets are handled as those of MQTT 5.

mod bounds;
mod properties;
mod publish;
mod repairs;
mod v3;

use bytes::{BufMut, BytesMut};
use rmqtt_codec::error::{DecodeError, EncodeError};
use rmqtt_codec::v5::{self, ConnectAckReason, DisconnectReasonCode as Code, Packet, ToReasonCode};
use tokio_util::codec::{Decoder, Encoder};

pub use publish::{Incoming, Outgoing};

/// The most that a packet's length can say, with its fixed header.
pub const LARGEST_PACKET: usize = (1 << 28) + 4;
/// Mosquitto's bridges set it in the protocol level.
const BRIDGE_BIT: u8 = 0x80;
const WILL_FLAG: u8 = 0x04;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    V31,
    V311,
    V5,
}

/// Why the server ends a connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Disconnection(pub Code, pub &'static str);

/// Why the server does not accept a CONNECT.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rejection(pub ConnectAckReason, pub &'static str);

/// The high half of a packet's first byte.
pub mod kind {
    pub const CONNECT: u8 = 1;
    pub const CONNACK: u8 = 2;
    pub const PUBLISH: u8 = 3;
    pub const PUBACK: u8 = 4;
    pub const PUBREC: u8 = 5;
    pub const PUBREL: u8 = 6;
    pub const PUBCOMP: u8 = 7;
    pub const SUBSCRIBE: u8 = 8;
    pub const SUBACK: u8 = 9;
    pub const UNSUBSCRIBE: u8 = 10;
    pub const UNSUBACK: u8 = 11;
    pub const PINGREQ: u8 = 12;
    pub const PINGRESP: u8 = 13;
    pub const DISCONNECT: u8 = 14;
    pub const AUTH: u8 = 15;
}

#[derive(Clone, Copy)]
pub struct FixedHeader {
    pub kind: u8,
    pub length: usize,
    /// With the header.
    pub packet_length: usize,
}

impl FixedHeader {
    /// `None` until it is whole.
    pub fn read(bytes: &[u8]) -> Result<Option<FixedHeader>, Disconnection> {
        match read_length(bytes.get(1..).unwrap_or_default()) {
            Some((rest, digits)) => Ok(Some(FixedHeader {
                kind: bytes[0] >> 4,
                length: 1 + digits,
                packet_length: 1 + digits + rest,
            })),
            None if bytes.len() < 5 => Ok(None),
            None => Err(Disconnection(Code::MalformedPacket, "a packet's length has more than four bytes")),
        }
    }
}

/// A variable byte integer, and how many bytes it takes.
#[inline]
fn read_length(bytes: &[u8]) -> Option<(usize, usize)> {
    let digits = 1 + bytes.iter().take(4).position(|byte| byte & 0x80 == 0)?;
    Some((bytes[..digits].iter().rev().fold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f)), digits))
}

/// With the two bytes that give it.
fn string_length(bytes: &[u8]) -> Option<usize> {
    Some(2 + usize::from(u16::from_be_bytes(*bytes.first_chunk()?)))
}

/// What a CONNECT says before the rest of it can be read.
#[derive(Clone, Copy)]
pub struct Protocol {
    pub version: Version,
    pub is_bridge: bool,
    level_at: usize,
}

pub enum UnknownProtocol {
    Name,
    Level,
}

impl Protocol {
    pub fn read(connect: &[u8], header: FixedHeader) -> Result<Protocol, UnknownProtocol> {
        let names: [&[u8]; 2] = [b"\0\x04MQTT", b"\0\x06MQIsdp"];
        let name = names.into_iter().find(|name| connect[header.length..].starts_with(name));
        let level_at = header.length + name.ok_or(UnknownProtocol::Name)?.len();
        let level = *connect.get(level_at).ok_or(UnknownProtocol::Name)?;
        let version = match level & !BRIDGE_BIT {
            3 => Version::V31,
            4 => Version::V311,
            5 => Version::V5,
            _ => return Err(UnknownProtocol::Level),
        };
        Ok(Protocol { version, is_bridge: level & BRIDGE_BIT != 0, level_at })
    }

    pub fn decode_connect(self, connect: &[u8], header: FixedHeader) -> Result<Box<v5::Connect>, Rejection> {
        if bounds::are_exceeded(self.version, connect, header) {
            return Err(Rejection(ConnectAckReason::QuotaExceeded, bounds::EXCEEDED));
        }
        let mut connect = connect.to_vec();
        connect[self.level_at] &= !BRIDGE_BIT;
        if self.version == Version::V5 {
            repairs::connect(&mut connect[self.level_at + 1..]);
        }
        match decode_as_it_is(self.version, &connect) {
            Ok(Packet::Connect(connect)) => Ok(connect),
            // [MQTT-3.1.3-8] of 3.1.1
            Err(DecodeError::InvalidClientId) => Err(Rejection(
                ConnectAckReason::ClientIdentifierNotValid,
                "a persistent session needs a client id",
            )),
            _ => Err(Rejection(ConnectAckReason::MalformedPacket, "its CONNECT is malformed")),
        }
    }
}

/// Of one whole packet. Its parts share a copy of those bytes, and keep no others alive.
pub fn decode(version: Version, packet: &[u8], header: FixedHeader) -> Result<Packet, Disconnection> {
    if matches!(header.kind, kind::CONNACK | kind::SUBACK | kind::UNSUBACK | kind::PINGRESP) {
        return Err(Disconnection(Code::ProtocolError, "it sent a packet that only servers send"));
    } else if bounds::are_exceeded(version, packet, header) {
        return Err(Disconnection(Code::QuotaExceeded, bounds::EXCEEDED));
    }
    let mut decoded = decode_as_it_is(version, packet);
    if decoded.is_err() && (version, header.kind) == (Version::V5, kind::PUBLISH) {
        let mut packet = packet.to_vec();
        repairs::publish(&mut packet, header)?;
        decoded = decode_as_it_is(version, &packet);
    }
    decoded.map_err(|error| match error {
        // [MQTT-1.5.4-1]
        DecodeError::Utf8Error => Disconnection(Code::MalformedPacket, "a string is not UTF-8"),
        DecodeError::UnsupportedPacketType => {
            Disconnection(Code::MalformedPacket, "a packet's type or flags are invalid")
        }
        DecodeError::InvalidTopicName => Disconnection(Code::TopicNameInvalid, "a topic cannot be empty"),
        DecodeError::InvalidTopicFilter => Disconnection(Code::ProtocolError, "a topic filter is missing"),
        other => Disconnection(other.to_reason_code(), "a packet is malformed"),
    })
}

fn decode_as_it_is(version: Version, packet: &[u8]) -> Result<Packet, DecodeError> {
    // The codec reserves room for a next header, which would otherwise take a second buffer.
    let mut buffer = BytesMut::with_capacity(packet.len() + 5);
    buffer.put_slice(packet);
    match version {
        Version::V5 => Ok(v5::Codec::default().decode(&mut buffer)?.ok_or(DecodeError::InvalidLength)?.0),
        _ => v3::decode(version, buffer),
    }
}

/// Appends any packet but a PUBLISH, or nothing. What an older version cannot say is left out.
pub fn encode(version: Version, packet: Packet, output: &mut BytesMut) -> Result<(), EncodeError> {
    let start = output.len();
    let outcome = match version {
        Version::V5 => v5::Codec::default().encode(packet, output),
        _ => v3::encode(version, packet, output),
    };
    outcome.inspect_err(|_| output.truncate(start))
}
