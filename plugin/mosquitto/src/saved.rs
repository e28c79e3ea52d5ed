//! Mosquitto's own database, from which it restores retained messages and subscriptions without telling a plugin.

use std::collections::HashMap;

use crate::acl::Who;
use crate::input::Incoming;

const MAGIC: &[u8] = b"\0\xb5\0mosquitto db";
const VERSIONS: [usize; 2] = [5, 6];
const MESSAGE: usize = 2;
const RETAINED: usize = 4;
const SUBSCRIPTION: usize = 5;

#[derive(Default)]
pub struct Saved<'a> {
    pub retained: Vec<Message<'a>>,
    /// Each a client's id and a filter.
    pub subscriptions: Vec<(&'a str, &'a str)>,
}

#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub who: Who<'a>,
    /// Whether it came through a listener with a port.
    pub has_port: bool,
    pub message: Incoming<'a>,
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn number(&mut self, length: usize) -> Option<usize> {
        Some(self.take(length)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn text(&mut self, length: usize) -> Option<&'a str> {
        str::from_utf8(self.take(length)?).ok()
    }
}

/// `None` if it is damaged, or of another version.
pub fn read(file: &[u8]) -> Option<Saved<'_>> {
    let mut file = Reader(file.strip_prefix(MAGIC)?.get(4..)?);
    file.number(4).filter(|version| VERSIONS.contains(version))?;
    let (mut saved, mut messages) = (Saved::default(), HashMap::new());
    while !file.0.is_empty() {
        let (kind, length) = (file.number(4)?, file.number(4)?);
        let mut chunk = Reader(file.take(length)?);
        match kind {
            MESSAGE => messages.extend([message(&mut chunk)?]),
            RETAINED => saved.retained.extend(messages.get(chunk.take(8)?)),
            SUBSCRIPTION => {
                let (_, id, filter, _) = (chunk.take(4)?, chunk.number(2)?, chunk.number(2)?, chunk.take(4)?);
                saved.subscriptions.push((chunk.text(id)?, chunk.text(filter)?));
            }
            _ => {}
        }
    }
    Some(saved)
}

fn message<'a>(chunk: &mut Reader<'a>) -> Option<(&'a [u8], Message<'a>)> {
    let (key, _expiry, payload, _packet_id) =
        (chunk.take(8)?, chunk.take(8)?, chunk.number(4)?, chunk.take(2)?);
    let (id, user, topic, port) = (chunk.number(2)?, chunk.number(2)?, chunk.number(2)?, chunk.number(2)?);
    let (qos, id, user) = (chunk.take(2)?[0], chunk.text(id)?, chunk.text(user)?);
    let who = Who { id, user: (!user.is_empty()).then_some(user) };
    let message = Incoming { topic: chunk.text(topic)?, payload: chunk.take(payload)?, qos, retain: true };
    Some((key, Message { who, has_port: port != 0, message }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_bytes_after_the_header_make_it_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        let header = [MAGIC, &[0, 0, 0, 0, 0, 0, 0, 6]].concat();
        let mut whole = 0;
        for _ in 0..5_000 {
            let length = random.u8(..48);
            let mut file = [&header[..], &[0, 0, 0, random.u8(..7), 0, 0, 0, length]].concat();
            file.extend((0..length).map(|_| if random.u8(..8) == 0 { random.u8(..) } else { 0 }));
            whole += usize::from(read(&file).is_some());
            assert!(read(&file[..file.len() - 1]).is_none());
        }
        assert!((1..5_000).contains(&whole));
    }
}
