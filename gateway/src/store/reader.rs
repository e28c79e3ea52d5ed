//! Reads a data folder from another process, whether or not a gateway is running on it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, ensure};
use bytes::Bytes;
use rusqlite::{Connection, OpenFlags};
use serde::de::DeserializeOwned;

use super::changes::{Key, Table};
use super::database;
use super::history::{self, Order};
use super::journal::{Journal, Recovered};
use super::records::{self, Announcement};
use super::schema::{self, APPLICATION, FORMAT};
use super::{Rows, rollups};

pub struct Reader {
    connection: Connection,
    /// Read before any row. If the gateway flushes it and overwrites it meanwhile, the database has the rest.
    journal: Recovered,
}

impl Reader {
    pub fn open(folder: &Path) -> anyhow::Result<Reader> {
        let path = folder.join(database::FILE_NAME);
        ensure!(
            path.try_exists().unwrap_or(true),
            "there is no {}; a gateway creates it when it first starts",
            path.display()
        );
        let open = || {
            let connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
            ensure!(pragma("application_id")? == APPLICATION, "it is another program's database");
            ensure!(pragma("user_version")? <= FORMAT, "it is from a newer tildemq");
            let journal = schema::journal_id(&connection)?.map(|id| Journal::new(folder).recover(id));
            let journal = journal.transpose().context("cannot read its journal")?.unwrap_or_default();
            Ok(Reader { connection, journal })
        };
        open().with_context(|| format!("cannot read {}", path.display()))
    }

    /// With their topics, in the order in which they came.
    pub fn announcements(&self) -> anyhow::Result<Vec<(String, Announcement)>> {
        let mut statement = self.connection.prepare("SELECT owner, data FROM announcements")?;
        let rows = statement.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let mut rows: BTreeMap<String, Vec<u8>> = rows.flatten().collect();
        for (key, change) in self.journal.changes.iter().filter(|(key, _)| key.table == Table::Announcements)
        {
            match &change.data {
                Some(data) => rows.insert(key.owner.to_string(), data.to_vec()),
                None => rows.remove(&*key.owner),
            };
        }
        let mut all: Vec<(String, Announcement)> =
            rows.into_iter().filter_map(|(topic, data)| Some((topic, records::decode(&data)?))).collect();
        tiny_sort::stable::sort_by_key(&mut all, |(_, announcement)| announcement.order);
        Ok(all)
    }

    /// The numbers and summaries of the history's next few batches.
    pub fn history_summaries(&self, after: i64) -> anyhow::Result<Rows> {
        let numbers = after + 1..=i64::MAX;
        let written = history::summaries(&self.connection, &numbers, Order::OldestFirst)?;
        if !written.is_empty() {
            return Ok(written);
        }
        Ok(history::summaries_of(self.journal.batches.iter(), &numbers, Order::OldestFirst))
    }

    /// See [`super::Store::set_history_ordered_after`].
    pub fn history_ordered_after(&self) -> anyhow::Result<i64> {
        self.clock_record(&history::ordered_after_key())
    }

    pub fn rollups_progress(&self) -> anyhow::Result<records::Progress> {
        self.clock_record(&rollups::progress_key())
    }

    fn clock_record<T: DeserializeOwned + Default>(&self, key: &Key) -> anyhow::Result<T> {
        let record = match self.journal.changes.get(key) {
            Some(change) => change.data.as_deref().and_then(records::decode),
            None => schema::clock_record(&self.connection, key)?,
        };
        Ok(record.unwrap_or_default())
    }

    /// Until the result is dropped, all reads are of one moment. The gateway's log grows meanwhile.
    pub fn freeze(&self) -> anyhow::Result<rusqlite::Transaction<'_>> {
        Ok(self.connection.unchecked_transaction()?)
    }

    pub fn rollups(&self, owner: &str, wanted: rollups::Wanted) -> anyhow::Result<Rows> {
        let written = rollups::written(&self.connection, owner, wanted)?;
        Ok(rollups::with_changes(written, &[&self.journal.changes], &owner.into(), wanted))
    }

    /// The data of all of a table's rows.
    pub fn table(&self, table: Table) -> anyhow::Result<Vec<Bytes>> {
        let mut rows = BTreeMap::new();
        if schema::has_table(&self.connection, table)? {
            rows.extend(schema::rows(&self.connection, table)?);
        }
        for (key, change) in self.journal.changes.iter().filter(|(key, _)| key.table == table) {
            match &change.data {
                Some(data) => rows.insert(key.clone(), data.clone()),
                None => rows.remove(key),
            };
        }
        Ok(rows.into_values().collect())
    }

    /// The bytes of the history's batches, and the number of the last.
    pub fn history_size(&self) -> anyhow::Result<(u64, i64)> {
        let (bytes, last) = history::measure(&self.connection)?;
        Ok((bytes, self.journal.batches.last().map_or(last, |(number, _)| last.max(*number))))
    }

    /// `None` if the gateway has deleted it meanwhile.
    pub fn batch(&self, number: i64) -> anyhow::Result<Option<Bytes>> {
        match self.journal.batches.iter().find(|(own, _)| *own == number) {
            Some((_, batch)) => Ok(Some(batch.clone())),
            None => Ok(history::batch(&self.connection, number)?),
        }
    }
}
