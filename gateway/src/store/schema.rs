//! The tables, the format's number, and what is read from them at the start.

use std::collections::BTreeMap;

use bytes::Bytes;
use bytestring::ByteString;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OptionalExtension};
use serde::de::DeserializeOwned;

use super::changes::{Item, Key, Table};
use super::{history, records};

/// Stored as SQLite's `user_version`. A change to the tables or to `records` that an older release would
/// misread needs the next number, and a migration. Format 1 had no journal, so its readers would miss commits.
pub const FORMAT: i64 = 2;
/// `TLDQ`, stored as SQLite's `application_id`.
pub const APPLICATION: i64 = 0x544c_4451;

/// All rows but the spools', the history's and the rollups', and the spools' sizes.
#[derive(Default)]
pub struct Contents {
    pub rows: BTreeMap<Table, Vec<(Key, Bytes)>>,
    /// Messages and bytes, by bridge.
    pub spools: BTreeMap<ByteString, (u64, u64)>,
    pub last_batch: i64,
    /// The arrival of the history's last message. It is behind `last_batch` if the wall clock was set back.
    pub last_arrival: i64,
    /// See [`super::Store::set_history_ordered_after`].
    pub ordered_after: i64,
    /// See [`super::rollups::progress_key`].
    pub rolled_up: records::Progress,
    /// Whether the storage clock has run in this folder before.
    pub has_clock: bool,
    pub(super) last_number: i64,
}

/// Brings an empty or older database to this format.
pub fn migrate(connection: &mut Connection) -> rusqlite::Result<()> {
    let transaction = connection.transaction()?;
    for (_, name) in Table::ALL {
        transaction.execute_batch(&format!(
            "CREATE TABLE IF NOT EXISTS {name} (owner TEXT NOT NULL, item NOT NULL, data BLOB NOT NULL, UNIQUE (owner, item))"
        ))?;
    }
    // Setting a pragma writes a page even if it changes nothing.
    if transaction.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0))? != FORMAT {
        transaction.execute_batch(&format!(
            "PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT}"
        ))?;
    }
    transaction.commit()
}

pub fn has_table(connection: &Connection, table: Table) -> rusqlite::Result<bool> {
    connection.table_exists(None, table.name())
}

pub fn journal_id_key() -> Key {
    Key::only(Table::Clock, &"journal".into())
}

/// The id of the journal's records that the database may lack.
pub fn journal_id(connection: &Connection) -> rusqlite::Result<Option<u64>> {
    clock_record(connection, &journal_id_key())
}

/// One row of the `clock` table, which the first release did not have.
pub fn clock_record<T: DeserializeOwned>(connection: &Connection, key: &Key) -> rusqlite::Result<Option<T>> {
    if !has_table(connection, Table::Clock)? {
        return Ok(None);
    }
    let sql = "SELECT data FROM clock WHERE owner = ? AND item = ?";
    let row: Option<Vec<u8>> =
        connection.query_row(sql, (&*key.owner, key.number()), |row| row.get(0)).optional()?;
    Ok(row.and_then(|row| records::decode(&row)))
}

/// A table that is missing counts as empty.
pub fn contents(connection: &Connection) -> rusqlite::Result<Contents> {
    let mut contents = Contents::default();
    for (table, name) in Table::ALL {
        if matches!(table, Table::History | Table::Rollups) || !has_table(connection, table)? {
            continue;
        }
        if table.is_sequence() {
            let last = format!("SELECT coalesce(max(item), 0) FROM {name}");
            contents.last_number =
                contents.last_number.max(connection.query_row(&last, [], |row| row.get(0))?);
        }
        match table {
            Table::Spool => contents.spools = spool_sizes(connection)?,
            _ => _ = contents.rows.insert(table, rows(connection, table)?),
        }
    }
    contents.ordered_after = clock_record(connection, &history::ordered_after_key())?.unwrap_or(0);
    contents.rolled_up = clock_record(connection, &super::rollups::progress_key())?.unwrap_or_default();
    Ok(contents)
}

pub fn rows(connection: &Connection, table: Table) -> rusqlite::Result<Vec<(Key, Bytes)>> {
    let sql = format!("SELECT owner, item, data FROM {} ORDER BY owner, item", table.name());
    let read = |row: &rusqlite::Row<'_>| {
        let item = match row.get_ref(1)? {
            ValueRef::Integer(number) => Item::Number(number),
            text => Item::Text(text.as_str()?.into()),
        };
        Ok((Key { table, owner: row.get::<_, String>(0)?.into(), item }, row.get::<_, Vec<u8>>(2)?.into()))
    };
    connection.prepare(&sql)?.query_map([], read)?.collect()
}

fn spool_sizes(connection: &Connection) -> rusqlite::Result<BTreeMap<ByteString, (u64, u64)>> {
    let sql = "SELECT owner, count(*), sum(length(data)) FROM spool GROUP BY owner";
    let read = |row: &rusqlite::Row<'_>| {
        Ok((row.get::<_, String>(0)?.into(), (row.get::<_, i64>(1)? as u64, row.get::<_, i64>(2)? as u64)))
    };
    connection.prepare(sql)?.query_map([], read)?.collect()
}
