//! Cuts a query into tokens, each with its column.

use super::{MAX_QUERY_BYTES, Operator, QueryError};

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Word(String),
    Quoted(String),
    Operator(Operator),
    /// One of `( ) , ; ~ @ *`.
    Sign(char),
    End,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub kind: Kind,
    pub column: usize,
}

impl Token {
    /// How to name it in an error.
    pub fn shown(&self) -> String {
        match &self.kind {
            Kind::Word(word) => format!("`{word}`"),
            Kind::Quoted(text) => format!("`\"{}\"`", text.escape_debug()),
            Kind::Operator(operator) => format!("`{}`", operator.symbol()),
            Kind::Sign(sign) => format!("`{sign}`"),
            Kind::End => "the end of the query".into(),
        }
    }
}

const SIGNS: &str = "(),;~@*";
/// Operators of other languages, and what is written here instead.
const FOREIGN: [(&str, &str); 9] = [
    ("==", "="),
    ("<>", "!="),
    ("=>", ">="),
    ("=<", "<="),
    ("&&", "and"),
    ("||", "or"),
    ("≥", ">="),
    ("≤", "<="),
    ("≠", "!="),
];

/// The last token is always [`Kind::End`].
pub fn tokens(query: &str) -> Result<Vec<Token>, QueryError> {
    if query.len() > MAX_QUERY_BYTES {
        let column = query.char_indices().take_while(|(at, _)| *at < MAX_QUERY_BYTES).count() + 1;
        return Err(QueryError::new(
            column,
            format!("the query is longer than the limit of {MAX_QUERY_BYTES} bytes"),
        ));
    }
    let (chars, columns) = decoded(query);
    let starts = |at: usize, text: &str| text.chars().enumerate().all(|(i, c)| chars.get(at + i) == Some(&c));
    let mut tokens: Vec<Token> = Vec::new();
    let mut at = 0;
    while let Some(&c) = chars.get(at) {
        let column = columns[at];
        let (kind, length) = if c.is_whitespace() {
            at += 1;
            continue;
        } else if c.is_control() {
            return Err(QueryError::new(
                column,
                format!("the control character {} has no place in a query", c.escape_unicode()),
            ));
        } else if let Some((foreign, ours)) = FOREIGN.iter().find(|(foreign, _)| starts(at, foreign)) {
            return Err(QueryError::new(column, format!("`{foreign}` is not an operator"))
                .suggest(format!("write `{ours}`")));
        } else if let Some(operator) =
            Operator::ALL.into_iter().find(|operator| starts(at, operator.symbol()))
        {
            (Kind::Operator(operator), operator.symbol().len())
        } else if c == '!' {
            return Err(QueryError::new(column, "`!` is not an operator").suggest("write `not` or `!=`"));
        } else if SIGNS.contains(c) {
            refuse_comma_in_number(&chars, at, tokens.last(), column)?;
            (Kind::Sign(c), 1)
        } else if let Some(closing) = closing_quote(c) {
            quoted(&chars[at + 1..], closing).ok_or_else(|| {
                QueryError::new(column, "this quote is never closed").suggest(format!("add `{closing}`"))
            })?
        } else {
            let ends = |c: &char| {
                c.is_whitespace() || c.is_control() || SIGNS.contains(*c) || "=!<>\"≥≤≠".contains(*c)
            };
            let word: String = chars[at..].iter().take_while(|c| !ends(c)).collect();
            let length = word.chars().count();
            (Kind::Word(word), length)
        };
        tokens.push(Token { kind, column });
        at += length;
    }
    tokens.push(Token { kind: Kind::End, column: query.chars().count() + 1 });
    Ok(tokens)
}

/// The characters with `%2F %2B %23 %25` decoded, and the column that each was typed at.
fn decoded(query: &str) -> (Vec<char>, Vec<usize>) {
    let typed: Vec<char> = query.chars().collect();
    let (mut chars, mut columns, mut at) = (Vec::new(), Vec::new(), 0);
    while at < typed.len() {
        let (c, length) = match typed[at..] {
            ['%', '2', 'F' | 'f', ..] => ('/', 3),
            ['%', '2', 'B' | 'b', ..] => ('+', 3),
            ['%', '2', '3', ..] => ('#', 3),
            ['%', '2', '5', ..] => ('%', 3),
            _ => (typed[at], 1),
        };
        chars.push(c);
        columns.push(at + 1);
        at += length;
    }
    (chars, columns)
}

/// Phones and word processors curl quotes.
fn closing_quote(opening: char) -> Option<char> {
    [('"', '"'), ('\'', '\''), ('“', '”'), ('„', '“'), ('‘', '’')]
        .into_iter()
        .find(|(open, _)| *open == opening)
        .map(|(_, close)| close)
}

fn quoted(after: &[char], closing: char) -> Option<(Kind, usize)> {
    let (mut text, mut at) = (String::new(), 0);
    loop {
        match after[at..] {
            ['\\', escaped, ..] if escaped == closing || escaped == '\\' => {
                text.push(escaped);
                at += 1;
            }
            [c, ..] if c == closing => return Some((Kind::Quoted(text), at + 2)),
            [c, ..] => text.push(c),
            [] => return None,
        }
        at += 1;
    }
}

/// A comma means and, so `26,5` would silently be `26` and a term `5`.
fn refuse_comma_in_number(
    chars: &[char],
    at: usize,
    last: Option<&Token>,
    column: usize,
) -> Result<(), QueryError> {
    let Some(Token { kind: Kind::Word(whole), .. }) = last else { return Ok(()) };
    let fraction: String = chars[at + 1..].iter().take_while(|c| c.is_ascii_digit()).collect();
    if chars[at] != ','
        || fraction.is_empty()
        || !chars[at - 1].is_ascii_digit()
        || whole.parse::<f64>().is_err()
    {
        return Ok(());
    }
    let thousands = if fraction.len() == 3 { format!("`{whole}{fraction}` or ") } else { String::new() };
    Err(QueryError::new(column, format!("`{whole},{fraction}` has a comma, which means and"))
        .suggest(format!("write {thousands}`{whole}.{fraction}`")))
}
