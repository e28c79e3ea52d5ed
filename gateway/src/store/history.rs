//! The history's rows. They give way to everything else: a batch that finds no room is dropped, and holds up no acknowledgement.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::RangeInclusive;

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, params};

use super::batch::Frames;
use super::row::{Summary, pack, unpack};
use super::{Key, Rows, Table, records, schema};

/// What may wait for a slow card.
pub const MAX_WAITING_BYTES: usize = 8 << 20;
pub const TRANSACTION_BYTES: usize = 256 << 10;
/// Summaries are read so many at a time, since a long read would keep the log from being used again.
const SUMMARIES: usize = 64;
/// Batches are deleted so many at a time, since a deletion needs room in the log too.
const DELETIONS: usize = 32;
const ORDERED_AFTER: &str = "ordered_after";

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    OldestFirst,
    NewestFirst,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Retention {
    pub bytes: u64,
    /// The batches before this number are too old.
    pub oldest: i64,
}

/// What the writer is yet to do about the history, and how that has gone.
#[derive(Default)]
pub struct Backlog {
    pub batches: VecDeque<(i64, Bytes)>,
    pub waiting_bytes: usize,
    pub retention: Option<Retention>,
    /// There may be rows to delete, even if no batch is written.
    pub needs_trimming: bool,
    pub dropped: u64,
}

impl Backlog {
    /// These follow those of all batches that are written.
    pub fn summaries(&self, numbers: &RangeInclusive<i64>, order: Order) -> Rows {
        let mut wanted: Vec<_> = self.batches.iter().filter(|(number, _)| numbers.contains(number)).collect();
        if order == Order::NewestFirst {
            wanted.reverse();
        }
        wanted
            .into_iter()
            .take(SUMMARIES)
            .map(|(number, batch)| (*number, Summary::write(batch).into()))
            .collect()
    }
}

pub fn summaries(
    connection: &Connection,
    numbers: &RangeInclusive<i64>,
    order: Order,
) -> rusqlite::Result<Rows> {
    let direction = if order == Order::NewestFirst { "DESC" } else { "ASC" };
    let sql = format!(
        "SELECT item, data FROM history WHERE owner = 'kinds' AND item BETWEEN ? AND ? ORDER BY item {direction} LIMIT {SUMMARIES}"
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

pub fn last_arrival(connection: &Connection, last_batch: i64) -> rusqlite::Result<i64> {
    let row = batch(connection, last_batch)?.unwrap_or_default();
    let bytes = unpack(&row);
    let last = Frames::read(&bytes).and_then(Iterator::last);
    Ok(last.map_or(last_batch, |entry| entry.arrival))
}

pub fn ordered_after_key() -> Key {
    Key::only(Table::Clock, &ORDERED_AFTER.into())
}

/// See [`super::Store::set_history_ordered_after`].
pub fn ordered_after(connection: &Connection) -> rusqlite::Result<i64> {
    if !schema::has_table(connection, Table::Clock)? {
        return Ok(0);
    }
    let sql = "SELECT data FROM clock WHERE owner = ?";
    let row: Option<Vec<u8>> = connection.query_row(sql, [ORDERED_AFTER], |row| row.get(0)).optional()?;
    Ok(row.and_then(|row| records::decode(&row)).unwrap_or(0))
}

/// What is to be left of the history.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// The newest batches are written even if they alone pass this.
    pub bytes: u64,
    /// They are dropped if they pass this.
    pub room: u64,
    /// A batch's number.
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
    /// Of all batches.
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
        if !has_more_to_delete || count == DELETIONS {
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
