//! From a payload's bytes to a [`Document`], telling the formats apart per message.

mod cbor;
mod document;
mod json;
mod layout;
mod message_pack;
mod pairs;
pub mod relayed;
mod senml;
mod sparkplug;
mod stored;
#[cfg(test)]
mod tests;
mod text;
mod wrapper;
mod xml;

pub use document::MAX_NODES;
pub use document::{Content, Document, NodeId, Placing, Role, Span};
use document::{MAX_DEPTH, MAX_PATH_BYTES};
pub use layout::Layout;
pub use sparkplug::{data_topic, is_birth};
pub use text::{Amount, amount, as_text};

use crate::number::Number;

pub const MAX_PAYLOAD_BYTES: usize = 256 * 1024;
pub const MAX_TOPIC_BYTES: usize = 1024;

/// Why a payload was not decoded.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the payload is over the limit of {} KiB", MAX_PAYLOAD_BYTES / 1024)]
    TooLarge,
    #[error("the payload inflates to more than the limit of {} KiB", MAX_PAYLOAD_BYTES / 1024)]
    TooLargeInflated,
    #[error("the compressed payload holds another that is compressed or in base64")]
    NestedWrapper,
    #[error("the topic is over the limit of {MAX_TOPIC_BYTES} bytes")]
    TopicTooLong,
    #[error("the payload is nested deeper than the limit of {MAX_DEPTH} levels")]
    TooDeep,
    #[error("the payload has more than the limit of {MAX_NODES} fields")]
    TooManyFields,
    #[error("a field's path is over the limit of {MAX_PATH_BYTES} bytes")]
    NameTooLong,
    #[error("the payload is not valid {0}")]
    Malformed(&'static str),
    #[error("the payload is binary, and neither CBOR nor MessagePack: declare its layout in the config")]
    UnknownBinary,
    #[error("the payload has {found} bytes, but its layout has {expected}")]
    WrongLength { found: usize, expected: usize },
    #[error("the readings are over the limit of {} KiB", relayed::MAX_BYTES / 1024)]
    TooLargeRelayed,
    #[error("the readings are from a newer release of tildemq: upgrade this gateway")]
    NewerRelayed,
    #[error("{0}")]
    Announcement(&'static str),
}

#[derive(Clone)]
pub struct Decoder {
    layouts: Vec<Layout>,
    births: sparkplug::Births,
}

impl Decoder {
    pub fn new(layouts: Vec<Layout>, birth_bytes: usize) -> Decoder {
        Decoder { layouts, births: sparkplug::Births::new(birth_bytes) }
    }

    pub fn inherit(&mut self, earlier: Decoder) {
        self.births.inherit(earlier.births);
    }

    /// Fills `document`, which is left empty by an empty payload and by a refusal. With `learns`, a birth is remembered.
    pub fn decode(
        &mut self,
        topic: &str,
        payload: &[u8],
        learns: bool,
        document: &mut Document,
    ) -> Result<(), Refusal> {
        document.clear();
        self.fill(topic, payload, learns, document).inspect_err(|_| document.clear())
    }

    fn fill(
        &mut self,
        topic: &str,
        payload: &[u8],
        learns: bool,
        document: &mut Document,
    ) -> Result<(), Refusal> {
        if topic.len() > MAX_TOPIC_BYTES {
            return Err(Refusal::TopicTooLong);
        } else if relayed::is_relayed(payload) {
            return relayed::decode(payload, document);
        } else if payload.len() > MAX_PAYLOAD_BYTES {
            return Err(Refusal::TooLarge);
        } else if payload.is_empty() {
            return Ok(());
        }
        if let Some(layout) = self.layouts.iter().find(|layout| layout.applies(topic, payload)) {
            return layout.decode(payload, document);
        }
        // Some Sparkplug nodes send JSON on the same topics.
        if let Some(topic) = sparkplug::Topic::parse(topic).filter(|_| payload[0] != b'{') {
            return self.births.decode(&topic, payload, learns, document);
        }
        // The commonest payload of all. One with a zero in front may be a code.
        if let (Some((number, [])), b'1'..=b'9') = (Number::short_decimal(payload), payload[0]) {
            return document.push(Span::default(), Content::Number(number));
        }
        match wrapper::may_be_compressed(payload) {
            true => decode_bytes(wrapper::inflate(payload)?.as_deref().unwrap_or(payload), document)?,
            false => decode_bytes(payload, document)?,
        }
        senml::spell_out_units(document);
        Ok(())
    }
}

fn decode_bytes(payload: &[u8], document: &mut Document) -> Result<(), Refusal> {
    match as_text(payload) {
        Some(text) => decode_text(&text, document),
        None => first_that_fits(document, [cbor::decode, message_pack::decode], payload)
            .unwrap_or(Err(Refusal::UnknownBinary)),
    }
}

/// `None` if the text is no base64 after all.
fn decode_base64(text: &str, document: &mut Document) -> Option<Result<(), Refusal>> {
    let bytes = wrapper::from_base64(text.as_bytes())?;
    if !wrapper::may_be_compressed(&bytes) {
        let json = as_text(&bytes).filter(|json| json.starts_with(['{', '[']))?;
        return first_that_fits(document, [json::decode], &*json);
    }
    Some(wrapper::inflate(&bytes).transpose()?.and_then(|inflated| decode_bytes(&inflated, document)))
}

fn decode_text(text: &str, document: &mut Document) -> Result<(), Refusal> {
    let structured = match text.bytes().next() {
        None => return Ok(()),
        Some(b'{') => return json::decode(text, document),
        Some(b'[' | b'"') => first_that_fits(document, [json::decode], text),
        Some(b'<') if text.ends_with('>') => return xml::decode(text, document),
        Some(_) if wrapper::may_be_base64(text.as_bytes()) => {
            decode_base64(text, document).or_else(|| decode_pairs(text, document))
        }
        Some(_) => decode_pairs(text, document),
    };
    structured.unwrap_or_else(|| {
        let content = text::unquoted(text, document);
        document.push_named("", content)
    })
}

fn decode_pairs(text: &str, document: &mut Document) -> Option<Result<(), Refusal>> {
    text.bytes().find(|byte| matches!(byte, b'=' | b':'))?;
    first_that_fits(document, [pairs::decode_line_protocol, pairs::decode], text)
}

type Format<T> = fn(&T, &mut Document) -> Result<(), Refusal>;

/// Tries each format in turn. A limit that was hit is the answer only if no later format fits.
fn first_that_fits<T: ?Sized, const N: usize>(
    document: &mut Document,
    formats: [Format<T>; N],
    input: &T,
) -> Option<Result<(), Refusal>> {
    let mut limit = None;
    for decode in formats {
        match decode(input, document) {
            Ok(()) => return Some(Ok(())),
            Err(Refusal::Malformed(_)) => {}
            Err(refusal) => limit = limit.or(Some(Err(refusal))),
        }
        document.clear();
    }
    limit
}
