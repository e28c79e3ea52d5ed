//! MQTT 3.1 and 3.1.1 packets as those of MQTT 5, and back.

use bytes::BytesMut;
use rmqtt_codec::error::{DecodeError, EncodeError};
use rmqtt_codec::types::QoS;
use rmqtt_codec::v3::{self, Packet as Old, SubscribeReturnCode};
use rmqtt_codec::v5::{self, ConnectAckReason, Packet, PublishAck, PublishAck2, PublishAck2Reason};
use tokio_util::codec::{Decoder, Encoder};

use super::{Version, kind};

const DUP: u8 = 0x08;

pub fn decode(version: Version, mut buffer: BytesMut) -> Result<Packet, DecodeError> {
    // MQTT 3.1 also flags a repeated PUBREL, SUBSCRIBE or UNSUBSCRIBE.
    if version == Version::V31 && buffer[0] >> 4 != kind::PUBLISH {
        buffer[0] &= !DUP;
    }
    let ack = |packet_id| PublishAck { packet_id, ..PublishAck::default() };
    let reason_code = PublishAck2Reason::Success;
    let ack2 =
        |packet_id| PublishAck2 { packet_id, reason_code, properties: Vec::new(), reason_string: None };
    Ok(match v3::Codec::default().decode(&mut buffer)?.ok_or(DecodeError::InvalidLength)?.0 {
        Old::Connect(old) => Packet::Connect(connect(*old).into()),
        Old::Publish(publish) => Packet::Publish(publish),
        Old::PublishAck { packet_id } => Packet::PublishAck(ack(packet_id)),
        Old::PublishReceived { packet_id } => Packet::PublishReceived(ack(packet_id)),
        Old::PublishRelease { packet_id } => Packet::PublishRelease(ack2(packet_id)),
        Old::PublishComplete { packet_id } => Packet::PublishComplete(ack2(packet_id)),
        Old::Subscribe { packet_id, topic_filters } => {
            let with_options =
                |(filter, qos)| (filter, v5::SubscriptionOptions { qos, ..Default::default() });
            let topic_filters = topic_filters.into_iter().map(with_options).collect();
            Packet::Subscribe(v5::Subscribe {
                packet_id,
                id: None,
                user_properties: Vec::new(),
                topic_filters,
            })
        }
        Old::Unsubscribe { packet_id, topic_filters } => {
            Packet::Unsubscribe(v5::Unsubscribe { packet_id, user_properties: Vec::new(), topic_filters })
        }
        Old::PingRequest => Packet::PingRequest,
        Old::Disconnect => Packet::Disconnect(v5::Disconnect::default()),
        Old::ConnectAck(_) | Old::SubscribeAck { .. } | Old::UnsubscribeAck { .. } | Old::PingResponse => {
            return Err(DecodeError::UnsupportedPacketType);
        }
    })
}

fn connect(old: v3::Connect) -> v5::Connect {
    let will = |v3::LastWill { qos, retain, topic, message }| v5::LastWill {
        qos,
        retain,
        topic,
        message,
        will_delay_interval_sec: None,
        correlation_data: None,
        message_expiry_interval: None,
        content_type: None,
        user_properties: Vec::new(),
        is_utf8_payload: None,
        response_topic: None,
    };
    v5::Connect {
        clean_start: old.clean_session,
        session_expiry_interval_secs: if old.clean_session { 0 } else { u32::MAX },
        keep_alive: old.keep_alive,
        last_will: old.last_will.map(will),
        client_id: old.client_id,
        username: old.username,
        password: old.password,
        ..v5::Connect::default()
    }
}

pub fn encode(version: Version, packet: Packet, output: &mut BytesMut) -> Result<(), EncodeError> {
    let old = match packet {
        Packet::ConnectAck(ack) => {
            let Some(return_code) = return_code(ack.reason_code) else { return Ok(()) };
            // MQTT 3.1 reserves that bit.
            let session_present = ack.session_present && version != Version::V31;
            Old::ConnectAck(v3::ConnectAck { return_code, session_present })
        }
        Packet::PublishAck(ack) => Old::PublishAck { packet_id: ack.packet_id },
        Packet::PublishReceived(ack) => Old::PublishReceived { packet_id: ack.packet_id },
        Packet::PublishRelease(ack) => Old::PublishRelease { packet_id: ack.packet_id },
        Packet::PublishComplete(ack) => Old::PublishComplete { packet_id: ack.packet_id },
        Packet::SubscribeAck(ack) => {
            let code = |code| {
                QoS::try_from(u8::from(code))
                    .map_or(SubscribeReturnCode::Failure, SubscribeReturnCode::Success)
            };
            Old::SubscribeAck { packet_id: ack.packet_id, status: ack.status.into_iter().map(code).collect() }
        }
        Packet::UnsubscribeAck(ack) => Old::UnsubscribeAck { packet_id: ack.packet_id },
        Packet::PingResponse => Old::PingResponse,
        _ => return Ok(()),
    };
    v3::Codec::default().encode(old, output)
}

/// `None` where the server closes without a CONNACK, by [MQTT-3.1.4-1] of 3.1.1.
fn return_code(reason: ConnectAckReason) -> Option<v3::ConnectAckReason> {
    Some(match reason {
        ConnectAckReason::Success => v3::ConnectAckReason::ConnectionAccepted,
        ConnectAckReason::UnsupportedProtocolVersion => v3::ConnectAckReason::UnacceptableProtocolVersion,
        ConnectAckReason::ClientIdentifierNotValid => v3::ConnectAckReason::IdentifierRejected,
        ConnectAckReason::BadUserNameOrPassword => v3::ConnectAckReason::BadUserNameOrPassword,
        ConnectAckReason::NotAuthorized => v3::ConnectAckReason::NotAuthorized,
        ConnectAckReason::ServerUnavailable => v3::ConnectAckReason::ServiceUnavailable,
        _ => return None,
    })
}
