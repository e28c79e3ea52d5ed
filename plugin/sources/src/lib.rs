//! The file readers that the gateway and the plugin for Mosquitto share: a site's files as [`Source`]s, Mosquitto's ACL
//! file, calendars, and text. This is no stable interface.

pub mod acl_file;
pub mod calendar;
mod database;
mod delimited;
mod files;
pub mod holidays;
mod json;
mod listing;
pub mod profiles;
mod rdf;
pub mod text;
mod workbook;

use std::path::Path;

use anyhow::{Context, bail, ensure};
pub use files::Files;
pub use listing::Listed;
use tildemq_plugin::Source;

const MAX_FILE_BYTES: u64 = 32 << 20;
/// Cells or statements in one file.
const MAX_ITEMS: usize = 2_000_000;

/// Counts a file's cells or statements.
#[derive(Default)]
struct Tally(usize);

impl Tally {
    fn add(&mut self, count: usize) -> anyhow::Result<()> {
        self.0 = self.0.saturating_add(count);
        ensure!(self.0 <= MAX_ITEMS, "it has more than the limit of {MAX_ITEMS} cells or statements");
        Ok(())
    }
}

fn read(path: &Path, name: &str) -> anyhow::Result<Source> {
    let metadata = path.metadata()?;
    ensure!(metadata.is_file(), "it is not a file");
    ensure!(metadata.len() <= MAX_FILE_BYTES, "it is over the limit of {} MiB", MAX_FILE_BYTES >> 20);
    match std::fs::read(path)? {
        bytes if bytes.starts_with(b"SQLite format 3\0") => database::read(path, Source::new(name)),
        bytes => parse(name, &bytes),
    }
}

/// Reads any format but SQLite. `name` is a file's name or a document's URL, and the content says what format it is.
pub fn parse(name: &str, bytes: &[u8]) -> anyhow::Result<Source> {
    let (source, is_fetched) = (Source::new(name), name.contains("://"));
    let (stem, ending) =
        name.rsplit_once('.').map_or((name, String::new()), |(stem, ending)| (stem, ending.to_lowercase()));
    if bytes.starts_with(b"PK") && !is_fetched && bytes.get(2).is_some_and(u8::is_ascii_control) {
        return workbook::read(bytes, stem, source).context("it cannot be read as an xlsx workbook");
    } else if bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        bail!("it is an old or encrypted workbook; save it as xlsx or CSV");
    }
    let text = text::decode(bytes);
    if let Some(line) = text.lines().position(|line| line.contains('\0')) {
        bail!("line {}: it is not text", line + 1);
    }
    let base = if is_fetched { name } else { "file:///site" };
    let start = text
        .lines()
        .map(str::trim)
        .find(|line| !line.is_empty() && !line.starts_with('#'))
        .context("it is empty")?;
    let starts_as = |starts: &[&str]| starts.iter().any(|one| start.to_lowercase().starts_with(one));
    match ending.as_str() {
        "csv" | "tsv" if !is_fetched => delimited::read(&text, stem, source),
        "ttl" | "nt" => rdf::read_turtle(&text, base, source),
        _ if starts_as(&["<?xml", "<rdf:", "<!doctype", "<html"]) => {
            bail!("it is XML or HTML; a model is read as Turtle, N-Triples or JSON-LD")
        }
        _ if starts_as(&["{", "["]) || ending.starts_with("json") => json::read(&text, stem, base, source),
        _ if starts_as(&["@prefix", "@base", "prefix ", "base <", "<", "_:"]) || is_fetched => {
            rdf::read_turtle(&text, base, source)
        }
        _ => delimited::read(&text, stem, source),
    }
}
