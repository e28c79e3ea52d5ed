//! What the rows hold, as CBOR maps. This is a stored format: the only change allowed is a new field with a default.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::StorageTime;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Message {
    pub topic: String,
    pub payload: Bytes,
    pub qos: u8,
    #[serde(skip_serializing_if = "is_default")]
    pub retain: bool,
    /// The topic that a match came from.
    #[serde(skip_serializing_if = "is_default")]
    pub origin: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub expires: Option<StorageTime>,
    /// The publisher's own expiry interval.
    #[serde(skip_serializing_if = "is_default")]
    pub life_seconds: Option<NonZeroU32>,
    #[serde(skip_serializing_if = "is_default")]
    pub content_type: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub is_utf8: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub response_topic: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub correlation_data: Option<Bytes>,
    #[serde(skip_serializing_if = "is_default")]
    pub user_properties: Vec<(String, String)>,
}

impl Message {
    /// How long it has left. A clock that a power cut has set back gives it no more than it started with.
    pub fn time_left(&self) -> Option<Duration> {
        let limit = self.life_seconds.map_or(Duration::MAX, |life| Duration::from_secs(life.get().into()));
        self.expires.map(|expires| expires.time_left().min(limit))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Retained {
    pub message: Message,
    pub themes: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub client: String,
    pub arrived: WallTime,
    /// Set if the message is a delivery that was published again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub original_topic: Option<String>,
    /// The message names a source whose topic its publisher was not allowed to write.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_source_apart: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Queued {
    pub message: Message,
    pub qos: u8,
    #[serde(default, skip_serializing_if = "is_default")]
    pub retain: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub subscription_id: Option<NonZeroU32>,
    /// For a QoS 2 delivery in flight: its packet id, and whether the client has sent PUBREC.
    #[serde(default, skip_serializing_if = "is_default")]
    pub begun: Option<(u16, bool)>,
    /// A SUBSCRIBE has asked for it, so it is weighed apart from live messages.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_replay: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub user: Option<String>,
    pub by_certificate: bool,
    pub expiry_seconds: u32,
    /// When it expires. `None` while its client is connected, or if it never expires.
    pub ends: Option<StorageTime>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Subscription {
    pub filter: String,
    pub group: Option<String>,
    pub qos: u8,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub id: Option<NonZeroU32>,
}

#[derive(Serialize, Deserialize)]
pub struct Announcement {
    pub payload: Bytes,
    pub order: u64,
    /// The topics that it names and its publisher could not write. The first release did not note them.
    #[serde(default)]
    pub forbidden: Option<BTreeSet<String>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Bridge {
    /// For a bridge whose config names none.
    pub client_id: String,
    /// The outbound rules whose retained messages have been spooled, as prefix and filter.
    pub rules: Vec<(String, String)>,
}

/// Milliseconds since 1970. Nothing is deleted by it, since the wall clock may be wrong.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct WallTime(u64);

impl WallTime {
    pub fn of(time: SystemTime) -> WallTime {
        WallTime(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64)
    }

    pub fn time(self) -> SystemTime {
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(self.0)).unwrap_or(SystemTime::UNIX_EPOCH)
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The history's batches that the rollups have been made from.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Progress {
    pub first: i64,
    pub through: i64,
}

pub fn encode(record: &impl Serialize) -> Bytes {
    let mut bytes = Vec::with_capacity(256);
    ciborium::into_writer(record, &mut bytes).expect("writing to a Vec cannot fail");
    bytes.into_boxed_slice().into()
}

pub fn decode<T: DeserializeOwned>(data: &[u8]) -> Option<T> {
    ciborium::from_reader(data).ok()
}
