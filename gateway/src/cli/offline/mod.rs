//! The commands that run the gateway's own engine without a broker: `inspect`, `match`, `history`, `now`, `sparql`, `related`, `site` and `profile`.

mod capture;
mod history;
mod inspect;
mod latest;
mod lines;
mod matching;
mod model;
mod now;
mod profile;
mod site;
mod sparql;
mod stored;
mod table;

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Subcommand};
use tildemq_plugin::Engine;

use crate::config::Config;

#[derive(Subcommand)]
pub enum Command {
    /// Show what is understood of each message in a capture, and why
    Inspect(inspect::Options),
    /// Print what a query would deliver from a capture. Exits 0 with a match, 1 with none, 2 on an error
    Match(matching::Options),
    /// Print what a query delivers from the gateway's stored messages. Exits as `match` does
    History(history::Options),
    /// Print the table of what holds now, from each device's last messages. Exits as `match` does
    Now(now::Options),
    /// Answer a SPARQL query over the site and a capture, or the stored messages
    Sparql(sparql::Options),
    /// Print how related two terms are, from 0 to 1
    Related(Related),
    /// Summarise the site's files, show which devices of a capture they know, or export a Brick model
    Site(site::Options),
    /// Print a device's corrections as a profile, for all devices of its model
    Profile(profile::Options),
}

#[derive(Args)]
pub struct Related {
    /// What a query would say
    #[arg(value_name = "TERM")]
    asked: String,
    /// What a device would say
    #[arg(value_name = "TERM")]
    found: String,
    /// A theme tag that steers what the terms mean; may be repeated
    #[arg(long = "theme", value_name = "TAG")]
    themes: Vec<String>,
    #[command(flatten)]
    config: ConfigFile,
}

#[derive(Args)]
struct ConfigFile {
    /// The gateway's config file, for its overrides, its site and its relatedness table
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A spreadsheet, database or building model that says where devices are; may be repeated
    #[arg(long, value_name = "FILE")]
    site: Vec<PathBuf>,
}

impl ConfigFile {
    fn engine(&self) -> anyhow::Result<Engine> {
        self.engine_with(None)
    }

    /// `data` is the folder that has the overrides. What the site's files leave unclear goes to standard error.
    fn engine_with(&self, data: Option<&Path>) -> anyhow::Result<Engine> {
        let (engine, site) = Config::load_engine(self.config.as_deref(), &self.site, data)?;
        site.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
        Ok(engine)
    }
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    let mut out = BufWriter::new(io::stdout().lock());
    let outcome = match command {
        Command::Inspect(options) => inspect::run(&options, &mut out),
        Command::Match(options) => matching::run(&options, &mut out),
        Command::History(options) => history::run(&options, &mut out),
        Command::Now(options) => now::run(&options, &mut out),
        Command::Sparql(options) => sparql::run(&options, &mut out),
        Command::Site(options) => site::run(&options, &mut out),
        Command::Profile(options) => profile::run(&options, &mut out),
        Command::Related(Related { asked, found, themes, config }) => {
            writeln!(out, "{:.2}", config.engine()?.related(&asked, &found, &themes))?;
            Ok(ExitCode::SUCCESS)
        }
    };
    match outcome.and_then(|code| Ok(out.flush().map(|()| code)?)) {
        // A reader that closes the pipe, as `head` does, is not an error.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            Ok(ExitCode::SUCCESS)
        }
        outcome => outcome,
    }
}

/// Writes a JSON object with some numbers put before its own keys.
fn write_numbered(out: &mut impl Write, numbers: &[(&str, usize)], object: &[u8]) -> io::Result<()> {
    out.write_all(b"{")?;
    for (key, number) in numbers {
        write!(out, "\"{key}\":{number},")?;
    }
    out.write_all(&object[1..])?;
    out.write_all(b"\n")
}
