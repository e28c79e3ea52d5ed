//! Wills, from the CONNECT until they are published or withdrawn. They are stored, since a device may die while the
//! gateway is down.

use std::time::{Duration, Instant};

use bytes::Bytes;
use bytestring::ByteString;
use foldhash::HashMap;
use rmqtt_codec::types::Publish;
use rmqtt_codec::v5::{LastWill, PublishProperties};
use serde::{Deserialize, Serialize};

use super::connection::silence_limit;
use super::ids::ClientId;
use super::message::Message;
use crate::store::{Key, Store, Table, records};

/// How long a client without a keep-alive has to come back after a restart.
const RETURN_TIME: Duration = Duration::from_secs(90);
/// The least that any has, since clients wait between their tries.
const LEAST_RETURN_TIME: Duration = Duration::from_secs(5);

/// A stored format: a field may be added, with a default, and no more.
#[derive(Deserialize, Serialize)]
pub struct WillRecord {
    message: records::Message,
    user: Option<String>,
    delay_seconds: u32,
    keep_alive_seconds: u16,
}

pub struct Will {
    pub message: Message,
    pub user: Option<String>,
    delay: Duration,
    /// `None` while its client is connected.
    due: Option<Instant>,
    /// It is from before the start.
    is_restored: bool,
}

pub fn message(will: LastWill) -> Message {
    let properties = Some(PublishProperties {
        correlation_data: will.correlation_data,
        message_expiry_interval: will.message_expiry_interval,
        content_type: will.content_type,
        user_properties: will.user_properties,
        is_utf8_payload: will.is_utf8_payload.unwrap_or_default(),
        response_topic: will.response_topic,
        ..PublishProperties::default()
    });
    // A copy, so that the password in the same packet is freed.
    let payload = Bytes::copy_from_slice(&will.message);
    let (retain, qos, topic) = (will.retain, will.qos, will.topic);
    Message::from_client(Publish { dup: false, retain, qos, topic, packet_id: None, payload, properties })
}

pub struct Wills {
    store: Store,
    by_client: HashMap<ClientId, Box<Will>>,
    /// Whose the restored ones are, by topic and payload. A device may come back under a new client id.
    restored: HashMap<(ByteString, Bytes), Vec<ClientId>>,
    bytes: usize,
}

impl Wills {
    pub fn new(store: Store) -> Wills {
        Wills { store, by_client: HashMap::default(), restored: HashMap::default(), bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Its client gets as long to come back as it may be silent.
    pub fn restore(&mut self, client: ClientId, record: WillRecord, now: Instant) {
        let (message, delay) =
            (Message::from_record(record.message, now), Duration::from_secs(record.delay_seconds.into()));
        let wait =
            silence_limit(record.keep_alive_seconds).unwrap_or(RETURN_TIME).max(LEAST_RETURN_TIME).max(delay);
        self.restored.entry(identity(&message)).or_default().push(client.clone());
        self.add(
            client,
            Will { message, user: record.user, delay, due: now.checked_add(wait), is_restored: true },
        );
    }

    fn add(&mut self, client: ClientId, will: Will) {
        self.bytes += will.message.weight();
        self.by_client.insert(client, will.into());
    }

    /// Of a client that has connected, and has no other. Returns whether it goes to the store.
    pub fn insert(
        &mut self,
        client: &ClientId,
        message: Message,
        user: Option<&str>,
        seconds: (u32, u16),
    ) -> bool {
        let ((delay_seconds, keep_alive_seconds), user) = (seconds, user.map(String::from));
        let mut earlier = self.restored.get(&identity(&message)).into_iter().flatten();
        if let Some(earlier) = earlier.find(|earlier| self.by_client[*earlier].user == user).cloned() {
            self.take(&earlier);
        }
        if self.store.is_durable() {
            let record = WillRecord {
                message: message.record(),
                user: user.clone(),
                delay_seconds,
                keep_alive_seconds,
            };
            self.store.insert(Key::only(Table::Wills, client), &record);
        }
        let delay = Duration::from_secs(delay_seconds.into());
        self.add(client.clone(), Will { message, user, delay, due: None, is_restored: false });
        self.store.is_durable()
    }

    pub fn has(&self, client: &str) -> bool {
        self.by_client.contains_key(client)
    }

    pub fn is_restored(&self, client: &str) -> bool {
        self.by_client.get(client).is_some_and(|will| will.is_restored)
    }

    /// Its client's connection has ended. Returns whether it is due at once.
    pub fn start_delay(&mut self, client: &str, now: Instant) -> bool {
        let Some(will) = self.by_client.get_mut(client) else { return false };
        will.due = now.checked_add(will.delay);
        will.delay.is_zero()
    }

    pub fn due(&self, now: Instant) -> Vec<ClientId> {
        let due = self.by_client.iter().filter(|(_, will)| will.due.is_some_and(|due| due <= now));
        due.map(|(client, _)| client.clone()).collect()
    }

    pub fn take(&mut self, client: &ClientId) -> Option<Box<Will>> {
        let will = self.by_client.remove(client)?;
        self.bytes -= will.message.weight();
        self.store.delete(Key::only(Table::Wills, client));
        if let Some(alike) = self.restored.get_mut(&identity(&will.message)).filter(|_| will.is_restored) {
            alike.retain(|other| other != client);
            if alike.is_empty() {
                self.restored.remove(&identity(&will.message));
            }
        }
        Some(will)
    }
}

fn identity(message: &Message) -> (ByteString, Bytes) {
    (message.topic.clone(), message.payload.clone())
}
