//! Gives a parsed query its meaning on this site: its terms' quantities and units, its hours, and its second threshold.

use super::triggering::affirmed;
use super::{Matcher, Term, dimensions};
use crate::calendar::Period;
use crate::decode::{Amount, amount};
use crate::lexicon::{Derived, Lexicon, Unit};
use crate::number::Number;
use crate::query::{
    self, Aggregate, Form, Hysteresis, Node, Operator, Options, Predicate, Purpose, Query, QueryError,
    Written,
};

/// So many boundaries are looked through for one that falls in a query's hours.
const TRIED_BOUNDARIES: usize = 800;
/// A doubtful match shows in a delivery, but not in a sum. This keeps electricity meters out of `increase(heat energy~)`.
const LEAST_METER_SCORE: f32 = 0.6;

/// A comparison with a number, which `clear=` could be about.
struct Threshold {
    owner: Owner,
    operator: Operator,
    value: f64,
    unit: Option<Derived>,
}

enum Owner {
    Predicate(usize),
    Calculation(usize),
    Aggregate(Aggregate),
}

impl Matcher {
    /// A query and the meaning of each of its terms.
    pub fn read(&self, text: &str, lexicon: &Lexicon) -> Result<(Query, Vec<Term>), QueryError> {
        self.read_for(text, Purpose::Standing, lexicon)
    }

    pub fn read_for(
        &self,
        text: &str,
        purpose: Purpose,
        lexicon: &Lexicon,
    ) -> Result<(Query, Vec<Term>), QueryError> {
        let mut query = query::parse(text, &lexicon.units, purpose)?;
        query.options.enrichment.check_source(&self.enricher.site.0).map_err(|suggestion| {
            QueryError::new(query.options.from_column, "the site has no source of that name")
                .suggest(suggestion)
        })?;
        self.read_degrees(&mut query, lexicon);
        let term = |predicate| Term::new(predicate, &query, lexicon, &self.scores);
        let mut terms: Vec<_> = query.predicates.iter().map(term).collect::<Result<_, _>>()?;
        for formula in query.formulas.clone() {
            let calculation = dimensions::check(&formula, &mut query, &mut terms, (lexicon, &self.scores))?;
            query.calculations.push(calculation);
        }
        if query
            .situation
            .as_ref()
            .is_some_and(|situation| situation.form.function() == Some(query::Function::Increase))
        {
            self.read_meter(&query, &mut terms[0], lexicon);
        }
        self.read_calendar(&mut query)?;
        if let Some(clear) = query.options.clear.clone() {
            read_clear(&clear, &mut query, &terms, lexicon)?;
        }
        Ok((query, terms))
    }

    /// The first term of an increase means a register, so `water~` is a volume there.
    fn read_meter(&self, query: &Query, term: &mut Term, lexicon: &Lexicon) {
        let mut predicate = query.predicates[0].clone();
        predicate.term.iter_mut().for_each(|term| term.text += " total");
        if term.approximate
            && term.quantity.as_ref().is_none_or(|own| own.is_flag)
            && let Ok(mut total) = Term::new(&predicate, query, lexicon, &self.scores)
            && total.quantity.as_ref().is_some_and(|own| lexicon.devices.points.counters.has(&own.name))
        {
            // A field of that very name still counts.
            (total.text, total.is_ambiguous) = (term.text.take(), true);
            *term = total;
        }
        if term.min == Options::default().min {
            term.min = LEAST_METER_SCORE;
        }
    }

    /// `26 degrees` is an angle, unless its term is a temperature.
    fn read_degrees(&self, query: &mut Query, lexicon: &Lexicon) {
        let is_temperature = |query: &Query, at: usize| {
            let bare = Predicate { unit: None, comparison: None, ..query.predicates[at].clone() };
            let quantity = Term::new(&bare, query, lexicon, &self.scores).ok().and_then(|term| term.quantity);
            quantity.is_some_and(|quantity| quantity.unit.as_ref().is_some_and(|unit| unit.is_temperature()))
        };
        let degrees = || lexicon.degrees(lexicon.has_us_degrees);
        for at in 0..query.predicates.len() {
            if query.predicates[at].unit().is_some_and(is_angle) && is_temperature(query, at) {
                query.predicates[at].unit.iter_mut().for_each(|(unit, _)| *unit = degrees());
            }
        }
        let mut formulas = std::mem::take(&mut query.formulas);
        for formula in &mut formulas {
            let mut operands = (0..query.predicates.len()).filter(|at| formula.operands >> at & 1 == 1);
            if operands.any(|at| is_temperature(query, at)) {
                formula.for_constants(&mut |constant| {
                    if constant.unit.as_ref().and_then(Derived::simple).is_some_and(is_angle) {
                        constant.unit = Some(lexicon.units.derived(&degrees()));
                    }
                });
            }
        }
        query.formulas = formulas;
    }

    fn read_calendar(&self, Query { options, .. }: &mut Query) -> Result<(), QueryError> {
        if let Some(Written { text, column }) = &options.when {
            let refuse = |cause| QueryError::new(*column, format!("`when` cannot be `{text}`: {cause}"));
            options.hours = Some(self.calendar.hours(text).map_err(refuse)?.into());
        }
        let Some(Written { text, column }) = &options.every else { return Ok(()) };
        let period = Period::parse(text, &self.calendar.zone).map_err(|expected| {
            QueryError::new(*column, format!("`every` cannot be `{text}`"))
                .suggest(format!("it is {expected}"))
        })?;
        if let Some(hours) = &options.hours {
            // Any year would do, but for its holidays.
            let next = |time: &i64| Some(period.after(hours.at(*time).1 - 1));
            let mut boundaries = std::iter::successors(Some(period.after(0)), next).take(TRIED_BOUNDARIES);
            if !boundaries.any(|time| hours.is_open(time) || hours.is_negated()) {
                let error = QueryError::new(*column, "no report would fall in the hours of `when=`");
                return Err(
                    error.suggest("with `every=`, they say when reports are sent, not what they cover")
                );
            }
        }
        options.period = Some(period.into());
        Ok(())
    }
}

fn is_angle(unit: &Unit) -> bool {
    unit.symbol == "°"
}

fn thresholds(query: &Query, terms: &[Term], lexicon: &Lexicon) -> Vec<Threshold> {
    let unit_of = |at: usize| {
        let usual = terms[at].quantity.as_ref().and_then(|quantity| quantity.unit.as_ref());
        query.predicates[at].unit().or(usual).map(|unit| lexicon.units.derived(unit))
    };
    let Some(situation) = &query.situation else { return Vec::new() };
    let mut all = Vec::new();
    match situation.form {
        Form::Aggregate(aggregate @ Aggregate { comparison: Some((operator, value)), .. }) => {
            let unit = unit_of(0).filter(|_| aggregate.function != query::Function::Count);
            all.push(Threshold { owner: Owner::Aggregate(aggregate), operator, value, unit });
        }
        Form::State | Form::While => {
            let conditions = [&query.condition].into_iter().chain(&situation.second);
            let helpful = conditions.fold(0, |all, condition| all | affirmed(condition, true));
            for (at, predicate) in
                query.predicates.iter().enumerate().filter(|(at, _)| helpful >> at & 1 == 1)
            {
                if let Some((operator, operand)) = &predicate.comparison
                    && let (Some(value), None) = (operand.number.map(Number::as_f64), terms[at].place)
                {
                    all.push(Threshold {
                        owner: Owner::Predicate(at),
                        operator: *operator,
                        value,
                        unit: unit_of(at),
                    });
                }
            }
            for (at, calculation) in query.calculations.iter().enumerate() {
                if let Some((operator, Node::Constant(value))) = calculation.comparison {
                    let unit = calculation.unit.as_ref().and_then(|unit| lexicon.units.parse_derived(unit));
                    all.push(Threshold { owner: Owner::Calculation(at), operator, value, unit });
                }
            }
        }
        _ => {}
    }
    all.retain(|threshold| threshold.operator.orders());
    all
}

impl Threshold {
    /// A number in its own unit, if that can be had.
    fn convert(&self, value: f64, unit: Option<&Derived>, lexicon: &Lexicon) -> Option<f64> {
        let Some(unit) = unit else { return Some(value) };
        let own = self.unit.as_ref()?;
        let degrees = lexicon.degrees(lexicon.has_us_degrees);
        match (
            unit.simple().map(|unit| if is_angle(unit) && own.symbol != "°" { &degrees } else { unit }),
            own.simple(),
        ) {
            (Some(from), Some(to)) => match self.owner {
                Owner::Aggregate(aggregate) => aggregate.function.convert(value, from, to),
                Owner::Calculation(_) if from.symbol == "K" || to.symbol == "K" => {
                    query::Function::Change.convert(value, from, to)
                }
                _ => from.convert(Number::Float(value), to).map(Number::as_f64),
            },
            _ => (unit.exponents == own.exponents)
                .then(|| Number::computed(value * unit.size() / own.size()).as_f64()),
        }
    }
}

fn read_clear(
    clear: &Written,
    query: &mut Query,
    terms: &[Term],
    lexicon: &Lexicon,
) -> Result<(), QueryError> {
    let refuse = |cause: &str, suggestion: &str| QueryError::new(clear.column, cause).suggest(suggestion);
    let number = match amount(&clear.text) {
        Some(Amount::Number { number, unit: "", .. }) => Some((number, None)),
        Some(Amount::Number { number, unit, .. }) => {
            lexicon.units.parse_derived(unit).map(|unit| (number, Some(unit)))
        }
        _ => None,
    };
    let Some((number, unit)) = number else {
        return Err(refuse(
            &format!("`clear` cannot be `{}`", clear.text),
            "it is a number, such as `1000 ppm`",
        ));
    };
    let all = thresholds(query, terms, lexicon);
    let fitting =
        all.iter().filter_map(|one| Some((one, one.convert(number.as_f64(), unit.as_ref(), lexicon)?)));
    let (threshold, value) = match fitting.collect::<Vec<_>>()[..] {
        [only] => only,
        [] if all.is_empty() => {
            let suggestion =
                "it goes with `<` or `>` and a number, in a condition that holds for a time or an aggregate";
            return Err(refuse("`clear=` is a second threshold, and there is no first", suggestion));
        }
        [] => {
            return Err(refuse(
                &format!("`{}` fits no threshold", clear.text),
                "give it its threshold's unit",
            ));
        }
        _ => {
            return Err(refuse(
                "`clear=` could be about several thresholds",
                "give it a unit that fits only one",
            ));
        }
    };
    if threshold.operator.compares(value, threshold.value) && value != threshold.value {
        let side = if value > threshold.value { "below" } else { "above" };
        return Err(refuse("`clear=` is on the wrong side of its threshold", &format!("put it {side} that")));
    }
    match (&threshold.owner, &mut query.situation) {
        (&Owner::Predicate(position), _) => {
            query.hysteresis =
                Some(Hysteresis { position, operator: threshold.operator.inclusive(), threshold: value })
        }
        (&Owner::Calculation(at), _) => query.calculations[at].clear = Some(value),
        (&Owner::Aggregate(aggregate), Some(situation)) => {
            situation.form = Form::Aggregate(Aggregate { clear: Some(value), ..aggregate })
        }
        (Owner::Aggregate(_), None) => {}
    }
    Ok(())
}
