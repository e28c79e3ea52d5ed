//! The syntax of `mosquitto.conf`: its lines, and the files that it includes.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use anyhow::{Context, bail, ensure};
use tildemq_sources::acl_file::Syntax;

/// An option and its value. It is displayed as its place.
pub struct Line {
    pub file: PathBuf,
    number: usize,
    pub key: String,
    pub value: String,
}

impl Line {
    pub fn flag(&self) -> anyhow::Result<bool> {
        match first_word(&self.value).0 {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            other => bail!("{self}: `{other}` is not `true` or `false`"),
        }
    }

    /// The name of the plugin's option that this line sets.
    pub fn plugin_option(&self) -> Option<&str> {
        self.key.strip_prefix("plugin_opt_").or_else(|| self.key.strip_prefix("auth_opt_"))
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.number)
    }
}

/// The lines of the files and of those that they include, in the order in which Mosquitto reads them.
pub fn read(files: &[PathBuf]) -> anyhow::Result<Vec<Line>> {
    let mut lines = Vec::new();
    for file in files {
        for line in read_one(file)? {
            if line.key != "include_dir" {
                lines.push(line);
                continue;
            }
            // An included file cannot include others.
            for included in
                included_files(&line.value).with_context(|| format!("cannot read {}", line.value))?
            {
                lines.extend(read_one(&included)?);
            }
        }
    }
    Ok(lines)
}

fn read_one(file: &Path) -> anyhow::Result<Vec<Line>> {
    let mut lines = Vec::new();
    for (number, text) in (1..).zip(read_text(file)?.lines()) {
        let (key, value) = first_word(text.trim_ascii());
        if key.is_empty() || key.starts_with('#') {
            continue;
        }
        let line = Line { file: file.into(), number, key: key.into(), value: value.into() };
        let needs_value = matches!(key, "acl_file" | "include_dir");
        ensure!(!needs_value || !value.is_empty(), "{line}: `{key}` has no value");
        lines.push(line);
    }
    Ok(lines)
}

fn included_files(folder: &str) -> io::Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "conf"));
    // Mosquitto's order: at each character by its capital, and then by its case.
    files.sort_by_cached_key(|file| {
        file.as_os_str().as_bytes().iter().map(|&byte| (byte.to_ascii_uppercase(), byte)).collect::<Vec<_>>()
    });
    Ok(files)
}

/// A file that Mosquitto reads too. It is not transcoded, since any line or name that read differently here could
/// grant what Mosquitto denies.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    // Mosquitto would drop the rest of the line, or of the file.
    ensure!(!bytes.contains(&0), "{} holds a NUL byte", path.display());
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// Only a space ends a word.
pub fn first_word(text: &str) -> (&str, &str) {
    Syntax::Mosquitto.first_word(text)
}
