//! The `[limits]` table: how much the MQTT core holds in memory, and what a scrape or a SPARQL query may take.

use std::num::{NonZeroU16, NonZeroU32, NonZeroUsize};

use serde::{Deserialize, Serialize};

use crate::memory::{Budget, Share};

/// As it is written. What is left out follows from `memory_mb`.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    packet_bytes: Option<NonZeroU32>,
    backlog_bytes: Option<NonZeroUsize>,
    total_backlog_bytes: Option<NonZeroUsize>,
    retained_bytes: Option<NonZeroUsize>,
    connections: Option<NonZeroUsize>,
    persistent_sessions: Option<NonZeroUsize>,
    subscriptions_per_client: Option<NonZeroUsize>,
    queries_per_client: Option<NonZeroUsize>,
    subscription_bytes: Option<NonZeroUsize>,
    message_expiry_seconds: Option<NonZeroU32>,
    session_expiry_seconds: Option<NonZeroU32>,
    keep_alive_seconds: Option<NonZeroU16>,
    metric_series: Option<NonZeroUsize>,
    sparql_seconds: Option<NonZeroU32>,
    sparql_bytes: Option<NonZeroUsize>,
    sparql_rows: Option<NonZeroUsize>,
}

/// For one evaluation, in a process of its own.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct SparqlLimits {
    pub seconds: u32,
    pub bytes: usize,
    pub rows: usize,
}

impl SparqlLimits {
    /// What the gateway itself holds for a query: its result, or the events that wait for it.
    pub fn held_bytes(self) -> usize {
        self.bytes / 8
    }
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// The largest packet that a client may send.
    pub packet_bytes: usize,
    /// What may wait for one slow or absent client.
    pub backlog_bytes: usize,
    /// What may wait for all of them together.
    pub total_backlog_bytes: usize,
    /// Beyond that, for the clients that keep up.
    pub backlog_reserve_bytes: usize,
    pub retained_bytes: usize,
    pub connections: usize,
    /// Sockets that have not logged in, or are closing.
    pub pending_connections: usize,
    /// Sessions that outlive their connections, whether their clients are present or not.
    pub persistent_sessions: usize,
    pub subscriptions_per_client: usize,
    pub queries_per_client: usize,
    /// About the memory of all subscriptions, queries included.
    pub subscription_bytes: usize,
    /// What all connections have received and not decoded, or encoded and not written.
    pub buffer_bytes: usize,
    /// The messages that wait for the router.
    pub inbox_bytes: usize,
    pub will_bytes: usize,
    /// The life of a message whose publisher gave it none.
    pub message_expiry_seconds: Option<NonZeroU32>,
    /// How long a persistent MQTT 3.1.1 session outlives its connection. MQTT 5 clients say so themselves.
    pub session_expiry_seconds: Option<NonZeroU32>,
    /// The longest keep-alive that an MQTT 5 client is granted.
    pub keep_alive_seconds: Option<NonZeroU16>,
}

/// About the memory of a connection, with TLS, and of a session without one.
const CONNECTION_BYTES: usize = 8 << 10;
const SESSION_BYTES: usize = 1 << 10;

/// The series of `/metrics/readings` for each megabyte of the budget. One takes up to 700 bytes during a scrape.
const SERIES_A_MEGABYTE: usize = 50;

impl Settings {
    pub fn sparql(&self, budget: Budget) -> SparqlLimits {
        let usual_bytes = (budget.megabytes as usize / 8).clamp(32, 512) * 1_000_000;
        SparqlLimits {
            seconds: self.sparql_seconds.map_or(10, NonZeroU32::get),
            bytes: self.sparql_bytes.map_or(usual_bytes, NonZeroUsize::get),
            rows: self.sparql_rows.map_or(100_000, NonZeroUsize::get),
        }
    }

    pub fn metric_series(&self, budget: Budget) -> usize {
        self.metric_series.map_or(SERIES_A_MEGABYTE * budget.megabytes as usize, NonZeroUsize::get)
    }

    pub fn within(&self, budget: Budget) -> Limits {
        let or = |written: Option<NonZeroUsize>, default| written.map_or(default, NonZeroUsize::get);
        let buffers = budget.bytes(Share::Buffers);
        let packet_bytes = self.packet_bytes.map_or((buffers / 3).min(4 << 20), |bytes| bytes.get() as usize);
        let total_backlog_bytes = or(self.total_backlog_bytes, budget.bytes(Share::Backlogs));
        let connections =
            or(self.connections, (budget.bytes(Share::Connections) / CONNECTION_BYTES).min(10_000));
        Limits {
            packet_bytes,
            backlog_bytes: or(self.backlog_bytes, (budget.bytes(Share::Backlogs) / 2).min(16 << 20)),
            total_backlog_bytes,
            backlog_reserve_bytes: total_backlog_bytes / 4,
            retained_bytes: or(self.retained_bytes, budget.bytes(Share::Retained)),
            connections,
            pending_connections: (connections / 2).clamp(128, 1024),
            persistent_sessions: or(
                self.persistent_sessions,
                (budget.bytes(Share::Sessions) / SESSION_BYTES).min(10_000),
            ),
            subscriptions_per_client: or(self.subscriptions_per_client, 10_000),
            queries_per_client: or(self.queries_per_client, 1_000),
            subscription_bytes: or(self.subscription_bytes, budget.bytes(Share::Subscriptions)),
            buffer_bytes: buffers.max(packet_bytes.saturating_mul(3)),
            inbox_bytes: budget.bytes(Share::Inbox),
            will_bytes: budget.bytes(Share::Wills),
            message_expiry_seconds: self.message_expiry_seconds,
            session_expiry_seconds: self.session_expiry_seconds,
            keep_alive_seconds: self.keep_alive_seconds,
        }
    }
}
