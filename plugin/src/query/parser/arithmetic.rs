//! The part of the grammar that is about arithmetic.

use tildemq_relatedness::words;

use super::{CONNECTIVES, Kind, Parsed, Parser, Phrase, RESERVED, is_one_of};
use crate::decode::{Amount, amount};
use crate::lexicon::Derived;
use crate::query::{
    Condition, Constant, Expression, Formula, MAX_NESTING, MAX_PREDICATES, Operation, Predicate, QueryError,
    Text,
};

/// These need no space after them.
const SIGNS: [(char, Operation); 7] = [
    ('+', Operation::Add),
    ('-', Operation::Subtract),
    ('−', Operation::Subtract),
    ('–', Operation::Subtract),
    ('×', Operation::Multiply),
    ('/', Operation::Divide),
    ('÷', Operation::Divide),
];

const WORDS: [(&str, Operation); 4] = [
    ("plus", Operation::Add),
    ("minus", Operation::Subtract),
    ("times", Operation::Multiply),
    ("divided", Operation::Divide),
];

/// One formula that is being read.
struct Draft {
    /// The position of its first term.
    first: usize,
    /// It has something that no plain predicate has, so its errors are the ones to give.
    is_arithmetic: bool,
}

fn operation_of(word: &str) -> Option<Operation> {
    let by_word = WORDS.iter().find(|(own, _)| word.eq_ignore_ascii_case(own)).map(|(_, one)| *one);
    by_word.or_else(|| SIGNS.iter().find(|(sign, _)| word.starts_with(*sign)).map(|(_, one)| *one))
}

impl Parser<'_> {
    /// A formula, or else what it would be without arithmetic.
    pub(super) fn formula_or_else(&mut self, depth: usize) -> Parsed<Condition> {
        let (tokens, at) = (self.tokens.clone(), self.at);
        let mut draft = Draft { first: self.predicates.len(), is_arithmetic: false };
        let error = match self.formula(&mut draft, depth) {
            Ok(formula) if draft.is_arithmetic && formula.left.operands() != 0 => {
                let condition = formula.condition();
                self.formulas.push(formula);
                return Ok(condition);
            }
            outcome => outcome.err().filter(|_| draft.is_arithmetic),
        };
        (self.tokens, self.at) = (tokens, at);
        self.predicates.truncate(draft.first);
        match error {
            None => self.bracket_or_predicate(depth),
            // The bracket may be around a whole condition.
            Some(error) if self.peek().kind == Kind::Sign('(') => match self.bracket_or_predicate(depth) {
                Ok(condition) if self.peek().column > error.column() => Ok(condition),
                Err(other) if other.column() >= error.column() => Err(other),
                _ => Err(error),
            },
            Some(error) => Err(error),
        }
    }

    /// Turns formulas' comparisons round, so that no formula stands under a `not`.
    pub(super) fn negated(&mut self, condition: Condition) -> Condition {
        let formula = self.formulas.iter_mut().find(|formula| formula.is(&condition));
        if let Some((operator, _)) = formula.and_then(|formula| formula.comparison.as_mut()) {
            *operator = operator.negated();
            return condition;
        }
        let positions = condition.positions();
        let compares = |formula: &Formula| formula.operands & positions != 0 && formula.comparison.is_some();
        let has_formula = self.formulas.iter().any(compares);
        let mut each = |parts: Vec<Condition>| parts.into_iter().map(|part| self.negated(part)).collect();
        match condition {
            Condition::All(parts) if has_formula => Condition::Any(each(parts)),
            Condition::Any(parts) if has_formula => Condition::All(each(parts)),
            other => Condition::Not(other.into()),
        }
    }

    fn formula(&mut self, draft: &mut Draft, depth: usize) -> Parsed<Formula> {
        let start = self.peek().column;
        let left = self.sum(draft, depth)?;
        let mut formula =
            Formula { operands: left.operands(), left, comparison: None, unit: None, column: start };
        if draft.is_arithmetic && self.eat_word("as") {
            let Phrase { text, columns, .. } = self.phrase("a unit such as `kW`")?;
            formula.unit = Some(self.derived_unit(&text, columns[0])?);
        } else if let Kind::Operator(operator) = self.peek().kind
            && (draft.is_arithmetic || operator.orders())
        {
            formula.column = self.peek().column;
            self.at += 1;
            let right = self.sum(draft, depth)?;
            // A bare word there is more likely a mistake than a field.
            let is_marked = matches!(self.tokens[self.at - 1].kind, Kind::Sign('~') | Kind::Quoted(_));
            draft.is_arithmetic |= right.operands() != 0 && is_marked;
            formula.operands |= right.operands();
            formula.comparison = Some((operator, right));
        }
        Ok(formula)
    }

    fn sum(&mut self, draft: &mut Draft, depth: usize) -> Parsed<Expression> {
        self.chain(draft, true, |parser, draft| {
            parser.chain(draft, false, |own, draft| own.factor(draft, depth))
        })
    }

    fn chain(
        &mut self,
        draft: &mut Draft,
        is_additive: bool,
        part: impl Fn(&mut Self, &mut Draft) -> Parsed<Expression>,
    ) -> Parsed<Expression> {
        let mut left = part(self, draft)?;
        while let Some((operation, column)) = self.operation(is_additive) {
            draft.is_arithmetic = true;
            left = Expression::Binary([left, part(self, draft)?].into(), operation, column);
        }
        Ok(left)
    }

    fn operation(&mut self, is_additive: bool) -> Option<(Operation, usize)> {
        let token = &mut self.tokens[self.at];
        let (column, word) = match &token.kind {
            Kind::Sign('*') => (token.column, "×".into()),
            Kind::Word(word) => (token.column, word.clone()),
            _ => return None,
        };
        let operation = operation_of(&word).filter(|operation| operation.is_additive() == is_additive)?;
        match word.strip_prefix(SIGNS.map(|(sign, _)| sign)) {
            Some(rest) if !rest.is_empty() => {
                (token.kind, token.column) = (Kind::Word(rest.into()), column + 1)
            }
            _ => self.at += 1,
        }
        if word.eq_ignore_ascii_case("divided") {
            self.eat_word("by");
        }
        Some((operation, column))
    }

    fn factor(&mut self, draft: &mut Draft, depth: usize) -> Parsed<Expression> {
        let column = self.peek().column;
        let is_call = self.tokens.get(self.at + 1).is_some_and(|next| next.kind == Kind::Sign('('));
        let is_abs = is_call && self.eat_word("abs");
        draft.is_arithmetic |= is_abs;
        if depth > MAX_NESTING {
            let cause = format!("brackets are nested deeper than the limit of {MAX_NESTING}");
            return Err(QueryError::new(column, cause));
        } else if self.eat_sign('(') {
            let inner = self.sum(draft, depth + 1)?;
            if !self.eat_sign(')') {
                let cause = format!("expected `)`, but found {}", self.peek().shown());
                return Err(QueryError::new(self.peek().column, cause));
            }
            return Ok(if is_abs { Expression::Abs(inner.into()) } else { inner });
        } else if let Some(constant) = self.constant()? {
            return Ok(Expression::Constant(constant));
        }
        let Phrase { text, is_quoted, .. } = self.phrase("a term or a number")?;
        let term = Text { text, approximate: self.eat_sign('~') };
        let is_bare = !is_quoted && !term.approximate;
        if is_call && is_bare {
            return Err(QueryError::new(column, "the only function in arithmetic is `abs`"));
        } else if words::key(&term.text).is_empty()
            || matches!(amount(&term.text), Some(Amount::Number { unit: "", .. }))
            || is_bare && self.units.parse(&term.text).is_some()
        {
            let error = QueryError::new(column, format!("`{}` is not a term", term.text));
            return Err(error.suggest(
                "a number has no quotes and no `~`, and a unit follows its number, as in `5 W per m²`",
            ));
        }
        self.operand(term, column, draft).map(Expression::Term)
    }

    /// A term that comes twice in a formula is one predicate.
    fn operand(&mut self, term: Text, column: usize, draft: &Draft) -> Parsed<usize> {
        let is_same = |own: &Text| (&own.text, own.approximate) == (&term.text, term.approximate);
        let mut known = draft.first..self.predicates.len();
        if let Some(position) = known.find(|at| self.predicates[*at].term.as_ref().is_some_and(is_same)) {
            return Ok(position);
        } else if self.predicates.len() == MAX_PREDICATES {
            let cause = format!("the query has more than the limit of {MAX_PREDICATES} terms");
            return Err(QueryError::new(column, cause));
        }
        self.predicates.push(Predicate { term: Some(term), comparison: None, unit: None, column });
        Ok(self.predicates.len() - 1)
    }

    /// A number and the words of its unit, unless they are a term such as `2nd floor temperature~`.
    fn constant(&mut self) -> Parsed<Option<Constant>> {
        let words = self.tokens[self.at..].iter().enumerate().map_while(|(at, token)| match &token.kind {
            Kind::Word(word) if is_one_of(word, &CONNECTIVES) || is_one_of(word, &RESERVED) => None,
            Kind::Word(word) if at == 0 || operation_of(word).is_none() => Some(word.as_str()),
            _ => None,
        });
        let (words, column): (Vec<_>, _) = (words.collect(), self.peek().column);
        let (text, count) = (words.join(" "), words.len());
        let is_term = self.tokens[self.at + count].kind == Kind::Sign('~');
        let (Some(Amount::Number { number, unit, .. }), false) = (amount(&text), is_term) else {
            return Ok(None);
        };
        let unit_column = column + text.chars().count() - unit.chars().count();
        let unit = (!unit.is_empty()).then(|| self.derived_unit(unit, unit_column)).transpose()?;
        self.at += count;
        Ok(Some(Constant { value: number.as_f64(), unit }))
    }

    fn derived_unit(&self, text: &str, column: usize) -> Parsed<Derived> {
        let known = || self.unit(text, column).map(|(unit, _)| self.units.derived(&unit));
        self.units.parse_derived(text).map_or_else(known, Ok)
    }
}
