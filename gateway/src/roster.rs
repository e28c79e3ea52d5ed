//! The last message of each kind that devices have sent, for the console and for new rules.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use crate::history::Entry;

/// The client id of the gateway's own messages, which are from no device.
pub const OWN_CLIENT: &str = "$tildemq";
const MOST_BYTES: usize = 16 << 20;
const KEEPING_BYTES: usize = 192;
/// So much is kept of a payload that could not be read.
const SAMPLE_BYTES: usize = 512;

/// A clone shares its bytes.
#[derive(Clone, Default)]
pub struct Heard {
    bytes: Arc<Vec<u8>>,
    arrival: i64,
    /// By the steady clock. `None` if it is from before the start.
    pub received: Option<Duration>,
    topic_digest: u64,
    /// Why it could not be decoded.
    pub fault: Option<Arc<str>>,
    has_repeated: bool,
}

impl Heard {
    pub fn entry(&self) -> Option<Entry<'_>> {
        Entry::read(&self.bytes)
    }

    fn weight(&self) -> usize {
        KEEPING_BYTES + self.bytes.capacity() + self.fault.as_ref().map_or(0, |fault| fault.len())
    }
}

#[derive(Default)]
struct Topic {
    kinds: usize,
    /// When its retained message was last cleared, by the steady clock.
    cleared: Option<Duration>,
}

#[derive(Default)]
pub struct Roster {
    by_kind: HashMap<u64, Heard>,
    by_topic_digest: HashMap<u64, Topic>,
    bytes: usize,
    /// How many have made room for others.
    pub forgotten: u64,
}

impl Roster {
    pub fn has_topic(&self, topic: &str) -> bool {
        self.by_topic_digest.contains_key(&self.by_topic_digest.hasher().hash_one(topic))
    }

    pub fn note_clearing(&mut self, topic: &str, now: Duration) {
        let digest = self.by_topic_digest.hasher().hash_one(topic);
        self.by_topic_digest.entry(digest).and_modify(|topic| topic.cleared = Some(now));
    }

    pub fn note(&mut self, entry: &Entry<'_>, fault: Option<&str>, received: Option<Duration>) {
        if entry.client == OWN_CLIENT || entry.original_topic.is_some() {
            return;
        }
        let kept = if fault.is_some() { SAMPLE_BYTES.min(entry.payload.len()) } else { entry.payload.len() };
        let entry = Entry { payload: &entry.payload[..kept], ..*entry };
        let heard = self.by_kind.entry(entry.kind).and_modify(|known| {
            self.bytes -= known.weight();
            known.has_repeated = true;
        });
        let heard = heard.or_insert_with(|| {
            let topic_digest = self.by_topic_digest.hasher().hash_one(entry.topic);
            self.by_topic_digest.entry(topic_digest).or_default().kinds += 1;
            Heard { topic_digest, ..Heard::default() }
        });
        // Most messages fit in the place of the last.
        let bytes = Arc::make_mut(&mut heard.bytes);
        bytes.clear();
        bytes.shrink_to(2 * entry.size());
        bytes.reserve_exact(entry.size());
        entry.append_to(bytes);
        (heard.arrival, heard.received, heard.fault) = (entry.arrival, received, fault.map(Arc::from));
        self.bytes += heard.weight();
        if self.bytes > MOST_BYTES {
            self.make_room();
        }
    }

    /// Takes on a message from before the start, unless a later one is known or there is little room.
    pub fn recall(&mut self, entry: &Entry<'_>, fault: Option<&str>) {
        if self.bytes < MOST_BYTES / 2
            && self
                .by_kind
                .get(&entry.kind)
                .is_none_or(|known| known.received.is_none() && known.arrival < entry.arrival)
        {
            self.note(entry, fault, None);
        }
    }

    /// What was heard only once goes first, so that a device with a new topic in each message displaces no other.
    fn make_room(&mut self) {
        let mut all: Vec<_> =
            self.by_kind.iter().map(|(kind, heard)| (heard.has_repeated, heard.arrival, *kind)).collect();
        all.sort_unstable();
        for (.., kind) in all {
            if self.bytes <= MOST_BYTES / 4 * 3 {
                break;
            }
            let Some(heard) = self.by_kind.remove(&kind) else { continue };
            self.bytes -= heard.weight();
            self.by_topic_digest.entry(heard.topic_digest).and_modify(|topic| topic.kinds -= 1);
            self.forgotten += 1;
        }
        self.by_topic_digest.retain(|_, topic| topic.kinds > 0);
    }

    pub fn all(&self) -> Vec<Heard> {
        self.by_kind.values().cloned().collect()
    }

    /// Those that could be decoded, and that no empty retained message has withdrawn.
    pub fn current(&self) -> impl Iterator<Item = &Heard> {
        self.by_kind.values().filter(|heard| {
            let cleared = self.by_topic_digest.get(&heard.topic_digest).and_then(|topic| topic.cleared);
            heard.fault.is_none() && (cleared.is_none() || cleared < heard.received)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_new_topics_stays_within_the_bound_and_displaces_no_regular_device() {
        let entry = |kind: u64| Entry {
            kind,
            arrival: kind as i64,
            qos: 0,
            retain: false,
            topic: "a",
            client: "",
            original_topic: None,
            has_source_apart: false,
            themes: "",
            payload: &[0; 1000],
        };
        let mut roster = Roster::default();
        [0].into_iter().chain(0..50_000).for_each(|kind| roster.note(&entry(kind), None, None));
        assert_eq!(roster.bytes, roster.all().iter().map(Heard::weight).sum::<usize>());
        assert!(roster.bytes <= MOST_BYTES && roster.forgotten > 30_000);
        assert!([0, 49_999].iter().all(|kind| roster.by_kind.contains_key(kind)));
    }
}
