//! Profiles: what a system's own documents say of its fields.
//!
//! Only the patterns that recognise a system are kept in memory. Its table is read when it is first met.

pub mod entry;
mod file;
pub mod pattern;

use std::io::Read;
use std::sync::{Arc, LazyLock, OnceLock};

use file::Section;
pub use file::conditions;
use flate2::read::DeflateDecoder;
use pattern::LastLevels;

use crate::lexicon::{Command, Lexicon, NO_QUANTITY};

/// Each file's name, the part of it that recognises its system, and all of it deflated.
const PACKED: &[(&str, &str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/profiles.rs"));

static BUILT_IN: LazyLock<Library> = LazyLock::new(|| {
    Library::new(PACKED.iter().map(|(name, heading, packed)| (*name, *heading, Text::Packed(packed))))
});

#[derive(Clone)]
enum Text {
    Packed(&'static [u8]),
    Plain(Arc<str>),
}

impl Text {
    /// A faulty file has none. Settings with one are refused, and the tests load every built-in one.
    fn sections(&self) -> Vec<Section> {
        file::sections(&self.unpacked()).unwrap_or_default()
    }

    fn unpacked(&self) -> Arc<str> {
        match self {
            Text::Plain(text) => text.clone(),
            Text::Packed(bytes) => {
                let mut text = String::new();
                let _ = DeflateDecoder::new(*bytes).read_to_string(&mut text);
                text.into()
            }
        }
    }
}

/// A system, or one of its models.
pub struct Profile {
    /// That of its file.
    pub name: Arc<str>,
    pub equipment: Option<String>,
    is_complete: bool,
    text: Text,
    section: usize,
    table: OnceLock<Box<Table>>,
}

struct Table {
    /// The most specific first, each with its alternatives.
    fields: Vec<(String, Vec<String>)>,
    index: LastLevels,
    commands: Vec<(String, Arc<Command>)>,
}

impl Profile {
    fn table(&self) -> &Table {
        self.table.get_or_init(|| {
            let Section { fields, none, commands, .. } = self.text.sections().swap_remove(self.section);
            let none = none.into_iter().map(|address| (address, vec![NO_QUANTITY.into()]));
            let mut fields: Vec<_> =
                fields.into_iter().map(|(address, entries)| (address, entries.0)).chain(none).collect();
            tiny_sort::stable::sort_by_key(&mut fields, |(address, _)| {
                std::cmp::Reverse(pattern::specificity(address))
            });
            let mut index = LastLevels::default();
            fields.iter().enumerate().for_each(|(id, (address, _))| index.insert(address, id));
            Box::new(Table { fields, index, commands: commands.into_iter().collect() })
        })
    }

    /// What it says of a field that goes by any of these addresses, which start after its base.
    pub fn entries<'a>(&self, addresses: impl Iterator<Item = &'a [&'a str]>) -> Option<&[String]> {
        let Table { fields, index, .. } = self.table();
        let best = |levels| index.candidates(levels).filter(|id| pattern::fits(&fields[*id].0, levels)).min();
        addresses.filter_map(best).min().map(|id| &fields[id].1[..])
    }

    pub fn has_commands(&self) -> bool {
        !self.table().commands.is_empty()
    }

    /// How a field is set that goes by any of these addresses.
    pub fn command(&self, addresses: &[&[&str]]) -> Option<Arc<Command>> {
        let all = self.table().commands.iter();
        let fitting = all.filter(|(own, _)| addresses.iter().any(|levels| pattern::fits(own, levels)));
        fitting.max_by_key(|(own, _)| pattern::specificity(own)).map(|(_, command)| command.clone())
    }

    /// Whether it claims to list every measurement beside this address.
    pub fn is_complete_at(&self, levels: &[&str]) -> bool {
        let Some((_, above)) = levels.split_last().filter(|_| self.is_complete) else { return false };
        self.table().fields.iter().any(|(address, _)| match address.rsplit_once('/') {
            Some((parent, _)) => parent != "#" && pattern::fits(parent, above),
            None => above.is_empty(),
        })
    }
}

#[derive(Default)]
struct Library {
    profiles: Vec<Profile>,
    /// Each with the position of its profile.
    bases: Vec<(Box<str>, usize)>,
    signs: Vec<(Box<str>, usize)>,
    base_index: LastLevels,
    sign_index: LastLevels,
}

impl Library {
    fn new<'a>(files: impl Iterator<Item = (&'a str, &'a str, Text)>) -> Library {
        let mut library = Library::default();
        for (name, heading, text) in files {
            let (name, sections) = (Arc::<str>::from(name), file::sections(heading).unwrap_or_default());
            let of_file = sections.last().and_then(|whole| whole.equipment.clone());
            for (section, Section { base, signs, equipment, is_complete, .. }) in
                sections.into_iter().enumerate()
            {
                let position = library.profiles.len();
                for base in base {
                    library.base_index.insert(&base, library.bases.len());
                    library.bases.push((base.into(), position));
                }
                for sign in signs {
                    let (first, _) = conditions(&sign).next().unwrap_or_default();
                    library.sign_index.insert(first, library.signs.len());
                    library.signs.push((sign.into(), position));
                }
                let (name, text, equipment) = (name.clone(), text.clone(), equipment.or(of_file.clone()));
                library.profiles.push(Profile {
                    name,
                    equipment,
                    is_complete,
                    text,
                    section,
                    table: OnceLock::new(),
                });
            }
        }
        library
    }
}

/// The user's profiles, which come first, and the built-in ones.
#[derive(Clone)]
pub struct Profiles {
    own: Arc<Library>,
    has_built_in: bool,
}

/// Where a profile stands among all. The earlier wins.
pub type Rank = (usize, usize);

impl Profiles {
    /// `own` are names and texts. One with a built-in profile's name takes its place.
    pub fn new(own: &[(String, Arc<str>)], has_built_in: bool) -> Profiles {
        let own =
            Library::new(own.iter().map(|(name, text)| (name.as_str(), &**text, Text::Plain(text.clone()))));
        Profiles { own: own.into(), has_built_in }
    }

    fn libraries(&self) -> impl Iterator<Item = (usize, &Library)> {
        [&*self.own].into_iter().chain(self.has_built_in.then(|| &*BUILT_IN)).enumerate()
    }

    pub fn get(&self, (library, position): Rank) -> Option<&Profile> {
        let is_replaced = |one: &Profile| self.own.profiles.iter().any(|own| own.name == one.name);
        match library {
            0 => self.own.profiles.get(position),
            _ => BUILT_IN.profiles.get(position).filter(|one| !is_replaced(one)),
        }
    }

    /// Those whose base these levels end with.
    pub fn with_base(&self, levels: &[&str]) -> Vec<Rank> {
        let all = self.libraries().flat_map(|(at, library)| {
            let bases = library.base_index.candidates(levels).map(|id| &library.bases[id]);
            let fitting = bases.filter(|(base, _)| pattern::start_of_ending(base, levels).is_some());
            fitting.map(move |(_, position)| (at, *position))
        });
        all.collect()
    }

    /// The signs whose first address these levels end with, each with the number of levels before that.
    pub fn signs_in(&self, levels: &[&str]) -> Vec<(Rank, &str, usize)> {
        let all = self.libraries().flat_map(|(at, library)| {
            library.sign_index.candidates(levels).filter_map(move |id| {
                let (sign, position) = &library.signs[id];
                let start = pattern::start_of_ending(conditions(sign).next()?.0, levels)?;
                Some(((at, *position), &**sign, start))
            })
        });
        all.collect()
    }

    /// Those that have this very sign.
    pub fn with_sign(&self, sign: &str) -> Vec<Rank> {
        let all = self.libraries().flat_map(|(at, library)| {
            library.signs.iter().filter(|(own, _)| **own == *sign).map(move |(_, position)| (at, *position))
        });
        all.collect()
    }
}

/// Everything that is wrong with a profile's text.
pub fn faults(text: &str, lexicon: &Lexicon) -> Vec<String> {
    match file::sections(text) {
        Ok(all) if all.iter().all(Section::is_empty) => {
            vec!["it has no `[fields]`".into()]
        }
        Ok(sections) => sections.iter().flat_map(|section| section.faults(lexicon)).collect(),
        Err(cause) => vec![cause],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_profiles_are_sound_and_name_their_sources() {
        let lexicon = Lexicon::default();
        assert!(PACKED.len() >= 60, "{}", PACKED.len());
        for (name, _, packed) in PACKED {
            let text = Text::Packed(packed);
            assert_eq!(faults(&text.unpacked(), &lexicon), [""; 0], "{name}");
            let whole = text.sections().pop().unwrap();
            assert!(!whole.about.is_empty() && !whole.source.is_empty(), "{name}");
        }
    }
}
