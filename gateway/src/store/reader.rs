//! Reads a data folder from another process, whether or not a gateway is running on it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, ensure};
use bytes::Bytes;
use rusqlite::{Connection, OpenFlags};

use super::Rows;
use super::changes::Table;
use super::database;
use super::history::{self, Order};
use super::journal::{Journal, Recovered};
use super::records::{self, Announcement};
use super::schema::{self, APPLICATION, FORMAT};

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
        all.sort_by_key(|(_, announcement)| announcement.order);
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
        let key = history::ordered_after_key();
        let number = match self.journal.changes.get(&key) {
            Some(change) => change.data.as_deref().and_then(records::decode),
            None => schema::clock_record(&self.connection, &key)?,
        };
        Ok(number.unwrap_or(0))
    }

    /// `None` if the gateway has deleted it meanwhile.
    pub fn batch(&self, number: i64) -> anyhow::Result<Option<Bytes>> {
        match self.journal.batches.iter().find(|(own, _)| *own == number) {
            Some((_, batch)) => Ok(Some(batch.clone())),
            None => Ok(history::batch(&self.connection, number)?),
        }
    }
}
