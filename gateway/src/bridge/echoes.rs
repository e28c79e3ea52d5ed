//! MQTT 3.1.1 has no No Local option, so a bridge's own messages come back. This recognises them.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

const MAX_EXPECTED: usize = 4096;
/// After this, the same topic and payload are somebody else's message.
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Echoes {
    hasher: RandomState,
    expected: VecDeque<(u64, Instant)>,
}

impl Echoes {
    pub fn expect(&mut self, topic: &str, payload: &[u8]) {
        if self.expected.len() == MAX_EXPECTED {
            self.expected.pop_front();
        }
        self.expected.push_back((self.hasher.hash_one((topic, payload)), Instant::now()));
    }

    /// Each echo is recognised once.
    pub fn is_echo(&mut self, topic: &str, payload: &[u8]) -> bool {
        while self.expected.pop_front_if(|(_, sent)| sent.elapsed() > TIMEOUT).is_some() {}
        let digest = self.hasher.hash_one((topic, payload));
        let position = self.expected.iter().position(|(expected, _)| *expected == digest);
        position.and_then(|position| self.expected.remove(position)).is_some()
    }
}
