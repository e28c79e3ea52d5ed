//! The framing of a history batch: little-endian numbers, and each entry's lengths first, so that an entry can be
//! skipped unread. What the flags and texts mean is up to the history.

use std::time::{Duration, SystemTime};

const VERSION: u8 = 1;
pub const HEAD_BYTES: usize = 27;

/// Microseconds since 1970. A batch's number is never less than that of the latest arrival in it.
pub fn number_at(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .map_or(0, |since| since.as_micros().try_into().unwrap_or(i64::MAX))
}

pub fn time_at(number: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(number.clamp(0, 1 << 57) as u64)
}

/// Starts a batch that follows the one numbered `previous`.
pub fn begin(bytes: &mut Vec<u8>, previous: i64) {
    bytes.push(VERSION);
    bytes.extend(previous.to_le_bytes());
}

/// The entries of a batch. Damage ends them.
pub struct Frames<'a> {
    /// The number of the batch before it, by which a gap shows.
    pub previous: i64,
    rest: &'a [u8],
}

impl<'a> Frames<'a> {
    pub fn read(bytes: &'a [u8]) -> Option<Frames<'a>> {
        let (previous, rest) = bytes.strip_prefix(&[VERSION])?.split_first_chunk()?;
        Some(Frames { previous: i64::from_le_bytes(*previous), rest })
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = Frame<'a>;

    fn next(&mut self) -> Option<Frame<'a>> {
        Frame::split_off(&mut self.rest)
    }
}

/// An entry whose texts have not been checked for UTF-8.
pub struct Frame<'a> {
    pub kind: u64,
    /// Microseconds since 1970.
    pub arrival: i64,
    pub flags: u8,
    /// Each has at most `u16::MAX` bytes.
    pub texts: [&'a [u8]; 3],
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    pub fn append_to(&self, bytes: &mut Vec<u8>) {
        let (mut head, [first, second, third]) = ([0; HEAD_BYTES], self.texts);
        head[..8].copy_from_slice(&self.kind.to_le_bytes());
        head[8..16].copy_from_slice(&self.arrival.to_le_bytes());
        head[16] = self.flags;
        for (at, text) in [(17, first), (19, second), (21, third)] {
            head[at..at + 2].copy_from_slice(&(text.len() as u16).to_le_bytes());
        }
        head[23..].copy_from_slice(&(self.payload.len() as u32).to_le_bytes());
        for part in [&head, first, second, third, self.payload] {
            if !part.is_empty() {
                bytes.extend_from_slice(part);
            }
        }
    }

    /// Takes one entry from the front of `bytes`.
    #[inline]
    pub fn split_off(bytes: &mut &'a [u8]) -> Option<Frame<'a>> {
        let (head, mut rest) = bytes.split_first_chunk::<HEAD_BYTES>()?;
        let eight = |at: usize| head[at..].first_chunk().copied().map(u64::from_le_bytes);
        let mut text =
            |at: usize| rest.split_off(..usize::from(u16::from_le_bytes([head[at], head[at + 1]])));
        let texts = [text(17)?, text(19)?, text(21)?];
        let payload = rest.split_off(..u32::from_le_bytes(*head.last_chunk()?) as usize)?;
        *bytes = rest;
        Some(Frame { kind: eight(0)?, arrival: eight(8)? as i64, flags: head[16], texts, payload })
    }
}
