//! The file readers that the gateway and the plugin for Mosquitto share: a site's files as [`Source`]s, Mosquitto's ACL
//! file, calendars, and text. This is no stable interface.

pub mod acl_file;
pub mod calendar;
mod database;
mod delimited;
mod ede;
mod files;
mod haystack;
pub mod holidays;
mod json;
mod knx;
mod listing;
mod model;
pub mod profiles;
mod rdf;
mod s223;
mod sheet;
pub mod text;
mod workbook;

use std::path::Path;

use anyhow::{Context, bail, ensure};
pub use files::Files;
pub use listing::Listed;
use tildemq_plugin::{Object, Source, Statement};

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

    fn add_statement(
        &mut self,
        Statement { subject, predicate, object, .. }: &Statement,
    ) -> anyhow::Result<()> {
        // A long prefix is written once, and held for each use.
        let (Object::Resource(text) | Object::Literal(text)) = object;
        self.add(1 + (subject.len() + predicate.len() + text.len()) / 256)
    }
}

/// A table of `data`, which a test has read too.
fn built_in<T: serde::de::DeserializeOwned>(text: &str) -> T {
    toml::from_str(text).expect("the built-in tables are well formed")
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
        ensure!(ending != "knxproj", "it is an ETS project; export its group addresses as CSV or XML");
        return workbook::read(bytes, stem, source).context("it cannot be read as an xlsx workbook");
    } else if bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        bail!("it is an old or encrypted workbook; save it as xlsx or CSV");
    }
    let text = text::decode(bytes);
    if let Some(line) = text.lines().position(|line| line.contains('\0')) {
        bail!("line {}: it is not text", line + 1);
    }
    let base = if is_fetched { name } else { "file:///site" };
    let mut lines = text.lines().map(str::trim);
    let start = lines.find(|line| !line.is_empty() && !line.starts_with('#')).context("it is empty")?;
    let starts_as = |starts: &[&str]| starts.iter().any(|one| start.to_lowercase().starts_with(one));
    match ending.as_str() {
        "csv" | "tsv" if !is_fetched => delimited::read(&text, stem, source),
        "ttl" | "nt" => rdf::read_turtle(&text, base, source),
        _ if start.starts_with('<') && text.contains("<GroupAddress-Export") => knx::read_xml(&text, source),
        _ if starts_as(&["ver:\""]) => haystack::read_zinc(&text, source),
        _ if ending == "trio" || haystack::is_trio(&text) => haystack::read_trio(&text, source),
        _ if starts_as(&["<?xml", "<rdf:", "<!doctype", "<html"]) => {
            bail!(
                "it is XML or HTML; a model is read as Turtle, N-Triples or JSON-LD, and only ETS's export of group addresses as XML"
            )
        }
        _ if starts_as(&["{", "["]) || ending.starts_with("json") => json::read(&text, stem, base, source),
        _ if starts_as(&["@prefix", "@base", "prefix ", "base <", "<", "_:"]) || is_fetched => {
            rdf::read_turtle(&text, base, source)
        }
        _ => delimited::read(&text, stem, source),
    }
}
