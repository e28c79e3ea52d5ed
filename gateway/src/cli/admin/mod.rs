//! The commands that set a gateway up: `init`, `user` and `check`.

mod init;
mod secret;
mod user;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Subcommand;

use crate::config::{Config, Flags, LoadMode, Setup};
use crate::history::{Archive, Outlook, rollups};
use crate::store::Reader;

const CONFIG: &str = "tildemq.toml";

#[derive(Subcommand)]
pub enum Command {
    /// Write a first config and user
    Init(init::Options),
    /// Add, list and remove users, and change their passwords
    User(user::Options),
    /// Report every mistake in a config and in the files that it names
    Check {
        /// The config file
        #[arg(long, value_name = "FILE", default_value = CONFIG)]
        config: PathBuf,
        /// The same as --config
        #[arg(conflicts_with = "config")]
        file: Option<PathBuf>,
    },
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Init(options) => init::run(&options)?,
        Command::User(options) => user::run(&options)?,
        Command::Check { config, file } => {
            let path = file.unwrap_or(config);
            let setup =
                Setup::load(&Flags { config: Some(path.clone()), ..Flags::default() }, LoadMode::Check)?;
            eprintln!("{} has no mistakes", path.display());
            describe_history(&setup.config);
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// By what the data folder holds, if it can be read.
fn describe_history(Config { history, storage, .. }: &Config) {
    let measure = |folder: &PathBuf| {
        let reader = Reader::open(folder)?;
        let (mut archive, (bytes, last)) = (Archive::of_folder(&reader)?, reader.history_size()?);
        let span =
            Duration::from_micros(archive.first_arrival().map_or(0, |first| (last - first).max(0) as u64));
        anyhow::Ok(Outlook { bytes, span, rollups: rollups::inventory(&mut archive), points: 0 })
    };
    let outlook = storage.folder.as_ref().and_then(|folder| measure(folder).ok()).unwrap_or_default();
    let quota = storage.folder.as_ref().map(|_| storage.quota_bytes.0);
    if let Some(warning) = outlook.warning(history, quota) {
        eprintln!("warning: {warning}");
    }
    eprintln!("{}", outlook.describe(history, quota));
}
