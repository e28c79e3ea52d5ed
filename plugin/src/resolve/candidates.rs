//! Chooses, among the quantities whose names occur in some words, the one that they are about.

use tildemq_relatedness::words::is_number;

use super::meaning::Segment;
use crate::lexicon::{Lexicon, Name, Quantity, Strength, Unit, Word};

/// What is known of a value besides its name.
pub struct Clues<'a> {
    /// A unit stated outside the name.
    pub unit: Option<&'a Unit>,
    /// Whether the value could go by a name, and if so how much that is preferred to an equal name.
    pub suits: &'a dyn Fn(&Name) -> Option<i8>,
}

#[derive(Default)]
pub struct Found<'l> {
    pub name: Option<&'l Name>,
    pub unit: Option<Unit>,
    /// The positions of the words that the name and the unit account for.
    pub used: Vec<usize>,
    pub dismissed_by: Option<String>,
    pub is_by_unit: bool,
}

/// The words from a name's first segment to the value.
pub struct Phrase<'s, 'l> {
    pub words: Vec<Word>,
    written: String,
    /// Words above these that may complete a name; those of the topic only as its first words.
    parents: Vec<&'s str>,
    topic: Vec<&'s str>,
    /// How many of the first words must hold a name and nothing else.
    strict: usize,
    lexicon: &'l Lexicon,
}

struct Candidate<'l> {
    name: &'l Name,
    used: Vec<usize>,
    last: usize,
    unit: Option<(usize, Unit)>,
    preference: i8,
}

enum Rejection {
    Unfit,
    Dismissed(String),
}

impl<'s, 'l> Phrase<'s, 'l> {
    pub fn new(
        segments: &'s [Segment<'_>],
        head: usize,
        strict: Option<usize>,
        lexicon: &'l Lexicon,
    ) -> Self {
        let (above, own) = segments.split_at(head.min(segments.len()));
        let named =
            |segment: &'s Segment<'_>| segment.meanings().filter(|word| !is_number(word)).collect::<Vec<_>>();
        let nearest = |in_topic: bool| {
            above
                .iter()
                .rev()
                .filter(move |segment| segment.in_topic == in_topic)
                .map(named)
                .filter(|words| !words.is_empty())
                .take(2)
        };
        // `co2/state` is the value of CO2, where `co2_state` is how its sensor is doing.
        let words = |segment: &Segment<'_>| match segment.meanings().eq(["status"]) {
            true => vec![Word { meaning: "value".into(), spelling: "value".into() }],
            false => segment.words.to_vec(),
        };
        Phrase {
            words: own.iter().flat_map(words).collect(),
            written: own.iter().map(|segment| segment.text).collect(),
            parents: nearest(false).flatten().collect(),
            topic: nearest(true).filter(|words| words.len() == 1).flatten().collect(),
            strict: strict.map_or(0, |index| segments[index].words.len()),
            lexicon,
        }
    }

    pub fn find(&self, clues: &Clues<'_>) -> Found<'l> {
        let own: Vec<(usize, &str)> =
            self.words.iter().map(|word| word.meaning.as_str()).enumerate().collect();
        let mut found = self.choose(&own, clues);
        if found.name.is_some() && (found.unit.is_some() || clues.unit.is_some()) {
            return found;
        }
        let stated = self.stated_unit();
        let telling = clues
            .unit
            .map(|unit| (self.last_word(), unit.clone()))
            .or_else(|| stated.clone())
            .or_else(|| self.letter_unit());
        if let Some((position, implied)) =
            telling.as_ref().and_then(|(position, unit)| Some((*position, unit.implies.as_ref()?)))
        {
            let with_implied: Vec<_> =
                own.iter().copied().chain(implied.split(' ').map(|word| (position, word))).collect();
            let by_unit = self.choose(&with_implied, clues);
            let is_plain = clues.unit.is_none()
                || !own.last().is_some_and(|(_, word)| self.lexicon.grammar.not_measurements.after.has(word));
            // A doubtful unit may narrow what the words say, as in `power_va`, but not overrule it.
            let agrees = |name: &Name| found.name.is_none_or(|by_words| is_part_of(by_words, name));
            if by_unit.name.is_some_and(agrees) && is_plain {
                return Found { is_by_unit: found.name.is_none(), ..by_unit };
            }
            found.dismissed_by = found.dismissed_by.or(by_unit.dismissed_by.filter(|_| found.name.is_none()));
        }
        if found.name.is_some() {
            return found;
        }
        let setting = own.iter().find(|(_, word)| self.lexicon.grammar.not_measurements.anywhere.has(word));
        found.dismissed_by = found.dismissed_by.or(setting.map(|(_, word)| word.to_string()));
        Found { unit: stated.map(|(_, unit)| unit), ..found }
    }

    fn choose(&self, words: &[(usize, &str)], clues: &Clues<'_>) -> Found<'l> {
        let (mut candidates, mut dismissed_by) = (Vec::new(), None);
        for name in words.iter().flat_map(|(_, word)| self.lexicon.names_with(word)) {
            let Some(used) = self.locate(name, words) else { continue };
            match self.judge(name, used, clues) {
                Ok(candidate) => candidates.push(candidate),
                Err(Rejection::Dismissed(word)) => dismissed_by = Some(word),
                Err(Rejection::Unfit) => {}
            }
        }
        let fullest = candidates
            .iter()
            .filter(|part| !candidates.iter().any(|whole| is_part_of(part.name, whole.name)));
        // In English the last noun is what a phrase is about.
        let best = fullest.rev().max_by_key(|c| {
            (
                if c.name.wins_last { Strength::Strong } else { c.name.strength },
                c.last,
                c.name.words.len(),
                c.preference,
            )
        });
        match best {
            Some(best) => Found {
                name: Some(best.name),
                unit: best.unit.as_ref().map(|(_, unit)| unit.clone()),
                used: best
                    .used
                    .iter()
                    .copied()
                    .chain(best.unit.as_ref().map(|(position, _)| *position))
                    .collect(),
                ..Found::default()
            },
            None => Found { dismissed_by, ..Found::default() },
        }
    }

    /// Where a name's words stand, if all of them are here or above.
    fn locate(&self, name: &Name, words: &[(usize, &str)]) -> Option<Vec<usize>> {
        let mut used = Vec::new();
        for (i, wanted) in name.words.iter().enumerate() {
            match words.iter().rfind(|(_, word)| word == wanted) {
                Some((position, _)) => used.push(*position),
                None if self.parents.contains(&wanted.as_str()) => {}
                None if self.topic.contains(&wanted.as_str()) && i + 1 < name.words.len() => {}
                None => return None,
            }
        }
        Some(used)
    }

    fn judge(&self, name: &'l Name, used: Vec<usize>, clues: &Clues<'_>) -> Result<Candidate<'l>, Rejection> {
        let quantity = &name.quantity;
        let last = used.iter().copied().max().ok_or(Rejection::Unfit)?;
        let unit = self.unit_for(quantity, last);
        let mut candidate = Candidate { name, used, last, unit, preference: 0 };
        if let Some(word) = self.dismissal(&candidate) {
            return Err(Rejection::Dismissed(word.to_string()));
        }
        let own = candidate.unit.as_ref().map(|(_, unit)| unit);
        let unit_fits = match (clues.unit, own) {
            (Some(stated), _) => quantity.fits(stated),
            (None, Some(_)) => true,
            (None, None) => self.stated_unit().is_none_or(|(position, _)| candidate.used.contains(&position)),
        };
        let has_needed = name
            .needs_unit
            .as_ref()
            .is_none_or(|needed| clues.unit.or(own).is_some_and(|unit| unit.dimension == needed.dimension));
        if !unit_fits || !has_needed || !self.stands(&candidate) {
            return Err(Rejection::Unfit);
        }
        candidate.preference = (clues.suits)(name).ok_or(Rejection::Unfit)?;
        Ok(candidate)
    }

    fn dismissal<'c>(&'c self, candidate: &Candidate<'c>) -> Option<&'c str> {
        let (quantity, lists) = (&candidate.name.quantity, &self.lexicon.grammar.not_measurements);
        let spare = |word: &str| {
            self.words.iter().any(|own| own.meaning == word)
                && !candidate.name.words.iter().any(|named| named == word)
        };
        let has_all = |phrase: &&Vec<String>| {
            phrase.iter().all(|word| self.words.iter().any(|own| own.meaning == *word))
                && phrase.iter().any(|word| spare(word))
        };
        if let Some(phrase) = quantity.unless.iter().find(has_all) {
            return phrase.iter().find(|word| spare(word)).map(String::as_str);
        }
        // A unit has the last word on what is measured: `consumption_at_date_kwh`.
        let end = candidate
            .unit
            .as_ref()
            .filter(|(position, _)| self.is_firm(*position))
            .map_or(candidate.last, |(position, _)| candidate.last.max(*position));
        // In `position_current` the last word is an adjective.
        let is_adjective = candidate.name.strength < Strength::Strong
            && !candidate.name.wins_last
            && candidate.unit.is_none()
            && candidate.last == self.last_word();
        // A bare `high` is a threshold, unless a unit or a period makes it a record.
        let is_bound =
            candidate.unit.is_none() && !self.words.iter().any(|word| lists.periods.has(&word.meaning));
        self.words.iter().enumerate().find_map(|(position, word)| {
            let word = word.meaning.as_str();
            let is_about = position > end || is_adjective && position + 1 == candidate.last;
            let is_unit = candidate.unit.as_ref().is_some_and(|(at, _)| *at == position);
            let follows_count =
                |before: &Word| is_number(&before.meaning) || lists.periods.has(&before.meaning);
            let is_span = lists.spans.has(word) && self.words[..position].last().is_some_and(follows_count);
            let dismisses = lists.anywhere.has(word)
                || is_bound && (lists.bounds.has(word) || quantity.bounds.iter().any(|bound| bound == word))
                || is_about && lists.after.has(word) && !is_span;
            let is_tolerated = quantity.despite.iter().any(|despite| despite == word)
                && !(lists.last.has(word)
                    && self.words[position + 1..].iter().all(|after| after.meaning == "value"));
            (dismisses && spare(word) && !is_unit && !is_tolerated).then_some(word)
        })
    }

    /// Whether the words around a name leave it meaning what it does.
    fn stands(&self, candidate: &Candidate<'_>) -> bool {
        let (name, grammar) = (candidate.name, &self.lexicon.grammar);
        let is_other_quantity = |word: &str| {
            self.lexicon
                .names_with(word)
                .iter()
                .any(|other| other.words.len() == 1 && other.strength > Strength::Alone)
        };
        let is_harmless = |position: usize| {
            let word = self.words[position].meaning.as_str();
            candidate.used.contains(&position)
                || candidate.unit.as_ref().is_some_and(|(at, _)| *at == position)
                || is_number(word)
                || [&grammar.values, &grammar.fillers].iter().any(|set| set.has(word))
                || grammar.plain.has(word) && !(name.quantity.is_alarm && name.quantity.doubted.has(word))
                || !self.lexicon.qualifiers_of(word).is_empty()
                    && (name.strength > Strength::Alone
                        || !is_other_quantity(word) && !name.quantity.is_alarm)
                || name.quantity.despite.iter().any(|despite| despite == word)
                || name.quantity.phased && grammar.phases.iter().any(|phase| phase == word)
        };
        let first = candidate.used.iter().copied().min().unwrap_or_default();
        let follows_place = first > 0 && (self.is_place(first - 1) || self.words[first - 1].meaning == "air");
        let ends_well = (candidate.last..self.words.len()).all(is_harmless);
        if self.strict > 0 {
            if self.letter_unit().is_some_and(|(_, unit)| !name.quantity.fits(&unit)) {
                return false;
            }
            let is_firm_name = name.strength == Strength::Strong && !name.quantity.is_flag;
            return first < self.strict
                && name.strength > Strength::Alone
                && (0..self.strict).all(is_harmless)
                && (is_firm_name || ends_well);
        }
        match name.strength {
            Strength::Strong => true,
            Strength::Loose => ends_well,
            Strength::Alone => {
                ends_well && (follows_place && is_harmless(first - 1) || (0..first).all(is_harmless))
            }
        }
    }

    fn is_place(&self, position: usize) -> bool {
        self.lexicon.qualifiers_of(&self.words[position].meaning).iter().any(|qualifier| qualifier.is_place())
    }

    fn last_word(&self) -> usize {
        self.words.len().saturating_sub(1)
    }

    fn is_firm(&self, position: usize) -> bool {
        !self.lexicon.units.is_ambiguous(&self.words[position].spelling)
    }

    /// The units that the word at `position` could be. Case decides between `mW` and `MW`.
    fn units_at(&self, position: usize) -> impl Iterator<Item = &'l Unit> {
        let word = &self.words[position].spelling;
        let is_label = word.len() == 1
            && position > 0
            && self.lexicon.grammar.labels.has(&self.words[position - 1].meaning);
        let units = if is_label { &[] } else { self.lexicon.units.in_name(word) };
        units.iter().find(|unit| self.written.contains(&unit.symbol)).into_iter().chain(units)
    }

    /// The last word that can only be a unit.
    fn stated_unit(&self) -> Option<(usize, Unit)> {
        (0..self.words.len())
            .rev()
            .filter(|&position| self.is_firm(position))
            .find_map(|position| Some((position, self.units_at(position).next()?.clone())))
    }

    /// A last word that may be a unit and that the others make likely: `return_c`, `bat_v`, `l2_a`, `vbat_mv`.
    fn letter_unit(&self) -> Option<(usize, Unit)> {
        let position =
            self.words.iter().rposition(|word| !is_number(&word.meaning)).filter(|&position| position > 0)?;
        let unit = self.units_at(position).find(|unit| unit.implies.is_some())?;
        let is_last = position == self.last_word();
        let before = self.words[position - 1].meaning.as_str();
        let letters = &self.lexicon.grammar.letter_units;
        let is_likely = match self.words[position].spelling.as_str() {
            "a" if letters.before_amperes.has(before) => is_last,
            "a" => is_last && position > 1 && self.words[position - 2].meaning == "phase",
            "l" => letters.before_litres.has(before) && is_last,
            "w" if letters.before_watts.has(before) => true,
            "w" if is_last && position > 1 && is_number(before) => {
                self.lexicon.grammar.labels.has(&self.words[position - 2].meaning)
            }
            own if letters.after_places.has(own) => {
                self.is_place(position - 1) || letters.like_places.has(before)
            }
            own => letters.at_end.has(own) && is_last,
        };
        is_likely.then(|| (position, unit.clone()))
    }

    /// The unit of `quantity` that the words state. A doubtful one must follow the name, with nothing unknown between.
    fn unit_for(&self, quantity: &Quantity, name_end: usize) -> Option<(usize, Unit)> {
        let is_placed = |position: usize| {
            let ends_name = self.words[position + 1..].iter().all(|word| {
                is_number(&word.meaning) || !self.lexicon.qualifiers_of(&word.meaning).is_empty()
            });
            position >= name_end && (ends_name || position <= name_end + 1)
                || position > 0 && self.words[position - 1].meaning == "temperature"
        };
        let fitting = |position: usize| {
            Some((position, self.units_at(position).find(|unit| quantity.fits(unit))?.clone()))
        };
        let mut positions = (0..self.words.len()).rev();
        positions
            .clone()
            .filter(|&position| self.is_firm(position))
            .find_map(fitting)
            .or_else(|| positions.find_map(|position| fitting(position).filter(|_| is_placed(position))))
    }
}

fn is_part_of(part: &Name, whole: &Name) -> bool {
    part.words.len() < whole.words.len() && part.words.iter().all(|word| whole.words.contains(word))
}
