//! Persistent state: one SQLite database, with a small journal in front of it. `docs/storage.md` has the format.
//!
//! Changes gather in memory, and one thread writes them: at once when somebody waits for that, and
//! otherwise within a second. So a slow disk delays only the acknowledgements that need it.

mod backend;
pub mod batch;
mod changes;
mod chunks;
mod clock;
mod database;
mod disk;
mod folder;
mod history;
mod journal;
mod reader;
pub mod records;
#[cfg(test)]
mod recovery_tests;
mod reserve;
pub mod rollups;
pub mod row;
mod schema;
mod settings;
mod space;
#[cfg(test)]
mod tests;
mod transaction;
mod writer;

use std::ops::{Range, RangeInclusive};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::thread::{self, ThreadId};
use std::time::Instant;

use bytes::Bytes;
use bytestring::ByteString;
use parking_lot::{Condvar, Mutex};
use serde::Serialize;
use tokio::sync::oneshot;

use backend::Backend;
use changes::Changes;
pub use changes::{Item, Key, Table};
pub use clock::StorageTime;
pub use history::{Order, Retention};
pub use reader::Reader;
pub use schema::Contents;
pub use settings::{MemoryLimits, Settings};

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    /// Without a data folder only spools are kept, in memory.
    is_durable: bool,
    next_number: AtomicI64,
    state: Mutex<State>,
    work: Condvar,
}

#[derive(Default)]
struct State {
    changes: Changes,
    staged: transaction::Staged,
    /// When the oldest change that a power cut could lose was made.
    unsynced_since: Option<Instant>,
    /// Changes have been taken and are not committed yet.
    is_writing: bool,
    /// Their [`Changes::message_bytes`].
    writing_bytes: usize,
    /// The same for the changes that only the journal has, which `usage` leaves out.
    unflushed_bytes: usize,
    waiters: Vec<oneshot::Sender<bool>>,
    reads: Vec<Read>,
    history: history::Pending,
    memory_limits: MemoryLimits,
    /// Tells the writer to stop, which drops it when it has.
    on_closed: Option<oneshot::Sender<()>>,
    /// Why the last write failed, until one succeeds.
    fault: Option<String>,
    usage: reserve::Usage,
    /// A message was refused to protect the reserve, and room is still low.
    is_refusing: bool,
    syncs: u64,
}

/// Rows with their numbers.
pub type Rows = Vec<(i64, Bytes)>;

enum Request {
    Spool { bridge: ByteString, after: i64 },
    Summaries(RangeInclusive<i64>, Order),
    Batch(i64),
    Rollups(ByteString, rollups::Wanted),
}

type Read = (Request, oneshot::Sender<Rows>);

impl Shared {
    fn change(&self, state: &mut State, key: Key, change: impl FnOnce(&mut Changes, Key)) {
        if let Some((key, change)) = state.staged.stage(key, change) {
            change(self.unwritten(state), key);
        }
    }

    /// The changes that the writer takes next. Starts the timer by which it must have synced them.
    fn unwritten<'a>(&self, state: &'a mut State) -> &'a mut Changes {
        if state.unsynced_since.is_none() {
            state.unsynced_since = Some(Instant::now());
            self.work.notify_one();
        }
        &mut state.changes
    }

    fn commit(&self, state: &mut State, thread: ThreadId, waiter: oneshot::Sender<bool>) {
        match state.staged.blocking_commit(thread) {
            Some(group) => group.waiters.push((thread, waiter)),
            None => self.start_writing(state, waiter),
        }
    }

    /// Tells the waiter whether every change so far, outside open transactions, was written.
    fn start_writing(&self, state: &mut State, waiter: oneshot::Sender<bool>) {
        if state.fault.is_some() || state.changes.is_empty() && !state.is_writing {
            let _ = waiter.send(state.fault.is_none());
        } else {
            state.waiters.push(waiter);
            self.work.notify_one();
        }
    }
}

impl Store {
    /// Opens the data folder, if there is one, and returns what it holds.
    pub fn open(folder: Option<&Path>, settings: &Settings) -> anyhow::Result<(Store, Contents)> {
        let (backend, contents) = match folder {
            Some(folder) => folder::open(folder, settings)?,
            None => (Backend::in_memory(settings.memory_bytes)?, Contents::default()),
        };
        let shared = Arc::new(Shared {
            is_durable: folder.is_some(),
            next_number: (contents.last_number + 1).into(),
            state: Mutex::new(State { usage: backend.usage, ..State::default() }),
            work: Condvar::new(),
        });
        let (for_writer, sync) = (shared.clone(), settings.sync);
        thread::Builder::new().name("store".into()).spawn(move || writer::run(&for_writer, backend, sync))?;
        Ok((Store(shared), contents))
    }

    /// May be called at any time. A lower limit drops nothing that already waits.
    pub fn set_memory_limits(&self, limits: MemoryLimits) {
        self.0.state.lock().memory_limits = limits;
    }

    pub fn is_durable(&self) -> bool {
        self.0.is_durable
    }

    /// A number above that of every row, which puts a new one last.
    pub fn next_number(&self) -> i64 {
        self.0.next_number.fetch_add(1, Ordering::Relaxed)
    }

    /// For rows that are to go before all later ones, though they are added after them.
    pub fn reserve_numbers(&self, count: i64) -> Range<i64> {
        let first = self.0.next_number.fetch_add(count, Ordering::Relaxed);
        first..first + count
    }

    /// Adds a row that does not exist. If it is deleted before it is written, the disk never sees it.
    pub fn insert(&self, key: Key, record: &impl Serialize) {
        self.put(key, record, true);
    }

    /// Adds a row, or replaces it.
    pub fn update(&self, key: Key, record: &impl Serialize) {
        self.put(key, record, false);
    }

    fn put(&self, key: Key, record: &impl Serialize, is_new: bool) {
        if self.is_durable() {
            let data = records::encode(record);
            self.change(key, |changes, key| changes.put(key, data, is_new));
        }
    }

    /// Adds an encoded message to a bridge's spool.
    pub fn spool(&self, bridge: &ByteString, data: Bytes) {
        // Numbered under the lock, so that no reader sees a later row before this one.
        let mut state = self.0.state.lock();
        let key = Key::new(Table::Spool, bridge, self.next_number());
        self.0.change(&mut state, key, |changes, key| changes.put(key, data, true));
    }

    pub fn delete(&self, key: Key) {
        if self.is_durable() || key.table == Table::Spool {
            self.change(key, Changes::delete);
        }
    }

    fn change(&self, key: Key, change: impl FnOnce(&mut Changes, Key)) {
        self.0.change(&mut self.0.state.lock(), key, change);
    }

    /// Starts to write every change so far. The future says, when that is done, whether it worked.
    ///
    /// It waits for the open transactions that hold changes of this thread, and for no others.
    pub fn commit(&self) -> impl Future<Output = bool> + use<> {
        let (waiter, outcome) = oneshot::channel();
        self.0.commit(&mut self.0.state.lock(), thread::current().id(), waiter);
        async { outcome.await.unwrap_or(false) }
    }

    /// Starts to write every change so far, and does not wait.
    pub fn hurry(&self) {
        drop(self.commit());
    }

    /// The next messages of a spool, written or not, with their numbers.
    pub async fn read_spool(&self, bridge: &ByteString, after: i64) -> Rows {
        self.read(Request::Spool { bridge: bridge.clone(), after }).await
    }

    /// The first few summaries of the history's batches with these numbers, written or not.
    pub async fn read_summaries(&self, numbers: RangeInclusive<i64>, order: Order) -> Rows {
        self.read(Request::Summaries(numbers, order)).await
    }

    /// A batch's row, to be [unpacked](row::unpack). It is empty if the batch is gone.
    pub async fn read_batch(&self, number: i64) -> Bytes {
        self.read(Request::Batch(number)).await.pop().unwrap_or_default().1
    }

    pub async fn read_rollups(&self, owner: &str, wanted: rollups::Wanted) -> Rows {
        self.read(Request::Rollups(owner.into(), wanted)).await
    }

    /// Adds a row whose bytes are no record, or replaces it.
    pub fn update_bytes(&self, key: Key, data: Bytes) {
        if self.is_durable() {
            self.change(key, |changes, key| changes.put(key, data, false));
        }
    }

    /// The size that the database may grow to, and whether it is well short of that, leaving the history aside.
    pub fn capacity(&self) -> (u64, bool) {
        let usage = self.0.state.lock().usage;
        (usage.capacity, !usage.is_low())
    }

    pub fn append_history(&self, number: i64, batch: Bytes) {
        let State { history, memory_limits, .. } = &mut *self.0.state.lock();
        if history.waiting_bytes < memory_limits.history_bytes {
            history.waiting_bytes += batch.len();
            history.batches.push_back((number, batch));
        } else {
            history.dropped += 1;
        }
        if history.waiting_bytes >= history::TRANSACTION_BYTES.min(memory_limits.history_bytes / 2) {
            self.0.work.notify_one();
        }
    }

    /// Starts to write the waiting batches, even if they are too few to fill a transaction.
    pub fn write_history(&self) {
        if !self.0.state.lock().history.batches.is_empty() {
            self.0.work.notify_one();
        }
    }

    /// Deletes the batches outside these limits, now and with each later batch.
    pub fn retain_history(&self, retention: Retention) {
        let history = &mut self.0.state.lock().history;
        (history.retention, history.needs_trimming) = (retention, true);
        self.0.work.notify_one();
    }

    /// Up to this number, a batch may hold earlier arrivals than the one before it, since the wall clock was set back.
    pub fn set_history_ordered_after(&self, number: i64) {
        self.update(history::ordered_after_key(), &number);
    }

    pub fn history_bytes(&self) -> u64 {
        let state = self.0.state.lock();
        state.usage.history + state.history.unflushed_bytes
    }

    /// The history's stored bytes, and how many batches have been dropped since the last call.
    pub fn history_metrics(&self) -> (u64, u64) {
        let mut state = self.0.state.lock();
        (state.usage.history + state.history.unflushed_bytes, std::mem::take(&mut state.history.dropped))
    }

    async fn read(&self, request: Request) -> Rows {
        let (answer, rows) = oneshot::channel();
        self.0.state.lock().reads.push((request, answer));
        self.0.work.notify_one();
        rows.await.unwrap_or_default()
    }

    /// Why writes fail or messages are refused, if they are.
    pub fn fault(&self) -> Option<String> {
        let state = self.0.state.lock();
        let refusal = if self.is_durable() { reserve::ONLY_THE_RESERVE } else { database::MEMORY_FULL };
        state.fault.clone().or_else(|| state.is_refusing.then(|| refusal.into()))
    }

    /// How much of the quota is taken.
    pub fn bytes_used(&self) -> u64 {
        self.0.state.lock().usage.used
    }

    /// The number of syncs of committed changes. Those of flushes and checkpoints are not counted.
    pub fn syncs(&self) -> u64 {
        self.0.state.lock().syncs
    }

    /// Writes what is left into the database, and unlocks the folder.
    pub async fn close(&self) {
        let (sender, closed) = oneshot::channel();
        self.0.state.lock().on_closed = Some(sender);
        self.0.work.notify_one();
        let _ = closed.await;
    }
}
