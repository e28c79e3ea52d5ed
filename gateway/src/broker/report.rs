//! What the broker tells its operator: counters, and warnings in the log.

use std::collections::{HashMap, VecDeque};
use std::fmt::Display;
use std::hash::Hash;
use std::time::Instant;

use rmqtt::types::QoS;

use super::message::Message;
use crate::diagnostics::Warnings;
use crate::metrics::Metric;

const RATE_SECONDS: usize = 300;

/// Why a message did not get to a subscriber, across a bridge or into the store.
#[derive(Clone, Copy)]
pub enum Loss {
    BacklogFull,
    TooLarge,
    Expired,
    Forbidden,
    SessionEnded,
    RetainedFull,
    AnnouncementsFull,
    SpoolFull,
    Rejected,
    Looped,
    Damaged,
    SituationFull,
    RuleLoop,
    ActionFailed,
    HistoryFull,
    HistoryGap,
    StreamFull,
    EntitiesFull,
}

/// Each one's name, and what the log says of those that nobody asked for.
const LOSSES: [(&str, Option<&str>); 18] = [
    ("backlog_full", Some("its backlog has reached limits.backlog_bytes or limits.total_backlog_bytes")),
    ("too_large", Some("the packet or its topic is longer than it can take")),
    ("expired", None),
    ("forbidden", Some("the access rules changed while the message waited")),
    ("session_ended", None),
    ("retained_full", Some("it was delivered, but limits.retained_bytes is reached")),
    (
        "announcements_full",
        Some("it was learnt, but will not outlast a restart: 32 MiB of announcements are stored"),
    ),
    ("spool_full", Some("the bridge's spool is full")),
    ("rejected", Some("the other broker refused it, and it was set aside")),
    ("looped", Some("it had left by this bridge before")),
    ("damaged", Some("its row in the database could not be read")),
    (
        "situation_full",
        Some("its state has reached a bound of [matching.situations], so situations may be missed"),
    ),
    ("rule_loop", Some("these rules form a loop, which was stopped")),
    ("action_failed", Some("the rule's action was given up")),
    ("history_full", Some("a batch of messages found no room in the store")),
    ("history_gap", Some("part of the history was gone before its replay came to it")),
    ("stream_full", None),
    ("entities_full", Some("10,000 readings are announced to Home Assistant already")),
];

/// What a client asked for and was told no to.
#[derive(Clone, Copy)]
pub enum Refused {
    Message,
    Subscription,
    Login,
    Connection,
    Acknowledgement,
}

/// Each one's name, and the kind of its warning.
const REFUSALS: [(&str, &str); 5] = [
    ("messages", "message refused"),
    ("subscriptions", "subscription refused"),
    ("logins", "login refused"),
    ("connections", "connection refused"),
    ("acknowledgements", "message not acknowledged"),
];

pub struct Report {
    pub warnings: Warnings,
    pub received: u64,
    pub delivered: u64,
    /// Those two after each of the last seconds.
    pub totals: VecDeque<[u64; 2]>,
    undecodable: u64,
    refusals: [u64; REFUSALS.len()],
    losses: [u64; LOSSES.len()],
    published: HashMap<String, u64>,
}

impl Report {
    pub fn new(now: Instant) -> Self {
        Report {
            warnings: Warnings::new(now),
            received: 0,
            delivered: 0,
            totals: VecDeque::new(),
            undecodable: 0,
            refusals: Default::default(),
            losses: Default::default(),
            published: HashMap::new(),
        }
    }

    pub fn tick(&mut self, now: Instant) {
        self.warnings.advance(now);
        self.totals.push_back([self.received, self.delivered]);
        self.totals.drain(..self.totals.len().saturating_sub(RATE_SECONDS + 1));
    }

    pub fn undecodable(&mut self, topic: &str, reason: &str) {
        self.undecodable += 1;
        self.warnings.warn("undecodable payload", topic, format_args!("{reason} (topic {topic:?})"));
    }

    /// The log tells of one `subject` once an hour.
    pub fn refused(&mut self, what: Refused, subject: impl Hash, details: impl Display) {
        self.refusals[what as usize] += 1;
        self.warnings.warn(REFUSALS[what as usize].1, subject, details);
    }

    /// `whom` is a client, a bridge or a topic.
    pub fn lost(&mut self, loss: Loss, whom: &str) {
        self.losses[loss as usize] += 1;
        if let (_, Some(reason)) = LOSSES[loss as usize] {
            self.warnings.warn("message dropped", (whom, reason), format_args!("for {whom:?}: {reason}"));
        }
    }

    pub fn counters(&self) -> impl Iterator<Item = Metric> {
        let refusals =
            REFUSALS.iter().zip(self.refusals).map(|((kind, _), count)| Metric::Refused(kind, count));
        let losses =
            LOSSES.iter().zip(self.losses).map(|((reason, _), count)| Metric::Dropped(reason, count));
        [
            Metric::Counter("messages/received", self.received),
            Metric::Counter("messages/delivered", self.delivered),
            Metric::Counter("messages/undecodable", self.undecodable),
        ]
        .into_iter()
        .chain(refusals)
        .chain(losses)
    }

    /// A retained message for each figure that has changed since the last call, and an empty one for each that is gone.
    pub fn changes(&mut self, figures: &[Metric]) -> Vec<Message> {
        let current: HashMap<_, _> = figures.iter().map(|figure| (figure.topic(), figure.value())).collect();
        let earlier = std::mem::replace(&mut self.published, current);
        let changed = self.published.iter().filter(|(topic, value)| earlier.get(*topic) != Some(value));
        let gone = earlier.keys().filter(|topic| !self.published.contains_key(*topic));
        changed
            .map(|(topic, value)| (topic, value.to_string()))
            .chain(gone.map(|topic| (topic, String::new())))
            .map(|(topic, text)| Message {
                retain: true,
                ..Message::from_broker(topic.as_str(), text, QoS::AtMostOnce)
            })
            .collect()
    }
}
