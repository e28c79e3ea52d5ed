//! Tells Home Assistant of each reading, by MQTT discovery. The engine knows these topics, and reads none of them back.

mod entity;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytestring::ByteString;
use foldhash::HashMap;
use serde::Deserialize;
use tildemq_plugin::{Event, topic_matches};

use crate::diagnostics::Faults;
use crate::topic;

const MAX_ENTITIES: usize = 10_000;
const MAX_KINDS: usize = 20_000;
/// Home Assistant subscribes to a state only after it has read the config, and so misses the first.
const SETTLING: Duration = Duration::from_secs(3);

/// The `[home_assistant]` table.
#[derive(Clone, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub announce: bool,
    /// Home Assistant's discovery prefix.
    prefix: String,
    /// The filters on the topics whose readings are announced.
    topics: Vec<String>,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings { announce: false, prefix: "homeassistant".into(), topics: vec!["#".into()] }
    }
}

impl Settings {
    pub fn check(&self, faults: &mut Faults) {
        faults.check("home_assistant.prefix", topic::check_name(&self.prefix));
        if self.prefix.starts_with('$') || self.prefix.ends_with('/') {
            faults.add("home_assistant.prefix", "the prefix neither starts with `$` nor ends with `/`");
        }
        self.topics
            .iter()
            .for_each(|filter| _ = faults.check("home_assistant.topics", topic::check_filter(filter)));
    }

    /// The prefix, if it is not the usual one and has no mistake.
    pub fn custom_prefix(&self) -> Option<&str> {
        let is_valid = topic::check_name(&self.prefix).is_ok() && !self.prefix.ends_with('/');
        (is_valid && self.prefix != Settings::default().prefix).then_some(&self.prefix)
    }

    /// Whether these settings could have led to a retained config about a topic.
    pub fn covers(&self, config_topic: &str, about: &str) -> bool {
        let is_under_prefix = config_topic
            .strip_prefix(&self.prefix)
            .is_some_and(|rest| rest.starts_with('/') && rest.matches('/').count() == 4);
        is_under_prefix && self.hears(about)
    }

    fn hears(&self, topic: &str) -> bool {
        self.announce && self.topics.iter().any(|filter| topic_matches(filter, topic))
    }
}

/// A message to publish.
pub struct Outgoing {
    pub topic: String,
    pub payload: String,
    pub retain: bool,
    /// The device's topic, which a subscriber must be allowed to read too.
    pub origin: ByteString,
}

struct Entity {
    origin: ByteString,
    config: String,
    state: String,
    is_due_again: bool,
}

/// The entities of one kind of message, by the position of their fields.
struct Kind {
    revision: u64,
    stems: Vec<Option<Arc<str>>>,
}

#[derive(Default)]
pub struct Announcer {
    settings: Settings,
    entities: HashMap<Arc<str>, Entity>,
    kinds: HashMap<u64, Kind>,
    repeats_at: Option<Duration>,
    pub outbox: VecDeque<Outgoing>,
}

impl Announcer {
    /// What it has announced is looked at again, since the engine may be another.
    pub fn configure(&mut self, settings: &Settings) {
        if *settings != self.settings {
            *self = Announcer { settings: settings.clone(), ..Announcer::default() };
        }
        self.kinds.values_mut().for_each(|kind| kind.revision = u64::MAX);
    }

    /// Returns false if a reading found no room.
    pub fn hear(
        &mut self,
        topic: &str,
        payload: &[u8],
        event: &Event<'_>,
        revision: u64,
        now: Duration,
    ) -> bool {
        if !self.settings.announce {
            return true;
        } else if payload == b"online"
            && topic
                .strip_suffix("/status")
                .is_some_and(|above| above == self.settings.prefix || above == "homeassistant")
        {
            self.entities.values_mut().for_each(|entity| entity.is_due_again = true);
            self.repeats_at.get_or_insert(now + SETTLING);
        }
        // One whose every field has come to be ignored has its entities withdrawn.
        if !(event.has_readings() || self.kinds.contains_key(&event.kind())) || !self.settings.hears(topic) {
            return true;
        }
        let is_known = self.kinds.get(&event.kind()).is_some_and(|kind| kind.revision == revision);
        let has_room = is_known || self.announce(topic, event, revision, now);
        for (field, stem) in event.fields().zip(&self.kinds[&event.kind()].stems) {
            let Some((stem, entity)) =
                stem.as_ref().and_then(|stem| Some((stem, self.entities.get_mut(stem)?)))
            else {
                continue;
            };
            entity.state = entity::state(&field);
            self.outbox.push_back(state_notice(stem, entity));
        }
        has_room
    }

    fn announce(&mut self, topic: &str, event: &Event<'_>, revision: u64, now: Duration) -> bool {
        let (fields, mut stems, mut has_room) = (event.fields().collect::<Vec<_>>(), Vec::new(), true);
        let config = |stem: &str, payload: &str| Outgoing {
            topic: format!("{stem}/config"),
            payload: payload.into(),
            retain: true,
            origin: topic.into(),
        };
        for field in &fields {
            let is_alone = fields
                .iter()
                .filter(|other| other.quantity == field.quantity && !other.is_echo && !other.is_internal)
                .count()
                <= 1;
            let described = entity::describe(&self.settings.prefix, topic, event, field, is_alone);
            let fits = described.as_ref().is_none_or(|new| {
                self.entities.len() < MAX_ENTITIES || self.entities.contains_key(new.stem.as_str())
            });
            has_room &= fits;
            stems.push(described.filter(|_| fits).map(|new| {
                let stem = Arc::<str>::from(new.stem);
                if self.entities.get(&stem).is_none_or(|known| known.config != new.config) {
                    self.outbox.push_back(config(&stem, &new.config));
                    self.entities.insert(
                        stem.clone(),
                        Entity {
                            origin: topic.into(),
                            config: new.config,
                            state: String::new(),
                            is_due_again: true,
                        },
                    );
                    self.repeats_at.get_or_insert(now + SETTLING);
                }
                stem
            }));
        }
        let earlier = self.kinds.remove(&event.kind()).into_iter().flat_map(|kind| kind.stems);
        for gone in earlier.filter(|stem| !stems.contains(stem)).flatten() {
            self.outbox.extend(self.entities.remove(&gone).map(|_| config(&gone, "")));
        }
        if self.kinds.len() >= MAX_KINDS {
            self.kinds.clear();
        }
        // Most of a large message's fields have none.
        stems.truncate(stems.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
        stems.shrink_to_fit();
        self.kinds.insert(event.kind(), Kind { revision, stems });
        has_room
    }

    pub fn tick(&mut self, now: Duration) {
        if self.repeats_at.take_if(|time| *time <= now).is_some() {
            for (stem, entity) in &mut self.entities {
                self.outbox
                    .extend(std::mem::take(&mut entity.is_due_again).then(|| state_notice(stem, entity)));
            }
        }
    }
}

fn state_notice(stem: &str, entity: &Entity) -> Outgoing {
    Outgoing {
        topic: format!("{stem}/state"),
        payload: entity.state.clone(),
        retain: false,
        origin: entity.origin.clone(),
    }
}
