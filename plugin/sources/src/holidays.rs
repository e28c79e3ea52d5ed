//! The holidays in the calendar files that schedules name.

use std::path::Path;

use anyhow::{Context, ensure};
use tildemq_plugin::Settings;

use crate::{MAX_FILE_BYTES, calendar, text};

/// Reads them from `folder` on. Each error comes with its schedule's name.
pub fn read(settings: &mut Settings, folder: &Path) -> Vec<(String, anyhow::Error)> {
    settings.read_holiday_files(|path, zone| {
        let path = folder.join(path);
        let refusal = || format!("cannot use the calendar {}", path.display());
        let metadata = path.metadata().with_context(refusal)?;
        ensure!(
            metadata.is_file() && metadata.len() <= MAX_FILE_BYTES,
            "{}: it is no file of up to 32 MiB",
            refusal()
        );
        calendar::events(&text::read(&path)?, zone).with_context(refusal)
    })
}
