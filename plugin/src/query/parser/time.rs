//! The part of the grammar that is about time.

use super::{Kind, Parsed, Parser, UnitAt};
use crate::duration::duration;
use crate::query::situation::{FUNCTIONS, RELATIONS};
use crate::query::{
    Aggregate, Allen, Condition, Form, Function, Grouping, MAX_PREDICATES, Micros, Operator, Predicate,
    QueryError, Relation, Situation, Text,
};

/// What may follow a situation's conditions, in any order. Each time comes with the column of its word.
#[derive(Default)]
struct Clauses {
    by: Option<(Grouping, usize)>,
    hold: Option<(Micros, usize)>,
    over: Option<(Micros, usize)>,
    within: Option<(Micros, usize)>,
    comparison: Option<(Operator, f64, Option<UnitAt>)>,
}

/// A word before a bracket.
#[derive(Clone, Copy)]
enum Call {
    Silent,
    Offline,
    Unchanged,
    Aggregate(Function),
}

impl Parser<'_> {
    pub(super) fn situation(&mut self) -> Parsed<(Condition, Option<Situation>)> {
        let function = self.function()?;
        let first = if function.is_some() { self.unary(0)? } else { self.list(0)? };
        if let Some(formula) = self.formulas.first().filter(|_| function.is_some()) {
            let error = QueryError::new(formula.column, "arithmetic cannot stand in or beside a function");
            return Err(
                error.suggest("it goes in a condition, which may have `by`, `for`, `while` or `then`")
            );
        }
        let column = self.peek().column;
        let joint = if function.is_some() { None } else { self.joint() };
        let second = joint.map(|_| self.list(0)).transpose()?;
        let mut clauses = self.clauses(matches!(function, Some(Call::Aggregate(_))))?;
        let end = self.peek().column;
        let needs = |time: Option<(Micros, usize)>, clause: &str| {
            time.map(|(time, _)| time).ok_or_else(|| {
                QueryError::new(end, "a time is missing").suggest(format!("add `{clause} 5 min`"))
            })
        };
        let form = match (function, joint) {
            (Some(Call::Offline), _) => Form::Offline,
            (Some(Call::Unchanged), _) => {
                self.need_term()?;
                Form::Unchanged(needs(clauses.hold.take(), "for")?)
            }
            (Some(Call::Silent), _) => Form::Silence(needs(clauses.hold.take(), "for")?),
            (Some(Call::Aggregate(function)), _) => Form::Aggregate(self.aggregate(function, &mut clauses)?),
            (_, Some(Form::Sequence(_))) => Form::Sequence(needs(clauses.within.take(), "within")?),
            (_, Some(Form::Absence(_))) => Form::Absence(needs(clauses.within.take(), "within")?),
            (_, Some(Form::Allen(allen))) => {
                let within = match allen.relation {
                    Relation::Before => needs(clauses.within.take(), "within")?,
                    Relation::During | Relation::Overlaps => 0,
                    _ => clauses.within.take().map_or(0, |(time, _)| time),
                };
                Form::Allen(Allen { within, ..allen })
            }
            (_, Some(form)) => form,
            _ if clauses.hold.is_some() || clauses.by.is_some() => Form::State,
            _ => Form::Reading,
        };
        if let Form::Aggregate(Aggregate { function: Function::Change, window: None, .. }) = form {
            needs(None, "over")?;
        }
        let hold = clauses
            .hold
            .take_if(|_| matches!(form, Form::State | Form::While | Form::Offline | Form::Aggregate(_)));
        for (left, word, place) in [
            (
                clauses.hold,
                "for",
                "after a condition, `while`, an aggregate, `offline(...)`, `silent(...)` or `unchanged(...)`",
            ),
            (clauses.over, "over", "after an aggregate, such as `avg(temperature~)`"),
            (clauses.within, "within", "after `then`, `before`, `after`, or a relation whose ends meet"),
        ] {
            if let Some((_, column)) = left {
                return Err(QueryError::new(column, format!("`{word}` has no meaning here"))
                    .suggest(format!("it goes {place}")));
            }
        }
        let adds_up = form.function().is_some_and(|function| function != Function::Change);
        let by_default = if adds_up { Grouping::Site } else { Grouping::Source };
        let grouping = clauses.by.map_or(by_default, |(grouping, _)| grouping);
        self.situation_column = column;
        let situation = Situation { form, second, grouping, hold: hold.map_or(0, |(time, _)| time) };
        Ok((first, Some(situation).filter(|_| form != Form::Reading)))
    }

    fn function(&mut self) -> Parsed<Option<Call>> {
        let (Kind::Word(word), Some(Kind::Sign('('))) =
            (&self.peek().kind, self.tokens.get(1).map(|token| &token.kind))
        else {
            return Ok(None);
        };
        let function = match word.to_lowercase().as_str() {
            "not" | "abs" => return Ok(None),
            "unchanged" => Call::Unchanged,
            "silent" => Call::Silent,
            "offline" => Call::Offline,
            word => {
                let known = FUNCTIONS.iter().find(|(name, _)| *name == word).ok_or_else(|| {
                    let suggestion = "there are `sum`, `avg`, `min`, `max`, `count`, `change`, `increase`, `unchanged`, `silent`, `offline` and `abs`; put a name with a bracket in quotes";
                    QueryError::new(self.tokens[1].column, format!("there is no function `{word}`")).suggest(suggestion)
                })?;
                Call::Aggregate(known.1)
            }
        };
        self.at += 1;
        Ok(Some(function))
    }

    /// What stands between two conditions. Its time is filled in later.
    fn joint(&mut self) -> Option<Form> {
        if self.eat_word("while") {
            return Some(Form::While);
        } else if self.eat_word("then") {
            return Some(if self.eat_word("not") { Form::Absence(0) } else { Form::Sequence(0) });
        }
        let start = self.at;
        for (relation, names) in RELATIONS {
            for (is_inverse, name) in [false, true].into_iter().zip(names) {
                self.at = start;
                let is_joined = ["-", "_"].iter().any(|joint| self.eat_word(&name.replace(' ', joint)));
                if is_joined || name.split(' ').all(|word| self.eat_word(word)) {
                    return Some(Form::Allen(Allen { relation, is_inverse, within: 0 }));
                }
            }
        }
        self.at = start;
        None
    }

    fn clauses(&mut self, may_compare: bool) -> Parsed<Clauses> {
        let mut clauses = Clauses::default();
        loop {
            let column = self.peek().column;
            let is_repeat = if self.eat_word("by") {
                clauses.by.replace((self.grouping()?, column)).is_some()
            } else if self.eat_word("for") {
                clauses.hold.replace((self.duration("for")?, column)).is_some()
            } else if self.eat_word("over") {
                clauses.over.replace((self.duration("over")?, column)).is_some()
            } else if self.eat_word("within") {
                clauses.within.replace((self.duration("within")?, column)).is_some()
            } else if let (Kind::Operator(operator), true) = (self.peek().kind.clone(), may_compare) {
                self.at += 1;
                let value = self.phrase("a number")?;
                let (number, unit) = self.number(&value, Operator::Greater)?;
                clauses
                    .comparison
                    .replace((operator, number.map_or(0.0, |number| number.as_f64()), unit))
                    .is_some()
            } else {
                return Ok(clauses);
            };
            if is_repeat {
                return Err(QueryError::new(column, "this is said twice"));
            }
        }
    }

    fn duration(&mut self, word: &str) -> Parsed<Micros> {
        let quote = |error: QueryError| {
            error.suggest(format!("if `{word}` is part of a name or a value, put that in quotes"))
        };
        let phrase = self.phrase(&format!("a time after `{word}`")).map_err(quote)?;
        duration(&phrase.text).map_err(|expected| {
            let error = QueryError::new(
                phrase.columns[0],
                format!("`{word}` needs {expected}, not `{}`", phrase.text),
            );
            if phrase.text.starts_with(char::is_alphabetic) { quote(error) } else { error }
        })
    }

    fn grouping(&mut self) -> Parsed<Grouping> {
        if self.eat_sign('*') {
            return Ok(Grouping::Site);
        }
        let mut terms = Vec::new();
        while terms.is_empty() || self.eat_sign(',') || self.eat_word("and") {
            let phrase = self.phrase("a term such as `room` after `by`")?;
            if terms.is_empty() && !phrase.is_quoted && phrase.text.eq_ignore_ascii_case("source") {
                return Ok(Grouping::Source);
            } else if self.predicates.len() == MAX_PREDICATES {
                return Err(QueryError::new(
                    phrase.columns[0],
                    format!("the query has more than the limit of {MAX_PREDICATES} terms"),
                ));
            }
            terms.push(self.predicates.len());
            let term = Some(Text { text: phrase.text, approximate: self.eat_sign('~') });
            self.predicates.push(Predicate { term, comparison: None, unit: None, column: phrase.columns[0] });
        }
        Ok(Grouping::Terms(terms))
    }

    /// The first predicate's value is what is added up, in the threshold's unit.
    fn aggregate(&mut self, function: Function, clauses: &mut Clauses) -> Parsed<Aggregate> {
        let window = clauses.over.take().map(|(time, _)| time);
        if function != Function::Count {
            self.need_term()?;
        }
        let Some((operator, mut threshold, mut unit)) = clauses.comparison.take() else {
            return Ok(Aggregate { function, window, comparison: None, clear: None });
        };
        // A change of 3 K is one of 3 °C, in which the samples themselves read better.
        if let Some((unit, _)) =
            unit.as_mut().filter(|(unit, _)| function == Function::Change && unit.symbol == "K")
        {
            *unit = self.units.parse("°C").unwrap_or(unit).clone();
        }
        let first = &mut self.predicates[0];
        match (unit, &first.unit) {
            (Some((_, column)), _) if function == Function::Count => {
                return Err(QueryError::new(column, "a count has no unit").suggest("leave it out"));
            }
            (Some((unit, column)), Some((own, _))) => {
                let misfit =
                    || QueryError::new(column, format!("`{}` does not fit `{}`", unit.symbol, own.symbol));
                threshold = function.convert(threshold, &unit, own).ok_or_else(misfit)?;
            }
            (Some((unit, column)), None) if first.comparison.is_some() => {
                let suggestion =
                    format!("give the value in the brackets a unit too, such as `{}`", unit.symbol);
                return Err(
                    QueryError::new(column, "only one of the two numbers has a unit").suggest(suggestion)
                );
            }
            (unit @ Some(_), None) => first.unit = unit,
            (None, _) => {}
        }
        Ok(Aggregate { function, window, comparison: Some((operator, threshold)), clear: None })
    }

    fn need_term(&self) -> Parsed<()> {
        let error = || QueryError::new(self.predicates[0].column, "`*` has no one value");
        self.predicates[0]
            .term
            .as_ref()
            .map(drop)
            .ok_or_else(|| error().suggest("name a term, such as `power~`"))
    }
}
