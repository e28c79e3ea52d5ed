//! Another gateway's `format=readings`. `docs/sites.md` has the format.
//!
//! Only the values are decoded for each message. All that describes them stays text, which is read once for each shape.

use std::hash::BuildHasher;

use flate2::{Decompress, FlushDecompress, Status};
use foldhash::quality::FixedState;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Content, Document, MAX_TOPIC_BYTES, NodeId, Refusal, Span};
use crate::number::Number;

pub const VERSION: &str = "readings/1";
/// Of the JSON, and of its descriptions if each sample had its own.
pub const MAX_BYTES: usize = 1 << 20;
/// A point's description has its path and its topic a few times over.
const MAX_POINT_BYTES: usize = 8 << 10;
/// zlib's preset dictionary. Compressed messages name it by its checksum, so it must never change.
pub const DICTIONARY: &[u8] = include_bytes!("../../data/readings.dictionary");
/// zlib's header with that dictionary, at the best compression.
const COMPRESSED: [u8; 6] = [0x78, 0xf9, 0x3, 0xda, 0x1, 0xdd];

/// The nodes of one sample. Its values come last.
const DIGEST: NodeId = 1;
pub const DESCRIPTION: NodeId = 2;
pub const TOPIC: NodeId = 3;
pub const TIME: NodeId = 4;
pub const RECEIVED: NodeId = 5;
pub const ONLINE: NodeId = 6;
pub const VALUES: NodeId = 7;

/// The keys of the root of one sample, and of a list of them. No other format gives its root a key that starts so.
const SAMPLE: &str = "\0readings";
const SAMPLES: &str = "\0list";

#[derive(Deserialize)]
struct Head<'a> {
    tildemq: &'a str,
}

#[derive(Deserialize)]
struct Payload<'a> {
    tildemq: &'a str,
    #[serde(borrow)]
    topic: &'a RawValue,
    #[serde(borrow)]
    parts: Vec<Part<'a>>,
}

#[derive(Deserialize)]
struct Part<'a> {
    #[serde(borrow)]
    device: &'a RawValue,
    time: Option<&'a str>,
    received: Option<&'a str>,
    online: Option<bool>,
    #[serde(borrow)]
    points: Vec<&'a RawValue>,
    #[serde(borrow, default)]
    earlier: Vec<Sample<'a>>,
}

#[derive(Deserialize)]
struct Sample<'a> {
    time: Option<&'a str>,
    received: Option<&'a str>,
    #[serde(borrow)]
    values: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
struct Point<'a> {
    #[serde(borrow)]
    value: &'a RawValue,
}

pub const MALFORMED: Refusal = Refusal::Malformed("`format=readings`");

#[inline(always)]
pub fn is_relayed(payload: &[u8]) -> bool {
    matches!(payload, [b'{', b'"', b't', b'i', b'l', ..] | [0x78, ..]) && starts_relayed(payload)
}

fn starts_relayed(payload: &[u8]) -> bool {
    let version = payload.strip_prefix(br#"{"tildemq":"#).map(<[u8]>::trim_ascii_start);
    version.is_some_and(|version| version.starts_with(br#""readings/"#)) || payload.starts_with(&COMPRESSED)
}

pub fn decode(payload: &[u8], document: &mut Document) -> Result<(), Refusal> {
    let inflated = payload.starts_with(&COMPRESSED).then(|| inflate(payload)).transpose()?;
    let json = inflated.as_deref().unwrap_or(payload);
    if json.len() > MAX_BYTES {
        return Err(Refusal::TooLargeRelayed);
    }
    let read = serde_json::from_slice::<Payload<'_>>(json).ok().filter(|read| read.tildemq == VERSION);
    let Some(Payload { topic, parts, .. }) = read else {
        let is_newer = serde_json::from_slice::<Head<'_>>(json).is_ok_and(|head| head.tildemq != VERSION);
        return Err(if is_newer { Refusal::NewerRelayed } else { MALFORMED });
    };
    let (is_list, mut copied) = (parts.len() > 1 || parts.iter().any(|part| !part.earlier.is_empty()), 0);
    let topic = content(topic, document)?;
    let Content::Text(topic_span) = topic else { return Err(MALFORMED) };
    if document.bytes(topic_span).len() > MAX_TOPIC_BYTES {
        return Err(Refusal::TopicTooLong);
    }
    if is_list {
        document.push_named(SAMPLES, Content::Array)?;
    }
    for part in parts {
        let (description, values) = describe(&part, document)?;
        let texts = (document.bytes(description), document.bytes(topic_span));
        copied += (texts.0.len() + texts.1.len()) * (part.earlier.len() + 1);
        if copied > 2 * MAX_BYTES {
            return Err(Refusal::TooLargeRelayed);
        }
        let digest = Content::Number(Number::Integer(FixedState::default().hash_one(texts).into()));
        let latest = Sample { time: part.time, received: part.received, values };
        for sample in part.earlier.iter().chain([&latest]) {
            if sample.values.len() != latest.values.len() {
                return Err(MALFORMED);
            }
            document.push_named(SAMPLE, Content::Object)?;
            let [time, received] = [sample.time, sample.received]
                .map(|time| time.map_or(Content::Null, |time| Content::Text(document.store(time))));
            let online = part.online.map_or(Content::Null, Content::Bool);
            for head in [digest, Content::Text(description), topic, time, received, online] {
                document.push(Span::default(), head)?;
            }
            for value in &sample.values {
                let value = content(value, document)?;
                document.push(Span::default(), value)?;
            }
            document.close();
        }
    }
    if is_list {
        document.close();
    }
    Ok(())
}

/// Stores a part's device and points as a JSON pair, with `null` for each value, and returns the values.
fn describe<'a>(part: &Part<'a>, document: &mut Document) -> Result<(Span, Vec<&'a RawValue>), Refusal> {
    let value =
        |point: &&'a RawValue| serde_json::from_str::<Point<'a>>(point.get()).map(|point| point.value);
    let values = part.points.iter().map(value).collect::<Result<Vec<_>, _>>().map_err(|_| MALFORMED)?;
    if part
        .points
        .iter()
        .zip(&values)
        .any(|(point, value)| point.get().len() - value.get().len() > MAX_POINT_BYTES)
    {
        return Err(Refusal::NameTooLong);
    }
    let description = document.store_with(|text| {
        text.extend(["[", part.device.get(), ",["]);
        for (at, (point, value)) in part.points.iter().zip(&values).enumerate() {
            let (point, value) = (point.get(), value.get());
            let start = value.as_ptr().addr() - point.as_ptr().addr();
            text.extend([
                if at > 0 { "," } else { "" },
                &point[..start],
                "null",
                &point[start + value.len()..],
            ]);
        }
        text.push_str("]]");
    });
    Ok((description, values))
}

fn content(value: &RawValue, document: &mut Document) -> Result<Content, Refusal> {
    Ok(match value.get() {
        "null" => Content::Null,
        "true" => Content::Bool(true),
        "false" => Content::Bool(false),
        text if text.starts_with('"') => {
            Content::Text(document.store(&serde_json::from_str::<String>(text).map_err(|_| MALFORMED)?))
        }
        number => Content::Number(Number::parse(number).ok_or(MALFORMED)?),
    })
}

fn inflate(payload: &[u8]) -> Result<Vec<u8>, Refusal> {
    let (mut stream, mut json) = (Decompress::new(true), Vec::with_capacity(4096));
    loop {
        let rest = &payload[stream.total_in() as usize..];
        match stream.decompress_vec(rest, &mut json, FlushDecompress::None) {
            Ok(Status::StreamEnd) => return Ok(json),
            Err(error) if error.needs_dictionary().is_some() => {
                stream.set_dictionary(DICTIONARY).map_err(|_| MALFORMED)?;
            }
            Ok(_) if json.len() > MAX_BYTES => return Err(Refusal::TooLargeRelayed),
            Ok(_) if json.len() == json.capacity() => json.reserve(json.len()),
            _ => return Err(MALFORMED),
        }
    }
}

impl Document {
    /// If it is one relayed sample, a hash of its topic and its description that is the same in every run.
    #[inline(always)]
    pub fn relayed_digest(&self) -> Option<i128> {
        if self.nodes().len() < VALUES || self.bytes(self.nodes()[0].key) != SAMPLE.as_bytes() {
            return None;
        }
        let Content::Number(digest) = self.content(DIGEST) else { return None };
        digest.whole()
    }

    #[inline(always)]
    pub fn is_relayed_list(&self) -> bool {
        self.nodes().first().is_some_and(|root| self.bytes(root.key) == SAMPLES.as_bytes())
    }

    /// Makes one sample of a list a document of its own.
    pub fn copy_relayed(&self, sample: NodeId, into: &mut Document) {
        into.clear();
        for node in sample..self.end(sample) {
            let content = self.text(node).map_or(self.content(node), |text| Content::Text(into.store(text)));
            // It is smaller than the list, which has kept the limits.
            let _ = into.push_named(self.key(node), content);
        }
        into.close();
    }
}
