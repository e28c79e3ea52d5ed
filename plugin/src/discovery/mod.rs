//! What devices announce about their own topics. An announcement may come late, change or be withdrawn.

mod commands;
mod devices;
mod home_assistant;
mod home_assistant_commands;
mod homie;
pub mod lwm2m;
mod template;
mod zigbee2mqtt;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use commands::Control;
pub use commands::{AnnouncedCommand, Conversion};
use foldhash::HashMap;
use foldhash::quality::RandomState;
pub use home_assistant::is_gateways_own;

use crate::decode::{MAX_TOPIC_BYTES, as_text};
use crate::lexicon::Quantity;
use crate::topic::{is_below, topic_matches};

/// `bridge/devices` runs to megabytes on a large Zigbee network.
const MAX_ANNOUNCEMENT_BYTES: usize = 4 << 20;
const MAX_HINTS_A_TOPIC: usize = 1024;
const MAX_HINTS_AN_ANNOUNCEMENT: usize = 16_384;
const MAX_FILTERS_A_KEY: usize = 1024;
const MAX_TEXT_BYTES: usize = 160;
/// A unit on `x/unit` is also that of the values on these below `x`.
const VALUE_LEVELS: [&str; 3] = ["/value", "/state", "/val"];

/// Among a hint's truths, any value but the other.
pub const ANY_OTHER: &str = "\0other";
/// As both of a hint's truths: a condition that was not understood decides, so true may mean either.
pub const UNKNOWN_TRUTH: &str = "\0unknown";

/// Says whether a message's publisher may write a topic.
pub type MayWrite<'a> = &'a dyn Fn(&str) -> bool;

/// For a publisher whose rights are not known, such as a client of another broker.
///
/// A Home Assistant config can name any topic, so it is held to those below the levels before its `component/object/config`.
/// Every other kind of announcement can only describe its neighbours.
pub fn is_in_reach(announcer: &str, topic: &str) -> bool {
    let Some(above) = announcer.strip_suffix("/config") else { return true };
    above.rsplitn(3, '/').nth(2).is_some_and(|base| is_below(topic, base))
}

/// What was announced of one field.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hint {
    pub name: Option<String>,
    /// A name that is no quantity's says that the field has none.
    pub quantity: Option<String>,
    /// The quantity stands even where the field's name suggests another of the same dimension.
    pub is_exact: bool,
    pub unit: Option<String>,
    pub scale_and_offset: Option<(f64, f64)>,
    /// What is sent for false and for true.
    pub truths: Option<[String; 2]>,
    pub is_settable: bool,
    /// It is about the device itself.
    pub is_diagnostic: bool,
    /// What false and true stand for, such as `closed` and `open`.
    pub labels: Option<[String; 2]>,
}

impl Hint {
    /// What is sent for the false and for the true of the quantity that the field was found to have.
    pub fn truths_for(&self, quantity: Option<&Quantity>) -> Option<[String; 2]> {
        let counts = |truths: &[String; 2]| self.quantity.is_some() || truths[0] == UNKNOWN_TRUTH;
        self.truths.clone().filter(counts).or_else(|| {
            let (quantity, [of_false, of_true]) = (quantity?, self.labels.as_ref()?);
            let is_straight =
                quantity.own_truth(of_true).or(quantity.own_truth(of_false).map(|truth| !truth))?;
            Some([!is_straight, is_straight].map(|sent| sent.to_string()))
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Announced {
    topic: String,
    /// `None` is a unit on a sibling topic, which goes with whatever holds the value.
    path: Option<String>,
    hint: Hint,
    about: About,
    /// Its entity is worked out from the field, so it yields to one that is the field.
    is_derived: bool,
    control: Option<Box<Control>>,
    is_only_control: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
enum About {
    #[default]
    Field,
    FieldOf(Arc<Device>),
    /// The field says whether some device is online, by its hint's truths.
    Availability,
}

/// What was announced of the device that a field belongs to.
#[derive(Debug, Default, PartialEq, Hash)]
struct Device {
    id: Option<String>,
    name: Option<String>,
    availability_topics: Vec<String>,
}

impl Announced {
    fn field(topic: String, path: Option<String>, hint: Hint) -> Announced {
        Announced {
            topic,
            path,
            hint,
            about: About::Field,
            is_derived: false,
            control: None,
            is_only_control: false,
        }
    }

    fn device(&self) -> Option<&Device> {
        if let About::FieldOf(device) = &self.about { Some(device) } else { None }
    }

    /// The topics whose values it can change.
    fn topics(&self) -> Vec<String> {
        let below = VALUE_LEVELS.iter().filter(|_| self.path.is_none());
        [self.topic.clone()].into_iter().chain(below.map(|last| format!("{}{last}", self.topic))).collect()
    }

    fn bytes(&self) -> usize {
        let Hint { name, quantity, unit, truths, labels, .. } = &self.hint;
        let texts = [name, quantity, unit, &self.path]
            .into_iter()
            .flatten()
            .chain(truths.iter().chain(labels).flatten());
        let device = self.device().into_iter();
        let texts = texts
            .chain(device.flat_map(|own| own.id.iter().chain(&own.name).chain(&own.availability_topics)));
        let topics = if self.device().is_some_and(|device| device.id.is_some()) { 3 } else { 2 };
        size_of::<Announced>()
            + self.control.as_ref().map_or(0, |control| control.bytes())
            + 64 * topics
            + topics * self.topic.len()
            + texts.map(String::len).sum::<usize>()
    }
}

/// A topic that announcements come on.
struct Announcer<'a> {
    above: &'a str,
    last: &'a str,
    /// Home Assistant's kind of entity.
    component: Option<&'a str>,
    /// Its messages hold nothing but announcements.
    is_whole: bool,
}

impl Announcer<'_> {
    fn parse(topic: &str) -> Option<Announcer<'_>> {
        const ENDINGS: [&str; 11] = [
            "$settable",
            "$datatype",
            "$format",
            "config",
            "$description",
            "devices",
            "$name",
            "nit",
            "nits",
            "unit_of_measurement",
            "/5701",
        ];
        if !ENDINGS.iter().any(|ending| topic.ends_with(ending)) {
            return None;
        }
        let (above, last) = topic.rsplit_once('/').filter(|_| topic.len() <= MAX_TOPIC_BYTES)?;
        let component = home_assistant::component(topic).filter(|_| last == "config");
        let is_whole =
            component.is_some() || last == "$description" || last == "devices" && above.ends_with("/bridge");
        let is_unit = last.len() >= 4
            && (last.ends_with("nit")
                || last.ends_with("nits")
                || last.ends_with("unit_of_measurement")
                || lwm2m::is_unit(topic));
        (is_whole || is_unit || last == "$name" || homie::Attribute::named(last).is_some())
            .then_some(Announcer { above, last, component, is_whole })
    }
}

/// For a topic with wildcards, the last level that a match must have. It is empty if any will do.
fn filter_key(topic: &str) -> Option<&str> {
    let last = topic.rsplit('/').next().filter(|_| topic.contains(['+', '#']))?;
    Some(if ["+", "#"].contains(&last) { "" } else { last })
}

/// Whether a message on this topic could be an announcement.
pub fn may_announce(topic: &str) -> bool {
    Announcer::parse(topic).is_some()
}

/// What a message was, if it was an announcement.
pub enum Announcement {
    /// It holds nothing but announcements.
    Whole,
    /// It is an ordinary value too, as a unit on a topic of its own is.
    Part,
    Refused(&'static str),
}

#[derive(Clone)]
pub struct Discovery {
    classes: home_assistant::DeviceClasses,
    /// Home Assistant's configs under these may speak of any topic.
    prefixes: Vec<String>,
    /// By the topic that it came on, each with whether its publisher may write the topic that it speaks of.
    announcements: HashMap<String, Vec<(Announced, bool)>>,
    /// For each topic that is spoken of, where the announcements about it are that count.
    index: HashMap<String, Vec<(String, usize)>>,
    /// The index's topics that have wildcards, by their [`filter_key`].
    filters: HashMap<String, BTreeSet<String>>,
    /// By a device's announced id, how many of the fields in the index are on each of its topics.
    device_topics: HashMap<String, BTreeMap<String, usize>>,
    bytes: usize,
    max_bytes: usize,
    revision: u64,
    hasher: RandomState,
}

impl Discovery {
    pub fn new(prefixes: Vec<String>, max_bytes: usize) -> Discovery {
        let classes = crate::lexicon::built_in(include_str!("../../data/device_classes.toml"));
        Discovery {
            classes,
            prefixes,
            announcements: HashMap::default(),
            index: HashMap::default(),
            filters: HashMap::default(),
            device_topics: HashMap::default(),
            bytes: 0,
            max_bytes,
            revision: 0,
            hasher: RandomState::default(),
        }
    }

    /// Takes on what was announced under other settings, and judges it by its own prefixes.
    pub fn inherit(&mut self, earlier: Discovery) {
        let prefixes = std::mem::take(&mut self.prefixes);
        let is_same = prefixes == earlier.prefixes;
        *self = Discovery { prefixes, max_bytes: self.max_bytes, ..earlier };
        if !is_same {
            self.index.clear();
            self.filters.clear();
            self.device_topics.clear();
            let mut announcers: Vec<_> = self.announcements.keys().cloned().collect();
            tiny_sort::stable::sort(&mut announcers);
            announcers.iter().for_each(|announcer| self.add_to_index(announcer));
        }
    }

    /// Whether a topic is `prefix/component/[node/]object/config` with one of the prefixes.
    fn is_trusted(&self, announcer: &str) -> bool {
        let levels = |prefix: &String| {
            Some(
                announcer
                    .strip_prefix(prefix)?
                    .strip_prefix('/')?
                    .strip_suffix("/config")?
                    .split('/')
                    .count(),
            )
        };
        self.prefixes.iter().any(|prefix| matches!(levels(prefix), Some(2 | 3)))
    }

    fn add_to_index(&mut self, announcer: &str) {
        let is_trusted = self.is_trusted(announcer);
        for (position, (one, is_own)) in self.announcements.get(announcer).into_iter().flatten().enumerate() {
            if is_trusted || *is_own {
                let places = self.index.entry(one.topic.clone()).or_default();
                places.extend((places.len() < MAX_HINTS_A_TOPIC).then(|| (announcer.to_string(), position)));
                if let Some(key) = filter_key(&one.topic) {
                    let filters = self.filters.entry(key.into()).or_default();
                    filters.extend((filters.len() < MAX_FILTERS_A_KEY).then(|| one.topic.clone()));
                }
                if let Some(id) = one.device().and_then(|device| device.id.clone()) {
                    *self.device_topics.entry(id).or_default().entry(one.topic.clone()).or_default() += 1;
                }
            }
        }
    }

    /// Counts the changes to what is known, so that older conclusions can be dropped.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn has_announcement(&self, announcer: &str) -> bool {
        self.announcements.contains_key(announcer)
    }

    /// Reads a message if it is an announcement. Without its publisher's rights, it only says whether it is.
    pub fn hear(
        &mut self,
        topic: &str,
        payload: &[u8],
        publisher: Option<MayWrite<'_>>,
    ) -> Option<Announcement> {
        let Announcer { above, last, component, is_whole } = Announcer::parse(topic)?;
        if payload.len() > MAX_ANNOUNCEMENT_BYTES {
            return Some(Announcement::Refused("the announcement is over the limit of 4 MiB"));
        }
        let text = as_text(payload)?;
        let announced = match component {
            _ if text.is_empty() => Vec::new(),
            Some(component) => home_assistant::read(component, &text, &self.classes)?,
            None if last == "$description" => homie::description(above, &text)?,
            None if is_whole => zigbee2mqtt::read(above.strip_suffix("/bridge")?, &text)?,
            None if text.len() > MAX_TEXT_BYTES => return None,
            None if lwm2m::is_unit(topic) => lwm2m::unit(above, &text),
            None => match homie::Attribute::named(last) {
                Some(attribute) => attribute.read(above, &text).into_iter().collect(),
                None => vec![homie::attribute(above, last, &text)?],
            },
        };
        match publisher.map(|may_write| self.replace(topic, announced, may_write)) {
            Some(Err(reason)) => Some(Announcement::Refused(reason)),
            _ => Some(if is_whole { Announcement::Whole } else { Announcement::Part }),
        }
    }

    fn replace(
        &mut self,
        announcer: &str,
        new: Vec<Announced>,
        may_write: MayWrite<'_>,
    ) -> Result<(), &'static str> {
        let judged = |mut one: Announced| {
            one.judge_command(may_write);
            // The right to write one topic says nothing of the others that a wildcard reaches.
            let is_own =
                filter_key(&one.topic).is_none() && one.topics().iter().all(|topic| may_write(topic));
            (one, is_own)
        };
        let new: Vec<_> =
            new.into_iter().filter(|one| one.topic.len() <= MAX_TOPIC_BYTES).map(judged).collect();
        let verdict = match self.is_trusted(announcer) || new.iter().all(|(_, is_own)| *is_own) {
            true => Ok(()),
            false => {
                Err("the announcement counts only for topics that its publisher may write, since it is not \
                          under one of matching.discovery_prefixes")
            }
        };
        if self.announcements.get(announcer).map_or(new.is_empty(), |old| *old == new) {
            return verdict;
        }
        self.revision += 1;
        let bytes = |all: &[(Announced, bool)]| {
            all.iter().map(|(one, _)| one.bytes() + 2 * announcer.len()).sum::<usize>()
        };
        let old = self.announcements.remove(announcer).unwrap_or_default();
        self.bytes -= bytes(&old);
        for (one @ Announced { topic, .. }, is_own) in &old {
            if *is_own || self.is_trusted(announcer) {
                self.uncount_topic(one);
            }
            let Some(places) = self.index.get_mut(topic) else { continue };
            places.retain(|(whose, _)| whose != announcer);
            if places.is_empty() {
                self.index.remove(topic);
                if let Some(key) = filter_key(topic)
                    && let Some(filters) = self.filters.get_mut(key)
                    && filters.remove(topic)
                    && filters.is_empty()
                {
                    self.filters.remove(key);
                }
            }
        }
        // A fifth is kept for trusted announcers, so that a confined client cannot shut them out.
        let reserved = if self.is_trusted(announcer) { 0 } else { self.max_bytes / 5 };
        if !new.is_empty() && self.bytes + bytes(&new) > self.max_bytes - reserved {
            return Err("announcements are over the limit of their memory, so this one was not learnt");
        } else if new.is_empty() {
            return Ok(());
        }
        self.bytes += bytes(&new);
        self.announcements.insert(announcer.into(), new);
        self.add_to_index(announcer);
        verdict
    }

    /// Where the announcements about a topic are: the latest first, and those with wildcards last.
    fn places<'a, 't>(&'a self, topic: &'t str) -> impl Iterator<Item = &'a (String, usize)> + use<'a, 't> {
        let keys = topic.rsplit('/').next().filter(|last| !last.is_empty()).into_iter().chain([""]);
        let filters = keys.filter_map(|key| self.filters.get(key)).flatten();
        let matching = filters
            .filter(move |filter| topic_matches(filter, topic))
            .filter_map(|filter| self.index.get(filter));
        self.index.get(topic).into_iter().chain(matching).flat_map(|places| places.iter().rev())
    }

    fn about<'a, 't>(&'a self, topic: &'t str) -> impl Iterator<Item = &'a Announced> + use<'a, 't> {
        self.places(topic)
            .filter_map(|(whose, position)| Some(&self.announcements.get(whose)?.get(*position)?.0))
            .filter(|one| !one.is_only_control)
    }

    /// A hash of all that is announced about a topic, so that an announcement outdates only the shapes that it is about.
    pub fn fingerprint(&self, topic: &str) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        for Announced { path, hint, about, is_derived, .. } in self.about(topic) {
            (about, is_derived).hash(&mut hasher);
            let Hint {
                name,
                quantity,
                is_exact,
                unit,
                scale_and_offset,
                truths,
                is_settable,
                is_diagnostic,
                labels,
            } = hint;
            let scale_and_offset =
                scale_and_offset.map(|(scale, offset)| (scale.to_bits(), offset.to_bits()));
            (
                path,
                name,
                quantity,
                is_exact,
                unit,
                scale_and_offset,
                truths,
                is_settable,
                is_diagnostic,
                labels,
            )
                .hash(&mut hasher);
        }
        (self.sibling_unit(topic), self.device(topic)).hash(&mut hasher);
        hasher.finish()
    }

    pub fn is_known_to_home_assistant(&self, topic: &str, path: &str) -> bool {
        let is_field = |one: &Announced| {
            one.path.as_deref() == Some(path)
                && !one.is_only_control
                && (!one.is_derived || one.hint.quantity.is_some())
        };
        self.places(topic).any(|(whose, position)| {
            whose.ends_with("/config")
                && self.announcements.get(whose).is_some_and(|all| is_field(&all[*position].0))
        })
    }

    /// All that was announced of a field, the latest announcement winning.
    pub fn hint(&self, topic: &str, path: &str) -> Hint {
        let is_of_field =
            |one: &&Announced| one.path.as_deref() == Some(path) && one.about != About::Availability;
        let all: Vec<_> = self.about(topic).filter(is_of_field).collect();
        let are_derived = all.iter().all(|one| one.is_derived);
        let hints = all.iter().filter(|one| one.is_derived == are_derived).map(|one| one.hint.clone());
        hints
            .reduce(|later, earlier| {
                let (of_unit, of_quantity) = (
                    if later.unit.is_some() { &later } else { &earlier },
                    if later.quantity.is_some() { &later } else { &earlier },
                );
                Hint {
                    name: later.name.clone().or(earlier.name.clone()),
                    unit: of_unit.unit.clone(),
                    scale_and_offset: of_unit.scale_and_offset,
                    is_settable: later.is_settable || earlier.is_settable,
                    labels: later.labels.clone().or(earlier.labels.clone()),
                    ..of_quantity.clone()
                }
            })
            .unwrap_or_default()
    }

    /// The unit on `x/unit` or `x_unit`, for the value on `x`, `x/value` or `x/state`.
    pub fn sibling_unit(&self, topic: &str) -> Option<&str> {
        let subject = VALUE_LEVELS.iter().find_map(|last| topic.strip_suffix(last)).unwrap_or(topic);
        self.about(subject).find(|one| one.path.is_none())?.hint.unit.as_deref()
    }
}
