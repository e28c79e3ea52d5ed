//! BACnet's Engineering Data Exchange list. Makers leave out columns and add their own, so they are found by heading.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use anyhow::ensure;
use serde::Deserialize;
use tildemq_plugin::{Source, rdf};

use crate::model::{AddedColumns, Model, cell, key, whole};

/// The headings are among this many rows, below the project's name and version.
const TOP_ROWS: usize = 40;
const DEVICE: u32 = 8;
const LIMITS: [&str; 2] = ["hi_limit", "low_limit"];
/// The starts of the format's other headings. Any further column is one that somebody has added.
const UNUSED: [&str; 13] = [
    "presentvalue",
    "minpresentvalue",
    "maxpresentvalue",
    "supportscov",
    "statetext",
    "notificationclass",
    "commandvalue",
    "programobject",
    "hilimit",
    "lowlimit",
    "vendorspecific",
    "objecttag",
    "profilename",
];

#[derive(Deserialize)]
struct Tables {
    object_types: BTreeMap<String, String>,
    units: BTreeMap<String, String>,
}

static TABLES: LazyLock<Tables> = LazyLock::new(|| crate::built_in(include_str!("../data/bacnet.toml")));

/// Whether a line is the title of one of the files that come with a list.
pub fn is_companion(title: &str) -> bool {
    title.starts_with('#')
        && ["statetextreference", "encodingofbacnet"].iter().any(|start| key(title).starts_with(start))
}

/// Returns whether the rows are such a list.
pub fn read(rows: &[Vec<String>], source: &mut Source) -> anyhow::Result<bool> {
    let is_heading = |row: &Vec<String>| {
        ["objecttype", "objectinstance"].iter().all(|name| row.iter().any(|cell| key(cell) == *name))
    };
    let Some(top) = rows.iter().take(TOP_ROWS).position(is_heading) else {
        let is_companion = rows
            .iter()
            .take(TOP_ROWS)
            .flatten()
            .find(|cell| !cell.is_empty())
            .is_some_and(|title| is_companion(title));
        if is_companion {
            source.warn("it is an EDE list's table of state texts, units or object types, and is not used; name the list itself".into());
        }
        return Ok(is_companion);
    };
    let keys: Vec<_> = rows[top].iter().map(|heading| key(heading)).collect();
    let mut used = Vec::new();
    let mut column = |names: &[&str]| {
        let found = keys.iter().position(|key| names.contains(&key.as_str()));
        used.extend(found);
        found.unwrap_or(usize::MAX)
    };
    let [keyname, device, name, kind, instance, description, settable, unit] = [
        &["keyname"][..],
        &["deviceobjinstance", "deviceobjectinstance", "deviceinstance", "deviceid"],
        &["objectname"],
        &["objecttype"],
        &["objectinstance"],
        &["description"],
        &["settable", "commandable"],
        &["unitcode", "units", "unit"],
    ]
    .map(&mut column);
    let is_extra = |at: &usize| {
        !used.contains(at)
            && !keys[*at].is_empty()
            && !UNUSED.iter().any(|start| keys[*at].starts_with(start))
    };
    let extras: Vec<_> = (0..keys.len()).filter(is_extra).map(|at| (at, rows[top][at].as_str())).collect();

    let (mut model, mut points, mut unread, mut hosts) = (Model::new(source), 0, Vec::new(), BTreeSet::new());
    let mut added = AddedColumns::new(extras);
    for row in rows[top + 1..].iter().filter(|row| !is_heading(row)) {
        let Some(first) = row.iter().map(|cell| cell.trim()).find(|cell| !cell.is_empty()) else { continue };
        let (Some(kind), Some(instance)) = (object_type(cell(row, kind)), whole(cell(row, instance))) else {
            unread.extend((!first.starts_with('#')).then_some(first));
            continue;
        };
        let device = whole(cell(row, device)).map(|number| number.to_string()).unwrap_or_default();
        let (host, name) = (rdf::own(["bacnet", &format!("device {device}")]), cell(row, name));
        if hosts.insert(device.clone()) {
            model.class(host.as_str(), "Controller", "Equipment");
        }
        if kind == DEVICE {
            model.label(host.as_str(), name);
            added.add(host.as_str(), row);
            continue;
        }
        // Some makers' key names repeat from device to device.
        let own = [cell(row, keyname), name].into_iter().find(|text| !text.is_empty()).unwrap_or("object");
        let point =
            rdf::own(["bacnet", &device, &kind.to_string(), &instance.to_string(), own]).into_string();
        let words = TABLES.object_types.get(&kind.to_string()).map_or("", String::as_str);
        let (class, unit) = (point_class(words), unit_symbol(cell(row, unit)));
        model.class(&point, class, "Point");
        let (description, is_degrees) = (cell(row, description), ["°C", "°F", "K"].contains(&&*unit));
        match class {
            // What is put out is no measurement, whatever it is called.
            "Command" => {
                let function = if is_degrees { "temperature setpoint" } else { "command" };
                model
                    .meaning(&point, &[&[if description.is_empty() { name } else { description }, function]]);
            }
            // Nor is a value that can be set, if only its unit says what it is. Some makers mark all of theirs so.
            "Point" if key(cell(row, settable)).starts_with(['y', 'j', 't', '1']) => {
                model.meaning(&point, &[&[description], &[name], &["parameter"]]);
            }
            _ => model.meaning(&point, &[&[description], &[name]]),
        }
        model.unit(&point, &unit);
        model.label(&point, name);
        model.field(&point, "description", description);
        for (column, heading) in keys
            .iter()
            .enumerate()
            .filter_map(|(at, key)| Some((at, LIMITS.iter().find(|own| own.replace('_', "") == *key)?)))
        {
            model.field(&point, heading, cell(row, column));
        }
        add_addresses(&mut model, &point, &device, kind, instance);
        added.add(&point, row);
        model.relate(&point, "isHostedBy", host.as_str());
        points += 1;
    }
    ensure!(points > 0, "no row has an object type and an instance");
    if let Some(first) = unread.first() {
        model.source.warn(format!(
            "{} rows have no object type or instance, and are left out; the first is {first:?}",
            unread.len()
        ));
    }
    added.finish(model.source);
    model.finish().map(|()| true)
}

/// By its number, its name or its initials.
pub fn object_type(text: &str) -> Option<u32> {
    let wanted = key(text);
    let is_called =
        |name: &String| key(name) == wanted.trim_start_matches("object") || initials(name) == Some(&*wanted);
    whole(text).or_else(|| TABLES.object_types.iter().find(|(_, name)| is_called(name))?.0.parse().ok())
}

fn initials(name: &str) -> Option<&'static str> {
    let (kind, direction) = name.rsplit_once(' ')?;
    let row = ["analog", "binary", "multistate"].iter().position(|own| *own == key(kind))?;
    let column = ["input", "output", "value"].iter().position(|own| *own == direction)?;
    Some([["ai", "ao", "av"], ["bi", "bo", "bv"], ["msi", "mso", "msv"]][row][column])
}

/// As gateways put it in a topic: `12/analog-input/7`, `12/AI7` or `12/0_7`.
pub fn add_addresses(model: &mut Model<'_>, point: &str, device: &str, kind: u32, instance: u32) {
    let (number, name) = (kind.to_string(), TABLES.object_types.get(&kind.to_string()));
    let spellings = name
        .map(|name| name.replace(' ', "-"))
        .into_iter()
        .chain(name.and_then(|name| initials(name)).map(String::from));
    for spelling in spellings.chain([number]).filter(|_| !device.is_empty()) {
        model.field(point, "bacnet_address", &format!("{device}/{spelling}/{instance}"));
    }
}

fn point_class(object_type: &str) -> &'static str {
    match object_type.rsplit(' ').next() {
        Some("input" | "accumulator" | "converter") => "Sensor",
        Some("output") => "Command",
        _ => "Point",
    }
}

/// Some makers write the unit itself.
fn unit_symbol(text: &str) -> String {
    match whole(text) {
        Some(code) => {
            TABLES.units.get(&code.to_string()).cloned().unwrap_or_else(|| format!("BACnet unit {code}"))
        }
        None if key(text) == "nounits" => String::new(),
        None => text.trim_matches('-').into(),
    }
}
