//! The data folder: its lock, and what is done about a database that cannot be used.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, bail};

use super::Settings;
use super::backend::Backend;
use super::batch::time_at;
use super::clock::{self, Reading};
use super::database::{self, OpenError};
use super::schema::{Contents, FORMAT};
use super::{Table, journal, records};

const LOCK: &str = "tildemq.lock";

pub fn open(folder: &Path, settings: &Settings) -> anyhow::Result<(Backend, Contents)> {
    let lock = lock(folder)?;
    let (path, quota) = (folder.join(database::FILE_NAME), settings.quota_bytes.0);
    let modified = last_modified(&path);
    let open = || match Backend::open(folder, quota, false) {
        Err(OpenError::Failed(_)) => Backend::open(folder, quota, true),
        other => other,
    };
    // SQLite would take an empty file for a new database, and say nothing.
    let is_empty = fs::metadata(&path).is_ok_and(|file| file.len() == 0);
    let mut outcome = if is_empty { Err(OpenError::Damaged("the file is empty".into())) } else { open() };
    if let Err(OpenError::Damaged(cause)) = &outcome {
        let name = set_aside(folder).with_context(|| format!("cannot set {} aside", path.display()))?;
        tracing::error!(
            "{} is damaged ({cause}); it was set aside as {name}, and a new one begun",
            path.display()
        );
        outcome = open();
    }
    let path = path.display();
    let (mut backend, mut contents) = match outcome {
        Ok(opened) => opened,
        Err(OpenError::Newer(format)) => {
            bail!("{path} has format {format}, from a newer tildemq; this one reads up to format {FORMAT}")
        }
        Err(OpenError::Foreign) => bail!("{path} is another program's database"),
        Err(OpenError::Damaged(cause)) => bail!("cannot create {path}: {cause}"),
        Err(OpenError::Failed(error)) => bail!("cannot open {path}: {error}"),
        Err(OpenError::Journal(error)) => {
            bail!("cannot read {}: {error}", folder.join(journal::FILE_NAME).display())
        }
    };
    backend.database.lock = Some(lock);
    start_clock(&mut contents, modified);
    Ok((backend, contents))
}

fn last_modified(database: &Path) -> Option<SystemTime> {
    let files = [database.to_owned(), database.with_extension("db-wal")];
    files.iter().filter_map(|file| fs::metadata(file).ok()?.modified().ok()).max()
}

fn start_clock(contents: &mut Contents, modified: Option<SystemTime>) {
    let row = contents.rows.get(&Table::Clock).into_iter().flatten().find(|(key, _)| *key == Reading::key());
    let reading: Option<Reading> = row.and_then(|(_, row)| records::decode(row));
    // The file's modification time is the fallback, since copying the file changes it.
    let last_written = if contents.last_batch > 0 { Some(time_at(contents.last_arrival)) } else { modified };
    clock::start(reading.as_ref(), last_written);
    contents.has_clock = reading.is_some();
}

/// The system releases the lock when the process ends, however that happens.
fn lock(folder: &Path) -> anyhow::Result<File> {
    let mut builder = DirBuilder::new();
    // It holds messages that the access rules may forbid.
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    let open = || File::options().create(true).append(true).open(folder.join(LOCK));
    let refusal = || format!("cannot use the data folder {}", folder.display());
    let file = builder.recursive(true).create(folder).and_then(|()| open()).with_context(refusal)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            bail!("another tildemq is using the data folder {}", folder.display())
        }
        Err(TryLockError::Error(error)) => Err(error).with_context(refusal),
    }
}

fn set_aside(folder: &Path) -> anyhow::Result<String> {
    let mut names = (1..).map(|number| format!("damaged-{number}.db"));
    let name = names.find(|name| !folder.join(name).exists()).context("there is no free name")?;
    let journal = folder.join(journal::FILE_NAME);
    if journal.exists() {
        fs::rename(journal, folder.join(&name).with_extension("journal"))?;
    }
    // The database is renamed last, so that a new one never finds the old log.
    for suffix in ["-wal", "-shm", ""] {
        let file = folder.join(format!("{}{suffix}", database::FILE_NAME));
        if file.exists() {
            fs::rename(file, folder.join(format!("{name}{suffix}")))?;
        }
    }
    Ok(name)
}
