//! What the broker keeps for one client id, with or without a connection.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::backlog::{Backlog, Keeping, Total};
use super::ids::{ClientId, ConnectionId, SessionId};
use super::queued::{Cause, Queued};
use super::ready::Ready;
use super::receipts::Receipts;
use super::subscriptions::{Options, SubscriptionName};
use crate::access::Rights;
use crate::report::Report;
use crate::store::{Key, StorageTime, Store, Table, records};

/// MQTT 5's session expiry for "never".
pub const NEVER: u32 = u32::MAX;

pub struct Session {
    pub client: ClientId,
    pub connection: Option<ConnectionId>,
    /// Its connection has been told that there is something to send.
    pub has_woken: bool,
    pub rights: Rights,
    pub subscriptions: HashMap<SubscriptionName, Options>,
    /// How many of those are queries.
    pub queries: usize,
    /// How many plain deliveries to it are [held](super::Publication::held).
    pub held_messages: usize,
    pub backlog: Backlog,
    pub receipts: Receipts,
    /// It was made to outlive its connection.
    pub is_persistent: bool,
    /// Of a persistent session, where there is a data folder.
    pub store: Option<Store>,
    /// Whose it is, and how long it lasts.
    pub record: records::Session,
    ends: Option<Instant>,
}

impl Session {
    /// Takes on its row of the store. A client that was connected at a crash counts as leaving now.
    pub fn restore(&mut self, record: records::Session, now: Instant) {
        let left = record.ends.map(StorageTime::time_left);
        self.record = record;
        self.start_expiring(self.record.expiry_seconds, left, now);
    }

    pub fn connect(&mut self, connection: ConnectionId, record: records::Session) {
        self.set_record(record);
        (self.connection, self.has_woken, self.ends) = (Some(connection), false, None);
    }

    pub fn disconnect(&mut self, expiry_seconds: Option<u32>, now: Instant) {
        self.connection = None;
        self.backlog.suspend();
        self.start_expiring(expiry_seconds.unwrap_or(self.record.expiry_seconds), None, now);
    }

    /// A clock that a power cut has set back leaves it no more than `expiry_seconds`.
    fn start_expiring(&mut self, expiry_seconds: u32, left: Option<Duration>, now: Instant) {
        let life = Duration::from_secs(expiry_seconds.into()).min(left.unwrap_or(Duration::MAX));
        self.ends = now.checked_add(life).filter(|_| expiry_seconds != NEVER);
        let ends = self.record.ends.or(self.ends.map(StorageTime::at));
        self.set_record(records::Session { expiry_seconds, ends, ..self.record.clone() });
    }

    fn set_record(&mut self, record: records::Session) {
        if let Some(store) = self.store.as_ref().filter(|_| record != self.record) {
            store.update(Key::only(Table::Sessions, &self.client), &record);
        }
        self.record = record;
    }

    pub fn send(&mut self, queued: Queued, ready: &mut Ready) -> Keeping {
        if let Some(connection) = self.connection.filter(|_| !self.has_woken) {
            self.has_woken = true;
            ready.push(connection);
        }
        self.backlog.push(queued)
    }

    pub fn has_expired(&self, now: Instant) -> bool {
        self.ends.is_some_and(|ends| ends <= now)
    }
}

/// All sessions, by number and by client id.
pub struct Sessions {
    store: Store,
    report: Report,
    by_id: HashMap<SessionId, Box<Session>>,
    ids: HashMap<ClientId, SessionId>,
    last_id: u64,
    persistent: usize,
    backlogs: Total,
}

impl Sessions {
    pub fn new(store: Store, report: Report, backlogs: Total) -> Sessions {
        let (by_id, ids) = Default::default();
        Sessions { store, report, by_id, ids, last_id: 0, persistent: 0, backlogs }
    }

    /// It has no rights and no connection yet.
    pub fn create(&mut self, client: &ClientId, is_persistent: bool) -> SessionId {
        let store = (is_persistent && self.store.is_durable()).then(|| self.store.clone());
        let session = Session {
            client: client.clone(),
            connection: None,
            has_woken: false,
            rights: Rights::none(),
            subscriptions: HashMap::default(),
            queries: 0,
            held_messages: 0,
            backlog: Backlog::new(client.clone(), store.clone(), self.report.clone(), self.backlogs.clone()),
            receipts: Receipts::new(client.clone(), store.clone()),
            is_persistent,
            store,
            record: records::Session { user: None, by_certificate: false, expiry_seconds: 0, ends: None },
            ends: None,
        };
        self.last_id += 1;
        self.persistent += usize::from(is_persistent);
        self.ids.insert(client.clone(), SessionId(self.last_id));
        self.by_id.insert(SessionId(self.last_id), session.into());
        SessionId(self.last_id)
    }

    /// Drops all but its subscriptions, here and in the store.
    pub fn remove(&mut self, id: SessionId) {
        let Some(mut session) = self.by_id.remove(&id) else { return };
        self.ids.remove(&session.client);
        self.persistent -= usize::from(session.is_persistent);
        if let Some(store) = &session.store {
            store.delete(Key::only(Table::Sessions, &session.client));
        }
        session.backlog.clear();
        session.receipts.clear();
    }

    pub fn id_of(&self, client: &str) -> Option<SessionId> {
        self.ids.get(client).copied()
    }

    #[inline]
    pub fn get(&self, id: SessionId) -> Option<&Session> {
        self.by_id.get(&id).map(|session| &**session)
    }

    pub fn get_mut(&mut self, id: SessionId) -> Option<&mut Session> {
        self.by_id.get_mut(&id).map(|session| &mut **session)
    }

    pub fn iter(&self) -> impl Iterator<Item = (SessionId, &Session)> {
        self.by_id.iter().map(|(id, session)| (*id, &**session))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (SessionId, &mut Session)> {
        self.by_id.iter_mut().map(|(id, session)| (*id, &mut **session))
    }

    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    pub fn persistent_count(&self) -> usize {
        self.persistent
    }

    pub fn backlog_bytes(&self) -> usize {
        self.backlogs.get()
    }

    /// The part of that which SUBSCRIBEs have asked for.
    pub fn replay_bytes(&self) -> usize {
        self.backlogs.of(Cause::Subscribe)
    }
}
