//! `tildemq user`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::{Args, Subcommand};

use super::{CONFIG, secret};
use crate::access::Users;
use crate::config::Config;
use crate::diagnostics::text;

#[derive(Args)]
pub struct Options {
    /// The config file, whose `password_file` holds the users
    #[arg(long, value_name = "FILE", default_value = CONFIG, global = true)]
    config: PathBuf,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Add a user. The password is asked for, or read from standard input; an empty one is made up
    Add {
        /// What they log in as
        name: String,
    },
    /// Change a user's password, in the same way
    Password {
        /// Whose
        name: String,
    },
    /// Remove a user
    Remove {
        /// Whom
        name: String,
    },
    /// Print the users' names
    List,
}

pub fn run(Options { config: config_path, action }: &Options) -> anyhow::Result<()> {
    let (config, faults) = Config::read(Some(config_path))?;
    let Some(path) = config.password_file.as_ref().map(|path| config.path(path)) else {
        faults.finish(Some(()))?;
        bail!(
            "{} names no password file; add `password_file = \"passwords\"` at its top",
            config_path.display()
        );
    };
    let lines = read(&path)?;
    let mut names = lines.iter().filter_map(|line| Some(Users::entry(line)?.0));
    let (name, entry) = match action {
        Action::List => return Ok(names.try_for_each(|name| writeln!(io::stdout(), "{name}"))?),
        Action::Add { name } => {
            ensure!(
                names.all(|known| known != name),
                "`{name}` exists; `tildemq user password` changes the password"
            );
            (name, Some(new_entry(name)?))
        }
        Action::Password { name } | Action::Remove { name } => {
            ensure!(names.any(|known| known == name), "there is no user `{name}` in {}", path.display());
            (name, matches!(action, Action::Password { .. }).then(|| new_entry(name)).transpose()?)
        }
    };
    set(&path, name, entry)?;
    eprintln!("{} was changed. A running gateway reads it again on SIGHUP.", path.display());
    Ok(())
}

pub fn new_entry(name: &str) -> anyhow::Result<String> {
    let is_plain = Users::entry(&format!("{name}:")) == Some((name, "")) && !name.contains(char::is_control);
    ensure!(is_plain, "a user name cannot be empty, hold `:`, start with `#`, or start or end with a space");
    Ok(format!("{name}:{}", secret::new_password(name)?.as_str()))
}

fn read(path: &Path) -> anyhow::Result<Vec<String>> {
    Ok(if path.exists() { text::read(path)?.lines().map(String::from).collect() } else { Vec::new() })
}

/// Replaces, adds or removes a user's line, and keeps all others. The file is never seen half written.
pub fn set(path: &Path, name: &str, mut entry: Option<String>) -> anyhow::Result<()> {
    // Writes through a symbolic link, so that the link is not replaced.
    let path = &fs::canonicalize(path).unwrap_or(path.into());
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut write = || -> anyhow::Result<()> {
        // Two commands at once would each lose the other's change.
        let lock = File::open(folder).ok().filter(|folder| folder.lock().is_ok());
        let is_own = |line: &str| Users::entry(line).is_some_and(|(known, _)| known == name);
        let lines: Vec<_> = read(path)?
            .into_iter()
            .filter_map(|line| if is_own(&line) { entry.take() } else { Some(line) })
            .collect();
        // Readable by its owner alone, unless it takes the place of one that was not.
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        lines.iter().chain(&entry).try_for_each(|line| writeln!(draft, "{line}"))?;
        if let Ok(old) = fs::metadata(path) {
            draft.as_file().set_permissions(old.permissions())?;
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                fchown(draft.as_file(), Some(old.uid()), Some(old.gid()))?;
            }
        }
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        Ok(lock.map_or(Ok(()), |folder| folder.sync_all())?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
