//! CBOR (RFC 8949), with SenML's integer labels (RFC 8428) turned into their names.

use ciborium_ll::{Decoder, Header, simple, tag};

use super::document::Span;
use super::{Content, Document, Refusal};
use crate::number::Number;

const MALFORMED: Refusal = Refusal::Malformed("CBOR");
const DECIMAL_FRACTION: u64 = 4;
const BIGFLOAT: u64 = 5;
/// Records with nothing but base values may come before the first that has a name or a unit.
const SENML_RECORDS_SEARCHED: usize = 8;
const SINGLE_PRECISION: u8 = 0xfa;
/// SenML's labels from -6 up.
const SENML_LABELS: [&str; 15] =
    ["bs", "bv", "bu", "bt", "bn", "bver", "n", "u", "v", "vs", "vb", "s", "t", "ut", "vd"];

pub fn decode(payload: &[u8], document: &mut Document) -> Result<(), Refusal> {
    let mut reader = Reader { rest: payload, is_senml: is_senml(payload) == Ok(true) };
    reader.value(Span::default(), document)?;
    // Packed bytes often start like some CBOR item, so a payload must be one item and nothing else.
    let says_something = document.nodes().len() > 1 || !matches!(document.content(0), Content::Null);
    if reader.rest.is_empty() && (says_something || payload[0] >= 0xf6) { Ok(()) } else { Err(MALFORMED) }
}

/// Whether this is an array of maps with SenML's labels, one of which has a name or a unit.
fn is_senml(payload: &[u8]) -> Result<bool, Refusal> {
    let mut reader =
        Reader { rest: payload.strip_prefix(b"\xd9\xd9\xf7").unwrap_or(payload), is_senml: false };
    let Header::Array(mut records) = reader.header()? else { return Ok(false) };
    for _ in 0..SENML_RECORDS_SEARCHED {
        let (true, Header::Map(mut fields)) = (reader.more(&mut records), reader.header()?) else { break };
        while reader.more(&mut fields) {
            match reader.rest {
                // The labels 0, 1, -2 and -4, with text.
                [0 | 1 | 0x21 | 0x23, 0x60..=0x7f, ..] => return Ok(true),
                [0..=8 | 0x20..=0x25 | 0x60..=0x7f, ..] => reader.skip(2)?,
                _ => return Ok(false),
            }
        }
    }
    Ok(false)
}

struct Reader<'a> {
    rest: &'a [u8],
    is_senml: bool,
}

impl<'a> Reader<'a> {
    fn header(&mut self) -> Result<Header, Refusal> {
        Decoder::from(&mut self.rest).pull().map_err(|_| MALFORMED)
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], Refusal> {
        self.rest.split_off(..length).ok_or(MALFORMED)
    }

    /// Whether a container has another item, counting it off.
    fn more(&mut self, remaining: &mut Option<usize>) -> bool {
        match remaining {
            Some(count) => count.checked_sub(1).map(|fewer| *count = fewer).is_some(),
            None => self.rest.strip_prefix(b"\xff").map(|after| self.rest = after).is_none(),
        }
    }

    /// Passes over items that hold no map, and no array of indefinite length.
    fn skip(&mut self, mut items: usize) -> Result<(), Refusal> {
        while items > 0 {
            items -= 1;
            match self.header()? {
                Header::Text(length) | Header::Bytes(length) => self.chunks(length, |_| Ok(()))?,
                Header::Tag(_) => items += 1,
                Header::Array(Some(length)) => items = items.saturating_add(length),
                Header::Array(None) | Header::Map(_) | Header::Break => return Err(MALFORMED),
                _ => {}
            }
        }
        Ok(())
    }

    fn value(&mut self, key: Span, document: &mut Document) -> Result<(), Refusal> {
        let (mut first_byte, mut header) = (self.rest.first().copied(), self.header()?);
        while matches!(header, Header::Tag(tag) if ![DECIMAL_FRACTION, BIGFLOAT, tag::BIGPOS, tag::BIGNEG].contains(&tag))
        {
            (first_byte, header) = (self.rest.first().copied(), self.header()?);
        }
        let content = match header {
            Header::Array(mut remaining) | Header::Map(mut remaining) => {
                let is_map = matches!(header, Header::Map(_));
                document.push(key, if is_map { Content::Object } else { Content::Array })?;
                while self.more(&mut remaining) {
                    let key = if is_map { self.key(document)? } else { Span::default() };
                    self.value(key, document)?;
                }
                document.close();
                return Ok(());
            }
            Header::Float(float) if first_byte == Some(SINGLE_PRECISION) => {
                Content::Number(Number::from_f32(float as f32))
            }
            Header::Float(float) => Content::Number(Number::Float(float)),
            Header::Simple(simple::TRUE) => Content::Bool(true),
            Header::Simple(simple::FALSE) => Content::Bool(false),
            Header::Simple(simple::NULL | simple::UNDEFINED) => Content::Null,
            Header::Text(length) => Content::Text(self.text(length, document)?),
            Header::Tag(tag @ (DECIMAL_FRACTION | BIGFLOAT)) => {
                self.fraction(tag)?.map_or(Content::Null, Content::Number)
            }
            Header::Tag(_) => {
                self.big_integer(header)?.map(Number::Integer).map_or(Content::Null, Content::Number)
            }
            Header::Bytes(length) => self.chunks(length, |_| Ok(())).map(|()| Content::Null)?,
            other => Content::Number(Number::Integer(integer(other)?)),
        };
        document.push(key, content)
    }

    fn key(&mut self, document: &mut Document) -> Result<Span, Refusal> {
        let label = match self.header()? {
            Header::Text(length) | Header::Bytes(length) => return self.text(length, document),
            other => integer(other)?,
        };
        let name = usize::try_from(label + 6)
            .ok()
            .and_then(|index| SENML_LABELS.get(index))
            .filter(|_| self.is_senml);
        Ok(match name {
            Some(name) => document.store(name),
            None => document.store(&label.to_string()),
        })
    }

    fn text(&mut self, length: Option<usize>, document: &mut Document) -> Result<Span, Refusal> {
        let mut outcome = Ok(());
        let span = document.store_with(|buffer| {
            outcome = self.chunks(length, |chunk| {
                buffer.push_str(std::str::from_utf8(chunk).map_err(|_| MALFORMED)?);
                Ok(())
            });
        });
        outcome.map(|()| span)
    }

    fn chunks(
        &mut self,
        length: Option<usize>,
        mut each: impl FnMut(&[u8]) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        if let Some(length) = length {
            return each(self.take(length)?);
        }
        while self.more(&mut None) {
            let (Header::Text(Some(length)) | Header::Bytes(Some(length))) = self.header()? else {
                return Err(MALFORMED);
            };
            each(self.take(length)?)?;
        }
        Ok(())
    }

    /// A mantissa times a power of 10 or of 2. `None` if it is too large for a number.
    fn fraction(&mut self, tag: u64) -> Result<Option<Number>, Refusal> {
        let Header::Array(length @ (Some(2) | None)) = self.header()? else { return Err(MALFORMED) };
        let (exponent, header) = (integer(self.header()?)?, self.header()?);
        let mantissa = self.big_integer(header)?;
        if length.is_none() && self.more(&mut None) {
            return Err(MALFORMED);
        }
        Ok(mantissa.and_then(|mantissa| match exponent {
            _ if tag == DECIMAL_FRACTION => Number::parse(&format!("{mantissa}e{exponent}")),
            -1022..=1023 => {
                Some(Number::Float(mantissa as f64 * f64::from_bits(((exponent + 1023) as u64) << 52)))
            }
            _ => None,
        }))
    }

    /// An integer, or a bignum. `None` if it is too large for a number.
    fn big_integer(&mut self, header: Header) -> Result<Option<i128>, Refusal> {
        let Header::Tag(sign @ (tag::BIGPOS | tag::BIGNEG)) = header else {
            return integer(header).map(Some);
        };
        let Header::Bytes(length) = self.header()? else { return Err(MALFORMED) };
        let mut magnitude = Some(0i128);
        self.chunks(length, |chunk| {
            for &byte in chunk {
                magnitude = magnitude.and_then(|high| Some(high.checked_mul(256)? + i128::from(byte)));
            }
            Ok(())
        })?;
        Ok(magnitude.map(|magnitude| if sign == tag::BIGNEG { -1 - magnitude } else { magnitude }))
    }
}

fn integer(header: Header) -> Result<i128, Refusal> {
    match header {
        Header::Positive(value) => Ok(value.into()),
        Header::Negative(value) => Ok(-1 - i128::from(value)),
        _ => Err(MALFORMED),
    }
}
