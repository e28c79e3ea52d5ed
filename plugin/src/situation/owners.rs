//! Which topics belong to which device, so that a publisher cannot change the state of a device that is not its own.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use tildemq_relatedness::words;

use crate::cache::Cache;
use crate::discovery::MayWrite;
use crate::message::name_apart;

/// What a set with one member takes.
const SET_BYTES: usize = 200;

pub struct Owners {
    /// The devices whose messages have been retained on each topic.
    of_topics: Cache<u64, BTreeSet<Arc<str>>>,
    /// The first topic of each device, where publishers' rights are known. After a restart the first is unknown, so
    /// each further topic that was accepted before has an entry under the device and that topic together.
    owners: Cache<u64, Arc<str>>,
    /// The [names](name_apart) given to messages that did not count for their device. They keep that name, or their
    /// alarms would never clear.
    apart: Cache<u64, ()>,
    hasher: RandomState,
}

impl Owners {
    pub fn new(bytes: usize) -> Owners {
        Owners {
            of_topics: Cache::new(bytes / 3),
            owners: Cache::new(bytes / 3),
            apart: Cache::new(bytes / 3),
            hasher: RandomState::default(),
        }
    }

    pub fn inherit(&mut self, earlier: Owners) {
        self.of_topics.inherit(earlier.of_topics);
        self.owners.inherit(earlier.owners);
        self.apart.inherit(earlier.apart);
        self.hasher = earlier.hasher;
    }

    /// Whether a message does not count for its device. `temperature/boiler` and `boiler` both read as `boiler`, so a
    /// publisher who may write only one of them is kept apart.
    pub fn keeps_apart(&mut self, topic: &str, device: &str, may_write: MayWrite<'_>) -> bool {
        let is_known_apart = || {
            !self.apart.is_empty()
                && self.apart.get(&self.hasher.hash_one(&*name_apart(topic, device))).is_some()
        };
        match self.owners.get(&self.hasher.hash_one(device)) {
            Some(owner) if **owner == *topic || may_write(owner) => {}
            _ if is_known_apart() => return true,
            Some(_) if self.owners.get(&self.hasher.hash_one((device, topic))).is_some() => {}
            Some(_) if topic != device && !may_write(device) => {
                self.note_apart(&name_apart(topic, device));
                return true;
            }
            _ => self.note_owner(topic, device),
        }
        false
    }

    /// Restores what was decided about a stored message. `device` is the one that it counts for.
    pub fn restore(&mut self, topic: &str, device: &str, is_apart: bool) {
        match self.owners.get(&self.hasher.hash_one(device)) {
            _ if is_apart => self.note_apart(device),
            None => self.note_owner(topic, device),
            Some(owner) if **owner == *topic => {}
            Some(_) => self.owners.insert(self.hasher.hash_one((device, topic)), "".into(), 0),
        }
    }

    /// Gives a device that has no owner yet this one, without asking for its publisher's rights.
    pub fn vouch(&mut self, topic: &str, device: &str) {
        if self.owners.get(&self.hasher.hash_one(device)).is_none() {
            self.note_owner(topic, device);
        }
    }

    /// Whether the gateway below `root` may call its site so. `site` is the key of the name.
    ///
    /// A name is that of the first level that spells it, or else of the first prefix that has used it.
    pub fn claim_site(&mut self, site: &str, root: &str, may_write: Option<MayWrite<'_>>) -> bool {
        let key = self.hasher.hash_one(("site", site));
        let is_named = || !root.contains('/') && words::key(root) == site;
        match (self.owners.get(&key), may_write) {
            (Some(owner), _) if **owner == *root => {}
            (Some(_), None) => {}
            (Some(owner), Some(may_write)) if !is_named() => {
                return may_write(&if owner.is_empty() { "#".into() } else { format!("{owner}/#") });
            }
            _ => self.owners.insert(key, root.into(), root.len()),
        }
        true
    }

    fn note_apart(&mut self, name: &str) {
        self.apart.insert(self.hasher.hash_one(name), (), 0);
    }

    fn note_owner(&mut self, topic: &str, device: &str) {
        self.owners.insert(self.hasher.hash_one(device), topic.into(), topic.len());
    }

    pub fn note_retained(&mut self, topic: &str, device: &str) {
        let key = self.hasher.hash_one(topic);
        if topic != device && self.of_topics.get(&key).is_none_or(|devices| !devices.contains(device)) {
            let (mut devices, bytes) = self.of_topics.remove(&key).unwrap_or_default();
            devices.insert(device.into());
            self.of_topics.insert(key, devices, bytes.max(SET_BYTES) + device.len() + 32);
        }
    }

    /// Those that a topic's retained message may be of, itself included.
    pub fn of_retained(&self, topic: &str) -> BTreeSet<Arc<str>> {
        let mut devices = self.of_topics.get(&self.hasher.hash_one(topic)).cloned().unwrap_or_default();
        devices.insert(topic.into());
        devices
    }
}
