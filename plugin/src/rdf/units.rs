//! QUDT's names for units, by `data/qudt.toml`.

use std::sync::LazyLock;

use oxrdf::NamedNode;

use super::{UNIT, term};

/// Each name and its symbol, in the file's order, which a TOML table would lose.
static UNITS: LazyLock<Vec<(&str, &str)>> = LazyLock::new(|| {
    let entry = |line: &'static str| {
        let (name, rest) = line.split_once(" = \"")?;
        Some((name.trim_matches('"'), rest.split_once('"')?.0))
    };
    include_str!("../../data/qudt.toml")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(entry)
        .collect()
});

/// The usual spelling of a unit that QUDT names. `A-PER-B` is read part by part, and any other text stays as it is.
pub fn unit_symbol(name: &str) -> String {
    let known = |part: &str| UNITS.iter().find(|(own, _)| *own == part).map(|(_, symbol)| *symbol);
    let by_parts =
        || name.split("-PER-").map(|part| known(part).unwrap_or(part)).collect::<Vec<_>>().join("/");
    known(name).map_or_else(by_parts, String::from)
}

pub fn unit_iri(symbol: &str) -> Option<NamedNode> {
    UNITS.iter().find(|(_, own)| *own == symbol).map(|(name, _)| term(UNIT, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_is_a_unit_and_is_written_as_one_that_means_the_same() {
        let units = crate::lexicon::Lexicon::default().units;
        let symbol = |name| units.parse(&unit_symbol(name)).map(|unit| unit.symbol.as_str());
        for (name, expected) in [
            ("L-PER-SEC", "L/s"),
            ("M3-PER-HR", "m³/h"),
            ("PA", "Pa"),
            ("LUX", "lx"),
            ("MicroGM-PER-M3", "µg/m³"),
            ("KiloVAR", "kvar"),
            ("KiloV-A_Reactive", "kvar"),
        ] {
            assert_eq!(symbol(name), Some(expected), "{name}");
        }
        for (name, written) in UNITS.iter().filter(|(_, written)| !written.is_empty()) {
            assert!(symbol(name).is_some(), "{name}");
            assert_eq!(unit_symbol(&unit_iri(written).unwrap().as_str()[UNIT.len()..]), *written);
        }
        assert_eq!(unit_iri("°C").unwrap().as_str(), "http://qudt.org/vocab/unit/DEG_C");
    }
}
