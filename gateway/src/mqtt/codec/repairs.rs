//! Valid MQTT 5 packets that the codec refuses, changed into the nearest that it takes.

use rmqtt_codec::v5::DisconnectReasonCode as Code;

use super::properties::id::{MESSAGE_EXPIRY, TOPIC_ALIAS};
use super::{Disconnection, FixedHeader, WILL_FLAG, properties, string_length};

const CLEAN_START: u8 = 0x02;

/// From its flags on. An empty client id gets a new one, which has no session to resume anyway.
pub fn connect(packet: &mut [u8]) -> Option<()> {
    let client_id_at = 3 + properties::length(packet.get(3..)?)?;
    let client_id_length = string_length(packet.get(client_id_at..)?)?;
    if client_id_length == 2 {
        packet[0] |= CLEAN_START;
    }
    if packet[0] & WILL_FLAG != 0 {
        properties::visit(packet.get_mut(client_id_at + client_id_length..)?, repair_expiry)?;
    }
    Some(())
}

/// Also tells a topic alias of 0 from other faults, since it has a reason code of its own.
pub fn publish(packet: &mut [u8], header: FixedHeader) -> Result<(), Disconnection> {
    let packet_id_length = if packet[0] & 0b110 == 0 { 0 } else { 2 };
    let start = string_length(&packet[header.length..]).map(|topic| header.length + topic + packet_id_length);
    let mut has_alias_zero = false;
    if let Some(bytes) = start.and_then(|start| packet.get_mut(start..)) {
        properties::visit(bytes, |id, value| {
            has_alias_zero |= id == TOPIC_ALIAS && value == [0, 0];
            repair_expiry(id, value);
        });
    }
    // [MQTT-3.3.2-8]
    if has_alias_zero {
        Err(Disconnection(Code::TopicAliasInvalid, "a topic alias cannot be 0"))
    } else {
        Ok(())
    }
}

/// An expiry of 0 becomes a second: long enough for those who are connected, and no longer.
fn repair_expiry(id: u8, value: &mut [u8]) {
    if id == MESSAGE_EXPIRY && value == [0; 4] {
        value[3] = 1;
    }
}
