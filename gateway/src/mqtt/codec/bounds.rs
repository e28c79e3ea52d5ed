//! Bounds on the lists in a packet. Decoded, an item of a few bytes takes dozens, so they are checked before.

use super::{FixedHeader, Version, kind, properties, string_length};

const MOST_PROPERTY_BYTES: usize = 256 << 10;
const MOST_FILTERS: usize = 16_384;
pub const EXCEEDED: &str = "a packet has at most 256 KiB of properties, and 16,384 filters";

/// Of a whole packet that a client may send. A malformed one is left to the codec, which stops at the same place.
pub fn are_exceeded(version: Version, packet: &[u8], header: FixedHeader) -> bool {
    packet.len() > MOST_FILTERS && check(version, packet, header).unwrap_or(false)
}

fn check(version: Version, packet: &[u8], header: FixedHeader) -> Option<bool> {
    let body = &packet[header.length..];
    let mut rest = body.get(
        match header.kind {
            kind::CONNECT => string_length(body)? + 4,
            kind::PUBLISH => string_length(body)? + if packet[0] & 0b110 == 0 { 0 } else { 2 },
            kind::SUBSCRIBE | kind::UNSUBSCRIBE => 2,
            kind::DISCONNECT | kind::AUTH => 1,
            _ => 3,
        }..,
    )?;
    if version == Version::V5 {
        let mut length = properties::length(rest)?;
        rest = rest.get(length..)?;
        if header.kind == kind::CONNECT && body[string_length(body)? + 1] & super::WILL_FLAG != 0 {
            let will = string_length(rest).and_then(|client_id| rest.get(client_id..));
            length += will.and_then(properties::length).unwrap_or(0);
        }
        if length > MOST_PROPERTY_BYTES {
            return Some(true);
        }
    }
    if matches!(header.kind, kind::SUBSCRIBE | kind::UNSUBSCRIBE) {
        let options = usize::from(header.kind == kind::SUBSCRIBE);
        for _ in 0..MOST_FILTERS {
            rest = rest.get(string_length(rest)? + options..)?;
        }
        return Some(!rest.is_empty());
    }
    Some(false)
}
