//! The database with the journal in front of it: which of them takes a write, and how the journal is flushed.
//!
//! Recovery replays the whole journal over the database. That is safe after a flush that was cut short, but would undo
//! a later write. So a write goes straight to the database only after a flush has ended, by deleting the journal's id.

use std::path::Path;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Rows;
use super::changes::Changes;
use super::chunks::write_all;
use super::database::{Database, FULL, OpenError};
use super::history::{self, Bounds, Retention};
use super::journal::{self, Journal, Record};
use super::reserve::Usage;
use super::row::pack;
use super::schema::Contents;

/// The longest that the database lags behind the journal.
const FLUSH_INTERVAL: Duration = Duration::from_secs(60);
/// A write of this size fills most of the pages that it changes, so the journal would only write it twice.
const LARGE_WRITE_BYTES: usize = 32 << 10;
/// A row takes at most about this many times more room in the database than in the journal.
const MAX_EXPANSION: u64 = 4;
/// The journal takes one row per this many bytes of its limit, which bounds memory and the time of a flush.
const BYTES_PER_ROW: u64 = 256;
/// The same for [`Changes::scattered_atomic_rows`], which must fit in SQLite's log together.
const BYTES_PER_ATOMIC_ROW: u64 = 2048;
/// About the most that arrives before the writer next runs.
const BURST_BYTES: i64 = 1 << 20;

pub struct Backend {
    pub database: Database,
    /// `None` for a database in memory.
    journal: Option<Journal>,
    /// Set while the database has the journal's id.
    flush_deadline: Option<Instant>,
    /// A journal that could not be written is not tried again before this.
    journal_retry: Option<Instant>,
    /// After a crash or a failure, nothing is appended until the database has caught up.
    must_flush: bool,
    /// What the journal has and the database lacks.
    pub unflushed: Changes,
    pub unflushed_batches: Rows,
    /// Their size when packed, as they will be in the database.
    pub unflushed_batch_bytes: u64,
    pub retention: Retention,
    /// Measured after each write to the database and each sync, but not after an append.
    pub usage: Usage,
    pub syncs: u64,
    /// Since the writer last took the count.
    pub dropped_batches: u64,
    /// The last write left batches that are out of bounds.
    pub needs_trimming: bool,
}

impl Backend {
    fn new(database: Database, journal: Option<Journal>) -> Backend {
        Backend {
            usage: database.usage(),
            database,
            journal,
            flush_deadline: None,
            journal_retry: None,
            must_flush: false,
            unflushed: Changes::default(),
            unflushed_batches: Vec::new(),
            unflushed_batch_bytes: 0,
            retention: Retention::UNLIMITED,
            syncs: 0,
            dropped_batches: 0,
            needs_trimming: false,
        }
    }

    pub fn in_memory(bytes: Option<usize>) -> rusqlite::Result<Backend> {
        Ok(Backend::new(Database::in_memory(bytes)?, None))
    }

    /// The contents include the journal's. It is flushed later, so a start needs no room on the disk.
    pub fn open(folder: &Path, quota: u64, exclusive: bool) -> Result<(Backend, Contents), OpenError> {
        let (mut database, mut journal) = (Database::open(folder, quota, exclusive)?, Journal::new(folder));
        let id = database.journal_id()?;
        let recovered = id.map(|id| journal.recover(id)).transpose().map_err(OpenError::Journal)?;
        let journal::Recovered { changes, mut batches, damaged_at } = recovered.unwrap_or_default();
        if let Some(offset) = damaged_at {
            tracing::warn!(
                "{} is torn or damaged at byte {offset}; the changes from there on are lost",
                folder.join(journal::FILE_NAME).display()
            );
        }
        let mut contents = database.contents_with(&changes)?;
        batches.retain(|(number, _)| *number > contents.last_batch);
        if let Some((number, batch)) = batches.last() {
            (contents.last_batch, contents.last_arrival) = (*number, history::last_arrival(*number, batch));
        }
        let backend = Backend {
            flush_deadline: id.map(|_| Instant::now()),
            must_flush: id.is_some(),
            unflushed: changes,
            unflushed_batch_bytes: packed_bytes(&batches),
            unflushed_batches: batches,
            ..Backend::new(database, Some(journal))
        };
        Ok((backend, contents))
    }

    pub fn flush_deadline(&self) -> Option<Instant> {
        self.flush_deadline
    }

    pub fn measure(&mut self) {
        self.usage = self.database.usage();
    }

    /// Makes the changes safe from a crash. Leaves in `changes` what was not written.
    pub fn write(&mut self, changes: &mut Changes) -> Result<(), String> {
        if !self.must_flush && (changes.is_empty() || self.append_changes(changes)) {
            self.unflushed.extend(std::mem::take(changes));
            return Ok(());
        }
        if self.flush_deadline.is_some() {
            // The flush may need the room. If a crash brings these rows back, nobody had been told that they were gone.
            self.unflushed.extend(changes.take_lone_deletions());
        }
        let outcome = self.flush().and_then(|()| write_rows(&mut self.database, changes));
        self.must_flush = outcome.is_err();
        self.measure();
        outcome
    }

    fn append_changes(&mut self, changes: &Changes) -> bool {
        let max_bytes = self.database.max_journal_bytes();
        let bytes: usize = changes.iter().map(|(key, change)| key.size() + change.size()).sum();
        let rows = self.unflushed.len() + changes.len();
        let atomic_rows = self.unflushed.scattered_atomic_rows() + changes.scattered_atomic_rows();
        // A deletion makes room only in the database, and a burst could be refused before the next flush.
        if self.usage.room() < BURST_BYTES && changes.iter().any(|(_, change)| change.data.is_none()) {
            return false;
        }
        // A journal that is in use takes a large write too, since to bypass it would need a flush.
        (bytes < LARGE_WRITE_BYTES || self.flush_deadline.is_some() && bytes as u64 <= max_bytes)
            && rows as u64 <= max_bytes / BYTES_PER_ROW
            && atomic_rows as u64 <= max_bytes / BYTES_PER_ATOMIC_ROW
            && self.append(|| Record::of_changes(changes))
    }

    /// Returns whether the journal has the record.
    fn append(&mut self, record: impl FnOnce() -> Record) -> bool {
        let is_paused = self.must_flush || self.journal_retry.is_some_and(|retry| Instant::now() < retry);
        let Some(journal) = self.journal.as_mut().filter(|_| !is_paused && !self.usage.is_low()) else {
            return false;
        };
        let record = record();
        let size = journal.size() + record.size();
        // Near the reserve, only the database can tell whether a row fits.
        if size > self.database.max_journal_bytes() || self.usage.is_low_after(size * MAX_EXPANSION) {
            return false;
        }
        let mut append = || {
            if self.flush_deadline.is_none() {
                let id = fastrand::u64(..);
                self.database.set_journal_id(Some(id))?;
                self.flush_deadline = Some(Instant::now() + FLUSH_INTERVAL);
                // The old records are about to be overwritten, and the new ones count only with their id.
                self.database.sync()?;
                journal.start(id).map_err(|error| error.to_string())?;
            }
            journal.append(&record).map_err(|error| error.to_string())
        };
        if let Err(error) = append() {
            tracing::debug!("writing straight to the database, since the journal failed: {error}");
            (self.must_flush, self.journal_retry) = (true, Some(Instant::now() + FLUSH_INTERVAL));
            return false;
        }
        true
    }

    /// Moves what the journal has into the database.
    pub fn flush(&mut self) -> Result<(), String> {
        if self.flush_deadline.is_none() {
            return Ok(());
        }
        self.must_flush = true;
        if let Some(journal) = &mut self.journal {
            // After a power cut, a shorter journal would undo part of the flush. If the sync fails, flushing is still best.
            let _ = journal.sync();
        }
        write_rows(&mut self.database, &mut self.unflushed)?;
        self.flush_batches();
        self.database.set_journal_id(None)?;
        if let Some(journal) = &mut self.journal {
            journal.mark_flushed();
        }
        (self.flush_deadline, self.must_flush) = (None, false);
        self.measure();
        Ok(())
    }

    /// Makes all that is written safe from a power cut.
    pub fn sync(&mut self) -> Result<(), String> {
        let journal = self.journal.as_mut().map_or(Ok(false), Journal::sync);
        // The system may have discarded what it could not sync, so it is written again from memory.
        self.must_flush |= journal.is_err();
        self.syncs += u64::from(journal? | self.database.sync()?);
        self.measure();
        Ok(())
    }

    /// Adds these batches to the history, or counts them as dropped. With `trim`, deletes some that are out of bounds.
    pub fn write_history(&mut self, batches: Rows, trim: bool) {
        let bytes = |batches: &Rows| batches.iter().map(|(_, batch)| batch.len()).sum::<usize>();
        let is_small = bytes(&batches) < LARGE_WRITE_BYTES
            && bytes(&batches) + bytes(&self.unflushed_batches) <= history::TRANSACTION_BYTES;
        // Only the database can trim the history, so the journal takes no batch beyond the limit.
        let packed = (!trim && is_small)
            .then(|| self.unflushed_batch_bytes + packed_bytes(&batches))
            .filter(|packed| self.usage.history + packed <= self.retention.bytes);
        if let Some(packed) = packed
            && self.append(|| Record::of_batches(&batches))
        {
            self.unflushed_batch_bytes = packed;
            self.unflushed_batches.extend(batches);
        } else {
            // This needs no flush of the other rows, since recovery skips the batches that the database has.
            self.flush_batches();
            self.write_batches(&batches);
            self.measure();
        }
    }

    fn flush_batches(&mut self) {
        let batches = std::mem::take(&mut self.unflushed_batches);
        self.unflushed_batch_bytes = 0;
        if !batches.is_empty() {
            self.write_batches(&batches);
        }
    }

    fn write_batches(&mut self, batches: &[(i64, Bytes)]) {
        let (database, Retention { bytes, oldest }) = (&mut self.database, self.retention);
        // Stopping a little short of the limit lets a full history use the journal too.
        let bytes = bytes - (bytes / 64).min(database.max_journal_bytes() / 4);
        let write = |database: &mut Database| {
            let room = database.usage().room().max(0) as u64;
            database.write_history(batches, Bounds { bytes, room, oldest })
        };
        let mut written = write(database);
        // On a full disk, the oldest rows make room for the newest.
        if written.is_none() && !batches.is_empty() && database.shrink_history() {
            written = write(database);
        }
        self.needs_trimming |= written.as_ref().is_some_and(|written| written.has_more_to_delete);
        if !written.is_some_and(|written| written.had_room) {
            self.dropped_batches += batches.len() as u64;
        }
    }

    /// Leaves everything in the database. If that fails, the journal stays for the next start.
    pub fn close(mut self) {
        self.database.store_clock();
        if self.flush().and_then(|()| self.database.sync()).is_ok()
            && let Some(journal) = &mut self.journal
        {
            journal.remove();
        }
    }
}

/// Deletes as much of the history as the rows need. Leaves in `changes` what was not written.
fn write_rows(database: &mut Database, changes: &mut Changes) -> Result<(), String> {
    loop {
        match write_all(changes, |rows| database.write(rows)) {
            Err(fault) if fault == FULL && database.shrink_history() => {}
            outcome => return outcome,
        }
    }
}

fn packed_bytes(batches: &[(i64, Bytes)]) -> u64 {
    batches.iter().map(|(_, batch)| pack(batch).len() as u64).sum()
}
