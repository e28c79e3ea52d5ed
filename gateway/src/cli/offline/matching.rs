//! `tildemq match`.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{anyhow, bail};
use clap::Args;
use serde_json::{Value, json};
use tildemq_plugin::{Engine, QueryError, QueryId};

use super::lines::Lines;
use super::table::{amount, cell, items, write_row};
use super::{ConfigFile, capture, write_numbered};
use crate::delivery::{INSTANT, as_object};
use crate::tables::{Row, Table, rounded};

/// Rows are printed as they come, so the widths cannot be measured first.
const WIDTHS: [usize; 4] = [5, 5, 5, 36];

#[derive(Args)]
#[command(
    override_usage = "tildemq match [OPTIONS] <QUERY> [FILE]\n       tildemq match [OPTIONS] --queries <FILE> [FILE]"
)]
pub struct Options {
    /// Print one JSON object for each delivery
    #[arg(long)]
    json: bool,
    /// A file with one query on each line, in place of QUERY; lines that start with # are skipped
    #[arg(long, value_name = "FILE")]
    queries: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigFile,
    /// Such as 'temperature~ > 26 °C'
    #[arg(required_unless_present = "queries")]
    query: Option<String>,
    /// JSON lines, as `mosquitto_sub -F %j` prints them [default: standard input]
    #[arg(conflicts_with = "queries")]
    file: Option<PathBuf>,
}

pub fn run(options: &Options, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    let mut engine = options.config.engine()?;
    let first = options.query.as_deref();
    let (queries, file) = match &options.queries {
        Some(list) => (subscribe_all(&mut engine, list)?, first.map(Path::new)),
        None => (vec![subscribe(&mut engine, first.unwrap_or_default(), |_| true)?], options.file.as_deref()),
    };
    let mut numbers: HashMap<QueryId, Vec<usize>> = HashMap::new();
    for (number, id) in (1..).zip(queries) {
        numbers.entry(id).or_default().push(number);
    }
    let (mut printer, mut last) =
        (Printer { numbers, is_json: options.json, has_matched: false }, (0, Duration::ZERO));
    let outcome = capture::replay(file, out, |captured, out| {
        let time = captured.arrival.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        if time > last.1 {
            engine.advance(last.1 + INSTANT);
            printer.print_occurrences(&mut engine, last.0, out)?;
        }
        last = (captured.line, time.max(last.1));
        let event = captured.publish(&mut engine);
        // As under `$match/<query>`, the broker's own topics are left out.
        let matched = event.matched().filter(|_| !captured.topic.starts_with('$'));
        let mut matched: Vec<_> =
            matched.flat_map(|id| printer.numbers[&id].iter().map(move |&number| (number, id))).collect();
        tiny_sort::stable::sort_by_key(&mut matched, |(number, _)| *number);
        for (number, id) in matched {
            for delivery in event.deliveries(id) {
                printer.print(captured.line, number, as_object(delivery, &captured.topic), out)?;
            }
        }
        printer.print_occurrences(&mut engine, captured.line, out)
    });
    engine.finish(last.1 + INSTANT);
    printer.print_occurrences(&mut engine, last.0, out)?;
    out.flush()?;
    let mut queries: Vec<_> = printer.numbers.iter().map(|(id, numbers)| (numbers[0], *id)).collect();
    tiny_sort::stable::sort(&mut queries);
    for (number, id) in &queries {
        let prefix = if queries.len() > 1 { format!("query {number}: ") } else { String::new() };
        for warning in engine.warnings(engine.query_text(*id).unwrap_or_default(), |_| true) {
            eprintln!("warning: {prefix}{}", cell(&warning.warning.into()));
        }
    }
    warn_of_situations(&mut engine);
    outcome.map(|()| ExitCode::from(u8::from(!printer.has_matched)))
}

pub fn warn_of_terms(engine: &Engine, query: &str, sees: impl Fn(&str) -> bool) {
    for warning in engine.warnings(query, sees) {
        eprintln!("warning: {}", cell(&warning.warning.into()));
    }
}

pub fn warn_of_situations(engine: &mut Engine) {
    for query in engine.take_overflowed() {
        let query = engine.query_text(query).unwrap_or_default();
        eprintln!(
            "warning: `{query}` reached a bound of [matching.situations], so situations may have been missed"
        );
    }
    if let late @ 1.. = engine.late_messages() {
        eprintln!("warning: {late} of the messages came after later ones; see `lateness_seconds`");
    }
}

struct Printer {
    /// Each query's numbers, of which it has several if it is repeated.
    numbers: HashMap<QueryId, Vec<usize>>,
    is_json: bool,
    has_matched: bool,
}

impl Printer {
    fn print_occurrences(
        &mut self,
        engine: &mut Engine,
        line: usize,
        out: &mut impl Write,
    ) -> anyhow::Result<()> {
        for occurrence in engine.take_occurrences() {
            for number in self.numbers[&occurrence.query].clone() {
                self.print(line, number, as_object(occurrence.delivery.clone(), &occurrence.topic), out)?;
            }
        }
        Ok(())
    }

    fn print(
        &mut self,
        line: usize,
        query: usize,
        object: Vec<u8>,
        out: &mut impl Write,
    ) -> anyhow::Result<()> {
        let is_first = !std::mem::replace(&mut self.has_matched, true);
        if self.is_json {
            return Ok(write_numbered(out, &[("line", line), ("query", query)], &object)?);
        } else if is_first {
            write_row(out, &WIDTHS, &["LINE", "QUERY", "SCORE", "TOPIC", "VALUES"].map(String::from))?;
        }
        if let Ok(Table { time, rows, .. }) = serde_json::from_slice(&object) {
            let head =
                [line.to_string(), query.to_string(), "-".into(), format!("report at {}", cell(&time))];
            let rows = rows.iter().map(row_summary).chain(rows.is_empty().then(|| "no rows".into()));
            return Ok(rows
                .into_iter()
                .try_for_each(|row| write_row(out, &WIDTHS, &[&head[..], &[row]].concat()))?);
        }
        let delivery: Value = serde_json::from_slice(&object)?;
        let score = format!("{:.2}", delivery["score"].as_f64().unwrap_or_default());
        Ok(write_row(
            out,
            &WIDTHS,
            &[line.to_string(), query.to_string(), score, cell(&delivery["topic"]), summary(&delivery)],
        )?)
    }
}

pub fn subscribe(
    engine: &mut Engine,
    query: &str,
    sees: impl Fn(&str) -> bool + Send + Sync + 'static,
) -> anyhow::Result<QueryId> {
    if query.starts_with("$match/") {
        bail!("column 1: give the query alone, without `$match/` and the topic filter");
    }
    engine
        .subscribe_as(query, "", move |topic| !topic.starts_with('$') && sees(topic))
        .map_err(|error| with_pointer(query, &error))
}

pub fn with_pointer(query: &str, error: &QueryError) -> anyhow::Error {
    let shown: String = query.chars().map(|c| if c.is_control() { ' ' } else { c }).take(1100).collect();
    anyhow!("{error}\n  {shown}\n  {:>1$}", "^", error.column())
}

fn subscribe_all(engine: &mut Engine, list: &Path) -> anyhow::Result<Vec<QueryId>> {
    let mut lines = Lines::open(Some(list))?;
    let mut queries = Vec::new();
    while let Some(query) = lines.next()? {
        if !query.starts_with('#') {
            queries.push(
                subscribe(engine, &query, |_| true)
                    .map_err(|error| anyhow!("{}, line {}, {error}", lines.name, lines.number))?,
            );
        }
    }
    if queries.is_empty() {
        bail!("{} holds no query", lines.name);
    }
    Ok(queries)
}

fn row_summary(Row { values, rest }: &Row) -> String {
    let named = |(term, value): &(String, Value)| {
        let unit = rest["units"][term].as_str().filter(|_| !value.is_null()).map(|unit| format!(" {unit}"));
        format!("{} = {}{}", cell(&term.as_str().into()), rounded(value), unit.unwrap_or_default())
    };
    let whose = rest.get("device").map(|device| format!("{}: ", cell(device)));
    whose.unwrap_or_default() + &values.0.iter().map(named).collect::<Vec<_>>().join(", ")
}

/// A delivery's state and values, for a table.
pub fn summary(delivery: &Value) -> String {
    let named = |name: &Value, entry: &Value| format!("{} = {}", cell(name), amount(entry));
    let (aggregate, matches) = (delivery.get("aggregate"), items(&delivery["matches"]));
    // Of an aggregate, only the terms that it is grouped by.
    let is_shown = |entry: &&Value| aggregate.is_none() || entry["term"] != delivery["matches"][0]["term"];
    let mut parts: Vec<_> = aggregate.map(|total| named(&total["function"], total)).into_iter().collect();
    parts.extend(delivery.get("result").map(|result| named(&"result".into(), result)));
    parts.extend(matches.filter(is_shown).map(|entry| match delivery.get("result") {
        // A formula has taken the mean of the readings that tie.
        Some(_) if delivery.get("events").is_some() => {
            let value = &delivery["values"][entry["term"].as_str().unwrap_or_default()];
            named(&entry["term"], &json!({"value": value, "unit": entry["unit"]}))
        }
        _ => named(&entry["term"], entry),
    }));
    parts.extend(delivery.get("payload").or(delivery.get("payload_hex")).map(cell));
    if delivery.get("events").is_some() {
        let mut seen = HashSet::new();
        parts.retain(|part| seen.insert(part.clone()));
    }
    delivery["state"].as_str().map_or(String::new(), |state| format!("{state}: ")) + &parts.join(", ")
}
