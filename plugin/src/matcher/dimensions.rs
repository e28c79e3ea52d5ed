//! Settles the unit of each term of a formula, and refuses what cannot be added or compared.
//!
//! All of a formula's temperatures are taken in one unit, so only sizes matter and no zero does.

use super::{Scores, Term};
use crate::lexicon::{Derived, Lexicon, Unit};
use crate::query::{Calculation, Constant, Expression, Formula, Node, Operation, Query, QueryError};

/// A node, and the unit of its value. That is `None` for a bare number, and for a term of which nothing is known.
type Typed = (Node, Option<Derived>);

struct Checker<'a> {
    query: &'a mut Query,
    terms: &'a mut [Term],
    lexicon: &'a Lexicon,
    scores: &'a Scores,
    degrees: Unit,
    /// Those that the formula has named or taken so far. A term of which nothing is known is likely in one of them.
    usual: Vec<Unit>,
}

/// Gives each operand's predicate its unit.
pub fn check(
    formula: &Formula,
    query: &mut Query,
    terms: &mut [Term],
    (lexicon, scores): (&Lexicon, &Scores),
) -> Result<Calculation, QueryError> {
    let (mut formula, mut usual) = (formula.clone(), Vec::new());
    formula.for_constants(&mut |constant| {
        usual.extend(constant.unit.iter().flat_map(|unit| unit.parts.clone()))
    });
    usual.extend(formula.unit.iter().flat_map(|unit| unit.parts.clone()));
    let named = |symbol: &str| usual.iter().find(|unit| unit.symbol == symbol).cloned();
    let degrees = match (named("°C"), named("°F")) {
        (Some(_), Some(_)) => {
            let error = QueryError::new(formula.column, "this mixes `°C` and `°F`");
            return Err(error.suggest("use one of them, and `K` for a difference if you like"));
        }
        (celsius, fahrenheit) => celsius.or(fahrenheit).unwrap_or_else(|| lexicon.degrees(false)),
    };
    let operands = || (0..terms.len()).filter(|at| formula.operands >> at & 1 == 1);
    let is_of_roles = operands().count() > 1 && operands().all(|at| terms[at].is_only_a_role(lexicon));
    if is_of_roles && usual.iter().all(|unit| unit.is_temperature()) {
        // `flow~ - return~` is a heating engineer's way to say their temperatures.
        for at in Vec::from_iter(operands()) {
            let mut predicate = query.predicates[at].clone();
            predicate.term.iter_mut().for_each(|term| term.text += " temperature");
            query.predicates[at].unit = Some((degrees.clone(), predicate.column));
            predicate.unit.clone_from(&query.predicates[at].unit);
            terms[at] = Term::new(&predicate, query, lexicon, scores)?;
        }
    }
    Checker { query, terms, lexicon, scores, degrees, usual }.formula(&formula)
}

impl Checker<'_> {
    fn formula(&mut self, formula: &Formula) -> Result<Calculation, QueryError> {
        let (left, comparison, unit) = match &formula.comparison {
            Some((operator, right)) => {
                let expected = self.expected([right, &formula.left]);
                let typed =
                    [self.node(&formula.left, expected.as_ref())?, self.node(right, expected.as_ref())?];
                self.agree([&formula.left, right], &typed, formula.column, "compared")?;
                let [left, (right_node, right_unit)] = typed;
                // The result is in the threshold's unit, where that is written.
                let shown = if right.operands() == 0 { right_unit.clone() } else { None };
                let (left, unit) = self.shown_in(left, &formula.left, shown);
                (left, Some((*operator, convert((right_node, right_unit), unit.as_ref()))), unit)
            }
            None => {
                let left = self.node(&formula.left, formula.unit.as_ref())?;
                let wanted = Constant { value: 1.0, unit: formula.unit.clone() };
                let typed = [left, (Node::Constant(1.0), formula.unit.clone())];
                self.agree(
                    [&formula.left, &Expression::Constant(wanted)],
                    &typed,
                    formula.column,
                    "compared",
                )?;
                let [left, _] = typed;
                let (left, unit) = self.shown_in(left, &formula.left, formula.unit.clone());
                (left, None, unit)
            }
        };
        let positions = (0..self.terms.len()).filter(|at| formula.operands >> at & 1 == 1);
        let terms =
            positions.filter_map(|at| Some((at, self.query.predicates[at].term.as_ref()?.text.clone())));
        let unit = unit.map(|unit| unit.symbol).filter(|symbol| !symbol.is_empty());
        Ok(Calculation {
            left,
            comparison,
            clear: None,
            unit,
            terms: terms.collect(),
            operands: formula.operands,
        })
    }

    fn shown_in(&self, (node, own): Typed, left: &Expression, wanted: Option<Derived>) -> Typed {
        let is_temperature = own.as_ref().and_then(Derived::simple).is_some_and(|unit| unit.is_temperature());
        let weight = if is_temperature { self.weight(left) } else { f64::NAN };
        let kelvin = self.lexicon.units.parse("K").filter(|_| weight == 0.0 && self.degrees.symbol == "°C");
        let by_default = kelvin
            .filter(|_| !self.usual.contains(&self.degrees))
            .map(|unit| self.lexicon.units.derived(unit));
        let unit = wanted.or(by_default).or(own.clone());
        let node = convert((node, own), unit.as_ref());
        // A temperature, and not a difference, in kelvins.
        let kelvin =
            unit.as_ref().and_then(Derived::simple).filter(|unit| weight == 1.0 && unit.symbol == "K");
        match kelvin.and_then(|kelvin| self.degrees.estimate(0.0, kelvin)) {
            Some(zero) => (Node::Binary([node, Node::Constant(zero)].into(), Operation::Add), unit),
            None => (node, unit),
        }
    }

    /// How many temperatures it is: 1 for a mean of some, 0 for a difference.
    fn weight(&self, expression: &Expression) -> f64 {
        let bare = |side: &Expression| match side {
            Expression::Constant(Constant { value, unit: None, .. }) => Some(*value),
            _ => None,
        };
        match expression {
            Expression::Term(at) => f64::from(self.query.predicates[*at].unit() == Some(&self.degrees)),
            Expression::Constant(constant) => {
                f64::from(constant.unit.as_ref().and_then(Derived::simple) == Some(&self.degrees))
            }
            Expression::Abs(inner) => self.weight(inner).abs(),
            Expression::Binary(sides, operation, _) => {
                let [left, right] = [self.weight(&sides[0]), self.weight(&sides[1])];
                match (operation, bare(&sides[0]), bare(&sides[1])) {
                    (Operation::Add, ..) => left + right,
                    (Operation::Subtract, ..) => left - right,
                    (Operation::Multiply, Some(factor), _) | (Operation::Multiply, _, Some(factor)) => {
                        (left + right) * factor
                    }
                    (Operation::Divide, _, Some(divisor)) => left / divisor,
                    _ => 0.0,
                }
            }
        }
    }

    /// The unit that two sides are likely in. What is written goes before what a term plainly is, and that before what
    /// it may be.
    fn expected(&self, sides: [&Expression; 2]) -> Option<Derived> {
        let all = [Sureness::Written, Sureness::Plain, Sureness::Possible];
        all.into_iter().find_map(|sureness| sides.iter().find_map(|side| self.natural(side, sureness)))
    }

    fn natural(&self, expression: &Expression, sureness: Sureness) -> Option<Derived> {
        match expression {
            Expression::Term(at) => {
                let (term, own) = (&self.terms[*at], self.own_unit(*at)?);
                let has_one_unit = term.quantity.as_ref().is_some_and(|one| one.other_units.is_empty());
                let least =
                    if has_one_unit && !term.is_ambiguous { Sureness::Plain } else { Sureness::Possible };
                (sureness >= least).then(|| self.lexicon.units.derived(&own))
            }
            Expression::Constant(constant) => constant.unit.clone(),
            Expression::Abs(inner) => self.natural(inner, sureness),
            Expression::Binary(sides, operation, _) if operation.is_additive() => {
                sides.iter().find_map(|side| self.natural(side, sureness))
            }
            Expression::Binary(sides, operation, _) => {
                let factor =
                    |side: &Expression| self.natural(side, sureness).or(is_bare(side).then(Derived::default));
                let (left, right) = (factor(&sides[0])?, factor(&sides[1])?);
                Some(combine(&left, *operation, &right)).filter(|_| !is_bare(expression))
            }
        }
    }

    fn own_unit(&self, at: usize) -> Option<Unit> {
        let (term, settled) = (&self.terms[at], self.query.predicates[at].unit());
        let of_quantity = || {
            let quantity = term.quantity.as_ref()?;
            term.dimension.and_then(|dimension| quantity.delivered_in(dimension)).or(quantity.unit.as_ref())
        };
        settled
            .or_else(of_quantity)
            .or_else(|| term.unit_by_name(self.lexicon))
            .map(|unit| if unit.is_temperature() { &self.degrees } else { unit })
            .cloned()
    }

    fn node(&mut self, expression: &Expression, expected: Option<&Derived>) -> Result<Typed, QueryError> {
        Ok(match expression {
            Expression::Term(at) => {
                self.settle(*at, expected)?;
                (
                    Node::Term(*at),
                    self.query.predicates[*at].unit().map(|unit| self.lexicon.units.derived(unit)),
                )
            }
            Expression::Constant(constant) => (Node::Constant(constant.value), constant.unit.clone()),
            Expression::Abs(inner) => {
                let (node, unit) = self.node(inner, expected)?;
                (Node::Abs(node.into()), unit)
            }
            Expression::Binary(sides, operation, column) if operation.is_additive() => {
                let (own, [left, right]) = (self.expected([&sides[0], &sides[1]]), &**sides);
                let expected = expected.or(own.as_ref());
                let typed = [self.node(left, expected)?, self.node(right, expected)?];
                let verb = if *operation == Operation::Add { "added" } else { "subtracted" };
                self.agree([left, right], &typed, *column, verb)?;
                // A term's unit goes before a constant's, which keeps temperatures in one.
                let first = usize::from(left.operands() == 0);
                let unit = typed[first].1.clone().or(typed[1 - first].1.clone());
                (Node::Binary(typed.map(|side| convert(side, unit.as_ref())).into(), *operation), unit)
            }
            Expression::Binary(sides, operation, _) => self.product(sides, *operation, expected)?,
        })
    }

    /// The surer side is settled first, and the other is what is then left of the unit that is expected.
    fn product(
        &mut self,
        sides: &[Expression; 2],
        operation: Operation,
        expected: Option<&Derived>,
    ) -> Result<Typed, QueryError> {
        let doubt = |side: &Expression| {
            let all = [Sureness::Written, Sureness::Plain, Sureness::Possible];
            all.iter()
                .position(|sureness| is_bare(side) || self.natural(side, *sureness).is_some())
                .unwrap_or(3)
        };
        let first = usize::from(doubt(&sides[1]) < doubt(&sides[0]));
        let factor =
            |typed: &Typed, side: &Expression| typed.1.clone().or(is_bare(side).then(Derived::default));
        let known = self.node(&sides[first], None)?;
        let rest =
            expected.zip(factor(&known, &sides[first])).map(|(whole, known)| match (operation, first) {
                (Operation::Multiply, _) => whole.per(&known),
                (_, 0) => known.per(whole),
                _ => whole.times(&known),
            });
        let other = self.node(&sides[1 - first], rest.as_ref())?;
        let mut typed = if first == 0 { [known, other] } else { [other, known] };
        for at in 0..2 {
            // Half of a power is a power, and no power in per cent.
            let is_ratio = typed[at].1.as_ref().is_some_and(|unit| unit.exponents == 0);
            if is_ratio && !is_bare(&sides[1 - at]) {
                typed[at] = (convert(typed[at].clone(), Some(&Derived::default())), Some(Derived::default()));
            }
        }
        let units = factor(&typed[0], &sides[0]).zip(factor(&typed[1], &sides[1]));
        let unit = units.map(|(left, right)| combine(&left, operation, &right));
        let node = Node::Binary(typed.map(|(node, _)| node).into(), operation);
        Ok(match unit.filter(|_| !sides.iter().all(is_bare)) {
            Some(unit) if unit.exponents == 0 && unit.simple().is_none() => {
                (node.scaled(unit.size()), Some(Derived::default()))
            }
            unit => (node, unit),
        })
    }

    /// Gives a term the unit that is expected if it can have that, and otherwise its own.
    fn settle(&mut self, at: usize, expected: Option<&Derived>) -> Result<(), QueryError> {
        let predicate = &self.query.predicates[at];
        if predicate.unit.is_some() {
            return Ok(());
        } else if self.terms[at].quantity.as_ref().is_some_and(|one| one.is_flag)
            && !self.terms[at].is_ambiguous
        {
            let term = Expression::Term(at).spelt(&self.query.predicates, false);
            let error =
                QueryError::new(predicate.column, format!("`{term}` is true or false, and no number"));
            return Err(
                error.suggest(format!("ask for it beside the arithmetic, as in `{term} = true, ...`"))
            );
        }
        let (column, own) = (predicate.column, self.own_unit(at));
        let mut candidates =
            expected.map(|expected| self.units_like(expected, own.as_ref())).unwrap_or_default();
        candidates.extend(own);
        for unit in candidates {
            self.query.predicates[at].unit = Some((unit.clone(), column));
            let term = Term::new(&self.query.predicates[at], self.query, self.lexicon, self.scores).ok();
            if let Some(term) = term.filter(|term| term.quantity.as_ref().is_none_or(|own| own.fits(&unit))) {
                // A unit that was only inferred does not say what a word means, or `limit~` would be any temperature.
                if self.terms[at].quantity.is_some()
                    || term.quantity.is_none()
                    || !term.is_by_unit
                    || term.is_only_a_role(self.lexicon)
                {
                    self.terms[at] = term;
                }
                self.usual.extend(Some(unit).filter(|unit| !unit.is_temperature()));
                return Ok(());
            }
        }
        self.query.predicates[at].unit = None;
        Ok(())
    }

    /// The likeliest first.
    fn units_like(&self, expected: &Derived, own: Option<&Unit>) -> Vec<Unit> {
        let units = &self.lexicon.units;
        let is_akin =
            |unit: &&Unit| expected.exponents != 0 && units.derived(unit).exponents == expected.exponents;
        let others = own.into_iter().chain(&self.usual).chain(units.akin(expected).take(1)).filter(is_akin);
        let all = expected.simple().into_iter().chain(others);
        all.map(|unit| if unit.is_temperature() { &self.degrees } else { unit }).cloned().collect()
    }

    fn agree(
        &self,
        sides: [&Expression; 2],
        typed: &[Typed; 2],
        column: usize,
        verb: &str,
    ) -> Result<(), QueryError> {
        let [left, right] = sides.map(|side| side.spelt(&self.query.predicates, false));
        let is_unknown = |at: usize| typed[at].1.is_none() && !is_bare(sides[at]);
        match (&typed[0].1, &typed[1].1) {
            (Some(one), Some(other)) if one.exponents != other.exponents => {
                let (one, other) = (self.kind(one), self.kind(other));
                let cause = format!("`{left}` is {one} and `{right}` is {other}, so they cannot be {verb}");
                Err(QueryError::new(column, cause))
            }
            (Some(unit), None) | (None, Some(unit))
                if unit.exponents != 0 && (is_unknown(0) || is_unknown(1)) =>
            {
                let (unknown, known) = if is_unknown(0) { (left, right) } else { (right, left) };
                let cause =
                    format!("`{known}` is {}, and the unit of `{unknown}` is not known", self.kind(unit));
                Err(QueryError::new(column, cause)
                    .suggest("name the quantities in its terms, or use no units"))
            }
            _ => Ok(()),
        }
    }

    /// As in "power in W".
    fn kind(&self, unit: &Derived) -> String {
        let units = &self.lexicon.units;
        match unit.simple().or(units.akin(unit).next()) {
            _ if unit.symbol.is_empty() => "a plain number".into(),
            Some(like) => format!("{} in {}", units.dimension_name(like.dimension), unit.symbol),
            None => format!("in {}", unit.symbol),
        }
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Sureness {
    Written,
    Plain,
    Possible,
}

/// Whether it is made of numbers without units.
fn is_bare(expression: &Expression) -> bool {
    match expression {
        Expression::Term(_) => false,
        Expression::Constant(constant) => constant.unit.is_none(),
        Expression::Abs(inner) => is_bare(inner),
        Expression::Binary(sides, ..) => sides.iter().all(is_bare),
    }
}

fn combine(left: &Derived, operation: Operation, right: &Derived) -> Derived {
    if operation == Operation::Multiply { left.times(right) } else { left.per(right) }
}

fn convert((node, own): Typed, wanted: Option<&Derived>) -> Node {
    node.scaled(own.zip(wanted).map_or(1.0, |(own, wanted)| own.size() / wanted.size()))
}
