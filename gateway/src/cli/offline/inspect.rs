//! `tildemq inspect`.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use serde_json::Value;

use super::table::{amount, cell, items, write_row};
use super::{ConfigFile, capture, write_numbered};

/// How many overrides are remembered as printed, before they may be printed again.
const MAX_REMEMBERED: usize = 100_000;
const MAX_COLUMN_WIDTH: usize = 48;

#[derive(Args)]
pub struct Options {
    /// Print one JSON object for each message
    #[arg(long)]
    json: bool,
    /// Print the config override of every field, not only of those that are guessed or withheld
    #[arg(long, conflicts_with = "json")]
    overrides: bool,
    #[command(flatten)]
    config: ConfigFile,
    /// JSON lines, as `mosquitto_sub -F %j` prints them [default: standard input]
    file: Option<PathBuf>,
}

pub fn run(options: &Options, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    let mut engine = options.config.engine()?;
    let mut printed = HashSet::new();
    capture::replay(options.file.as_deref(), out, |captured, out| {
        let inspection = captured.publish(&mut engine).inspect();
        if options.json {
            return Ok(write_numbered(out, &[("line", captured.line)], &inspection)?);
        }
        let inspection: Value = serde_json::from_slice(&inspection)?;
        write_table(out, captured.line, &inspection)?;
        if printed.len() > MAX_REMEMBERED {
            printed.clear();
        }
        let doubtful = items(&inspection["readings"]).filter(|reading| {
            options.overrides || reading["unit_from"] == "assumed" || !reading["withheld"].is_null()
        });
        let overrides = doubtful
            .filter_map(|reading| reading["override"].as_str())
            .filter(|text| printed.insert(text.to_string()));
        for (index, text) in overrides.enumerate() {
            let heading =
                if index == 0 { "  To confirm or correct this, add to the config:\n" } else { "\n" };
            writeln!(out, "{heading}    {}", text.replace('\n', "\n    "))?;
        }
        Ok(writeln!(out)?)
    })?;
    Ok(ExitCode::SUCCESS)
}

fn write_table(out: &mut impl Write, line: usize, inspection: &Value) -> io::Result<()> {
    let tags: String = items(&inspection["tags"]).map(|tag| format!(" @{}", cell(tag))).collect();
    writeln!(out, "line {line}: {}  {}{tags}", cell(&inspection["topic"]), cell(&inspection["time"]))?;
    for entity in items(&inspection["entities"]) {
        writeln!(out, "  It is {} in {}.", cell(&entity["name"]), cell(&entity["file"]))?;
    }
    if let Some(is_online) = inspection["online"].as_bool() {
        let state = if is_online { "online" } else { "offline" };
        writeln!(out, "  It says that {} is {state}.", cell(&inspection["device"]))?;
    }
    let row = |reading: &Value| {
        let path = if reading["path"] == "" { "(payload)".into() } else { cell(&reading["path"]) };
        let value = if reading["withheld"].is_null() { amount(reading) } else { "withheld".into() };
        [format!("  {path}"), cell(&reading["quantity"]), value, cell(&reading["why"])]
    };
    let readings: Vec<&Value> = items(&inspection["readings"]).collect();
    let heading = ["  FIELD", "QUANTITY", "VALUE", "WHY"].map(String::from);
    let rows: Vec<[String; 4]> = readings.iter().copied().map(row).collect();
    let widths = [0, 1, 2].map(|column| {
        let lengths = rows.iter().chain([&heading]).map(|row| row[column].chars().count());
        lengths.max().unwrap_or(0).min(MAX_COLUMN_WIDTH)
    });
    if !rows.is_empty() {
        write_row(out, &widths, &heading)?;
    }
    // Only the readings of a message that is split have a time of their own.
    let mut last_part = (&inspection["device"], &Value::Null);
    for (reading, row) in readings.iter().zip(&rows) {
        let part = (&reading["device"], &reading["time"]);
        if part != last_part && !part.1.is_null() {
            writeln!(out, "  From {} at {}:", cell(part.0), cell(part.1))?;
        }
        last_part = part;
        write_row(out, &widths, row)?;
    }
    items(&inspection["remarks"]).try_for_each(|remark| writeln!(out, "  Note: {}.", cell(remark)))
}
