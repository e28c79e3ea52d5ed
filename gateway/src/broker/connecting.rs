//! The life of a session: who may begin or resume one, and when it ends.

use std::num::NonZeroU16;
use std::time::Instant;

use anyhow::{bail, ensure};
use rmqtt::inflight::{OutInflight, OutInflightMessage};
use rmqtt::types::{ClientId, ConnectInfo, Disconnect, Id};

use super::connection::Connection;
use super::hub::Hub;
use super::report::Refused;
use super::session::{Session, expiry_seconds};
use crate::access::Login;

impl Hub {
    /// Whether a client id is another user's, who may still come back for it.
    pub fn belongs_to_another(&self, client: &str, login: &Login) -> bool {
        let Some(terms) = self.sessions.get(client).map(|session| &session.terms) else { return false };
        let is_other = |owner: &str| {
            login.user() != Some(owner) && (terms.by_certificate || self.access.has_user(owner))
        };
        terms.user.as_deref().is_some_and(is_other)
    }

    /// Whether a client that connects now finds a session to resume.
    pub fn keeps_session(&mut self, client: &ClientId, login: &Login, clean_start: bool) -> bool {
        self.settle(client, Instant::now());
        // What was kept for a user who is gone is not for whoever comes next.
        let owner = self.sessions.get(client).and_then(|session| session.terms.user.as_deref());
        let is_orphaned = owner.is_some() && owner != login.user();
        if (clean_start || is_orphaned) && self.connection(client).is_none() {
            self.end_session(client);
        }
        self.sessions.contains_key(client)
    }

    /// Gives a connection its session. `in_flight` is the connection's own.
    pub fn connect(
        &mut self,
        connection: Connection,
        request: &ConnectInfo,
        in_flight: &mut OutInflight,
    ) -> anyhow::Result<()> {
        let (client, limits) = (ClientId::from(&**request.client_id()), self.config.limits);
        let is_persistent = expiry_seconds(request, &limits) > 0;
        if let Err(reason) = self.check_arrival(&client, &connection.login, is_persistent) {
            self.report.refused(
                Refused::Connection,
                reason.to_string(),
                format_args!("{reason} (client {client:?})"),
            );
            bail!(reason);
        }
        tracing::debug!("client {client:?} connected");
        let session = self.sessions.entry(client.clone()).or_insert_with(|| {
            self.persistent_sessions += usize::from(is_persistent);
            Session::new(client.clone(), is_persistent, &self.store, &self.backlogs)
        });
        let earlier =
            std::mem::replace(&mut session.rights, self.access.rights(&client, connection.login.user()));
        let has_other_rights = earlier != session.rights;
        if session.terms.user.as_deref() != connection.login.user() {
            session.backlog.drop_forbidden(&session.rights, &mut self.report);
        }
        session.backlog.resume(&connection, in_flight, &mut self.report);
        session.connect(connection, request, &limits);
        self.connected += 1;
        if has_other_rights {
            self.renew_situations(&client);
        }
        Ok(())
    }

    fn check_arrival(&self, client: &str, login: &Login, is_persistent: bool) -> anyhow::Result<()> {
        let limits = &self.config.limits;
        ensure!(!self.stopping, "the broker is stopping");
        ensure!(self.access.admits(login), "the users changed while the client logged in");
        ensure!(
            self.connection(client).is_none() && !self.belongs_to_another(client, login),
            "two clients connected with one id at once"
        );
        ensure!(self.connected < limits.connections.get(), "limits.connections is reached");
        let has_room = self.persistent_sessions < limits.persistent_sessions.get();
        ensure!(
            has_room || !is_persistent || self.sessions.contains_key(client),
            "limits.persistent_sessions is reached"
        );
        Ok(())
    }

    /// The session of a connection that has been neither ended nor taken over.
    pub fn session_of(&mut self, id: &Id) -> Option<&mut Session> {
        self.sessions.get_mut(&id.client_id).filter(|session| session.is_connected_by(id))
    }

    /// Notes that a connection has ended, unless that is known already.
    pub fn disconnect(&mut self, id: &Id, farewell: Option<&Disconnect>, in_flight: Vec<OutInflightMessage>) {
        if let Some(session) = self.session_of(id) {
            session.disconnect(farewell, in_flight);
            self.connected -= 1;
            self.settle(&id.client_id, Instant::now());
        }
    }

    /// See [`super::backlog::Backlog::taken`].
    pub fn taken(&mut self, id: &Id, packet_id: Option<NonZeroU16>) -> bool {
        let Some(session) = self.sessions.get_mut(&id.client_id).filter(|s| s.is_connected_by(id)) else {
            return false;
        };
        let must_store = session.backlog.taken(packet_id);
        session.hand_over(&mut self.report);
        must_store
    }

    /// See [`super::backlog::Backlog::take_back`].
    pub fn take_back(&mut self, id: &Id) {
        if let Some(session) = self.sessions.get_mut(&id.client_id).filter(|s| s.is_connected_by(id)) {
            session.backlog.take_back();
            session.hand_over(&mut self.report);
        }
    }

    pub fn settle_all(&mut self, now: Instant) {
        // rmqtt calls no hook for a connection that breaks before its CONNACK.
        let broken: Vec<_> =
            self.connections().filter(|connection| connection.commands.is_closed()).cloned().collect();
        for Connection { wire, .. } in broken {
            let in_flight = wire.out_inflight().try_write().map(|mut w| w.to_inflight_messages());
            self.disconnect(&wire.id, None, in_flight.unwrap_or_default());
        }
        let mut due = Vec::new();
        for (client, session) in &mut self.sessions {
            session.backlog.drop_expired(&mut self.report);
            due.extend((session.has_expired(now) || session.will_is_due(now)).then(|| client.clone()));
        }
        due.iter().for_each(|client| self.settle(client, now));
    }

    /// Publishes an absent client's will and ends its session, each if its time has come.
    fn settle(&mut self, client: &ClientId, now: Instant) {
        let Some(session) = self.sessions.get_mut(client) else { return };
        if session.has_expired(now) {
            self.end_session(client);
        } else if session.will_is_due(now) {
            self.publish_will(client);
        }
    }

    fn end_session(&mut self, client: &ClientId) {
        let names = self
            .sessions
            .get(client)
            .map(|session| session.subscriptions.keys().cloned().collect::<Vec<_>>());
        for name in names.unwrap_or_default() {
            self.withdraw(client, &name);
        }
        self.publish_will(client);
        if let Some(mut session) = self.sessions.remove(client) {
            session.end(&mut self.report);
            self.persistent_sessions -= usize::from(session.is_persistent);
        }
    }
}
