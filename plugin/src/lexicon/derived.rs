//! Products and quotients of units, as arithmetic makes them and as `kWh per m²` names one.

use super::{Unit, Units};

/// Exponents of base dimensions. Each base is an odd constant, so a product's is a sum, and that of a pure number 0.
pub type Exponents = u64;

#[derive(Clone, Debug, Default)]
pub struct Derived {
    /// Empty for a pure number.
    pub symbol: String,
    pub exponents: Exponents,
    /// In the base dimensions' units. `None` is 1.
    size: Option<f64>,
    /// The units that it was spelt with.
    pub parts: Vec<Unit>,
}

impl Derived {
    pub(super) fn new(exponents: Exponents, size: f64) -> Derived {
        Derived { exponents, size: Some(size), ..Derived::default() }
    }

    pub fn size(&self) -> f64 {
        self.size.unwrap_or(1.0)
    }

    /// The unit that it is, unless it is made of several.
    pub fn simple(&self) -> Option<&Unit> {
        self.parts.first().filter(|unit| unit.symbol == self.symbol)
    }

    pub fn times(&self, other: &Derived) -> Derived {
        let joint = if self.symbol.is_empty() || other.symbol.is_empty() { "" } else { "·" };
        Derived {
            symbol: [&self.symbol, joint, &other.symbol].concat(),
            exponents: self.exponents.wrapping_add(other.exponents),
            size: Some(self.size() * other.size()),
            parts: [&self.parts[..], &other.parts].concat(),
        }
    }

    pub fn per(&self, other: &Derived) -> Derived {
        let above = if self.symbol.is_empty() { "1" } else { &self.symbol };
        Derived {
            symbol: match other.symbol.as_str() {
                "" => self.symbol.clone(),
                below if below.contains(['/', '·']) => format!("{above}/({below})"),
                below => format!("{above}/{below}"),
            },
            exponents: self.exponents.wrapping_sub(other.exponents),
            size: Some(self.size() / other.size()),
            parts: [&self.parts[..], &other.parts].concat(),
        }
    }
}

impl Units {
    pub fn derived(&self, unit: &Unit) -> Derived {
        let base = self.base_of(unit.dimension);
        let size = Some(base.size() * unit.size());
        Derived { symbol: unit.symbol.clone(), exponents: base.exponents, size, parts: vec![unit.clone()] }
    }

    /// A known unit, or one divided by others.
    pub fn parse_derived(&self, text: &str) -> Option<Derived> {
        let whole = self.parse(text).map(|unit| self.derived(unit));
        whole.or_else(|| {
            let text = text.replace(" per ", "/");
            let (above, below) = text.rsplit_once('/')?;
            Some(self.parse_derived(above.trim())?.per(&self.derived(self.parse(below.trim())?)))
        })
    }

    /// The listed units that measure what this does, the usual one first.
    pub fn akin(&self, derived: &Derived) -> impl Iterator<Item = &Unit> {
        self.all_listed().filter(|unit| self.base_of(unit.dimension).exponents == derived.exponents)
    }
}
