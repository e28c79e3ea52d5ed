//! A value that the site gives a message, as a reading.

use tildemq_relatedness::words;

use super::confidence::Confidence;
use super::decoding::Decoding;
use super::names::Names;
use super::outline::{Class, classify};
use super::reading::{Reading, View, Why};
use super::unit::UnitFrom;
use crate::decode::Document;
use crate::lexicon::Lexicon;
use crate::number::Number;
use crate::site::Fact;

/// About what one takes, with its reading.
pub const CONTEXT_BYTES: usize = 720;

pub struct Context {
    /// Never used twice, so whatever is cached under it stays true.
    pub id: u64,
    pub fact: Fact,
    /// Its one node is the value.
    pub document: Document,
    /// The keys of the texts that equal it: `2`, `floor 2` and `second floor` are one floor.
    pub spellings: Vec<String>,
    /// The number in a text such as `floor_2`.
    pub number: Option<Number>,
    /// Room 1.10 is not room 1.1.
    pub is_text: bool,
}

impl Reading {
    pub fn of_fact(id: u64, fact: Fact, lexicon: &Lexicon) -> Reading {
        let (mut document, name) = (Document::for_text(&fact.value), &fact.name);
        // One text cannot pass any limit of a document.
        let _ = document.push_text("", &fact.value);
        let (in_value, is_number) = match classify(&document, 0, lexicon) {
            Class::Amount { unit, spelling, .. } if name.place.is_none() => (
                Some(unit).filter(|_| {
                    fact.value.contains(' ') || !lexicon.units.is_ambiguous(&spelling.to_lowercase())
                }),
                false,
            ),
            class => (None, matches!(class, Class::Number)),
        };
        let in_name = name.note.as_deref().and_then(|note| lexicon.units.parse(note)).filter(|_| is_number);
        let unit = in_value.or(in_name).map(|unit| (unit.clone(), UnitFrom::Site));
        let decoding = Decoding { unit_in_value: in_value.is_some(), ..Decoding::default() };

        let (bare, short) = (fact.bare_value(), fact.short_value());
        // The first spelling names a group, so it keeps the building's prefix.
        let values = [bare.as_deref().unwrap_or(&fact.value)].into_iter().chain(short.as_deref());
        let spellings = values.filter(|_| name.place.is_some()).flat_map(|value| {
            [value.into(), format!("{} {value}", name.bare), format!("{value} {}", name.bare)]
        });
        let spellings = spellings.map(|text| words::key(&text)).collect();
        let is_floor =
            name.place.is_some_and(|place| place.size == 2) && Number::parse(&fact.value).is_none();
        let others = fact.also.iter().rev().take(usize::from(is_floor)).map(|text| &**text);
        let number =
            bare.as_deref().into_iter().chain(short.as_deref()).chain(others).find_map(Number::parse);
        let is_text = name.place.is_some_and(|place| place.size == 1)
            && fact.value.contains('.')
            && fact.value.ends_with('0');
        let (path, names) = (fact.path.as_str().into(), Names::only(&name.text));
        let context = Context { id, number, fact, document, spellings, is_text };
        Reading {
            node: 0,
            path,
            names,
            quantity: None,
            unit,
            qualifiers: Default::default(),
            confidence: Confidence::CERTAIN,
            view: View::Only,
            is_corrected: false,
            is_setting: false,
            is_echo: false,
            command: None,
            is_shared: false,
            point: Default::default(),
            decoding,
            why: Why::Site,
            context: Some(context.into()),
        }
    }
}
