//! Settles a field's unit: the config, then the payload, an announcement, the site, a profile or a convention, and last a guess.

use serde::{Deserialize, Serialize};

use super::confidence::Confidence;
use super::fields::Field;
use super::guessing::us_unit;
use super::interpret::{Advice, Interpreter};
use super::outline::Class;
use crate::learning::Lesson;
use crate::lexicon::{Name, Quantity, Unit};

/// In order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum UnitFrom {
    Config,
    Payload,
    Discovery,
    Site,
    Profile,
    Convention,
    Inferred,
    Assumed,
}

#[derive(Default)]
pub struct ChosenUnit {
    pub known: Option<(Unit, UnitFrom)>,
    /// A unit is stated that is unknown or does not fit, so the number means nothing.
    pub is_wrong: bool,
    /// The value is a string that ends in its unit.
    pub is_in_value: bool,
    /// These are of a guess.
    pub scale: Option<f64>,
    pub confidence: Option<Confidence>,
    pub lesson: Option<Lesson>,
}

/// The units that are stated for a field outside its name.
pub struct UnitEvidence<'a> {
    interpreter: &'a Interpreter<'a>,
    field: &'a Field<'a>,
    advice: &'a Advice<'a>,
    configured: Option<&'a Unit>,
    /// With whether it can only be a unit, which the `F` of `3F` need not.
    in_value: Option<(&'a Unit, bool)>,
    beside: Option<&'a Unit>,
    announced: Option<&'a Unit>,
    of_site: Option<&'a Unit>,
}

impl ChosenUnit {
    pub fn is_guessed(&self) -> bool {
        matches!(self.known, Some((_, UnitFrom::Assumed | UnitFrom::Inferred)))
    }
}

impl<'a> UnitEvidence<'a> {
    pub fn gather(interpreter: &'a Interpreter<'a>, field: &'a Field<'a>, advice: &'a Advice<'a>) -> Self {
        let units = &interpreter.lexicon.units;
        let parse = |text: Option<&str>| units.parse(text?);
        let class = interpreter.outline.class(field.node);
        let in_value = match class {
            Class::Amount { unit, spelling, is_spaced } => {
                Some((unit, is_spaced || !units.is_ambiguous(&spelling.to_lowercase())))
            }
            _ => None,
        };
        UnitEvidence {
            interpreter,
            field,
            advice,
            configured: parse(advice.config.unit.as_deref()),
            in_value,
            // SenML's base unit stands over truths too.
            beside: parse(field.unit)
                .or_else(|| parse(advice.sibling_unit))
                .filter(|_| !matches!(class, Class::Bool)),
            announced: parse(advice.discovery.unit.as_deref()),
            of_site: parse(advice.site_unit),
        }
    }

    pub fn is_announced(&self) -> bool {
        self.announced.is_some() && self.advice.new_name().is_none()
    }

    pub fn in_value(&self) -> Option<&'a Unit> {
        self.in_value.map(|(unit, _)| unit)
    }

    fn clearly_in_value(&self) -> Option<&'a Unit> {
        self.in_value.filter(|(_, is_clear)| *is_clear).map(|(unit, _)| unit)
    }

    /// A unit that is certain enough to say what the field is.
    pub fn telling(&self) -> Option<&'a Unit> {
        self.configured.or(self.clearly_in_value()).or(self.beside).or(self.announced).or(self.of_site)
    }

    pub fn choose(
        &self,
        quantity: Option<&Quantity>,
        name: Option<&Name>,
        (in_name, words): (Option<&Unit>, &[&str]),
    ) -> ChosenUnit {
        let Interpreter { lexicon, outline, .. } = self.interpreter;
        let in_value = if quantity.is_some() { self.in_value() } else { self.clearly_in_value() };
        let is_number =
            in_value.is_some() || matches!(outline.class(self.field.node), Class::Number | Class::Missing);
        if quantity.map_or(!is_number, |quantity| quantity.is_flag) {
            return ChosenUnit::default();
        }
        let fits = |unit: &&Unit| quantity.is_none_or(|quantity| quantity.fits(unit));
        let (config, convention) = (&self.advice.config, &self.advice.convention);
        let in_name = in_name.filter(fits);
        // A profile or the site knows better than a name, which may end in a letter by chance.
        let is_profiled = self.advice.profile.is_some() && convention.unit.is_some();
        let in_own_name =
            in_name.filter(|_| self.advice.new_name().is_none() && !is_profiled && self.of_site.is_none());
        let by_vendor = if is_profiled { UnitFrom::Profile } else { UnitFrom::Convention };
        let shared = quantity.and_then(|quantity| self.shared(quantity, name));
        let conventional = convention.unit.as_deref().and_then(|unit| lexicon.units.parse(unit));
        let sources = [
            (self.configured.or(in_name.filter(|_| config.name.is_some())), UnitFrom::Config),
            (in_value.or(self.beside).or(in_own_name).or(shared.as_ref()), UnitFrom::Payload),
            (self.announced, UnitFrom::Discovery),
            (self.of_site, UnitFrom::Site),
            (conventional.filter(|_| quantity.is_some()).filter(fits).or(in_name), by_vendor),
        ];
        let stated = sources.into_iter().find_map(|(unit, from)| Some((unit?, from)));
        let is_wrong = match stated {
            Some((unit, _)) => !fits(&unit),
            None => quantity.is_some_and(|quantity| quantity.unit.is_some()) && self.states_unknown_unit(),
        };
        let chosen = ChosenUnit { is_wrong, is_in_value: in_value.is_some(), ..ChosenUnit::default() };
        let guess = || self.interpreter.guess(self.field, (quantity?, name), words);
        match stated {
            _ if is_wrong => chosen,
            Some((unit, from)) => ChosenUnit { known: Some((unit.clone(), from)), ..chosen },
            // Who gives a scale has looked at the value, and means the usual unit.
            None if config.scale.or(convention.scale).is_some()
                || self.advice.discovery.scale_and_offset.is_some() =>
            {
                let usual = quantity.and_then(|quantity| self.interpreter.usual_unit(quantity, name));
                ChosenUnit { known: usual.map(|unit| (unit.clone(), UnitFrom::Assumed)), ..chosen }
            }
            None => guess().map_or(ChosenUnit::default(), |guessed| ChosenUnit {
                known: Some((guessed.unit, guessed.from)),
                scale: guessed.scale,
                confidence: Some(guessed.confidence),
                lesson: guessed.lesson,
                ..chosen
            }),
        }
    }

    fn states_unknown_unit(&self) -> bool {
        let keys = &self.interpreter.lexicon.grammar.keys;
        let stated = [
            self.field.unit,
            self.advice.sibling_unit,
            self.advice.discovery.unit.as_deref(),
            self.advice.site_unit,
        ];
        stated
            .into_iter()
            .flatten()
            .any(|text| !text.is_empty() && !keys.us_units.has(text) && !keys.metric_units.has(text))
    }

    /// A unit that the payload states for several fields, as Tasmota's `TempUnit` is.
    fn shared(&self, quantity: &Quantity, name: Option<&Name>) -> Option<Unit> {
        let lexicon = self.interpreter.lexicon;
        self.field.shared_units.iter().rev().find_map(|shared| {
            if lexicon.grammar.keys.us_units.has(shared.text) {
                return us_unit(quantity, name).cloned();
            }
            let unit = lexicon.units.parse(shared.text).filter(|unit| quantity.fits(unit))?;
            let is_about = |word: &str| {
                quantity.name.split('_').any(|part| part == word) || unit.implies.as_deref() == Some(word)
            };
            if !lexicon.words(&shared.subject, false).iter().all(|word| is_about(&word.meaning)) {
                return None;
            }
            match name.filter(|name| name.states_dimension).and_then(|name| name.unit.as_ref()) {
                // With `"units": "in"`, a rate of rain is in inches an hour.
                Some(rate) if rate.dimension != unit.dimension => lexicon
                    .units
                    .parse(&format!("{}/{}", unit.symbol, rate.symbol.rsplit('/').next()?))
                    .cloned(),
                _ => Some(unit.clone()),
            }
        })
    }
}
