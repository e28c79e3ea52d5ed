//! The command line.

mod admin;
mod alarms;
mod client;
mod demo;
mod manual;
mod offline;
mod serve;
mod signals;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::config;
use crate::sparql::worker;

/// An MQTT broker with approximate subscriptions.
#[derive(Parser)]
#[command(name = "tildemq", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway
    Serve(config::Flags),
    /// Run the gateway with a simulated building, and print queries to try
    Demo(config::Flags),
    /// List, acknowledge and shelve a running gateway's alarms
    Alarms(alarms::Options),
    #[command(flatten)]
    Admin(admin::Command),
    #[command(flatten)]
    Offline(offline::Command),
    /// Print the man page, or a shell's completions
    Generate { kind: manual::Kind },
    #[command(name = worker::COMMAND, hide = true)]
    SparqlWorker,
}

pub fn run() -> anyhow::Result<ExitCode> {
    match Arguments::parse().command {
        Command::Serve(flags) => serve::run(flags),
        Command::Demo(flags) => demo::run(flags),
        Command::Alarms(options) => alarms::run(options),
        Command::Admin(command) => admin::run(command),
        Command::Offline(command) => offline::run(command),
        Command::SparqlWorker => worker::run(),
        Command::Generate { kind } => manual::print(kind, Arguments::command()),
    }
}
