//! The last-message cache: the latest message of each kind that devices have sent, for the console and for new rules.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use crate::history::Entry;
use crate::input::OWN_CLIENT;
use crate::mqtt::Outcome;
use crate::router::{Observer, Routed};

const OVERHEAD_BYTES: usize = 192;
/// How much is kept of a payload that could not be decoded.
const SAMPLE_BYTES: usize = 512;

/// A clone shares its bytes.
#[derive(Clone, Default)]
pub struct LastMessage {
    bytes: Arc<Vec<u8>>,
    arrival: i64,
    /// By the steady clock. `None` if it is from before the start.
    pub received: Option<Duration>,
    topic_digest: u64,
    /// Why it could not be decoded.
    pub fault: Option<Arc<str>>,
    has_repeated: bool,
}

impl LastMessage {
    pub fn entry(&self) -> Option<Entry<'_>> {
        Entry::read(&self.bytes)
    }

    fn memory_bytes(&self) -> usize {
        OVERHEAD_BYTES + self.bytes.capacity() + self.fault.as_ref().map_or(0, |fault| fault.len())
    }
}

#[derive(Default)]
struct Topic {
    kinds: usize,
    /// When its retained message was last cleared, by the steady clock.
    cleared: Option<Duration>,
}

#[derive(Default)]
pub struct LastMessages {
    by_kind: HashMap<u64, LastMessage>,
    by_topic_digest: HashMap<u64, Topic>,
    bytes: usize,
    pub most_bytes: usize,
    /// How many have been evicted.
    pub forgotten: u64,
}

impl LastMessages {
    pub fn has_topic(&self, topic: &str) -> bool {
        self.by_topic_digest.contains_key(&self.by_topic_digest.hasher().hash_one(topic))
    }

    fn note_clearing(&mut self, topic: &str, now: Duration) {
        let digest = self.by_topic_digest.hasher().hash_one(topic);
        self.by_topic_digest.entry(digest).and_modify(|topic| topic.cleared = Some(now));
    }

    fn note(&mut self, entry: &Entry<'_>, fault: Option<&str>, received: Option<Duration>) {
        if entry.client == OWN_CLIENT || entry.original_topic.is_some() {
            return;
        }
        let kept = if fault.is_some() { SAMPLE_BYTES.min(entry.payload.len()) } else { entry.payload.len() };
        let entry = Entry { payload: &entry.payload[..kept], ..*entry };
        let message = self.by_kind.entry(entry.kind).and_modify(|known| {
            self.bytes -= known.memory_bytes();
            known.has_repeated = true;
        });
        let message = message.or_insert_with(|| {
            let topic_digest = self.by_topic_digest.hasher().hash_one(entry.topic);
            self.by_topic_digest.entry(topic_digest).or_default().kinds += 1;
            LastMessage { topic_digest, ..LastMessage::default() }
        });
        // Most messages fit in the previous one's buffer.
        let bytes = Arc::make_mut(&mut message.bytes);
        bytes.clear();
        bytes.shrink_to(2 * entry.size());
        bytes.reserve_exact(entry.size());
        entry.append_to(bytes);
        (message.arrival, message.received, message.fault) = (entry.arrival, received, fault.map(Arc::from));
        self.bytes += message.memory_bytes();
        if self.bytes > self.most_bytes {
            self.evict();
        }
    }

    /// Adds a message from before the start, unless a later one is known or the cache is half full.
    pub fn recall(&mut self, entry: &Entry<'_>, fault: Option<&str>) {
        if self.bytes < self.most_bytes / 2
            && self
                .by_kind
                .get(&entry.kind)
                .is_none_or(|known| known.received.is_none() && known.arrival < entry.arrival)
        {
            self.note(entry, fault, None);
        }
    }

    /// Kinds that were seen only once go first, so that a device with a new topic in each message displaces no other.
    fn evict(&mut self) {
        let mut all: Vec<_> = self
            .by_kind
            .iter()
            .map(|(kind, message)| (message.has_repeated, message.arrival, *kind))
            .collect();
        all.sort_unstable();
        for (.., kind) in all {
            if self.bytes <= self.most_bytes / 4 * 3 {
                break;
            }
            let Some(message) = self.by_kind.remove(&kind) else { continue };
            self.bytes -= message.memory_bytes();
            self.by_topic_digest.entry(message.topic_digest).and_modify(|topic| topic.kinds -= 1);
            self.forgotten += 1;
        }
        self.by_topic_digest.retain(|_, topic| topic.kinds > 0);
    }

    pub fn all(&self) -> Vec<LastMessage> {
        self.by_kind.values().cloned().collect()
    }

    /// Those that could be decoded, and that no empty retained message has withdrawn.
    pub fn current(&self) -> impl Iterator<Item = &LastMessage> {
        self.by_kind.values().filter(|message| {
            let cleared = self.by_topic_digest.get(&message.topic_digest).and_then(|topic| topic.cleared);
            message.fault.is_none() && (cleared.is_none() || cleared < message.received)
        })
    }
}

impl Observer for LastMessages {
    fn on_message(&mut self, routed: &Routed<'_>, _: &mut Outcome) {
        if !routed.is_from_device_topic() {
            return;
        }
        if routed.is_clearing() {
            self.note_clearing(routed.input.topic, routed.now);
        } else if routed.event.has_readings() || routed.fault.is_some() {
            self.note(&Entry::of(routed, &routed.input.themes.join(",")), routed.fault, Some(routed.now));
        }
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
        let mut last_messages = LastMessages { most_bytes: 16 << 20, ..LastMessages::default() };
        [0].into_iter().chain(0..50_000).for_each(|kind| last_messages.note(&entry(kind), None, None));
        assert_eq!(
            last_messages.bytes,
            last_messages.all().iter().map(LastMessage::memory_bytes).sum::<usize>()
        );
        assert!(last_messages.bytes <= last_messages.most_bytes && last_messages.forgotten > 30_000);
        assert!([0, 49_999].iter().all(|kind| last_messages.by_kind.contains_key(kind)));
    }
}
