//! The `tildemq` binary.

mod access;
mod api;
mod bridge;
mod bridge_settings;
mod broker;
mod cli;
mod config;
mod delivery;
mod devices;
mod diagnostics;
mod history;
mod home_assistant;
mod http;
mod input;
mod limits;
mod listener;
mod metrics;
mod overrides;
mod rules;
mod site;
mod site_updater;
mod store;
mod time_parsing;
mod tls;
mod topic;
mod web;

use std::process::ExitCode;

/// A message takes dozens of small allocations on its way through rmqtt.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    cli::run().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}
