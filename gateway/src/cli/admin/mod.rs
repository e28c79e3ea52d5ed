//! The commands that set a gateway up: `init`, `user`, `check` and `notify`.

mod init;
mod secret;
mod user;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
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
    /// Send a test notification through one of a config's channels
    Notify {
        /// The channel's name
        channel: String,
        /// The config file
        #[arg(long, value_name = "FILE", default_value = CONFIG)]
        config: PathBuf,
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
            setup.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
            describe_history(&setup.config);
        }
        Command::Notify { channel, config } => test_channel(&channel, &config)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn test_channel(name: &str, path: &Path) -> anyhow::Result<()> {
    let (config, faults) = Config::read(Some(path))?;
    let config = faults.finish(Some(config))?;
    let names: Vec<_> = config.channels.iter().map(|channel| channel.name.as_str()).collect();
    let settings = config.channels.iter().find(|channel| channel.name == name);
    let settings =
        settings.with_context(|| format!("no [[channel]] is called `{name}`; the config has {names:?}"))?;
    let channel = settings.open(&config.path(Path::new("")))?;
    super::client::block_on(channel.test())?.map_err(anyhow::Error::msg)?;
    eprintln!("the channel `{name}` has taken a test notification");
    Ok(())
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
