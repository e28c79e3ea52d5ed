//! `tildemq now`.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::ensure;
use clap::Args;
use tildemq_plugin::Engine;

use super::latest::Latest;
use super::matching::with_pointer;
use super::stored::{self, Format};
use super::{capture, table};
use crate::delivery::as_object;
use crate::devices::present;
use crate::history::{Entry, number_at};
use crate::tables::{Sheet, Table};

#[derive(Args)]
pub struct Options {
    /// Such as 'avg(temperature~) by room'
    query: String,
    /// A capture, whose end is taken for now [default: the data folder, or else standard input]
    #[arg(conflicts_with = "data")]
    file: Option<PathBuf>,
    #[command(flatten)]
    stored: stored::Options,
}

pub fn run(options: &Options, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    let is_influx = matches!(options.stored.format, stored::Format::Influx);
    anyhow::ensure!(!is_influx, "a table does not fit line protocol; `tildemq history` gives that");
    let (mut engine, reader, sees) = options.stored.open(options.file.is_none())?;
    engine.check_table(&options.query).map_err(|error| with_pointer(&options.query, &error))?;
    let (latest, now, outcome) = match reader {
        Some(reader) => (Latest::of_folder(&reader)?, SystemTime::now(), Ok(())),
        None => read_capture(options, &mut engine, out)?,
    };
    let found =
        present::table(&mut engine, (&options.query, sees), (latest.entries(), std::iter::empty()), now)?;
    let object = as_object(found, "");
    let table = serde_json::from_slice::<Table>(&object).ok();
    match (options.stored.format, &table) {
        (Format::Table | Format::Csv, Some(table)) => {
            let mut sheet = Sheet::default();
            sheet.add(table, None);
            options.stored.format.write(&sheet, out)?;
        }
        _ => out.write_all(&[&object[..], b"\n"].concat())?,
    }
    out.flush()?;
    for warning in table.iter().flat_map(|table| &table.warnings) {
        eprintln!("warning: {}", table::cell(&warning["warning"]));
    }
    if table.as_ref().is_some_and(|table| table.rows.is_empty() && table.warnings.is_empty()) {
        eprintln!("note: it holds of no device now; aggregates and formulas leave out stale values");
    }
    if let Some(omitted @ 1..) = table.as_ref().map(|table| table.omitted) {
        eprintln!("warning: {omitted} more rows were left out");
    }
    outcome.map(|()| ExitCode::from(u8::from(table.is_some_and(|table| table.rows.is_empty()))))
}

/// With its last time, and whether all its lines could be read.
fn read_capture(
    options: &Options,
    engine: &mut Engine,
    out: &mut impl Write,
) -> anyhow::Result<(Latest, SystemTime, anyhow::Result<()>)> {
    let has_input = options.file.is_some() || !std::io::stdin().is_terminal();
    ensure!(has_input, "name the gateway's data with --data DIR or --config FILE, or give a capture");
    let (mut latest, mut now) = (Latest::default(), SystemTime::UNIX_EPOCH);
    let outcome = capture::replay(options.file.as_deref(), out, |captured, _| {
        let (event, input) = (captured.publish(engine), captured.input());
        now = now.max(captured.arrival);
        latest.add(&Entry {
            kind: event.kind(),
            arrival: number_at(input.arrival),
            qos: 0,
            retain: input.retain,
            topic: input.topic,
            client: input.client,
            original_topic: None,
            has_source_apart: false,
            themes: &input.themes.join(","),
            payload: input.payload,
        });
        Ok(())
    });
    Ok((latest, now, outcome))
}
