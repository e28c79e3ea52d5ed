//! Corrections of a field, on some topics or for a whole model.

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use toml_edit::{Table, value};

use super::draft::{Draft, as_table, listed, literal, text, texts};

const CHANGES: [&str; 7] = ["quantity", "role", "unit", "scale", "offset", "invert", "ignore"];
const SCOPES: [&str; 5] = ["topic", "source", "path", "with", "except"];

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Correction {
    #[serde(default, skip_serializing)]
    pub topics: Vec<String>,
    #[serde(skip_serializing)]
    source: Option<String>,
    /// In place of `topics`.
    #[serde(skip_serializing)]
    model: Option<Model>,
    #[serde(skip_serializing)]
    pub path: String,
    quantity: Option<String>,
    role: Option<String>,
    unit: Option<String>,
    scale: Option<f64>,
    offset: Option<f64>,
    invert: Option<bool>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    ignore: bool,
}

/// The devices on a pattern of topics whose messages have some keys.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    pub topic: String,
    #[serde(default)]
    pub with: Vec<String>,
    /// Topics, and sources on shared topics.
    #[serde(default)]
    pub except: Vec<String>,
}

impl Draft {
    /// Replaces the field's earlier correction. An empty correction only removes it.
    pub fn correct(&mut self, correction: &Correction) -> anyhow::Result<()> {
        let (Correction { topics, source, model, path, .. }, stated) = (correction, as_table(correction)?);
        if correction.role.is_some() || model.as_ref().is_some_and(|model| !model.except.is_empty()) {
            self.newer_list("field")?;
        }
        let Some(Model { topic, with, except }) = model else {
            return self.replace("field", topics, source.as_deref(), Some(path), stated);
        };
        ensure!(topics.is_empty() && source.is_none(), "`model` takes the place of `topics` and `source`");
        let list = self.matching_list("field")?;
        let path = literal(path);
        list.retain(|entry| {
            (text(entry, "topic"), text(entry, "path"), text(entry, "source"))
                != (Some(topic), Some(&path), None)
                || texts(entry, "with") != *with
        });
        // It goes last, so that what is said of single devices wins over it.
        if !stated.is_empty() {
            let lists = [("with", with), ("except", except)].into_iter().filter(|(_, list)| !list.is_empty());
            let scope = [("topic", value(topic)), ("path", value(path))].into_iter();
            let stated = stated.iter().map(|(key, item)| (key, item.clone()));
            list.push(scope.chain(lists.map(|(key, list)| (key, listed(list)))).chain(stated).collect());
        }
        Ok(())
    }

    /// As [`Self::correct`] takes them. Entries that say more than it can are left out.
    pub fn corrections(&self) -> Vec<Value> {
        let all = self.0.get("matching").and_then(|matching| matching.get("field")?.as_array_of_tables());
        all.into_iter().flatten().filter_map(correction).collect()
    }
}

fn correction(entry: &Table) -> Option<Value> {
    let mut stated: Map<String, Value> = toml::from_str(&entry.to_string()).ok()?;
    if !stated.keys().all(|key| CHANGES.contains(&&**key) || SCOPES.contains(&&**key)) {
        return None;
    }
    stated.retain(|key, _| CHANGES.contains(&&**key));
    let ([topics, with, except], source) =
        (["topic", "with", "except"].map(|key| texts(entry, key)), text(entry, "source"));
    let is_model =
        with.len() + except.len() > 0 || topics.iter().any(|topic| topic.contains(['+', '#', '*']));
    let mut correction = Value::from(stated);
    correction["path"] = text(entry, "path").filter(|path| !path.contains('*'))?.into();
    if is_model {
        let topic = text(entry, "topic").filter(|_| source.is_none())?.into();
        correction["model"] = json!(Model { topic, with, except });
    } else {
        (correction["topics"], correction["source"]) =
            (Some(topics).filter(|all| !all.is_empty())?.into(), source.into());
    }
    Some(correction)
}
