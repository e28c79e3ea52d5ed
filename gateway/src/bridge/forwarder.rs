//! Forwards messages in both directions, across reconnections.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture, FutureExt};
use futures_util::stream::FuturesOrdered;
use tildemq_plugin::topic_matches;
use tokio::time::{Instant, sleep_until};

use super::Remote;
use super::codec::{Incoming, Login};
use super::echoes::Echoes;
use super::failure::{Blame, Failure, Reason};
use super::link::Link;
use super::outbound::Outbound;
use super::remote_limits::{RemoteLimits, SESSION_SECONDS};
use super::status::StatusSender;
use super::subscriptions::Subscriptions;
use crate::bridge_settings::{self, Protocol};
use crate::broker::BridgeHandle;
use crate::destination::Route;
use crate::report::Loss;
use crate::store::records::Message;

/// So many inbound messages, or bytes of them, may wait for the router and the disk at once.
const MAX_RECEIVING: usize = 256;
const MAX_RECEIVING_BYTES: usize = 512 << 10;

/// A link that comes and goes is not logged each time.
const LOG_PAUSE: Duration = Duration::from_secs(600);

/// An inbound message's packet id and size, and whether it may be acknowledged.
type Receiving<'a> = BoxFuture<'a, (u16, usize, bool)>;

pub struct Forwarder<'a> {
    handle: &'a BridgeHandle,
    remote: &'a Remote,
    /// With their filters as the other broker has them.
    inbound: Vec<Route>,
    keeps_session: bool,
    subscriptions: Subscriptions<'a>,
    outbound: Outbound<'a>,
    status: StatusSender<'a>,
    /// In order, as their acknowledgements must be [MQTT-4.6.0-2].
    receiving: FuturesOrdered<Receiving<'a>>,
    receiving_bytes: usize,
    link_logged: Option<Instant>,
    echoes: Echoes,
    /// Set when a packet of ours may have ended a connection. The next connection must answer a ping before anything
    /// else is sent, to show that it would not have ended anyway.
    needs_ping_first: bool,
    /// Limits that the other broker has given in a DISCONNECT, and not in its CONNACK.
    refuses_retained: bool,
    refuses_qos_1: bool,
}

pub struct Disconnection {
    pub cause: String,
    /// The other broker may have closed the connection to refuse a packet. The next connection tests that.
    pub may_be_refusal: bool,
    pub was_connected: bool,
}

impl<'a> Forwarder<'a> {
    pub fn new(handle: &'a BridgeHandle, remote: &'a Remote) -> Forwarder<'a> {
        let inbound = remote.settings.inbound().into_iter();
        let inbound: Vec<_> = inbound
            .map(|route| Route { filter: format!("{}{}", route.prefix, route.filter), ..route })
            .collect();
        // With a new client id at each start, the other broker would pile up abandoned sessions.
        let has_stable_id = handle.is_durable() || remote.settings.client_id.is_some();
        Forwarder {
            handle,
            remote,
            keeps_session: has_stable_id && !inbound.is_empty(),
            subscriptions: Subscriptions::new(handle, inbound.iter().map(|route| route.filter.clone())),
            inbound,
            outbound: Outbound::new(handle, remote),
            status: StatusSender::new(handle),
            receiving: FuturesOrdered::new(),
            receiving_bytes: 0,
            link_logged: None,
            echoes: Echoes::default(),
            needs_ping_first: false,
            refuses_retained: false,
            refuses_qos_1: false,
        }
    }

    /// Connects, and returns why that ended.
    pub async fn run(&mut self, node: &bridge_settings::Remote) -> Disconnection {
        let login = Login {
            id: &self.handle.client_id,
            session_seconds: self.keeps_session.then_some(SESSION_SECONDS),
            status: self.handle.status.as_ref(),
        };
        let mut link = match Link::connect(self.remote, node, &login).await {
            Ok(link) => link,
            Err(failure) => {
                return Disconnection { cause: failure.cause, may_be_refusal: false, was_connected: false };
            }
        };
        link.limits.supports_retain &= !self.refuses_retained;
        link.limits.supports_qos_1 &= !self.refuses_qos_1;
        self.handle.set_connected(true);
        if self.link_logged.is_none_or(|time| time.elapsed() > LOG_PAUSE) {
            self.link_logged = Some(Instant::now());
            tracing::info!("the bridge {} has connected to {}:{}", self.handle.name, node.host, node.port);
        }
        self.warn_of_limits(&link.limits);
        self.subscriptions.connected(&link);
        self.status.connected();
        self.outbound.connected().await;

        let Err(failure) = self.exchange(&mut link).await;
        self.handle.set_connected(false);
        (self.receiving, self.receiving_bytes) = (FuturesOrdered::new(), 0);
        let was_overdue = self.outbound.deadline(&link).is_some_and(|deadline| deadline <= Instant::now());
        let by_filter = self.subscriptions.disconnected(&failure);
        let may_be_refusal = self.outbound.disconnected(&failure, was_overdue).await || by_filter;
        self.needs_ping_first = may_be_refusal || self.needs_ping_first && !link.has_answered_a_ping();
        Disconnection { cause: failure.cause, may_be_refusal, was_connected: true }
    }

    fn warn_of_limits(&self, limits: &RemoteLimits) {
        if self.keeps_session {
            if let Some(seconds) = limits.session_seconds.filter(|seconds| *seconds < SESSION_SECONDS) {
                self.handle.warn(format_args!(
                    "the other broker grants a session expiry of {seconds} seconds, not 30 days; \
                     a longer outage loses inbound messages"
                ));
            }
            if self.subscriptions.has_any_granted() && !limits.has_session {
                self.handle.warn(
                    "the other broker has not kept the session, so inbound messages may have been lost",
                );
            }
        }
        if !self.remote.settings.outbound().is_empty() {
            if !limits.supports_qos_1 {
                self.handle.warn("the other broker takes only QoS 0, so it cannot say if it drops a message");
            }
            if !limits.supports_retain {
                self.handle
                    .warn("the other broker retains nothing, so messages cross without their retain flag");
            }
        }
    }

    async fn exchange(&mut self, link: &mut Link) -> Result<Infallible, Failure> {
        if self.needs_ping_first {
            link.ping();
        }
        // Kept across iterations, or steady inbound traffic would cancel the read each time.
        let mut reading = std::pin::pin!(Fuse::terminated());
        loop {
            // Read first, so that a timer that is not yet due in `send` still counts as pending below.
            let now = Instant::now();
            self.send(link).await;
            if reading.is_terminated()
                && let Some(row) = self.outbound.wants_after()
            {
                reading.set(self.handle.spooled_after(row).fuse());
            }
            let starts = [self.subscriptions.due(), self.outbound.held_until(), self.status.wake()]
                .into_iter()
                .flatten();
            let wake =
                starts.filter(|start| *start > now).fold(self.deadline(link).min(link.next_ping()), Ord::min);
            let has_room = self.receiving.len() < MAX_RECEIVING && self.receiving_bytes < MAX_RECEIVING_BYTES;
            tokio::select! {
                biased;
                Some((packet_id, bytes, is_stored)) = self.receiving.next() => {
                    self.receiving_bytes -= bytes;
                    if !is_stored {
                        return Err(Failure::of_link("a message from it could not be stored"));
                    }
                    self.subscriptions.extend_deadline(link);
                    link.acknowledge(packet_id)?;
                }
                messages = &mut reading => self.outbound.enqueue(messages),
                packet = link.next(), if has_room => self.handle(link, packet?).await?,
                () = sleep_until(wake), if has_room => self.check_deadline(link)?,
            }
        }
    }

    async fn send(&mut self, link: &mut Link) {
        if link.next_ping() <= Instant::now() {
            link.ping();
        }
        if self.needs_ping_first && !link.has_answered_a_ping() {
            return;
        }
        if self.outbound.is_idle() {
            self.subscriptions.send(link);
            if !self.subscriptions.is_due() {
                self.status.send_if_due(link);
            }
        }
        if !self.subscriptions.is_due() && !self.status.holds_spool() {
            let is_echoed = self.remote.settings.protocol == Protocol::V3;
            let on_send = |message: &Message| {
                if is_echoed && route_of(&self.inbound, &message.topic).is_some() {
                    self.echoes.expect(&message.topic, &message.payload);
                }
            };
            self.outbound.send(link, on_send).await;
        }
    }

    fn deadline(&self, link: &Link) -> Instant {
        [self.subscriptions.deadline(), self.outbound.deadline(link)]
            .into_iter()
            .flatten()
            .fold(link.deadline(), Ord::min)
    }

    fn check_deadline(&self, link: &Link) -> Result<(), Failure> {
        let now = Instant::now();
        if now < self.deadline(link) {
            Ok(())
        } else if now < link.deadline()
            && (self.outbound.is_ignored(link) || self.subscriptions.deadline().is_some())
        {
            Err(Failure::new(Blame::Unclear, "it answers pings, but sent no acknowledgement"))
        } else {
            Err(Failure::of_link("it has gone silent"))
        }
    }

    async fn handle(&mut self, link: &mut Link, packet: Incoming) -> Result<(), Failure> {
        match packet {
            Incoming::Publish(message, packet_id) => {
                self.receive(Some(*message), packet_id);
                Ok(())
            }
            // Unacknowledged, it would come again on each connection.
            Incoming::TooLarge(topic, packet_id) => {
                self.handle.warn(format_args!(
                    "a message on {topic:?} was over limits.packet_bytes, and was dropped"
                ));
                self.handle.lost(Loss::TooLarge);
                self.receive(None, packet_id);
                Ok(())
            }
            Incoming::PubAck(packet_id, reason) if self.status.answered(packet_id, &reason) => Ok(()),
            Incoming::PubAck(packet_id, reason) => {
                let is_cluster = self.remote.settings.address.0.len() > 1;
                if is_cluster && reason.code == Reason::NO_SUBSCRIBERS {
                    self.handle.warn("the cluster has dropped messages to which nobody has subscribed");
                }
                self.outbound.answered(packet_id, Reason { is_from_cluster: is_cluster, ..reason }).await
            }
            Incoming::SubAck(packet_id, reasons) => self.subscriptions.answered(packet_id, &reasons),
            Incoming::PingResp => {
                self.outbound.ping_answered(link);
                Ok(())
            }
            Incoming::Disconnect(reason) => {
                self.refuses_retained |= reason.code == Reason::RETAIN_NOT_SUPPORTED;
                self.refuses_qos_1 |= reason.code == Reason::QOS_NOT_SUPPORTED;
                Err(reason.into())
            }
            Incoming::ConnAck { .. } => Err(Failure::of_link("it sent a second CONNACK")),
        }
    }

    /// One that is not routed is still acknowledged in its turn.
    fn receive(&mut self, message: Option<Message>, packet_id: u16) {
        let bytes = message.as_ref().map_or(0, |message| message.payload.len());
        let route = |mut message: Message| {
            // The remote session may still have subscriptions that were removed from the config.
            let route = route_of(&self.inbound, &message.topic)?;
            if self.echoes.is_echo(&message.topic, &message.payload) {
                return None;
            }
            message.topic = message.topic.get(route.prefix.len()..).unwrap_or_default().into();
            Some(self.handle.receive(message, self.remote.settings.protocol == Protocol::V5))
        };
        let stored = message.and_then(route);
        self.receiving_bytes += bytes;
        self.receiving.push_back(Box::pin(async move {
            (packet_id, bytes, if let Some(stored) = stored { stored.await } else { true })
        }));
    }
}

fn route_of<'a>(routes: &'a [Route], topic: &str) -> Option<&'a Route> {
    routes.iter().find(|route| topic_matches(&route.filter, topic))
}
