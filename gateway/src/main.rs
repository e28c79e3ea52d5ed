//! The `tildemq` binary.

mod access;
mod alarms;
mod announcements;
mod api;
mod bridge;
mod bridge_queues;
mod bridge_settings;
mod broker;
mod cli;
mod clock;
mod config;
mod control;
mod delivery;
mod destination;
mod devices;
mod diagnostics;
mod event_streams;
mod export;
mod export_settings;
mod files;
mod history;
mod home_assistant;
mod http;
mod input;
mod limits;
mod listener;
mod memory;
mod metrics;
mod mqtt;
mod net;
mod notifications;
mod overrides;
mod pipeline;
mod report;
mod router;
mod rules;
mod secret;
mod site;
mod site_updater;
mod sparql;
mod store;
mod tables;
mod threads;
mod time_parsing;
mod tls;
mod topic;
mod web;
mod webhook;

use std::process::ExitCode;

/// Understanding a message takes many small allocations, and its parts are freed on other threads.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    cli::run().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}
