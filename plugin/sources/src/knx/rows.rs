//! ETS's export as CSV, with its names and its addresses each in one column or in three.

use anyhow::{bail, ensure};
use tildemq_plugin::Source;

use super::{Address, Counts, Group, add, datapoint_type, parse_address};
use crate::model::{AddedColumns, Model, cell, key, whole};

const HEADINGS: [&str; 11] = [
    "groupname",
    "address",
    "main",
    "middle",
    "sub",
    "central",
    "unfiltered",
    "description",
    "comment",
    "datapointtype",
    "security",
];

/// Where the address stands: in one column, or in three from there on.
#[derive(Clone, Copy)]
struct Layout {
    column: usize,
    is_split: bool,
}

impl Layout {
    fn address(self, row: &[String]) -> Option<Address> {
        if !self.is_split {
            return parse_address(cell(row, self.column));
        }
        let step = |at| {
            if cell(row, self.column + at).is_empty() {
                Some("-".into())
            } else {
                whole(cell(row, self.column + at)).map(|number| number.to_string())
            }
        };
        parse_address(&[step(0)?, step(1)?, step(2)?].join("/"))
    }

    /// The headings are optional. Without them, the rows of the main groups or the types show what it is.
    fn find(rows: &[Vec<String>], heading: Option<&Vec<String>>) -> Option<Layout> {
        let is_type = |cell: &String| {
            ["DPST-", "DPT-"].iter().any(|start| cell.trim().to_uppercase().starts_with(start))
        };
        let has_types = rows.iter().flatten().any(is_type);
        let is_main_group = |column: usize| {
            rows.iter()
                .any(|row| cell(row, column).ends_with("/-") && parse_address(cell(row, column)).is_some())
        };
        let is_mostly = |layout: &Layout| {
            let has_slash = |row: &[String]| {
                layout.is_split || heading.is_some() || cell(row, layout.column).contains('/')
            };
            2 * rows.iter().filter(|row| has_slash(row) && layout.address(row).is_some()).count() > rows.len()
        };
        let layouts = |is_split| (1..6).map(move |column| Layout { column, is_split });
        if let Some(column) =
            heading.and_then(|heading| heading.iter().position(|cell| key(cell) == "address"))
        {
            return Some(Layout { column, is_split: false });
        }
        let by_content = || {
            layouts(false)
                .filter(|layout| rows.iter().any(|row| cell(row, layout.column).contains('/')))
                .chain(layouts(true))
                .find(is_mostly)
        };
        let is_own = |layout: &Layout| {
            // A list of somebody's own has headings, which may say more than ETS does.
            let has_other_headings = heading.is_none()
                && rows
                    .iter()
                    .take_while(|row| layout.address(row).is_none())
                    .any(|row| !cell(row, layout.column).is_empty());
            heading.is_some() || has_types && !has_other_headings
        };
        layouts(false).find(|layout| is_main_group(layout.column)).or_else(|| by_content().filter(is_own))
    }
}

/// A spreadsheet takes 3/1/1 for a date. The middle group above it says which of the date's numbers is the address's last.
fn from_date(text: &str, range: &[u32]) -> Option<Address> {
    let date = text.split([' ', 'T']).next()?;
    let numbers: Vec<u32> =
        date.split(['.', '/', '-']).map(|step| step.parse().ok()).collect::<Option<_>>()?;
    let mut rest: Vec<_> =
        numbers.iter().map(|number| if *number >= 1900 { number % 100 } else { *number }).collect();
    for number in range {
        rest.swap_remove(rest.iter().position(|own| own == number)?);
    }
    (range.len() == 2 && rest.len() == 1).then(|| Address::Group([range, &rest].concat()))
}

/// Returns whether the rows are such an export.
pub fn read_rows(rows: &[Vec<String>], source: &mut Source) -> anyhow::Result<bool> {
    let is_heading = |row: &&Vec<String>| {
        let has = |name: &str| row.iter().any(|cell| key(cell) == name);
        has("datapointtype") && (has("address") || has("sub")) || has("central") && has("unfiltered")
    };
    let rows: Vec<_> =
        rows.iter().filter(|row| row.iter().any(|cell| !cell.trim().is_empty())).cloned().collect();
    let heading = rows.iter().take(40).find(is_heading);
    let Some(layout) = Layout::find(&rows[..rows.len().min(500)], heading) else { return Ok(false) };
    let named = |name: &str| heading?.iter().position(|cell| key(cell) == name);
    // Central and Unfiltered stand between.
    let after = layout.column + if layout.is_split { 3 } else { 1 };
    let description = named("description").unwrap_or(after + 2);
    let name_columns = named("groupname")
        .or(named("name"))
        .map_or_else(|| (0..layout.column).rev().collect(), |column| vec![column]);
    let extras = heading
        .into_iter()
        .flatten()
        .enumerate()
        .filter(|(_, cell)| !cell.trim().is_empty() && !HEADINGS.contains(&key(cell).as_str()));
    let extras: Vec<_> = extras
        .filter(|(column, _)| !name_columns.contains(column))
        .map(|(column, cell)| (column, cell.as_str()))
        .collect();

    let (mut model, mut counts) = (Model::new(source), Counts::default());
    let mut added = AddedColumns::new(extras);
    let (mut range, mut names) = (Vec::new(), Vec::<String>::new());
    for row in rows.iter().filter(|row| !is_heading(row)) {
        let written = cell(row, layout.column);
        let is_in_range =
            |address: &Address| !matches!(address, Address::Group(numbers) if !numbers.starts_with(&range));
        let (plain, mended) = (layout.address(row), from_date(written, &range).filter(|_| !layout.is_split));
        let name = name_columns
            .iter()
            .map(|column| cell(row, *column))
            .find(|name| !name.is_empty())
            .unwrap_or_default();
        ensure!(!name.starts_with("DPST-"), "its columns are not in ETS's order; export it with headings");
        match plain.clone().filter(is_in_range).or(mended).or(plain) {
            Some(Address::Range(numbers)) => {
                names.resize(numbers.len() - 1, String::new());
                names.push(name.into());
                range = numbers;
            }
            Some(Address::Group(numbers)) => {
                ensure!(
                    numbers.len() > 1 || range.is_empty(),
                    "{name:?} has the address {written:?}, which a spreadsheet has made of a date; export it from ETS again"
                );
                let by_look = || {
                    row.iter()
                        .skip(after)
                        .map(|cell| cell.trim())
                        .find(|cell| cell.to_uppercase().starts_with("DP") && datapoint_type(cell).is_some())
                };
                let types = named("datapointtype")
                    .map(|column| cell(row, column))
                    .or_else(by_look)
                    .unwrap_or_default();
                let ranges = if numbers.starts_with(&range) { &names[..] } else { &[] };
                let group =
                    Group { numbers: &numbers, name, description: cell(row, description), types, ranges };
                let point = add(&mut model, &mut counts, &group);
                added.add(&point, row);
            }
            None if written.starts_with(|c: char| c.is_ascii_digit()) && row.len() > after => {
                bail!(
                    "{name:?} has {written:?} for its group address; if a spreadsheet has made a date of it, export it from ETS again"
                )
            }
            None => {}
        }
    }
    added.finish(model.source);
    counts.finish(model).map(|()| true)
}
