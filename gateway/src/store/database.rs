//! The connection to SQLite, and how a write finds room.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytes::Bytes;
use rusqlite::{Connection, ErrorCode, ToSql, params};

use super::changes::{Change, Changes, Item, Key};
use super::clock::Reading;
use super::disk::Disk;
use super::history::{self, Bounds};
use super::reserve::Usage;
use super::row::unpack;
use super::schema::{self, APPLICATION, Contents, FORMAT};
use super::space::Space;
use super::{Rows, Table, records};

pub const FILE_NAME: &str = "tildemq.db";
const PAGE_BYTES: u64 = 4096;
pub const FULL: &str = "the disk is full, or storage.quota_bytes is reached";
pub const MEMORY_FULL: &str = "the spool in memory is full; set a data folder";
/// What a database in memory holds outside the reserve.
const MEMORY_BYTES: usize = 32 << 20;
/// How often the storage clock is saved. It is only added to other writes, so that an idle gateway writes nothing.
const CLOCK_INTERVAL: Duration = Duration::from_secs(60);

pub struct Database {
    connection: Connection,
    /// Both are `None` for a database in memory.
    log: Option<PathBuf>,
    space: Option<Space>,
    capacity_in_memory: u64,
    /// On a full disk, the migration is postponed to the first write.
    is_migrated: bool,
    max_pages: u64,
    clock_stored: Option<Instant>,
    is_synced: bool,
    history_bytes: u64,
    /// Dropped after the connection.
    pub lock: Option<File>,
}

pub enum OpenError {
    Damaged(String),
    Newer(i64),
    Foreign,
    Failed(rusqlite::Error),
    Journal(io::Error),
}

impl From<rusqlite::Error> for OpenError {
    fn from(error: rusqlite::Error) -> OpenError {
        match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
                OpenError::Damaged(error.to_string())
            }
            _ => OpenError::Failed(error),
        }
    }
}

impl Database {
    pub fn in_memory(bytes: Option<usize>) -> rusqlite::Result<Database> {
        let mut database = Database::new(Connection::open_in_memory()?, None)?;
        database.capacity_in_memory = bytes.unwrap_or(MEMORY_BYTES) as u64 / 7 * 8;
        database.migrate()?;
        Ok(database)
    }

    fn new(connection: Connection, log: Option<PathBuf>) -> rusqlite::Result<Database> {
        connection.set_prepared_statement_cache_capacity(48);
        connection.execute_batch("PRAGMA temp_store = MEMORY")?;
        Ok(Database {
            connection,
            log,
            space: None,
            capacity_in_memory: 0,
            is_migrated: false,
            max_pages: 0,
            clock_stored: None,
            is_synced: true,
            history_bytes: 0,
            lock: None,
        })
    }

    /// `exclusive` locks other programs out. SQLite then needs no shared-memory file, for which a full disk has no room.
    pub fn open(folder: &Path, quota: u64, exclusive: bool) -> Result<Database, OpenError> {
        let path = &folder.join(FILE_NAME);
        let mut disk = Disk::of(path);
        disk.release_if_full();
        let mut database = Database::new(Connection::open(path)?, Some(path.with_extension("db-wal")))?;
        if exclusive {
            database.connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
        }
        let is_new = database.pragma("schema_version")? == 0;
        match (database.pragma("application_id")?, database.pragma("user_version")?) {
            (APPLICATION, newer) if newer > FORMAT => return Err(OpenError::Newer(newer)),
            (APPLICATION, 1..=FORMAT) => {}
            (0, 0) if is_new => {}
            _ => return Err(OpenError::Foreign),
        }
        // SQLite does not sync at each commit. `Database::sync` does it when it is due.
        database.connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -512",
        )?;
        let integrity: String =
            database.connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if integrity != "ok" {
            return Err(OpenError::Damaged(integrity.replace('\n', " ")));
        }
        if let Err(error) = database.migrate()
            && (is_new || !is_full(&error))
        {
            return Err(error.into());
        }
        let mut space = Space::new(disk, quota, database.size());
        space.refill_ballast(database.size());
        database.connection.execute_batch(&format!(
            "PRAGMA wal_autocheckpoint = {}; PRAGMA journal_size_limit = {}",
            space.log_bytes / 2 / PAGE_BYTES,
            space.log_bytes * 3 / 4
        ))?;
        database.space = Some(space);
        Ok(database)
    }

    /// What the database would hold after these changes. It is left as it is.
    pub fn contents_with(&mut self, changes: &Changes) -> rusqlite::Result<Contents> {
        // The changed pages stay in memory until they are rolled back, so this works on a full disk.
        self.connection.execute_batch("PRAGMA cache_spill = OFF")?;
        let transaction = self.connection.transaction()?;
        for (key, change) in changes.iter() {
            set_row(&transaction, key, change.data.as_deref())?;
        }
        let mut contents = schema::contents(&transaction)?;
        transaction.rollback()?;
        self.connection.execute_batch("PRAGMA cache_spill = ON")?;
        if schema::has_table(&self.connection, Table::History)? {
            (self.history_bytes, contents.last_batch) = history::measure(&self.connection)?;
            let row = history::batch(&self.connection, contents.last_batch)?.unwrap_or_default();
            contents.last_arrival = history::last_arrival(contents.last_batch, &unpack(&row));
        }
        Ok(contents)
    }

    pub fn journal_id(&self) -> rusqlite::Result<Option<u64>> {
        schema::journal_id(&self.connection)
    }

    /// Names the journal's records that recovery must replay, if there are any.
    pub fn set_journal_id(&mut self, id: Option<u64>) -> Result<(), String> {
        if id.is_some() {
            // Appends to the journal do not save the clock.
            self.clock_stored = None;
        }
        let data = id.map(|id| records::encode(&id));
        self.transact(|connection| set_row(connection, &schema::journal_id_key(), data.as_deref()))
    }

    pub fn max_journal_bytes(&self) -> u64 {
        self.space.as_ref().map_or(0, |space| space.journal_bytes)
    }

    fn pragma(&self, name: &str) -> rusqlite::Result<i64> {
        self.connection.prepare_cached(&format!("PRAGMA {name}"))?.query_row([], |row| row.get(0))
    }

    fn migrate(&mut self) -> rusqlite::Result<()> {
        if !self.is_migrated {
            schema::migrate(&mut self.connection)?;
            self.is_migrated = true;
        }
        Ok(())
    }

    /// With its free pages, and those that are only in the log.
    fn size(&self) -> u64 {
        self.pragma("page_count").unwrap_or(0) as u64 * PAGE_BYTES
    }

    fn capacity(&self, size: u64) -> u64 {
        self.space.as_ref().map_or(self.capacity_in_memory, |space| space.capacity(size))
    }

    pub fn usage(&self) -> Usage {
        let (size, free) = (self.size(), self.pragma("freelist_count").unwrap_or(0) as u64 * PAGE_BYTES);
        Usage { capacity: self.capacity(size), used: size.saturating_sub(free), history: self.history_bytes }
    }

    /// Commits all of these or none.
    pub fn write(&mut self, changes: &[(Key, Change)]) -> Result<(), String> {
        self.transact(|connection| apply(connection, changes))
    }

    /// Called at a stop. A failure only makes stored data expire later.
    pub fn store_clock(&mut self) {
        let _ = self.transact(put_clock);
    }

    /// Runs `work` in a transaction, and again for as long as the log can be given more room.
    fn transact<T>(&mut self, work: impl Fn(&Connection) -> rusqlite::Result<T>) -> Result<T, String> {
        let mut outcome = self.try_once(&work);
        // After a checkpoint the log is overwritten from its start, which needs no free space.
        if outcome.is_err() && self.checkpoint() {
            outcome = self.try_once(&work);
            while outcome.is_err() && self.release_ballast() {
                outcome = self.try_once(&work);
            }
        }
        let size = self.size();
        if outcome.is_ok() && self.space.as_ref().is_some_and(|space| space.needs_checkpoint(size)) {
            self.checkpoint();
        }
        if let Some(space) = &mut self.space {
            space.refill_ballast(size);
        }
        outcome.map_err(|error| self.describe(&error))
    }

    fn try_once<T>(&mut self, work: impl Fn(&Connection) -> rusqlite::Result<T>) -> rusqlite::Result<T> {
        self.migrate()?;
        let max_pages = self.capacity(self.size()) / PAGE_BYTES;
        if max_pages != self.max_pages {
            self.connection.execute_batch(&format!("PRAGMA max_page_count = {max_pages}"))?;
            self.max_pages = max_pages;
        }
        let before = self.connection.total_changes();
        let transaction = self.connection.transaction()?;
        let done = work(&transaction)?;
        let stores_clock = transaction.total_changes() > before
            && self.clock_stored.is_none_or(|stored| stored.elapsed() >= CLOCK_INTERVAL);
        if stores_clock {
            put_clock(&transaction)?;
        }
        transaction.commit()?;
        if stores_clock {
            self.clock_stored = Some(Instant::now());
        }
        self.is_synced &= self.connection.total_changes() == before;
        Ok(done)
    }

    /// Copies the log into the database. Returns whether that worked.
    fn checkpoint(&mut self) -> bool {
        while self.connection.execute_batch("PRAGMA wal_checkpoint").is_err() {
            if !self.release_ballast() {
                return false;
            }
        }
        true
    }

    fn release_ballast(&mut self) -> bool {
        self.space.as_mut().is_some_and(|space| space.disk.release_if_full())
    }

    /// Makes what is committed safe from a power cut. Returns whether there was anything to sync.
    pub fn sync(&mut self) -> Result<bool, String> {
        let Some(log) = self.log.as_ref().filter(|_| !self.is_synced) else { return Ok(false) };
        // SQLite holds no lock on the log, so closing it again releases none.
        let synced = File::options().write(true).open(log).and_then(|log| log.sync_data());
        synced.map_err(|error| format!("cannot sync {}: {error}", log.display()))?;
        self.is_synced = true;
        Ok(true)
    }

    /// See [`history::write`].
    pub fn write_history(&mut self, batches: &[(i64, Bytes)], bounds: Bounds) -> Option<history::Written> {
        let (rows, stored) = (history::pack_all(batches), self.history_bytes);
        let written = self.transact(|connection| history::write(connection, &rows, bounds, stored)).ok()?;
        self.history_bytes = written.stored_bytes;
        Some(written)
    }

    /// Deletes the oldest quarter of the history. Returns whether that has made room.
    pub fn shrink_history(&mut self) -> bool {
        let before = self.history_bytes;
        let bounds = Bounds { bytes: before / 4 * 3, room: u64::MAX, oldest: i64::MIN };
        let mut has_more = before > 0;
        while has_more {
            has_more = self.write_history(&[], bounds).is_some_and(|written| written.has_more_to_delete);
        }
        self.history_bytes < before
    }

    pub fn read<T>(&self, read: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, String> {
        read(&self.connection).map_err(|error| self.describe(&error))
    }

    pub fn read_spool(
        &self,
        bridge: &str,
        after: i64,
        max_rows: usize,
        max_bytes: usize,
    ) -> Result<Rows, String> {
        self.read(|connection| {
            let sql = "SELECT item, data FROM spool WHERE owner = ? AND item > ? ORDER BY item";
            let mut statement = connection.prepare_cached(sql)?;
            let (mut rows, mut found, mut bytes) = (statement.query(params![bridge, after])?, Vec::new(), 0);
            while found.len() < max_rows
                && bytes < max_bytes
                && let Some(row) = rows.next()?
            {
                let data: Vec<u8> = row.get(1)?;
                bytes += data.len();
                found.push((row.get(0)?, data.into()));
            }
            Ok(found)
        })
    }

    fn describe(&self, error: &rusqlite::Error) -> String {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) if self.log.is_none() => MEMORY_FULL.into(),
            Some(ErrorCode::DiskFull) => FULL.into(),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                "the database is damaged; a restart sets it aside".into()
            }
            _ => error.to_string(),
        }
    }
}

fn is_full(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DiskFull)
}

fn put_clock(connection: &Connection) -> rusqlite::Result<()> {
    set_row(connection, &Reading::key(), Some(&records::encode(&Reading::now())))
}

fn apply(connection: &Connection, changes: &[(Key, Change)]) -> rusqlite::Result<()> {
    changes.iter().try_for_each(|(key, change)| set_row(connection, key, change.data.as_deref()))
}

/// `None` deletes it.
fn set_row(
    connection: &Connection,
    Key { table, owner, item }: &Key,
    data: Option<&[u8]>,
) -> rusqlite::Result<()> {
    let (name, owner) = (table.name(), &**owner);
    let item: &dyn ToSql = match item {
        Item::Number(number) => number,
        Item::Text(text) => &&**text,
    };
    match data {
        Some(data) => connection
            .prepare_cached(&format!(
                "INSERT INTO {name} VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET data = ?3"
            ))?
            .execute(params![owner, item, data]),
        None => connection
            .prepare_cached(&format!("DELETE FROM {name} WHERE owner = ? AND item = ?"))?
            .execute(params![owner, item]),
    }?;
    Ok(())
}
