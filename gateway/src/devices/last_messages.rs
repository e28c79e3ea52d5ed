//! The latest message of each kind that devices have sent.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use tildemq_plugin::Event;
use tildemq_plugin::introspection::Times;

use crate::history::{Entry, time_at};
use crate::input::OWN_CLIENT;

const OVERHEAD_BYTES: usize = 256;
const PART_BYTES: usize = 96;
/// How much is kept of a payload that could not be decoded.
const SAMPLE_BYTES: usize = 512;
/// A message is overdue after so many of its intervals.
const GRACE_INTERVALS: f32 = 3.0;
/// The interval shrinks by an hour a day, so that one outage is not taken for the device's habit.
const INTERVAL_DECAY: f32 = 1.0 / 24.0;

/// A clone shares its bytes.
#[derive(Clone, Default)]
pub struct LastMessage {
    pub(super) bytes: Arc<Vec<u8>>,
    pub arrival: i64,
    /// That of the last message of its kind, which may have been a backlog's.
    pub(super) heard: i64,
    /// By the steady clock. `None` if it is from before the start.
    pub received: Option<Duration>,
    /// The longest time between two messages of its kind lately, in seconds. It is not stored.
    interval: f32,
    topic_digest: u64,
    /// Why it could not be decoded.
    pub fault: Option<Arc<str>>,
    pub has_repeated: bool,
    /// Where it has one part, and that states its time.
    times: Option<Times>,
    /// Where it has several, their kinds, and of how many of those it is still the latest.
    pub(super) parts: Arc<[u64]>,
    latest_parts: usize,
}

impl LastMessage {
    pub fn entry(&self) -> Option<Entry<'_>> {
        Entry::read(&self.bytes)
    }

    /// By the steady clock, unless it is from before the start.
    pub fn age(&self, (uptime, wall): (Duration, SystemTime)) -> Duration {
        match self.received {
            Some(received) => uptime.saturating_sub(received),
            None => wall.duration_since(time_at(self.arrival)).unwrap_or_default(),
        }
    }

    /// The age at which another should have come, within these bounds.
    pub fn lifetime(&self, [least, most]: [Duration; 2]) -> Duration {
        Duration::from_secs_f32(GRACE_INTERVALS * self.interval).clamp(least, most)
    }

    fn memory_bytes(&self) -> usize {
        OVERHEAD_BYTES
            + self.bytes.capacity()
            + self.parts.len() * PART_BYTES
            + self.fault.as_ref().map_or(0, |fault| fault.len())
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
    /// For each kind of part of a message with several: the kind of the latest message that has one, and its times.
    by_part: HashMap<u64, (u64, Option<Times>)>,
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

    pub(super) fn note_clearing(&mut self, topic: &str, now: Duration) {
        let digest = self.by_topic_digest.hasher().hash_one(topic);
        self.by_topic_digest.entry(digest).and_modify(|topic| topic.cleared = Some(now));
    }

    /// Keeps a live message, unless all of it is from a backlog. Returns whether it was kept.
    pub(super) fn hear(
        &mut self,
        entry: &Entry<'_>,
        event: &Event<'_>,
        fault: Option<&str>,
        now: Duration,
    ) -> bool {
        let is_backlog = |times: Option<Times>, earlier: Option<Times>| {
            times.zip(earlier).is_some_and(|(times, earlier)| times.is_backlog_after(earlier))
        };
        self.by_kind.entry(entry.kind).and_modify(|known| known.heard = entry.arrival);
        if event.parts().len() == 1 {
            let times = event.parts().find_map(|part| part.times());
            if times.is_some()
                && is_backlog(times, self.by_kind.get(&entry.kind).and_then(|known| known.times))
            {
                return false;
            }
            self.note(entry, (&[], times), fault, Some(now));
            return true;
        }
        // The newest of each kind is the last.
        let mut parts: BTreeMap<_, _> = event.parts().map(|part| (part.kind(), part.times())).collect();
        parts.retain(|kind, times| !is_backlog(*times, self.by_part.get(kind).and_then(|(_, times)| *times)));
        if !parts.is_empty() {
            self.note(entry, (&Vec::from_iter(parts.clone()), None), fault, Some(now));
        }
        !parts.is_empty()
    }

    pub(super) fn restore(&mut self, entry: &Entry<'_>, parts: &[u64], fault: Option<&str>, heard: i64) {
        self.note(entry, (&Vec::from_iter(parts.iter().map(|kind| (*kind, None))), None), fault, None);
        self.by_kind
            .entry(entry.kind)
            .and_modify(|known| (known.has_repeated, known.heard) = (true, heard.max(entry.arrival)));
    }

    fn note(
        &mut self,
        entry: &Entry<'_>,
        (parts, times): (&[(u64, Option<Times>)], Option<Times>),
        fault: Option<&str>,
        received: Option<Duration>,
    ) {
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
        if let Some((earlier, now)) = message.received.zip(received) {
            let gap = now.saturating_sub(earlier).as_secs_f32();
            message.interval = gap.max(message.interval - gap * INTERVAL_DECAY);
        }
        (message.arrival, message.received, message.fault) = (entry.arrival, received, fault.map(Arc::from));
        (message.times, message.heard) = (times, entry.arrival);
        if parts.len() > message.parts.len() {
            message.parts = parts.iter().map(|(kind, _)| *kind).collect();
        }
        self.bytes += message.memory_bytes();
        parts.iter().for_each(|(part, times)| self.note_part(*part, entry.kind, *times));
        if self.bytes > self.most_bytes {
            self.evict();
        }
    }

    /// A scan has other devices each time, so a message is kept only while it is the latest of one of them.
    fn note_part(&mut self, part: u64, kind: u64, times: Option<Times>) {
        let earlier = self.by_part.insert(part, (kind, times)).map(|(earlier, _)| earlier);
        if earlier == Some(kind) {
            return;
        }
        self.by_kind.entry(kind).and_modify(|message| {
            message.latest_parts += 1;
            message.has_repeated |= earlier.is_some();
        });
        if let Some((earlier, message)) =
            earlier.and_then(|earlier| Some((earlier, self.by_kind.get_mut(&earlier)?)))
        {
            message.latest_parts = message.latest_parts.saturating_sub(1);
            if message.latest_parts == 0 {
                self.remove(earlier);
            }
        }
    }

    pub(super) fn remove(&mut self, kind: u64) {
        let Some(message) = self.by_kind.remove(&kind) else { return };
        self.bytes -= message.memory_bytes();
        for part in message.parts.iter() {
            if self.by_part.get(part).is_some_and(|(latest, _)| *latest == kind) {
                self.by_part.remove(part);
            }
        }
        self.by_topic_digest.entry(message.topic_digest).and_modify(|topic| topic.kinds -= 1);
        if self.by_topic_digest.get(&message.topic_digest).is_some_and(|topic| topic.kinds == 0) {
            self.by_topic_digest.remove(&message.topic_digest);
        }
    }

    /// Adds a message from before the start, unless a later one is known or the cache is half full.
    pub fn recall(&mut self, entry: &Entry<'_>, fault: Option<&str>) {
        if self.bytes < self.most_bytes / 2
            && entry.client != OWN_CLIENT
            && entry.original_topic.is_none()
            && self
                .by_kind
                .get(&entry.kind)
                .is_none_or(|known| known.received.is_none() && known.heard < entry.arrival)
        {
            self.note(entry, (&[], None), fault, None);
        }
    }

    /// Kinds that were seen only once go first, so that a device with a new topic in each message displaces no other.
    fn evict(&mut self) {
        let mut all: Vec<_> = self
            .by_kind
            .iter()
            .map(|(kind, message)| (message.has_repeated, message.arrival, *kind))
            .collect();
        tiny_sort::stable::sort(&mut all);
        for (.., kind) in all {
            if self.bytes <= self.most_bytes / 4 * 3 {
                break;
            }
            self.remove(kind);
            self.forgotten += 1;
        }
        self.by_part.retain(|_, (kind, _)| self.by_kind.contains_key(kind));
    }

    pub fn all(&self) -> Vec<LastMessage> {
        self.by_kind.values().cloned().collect()
    }

    /// Those that could be decoded, and that no empty retained message has withdrawn.
    pub fn current(&self) -> impl Iterator<Item = &LastMessage> {
        self.by_kind.values().filter(|message| message.fault.is_none() && !self.is_withdrawn(message))
    }

    fn is_withdrawn(&self, message: &LastMessage) -> bool {
        let cleared = self.by_topic_digest.get(&message.topic_digest).and_then(|topic| topic.cleared);
        cleared.is_some() && cleared >= message.received
    }

    pub(super) fn is_current(&self, kind: u64) -> bool {
        self.by_kind.get(&kind).is_some_and(|message| !self.is_withdrawn(message))
    }

    pub(super) fn of_kind(&self, kind: u64) -> Option<&LastMessage> {
        self.by_kind.get(&kind)
    }

    pub(super) fn current_by_kind(&self) -> impl Iterator<Item = (u64, &LastMessage)> {
        self.by_kind
            .iter()
            .filter(|(_, message)| !self.is_withdrawn(message))
            .map(|(kind, message)| (*kind, message))
    }

    /// Those of the topics that have several kinds.
    pub(super) fn of_mixed_topics(&self) -> impl Iterator<Item = Entry<'_>> {
        let is_mixed = |message: &&LastMessage| {
            self.by_topic_digest.get(&message.topic_digest).is_some_and(|topic| topic.kinds > 1)
        };
        self.current().filter(is_mixed).filter_map(LastMessage::entry)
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
        [0].into_iter()
            .chain(0..50_000)
            .for_each(|kind| last_messages.note(&entry(kind), (&[], None), None, None));
        assert_eq!(
            last_messages.bytes,
            last_messages.all().iter().map(LastMessage::memory_bytes).sum::<usize>()
        );
        assert!(last_messages.bytes <= last_messages.most_bytes && last_messages.forgotten > 30_000);
        assert!([0, 49_999].iter().all(|kind| last_messages.by_kind.contains_key(kind)));
    }
}
