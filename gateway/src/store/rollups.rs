//! Reads the rollups' rows, with the changes that the database does not have yet.

use std::collections::BTreeMap;

use bytes::Bytes;
use bytestring::ByteString;
use rusqlite::{Connection, OptionalExtension, params};

use super::changes::Changes;
use super::{Key, Rows, Table, schema};

/// Which of one owner's rows are asked for.
#[derive(Clone, Copy)]
pub enum Wanted {
    Row(i64),
    /// All, each with only its length, in 8 bytes.
    Sizes,
}

/// The batch of the history up to which the rollups have been made is among the clock's rows, which are read at the start.
pub fn progress_key() -> Key {
    Key::only(Table::Clock, &"rollups".into())
}

fn size(length: usize) -> Bytes {
    Bytes::copy_from_slice(&(length as u64).to_le_bytes())
}

pub fn written(connection: &Connection, owner: &str, wanted: Wanted) -> rusqlite::Result<Rows> {
    if !schema::has_table(connection, Table::Rollups)? {
        return Ok(Vec::new());
    }
    match wanted {
        Wanted::Row(item) => {
            let mut statement =
                connection.prepare_cached("SELECT data FROM rollups WHERE owner = ? AND item = ?")?;
            let row = statement.query_row(params![owner, item], |row| row.get::<_, Vec<u8>>(0)).optional()?;
            Ok(row.map(|row| (item, row.into())).into_iter().collect())
        }
        Wanted::Sizes => {
            let mut statement =
                connection.prepare_cached("SELECT item, length(data) FROM rollups WHERE owner = ?")?;
            statement
                .query_map([owner], |row| Ok((row.get(0)?, size(row.get::<_, u32>(1)? as usize))))?
                .collect()
        }
    }
}

/// `changes` are the oldest first.
pub fn with_changes(written: Rows, changes: &[&Changes], owner: &ByteString, wanted: Wanted) -> Rows {
    let numbers = if let Wanted::Row(item) = wanted { item..=item } else { i64::MIN..=i64::MAX };
    let mut rows = BTreeMap::from_iter(written);
    for (item, data) in
        changes.iter().flat_map(|changes| changes.of_owner(Table::Rollups, owner, numbers.clone()))
    {
        match (data, wanted) {
            (Some(data), Wanted::Row(_)) => rows.insert(item, data.clone()),
            (Some(data), Wanted::Sizes) => rows.insert(item, size(data.len())),
            (None, _) => rows.remove(&item),
        };
    }
    rows.into_iter().collect()
}
