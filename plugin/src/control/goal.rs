//! `set` and `to`, as they are read.

use super::writable::Writable;
use crate::engine::Engine;
use crate::lexicon::{Lexicon, State, Unit, names_of};
use crate::matcher::Term;
use crate::number::Number;
use crate::query::Operator;

pub struct Goal {
    pub(super) term: Term,
    /// What follows the term, as in `setpoint~, floor = 2`.
    pub(super) selectors: Option<String>,
    wanted: Wanted,
}

enum Wanted {
    Number(Number, Option<Unit>),
    Truth(bool),
}

impl Engine {
    #[doc(hidden)]
    pub fn read_goal(&self, set: &str, to: &str) -> Result<Goal, String> {
        let (written, selectors) =
            set.split_once(',').map_or((set, None), |(term, rest)| (term, Some(rest.trim())));
        let read = |text: &str, key: &str| {
            let read = self.matcher.read(text, &self.lexicon);
            let (query, terms) = read.map_err(|error| format!("in `{key}`: {}", error.cause))?;
            match query.situation.is_none() && query.formulas.is_empty() {
                true => Ok((query, terms)),
                false => Err(format!("`{key}` takes no arithmetic, no times and no `by`")),
            }
        };
        selectors.map(|selectors| read(selectors, "set")).transpose()?;
        let (alone, named) = read(written, "set")?;
        if !matches!(&alone.predicates[..], [only] if only.term.is_some() && only.comparison.is_none()) {
            return Err("`set` starts with one term, as in `setpoint~` or `light~, floor = 2`".into());
        }
        let (query, mut terms) = read(&format!("{written} = {to}"), "to")?;
        let refusal =
            || "`to` is a number with its unit, or one of `on`, `off`, `open` and `closed`".to_string();
        let ([predicate], Some(term)) = (&query.predicates[..], terms.pop()) else { return Err(refusal()) };
        let Some((Operator::Equal, operand)) = &predicate.comparison else { return Err(refusal()) };
        let by_contact = || self.lexicon.quantity("contact")?.own_truth(&operand.written.text);
        let wanted = match (operand.number, self.lexicon.state(&operand.written.text)) {
            (Some(number), _) => Wanted::Number(number, predicate.unit().cloned()),
            (None, Some(State::Truth(truth))) => Wanted::Truth(truth),
            (None, _) => Wanted::Truth(by_contact().ok_or_else(refusal)?),
        };
        let usual = term.quantity.as_ref().and_then(|quantity| quantity.unit.as_ref());
        match (&wanted, usual.filter(|unit| unit.symbol != "%")) {
            _ if to.trim_start().starts_with('+') => {
                return Err("`to` is the value itself, and not a change of it".into());
            }
            (Wanted::Number(number, None), Some(unit)) => {
                return Err(format!("`to` needs its unit, as in `{number} {}`", unit.symbol));
            }
            (Wanted::Truth(_), _)
                if named
                    .iter()
                    .flat_map(|term| &term.quantity)
                    .any(|own| own.name == "temperature_setpoint") =>
            {
                return Err("`to` is a temperature here, as in `8 °C`".into());
            }
            _ => {}
        }
        Ok(Goal { term, selectors: selectors.map(String::from), wanted })
    }
}

impl Goal {
    pub(super) fn is_truth(&self) -> bool {
        matches!(self.wanted, Wanted::Truth(_))
    }

    /// The meanings of its term's words.
    pub(super) fn words(&self, lexicon: &Lexicon) -> Vec<String> {
        meanings(self.term.text.as_ref().map_or("", |text| &text.written), lexicon)
    }

    pub(super) fn names(&self, word: &str, lexicon: &Lexicon) -> bool {
        has_words(&self.words(lexicon), word, lexicon)
    }

    /// Whether each of its words is in one of these lists of `control.txt`.
    pub(super) fn is_of_words(&self, lists: &[&str], lexicon: &Lexicon) -> bool {
        let names: Vec<_> =
            lists.iter().flat_map(|list| names_of(list)).flat_map(|name| meanings(name, lexicon)).collect();
        self.term.approximate && self.words(lexicon).iter().all(|word| names.contains(word))
    }

    /// The value in a point's own unit, before its range is applied.
    pub(super) fn value_for(&self, point: &Writable, lexicon: &Lexicon) -> Result<f64, String> {
        let own = point.unit.as_ref().and_then(|unit| lexicon.units.parse(unit));
        match (&self.wanted, own) {
            (Wanted::Truth(truth), _) if point.is_on_off() => Ok(f64::from(*truth != self.term.inverted)),
            (Wanted::Truth(truth), _) if point.is_position => Ok(if *truth { 100.0 } else { 0.0 }),
            (Wanted::Truth(_), _) => Err("it takes a number".into()),
            (Wanted::Number(..), _) if point.is_on_off() => Err("it takes `on` or `off`".into()),
            (Wanted::Number(number, None), None) => Ok(number.as_f64()),
            (Wanted::Number(number, None), Some(own)) if own.symbol == "%" => Ok(number.as_f64()),
            (Wanted::Number(_, None), Some(own)) => {
                Err(format!("it is in {}, and `to` has no unit", own.symbol))
            }
            (Wanted::Number(_, Some(_)), None) => Err("its unit is not known".into()),
            (Wanted::Number(number, Some(unit)), Some(own)) => unit
                .convert(*number, own)
                .map(Number::as_f64)
                .ok_or_else(|| format!("it is in {}", own.symbol)),
        }
    }
}

pub(super) fn meanings(text: &str, lexicon: &Lexicon) -> Vec<String> {
    lexicon.words(text, false).into_iter().map(|word| word.meaning).collect()
}

/// Whether each of a text's [`meanings`] is among these.
pub(super) fn has_words(all: &[String], text: &str, lexicon: &Lexicon) -> bool {
    meanings(text, lexicon).iter().all(|word| all.contains(word))
}
