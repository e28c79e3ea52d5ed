//! Which device a topic is of, by a vendor's convention or else by its structure. In doubt, topics are kept apart.

use tildemq_relatedness::words::is_number;

use super::owner::{SEPARATORS, numbered_owner};
use super::point::channel_in;
use crate::lexicon::{DeviceConvention, Lexicon, Word};

/// The level that names a bare value.
#[derive(Clone, Copy)]
pub struct Naming {
    pub level: usize,
    pub names_quantity: bool,
}

pub struct Address<'a> {
    pub id: String,
    /// The other levels, which tell the device's points apart.
    pub rest: Vec<&'a str>,
    pub convention: Option<&'a DeviceConvention>,
    /// What its availability speaks for, where a convention says that this is more than the device.
    pub covers: Option<String>,
    /// The level that names the value also names the device, as `RM_101_ZN_T` does.
    pub is_in_name: bool,
}

impl<'a> Address<'a> {
    /// `is_phased` says that the message has an electrical reading, so that `L1` is a phase and not a storey.
    pub fn of(topic: &'a str, naming: Option<Naming>, is_phased: bool, lexicon: &'a Lexicon) -> Address<'a> {
        let levels: Vec<&str> = topic.split('/').collect();
        let conventions = lexicon.vendors.iter().flat_map(|(_, rules)| &rules.device);
        let found = conventions.filter_map(|rule| Some((rule, rule.start_in(topic)?))).next();
        if let Some((convention, start)) = found
            && let Some((kept, rest)) = convention.id.as_ref().map(|id| apply(id, &levels, start))
        {
            let is_device = |last: &&str| convention.is_certain || !is_collection(last, lexicon);
            if kept.last().is_some_and(is_device) || kept.len() > 1 && start == 0 {
                let covers =
                    convention.covers.as_ref().map(|covers| apply(covers, &levels, start).0.join("/"));
                return Address {
                    id: kept.join("/"),
                    rest,
                    convention: Some(convention),
                    covers,
                    is_in_name: false,
                };
            }
        }
        let convention = found.map(|(rule, _)| rule).filter(|rule| rule.id.is_none());
        let mut address = Address { convention, ..by_structure(&levels, naming, is_phased, lexicon) };
        // Where users name the topics, `hall/sensor` is a name, and not a kind of message of `hall`.
        if let [name, ..] = address.rest[..]
            && convention.is_some_and(|rule| rule.is_named_by_users)
            && lexicon.devices.topics.last_kinds.has(name)
        {
            address.id = format!("{}/{}", address.id, address.rest.remove(0));
        }
        if address.id.chars().all(|c| c == '/') {
            (address.id, address.rest) = (topic.into(), Vec::new());
        }
        address
    }

    /// Whether its words alone show that many devices may use it: `home/sensors`, `gw1/up`, `home/power`.
    pub fn is_shared(&self, lexicon: &Lexicon) -> bool {
        let topics = &lexicon.devices.topics;
        let is_shared = |level: &str| {
            topics.shared.has(level.trim_end_matches(|c: char| c.is_ascii_digit()))
                || is_collection(level, lexicon) && !topics.collections.has(level)
        };
        let names_quantity =
            |level: &&str| lexicon.words(level, false).iter().all(|word| lexicon.is_name(&word.meaning));
        self.id.rsplit('/').find(|level| !names_quantity(level)).is_none_or(is_shared)
    }
}

/// The levels of the id, and those after them.
fn apply<'a>(template: &'a str, levels: &[&'a str], start: usize) -> (Vec<&'a str>, Vec<&'a str>) {
    let (mut kept, mut rest) = (levels[..start].to_vec(), levels[start..].iter().copied());
    for (step, level) in template.split('/').zip(&mut rest) {
        kept.extend((step != "-").then_some(if step == "+" { level } else { step }));
    }
    (kept, rest.collect())
}

fn is_collection(level: &str, lexicon: &Lexicon) -> bool {
    let collections = &lexicon.devices.topics.collections;
    collections.has(level) || level.strip_suffix(['s', 'S']).is_some_and(|singular| collections.has(singular))
}

/// Whether the topics below a level may be of devices that have nothing to do with each other.
pub fn is_shared_level(level: &str, lexicon: &Lexicon) -> bool {
    let words = &lexicon.devices;
    let stem = level.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_place =
        words.topics.rooms.has(stem) || words.topics.owners.has(stem) || words.topics.hubs.has(stem);
    is_place
        || (words.topics.shared.has(stem) || is_collection(level, lexicon))
            && !words.channels.owners.has(level)
}

fn is_kind(level: &str, lexicon: &Lexicon) -> bool {
    let words = &lexicon.devices;
    words.topics.kinds.has(level) || words.topics.last_kinds.has(level) || words.availability.names.has(level)
}

/// Whether a word says only what is measured, or in what way, and not where.
fn is_about_the_value(word: &Word, lexicon: &Lexicon) -> bool {
    let (grammar, meaning) = (&lexicon.grammar, word.meaning.as_str());
    grammar.values.has(meaning)
        || lexicon.qualifiers_of(meaning).first().is_some_and(|qualifier| !qualifier.is_place())
        || !lexicon.units.in_name(&word.spelling).is_empty() && !lexicon.units.is_ambiguous(&word.spelling)
}

fn by_structure<'a>(
    levels: &[&'a str],
    naming: Option<Naming>,
    is_phased: bool,
    lexicon: &Lexicon,
) -> Address<'a> {
    let is_channel = |level: &str| {
        channel_in(level, lexicon).is_some_and(|(word, _)| {
            level.contains(':')
                || lexicon.devices.channels.of_topics.has(word)
                || is_phased && word.eq_ignore_ascii_case("l")
        })
    };
    // Whether each level is part of the id.
    let mut is_own = vec![true; levels.len()];
    let mut in_name = None;
    if let Some(Naming { level, names_quantity }) =
        naming.filter(|naming| !is_kind(levels[naming.level], lexicon))
    {
        let in_collection = level == 0 || is_collection(levels[level - 1], lexicon);
        let words = lexicon.words(levels[level], false);
        let is_property = words.iter().filter(|word| !is_number(&word.meaning)).count() > 1
            || words.iter().all(|word| !is_number(&word.meaning));
        // The level above a `status` is whose status it is, and above a `state` it may be either.
        let is_sender = levels[level + 1..].iter().any(|after| after.eq_ignore_ascii_case("status"))
            || level + 1 < levels.len() && is_collection(levels[level], lexicon);
        if names_quantity || is_property && !in_collection && !is_sender {
            is_own[level] = false;
            in_name = owner_in(levels[level], in_collection, lexicon).map(|owner| (level, owner));
            for (after, text) in levels.iter().enumerate().skip(level + 1) {
                let is_numbered_channel =
                    after == level + 1 && lexicon.devices.channels.others.has(levels[level]);
                let is_detail =
                    lexicon.words(text, false).iter().all(|word| is_about_the_value(word, lexicon));
                is_own[after] = !(is_detail || is_numbered_channel && is_number(text));
            }
        } else {
            in_name = owner_in(levels[level], false, lexicon).map(|owner| (level, owner));
            is_own[level] = in_name.is_none();
        }
    }
    let mut own: Vec<usize> = (0..levels.len()).filter(|at| is_own[*at]).collect();
    while let ([above @ .., last], None) = (&own[..], &in_name) {
        let Some(&parent) = above.last() else { break };
        let is_spelt_out = is_number(levels[*last]) && lexicon.devices.channels.of_topics.has(levels[parent]);
        let count = 1 + usize::from(is_spelt_out);
        let is_device =
            |level: &str| !is_collection(level, lexicon) || lexicon.devices.channels.owners.has(level);
        let has_device = own.len().checked_sub(count + 1).is_some_and(|at| is_device(levels[own[at]]));
        if !(is_kind(levels[*last], lexicon) || (is_spelt_out || is_channel(levels[*last])) && has_device) {
            break;
        }
        own.truncate(own.len() - count);
    }
    own.retain(|at| !lexicon.devices.topics.kinds.has(levels[*at]));
    let id: Vec<&str> = (0..levels.len())
        .filter_map(|at| match &in_name {
            Some((level, owner)) if *level == at => Some(owner.as_str()),
            _ => own.binary_search(&at).ok().map(|_| levels[at]),
        })
        .collect();
    let rest = (0..levels.len()).filter(|at| own.binary_search(at).is_err()).map(|at| levels[at]).collect();
    Address { id: id.join("/"), rest, convention: None, covers: None, is_in_name: in_name.is_some() }
}

/// The part of a point's name that says whose it is: `RM_101` of `RM_101_ZN_T`, and in a collection `hall` of `hall_temp`.
fn owner_in(name: &str, in_collection: bool, lexicon: &Lexicon) -> Option<String> {
    if let Some(owner) = numbered_owner(name, lexicon) {
        return Some(owner.into());
    }
    let says_whose = |token: &&str| {
        let words = lexicon.words(token, false);
        let is_plain = |word: &Word| {
            is_about_the_value(word, lexicon)
                || lexicon.grammar.fillers.has(&word.meaning)
                || lexicon.is_in_names(&word.meaning) && lexicon.qualifiers_of(&word.meaning).is_empty()
                || lexicon.is_name(&word.meaning)
                || !lexicon.units.in_name(&word.spelling).is_empty()
                || is_number(&word.meaning) && words.len() > 1
        };
        !words.iter().all(is_plain)
    };
    // `pm2_5` is one word.
    let own: Vec<&str> = if in_collection && says_whose(&name) {
        name.split(SEPARATORS).filter(says_whose).collect()
    } else {
        vec![]
    };
    (!own.is_empty()).then(|| own.join("_"))
}
