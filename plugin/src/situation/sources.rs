//! Which topics belong to which source, so that a publisher cannot change the state of a device that is not its own.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;

use crate::cache::Cache;
use crate::discovery::MayWrite;
use crate::message::name_apart;

pub struct Sources {
    /// The source of each retained topic that is not its own.
    of_topics: Cache<u64, Arc<str>>,
    /// The first topic of each source, where publishers' rights are known. After a restart the first is unknown, so
    /// each further topic that was accepted before has an entry under the source and that topic together.
    owners: Cache<u64, Arc<str>>,
    /// The [names](name_apart) given to messages that did not count for their source. They keep that name, or their
    /// alarms would never clear.
    apart: Cache<u64, ()>,
    hasher: RandomState,
}

impl Sources {
    pub fn new(bytes: usize) -> Sources {
        Sources {
            of_topics: Cache::new(bytes / 3),
            owners: Cache::new(bytes / 3),
            apart: Cache::new(bytes / 3),
            hasher: RandomState::default(),
        }
    }

    pub fn inherit(&mut self, earlier: Sources) {
        self.of_topics.inherit(earlier.of_topics);
        self.owners.inherit(earlier.owners);
        self.apart.inherit(earlier.apart);
        self.hasher = earlier.hasher;
    }

    /// Whether a message does not count for its source. `temperature/boiler` and `boiler` both read as `boiler`, so a
    /// publisher who may write only one of them is kept apart.
    pub fn keeps_apart(&mut self, topic: &str, source: &str, may_write: MayWrite<'_>) -> bool {
        let is_known_apart = || {
            !self.apart.is_empty()
                && self.apart.get(&self.hasher.hash_one(&*name_apart(topic, source))).is_some()
        };
        match self.owners.get(&self.hasher.hash_one(source)) {
            Some(owner) if **owner == *topic || may_write(owner) => {}
            _ if is_known_apart() => return true,
            Some(_) if self.owners.get(&self.hasher.hash_one((source, topic))).is_some() => {}
            Some(_) if topic != source && !may_write(source) => {
                self.note_apart(&name_apart(topic, source));
                return true;
            }
            _ => self.note_owner(topic, source),
        }
        false
    }

    /// Restores what was decided about a stored message. `source` is the one that it counts for.
    pub fn restore(&mut self, topic: &str, source: &str, is_apart: bool) {
        match self.owners.get(&self.hasher.hash_one(source)) {
            _ if is_apart => self.note_apart(source),
            None => self.note_owner(topic, source),
            Some(owner) if **owner == *topic => {}
            Some(_) => self.owners.insert(self.hasher.hash_one((source, topic)), "".into(), 0),
        }
    }

    fn note_apart(&mut self, name: &str) {
        self.apart.insert(self.hasher.hash_one(name), (), 0);
    }

    fn note_owner(&mut self, topic: &str, source: &str) {
        self.owners.insert(self.hasher.hash_one(source), topic.into(), topic.len());
    }

    pub fn note_retained(&mut self, topic: &str, source: &str) {
        if *self.of_retained(topic) != *source {
            self.of_topics.insert(self.hasher.hash_one(topic), source.into(), source.len());
        }
    }

    pub fn of_retained<'a>(&'a self, topic: &'a str) -> &'a str {
        self.of_topics.get(&self.hasher.hash_one(topic)).map_or(topic, |source| source)
    }
}
