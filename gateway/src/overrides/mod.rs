//! The file in which the console keeps corrections, tags, devices and rules. `docs/console.md` has the format.

mod corrections;
mod devices;
mod draft;

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::Context;
pub use corrections::{Correction, Model};
pub use draft::{Draft, Tagging, literal};
use serde::Deserialize;
use tildemq_plugin::Engine;

use crate::diagnostics::{Faults, parse_toml, text};
use crate::rules::{self, Rule};

pub const NAME: &str = "overrides.toml";
/// A file has the first until it says anything of devices, models, alarms or control.
const FIRST_VERSION: i64 = 1;
const VERSION: i64 = 2;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Overrides {
    #[serde(rename = "version")]
    _version: i64,
    pub matching: tildemq_plugin::Overrides,
    #[serde(rename = "rule")]
    pub rules: Vec<Rule>,
    #[serde(skip)]
    pub text: String,
    /// The file has a mistake, so its rules are not known.
    #[serde(skip)]
    pub is_left_out: bool,
}

/// A later release wrote the file.
#[derive(Debug)]
pub struct Newer(i64);

impl std::fmt::Display for Newer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "it has version {}, from a newer tildemq; this one reads up to version {VERSION}", self.0)
    }
}

impl std::error::Error for Newer {}

impl Overrides {
    pub fn left_out() -> Overrides {
        Overrides { is_left_out: true, ..Overrides::default() }
    }

    /// The valid parts of the text, and the faults for [`Self::checked`].
    pub fn parse(path: &Path, text: String) -> anyhow::Result<(Overrides, Faults)> {
        let table = text.parse::<toml::Table>().unwrap_or_default();
        if let Some(version) =
            table.get("version").and_then(toml::Value::as_integer).filter(|found| *found > VERSION)
        {
            return Err(Newer(version)).with_context(|| format!("cannot use {}", path.display()));
        }
        let (overrides, faults) = parse_toml(path, &text);
        Ok((Overrides { text, ..overrides }, faults))
    }

    /// The error lists every mistake, but those in the rules' queries and actions only if `checks_rules`.
    pub fn checked(
        self,
        mut faults: Faults,
        engine: &mut Engine,
        checks_rules: bool,
    ) -> anyhow::Result<Overrides> {
        if let Err(error) = engine.check_overrides(&self.matching) {
            error.faults().for_each(|(key, cause)| faults.add(&format!("matching.{key}"), cause));
        }
        if checks_rules {
            rules::check_all(&self.rules, Some(engine), &mut faults);
        }
        faults.finish(Some(self))
    }

    /// Reads the file, if there is one, and puts it into effect in an engine.
    pub fn load(path: Option<&Path>, engine: &mut Engine, checks_rules: bool) -> anyhow::Result<Overrides> {
        let Some(path) = path else { return Ok(Overrides::default()) };
        let (overrides, faults) = Overrides::parse(path, read(path)?)?;
        let overrides = overrides.checked(faults, engine, checks_rules)?;
        engine.set_overrides(&overrides.matching)?;
        Ok(overrides)
    }

    pub fn has_rule(&self, name: &str) -> bool {
        self.rules.iter().any(|rule| rule.name == name)
    }

    /// The config's rules and this file's. Where two have the same name, this file's wins.
    pub fn rules_beside(&self, of_config: &[Rule]) -> Vec<Rule> {
        of_config.iter().filter(|rule| !self.has_rule(&rule.name)).chain(&self.rules).cloned().collect()
    }
}

/// A file that is not there is empty.
pub fn read(path: &Path) -> anyhow::Result<String> {
    match fs::metadata(path).map_err(|error| error.kind()) {
        Err(ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(String::new()),
        _ => text::read(path),
    }
}
