//! The database as another process reads it, whether or not a gateway has it.

use std::path::Path;

use anyhow::{Context, ensure};
use bytes::Bytes;
use rusqlite::{Connection, OpenFlags};

use super::Rows;
use super::folder::DATABASE;
use super::history::{self, Order};
use super::records::{self, Announcement};
use super::schema::{APPLICATION, FORMAT};

pub struct Reader(Connection);

impl Reader {
    pub fn open(folder: &Path) -> anyhow::Result<Reader> {
        let path = folder.join(DATABASE);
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
            Ok(Reader(connection))
        };
        open().with_context(|| format!("cannot read {}", path.display()))
    }

    /// With their topics, in the order in which they came.
    pub fn announcements(&self) -> anyhow::Result<Vec<(String, Announcement)>> {
        let mut statement = self.0.prepare("SELECT owner, data FROM announcements")?;
        let rows = statement.query_map([], |row| Ok((row.get(0)?, row.get::<_, Vec<u8>>(1)?)))?;
        let mut all: Vec<(String, Announcement)> =
            rows.flatten().filter_map(|(topic, data)| Some((topic, records::decode(&data)?))).collect();
        all.sort_by_key(|(_, announcement)| announcement.order);
        Ok(all)
    }

    /// The numbers and summaries of the history's next few batches.
    pub fn history_summaries(&self, after: i64) -> anyhow::Result<Rows> {
        Ok(history::summaries(&self.0, &(after + 1..=i64::MAX), Order::OldestFirst)?)
    }

    /// See [`super::Store::set_history_ordered_after`].
    pub fn history_ordered_after(&self) -> anyhow::Result<i64> {
        Ok(history::ordered_after(&self.0)?)
    }

    /// `None` if the gateway has deleted it meanwhile.
    pub fn batch(&self, number: i64) -> anyhow::Result<Option<Bytes>> {
        Ok(history::batch(&self.0, number)?)
    }
}
