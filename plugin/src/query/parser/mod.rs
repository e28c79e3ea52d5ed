//! From tokens to a [`Query`], by recursive descent.

mod arithmetic;
mod combinations;
mod time;

use tildemq_relatedness::words;

use super::lexer::{Kind, Token, tokens};
use super::{
    Condition, Formula, MAX_NESTING, MAX_PREDICATES, Operand, Operator, Options, Predicate, Query,
    QueryError, Text,
};
use crate::decode::{Amount, amount};
use crate::lexicon::{Unit, Units};
use crate::number::Number;
use crate::tag::{MAX_TAG_BYTES, MAX_TAGS};

const CONNECTIVES: [&str; 4] = ["and", "or", "not", "as"];
const RESERVED: [&str; 6] = ["for", "by", "over", "then", "within", "while"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// It delivers as messages come.
    Standing,
    /// It is asked once, of the present.
    Table,
}

/// Arithmetic is looked for only where a query cannot be read without, so `2 - b~` stays a field's name.
pub fn parse(query: &str, units: &Units, purpose: Purpose) -> Result<Query, QueryError> {
    let tokens = tokens(query)?;
    let read = |has_arithmetic: bool| {
        let (predicates, formulas, given) = Default::default();
        let tokens = tokens.clone();
        Parser {
            tokens,
            at: 0,
            units,
            purpose,
            has_arithmetic,
            predicates,
            formulas,
            situation_column: 1,
            given,
        }
        .query()
    };
    read(false).or_else(|_| read(true))
}

struct Parser<'a> {
    tokens: Vec<Token>,
    at: usize,
    units: &'a Units,
    purpose: Purpose,
    has_arithmetic: bool,
    predicates: Vec<Predicate>,
    formulas: Vec<Formula>,
    /// Where the first condition ends.
    situation_column: usize,
    /// The name and the column of each option.
    given: Vec<(String, usize)>,
}

/// Some words, or one quoted text.
struct Phrase {
    text: String,
    is_quoted: bool,
    /// The column of each word.
    columns: Vec<usize>,
}

/// A unit and its column.
type UnitAt = (Unit, usize);
type Parsed<T> = Result<T, QueryError>;

fn is_one_of(word: &str, list: &[&str]) -> bool {
    list.iter().any(|listed| word.eq_ignore_ascii_case(listed))
}

impl Parser<'_> {
    fn query(mut self) -> Parsed<Query> {
        let (condition, situation) = self.situation()?;
        let end = self.peek().column;
        let tags = self.tags()?;
        let options = self.options()?;
        if self.peek().kind != Kind::End {
            return Err(self.stray());
        }
        let situation = self.with_options(situation, &options, end)?;
        let Parser { predicates, formulas, purpose, .. } = self;
        let (calculations, hysteresis) = (Vec::new(), None);
        Ok(Query {
            condition,
            situation,
            predicates,
            formulas,
            calculations,
            hysteresis,
            tags,
            options,
            purpose,
        })
    }

    fn peek(&self) -> &Token {
        &self.tokens[self.at]
    }

    fn eat_if(&mut self, wanted: impl Fn(&Kind) -> bool) -> bool {
        let is_wanted = wanted(&self.peek().kind);
        self.at += usize::from(is_wanted);
        is_wanted
    }

    fn eat_sign(&mut self, sign: char) -> bool {
        self.eat_if(|kind| *kind == Kind::Sign(sign))
    }

    fn eat_word(&mut self, keyword: &str) -> bool {
        self.eat_if(|kind| matches!(kind, Kind::Word(word) if word.eq_ignore_ascii_case(keyword)))
    }

    fn joined(
        &mut self,
        group: fn(Vec<Condition>) -> Condition,
        joins: impl Fn(&mut Self) -> bool,
        part: impl Fn(&mut Self) -> Parsed<Condition>,
    ) -> Parsed<Condition> {
        let mut parts = vec![part(self)?];
        while joins(self) {
            parts.push(part(self)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { group(parts) })
    }

    fn list(&mut self, depth: usize) -> Parsed<Condition> {
        let all = |parser: &mut Self| {
            parser.joined(Condition::All, |parser| parser.eat_word("and"), |parser| parser.unary(depth))
        };
        let any = |parser: &mut Self| parser.joined(Condition::Any, |parser| parser.eat_word("or"), all);
        self.joined(Condition::All, |parser| parser.eat_sign(','), any)
    }

    fn unary(&mut self, depth: usize) -> Parsed<Condition> {
        let column = self.peek().column;
        if depth > MAX_NESTING {
            return Err(QueryError::new(
                column,
                format!("brackets and `not` are nested deeper than the limit of {MAX_NESTING}"),
            ));
        } else if self.eat_word("not") {
            let inner = self.unary(depth + 1)?;
            return Ok(self.negated(inner));
        }
        if self.has_arithmetic { self.formula_or_else(depth) } else { self.bracket_or_predicate(depth) }
    }

    fn bracket_or_predicate(&mut self, depth: usize) -> Parsed<Condition> {
        let column = self.peek().column;
        if self.eat_sign('(') {
            let inner = self.list(depth + 1)?;
            return match self.peek().kind {
                Kind::Sign(')') => Ok(inner).inspect(|_| self.at += 1),
                Kind::End | Kind::Sign(';' | '@') => {
                    Err(QueryError::new(column, "this bracket is never closed").suggest("add `)`"))
                }
                _ => Err(self.stray()),
            };
        } else if self.predicates.len() == MAX_PREDICATES {
            return Err(QueryError::new(
                column,
                format!("the query has more than the limit of {MAX_PREDICATES} predicates"),
            ));
        }
        let predicate = self.predicate()?;
        self.predicates.push(predicate);
        Ok(Condition::Predicate(self.predicates.len() - 1))
    }

    fn predicate(&mut self) -> Parsed<Predicate> {
        let column = self.peek().column;
        if self.eat_sign('*') {
            return Ok(Predicate { term: None, comparison: None, unit: None, column });
        }
        let Phrase { text, is_quoted, columns } = self.phrase("a term such as `temperature~`")?;
        if words::key(&text).is_empty()
            || !is_quoted
                && matches!(amount(&text), Some(Amount::Number { unit, .. }) if unit.is_empty() || unit.len() > 1 && self.units.parse(unit).is_some())
        {
            let suggestion = "a predicate starts with a field's name, as in `temperature~ > 26.5`; quote a name that is a number";
            return Err(QueryError::new(columns[0], format!("`{text}` is not a term")).suggest(suggestion));
        }
        let term = Some(Text { text, approximate: self.eat_sign('~') });
        if self.eat_word("as") {
            let unit = self.phrase("a unit such as `kW`")?;
            return Ok(Predicate {
                term,
                comparison: None,
                unit: Some(self.unit(&unit.text, unit.columns[0])?),
                column,
            });
        }
        let Kind::Operator(operator) = self.peek().kind else {
            return Ok(Predicate { term, comparison: None, unit: None, column });
        };
        self.at += 1;
        let value = self.phrase(&format!("a value after `{}`", operator.symbol()))?;
        let (number, unit) = self.number(&value, operator)?;
        let written = Text { text: value.text, approximate: self.eat_sign('~') };
        Ok(Predicate { term, comparison: Some((operator, Operand { written, number })), unit, column })
    }

    fn phrase(&mut self, expected: &str) -> Parsed<Phrase> {
        let mut phrase = Phrase { text: String::new(), is_quoted: false, columns: Vec::new() };
        if let Token { kind: Kind::Quoted(text), column } = self.peek().clone() {
            self.at += 1;
            return Ok(Phrase { text, is_quoted: true, columns: vec![column] });
        }
        while let Token { kind: Kind::Word(word), column } = self.peek()
            && !is_one_of(word, &CONNECTIVES)
            && !is_one_of(word, &RESERVED)
        {
            phrase.text.extend([if phrase.text.is_empty() { "" } else { " " }, word]);
            phrase.columns.push(*column);
            self.at += 1;
        }
        if !phrase.columns.is_empty() {
            return Ok(phrase);
        }
        let found = self.peek();
        let error =
            QueryError::new(found.column, format!("expected {expected}, but found {}", found.shown()));
        Err(match found.kind {
            Kind::Word(_) => error.suggest("that word is reserved, so put the text in quotes"),
            Kind::Sign('~') => error.suggest("`~` goes after what it makes approximate"),
            _ => error,
        })
    }

    /// The number and unit that a value is. After `=` and `!=` it may be neither, and is then text.
    fn number(&self, value: &Phrase, operator: Operator) -> Parsed<(Option<Number>, Option<UnitAt>)> {
        let column = value.columns[0];
        let spelt = || {
            Some(words::key(&value.text))
                .filter(|key| words::is_number(key) && value.text.contains(char::is_alphabetic))
                .and_then(|key| Number::parse(&key))
        };
        let error = match amount(&value.text).filter(|_| !value.is_quoted) {
            Some(Amount::Number { number, unit: "", is_code })
                if !is_code || operator.orders() || !value.text.starts_with('0') =>
            {
                return Ok((Some(number), None));
            }
            Some(Amount::Number { number, unit, .. }) if !unit.is_empty() => {
                let before = &value.text[..value.text.len() - unit.len()];
                let unit_column =
                    if before.ends_with(' ') { value.columns[1] } else { column + before.chars().count() };
                match self.unit(unit, unit_column) {
                    Ok(unit) => return Ok((Some(number), Some(unit))),
                    Err(unknown) => unknown,
                }
            }
            _ => {
                let suggestion = if value.is_quoted {
                    "leave out the quotes, or compare text with `=`"
                } else {
                    "text is compared with `=` or `!=`, and another field's name takes `~` or quotes"
                };
                QueryError::new(
                    column,
                    format!("`{}` needs a number, but `{}` is text", operator.symbol(), value.text),
                )
                .suggest(suggestion)
            }
        };
        match spelt().filter(|_| !value.is_quoted) {
            None if operator.orders() => Err(error),
            number => Ok((number, None)),
        }
    }

    fn unit(&self, text: &str, column: usize) -> Parsed<UnitAt> {
        if let Some(unit) = self.units.parse(text) {
            return Ok((unit.clone(), column));
        }
        let error = QueryError::new(column, format!("`{text}` is not a known unit"));
        let first_word = text.split(' ').next().filter(|first| self.units.parse(first).is_some());
        Err(match (self.units.nearest(text), first_word) {
            (Some(near), _) => error.suggest(format!("did you mean `{}`?", near.replace('/', " per "))),
            (None, Some(first)) => {
                error.suggest(format!("if a new predicate starts after `{first}`, put `,` before it"))
            }
            (None, None) => error.suggest("use one such as `°C`, `%`, `kW` or `m per s`, or none"),
        })
    }

    fn tags(&mut self) -> Parsed<Vec<String>> {
        let mut tags = Vec::new();
        while self.eat_sign('@') {
            let token = self.peek();
            let (Kind::Word(tag) | Kind::Quoted(tag)) = &token.kind else {
                return Err(QueryError::new(
                    token.column,
                    format!("expected a tag after `@`, but found {}", token.shown()),
                ));
            };
            if tags.len() == MAX_TAGS || !(1..=MAX_TAG_BYTES).contains(&tag.len()) {
                return Err(QueryError::new(
                    token.column,
                    format!("a query may have {MAX_TAGS} tags, each of 1 to {MAX_TAG_BYTES} bytes"),
                ));
            }
            tags.push(tag.to_lowercase());
            self.at += 1;
        }
        if !tags.is_empty() && !matches!(self.peek().kind, Kind::End | Kind::Sign(';')) {
            let suggestion =
                "tags come after all predicates, and one of several words is quoted: `@\"office equipment\"`";
            return Err(QueryError::new(
                self.peek().column,
                format!("found {} after a tag", self.peek().shown()),
            )
            .suggest(suggestion));
        }
        tiny_sort::stable::sort(&mut tags);
        tags.dedup();
        Ok(tags)
    }

    fn options(&mut self) -> Parsed<Options> {
        let mut options = Options::default();
        while self.eat_sign(';') && self.peek().kind != Kind::End {
            let name = self.phrase("an option such as `min=0.7`")?;
            let (column, name) = (name.columns[0], name.text.to_lowercase());
            Options::check_name(&name, column)?;
            if self.column_of(&[&name]).is_some() {
                return Err(QueryError::new(column, format!("the option `{name}` is given twice")));
            } else if !self.eat_if(|kind| *kind == Kind::Operator(Operator::Equal)) {
                return Err(QueryError::new(
                    self.peek().column,
                    format!("expected `=` after `{name}`, but found {}", self.peek().shown()),
                ));
            }
            let value = match name.as_str() {
                "when" | "every" => self.list_of_words(&name)?,
                _ => self.phrase(&format!("a value for `{name}`"))?,
            };
            options.set(&name, &value.text, value.columns[0])?;
            self.given.push((name, column));
            if !matches!(self.peek().kind, Kind::End | Kind::Sign(';')) {
                let error = QueryError::new(
                    self.peek().column,
                    format!("found {} after an option", self.peek().shown()),
                );
                return Err(error.suggest("options come last, each after a `;`"));
            }
        }
        Ok(options)
    }

    /// Days and times, among which commas and reserved words mean nothing to the query.
    fn list_of_words(&mut self, option: &str) -> Parsed<Phrase> {
        let (column, mut words) = (self.peek().column, Vec::new());
        loop {
            match &self.peek().kind {
                Kind::Word(word) | Kind::Quoted(word) => words.push(word.clone()),
                Kind::Sign(',') if !words.is_empty() => words.push(",".into()),
                _ if words.is_empty() => return self.phrase(&format!("a value for `{option}`")),
                _ => break,
            }
            self.at += 1;
        }
        Ok(Phrase { text: words.join(" ").replace(" ,", ","), is_quoted: false, columns: vec![column] })
    }

    /// Of the first of these options that the query has.
    fn column_of(&self, names: &[&str]) -> Option<usize> {
        self.given.iter().find(|(name, _)| names.contains(&name.as_str())).map(|(_, column)| *column)
    }

    /// The error for a token that follows a whole predicate and continues nothing.
    fn stray(&self) -> QueryError {
        let token = self.peek();
        let error = QueryError::new(token.column, format!("did not expect {} here", token.shown()));
        match &token.kind {
            Kind::Word(word) if is_one_of(word, &RESERVED) => {
                error.suggest("a query has one situation, outside any brackets; put a name or a value with this word in quotes")
            }
            Kind::Word(word) if word.eq_ignore_ascii_case("as") => error
                .suggest("a compared value is delivered in the unit that it is compared in: `power~ > 1 kW`"),
            Kind::Sign('(') => error
                .suggest("a function starts the query, and two conditions each have brackets; put a name with a bracket in quotes"),
            Kind::Sign(')') => error.suggest("it closes no bracket"),
            Kind::Sign('~') => error.suggest("one `~` goes after a term or a value"),
            Kind::Operator(_) => error.suggest("each comparison is a predicate of its own: `a > 1, a < 5`"),
            _ => error
                .suggest("join predicates with `,`, `and` or `or`, and put `~` after the last word of a term"),
        }
    }
}
