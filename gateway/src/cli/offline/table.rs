//! Text for a terminal.

use std::io::{self, Write};

use serde_json::Value;

pub use crate::tables::cell;
use crate::tables::rounded;

/// A reading's value with its unit, and a mark where the unit is a guess.
pub fn amount(reading: &Value) -> String {
    match (&reading["unit"], reading["suspect"] == true) {
        (_, true) => format!("{} (suspect)", cell(&reading["raw"])),
        (Value::Null, _) => rounded(&reading["value"]),
        (unit, _) => format!(
            "{} {}{}",
            rounded(&reading["value"]),
            cell(unit),
            if reading["unit_from"] == "assumed" { " (assumed)" } else { "" }
        ),
    }
}

/// Writes cells padded to `widths`. The last is not padded, and a longer one pushes the rest along.
pub fn write_row(out: &mut impl Write, widths: &[usize], cells: &[String]) -> io::Result<()> {
    let padded = cells.iter().zip(widths.iter().chain([&0])).map(|(cell, width)| format!("{cell:width$}"));
    writeln!(out, "{}", padded.collect::<Vec<_>>().join("  ").trim_end())
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Writes rows with each column as wide as it needs.
pub fn write_table(out: &mut impl Write, rows: &[Vec<String>]) -> io::Result<()> {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    rows.iter().try_for_each(|row| write_row(out, &widths, row))
}
