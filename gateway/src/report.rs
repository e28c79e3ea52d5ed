//! What the broker tells its operator: counters, and warnings in the log.

use std::fmt::Display;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::diagnostics::Warnings;
use crate::metrics::Metric;
use crate::store::{Contents, Key, Store, Table, records};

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
    RollupsFull,
    ReportsFull,
    AlarmsFull,
    NotificationFailed,
    SparqlBehind,
    SparqlFailed,
}

/// Each one's name, and what the log says of those that nobody asked for.
const LOSSES: [(&str, Option<&str>); 24] = [
    ("backlog_full", Some("its backlog has reached limits.backlog_bytes or limits.total_backlog_bytes")),
    ("too_large", Some("the packet or its topic is longer than it can take")),
    ("expired", None),
    ("forbidden", Some("the access rules changed while the message waited")),
    ("session_ended", None),
    ("retained_full", Some("it was delivered, but limits.retained_bytes is reached")),
    (
        "announcements_full",
        Some("it was learnt, but will not outlast a restart: announcements have their share of memory_mb"),
    ),
    ("spool_full", Some("its spool is full")),
    ("rejected", Some("the other broker or the store has refused it")),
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
    ("entities_full", Some("as many readings are announced to Home Assistant as memory_mb allows")),
    ("rollups_full", Some("they have as many points as they can, or the message is too long for them")),
    (
        "reports_full",
        Some(
            "part of its state will not outlast a restart, since subscribers have 4 MiB for that; use a rule",
        ),
    ),
    ("alarms_full", Some("it was acted on, but is not listed: alarms have their share of memory_mb")),
    ("notification_failed", Some("a notification was given up")),
    ("sparql_behind", Some("the query is slower than its events come; narrow its `topics` or its `window`")),
    ("sparql_failed", Some("the query was not evaluated for it, so solutions may be missed")),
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

/// A clone counts in the same place.
#[derive(Clone)]
pub struct Report(Arc<Mutex<Counts>>);

struct Counts {
    warnings: Warnings,
    undecodable: u64,
    refusals: [u64; REFUSALS.len()],
    losses: [u64; LOSSES.len()],
}

impl Report {
    pub fn new(now: Instant) -> Report {
        let (undecodable, refusals, losses) = Default::default();
        Report(Arc::new(Mutex::new(Counts { warnings: Warnings::new(now), undecodable, refusals, losses })))
    }

    pub fn tick(&self, now: Instant) {
        self.0.lock().warnings.advance(now);
    }

    /// The log tells of one `subject` once an hour.
    pub fn warn(&self, kind: &'static str, subject: impl Hash, details: impl Display) {
        self.0.lock().warnings.warn(kind, subject, details);
    }

    pub fn undecodable(&self, topic: &str, reason: &str) {
        self.0.lock().undecodable += 1;
        self.warn("undecodable payload", topic, format_args!("{reason} (topic {topic:?})"));
    }

    pub fn refused(&self, what: Refused, subject: impl Hash, details: impl Display) {
        self.0.lock().refusals[what as usize] += 1;
        self.warn(REFUSALS[what as usize].1, subject, details);
    }

    /// `whom` is a client, a bridge or a topic.
    pub fn lost(&self, loss: Loss, whom: &str) {
        self.0.lock().losses[loss as usize] += 1;
        if let (_, Some(reason)) = LOSSES[loss as usize] {
            self.warn("message dropped", (whom, reason), format_args!("for {whom:?}: {reason}"));
        }
    }

    /// A table's records. Rows that cannot be read are counted, and deleted.
    pub fn take_records<T: DeserializeOwned>(
        &self,
        store: &Store,
        contents: &mut Contents,
        table: Table,
    ) -> Vec<(Key, T)> {
        let mut whole = Vec::new();
        for (key, data) in contents.rows.remove(&table).unwrap_or_default() {
            match records::decode(&data) {
                Some(record) => whole.push((key, record)),
                None => {
                    self.lost(Loss::Damaged, &key.owner);
                    store.delete(key);
                }
            }
        }
        whole
    }

    pub fn metrics(&self) -> Vec<Metric> {
        let counts = self.0.lock();
        let refusals =
            REFUSALS.iter().zip(counts.refusals).map(|((kind, _), count)| Metric::Refused(kind, count));
        let losses =
            LOSSES.iter().zip(counts.losses).map(|((reason, _), count)| Metric::Dropped(reason, count));
        [Metric::Counter("messages/undecodable", counts.undecodable)]
            .into_iter()
            .chain(refusals)
            .chain(losses)
            .collect()
    }
}
