//! `tildemq alarms`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Args, Subcommand};
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp, Unit};
use serde_json::{Value, json};

use super::client::{self, Client};
use crate::notifications::wording::Clock;
use crate::tables::{aligned, cell};

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print the API's JSON
    #[arg(long, global = true)]
    json: bool,
    /// The most to list, up to 1,000
    #[arg(long, global = true, default_value_t = 200)]
    limit: usize,
    #[command(flatten)]
    gateway: client::Gateway,
}

#[derive(Subcommand)]
enum Command {
    /// List those that are active, shelved or not yet acknowledged. This is the default
    List,
    /// Print what has happened to them, and who did it
    Log {
        /// Only this alarm's entries
        id: Option<i64>,
    },
    /// Say that somebody is seeing to them, which stops their repeats and escalations
    #[command(visible_alias = "ack")]
    Acknowledge(Chosen),
    /// Silence them for a time
    Shelve {
        #[command(flatten)]
        chosen: Chosen,
        /// How long, as in 90m, 8h or 3d
        #[arg(long = "for", value_name = "TIME")]
        time: String,
    },
    /// End their shelving now
    Unshelve(Chosen),
}

#[derive(Args)]
struct Chosen {
    /// The alarms' numbers
    #[arg(value_name = "ID", required_unless_present = "rule")]
    ids: Vec<i64>,
    /// Each listed alarm of this rule
    #[arg(long, value_name = "NAME", conflicts_with = "ids")]
    rule: Option<String>,
    /// A remark for the log
    #[arg(long)]
    note: Option<String>,
}

pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let (client, limit) = (Client::new(&options.gateway)?, options.limit);
    let operate = |route, Chosen { ids, rule, note }, seconds: Option<i64>| {
        client
            .call(route, Some(json!({"ids": ids, "rule": rule, "note": note, "seconds": seconds})))
            .map(|_| ExitCode::SUCCESS)
    };
    let answer = match options.command.unwrap_or(Command::List) {
        Command::List => client.call(&format!("alarms?limit={limit}"), None)?,
        Command::Log { id } => client.call(
            &format!("alarms/log?limit={limit}{}", id.map_or(String::new(), |id| format!("&id={id}"))),
            None,
        )?,
        Command::Acknowledge(chosen) => return operate("alarms/acknowledge", chosen, None),
        Command::Unshelve(chosen) => return operate("alarms/unshelve", chosen, None),
        Command::Shelve { chosen, time } => {
            let seconds = time
                .parse::<Span>()
                .and_then(|span| span.total((Unit::Second, SpanRelativeTo::days_are_24_hours())));
            let seconds = seconds
                .ok()
                .filter(|seconds| *seconds >= 1.0)
                .context("--for is a time such as 90m, 8h or 3d")?;
            return operate("alarms/shelve", chosen, Some(seconds.min(u32::MAX.into()) as i64));
        }
    };
    let lines = if options.json { vec![answer.to_string()] } else { aligned(&table(&answer)) };
    // A reader that closes the pipe, as `head` does, is not an error.
    let _ = lines.iter().try_for_each(|line| writeln!(std::io::stdout(), "{line}"));
    match answer["count"].as_u64().unwrap_or(0).saturating_sub(limit as u64) {
        0 if lines.is_empty() => eprintln!("there are none"),
        0 if answer["log"].as_array().is_some_and(|log| log.len() == limit) => {
            eprintln!("there may be older entries; see --limit")
        }
        0 => {}
        more => eprintln!("{more} more are left out; see --limit"),
    }
    Ok(ExitCode::SUCCESS)
}

fn table(answer: &Value) -> Vec<Vec<String>> {
    let zone =
        answer["zone"].as_str().and_then(|name| TimeZone::get(name).ok()).unwrap_or_else(TimeZone::system);
    let clock = Clock { zone, now: Timestamp::now() };
    let time = |time: &Value| {
        time.as_str()
            .and_then(|text| text.parse::<Timestamp>().ok())
            .map(|time| clock.time(time.as_microsecond()))
    };
    let with_end = |what: &Value, until: &Value| {
        time(until).map_or(cell(what), |until| format!("{} until {until}", cell(what)))
    };
    let of_log = |entry: &Value| {
        let start = [
            time(&entry["time"]).unwrap_or_default(),
            cell(&entry["id"]),
            with_end(&entry["event"], &entry["until"]),
        ];
        start.into_iter().chain(["user", "rule", "text", "note"].map(|key| cell(&entry[key]))).collect()
    };
    let of_list = |alarm: &Value| {
        let start = [cell(&alarm["id"]), with_end(&alarm["state"], &alarm["shelved"]["until"])];
        let rest = ["severity", "rule", "device_name", "text"].map(|key| cell(&alarm[key]));
        start.into_iter().chain(rest).chain([cell(&alarm["now"]["text"])]).collect()
    };
    let (headings, rows): (_, Vec<Vec<String>>) = match answer["log"].as_array() {
        Some(log) => ("TIME ID EVENT USER RULE WHAT NOTE", log.iter().rev().map(of_log).collect()),
        None => (
            "ID STATE SEVERITY RULE DEVICE WHAT NOW",
            answer["alarms"].as_array().into_iter().flatten().map(of_list).collect(),
        ),
    };
    (!rows.is_empty())
        .then(|| headings.split(' ').map(String::from).collect())
        .into_iter()
        .chain(rows)
        .collect()
}
