//! SQLite: each table is one.

use std::path::Path;

use anyhow::ensure;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use tildemq_plugin::Source;

use crate::Tally;

/// Views are left out, since one could compute for ever.
/// So are search and spatial indexes. SQLite is built without their modules, so it takes their storage for plain tables.
const TABLES: &str = "
    WITH storage(module, suffix) AS (VALUES
        ('fts[34]', 'content'), ('fts[34]', 'docsize'), ('fts[34]', 'segdir'), ('fts[34]', 'segments'), ('fts[34]', 'stat'),
        ('fts5', 'config'), ('fts5', 'content'), ('fts5', 'data'), ('fts5', 'docsize'), ('fts5', 'idx'),
        ('rtree', 'node'), ('rtree', 'parent'), ('rtree', 'rowid'))
    SELECT name FROM pragma_table_list WHERE type = 'table' AND substr(name, 1, 7) != 'sqlite_' AND name NOT IN (
        SELECT name || '_' || suffix FROM sqlite_schema, storage
        WHERE sql LIKE 'CREATE VIRTUAL TABLE %' AND lower(sql) GLOB '*using*' || module || '*')
    ORDER BY name";

pub fn read(path: &Path, mut source: Source) -> anyhow::Result<Source> {
    let database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    database.execute_batch("PRAGMA trusted_schema = OFF; BEGIN")?;
    let names: Vec<String> =
        database.prepare(TABLES)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
    ensure!(!names.is_empty(), "it has no tables");
    let mut tally = Tally::default();
    for name in names {
        let mut statement = database.prepare(&format!("SELECT * FROM \"{}\"", name.replace('"', "\"\"")))?;
        let headings: Vec<_> = statement.column_names().map(String::from).collect();
        let (width, mut rows, mut found) = (headings.len(), vec![headings], statement.query([])?);
        while let Some(row) = found.next()? {
            tally.add(width)?;
            rows.push((0..width).map(|column| row.get_ref(column).map(text)).collect::<Result<_, _>>()?);
        }
        source.add_records(&name, rows);
    }
    Ok(source)
}

fn text(value: ValueRef<'_>) -> String {
    match value {
        ValueRef::Null | ValueRef::Blob(_) => String::new(),
        ValueRef::Integer(integer) => integer.to_string(),
        ValueRef::Real(real) => real.to_string(),
        ValueRef::Text(bytes) => String::from_utf8_lossy(bytes).into(),
    }
}
