//! The events of a connection that the hub has to hear of.

use std::sync::Arc;

use async_trait::async_trait;
use rmqtt::codec::v5::PublishAckReason;
use rmqtt::context::ServerContext;
use rmqtt::hook::{Handler, HookResult, Parameter, ReturnType, Type};
use rmqtt::inflight::{MomentStatus, OutInflightMessage};
use rmqtt::net::MqttError;
use rmqtt::session::Session;
use rmqtt::types::{AuthResult, ConnectInfo, From, Publish, PublishAclResult, PublishResult, QoS, Reason};

use super::Wire;
use crate::access::Denial;
use crate::broker::report::Refused;

struct Hooks(Arc<Wire>);

pub async fn register(context: &ServerContext, wire: &Arc<Wire>) {
    let register = context.extends.hook_mgr().register();
    for event in [
        Type::ClientAuthenticate,
        Type::MessagePublishCheckAcl,
        Type::MessageDelivered,
        Type::MessageAcked,
        Type::MessageDropped,
        Type::ClientDisconnected,
    ] {
        register.add(event, Box::new(Hooks(wire.clone()))).await;
    }
    register.start().await;
}

#[async_trait]
impl Handler for Hooks {
    async fn hook(&self, event: &Parameter, _: Option<HookResult>) -> ReturnType {
        match event {
            // Boxed, or its large future would be allocated for every message too.
            Parameter::ClientAuthenticate(request) => {
                return (false, Some(HookResult::AuthResult(Box::pin(self.log_in(request)).await)));
            }
            // Only superusers skip this, and there are none.
            Parameter::MessagePublishCheckAcl(session, packet) => {
                if let Err(answer) = self.publish(session, packet).await {
                    return (false, Some(HookResult::PublishAclResult(PublishAclResult(answer))));
                }
            }
            Parameter::MessageDelivered(session, from, packet) => self.writing(session, from, packet).await,
            Parameter::MessageAcked(session, _, packet) => {
                if let (Some(session), Some(id)) =
                    (self.0.hub.lock().session_of(&session.id), packet.packet_id)
                {
                    session.backlog.acknowledged(id.get());
                }
            }
            Parameter::MessageDropped(Some(id), _, _, Reason::MessageExpiration) => {
                self.0.hub.lock().take_back(id);
            }
            Parameter::ClientDisconnected(session, reason) => self.disconnected(session, reason).await,
            _ => {}
        }
        (true, None)
    }
}

impl Hooks {
    async fn log_in(&self, request: &ConnectInfo) -> AuthResult {
        let (Wire { hub, limiter, logins, .. }, id) = (&*self.0, request.id());
        let Some(caller) = self.0.caller(id) else { return AuthResult::NotAuthorized };
        let (access, user) = (hub.lock().access.clone(), request.username().map(|user| &**user));
        let outcome =
            access.log_in(limiter, &caller, user, request.password().map_or(&[], |password| password)).await;
        let mut hub = hub.lock();
        let (answer, reason) = match outcome {
            Ok(login) if hub.belongs_to_another(&id.client_id, &login) => {
                (AuthResult::NotAuthorized, "another user's session has that client id")
            }
            Ok(login) => {
                logins.lock().insert(id.clone(), login);
                return AuthResult::Allow(false, None);
            }
            Err(Denial::NoLogin) => (AuthResult::NotAuthorized, "it needs a user name and a password"),
            Err(Denial::WrongPassword) => {
                (AuthResult::BadUsernameOrPassword, "the user name or the password is wrong")
            }
            // With no login noted, the next step says "server unavailable", which this one cannot.
            Err(Denial::Busy) => (AuthResult::Allow(false, None), "too many passwords wait to be checked"),
        };
        let (address, user) = (caller.address.ip(), user.unwrap_or_default());
        let details = format_args!("{reason} (from {address}, user {user:?}, client {:?})", id.client_id);
        hub.report.refused(Refused::Login, (address, user, reason), details);
        answer
    }

    /// rmqtt acknowledges the message when this returns, unless it returns an error.
    async fn publish(&self, session: &Session, packet: &Publish) -> Result<(), PublishResult> {
        let routed = self.0.hub.lock().publish(&session.id, packet)?;
        let is_owed = packet.qos != QoS::AtMostOnce;
        if routed.is_written(&self.0.store, is_owed).await && !routed.has_no_room || !is_owed {
            return Ok(());
        }
        let (client, reason) = (&session.id.client_id, "it was delivered, but there is no room to store it");
        let details = format!("{reason} (client {client:?}, topic {:?})", packet.topic);
        self.0.hub.lock().report.refused(Refused::Acknowledgement, client, details);
        let is_v5 = session.connect_info().await.is_ok_and(|request| matches!(*request, ConnectInfo::V5(..)));
        Err(PublishResult::reason_code(PublishAckReason::QuotaExceeded, Some(reason.into()), !is_v5))
    }

    async fn writing(&self, session: &Session, from: &From, packet: &Publish) {
        let status = match packet.qos {
            QoS::AtMostOnce => {
                self.0.hub.lock().taken(&session.id, None);
                return;
            }
            QoS::AtLeastOnce => MomentStatus::UnAck,
            QoS::ExactlyOnce => MomentStatus::UnReceived,
        };
        // rmqtt notes a message as in flight only after the write, and so loses one whose write fails.
        let mut in_flight = session.out_inflight().write().await;
        in_flight.push_back(OutInflightMessage::new(status, from.clone(), packet.clone()));
        let must_store = self.0.hub.lock().taken(&session.id, packet.packet_id);
        drop(in_flight);
        if must_store {
            self.0.store.commit().await;
        }
    }

    async fn disconnected(&self, session: &Session, reason: &Reason) {
        let client = &session.id.client_id;
        tracing::debug!("client {client:?} disconnected: {:?}", reason.to_string());
        let farewell = session.disconnect().await.ok().flatten();
        let mut in_flight = session.out_inflight().write().await;
        let mut hub = self.0.hub.lock();
        if let Some(fault) = fault(reason) {
            let details = format_args!("client {client:?}: {fault}");
            hub.report.warnings.warn("connection closed", client, details);
        }
        hub.disconnect(&session.id, farewell.as_ref(), in_flight.to_inflight_messages());
    }
}

/// What the client did wrong, if it did not merely leave or vanish.
fn fault(reason: &Reason) -> Option<String> {
    match reason {
        Reason::Reasons(reasons) => reasons.iter().find_map(fault),
        // rmqtt gives decoding errors as text, a broken socket among them.
        Reason::Error(text) if text.starts_with("io error") => None,
        // Without the dump of an unexpected packet, which may be a CONNECT with a password.
        Reason::Error(text) => text.split(", V").next().map(str::to_owned),
        Reason::ProtocolError(_)
        | Reason::SubscribeFailed(_)
        | Reason::UnsubscribeFailed(_)
        | Reason::MqttError(MqttError::WriteTimeout) => Some(reason.to_string()),
        _ => None,
    }
}
