//! KNX group addresses as ETS exports them: what an address and its datapoint type say of a point.

mod rows;
mod xml;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::ensure;
use serde::Deserialize;
use tildemq_plugin::rdf;

pub use self::rows::read_rows;
pub use self::xml::read_xml;
use crate::model::Model;

#[derive(Deserialize)]
struct Table {
    /// What a value is, and its unit.
    types: BTreeMap<String, [String; 2]>,
    /// The starts of words that say "measured".
    actual: Vec<String>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| crate::built_in(include_str!("../../data/knx.toml")));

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
