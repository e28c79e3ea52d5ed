//! What the gateway knows of words, units, quantities and vendors: the files of `data/` and the user's additions.

mod checks;
mod command;
mod derived;
mod devices;
mod equipment;
mod grammar;
mod quantities;
mod rules;
mod units;
mod vocabulary;

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::de::DeserializeOwned;

pub use command::{Command, VALUE, is_command_topic, is_output, names_of};
pub use derived::Derived;
pub use devices::{DeviceConvention, DeviceWords};
pub use equipment::{Equipment, Kind, Kinds, RoleRule};
use grammar::Starts;
pub use grammar::{Grammar, Qualifier, ShortKey, WordSet};
use quantities::QuantityEntry;
pub use quantities::{Guess, Name, Quantity, QuantitySetting, Range, Strength};
pub use rules::{
    DeviceRule, FieldRule, NO_QUANTITY, PathPattern, Rules, SourceRule, ThemeRule, UnitSystem, covers,
    one_or_many,
};
pub use units::{Dimension, Unit, Units, around};
use vocabulary::Vocabulary;
pub use vocabulary::Word;

macro_rules! vendors {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../data/vendors/", $name, ".toml")))),*] };
}

/// Where several rules fit a field, the earliest wins.
const VENDORS: [(&str, &str); 14] = vendors![
    "commands",
    "shelly",
    "tasmota",
    "esphome",
    "zigbee2mqtt",
    "lorawan",
    "rtl_433",
    "weather",
    "meters",
    "homie",
    "lwm2m",
    "senml",
    "sparkplug",
    "hubs"
];

pub struct Lexicon {
    pub units: Units,
    /// Whether a query's `degrees` are Fahrenheit's.
    pub has_us_degrees: bool,
    pub grammar: Grammar,
    pub devices: DeviceWords,
    pub equipment: Equipment,
    pub quantities: Vec<Quantity>,
    pub vendors: Vec<(&'static str, Rules)>,
    vocabulary: Vocabulary,
    /// Each name is under each of its words.
    names: HashMap<String, Vec<Name>>,
    qualifiers: HashMap<String, Vec<Qualifier>>,
    states: HashMap<u128, State>,
    state_starts: Starts,
}

/// What a short text says, if it is one of the words for a state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// `on`, `no`: true or false of whatever the field's name says.
    Truth(bool),
    /// `open`, `dry`: a word of one quantity.
    Particular,
    Missing,
}

pub fn built_in<T: DeserializeOwned>(file: &str) -> T {
    // By way of a borrowed JSON value, each type's loader is compiled once, and is small.
    let value = toml::from_str::<toml::Value>(file).expect("the tests load every built-in data file");
    T::deserialize(&serde_json::json!(value)).expect("the tests load every built-in data file")
}

impl Default for Lexicon {
    fn default() -> Lexicon {
        Lexicon::new(&BTreeMap::new(), &[])
    }
}

impl Lexicon {
    /// The built-in data, with the user's quantities and synonyms.
    pub fn degrees(&self, is_fahrenheit: bool) -> Unit {
        self.units.parse(if is_fahrenheit { "°F" } else { "°C" }).expect("the file is compiled in").clone()
    }

    pub fn new(quantities: &BTreeMap<String, QuantitySetting>, synonyms: &[Vec<String>]) -> Lexicon {
        let mut lexicon = Lexicon {
            units: Units::built_in(),
            has_us_degrees: false,
            grammar: built_in(include_str!("../../data/grammar.toml")),
            devices: built_in(include_str!("../../data/devices.toml")),
            equipment: built_in(include_str!("../../data/equipment.toml")),
            quantities: Vec::new(),
            vendors: VENDORS.iter().map(|(name, file)| (*name, built_in(file))).collect(),
            vocabulary: Vocabulary::new(include_str!("../../data/words.txt")),
            names: HashMap::default(),
            qualifiers: HashMap::default(),
            states: HashMap::default(),
            state_starts: Starts::default(),
        };
        lexicon.learn_grammar();
        let entries: BTreeMap<String, QuantityEntry> = built_in(include_str!("../../data/quantities.toml"));
        let (yielding, firm): (Vec<_>, Vec<_>) = entries.into_iter().partition(|(_, entry)| entry.yields());
        firm.into_iter().for_each(|(name, entry)| lexicon.add_quantity(name, entry));
        for (name, setting) in quantities {
            let spellings = std::iter::once(name).chain(&setting.names);
            let mut entry = QuantityEntry::default();
            entry.names = spellings.map(|spelling| lexicon.meanings(spelling).join(" ")).collect();
            (entry.kind, entry.unit, entry.tags, entry.valid) =
                (setting.kind, setting.unit.clone(), setting.tags.clone(), setting.valid);
            entry.is_users = true;
            lexicon.add_quantity(name.clone(), entry);
        }
        for (name, entry) in yielding.into_iter().filter(|(name, _)| !quantities.contains_key(name)) {
            lexicon.add_quantity(name, entry);
        }
        synonyms.iter().for_each(|group| lexicon.add_synonyms(group));
        lexicon.vocabulary.affixes = std::mem::take(&mut lexicon.grammar.affixes);
        let names_by_itself = |name: &Name| name.is_one_word() && name.strength > Strength::Alone;
        let quantity_words = lexicon.names.iter().filter(|(_, names)| names.iter().any(names_by_itself));
        lexicon.vocabulary.set_quantity_words(quantity_words.map(|(word, _)| word.clone()).collect());
        let states: Vec<_> = lexicon.state_words().collect();
        let starts = Starts::of(states.iter().map(|(word, _)| *word));
        // The earliest wins.
        let packed =
            states.iter().rev().filter_map(|(word, state)| Some((ShortKey::packed(word)?, *state))).collect();
        (lexicon.state_starts, lexicon.states) = (starts, packed);
        lexicon
    }

    fn learn_grammar(&mut self) {
        let Grammar { values, fillers, labels, equipment, plain, not_measurements, qualifiers, .. } =
            &self.grammar;
        for set in
            [values, fillers, labels, equipment, plain, &not_measurements.anywhere, &not_measurements.after]
        {
            set.iter().for_each(|word| self.vocabulary.know(word));
        }
        let of_kinds = self.equipment.kinds.iter().flat_map(|kind| [&kind.names, &kind.clues]);
        for set in
            of_kinds.chain([&self.equipment.parts, &not_measurements.on_plant, &not_measurements.parents])
        {
            set.iter().for_each(|word| self.vocabulary.know(word));
        }
        for qualifier in qualifiers.all() {
            for word in qualifiers.get(qualifier).words.iter() {
                self.vocabulary.know(word);
                self.vocabulary.places.extend(qualifier.is_place().then(|| word.clone()));
                self.qualifiers.entry(word.clone()).or_default().push(qualifier);
            }
        }
    }

    fn state_words(&self) -> impl Iterator<Item = (&str, State)> {
        let truth = &self.grammar.truth;
        let lists = [
            (&truth.missing, State::Missing),
            (&truth.r#false, State::Truth(false)),
            (&truth.r#true, State::Truth(true)),
        ];
        let general =
            lists.into_iter().flat_map(|(list, state)| list.iter().map(move |word| (word.as_str(), state)));
        let particular = self.quantities.iter().flat_map(|quantity| &quantity.truth_words);
        general.chain(particular.map(|(word, _)| (word.as_str(), State::Particular)))
    }

    fn add_quantity(&mut self, name: String, entry: QuantityEntry) {
        let yields = entry.yields();
        let (quantity, mut names) = entry.build(name, &mut self.units);
        let is_taken = |name: &Name| {
            self.names_with(&name.words[0])
                .iter()
                .any(|other| other.quantity.is_users && other.words == name.words)
        };
        names.retain(|name| !yields || !is_taken(name));
        for name in names {
            for word in &name.words {
                self.vocabulary.know(word);
                self.names.entry(word.clone()).or_default().push(name.clone());
            }
        }
        quantity.unless.iter().flatten().for_each(|word| self.vocabulary.know(word));
        self.quantities.push(quantity);
    }

    /// If one of a group names a quantity, the others come to mean the same.
    fn add_synonyms(&mut self, group: &[String]) {
        let names_quantity = |words: &Vec<String>| {
            words
                .iter()
                .flat_map(|word| self.names_with(word))
                .any(|name| name.words.iter().all(|word| words.contains(word)))
                && words.iter().all(|word| self.vocabulary.knows(word))
        };
        if let Some(meaning) = group.iter().map(|text| self.meanings(text)).find(names_quantity) {
            group.iter().for_each(|text| self.vocabulary.add_spelling(text, meaning.clone()));
        }
    }

    pub fn meanings(&self, text: &str) -> Vec<String> {
        self.words(text, false).into_iter().map(|word| word.meaning).collect()
    }

    /// The known words of a name. `is_point` allows the abbreviations of building management systems.
    pub fn words(&self, name: &str, is_point: bool) -> Vec<Word> {
        self.vocabulary.read(name, &self.units, is_point)
    }

    pub fn names_with(&self, word: &str) -> &[Name] {
        self.names.get(word).map_or(&[], Vec::as_slice)
    }

    /// Whether a word can name a quantity by itself.
    pub fn is_name(&self, word: &str) -> bool {
        self.names_with(word).iter().any(Name::is_one_word)
    }

    /// The quantity that a word always means, if it is a number's.
    pub fn firmly_named_by(&self, word: &str) -> Option<&Quantity> {
        let is_firm = |name: &&Name| name.is_one_word() && name.strength == Strength::Strong;
        self.names_with(word).iter().find(is_firm).map(|name| &name.quantity).filter(|one| !one.is_flag)
    }

    /// Whether a word is part of what a measurement is called, and so says nothing of whose it is.
    pub fn is_in_names(&self, word: &str) -> bool {
        self.names_with(word).iter().any(|name| !name.quantity.keeps_field && name.on.is_empty())
    }

    pub fn knows(&self, word: &str) -> bool {
        self.vocabulary.knows(word) || !self.units.in_name(word).is_empty()
    }

    pub fn qualifiers_of(&self, word: &str) -> &[Qualifier] {
        self.qualifiers.get(word).map_or(&[], Vec::as_slice)
    }

    pub fn quantity(&self, name: &str) -> Option<&Quantity> {
        self.quantities.iter().find(|quantity| quantity.name == name)
    }

    /// Whether devices are expected to send it again, unlike a state or a setpoint.
    pub fn is_regular(&self, quantity: &Quantity) -> bool {
        !quantity.is_flag && !self.devices.points.steady.has(&quantity.name)
    }

    pub fn state(&self, text: &str) -> Option<State> {
        // Most texts are names, codes and addresses, which show early that they are none.
        let is_code = text.len() > 24 || !self.state_starts.may_have(text);
        self.states.get(&ShortKey::packed(Some(text).filter(|_| !is_code)?)?).copied()
    }

    /// Whether a word makes a flag true. `inverted` turns `on` and `off` round, but not `open` or `dry`.
    pub fn truth(&self, text: &str, quantity: &Quantity, inverted: bool) -> Option<bool> {
        quantity.own_truth(text).or_else(|| match self.state(text)? {
            State::Truth(truth) => Some(truth != inverted),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_word_for_a_state_is_taken_for_a_code() {
        let lexicon = Lexicon::default();
        lexicon.state_words().for_each(|(word, _)| assert!(lexicon.state(word).is_some(), "{word}"));
    }
}
