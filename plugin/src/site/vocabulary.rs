//! What a heading, a class or a relation stands for, by `data/site.toml`.

use std::sync::{Arc, LazyLock};

use foldhash::HashSet;
use oxrdf::NamedNode;
use serde::Deserialize;
use tildemq_relatedness::words;

/// The score of another word for the same kind of place, and of `location` for a room.
const SAME_PLACE: f32 = 0.95;
const SOME_PLACE: f32 = 0.7;

pub static VOCABULARY: LazyLock<Vocabulary> =
    LazyLock::new(|| crate::lexicon::built_in(include_str!("../../data/site.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vocabulary {
    suffixes: List,
    pub devices: List,
    pub identifiers: List,
    pub labels: List,
    pub counters: List,
    pub topics: List,
    pub clients: List,
    pub tags: List,
    pub addresses: List,
    pub address_ends: List,
    pub address_commands: List,
    pub address_fields: List,
    pub classes: List,
    pub units: List,
    pub uses: List,
    pub room_uses: List,
    pub floor_numbers: List,
    pub controllers: List,
    pub served_places: List,
    pub aside: List,
    pub fed_by: List,
    pub points: List,
    pub relations: Relations,
    place: Vec<Place>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Relations {
    pub up: List,
    pub down: List,
    pub serves: List,
    pub served: List,
    pub hosted: List,
    pub same: List,
    pub submeters: List,
    pub submeter_of: List,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Place {
    /// 0 is a place of any size.
    pub size: u8,
    #[serde(default)]
    pub has_rooms: bool,
    name: String,
    /// Its class in today's Brick.
    class: String,
    words: List,
    /// These count only within a place's own name.
    #[serde(default)]
    pub short_words: List,
    #[serde(default)]
    classes: List,
}

impl Place {
    /// One of its words, and always the same.
    pub fn word(&self) -> &str {
        self.words.0.iter().min().map_or("", String::as_str)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn class(&self) -> NamedNode {
        NamedNode::new_unchecked(crate::brick::iri(&self.class))
    }

    /// Whether it is a larger kind. Nothing is known of a place of any size.
    pub fn holds(&self, other: &Place) -> bool {
        self.size > other.size && other.size > 0
    }

    pub fn is_site(&self) -> bool {
        self.words.has_key("site")
    }
}

impl PartialEq for Place {
    fn eq(&self, other: &Place) -> bool {
        std::ptr::eq(self, other)
    }
}

#[derive(Default, Deserialize)]
#[serde(from = "String")]
pub struct List(HashSet<String>);

impl From<String> for List {
    fn from(text: String) -> List {
        List(text.split(',').map(words::key).collect())
    }
}

impl List {
    pub fn has(&self, name: &Name) -> bool {
        self.0.contains(&name.key) || self.0.contains(&name.bare)
    }

    pub fn has_key(&self, key: &str) -> bool {
        self.0.contains(key)
    }
}

/// A heading, a class or a relation.
#[derive(Clone, PartialEq)]
pub struct Name {
    pub text: Arc<str>,
    pub key: String,
    /// The key without what only decorates it: `room` for `Room No.`, `owner` for `hasOwner`.
    pub bare: String,
    /// What stands in brackets after it, which may be a unit.
    pub note: Option<String>,
    pub place: Option<&'static Place>,
    pub is_class: bool,
    /// For a class of equipment, the keys of the classes above it.
    pub kinds: Vec<String>,
}

impl Name {
    pub fn new(text: &str) -> Name {
        let bracketed = text.strip_suffix([')', ']']).and_then(|rest| rest.rsplit_once(['(', '[']));
        let (main, note) =
            bracketed.filter(|(main, _)| !main.is_empty()).map_or((text, None), |(a, b)| (a, Some(b)));
        let mut words = words::split(main);
        if words.len() > 1 && ["has", "mqtt"].contains(&words[0].as_str()) {
            words.remove(0);
        }
        if words.len() > 1 {
            words.pop_if(|last| VOCABULARY.suffixes.has_key(last) || ["#", "*"].contains(&last.as_str()));
        }
        let bare = words.concat();
        let place = VOCABULARY.place.iter().find(|place| place.words.has_key(&bare));
        Name {
            text: text.into(),
            key: words::key(main),
            bare,
            note: note.map(String::from),
            place,
            is_class: false,
            kinds: Vec::new(),
        }
    }

    pub fn class(text: &str) -> Name {
        Name { is_class: true, ..Name::new(text) }
    }

    /// The places that label a time series.
    pub fn labelled_places() -> &'static [Name; 4] {
        static NAMES: LazyLock<[Name; 4]> =
            LazyLock::new(|| ["room", "floor", "building", "site"].map(Name::new));
        &NAMES
    }

    /// A `Conference_Room` is a room, and so is an `Office`.
    pub fn of_class(text: &str) -> Name {
        let (name, last) = (Name::new(text), words::split(text).pop().unwrap_or_default());
        // A `Water_Level` is no storey.
        let ends_in = |place: &Place| place.size > 0 && place.words.has_key(&last) && last != "level";
        let is_kind_of = |place: &&Place| place.classes.has_key(&last) || ends_in(place);
        let listed = VOCABULARY.place.iter().find(|place| place.classes.has_key(&name.key));
        Name { place: name.place.or(listed).or(VOCABULARY.place.iter().find(is_kind_of)), ..name }
    }

    /// What the rows of a table with this name are: `room` for `Rooms`.
    pub fn of_rows(table: &str) -> Name {
        let mut words = words::split(table);
        words.retain(|word| !["list", "table", "tbl"].contains(&word.as_str()));
        let plural = words.join(" ");
        let singulars = [("ies", "y"), ("ses", "s"), ("s", ""), ("en", ""), ("n", ""), ("e", "")].map(
            |(ending, instead)| {
                plural.strip_suffix(ending).map(|stem| Name::new(&format!("{stem}{instead}")))
            },
        );
        let is_known =
            |name: &&Name| name.place.is_some() || VOCABULARY.devices.has(name) || VOCABULARY.aside.has(name);
        let whole = Name::new(&plural);
        let known = [&whole].into_iter().chain(singulars.iter().flatten()).find(is_known);
        known.or(singulars[0].as_ref()).or(singulars[2].as_ref()).unwrap_or(&whole).clone()
    }

    /// `room_id`, whose values are not what people call the room.
    pub fn is_id(&self) -> bool {
        self.key.strip_suffix("id") == Some(&self.bare)
    }

    pub fn means(&self, other: &Name) -> bool {
        self.bare == other.bare || self.place.is_some() && self.place == other.place
    }

    /// Whether a term without `~` is this name.
    pub fn is_called(&self, key: &str) -> bool {
        self.key == key || self.bare == key || self.kinds.iter().any(|kind| kind == key)
    }

    /// Whether its values say which device something is.
    pub fn identifies(&self) -> bool {
        let Vocabulary { devices, addresses, identifiers, labels, .. } = &*VOCABULARY;
        devices.has(self)
            || addresses.has(self)
            || identifiers.has_key(&self.key)
            || labels.has_key(&self.key)
    }
}

/// How well a name answers a term that is a kind of place.
pub fn place_score(asked: &Place, found: &Name) -> f32 {
    match found.place {
        Some(place) if place == asked => SAME_PLACE,
        Some(place) if asked.size == 0 || asked.size + place.size == 1 => SOME_PLACE,
        _ => 0.0,
    }
}

/// The keys of a class's ancestors, if it is one of equipment.
pub fn kinds_of_equipment<'a>(ancestors: impl Iterator<Item = &'a str>) -> Vec<String> {
    let keys: Vec<_> = ancestors.filter(|name| !name.starts_with("rec:")).map(words::key).collect();
    if keys.iter().any(|key| key == "equipment") { keys } else { Vec::new() }
}
