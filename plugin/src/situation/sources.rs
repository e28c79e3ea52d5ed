//! Which topics speak for which source.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;

use crate::cache::Cache;
use crate::discovery::MayWrite;

const BYTES: usize = 2 << 20;

pub struct Sources {
    /// The source of each retained topic that is not its own.
    of_topics: Cache<u64, Arc<str>>,
    /// The topic that each source was first heard on, where publishers' rights are known.
    owners: Cache<u64, Arc<str>>,
    hasher: RandomState,
}

impl Sources {
    pub fn new() -> Sources {
        Sources { of_topics: Cache::new(BYTES), owners: Cache::new(BYTES), hasher: RandomState::default() }
    }

    /// The source that a message counts for. `temperature/boiler` and `boiler` both read as `boiler`, so a publisher
    /// who may write only one of them is kept apart, under its topic.
    pub fn vouch<'a>(&mut self, topic: &'a str, source: &'a str, may_write: MayWrite<'_>) -> &'a str {
        match self.owners.get(&self.hasher.hash_one(source)) {
            Some(owner) if **owner == *topic || may_write(owner) => {}
            Some(_) if topic != source && !may_write(source) => return topic,
            _ => self.note_owner(topic, source),
        }
        source
    }

    pub fn note_owner(&mut self, topic: &str, source: &str) {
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
