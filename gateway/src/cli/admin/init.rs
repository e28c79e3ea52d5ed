//! `tildemq init`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Args;

use super::{CONFIG, user};
use crate::listener::Address;

const EXAMPLE: &str = include_str!("../../../../config/tildemq.toml");
const PASSWORDS: &str = "passwords";

#[derive(Args)]
pub struct Options {
    /// Where to put the config, the password file and the data folder
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// The first user. The password is asked for, or read from standard input; an empty one is made up
    #[arg(long, value_name = "NAME", default_value = "admin")]
    user: String,
    /// Where devices connect
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:1883")]
    listen: Address,
}

pub fn run(Options { folder, user, listen }: &Options) -> anyhow::Result<()> {
    let (config, passwords) = (folder.join(CONFIG), folder.join(PASSWORDS));
    for path in [&config, &passwords] {
        ensure!(!path.exists(), "{} exists, and was left as it is", path.display());
    }
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    user::set(&passwords, user, Some(user::new_entry(user)?))?;
    let text = EXAMPLE
        .replace("#password_file = ", "password_file = ")
        .replace("#admins = [\"admin\"]", &format!("admins = [{}]", toml::Value::from(user.as_str())))
        .replace("#folder = ", "folder = ")
        .replace("\naddress = \"127.0.0.1:1883\"", &format!("\naddress = \"{}\"", listen.0));
    std::fs::write(&config, text).with_context(|| format!("cannot write {}", config.display()))?;
    eprintln!(
        "Wrote {0} and {1}. Start the gateway with:\n\n  tildemq serve --config {0}",
        config.display(),
        passwords.display()
    );
    Ok(())
}
