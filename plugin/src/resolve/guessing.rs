//! The unit of a value for which nothing states one: by what has been learnt, the site, its name, and its size.

use super::confidence::{Confidence, Doubt};
use super::fields::Field;
use super::interpret::Interpreter;
use super::outline::Class;
use super::unit::UnitFrom;
use crate::learning::{Certainty, Fact, Lesson};
use crate::lexicon::{Guess, Name, Quantity, Range, Unit};

pub struct Guessed {
    pub unit: Unit,
    pub scale: Option<f64>,
    pub from: UnitFrom,
    pub confidence: Confidence,
    pub lesson: Option<Lesson>,
}

pub fn us_unit<'q>(quantity: &'q Quantity, name: Option<&'q Name>) -> Option<&'q Unit> {
    name.and_then(|name| name.us_unit.as_ref()).or(quantity.us_unit.as_ref())
}

fn odd_unit(quantity: &Quantity) -> Fact {
    Fact::OddUnit(quantity.sent_like.as_ref().unwrap_or(&quantity.name).clone())
}

impl Interpreter<'_> {
    /// `words` are those of the field's name and of what is just above it.
    pub(super) fn guess(
        &self,
        field: &Field<'_>,
        (quantity, name): (&Quantity, Option<&Name>),
        words: &[&str],
    ) -> Option<Guessed> {
        let Interpreter { lexicon, outline, survey, .. } = self;
        let (weights, node) = (&lexicon.grammar.confidence, field.node);
        let plain = |unit: &Unit, chance: f32| Guessed {
            unit: unit.clone(),
            scale: None,
            from: UnitFrom::Assumed,
            confidence: Confidence::new(chance, Doubt::Unit),
            lesson: None,
        };
        if let Some((symbol, tenths, certainty)) = survey.unit_of(&field.path)
            && let Some(unit) = lexicon.units.parse(symbol).filter(|unit| quantity.fits(unit))
        {
            let (chance, from) = match certainty {
                Certainty::Guessed => (weights.kept, UnitFrom::Assumed),
                Certainty::Likely => (weights.likely, UnitFrom::Inferred),
                Certainty::Final => (weights.shown, UnitFrom::Inferred),
            };
            let learnt = Guessed { scale: tenths.then_some(0.1), from, ..plain(unit, chance) };
            return Some(if tenths { learnt } else { self.unless_doubted(learnt, field, quantity) });
        }
        let says_metric =
            field.shared_units.iter().any(|shared| lexicon.grammar.keys.metric_units.has(shared.text));
        if let Some(unit) = us_unit(quantity, name).filter(|_| self.assumes_us_units && !says_metric) {
            return Some(plain(unit, weights.usual_unit));
        }
        let is_number = !matches!(outline.class(node), Class::Missing);
        let is_within = |range: Range| outline.is_within(node, range);
        if let Some((name, unit)) = name.and_then(|name| Some((name, name.unit.as_ref()?))) {
            let is_usual = !is_number || name.usual.is_none_or(is_within);
            return Some(plain(unit, if is_usual { weights.unit_of_name } else { weights.unusual_size }));
        }
        let applies = |guess: &&Guess| {
            survey.kinds.meets(&guess.on)
                && (guess.with.is_empty() || words.iter().any(|word| guess.with.has(word)))
        };
        let mut guesses = quantity.guesses.iter().filter(applies).peekable();
        if guesses.peek().is_none() || !is_number || survey.knows(&Fact::UsualUnit(quantity.name.clone())) {
            return Some(self.unless_doubted(
                plain(quantity.unit.as_ref()?, weights.usual_unit),
                field,
                quantity,
            ));
        }
        let fits = |guess: &&Guess| {
            guess.range.is_none_or(is_within)
                && guess.is_whole.is_none_or(|wanted| outline.is_whole(node) == wanted)
        };
        let Some(guess) = guesses.find(fits) else {
            // What the quantity cannot be is suspect, which says more than a doubt about its unit.
            let is_possible = quantity.valid.is_none_or(is_within);
            return Some(plain(
                quantity.unit.as_ref()?,
                if is_possible { weights.unusual_size } else { weights.kept },
            ));
        };
        let lesson = match () {
            _ if guess.is_kept => {
                let (path, unit) = (field.path.clone(), guess.unit.symbol.clone());
                Some((
                    self.topic_length,
                    Fact::Unit { path, unit, tenths: false, certainty: Certainty::Guessed },
                ))
            }
            _ if guess.casts_doubt && !survey.knows(&odd_unit(quantity)) => {
                Some((survey.family, odd_unit(quantity)))
            }
            _ if guess.holds_for_device => Some((survey.family, Fact::UsualUnit(quantity.name.clone()))),
            _ if guess.shows_registers && !survey.knows(&Fact::Registers) => {
                Some((survey.family, Fact::Registers))
            }
            _ => None,
        };
        let is_usual = Some(&guess.unit) == quantity.unit.as_ref();
        let is_inferred = guess.scale.is_some() || !guess.on.is_empty() && !is_usual;
        let from = if is_inferred { UnitFrom::Inferred } else { UnitFrom::Assumed };
        let guessed = Guessed { scale: guess.scale, from, lesson, ..plain(&guess.unit, guess.confidence) };
        Some(if guess.scale.is_none() && is_usual {
            self.unless_doubted(guessed, field, quantity)
        } else {
            guessed
        })
    }

    pub(super) fn usual_unit<'q>(&self, quantity: &'q Quantity, name: Option<&'q Name>) -> Option<&'q Unit> {
        let of_site = us_unit(quantity, name).filter(|_| self.assumes_us_units);
        of_site.or(name.and_then(|name| name.unit.as_ref())).or(quantity.unit.as_ref())
    }

    /// Where some values are in tenths, or in an odd unit, the others may be too.
    fn unless_doubted(&self, guessed: Guessed, field: &Field<'_>, quantity: &Quantity) -> Guessed {
        let weights = &self.lexicon.grammar.confidence;
        let is_odd = self.survey.knows(&odd_unit(quantity))
            && !self.survey.knows(&Fact::UsualUnit(quantity.name.clone()));
        if guessed.from == UnitFrom::Assumed && is_odd {
            return Guessed {
                confidence: Confidence::new(weights.unusual_size, Doubt::Siblings),
                lesson: guessed.lesson.filter(|(_, fact)| matches!(fact, Fact::UsualUnit(_))),
                ..guessed
            };
        }
        let is_doubtful = !quantity.rivals.is_empty()
            && self.survey.knows(&Fact::Registers)
            && self.outline.is_whole(field.node)
            && ![Range(0.0, 0.0)]
                .iter()
                .chain(&quantity.nominal)
                .any(|range| self.outline.is_within(field.node, *range));
        let doubted = Confidence::new(weights.unusual_size, Doubt::Registers);
        if is_doubtful { Guessed { confidence: doubted, lesson: None, ..guessed } } else { guessed }
    }
}
