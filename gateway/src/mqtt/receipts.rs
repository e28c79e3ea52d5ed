//! The packet ids of the QoS 2 messages that a client has sent and not yet released.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use foldhash::HashMap;
use ring::digest;
use serde::{Deserialize, Serialize};

use super::codec::Incoming;
use super::ids::ClientId;
use super::message::Message;
use crate::store::{Key, Store, Table};

/// A stored format: a field may be added, with a default, and no more.
#[derive(Default, Deserialize, Serialize)]
pub struct Receipt {
    /// The first release kept an id past its PUBREL, and told a repeat by the message's digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    digest: Option<u64>,
}

pub struct Receipts {
    client: ClientId,
    store: Option<Store>,
    /// A bit for each id, by blocks of 64, so that it is small both with few ids and with all.
    open: BTreeMap<u16, u64>,
    count: usize,
    of_first_release: HashMap<u16, u64>,
}

impl Receipts {
    pub fn new(client: ClientId, store: Option<Store>) -> Receipts {
        Receipts { client, store, open: BTreeMap::new(), count: 0, of_first_release: HashMap::default() }
    }

    pub fn restore(&mut self, id: u16, receipt: Receipt) {
        match receipt.digest {
            Some(digest) => _ = self.of_first_release.insert(id, digest),
            None => self.set(id),
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    fn has(&self, id: u16) -> bool {
        self.open.get(&(id / 64)).is_some_and(|word| word >> (id % 64) & 1 == 1)
    }

    fn set(&mut self, id: u16) {
        self.count += usize::from(!self.has(id));
        *self.open.entry(id / 64).or_default() |= 1 << (id % 64);
    }

    /// [MQTT-4.3.3-10]
    pub fn is_repeat(&self, id: NonZeroU16, packet: &Incoming) -> bool {
        self.has(id.get())
            || packet.dup
                && self.of_first_release.get(&id.get()).is_some_and(|own| *own == digest(&packet.message))
    }

    /// Returns whether that goes to the store.
    pub fn insert(&mut self, id: NonZeroU16) -> bool {
        self.set(id.get());
        self.of_first_release.remove(&id.get());
        self.store.as_ref().inspect(|store| store.update(self.key(id.get()), &Receipt::default())).is_some()
    }

    /// Returns whether it was there.
    pub fn remove(&mut self, id: u16) -> bool {
        let is_open = self.has(id);
        if is_open && let Some(word) = self.open.get_mut(&(id / 64)) {
            *word &= !(1 << (id % 64));
            if *word == 0 {
                self.open.remove(&(id / 64));
            }
            self.count -= 1;
        }
        let was_there = self.of_first_release.remove(&id).is_some() || is_open;
        if let Some(store) = self.store.as_ref().filter(|_| was_there) {
            store.delete(self.key(id));
        }
        was_there
    }

    pub fn clear(&mut self) {
        let open = self.open.keys().flat_map(|block| block * 64..=block * 64 + 63).filter(|id| self.has(*id));
        for id in open.chain(self.of_first_release.keys().copied()).collect::<Vec<_>>() {
            self.remove(id);
        }
    }

    fn key(&self, id: u16) -> Key {
        Key::new(Table::Receipts, &self.client, id.into())
    }
}

fn digest(message: &Message) -> u64 {
    let sum =
        digest::digest(&digest::SHA256, &[message.topic.as_bytes(), &b"\0"[..], &message.payload].concat());
    sum.as_ref()[..8].iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}
