//! Why the other broker refused something or a connection ended, and whether a packet of ours may be the cause.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind};

/// A longer reason string is cut.
const MAX_TEXT_BYTES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blame {
    /// An outage, or a fault on this side.
    Link,
    /// The broker says that it is over a quota, busy or going away. It may take the same packet later.
    Broker,
    /// Ambiguous: brokers answer this way both for a packet that they will never accept and during an outage.
    Unclear,
    /// The broker will never take the packet.
    Packet,
}

impl Blame {
    pub fn may_be_refusal(self) -> bool {
        matches!(self, Blame::Unclear | Blame::Packet)
    }
}

#[derive(Debug)]
pub struct Failure {
    pub blame: Blame,
    pub cause: String,
}

impl Failure {
    pub fn new(blame: Blame, cause: impl Display) -> Failure {
        Failure { blame, cause: cause.to_string() }
    }

    pub fn of_link(cause: impl Display) -> Failure {
        Failure::new(Blame::Link, cause)
    }

    /// Closing is MQTT 3.1.1's only way to refuse anything, and MQTT 5 allows it too.
    pub fn closed() -> Failure {
        Failure::new(Blame::Unclear, "it closed the connection")
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        match error.kind() {
            ErrorKind::UnexpectedEof
            | ErrorKind::ConnectionReset
            | ErrorKind::ConnectionAborted
            | ErrorKind::BrokenPipe => Failure::closed(),
            _ => Failure::of_link(error),
        }
    }
}

/// A reason code and the broker's reason string. The code stays a number, since brokers send codes in packets for which
/// the standard does not list them.
#[derive(Debug)]
pub struct Reason {
    pub packet: &'static str,
    pub code: u8,
    pub text: String,
    pub is_from_cluster: bool,
}

impl Reason {
    pub const NO_SUBSCRIBERS: u8 = 0x10;
    pub const RETAIN_NOT_SUPPORTED: u8 = 0x9A;
    pub const QOS_NOT_SUPPORTED: u8 = 0x9B;

    pub fn new(packet: &'static str, code: u8, texts: impl IntoIterator<Item = String>) -> Reason {
        let mut text = texts.into_iter().collect::<Vec<_>>().join("; ");
        text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        Reason { packet, code, text, is_from_cluster: false }
    }

    pub fn is_success(&self) -> bool {
        self.code < 0x80
    }

    pub fn blame(&self) -> Blame {
        match self.code {
            // RabbitMQ says this while any subscriber's queue is on a node that is down.
            0x83 if self.is_from_cluster => Blame::Unclear,
            // In a DISCONNECT they may also be about the connection, or a login that has expired.
            0x83 | 0x87 if self.packet == "PUBACK" => Blame::Packet,
            0x90 | 0x95 | 0x99 => Blame::Packet,
            ..0x80 | 0x88..=0x8E | 0x91 | 0x93 | 0x96..=0x98 | 0x9C | 0x9D | 0x9F | 0xA0 => Blame::Broker,
            _ => Blame::Unclear,
        }
    }

    /// From section 2.4 of MQTT 5, and 3.2.2.3 of MQTT 3.1.1.
    fn name(&self) -> &'static str {
        match self.code {
            0x00 => "normal disconnection",
            0x01 | 0x84 => "unsupported protocol version",
            0x02 | 0x85 => "client identifier not valid",
            0x03 | 0x88 => "server unavailable",
            0x04 | 0x86 => "bad user name or password",
            0x05 | 0x87 => "not authorized",
            0x80 => "unspecified error",
            0x81 => "malformed packet",
            0x82 => "protocol error",
            0x83 => "implementation specific error",
            0x89 => "server busy",
            0x8A => "banned",
            0x8B => "server shutting down",
            0x8C => "bad authentication method",
            0x8D => "keep alive timeout",
            0x8E => "session taken over",
            0x8F => "topic filter invalid",
            0x90 => "topic name invalid",
            0x91 => "packet identifier in use",
            0x93 => "receive maximum exceeded",
            0x94 => "topic alias invalid",
            0x95 => "packet too large",
            0x96 => "message rate too high",
            0x97 => "quota exceeded",
            0x98 => "administrative action",
            0x99 => "payload format invalid",
            0x9A => "retain not supported",
            0x9B => "QoS not supported",
            0x9C => "use another server",
            0x9D => "server moved",
            0x9E => "shared subscriptions not supported",
            0x9F => "connection rate exceeded",
            0xA0 => "maximum connect time",
            0xA1 => "subscription identifiers not supported",
            0xA2 => "wildcard subscriptions not supported",
            _ => "unknown reason",
        }
    }
}

impl Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} 0x{:02X}, {}", self.packet, self.code, self.name())?;
        if self.text.is_empty() { Ok(()) } else { write!(out, ": {}", self.text) }
    }
}

impl From<Reason> for Failure {
    fn from(reason: Reason) -> Failure {
        Failure::new(reason.blame(), reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_code_about_the_message_itself_blames_it() {
        let blame = |packet, code| Reason::new(packet, code, None).blame();
        let blaming = |packet| (0..=255).filter(move |code| blame(packet, *code) == Blame::Packet);
        assert_eq!(blaming("PUBACK").collect::<Vec<_>>(), [0x83, 0x87, 0x90, 0x95, 0x99]);
        assert_eq!(blaming("DISCONNECT").collect::<Vec<_>>(), [0x90, 0x95, 0x99]);
        for code in [0x00, 0x89, 0x8B, 0x8D, 0x8E, 0x91, 0x93, 0x96, 0x97, 0x98, 0x9C, 0x9D, 0x9F, 0xA0] {
            assert_eq!(blame("DISCONNECT", code), Blame::Broker, "{code:#x}");
        }
    }
}
