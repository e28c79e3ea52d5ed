//! The `[limits]` table: how much the gateway holds in memory.

use std::num::NonZeroU32;

use serde::Deserialize;

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The largest packet that a client may send.
    pub packet_bytes: NonZeroU32,
    /// What may wait for one slow or absent client.
    pub backlog_bytes: Count,
    /// What may wait for all of them together.
    pub total_backlog_bytes: Count,
    pub retained_bytes: Count,
    pub connections: Count,
    /// Sessions that outlive their connections, whether their clients are present or not.
    pub persistent_sessions: Count,
    pub subscriptions_per_client: Count,
    pub queries_per_client: Count,
    /// About the memory of all subscriptions, queries included.
    pub subscription_bytes: Count,
    /// The life of a message whose publisher gave it none.
    pub message_expiry_seconds: Option<NonZeroU32>,
    /// How long a persistent MQTT 3.1.1 session outlives its connection. MQTT 5 clients say so themselves.
    pub session_expiry_seconds: Option<NonZeroU32>,
}

type Count = std::num::NonZeroUsize;

impl Default for Limits {
    fn default() -> Self {
        let count = |count| Count::new(count).unwrap_or(Count::MIN);
        Limits {
            packet_bytes: const { NonZeroU32::new(4 << 20).unwrap() },
            backlog_bytes: count(16 << 20),
            total_backlog_bytes: count(128 << 20),
            retained_bytes: count(32 << 20),
            connections: count(10_000),
            persistent_sessions: count(10_000),
            subscriptions_per_client: count(10_000),
            queries_per_client: count(1_000),
            subscription_bytes: count(128 << 20),
            message_expiry_seconds: None,
            session_expiry_seconds: None,
        }
    }
}
