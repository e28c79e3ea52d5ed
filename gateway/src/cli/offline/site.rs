//! `tildemq site`.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::ensure;
use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use tildemq_plugin::Engine;

use super::table::{cell, items, write_table};
use super::{ConfigFile, capture, model};
use crate::config::Config;

const MAX_SOURCES: usize = 200_000;

#[derive(Args)]
pub struct Options {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print the site's devices and places, with the points that have been heard, as a model in Turtle
    #[arg(long, value_enum, value_name = "FORMAT", conflicts_with = "json")]
    export: Option<Export>,
    /// With --export, the gateway's data folder [default: the config's]
    #[arg(long, value_name = "DIR", requires = "export", conflicts_with = "file")]
    data: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigFile,
    /// A capture, or - for standard input: lists its devices that have no entity, and the entities that it lacks
    file: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Export {
    Brick,
}

pub fn run(
    Options { json, export, data, config, file }: &Options,
    out: &mut impl Write,
) -> anyhow::Result<ExitCode> {
    if let Some(Export::Brick) = export {
        let (_, mut engine, reader) = config.open(data.as_deref(), file.is_none())?;
        return model::export(&mut engine, file.as_deref(), reader.as_ref(), out).map(|()| ExitCode::SUCCESS);
    }
    let (mut engine, site) = Config::load_engine(config.config.as_deref(), &config.site, None)?;
    let mut summary: Value = serde_json::from_slice(&site.describe())?;
    ensure!(
        summary["files"] != json!([]),
        "no site file is named; give --site FILE, or --config with `[site] files`"
    );
    let devices = summary.as_object_mut().and_then(|summary| summary.remove("devices")).unwrap_or_default();
    summary["devices"] = items(&devices).count().into();
    let outcome = file.as_deref().map_or(Ok(()), |file| compare(&mut engine, file, &devices, &mut summary));
    if *json { writeln!(out, "{summary}") } else { write_summary(out, &summary) }?;
    outcome.map(|()| ExitCode::SUCCESS)
}

/// A bad line of the capture is skipped, and reported as an error at the end.
fn compare(engine: &mut Engine, file: &Path, devices: &Value, summary: &mut Value) -> anyhow::Result<()> {
    let (mut is_known, mut heard) = (BTreeMap::<String, bool>::new(), HashSet::new());
    let outcome = capture::replay(Some(file).filter(|file| *file != "-"), &mut io::sink(), |captured, _| {
        let inspection: Value = serde_json::from_slice(&captured.publish(engine).inspect())?;
        heard.extend(items(&inspection["entities"]).map(Value::to_string));
        if items(&inspection["readings"]).next().is_some()
            && !captured.topic.starts_with('$')
            && is_known.len() < MAX_SOURCES
        {
            let source = inspection["source"].as_str().unwrap_or_default().into();
            *is_known.entry(source).or_insert(true) &= !inspection["entities"].is_null();
        }
        Ok(())
    });
    summary["heard"] = is_known.len().into();
    summary["heard_with_no_entity"] =
        is_known.into_iter().filter(|(_, is_known)| !is_known).map(|(source, _)| source).collect();
    summary["never_heard"] =
        items(devices).filter(|device| !heard.contains(&device.to_string())).cloned().collect();
    outcome
}

fn write_summary(out: &mut impl Write, summary: &Value) -> io::Result<()> {
    let list = |names: &Value| items(names).map(cell).collect::<Vec<_>>().join(", ");
    let row = |kind: &Value| {
        let [file, name, count] = ["file", "kind", "entities"].map(|key| cell(&kind[key]));
        vec![file, name, count, list(&kind["identified_by"]), list(&kind["joined_by"])]
    };
    let headings = ["FILE", "KIND", "ENTITIES", "IDENTIFIED BY", "JOINED BY"].map(String::from).into();
    let rows: Vec<_> = [headings].into_iter().chain(items(&summary["kinds"]).map(row)).collect();
    write_table(out, &rows)?;
    writeln!(out, "\nEntities: {}. Devices among them: {}.", summary["entities"], summary["devices"])?;
    items(&summary["warnings"])
        .try_for_each(|warning| writeln!(out, "Warning: {}", warning.as_str().unwrap_or_default()))?;
    items(&summary["notes"])
        .try_for_each(|note| writeln!(out, "Note: {}", note.as_str().unwrap_or_default()))?;
    if summary["heard"].is_null() {
        return writeln!(out, "Name a capture, or - for standard input, to see which of them are heard.");
    }
    let (unknown, silent) = (&summary["heard_with_no_entity"], &summary["never_heard"]);
    writeln!(out, "\nHeard with no entity: {} of {} sources", items(unknown).count(), summary["heard"])?;
    items(unknown).try_for_each(|source| writeln!(out, "  {}", cell(source)))?;
    writeln!(out, "\nNever heard: {}", items(silent).count())?;
    items(silent)
        .try_for_each(|device| writeln!(out, "  {} ({})", cell(&device["name"]), cell(&device["file"])))
}
