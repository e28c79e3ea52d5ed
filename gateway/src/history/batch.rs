//! A batch's bytes: little-endian numbers, and each entry's lengths first, so that one can be passed over unread.

use super::time_at;
use crate::delivery::original_topic;
use crate::input::Input;
use crate::roster::OWN_CLIENT;

const VERSION: u8 = 1;
const HEAD_BYTES: usize = 27;
/// The flag of an entry that has an original topic in the place of its client.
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

pub fn begin(bytes: &mut Vec<u8>, previous: i64) {
    bytes.push(VERSION);
    bytes.extend(previous.to_le_bytes());
}

impl<'a> Entry<'a> {
    pub fn size(&self) -> usize {
        HEAD_BYTES
            + self.topic.len()
            + self.original_topic.unwrap_or(self.client).len()
            + self.themes.len()
            + self.payload.len()
    }

    pub fn append_to(&self, bytes: &mut Vec<u8>) {
        let texts = [self.topic, self.original_topic.unwrap_or(self.client), self.themes]
            .map(|text| &text[..text.floor_char_boundary(u16::MAX.into())]);
        bytes.extend(self.kind.to_le_bytes());
        bytes.extend(self.arrival.to_le_bytes());
        bytes.push(
            self.qos
                | u8::from(self.retain) << 2
                | self.original_topic.map_or(0, |_| REPUBLISHED)
                | if self.has_source_apart { SOURCE_APART } else { 0 },
        );
        texts.iter().for_each(|text| bytes.extend((text.len() as u16).to_le_bytes()));
        bytes.extend((self.payload.len() as u32).to_le_bytes());
        texts.iter().for_each(|text| bytes.extend_from_slice(text.as_bytes()));
        bytes.extend_from_slice(self.payload);
    }

    /// The entry that [`Self::append_to`] has written.
    pub fn read(mut bytes: &'a [u8]) -> Option<Entry<'a>> {
        Unread::split_off(&mut bytes)?.read()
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

pub struct Batch<'a> {
    /// The number of the batch before it, by which a gap shows.
    pub previous: i64,
    rest: &'a [u8],
}

impl<'a> Batch<'a> {
    pub fn read(bytes: &'a [u8]) -> Option<Batch<'a>> {
        let (previous, rest) = bytes.strip_prefix(&[VERSION])?.split_first_chunk()?;
        Some(Batch { previous: i64::from_le_bytes(*previous), rest })
    }

    pub fn kinds(mut self) -> impl Iterator<Item = u64> {
        std::iter::from_fn(move || Some(Unread::split_off(&mut self.rest)?.kind))
    }

    /// The next entry whose kind and arrival are wanted. Damage ends the batch.
    pub fn next_where(&mut self, mut is_wanted: impl FnMut(u64, i64) -> bool) -> Option<Entry<'a>> {
        let mut entries = std::iter::from_fn(|| Unread::split_off(&mut self.rest));
        entries.find(|entry| is_wanted(entry.kind, entry.arrival))?.read()
    }
}

/// An entry whose texts have not been checked.
struct Unread<'a> {
    kind: u64,
    arrival: i64,
    flags: u8,
    lengths: [usize; 3],
    body: &'a [u8],
}

impl<'a> Unread<'a> {
    fn split_off(bytes: &mut &'a [u8]) -> Option<Unread<'a>> {
        let (head, mut rest) = bytes.split_first_chunk::<HEAD_BYTES>()?;
        let eight = |at: usize| head[at..].first_chunk().copied().map(u64::from_le_bytes);
        let lengths = [17, 19, 21].map(|at| usize::from(u16::from_le_bytes([head[at], head[at + 1]])));
        let payload = u32::from_le_bytes(*head.last_chunk()?) as usize;
        let body = rest.split_off(..payload.checked_add(lengths.iter().sum())?)?;
        *bytes = rest;
        Some(Unread { kind: eight(0)?, arrival: eight(8)? as i64, flags: head[16], lengths, body })
    }

    fn read(self) -> Option<Entry<'a>> {
        let Unread { kind, arrival, flags, lengths, mut body } = self;
        let [topic, client, themes] = lengths.map(|length| str::from_utf8(body.split_off(..length)?).ok());
        let (topic, client, themes) = (topic?, client?, themes?);
        let (client, original_topic) = match client {
            original if flags & REPUBLISHED > 0 => ("", Some(original)),
            // The first release set no flag.
            OWN_CLIENT => (client, original_topic(body)),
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
            payload: body,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
        begin(&mut bytes, batch.previous);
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
