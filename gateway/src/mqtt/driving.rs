//! The core's side towards the network: bytes in and out, commits, and time.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use bytestring::ByteString;
use rmqtt_codec::v5::{DisconnectReasonCode as Code, Packet, PublishAck2Reason};

use super::backlog::{Sink, release};
use super::client::{Client, Pressure};
use super::codec::Disconnection;
use super::commits::Commit;
use super::connection::{Connection, Event, Timeout, Wait};
use super::{ConnectionId, Core};
use crate::clock::Now;
use crate::report::Refused;

/// How often timers are looked at.
const TICK: Duration = Duration::from_millis(250);
/// The same, while anything waits for the router.
pub(super) const BUSY_TICK: Duration = Duration::from_millis(10);
/// How much is read from a socket, or encoded for one, at a time.
const CHUNK_BYTES: usize = 32 << 10;
/// The same, while half of all buffer space is taken. A connection that holds no more is never closed for it.
const SMALL_CHUNK_BYTES: usize = 2 << 10;

pub enum Step {
    /// A packet has been served. There may be more.
    Served,
    /// The same, and the router has a job.
    Queued,
    /// Answer with [`Core::finish_login`].
    Login(LoginRequest),
    NeedsInput,
    /// It will be [ready](Core::take_ready) when it can go on.
    Paused,
}

pub struct LoginRequest {
    pub user: Option<ByteString>,
    pub password: Bytes,
}

impl Core {
    pub fn open(&mut self, address: IpAddr, now: Now) -> ConnectionId {
        if self.pending.len() >= self.settings.limits.pending_connections
            && let Some(oldest) = self.pending.pop_first()
        {
            if self.clients.get(&oldest).is_some_and(|client| !client.connection.is_closing()) {
                self.refuse_connection(oldest, "it did not log in soon enough");
            }
            self.abort(oldest, now);
        }
        // The number wraps round on a 32-bit machine.
        let id = loop {
            self.last_connection = self.last_connection.wrapping_add(1) % (usize::MAX / 2);
            if !self.clients.contains_key(&ConnectionId(self.last_connection)) {
                break ConnectionId(self.last_connection);
            }
        };
        self.clients
            .insert(id, Client::new(Connection::new(self.largest_packet, now.steady), address).into());
        self.pending.insert(id);
        id
    }

    pub fn chunk_bytes(&self) -> usize {
        if self.buffer_bytes < self.settings.limits.buffer_bytes / 2 {
            CHUNK_BYTES
        } else {
            SMALL_CHUNK_BYTES
        }
    }

    pub fn receive(&mut self, id: ConnectionId, bytes: &[u8], now: Now) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        if client.unrouted_bytes == 0 && !client.connection.has_input() {
            client.waiting_since = None;
        }
        client.connection.receive(bytes, now.steady);
        count_buffers(client, &mut self.buffer_bytes);
        self.free_buffers(now);
    }

    /// What TLS and WebSocket hold for a connection counts among its buffers.
    pub fn set_transport_bytes(&mut self, id: ConnectionId, bytes: usize, now: Now) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        client.transport_bytes = bytes;
        count_buffers(client, &mut self.buffer_bytes);
        self.free_buffers(now);
    }

    /// The socket will give no more.
    pub fn end_input(&mut self, id: ConnectionId) {
        if let Some(client) = self.clients.get_mut(&id) {
            client.connection.end_input();
        }
    }

    /// Past the limit, closes the connections that hold the most.
    fn free_buffers(&mut self, now: Now) {
        if self.buffer_bytes <= self.settings.limits.buffer_bytes {
            return;
        }
        let held = self.clients.iter().map(|(id, client)| (client.counted_bytes, *id));
        let mut large: Vec<_> = held.filter(|(bytes, _)| *bytes > 4 * SMALL_CHUNK_BYTES).collect();
        tiny_sort::stable::sort(&mut large);
        while self.buffer_bytes > self.settings.limits.buffer_bytes / 4 * 3
            && let Some((_, id)) = large.pop()
        {
            let reason = "the connections' buffers are full, and it held the most";
            self.warn_of_closing(id, reason);
            self.close(id, Some(Disconnection(Code::QuotaExceeded, reason)), now);
            // That frees its input. One that is behind with reading is not waited for.
            if self.clients.get(&id).is_some_and(|client| client.counted_bytes > SMALL_CHUNK_BYTES) {
                self.abort(id, now);
            }
        }
    }

    /// Serves a connection's next packet. Once it says to stop, [`Self::poll_transmit`] may have replies.
    pub fn poll(&mut self, id: ConnectionId, now: Now) -> Step {
        let (pressure, jobs) = (self.pressure(), self.inbox.jobs.len());
        let Some(client) = self.clients.get_mut(&id) else { return Step::Paused };
        if client.subscribing.as_ref().is_some_and(|request| request.awaits.is_none()) {
            self.continue_subscribing(id, now);
        } else if client.connection.is_paused() {
            return Step::Paused;
        } else if let Some(next) = client.connection.peek() {
            if client.must_wait(next, self.commits.finished(), pressure, now.steady) {
                self.waiting.insert(id);
                return Step::Paused;
            }
            match client.connection.poll() {
                Event::Connect(request) => return self.begin_login(id, request, now),
                Event::Publish(packet) => {
                    self.publish(id, packet, now).unwrap_or_else(|fault| self.close_for(id, fault, now))
                }
                Event::Packet(packet) => {
                    self.serve(id, packet, now).unwrap_or_else(|fault| self.close_for(id, fault, now))
                }
                Event::Violation(fault) => self.close_for(id, fault, now),
                Event::Rejected(reason) => {
                    self.refuse_connection(id, reason);
                    self.close(id, None, now);
                }
                Event::Ended => self.close(id, None, now),
            }
        } else {
            return Step::NeedsInput;
        }
        if self.inbox.jobs.len() > jobs { Step::Queued } else { Step::Served }
    }

    fn pressure(&self) -> Pressure {
        if self.inbox.is_gathering() {
            return Pressure::Gathering;
        }
        let (bytes, limit) = (self.inbox.bytes(), self.settings.limits.inbox_bytes);
        if bytes < limit {
            Pressure::Low
        } else if bytes < 2 * limit + self.largest_packet {
            // With room for a packet, so that one large message stops no other publisher.
            Pressure::Full
        } else {
            Pressure::Overfull
        }
    }

    fn serve(&mut self, id: ConnectionId, packet: Packet, now: Now) -> Result<(), Disconnection> {
        let output_limit = self.chunk_bytes();
        let Some(client) = self.clients.get_mut(&id) else { return Ok(()) };
        let Some(session) = client.session_id().and_then(|id| self.sessions.get_mut(id)) else {
            return Ok(());
        };
        match packet {
            Packet::PublishRelease(packet) => self.release(id, packet.packet_id),
            Packet::PublishAck(ack) => session.backlog.acknowledge(ack.packet_id),
            Packet::PublishComplete(ack) => session.backlog.acknowledge(ack.packet_id),
            // [MQTT-4.4.0-2]
            Packet::PublishReceived(ack) if u8::from(ack.reason_code) >= 0x80 => {
                session.backlog.acknowledge(ack.packet_id)
            }
            Packet::PublishReceived(ack) => {
                if !session.backlog.note_received(ack.packet_id, || self.commits.request(id)) {
                    client
                        .connection
                        .reply(release(ack.packet_id, PublishAck2Reason::PacketIdNotFound), Wait::NOTHING);
                }
            }
            Packet::Subscribe(packet) => self.begin_subscribing(id, packet),
            Packet::Unsubscribe(packet) => self.unsubscribe(id, packet),
            // [MQTT-3.12.4-1]
            Packet::PingRequest => client.connection.answer_ping(output_limit),
            Packet::Disconnect(packet) => return self.disconnect(id, &packet, now),
            // The connection lets no other through.
            _ => return Err(Disconnection(Code::ProtocolError, "AUTH is not supported")),
        }
        Ok(())
    }

    /// What to write next. Follow it with [`Self::written`].
    pub fn poll_transmit(&mut self, id: ConnectionId, now: Instant) -> &[u8] {
        let output_limit = self.chunk_bytes();
        let Some(client) = self.clients.get_mut(&id) else { return &[] };
        let was_paused = client.connection.is_paused();
        client.connection.send_replies(self.commits.finished(), output_limit);
        if was_paused && !client.connection.is_paused() {
            self.ready.push(id);
        }
        if let Some(session) = client.session_id().and_then(|id| self.sessions.get_mut(id)) {
            session.has_woken = false;
            if client.connection.takes_messages()
                && !client.subscribing.as_ref().is_some_and(|one| one.has_begun)
            {
                let (connection, commits) = (&mut client.connection, &mut self.commits);
                session.backlog.transmit(&mut Sink { id, connection, output_limit, commits, now });
            }
        }
        count_buffers(client, &mut self.buffer_bytes);
        client.connection.output()
    }

    pub fn written(&mut self, id: ConnectionId, count: usize, now: Instant) {
        if let Some(client) = self.clients.get_mut(&id) {
            client.connection.written(count, now);
            count_buffers(client, &mut self.buffer_bytes);
        }
    }

    /// Whether all has been written, so that the socket's sending side can be closed.
    pub fn is_done(&self, id: ConnectionId) -> bool {
        self.clients.get(&id).is_none_or(|client| client.connection.is_done())
    }

    /// Whether the socket is to be dropped. The core has then forgotten it.
    pub fn is_over(&mut self, id: ConnectionId, now: Now) -> bool {
        let is_over =
            |Client { connection, .. }: &Client| connection.is_done() && connection.has_input_ended();
        if self.clients.get(&id).is_some_and(|client| is_over(client)) {
            self.abort(id, now);
        }
        !self.clients.contains_key(&id)
    }

    /// Forgets a connection at once, with whatever it was still to be sent.
    pub fn abort(&mut self, id: ConnectionId, now: Now) {
        self.close(id, None, now);
        self.pending.remove(&id);
        self.buffer_bytes -= self.clients.remove(&id).map_or(0, |client| client.counted_bytes);
    }

    /// The same, for a reason from below MQTT, which is logged.
    pub fn fail(&mut self, id: ConnectionId, reason: &str, now: Now) {
        self.warn_of_closing(id, reason);
        self.abort(id, now);
    }

    /// Whether a whole packet of its has arrived, and not been served.
    pub fn has_packet(&self, id: ConnectionId) -> bool {
        self.clients.get(&id).is_some_and(|client| client.connection.peek().is_some())
    }

    /// If so, it is to be [polled](Self::poll) when it is ready, with new input or without.
    pub fn is_subscribing(&self, id: ConnectionId) -> bool {
        self.clients.get(&id).is_some_and(|client| client.subscribing.is_some())
    }

    /// Whether its input is thrown away.
    pub fn is_closing(&self, id: ConnectionId) -> bool {
        self.clients.get(&id).is_none_or(|client| client.connection.is_closing())
    }

    /// Adds the connections that have something to send, or can read on.
    pub fn take_ready(&mut self, into: &mut Vec<ConnectionId>) {
        self.ready.take(into);
    }

    /// When the network must next call [`Self::handle_timeout`], unless it is woken. `None` if it has work now.
    pub fn sleep(&mut self) -> Option<Instant> {
        let is_busy = !self.waiting.is_empty() || !self.takeovers.is_empty() || self.needs_router();
        let until = if is_busy { self.next_tick.min(self.next_inbox_check) } else { self.next_tick };
        let has_work = self.commits.is_wanted() || self.can_continue_replays();
        (!has_work && self.ready.sleep()).then_some(until)
    }

    /// The network need not be woken until it next goes to [sleep](Self::sleep).
    pub fn note_awake(&mut self) {
        self.ready.note_awake();
    }

    /// A commit that the store is to be asked for. They are to be finished in order.
    pub fn start_commit(&mut self) -> Option<Commit> {
        self.commits.start()
    }

    pub fn finish_commit(&mut self, commit: Commit, is_written: bool, now: Now) {
        for id in self.commits.finish(commit) {
            // Any other packet leaves all the same. The store has what it grants once there is room.
            if !is_written && let Some(client) = self.clients.get_mut(&id) {
                let replies: Vec<_> = client.connection.replies().waiting_for(Wait::Store(commit)).collect();
                for reply in replies {
                    self.withhold(id, reply, now);
                }
            }
            self.ready.push(id);
        }
    }

    pub fn handle_timeout(&mut self, now: Now) {
        self.continue_replays(now);
        if now.steady >= self.next_inbox_check {
            self.next_inbox_check = now.steady + BUSY_TICK;
            self.acknowledge_overdue(now);
            self.continue_takeovers(now);
            while let Some(id) = self.waiting.pop_first() {
                if let Some(client) = self.clients.get_mut(&id) {
                    client.connection.excuse_silence(now.steady);
                }
                self.ready.push(id);
            }
        }
        if now.steady >= self.next_tick {
            self.next_tick = now.steady + TICK;
            self.time_out_connections(now);
            self.expire_sessions(now);
            self.retained.drop_expired(now.steady);
        }
    }

    fn time_out_connections(&mut self, now: Now) {
        let timeouts = self
            .clients
            .iter()
            .filter_map(|(id, client)| Some((*id, client.connection.timeout(now.steady)?)));
        for (id, timeout) in timeouts.collect::<Vec<_>>() {
            match timeout {
                Timeout::KeepAlive => {
                    let reason = "nothing came for one and a half times the keep-alive";
                    self.close(id, Some(Disconnection(Code::KeepAliveTimeout, reason)), now);
                    continue;
                }
                Timeout::Connect => self.refuse_connection(id, "it did not log in soon enough"),
                Timeout::Write => self.warn_of_closing(id, "its socket took nothing for 30 seconds"),
                Timeout::Close => {}
            }
            self.abort(id, now);
        }
    }

    pub fn refuse_connection(&self, id: ConnectionId, reason: &str) {
        if let Some(Client { address, .. }) = self.clients.get(&id).map(|client| &**client) {
            self.report.refused(
                Refused::Connection,
                (address, reason),
                format_args!("{reason} (from {address})"),
            );
        }
    }
}

pub(super) fn count_buffers(client: &mut Client, total: &mut usize) {
    let held = client.held_bytes();
    *total = *total + held - std::mem::replace(&mut client.counted_bytes, held);
}
