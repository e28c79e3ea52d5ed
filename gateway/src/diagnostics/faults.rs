//! Every mistake in a config, each with its file and line.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeArray, DeTable, DeValue, Deserializer};

/// More errors than this mean that the file is not a config at all.
const MAX_REPORTED: usize = 100;

#[derive(Default)]
pub struct Faults {
    file: PathBuf,
    /// By dotted key, with lists counted from 0.
    lines: BTreeMap<String, usize>,
    found: Vec<(PathBuf, Option<usize>, String)>,
}

impl Faults {
    /// Notes a fault at the line of a key such as `listener.0.key`, or of the nearest key above it.
    pub fn add(&mut self, key: &str, cause: impl Display) {
        let mut keys = std::iter::successors(Some(key), |key| Some(key.rsplit_once('.')?.0));
        let line = keys.find_map(|key| self.lines.get(key).copied());
        self.found.push((self.file.clone(), line, format!("{cause:#}")));
    }

    pub fn add_in(&mut self, file: &Path, line: usize, cause: impl Display) {
        self.found.push((file.into(), Some(line), format!("{cause:#}")));
    }

    pub fn check<T>(&mut self, key: &str, outcome: Result<T, impl Display>) -> Option<T> {
        outcome.map_err(|cause| self.add(key, cause)).ok()
    }

    /// The result, or all faults as one error. It may be `None` only after a fault.
    pub fn finish<T>(mut self, result: Option<T>) -> anyhow::Result<T> {
        tiny_sort::stable::sort_by_key(&mut self.found, |(file, line, _)| {
            (*file != self.file, file.clone(), *line)
        });
        self.found.dedup_by(|later, earlier| later.1.is_some() && later == earlier);
        let lines = self.found.iter().take(MAX_REPORTED).map(|(file, line, cause)| match line {
            Some(line) => format!("{}, line {line}: {cause}", file.display()),
            None => cause.clone(),
        });
        match lines.collect::<Vec<_>>().as_slice() {
            [] => result.context("the config cannot be used"),
            [only] => bail!("{only}"),
            all => bail!("{} mistakes\n{}", self.found.len(), all.join("\n")),
        }
    }
}

/// Serde stops at the first fault. So each faulty key is taken out, and the rest read again.
pub fn parse_toml<T: DeserializeOwned + Default>(file: &Path, text: &str) -> (T, Faults) {
    let mut faults = Faults { file: file.into(), ..Faults::default() };
    let line = |offset: usize| 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    let (mut root, errors) = DeTable::parse_recoverable(text);
    let mut removed = Vec::new();
    let mut report = |error: &toml::de::Error, removed: &[String]| {
        let at = line(error.span().map_or(0, |span| span.start));
        let is_echo = removed.iter().any(|key| error.message() == format!("missing field `{key}`"));
        if !is_echo && faults.found.iter().all(|(_, earlier, _)| errors.is_empty() || *earlier != Some(at)) {
            faults.add_in(file, at, error.message());
        }
    };
    errors.iter().take(MAX_REPORTED).for_each(|error| report(error, &[]));
    let mut parsed = T::default();
    while removed.len() < MAX_REPORTED {
        match T::deserialize(Deserializer::from(root.clone())) {
            Ok(whole) => {
                parsed = whole;
                break;
            }
            Err(error) => {
                report(&error, &removed);
                let Some(key) = error.span().and_then(|span| remove_from_table(root.get_mut(), &span)) else {
                    break;
                };
                removed.push(key);
            }
        }
    }
    for (key, value) in root.get_ref() {
        index(key.get_ref().to_string(), value, &mut |key, offset| {
            faults.lines.extend([(key, line(offset))])
        });
    }
    (parsed, faults)
}

/// Takes out the key or the list item at `span`, and names the key that it was under.
fn remove_from_table(table: &mut DeTable<'_>, span: &Range<usize>) -> Option<String> {
    let deeper = table.iter_mut().find_map(|(key, value)| {
        let name = remove_within(value.get_mut(), span)?;
        Some(if name.is_empty() { key.get_ref().to_string() } else { name })
    });
    deeper.or_else(|| {
        let (key, _) = table.iter().find(|(key, value)| key.span() == *span || value.span() == *span)?;
        let key = key.clone();
        table.remove(&key).map(|_| key.into_inner().into())
    })
}

fn remove_within(value: &mut DeValue<'_>, span: &Range<usize>) -> Option<String> {
    match value {
        DeValue::Table(table) => remove_from_table(table, span),
        DeValue::Array(items) => {
            items.iter_mut().find_map(|item| remove_within(item.get_mut(), span)).or_else(|| {
                let faulty = items.iter().position(|item| item.span() == *span)?;
                let others = std::mem::replace(items, DeArray::new())
                    .into_iter()
                    .enumerate()
                    .filter(|(index, _)| *index != faulty);
                *items = others.map(|(_, item)| item).collect();
                Some(String::new())
            })
        }
        _ => None,
    }
}

fn index(key: String, value: &Spanned<DeValue<'_>>, note: &mut impl FnMut(String, usize)) {
    match value.get_ref() {
        DeValue::Table(table) => {
            table.iter().for_each(|(inner, value)| index(format!("{key}.{}", inner.get_ref()), value, note));
        }
        DeValue::Array(items) => {
            items.iter().enumerate().for_each(|(number, item)| index(format!("{key}.{number}"), item, note));
        }
        _ => {}
    }
    note(key, value.span().start);
}
