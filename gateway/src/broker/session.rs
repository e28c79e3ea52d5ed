//! What the broker keeps for one client id, with or without a connection.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use rmqtt::codec::v5::DisconnectReasonCode;
use rmqtt::inflight::OutInflightMessage;
use rmqtt::types::{ClientId, ConnectInfo, Disconnect, HashMap, Id, Publish};

use super::backlog::{Backlog, Keeping, Total};
use super::connection::Connection;
use super::parcel::Parcel;
use super::repeats::Repeats;
use super::report::Report;
use super::subscriptions::{Subscription, SubscriptionName};
use crate::access::{Login, Rights};
use crate::limits::Limits;
use crate::store::{Key, StorageTime, Store, Table, records};

/// MQTT 5's session expiry for "never".
const NEVER: u32 = u32::MAX;

pub struct Session {
    pub client: ClientId,
    pub connection: Option<Connection>,
    pub rights: Rights,
    pub subscriptions: HashMap<SubscriptionName, Subscription>,
    /// How many of those are queries.
    pub queries: usize,
    pub backlog: Backlog,
    pub repeats: Repeats,
    /// It was made to outlive its connection.
    pub is_persistent: bool,
    /// Of a persistent session, where there is a data folder.
    pub store: Option<Store>,
    /// Whose it is, and how long it lasts.
    pub terms: records::Session,
    will: Option<Will>,
    disconnected: Option<Instant>,
    ends: Option<Instant>,
}

struct Will {
    packet: Publish,
    delay: Duration,
}

/// How long a client wants its session to outlive the connection.
pub fn expiry_seconds(request: &ConnectInfo, limits: &Limits) -> u32 {
    match request {
        ConnectInfo::V5(_, connect) => connect.session_expiry_interval_secs,
        ConnectInfo::V3(_, connect) if connect.clean_session => 0,
        ConnectInfo::V3(..) => limits.session_expiry_seconds.map_or(NEVER, NonZeroU32::get),
    }
}

impl Session {
    /// A session with no rights and no connection yet.
    pub fn new(client: ClientId, is_persistent: bool, store: &Store, total: &Total) -> Session {
        let store = (is_persistent && store.is_durable()).then(|| store.clone());
        Session {
            connection: None,
            rights: Rights::none(),
            subscriptions: HashMap::default(),
            queries: 0,
            backlog: Backlog::new(client.clone(), store.clone(), total.clone()),
            repeats: Repeats::new(client.clone(), store.clone()),
            is_persistent,
            store,
            terms: records::Session { user: None, by_certificate: false, expiry_seconds: 0, ends: None },
            will: None,
            disconnected: None,
            ends: None,
            client,
        }
    }

    /// Takes on its row of the store. A client that was connected at a crash counts as leaving now.
    pub fn restore(&mut self, terms: records::Session) {
        let left = terms.ends.map(StorageTime::time_left);
        self.terms = terms;
        self.start_expiring(self.terms.expiry_seconds, left);
    }

    pub fn is_connected_by(&self, id: &Id) -> bool {
        self.connection.as_ref().is_some_and(|connection| connection.wire.id == *id)
    }

    /// Takes on a new connection. A will that was still being delayed is forgotten.
    pub fn connect(&mut self, connection: Connection, request: &ConnectInfo, limits: &Limits) {
        let by_certificate = matches!(connection.login, Login::Certificate { .. });
        let (user, expiry_seconds) =
            (connection.login.user().map(String::from), expiry_seconds(request, limits));
        self.set_terms(records::Session { user, by_certificate, expiry_seconds, ends: None });
        (self.connection, self.disconnected, self.ends) = (Some(connection), None, None);
        self.will = request.last_will().and_then(|will| {
            let delay = will.will_delay_interval().unwrap_or_default();
            Some(Will { packet: will.try_into().ok()?, delay })
        });
    }

    /// Ends the connection. `farewell` is the client's DISCONNECT packet, if it sent one.
    pub fn disconnect(&mut self, farewell: Option<&Disconnect>, in_flight: Vec<OutInflightMessage>) {
        (self.connection, self.disconnected) = (None, Some(Instant::now()));
        self.backlog.suspend(in_flight);
        let is_normal = |code| code == DisconnectReasonCode::NormalDisconnection;
        self.will.take_if(|_| farewell.is_some_and(|farewell| farewell.reason_code().is_none_or(is_normal)));
        let asked = match farewell {
            // A session that was to end with its connection cannot be given a longer life now.
            Some(Disconnect::V5(packet)) if self.terms.expiry_seconds > 0 => {
                packet.session_expiry_interval_secs
            }
            _ => None,
        };
        self.start_expiring(asked.unwrap_or(self.terms.expiry_seconds), None);
    }

    /// A clock that a power cut has set back leaves it no more than `expiry_seconds`.
    fn start_expiring(&mut self, expiry_seconds: u32, left: Option<Duration>) {
        let life = Duration::from_secs(expiry_seconds.into()).min(left.unwrap_or(Duration::MAX));
        self.ends = Instant::now().checked_add(life).filter(|_| expiry_seconds != NEVER);
        let ends = self.terms.ends.or(self.ends.map(StorageTime::at));
        self.set_terms(records::Session { expiry_seconds, ends, ..self.terms.clone() });
    }

    fn set_terms(&mut self, terms: records::Session) {
        if let Some(store) = self.store.as_ref().filter(|_| terms != self.terms) {
            store.update(Key::only(Table::Sessions, &self.client), &terms);
        }
        self.terms = terms;
    }

    /// Drops all but its subscriptions and its will, here and in the store.
    pub fn end(&mut self, report: &mut Report) {
        self.store.iter().for_each(|store| store.delete(Key::only(Table::Sessions, &self.client)));
        self.backlog.clear(report);
        self.repeats.keep(0);
    }

    pub fn send(&mut self, parcel: Parcel, report: &mut Report) -> Keeping {
        let keeping = self.backlog.push(parcel);
        self.hand_over(report);
        keeping
    }

    pub fn hand_over(&mut self, report: &mut Report) {
        if let Some(connection) = &self.connection {
            self.backlog.hand_over(connection, report);
        }
    }

    pub fn has_expired(&self, now: Instant) -> bool {
        self.ends.is_some_and(|ends| ends <= now)
    }

    pub fn will_is_due(&self, now: Instant) -> bool {
        let absence = self.disconnected.map(|since| now.saturating_duration_since(since));
        self.will.as_ref().zip(absence).is_some_and(|(will, absence)| absence >= will.delay)
    }

    pub fn take_will(&mut self) -> Option<Publish> {
        self.will.take().map(|will| will.packet)
    }
}
