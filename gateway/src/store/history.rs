//! The history's rows. They have the lowest priority: a batch that finds no room is dropped, and delays no acknowledgement.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::RangeInclusive;

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, params};

use super::batch::Frames;
use super::row::{Summary, pack};
use super::{Key, Rows, Table};

pub const TRANSACTION_BYTES: usize = 256 << 10;
pub const TRANSACTION_BATCHES: usize = 256;
/// A long read would keep SQLite from reusing its log.
const SUMMARIES_PER_READ: usize = 64;
/// A deletion needs room in the log too.
const DELETIONS_PER_WRITE: usize = 32;
const ORDERED_AFTER: &str = "ordered_after";

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    OldestFirst,
    NewestFirst,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Retention {
    pub bytes: u64,
    /// The batches before this number are too old.
    pub oldest: i64,
}

impl Retention {
    /// Applies until the history's settings are known.
    pub(super) const UNLIMITED: Retention = Retention { bytes: u64::MAX, oldest: i64::MIN };
}

impl Default for Retention {
    fn default() -> Retention {
        Retention::UNLIMITED
    }
}

/// The history's work for the writer, and its metrics.
#[derive(Default)]
pub struct Pending {
    pub batches: VecDeque<(i64, Bytes)>,
    pub waiting_bytes: usize,
    pub retention: Retention,
    /// There may be rows to delete, even if no batch is written.
    pub needs_trimming: bool,
    /// The packed size of the batches that only the journal has.
    pub unflushed_bytes: u64,
    pub dropped: u64,
}

impl Pending {
    pub fn has_work(&self) -> bool {
        self.needs_trimming || !self.batches.is_empty()
    }
}

/// As [`summaries`], for unpacked batches in memory.
pub fn summaries_of<'a>(
    batches: impl Iterator<Item = &'a (i64, Bytes)>,
    numbers: &RangeInclusive<i64>,
    order: Order,
) -> Rows {
    let mut wanted: Vec<_> = batches.filter(|(number, _)| numbers.contains(number)).collect();
    if order == Order::NewestFirst {
        wanted.reverse();
    }
    wanted
        .into_iter()
        .take(SUMMARIES_PER_READ)
        .map(|(number, batch)| (*number, Summary::write(batch).into()))
        .collect()
}

pub fn summaries(
    connection: &Connection,
    numbers: &RangeInclusive<i64>,
    order: Order,
) -> rusqlite::Result<Rows> {
    let direction = if order == Order::NewestFirst { "DESC" } else { "ASC" };
    let sql = format!(
        "SELECT item, data FROM history WHERE owner = 'kinds' AND item BETWEEN ? AND ? ORDER BY item {direction} LIMIT {SUMMARIES_PER_READ}"
    );
    let read = |row: &rusqlite::Row<'_>| Ok((row.get(0)?, row.get::<_, Vec<u8>>(1)?.into()));
    connection.prepare_cached(&sql)?.query_map([numbers.start(), numbers.end()], read)?.collect()
}

pub fn batch(connection: &Connection, number: i64) -> rusqlite::Result<Option<Bytes>> {
    let mut statement =
        connection.prepare_cached("SELECT data FROM history WHERE owner = '' AND item = ?")?;
    statement.query_row([number], |row| Ok(row.get::<_, Vec<u8>>(0)?.into())).optional()
}

/// The bytes of all batches, and the number of the last.
pub fn measure(connection: &Connection) -> rusqlite::Result<(u64, i64)> {
    let sql = "SELECT coalesce(sum(length(data)), 0), coalesce(max(item), 0) FROM history WHERE owner = ''";
    connection.query_row(sql, [], |row| Ok((row.get::<_, i64>(0)? as u64, row.get(1)?)))
}

/// The arrival of the last message in an unpacked batch.
pub fn last_arrival(number: i64, batch: &[u8]) -> i64 {
    Frames::read(batch).and_then(Iterator::last).map_or(number, |entry| entry.arrival)
}

pub fn ordered_after_key() -> Key {
    Key::only(Table::Clock, &ORDERED_AFTER.into())
}

/// The limits to which a write trims the history.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// The newest batches are written even if they alone exceed this.
    pub bytes: u64,
    /// The new batches are dropped if they exceed this.
    pub room: u64,
    /// The number of the oldest batch to keep.
    pub oldest: i64,
}

pub struct Packed<'a> {
    number: i64,
    batch: Cow<'a, [u8]>,
    summary: Vec<u8>,
}

pub fn pack_all(batches: &[(i64, Bytes)]) -> Vec<Packed<'_>> {
    let packed = batches.iter();
    packed
        .map(|(number, batch)| Packed { number: *number, batch: pack(batch), summary: Summary::write(batch) })
        .collect()
}

pub struct Written {
    /// The size of all batches after the write.
    pub stored_bytes: u64,
    pub had_room: bool,
    pub has_more_to_delete: bool,
}

/// Deletes some of the rows that are out of bounds, the oldest first, and adds these.
pub fn write(
    connection: &Connection,
    rows: &[Packed<'_>],
    bounds: Bounds,
    stored_bytes: u64,
) -> rusqlite::Result<Written> {
    let added: u64 = rows.iter().map(|row| row.batch.len() as u64).sum();
    let had_room = added <= bounds.room;
    let (rows, mut bytes) = if had_room { (rows, stored_bytes + added) } else { (&[][..], stored_bytes) };
    let (mut last_deleted, mut has_more_to_delete) = (None, false);
    let mut oldest =
        connection.prepare_cached("SELECT item, length(data) FROM history WHERE owner = '' ORDER BY item")?;
    for (count, row) in
        oldest.query_map([], |row| Ok((row.get::<_, i64>(0)?, row.get::<_, i64>(1)?)))?.enumerate()
    {
        let (number, size) = row?;
        has_more_to_delete = bytes > bounds.bytes.min(bounds.room) || number < bounds.oldest;
        if !has_more_to_delete || count == DELETIONS_PER_WRITE {
            break;
        }
        (bytes, last_deleted, has_more_to_delete) = (bytes.saturating_sub(size as u64), Some(number), false);
    }
    if let Some(number) = last_deleted {
        connection
            .prepare_cached("DELETE FROM history WHERE owner IN ('', 'kinds') AND item <= ?")?
            .execute([number])?;
    }
    for Packed { number, batch, summary } in rows {
        connection
            .prepare_cached("INSERT OR REPLACE INTO history VALUES ('', ?1, ?2), ('kinds', ?1, ?3)")?
            .execute(params![number, &batch[..], summary])?;
    }
    Ok(Written { stored_bytes: bytes, had_room, has_more_to_delete })
}
