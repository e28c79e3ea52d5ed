//! A user's corrections of one device, as a profile for all of its model.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::Part;
use crate::decode::{Content, Document};
use crate::lexicon::{FieldRule, Lexicon, NO_QUANTITY};
use crate::profile::entry;
use crate::resolve::Reading;

/// So many of a message's keys together are its sign.
const SIGN_KEYS: usize = 6;
const MAX_ADDRESSES: usize = 2048;
const TOO_COMMON: &str = "Its names are too common to tell the model, so its topic is named. Put + or * for what differs between devices.";

#[derive(Default)]
pub struct ProfileDraft {
    /// By sign, the corrected fields of each kind of message that has keys.
    messages: BTreeMap<Sign, BTreeMap<String, String>>,
    /// The corrected values that have topics of their own.
    values: BTreeMap<String, String>,
    /// Of all such topics, each with how unlikely another vendor is to have it.
    topics: BTreeSet<(usize, Sign)>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Sign {
    addresses: Vec<String>,
    /// What stands before each address, where other vendors' devices may have the same ones.
    within: Option<String>,
}

impl ProfileDraft {
    pub fn add(&mut self, part: Part<'_>) {
        let message = part.resolved();
        let (shape, document, lexicon) = (message.shape, message.document, message.lexicon);
        if self.topics.len() + self.messages.len() > MAX_ADDRESSES {
            return;
        }
        let readings: Vec<_> = shape.listed_readings().map(|(_, one)| (keys(one, document), one)).collect();
        let corrected = readings.iter().filter(|(_, reading)| reading.is_corrected);
        let is_value = |keys: &Vec<String>| keys.iter().all(|key| lexicon.grammar.keys.value.has(key));
        if readings.iter().any(|(keys, _)| is_value(keys)) {
            let below =
                shape.topic.strip_prefix(&*shape.identity.root).and_then(|rest| rest.strip_prefix('/'));
            let own = below.or(shape.topic.rsplit('/').next()).unwrap_or_default();
            let own: Vec<_> = own.split('/').map(as_pattern).collect();
            for (keys, reading) in corrected {
                self.values.insert([&own[..], keys].concat().join("/"), line(reading, lexicon));
            }
            let above = shape.topic.rsplitn(own.len() + 1, '/').nth(own.len()).unwrap_or_default();
            let sign = Sign::new(vec![own.join("/")], above, lexicon);
            self.topics.insert((rarity(&own.join("/"), lexicon), sign));
        } else if corrected.clone().next().is_some() {
            let mut all: Vec<_> =
                readings.iter().map(|(keys, one)| (!one.is_corrected, keys.join("/"))).collect();
            tiny_sort::stable::sort_by_key(&mut all, |(is_plain, keys)| {
                (*is_plain, std::cmp::Reverse(rarity(keys, lexicon)))
            });
            let sign: Vec<_> = all.into_iter().map(|(_, keys)| keys).take(SIGN_KEYS).collect();
            let fields = corrected.map(|(keys, reading)| (keys.join("/"), line(reading, lexicon)));
            self.messages.entry(Sign::new(sign, &shape.topic, lexicon)).or_default().extend(fields);
        }
    }

    /// The text of its file. `None` if nothing of the device is corrected.
    pub fn finish(self, device: &str) -> Option<String> {
        let quoted = |text: &str| toml::Value::from(text).to_string();
        let mut text = format!("version = 1\nabout = {}\n", quoted(&format!("Devices like {device}")));
        let mut write = |heading: &str, sign: &Sign, fields: &BTreeMap<String, String>| {
            let heading = if sign.within.is_some() { TOO_COMMON } else { heading };
            let whole = |address: &String| format!("{}{address}", sign.within.as_deref().unwrap_or_default());
            let signs = quoted(&sign.addresses.iter().map(whole).collect::<Vec<_>>().join(" & "));
            _ = writeln!(text, "\n[[model]]\n# {heading}\nsigns = {signs}\n\n[model.fields]");
            for (address, line) in fields {
                _ = writeln!(text, "{} = {}", quoted(&whole(address)), quoted(line));
            }
        };
        if let Some((_, sign)) = self.topics.last().filter(|_| !self.values.is_empty()) {
            write(
                "Any device with this topic is taken for this model. Check that no other has it.",
                sign,
                &self.values,
            );
        }
        for (sign, fields) in &self.messages {
            write("Any message with all these keys is taken for this model's.", sign, fields);
        }
        (self.values.len() + self.messages.len() > 0).then_some(text)
    }
}

impl Sign {
    fn new(addresses: Vec<String>, topic: &str, lexicon: &Lexicon) -> Sign {
        let is_common = addresses.iter().all(|address| rarity(address, lexicon) == address.len());
        let prefix = || topic.split('/').map(|level| as_pattern(level) + "/").collect();
        Sign { within: (is_common && !topic.is_empty()).then(prefix), addresses }
    }
}

/// What has a meaning in a pattern stands for itself only as `*`.
fn as_pattern(level: &str) -> String {
    if level == "+" || level == "#" {
        "*".into()
    } else {
        level.replace('|', "*").replace(" & ", "*").replace(" = ", "*")
    }
}

/// A field's keys and positions. A record in a list goes by its name.
fn keys(reading: &Reading, document: &Document) -> Vec<String> {
    let upwards = std::iter::successors(Some(reading.node), |node| document.parent(*node));
    let step = |node| {
        let parent = document.parent(node)?;
        Some(match document.content(parent) {
            _ if document.placing(node).has_step => "+".into(),
            Content::Array => document.children(parent).take_while(|item| *item < node).count().to_string(),
            _ => as_pattern(document.key(node)),
        })
    };
    let mut keys: Vec<String> = upwards.filter_map(step).collect();
    keys.reverse();
    if keys.len() >= 2 && reading.lasting_path(document) != reading.whole_path(document) {
        keys.splice(keys.len() - 2.., [as_pattern(&reading.names.own)]);
    }
    keys
}

/// Higher for a name with more letters in words that are nobody else's.
fn rarity(name: &str, lexicon: &Lexicon) -> usize {
    let words = lexicon.meanings(name);
    name.len() + 8 * words.iter().filter(|word| !lexicon.knows(word)).map(String::len).sum::<usize>()
}

fn line(reading: &Reading, lexicon: &Lexicon) -> String {
    let (decoding, quantity) = (&reading.decoding, reading.quantity.as_ref());
    let Some(quantity) = quantity else { return NO_QUANTITY.into() };
    let (scale, offset) = decoding.scale_and_offset.unzip();
    let [r#false, r#true] = decoding.stated.as_ref().map(|stated| stated.truths.clone()).unwrap_or_default();
    entry::write(&FieldRule {
        quantity: Some(quantity.name.clone()),
        unit: reading.sent_in().map(|unit| unit.symbol.clone()),
        scale: scale.filter(|scale| *scale != 1.0),
        offset: offset.filter(|offset| *offset != 0.0),
        role: Some(reading.qualifiers.words(false, lexicon).join(" ")),
        invert: Some(decoding.inverted != decoding.always_inverted),
        errors: decoding.stated.iter().flat_map(|stated| stated.errors.clone()).collect(),
        r#true,
        r#false,
        ..FieldRule::default()
    })
}
