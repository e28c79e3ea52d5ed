//! Text as devices send it: its encoding, and the numbers written in it.

use std::borrow::Cow;

use super::{Content, Document};
use crate::number::Number;

/// The longest number and unit that is looked for in a string.
const MAX_AMOUNT_BYTES: usize = 48;

/// The payload as trimmed text, or `None` if it is binary. Bytes that are not UTF-8 are Latin-1.
pub fn as_text(payload: &[u8]) -> Option<Cow<'_, str>> {
    let bytes = payload.strip_prefix(b"\xef\xbb\xbf").unwrap_or(payload);
    let padding = bytes.iter().rev().take_while(|&&byte| byte == 0 || byte.is_ascii_whitespace()).count();
    let bytes = bytes[..bytes.len() - padding].trim_ascii_start();
    let is_control = |byte: &u8| *byte < 0x20 && !byte.is_ascii_whitespace();
    // A stray control character costs JSON nothing, so it need not be searched for one.
    if !matches!(bytes, [b'{', ..] | [b'[', b'{', ..]) && bytes.iter().any(is_control) {
        return None;
    }
    match simdutf8::basic::from_utf8(bytes) {
        Ok(text) => Some(Cow::Borrowed(text)),
        Err(_) if bytes[0].is_ascii() || bytes.starts_with(b"\xb0") && bytes.len() == 2 => {
            let mut text = String::with_capacity(bytes.len() + 8);
            for chunk in bytes.utf8_chunks() {
                text.push_str(chunk.valid());
                text.extend(chunk.invalid().iter().map(|&byte| char::from(byte)));
            }
            Some(Cow::Owned(text))
        }
        Err(_) => None,
    }
}

/// The value of a word that came without quotes.
pub fn unquoted(word: &str, document: &mut Document) -> Content {
    let is = |spelling: &str| word.eq_ignore_ascii_case(spelling);
    if let Some(Amount::Number { number, unit: "", is_code: false }) = amount(word) {
        Content::Number(number)
    } else if is("true") || is("false") {
        Content::Bool(is("true"))
    } else if word.is_empty() || is("null") || is("nan") {
        Content::Null
    } else {
        Content::Text(document.store(word))
    }
}

/// A string that starts with a number.
#[derive(Debug, PartialEq)]
pub enum Amount<'a> {
    Number {
        number: Number,
        /// Whatever follows the number. It may be no unit at all.
        unit: &'a str,
        /// Written as identifiers are: `007`, `12e4`.
        is_code: bool,
    },
    /// `1,250` is 1.25 in Berlin and 1250 in Boston.
    AmbiguousComma,
}

pub fn amount(text: &str) -> Option<Amount<'_>> {
    if text.as_bytes().first().is_some_and(u8::is_ascii_alphabetic) {
        return None;
    }
    let text = text.trim();
    let unsigned = text.strip_prefix(['-', '+', '−']).unwrap_or(text);
    if text.len() > MAX_AMOUNT_BYTES || !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        return None;
    }
    let digits = unsigned.bytes().take_while(|byte| matches!(byte, b'0'..=b'9' | b'.' | b',')).count();
    let (written, unit) = unsigned.split_at(digits + exponent_length(&unsigned[digits..]));
    let magnitude = match written.bytes().rposition(|byte| byte == b',') {
        None => Number::parse(written)?,
        Some(comma) => match without_commas(written, comma)? {
            Some(plain) => Number::parse(&plain)?,
            None => return Some(Amount::AmbiguousComma),
        },
    };
    let number = match magnitude {
        Number::Integer(integer) if text.starts_with(['-', '−']) => Number::Integer(-integer),
        Number::Float(float) if text.starts_with(['-', '−']) => Number::Float(-float),
        positive => positive,
    };
    let is_padded = written.len() > 1 && written.starts_with('0');
    let is_code = (is_padded || written.len() > digits) && !written.contains(['.', ',', '-', '+']);
    Some(Amount::Number { number, unit: unit.trim_start(), is_code })
}

fn exponent_length(text: &str) -> usize {
    let Some(signed) = text.strip_prefix(['e', 'E']) else { return 0 };
    let digits = signed.strip_prefix(['-', '+']).unwrap_or(signed);
    match digits.bytes().take_while(u8::is_ascii_digit).count() {
        0 => 0,
        count => text.len() - digits.len() + count,
    }
}

/// `None` if this is no number, `Some(None)` if its comma could be of either kind.
fn without_commas(written: &str, last_comma: usize) -> Option<Option<String>> {
    let is_grouped = |whole: &str, mark: char| {
        let mut groups = whole.split(mark);
        groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'))
            && groups.all(|group| group.len() == 3)
    };
    let (before, after) = (&written[..last_comma], &written[last_comma + 1..]);
    if let Some(point) = written.rfind('.').filter(|&point| point > last_comma) {
        is_grouped(&written[..point], ',').then(|| Some(written.replace(',', "")))
    } else if after.is_empty() || before.contains(',') || before.contains('.') && !is_grouped(before, '.') {
        None
    } else if !before.contains('.') && is_grouped(written, ',') {
        Some(None)
    } else {
        Some(Some(format!("{}.{after}", before.replace('.', ""))))
    }
}
