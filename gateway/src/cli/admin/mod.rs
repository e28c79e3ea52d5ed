//! The commands that set a gateway up: `init`, `user` and `check`.

mod init;
mod secret;
mod user;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Subcommand;

use crate::config::{Flags, LoadMode, Setup};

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
            Setup::load(&Flags { config: Some(path.clone()), ..Flags::default() }, LoadMode::Check)?;
            eprintln!("{} has no mistakes", path.display());
        }
    }
    Ok(ExitCode::SUCCESS)
}
