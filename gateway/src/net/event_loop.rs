//! The network's thread. In a round it reads what each socket has, lets the core serve that, and then writes once to each
//! client that has anything to get.

use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::task::{self, Context, Waker};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use super::listening::Listening;
use super::socket::Socket;
use super::stream::{Received, Stream};
use super::{Backend, WAKER};
use crate::access::{Denial, Login, Peer};
use crate::clock::Now;
use crate::mqtt::{Commit, ConnectionId, LoginRequest, Step};
use crate::threads::contain_panic;

/// What the busy connections of a round share, and the most that one of them gets.
const ROUND_TIME: Duration = Duration::from_millis(8);
const TURN_TIME: Duration = Duration::from_millis(2);
/// Signing takes milliseconds, so a crowd of new TLS clients is spread over many rounds.
const HANDSHAKE_TIME_A_ROUND: Duration = Duration::from_millis(4);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// After so much input, subscribers are written to. Or a flood would fill the backlog of one that keeps up.
const BATCH_PACKETS: usize = 128;
const BATCH_BYTES: usize = 128 << 10;
const ACCEPTS_A_ROUND: usize = 64;

type LoginOutcome = (ConnectionId, Result<Login, Denial>);
type PendingCommit = (Commit, Pin<Box<dyn Future<Output = bool> + Send>>);

/// The input since the last writes.
#[derive(Default)]
struct Batch {
    packets: usize,
    bytes: usize,
}

impl Batch {
    fn is_full(&self) -> bool {
        self.packets >= BATCH_PACKETS || self.bytes >= BATCH_BYTES
    }
}

pub struct EventLoop {
    poll: Poll,
    waker: Waker,
    backend: Backend,
    listeners: Vec<Listening>,
    sockets: HashMap<ConnectionId, Socket>,
    /// When each TLS or WebSocket handshake must be done, the oldest first.
    handshakes: BTreeMap<ConnectionId, Instant>,
    /// Those to be served, and those to be written to after that.
    queue: VecDeque<ConnectionId>,
    unflushed: Vec<ConnectionId>,
    batch: Batch,
    /// Read after each wait and each packet.
    now: Now,
    buffer: Vec<u8>,
    logins: (Sender<LoginOutcome>, Receiver<LoginOutcome>),
    commits: VecDeque<PendingCommit>,
}

impl EventLoop {
    pub fn new(poll: Poll, waker: Waker, listeners: Vec<Listening>, backend: Backend) -> EventLoop {
        let (sockets, handshakes, queue, unflushed, batch, buffer, commits) = Default::default();
        EventLoop {
            poll,
            waker,
            backend,
            listeners,
            sockets,
            handshakes,
            queue,
            unflushed,
            batch,
            buffer,
            logins: channel(),
            now: Now::read(),
            commits,
        }
    }

    pub fn run(mut self) {
        let mut events = Events::with_capacity(1024);
        loop {
            let timeout = self
                .wake_time()
                .map_or(Duration::ZERO, |time| time.saturating_duration_since(self.now.steady));
            // Only a signal makes it fail, and then there are no events.
            let _ = self.poll.poll(&mut events, Some(timeout));
            self.now = Now::read();
            let now = self.now;
            let earlier = self.queue.len();
            for event in &events {
                let id = ConnectionId(event.token().0);
                if let Some(socket) = self.sockets.get_mut(&id) {
                    socket.stream.note(event);
                    self.enqueue(id);
                } else if let Some(listener) = self.listeners.get_mut((WAKER.0 - id.0).wrapping_sub(1)) {
                    listener.due.get_or_insert(now.steady);
                }
            }
            self.handle_timeout(now);
            self.accept(now);
            // Those with new input go before those that have had a turn, so a ping seldom waits for many long turns.
            self.queue.rotate_left(earlier);
            self.run_round(self.queue.len() - earlier);
            if earlier > 0 {
                self.run_round(earlier);
            }
            // A round may make others ready, and they need no system call to be found.
            while !self.queue.is_empty() {
                self.now = Now::read();
                if self.now.steady >= now.steady + TURN_TIME {
                    break;
                }
                self.run_round(self.queue.len());
            }
        }
    }

    /// `None` if there is work now.
    fn wake_time(&mut self) -> Option<Instant> {
        let due = self.queue.is_empty().then(|| self.backend.core.lock().sleep())??;
        self.listeners.iter().filter_map(|listener| listener.due).chain([due]).min()
    }

    fn enqueue(&mut self, id: ConnectionId) {
        if let Some(socket) = self.sockets.get_mut(&id).filter(|socket| !socket.is_queued) {
            socket.is_queued = true;
            self.queue.push_back(id);
        }
    }

    fn handle_timeout(&mut self, now: Now) {
        let mut core = self.backend.core.lock();
        core.note_awake();
        core.handle_timeout(now);
        while let Some(overdue) = self.handshakes.first_entry().filter(|first| *first.get() <= now.steady) {
            let (id, _) = overdue.remove_entry();
            core.fail(id, "it did not finish its handshake", now);
        }
        if core.is_stopping() {
            self.listeners.clear();
        }
    }

    fn accept(&mut self, now: Now) {
        for index in 0..self.listeners.len() {
            for _ in 0..ACCEPTS_A_ROUND {
                let listener = &mut self.listeners[index];
                let outcome = match listener.accept(now.steady) {
                    Ok(None) => break,
                    Ok(Some((socket, address))) => {
                        let peer = Peer { address, is_local: listener.is_loopback, certified: None };
                        self.open(index, socket, peer, now)
                    }
                    Err(error) => Err(error.into()),
                };
                if let Err(error) = outcome {
                    self.backend.report.warn("cannot accept a connection", (), format_args!("{error:#}"));
                }
            }
        }
    }

    fn open(&mut self, listener: usize, mut socket: TcpStream, peer: Peer, now: Now) -> anyhow::Result<()> {
        let id = self.backend.core.lock().open(peer.address.ip(), now);
        let registered =
            self.poll.registry().register(&mut socket, Token(id.0), Interest::READABLE | Interest::WRITABLE);
        let tls = self.backend.tls.lock()[listener].clone();
        let stream = registered.map_err(Into::into).and_then(|()| Stream::new(socket, tls));
        let stream = stream.inspect_err(|_| self.backend.core.lock().abort(id, now))?;
        let socket = Socket::new(stream, self.listeners[listener].is_websocket, peer);
        if socket.is_handshaking {
            self.handshakes.insert(id, now.steady + HANDSHAKE_TIMEOUT);
        }
        self.sockets.insert(id, socket);
        Ok(())
    }

    /// Serves the first so many in the queue. Those that the time does not reach go to its end.
    fn run_round(&mut self, count: usize) {
        let (deadline, mut handshake_time) = (self.now.steady + 2 * ROUND_TIME, Duration::ZERO);
        let turn = TURN_TIME.min(ROUND_TIME / count.max(1) as u32);
        for served in 0..count {
            if self.now.steady >= deadline {
                self.queue.rotate_left((count - served).min(self.queue.len()));
                break;
            }
            let Some(id) = self.queue.pop_front() else { break };
            let Some(socket) = self.sockets.get_mut(&id) else { continue };
            let (is_handshaking, start) = (socket.is_handshaking, self.now.steady);
            (socket.is_queued, socket.is_paused) = (false, false);
            let is_postponed = is_handshaking && handshake_time >= HANDSHAKE_TIME_A_ROUND;
            if is_postponed || self.guarded(id, |own| own.serve(id, start + turn)) {
                self.enqueue(id);
            }
            if is_handshaking {
                self.now = Now::read();
                handshake_time += self.now.steady - start;
            }
            self.unflushed.push(id);
            if self.batch.is_full() {
                self.flush_all();
                self.now = Now::read();
            }
        }
        self.flush_all();
    }

    fn flush_all(&mut self) {
        self.batch = Batch::default();
        if self.flush_ready() {
            (self.backend.notify_router)();
            if self.flush_ready() {
                (self.backend.notify_router)();
            }
        }
    }

    /// Returns whether the core has jobs for the router.
    fn flush_ready(&mut self) -> bool {
        self.take_ready();
        let mut unflushed = std::mem::take(&mut self.unflushed);
        unflushed.sort_unstable();
        unflushed.dedup();
        for id in unflushed.drain(..) {
            if self.guarded(id, |own| own.flush(id)) {
                self.enqueue(id);
            }
        }
        self.unflushed = unflushed;
        self.backend.core.lock().needs_router()
    }

    /// `work` returns whether there is more of it. A panic ends only this connection.
    fn guarded(&mut self, id: ConnectionId, work: impl FnOnce(&mut EventLoop) -> bool) -> bool {
        contain_panic(|| work(self)).unwrap_or_else(|| {
            self.sockets.remove(&id);
            self.backend.core.lock().fail(id, "serving it met a bug", Now::read());
            false
        })
    }

    /// Tells the core what other threads have finished, and finds those who can go on.
    fn take_ready(&mut self) {
        let (mut core, served) = (self.backend.core.lock(), self.unflushed.len());
        while let Ok((id, outcome)) = self.logins.1.try_recv() {
            core.finish_login(id, outcome, self.now);
        }
        if let Some(commit) = core.start_commit() {
            self.commits.push_back((commit, Box::pin(self.backend.store.commit())));
        }
        while let Some((commit, writing)) = self.commits.front_mut()
            && let task::Poll::Ready(is_written) =
                writing.as_mut().poll(&mut Context::from_waker(&self.waker))
        {
            core.finish_commit(*commit, is_written, self.now);
            self.commits.pop_front();
        }
        core.take_ready(&mut self.unflushed);
        for id in &self.unflushed[served..] {
            if let Some(socket) = self.sockets.get_mut(id)
                && !socket.is_queued
                && (socket.is_paused || core.is_subscribing(*id))
            {
                socket.is_queued = true;
                self.queue.push_back(*id);
            }
        }
    }

    /// Serves a connection's packets. Returns whether its turn has ended before they have.
    fn serve(&mut self, id: ConnectionId, deadline: Instant) -> bool {
        loop {
            let step = self.backend.core.lock().poll(id, self.now);
            match step {
                Step::Served => {}
                // The router is told after the writes, so that plain subscribers need not wait for it.
                Step::Queued if self.queue.is_empty() && !self.backend.core.lock().has_packet(id) => {}
                Step::Queued => (self.backend.notify_router)(),
                Step::Login(request) => self.start_login(id, &request),
                Step::NeedsInput if self.read(id) => continue,
                Step::NeedsInput => return false,
                Step::Paused => {
                    self.sockets.entry(id).and_modify(|socket| socket.is_paused = true);
                    return false;
                }
            }
            self.now = Now::read();
            self.batch.packets += 1;
            if self.now.steady >= deadline || self.batch.is_full() {
                return true;
            }
        }
    }

    /// Returns whether the core has been given anything. A socket that has had only its own layers' bytes is queued again.
    fn read(&mut self, id: ConnectionId) -> bool {
        let now = self.now;
        let Some(socket) = self.sockets.get_mut(&id) else { return false };
        self.buffer.resize(self.backend.core.lock().chunk_bytes(), 0);
        let (was_handshaking, outcome) = (socket.is_handshaking, socket.read(&mut self.buffer));
        if was_handshaking && !socket.is_handshaking {
            self.handshakes.remove(&id);
        }
        match outcome {
            Ok(Received::Blocked) => return false,
            Ok(Received::Bytes(0)) => {
                self.enqueue(id);
                return false;
            }
            Ok(Received::Bytes(count)) => {
                let mut core = self.backend.core.lock();
                self.batch.bytes += count;
                core.receive(id, &self.buffer[..count], now);
                // What a closing connection sends is thrown away, and may have no end.
                if core.is_closing(id) {
                    drop(core);
                    self.enqueue(id);
                    return false;
                }
            }
            Ok(Received::Ended) => self.backend.core.lock().end_input(id),
            Err(error) => {
                self.backend.core.lock().fail(id, &format!("{error:#}"), now);
                return false;
            }
        }
        true
    }

    fn start_login(&self, id: ConnectionId, LoginRequest { user, password }: &LoginRequest) {
        let Some(Socket { peer, .. }) = self.sockets.get(&id) else { return };
        let (access, logins, waker) =
            (self.backend.core.lock().access().clone(), self.logins.0.clone(), self.waker.clone());
        access.start_login(&self.backend.limiter, peer, user.as_deref(), password, move |outcome| {
            let _ = logins.send((id, outcome));
            waker.wake();
        });
    }

    /// Writes what a connection is owed, and drops one that is over. Returns whether it could have written more.
    fn flush(&mut self, id: ConnectionId) -> bool {
        let now = self.now;
        let Some(socket) = self.sockets.get_mut(&id) else { return false };
        let mut core = self.backend.core.lock();
        loop {
            let (chunk_bytes, bytes) = (core.chunk_bytes(), core.poll_transmit(id, now.steady));
            if bytes.is_empty() {
                break;
            }
            let count = socket.write(bytes, chunk_bytes);
            core.written(id, count, now.steady);
            if count == 0 {
                break;
            } else if count >= chunk_bytes / 4 && now.steady.elapsed() >= ROUND_TIME {
                return true;
            }
        }
        let is_flushed = socket.flush();
        if let Some(bytes) = socket.take_held_bytes() {
            core.set_transport_bytes(id, bytes, now);
        }
        if is_flushed && core.is_done(id) {
            socket.shut_down();
        }
        if core.is_over(id, now) {
            self.sockets.remove(&id);
            self.handshakes.remove(&id);
        }
        false
    }
}
