//! Changes to the file's text, which leave its comments and whatever else was written by hand.

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, Table, value};

use super::{FIRST_VERSION, VERSION};
use crate::rules::Rule;
use crate::topic;

const HEADING: &str = "\
# Corrections, tags, devices and rules from tildemq's console. They are written as in the config, and win over it.
# After a change by hand, send the gateway SIGHUP.
";
/// A longer list has a line for each topic.
const TOPICS_A_LINE: usize = 3;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tagging {
    pub topics: Vec<String>,
    source: Option<String>,
    tags: Vec<String>,
}

pub struct Draft(pub(super) DocumentMut);

impl Draft {
    pub fn new(text: &str) -> anyhow::Result<Draft> {
        let mut document: DocumentMut = if text.trim().is_empty() {
            format!("{HEADING}version = {FIRST_VERSION}\n").parse()
        } else {
            text.parse()
        }?;
        document.entry("version").or_insert(value(FIRST_VERSION));
        Ok(Draft(document))
    }

    pub fn text(&self) -> String {
        self.0.to_string()
    }

    pub fn tag(&mut self, Tagging { topics, source, tags }: &Tagging) -> anyhow::Result<()> {
        let is_tag = |tag: &String| {
            (1..=64).contains(&tag.trim().len()) && !tag.contains(|c: char| c == ',' || c.is_control())
        };
        ensure!(
            tags.len() <= 32 && tags.iter().all(is_tag),
            "there may be 32 tags, each of 1 to 64 bytes and without a comma"
        );
        let tags = tags.iter().map(|tag| tag.trim().to_lowercase()).collect::<Array>();
        let stated = Table::from_iter((!tags.is_empty()).then_some(("tags", value(tags))));
        self.replace("theme", topics, source.as_deref(), None, stated)
    }

    pub(super) fn replace(
        &mut self,
        list: &str,
        topics: &[String],
        source: Option<&str>,
        path: Option<&str>,
        stated: Table,
    ) -> anyhow::Result<()> {
        ensure!(!topics.is_empty(), "`topics` is empty");
        topics.iter().try_for_each(|topic| topic::check_name(topic)).map_err(anyhow::Error::msg)?;
        let (topics, path) =
            (topics.iter().map(|topic| literal(topic)).collect::<Vec<_>>(), path.map(literal));
        let list = self.matching_list(list)?;
        let mut kept = Vec::new();
        for mut entry in std::mem::take(list) {
            let mut own = texts(&entry, "topic");
            let (count, is_same) = (
                own.len(),
                text(&entry, "source") == source
                    && text(&entry, "path") == path.as_deref()
                    && !entry.contains_key("with"),
            );
            own.retain(|topic| !is_same || !topics.contains(topic));
            if own.len() < count && !own.is_empty() {
                entry["topic"] = listed(&own);
            }
            kept.extend((count == 0 || !own.is_empty()).then_some(entry));
        }
        // The first matching rule wins.
        if !stated.is_empty() {
            let whose = [("source", source), ("path", path.as_deref())]
                .into_iter()
                .filter_map(|(key, text)| Some((key, value(text?))));
            let stated = stated.iter().map(|(key, item)| (key, item.clone()));
            list.push([("topic", listed(&topics))].into_iter().chain(whose).chain(stated).collect());
        }
        list.extend(kept);
        Ok(())
    }

    pub(super) fn matching_list(&mut self, list: &str) -> anyhow::Result<&mut ArrayOfTables> {
        let matching = self.0.entry("matching").or_insert_with(|| Table::new().into());
        let matching =
            matching.as_table_mut().context("`matching` in the overrides file is not a [table]")?;
        matching.set_implicit(true);
        tables(matching, list)
    }

    /// What the console has been told of a device with these topics: its corrections, and its tags.
    pub fn about(&self, topics: &[&str], sources: &[&str]) -> (Vec<Value>, Vec<String>) {
        let entries = |list: &str| {
            let all = self.0.get("matching").and_then(|matching| matching.get(list)?.as_array_of_tables());
            let own = all
                .into_iter()
                .flatten()
                .filter(|entry| text(entry, "source").is_none_or(|own| sources.contains(&own)));
            own.flat_map(|entry| {
                let listed = texts(entry, "topic");
                topics
                    .iter()
                    .filter(move |topic| listed.contains(&literal(topic)))
                    .map(move |topic| (*topic, entry))
            })
            .collect::<Vec<_>>()
        };
        let corrections = entries("field")
            .into_iter()
            .filter(|(_, entry)| text(entry, "path").is_some())
            .filter_map(|(topic, entry)| {
                let stated = serde_json::json!(toml::from_str::<toml::Value>(&entry.to_string()).ok()?);
                let Value::Object(mut stated) = stated else { return None };
                stated.remove("topic");
                stated.insert("topics".into(), json!([topic]));
                Some(stated.into())
            });
        let mut tags: Vec<_> =
            entries("theme").into_iter().flat_map(|(_, entry)| texts(entry, "tags")).collect();
        tiny_sort::stable::sort(&mut tags);
        tags.dedup();
        (corrections.collect(), tags)
    }

    /// Replaces the rule called `name`, or else appends `rule`. `None` only removes the old one.
    pub fn set_rule(&mut self, name: &str, mut rule: Option<&Rule>) -> anyhow::Result<()> {
        if rule.is_some_and(Rule::has_later_keys) {
            self.0["version"] = value(VERSION);
        }
        let list = tables(&mut self.0, "rule")?;
        for entry in std::mem::take(list) {
            if text(&entry, "name") != Some(name) {
                list.push(entry);
            } else if let Some(rule) = rule.take() {
                list.push(as_table(rule)?);
                if let Some(new) = list.iter_mut().last() {
                    *new.decor_mut() = entry.decor().clone();
                }
            }
        }
        list.extend(rule.map(as_table).transpose()?);
        Ok(())
    }
}

/// A list of tables, which will be written in its own order.
fn tables<'a>(parent: &'a mut Table, key: &str) -> anyhow::Result<&'a mut ArrayOfTables> {
    let item = parent.entry(key).or_insert_with(|| ArrayOfTables::new().into());
    *item = std::mem::take(item).into_array_of_tables().map_or_else(|other| other, Item::ArrayOfTables);
    let list = item
        .as_array_of_tables_mut()
        .with_context(|| format!("`{key}` in the overrides file is not a list of tables"))?;
    list.iter_mut().for_each(forget_position);
    Ok(list)
}

fn forget_position(table: &mut Table) {
    table.set_position(None);
    for (_, item) in table.iter_mut() {
        match item {
            Item::Table(inner) => forget_position(inner),
            Item::ArrayOfTables(list) => list.iter_mut().for_each(forget_position),
            _ => {}
        }
    }
}

pub(super) fn as_table(content: &impl Serialize) -> anyhow::Result<Table> {
    let text = toml::to_string(content).context("TOML has no `null`")?;
    let mut table = text.parse::<DocumentMut>()?.into_table();
    forget_position(&mut table);
    table.set_implicit(false);
    Ok(table)
}

/// The narrowest pattern that matches a name. Patterns cannot escape a `*`.
pub fn literal(name: &str) -> String {
    name.replace('*', "?")
}

pub(super) fn text<'a>(entry: &'a Table, key: &str) -> Option<&'a str> {
    entry.get(key)?.as_str()
}

pub(super) fn texts(entry: &Table, key: &str) -> Vec<String> {
    let many = entry.get(key).and_then(Item::as_array).into_iter().flatten().filter_map(|one| one.as_str());
    many.chain(text(entry, key)).map(String::from).collect()
}

pub(super) fn listed(topics: &[String]) -> Item {
    let mut list: Array = topics.iter().collect();
    if let [only] = topics {
        return value(only);
    } else if topics.len() > TOPICS_A_LINE {
        list.iter_mut().for_each(|topic| topic.decor_mut().set_prefix("\n    "));
        list.set_trailing("\n");
        list.set_trailing_comma(true);
    }
    value(list)
}
