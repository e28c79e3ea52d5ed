//! `tildemq profile`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::Args;
use tildemq_plugin::introspection::ProfileDraft;

use super::{ConfigFile, capture};
use crate::config::Config;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    config: ConfigFile,
    /// The gateway's data folder, for the corrections that were made in the console
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The device's id, as `inspect --json` gives it, or one of its topics
    device: String,
    /// JSON lines with its messages, as `mosquitto_sub -F %j` prints them [default: standard input]
    file: Option<PathBuf>,
}

pub fn run(
    Options { config, data, device, file }: &Options,
    out: &mut impl Write,
) -> anyhow::Result<ExitCode> {
    let (mut engine, _) = Config::load_engine(config.config.as_deref(), &config.site, data.as_deref())?;
    let (mut draft, mut is_heard) = (ProfileDraft::default(), false);
    capture::replay(file.as_deref(), &mut io::sink(), |captured, _| {
        let event = captured.publish(&mut engine);
        for part in event.parts().filter(|part| part.device() == device || captured.topic == *device) {
            draft.add(part);
            is_heard = true;
        }
        Ok(())
    })?;
    ensure!(
        is_heard,
        "the capture has no message of `{device}`; `tildemq inspect --json` shows each message's device"
    );
    let text = draft.finish(device).with_context(|| {
        format!(
            "no field of `{device}` is corrected; give the --config or the --data that has its corrections"
        )
    })?;
    write!(out, "{text}")?;
    Ok(ExitCode::SUCCESS)
}
