//! Writes messages of the past into a stopped gateway's history, in the format of `docs/storage.md`.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use rusqlite::{Connection, params};

const BATCH_BYTES: usize = 32 << 10;

pub struct Past {
    database: Connection,
    batch: Vec<u8>,
    kinds: BTreeSet<u64>,
    /// The number of the last batch, and the last arrival since.
    previous: i64,
    latest: i64,
}

impl Past {
    /// The gateway must have run in this data folder, and have heard nothing.
    pub fn open(folder: &Path) -> rusqlite::Result<Past> {
        let database = Connection::open(folder.join("tildemq.db"))?;
        database.execute_batch("BEGIN")?;
        Ok(Past { database, batch: Vec::new(), kinds: BTreeSet::new(), previous: 0, latest: 0 })
    }

    /// In the order of their times. A search reads every message whose `kind` is not what its engine gives it.
    pub fn add(&mut self, time: SystemTime, topic: &str, payload: &[u8], kind: u64) -> rusqlite::Result<()> {
        self.latest = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64;
        self.kinds.insert(kind);
        let (flags, client_and_themes) = ([0], [0; 4]);
        for part in [
            &kind.to_le_bytes()[..],
            &self.latest.to_le_bytes(),
            &flags,
            &(topic.len() as u16).to_le_bytes(),
            &client_and_themes,
            &(payload.len() as u32).to_le_bytes(),
            topic.as_bytes(),
            payload,
        ] {
            self.batch.extend_from_slice(part);
        }
        if self.batch.len() >= BATCH_BYTES { self.seal() } else { Ok(()) }
    }

    fn seal(&mut self) -> rusqlite::Result<()> {
        let previous = self.previous.to_le_bytes();
        let batch = [&[1], &previous[..], &self.batch].concat();
        self.batch.clear();
        let row = [&[2], &lz4_flex::compress_prepend_size(&batch)[..]].concat();
        let kinds = std::mem::take(&mut self.kinds).into_iter().flat_map(u64::to_le_bytes);
        let summary: Vec<u8> = previous.into_iter().chain(kinds).collect();
        self.previous = self.latest.max(self.previous + 1);
        let mut insert =
            self.database.prepare_cached("INSERT INTO history VALUES ('', ?1, ?2), ('kinds', ?1, ?3)")?;
        insert.execute(params![self.previous, row, summary]).map(drop)
    }

    pub fn finish(mut self) -> rusqlite::Result<()> {
        if !self.batch.is_empty() {
            self.seal()?;
        }
        self.database.execute_batch("COMMIT")
    }
}

/// Deletes the batches that end before a time, as their age would. Returns the bytes of the database that are still in use.
pub fn expire(folder: &Path, before: SystemTime) -> rusqlite::Result<u64> {
    let database = Connection::open(folder.join("tildemq.db"))?;
    let number = before.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64;
    database.execute("DELETE FROM history WHERE owner IN ('', 'kinds') AND item < ?", [number])?;
    let used = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    database.query_row(used, [], |row| row.get::<_, i64>(0)).map(|bytes| bytes as u64)
}
