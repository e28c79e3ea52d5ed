//! Reports and tables of the present as columns, for a terminal or a spreadsheet.

use std::io::{self, Write};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// The columns that come before the values, where any row has them.
const NAMING: [&str; 8] = ["from", "time", "group", "device", "name", "room", "floor", "point"];

/// A value as plain text. A device's control characters are shown, never sent to the terminal.
pub fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}

/// A spreadsheet would run a text that starts as a formula does, also after a semicolon that it takes for a separator.
pub fn inert(value: &Value) -> String {
    let Value::String(_) = value else {
        return if value.is_null() { String::new() } else { value.to_string() };
    };
    let defuse = |part: &str| {
        let is_formula = part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@'])
            && part.parse::<f64>().is_err();
        if is_formula { format!("'{part}") } else { part.into() }
    };
    cell(value).split(';').map(defuse).collect::<Vec<_>>().join(";")
}

/// A JSON object whose keys keep the order of the query's terms.
#[derive(Clone, Default)]
pub struct Ordered(pub Vec<(String, Value)>);

impl<'de> Deserialize<'de> for Ordered {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Ordered, D::Error> {
        deserializer.deserialize_map(Ordered::default())
    }
}

impl<'de> Visitor<'de> for Ordered {
    type Value = Ordered;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Ordered, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

#[derive(Deserialize)]
pub struct Table {
    pub time: Value,
    from: Value,
    #[serde(default)]
    partial: bool,
    pub rows: Vec<Row>,
    #[serde(default)]
    pub omitted: usize,
    #[serde(default)]
    pub warnings: Vec<Value>,
}

impl Table {
    /// That of its period, in microseconds since 1970.
    pub fn start(&self) -> Option<i64> {
        Some(self.from.as_str()?.parse::<Timestamp>().ok()?.as_microsecond())
    }
}

#[derive(Deserialize)]
pub struct Row {
    pub values: Ordered,
    #[serde(flatten)]
    pub rest: Value,
}

/// Each cell has its column, its value and its unit.
type Line = Vec<(usize, Value, Value)>;

#[derive(Default)]
pub struct Sheet {
    /// After those of [`NAMING`].
    terms: Vec<String>,
    /// Each with the age of its values, and whether its period was only partly seen.
    lines: Vec<(Line, Value, bool)>,
}

impl Sheet {
    /// With a zone, each line says which period it is of. A day or a month is plain only in local time.
    pub fn add(&mut self, table: &Table, zone: Option<&TimeZone>) {
        let local = |time: &Value| {
            let time: Timestamp = time.as_str()?.parse().ok()?;
            Some(time.display_with_offset(zone?.to_offset(time)).to_string())
        };
        let period = [&table.from, &table.time].map(|time| Value::from(local(time)));
        for Row { values, rest } in &table.rows {
            let has_place = |name: &str| values.0.iter().any(|(term, _)| term == name);
            // The terms after `by` have columns of their own.
            let is_said = |name: &str| name == "group" && rest[name] != "*" || has_place(name);
            let named = NAMING[2..].iter().map(|name| if is_said(name) { &Value::Null } else { &rest[name] });
            let named = period.iter().chain(named).enumerate().filter(|(_, value)| !value.is_null());
            let mut line: Line = named.map(|(column, value)| (column, value.clone(), Value::Null)).collect();
            let matches = rest["matches"].as_array().map_or(&[][..], Vec::as_slice);
            let of_term = |term: &str| Vec::from_iter(matches.iter().filter(|one| one["term"] == term));
            let (several, single): (Vec<_>, Vec<_>) =
                values.0.iter().partition(|(term, _)| of_term(term).len() > 1);
            for (term, value) in single {
                line.push((self.column(term), value.clone(), rest["units"][term].clone()));
            }
            // A term with several readings has a line for each.
            let readings: Vec<_> = several.iter().flat_map(|(term, _)| of_term(term)).collect();
            for reading in &readings {
                let column = self.column(reading["term"].as_str().unwrap_or_default());
                let is_on_one = readings.iter().all(|other| other["topic"] == reading["topic"]);
                let [topic, path] = ["topic", "path"].map(|key| reading[key].as_str().unwrap_or_default());
                let point =
                    Value::from(if is_on_one { path.into() } else { format!("{topic} {path}") }.trim_end());
                let own = [
                    (NAMING.len() - 1, point, Value::Null),
                    (column, reading["value"].clone(), reading["unit"].clone()),
                ];
                self.lines.push(([&line[..], &own].concat(), rest["age"].clone(), table.partial));
            }
            if readings.is_empty() {
                self.lines.push((line, rest["age"].clone(), table.partial));
            }
        }
    }

    fn column(&mut self, term: &str) -> usize {
        NAMING.len()
            + self.terms.iter().position(|own| own == term).unwrap_or_else(|| {
                self.terms.push(term.into());
                self.terms.len() - 1
            })
    }

    /// Those that any line has, each with its heading and whether it has a unit.
    fn columns(&self) -> Vec<(usize, &str, bool)> {
        let mut used = vec![None; NAMING.len() + self.terms.len()];
        for (column, _, unit) in self.lines.iter().flat_map(|(line, ..)| line) {
            *used[*column].get_or_insert(false) |= !unit.is_null();
        }
        let headings = NAMING.into_iter().chain(self.terms.iter().map(String::as_str)).enumerate();
        headings.filter_map(|(column, heading)| Some((column, heading, used[column]?))).collect()
    }

    pub fn write_csv(&self, out: impl Write) -> csv::Result<()> {
        let (mut writer, columns) = (csv::Writer::from_writer(out), self.columns());
        let has_periods = columns.first().is_some_and(|(column, ..)| *column == 0);
        let with_units = |(_, heading, has_unit): &(usize, &str, bool)| {
            [Some(heading.to_string()), has_unit.then(|| format!("{heading} unit"))]
        };
        let headings = columns.iter().flat_map(with_units).flatten().map(|heading| inert(&heading.into()));
        writer.write_record(headings.chain(["age".into()]).chain(has_periods.then(|| "partial".into())))?;
        for (line, age, is_partial) in &self.lines {
            let cells = columns.iter().flat_map(|(column, _, has_unit)| {
                let found = line.iter().find(|(own, ..)| own == column);
                let [value, unit] =
                    found.map_or([&Value::Null; 2], |(_, value, unit)| [value, unit]).map(inert);
                [Some(value), has_unit.then_some(unit)]
            });
            writer.write_record(
                cells.flatten().chain([inert(age)]).chain(has_periods.then(|| is_partial.to_string())),
            )?;
        }
        Ok(writer.flush()?)
    }

    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        aligned(&self.cells()).iter().try_for_each(|line| writeln!(out, "{line}"))
    }

    /// The headings, and then each line as it is shown. With no lines there are no headings.
    pub fn cells(&self) -> Vec<Vec<String>> {
        let columns = self.columns();
        let headings = columns.iter().map(|(_, heading, _)| cell(&heading.to_uppercase().into()));
        let mut all = vec![Vec::from_iter(headings.chain(["AGE".into()]))];
        for (line, age, is_partial) in &self.lines {
            let shown = |(column, ..): &(usize, &str, bool)| match line.iter().find(|(own, ..)| own == column)
            {
                Some((_, value, Value::String(unit))) if !value.is_null() => {
                    format!("{} {unit}", rounded(value))
                }
                found => found.map_or("-".into(), |(_, value, _)| rounded(value)),
            };
            let age =
                spelt_age(age.as_u64().unwrap_or_default()) + if *is_partial { " (partial)" } else { "" };
            all.push(columns.iter().map(shown).chain([age]).collect());
        }
        if self.lines.is_empty() { Vec::new() } else { all }
    }
}

/// Rows of cells as lines of text, in columns.
pub fn aligned(rows: &[Vec<String>]) -> Vec<String> {
    let width =
        |column: usize| rows.iter().filter_map(|cells| Some(cells.get(column)?.chars().count())).max();
    let widths: Vec<_> = (0..).map_while(width).collect();
    let line = |cells: &Vec<String>| {
        let padded = cells.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}"));
        padded.collect::<Vec<_>>().join("  ").trim_end().into()
    };
    rows.iter().map(line).collect()
}

/// To three decimals, for the eye. JSON and CSV have every digit.
pub fn rounded(value: &Value) -> String {
    match value.as_f64().filter(|number| value.is_f64() && (0.1..1e12).contains(&number.abs())) {
        Some(number) => ((number * 1000.0).round() / 1000.0).to_string(),
        None => cell(value),
    }
}

fn spelt_age(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds} s"),
        120..7_200 => format!("{} min", seconds / 60),
        7_200..172_800 => format!("{} h", seconds / 3_600),
        _ => format!("{} d", seconds / 86_400),
    }
}
