//! Rate limiting for the warnings that clients can provoke.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::hash::{BuildHasher, Hash, RandomState};
use std::time::{Duration, Instant};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const LINES_PER_MINUTE: u32 = 30;
/// Enough for a long query and its error, while a 64 kB topic is cut.
const MAX_LINE_BYTES: usize = 1500;

/// Warnings that may repeat without end. Each subject is logged once an hour, and each kind at most
/// [`LINES_PER_MINUTE`] times a minute, which also bounds what is remembered here.
pub struct Warnings {
    hasher: RandomState,
    logged: HashSet<u64>,
    logged_since: Instant,
    lines: BTreeMap<&'static str, u32>,
    lines_since: Instant,
}

impl Warnings {
    pub fn new(now: Instant) -> Self {
        Warnings {
            hasher: RandomState::new(),
            logged: HashSet::new(),
            logged_since: now,
            lines: BTreeMap::new(),
            lines_since: now,
        }
    }

    /// Logs `kind: details`, within the rate limits.
    pub fn warn(&mut self, kind: &'static str, subject: impl Hash, details: impl Display) {
        if self.admit(kind, subject) {
            let details = details.to_string();
            let shown = &details[..details.floor_char_boundary(MAX_LINE_BYTES)];
            // Clients control this text, and must not be able to forge a log line.
            tracing::warn!("{kind}: {}", shown.replace(char::is_control, " "));
        }
    }

    fn admit(&mut self, kind: &'static str, subject: impl Hash) -> bool {
        let key = self.hasher.hash_one((kind, subject));
        if self.logged.contains(&key) {
            return false;
        }
        let lines = self.lines.entry(kind).or_default();
        *lines = lines.saturating_add(1);
        *lines <= LINES_PER_MINUTE && self.logged.insert(key)
    }

    /// Advances the clock, and logs how many lines the last minute suppressed.
    pub fn advance(&mut self, now: Instant) {
        if now.duration_since(self.lines_since) >= MINUTE {
            self.lines_since = now;
            for (kind, lines) in std::mem::take(&mut self.lines) {
                if lines > LINES_PER_MINUTE {
                    tracing::warn!("{kind}: {} more in the last minute", lines - LINES_PER_MINUTE);
                }
            }
        }
        if now.duration_since(self.logged_since) >= HOUR {
            self.logged_since = now;
            self.logged.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_is_logged_once_an_hour() {
        let start = Instant::now();
        let mut warnings = Warnings::new(start);
        let logged_at = (0..150).filter(|&minute| {
            warnings.advance(start + MINUTE * minute);
            warnings.admit("rubbish", "sensor")
        });
        assert_eq!(logged_at.collect::<Vec<_>>(), [0, 60, 120]);
    }

    #[test]
    fn a_flood_of_one_kind_is_cut_and_silences_no_other() {
        let start = Instant::now();
        let mut warnings = Warnings::new(start);
        assert_eq!((0..1000).filter(|topic| warnings.admit("rubbish", topic)).count(), 30);
        assert!(warnings.admit("bad query", 0));
        warnings.advance(start + MINUTE);
        assert!(warnings.admit("rubbish", 999));
    }
}
