//! `key=value` lists and InfluxDB's line protocol.

use super::{Content, Document, Refusal, text};
use crate::number::Number;

/// Reads `temp=28.5;hum=40`, also with `,`, `&`, `|`, spaces or lines between pairs, and `temp:28.5`.
pub fn decode(source: &str, document: &mut Document) -> Result<(), Refusal> {
    const MALFORMED: Refusal = Refusal::Malformed("key=value");
    let sign = if source.contains('=') { '=' } else { ':' };
    let is_form = source.contains('&') && !source.contains(char::is_whitespace);
    document.push_named("", Content::Object)?;
    let mut pieces = split(source, sign);
    let mut key = pieces.next().unwrap_or_default().trim();
    let mut pieces = pieces.peekable();
    while let Some(piece) = pieces.next() {
        // Between two signs stand a value and the next key.
        let (value, next_key) = match pieces.peek() {
            None => (piece, ""),
            Some(_) => piece
                .rsplit_once([';', ',', '&', '|', '\n', '\t'])
                .filter(|(_, key)| key.trim_start().starts_with(char::is_alphabetic))
                .or_else(|| piece.trim().rsplit_once(' '))
                .ok_or(MALFORMED)?,
        };
        let value = value.trim().trim_end_matches([';', ',', '&', '|']);
        // Prose and addresses have colons too.
        let is_amount = || text::amount(value).is_some() && value.split(' ').count() <= 2;
        if !is_key(key) || sign == ':' && !is_amount() {
            return Err(MALFORMED);
        }
        let content = match value.strip_prefix('"').and_then(|open| open.strip_suffix('"')) {
            Some(quoted) => Content::Text(document.store(quoted)),
            None if is_form => text::unquoted(&form_decoded(value), document),
            None => text::unquoted(value, document),
        };
        document.push_named(key, content)?;
        key = next_key.trim();
    }
    document.close();
    if document.nodes().len() > 1 { Ok(()) } else { Err(MALFORMED) }
}

fn is_key(key: &str) -> bool {
    key.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && key.split(' ').count() <= 3
        && key.chars().all(|c| c.is_alphanumeric() || " _-.()[]%°".contains(c))
}

fn form_decoded(value: &str) -> String {
    percent_encoding::percent_decode_str(&value.replace('+', " ")).decode_utf8_lossy().into_owned()
}

/// Reads lines of `measurement,tag=a field=1.5,other=2i 1772442000000000000`.
///
/// Tags, fields and `time` go under the measurement's name, which may be all that names a `value`.
pub fn decode_line_protocol(source: &str, document: &mut Document) -> Result<(), Refusal> {
    const MALFORMED: Refusal = Refusal::Malformed("line protocol");
    document.push_named("", Content::Object)?;
    for line in source.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let mut parts = split(line, ' ').filter(|part| !part.is_empty());
        let (Some(series), Some(fields), time, None) =
            (parts.next(), parts.next(), parts.next(), parts.next())
        else {
            return Err(MALFORMED);
        };
        let mut series = split(series, ',');
        let measurement = series.next().filter(|name| !name.contains('=')).ok_or(MALFORMED)?;
        document.push_named(&unescaped(measurement), Content::Object)?;
        for (pair, is_tag) in
            series.map(|tag| (tag, true)).chain(split(fields, ',').map(|field| (field, false)))
        {
            let key = split(pair, '=').next().filter(|key| !key.is_empty()).ok_or(MALFORMED)?;
            let value = pair.get(key.len() + 1..).ok_or(MALFORMED)?;
            let content = match value {
                _ if is_tag => Content::Text(document.store(&unescaped(value))),
                "t" | "T" | "f" | "F" => Content::Bool(value.eq_ignore_ascii_case("t")),
                _ if value.len() > 1 && value.starts_with('"') && value.ends_with('"') => {
                    Content::Text(document.store(&unescaped(&value[1..value.len() - 1])))
                }
                _ if value.contains('=') => return Err(MALFORMED),
                _ => match Number::parse(value.strip_suffix(['i', 'u']).unwrap_or(value)) {
                    Some(number) => Content::Number(number),
                    None => text::unquoted(value, document),
                },
            };
            document.push_named(&unescaped(key), content)?;
        }
        if let Some(time) = time {
            let time = time.parse().map_err(|_| MALFORMED)?;
            document.push_named("time", Content::Number(Number::Integer(time)))?;
        }
        document.close();
    }
    document.close();
    if document.nodes().len() > 1 { Ok(()) } else { Err(MALFORMED) }
}

/// Splits at each `separator` that is neither escaped nor quoted. A quote opens only a value, so `3"` is inches.
fn split(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let (mut quoted, mut escaped, mut starts_value) = (false, false, false);
    let mut quotes_left = text.bytes().filter(|&byte| byte == b'"').count();
    text.split(move |c| {
        let splits = c == separator && !quoted && !escaped;
        if c == '"' {
            quotes_left -= 1;
            if !escaped {
                quoted = !quoted && starts_value && quotes_left > 0;
            }
        }
        starts_value = c == '=' && !escaped || c == ' ' && starts_value;
        escaped = c == '\\' && !escaped;
        splits
    })
}

fn unescaped(text: &str) -> std::borrow::Cow<'_, str> {
    if !text.contains('\\') {
        return text.into();
    }
    let mut plain = String::new();
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        plain.push(if c == '\\' { chars.next_if(|next| " ,=\"\\".contains(*next)).unwrap_or(c) } else { c });
    }
    plain.into()
}
