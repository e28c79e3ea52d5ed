//! Project Haystack's encodings: JSON of versions 3 and 4, Zinc, Trio and CSV.

mod records;

use anyhow::anyhow;
use haystack_core::codecs::json::{v3, v4};
use haystack_core::codecs::{CodecError, trio, zinc};
use haystack_core::data::HDict;
use haystack_core::kinds::{HRef, Kind};
use serde_json::Value;
use tildemq_plugin::Source;

use crate::model::cell;

/// The marker tags that say what a record is.
const ENTITY_TAGS: [&str; 4] = ["point", "equip", "site", "space"];

/// The crate's positions are within a line or a value, and say nothing to a reader.
fn explain(error: CodecError) -> String {
    match error {
        CodecError::Parse { message, .. } => message,
        other => other.to_string(),
    }
}

pub fn read_zinc(text: &str, mut source: Source) -> anyhow::Result<Source> {
    // Editors leave blank lines and trailing spaces.
    let (numbers, lines): (Vec<_>, Vec<_>) =
        (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty()).unzip();
    let decode = |count: usize| zinc::decode_grid(&(lines[..count].join("\n") + "\n"));
    let grid = decode(lines.len()).map_err(|error| {
        // It is the first line with which the start of the file fails. The version and the columns are read together.
        let counts = Vec::from_iter(1..=lines.len());
        let good = counts.partition_point(|count| *count == 1 || decode(*count).is_ok());
        anyhow!("line {}: {}", numbers.get(good).unwrap_or(&1), explain(error))
    })?;
    records::add(&grid.rows, &mut source).map(|()| source)
}

/// Trio has a tag on each line, and a record's `id` is a reference.
pub fn is_trio(text: &str) -> bool {
    let mut lines = text.lines().take(200).map(str::trim);
    lines.any(|line| line.strip_prefix("id:").is_some_and(|id| id.trim_start().starts_with('@')))
}

pub fn read_trio(text: &str, mut source: Source) -> anyhow::Result<Source> {
    let grid = trio::decode_grid(text).map_err(|error| anyhow!(explain(error)))?;
    records::add(&grid.rows, &mut source).map(|()| source)
}

/// The records of a grid, or of a bare list of them. `None` for any other JSON.
pub fn json_records(root: &Value) -> Option<&Vec<Value>> {
    let rows = root.get("rows").unwrap_or(root).as_array()?;
    let is_marker = |value: &Value| {
        *value == "m:" || *value == "M" || kind_of(value).is_some_and(|kind| kind == "marker")
    };
    let has_marker = rows.iter().any(|row| ENTITY_TAGS.iter().any(|tag| is_marker(&row[tag])));
    let is_grid = root["meta"].get("ver").is_some() && root.get("cols").is_some()
        || kind_of(root).is_some_and(|kind| kind == "grid");
    (has_marker || is_grid).then_some(rows)
}

fn kind_of(value: &Value) -> Option<String> {
    Some(value.get("_kind")?.as_str()?.to_lowercase())
}

pub fn read_json(rows: &[Value], mut source: Source) -> anyhow::Result<Source> {
    let values = || rows.iter().filter_map(Value::as_object).flat_map(|row| row.values());
    let is_hayson = values().any(|value| value.get("_kind").is_some());
    // Some programs put Zinc's scalars into JSON's strings.
    let is_zinc = !is_hayson && !values().any(|value| *value == "m:") && values().any(|value| *value == "M");
    let decode = |value: &Value| match (value, kind_of(value)) {
        (_, Some(kind)) if ["marker", "ref", "number", "uri", "symbol"].contains(&&*kind) => {
            let mut value = value.clone();
            value["_kind"] = kind.into();
            v4::decode_kind(&value)
        }
        (Value::Object(_), Some(_)) => {
            Ok(value["val"].as_str().map_or(Kind::Null, |text| Kind::Str(text.into())))
        }
        (Value::String(text), _) if is_zinc => Ok(scalar(text)),
        // A time of any spelling is only text here.
        (Value::String(text), _) if !is_hayson && text.starts_with("t:") => Ok(Kind::Str(text[2..].into())),
        _ if is_hayson => v4::decode_kind(value),
        _ => v3::decode_kind(value),
    };
    let mut records = Vec::new();
    for (number, row) in (1..).zip(rows) {
        let mut record = HDict::new();
        for (tag, value) in row.as_object().into_iter().flatten() {
            let kind = decode(value).map_err(|error| anyhow!("row {number}, `{tag}`: {}", explain(error)))?;
            record.set(tag, kind);
        }
        records.push(record);
    }
    records::add(&records, &mut source).map(|()| source)
}

/// A Zinc scalar, or else the text itself.
fn scalar(text: &str) -> Kind {
    let mut parser = zinc::ZincParser::new(text);
    parser
        .parse_scalar()
        .ok()
        .filter(|_| parser.at_end())
        .unwrap_or_else(|| Kind::Str(text.replace("\\$", "$")))
}

/// Haystack's CSV. Returns whether the rows are that.
pub fn read_rows(rows: &[Vec<String>], source: &mut Source) -> anyhow::Result<bool> {
    let column =
        |row: &[String], tag: &str| row.iter().position(|cell| cell.trim().eq_ignore_ascii_case(tag));
    let is_heading = |row: &Vec<String>| {
        column(row, "id").is_some() && ENTITY_TAGS.iter().any(|tag| column(row, tag).is_some())
    };
    let Some(top) = rows.iter().take(40).position(is_heading) else { return Ok(false) };
    let id = column(&rows[top], "id").unwrap_or_default();
    if !rows[top + 1..].iter().any(|row| cell(row, id).starts_with('@')) {
        return Ok(false);
    }
    let record = |row: &Vec<String>| {
        let mut record = HDict::new();
        for (at, tag) in rows[top].iter().enumerate().filter(|(at, _)| !cell(row, *at).is_empty()) {
            let kind = match (cell(row, at), cell(row, at).strip_prefix('@')) {
                // Windows-1252 has no tick.
                ("✓" | "M" | "?", _) => Kind::Marker,
                (_, Some(reference)) => {
                    let (id, name) = reference
                        .split_once(' ')
                        .map_or((reference, None), |(id, name)| (id, Some(name.into())));
                    Kind::Ref(HRef { val: id.into(), dis: name })
                }
                (text, _) => Kind::Str(text.into()),
            };
            record.set(tag.trim(), kind);
        }
        record
    };
    let records: Vec<_> = rows[top + 1..]
        .iter()
        .filter(|row| !is_heading(row))
        .map(record)
        .filter(|one| !one.is_empty())
        .collect();
    records::add(&records, source).map(|()| true)
}
