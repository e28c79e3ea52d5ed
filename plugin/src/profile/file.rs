//! A profile as it is written. `docs/profiles.md` explains each key.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::entry;
use super::pattern::check;
use crate::lexicon::{Command, Lexicon, one_or_many};

const VERSION: u32 = 1;
pub const MAX_BYTES: usize = 256 * 1024;

/// A file, or one of its `[[model]]` tables.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Section {
    version: Option<u32>,
    pub about: String,
    pub source: String,
    pub equipment: Option<String>,
    pub is_complete: bool,
    #[serde(deserialize_with = "one_or_many")]
    pub base: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub signs: Vec<String>,
    pub fields: BTreeMap<String, Entries>,
    pub commands: BTreeMap<String, Arc<Command>>,
    /// What is known to be no measurement.
    #[serde(deserialize_with = "one_or_many")]
    pub none: Vec<String>,
    model: Vec<Section>,
}

#[derive(Deserialize)]
pub struct Entries(#[serde(deserialize_with = "one_or_many")] pub Vec<String>);

/// A file's models, and last what it says itself.
pub fn sections(text: &str) -> Result<Vec<Section>, String> {
    if text.len() > MAX_BYTES {
        return Err(format!("it is over the limit of {} KiB", MAX_BYTES / 1024));
    }
    let value = toml::from_str::<toml::Value>(text).map_err(|error| error.to_string())?;
    let version = value.get("version").and_then(toml::Value::as_integer).unwrap_or(1);
    if version != i64::from(VERSION) {
        return Err(format!("it has version {version}, and this release reads version {VERSION}"));
    }
    let mut whole: Section = value.try_into().map_err(|error| error.to_string().trim().replace('\n', " "))?;
    let mut sections = std::mem::take(&mut whole.model);
    if sections.iter().any(|model| !model.model.is_empty() || model.version.is_some()) {
        return Err("a model has no `model` or `version` of its own".into());
    }
    sections.push(whole);
    Ok(sections)
}

/// One address that a sign needs, and the value that it must have, if any.
pub fn conditions(sign: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    sign.split(" & ").map(|part| match part.split_once(" = ") {
        Some((address, value)) => (address.trim(), Some(value.trim())),
        None => (part.trim(), None),
    })
}

impl Section {
    pub fn is_empty(&self) -> bool {
        self.fields.is_empty() && self.none.is_empty() && self.commands.is_empty()
    }

    pub fn faults(&self, lexicon: &Lexicon) -> Vec<String> {
        let signs = self.signs.iter().flat_map(|sign| conditions(sign)).map(|(address, _)| address);
        let endings = signs.chain(self.base.iter().map(String::as_str)).map(|one| check(one, false));
        let addresses = self
            .fields
            .keys()
            .chain(self.commands.keys())
            .chain(&self.none)
            .map(|address| check(address, true));
        let entries = self.fields.iter().flat_map(|(address, entries)| {
            let read = move |text: &String| {
                let rule = entry::read(text, lexicon);
                let checked = rule.and_then(|rule| lexicon.check_role(&rule.role.unwrap_or_default()));
                checked.map_err(|cause| format!("`{address}`: {cause}"))
            };
            entries.0.iter().map(read)
        });
        let commands = self.commands.iter().map(|(address, command)| {
            command.check(lexicon).map_err(|cause| format!("`{address}`: {cause}"))
        });
        let mut faults: Vec<_> =
            endings.chain(addresses).chain(entries).chain(commands).filter_map(Result::err).collect();
        if !self.is_empty() && self.base.is_empty() && self.signs.is_empty() {
            faults.push("say how it is recognised, with `signs`, `base` or both".into());
        }
        if let Some(name) = self.equipment.as_deref().filter(|name| lexicon.equipment.kind(name).is_none()) {
            let known: Vec<_> = lexicon.equipment.kinds.iter().map(|kind| kind.name.as_str()).collect();
            faults.push(format!("there is no equipment `{name}`; the kinds are {}", known.join(", ")));
        }
        faults
    }
}
