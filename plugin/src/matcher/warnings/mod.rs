//! Why a query that is well formed will never deliver, or not what was meant, going by the messages that have been heard.

mod totals;

use std::collections::BTreeSet;

use foldhash::HashMap;
use serde::Serialize;
use tildemq_relatedness::words;

use super::{Binding, Bound, Candidate, Comparison, Matcher, Term};
use crate::lexicon::Lexicon;
use crate::number::{Number, reaches};
use crate::query::{Condition, Grouping, Operator, Predicate, Query};
use crate::resolve::{Reading, Resolved};

const TIME_WORDS: [&str; 14] = [
    "hour",
    "hours",
    "minute",
    "time",
    "timeofday",
    "hourofday",
    "day",
    "weekday",
    "dayofweek",
    "weekend",
    "month",
    "date",
    "night",
    "holiday",
];
const OPERATORS: [&str; 9] = ["-", "–", "−", "+", "/", "plus", "minus", "times", "divided"];
const MAX_NAMES: usize = 10_000;

#[derive(Clone, Debug, Serialize)]
#[allow(missing_docs, reason = "it is hidden from the docs")]
pub struct Warning {
    /// Empty where it is about the whole query.
    pub term: String,
    pub column: usize,
    pub warning: String,
}

/// A shape, with no message. Only the site's values can be read from it.
pub type Known<'a> = Resolved<'a>;

struct Inspector<'a> {
    matcher: &'a Matcher,
    query: &'a Query,
    known: &'a [Known<'a>],
    lexicon: &'a Lexicon,
}

impl Matcher {
    pub fn warnings(
        &self,
        (query, terms): (&Query, &[Term]),
        known: &[Known<'_>],
        lexicon: &Lexicon,
    ) -> Vec<Warning> {
        let inspector = Inspector { matcher: self, query, known, lexicon };
        let of_whole = |warning: String| Warning { term: String::new(), column: 1, warning };
        let fits = Vec::from_iter(terms.iter().enumerate().map(|(at, term)| inspector.fit(at, term)));
        let mut all = Vec::new();
        for (at, (predicate, term)) in query.predicates.iter().zip(terms).enumerate() {
            let Some(written) = &predicate.term else { continue };
            if all.iter().all(|earlier: &Warning| earlier.term != written.text) {
                let warning = inspector.fault(at, term, &fits[at]);
                all.extend(warning.map(|warning| Warning {
                    term: written.text.clone(),
                    column: predicate.column,
                    warning,
                }));
            }
        }
        if all.is_empty() && !known.is_empty() {
            all.extend(inspector.apart(&fits).map(of_whole));
        }
        all.extend(inspector.of_totals(terms, &fits).into_iter().map(of_whole));
        all
    }
}

/// How the readings that a term binds fit its predicate.
#[derive(Default)]
struct Fit {
    /// For each of the known shapes, whether the predicate can hold of it.
    possible: Vec<bool>,
    /// One that cannot be had in the predicate's unit.
    misfit: Option<String>,
    /// One of the site's values that is no number, where one is needed.
    unreadable: Option<String>,
    /// For an equation: the site's values, and how many of them equal it and do not.
    values: BTreeSet<String>,
    equal: usize,
    unequal: usize,
    /// How many are fields, whose values are not remembered.
    fields: usize,
    /// For each of the known shapes, the site's value.
    places: Vec<Option<String>>,
}

impl Inspector<'_> {
    /// Goes through the readings that a term binds in a shape until one is wanted. Returns whether one was.
    fn binds(&self, term: &Term, message: &Known<'_>, is_wanted: impl FnMut(Bound<'_>) -> bool) -> bool {
        let themes = self.matcher.scores.themes(message.shape.tags());
        let target = self.matcher.target(message.shape, &themes, self.lexicon);
        let bound = |Candidate { reading, via, .. }| Bound { term, reading, via, message, target: &target };
        Binding::new(term, target).best_named(message.shape).map(bound).any(is_wanted)
    }

    fn fit(&self, at: usize, term: &Term) -> Fit {
        let predicate = &self.query.predicates[at];
        let mut comparison = Comparison::new(predicate, &self.query.tags, &self.matcher.scores);
        comparison.is_operand = self.query.operands() >> at & 1 == 1;
        let is_equation = matches!(predicate.comparison, Some((Operator::Equal, _)));
        let mut fit = Fit::default();
        let mut can_hold = |bound: Bound<'_>| {
            let (reading, one) = (bound.reading, Number::Integer(1));
            let has_unit = match comparison.is_operand {
                true => comparison.operand(one, reading).is_some(),
                false => predicate.unit.is_none() || reading.convert(one, predicate.unit()).is_some(),
            };
            if !has_unit {
                fit.misfit.get_or_insert_with(|| described(reading));
                return false;
            }
            let Some(context) = &reading.context else {
                fit.fields += 1;
                return true;
            };
            let score = comparison.score(bound.message.value(reading), bound);
            if !is_equation {
                fit.unreadable =
                    fit.unreadable.take().or(score.is_none().then(|| context.fact.value.to_string()));
                return score.is_some();
            }
            fit.values.extend((fit.values.len() < MAX_NAMES).then(|| context.fact.value.to_string()));
            let is_equal = score.is_some_and(|score| reaches(score, term.min));
            *if is_equal { &mut fit.equal } else { &mut fit.unequal } += 1;
            is_equal
        };
        let possible = self.known.iter().map(|message| self.binds(term, message, &mut can_hold)).collect();
        let place = |message| {
            let mut value = None;
            self.binds(term, message, |Bound { reading, .. }| {
                value = reading
                    .context
                    .as_ref()
                    .map(|own| own.spellings.first().cloned().unwrap_or(own.fact.value.to_string()));
                true
            });
            value
        };
        let places = self.known.iter().filter(|_| self.grouped().contains(&at)).map(place).collect();
        Fit { possible, places, ..fit }
    }

    /// The positions of the terms after `by`.
    fn grouped(&self) -> &[usize] {
        match self.query.situation.as_ref().map(|situation| &situation.grouping) {
            Some(Grouping::Terms(terms)) => terms,
            _ => &[],
        }
    }

    /// What a term binds once it is freed of its unit, as in "`temp`, which is in °C".
    fn in_other_unit(&self, at: usize) -> Option<String> {
        let bare = Predicate { unit: None, comparison: None, ..self.query.predicates[at].clone() };
        let (term, mut found) =
            (Term::new(&bare, self.query, self.lexicon, &self.matcher.scores).ok()?, None);
        self.known.iter().any(|message| {
            self.binds(&term, message, |bound| {
                found = bound.reading.sent_in().map(|_| described(bound.reading));
                found.is_some()
            })
        });
        found
    }

    fn fault(&self, at: usize, term: &Term, fit: &Fit) -> Option<String> {
        let predicate = &self.query.predicates[at];
        let written = predicate.term.as_ref()?;
        let shown = format!("{}{}", written.text, if written.approximate { "~" } else { "" });
        if let Some((_, operand)) = &predicate.comparison
            && fit.equal == 0
            && fit.unequal > fit.fields
        {
            let (asked, values) = (&operand.written.text, &fit.values);
            let listed =
                || format!("they have `{}`", Vec::from_iter(values.iter().take(8).cloned()).join("`, `"));
            let hint = nearest(asked, values).map_or_else(listed, |near| format!("did you mean `{near}`?"));
            return Some(format!(
                "the site's files give no device that has been heard the `{shown}` `{asked}`; {hint}"
            ));
        } else if let Some(value) = &fit.unreadable {
            return Some(format!(
                "the site's files have `{value}` for `{shown}`, which is not read as a number"
            ));
        } else if fit.possible.contains(&true) {
            return None;
        } else if let Some(unit) = predicate.unit()
            && let Some(misfit) = fit.misfit.clone().or_else(|| self.in_other_unit(at))
        {
            let unit = &unit.symbol;
            return Some(format!(
                "`{shown}` binds only fields that cannot be had in {unit}, such as {misfit}"
            ));
        }
        let hint = self.likely_intent(at, term).map(|hint| format!("; {hint}")).unwrap_or_default();
        let cause = if self.known.is_empty() {
            "yet, since no message has been heard"
        } else {
            "that has been heard"
        };
        Some(format!("`{shown}` binds nothing {cause}{hint}"))
    }

    fn likely_intent(&self, at: usize, term: &Term) -> Option<String> {
        let mut predicate = self.query.predicates[at].clone();
        let written = predicate.term.as_mut()?;
        let (text, tilde) = (written.text.clone(), if written.approximate { "~" } else { "" });
        if TIME_WORDS.contains(&words::key(&text).as_str()) {
            return Some("for days and hours, write `; when=mon-fri 08:00-16:00`".into());
        } else if let Some(formula) = as_arithmetic(&text, " ") {
            return Some(format!("for arithmetic, each term needs a `~` or quotes: `{formula}`"));
        }
        written.approximate = true;
        let loosened = Term::new(&predicate, self.query, self.lexicon, &self.matcher.scores).ok();
        let binds = |term: &Term| self.known.iter().any(|message| self.binds(term, message, |_| true));
        let loosened = loosened.filter(|loosened| !term.approximate && binds(loosened));
        let mut readings = self.known.iter().flat_map(|message| message.shape.readings());
        let is_withheld =
            term.quantity.is_some() && readings.any(|one| one.quantity == term.quantity && one.is_withheld());
        let mut near = nearest(&text, &self.names()).filter(|_| term.quantity.is_none() || !term.approximate);
        if loosened.as_ref().is_some_and(|loosened| loosened.quantity.is_some()) {
            near = None;
        }
        match (near, loosened) {
            (Some(near), _) => Some(format!("did you mean `{}{tilde}`?", near.to_lowercase())),
            (None, Some(_)) => Some(format!("devices have other names for it, so write `{text}~`")),
            _ if is_withheld => {
                Some("its readings are withheld as doubtful, and the console lists them for review".into())
            }
            _ if term.place.is_some() && self.matcher.enricher.site.0.files().is_empty() => {
                Some("places come from the site's files, and none is loaded".into())
            }
            _ => as_arithmetic(&text, "").map(|formula| format!("for arithmetic, write `{formula}`")),
        }
    }

    /// Of fields, of their quantities, and of the site's headings.
    fn names(&self) -> BTreeSet<String> {
        let of_site = self
            .matcher
            .enricher
            .site
            .0
            .all()
            .into_iter()
            .flat_map(|graph| graph.names())
            .map(|name| name.text.to_string());
        let readings = self.known.iter().flat_map(|message| message.shape.readings());
        let of_fields = readings.flat_map(|reading| {
            let quantity = reading.quantity.as_ref().map(|quantity| quantity.name.replace('_', " "));
            quantity.into_iter().chain([reading.names.own.to_string()])
        });
        let mut names = BTreeSet::new();
        of_site.chain(of_fields).for_each(|name| names.extend((names.len() < MAX_NAMES).then_some(name)));
        names
    }

    /// Terms that must all hold, and never meet.
    fn apart(&self, fits: &[Fit]) -> Option<String> {
        let (situation, grouped) = (self.query.situation.as_ref(), self.grouped());
        // The values of fields are not remembered, so groups are known only where the site gives them.
        if situation.is_some_and(|own| own.grouping == Grouping::Site)
            || grouped.iter().any(|at| fits[*at].fields > 0)
        {
            return None;
        }
        let meet = |positions: u32| {
            let mut of_groups = HashMap::<Vec<Option<&str>>, u32>::default();
            self.known.iter().enumerate().any(|(number, Resolved { shape, .. })| {
                let own = (0..fits.len()).filter(|at| positions >> at & 1 == 1 && fits[*at].possible[number]);
                let places = grouped.iter().map(|at| fits[*at].places[number].as_deref());
                let all = of_groups
                    .entry(
                        places.chain(grouped.is_empty().then_some(Some(&*shape.identity.device))).collect(),
                    )
                    .or_default();
                *all = own.fold(if situation.is_some() { *all } else { 0 }, |all, at| all | 1 << at);
                *all == positions
            })
        };
        let formulas = self.query.calculations.iter().map(|calculation| calculation.operands);
        let mut sets = formulas.chain([required(&self.query.condition)]);
        let apart = sets.find(|positions| positions.count_ones() > 1 && !meet(*positions))?;
        let own = self.query.predicates.iter().enumerate().filter(|(at, _)| apart >> at & 1 == 1);
        let name = |(at, predicate): (usize, &Predicate)| {
            let term = predicate.term.as_ref().map_or("*", |term| &term.text);
            match predicate.comparison.as_ref().filter(|_| !fits[at].values.is_empty()) {
                Some((_, operand)) => format!("{term} = {}", operand.written.text),
                None => term.into(),
            }
        };
        let names = Vec::from_iter(own.clone().map(name)).join("` and `");
        Some(match situation.is_some() {
            _ if !grouped.is_empty() => {
                format!("no one group has `{names}`; `by *` takes them from the whole site")
            }
            _ if own.filter(|(at, _)| fits[*at].values.is_empty()).count() < 2 => {
                format!("no device that has been heard has `{names}`")
            }
            true => {
                format!("no device has `{names}`; to take them from the devices of one room, add `by room`")
            }
            false => format!(
                "no message has `{names}`; add `; on=change` to take each one's latest value, \
                 and `by room` before that if they are different devices'"
            ),
        })
    }
}

/// The predicates without which a condition cannot hold.
fn required(condition: &Condition) -> u32 {
    match condition {
        Condition::Predicate(at) => 1 << at,
        Condition::All(parts) => parts.iter().fold(0, |all, part| all | required(part)),
        Condition::Any(_) | Condition::Not(_) => 0,
    }
}

fn described(reading: &Reading) -> String {
    let unit = reading.sent_in().map_or("has no known unit".into(), |unit| format!("is in {}", unit.symbol));
    format!("`{}`, which {unit}", reading.names.own)
}

/// The formula that a name may have been meant as. `space` is what stands around its operators.
fn as_arithmetic(text: &str, space: &str) -> Option<String> {
    let spaced = if space.is_empty() { text.replace('-', " - ").replace('/', " / ") } else { text.into() };
    let words: Vec<_> = spaced.split_whitespace().collect();
    let is_operator = |word: &str| OPERATORS.contains(&word.to_lowercase().as_str());
    let spelt = words.chunk_by(|a, b| !is_operator(a) && !is_operator(b)).map(|part| match part {
        ["+"] => "plus".into(),
        ["/"] => "divided by".into(),
        [only] if is_operator(only) || only.starts_with(|c: char| c.is_ascii_digit()) => only.to_string(),
        term => format!("{}~", term.join(" ")),
    });
    let has_operator = words.get(1..words.len().saturating_sub(1))?.iter().any(|word| is_operator(word));
    has_operator.then(|| spelt.collect::<Vec<_>>().join(" "))
}

/// One that is a slip or two away.
fn nearest(text: &str, names: &BTreeSet<String>) -> Option<String> {
    let key = words::key(text);
    let distances = names.iter().map(|name| (strsim::osa_distance(&key, &words::key(name)), name));
    let near = distances.filter(|(distance, _)| (1..=1 + key.len() / 8).contains(distance) && key.len() > 2);
    near.min().map(|(_, name)| name.clone())
}
