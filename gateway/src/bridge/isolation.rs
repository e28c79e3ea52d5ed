//! Finds the message that the other broker will never take, and tells that from an outage.
//!
//! After a connection ends, the messages that were in flight are sent one at a time. One that fails alone is the
//! suspect. Unless the reason code blames it, that proves nothing: a full or failing broker also hangs up on whatever
//! comes first. So a later message is sent ahead as a probe. Only a suspect that fails before, between and after two
//! probes that get through is given up.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use super::failure::Blame;
use super::{MAX_BACKOFF, MIN_BACKOFF};
use crate::store::records::Message;

/// Two, so that the suspect is the first message of its connection in at least one failure.
const FAILURES_PER_ROUND: u32 = 2;
/// Two, or a broker that lets a message through now and then would seem to refuse the others.
const PROBES: u32 = 2;
/// This many probes are taken in spool order. After that, the message least like the suspect is chosen.
const PROBES_IN_ORDER: usize = 3;
/// An error in a PUBACK may be transient, and gets this long to clear before the message is tested.
const TRANSIENT_ERROR_TIME: Duration = Duration::from_secs(10);
const MAX_REMEMBERED: usize = 256;
/// For this long, a topic that was refused needs no probes to be refused again.
const PRECEDENT_TIME: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Isolation {
    /// Rows up to this one are sent one at a time.
    last_isolated: i64,
    suspect: Option<Suspect>,
    /// The row and topic of the last probe that got through.
    good_probe: Option<(i64, String)>,
    /// That probe is the last message that the other broker has taken.
    probe_came_last: bool,
    /// For each topic, the size of the payload that was refused, and when.
    precedents: HashMap<String, (usize, Instant)>,
}

struct Suspect {
    row: i64,
    topic: String,
    /// Since the last probe.
    failures: u32,
    /// Consecutive probes that got through.
    probes_passed: u32,
    failed_probes: HashSet<i64>,
    /// How long its last failure took.
    time_to_fail: Duration,
    pause: Duration,
    held_until: Instant,
}

/// The oldest message that was unacknowledged when a connection ended.
pub struct Attempt<'a> {
    pub row: i64,
    pub message: &'a Message,
    /// The row of the newest message that was in flight.
    pub last_row: i64,
    /// Nothing else was published on that connection.
    pub was_only: bool,
    /// The connection was ended on account of its PUBACK.
    pub was_answered: bool,
    /// From its sending to the close.
    pub time_to_fail: Duration,
}

impl Isolation {
    pub fn is_isolated(&self, row: i64) -> bool {
        row <= self.last_isolated
    }

    /// Nothing is to be sent before then.
    pub fn held_until(&self) -> Option<Instant> {
        self.suspect.as_ref().map(|suspect| suspect.held_until)
    }

    /// The row and topic of the suspect, if it is a probe's turn.
    pub fn needs_probe(&self) -> Option<(i64, &str)> {
        let suspect = self.suspect.as_ref().filter(|suspect| suspect.failures >= FAILURES_PER_ROUND)?;
        Some((suspect.row, &suspect.topic))
    }

    /// Ranks a later message as a probe, the lowest being the best. `None` if it has already failed as one.
    pub fn rank_probe(&self, row: i64, message: &Message) -> Option<ProbeRank> {
        let suspect = self.suspect.as_ref().filter(|suspect| !suspect.failed_probes.contains(&row))?;
        Some(if suspect.failed_probes.len() < PROBES_IN_ORDER {
            ProbeRank::InOrder
        } else {
            let shared = suspect.topic.bytes().zip(message.topic.bytes()).take_while(|(a, b)| a == b).count();
            ProbeRank::Unlike { shared, bytes: message.payload.len() }
        })
    }

    /// The row of a probe that has got through, which is the first to try.
    pub fn proven_probe(&self) -> Option<i64> {
        self.good_probe.as_ref().map(|(row, _)| *row)
    }

    /// Holds the probe until its connection has lasted longer than the suspect's did. Otherwise a link that breaks
    /// every few seconds would seem to refuse a large message.
    pub fn start_probe(&mut self, now: Instant) {
        if let Some(suspect) = &mut self.suspect {
            suspect.held_until = now + 2 * suspect.time_to_fail;
        }
    }

    pub fn probe_passed(&mut self, row: i64, topic: &str) {
        self.precedents.remove(topic);
        (self.good_probe, self.probe_came_last) = (Some((row, topic.into())), true);
        if let Some(suspect) = &mut self.suspect {
            (suspect.failures, suspect.probes_passed) = (0, suspect.probes_passed + 1);
        }
    }

    /// `row` is `None` if there was no message left to try.
    pub fn probe_failed(&mut self, row: Option<i64>, now: Instant) {
        self.good_probe.take_if(|(good, _)| row == Some(*good));
        let Some(suspect) = &mut self.suspect else { return };
        if row.is_none() || suspect.failed_probes.len() >= MAX_REMEMBERED {
            suspect.failed_probes.clear();
        }
        suspect.failed_probes.extend(row);
        // The pause comes before the suspect, so that it is the first to get through when an outage ends.
        (suspect.failures, suspect.probes_passed) = (FAILURES_PER_ROUND - 1, 0);
        suspect.held_until = now + suspect.pause;
        suspect.pause = MAX_BACKOFF.min(2 * suspect.pause);
    }

    /// Whether this message was the last to be accepted, as a probe, so that it need not be sent again.
    pub fn has_arrived(&self, row: i64) -> bool {
        self.probe_came_last && self.proven_probe() == Some(row)
    }

    pub fn accepted(&mut self, topic: &str) {
        self.precedents.remove(topic);
        self.probe_came_last = false;
    }

    /// A message has left the spool, for whatever reason.
    pub fn finished(&mut self, row: i64) {
        self.suspect.take_if(|suspect| suspect.row == row);
        self.good_probe.take_if(|(good, _)| *good == row);
    }

    /// The connection has ended through no message's fault, which puts the earlier failures in doubt too.
    pub fn interrupted(&mut self) {
        if let Some(suspect) = &mut self.suspect {
            (suspect.failures, suspect.probes_passed) = (0, 0);
        }
    }

    /// Whether a message on its topic, and no larger, was lately shown to be refused.
    pub fn has_precedent(&self, message: &Message, now: Instant) -> bool {
        let precedent = self.precedents.get(&message.topic);
        precedent
            .is_some_and(|&(bytes, since)| message.payload.len() >= bytes && now < since + PRECEDENT_TIME)
    }

    /// Returns whether the message is to be set aside.
    pub fn failed(&mut self, attempt: &Attempt<'_>, blame: Blame, now: Instant) -> bool {
        let Attempt { row, message, last_row, was_only, was_answered, time_to_fail } = *attempt;
        self.last_isolated = self.last_isolated.max(last_row);
        if !blame.may_be_refusal() {
            self.interrupted();
            return false;
        } else if blame == Blame::Packet && was_only {
            // With others on the connection, the code might be about one that was acknowledged first.
            return true;
        }
        let Some(suspect) = self.suspect.as_mut().filter(|suspect| suspect.row == row) else {
            self.suspect = Some(Suspect {
                row,
                topic: message.topic.clone(),
                failures: 0,
                probes_passed: 0,
                failed_probes: HashSet::new(),
                time_to_fail,
                pause: MIN_BACKOFF,
                held_until: if was_answered { now + TRANSIENT_ERROR_TIME } else { now },
            });
            return false;
        };
        (suspect.failures, suspect.time_to_fail) = (suspect.failures + 1, time_to_fail);
        self.precedents.retain(|_, (_, since)| now < *since + PRECEDENT_TIME);
        if suspect.probes_passed < PROBES || suspect.failures < FAILURES_PER_ROUND {
            return was_only && self.has_precedent(message, now);
        }
        // A probe on the same topic shows that the payload was at fault, which says nothing about the next one.
        let is_topic_at_fault = self.good_probe.as_ref().is_some_and(|(_, topic)| *topic != message.topic);
        if is_topic_at_fault && self.precedents.len() < MAX_REMEMBERED {
            self.precedents.insert(message.topic.clone(), (message.payload.len(), now));
        }
        true
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProbeRank {
    InOrder,
    /// By the bytes that its topic shares with the suspect's, and then by its size.
    Unlike {
        shared: usize,
        bytes: usize,
    },
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends one message, and probes on the topic `probe` as they are asked for, to a broker that hangs up (`-`), takes
    /// what was sent (`+`) or is out of reach (`x`). Returns after how many of those the message was set aside.
    fn set_aside_after(isolation: &mut Isolation, row: i64, payload: &str, answers: &str) -> Option<usize> {
        let message =
            &Message { topic: "a".into(), payload: payload.to_owned().into(), ..Message::default() };
        let attempt = Attempt {
            row,
            message,
            last_row: row,
            was_only: true,
            was_answered: false,
            time_to_fail: Duration::ZERO,
        };
        let (now, mut count) = (Instant::now(), None);
        for (index, answer) in answers.chars().enumerate() {
            let blame = if answer == '-' { Blame::Unclear } else { Blame::Link };
            match (isolation.needs_probe().is_some(), answer) {
                (true, '+') => isolation.probe_passed(100, "probe"),
                (true, _) => isolation.probe_failed(Some(100), now),
                (false, '+') => {
                    isolation.accepted("a");
                    break;
                }
                (false, _) if isolation.failed(&attempt, blame, now) => {
                    count = Some(index + 1);
                    break;
                }
                (false, _) => {}
            }
        }
        isolation.finished(row);
        count
    }

    #[test]
    fn a_message_is_given_up_only_if_it_fails_around_two_probes_that_pass() {
        for (answers, expected) in [
            ("---+--+--", Some(9)),
            ("-----+--+--", Some(11)),
            (&"-".repeat(1000), None),
            (&"x".repeat(1000), None),
            ("---+--+-+", None),
            ("---+--+-x--", None),
            // A quota that lets one through now and then.
            (&"---+------".repeat(100), None),
        ] {
            assert_eq!(set_aside_after(&mut Isolation::default(), 1, "x", answers), expected, "{answers}");
        }
    }

    #[test]
    fn an_unclear_puback_gets_time_to_pass() {
        for (was_answered, pause) in [(true, TRANSIENT_ERROR_TIME), (false, Duration::ZERO)] {
            let (message, now, mut isolation) = (&Message::default(), Instant::now(), Isolation::default());
            let attempt = Attempt {
                row: 1,
                message,
                last_row: 1,
                was_only: true,
                was_answered,
                time_to_fail: Duration::ZERO,
            };
            assert!(!isolation.failed(&attempt, Blame::Unclear, now));
            assert_eq!(isolation.held_until(), Some(now + pause));
        }
    }

    #[test]
    fn a_refused_topic_needs_no_probes_for_a_payload_as_large_until_it_is_taken_again() {
        let isolation = &mut Isolation::default();
        assert_eq!(set_aside_after(isolation, 1, "xx", "---+--+--"), Some(9));
        assert_eq!(set_aside_after(isolation, 2, "yy", "--"), Some(2));
        assert_eq!(set_aside_after(isolation, 3, "y", "------+"), None);
        assert_eq!(set_aside_after(isolation, 4, "yy", "------"), None);
    }
}
