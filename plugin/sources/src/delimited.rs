//! CSV and TSV, with any separator.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use csv::{ReaderBuilder, StringRecord};
use tildemq_plugin::Source;

use crate::{Tally, ede, sheet};

/// On a tie the earlier wins, since commas are the likeliest to stand inside a cell.
const SEPARATORS: [u8; 5] = *b"\t;|,:";
const SAMPLED_ROWS: usize = 200;

pub fn read(text: &str, name: &str, mut source: Source) -> anyhow::Result<Source> {
    let separator = match text.trim_start_matches('"').as_bytes() {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', stated, ..] if stated.is_ascii() => *stated,
        _ => {
            SEPARATORS.into_iter().rev().max_by_key(|&separator| regularity(text, separator)).unwrap_or(b',')
        }
    };
    let text = tighten(text, separator)?;
    let (mut rows, mut lines, mut tally) = (Vec::<Vec<String>>::new(), Vec::new(), Tally::default());
    for record in records(&text, separator) {
        let record = record?;
        tally.add(record.len())?;
        let is_comment = record.len() == 1 && record[0].starts_with('#') && !ede::is_companion(&record[0])
            || record[0].eq_ignore_ascii_case("sep=");
        if !is_comment {
            let start = record.position().map_or(0, |position| position.byte() as usize);
            rows.push(record.iter().map(String::from).collect());
            lines.push((
                start,
                record.len(),
                rows.last().and_then(|row| row.iter().rposition(|cell| !cell.trim().is_empty())),
            ));
        }
    }
    if sheet::add_list(&rows, &mut source)? {
        return Ok(source);
    }
    let above = source.add_table(name, rows).context("it has no headings")?;
    let width = lines[above - 1].1;
    // Its values may stand under the wrong headings.
    if let Some(&(start, _, Some(last))) =
        lines[above..].iter().find(|(_, _, last)| last.is_some_and(|last| last >= width))
    {
        let start = text.len() - text[start..].trim_start_matches('\n').len();
        let (line, separator) = (line_at(&text, start), char::from(separator));
        bail!(
            "line {line}: it has {} cells under {width} headings; put quotes round a cell that holds {separator:?}",
            last + 1
        );
    }
    Ok(source)
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = csv::Result<StringRecord>> {
    ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
        .into_records()
}

/// The most rows that a separator splits into the same number of cells, and that number.
fn regularity(text: &str, separator: u8) -> (usize, usize) {
    let mut counts = BTreeMap::<usize, usize>::new();
    for record in records(text, separator).take(SAMPLED_ROWS).flatten().filter(|record| record.len() > 1) {
        *counts.entry(record.len()).or_default() += 1;
    }
    // Rows may leave out their last empty cells, so those of other widths count too.
    let split: usize = counts.values().sum();
    let best = counts.into_iter().map(|(width, rows)| (rows + split, width)).max().unwrap_or_default();
    // A colon is in every hardware address, so it is the last resort.
    if separator == b':' { (best.0.min(1), 0) } else { best }
}

/// Takes out the spaces before a quoted cell, which the reader would not take for one, and finds a quote that never closes.
fn tighten(text: &str, separator: u8) -> anyhow::Result<String> {
    let (mut tight, mut rest, separator) = (String::with_capacity(text.len()), text, char::from(separator));
    while !rest.is_empty() {
        let mut cell = 0;
        if let Some(inside) = rest.trim_start_matches(' ').strip_prefix('"') {
            rest = &rest[rest.len() - inside.len() - 1..];
            let mut quotes = inside.match_indices('"').map(|(at, _)| at);
            let end = std::iter::from_fn(|| {
                quotes.next().map(|at| (at, inside[at + 1..].starts_with('"') && quotes.next().is_some()))
            })
            .find(|(_, is_doubled)| !is_doubled)
            .map(|(at, _)| at);
            let ends_cell = |end: usize| {
                inside[end + 1..]
                    .trim_start_matches(' ')
                    .chars()
                    .next()
                    .is_none_or(|c| c == separator || c == '\n')
            };
            match end {
                Some(end) if ends_cell(end) || !inside[..end].contains('\n') => cell = end + 2,
                _ => bail!("line {}: a quote is never closed", line_at(text, text.len() - rest.len())),
            }
        }
        let length = rest[cell..].find([separator, '\n']).map_or(rest.len(), |at| cell + at + 1);
        tight.push_str(&rest[..length]);
        rest = &rest[length..];
    }
    Ok(tight)
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text[..offset].matches('\n').count()
}
