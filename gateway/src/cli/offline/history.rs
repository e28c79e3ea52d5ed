//! `tildemq history`.

use std::io::Write;
use std::process::ExitCode;
use std::sync::LazyLock;
use std::time::SystemTime;

use anyhow::{Context, ensure};
use clap::Args;
use serde_json::Value;

use super::matching::{subscribe, summary, warn_of_situations, warn_of_terms};
use super::stored::{self, Format};
use super::table::{cell, items, write_row};
use crate::delivery::{Trigger, as_object};
use crate::history::{Archive, Batch, Scan, Summary, number_at, rollups, time_at, unpack};
use crate::tables::{Sheet, inert};
use crate::time_parsing;

static RESULT: LazyLock<Value> = LazyLock::new(|| "result".into());
const WIDTHS: [usize; 2] = [27, 36];
const COLUMNS: [&str; 8] = ["time", "topic", "source", "state", "term", "value", "unit", "score"];

#[derive(Args)]
pub struct Options {
    /// Such as 'temperature~ > 26 °C'
    query: String,
    /// How long ago to start, as in 2h, or when, as in 2026-03-02T09:00 [default: all that is stored]
    #[arg(long, value_name = "TIME", value_parser = time_parsing::parse)]
    since: Option<SystemTime>,
    /// Where to stop, in the same way
    #[arg(long, value_name = "TIME", value_parser = time_parsing::parse)]
    until: Option<SystemTime>,
    /// With `every=`, also report the period that has not ended
    #[arg(long)]
    so_far: bool,
    #[command(flatten)]
    stored: stored::Options,
}

pub fn run(options: &Options, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    let (mut engine, reader, sees) = options.stored.open(true)?;
    let reader = reader.context("name the gateway's data with --data DIR or --config FILE")?;
    let text = match options.stored.format {
        // The error is that of the query as it was typed, if it has one.
        Format::Influx if engine.check_query(&options.query).is_ok() => {
            engine.as_line_protocol(&options.query)?
        }
        _ => options.query.clone(),
    };
    let query = subscribe(&mut engine, &text, sees.clone())?;
    let by_query = engine.since(query).and_then(|since| SystemTime::now().checked_sub(since));
    let from = options.since.or(by_query).unwrap_or(SystemTime::UNIX_EPOCH);
    ensure!(options.until.is_none_or(|until| until >= from), "--until is before --since");
    let is_report = engine.is_report(query);
    ensure!(is_report || !options.so_far, "--so-far goes with a query that has `every=`");
    let mut printer = Printer {
        format: options.stored.format,
        has_printed: false,
        sheet: Sheet::default(),
        zone: engine.zone(),
    };

    let (frozen, mut archive) = (reader.freeze()?, Archive::of_folder(&reader)?);
    // The report of the last message's period falls due after it, but none in the future.
    let last_due = engine.next_report(query, archive.last - 1).map(time_at);
    let end = last_due.map(|last_due| options.until.unwrap_or(last_due).min(SystemTime::now()));
    let (span, mut outcome) =
        ((number_at(from), end.map_or(archive.last, number_at), options.so_far), Ok(()));
    let is_rolled_up = rollups::report((&mut engine, query), &mut archive, span, &sees, &mut |report| {
        outcome = printer.print(&as_object(report, ""), out);
        outcome.is_ok()
    });
    outcome.and(archive.check())?;
    let start =
        archive.first_arrival().filter(|start| !is_rolled_up && (1..*start).contains(&number_at(from)));
    drop(frozen);

    if !is_rolled_up {
        let from = engine.lead_in(query, number_at(from));
        let mut scan =
            Scan::new(time_at(from), end.or(options.until)).ordered_after(reader.history_ordered_after()?);
        let mut print = |found: Vec<(i64, Trigger)>| {
            found.into_iter().try_for_each(|(_, one)| match printer.format {
                Format::Influx => printer.print(&one.delivery.payload, out),
                _ => printer.print(&one.into_object(), out),
            })
        };
        let mut after = from - 1;
        'reading: while let rows @ [_, ..] = reader.history_summaries(after)?.as_slice() {
            for (number, summary) in rows {
                after = *number;
                let Some(summary) = Summary::read(summary) else { continue };
                if scan.is_past(&summary) {
                    break 'reading;
                } else if !scan.passes_over(after, &summary)
                    && let Some(row) = reader.batch(after)?
                    && let Some(batch) = Batch::read(&unpack(&row))
                {
                    print(scan.deliveries(batch, &mut engine, query, &sees))?;
                }
            }
        }
        print(scan.finish(&mut engine, end))?;
        if let Some(report) = options.so_far.then(|| engine.report_so_far(query)).flatten() {
            printer.print(&as_object(report, ""), out)?;
        }
    }
    if is_report {
        options.stored.format.write(&printer.sheet, out)?;
    }
    out.flush()?;
    if let Some(start) = start.filter(|_| is_report || !printer.has_printed) {
        let start = jiff::Timestamp::from_second(start / 1_000_000).unwrap_or_default();
        eprintln!("note: the stored messages go back only to {start}");
    }
    warn_of_terms(&engine, &options.query, &sees);
    warn_of_situations(&mut engine);
    Ok(ExitCode::from(u8::from(!printer.has_printed)))
}

struct Printer {
    format: Format,
    has_printed: bool,
    /// The reports, whose columns are known only after the last.
    sheet: Sheet,
    zone: jiff::tz::TimeZone,
}

impl Printer {
    fn print(&mut self, object: &[u8], out: &mut impl Write) -> anyhow::Result<()> {
        let (is_first, delivery) =
            (!std::mem::replace(&mut self.has_printed, true), || serde_json::from_slice::<Value>(object));
        match self.format {
            Format::Influx => out.write_all(object)?,
            Format::Json => out.write_all(&[object, b"\n"].concat())?,
            _ if object.starts_with(br#"{"time":"#) => {
                self.sheet.add(&serde_json::from_slice(object)?, Some(&self.zone))
            }
            Format::Table => {
                is_first
                    .then(|| write_row(out, &WIDTHS, &["TIME", "TOPIC", "VALUES"].map(String::from)))
                    .transpose()?;
                let delivery = delivery()?;
                write_row(
                    out,
                    &WIDTHS,
                    &[cell(&delivery["time"]), cell(&delivery["topic"]), summary(&delivery)],
                )?;
            }
            Format::Csv => {
                let mut writer = csv::Writer::from_writer(Vec::new());
                is_first.then(|| writer.write_record(COLUMNS)).transpose()?;
                rows(&delivery()?).try_for_each(|row| writer.write_record(row))?;
                out.write_all(&writer.into_inner()?)?;
            }
        }
        Ok(())
    }
}

fn rows(delivery: &Value) -> impl Iterator<Item = [String; 8]> {
    let total = delivery.get("aggregate").map(|total| (&total["function"], &total["value"], &total["unit"]));
    let bare = delivery
        .get("payload")
        .or(delivery.get("payload_hex"))
        .map(|payload| (&Value::Null, payload, &Value::Null));
    let readings = items(&delivery["matches"]).take_while(move |_| total.is_none());
    let result = delivery.get("result").map(|result| (&*RESULT, &result["value"], &result["unit"]));
    let values = total
        .into_iter()
        .chain(result)
        .chain(bare)
        .chain(readings.map(|entry| (&entry["term"], &entry["value"], &entry["unit"])));
    values.map(|(term, value, unit)| {
        [
            &delivery["time"],
            &delivery["topic"],
            &delivery["source"],
            &delivery["state"],
            term,
            value,
            unit,
            &delivery["score"],
        ]
        .map(inert)
    })
}
