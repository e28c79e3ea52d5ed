//! JSON as tables: each list or map of objects is one, and an object inside another gets a cell that names it.

use std::collections::BTreeMap;

use anyhow::{anyhow, ensure};
use serde_json::{Map, Value};
use tildemq_plugin::Source;

use crate::{Tally, haystack, rdf};

type Row = Vec<(String, String)>;

#[derive(Default)]
struct Tables {
    by_name: BTreeMap<String, Vec<Row>>,
    tally: Tally,
}

pub fn read(text: &str, name: &str, base: &str, mut source: Source) -> anyhow::Result<Source> {
    let values = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<Vec<Value>, _>>();
    let mut values = values.map_err(|error| {
        anyhow!("line {}: {}", error.line(), error.to_string().split(" at line").next().unwrap_or_default())
    })?;
    // Several values are JSON lines.
    let root = if values.len() == 1 { values.remove(0) } else { Value::Array(values) };
    if ["@context", "@graph", "@id"].iter().any(|key| root.get(key).or(root[0].get(key)).is_some()) {
        drop(root);
        return rdf::read_json_ld(text, base, source);
    } else if let Some(records) = haystack::json_records(&root) {
        return haystack::read_json(records, source);
    }
    let mut tables = Tables::default();
    match &root {
        Value::Object(members) if members.iter().any(|(key, value)| is_collection(key, value)) => {
            let own: Row =
                members.iter().filter_map(|(key, value)| Some((key.clone(), scalar(value)?))).collect();
            for (key, value) in members.iter().filter(|(key, value)| is_collection(key, value)) {
                tables.add(key, value, &own)?;
            }
        }
        _ => tables.add(name, &root, &Row::new())?,
    }
    ensure!(!tables.by_name.is_empty(), "it has no list or map of objects");
    for (name, rows) in std::mem::take(&mut tables.by_name) {
        source.add_records(&name, tables.grid(rows)?);
    }
    Ok(source)
}

/// A plural key over objects, or over the names of devices or rooms.
fn is_collection(key: &str, value: &Value) -> bool {
    let holds_names =
        ["devices", "sensors", "points", "rooms", "topics"].contains(&key.to_lowercase().as_str());
    match value {
        Value::Array(items) => items.first().is_some_and(|item| item.is_object() || holds_names),
        Value::Object(members) => {
            key.ends_with('s') && !members.is_empty() && members.values().all(Value::is_object)
        }
        _ => false,
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

impl Tables {
    /// `above` has a cell for each object that these are inside of.
    fn add(&mut self, name: &str, collection: &Value, above: &Row) -> anyhow::Result<()> {
        let kind = name.strip_suffix('s').unwrap_or(name);
        let listed = collection.as_array().into_iter().flatten().map(|item| (scalar(item), item));
        let mapped = collection.as_object().into_iter().flatten().filter(|(_, item)| item.is_object());
        for (key, item) in listed.chain(mapped.map(|(key, item)| (Some(key.clone()), item))) {
            let heading = |key: &str| if key.contains('/') { "topic" } else { "id" }.to_string();
            let mut row: Row = key.map(|key| (heading(&key), key)).into_iter().collect();
            item.as_object().into_iter().for_each(|members| flatten(members, &mut row));
            let called = |wanted: &&str| row.iter().find(|(key, _)| key.eq_ignore_ascii_case(wanted));
            let own = [kind, "id", "name", "number", "level"]
                .iter()
                .find_map(called)
                .map(|(_, text)| (kind.into(), text.clone()));
            let path: Row = own.into_iter().chain(above.iter().cloned()).collect();
            for (key, value) in
                item.as_object().into_iter().flatten().filter(|(key, value)| is_collection(key, value))
            {
                self.add(key, value, &path)?;
            }
            row.extend(above.iter().cloned());
            self.tally.add(row.iter().map(|(_, text)| 1 + text.len() / 64).sum())?;
            self.by_name.entry(name.into()).or_default().push(row);
        }
        Ok(())
    }

    /// The headings, and then the rows. Of a row's cells under one heading, the first counts.
    fn grid(&mut self, rows: Vec<Row>) -> anyhow::Result<Vec<Vec<String>>> {
        let mut columns = BTreeMap::new();
        for (key, _) in rows.iter().flatten() {
            let next = columns.len();
            columns.entry(key.clone()).or_insert(next);
        }
        self.tally = Tally::default();
        self.tally.add(rows.len().saturating_mul(columns.len()))?;
        let mut grid = vec![vec![String::new(); columns.len()]; 1 + rows.len()];
        for (cells, row) in grid[1..].iter_mut().zip(rows) {
            row.into_iter().rev().for_each(|(key, text)| cells[columns[&key]] = text);
        }
        columns.into_iter().for_each(|(key, column)| grid[0][column] = key);
        Ok(grid)
    }
}

/// `{"location": {"room": "Lab"}}` gives `room`, and `{"owner": {"name": "Facilities"}}` gives `owner`.
fn flatten(members: &Map<String, Value>, row: &mut Row) {
    row.extend(members.iter().filter_map(|(key, value)| Some((key.clone(), scalar(value)?))));
    for (key, value) in members.iter().filter(|(key, value)| !is_collection(key, value)) {
        match value {
            Value::Array(items) => {
                row.push((key.clone(), items.iter().filter_map(scalar).collect::<Vec<_>>().join(", ")))
            }
            Value::Object(inner) => {
                let mut cells = Row::new();
                flatten(inner, &mut cells);
                cells.sort_by_key(|(name, _)| name != "name");
                let is_own = |name: &str| ["name", "id"].contains(&name);
                row.extend(
                    cells
                        .into_iter()
                        .map(|(name, text)| (if is_own(&name) { key.clone() } else { name }, text)),
                );
            }
            _ => {}
        }
    }
}
