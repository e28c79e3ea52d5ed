//! What tells the devices of one model from others, so that a correction can reach those that are yet to come.

use super::device_view::KindSummary;
use crate::overrides::{Model, literal};

/// More keys would tell no more, and would miss a device that leaves one out.
const MAX_KEYS: usize = 12;

/// Those that come with a field, sorted. Its siblings are enough where it has any: the rest may be a network's envelope.
pub fn keys<'a>(summary: &'a KindSummary, path: &str) -> Vec<&'a str> {
    let others = summary.fields.iter().filter(|field| field.is_keyed && field.path != path);
    let mut keys: Vec<_> = others.map(|field| field.path.as_str()).collect();
    let parent = |path: &str| path.rfind('.').map_or(0, |dot| dot + 1);
    let is_sibling = |key: &&str| key[..parent(key)] == path[..parent(path)];
    if keys.iter().any(is_sibling) {
        keys.retain(is_sibling);
    }
    tiny_sort::stable::sort(&mut keys);
    keys
}

/// `members` have the same keys, and topics of the same depth. `None` if nothing but the field would tell them.
pub fn model_of(members: &[&KindSummary], path: &str) -> Option<Model> {
    let with: Vec<_> = keys(members.first()?, path).into_iter().take(MAX_KEYS).map(String::from).collect();
    let own = members.iter().map(|one| (&*one.topic, Some(&*one.device).filter(|_| !one.shares_topic)));
    let topic = pattern(&own.collect::<Vec<_>>(), with.is_empty());
    let is_telling = !with.is_empty() || topic.split('/').any(|level| level != "+");
    is_telling.then_some(Model { topic, with, except: Vec::new() })
}

/// Leaves open the levels in which the topics differ, and the one that names the device. Each topic comes with its
/// device's id, unless devices share it. With `keeps_stems`, `shellyht-7C2561` leaves only its serial number open.
fn pattern(topics: &[(&str, Option<&str>)], keeps_stems: bool) -> String {
    let levels: Vec<Vec<&str>> = topics.iter().map(|(topic, _)| topic.split('/').collect()).collect();
    let name = topics[0].1.and_then(|device| device.rsplit('/').next());
    let named = levels[0].iter().rposition(|level| Some(*level) == name);
    let stem = |level: &str| {
        let (stem, serial) = level.split_at(level.rfind(['-', '_'])? + 1);
        serial.contains(|c: char| c.is_ascii_digit()).then(|| literal(stem))
    };
    let level = |(at, first): (usize, &&str)| {
        let own = || levels.iter().map(move |topic| topic[at]);
        if named != Some(at) && own().all(|level| level == *first) {
            return literal(first);
        }
        let shared = stem(first)
            .filter(|shared| keeps_stems && own().all(|level| stem(level).as_ref() == Some(shared)));
        shared.map_or("+".into(), |stem| stem + "*")
    };
    levels[0].iter().enumerate().map(level).collect::<Vec<_>>().join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_leaves_open_only_what_differs_between_devices() {
        for (topics, keeps_stems, expected) in [
            (&[("tele/plug/SENSOR", Some("tele/plug"))][..], false, "tele/+/SENSOR"),
            (&[("a/1/probe", Some("a/1/probe")), ("a/2/probe", Some("a/2/probe"))], false, "a/+/+"),
            (&[("hub/up", None), ("hub/up", None)], false, "hub/up"),
            (&[("s/ht-7C25/temp", Some("s/ht-7C25"))], true, "s/ht-*/temp"),
            (&[("s/ht-7C25/temp", Some("s/ht-7C25")), ("s/dw-1/temp", Some("s/dw-1"))], true, "s/+/temp"),
            (&[("s/living_room/temp", Some("s/living_room"))], true, "s/+/temp"),
        ] {
            assert_eq!(pattern(topics, keeps_stems), expected);
        }
    }
}
