//! The site's file that an admin has uploaded. It is kept as it came, alone in a folder beside the overrides file.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use bytes::Bytes;
use tildemq_plugin::Source;

use crate::files;

const FOLDER: &str = "uploaded-site";
const MAX_NAME_BYTES: usize = 128;

#[derive(Default)]
pub struct Upload {
    /// With none, an upload lasts until the gateway stops.
    folder: Option<PathBuf>,
    /// Its name, and what it says.
    pub file: Option<(String, Source)>,
    /// Why the file in the folder cannot be used.
    pub fault: Option<String>,
}

impl Upload {
    pub fn open(overrides_path: Option<&Path>) -> Upload {
        let mut upload =
            Upload { folder: overrides_path.map(|path| path.with_file_name(FOLDER)), ..Upload::default() };
        // There are two only if a power cut came while one replaced the other.
        let newest = upload
            .stored()
            .into_iter()
            .max_by_key(|path| path.metadata().and_then(|own| own.modified()).ok());
        if let Some(path) = newest {
            let files = tildemq_sources::Files::open([path.clone()]);
            let name = path.file_name().unwrap_or_default().to_string_lossy().into();
            upload.fault = files.faults().next().map(|(_, fault)| fault.into());
            upload.file = files.into_sources().next().map(|source| (name, source));
        }
        upload
    }

    pub fn is_stored(&self) -> bool {
        self.folder.is_some()
    }

    fn stored(&self) -> Vec<PathBuf> {
        let entries = self.folder.iter().flat_map(fs::read_dir).flatten().flatten();
        // What is still being written starts with a dot.
        entries
            .filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'))
            .map(|entry| entry.path())
            .collect()
    }

    /// Reads a file without keeping it.
    pub fn parse(name: &str, bytes: &[u8]) -> anyhow::Result<Source> {
        ensure!(
            (1..=MAX_NAME_BYTES).contains(&name.len())
                && !name.starts_with('.')
                && !name.contains(|c: char| c.is_control() || "/\\:".contains(c)),
            "a file's name has 1 to {MAX_NAME_BYTES} bytes, no slash or colon, and no dot at its start"
        );
        ensure!(
            !bytes.starts_with(b"SQLite format 3\0"),
            "a database is not uploaded; name it in the config, under `[site]`"
        );
        tildemq_sources::parse(name, bytes).with_context(|| format!("{name} cannot be read"))
    }

    /// Takes a file that [`Self::parse`] has read in place of the earlier one, or with `None` only removes that.
    pub fn replace(&mut self, file: Option<(String, Source, Bytes)>) -> anyhow::Result<()> {
        let mut earlier = self.stored();
        if let Some((folder, (name, _, bytes))) = self.folder.as_ref().zip(file.as_ref()) {
            fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
            files::replace(&folder.join(name), bytes)?;
            // Where case does not count, a file whose name differs only in that is the new one.
            earlier.retain(|path| self.stored().len() > 1 && *path != folder.join(name));
        }
        for path in earlier {
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
        (self.file, self.fault) = (file.map(|(name, source, _)| (name, source)), None);
        Ok(())
    }
}
