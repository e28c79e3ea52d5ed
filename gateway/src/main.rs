//! The `tildemq` binary.

mod access;
mod admin;
mod bridge;
mod broker;
mod config;
mod console;
mod delivery;
mod demo;
mod figure;
mod history;
mod home_assistant;
mod http;
mod input;
mod logging;
mod manual;
mod moment;
mod offline;
mod overrides;
mod roster;
mod rules;
mod serve;
mod signals;
mod site;
mod store;
mod tls;
mod topic;
mod web;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// A message takes dozens of small allocations on its way through rmqtt.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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
    #[command(flatten)]
    Admin(admin::Command),
    #[command(flatten)]
    Offline(offline::Command),
    /// Print the man page, or a shell's completions
    Generate { kind: manual::Kind },
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Serve(flags) => serve::run(flags),
        Command::Demo(flags) => demo::run(flags),
        Command::Admin(command) => admin::run(command),
        Command::Offline(command) => offline::run(command),
        Command::Generate { kind } => manual::print(kind, Arguments::command()),
    }
}

fn main() -> ExitCode {
    run(Arguments::parse().command).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}
