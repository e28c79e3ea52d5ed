//! Files that may change, each with the last version of it that could be read.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Context;
use tildemq_plugin::Source;

use crate::Listed;

/// The size and the time of a file, and of SQLite's log beside it.
type Stamp = [Option<(u64, SystemTime)>; 2];

struct File {
    path: PathBuf,
    prefix: String,
    name: String,
    /// Empty if it has never been readable.
    source: Source,
    fault: Option<String>,
    read: Stamp,
    seen: Stamp,
}

/// In the order in which they have the say.
#[derive(Default)]
pub struct Files(Vec<File>);

impl Files {
    /// Reads each file once.
    pub fn open(listed: impl IntoIterator<Item = impl Into<Listed>>) -> Files {
        let mut files = Files::default();
        for Listed { path, prefix } in listed.into_iter().map(Into::into) {
            if files.0.iter().all(|file| (&file.path, &file.prefix) != (&path, &prefix)) {
                let name = path.file_name().unwrap_or_default().to_string_lossy().to_string();
                let (source, seen) = (Source::new(&name).with_prefix(&prefix), stamp(&path));
                let mut file = File { path, prefix, name, source, fault: None, read: seen, seen };
                file.read();
                files.0.push(file);
            }
        }
        files
    }

    /// Takes the last good versions of the files that cannot be read now.
    pub fn inherit(&mut self, earlier: Files) {
        for old in earlier.0 {
            if let Some(file) = self.0.iter_mut().find(|file| file.path == old.path && file.fault.is_some()) {
                file.source = old.source.with_prefix(&file.prefix);
            }
        }
    }

    /// Reads the files that had changed at the last call and have not since, so that none is caught half saved. Returns
    /// each one's path, or why it cannot be used.
    pub fn refresh(&mut self) -> Vec<Result<PathBuf, String>> {
        let mut outcomes = Vec::new();
        for file in &mut self.0 {
            let now = stamp(&file.path);
            if std::mem::replace(&mut file.seen, now) == now && now != file.read {
                file.read();
                outcomes.push(file.fault.clone().map_or(Ok(file.path.clone()), Err));
            }
        }
        outcomes
    }

    /// Each file that cannot be used as it is now, and why, with its name.
    pub fn faults(&self) -> impl Iterator<Item = (&Path, &str)> {
        self.0.iter().filter_map(|file| Some((&*file.path, file.fault.as_deref()?)))
    }

    /// One for each file.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.0.iter().map(|file| &file.source)
    }

    /// As [`Self::sources`].
    pub fn into_sources(self) -> impl Iterator<Item = Source> {
        self.0.into_iter().map(|file| file.source)
    }
}

impl File {
    fn read(&mut self) {
        self.read = self.seen;
        // A parser's bug must cost only the file.
        let outcome = std::panic::catch_unwind(|| crate::read(&self.path, &self.name));
        match outcome.ok().context("it is damaged").flatten() {
            Ok(source) => (self.source, self.fault) = (source.with_prefix(&self.prefix), None),
            Err(error) => {
                let cause = format!("{error:#}");
                let joint = if cause.starts_with("line ") { ", " } else { ": " };
                self.fault = Some(format!("{}{joint}{cause}", self.path.display()));
            }
        }
    }
}

fn stamp(path: &Path) -> Stamp {
    let mut log = path.as_os_str().to_owned();
    log.push("-wal");
    [path, Path::new(&log)].map(|path| {
        let metadata = path.metadata().ok().filter(|metadata| metadata.len() > 0)?;
        Some((metadata.len(), metadata.modified().ok()?))
    })
}
