//! What tells devices and their points apart. `data/devices.toml` explains each list.

use serde::Deserialize;

use super::grammar::KeyList;
use super::rules::{PathPattern, one_or_many};
use crate::topic::TopicPattern;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeviceWords {
    pub keys: Keys,
    pub topics: Topics,
    pub channels: Channels,
    pub points: Points,
    pub availability: AvailabilityWords,
    pub quality: Quality,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Keys {
    pub device: KeyList,
    pub device_in_lists: KeyList,
    pub device_on_shared_topics: KeyList,
    pub names_record: KeyList,
    pub sender: KeyList,
    pub device_maps: KeyList,
    pub channel_lists: KeyList,
    pub channel: KeyList,
    pub not_split: KeyList,
    pub sample_time: KeyList,
    pub series: KeyList,
    pub wrappers: KeyList,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Topics {
    pub kinds: KeyList,
    pub last_kinds: KeyList,
    pub collections: KeyList,
    pub shared: KeyList,
    pub hubs: KeyList,
    pub owners: KeyList,
    pub rooms: KeyList,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Channels {
    pub of_topics: KeyList,
    pub owners: KeyList,
    pub from_zero: KeyList,
    pub others: KeyList,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Points {
    pub steady: KeyList,
    pub counters: KeyList,
    pub events: KeyList,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AvailabilityWords {
    pub names: KeyList,
    pub keys: KeyList,
    pub states: KeyList,
    pub online: KeyList,
    pub offline: KeyList,
    pub also_online: KeyList,
    pub also_offline: KeyList,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Quality {
    pub valid: KeyList,
    pub invalid: KeyList,
    pub codes: KeyList,
    pub codes_of_records: KeyList,
    pub bad_words: KeyList,
}

/// Which of a vendor's topics are one device's. The payload's fields then name no other.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DeviceConvention {
    #[serde(deserialize_with = "one_or_many")]
    pub topic: Vec<TopicPattern>,
    /// What the last level must be as well.
    #[serde(deserialize_with = "one_or_many")]
    pub last: Vec<PathPattern>,
    /// What becomes of each level that the pattern starts with: `+` keeps it, `-` drops it, and other text replaces it.
    /// The levels after those name the point. Without this, the topic's structure decides.
    pub id: Option<String>,
    /// Written as `id` is: what else its availability speaks for.
    pub covers: Option<String>,
    /// What any message on it means.
    pub online: Option<bool>,
    /// Its true and false mean online and offline.
    pub is_availability: bool,
    pub ignore_availability: bool,
    /// No other vendor has such topics, so the id is a device's even if it is a word such as `meter`.
    pub is_certain: bool,
    /// All of the topic but an availability's last level is a name that a user chose.
    pub is_named_by_users: bool,
}

impl DeviceConvention {
    /// How many levels stand before the pattern, if the topic is one of these.
    pub fn start_in(&self, topic: &str) -> Option<usize> {
        let last = topic.rsplit('/').next().unwrap_or_default();
        let has_last = self.last.is_empty() || self.last.iter().any(|pattern| pattern.matches(last));
        self.topic.iter().filter(|_| has_last).find_map(|pattern| pattern.start_in(topic))
    }
}
