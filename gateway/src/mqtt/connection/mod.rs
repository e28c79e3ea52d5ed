//! One connection's side of the protocol: bytes and the time go in, requests and bytes come out. It knows no session.
//!
//! Clauses are those of MQTT 5.0, unless they say otherwise.

mod aliases;
mod buffers;
mod replies;

use std::num::{NonZeroU16, NonZeroU32};
use std::time::{Duration, Instant};

use bytestring::ByteString;
use rmqtt_codec::v5::{self, ConnectAck, ConnectAckReason, DisconnectReasonCode as Code, Packet};

use super::codec::{
    self, Disconnection, FixedHeader, Incoming, Outgoing, Protocol, Rejection, UnknownProtocol, Version, kind,
};
use super::commits::Commit;
use aliases::{Aliases, MAX_ALIASES};
use buffers::{Input, Output};
pub use replies::{Replies, Reply, ReplyId, Wait};

/// The most QoS 1 and 2 messages that a client may have sent without an answer.
pub const RECEIVE_MAXIMUM: NonZeroU16 = NonZeroU16::new(1024).unwrap();
/// The most that are sent to a client and not yet acknowledged.
const SEND_MAXIMUM: u16 = 32;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(25);
/// For a socket that takes nothing.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// For the last replies, and for the client to close its side. Closing with input unread would reset the connection,
/// and the client could lose the reason.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// A larger payload is written from the message itself, and not copied for each subscriber.
const COPIED_PAYLOAD_BYTES: usize = 8 << 10;
const LONGEST_REASON: usize = 2048;
/// The most that an accepting CONNACK takes, and what an assigned client id adds.
const CONNACK_BYTES: usize = 19;
const ASSIGNED_ID_BYTES: usize = 35;

#[derive(Clone, Copy, PartialEq)]
enum State {
    AwaitingConnect,
    Authenticating,
    Open,
    Closing,
}

pub enum Event {
    Connect(Box<v5::Connect>),
    Publish(Incoming),
    /// Any other packet.
    Packet(Packet),
    /// It has been answered, as far as its protocol allows.
    Rejected(&'static str),
    Violation(Disconnection),
    /// The client has closed its side, and all that it sent has been read.
    Ended,
}

#[derive(Debug, PartialEq)]
pub enum Timeout {
    Connect,
    KeepAlive,
    Write,
    Close,
}

/// What the CONNACK grants.
pub struct Acceptance {
    pub session_present: bool,
    pub assigned_client_id: Option<ByteString>,
    pub keep_alive: u16,
}

pub struct Connection {
    state: State,
    /// When that began or, while it is open, when the client was last heard.
    since: Instant,
    version: Version,
    is_bridge: bool,
    connect_bytes: usize,
    largest_input: usize,
    largest_output: usize,
    send_maximum: usize,
    wants_reasons: bool,
    keep_alive: u16,
    aliases: Aliases,
    input: Input,
    has_input_ended: bool,
    replies: Replies,
    output: Output,
    blocked_since: Option<Instant>,
}

impl Connection {
    pub fn new(largest_input: usize, now: Instant) -> Connection {
        Connection {
            state: State::AwaitingConnect,
            since: now,
            version: Version::V311,
            is_bridge: false,
            connect_bytes: 0,
            largest_input,
            largest_output: codec::LARGEST_PACKET,
            send_maximum: SEND_MAXIMUM.into(),
            wants_reasons: true,
            keep_alive: 0,
            aliases: Aliases::default(),
            input: Input::default(),
            has_input_ended: false,
            replies: Replies::default(),
            output: Output::default(),
            blocked_since: None,
        }
    }

    pub fn is_v5(&self) -> bool {
        self.version == Version::V5
    }

    pub fn is_bridge(&self) -> bool {
        self.is_bridge
    }

    pub fn is_closing(&self) -> bool {
        self.state == State::Closing
    }

    /// Whether the server has said all that it will.
    pub fn is_done(&self) -> bool {
        self.is_closing() && self.replies.len() == 0 && self.output.front().is_empty()
    }

    pub fn has_input_ended(&self) -> bool {
        self.has_input_ended
    }

    /// [MQTT-3.3.4-9]
    pub fn send_maximum(&self) -> usize {
        self.send_maximum
    }

    pub fn held_bytes(&self) -> usize {
        let connect = if self.state == State::Authenticating { self.connect_bytes } else { 0 };
        connect
            + self.input.held_bytes()
            + self.output.held_bytes()
            + self.replies.held_bytes()
            + self.aliases.held_bytes()
    }

    pub fn receive(&mut self, bytes: &[u8], now: Instant) {
        if self.state == State::Open {
            self.since = now;
        }
        if !self.is_closing() {
            self.input.extend(bytes);
        }
    }

    pub fn end_input(&mut self) {
        self.has_input_ended = true;
    }

    pub fn has_input(&self) -> bool {
        !self.input.unread().is_empty()
    }

    /// The type of the packet that [`Self::poll`] would read. It is 0 for any other event.
    pub fn peek(&self) -> Option<u8> {
        let unread = self.input.unread();
        match FixedHeader::read(unread) {
            _ if self.is_closing() => None,
            Ok(Some(header)) if header.packet_length <= unread.len() => Some(header.kind),
            Ok(Some(header)) if header.packet_length > self.largest_input => Some(0),
            Ok(_)
                if self.state == State::AwaitingConnect
                    && unread.first().is_some_and(|first| *first != 0x10) =>
            {
                Some(0)
            }
            Ok(_) => self.has_input_ended.then_some(0),
            Err(_) => Some(0),
        }
    }

    /// Whether what has arrived must wait: for a login, or for the client to read its replies.
    pub fn is_paused(&self) -> bool {
        self.state == State::Authenticating || self.replies.len() > RECEIVE_MAXIMUM.get().into()
    }

    /// The client is not to blame for its silence while the server does not read.
    pub fn excuse_silence(&mut self, now: Instant) {
        if self.state == State::Open {
            self.since = now;
        }
    }

    /// Reads the next packet, if [`Self::peek`] gives one.
    pub fn poll(&mut self) -> Event {
        let unread = self.input.unread();
        // [MQTT-3.1.0-1]
        if self.state == State::AwaitingConnect && unread.first().is_some_and(|first| *first != 0x10) {
            return Event::Rejected("it does not speak plain MQTT");
        }
        let header = match FixedHeader::read(unread) {
            // [MQTT-3.2.2-15]
            Ok(Some(header)) if header.packet_length > self.largest_input => {
                let reason = "a packet is larger than limits.packet_bytes";
                return Event::Violation(Disconnection(Code::PacketTooLarge, reason));
            }
            Ok(Some(header)) if header.packet_length <= unread.len() => header,
            Ok(_) => return Event::Ended,
            Err(violation) => return Event::Violation(violation),
        };
        let event = match self.state {
            State::AwaitingConnect => self.read_connect(header),
            _ => self.read_packet(header).unwrap_or_else(Event::Violation),
        };
        self.input.consume(header.packet_length);
        event
    }

    fn read_connect(&mut self, header: FixedHeader) -> Event {
        let packet = &self.input.unread()[..header.packet_length];
        let decoded = match Protocol::read(packet, header) {
            Ok(protocol) => {
                (self.version, self.is_bridge) = (protocol.version, protocol.is_bridge);
                protocol.decode_connect(packet, header)
            }
            Err(UnknownProtocol::Name) => return Event::Rejected("it does not speak plain MQTT"),
            // [MQTT-3.1.2-2]
            Err(UnknownProtocol::Level) => Err(Rejection(
                ConnectAckReason::UnsupportedProtocolVersion,
                "its MQTT version is not 3.1, 3.1.1 or 5",
            )),
        };
        match decoded {
            Ok(mut connect) => {
                // It is kept until its login has been checked.
                connect.user_properties = Vec::new();
                let will_properties =
                    connect.last_will.as_ref().map_or(0, |will| size_of_val(&*will.user_properties));
                (self.state, self.connect_bytes) =
                    (State::Authenticating, header.packet_length + will_properties);
                self.largest_output =
                    connect.max_packet_size.map_or(self.largest_output, |most| most.get() as usize);
                self.send_maximum =
                    connect.receive_max.map_or(SEND_MAXIMUM, u16::from).min(SEND_MAXIMUM).into();
                self.wants_reasons = connect.request_problem_info;
                self.keep_alive = connect.keep_alive;
                self.aliases = Aliases::new(connect.topic_alias_max);
                // [MQTT-3.2.0-1] and [MQTT-3.1.2-24] could not both be kept.
                if self.largest_output
                    < CONNACK_BYTES + if connect.client_id.is_empty() { ASSIGNED_ID_BYTES } else { 0 }
                {
                    let reason = "its maximum packet size is too small for a CONNACK";
                    self.reject(Rejection(ConnectAckReason::ImplementationSpecificError, reason));
                    return Event::Rejected(reason);
                }
                Event::Connect(connect)
            }
            Err(rejection) => {
                self.reject(rejection);
                Event::Rejected(rejection.1)
            }
        }
    }

    fn read_packet(&mut self, header: FixedHeader) -> Result<Event, Disconnection> {
        // [MQTT-3.1.0-2]
        if header.kind == kind::CONNECT {
            return Err(Disconnection(Code::ProtocolError, "it sent a second CONNECT"));
        }
        let packet = &self.input.unread()[..header.packet_length];
        if header.kind == kind::PUBLISH
            && let Some(plain) = Incoming::read_plain(self.version, packet, header)
        {
            return Ok(Event::Publish(plain));
        }
        let mut publish = match codec::decode(self.version, packet, header)? {
            Packet::Publish(publish) => publish,
            other => return Ok(Event::Packet(other)),
        };
        self.aliases.resolve(&mut publish)?;
        let incoming = Incoming::from(*publish);
        if incoming.message.has_null_in_properties() {
            return Err(Disconnection(Code::MalformedPacket, "a property holds a null character"));
        }
        Ok(Event::Publish(incoming))
    }

    pub fn accept(&mut self, acceptance: Acceptance, wait: Wait, now: Instant) {
        let Acceptance { session_present, assigned_client_id, keep_alive } = acceptance;
        let ack = ConnectAck {
            session_present,
            assigned_client_id,
            receive_max: RECEIVE_MAXIMUM,
            max_packet_size: self.largest_input.try_into().ok(),
            topic_alias_max: MAX_ALIASES,
            server_keepalive_sec: (keep_alive != self.keep_alive).then_some(keep_alive),
            ..ConnectAck::default()
        };
        (self.state, self.since, self.keep_alive) = (State::Open, now, keep_alive);
        self.reply(Packet::ConnectAck(ack.into()), wait);
    }

    /// Follow it with [`Self::close`].
    pub fn reject(&mut self, Rejection(reason_code, reason): Rejection) {
        let ack = ConnectAck { reason_code, reason_string: Some(reason.into()), ..ConnectAck::default() };
        self.reply(Packet::ConnectAck(ack.into()), Wait::NOTHING);
    }

    /// Reads no more. The replies that are owed still leave, and then the reason.
    pub fn close(&mut self, reason: Option<Disconnection>, now: Instant) {
        // No DISCONNECT goes before a CONNACK, by [MQTT-3.14.0-1].
        if let Some(Disconnection(code, reason)) = reason.filter(|_| self.state == State::Open) {
            let packet = v5::Disconnect { reason_string: Some(reason.into()), ..v5::Disconnect::new(code) };
            self.reply(Packet::Disconnect(packet), Wait::NOTHING);
        }
        if !self.is_closing() {
            (self.state, self.since, self.input) = (State::Closing, now, Input::default());
        }
    }

    pub fn reply(&mut self, packet: Packet, wait: Wait) -> ReplyId {
        self.replies.push(Reply { packet, wait, topic: None })
    }

    pub fn replies(&mut self) -> &mut Replies {
        &mut self.replies
    }

    /// In its turn, unless that would make it wait for the router.
    pub fn answer_ping(&mut self, output_limit: usize) {
        if self.replies.would_hold_back_ping()
            && self.replies.has_first_left()
            && !self.is_congested(output_limit)
        {
            self.send(Packet::PingResponse);
        } else {
            self.reply(Packet::PingResponse, Wait::NOTHING);
        }
    }

    /// Encodes the replies whose time has come.
    pub fn send_replies(&mut self, committed: Commit, output_limit: usize) {
        // They have room of their own, so that a client who writes before it reads is not stuck behind its messages.
        while self.output.held_bytes() < 2 * output_limit
            && let Some(packet) = self.replies.pop_ready(committed)
        {
            self.send(packet);
        }
    }

    /// About so many bytes of messages are to follow.
    pub fn expect_output(&mut self, bytes: usize) {
        self.output.expected_bytes = bytes;
    }

    pub fn is_congested(&self, output_limit: usize) -> bool {
        self.output.has_shared() || self.output.held_bytes() >= output_limit
    }

    pub fn takes_messages(&self) -> bool {
        self.state == State::Open && !self.replies.hold_back_messages()
    }

    /// Any packet but a PUBLISH. One that is too large for the client loses its reason string, and then is left out.
    pub fn send(&mut self, mut packet: Packet) {
        // [MQTT-3.1.2-29]
        let may_explain =
            self.wants_reasons || matches!(packet, Packet::ConnectAck(_) | Packet::Disconnect(_));
        if let Some(reason) = reason_string(&mut packet).and_then(Option::take).filter(|_| may_explain) {
            let (mut explained, length) = (packet.clone(), reason.floor_char_boundary(LONGEST_REASON));
            // [MQTT-1.5.4-2]
            let reason = reason[..length].replace(char::is_control, " ");
            if let Some(place) = reason_string(&mut explained) {
                *place = Some(reason.into());
            }
            if self.encode(explained) {
                return;
            }
        }
        self.encode(packet);
    }

    /// Returns false if it is too large for the client, by [MQTT-3.1.2-24].
    pub fn send_publish(&mut self, publish: Outgoing<'_>) -> bool {
        let is_sent = self.send_aliased(publish)
            || publish.write_head(self.version, self.largest_output, self.output.tail());
        match &publish.message.payload {
            _ if !is_sent => self.output.release_if_empty(),
            payload if payload.len() > COPIED_PAYLOAD_BYTES => self.output.append_shared(payload.clone()),
            payload => self.output.tail().extend_from_slice(payload),
        }
        is_sent
    }

    /// All but its payload.
    fn send_aliased(&mut self, publish: Outgoing<'_>) -> bool {
        let Some((alias, is_known)) = self.aliases.choose(publish.topic) else { return false };
        let aliased =
            Outgoing { alias: Some(alias), topic: if is_known { "" } else { publish.topic }, ..publish };
        let is_sent = aliased.write_head(self.version, self.largest_output, self.output.tail());
        if is_sent && !is_known {
            self.aliases.note_sent(publish.topic);
        }
        is_sent
    }

    /// Returns whether it fits.
    fn encode(&mut self, packet: Packet) -> bool {
        let output = self.output.tail();
        let start = output.len();
        let fits = codec::encode(self.version, packet, output).is_ok()
            && output.len() - start <= self.largest_output;
        if !fits {
            output.truncate(start);
        }
        self.output.release_if_empty();
        fits
    }

    pub fn output(&self) -> &[u8] {
        self.output.front()
    }

    /// The socket has taken so much of [`Self::output`], which may be nothing.
    pub fn written(&mut self, count: usize, now: Instant) {
        if count == 0 {
            self.blocked_since.get_or_insert(now);
        } else {
            self.blocked_since = None;
            self.output.consume(count);
        }
    }

    pub fn timeout(&self, now: Instant) -> Option<Timeout> {
        let passed = now.saturating_duration_since(self.since);
        let is_stuck = self.blocked_since.is_some_and(|since| now >= since + WRITE_TIMEOUT);
        match self.state {
            State::AwaitingConnect if passed >= CONNECT_TIMEOUT => Some(Timeout::Connect),
            State::Open if silence_limit(self.keep_alive).is_some_and(|limit| passed >= limit) => {
                Some(Timeout::KeepAlive)
            }
            State::Open if is_stuck => Some(Timeout::Write),
            State::Closing if passed >= CLOSE_TIMEOUT => Some(Timeout::Close),
            _ => None,
        }
    }
}

/// [MQTT-3.1.2-22]
pub fn silence_limit(keep_alive: u16) -> Option<Duration> {
    NonZeroU32::new(keep_alive.into()).map(|seconds| Duration::from_millis(1500) * seconds.get())
}

fn reason_string(packet: &mut Packet) -> Option<&mut Option<ByteString>> {
    match packet {
        Packet::ConnectAck(ack) => Some(&mut ack.reason_string),
        Packet::PublishAck(ack) | Packet::PublishReceived(ack) => Some(&mut ack.reason_string),
        Packet::SubscribeAck(ack) => Some(&mut ack.reason_string),
        Packet::Disconnect(packet) => Some(&mut packet.reason_string),
        _ => None,
    }
}
