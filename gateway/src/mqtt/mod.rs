//! The MQTT core: connections, sessions, plain subscriptions, wills and retained messages. It has no socket and no
//! clock, and it knows nothing of what messages mean.
//!
//! The network gives it bytes and takes bytes (`driving`). The router takes [jobs](Job) from its inbox and hands back
//! matches (`routing`). Clauses are those of MQTT 5.0, unless they say otherwise.

mod backlog;
mod client;
mod codec;
mod commits;
mod connecting;
mod connection;
mod driving;
mod fan_out;
mod filter_tree;
mod ids;
mod inbox;
mod message;
mod properties;
mod publishing;
mod queued;
mod ready;
mod receipts;
mod restoring;
mod retained;
mod retained_replay;
mod routing;
mod session;
mod subscribing;
mod subscriptions;
#[cfg(test)]
mod tests;
mod views;
mod wills;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
pub use rmqtt_codec::types::QoS;

use client::Client;
pub use commits::Commit;
use commits::Commits;
pub use driving::{LoginRequest, Step};
pub use fan_out::{FanOut, Source};
pub use ids::{ClientId, ConnectionId, SessionId};
use inbox::Inbox;
pub use inbox::{Job, Outcome, Publication, Publisher, SubscribeRequest};
pub use message::{Message, qos};
pub use publishing::{TopicRefusal, VIA};
use ready::Ready;
use retained::RetainedStore;
pub use retained::{Provenance, Retained};
use retained_replay::Replays;
pub use routing::Identity;
use session::Sessions;
pub use subscribing::Refusal;
pub use subscriptions::{Options, Subscriber, Subscribers, SubscriptionName, SubscriptionTree};
pub use views::ClientView;
use wills::Wills;

use crate::access::{Access, Login};
use crate::limits::Limits;
use crate::report::Report;
use crate::store::Store;

/// The longest that a client's packets, and its acknowledgements, wait for a busy router.
const ROUTER_TIMEOUT: Duration = Duration::from_millis(40);

/// The lock is held briefly, and never while a message is being understood.
pub type SharedCore = Arc<Mutex<Core>>;

/// What a reload may change.
pub struct Settings {
    pub limits: Limits,
    pub access: Arc<Access>,
    /// Plain deliveries need the router's tags, and so wait for it.
    pub tags_plain_deliveries: bool,
}

pub struct Core {
    settings: Settings,
    /// It is announced in each CONNACK, so a reload does not change it.
    largest_packet: usize,
    store: Store,
    report: Report,
    clients: HashMap<ConnectionId, Box<Client>>,
    last_connection: usize,
    /// Those that have not logged in, the oldest first.
    pending: BTreeSet<ConnectionId>,
    /// Those whose next packet waits for the router or the store.
    waiting: BTreeSet<ConnectionId>,
    /// Those that have logged in and wait for an older one with their client id, each with its deadline.
    takeovers: BTreeMap<ConnectionId, (Login, Instant)>,
    connected: usize,
    buffer_bytes: usize,
    sessions: Sessions,
    subscriptions: SubscriptionTree,
    subscription_count: usize,
    subscription_bytes: usize,
    retained: RetainedStore,
    replays: Replays,
    wills: Wills,
    inbox: Inbox,
    ready: Ready,
    commits: Commits,
    /// Each bridge's name and client id.
    bridges: Vec<(ClientId, String)>,
    received: u64,
    delivered: u64,
    next_tick: Instant,
    next_inbox_check: Instant,
    is_stopping: bool,
}

impl Core {
    /// `waker` wakes the network.
    pub fn new(settings: Settings, store: Store, report: Report, waker: Waker, now: Instant) -> Core {
        let backlogs = backlog::Total::default();
        Core {
            largest_packet: settings.limits.packet_bytes,
            settings,
            clients: HashMap::default(),
            last_connection: 0,
            pending: BTreeSet::new(),
            waiting: BTreeSet::new(),
            takeovers: BTreeMap::new(),
            connected: 0,
            buffer_bytes: 0,
            sessions: Sessions::new(store.clone(), report.clone(), backlogs.clone()),
            subscriptions: SubscriptionTree::default(),
            subscription_count: 0,
            subscription_bytes: 0,
            retained: RetainedStore::new(store.clone(), backlogs),
            replays: Replays::default(),
            wills: Wills::new(store.clone()),
            inbox: Inbox::default(),
            ready: Ready::new(waker),
            commits: Commits::default(),
            bridges: Vec::new(),
            received: 0,
            delivered: 0,
            next_tick: now,
            next_inbox_check: now,
            is_stopping: false,
            store,
            report,
        }
    }

    pub fn access(&self) -> &Arc<Access> {
        &self.settings.access
    }

    pub fn limits(&self) -> &Limits {
        &self.settings.limits
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping
    }
}
