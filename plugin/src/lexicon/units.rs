//! Units: their spellings, and conversion between them.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use serde::Deserialize;

use super::derived::Derived;
use crate::number::Number;

/// The longest text that is looked up as a unit.
const MAX_SPELLING_BYTES: usize = 40;

/// What a unit measures. Units convert within a dimension and never across.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dimension(usize);

#[derive(Debug)]
pub struct UnitDefinition {
    pub symbol: String,
    pub dimension: Dimension,
    /// The words that this unit adds to a name.
    pub implies: Option<String>,
    size: f64,
    zero: f64,
}

impl PartialEq for UnitDefinition {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

pub type Unit = Arc<UnitDefinition>;

impl UnitDefinition {
    /// In the base of its dimension.
    pub fn size(&self) -> f64 {
        self.size
    }

    /// Whether its zero is not that of its dimension's other units, so that differences convert otherwise than values.
    pub fn is_temperature(&self) -> bool {
        self.dimension == Dimension(0)
    }

    /// [`Self::convert`] without its rounding, which takes most of the time. They differ in the thirteenth digit.
    #[inline]
    pub fn estimate(&self, value: f64, target: &UnitDefinition) -> Option<f64> {
        match std::ptr::eq(self, target) {
            true => Some(value),
            false => (self.dimension == target.dimension)
                .then(|| (value - self.zero) * self.size / target.size + target.zero),
        }
    }

    /// `None` if `target` measures something else, or the result is too large for a number.
    #[inline]
    pub fn convert(&self, value: Number, target: &UnitDefinition) -> Option<Number> {
        if std::ptr::eq(self, target) {
            Some(value)
        } else if self.dimension != target.dimension {
            None
        } else if self.size == target.size && self.zero == target.zero {
            Some(value)
        } else {
            // Rounded before the zero is added too, or -17.7… °C would be 0.000000000000004 °F.
            let scaled = Number::computed((value.as_f64() - self.zero) * self.size / target.size).as_f64();
            scaled.is_finite().then(|| Number::computed(scaled + target.zero))
        }
    }
}

/// The least and the most that a conversion gives, by its [estimate](UnitDefinition::estimate).
#[inline(always)]
pub fn around(estimate: f64) -> Option<(f64, f64)> {
    /// No unit's zero is further from another's.
    const ZEROS: f64 = 500.0;
    let margin = (estimate.abs() + ZEROS) * 1e-10;
    estimate.is_finite().then_some((estimate - margin, estimate + margin))
}

#[derive(Default)]
pub struct Units {
    by_spelling: HashMap<String, Unit>,
    by_lower_case: HashMap<String, Unit>,
    /// Those that start with `m` or `M`, in lower case but for that letter.
    by_prefix_case: HashMap<String, Unit>,
    undecided: Vec<String>,
    /// As they appear in names, where `km/h` is `km_h`.
    by_name_word: HashMap<String, Vec<Unit>>,
    ambiguous: HashSet<String>,
    dimensions: Vec<String>,
    /// What a unit of size 1 is, for the dimensions that are made of others.
    bases: HashMap<Dimension, Derived>,
    /// Those that are not quotients of others, in the order of the file.
    listed: Vec<Unit>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UnitsFile {
    ambiguous: String,
    undecided: String,
    dimension: Vec<DimensionEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DimensionEntry {
    name: String,
    implies: Option<String>,
    per: Option<[String; 2]>,
    equals: Option<Product>,
    units: Vec<UnitEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Product {
    size: Option<f64>,
    #[serde(default)]
    of: Vec<String>,
    #[serde(default)]
    per: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UnitEntry {
    symbol: String,
    size: Option<f64>,
    #[serde(default)]
    zero: f64,
    #[serde(default)]
    also: String,
    implies: Option<String>,
    in_names: Option<bool>,
}

impl UnitEntry {
    fn spellings(&self) -> Vec<String> {
        let listed = std::iter::once(self.symbol.as_str()).chain(self.also.split_whitespace()).map(plain);
        let is_word =
            |spelling: &str| spelling.len() > 3 && spelling.bytes().all(|byte| byte.is_ascii_lowercase());
        listed.flat_map(|one| [is_word(&one).then(|| format!("{one}s")), Some(one)]).flatten().collect()
    }
}

impl Units {
    pub fn built_in() -> Units {
        Units::new(&super::built_in(include_str!("../../data/units.toml")))
    }

    pub fn new(file: &UnitsFile) -> Units {
        let mut units = Units {
            ambiguous: file.ambiguous.split_whitespace().map(String::from).collect(),
            undecided: file.undecided.split_whitespace().map(String::from).collect(),
            ..Units::default()
        };
        let entries = |name: &String| {
            file.dimension.iter().filter(|d| d.name == *name).flat_map(|d| &d.units).collect::<Vec<_>>()
        };
        for group in &file.dimension {
            let dimension = Dimension(units.dimensions.len());
            units.dimensions.push(group.name.clone());
            let define = |symbol, size, zero, implies: &Option<String>| {
                let implies = implies.clone().or(group.implies.clone());
                Arc::new(UnitDefinition { symbol, dimension, implies, size, zero })
            };
            for entry in &group.units {
                let unit =
                    define(entry.symbol.clone(), entry.size.unwrap_or(1.0), entry.zero, &entry.implies);
                units.listed.push(unit.clone());
                for spelling in entry.spellings() {
                    units.add(spelling, &unit, entry.in_names.unwrap_or(true));
                }
            }
            let Some([above, below]) = &group.per else { continue };
            for above in entries(above) {
                for below in entries(below) {
                    let size = above.size.unwrap_or(1.0) / below.size.unwrap_or(1.0);
                    let unit = define(format!("{}/{}", above.symbol, below.symbol), size, 0.0, &None);
                    units.add_quotient(above, below, &unit);
                }
            }
        }
        for spelling in &units.undecided {
            units.by_spelling.remove(spelling);
        }
        // A product names only units of dimensions that are basic, or earlier in the file.
        for (at, group) in file.dimension.iter().enumerate() {
            let base = |name: &String| {
                let position = file.dimension.iter().position(|other| other.name == *name);
                units.base_of(Dimension(position.expect("the file is compiled in")))
            };
            let unit = |symbol: &String| units.derived(units.parse(symbol).expect("the file is compiled in"));
            let derived = match (&group.equals, &group.per) {
                (Some(Product { size, of, per }), _) => {
                    let above = of
                        .iter()
                        .fold(Derived::new(0, size.unwrap_or(1.0)), |all, one| all.times(&unit(one)));
                    per.iter().fold(above, |all, one| all.per(&unit(one)))
                }
                (None, Some([above, below])) => base(above).per(&base(below)),
                (None, None) => continue,
            };
            units.bases.insert(Dimension(at), Derived::new(derived.exponents, derived.size()));
        }
        units
    }

    pub(super) fn base_of(&self, dimension: Dimension) -> Derived {
        let basic = || Derived::new(FixedState::default().hash_one(dimension.0) | 1, 1.0);
        self.bases.get(&dimension).cloned().unwrap_or_else(basic)
    }

    pub(super) fn all_listed(&self) -> impl Iterator<Item = &Unit> {
        self.listed.iter()
    }

    /// Each part is looked up by itself when parsing, so only the symbols are needed there.
    fn add_quotient(&mut self, above: &UnitEntry, below: &UnitEntry, unit: &Unit) {
        let in_names = above.in_names.or(below.in_names).unwrap_or(true);
        self.add(plain(&unit.symbol), unit, in_names);
        if !in_names {
            return;
        }
        let above = plain(&above.symbol).to_lowercase();
        for below in below.spellings().iter().filter(|below| !below.ends_with('s') || below.len() == 1) {
            for word in [format!("{above}{below}"), format!("{above}per{below}")] {
                self.by_name_word.entry(word.to_lowercase()).or_default().push(unit.clone());
            }
        }
    }

    fn add(&mut self, spelling: String, unit: &Unit, in_names: bool) {
        let lower = spelling.to_lowercase();
        if in_names {
            self.by_name_word.entry(lower.replace(['/', '(', ')'], "")).or_default().push(unit.clone());
        }
        if spelling.starts_with(['m', 'M']) {
            self.by_prefix_case
                .entry(format!("{}{}", &spelling[..1], &lower[1..]))
                .or_insert_with(|| unit.clone());
        }
        self.by_lower_case.entry(lower).or_insert_with(|| unit.clone());
        self.by_spelling.entry(spelling).or_insert_with(|| unit.clone());
    }

    /// The unit spelt so; a new one, of a dimension of its own, if there is none.
    pub fn parse_or_define(&mut self, symbol: &str) -> Unit {
        self.parse(symbol).cloned().unwrap_or_else(|| {
            let dimension = Dimension(self.dimensions.len());
            self.dimensions.push(symbol.to_string());
            let unit = Arc::new(UnitDefinition {
                symbol: symbol.into(),
                dimension,
                implies: None,
                size: 1.0,
                zero: 0.0,
            });
            self.add(plain(symbol), &unit, true);
            unit
        })
    }

    pub fn parse(&self, text: &str) -> Option<&Unit> {
        // The rest of a serial number, as in `6d1c7a52`, is not worth respelling. No unit has more than two digits.
        if text.len() > MAX_SPELLING_BYTES || text.bytes().filter(u8::is_ascii_digit).nth(2).is_some() {
            return self.by_spelling.get(text);
        }
        self.by_spelling.get(text).or_else(|| {
            if self.undecided.iter().any(|undecided| undecided == numerator(text).trim()) {
                return None;
            }
            let Spelling(spelling) = Spelling::plain(text);
            self.look_up(&spelling).or_else(|| {
                let (above, below) = spelling.split_once('/')?;
                let symbol = |part: &str| self.look_up(part).map(|unit| Spelling::plain(&unit.symbol).0);
                let quotient =
                    Spelling::of(symbol(above)?.chars().chain(['/']).chain(symbol(below)?.chars()));
                self.by_spelling.get(quotient.0.as_str())
            })
        })
    }

    fn look_up(&self, spelling: &str) -> Option<&Unit> {
        self.by_spelling.get(spelling).or_else(|| self.look_up_folded(spelling))
    }

    /// Case is ignored, except where it tells milli from mega.
    fn look_up_folded(&self, spelling: &str) -> Option<&Unit> {
        let Spelling(lower) = Spelling::of(spelling.chars().flat_map(char::to_lowercase));
        let (folded, head) = (self.by_lower_case.get(lower.as_str())?, numerator(spelling));
        if !head.starts_with(['m', 'M']) || !head.contains(char::is_uppercase) {
            return Some(folded);
        }
        let Spelling(with_prefix) = Spelling::of(head.chars().take(1).chain(lower.chars().skip(1)));
        self.by_prefix_case.get(with_prefix.as_str()).or_else(|| {
            let is_prefix =
                self.by_lower_case.get(&lower[1..]).is_some_and(|bare| bare.dimension == folded.dimension);
            // A writer of capitals alone, as in `MBAR`, says nothing by them.
            (!is_prefix || !head.contains(char::is_lowercase)).then_some(folded)
        })
    }

    /// The units that a lower-case word of a name may stand for.
    pub fn in_name(&self, word: &str) -> &[Unit] {
        self.by_name_word.get(word).map_or(&[], Vec::as_slice)
    }

    /// Whether a spelling is as likely to be something other than a unit.
    pub fn is_ambiguous(&self, word: &str) -> bool {
        let singular = word.strip_suffix('s').filter(|singular| singular.len() > 2).unwrap_or(word);
        word.len() == 1 && word != "%" || self.ambiguous.contains(word) || self.ambiguous.contains(singular)
    }

    pub fn listed(&self, dimension: Dimension) -> impl Iterator<Item = &Unit> {
        self.listed.iter().filter(move |unit| unit.dimension == dimension)
    }

    #[cfg(test)]
    pub fn all(&self) -> impl Iterator<Item = &Unit> {
        self.by_spelling.values()
    }

    /// The first unit of the dimension with this name.
    pub fn usual_of(&self, name: &str) -> Option<&Unit> {
        self.listed.iter().find(|unit| self.dimension_name(unit.dimension) == name)
    }

    pub fn dimension_name(&self, dimension: Dimension) -> &str {
        &self.dimensions[dimension.0]
    }

    /// The symbol of the unit whose spelling is nearest to `text`, if any is near.
    pub fn nearest(&self, text: &str) -> Option<&str> {
        let text = plain(text).to_lowercase();
        let scored = self
            .by_lower_case
            .iter()
            .map(|(spelling, unit)| (strsim::osa_distance(spelling, &text), &unit.symbol));
        scored.filter(|(distance, _)| distance * 3 <= text.len()).min().map(|(_, symbol)| symbol.as_str())
    }
}

fn numerator(spelling: &str) -> &str {
    spelling.split_once('/').map_or(spelling, |(above, _)| above)
}

/// It needs no allocation, since any text that starts with a number may end in a unit.
#[derive(Default)]
struct Spelling(heapless::String<{ 3 * MAX_SPELLING_BYTES }>);

impl Extend<char> for Spelling {
    /// What does not fit was no unit anyway.
    fn extend<I: IntoIterator<Item = char>>(&mut self, chars: I) {
        let _ = chars.into_iter().try_for_each(|c| self.0.push(c));
    }
}

impl Spelling {
    fn of(chars: impl Iterator<Item = char>) -> Spelling {
        let mut spelling = Spelling::default();
        spelling.extend(chars);
        spelling
    }

    /// One spelling for the many ways to type, and to mangle, the same unit.
    fn plain(text: &str) -> Spelling {
        let mut spelling = Spelling::default();
        for word in text.split([' ', '\u{a0}', '_', '-']) {
            for c in if word.eq_ignore_ascii_case("per") { "/" } else { word }.chars() {
                match c {
                    'Â' | '^' | '¹' => {}
                    '⋅' | '·' | '*' | '.' => spelling.extend(['.']),
                    'º' | '˚' | '\u{fffd}' => spelling.extend(['°']),
                    '℃' => spelling.extend(['°', 'C']),
                    '℉' => spelling.extend(['°', 'F']),
                    'µ' | 'μ' => spelling.extend(['u']),
                    '²' | '₂' => spelling.extend(['2']),
                    '³' => spelling.extend(['3']),
                    // In `m⋅s⁻¹` the last factor divides.
                    '⁻' => {
                        if let Some((above, below)) = spelling.0.rsplit_once('.') {
                            spelling = Spelling::of(above.chars().chain(['/']).chain(below.chars()));
                        }
                    }
                    other => spelling.extend([other]),
                }
            }
        }
        Spelling::of(spelling.0.chars().filter(|&c| c != '.'))
    }
}

fn plain(text: &str) -> String {
    Spelling::plain(text).0.as_str().into()
}
