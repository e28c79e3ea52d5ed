//! MQTT 5 properties, as they lie in a packet.

use super::{read_length, string_length};

/// Those of a PUBLISH or a will, from section 2.2.2.2.
pub mod id {
    pub const PAYLOAD_FORMAT: u8 = 0x01;
    pub const MESSAGE_EXPIRY: u8 = 0x02;
    pub const CONTENT_TYPE: u8 = 0x03;
    pub const RESPONSE_TOPIC: u8 = 0x08;
    pub const CORRELATION_DATA: u8 = 0x09;
    pub const SUBSCRIPTION_ID: u8 = 0x0b;
    pub const WILL_DELAY: u8 = 0x18;
    pub const TOPIC_ALIAS: u8 = 0x23;
    pub const USER: u8 = 0x26;
}

/// Of the properties that `bytes` starts with, and of the bytes that give it.
pub fn length(bytes: &[u8]) -> Option<usize> {
    read_length(bytes).map(|(length, digits)| digits + length)
}

/// Those of a PUBLISH or a will, from their length on. It stops at one that is malformed.
pub fn visit(bytes: &mut [u8], mut visit: impl FnMut(u8, &mut [u8])) -> Option<()> {
    let (length, digits) = read_length(bytes)?;
    let mut rest = bytes.get_mut(digits..digits + length)?;
    while let [id, tail @ ..] = rest {
        let length = match *id {
            id::PAYLOAD_FORMAT => 1,
            id::TOPIC_ALIAS => 2,
            id::MESSAGE_EXPIRY | id::WILL_DELAY => 4,
            id::CONTENT_TYPE | id::RESPONSE_TOPIC | id::CORRELATION_DATA => string_length(tail)?,
            id::SUBSCRIPTION_ID => read_length(tail)?.1,
            id::USER => {
                string_length(tail).and_then(|name| Some(name + string_length(tail.get(name..)?)?))?
            }
            _ => return None,
        };
        let (value, after) = tail.split_at_mut_checked(length)?;
        visit(*id, value);
        rest = after;
    }
    Some(())
}
