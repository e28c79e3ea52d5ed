//! Writing a whole file.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::Context;

/// A power cut leaves the old file or the new one.
pub fn replace(path: &Path, content: &[u8]) -> anyhow::Result<()> {
    let path = &fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let write = || {
        let folder = path.parent().context("it has no folder")?;
        // A new one is for its owner alone, since a webhook may hold a secret.
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        if let Ok(earlier) = fs::metadata(path) {
            draft.as_file().set_permissions(earlier.permissions())?;
        }
        draft.write_all(content)?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        // Not every system can open a folder.
        File::open(folder).map_or(Ok(()), |folder| folder.sync_all())?;
        anyhow::Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
