//! Prometheus's text format, version 0.0.4, with the names that `data/metrics.toml` gives.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::Deserialize;

use super::{Labels, Sample};
use crate::lexicon::{Unit, Units, built_in};
use crate::number::Number;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    counters: Vec<String>,
    units: BTreeMap<String, String>,
}

pub struct Naming {
    counters: Vec<String>,
    base_units: Vec<(Unit, String)>,
}

impl Naming {
    pub fn new(units: &Units) -> Naming {
        let File { counters, units: ends } = built_in(include_str!("../../data/metrics.toml"));
        let base = |(symbol, end): (String, String)| Some((units.parse(&symbol)?.clone(), end));
        Naming { counters, base_units: ends.into_iter().filter_map(base).collect() }
    }

    /// A sample's line, without its end.
    pub fn line(&self, sample: &Sample<'_>, labels: &Labels) -> Option<String> {
        let (mut line, mut number) = (format!("tildemq_{}", sample.plain_measure()), sample.number);
        if let Some(unit) = sample.unit {
            let (base, end) = self.base_units.iter().find(|(base, _)| base.dimension == unit.dimension)?;
            number = unit.convert(number, base)?;
            line.extend(["_", end]);
        }
        if self.counters.iter().any(|counter| counter == sample.measure) {
            line.push_str("_total");
        } else if ["_count", "_sum", "_bucket", "_total"].iter().any(|end| line.ends_with(end)) {
            // These endings belong to other types of metric.
            line.push_str("_value");
        }
        for (at, (label, text)) in sample.labels(labels).enumerate() {
            let text = text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
            line.extend([if at == 0 { "{" } else { "," }, label, "=\"", &text, "\""]);
        }
        _ = write!(line, "}} {}", Number::computed(number.as_f64()));
        Some(line)
    }
}

/// `omitted` are the series that found no room.
pub fn exposition(mut lines: Vec<String>, omitted: usize) -> String {
    fn series(line: &str) -> &str {
        line.rsplit_once(' ').map_or(line, |(series, _)| series)
    }
    tiny_sort::stable::sort_by(&mut lines, |a, b| series(a).cmp(series(b)));
    let count = lines.len();
    lines.dedup_by(|later, first| series(later) == series(first));
    let omitted = omitted + count - lines.len();
    let (mut text, mut family) = (String::with_capacity(lines.iter().map(|line| line.len() + 1).sum()), "");
    for line in &lines {
        let name = line.split('{').next().unwrap_or_default();
        if std::mem::replace(&mut family, name) != name {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            _ = writeln!(text, "# HELP {name} The latest reading of each point.\n# TYPE {name} {kind}");
        }
        text.extend([line, "\n"]);
    }
    let name = "tildemq_readings_omitted";
    _ = writeln!(
        text,
        "# HELP {name} The points that are left out at the limit of series, or have another's labels."
    );
    _ = writeln!(text, "# TYPE {name} gauge\n{name} {omitted}");
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_dimension_has_one_base_unit() {
        let units = crate::lexicon::Lexicon::default().units;
        let naming = Naming::new(&units);
        for unit in units.all() {
            let bases = naming.base_units.iter().filter(|(base, _)| base.dimension == unit.dimension);
            assert_eq!(bases.count(), 1, "{}", unit.symbol);
        }
    }

    #[test]
    fn each_units_symbol_is_read_as_that_unit() {
        let units = crate::lexicon::Lexicon::default().units;
        for unit in units.all() {
            let read = units.parse(&unit.symbol).and_then(|read| unit.convert(Number::Integer(7), read));
            assert_eq!(read, Some(Number::Integer(7)), "{}", unit.symbol);
        }
    }
}
