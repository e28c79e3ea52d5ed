//! The life of a session: who may begin or resume one, and when it ends.

use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use rmqtt_codec::v5::{self, ConnectAckReason as Ack, DisconnectReasonCode as Code};

use super::codec::{Disconnection, Rejection};
use super::connection::{Acceptance, Wait};
use super::driving::{LoginRequest, Step, count_buffers};
use super::session::NEVER;
use super::{ClientId, ConnectionId, Core, Job, Publication, Publisher, SessionId, Settings, wills};
use crate::access::{Denial, Login};
use crate::clock::Now;
use crate::report::Refused;
use crate::store::records;
use crate::topic;

/// The longest that a new connection waits for the packets of the one that it takes over.
const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_CLIENT_ID: usize = 1024;
/// A will up to this weight is always taken. Larger ones share `limits.will_bytes`.
const SMALL_WILL_BYTES: usize = 2048;

impl Core {
    pub(super) fn begin_login(&mut self, id: ConnectionId, request: Box<v5::Connect>, now: Now) -> Step {
        if let Err(rejection) = check_request(&request) {
            self.refuse_connection(id, rejection.1);
            self.reject(id, rejection, now);
            return Step::Served;
        }
        let login = LoginRequest {
            user: request.username.clone(),
            password: request.password.clone().unwrap_or_default(),
        };
        if let Some(client) = self.clients.get_mut(&id) {
            client.request = Some(request);
        }
        // The queue of passwords has a bound of its own, and a fairer one than that the oldest goes.
        self.pending.remove(&id);
        Step::Login(login)
    }

    pub fn finish_login(&mut self, id: ConnectionId, outcome: Result<Login, Denial>, now: Now) {
        match outcome {
            Ok(login) if self.supersede(id, &login) => {
                _ = self.takeovers.insert(id, (login, now.steady + TAKEOVER_TIMEOUT))
            }
            outcome => self.answer_login(id, outcome, now),
        }
    }

    /// Returns whether the client's older connection has packets left, and hurries those. A client that has published,
    /// said DISCONNECT and come back at once would otherwise lose its messages, and have its will published.
    fn supersede(&mut self, id: ConnectionId, login: &Login) -> bool {
        let request = self.clients.get(&id).and_then(|client| client.request.as_ref());
        let client = request
            .map(|request| &request.client_id)
            .filter(|client| !self.belongs_to_another(client, login));
        let older = client.and_then(|client| self.sessions.get(self.sessions.id_of(client)?)?.connection);
        let Some(older) = older.filter(|older| self.has_packet(*older)) else { return false };
        self.clients.entry(older).and_modify(|older| older.is_superseded = true);
        self.ready.push(older);
        true
    }

    pub(super) fn continue_takeovers(&mut self, now: Now) {
        for (id, (login, deadline)) in std::mem::take(&mut self.takeovers) {
            if now.steady < deadline && self.supersede(id, &login) {
                self.takeovers.insert(id, (login, deadline));
            } else {
                self.answer_login(id, Ok(login), now);
            }
        }
    }

    fn answer_login(&mut self, id: ConnectionId, outcome: Result<Login, Denial>, now: Now) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        let (Some(request), address) = (client.request.take(), client.address) else { return };
        let rejection = match outcome {
            Ok(login) if self.belongs_to_another(&request.client_id, &login) => {
                Rejection(Ack::NotAuthorized, "another user's session has that client id")
            }
            Ok(login) => {
                let client = request.client_id.clone();
                if let Err(rejection @ Rejection(_, reason)) = self.connect(id, *request, login, now) {
                    self.report.refused(
                        Refused::Connection,
                        reason,
                        format_args!("{reason} (client {client:?})"),
                    );
                    self.reject(id, rejection, now);
                }
                return;
            }
            Err(Denial::NoLogin) => Rejection(Ack::NotAuthorized, "it needs a user name and a password"),
            Err(Denial::WrongPassword) => {
                Rejection(Ack::BadUserNameOrPassword, "the user name or the password is wrong")
            }
            Err(Denial::Busy) => Rejection(Ack::ServerUnavailable, "too many passwords wait to be checked"),
        };
        let (user, client, reason) = (request.username.unwrap_or_default(), request.client_id, rejection.1);
        let details = format_args!("{reason} (from {address}, user {user:?}, client {client:?})");
        self.report.refused(Refused::Login, (address, &user, reason), details);
        self.reject(id, rejection, now);
    }

    fn reject(&mut self, id: ConnectionId, rejection: Rejection, now: Now) {
        if let Some(client) = self.clients.get_mut(&id) {
            client.connection.reject(rejection);
        }
        self.close(id, None, now);
    }

    /// Whether a client id is another user's, who may still come back for it.
    fn belongs_to_another(&self, client: &str, login: &Login) -> bool {
        let Some(session) = self.sessions.id_of(client).and_then(|id| self.sessions.get(id)) else {
            return false;
        };
        session.record.user.as_deref().is_some_and(|owner| {
            login.user() != Some(owner)
                && (session.record.by_certificate || self.settings.access.has_user(owner))
        })
    }

    fn connect(
        &mut self,
        id: ConnectionId,
        mut request: v5::Connect,
        login: Login,
        now: Now,
    ) -> Result<(), Rejection> {
        let is_v5 = self.clients.get(&id).is_some_and(|client| client.connection.is_v5());
        let limits = self.settings.limits;
        // [MQTT-3.1.3-6]
        let assigned =
            request.client_id.is_empty().then(|| ClientId::from(format!("{:032x}", fastrand::u128(..))));
        let client = assigned.clone().unwrap_or_else(|| (*request.client_id).into());
        let expiry_seconds = match request.session_expiry_interval_secs {
            NEVER if !is_v5 => limits.session_expiry_seconds.map_or(NEVER, NonZeroU32::get),
            asked => asked,
        };
        // Only MQTT 5 can be told, by [MQTT-3.2.2-21].
        let keep_alive =
            match (limits.keep_alive_seconds.filter(|_| is_v5), NonZeroU16::new(request.keep_alive)) {
                (Some(most), asked) => asked.unwrap_or(most).min(most).get(),
                (None, _) => request.keep_alive,
            };
        let will = request
            .last_will
            .take()
            .map(|will| (will.will_delay_interval_sec.unwrap_or(0), wills::message(will)));
        if will.as_ref().is_some_and(|(_, message)| message.has_null_in_properties()) {
            return Err(Rejection(Ack::MalformedPacket, "a property of its will holds a null character"));
        }
        let will_bytes = will.as_ref().map_or(0, |(_, message)| message.weight());
        self.check_arrival(&client, &login, expiry_seconds > 0, will_bytes)?;

        let resumed = self.take_over(&client, &login, request.clean_start, now);
        let session_id = resumed.unwrap_or_else(|| self.sessions.create(&client, expiry_seconds > 0));
        let (Some(session), Some(own)) = (self.sessions.get_mut(session_id), self.clients.get_mut(&id))
        else {
            return Ok(());
        };
        tracing::debug!("client {client:?} connected");
        let earlier =
            std::mem::replace(&mut session.rights, self.settings.access.rights(&client, login.user()));
        if session.record.user.as_deref() != login.user() {
            session.backlog.drop_forbidden(&session.rights);
        }
        if earlier != session.rights && session.queries > 0 {
            self.inbox.push(Job::RenewRights(session_id));
        }
        let (user, by_certificate) =
            (login.user().map(String::from), matches!(login, Login::Certificate { .. }));
        session.connect(id, records::Session { user, by_certificate, expiry_seconds, ends: None });
        // [MQTT-3.1.3-9]
        let had_will = self.wills.take(&client).is_some();
        let has_stored_will = will.is_some_and(|(delay, message)| {
            self.wills.insert(&client, message, login.user(), (delay, keep_alive))
        });
        let must_store = session.store.is_some() || has_stored_will || had_will;
        let wait = if must_store { Wait::Store(self.commits.request(id)) } else { Wait::NOTHING };
        let acceptance =
            Acceptance { session_present: resumed.is_some(), assigned_client_id: assigned, keep_alive };
        own.connection.accept(acceptance, wait, now.steady);
        own.session = Some((session_id, login));
        self.connected += 1;
        self.ready.push(id);
        Ok(())
    }

    fn check_arrival(
        &self,
        client: &str,
        login: &Login,
        is_persistent: bool,
        will_bytes: usize,
    ) -> Result<(), Rejection> {
        let (limits, session) =
            (&self.settings.limits, self.sessions.id_of(client).and_then(|id| self.sessions.get(id)));
        let reason = if self.is_stopping {
            "the broker is stopping"
        } else if !self.settings.access.admits(login) {
            "the users changed while the client logged in"
        } else if self.connected >= limits.connections && session.is_none_or(|own| own.connection.is_none()) {
            "limits.connections is reached"
        } else if is_persistent
            && self.sessions.persistent_count() >= limits.persistent_sessions
            && session.is_none_or(|own| !own.is_persistent)
        {
            "limits.persistent_sessions is reached"
        } else if will_bytes > SMALL_WILL_BYTES && self.wills.bytes() + will_bytes > limits.will_bytes {
            "there is no room for so large a will"
        } else {
            return Ok(());
        };
        Err(Rejection(Ack::ServerUnavailable, reason))
    }

    /// Ends the client's older connection, and returns the session that it is to resume.
    fn take_over(
        &mut self,
        client: &ClientId,
        login: &Login,
        clean_start: bool,
        now: Now,
    ) -> Option<SessionId> {
        // The client is back, so the restart was no end of it.
        if self.wills.is_restored(client) && self.wills.take(client).is_some() {
            self.store.hurry();
        }
        let id = self.sessions.id_of(client)?;
        if let Some(old) = self.sessions.get(id)?.connection {
            // [MQTT-3.1.4-3]
            let reason = "another connection has this client id";
            self.close(old, Some(Disconnection(Code::SessionTakenOver, reason)), now);
        }
        let session = self.sessions.get(id)?;
        // What was kept for a user who is gone is not for whoever comes next.
        let is_orphaned = session.record.user.as_deref().is_some_and(|owner| Some(owner) != login.user());
        // [MQTT-3.1.2-4]
        if clean_start || is_orphaned || session.has_expired(now.steady) {
            self.end_session(id, now);
            return None;
        }
        Some(id)
    }

    /// For a client's DISCONNECT.
    pub(super) fn disconnect(
        &mut self,
        id: ConnectionId,
        packet: &v5::Disconnect,
        now: Now,
    ) -> Result<(), Disconnection> {
        let session = self.clients.get(&id).and_then(|client| self.sessions.get(client.session_id()?));
        let Some(session) = session else { return Ok(()) };
        // Section 3.14.2.2.2. It is then no valid DISCONNECT, so the will stands.
        if session.record.expiry_seconds == 0
            && packet.session_expiry_interval_secs.is_some_and(|asked| asked > 0)
        {
            let reason = "a session that ends with its connection cannot be given an expiry later";
            return Err(Disconnection(Code::ProtocolError, reason));
        }
        // [MQTT-3.14.4-3]. A crash must not bring it back.
        if packet.reason_code == Code::NormalDisconnection && self.wills.take(&session.client).is_some() {
            self.store.hurry();
        }
        self.detach(id, packet.session_expiry_interval_secs, now);
        self.close(id, None, now);
        Ok(())
    }

    /// For a fault of the client's, which is logged.
    pub(super) fn close_for(&mut self, id: ConnectionId, fault: Disconnection, now: Now) {
        if !matches!(fault.0, Code::ServerShuttingDown) {
            self.warn_of_closing(id, fault.1);
        }
        self.close(id, Some(fault), now);
    }

    pub(super) fn warn_of_closing(&self, id: ConnectionId, reason: &str) {
        match self.clients.get(&id).and_then(|client| self.sessions.get(client.session_id()?)) {
            Some(session) => {
                let client = &session.client;
                self.report.warn("connection closed", client, format_args!("client {client:?}: {reason}"));
            }
            None => self.refuse_connection(id, reason),
        }
    }

    pub(super) fn close(&mut self, id: ConnectionId, reason: Option<Disconnection>, now: Now) {
        self.detach(id, None, now);
        if let Some(client) = self.clients.get_mut(&id) {
            client.connection.close(reason, now.steady);
            (client.request, client.subscribing) = (None, None);
            count_buffers(client, &mut self.buffer_bytes);
            // It lingers among those that have not logged in, which are bounded.
            self.pending.insert(id);
            self.ready.push(id);
        }
    }

    /// Parts a connection from its session.
    fn detach(&mut self, connection: ConnectionId, expiry_seconds: Option<u32>, now: Now) {
        let Some(own) = self.clients.get_mut(&connection) else { return };
        let Some((id, _)) = own.session.take() else { return };
        // Otherwise whoever has its filter does this, when that is done.
        if own.subscribing.as_ref().is_some_and(|request| request.awaits.is_none()) {
            self.end_subscribing(connection, id);
        }
        let Some(session) = self.sessions.get_mut(id) else { return };
        tracing::debug!("client {:?} disconnected", session.client);
        self.connected -= 1;
        session.disconnect(expiry_seconds, now.steady);
        let client = session.client.clone();
        if session.has_expired(now.steady) {
            self.end_session(id, now);
        } else if self.wills.start_delay(&client, now.steady) {
            self.publish_will(&client, now);
        }
    }

    pub(super) fn expire_sessions(&mut self, now: Now) {
        let mut expired = Vec::new();
        for (id, session) in self.sessions.iter_mut() {
            session.backlog.drop_expired(now.steady);
            if session.has_expired(now.steady) {
                expired.push(id);
            }
        }
        for id in expired {
            self.end_session(id, now);
        }
        for client in self.wills.due(now.steady) {
            self.publish_will(&client, now);
        }
    }

    fn end_session(&mut self, id: SessionId, now: Now) {
        let Some(session) = self.sessions.get(id) else { return };
        let (client, names): (_, Vec<_>) =
            (session.client.clone(), session.subscriptions.keys().cloned().collect());
        if session.queries > 0 {
            self.inbox.push(Job::EndSession(id));
        }
        for name in &names {
            self.remove_subscription(id, name);
        }
        self.sessions.remove(id);
        // [MQTT-3.1.2-8]
        self.publish_will(&client, now);
    }

    /// While the broker stops, wills stay in the store.
    fn publish_will(&mut self, client: &ClientId, now: Now) {
        if self.is_stopping || !self.wills.has(client) {
            return;
        }
        let _atomic = self.store.atomic();
        let Some(will) = self.wills.take(client) else { return };
        let (rights, mut message) = (self.settings.access.rights(client, will.user.as_deref()), will.message);
        if self.admit(client, &message.topic, rights.may_write(&message.topic)).is_ok() {
            message.start_expiring(self.settings.limits.message_expiry_seconds, now.steady);
            let mut publication =
                Publication::new(message, Publisher::Client { id: client.clone(), rights }, now);
            if self.accept(&mut publication) {
                // Its row is gone, and a crash before it is routed would lose the alarm that it raises.
                self.store_publication(&mut publication, will.user);
                self.inbox.push(Job::Route(publication));
            }
        }
        self.store.hurry();
    }

    /// Holds every session to its rights. Returns those with queries whose rights have changed.
    pub fn reconfigure(&mut self, settings: Settings, now: Now) -> Vec<SessionId> {
        self.settings = settings;
        let mut changed = Vec::new();
        for (id, session) in self.sessions.iter_mut() {
            let rights = self.settings.access.rights(&session.client, session.record.user.as_deref());
            if std::mem::replace(&mut session.rights, rights) != session.rights {
                session.backlog.drop_forbidden(&session.rights);
                changed.extend((session.queries > 0).then_some(id));
            }
        }
        let is_void = |login: &Login| !self.settings.access.admits(login);
        let void = self
            .clients
            .iter()
            .filter(|(_, client)| client.session.as_ref().is_some_and(|(_, own)| is_void(own)));
        for id in void.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.close_for(id, Disconnection(Code::NotAuthorized, "its login is no longer valid"), now);
        }
        changed
    }

    /// Takes no more clients or messages.
    pub fn begin_stopping(&mut self) {
        self.is_stopping = true;
        self.inbox.may_gather = false;
        self.ready.wake();
    }

    /// Whether every connected client has acknowledged all that it is owed.
    pub fn is_flushed(&self) -> bool {
        self.inbox.jobs.is_empty()
            && self
                .sessions
                .iter()
                .all(|(_, session)| session.connection.is_none() || session.backlog.is_empty())
    }

    pub fn close_all(&mut self, now: Now) {
        for id in self.clients.keys().copied().collect::<Vec<_>>() {
            self.close(id, Some(Disconnection(Code::ServerShuttingDown, "the broker is stopping")), now);
        }
    }

    pub fn is_all_written(&self) -> bool {
        self.clients.values().all(|client| client.connection.is_done())
    }
}

fn check_request(request: &v5::Connect) -> Result<(), Rejection> {
    // [MQTT-4.12.0-1]
    if request.auth_method.is_some() {
        Err(Rejection(Ack::BadAuthenticationMethod, "enhanced authentication is not supported"))
    // [MQTT-1.5.4-2], [MQTT-3.1.3-8]
    } else if request.client_id.len() > LONGEST_CLIENT_ID || request.client_id.contains('\0') {
        Err(Rejection(
            Ack::ClientIdentifierNotValid,
            "a client id has at most 1,024 bytes, and no null character",
        ))
    } else if request.last_will.as_ref().is_some_and(|will| topic::check_name(&will.topic).is_err()) {
        Err(Rejection(
            Ack::TopicNameInvalid,
            "a will's topic cannot be empty, or hold `+`, `#` or a null character",
        ))
    } else {
        Ok(())
    }
}
