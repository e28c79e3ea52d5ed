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
use crate::input::OWN_CLIENT;
use crate::mqtt::{Message, Outcome, QoS};
use crate::report::{Loss, Report};
use crate::router::{Observer, Routed, Router};
use crate::topic;

const MAX_ENTITIES: usize = 10_000;
/// About the memory of one, with its config and its share of the kinds.
const ENTITY_BYTES: usize = 800;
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
    fn covers(&self, config_topic: &str, about: &str) -> bool {
        let is_under_prefix = config_topic
            .strip_prefix(&self.prefix)
            .is_some_and(|rest| rest.starts_with('/') && rest.matches('/').count() == 4);
        is_under_prefix && self.hears(about)
    }

    fn hears(&self, topic: &str) -> bool {
        self.announce && self.topics.iter().any(|filter| topic_matches(filter, topic))
    }
}

/// `origin` is the device's topic, which a subscriber must be allowed to read too.
fn outgoing(topic: String, payload: &str, retain: bool, origin: ByteString) -> Message {
    let qos = if retain { QoS::AtLeastOnce } else { QoS::AtMostOnce };
    Message { retain, origin: Some(origin), ..Message::new(topic, payload.to_owned(), qos) }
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

pub struct Announcer {
    settings: Settings,
    report: Report,
    most_entities: usize,
    entities: HashMap<Arc<str>, Entity>,
    kinds: HashMap<u64, Kind>,
    repeats_at: Option<Duration>,
    /// What is to be published.
    pub outbox: VecDeque<Message>,
}

impl Announcer {
    pub fn new(report: Report) -> Announcer {
        let (settings, entities, kinds, repeats_at, outbox) = Default::default();
        Announcer { settings, report, most_entities: 0, entities, kinds, repeats_at, outbox }
    }

    /// Withdraws what was announced under other settings, also before a restart. The rest is looked at again, since the
    /// engine may be another.
    pub fn configure(&mut self, settings: &Settings, most_bytes: usize, router: &Router) {
        if *settings != self.settings {
            *self = Announcer { settings: settings.clone(), ..Announcer::new(self.report.clone()) };
        }
        self.most_entities = MAX_ENTITIES.min(most_bytes / ENTITY_BYTES);
        self.kinds.values_mut().for_each(|kind| kind.revision = u64::MAX);
        for kept in router.retained("#").iter().filter(|kept| kept.client == OWN_CLIENT) {
            let Message { topic, origin, .. } = &*kept.message;
            if let Some(origin) = origin.clone().filter(|origin| !settings.covers(topic, origin)) {
                self.outbox.push_back(outgoing(topic.to_string(), "", true, origin));
            }
        }
    }

    /// Returns false if a reading found no room.
    fn hear(&mut self, topic: &str, payload: &[u8], event: &Event<'_>, revision: u64, now: Duration) -> bool {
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
        // A known kind goes on even without readings, so that its entities are withdrawn once all its fields are
        // ignored.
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
        let config =
            |stem: &str, payload: &str| outgoing(format!("{stem}/config"), payload, true, topic.into());
        for field in &fields {
            let is_alone = fields
                .iter()
                .filter(|other| other.quantity == field.quantity && !other.is_echo && !other.is_internal)
                .count()
                <= 1;
            let described = entity::describe(&self.settings.prefix, topic, event, field, is_alone);
            let fits = described.as_ref().is_none_or(|new| {
                self.entities.len() < self.most_entities || self.entities.contains_key(new.stem.as_str())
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
        if self.kinds.len() >= 2 * self.most_entities {
            self.kinds.clear();
        }
        // Most fields of a large message have no entity.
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

impl Observer for Announcer {
    fn on_message(&mut self, routed: &Routed<'_>, _: &mut Outcome) {
        let Routed { input, event, revision, now, .. } = *routed;
        let is_from_device = routed.is_from_device_topic() && input.original_topic.is_none();
        if is_from_device && !self.hear(input.topic, input.payload, event, revision, now) {
            self.report.lost(Loss::EntitiesFull, input.topic);
        }
    }
}

fn state_notice(stem: &str, entity: &Entity) -> Message {
    outgoing(format!("{stem}/state"), &entity.state, false, entity.origin.clone())
}
