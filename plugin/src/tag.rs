//! A message's themes: from the config, from its publisher, from its topic and from its readings.

use tildemq_relatedness::words;

use crate::lexicon::{Lexicon, Quantity};

pub const MAX_TAGS: usize = 32;
pub const MAX_TAG_BYTES: usize = 64;

/// The tags that a publisher gave, each of which may be a list with commas, within the limits.
pub fn given(tags: &[String]) -> impl Iterator<Item = &str> {
    let each = tags.iter().flat_map(|list| list.split(',')).map(str::trim);
    each.filter(|tag| (1..=MAX_TAG_BYTES).contains(&tag.len()) && !tag.contains(char::is_control))
        .take(MAX_TAGS)
}

/// Sorted. At the limit, the tags that someone chose are kept before those that were derived.
pub fn tags<'a>(
    lexicon: &Lexicon,
    ruled: impl Iterator<Item = &'a str>,
    topic: &str,
    published: &'a [String],
    quantities: impl Iterator<Item = &'a Quantity>,
) -> Vec<String> {
    let of_readings = quantities.flat_map(|quantity| &quantity.tags);
    let of_topic = topic
        .split(['/', '_', '-', ' ', '.', ':'])
        .filter(|part| !is_identifier(part))
        .flat_map(words::split)
        .filter(|word| {
            (3..=MAX_TAG_BYTES).contains(&word.len())
                && word.chars().all(char::is_alphabetic)
                && !lexicon.grammar.topics.plumbing.has(word)
        });
    let mut tags: Vec<String> = Vec::new();
    for tag in
        ruled.chain(given(published)).map(str::to_lowercase).chain(of_readings.cloned()).chain(of_topic)
    {
        if tags.len() < MAX_TAGS && !tags.contains(&tag) {
            tags.push(tag);
        }
    }
    tiny_sort::stable::sort(&mut tags);
    tags
}

/// Whether a part of a topic is a serial number or an address, whose letters spell nothing.
pub fn is_identifier(part: &str) -> bool {
    let digits = part.strip_prefix("0x").unwrap_or(part);
    digits.len() >= 6 && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
}
