//! What a whole device shows: which kind of equipment it is, by all its fields and its sibling topics.

use foldhash::HashSet;
use tildemq_relatedness::words::is_number;

use super::fields::Field;
use super::meaning::Segment;
use super::outline::Class;
use super::shape::ShapeBuilder;
use crate::device::{channel_in, is_shared_level, stable_hash};
use crate::learning::{Certainty, Fact, Lesson};
use crate::lexicon::{Kind, Kinds, Lexicon};

/// So many different clues make a kind.
const CLUES: usize = 2;
/// Every plug has these, and would store them.
const COMMON: [&str; 5] = ["voltage", "current", "power", "energy", "frequency"];

#[derive(Default)]
pub struct Survey<'a> {
    pub kinds: Kinds<'a>,
    /// The message itself is about a room, as a thermostat's is, whatever plant it also speaks of.
    pub is_of_room: bool,
    /// The length of the start of the topic that its siblings share.
    pub family: usize,
    pub family_hash: u64,
    /// What is known of the family, and of the topic itself.
    facts: Vec<&'a Fact>,
    pub lessons: Vec<Lesson>,
}

impl Survey<'_> {
    pub fn knows(&self, fact: &Fact) -> bool {
        self.facts.contains(&fact)
    }

    pub fn chosen_unit(&self) -> Option<&str> {
        self.facts
            .iter()
            .find_map(|fact| if let Fact::ChosenUnit(unit) = fact { Some(unit.as_str()) } else { None })
    }

    /// A field's unit, whether it is in tenths of that, and how sure that is.
    pub fn unit_of(&self, wanted: &str) -> Option<(&str, bool, Certainty)> {
        self.facts.iter().find_map(|fact| match fact {
            Fact::Unit { path, unit, tenths, certainty } if path == wanted => {
                Some((&**unit, *tenths, *certainty))
            }
            _ => None,
        })
    }
}

impl<'a> ShapeBuilder<'a> {
    /// `topic` are the last levels of the topic, and `of_profiles` the equipment that profiles say it is.
    pub(super) fn survey(
        &self,
        topic: &[Segment<'a>],
        fields: &[Field<'a>],
        of_profiles: impl Iterator<Item = &'a str>,
    ) -> Survey<'a> {
        let (lexicon, equipment) = (self.lexicon, &self.lexicon.equipment);
        let is_bare = self.is_bare(fields);
        let family = family(self.topic, topic, is_bare, lexicon);
        let is_own = |(length, fact): &(usize, &Fact)| {
            *length == self.topic.len()
                || *length == family
                    && !matches!(
                        fact,
                        Fact::Unit { .. } | Fact::Falls(_) | Fact::Typical(_) | Fact::HumidHeat
                    )
        };
        let facts = self.learnt.about(self.topic).filter(is_own).map(|(_, fact)| fact).collect();
        let mut survey =
            Survey { family, family_hash: stable_hash(&self.topic[..family]), facts, ..Survey::default() };
        of_profiles.filter_map(|name| equipment.kind(name)).for_each(|kind| survey.kinds.add(kind));

        let (above, last) = topic.split_at(topic.len().saturating_sub(usize::from(is_bare)));
        // A `boiler room` is no boiler.
        let is_room = |level: &&Segment<'_>| level.meanings().any(|word| word == "room");
        let named: Vec<&str> =
            above.iter().filter(|level| !is_room(level)).flat_map(Segment::meanings).collect();
        let mut keys: HashSet<(&str, bool)> = HashSet::default();
        for field in fields {
            let is_number = matches!(self.outline.class(field.node), Class::Number);
            let names = field.keys.iter().chain(field.labels.first());
            keys.extend(names.map(|key| (*key, is_number && field.keys.last() == Some(key))));
        }
        let keys =
            keys.into_iter().map(|(key, is_own)| (self.segments.read(key, false, false, lexicon), is_own));
        let names: Vec<_> = keys.chain(last.iter().map(|level| (level.clone(), true))).collect();
        let words: HashSet<&str> =
            names.iter().flat_map(|(name, _)| name.meanings()).chain(named.clone()).collect();
        let symbols: HashSet<&str> = names
            .iter()
            .filter(|(_, is_own)| *is_own)
            .filter_map(|(name, _)| sole_word(name, lexicon))
            .collect();
        survey.is_of_room = words.iter().any(|word| equipment.of_rooms.has(word));

        for kind in &equipment.kinds {
            if named.iter().any(|word| kind.names.has(word)) {
                survey.kinds.add(kind);
            } else if !survey.kinds.has(&kind.name) {
                survey.weigh(kind, &words, &symbols);
            }
        }
        // Its own fields are all that a lone topic has to show.
        if family == self.topic.len() {
            survey.lessons.clear();
        }
        survey
    }

    /// Whether the topic's last level names the value, which is the payload or in an envelope.
    pub(super) fn is_bare(&self, fields: &[Field<'_>]) -> bool {
        let is_value = |key: &&str| self.lexicon.grammar.keys.value.has(key);
        fields.iter().any(|field| field.keys.iter().all(is_value) && field.labels.is_empty())
    }
}

impl<'a> Survey<'a> {
    /// Adds the kind if there is enough to show it, and notes the clues that its siblings do not know yet.
    fn weigh(&mut self, kind: &'a Kind, words: &HashSet<&str>, symbols: &HashSet<&str>) {
        let known: Vec<&str> = (self.facts.iter())
            .filter_map(|fact| if let Fact::Clue(word) = fact { Some(word.as_str()) } else { None })
            .collect();
        let is_clue = |word: &&str| kind.clues.has(word) || kind.names.has(word);
        let has_set = |has: &dyn Fn(&str) -> bool| {
            kind.sets.iter().any(|set| set.split(' ').all(|choices| choices.split('|').any(has)))
        };
        let count = known.iter().copied().filter(is_clue).count();
        if count >= CLUES || has_set(&|word| known.contains(&word)) {
            return self.kinds.add(kind);
        }
        let mut new: Vec<&str> =
            words.iter().copied().filter(is_clue).filter(|word| !known.contains(word)).collect();
        tiny_sort::stable::sort(&mut new);
        new.truncate(CLUES - count);
        if count + new.len() >= CLUES || has_set(&|word| known.contains(&word) || symbols.contains(word)) {
            self.kinds.add(kind);
        }
        let rare =
            kind.sets.iter().flat_map(|set| set.split([' ', '|'])).filter(|word| !COMMON.contains(word));
        new.extend(rare.filter(|word| symbols.contains(word) && !known.contains(word)));
        self.lessons.extend(new.into_iter().map(|word| (self.family, Fact::Clue(word.into()))));
    }
}

/// The `u` of `U_L1`.
fn sole_word<'s>(name: &'s Segment<'_>, lexicon: &Lexicon) -> Option<&'s str> {
    let says_more =
        |word: &&str| !is_number(word) && (*word == "current" || !lexicon.grammar.fillers.has(word));
    let mut words = name.meanings().filter(says_more);
    words.next().filter(|_| words.next().is_none())
}

/// The length of `plant/deye` in `plant/deye/dc/pv1/power`: the topic, less the levels that name a value or a part.
fn family(whole: &str, levels: &[Segment<'_>], is_bare: bool, lexicon: &Lexicon) -> usize {
    let words = &lexicon.devices.topics;
    let is_part = |level: &Segment<'_>| {
        let is_listed = |word: &str| lexicon.equipment.parts.has(word) || lexicon.is_name(word);
        let mut named = level.meanings().filter(|word| !is_number(word)).peekable();
        words.kinds.has(level.text)
            || words.last_kinds.has(level.text)
            || channel_in(level.text, lexicon).is_some()
            || named.peek().is_some() && named.all(is_listed)
    };
    // A short number is a channel only below a serial number or a part: `floor/2` is a place.
    let is_channel = |level: &Segment<'_>, above: &Segment<'_>| {
        level.text.len() <= 2
            && is_number(level.text)
            && (crate::tag::is_identifier(above.text) || is_part(above))
    };
    let (mut length, mut names_value) = (whole.len(), is_bare);
    for pair in levels.windows(2).rev() {
        let (above, level) = (&pair[0], &pair[1]);
        if !(names_value || is_part(level) || is_channel(level, above)) {
            break;
        }
        names_value &= level.is_transparent(lexicon);
        if is_shared_level(above.text, lexicon) && !is_part(above) {
            break;
        }
        length -= level.text.len() + 1;
    }
    length
}
