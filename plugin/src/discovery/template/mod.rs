//! What a value template of Home Assistant makes of one field. Its Jinja is parsed, and never run.

#[cfg(test)]
mod tests;
mod value;

use value::Value;
pub use value::{Cases, Linear};

const MAX_TEMPLATE_BYTES: usize = 1024;
const MAX_DEPTH: usize = 24;
/// Variables could otherwise double a list or a chain of cases with each statement.
const MAX_CASES: usize = 8;

#[derive(Debug, PartialEq)]
pub enum Extraction {
    Linear(Linear),
    Cases(Cases),
    /// It names this field alone, and does something else with it.
    Opaque(String),
}

pub fn read(template: &str) -> Option<Extraction> {
    let rest = Some(template).filter(|text| text.len() <= MAX_TEMPLATE_BYTES)?;
    let mut parser = Parser { rest, ..Parser::default() };
    let value = parser.body().filter(|_| parser.rest.is_empty())?;
    // With `if value_json.kind == 'x'`, the field is something else in other messages.
    let is_for_all = |path: &String| parser.compared.iter().all(|compared| compared == path);
    match value {
        Value::Linear(linear) if linear.is_usable() => {
            is_for_all(&linear.path).then_some(Extraction::Linear(linear))
        }
        Value::Cases(cases) => is_for_all(&cases.path).then_some(Extraction::Cases(cases)),
        Value::Text(_) | Value::Number(_) => None,
        _ => {
            let path = parser.named.iter().max_by_key(|path| path.len())?;
            let leads_to_it = |other: &String| {
                path.strip_prefix(other)
                    .is_some_and(|rest| other.is_empty() || rest.is_empty() || rest.starts_with('.'))
            };
            parser.named.iter().all(leads_to_it).then(|| Extraction::Opaque(path.clone()))
        }
    }
}

#[derive(Default)]
struct Parser<'a> {
    rest: &'a str,
    depth: usize,
    variables: Vec<(&'a str, Value)>,
    /// The paths of the fields that it names, and of those that it tests for a particular value.
    named: Vec<String>,
    compared: Vec<String>,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, token: &str) -> bool {
        let rest = self.rest.trim_start();
        let is_tag_end = ["-}}", "-%}", "%}"].iter().any(|end| rest.starts_with(end)) && token.len() == 1;
        let Some(after) = rest.strip_prefix(token).filter(|_| !is_tag_end) else { return false };
        let is_whole = !(token.ends_with(is_in_word) && after.starts_with(is_in_word));
        if is_whole {
            self.rest = after;
        }
        is_whole
    }

    fn eat_any(&mut self, tokens: &[&'static str]) -> Option<&'static str> {
        tokens.iter().copied().find(|token| self.eat(token))
    }

    fn take(&mut self, belongs: fn(char) -> bool) -> &'a str {
        let rest = self.rest.trim_start();
        let (taken, rest) = rest.split_at(rest.find(|c| !belongs(c)).unwrap_or(rest.len()));
        self.rest = rest;
        taken
    }

    fn word(&mut self) -> Option<&'a str> {
        Some(self.take(is_in_word)).filter(|word| !word.is_empty())
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Option<Value>) -> Option<Value> {
        self.depth += 1;
        let value = if self.depth <= MAX_DEPTH { parse(self) } else { None };
        self.depth -= 1;
        value
    }

    /// `{% keyword`
    fn statement(&mut self, keyword: &str) -> bool {
        let start = self.rest;
        let is_there = self.eat_any(&["{%-", "{%"]).is_some() && self.eat(keyword);
        if !is_there {
            self.rest = start;
        }
        is_there
    }

    fn end_statement(&mut self) -> Option<()> {
        self.eat_any(&["-%}", "%}"]).map(drop)
    }

    /// Text, expressions and statements, up to the end or to a statement that closes them.
    fn body(&mut self) -> Option<Value> {
        let mut output = Value::NOTHING;
        loop {
            let piece = if self.eat_any(&["{{-", "{{"]).is_some() {
                let value = self.expression()?;
                self.eat_any(&["-}}", "}}"]).map(|_| value)?
            } else if self.statement("if") {
                self.nested(Self::branches)?
            } else if self.statement("set") {
                self.assignment().map(|()| Value::NOTHING)?
            } else if self.eat("{#") {
                self.rest = self.rest.split_once("#}")?.1;
                Value::NOTHING
            } else {
                match self.take(|c| c != '{').trim_end() {
                    "" => return Some(output),
                    text => Value::Text(text.into()),
                }
            };
            if piece != Value::NOTHING {
                output = if output == Value::NOTHING { piece } else { Value::Unknown };
            }
        }
    }

    fn branches(&mut self) -> Option<Value> {
        let condition = self.expression()?;
        self.end_statement()?;
        let (yes, mut no) = (self.body()?, Value::NOTHING);
        if self.statement("elif") {
            return Some(condition.choose(yes, self.nested(Self::branches)?));
        } else if self.statement("else") {
            self.end_statement()?;
            no = self.body()?;
        }
        self.statement("endif").then(|| self.end_statement())??;
        Some(condition.choose(yes, no))
    }

    fn assignment(&mut self) -> Option<()> {
        let name = self.word().filter(|_| self.eat("="))?;
        let value = self.expression()?;
        let is_set = name.starts_with("value") || self.variables.iter().any(|(other, _)| *other == name);
        let is_large = matches!(&value, Value::List(_))
            || matches!(&value, Value::Cases(cases) if cases.listed.len() > MAX_CASES);
        // Under a condition, it may keep what it was.
        self.variables
            .push((name, if is_large || is_set && self.depth > 0 { Value::Unknown } else { value }));
        self.end_statement()
    }

    fn expression(&mut self) -> Option<Value> {
        self.nested(|parser| {
            let yes = parser.either()?;
            if !parser.eat("if") {
                return Some(yes);
            }
            let condition = parser.either()?;
            let no = if parser.eat("else") { parser.expression()? } else { Value::NOTHING };
            Some(condition.choose(yes, no))
        })
    }

    fn either(&mut self) -> Option<Value> {
        let mut value = self.both()?;
        while self.eat("or") {
            let is_field = matches!(value, Value::Linear(_));
            value = match self.both()? {
                Value::Number(_) | Value::Text(_) if is_field => value,
                other => value.choose(Value::truth(true), other),
            };
        }
        Some(value)
    }

    fn both(&mut self) -> Option<Value> {
        let mut value = self.comparison()?;
        while self.eat("and") {
            value = match (value, self.comparison()?) {
                (first, second) if first == Value::truth(true) => second,
                // As in `value_json and value_json.a`.
                (first, second) if first.path() == Some("") && matches!(second, Value::Cases(_)) => second,
                (first, Value::Text(second)) => first.choose(Value::Text(second), Value::truth(false)),
                _ => Value::Unknown,
            };
        }
        Some(value)
    }

    fn comparison(&mut self) -> Option<Value> {
        if self.eat("not") {
            return self.nested(Self::comparison).map(Value::negated);
        }
        let mut left = self.sum()?;
        while let Some(operator) = self.eat_any(&["==", "!=", "<=", ">=", "<", ">", "not in", "in"]) {
            let right = self.sum()?;
            let holds = match operator {
                "==" | "!=" => left.equals(&right),
                // The field is taken to be there.
                "in" | "not in" if matches!(left, Value::Text(_)) && self.is_object(&right) => {
                    Value::truth(true)
                }
                _ => Value::Unknown,
            };
            if operator == "in" && holds == Value::Unknown
                || operator == "==" && matches!(holds, Value::Cases(_))
            {
                self.compared.extend(left.path().or(right.path()).map(String::from));
            }
            left = if ["!=", "not in"].contains(&operator) { holds.negated() } else { holds };
        }
        Some(left)
    }

    /// Whether a field has members that the template names, so that `in` looks for a key and not for some text.
    fn is_object(&self, value: &Value) -> bool {
        let Some(path) = value.path() else { return false };
        let last = path.rsplit('.').next().unwrap_or_default();
        let last = if last.is_empty() { "value_json" } else { last };
        let is_stepped_into =
            |after: &str| after.trim_start_matches(['\'', '"', ']']).starts_with(['.', '[']);
        let is_member = |other: &String| other.len() > path.len() && other.starts_with(path);
        self.named.iter().any(is_member) || self.rest.split(last).skip(1).any(is_stepped_into)
    }

    fn sum(&mut self) -> Option<Value> {
        self.operations(&["+", "-", "~"], |parser| {
            parser.operations(&["*", "//", "/", "%"], |parser| parser.operations(&["**"], Self::filtered))
        })
    }

    fn operations(
        &mut self,
        operators: &[&'static str],
        operand: fn(&mut Self) -> Option<Value>,
    ) -> Option<Value> {
        let mut value = operand(self)?;
        while let Some(operator) = self.eat_any(operators) {
            value = value.arithmetic(operator, operand(self)?);
        }
        Some(value)
    }

    fn filtered(&mut self) -> Option<Value> {
        let mut value = self.signed()?;
        loop {
            if self.eat("|") {
                let name = self.word()?;
                value = value.apply(name, &self.arguments()?);
            } else if self.eat("is") {
                let is_negated = self.eat("not");
                let holds = match self.word()? {
                    "defined" | "number" | "is_number" | "mapping" => Value::truth(true),
                    "undefined" | "none" | "None" => Value::truth(false),
                    test @ ("true" | "false") => value.equals(&Value::truth(test == "true")),
                    _ => self.arguments().map(|_| Value::Unknown)?,
                };
                value = if is_negated { holds.negated() } else { holds };
            } else {
                return Some(value);
            }
        }
    }

    fn signed(&mut self) -> Option<Value> {
        if self.eat("-") {
            return Some(self.nested(Self::signed)?.arithmetic("*", Value::Number(-1.0)));
        }
        let mut value = self.atom()?;
        loop {
            let step = if self.eat("[") {
                let index = self.items("]")?;
                let is_step = |step: &String| index.len() == 1 && !step.is_empty() && !step.starts_with('-');
                index.first().and_then(Value::constant).filter(is_step)
            } else if !self.eat(".") {
                break;
            } else {
                match (self.word()?, self.rest.starts_with('(')) {
                    ("get", true) => self.arguments()?.first().and_then(Value::constant),
                    (method, true) => {
                        self.named.extend(value.path().map(String::from));
                        value = value.apply(method, &self.arguments()?);
                        continue;
                    }
                    (key, false) => Some(key.into()),
                }
            };
            value = match (value.path(), step) {
                (Some(""), Some(step)) => Value::field(step),
                (Some(path), Some(step)) => Value::field(format!("{path}.{step}")),
                (None, Some(_)) if value == Value::NOTHING => value,
                (path, _) => {
                    self.named.extend(path.map(String::from));
                    Value::Unknown
                }
            };
        }
        self.named.extend(value.path().map(String::from));
        Some(value)
    }

    fn arguments(&mut self) -> Option<Vec<Value>> {
        if self.eat("(") { self.items(")") } else { Some(Vec::new()) }
    }

    /// Those of a list, a dictionary, a slice or a call. What is not a plain item adds an unknown one.
    fn items(&mut self, end: &str) -> Option<Vec<Value>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            let start = self.rest;
            match self.word().filter(|_| !self.eat("==") && self.eat("=")) {
                Some("default") => {}
                Some(_) => items.push(Value::Unknown),
                None => self.rest = start,
            }
            items.push(if self.eat(":") { Value::Unknown } else { self.expression()? });
            self.eat(",");
        }
        Some(items)
    }

    fn atom(&mut self) -> Option<Value> {
        match self.eat_any(&["(", "[", "{", "'", "\""]) {
            Some("(") => {
                let mut items = self.items(")")?;
                return if items.len() == 1 { items.pop() } else { Some(Value::List(items)) };
            }
            Some("[") => return self.items("]").map(Value::List),
            Some("{") => return self.items("}").map(|_| Value::Unknown),
            Some(quote) => {
                let (text, rest) = self.rest.split_once(quote)?;
                self.rest = rest;
                return Some(Value::Text(text.into()));
            }
            None if self.rest.trim_start().starts_with(|c: char| c.is_ascii_digit()) => return self.number(),
            None => {}
        }
        let name = self.word()?;
        if let Some((_, value)) = self.variables.iter().rfind(|(other, _)| *other == name) {
            return Some(value.clone());
        }
        Some(match name {
            "value" | "value_json" => Value::field(String::new()),
            "true" | "True" => Value::truth(true),
            "false" | "False" => Value::truth(false),
            "none" | "None" | "this" => Value::NOTHING,
            "states" => self.arguments().map(|_| Value::NOTHING)?,
            _ => match self.arguments()?.split_first() {
                Some((first, others)) => first.clone().apply(name, others),
                None => Value::Unknown,
            },
        })
    }

    fn number(&mut self) -> Option<Value> {
        let mut written = self.take(|c| c.is_ascii_alphanumeric() || c == '.').to_string();
        if written.ends_with(['e', 'E']) && !written.starts_with("0x") {
            written += self.eat_any(&["-", "+"])?;
            written += self.word()?;
        }
        Some(written.parse().map_or(Value::Unknown, Value::Number))
    }
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}
