//! The SQL.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use bytestring::ByteString;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, ToSql, params};

use super::Rows;
use super::changes::{Change, Item, Key, Table};
use super::history::{self, Retention};

/// Stored as SQLite's `user_version`. A change to the tables or to `records` that an older release would
/// misread needs the next number, and a migration.
pub const FORMAT: i64 = 1;
/// `TLDQ`, stored as SQLite's `application_id`.
pub const APPLICATION: i64 = 0x544c_4451;
const PAGE_BYTES: u64 = 4096;
pub const FULL: &str = "the disk is full, or storage.quota_bytes is reached";
const MEMORY_QUOTA: u64 = 32 << 20;
/// The write-ahead log has a quarter of the quota, up to this.
const MOST_LOG_BYTES: u64 = 8 << 20;

pub struct Database {
    connection: Connection,
    log: Option<PathBuf>,
    is_synced: bool,
    pub syncs: u64,
    pub history_bytes: u64,
    /// Dropped after the connection.
    pub lock: Option<File>,
}

/// All rows but the spools' and the history's, and the spools' sizes.
#[derive(Default)]
pub struct Contents {
    pub rows: BTreeMap<Table, Vec<(Key, Bytes)>>,
    /// Messages and bytes, by bridge.
    pub spools: BTreeMap<ByteString, (u64, u64)>,
    pub last_batch: i64,
    pub(super) last_number: i64,
}

pub enum Unopened {
    Damaged(String),
    Newer(i64),
    Foreign,
    Failed(rusqlite::Error),
}

impl From<rusqlite::Error> for Unopened {
    fn from(error: rusqlite::Error) -> Unopened {
        match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
                Unopened::Damaged(error.to_string())
            }
            _ => Unopened::Failed(error),
        }
    }
}

impl Database {
    pub fn in_memory() -> rusqlite::Result<Database> {
        let database = Database::on(Connection::open_in_memory()?, None);
        database.create(true)?;
        database.set_quota(MEMORY_QUOTA)?;
        Ok(database)
    }

    fn on(connection: Connection, log: Option<PathBuf>) -> Database {
        connection.set_prepared_statement_cache_capacity(32);
        Database { connection, log, is_synced: true, syncs: 0, history_bytes: 0, lock: None }
    }

    /// `alone` keeps other programs out, and so needs no new file, for which a full disk has no room.
    pub fn open(path: &Path, quota: u64, alone: bool) -> Result<(Database, Contents), Unopened> {
        let mut database = Database::on(Connection::open(path)?, Some(path.with_extension("db-wal")));
        if alone {
            database.connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
        }
        let is_new = database.pragma("schema_version")? == 0;
        match (database.pragma("application_id")?, database.pragma("user_version")?) {
            (APPLICATION, newer) if newer > FORMAT => return Err(Unopened::Newer(newer)),
            (APPLICATION, FORMAT) => {}
            (0, 0) if is_new => {}
            _ => return Err(Unopened::Foreign),
        }
        // `sync` takes the place of SQLite's own at each commit.
        database.connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")?;
        database.create(is_new)?;
        let verdict: String = database.connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            return Err(Unopened::Damaged(verdict.replace('\n', " ")));
        }
        database.set_quota(quota)?;
        let mut contents = database.contents()?;
        (database.history_bytes, contents.last_batch) = history::measure(&database.connection)?;
        Ok((database, contents))
    }

    fn pragma(&self, name: &str) -> rusqlite::Result<i64> {
        self.connection.prepare_cached(&format!("PRAGMA {name}"))?.query_row([], |row| row.get(0))
    }

    /// Adds the tables that are missing.
    fn create(&self, is_new: bool) -> rusqlite::Result<()> {
        let tables = Table::ALL.map(|(_, name)| {
            format!("CREATE TABLE IF NOT EXISTS {name} (owner TEXT NOT NULL, item NOT NULL, data BLOB NOT NULL, UNIQUE (owner, item));")
        });
        let marks = format!("PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT};");
        self.connection.execute_batch(&format!(
            "BEGIN; {} {} COMMIT",
            tables.concat(),
            if is_new { &*marks } else { "" }
        ))
    }

    /// Deletes the oldest quarter of the history. Returns whether that has made room.
    pub fn give_up_some_history(&mut self) -> bool {
        let before = self.history_bytes;
        self.write_history(&[], Retention { bytes: before / 4 * 3, micros: i64::MAX })
            && self.history_bytes < before
    }

    fn set_quota(&self, quota: u64) -> rusqlite::Result<()> {
        let log = MOST_LOG_BYTES.min(quota / 4);
        let (pages, checkpoint_pages) = ((quota - log) / PAGE_BYTES, log / 2 / PAGE_BYTES);
        self.connection.execute_batch(&format!(
            "PRAGMA max_page_count = {pages}; PRAGMA wal_autocheckpoint = {checkpoint_pages};
             PRAGMA journal_size_limit = {}; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -512",
            log * 3 / 4
        ))
    }

    fn contents(&self) -> rusqlite::Result<Contents> {
        let mut contents = Contents::default();
        for (table, name) in
            Table::ALL.into_iter().filter(|(table, _)| ![Table::Spool, Table::History].contains(table))
        {
            let mut all = self
                .connection
                .prepare(&format!("SELECT owner, item, data FROM {name} ORDER BY owner, item"))?;
            let rows = all.query_map([], |row| {
                let item = match row.get_ref(1)? {
                    ValueRef::Integer(number) => Item::Number(number),
                    text => Item::Text(text.as_str()?.into()),
                };
                Ok((
                    Key { table, owner: row.get::<_, String>(0)?.into(), item },
                    row.get::<_, Vec<u8>>(2)?.into(),
                ))
            })?;
            contents.rows.insert(table, rows.collect::<rusqlite::Result<_>>()?);
        }
        let mut spools =
            self.connection.prepare("SELECT owner, count(*), sum(length(data)) FROM spool GROUP BY owner")?;
        let size = |row: &rusqlite::Row<'_>| {
            Ok((
                row.get::<_, String>(0)?.into(),
                (row.get::<_, i64>(1)? as u64, row.get::<_, i64>(2)? as u64),
            ))
        };
        contents.spools = spools.query_map([], size)?.collect::<rusqlite::Result<_>>()?;
        let last = "SELECT max(coalesce((SELECT max(item) FROM queue), 0), coalesce((SELECT max(item) FROM spool), 0),
            coalesce((SELECT max(item) FROM outbox), 0))";
        contents.last_number = self.connection.query_row(last, [], |row| row.get(0))?;
        Ok(contents)
    }

    /// Commits all of these or none.
    pub fn write(&mut self, changes: &[(Key, Change)]) -> Result<(), String> {
        self.is_synced = false;
        self.try_write(changes).map_err(|error| {
            // A log that is emptied is used again, and needs no more room.
            let _ = self.connection.execute_batch("PRAGMA wal_checkpoint");
            self.describe(&error)
        })
    }

    fn try_write(&mut self, changes: &[(Key, Change)]) -> rusqlite::Result<()> {
        let transaction = self.connection.transaction()?;
        for (Key { table, owner, item }, change) in changes {
            let (name, owner) = (table.name(), &**owner);
            let item: &dyn ToSql = match item {
                Item::Number(number) => number,
                Item::Text(text) => &&**text,
            };
            match change.data.as_deref() {
                Some(data) => transaction
                    .prepare_cached(&format!(
                        "INSERT INTO {name} VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET data = ?3"
                    ))?
                    .execute(params![owner, item, data]),
                None => transaction
                    .prepare_cached(&format!("DELETE FROM {name} WHERE owner = ? AND item = ?"))?
                    .execute(params![owner, item]),
            }?;
        }
        transaction.commit()
    }

    /// Makes what is committed safe from a power cut.
    pub fn sync(&mut self) -> Result<(), String> {
        if let Some(log) = self.log.as_ref().filter(|_| !self.is_synced) {
            // SQLite holds no lock on the log, so closing it again releases none.
            let synced = File::options().write(true).open(log).and_then(|log| log.sync_data());
            synced.map_err(|error| format!("cannot sync {}: {error}", log.display()))?;
            self.syncs += 1;
        }
        self.is_synced = true;
        Ok(())
    }

    pub fn write_history(&mut self, batches: &[(i64, Bytes)], retention: Retention) -> bool {
        let before = self.connection.total_changes();
        let outcome = history::write(&mut self.connection, batches, retention, &mut self.history_bytes);
        self.is_synced &= self.connection.total_changes() == before;
        outcome.is_ok()
    }

    pub fn read<T>(&self, read: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, String> {
        read(&self.connection).map_err(|error| self.describe(&error))
    }

    pub fn read_spool(
        &self,
        bridge: &str,
        after: i64,
        most: usize,
        most_bytes: usize,
    ) -> Result<Rows, String> {
        self.read(|connection| {
            let sql = "SELECT item, data FROM spool WHERE owner = ? AND item > ? ORDER BY item";
            let mut statement = connection.prepare_cached(sql)?;
            let (mut rows, mut found, mut bytes) = (statement.query(params![bridge, after])?, Vec::new(), 0);
            while found.len() < most
                && bytes < most_bytes
                && let Some(row) = rows.next()?
            {
                let data: Vec<u8> = row.get(1)?;
                bytes += data.len();
                found.push((row.get(0)?, data.into()));
            }
            Ok(found)
        })
    }

    pub fn bytes_used(&self) -> u64 {
        let pages = self.pragma("page_count").unwrap_or(0) - self.pragma("freelist_count").unwrap_or(0);
        pages.max(0) as u64 * PAGE_BYTES
    }

    fn describe(&self, error: &rusqlite::Error) -> String {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) if self.log.is_none() => {
                "the spool in memory is full; set a data folder".into()
            }
            Some(ErrorCode::DiskFull) => FULL.into(),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                "the database is damaged; a restart sets it aside".into()
            }
            _ => error.to_string(),
        }
    }
}
