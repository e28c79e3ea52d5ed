//! The messages in a batch. The store has the framing.

use super::{number_at, time_at};
use crate::delivery::original_topic;
use crate::input::{Input, OWN_CLIENT};
use crate::router::Routed;
use crate::store::batch::{Frame, Frames, HEAD_BYTES};

/// Flags an entry whose client field holds its original topic.
const REPUBLISHED: u8 = 8;
const SOURCE_APART: u8 = 16;

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// See [`tildemq_plugin::Event::kind`].
    pub kind: u64,
    /// Microseconds since 1970.
    pub arrival: i64,
    pub qos: u8,
    pub retain: bool,
    pub topic: &'a str,
    pub client: &'a str,
    /// See [`Input`] for these two.
    pub original_topic: Option<&'a str>,
    pub has_source_apart: bool,
    /// The publisher's tags, separated by commas.
    pub themes: &'a str,
    pub payload: &'a [u8],
}

impl<'a> Entry<'a> {
    /// `themes` are the message's own, joined.
    pub fn of(Routed { message, input, event, .. }: &Routed<'a>, themes: &'a str) -> Entry<'a> {
        let Input { topic, payload, client, retain, original_topic, arrival, .. } = *input;
        let (kind, has_source_apart) = (event.kind(), event.has_source_apart());
        let (arrival, qos) = (number_at(arrival), message.qos.value());
        Entry { kind, arrival, qos, retain, topic, client, original_topic, has_source_apart, themes, payload }
    }

    pub fn size(&self) -> usize {
        HEAD_BYTES
            + self.topic.len()
            + self.original_topic.unwrap_or(self.client).len()
            + self.themes.len()
            + self.payload.len()
    }

    pub fn append_to(&self, bytes: &mut Vec<u8>) {
        let cut = |text: &'a str| &text.as_bytes()[..text.floor_char_boundary(u16::MAX.into())];
        let texts = [cut(self.topic), cut(self.original_topic.unwrap_or(self.client)), cut(self.themes)];
        let flags = self.qos
            | u8::from(self.retain) << 2
            | self.original_topic.map_or(0, |_| REPUBLISHED)
            | if self.has_source_apart { SOURCE_APART } else { 0 };
        Frame { kind: self.kind, arrival: self.arrival, flags, texts, payload: self.payload }
            .append_to(bytes);
    }

    /// The entry that [`Self::append_to`] has written.
    pub fn read(mut bytes: &'a [u8]) -> Option<Entry<'a>> {
        Entry::from_frame(Frame::split_off(&mut bytes)?)
    }

    pub fn tags(&self) -> Vec<String> {
        (!self.themes.is_empty()).then(|| self.themes.to_string()).into_iter().collect()
    }

    /// `themes` are its own [`Self::tags`].
    pub fn input(&self, themes: &'a [String]) -> Input<'a> {
        let Entry { topic, payload, client, retain, original_topic, has_source_apart, .. } = *self;
        Input {
            topic,
            payload,
            themes,
            client,
            retain,
            arrival: time_at(self.arrival),
            original_topic,
            has_source_apart,
        }
    }
}

pub struct Batch<'a>(Frames<'a>);

impl<'a> Batch<'a> {
    pub fn read(bytes: &'a [u8]) -> Option<Batch<'a>> {
        Frames::read(bytes).map(Batch)
    }

    /// The next entry whose kind and arrival are wanted. Damage ends the batch.
    pub fn next_where(&mut self, mut is_wanted: impl FnMut(u64, i64) -> bool) -> Option<Entry<'a>> {
        Entry::from_frame(self.0.find(|frame| is_wanted(frame.kind, frame.arrival))?)
    }
}

impl<'a> Entry<'a> {
    fn from_frame(Frame { kind, arrival, flags, texts, payload }: Frame<'a>) -> Option<Entry<'a>> {
        let [topic, client, themes] = texts.map(|text| str::from_utf8(text).ok());
        let (topic, client, themes) = (topic?, client?, themes?);
        let (client, original_topic) = match client {
            original if flags & REPUBLISHED > 0 => ("", Some(original)),
            // The first release set no flag.
            OWN_CLIENT => (client, original_topic(payload)),
            _ => (client, None),
        };
        Some(Entry {
            original_topic,
            has_source_apart: flags & SOURCE_APART > 0,
            kind,
            arrival,
            qos: flags & 3,
            retain: flags & 4 > 0,
            topic,
            client,
            themes,
            payload,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::batch::begin;

    const STORED: &[u8] =
        b"\x01\x07\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\x05\x03\0\x01\0\x01\0\x02\0\0\0a/bck21";

    #[test]
    fn version_1_is_written_and_read_as_ever_and_damage_causes_no_panic() {
        let (mut batch, mut bytes) = (Batch::read(STORED).unwrap(), Vec::new());
        let entry = batch.next_where(|kind, arrival| (kind, arrival) == (2, 3)).unwrap();
        assert_eq!(
            (entry.qos, entry.retain, entry.topic, entry.client, entry.themes, entry.payload),
            (1, true, "a/b", "c", "k", &b"21"[..])
        );
        begin(&mut bytes, batch.0.previous);
        entry.append_to(&mut bytes);
        assert_eq!(bytes, STORED);
        entry.append_to(&mut bytes);
        assert_eq!(crate::history::Summary::write(&bytes), [7, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0]);

        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let mut damaged = STORED[..random.usize(1..STORED.len())].to_vec();
            let at = random.usize(..damaged.len());
            damaged[at] = random.u8(..);
            let entry = Batch::read(&damaged).and_then(|mut batch| batch.next_where(|_, _| true));
            assert!(entry.is_none_or(|entry| entry.topic.len() + entry.payload.len() < 7));
        }
    }
}
