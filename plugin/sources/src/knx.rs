//! ETS's exports of KNX group addresses: XML, and CSV with its names and its addresses each in one column or in three.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{anyhow, bail, ensure};
use quick_xml::events::{BytesStart, Event};
use serde::Deserialize;
use tildemq_plugin::{Source, rdf};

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
/// Ranges nest no deeper than this.
const MAX_DEPTH: usize = 32;

#[derive(Deserialize)]
struct Table {
    /// What a value is, and its unit.
    types: BTreeMap<String, [String; 2]>,
    /// The starts of words that say "measured".
    actual: Vec<String>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| crate::built_in(include_str!("../data/knx.toml")));

/// A main and a middle group have fewer numbers than an address.
#[derive(Clone, PartialEq)]
enum Address {
    Range(Vec<u32>),
    Group(Vec<u32>),
}

struct Group<'a> {
    numbers: &'a [u32],
    name: &'a str,
    description: &'a str,
    types: &'a str,
    /// The names of the ranges that it is in, the outermost first.
    ranges: &'a [String],
}

#[derive(Default)]
struct Counts {
    groups: usize,
    untyped: usize,
}

impl Counts {
    fn finish(self, model: Model<'_>) -> anyhow::Result<()> {
        ensure!(self.groups > 0, "it has no group address");
        if 2 * self.untyped > self.groups {
            model.source.warn(format!(
                "{} of its {} group addresses have no datapoint type, so only their names say what they are; set the types in ETS",
                self.untyped, self.groups
            ));
        }
        model.finish()
    }
}

fn parse_address(text: &str) -> Option<Address> {
    let steps: Vec<_> = text.split('/').map(str::trim).collect();
    let numbers: Vec<_> = steps.iter().map_while(|step| step.parse().ok()).collect();
    let limits: &[u32] = match steps.len() {
        1 => &[65_535],
        2 => &[31, 2047],
        3 => &[31, 7, 255],
        _ => return None,
    };
    let is_valid = !numbers.is_empty()
        && numbers.iter().zip(limits).all(|(number, limit)| number <= limit)
        && steps[numbers.len()..].iter().all(|step| *step == "-");
    is_valid.then_some(if numbers.len() < steps.len() {
        Address::Range(numbers)
    } else {
        Address::Group(numbers)
    })
}

/// `9.001` for `DPST-9-1`, and `9` for `DPT-9`. Of several, the last is the address's own.
fn datapoint_type(types: &str) -> Option<String> {
    let last = types.split([',', ';', ' ']).rfind(|one| !one.is_empty())?.to_uppercase();
    let numbers = last.trim_start_matches("DPST").trim_start_matches("DPT").trim_start_matches('-');
    let (main, sub) = numbers.split_once(['-', '.']).map_or((numbers, None), |(main, sub)| (main, Some(sub)));
    let main: u16 = main.parse().ok().filter(|_| sub.is_some() || numbers.len() < last.len())?;
    sub.map_or(Some(main.to_string()), |sub| Some(format!("{main}.{:03}", sub.parse::<u16>().ok()?)))
}

/// Returns the point.
fn add(model: &mut Model<'_>, counts: &mut Counts, group: &Group<'_>) -> String {
    let Group { numbers, name, description, types, ranges } = *group;
    let joined = |numbers: &[u32]| numbers.iter().map(u32::to_string).collect::<Vec<_>>().join("/");
    let raw = match *numbers {
        [main, middle, sub] => main << 11 | middle << 8 | sub,
        [main, sub] => main << 11 | sub,
        _ => numbers[0],
    };
    // Bridges use three levels, whatever the project's style.
    let (written, usual) = (joined(numbers), joined(&[raw >> 11, raw >> 8 & 7, raw & 255]));
    let (point, kind) = (rdf::own(["knx", &usual]).into_string(), datapoint_type(types));
    model.class(&point, "Point", "Point");
    let [words, unit] = kind
        .as_ref()
        .and_then(|kind| TABLE.types.get(kind))
        .map_or(["", ""], |both| both.each_ref().map(String::as_str));
    // A bit's type says which way round it is, and its name does not.
    let is_bare_bit =
        words.is_empty() && kind.as_ref().is_some_and(|kind| kind == "1" || kind.starts_with("1."));
    if !is_bare_bit {
        // A middle group often has the function, as `Setpoints`, and the address only the room.
        let is_actual = |text: &str| {
            let lower = text.to_lowercase();
            lower
                .split(|c: char| !c.is_alphabetic())
                .any(|word| TABLE.actual.iter().any(|start| word.starts_with(start)))
        };
        let function =
            ranges.last().filter(|function| ranges.len() > 1 && !is_actual(function) && !is_actual(name));
        let others = function
            .map(String::as_str)
            .into_iter()
            .chain([description])
            .filter(|text| !text.is_empty() && !words.is_empty());
        let names: Vec<_> = [name].into_iter().chain(others).map(|text| [text, words]).collect();
        model.meaning(&point, &names.iter().map(|both| &both[..]).collect::<Vec<_>>());
    }
    model.unit(&point, unit);
    model.label(&point, name);
    model.field(&point, "group_address", &usual);
    if written != usual && numbers.len() > 1 {
        model.field(&point, "group_address", &written);
    }
    model.field(&point, "description", description);
    model.field(
        &point,
        "datapoint_type",
        &kind.as_ref().map(|kind| format!("DPT {kind}")).unwrap_or_default(),
    );
    ["main_group", "middle_group"]
        .iter()
        .zip(ranges)
        .for_each(|(heading, range)| model.field(&point, heading, range));
    counts.groups += 1;
    counts.untyped += usize::from(kind.is_none_or(|kind| !kind.contains('.')));
    point
}

pub fn read_xml(text: &str, mut source: Source) -> anyhow::Result<Source> {
    let (mut reader, mut ranges) = (quick_xml::Reader::from_str(text), Vec::new());
    let (mut model, mut counts) = (Model::new(&mut source), Counts::default());
    let line = |offset: u64| 1 + text.bytes().take(offset as usize).filter(|byte| *byte == b'\n').count();
    let attribute = |element: &BytesStart<'_>, name: &str| -> anyhow::Result<String> {
        let found = element.try_get_attribute(name)?;
        Ok(found
            .map(|found| found.normalized_value(quick_xml::XmlVersion::Implicit1_0))
            .transpose()?
            .unwrap_or_default()
            .into())
    };
    let mut is_closed = false;
    loop {
        let event = reader
            .read_event()
            .map_err(|error| anyhow!("line {}: {error}", line(reader.error_position())))?;
        let mut take = || {
            match &event {
                Event::Start(element) if element.local_name().as_ref() == "GroupRange" => {
                    ensure!(ranges.len() < MAX_DEPTH, "the ranges nest deeper than {MAX_DEPTH}");
                    ranges.push(attribute(element, "Name")?);
                }
                Event::End(element) if element.local_name().as_ref() == "GroupRange" => _ = ranges.pop(),
                Event::End(element) => is_closed |= element.local_name().as_ref() == "GroupAddress-Export",
                Event::Start(element) | Event::Empty(element)
                    if element.local_name().as_ref() == "GroupAddress" =>
                {
                    let [address, name, description, types] =
                        ["Address", "Name", "Description", "DPTs"].map(|name| attribute(element, name));
                    let address = address?;
                    let hex = address
                        .strip_prefix('$')
                        .or(address.strip_prefix("0x"))
                        .and_then(|digits| u16::from_str_radix(digits, 16).ok());
                    let Some(Address::Group(numbers)) =
                        parse_address(&hex.map_or(address.clone(), |raw| raw.to_string()))
                    else {
                        bail!("{address:?} is no group address");
                    };
                    let group = Group {
                        numbers: &numbers,
                        name: &name?,
                        description: &description?,
                        types: &types?,
                        ranges: &ranges,
                    };
                    add(&mut model, &mut counts, &group);
                }
                _ => {}
            }
            Ok(())
        };
        take().map_err(|error| anyhow!("line {}: {error}", line(reader.buffer_position())))?;
        if event == Event::Eof {
            break;
        }
    }
    ensure!(is_closed, "it ends before its last tag");
    counts.finish(model).map(|()| source)
}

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
