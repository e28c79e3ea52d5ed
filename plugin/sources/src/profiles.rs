//! A folder of the user's own profiles.

use std::path::Path;

use anyhow::{Context, ensure};
use tildemq_plugin::Settings;

use crate::text;

const MAX_FILES: usize = 1000;

/// Adds each `.toml` file of a folder, in the order of their names.
pub fn add(mut settings: Settings, folder: &Path) -> anyhow::Result<Settings> {
    let refusal = || format!("cannot read the folder {}", folder.display());
    let mut paths = Vec::new();
    for entry in folder.read_dir().with_context(refusal)? {
        let path = entry.with_context(refusal)?.path();
        // Editors and macOS leave hidden files beside the real ones.
        let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml")) && !is_hidden {
            paths.push(path);
        }
    }
    ensure!(paths.len() <= MAX_FILES, "{} has more than the limit of {MAX_FILES} profiles", folder.display());
    paths.sort();
    for path in paths {
        let text = text::read(&path)?;
        // The shell makes the file before `tildemq profile > FILE` runs.
        ensure!(
            !text.is_empty(),
            "{} is empty; have `tildemq profile` write outside the folder, and then move its file in",
            path.display()
        );
        settings = settings.with_profile(&path.file_stem().unwrap_or_default().to_string_lossy(), &text);
    }
    Ok(settings)
}
