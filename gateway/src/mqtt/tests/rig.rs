//! A core in virtual time, with the parts around it played by the test: sockets, logins, the router and the disk.
//!
//! A connection is served only when its socket has news or the core names it as ready, so a missed wake-up shows.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use rmqtt_codec::{v3, v5};
use tempfile::TempDir;
use tokio_util::codec::Decoder;

use super::notation;
use super::router::Router;
use crate::access::{Access, Denial, Login};
use crate::clock::Now;
use crate::limits::{self, Limits};
use crate::memory::Budget;
use crate::mqtt::{ConnectionId, Core, LoginRequest, Settings, Step};
use crate::report::Report;
use crate::store::{self, Store};

/// A client's end of a socket.
#[derive(Default)]
pub struct Socket {
    pub is_v5: bool,
    /// What the client has written and the core has not read.
    pub unsent: BytesMut,
    /// The packets that have come, and `CLOSED` after the last.
    pub received: Vec<String>,
    /// It takes no more bytes.
    pub is_blocked: bool,
    pub has_hung_up: bool,
    incomplete: BytesMut,
    is_closed: bool,
    is_input_ended: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Disk {
    Working,
    Busy,
    Failing,
}

pub struct Rig {
    pub core: Core,
    pub now: Now,
    pub router: Router,
    pub disk: Disk,
    /// Long replays of retained messages get no further.
    pub are_replays_paused: bool,
    pub sockets: BTreeMap<ConnectionId, Socket>,
    /// The most that a socket takes at a time.
    pub write_bytes: usize,
    pub(super) names: BTreeMap<String, ConnectionId>,
    pub store: Store,
    report: Report,
    folder: Option<TempDir>,
    /// Keeps changes from the disk until the core asks for a commit.
    uncommitted: Option<Box<dyn Send>>,
}

impl Rig {
    pub fn new() -> Rig {
        Rig::with(|_| {})
    }

    pub fn with(change: impl FnOnce(&mut Limits)) -> Rig {
        let mut limits = limits::Settings::default().within(Budget { megabytes: 1024 });
        change(&mut limits);
        let access = Arc::new(Access::new(true, None, None));
        Rig::start(Settings { limits, access, tags_plain_deliveries: false }, None)
    }

    /// With a data folder.
    pub fn durable() -> Rig {
        Rig::start(Rig::new().settings(), Some(TempDir::new().unwrap()))
    }

    fn start(settings: Settings, folder: Option<TempDir>) -> Rig {
        let storage: store::Settings = toml::from_str("quota_bytes = 4_000_000").unwrap();
        let (store, mut contents) = Store::open(folder.as_ref().map(TempDir::path), &storage).unwrap();
        let now = Now::read();
        let report = Report::new(now.steady);
        let mut core = Core::new(settings, store.clone(), report.clone(), Waker::noop().clone(), now.steady);
        core.restore(&mut contents, now);
        core.handle_timeout(now);
        let (router, uncommitted) = (Router::new(&core), Some(Box::new(store.atomic()) as _));
        let (sockets, names) = Default::default();
        let (disk, write_bytes) = (Disk::Working, usize::MAX);
        Rig {
            core,
            now,
            router,
            disk,
            are_replays_paused: false,
            sockets,
            write_bytes,
            names,
            store,
            report,
            folder,
            uncommitted,
        }
    }

    pub fn settings(&self) -> Settings {
        Settings {
            limits: *self.core.limits(),
            access: self.core.access().clone(),
            tags_plain_deliveries: false,
        }
    }

    /// Takes one `[[access]]` rule.
    pub fn set_rule(&mut self, rule: &str) -> &mut Rig {
        let access = Arc::new(Access::new(true, None, Some(vec![toml::from_str(rule).unwrap()])));
        self.core.reconfigure(Settings { access, ..self.settings() }, self.now);
        self
    }

    /// Starts again from the data folder. The disk has all that was committed, and perhaps all that came after.
    pub fn crash(&mut self, has_later_changes: bool) {
        if !has_later_changes {
            std::mem::forget(self.uncommitted.take());
        }
        self.close_store();
        *self = Rig::start(self.settings(), self.folder.take());
        self.run();
    }

    fn close_store(&mut self) {
        self.uncommitted = None;
        block_on(self.store.close());
    }

    /// By its name under `$SYS/tildemq/`.
    pub fn metric(&self, name: &str) -> usize {
        let mut all = self.core.metrics().into_iter().chain(self.report.metrics());
        all.find(|metric| metric.path() == name).expect(name).value() as usize
    }

    pub fn open(&mut self, is_v5: bool) -> ConnectionId {
        let id = self.core.open(Ipv4Addr::LOCALHOST.into(), self.now);
        self.sockets.insert(id, Socket { is_v5, ..Socket::default() });
        id
    }

    pub fn write(&mut self, id: ConnectionId, bytes: &[u8]) {
        self.change_socket(id, |socket| socket.unsent.extend_from_slice(bytes));
    }

    pub fn change_socket(&mut self, id: ConnectionId, change: impl FnOnce(&mut Socket)) {
        change(self.sockets.get_mut(&id).unwrap());
        self.serve(id);
        self.run();
    }

    pub fn wait(&mut self, time: Duration) {
        let end = self.now.steady + time;
        while self.now.steady < end {
            // The core does not let the network sleep while a busy disk keeps a commit from starting.
            let due = self.core.sleep().unwrap_or(self.now.steady + Duration::from_millis(10));
            // A long wait goes in strides.
            let next = due.max(self.now.steady + Duration::from_secs(time.as_secs() / 500)).min(end);
            self.now = Now { wall: self.now.wall + (next - self.now.steady), steady: next };
            self.core.handle_timeout(self.now);
            self.run();
        }
    }

    /// Until nothing is left to do at this instant.
    pub fn run(&mut self) {
        let mut ready = Vec::new();
        loop {
            self.router.work(&mut self.core, &self.store, self.now);
            if self.disk != Disk::Busy
                && let Some(commit) = self.core.start_commit()
            {
                self.uncommitted = None;
                assert!(block_on(self.store.commit()));
                self.uncommitted = Some(Box::new(self.store.atomic()));
                self.core.finish_commit(commit, self.disk == Disk::Working, self.now);
            }
            let has_replay = !self.are_replays_paused && self.core.can_continue_replays();
            if has_replay {
                self.core.handle_timeout(self.now);
            }
            self.core.take_ready(&mut ready);
            if ready.is_empty() && !has_replay {
                return;
            }
            for id in ready.drain(..) {
                self.serve(id);
            }
        }
    }

    fn serve(&mut self, id: ConnectionId) {
        let (core, now) = (&mut self.core, self.now);
        let Some(socket) = self.sockets.get_mut(&id) else { return };
        loop {
            match core.poll(id, now) {
                Step::Served => {}
                Step::Queued => self.router.work(core, &self.store, now),
                Step::Login(request) => core.finish_login(id, log_in(request), now),
                Step::NeedsInput if !socket.unsent.is_empty() => {
                    let count = socket.unsent.len().min(core.chunk_bytes());
                    core.receive(id, &socket.unsent[..count], now);
                    socket.unsent.advance(count);
                }
                Step::NeedsInput if socket.has_hung_up && !socket.is_input_ended => {
                    socket.is_input_ended = true;
                    core.end_input(id);
                }
                Step::NeedsInput | Step::Paused => break,
            }
        }
        while let output @ [_, ..] = core.poll_transmit(id, now.steady) {
            let count = if socket.is_blocked { 0 } else { output.len().min(self.write_bytes) };
            socket.take(&output[..count]);
            core.written(id, count, now.steady);
            if count == 0 {
                break;
            }
        }
        if core.is_done(id) && !std::mem::replace(&mut socket.is_closed, true) {
            socket.received.push("CLOSED".into());
            core.end_input(id);
        }
        core.is_over(id, now);
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        // Its thread would otherwise outlive the test. After a crash the folder has gone to the next rig.
        if self.uncommitted.is_some() {
            self.close_store();
        }
    }
}

impl Socket {
    /// Every packet must suit both the codec and the notation.
    fn take(&mut self, bytes: &[u8]) {
        self.incomplete.extend_from_slice(bytes);
        while let Some(length) = packet_length(&self.incomplete) {
            let mut packet = self.incomplete.split_to(length);
            let text = notation::decode(&packet, self.is_v5);
            let is_valid = match self.is_v5 {
                true => v5::Codec::default().decode(&mut packet).is_ok_and(|packet| packet.is_some()),
                false => v3::Codec::default().decode(&mut packet).is_ok_and(|packet| packet.is_some()),
            };
            assert!(is_valid, "{text}");
            self.received.push(text);
        }
    }
}

/// Of the first packet, if it is whole.
fn packet_length(bytes: &[u8]) -> Option<usize> {
    let digits = 1 + bytes.iter().skip(1).position(|byte| *byte < 0x80)?;
    let rest = bytes[1..=digits].iter().rev().fold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f));
    Some(1 + digits + rest).filter(|length| *length <= bytes.len())
}

/// Any user is who it says, unless its password names a denial.
fn log_in(request: LoginRequest) -> Result<Login, Denial> {
    match &*request.password {
        b"wrong" => Err(Denial::WrongPassword),
        b"missing" => Err(Denial::NoLogin),
        b"busy" => Err(Denial::Busy),
        _ => Ok(request.user.map_or(Login::Anonymous { is_local: true }, |user| Login::Certificate {
            user: user.to_string(),
        })),
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}
