//! `tildemq sparql`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, ensure};
use clap::Args;
use serde_json::Value;
use tildemq_plugin::rdf::PREFIXES;
use tildemq_plugin::topic_matches;

use super::table::{cell, items, write_table};
use super::{ConfigFile, capture};
use crate::access::Rights;
use crate::history::{Archive, number_at};
use crate::input::Input;
use crate::sparql::{Question, Start, is_event};
use crate::{time_parsing, topic};

#[derive(Args)]
pub struct Options {
    /// Such as 'SELECT ?room ?c { ?e tildemq:room ?room; sosa:hasMember/sosa:hasSimpleResult ?c }'
    query: String,
    /// A capture, or - for standard input [default: the data folder, or else standard input unless that is a terminal]
    #[arg(value_name = "CAPTURE", conflicts_with = "data")]
    file: Option<PathBuf>,
    /// Print the W3C's results format, or JSON-LD for a CONSTRUCT
    #[arg(long)]
    json: bool,
    /// Print a SELECT's results for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Only each point's newest sample
    #[arg(long)]
    latest: bool,
    /// How long ago to start, as in 2h, or when, as in 2026-03-02T09:00 [default: all that there is]
    #[arg(long, value_name = "TIME", value_parser = time_parsing::parse)]
    since: Option<SystemTime>,
    /// Where to stop, in the same way
    #[arg(long, value_name = "TIME", value_parser = time_parsing::parse)]
    until: Option<SystemTime>,
    /// Only messages on these topics
    #[arg(long, value_name = "FILTER", default_value = "#")]
    topics: String,
    /// Only what the access rules let this user read; it needs --config
    #[arg(long, value_name = "NAME", requires = "config")]
    user: Option<String>,
    /// The gateway's data folder [default: the config's]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigFile,
}

pub fn run(options: &Options, out: &mut impl Write) -> anyhow::Result<ExitCode> {
    let (config, mut engine, reader) =
        options.config.open(options.data.as_deref(), options.file.is_none())?;
    let rights = options.user.as_deref().map_or(Ok(Rights::All), |user| config.rights_of(user))?;
    topic::check_filter(&options.topics).map_err(anyhow::Error::msg).context("--topics")?;
    let times = options.since.map_or(0, number_at)..=options.until.map_or(i64::MAX, number_at);
    ensure!(!times.is_empty(), "--until is before --since");
    let is_wanted = |input: &Input<'_>| {
        is_event(input)
            && topic_matches(&options.topics, input.topic)
            && rights.may_read(input.topic)
            && times.contains(&number_at(input.arrival))
    };
    let (query, limits) = (options.query.clone(), config.sparql_limits());
    let start = Start { query, limits, is_latest: options.latest, window: None, graphs: Default::default() };
    let (mut question, mut outcome) = (Question::new(start, rights.may_read_all("#"))?, Ok(()));
    if let Some(reader) = &reader {
        let mut archive = Archive::of_folder(reader)?;
        archive.each_entry(times.clone(), reader.history_ordered_after()?, |entry| {
            let tags = entry.tags();
            let input = entry.input(&tags);
            if is_wanted(&input) {
                question.add(&engine.read_stored(&input.message()), &input)
            } else {
                Ok(())
            }
        })?;
        archive.check()?;
    } else if options.file.is_some() || !io::stdin().is_terminal() {
        outcome = capture::replay(options.file.as_deref().filter(|file| *file != "-"), out, |captured, _| {
            let (event, input) = (captured.publish(&mut engine), captured.input());
            Ok(if is_wanted(&input) { question.add(&event, &input) } else { Ok(()) }?)
        });
        // A bad line is skipped, and is an error at the end. But a worker that has been stopped has no answer.
        if outcome
            .as_ref()
            .is_err_and(|error| error.is::<crate::sparql::Failure>() || error.is::<io::Error>())
        {
            return outcome.map(|()| ExitCode::SUCCESS);
        }
    }
    let accepted = if options.csv { Some("text/csv") } else { options.json.then_some("application/json") };
    let (content_type, body) = question.answer(&engine, accepted.into_iter().map(String::from).collect())?;
    match accepted {
        None if content_type.contains("json") => write_results(out, &serde_json::from_str(&body)?)?,
        _ => writeln!(out, "{}", body.trim_end())?,
    }
    outcome.map(|()| ExitCode::SUCCESS)
}

fn write_results(out: &mut impl Write, results: &Value) -> io::Result<()> {
    if let Some(truth) = results["boolean"].as_bool() {
        return writeln!(out, "{truth}");
    }
    let shown = |term: &Value| {
        let iri = term["value"].as_str().filter(|_| term["type"] == "uri").unwrap_or_default();
        let short = PREFIXES
            .iter()
            .find_map(|(prefix, namespace)| Some(format!("{prefix}:{}", iri.strip_prefix(namespace)?)));
        if term.is_null() {
            String::new()
        } else {
            cell(&short.map_or_else(|| term["value"].clone(), Value::from))
        }
    };
    let names: Vec<_> = items(&results["head"]["vars"]).map(cell).collect();
    let rows = items(&results["results"]["bindings"])
        .map(|row| names.iter().map(|name| shown(&row[name])).collect());
    write_table(out, &[names.clone()].into_iter().chain(rows).collect::<Vec<_>>())
}
