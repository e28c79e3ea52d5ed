//! Settles one field's quantity and unit from everything that speaks of it, by precedence.

use std::sync::Arc;

use tildemq_relatedness::words::is_number;

use super::candidates::Clues;
use super::confidence::{Confidence, Doubt};
use super::decoding::Decoding;
use super::fields::Field;
use super::meaning::{Meaning, Segment, names_equipment, understand};
use super::names::Names;
use super::outline::{Class, Outline};
use super::qualifiers::Qualifiers;
use super::reading::{Reading, View, Why};
use super::roles;
use super::segments::Segments;
use super::survey::Survey;
use super::unit::{ChosenUnit, UnitEvidence, UnitFrom};
use crate::decode::NodeId;
use crate::device::stable_hash;
use crate::discovery::Hint;
use crate::learning::{Fact, Lesson};
use crate::lexicon::{FieldRule, Lexicon, Name, Quantity, Range, Strength, Unit};

const MAX_FIELDS_OF_A_SENSOR: usize = 12;

/// What the config, a device's announcements and its vendor's conventions say of a field.
#[derive(Clone, Default)]
pub struct Advice<'a> {
    pub config: FieldRule,
    pub discovery: Hint,
    pub convention: FieldRule,
    pub vendor: &'static str,
    /// The profile that `convention` is from.
    pub profile: Option<Arc<str>>,
    /// A profile lists all measurements beside it, and not this.
    pub is_unlisted: bool,
    /// It is read without the quantities that keep their fields.
    pub is_as_written: bool,
    /// A unit published on a topic beside the value's.
    pub sibling_unit: Option<&'a str>,
    pub site_unit: Option<&'a str>,
    /// The name in `convention` is the class of a point in the site's model.
    pub is_of_site: bool,
}

impl Advice<'_> {
    /// A user's own name for the field says its role too.
    fn role(&self) -> Option<&str> {
        self.config.role.as_deref().or(self.convention.role.as_deref().filter(|_| self.config.name.is_none()))
    }

    /// The name to read the field by, in place of its own.
    pub fn new_name(&self) -> Option<&str> {
        self.config.name.as_deref().or(self.convention.name.as_deref())
    }
}

pub struct Interpreter<'a> {
    pub lexicon: &'a Lexicon,
    pub segments: &'a Segments,
    pub outline: &'a Outline<'a>,
    pub topic: Vec<Segment<'a>>,
    pub near_equipment: bool,
    pub assumes_us_units: bool,
    pub topic_length: usize,
    pub survey: &'a Survey<'a>,
}

/// A reading, and the level of the topic that names it, if one does.
pub struct Interpreted {
    pub reading: Reading,
    pub named_by_level: Option<usize>,
    /// Only its unit says what it is.
    pub is_by_unit: bool,
    /// Equal for the measures of one phase, string or outlet, on whichever topics.
    pub circuit: u64,
    pub is_firmly_named: bool,
    pub lessons: Vec<Lesson>,
}

impl<'a> Interpreter<'a> {
    pub fn interpret(&self, field: &Field<'_>, advice: &Advice<'_>) -> Interpreted {
        let units = UnitEvidence::gather(self, field, advice);
        let index = field.index.map(|index| index.to_string());
        let own = self.segments(field, None, index.as_deref());
        let (segments, meaning) = self.best_meaning(field, advice, &own, units.telling(), units.in_value());
        let (quantity, why) = self.quantity(&meaning, advice);
        let name = meaning.name.filter(|name| Some(&name.quantity) == quantity.as_ref());
        let above = segments[..meaning.head].iter().rev().take(2).flat_map(Segment::meanings);
        let role = advice.role().map(|role| self.segments.read(role, false, false, self.lexicon));
        let words: Vec<&str> = match &role {
            Some(role) => role.meanings().collect(),
            None => meaning.words().chain(above).collect(),
        };
        // A letter may be a unit by chance, and so yields to an announcement.
        let in_name =
            meaning.unit.as_ref().filter(|_| !units.is_announced() || meaning.has_firm_unit(self.lexicon));
        let mut unit = units.choose(quantity.as_ref(), name, (in_name, &words));
        if let Some((quantity, (stated, UnitFrom::Payload))) = quantity.as_ref().zip(unit.known.as_ref())
            && units.telling().is_none()
            && meaning.is_by_unit_word(self.lexicon)
        {
            let guessed =
                self.guess(field, (quantity, name), &words).filter(|guessed| guessed.unit == *stated);
            unit.confidence =
                guessed.map(|guessed| guessed.confidence).filter(|one| one.withheld().is_some());
        }
        let (mut confidence, mut lessons) = (Confidence::CERTAIN, Vec::new());
        if let Some(quantity) = &quantity {
            let is_small_sensor =
                !self.survey.kinds.is_plant() && self.outline.len() <= MAX_FIELDS_OF_A_SENSOR;
            let above = &segments[..meaning.head];
            let by_name = self.confidence(field, (quantity, &why), (&meaning, above), &unit, advice);
            confidence = unit.confidence.map_or(by_name, |of_unit| by_name.and(of_unit, is_small_sensor));
            let may_teach = |(length, _): &Lesson| match *length == self.topic_length {
                true => by_name.withheld().is_none(),
                false => !by_name.is_below(self.lexicon.grammar.confidence.fair_name),
            };
            lessons.extend(unit.lesson.take().filter(may_teach));
            if matches!(why, Why::Name(_)) && confidence.withheld().is_none() {
                let by_value =
                    self.doubt_by_value(field, quantity, (by_name, unit.is_guessed()), &mut lessons);
                confidence = by_value.unwrap_or(confidence);
            }
        }
        let decoding = Decoding::new(
            field,
            advice,
            quantity.as_ref(),
            name.is_some() && meaning.is_inverted(),
            &mut unit,
            self.lexicon,
        );
        let qualifiers = quantity.as_ref().map(|quantity| {
            let mut qualifiers = self.qualifiers(&meaning, (&segments, role.as_ref()), quantity, advice);
            let is_stated = role.is_some() || advice.new_name().is_some();
            roles::apply(&mut qualifiers, (quantity, &words), (self.survey, is_stated), self.lexicon);
            // A profile would have said so, if it were the grid's.
            qualifiers.is_on_plant |= quantity.phased && advice.profile.is_some();
            qualifiers
        });
        let is_place = |word: &str| self.lexicon.qualifiers_of(word).iter().any(|one| one.is_place());
        let places = meaning.words().filter(|word| is_number(word) || is_place(word));
        let circuit = segments[..meaning.head].iter().map(|segment| segment.text).chain(places);
        let circuit = circuit.fold(0u64, |all, word| all.rotate_left(7) ^ stable_hash(word));

        // A renamed field still goes by its own name, and its siblings are still those of its own topic.
        let (naming, head) = match advice.new_name() {
            Some(_) => (&own, self.read(field.node, &own, None, advice).head),
            None => (&segments, meaning.head),
        };
        let mut names = Names::new(field, self.outline.key(field.node), naming, head, &self.lexicon.grammar);
        if let Some(announced) = advice.discovery.name.as_deref().filter(|name| *name != &*names.own) {
            names.parent = announced.into();
        }
        let has_subject =
            segments[meaning.head..].iter().flat_map(|segment| &*segment.words).nth(1).is_some();
        let is_setting = has_subject
            && matches!(&why, Why::Dismissed(word) if self.lexicon.grammar.not_measurements.anywhere.has(word));
        let reading = Reading {
            node: field.node,
            path: field.path.as_str().into(),
            names,
            quantity,
            unit: unit.known,
            qualifiers: qualifiers.unwrap_or_default(),
            confidence,
            view: View::Only,
            is_corrected: advice.config != FieldRule::default(),
            is_setting,
            is_echo: false,
            command: None,
            is_shared: self.outline.placing(field.node).is_shared,
            point: Default::default(),
            decoding,
            why,
            context: None,
        };
        Interpreted {
            reading,
            named_by_level: naming.get(head).filter(|segment| segment.in_topic).map(|_| head),
            is_by_unit: meaning.is_by_unit,
            circuit,
            is_firmly_named: name.is_none_or(|name| name.strength == Strength::Strong),
            lessons,
        }
    }

    /// That the field is of this quantity.
    fn confidence(
        &self,
        field: &Field<'_>,
        (quantity, why): (&Quantity, &Why),
        (meaning, above): (&Meaning<'_>, &[Segment<'_>]),
        unit: &ChosenUnit,
        advice: &Advice<'_>,
    ) -> Confidence {
        let (weights, outline) = (&self.lexicon.grammar.confidence, self.outline);
        let is_guessed = unit.is_guessed();
        let has_unit = unit.known.is_some() && !is_guessed;
        let list = field.index.and(outline.parent(field.node)).filter(|_| !has_unit);
        let is_in_long_list = |(list, most): (NodeId, usize)| outline.children(list).nth(most).is_some();
        match (why, meaning.name) {
            (Why::Config, _) => Confidence::CERTAIN,
            (Why::Name(_), _) if advice.is_unlisted => Confidence::new(weights.unlisted, Doubt::Unlisted),
            (Why::Name(_), _) if list.zip(quantity.most_channels).is_some_and(is_in_long_list) => {
                Confidence::new(weights.vague, Doubt::List)
            }
            (Why::Name(_), _) if quantity.phased && self.survey.knows(&Fact::Falls(field.path.clone())) => {
                Confidence::new(weights.unusual_size, Doubt::Falls)
            }
            // Who has corrected its unit has seen what it is taken for.
            (Why::Name(_), Some(name)) if advice.config.unit.is_none() => Confidence::of_name(
                (name, meaning),
                (above, has_unit),
                self.survey.kinds.is_plant(),
                self.lexicon,
            ),
            // A profile leaves a unit out where that depends on a setting.
            (Why::Profile(_), _) if is_guessed => Confidence::new(weights.likely, Doubt::Unit),
            _ => Confidence::new(weights.stated, Doubt::Name),
        }
    }

    fn qualifiers(
        &self,
        meaning: &Meaning<'_>,
        (segments, role): (&[Segment<'_>], Option<&Segment<'_>>),
        quantity: &Quantity,
        advice: &Advice<'_>,
    ) -> Qualifiers {
        if let Some(role) = role {
            // Off plant, a profile cannot know where a sensor is, which its topic may say.
            let is_open =
                advice.profile.is_some() && advice.config.role.is_none() && !self.survey.kinds.is_plant();
            let above = &self.topic[..if is_open { self.topic.len().min(meaning.head) } else { 0 }];
            let mut stated = Qualifiers::new(&role.words, &[], above, quantity, self.lexicon);
            stated.number_as(meaning.qualifiers(&[], quantity, self.lexicon));
            return stated;
        }
        // An announced name is as free as a topic, and qualifies as one does.
        let announced =
            advice.discovery.name.as_deref().map(|name| self.segments.read(name, true, false, self.lexicon));
        let above: Vec<_> = segments[..meaning.head].iter().cloned().chain(announced).collect();
        let mut qualifiers = meaning.qualifiers(&above, quantity, self.lexicon);
        if advice.discovery.is_diagnostic && quantity.name == "temperature" {
            qualifiers.add("device", self.lexicon);
        }
        qualifiers
    }

    /// The topic's levels and the field's keys, with `label` as the name of its record.
    fn segments<'f>(
        &self,
        field: &Field<'f>,
        label: Option<&'f str>,
        index: Option<&'f str>,
    ) -> Vec<Segment<'f>>
    where
        'a: 'f,
    {
        let mut keys = field.keys.clone();
        keys.splice(keys.len().saturating_sub(1)..keys.len().saturating_sub(1), label);
        let near_equipment =
            self.near_equipment || keys.iter().rev().skip(1).any(|key| names_equipment(key, self.lexicon));
        let own = keys
            .into_iter()
            .chain(index)
            .map(|key| self.segments.read(key, false, near_equipment, self.lexicon));
        self.topic.iter().cloned().chain(own).collect()
    }

    /// Reads the field under each name that it may go by, until one means something.
    fn best_meaning<'f>(
        &self,
        field: &Field<'f>,
        advice: &'f Advice<'_>,
        own: &[Segment<'f>],
        unit: Option<&Unit>,
        doubtful_unit: Option<&Unit>,
    ) -> (Vec<Segment<'f>>, Meaning<'a>)
    where
        'a: 'f,
    {
        let renamed = |name: &'f str| {
            let mut segments = self.topic.clone();
            segments.push(self.segments.read(name, false, false, self.lexicon));
            segments
        };
        let ways: Vec<Vec<Segment<'f>>> = match advice.new_name() {
            Some(name) => vec![renamed(name)],
            None => {
                let labelled = field.labels.iter().map(|label| self.segments(field, Some(label), None));
                labelled.chain([own.to_vec()]).chain(advice.discovery.name.as_deref().map(renamed)).collect()
            }
        };
        let mut read: Vec<_> = ways
            .into_iter()
            .map(|segments| {
                let mut meaning = self.read(field.node, &segments, unit.or(doubtful_unit), advice);
                // `"3F"` is a floor, unless the name is a temperature's.
                if unit.is_none()
                    && doubtful_unit.is_some()
                    && self.read(field.node, &segments, None, advice).name.is_none()
                {
                    meaning.name = None;
                }
                (segments, meaning)
            })
            .collect();
        let is_by_words = |meaning: &Meaning<'_>| {
            meaning.name.is_some() && !meaning.is_by_unit || meaning.dismissed_by.is_some()
        };
        let best = read.iter().position(|(_, meaning)| is_by_words(meaning));
        read.swap_remove(best.unwrap_or(0))
    }

    fn read(
        &self,
        node: NodeId,
        segments: &[Segment<'_>],
        unit: Option<&Unit>,
        advice: &Advice<'_>,
    ) -> Meaning<'a> {
        let counts = |name: &Name| {
            !(advice.is_as_written && name.quantity.keeps_field) && self.survey.kinds.meets(&name.on)
        };
        let suits =
            |name: &Name| (counts(name) && self.suits(node, name)).then_some(i8::from(name.is_conditional()));
        understand(segments, &Clues { unit, suits: &suits }, self.lexicon)
    }

    fn suits(&self, node: NodeId, name: &Name) -> bool {
        let (outline, quantity) = (self.outline, &name.quantity);
        match outline.class(node) {
            Class::Missing => name.range.is_none() && !name.words_only && !name.no_numbers,
            Class::Bool => quantity.is_flag && !name.words_only,
            Class::State if quantity.is_flag => {
                let word = outline.text(node).unwrap_or_default();
                quantity.own_truth(word).is_some()
                    || !name.words_only && self.lexicon.truth(word, quantity, false).is_some()
            }
            Class::Number if name.any_number => true,
            Class::Number if quantity.is_flag => {
                !name.words_only
                    && !name.no_numbers
                    && (outline.is_within(node, Range(0.0, 0.0)) || outline.is_within(node, Range(1.0, 1.0)))
            }
            Class::Number | Class::Amount { .. } => {
                !quantity.is_flag
                    && name.range.is_none_or(|range| outline.is_within(node, range))
                    && (!name.fraction || outline.is_fraction(node))
                    && (!name.is_whole || outline.is_whole(node))
            }
            _ => false,
        }
    }

    fn quantity(&self, meaning: &Meaning<'_>, advice: &Advice<'_>) -> (Option<Quantity>, Why) {
        let named = |name: &String| self.lexicon.quantity(name).cloned();
        let by_name = match (meaning.name, &meaning.dismissed_by) {
            (Some(name), _) => (Some(name.quantity.clone()), Why::Name(name.words.join(" "))),
            (None, Some(word)) => (None, Why::Dismissed(word.clone())),
            (None, None) => (None, Why::UnknownName),
        };
        let dimension = |quantity: &Option<Quantity>| Some(quantity.as_ref()?.unit.as_ref()?.dimension);
        if advice.is_as_written {
            (None, if by_name.0.is_some() { Why::UnknownName } else { by_name.1 })
        } else if let Some(name) = &advice.config.quantity {
            (named(name), Why::Config)
        } else if advice.config.name.is_some() {
            (by_name.0, Why::Config)
        } else if let (Some(profile), Some(name)) = (&advice.profile, &advice.convention.quantity) {
            (named(name), Why::Profile(profile.clone()))
        } else if let Some(announced) = advice.discovery.quantity.as_ref().map(named) {
            // Announced classes are coarse: a dew point and a calibration are both `temperature`.
            let is_finer = dimension(&announced).is_some() && dimension(&announced) == dimension(&by_name.0);
            let lists = &self.lexicon.grammar.not_measurements;
            let is_setting = meaning
                .dismissed_by
                .as_ref()
                .is_some_and(|word| lists.parents.has(word) || lists.derived.has(word));
            if is_finer && !advice.discovery.is_exact || is_setting {
                by_name
            } else {
                (announced, Why::Discovery)
            }
        } else if advice.discovery.is_settable
            && by_name.0.as_ref().is_none_or(|quantity| !quantity.tolerates("command"))
        {
            (None, Why::Discovery)
        } else if advice.is_of_site && by_name.0.is_some() {
            (by_name.0, Why::Site)
        } else if advice.is_of_site {
            by_name
        } else if let Some(name) = &advice.convention.quantity {
            (named(name), Why::Convention(advice.vendor))
        } else if advice.convention.name.is_some() {
            (by_name.0, Why::Convention(advice.vendor))
        } else {
            by_name
        }
    }
}
