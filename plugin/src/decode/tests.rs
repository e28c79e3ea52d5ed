//! The parsers against independent encoders, against damage, and at their limits.

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use flate2::Compression;
use flate2::bufread::{GzEncoder, ZlibEncoder};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::number::Number;

fn decoded(topic: &str, payload: &[u8]) -> Result<Value, Refusal> {
    let mut document = Document::default();
    Decoder::new(Vec::new(), 1 << 20).decode(topic, payload, true, &mut document)?;
    Ok(if document.nodes().is_empty() { Value::Null } else { tree(&document, 0) })
}

fn tree(document: &Document, node: NodeId) -> Value {
    let children = document.children(node).map(|child| (document.key(child), tree(document, child)));
    match document.content(node) {
        Content::Object => children.collect(),
        Content::Array => children.map(|(_, value)| value).collect(),
        Content::Null => Value::Null,
        Content::Bool(truth) => truth.into(),
        Content::Number(number) => json!(number),
        Content::Text(span) => document.str(span).into(),
    }
}

fn number() -> impl Strategy<Value = Value> {
    prop_oneof![
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        (-1e6..1e6f64).prop_map(|float| json!(Number::Float(float))),
    ]
}

/// An object. No string holds a bracket, which could make it JSON of its own.
fn object() -> impl Strategy<Value = Value> {
    let text = "[^{\\[]{0,12}";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        number(),
        text.prop_map(Value::from)
    ];
    let members = move |value| btree_map(text, value, 1..5).prop_map(Value::from_iter);
    members(
        leaf.prop_recursive(3, 24, 4, move |inner| {
            prop_oneof![vec(inner.clone(), 0..4).prop_map(Value::from), members(inner)]
        })
        .boxed(),
    )
}

fn flat_numbers() -> impl Strategy<Value = Value> {
    btree_map("[a-w][a-z0-9_]{0,8}", number(), 1..6).prop_map(Value::from_iter)
}

fn joined(object: &Value, separator: &str, pair: impl Fn(&str, &Value) -> String) -> String {
    object
        .as_object()
        .unwrap()
        .iter()
        .map(|(key, value)| pair(key, value))
        .collect::<Vec<_>>()
        .join(separator)
}

fn cbor(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).unwrap();
    bytes
}

/// As gzip and as zlib.
fn compressed(payload: &[u8], level: u32) -> [Vec<u8>; 2] {
    let (level, mut both) = (Compression::new(level), [Vec::new(), Vec::new()]);
    GzEncoder::new(payload, level).read_to_end(&mut both[0]).unwrap();
    ZlibEncoder::new(payload, level).read_to_end(&mut both[1]).unwrap();
    both
}

proptest! {
    #![proptest_config(crate::testing::seeded(256))]

    #[test]
    fn json_cbor_and_message_pack_give_back_what_was_encoded(value in object()) {
        let message_pack = rmp_serde::to_vec(&value).unwrap();
        for payload in [value.to_string().into(), format!("{value:#}").into(), cbor(&value), message_pack] {
            prop_assert_eq!(decoded("t", &payload), Ok(value.clone()), "{:02x?}", payload);
        }
    }

    #[test]
    fn wrappers_give_back_what_was_wrapped(value in object(), level in 0..10u32) {
        let json = value.to_string().into_bytes();
        for bytes in [compressed(&json, level), compressed(&cbor(&value), level)].concat().into_iter().chain([json]) {
            for payload in [STANDARD.encode(&bytes).into(), URL_SAFE_NO_PAD.encode(&bytes).into(), bytes] {
                prop_assert_eq!(decoded("t", &payload), Ok(value.clone()), "{:02x?}", payload);
            }
        }
    }

    #[test]
    fn a_compressed_payload_that_is_cut_short_gives_no_fields(value in flat_numbers(), cut: prop::sample::Index) {
        for bytes in compressed(value.to_string().as_bytes(), 6) {
            prop_assert_ne!(decoded("t", &bytes[..cut.index(bytes.len())]), Ok(value.clone()));
        }
    }

    #[test]
    fn a_word_that_starts_as_a_wrapper_does_stays_a_word(word in "(ey|ew|eJ|W3|H4|HK|XG|x\\^)[a-z0-9]{0,14}") {
        prop_assert_eq!(decoded("t", word.as_bytes()), Ok(word.into()));
    }

    #[test]
    fn a_bigfloat_is_its_mantissa_times_a_power_of_two(mantissa: i32, exponent in -40..40i32) {
        let payload = [b"\xa1\x61a\xc5".to_vec(), cbor(&json!([exponent, mantissa]))].concat();
        let expected = f64::from(mantissa) * 2f64.powi(exponent);
        prop_assert_eq!(decoded("t", &payload).unwrap()["a"].as_f64(), Some(expected));
    }

    #[test]
    fn text_formats_give_back_what_was_written(value in flat_numbers(), separator in "[;,&| \n]") {
        let pairs = |separator| joined(&value, separator, |key, value| format!("{key}={value}"));
        prop_assert_eq!(decoded("t", pairs(&separator).as_bytes()), Ok(value.clone()));
        let xml = format!("<m>{}</m>", joined(&value, "\n", |key, value| format!("<{key}>{value}</{key}>")));
        for payload in [format!("m {}", pairs(",")), xml] {
            prop_assert_eq!(decoded("t", payload.as_bytes()), Ok(json!({"m": value})));
        }
    }

    #[test]
    fn json_that_is_cut_short_never_gives_a_wrong_number(value in flat_numbers(), cut: prop::sample::Index) {
        let text = value.to_string();
        if let Ok(Value::Object(kept)) = decoded("t", &text.as_bytes()[..cut.index(text.len())]) {
            prop_assert!(kept.iter().all(|(key, number)| value[key] == *number), "{:?}", kept);
        }
    }

    #[test]
    fn a_damaged_payload_is_refused_whole_or_stays_within_the_limits(
        value in object(),
        damage in vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let xml = format!("<a b='1'><c>{value}</c><![CDATA[x]]>&#65;</a>");
        let sparkplug = b"\x08\x01\x12\x0f\x0a\x04Temp\x10\x07\x20\x09\x65\x00\x00\x88\x42".to_vec();
        let payloads = [value.to_string().into(), cbor(&value), rmp_serde::to_vec(&value).unwrap(), xml.into(), sparkplug];
        for (index, mut payload) in payloads.into_iter().enumerate() {
            damage.iter().for_each(|(at, byte)| *at.get_mut(&mut payload) = *byte);
            let (topic, mut document) = (if index == 4 { "spBv1.0/g/NBIRTH/n" } else { "t" }, Document::default());
            let outcome = Decoder::new(Vec::new(), 1 << 20).decode(topic, &payload, true, &mut document);
            let limit = outcome.map_or(0, |()| payload.len() + 2);
            prop_assert!(document.nodes().len() <= limit);
        }
    }
}

#[test]
fn input_past_a_limit_is_refused_by_name() {
    let deep = 100_000;
    let many = |item: &str| item.repeat(MAX_NODES + 1);
    for (payload, refusal) in [
        (vec![b' '; MAX_PAYLOAD_BYTES + 1], Refusal::TooLarge),
        (b"[".repeat(deep), Refusal::TooDeep),
        (b"{\"\":".repeat(deep / 2), Refusal::TooDeep),
        (b"<a>".repeat(deep / 2), Refusal::TooDeep),
        (vec![0x81; deep], Refusal::TooDeep),
        (vec![0x91; deep], Refusal::TooDeep),
        (format!("[{}0]", many("0,")).into(), Refusal::TooManyFields),
        (many("a=1;").into(), Refusal::TooManyFields),
        (format!("<r>{}</r>", many("<a/>")).into(), Refusal::TooManyFields),
        ([&[0x9f], &*vec![0; MAX_NODES]].concat(), Refusal::TooManyFields),
        (format!("{{\"{}\":1}}", "k".repeat(MAX_PATH_BYTES + 1)).into(), Refusal::NameTooLong),
        // Lengths that promise gigabytes.
        (b"\x9b\x7f\xff\xff\xff\xff\xff\xff\xff\x01".to_vec(), Refusal::UnknownBinary),
        (b"\xdb\xff\xff\xff\xff\x01".to_vec(), Refusal::UnknownBinary),
    ] {
        assert_eq!(decoded("t", &payload), Err(refusal), "{:02x?}", &payload[..4]);
    }
    assert_eq!(decoded(&"t".repeat(MAX_TOPIC_BYTES + 1), b"1"), Err(Refusal::TopicTooLong));
}

#[test]
fn a_wrapper_is_refused_past_the_limit_or_around_another() {
    let padded = |length: usize| [b"[1]".to_vec(), vec![b' '; length - 3]].concat();
    let [gzip, zlib] = compressed(b"[1]", 6);
    for (inner, outcome) in [
        (padded(MAX_PAYLOAD_BYTES), Ok(json!([1]))),
        (padded(MAX_PAYLOAD_BYTES + 1), Err(Refusal::TooLargeInflated)),
        (padded(16 * MAX_PAYLOAD_BYTES), Err(Refusal::TooLargeInflated)),
        (STANDARD.encode(&gzip).into(), Err(Refusal::NestedWrapper)),
        (gzip.clone(), Err(Refusal::NestedWrapper)),
        (zlib, Err(Refusal::NestedWrapper)),
    ] {
        for payload in compressed(&inner, 1) {
            assert_eq!(decoded("t", &payload), outcome);
            assert_eq!(decoded("t", STANDARD.encode(payload).as_bytes()), outcome);
        }
    }
    assert_eq!(decoded("t", &gzip[..gzip.len() - 1]), Err(Refusal::Malformed("gzip")));
}

#[test]
fn input_at_a_limit_is_read() {
    let nested = format!("{}1{}", "[".repeat(MAX_DEPTH), "]".repeat(MAX_DEPTH));
    for payload in [nested, format!("[{}0]", "0,".repeat(MAX_NODES - 2))] {
        assert_eq!(decoded("t", payload.as_bytes()).unwrap().to_string(), payload);
    }
}
