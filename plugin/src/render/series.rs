//! A point's sample as time-series stores take it: a number under a name, with labels.

use crate::lexicon::Unit;
use crate::number::Number;

/// Stores cut or drop what is much longer.
const MAX_LABEL_BYTES: usize = 256;

/// Those that all of a device's points share. What is not known is empty.
#[derive(Default)]
pub struct Labels {
    pub device: String,
    pub name: String,
    pub room: String,
    pub floor: String,
    pub building: String,
    pub site: String,
}

pub struct Sample<'a> {
    /// Its quantity, or `value` for a field that has none.
    pub measure: &'a str,
    pub point: String,
    pub role: String,
    /// A truth is 0 or 1.
    pub number: Number,
    pub unit: Option<&'a Unit>,
}

impl Sample<'_> {
    /// The labels that have values, in the order of their names.
    pub fn labels<'a>(&'a self, shared: &'a Labels) -> impl Iterator<Item = (&'static str, &'a str)> {
        let Labels { device, name, room, floor, building, site } = shared;
        [
            ("building", building),
            ("device", device),
            ("floor", floor),
            ("name", name),
            ("point", &self.point),
            ("role", &self.role),
            ("room", room),
            ("site", site),
        ]
        .map(|(label, text)| (label, &text[..text.floor_char_boundary(MAX_LABEL_BYTES)]))
        .into_iter()
        .filter(|(_, text)| !text.is_empty())
    }

    /// Its measure in lower-case ASCII letters, digits and `_`, since a user's quantity may have any name.
    pub fn plain_measure(&self) -> String {
        let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
        self.measure.chars().map(plain).collect::<String>().trim_matches('_').into()
    }
}
