//! The devices that have been heard on each topic, and the hubs whose availability speaks for them.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::point::stable_hash;
use crate::cache::Cache;

/// What an entry of the index takes besides its text.
const INDEX_BYTES: usize = 64;
/// Starts the keys of announced availability topics, which no id can be taken for.
const ANNOUNCED: char = '\0';

/// One device on one topic.
pub struct Sender<'a> {
    /// The same for as long as the topic and the ids in its payload are.
    pub key: u64,
    pub device: &'a str,
    /// The id that the topic alone gives.
    pub root: &'a Arc<str>,
    /// The availability topics that were announced for it.
    pub hubs: &'a [String],
    pub client: Option<&'a str>,
    /// Its payload names it among the devices of its topic.
    pub has_id: bool,
}

#[derive(Clone)]
struct Known {
    device: Arc<str>,
    /// A hash of its root and its hubs.
    place: u64,
    client: Cell<u64>,
}

pub struct Senders {
    known: Cache<u64, Known>,
    /// The keys of senders, under their roots and their announced availability topics.
    index: BTreeSet<(Arc<str>, u64)>,
    index_bytes: usize,
    bytes: usize,
    /// By topic, a hash of the one id that its messages have had, or `None` once they have had two.
    ids: Cache<u64, Option<u64>>,
    /// Incremented when a topic turns out to be shared.
    pub revision: u64,
}

fn client_hash(client: Option<&str>) -> u64 {
    client.filter(|id| !id.is_empty()).map_or(0, stable_hash)
}

impl Senders {
    pub fn new(bytes: usize) -> Senders {
        let (known, ids) = (Cache::new(bytes / 2), Cache::new(bytes / 8));
        Senders { known, index: BTreeSet::new(), index_bytes: 0, bytes, ids, revision: 0 }
    }

    pub fn inherit(&mut self, earlier: Senders) {
        self.known.inherit(earlier.known);
        self.ids.inherit(earlier.ids);
        (self.index, self.index_bytes, self.revision) =
            (earlier.index, earlier.index_bytes, earlier.revision);
    }

    /// A copy that reads messages alike.
    pub fn for_snapshot(&self) -> Senders {
        Senders { ids: self.ids.clone(), revision: self.revision, ..Senders::new(self.bytes) }
    }

    /// Notes the id in a message, and returns whether its topic has had another. Both are hashes.
    pub fn is_shared(&mut self, topic: u64, id: u64) -> bool {
        match self.ids.get(&topic).copied() {
            None => self.ids.insert(topic, Some(id), 0),
            Some(Some(only)) if only == id => {}
            Some(Some(_)) => {
                self.ids.insert(topic, None, 0);
                self.revision += 1;
                return true;
            }
            Some(None) => return true,
        }
        false
    }

    /// Notes the sender of a past message, unless a later one is known.
    pub fn note_past(&mut self, sender: &Sender<'_>, place: u64) {
        if self.known.get(&sender.key).is_none() {
            self.note(sender, place);
        }
    }

    /// Returns the device that it counted for before, if that was another. `place` is a hash of its root and hubs.
    pub fn note(&mut self, sender: &Sender<'_>, place: u64) -> Option<Arc<str>> {
        let (known, client) = (self.known.get(&sender.key), client_hash(sender.client));
        let is_same = |device: &str| std::ptr::eq(device, sender.device) || device == sender.device;
        if let Some(known) = known.filter(|known| known.place == place && is_same(&known.device)) {
            known.client.set(client);
            return None;
        }
        let earlier = known.map(|known| known.device.clone()).filter(|earlier| **earlier != *sender.device);
        let device = if **sender.root == *sender.device { sender.root.clone() } else { sender.device.into() };
        self.known.insert(
            sender.key,
            Known { device, place, client: client.into() },
            sender.device.len() + 16,
        );
        let announced = sender.hubs.iter().map(|topic| format!("{ANNOUNCED}{topic}").into());
        for hub in announced.chain([sender.root.clone()]) {
            let bytes = INDEX_BYTES + hub.len();
            self.index_bytes += if self.index.insert((hub, sender.key)) { bytes } else { 0 };
        }
        if self.index_bytes > self.bytes * 3 / 8 {
            self.sweep();
        }
        earlier
    }

    /// Drops the entries of forgotten senders, and then others until a quarter is free. Those register anew.
    fn sweep(&mut self) {
        let (room, mut bytes) = (self.bytes * 9 / 32, 0);
        self.index.retain(|(hub, key)| {
            let fits = self.known.get(key).is_some() && bytes + INDEX_BYTES + hub.len() <= room;
            if fits {
                bytes += INDEX_BYTES + hub.len();
            } else {
                self.known.remove(key);
            }
            fits
        });
        self.index_bytes = bytes;
    }

    /// As [`Self::spoken_for`], for a message that another gateway has sent: those of its devices that are `listed`, or all.
    pub fn spoken_for_by_gateway(
        &self,
        sender: &Sender<'_>,
        gateway: &str,
        listed: Option<&[String]>,
        needs_same_client: bool,
    ) -> BTreeMap<Arc<str>, bool> {
        let (hub, client) = (Arc::<str>::from(format!("{ANNOUNCED}{gateway}")), client_hash(sender.client));
        let listed: Option<BTreeSet<&str>> = listed.map(|all| all.iter().map(String::as_str).collect());
        let mut devices = BTreeMap::new();
        if listed.as_ref().is_none_or(|listed| !listed.is_empty()) {
            let own = self.index.range((hub.clone(), 0)..=(hub, u64::MAX));
            let own = own.filter_map(|(_, key)| self.known.get(key)).filter(|known| {
                (!needs_same_client || known.client.get() == client)
                    && listed.as_ref().is_none_or(|listed| listed.contains(&*known.device))
            });
            devices.extend(own.map(|known| (known.device.clone(), false)));
        }
        devices.insert(sender.device.into(), true);
        devices
    }

    /// The devices that an availability message speaks for, each with whether it is about that very device.
    ///
    /// Those below its own id count only if the same client published them, as far as that is known. `covers` is what a
    /// convention says, and holds for any. So does a hub's return, perhaps as another client, which undoes only its own will.
    pub fn spoken_for(
        &self,
        topic: &str,
        sender: &Sender<'_>,
        covers: Option<&str>,
        is_online: bool,
    ) -> BTreeMap<Arc<str>, bool> {
        let under = |start: String, is_prefix: bool| {
            let all = self.index.range((Arc::from(start.as_str()), 0)..);
            let own = all.take_while(
                move |(hub, _)| if is_prefix { hub.starts_with(&start) } else { **hub == *start },
            );
            own.filter_map(|(_, key)| self.known.get(key))
        };
        let mut devices = BTreeMap::new();
        let (client, root) = (client_hash(sender.client), covers.unwrap_or(sender.root));
        let is_same_client = |known: &&Known| {
            covers.is_some() || is_online || client == 0 || [0, client].contains(&known.client.get())
        };
        // A message that names one of a topic's devices says nothing of the others.
        let is_for_all = !sender.has_id;
        let below = under(root.into(), false).chain(under(format!("{root}/"), true));
        for known in below
            .filter(|_| is_for_all)
            .filter(is_same_client)
            .chain(under(format!("{ANNOUNCED}{topic}"), false))
        {
            devices.insert(known.device.clone(), false);
        }
        devices.insert(sender.device.into(), true);
        devices
    }
}
