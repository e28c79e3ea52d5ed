//! What a query's term means, and how well a reading's name answers it. This is the name half of the similarity matrix.

use std::sync::Arc;

use tildemq_relatedness::words::is_number;

use super::enrichment::Enricher;
use super::scores::{Role, Scores, Text, Themes};
use crate::lexicon::{Dimension, Lexicon, Name, Quantity, Strength, Unit};
use crate::number::Number;
use crate::query::{Predicate, Query, QueryError};
use crate::resolve::{Clues, Qualifiers, Reading, Segment, Shape, View, Why, understand};
use crate::site::{self, Enrichment, Fusion, Place};

/// The score of a reading of the term's quantity under another name.
pub const SAME_QUANTITY: f32 = 0.95;
/// The score of a reading with the term's very name and dimension, but of a narrower quantity.
pub const SAME_NAME: f32 = 0.8;
/// What a match loses by needing the key above the field's, or its quantity's name.
const INDIRECT: f32 = 0.95;
/// What a setting loses against a term that names none.
const SETTING: f32 = 0.3;
const ECHO: f32 = 0.99;
/// The score of a name that has all of a term's words among others, as `ozoneShortTermAvg` has `ozone`.
const CONTAINED: f32 = 0.7;

pub struct Term {
    /// `None` is `*`.
    pub text: Option<Arc<Text>>,
    pub approximate: bool,
    pub quantity: Option<Quantity>,
    /// The term says the opposite of its quantity, as `battery ok` does.
    pub inverted: bool,
    /// What a number without a unit is in, where the term settles that.
    pub dimension: Option<Dimension>,
    pub themes: Arc<Themes>,
    pub min: f32,
    /// The kind of place that it names.
    pub place: Option<&'static Place>,
    pub enrichment: Enrichment,
    pub qualifiers: Qualifiers,
    /// The word has other senses, as `current` and `light` have.
    pub is_ambiguous: bool,
    /// Only its unit says which quantity it is.
    pub is_by_unit: bool,
    is_setting: bool,
}

/// The message that terms are bound against.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub shape: &'a Shape,
    pub themes: &'a Themes,
    pub lexicon: &'a Lexicon,
    pub scores: &'a Scores,
    pub enricher: &'a Enricher,
}

impl Term {
    pub fn new(
        predicate: &Predicate,
        query: &Query,
        lexicon: &Lexicon,
        scores: &Scores,
    ) -> Result<Term, QueryError> {
        let mut term = Term {
            text: predicate.term.as_ref().map(|term| scores.text(&term.text)),
            approximate: predicate.term.as_ref().is_none_or(|term| term.approximate),
            quantity: None,
            inverted: false,
            dimension: predicate.unit().map(|unit| unit.dimension),
            themes: scores.themes(&query.tags),
            min: query.options.min,
            place: predicate.term.as_ref().and_then(|term| site::Name::new(&term.text).place),
            enrichment: Enrichment { fuse: Fusion::Matched, ..query.options.enrichment.clone() },
            qualifiers: Qualifiers::default(),
            is_ambiguous: false,
            is_by_unit: false,
            is_setting: false,
        };
        let Some(written) = &predicate.term else { return Ok(term) };
        let segments = [Segment::new(&written.text, false, false, lexicon)];
        // An exact term means the field as it is written.
        let counts = |name: &Name| name.on.is_empty() && (written.approximate || !name.quantity.keeps_field);
        let suits = |name: &Name| {
            (counts(name) && suits(predicate, name, lexicon)).then_some(-i8::from(name.is_conditional()))
        };
        let meaning = understand(&segments, &Clues { unit: predicate.unit(), suits: &suits }, lexicon);
        if predicate.unit.is_some() && (meaning.name.is_none() || meaning.is_by_unit) {
            let by_words = understand(&segments, &Clues { unit: None, suits: &is_unconditional }, lexicon);
            check_unit(predicate, by_words.name.filter(|_| !by_words.is_by_unit), meaning.name, lexicon)?;
        }
        term.is_setting = meaning.dismissed_by.is_some();
        let Some(name) = meaning.name else { return Ok(term) };
        term.is_ambiguous = name.strength < Strength::Strong || meaning.is_by_unit;
        term.qualifiers = meaning.qualifiers(&[], &name.quantity, lexicon);
        term.is_by_unit = meaning.is_by_unit;
        if meaning.is_by_unit {
            // `supply~ > 40 °C` is about no room.
            for word in meaning.words().filter(|word| is_place(word, lexicon)) {
                if !term.qualifiers.has_word(word, lexicon) {
                    term.qualifiers.state(word, &name.quantity, lexicon);
                }
            }
        }
        if term.is_ambiguous
            && predicate.unit.is_none()
            && !term.is_about(&name.quantity, &query.tags, scores)
        {
            return Ok(term);
        }
        let implied = meaning.unit.as_ref().or(name.unit.as_ref().filter(|_| name.states_dimension));
        let usual = name.quantity.unit.as_ref().filter(|_| predicate.comparison.is_some());
        term.dimension = term.dimension.or(implied.or(usual).map(|unit| unit.dimension));
        term.inverted = meaning.is_inverted();
        term.quantity = Some(name.quantity.clone());
        Ok(term)
    }

    /// Whether all its words say where something is measured, as `supply` does, and none says what.
    pub fn is_only_a_role(&self, lexicon: &Lexicon) -> bool {
        let words = self.text.as_ref().map(|text| lexicon.words(&text.written, false));
        self.approximate
            && words.is_some_and(|words| words.iter().all(|word| is_place(&word.meaning, lexicon)))
    }

    /// The usual unit of the dimension that its last word names, as `area` does.
    pub fn unit_by_name<'l>(&self, lexicon: &'l Lexicon) -> Option<&'l Unit> {
        let last =
            self.text.as_ref().filter(|_| self.quantity.is_none())?.written.rsplit([' ', '_']).next()?;
        lexicon.units.usual_of(&last.to_lowercase())
    }

    /// Whether the subscription's tags leave an ambiguous word its sense as a quantity: `current @river` is no amperage.
    fn is_about(&self, quantity: &Quantity, tags: &[String], scores: &Scores) -> bool {
        let untagged = scores.themes(&[]);
        let is_near = |tag: &String| {
            quantity.tags.iter().chain([&quantity.name]).any(|own| {
                scores.score(Role::Value, (&scores.text(tag), &untagged), (&scores.text(own), &untagged))
                    >= 0.5
            })
        };
        tags.is_empty() || quantity.is_flag || tags.iter().any(is_near)
    }

    /// Equal for terms that bind alike.
    pub fn key(&self, tags: &[String]) -> String {
        let (text, quantity) = (
            self.text.as_ref().map(|text| &text.written),
            self.quantity.as_ref().map(|quantity| &quantity.name),
        );
        let tags = if self.approximate { tags } else { &[] };
        format!(
            "{:?}",
            (
                text,
                self.approximate,
                quantity,
                self.inverted,
                self.is_ambiguous,
                self.dimension,
                self.min,
                &self.enrichment,
                tags
            )
        )
    }

    /// Whether [`Self::score`] may look for one of its words in the topic, and so differ among devices of one model.
    pub fn depends_on_topic(&self, readings: &[Reading]) -> bool {
        self.approximate
            && self.quantity.is_some()
            && !self.qualifiers.others.is_empty()
            && readings.iter().any(|reading| reading.quantity == self.quantity)
    }

    pub fn score(&self, reading: &Reading, target: Target<'_>) -> f32 {
        let Some(text) = &self.text else { return plainness(reading, target.lexicon) };
        let has_name = reading.names.has(&text.key);
        let asks_quantity = self.approximate && self.quantity.is_some();
        let keeps_field = self.quantity.as_ref().is_some_and(|quantity| quantity.keeps_field);
        if reading.view == View::Measured && !(asks_quantity && self.quantity == reading.quantity)
            || reading.is_withheld() && asks_quantity
        {
            return 0.0;
        } else if !self.approximate {
            return f32::from(has_name);
        }
        let has_dimension = || {
            self.dimension.is_none_or(|wanted| reading.sent_in().is_none_or(|unit| unit.dimension == wanted))
        };
        match (&self.quantity, &reading.quantity) {
            (Some(wanted), Some(found)) if wanted == found && has_dimension() => {
                // A pump that runs is not the heating, whatever else its topic speaks of.
                let has_subject =
                    found.is_flag && keeps_field && reading.qualifiers.names_equipment(target.lexicon);
                let is_other = |word: &str| has_subject && target.lexicon.equipment.runs.has(word);
                let mention =
                    |word: &str| if is_other(word) { 0.0 } else { self.mention(word, reading, target) };
                let qualifiers = self.qualifiers.score(&reading.qualifiers, target.lexicon, mention);
                let is_plainly_named = has_name && self.qualifiers.others == reading.qualifiers.others;
                qualifiers
                    * if is_plainly_named { 1.0 } else { SAME_QUANTITY }
                    * if reading.is_echo && !has_name { ECHO } else { 1.0 }
            }
            (Some(wanted), Some(found)) => {
                let is_narrower = found.name.ends_with(&format!("_{}", wanted.name)) || self.is_ambiguous;
                if has_name && is_narrower && has_dimension() { SAME_NAME } else { 0.0 }
            }
            // These have many names that the lexicon lacks, and values that are no truth or number.
            (Some(_), None)
                if keeps_field && reading.view == View::Only && reading.why == Why::UnknownName =>
            {
                let related = if has_name { 1.0 } else { self.relatedness(text, reading, target) };
                if related >= SAME_NAME { SAME_NAME * related } else { 0.0 }
            }
            (Some(_), None) if keeps_field => 0.0,
            (Some(_), None) if self.is_ambiguous && has_name && matches!(reading.why, Why::UnknownName) => {
                SAME_NAME
            }
            (Some(_), None) if self.is_ambiguous && !self.themes.is_empty() => {
                SAME_NAME * self.relatedness(text, reading, target)
            }
            (Some(_), None) => 0.0,
            (None, _) if has_name => 1.0,
            // The table puts `door` near `room`, but a measurement is no place.
            (None, Some(_)) if self.is_setting || self.place.is_some() => 0.0,
            (None, _) if self.lacks_its_dimension(reading, target.lexicon) => 0.0,
            (None, _) => self.relatedness(text, reading, target),
        }
    }

    /// The table puts `position` near `area`, but an area in m² has that word or such a unit.
    fn lacks_its_dimension(&self, reading: &Reading, lexicon: &Lexicon) -> bool {
        let Some(own) = self.dimension.and(self.unit_by_name(lexicon)).map(|unit| unit.dimension) else {
            return false;
        };
        reading.sent_in().is_none_or(|unit| unit.dimension != own)
            && !reading.names.own.to_lowercase().contains(lexicon.units.dimension_name(own))
    }

    fn relatedness(&self, text: &Text, reading: &Reading, target: Target<'_>) -> f32 {
        let score = |name: &str| {
            target.scores.score(Role::Name, (text, &self.themes), (&target.scores.text(name), target.themes))
        };
        let mut best = score(&reading.names.own).min(0.99);
        if !reading.names.parent.is_empty() {
            best = best.max(INDIRECT * score(&format!("{} {}", reading.names.parent, reading.names.own)));
        }
        if best < CONTAINED && self.is_contained(text, reading, target) {
            best = CONTAINED;
        }
        match &reading.quantity {
            Some(_) if reading.is_withheld() => best * SETTING,
            Some(quantity) => best.max(INDIRECT * score(&quantity.name)) * plainness(reading, target.lexicon),
            None if reading.is_setting && !self.is_setting => best * SETTING,
            None => best,
        }
    }

    /// Whether a name is the term's with only words that say how, or over what time, it was measured.
    fn is_contained(&self, text: &Text, reading: &Reading, target: Target<'_>) -> bool {
        let Target { scores, lexicon, .. } = target;
        let (own, asked) =
            (scores.meanings(&reading.names.own, lexicon), scores.meanings(&text.written, lexicon));
        let says_little = |word: &String| {
            let grammar = &lexicon.grammar;
            [&grammar.values, &grammar.fillers, &grammar.terms].iter().any(|set| set.has(word))
                || !lexicon.qualifiers_of(word).is_empty()
                || !lexicon.units.in_name(word).is_empty()
                || is_number(word)
        };
        self.place.is_none()
            && !asked.iter().all(says_little)
            && asked.iter().all(|word| own.contains(word))
            && own.iter().all(|word| asked.contains(word) || says_little(word))
    }

    /// How clearly a reading's topic or path has a word of the term, such as the `kitchen` of `kitchen temperature`.
    fn mention(&self, word: &str, reading: &Reading, target: Target<'_>) -> f32 {
        let Target { shape, lexicon, scores, themes, .. } = target;
        let (source, topic) = shape
            .relay
            .as_ref()
            .map_or((&*shape.source, &*shape.topic), |relay| (&relay.source, &relay.topic));
        let places = [source, topic, &reading.path, &reading.names.parent, &reading.names.own];
        let words = places.map(|text| scores.meanings(text, lexicon));
        let around = || words.iter().flat_map(|words| words.iter()).chain(shape.tags());
        if around().any(|near| near == word) {
            return 1.0;
        }
        let asked = scores.text(word);
        let meaningful = around().filter(|near| near.len() > 2 && !lexicon.grammar.topics.plumbing.has(near));
        meaningful
            .map(|near| scores.score(Role::Value, (&asked, &self.themes), (&scores.text(near), themes)))
            .fold(0.0, f32::max)
    }
}

/// How well a reading stands for its quantity as such: 1 for `temp`, less for `max_temp`, 0 for `cpu_temp`.
pub fn plainness(reading: &Reading, lexicon: &Lexicon) -> f32 {
    Qualifiers::default().score(&reading.qualifiers, lexicon, |_| 0.0)
        * if reading.is_echo { ECHO } else { 1.0 }
}

/// How well one text answers another, by the lexicon where either names a quantity and by the table elsewhere.
pub fn related(asked: &str, found: &str, tags: &[String], lexicon: &Lexicon, scores: &Scores) -> f32 {
    let themes = scores.themes(tags);
    let by_table = scores.score(Role::Value, (&scores.text(asked), &themes), (&scores.text(found), &themes));
    let [asked, found] = [asked, found].map(|text| {
        let segments = [Segment::new(text, false, false, lexicon)];
        let meaning = understand(&segments, &Clues { unit: None, suits: &is_unconditional }, lexicon);
        let named = meaning
            .name
            .map(|name| (name, (meaning.is_inverted(), meaning.qualifiers(&[], &name.quantity, lexicon))));
        (named, meaning.dismissed_by.is_some())
    });
    let is_plain = |name: &Name| name.strength == Strength::Strong;
    match (asked, found) {
        _ if by_table == 1.0 => 1.0,
        ((Some((a, (a_is_inverted, wanted))), _), (Some((b, (b_is_inverted, stated))), _))
            if a.quantity == b.quantity && a_is_inverted == b_is_inverted =>
        {
            SAME_QUANTITY * wanted.score(&stated, lexicon, |_| 0.0)
        }
        ((Some((a, _)), _), (Some((b, _)), _)) if is_plain(a) || is_plain(b) => 0.0,
        ((Some(_), _), (None, true)) | ((None, true), (Some(_), _)) => 0.0,
        _ => by_table,
    }
}

fn is_place(word: &str, lexicon: &Lexicon) -> bool {
    lexicon.qualifiers_of(word).iter().any(|qualifier| qualifier.is_place())
}

fn is_unconditional(name: &Name) -> Option<i8> {
    (!name.is_conditional() && !name.quantity.keeps_field).then_some(0)
}

/// Whether a predicate's value is of the kind that a name's quantity has.
fn suits(predicate: &Predicate, name: &Name, lexicon: &Lexicon) -> bool {
    let quantity = &name.quantity;
    match &predicate.comparison {
        _ if predicate.unit.is_some() => !quantity.is_flag,
        // Without a comparison, `pump~` asks for whatever is called so.
        None if quantity.is_flag && quantity.keeps_field => {
            name.strength == Strength::Strong || name.words[..] == [quantity.name.as_str()]
        }
        None => !name.words_only,
        Some((operator, operand)) => match operand.number.map(Number::whole) {
            Some(Some(0 | 1)) if !operator.orders() => !name.words_only && !name.no_numbers,
            Some(_) => !quantity.is_flag,
            None if name.words_only => quantity.own_truth(&operand.written.text).is_some(),
            None => quantity.is_flag && lexicon.truth(&operand.written.text, quantity, false).is_some(),
        },
    }
}

/// Refuses a unit that cannot be one of the quantity which the term plainly names.
fn check_unit(
    predicate: &Predicate,
    by_words: Option<&Name>,
    with_unit: Option<&Name>,
    lexicon: &Lexicon,
) -> Result<(), QueryError> {
    let (Some(term), Some((unit, column)), Some(name)) = (&predicate.term, &predicate.unit, by_words) else {
        return Ok(());
    };
    let is_refined =
        with_unit.is_some_and(|refined| name.words.iter().all(|word| refined.words.contains(word)));
    if name.strength < Strength::Strong || is_refined || name.quantity.fits(unit) {
        return Ok(());
    }
    let kind = lexicon.units.dimension_name(unit.dimension);
    let error = QueryError::new(
        *column,
        format!("`{}` is a unit of {kind}, which does not fit `{}`", unit.symbol, term.text),
    );
    Err(match &name.quantity.unit {
        Some(usual) => error.suggest(format!("use a unit such as `{}`", usual.symbol.replace('/', " per "))),
        None => error.suggest("leave the unit out"),
    })
}
