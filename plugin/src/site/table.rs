//! A table as people lay it out: where its headings are, and what its rows stand for.

use foldhash::HashSet;

use super::outline::fill_down;
use super::vocabulary::{Name, VOCABULARY, Vocabulary};

/// The headings are among this many rows that hold something.
const TOP_ROWS: usize = 30;
const MAX_CELL_BYTES: usize = 1024;

pub struct Table {
    pub headings: Vec<Name>,
    pub rows: Vec<Box<[Box<str>]>>,
    /// The column that names each row.
    pub key: usize,
    pub kind: Name,
    pub has_devices: bool,
    /// The columns whose blanks were taken to mean "as above", each with their number.
    pub filled: Vec<(usize, usize)>,
}

/// What an empty cell means.
#[derive(PartialEq)]
pub enum Blanks {
    Empty,
    /// In a sheet that a person has laid out.
    MayBeAsAbove,
}

impl Table {
    /// Of the wide rows at the top, the first with the most of the usual headings.
    pub fn find_heading(rows: &[Vec<String>]) -> Option<usize> {
        let filled = |row: &[String]| row.iter().filter(|cell| !tidy(cell).is_empty()).count();
        let top: Vec<_> = rows.iter().enumerate().filter(|(_, row)| filled(row) > 0).take(TOP_ROWS).collect();
        let widest = top.iter().map(|(_, row)| filled(row)).max()?;
        let usual = |row: &[String]| row.iter().filter(|cell| is_usual(&Name::new(&tidy(cell)))).count();
        let is_wide = |row: &[String]| {
            filled(row) >= widest.min(2) && (3 * filled(row) >= 2 * widest || usual(row) > 1)
        };
        let wide = top.into_iter().filter(|(_, row)| is_wide(row));
        wide.min_by_key(|(_, row)| std::cmp::Reverse(usual(row))).map(|(position, _)| position)
    }

    /// The first row is the headings. Columns without one are left out, and so are the headings where they come again.
    pub fn new(name: &str, mut rows: impl Iterator<Item = Vec<String>>, blanks: Blanks) -> Option<Table> {
        let first: Vec<_> = rows.next()?.iter().map(|cell| tidy(cell)).collect();
        let columns: Vec<_> = (0..first.len()).filter(|&column| !first[column].is_empty()).collect();
        let cells = |row: &[String]| -> Box<[Box<str>]> {
            columns
                .iter()
                .map(|&column| row.get(column).map(|cell| tidy(cell)).unwrap_or_default().into())
                .collect()
        };
        let written = cells(&first);
        // A dash says that there is nothing, so it is never taken for the cell above.
        let (mut kept, mut dashes) = (Vec::new(), HashSet::default());
        for row in rows {
            let tidied = cells(&row);
            if tidied != written && tidied.iter().any(|cell| !cell.is_empty()) {
                let is_dash = |at: &usize| {
                    tidied[*at].is_empty()
                        && row.get(columns[*at]).is_some_and(|cell| !cell.trim().is_empty())
                };
                dashes.extend((0..columns.len()).filter(is_dash).map(|at| (kept.len(), at)));
                kept.push(tidied);
            }
        }
        let (headings, kind) = (written.iter().map(|cell| Name::new(cell)).collect(), Name::of_rows(name));
        let mut table = Table { headings, rows: kept, key: 0, kind, has_devices: false, filled: Vec::new() };
        table.key = table.find_key()?;
        if blanks == Blanks::MayBeAsAbove {
            table.filled = fill_down(&table.headings, table.key, &mut table.rows, &dashes);
        }
        let (Vocabulary { identifiers, labels, topics, clients, aside, .. }, key) =
            (&*VOCABULARY, &table.headings[table.key]);
        if topics.has(key) || clients.has(key) {
            table.kind = Name::new("device");
        } else if !identifiers.has_key(&key.key) && !labels.has_key(&key.key) {
            table.kind = key.clone();
        }
        table.has_devices = table.kind.place.is_none() && !aside.has(&table.kind);
        Some(table)
    }

    fn find_key(&self) -> Option<usize> {
        let Vocabulary { devices, identifiers, labels, counters, topics, clients, aside, .. } = &*VOCABULARY;
        let with = |is_wanted: &dyn Fn(&Name) -> bool| {
            (0..self.headings.len())
                .find(|&column| is_wanted(&self.headings[column]) && self.tells_rows_apart(column))
        };
        let is_generic = |name: &Name| identifiers.has_key(&name.key) || labels.has_key(&name.key);
        let smallest_place = || {
            let sized = self
                .headings
                .iter()
                .enumerate()
                .filter_map(|(column, name)| Some((name.place?.size, column)));
            sized.min_by_key(|&(size, column)| (size == 0, size, column)).map(|(_, column)| column)
        };
        let by_own_name = || {
            with(&|name| identifiers.has_key(&name.key) || name.means(&self.kind))
                .or_else(|| with(&is_generic))
        };
        let is_of_others = self.kind.place.is_some() || aside.has(&self.kind);
        let names_devices =
            |name: &Name| [devices, topics, clients, &VOCABULARY.addresses].iter().any(|list| list.has(name));
        let of_devices = || with(&|name| devices.has(name)).or_else(|| with(&names_devices));
        let leftmost = || {
            let found = with(&|name| !counters.has_key(&name.key))?;
            if self.headings[found].place.is_some() { smallest_place() } else { Some(found) }
        };
        // In `rooms.csv`, a column of devices beside one of rooms still makes each row a device, unless the rooms come first.
        let first =
            (is_of_others && !self.headings.first().is_some_and(names_devices)).then(by_own_name).flatten();
        let generic = || with(&is_generic).filter(|_| devices.has(&self.kind));
        let of_kind =
            || with(&|name| name.means(&self.kind)).filter(|_| !is_of_others || of_devices() != Some(0));
        let chosen = first.or_else(of_kind).or_else(of_devices).or_else(generic);
        chosen.or_else(leftmost).or_else(smallest_place).or((!self.headings.is_empty()).then_some(0))
    }

    /// Real lists have a few repeats and gaps.
    pub fn tells_rows_apart(&self, column: usize) -> bool {
        let filled: Vec<&str> =
            self.rows.iter().map(|row| &*row[column]).filter(|cell| !cell.is_empty()).collect();
        let distinct = filled.iter().collect::<HashSet<_>>().len();
        3 * distinct >= 2 * filled.len() && 3 * filled.len() >= self.rows.len()
    }
}

pub fn is_usual(name: &Name) -> bool {
    let Vocabulary { topics, clients, tags, aside, .. } = &*VOCABULARY;
    name.identifies()
        || name.place.is_some()
        || [topics, clients, tags, aside].iter().any(|list| list.has(name))
}

/// Without stray spaces and invisible marks. A dash or `n/a` is how people write that there is nothing.
fn tidy(cell: &str) -> String {
    let cell = &cell[..cell.floor_char_boundary(MAX_CELL_BYTES)];
    let parts =
        cell.split(|c: char| c.is_whitespace() || c.is_control() || matches!(c, '\u{200b}' | '\u{feff}'));
    let text = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ");
    // This is how a spreadsheet is told to keep leading zeros.
    let text = text.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"')).unwrap_or(&text);
    let is_nothing = ["-", "–", "?", "n/a", "#n/a", "#ref!", "null", "tbd"]
        .iter()
        .any(|one| text.eq_ignore_ascii_case(one));
    if is_nothing { String::new() } else { text.into() }
}
