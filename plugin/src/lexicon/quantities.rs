//! Quantities and the names that they go by. `data/quantities.toml` explains each key.

use std::sync::Arc;

use serde::Deserialize;
use tildemq_relatedness::words;

use super::grammar::ShortKey;
use super::units::{Dimension, Unit, Units};

pub type Quantity = Arc<QuantityDefinition>;

#[derive(Debug)]
pub struct QuantityDefinition {
    pub name: String,
    pub is_flag: bool,
    /// What it is delivered in.
    pub unit: Option<Unit>,
    pub us_unit: Option<Unit>,
    /// What a reading of another dimension is delivered in.
    pub other_units: Vec<Unit>,
    pub guesses: Vec<(Range, Unit)>,
    pub tags: Vec<String>,
    pub phased: bool,
    pub is_fraction: bool,
    pub unless: Vec<Vec<String>>,
    pub despite: Vec<String>,
    pub bounds: Vec<String>,
    pub valid: Option<Range>,
    pub errors: Vec<f64>,
    pub reset_value: Option<f64>,
    /// The keys of words that are true or false for this quantity whatever the field's polarity.
    pub truth_words: Vec<(String, bool)>,
    /// How false and true are delivered.
    pub shown_as: Option<[String; 2]>,
}

impl QuantityDefinition {
    /// The unit in which a reading of this dimension is delivered.
    pub fn delivered_in(&self, dimension: Dimension) -> Option<&Unit> {
        self.unit.iter().chain(&self.other_units).find(|unit| unit.dimension == dimension)
    }

    pub fn fits(&self, unit: &Unit) -> bool {
        self.delivered_in(unit.dimension).is_some()
    }

    /// The truth of one of this quantity's own words, such as `open` or `dry`.
    pub fn own_truth(&self, text: &str) -> Option<bool> {
        let key = ShortKey::new(text)?;
        self.truth_words.iter().find(|(word, _)| word == key.as_str()).map(|(_, truth)| *truth)
    }
}

impl PartialEq for QuantityDefinition {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// A quantity that the user adds.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QuantitySetting {
    pub kind: Kind,
    pub unit: Option<String>,
    pub names: Vec<String>,
    pub tags: Vec<String>,
    pub valid: Option<Range>,
}

/// From the first number to the second, both included.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
pub struct Range(pub f64, pub f64);

impl Range {
    pub fn contains(self, value: f64) -> bool {
        (self.0..=self.1).contains(&value)
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "lowercase")]
pub enum Strength {
    Alone,
    Loose,
    #[default]
    Strong,
}

/// One way to name a quantity.
#[derive(Clone, Debug)]
pub struct Name {
    pub quantity: Quantity,
    pub words: Vec<String>,
    pub strength: Strength,
    pub range: Option<Range>,
    /// A loose name that does not yield to a name before it.
    pub wins_last: bool,
    pub fraction: bool,
    /// The value must be one of the quantity's own words, not a number or a boolean.
    pub words_only: bool,
    pub needs_unit: Option<Unit>,
    pub unit: Option<Unit>,
    pub us_unit: Option<Unit>,
    /// The name settles the dimension, as `rain rate` does.
    pub states_dimension: bool,
    pub inverted: bool,
}

impl Name {
    pub fn is_conditional(&self) -> bool {
        self.range.is_some() || self.words_only || self.needs_unit.is_some()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QuantityEntry {
    pub kind: Kind,
    pub unit: Option<String>,
    pub tags: Vec<String>,
    pub names: Vec<String>,
    pub valid: Option<Range>,
    us_unit: Option<String>,
    other_units: Vec<String>,
    guesses: Vec<GuessEntry>,
    phased: bool,
    is_fraction: bool,
    loose: Vec<String>,
    alone: Vec<String>,
    special: Vec<SpecialEntry>,
    unless: Vec<String>,
    despite: Vec<String>,
    bounds: Vec<String>,
    errors: Vec<f64>,
    reset_value: Option<f64>,
    true_words: Vec<String>,
    false_words: Vec<String>,
    shown_as: Option<[String; 2]>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Number,
    Flag,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GuessEntry {
    range: Range,
    unit: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SpecialEntry {
    names: Vec<String>,
    strength: Strength,
    range: Option<Range>,
    wins_last: bool,
    fraction: bool,
    words_only: bool,
    needs_unit: Option<String>,
    unit: Option<String>,
    us_unit: Option<String>,
    states_dimension: bool,
    inverted: bool,
}

impl QuantityEntry {
    pub fn build(self, name: String, units: &mut Units) -> (Quantity, Vec<Name>) {
        let mut unit = |symbol: &String| units.parse_or_define(symbol);
        let truths = [(self.true_words, true), (self.false_words, false)];
        let quantity = Arc::new(QuantityDefinition {
            name,
            is_flag: self.kind == Kind::Flag,
            unit: self.unit.as_ref().map(&mut unit),
            us_unit: self.us_unit.as_ref().map(&mut unit),
            other_units: self.other_units.iter().map(&mut unit).collect(),
            guesses: self.guesses.iter().map(|guess| (guess.range, unit(&guess.unit))).collect(),
            tags: self.tags,
            phased: self.phased,
            is_fraction: self.is_fraction,
            unless: self.unless.iter().map(|phrase| phrase.split(' ').map(String::from).collect()).collect(),
            despite: self.despite,
            bounds: self.bounds,
            valid: self.valid,
            errors: self.errors,
            reset_value: self.reset_value,
            truth_words: truths
                .iter()
                .flat_map(|(all, truth)| all.iter().map(|word| (words::key(word), *truth)))
                .collect(),
            shown_as: self.shown_as,
        });
        let plain =
            [(self.names, Strength::Strong), (self.loose, Strength::Loose), (self.alone, Strength::Alone)];
        let plain =
            plain.map(|(names, strength)| SpecialEntry { names, strength, ..SpecialEntry::default() });
        let mut names = Vec::new();
        for entry in self.special.iter().chain(&plain) {
            names.extend(entry.names.iter().flat_map(|pattern| alternatives(pattern)).map(|words| Name {
                quantity: quantity.clone(),
                words,
                strength: entry.strength,
                range: entry.range,
                wins_last: entry.wins_last,
                fraction: entry.fraction,
                words_only: entry.words_only,
                needs_unit: entry.needs_unit.as_ref().map(&mut unit),
                unit: entry.unit.as_ref().map(&mut unit),
                us_unit: entry.us_unit.as_ref().map(&mut unit),
                states_dimension: entry.states_dimension,
                inverted: entry.inverted,
            }));
        }
        (quantity, names)
    }
}

/// `a b|c` is `a b` and `a c`.
fn alternatives(pattern: &str) -> Vec<Vec<String>> {
    pattern.split(' ').fold(vec![Vec::new()], |starts, choices| {
        let extended = |start: &Vec<String>| {
            choices.split('|').map(|word| [start.clone(), vec![word.into()]].concat()).collect::<Vec<_>>()
        };
        starts.iter().flat_map(extended).collect()
    })
}
