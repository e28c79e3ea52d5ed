//! What a name says besides its quantity, and how well a reading's qualifiers match a term's.

use serde::{Deserialize, Serialize};
use tildemq_relatedness::words::is_number;

use super::meaning::Segment;
use crate::device::stable_hash;
use crate::lexicon::{Lexicon, Qualifier, Quantity, Word, WordSet};

/// The score of a reading with words in its name that the term did not ask for.
const UNASKED_WORDS: f32 = 0.95;
/// The score of a reading that lacks a word of the term. It is below the default `min`.
const MISSING_WORD: f32 = 0.3;
/// The score of a reading with a qualifier that stands in for the one asked.
const AKIN: f32 = 0.95;

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Qualifiers {
    stated: Vec<Stated>,
    /// The name's remaining words and numbers.
    pub others: Vec<String>,
    /// The name has the word `phase` or `channel`.
    names_channel: bool,
    /// Which phase or channel a reading is, counted from 1, where its place in the message or the topic says so.
    pub channel: Option<u8>,
    /// Its device is plant, on which what is not said is not the usual thing.
    pub is_on_plant: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
struct Stated {
    qualifier: Qualifier,
    /// The position of its word among the qualifier's `kinds`.
    kind: Option<u8>,
    origin: Origin,
}

/// Only what a name says ranks its reading below another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Origin {
    #[default]
    Name,
    Topic,
    Equipment,
}

/// A qualifier in `format=readings`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QualifierDescription {
    word: String,
    group: u8,
    #[serde(skip_serializing_if = "is_default")]
    from: Origin,
    /// The word is one of the qualifier's kinds, and no mere name for it.
    #[serde(skip_serializing_if = "is_default")]
    kind: bool,
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Stated {
    fn new(qualifier: Qualifier, word: &str, origin: Origin, lexicon: &Lexicon) -> Stated {
        let kind = lexicon.grammar.qualifiers.get(qualifier).kinds.iter().position(|kind| kind == word);
        Stated { qualifier, kind: kind.map(|position| position as u8), origin }
    }

    fn word<'l>(&self, lexicon: &'l Lexicon) -> &'l str {
        let definition = lexicon.grammar.qualifiers.get(self.qualifier);
        self.kind.map_or(definition.words.first(), |kind| &definition.kinds[usize::from(kind)])
    }

    fn is_other_kind(&self, other: &Stated) -> bool {
        self.kind.zip(other.kind).is_some_and(|(own, other)| own != other)
    }

    fn is_implied(&self) -> bool {
        self.origin != Origin::Name
    }
}

impl Qualifiers {
    pub fn new(
        words: &[Word],
        used: &[usize],
        above: &[Segment<'_>],
        quantity: &Quantity,
        lexicon: &Lexicon,
    ) -> Qualifiers {
        let grammar = &lexicon.grammar;
        let own = find_qualifiers(words, quantity, lexicon, |position, qualifier| {
            !used.contains(&position) || grammar.qualifiers.group(qualifier).counts_in_name
        });
        let mut stated: Vec<Stated> = own
            .iter()
            .map(|&(at, qualifier)| Stated::new(qualifier, &words[at].meaning, Origin::Name, lexicon))
            .collect();
        let holds = |nearer: &Stated, outer: Qualifier| {
            is_among(outer, &grammar.qualifiers.get(nearer.qualifier).holds, lexicon)
        };
        for segment in above.iter().rev() {
            // `FlowTemp` is as much a name above a key `temp` as by itself.
            let is_name = used
                .iter()
                .any(|at| segment.meanings().next_back() == words.get(*at).map(|word| &*word.meaning));
            let counts = |position: usize, qualifier: Qualifier| {
                (is_name && position + 1 < segment.words.len()
                    || !grammar.qualifiers.only_in_names.has(&segment.words[position].meaning))
                    && (!segment.in_topic || grammar.qualifiers.group(qualifier).in_topics)
                    && stated
                        .iter()
                        .all(|nearer| nearer.qualifier.group != qualifier.group || holds(nearer, qualifier))
            };
            let origin = if segment.in_topic { Origin::Topic } else { Origin::Name };
            let found = find_qualifiers(&segment.words, quantity, lexicon, counts);
            stated.extend(
                found
                    .into_iter()
                    .map(|(at, one)| Stated::new(one, &segment.words[at].meaning, origin, lexicon)),
            );
        }
        let spare = words
            .iter()
            .enumerate()
            .filter(|(position, _)| !used.contains(position) && own.iter().all(|(at, _)| at != position));
        let others = spare.map(|(_, word)| word.meaning.as_str()).filter(|word| {
            !grammar.fillers.has(word) && !grammar.values.has(word) && !quantity.tolerates(word)
        });
        let phase = |word: &str| {
            grammar.phases.iter().take(3).position(|letter| letter == word).filter(|_| quantity.phased)
        };
        Qualifiers {
            stated,
            names_channel: words.iter().any(|word| ["phase", "channel"].contains(&word.meaning.as_str())),
            channel: None,
            is_on_plant: false,
            others: others
                .map(|word| phase(word).map_or(word.into(), |index| (index + 1).to_string()))
                .collect(),
        }
    }

    pub fn describe(&self, lexicon: &Lexicon) -> Vec<QualifierDescription> {
        let describe = |one: &Stated| QualifierDescription {
            word: one.word(lexicon).into(),
            group: one.qualifier.group,
            from: one.origin,
            kind: one.kind.is_some(),
        };
        self.stated.iter().map(describe).collect()
    }

    /// One that only a later release knows stays a word of the name.
    pub fn add_described(&mut self, described: &QualifierDescription, lexicon: &Lexicon) {
        let QualifierDescription { word, group, from, kind } = described;
        match lexicon.qualifiers_of(word).iter().find(|one| one.group == *group) {
            Some(&one) => self.stated.push(Stated::new(one, if *kind { word } else { "" }, *from, lexicon)),
            None => self.others.push(word.clone()),
        }
    }

    pub fn add(&mut self, word: &str, lexicon: &Lexicon) {
        self.stated.extend(
            lexicon.qualifiers_of(word).iter().map(|&one| Stated::new(one, word, Origin::Name, lexicon)),
        );
    }

    /// Adds a word as if the name had it.
    pub fn state(&mut self, word: &str, quantity: &Quantity, lexicon: &Lexicon) {
        match lexicon.qualifiers_of(word).iter().find(|one| applies(**one, quantity, lexicon)) {
            Some(&qualifier) if !self.has(qualifier) => {
                self.stated.push(Stated::new(qualifier, word, Origin::Name, lexicon))
            }
            Some(_) => {}
            None => self.others.push(word.into()),
        }
    }

    pub fn imply(&mut self, word: &str, quantity: &Quantity, lexicon: &Lexicon) {
        for &qualifier in lexicon.qualifiers_of(word) {
            let is_open =
                qualifier.is_place() || self.stated.iter().all(|own| own.qualifier.group != qualifier.group);
            if is_open && !self.has(qualifier) && applies(qualifier, quantity, lexicon) {
                self.stated.push(Stated::new(qualifier, word, Origin::Equipment, lexicon));
            }
        }
    }

    pub fn remove(&mut self, word: &str, lexicon: &Lexicon) {
        self.stated.retain(|stated| !lexicon.qualifiers_of(word).contains(&stated.qualifier));
    }

    /// Takes the phase or the number from a field's own name, if a stated role has none.
    pub fn number_as(&mut self, own: Qualifiers) {
        if !self.others.iter().any(|word| is_number(word)) {
            self.others.extend(own.others.into_iter().filter(|word| is_number(word)));
        }
    }

    pub fn names_equipment(&self, lexicon: &Lexicon) -> bool {
        self.others.iter().any(|word| lexicon.equipment.runs.has(word))
    }

    /// In words that a rule's `role` reads back.
    pub fn words<'a>(&'a self, has_implied: bool, lexicon: &'a Lexicon) -> Vec<&'a str> {
        let stated = self.stated.iter().filter(|stated| has_implied || !stated.is_implied());
        let stated = stated.map(|stated| stated.word(lexicon));
        let others =
            self.others.iter().map(String::as_str).filter(|word| is_number(word) || lexicon.knows(word));
        let mut words: Vec<_> = stated.chain(others).collect();
        words.dedup();
        words
    }

    pub fn has_word(&self, word: &str, lexicon: &Lexicon) -> bool {
        lexicon.qualifiers_of(word).iter().any(|qualifier| self.has(*qualifier))
    }

    /// Those of the topic count only where no words are excepted.
    pub fn has_place_besides(&self, words: &WordSet, lexicon: &Lexicon) -> bool {
        let counts = |stated: &&Stated| !stated.is_implied() || words.is_empty();
        let mut places =
            self.stated.iter().filter(counts).map(|stated| stated.qualifier).filter(|one| one.is_place());
        places.any(|place| !is_among(place, words, lexicon))
    }

    /// A place in its name that is not the usual one, and that a term has not asked for.
    pub fn unasked_place<'l>(&self, asked: &Qualifiers, lexicon: &'l Lexicon) -> Option<&'l str> {
        let is_unasked = |stated: &&Stated| {
            stated.qualifier.is_place()
                && stated.origin != Origin::Topic
                && !lexicon.grammar.qualifiers.get(stated.qualifier).is_default
                && !asked.has(stated.qualifier)
        };
        self.stated.iter().find(is_unasked).map(|stated| stated.word(lexicon))
    }

    /// Whether it has no place but these, in its name or in its topic.
    pub fn is_only_in(&self, places: &WordSet, lexicon: &Lexicon) -> bool {
        let mut own = self.stated.iter().map(|stated| stated.qualifier).filter(|one| one.is_place());
        own.all(|place| is_among(place, places, lexicon))
    }

    /// Equal for names that say the same, whether in a topic or in a key.
    pub fn digest(&self) -> u64 {
        self.others.iter().map(|word| stable_hash(word)).fold(self.digest_of_role(), u64::wrapping_add)
    }

    /// The part of the digest that says what it is for, and not whose it is.
    pub fn digest_of_role(&self) -> u64 {
        let stated = self.stated.iter().filter(|stated| stated.origin != Origin::Equipment);
        let stated = stated.map(|stated| stable_hash(&format!("{:?}", stated.qualifier)));
        stated.fold(0, u64::wrapping_add)
    }

    fn has(&self, qualifier: Qualifier) -> bool {
        self.stated.iter().any(|stated| stated.qualifier == qualifier)
    }

    /// How well `reading` answers this term's qualifiers. `mentions` scores a word against the reading's path and topic.
    pub fn score(
        &self,
        reading: &Qualifiers,
        lexicon: &Lexicon,
        mut mentions: impl FnMut(&str) -> f32,
    ) -> f32 {
        let definitions = &lexicon.grammar.qualifiers;
        let mut score = 1.0;
        for own @ &Stated { qualifier, .. } in &self.stated {
            let asked = definitions.get(qualifier);
            let of_group = || {
                reading
                    .stated
                    .iter()
                    .map(|stated| stated.qualifier)
                    .filter(|one| one.group == qualifier.group)
            };
            let same = || reading.stated.iter().filter(|found| found.qualifier == qualifier);
            let is_unasked_part = |found: Qualifier| definitions.get(found).is_part && !self.has(found);
            let says_any = of_group().next().is_some();
            score *= match () {
                _ if asked.excludes_parts && of_group().any(is_unasked_part) => 0.0,
                _ if same().any(|found| !found.is_other_kind(own)) => 1.0,
                _ if says_any && !of_group().any(|found| is_among(found, &asked.akin, lexicon)) => 0.0,
                _ if asked.is_strict_on_plant && reading.is_on_plant => MISSING_WORD,
                _ if says_any => AKIN,
                _ => asked.unstated,
            };
        }
        // Places and unknown words cost once between them, so that `boiler_temp` ties with `kitchen_temp`.
        let mut specific =
            if reading.others.iter().any(|word| !self.others.contains(word)) { UNASKED_WORDS } else { 1.0 };
        for stated in reading.stated.iter().filter(|stated| !self.has(stated.qualifier)) {
            let unasked = definitions.get(stated.qualifier).unasked;
            let stands_for =
                |asked: &Stated| is_among(stated.qualifier, &definitions.get(asked.qualifier).akin, lexicon);
            if stated.is_implied() && unasked > 0.0 || self.stated.iter().any(stands_for) {
                continue;
            } else if stated.qualifier.is_place() {
                specific = unasked.min(specific);
            } else {
                score *= unasked;
            }
        }
        for word in self.others.iter().filter(|word| !reading.others.contains(word)) {
            score *= match mentions(word) {
                // A number elsewhere in the path is some other number, if the name has one of its own.
                _ if is_number(word) && reading.others.iter().any(|other| is_number(other)) => 0.0,
                _ if self.names_channel && is_number(word) && reading.channel.is_some() => {
                    f32::from(word.parse().ok() == reading.channel)
                }
                mentioned if mentioned >= 0.5 => mentioned,
                _ => MISSING_WORD,
            };
        }
        score * specific
    }
}

fn is_among(qualifier: Qualifier, words: &WordSet, lexicon: &Lexicon) -> bool {
    words.iter().any(|word| lexicon.qualifiers_of(word).contains(&qualifier))
}

fn applies(qualifier: Qualifier, quantity: &Quantity, lexicon: &Lexicon) -> bool {
    let only_for = &lexicon.grammar.qualifiers.get(qualifier).only_for;
    match () {
        _ if !only_for.is_empty() => only_for.has(&quantity.name),
        // What runs is told by the words that are left.
        _ if quantity.is_flag && quantity.keeps_field => false,
        // The `low` of `battery_low` is no minimum.
        _ => qualifier.is_place() || !quantity.is_flag,
    }
}

/// The qualifiers among `words`, with their positions.
fn find_qualifiers(
    words: &[Word],
    quantity: &Quantity,
    lexicon: &Lexicon,
    counts: impl Fn(usize, Qualifier) -> bool,
) -> Vec<(usize, Qualifier)> {
    let grammar = &lexicon.grammar;
    let is_default = |qualifier: Qualifier| grammar.qualifiers.get(qualifier).is_default;
    let mut found: Vec<(usize, Qualifier)> = Vec::new();
    for (position, word) in words.iter().enumerate() {
        let is_label = grammar.labels.has(&word.meaning);
        let is_numbered = words[position.saturating_sub(1)..words.len().min(position + 2)]
            .iter()
            .any(|near| is_number(&near.meaning));
        for &qualifier in lexicon.qualifiers_of(&word.meaning) {
            // `floor 2` is a storey, where `floor` is what is underfoot.
            if !applies(qualifier, quantity, lexicon)
                || !counts(position, qualifier)
                || is_label && is_numbered && !is_default(qualifier)
            {
                continue;
            }
            if is_label && is_default(qualifier) {
                found.retain(|(_, earlier)| earlier.group != qualifier.group);
            }
            found.push((position, qualifier));
        }
    }
    if found.iter().any(|&(_, qualifier)| qualifier.is_place() && !is_default(qualifier)) {
        found.retain(|&(_, qualifier)| !is_default(qualifier));
    }
    found
}
