//! What a query's terms would bind at any `min`, and what they pass over that looks as if they should not.

use super::binding::Candidate;
use super::comparison::Comparison;
use super::{Binding, Bound, Matcher, Target, Term, plainness};
use crate::lexicon::{Lexicon, Unit};
use crate::number::reaches;
use crate::query::{Operator, QueryError};
use crate::resolve::{Reading, Resolved, View, Why};

/// Lower scores are noise.
const MIN_SCORE: f32 = 0.2;
/// So much of a term's last word makes a name look like it, as `temp` does.
const STEM_CHARS: usize = 4;

pub struct Trial(Vec<Tried>);

struct Tried {
    label: String,
    term: Term,
    /// The same with `~`, if it has none.
    loosened: Option<Term>,
    comparison: Comparison,
    has_approximate_value: bool,
    stem: String,
}

/// A reading that a term binds, or nearly does.
pub struct NearMatch<'a> {
    pub term: &'a str,
    pub reading: &'a Reading,
    pub unit: Option<&'a Unit>,
    pub score: f32,
    /// The score is also that of the value.
    pub is_by_value: bool,
    /// Why no `min` lets it in.
    pub exclusion: Option<String>,
}

impl Trial {
    pub fn new(text: &str, matcher: &Matcher, lexicon: &Lexicon) -> Result<Trial, QueryError> {
        let ((query, terms), (_, copies)) = (matcher.read(text, lexicon)?, matcher.read(text, lexicon)?);
        let tried =
            query.predicates.iter().zip(terms).zip(copies).map(|((predicate, mut term), mut copy)| {
                let last_word = term.text.as_ref().and_then(|text| text.words.last());
                let stem = last_word.map_or(String::new(), |word| word.chars().take(STEM_CHARS).collect());
                (term.min, copy.approximate) = (term.min.min(MIN_SCORE), true);
                Tried {
                    label: predicate.term.as_ref().map_or("*", |term| &term.text).into(),
                    loosened: (!term.approximate).then_some(copy),
                    term,
                    comparison: Comparison::new(predicate, &query.tags, &matcher.scores),
                    has_approximate_value: predicate.comparison.as_ref().is_some_and(
                        |(operator, operand)| operand.written.approximate && *operator == Operator::Equal,
                    ),
                    stem,
                }
            });
        Ok(Trial(tried.collect()))
    }

    pub fn visit(&self, message: Resolved<'_>, target: Target<'_>, mut each: impl FnMut(NearMatch<'_>)) {
        self.0.iter().for_each(|tried| tried.visit(message, target, &mut each));
    }
}

impl Tried {
    fn visit(&self, message: Resolved<'_>, target: Target<'_>, each: &mut impl FnMut(NearMatch<'_>)) {
        let (binding, shape) = (Binding::new(&self.term, target), message.shape);
        let mut show =
            |Candidate { reading, score, .. }: Candidate<'_>, is_by_value, exclusion: Option<String>| {
                each(NearMatch {
                    term: &self.label,
                    reading,
                    unit: self.comparison.unit.as_ref(),
                    score,
                    is_by_value,
                    exclusion,
                });
            };
        for Candidate { reading, via, score } in binding.best_named(shape) {
            let bound = Bound { term: &self.term, reading, via, message: &message, target: &target };
            let of_value = || self.comparison.score(message.value(reading), bound).unwrap_or(0.0);
            let score = if self.has_approximate_value { score * of_value() } else { score };
            if reaches(score, self.term.min) {
                show(Candidate { reading, via, score }, self.has_approximate_value, None);
            }
        }
        for outranked in binding.others(shape) {
            show(outranked, false, Some("The same message has a better-named field".into()));
        }
        let loosened =
            self.loosened.as_ref().filter(|_| binding.is_empty()).map(|term| Binding::new(term, target));
        for candidate in loosened.iter().flat_map(|binding| binding.best_named(shape)) {
            show(candidate, false, Some(format!("Its name differs; write `{}~`", self.label)));
        }
        let bound = binding.best_named(shape).chain(binding.others(shape));
        let bound: Vec<_> =
            bound.chain(loosened.iter().flat_map(|binding| binding.best_named(shape))).collect();
        for reading in
            shape.readings().iter().filter(|one| bound.iter().all(|other| !std::ptr::eq(*one, other.reading)))
        {
            self.exclusion(reading, message.lexicon).into_iter().for_each(|exclusion| {
                show(Candidate { reading, via: None, score: 0.0 }, false, Some(exclusion))
            });
        }
    }

    /// Why a reading that looks like the term is not taken for it.
    fn exclusion(&self, reading: &Reading, lexicon: &Lexicon) -> Option<String> {
        let is_same = self.term.quantity.is_some() && self.term.quantity == reading.quantity;
        if let Some(doubt) = reading.confidence.withheld().filter(|_| is_same) {
            return Some(format!("It is withheld: {}", doubt.reason()));
        } else if is_same {
            let is_internal = plainness(reading, lexicon) == 0.0;
            return Some(
                if is_internal {
                    "It is about the device itself"
                } else {
                    "It is of another place, phase or kind of unit"
                }
                .into(),
            );
        } else if reading.view == View::Written
            || self.stem.len() < 3
            || !reading.names.own.to_lowercase().contains(&self.stem)
        {
            return None;
        }
        Some(match (&reading.quantity, &reading.why) {
            (Some(quantity), _) => format!("It is read as {}", quantity.name.replace('_', " ")),
            (None, Why::Dismissed(word)) => format!("`{word}` makes it no measurement"),
            (None, _) if self.term.quantity.is_some() => "It is not taken for a measurement".into(),
            (None, _) => "Its name means something else".into(),
        })
    }
}
