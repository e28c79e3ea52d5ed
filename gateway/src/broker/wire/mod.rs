//! Sets rmqtt up to run connections for the hub, and to keep nothing of its own.

mod front;
mod hooks;
mod log_bridge;
mod registry;
#[cfg(unix)]
mod strangers;
mod websocket;

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use parking_lot::Mutex;
use rmqtt::context::ServerContext;
use rmqtt::fitter::{DefaultFitter, FitterManager};
use rmqtt::net::{Builder, Listener};
use rmqtt::retain::RetainStorage;
use rmqtt::server::MqttServer;
use rmqtt::subscribe::SharedSubscription;
use rmqtt::types::{ConnectInfo, FitterType, HashMap, Id, ListenerConfig, Retain, TopicFilter, TopicName};
use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::SharedHub;
use super::backlog::HANDFUL;
use crate::access::{Login, LoginLimiter, Peer};
use crate::limits::Limits;
use crate::store::Store;

/// The most QoS 1 and 2 messages that are written to a client and not yet acknowledged.
const IN_FLIGHT: NonZeroU16 = NonZeroU16::new(32).unwrap();
const TOPIC_ALIASES: u16 = 16;
const CLIENT_ID_BYTES: usize = 1024;
/// A client whose socket takes nothing for this long is disconnected.
const WRITE_TIME: Duration = Duration::from_secs(30);
/// How many connections may be on their way to a CONNACK at once.
const ARRIVALS: usize = 1024;
/// rmqtt's number for the listener that the fronts relay to. The config's listeners have their indexes.
const INNER: u16 = u16::MAX;

/// What the listeners and rmqtt's hooks share.
pub struct Wire {
    hub: SharedHub,
    store: Store,
    pub limiter: LoginLimiter,
    /// For each listener, so that a reload can renew it.
    pub tls: Mutex<Vec<Option<Arc<ServerConfig>>>>,
    /// Who is behind each connection to the inner listener, by its address there.
    relayed: Mutex<HashMap<SocketAddr, Peer>>,
    /// From the hook that checks a CONNECT to the next step, which always follows.
    logins: Mutex<HashMap<Id, Login>>,
}

impl Wire {
    pub fn new(
        hub: SharedHub,
        store: Store,
        tls: Vec<Option<Arc<ServerConfig>>>,
    ) -> anyhow::Result<Arc<Wire>> {
        let (relayed, logins) = Default::default();
        Ok(Arc::new(Wire { hub, store, limiter: LoginLimiter::new()?, tls: tls.into(), relayed, logins }))
    }

    /// `None` for one who has found the inner listener, and passed no front.
    fn caller(&self, id: &Id) -> Option<Peer> {
        let address = id.remote_addr?;
        if id.lid == INNER {
            return self.relayed.lock().get(&address).cloned();
        }
        Some(Peer {
            address,
            is_local: crate::listener::Address(id.local_addr?).is_loopback(),
            certified: None,
        })
    }
}

/// Binds each listener, and accepts clients in `tasks`. Returns the bound addresses.
pub async fn listen(
    wire: &Arc<Wire>,
    listeners: &[crate::listener::Listener],
    limits: &Limits,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<Vec<SocketAddr>> {
    let context = context().await;
    *context.extends.shared_mut().await = Box::new(registry::Registry(wire.clone()));
    *context.extends.retain_mut().await = Box::new(LeftToTheHub);
    *context.extends.shared_subscription_mut().await = Box::new(LeftToTheHub);
    *context.extends.fitter_mgr_mut().await = Box::new(NarrowWindow);
    hooks::register(&context, wire).await;
    log_bridge::install(&wire.hub);

    let (mut own, mut bound, mut inner) = (Vec::new(), Vec::new(), None);
    for (number, listener) in (0..INNER).zip(listeners) {
        let address = listener.address.0;
        let refusal = |error| explain_binding(error).context(format!("cannot listen on {address}"));
        if listener.certificate.is_none() && !listener.websocket {
            let socket = bind(address, limits).map_err(refusal)?;
            bound.push(socket.local_addr()?);
            own.push((number, socket));
            continue;
        }
        let inner = match inner {
            Some(inner) => inner,
            None => {
                let socket =
                    bind((Ipv4Addr::LOCALHOST, 0).into(), limits).context("cannot listen on loopback")?;
                let address = *inner.insert(socket.local_addr()?);
                own.push((INNER, socket));
                address
            }
        };
        let socket = TcpListener::bind(address).await.map_err(|error| refusal(error.into()))?;
        bound.push(socket.local_addr()?);
        let front =
            front::Front { wire: wire.clone(), index: number.into(), listener: listener.clone(), inner };
        tasks.spawn(front.run(socket));
    }
    #[cfg(unix)]
    tasks.spawn(strangers::turn_away(
        wire.hub.clone(),
        own.iter().map(|(_, one)| one.local_addr()).collect::<Result<_, _>>()?,
    ));
    let server = own
        .into_iter()
        .fold(MqttServer::new(context), |server, (id, one)| server.listener_by_id(one, id))
        .build();
    tasks.spawn(async {
        if let Err(error) = server.run().await {
            tracing::error!("no longer listening: {error:#}");
        }
    });
    Ok(bound)
}

async fn context() -> ServerContext {
    // The busy check refuses clients while the machine is loaded, whatever is loading it.
    ServerContext::new().busy_check_enable(false).build().await
}

/// Closes the connections whose clients have sent DISCONNECT. rmqtt would wait for them to hang up,
/// while some clients wait for the broker to.
pub async fn close_departed(hub: &SharedHub) {
    let connections: Vec<_> = hub.lock().connections().cloned().collect();
    for connection in connections {
        if matches!(connection.wire.disconnect().await, Ok(Some(_))) {
            connection.close();
        }
    }
}

fn bind(address: SocketAddr, limits: &Limits) -> anyhow::Result<Listener> {
    Builder::new()
        .laddr(address)
        // Or rmqtt would let in a client without a name, and call no hook.
        .allow_anonymous(false)
        .max_clientid_len(CLIENT_ID_BYTES)
        .max_handshaking_limit(2 * ARRIVALS)
        // For a restart at once. On Windows the option would share a port that is in use.
        .reuseaddr(Some(cfg!(unix)))
        .nodelay(true)
        .send_timeout(WRITE_TIME)
        .max_packet_size(limits.packet_bytes.get())
        .max_topic_aliases(TOPIC_ALIASES)
        // Inbound: an MQTT 3.1.1 client cannot be told of a limit, and would be cut off at it.
        .max_inflight(NonZeroU16::MAX)
        .max_mqueue_len(HANDFUL + usize::from(IN_FLIGHT.get()))
        // No message expires by itself, and none is sent again but to a new connection.
        .message_expiry_interval(Duration::ZERO)
        .message_retry_interval(Duration::ZERO)
        // rmqtt's session ends with the connection. Zero would mean no cap.
        .max_session_expiry_interval(Duration::from_millis(1))
        .bind()
}

fn explain_binding(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<std::io::Error>().map(std::io::Error::kind) {
        Some(ErrorKind::AddrInUse) => anyhow::anyhow!(
            "the port is in use, perhaps by another broker; \
             stop that, or choose another port, as in --listen 127.0.0.1:1884"
        ),
        _ => error,
    }
}

/// rmqtt has one setting for both directions; this gives the outbound one its own.
struct NarrowWindow;

impl FitterManager for NarrowWindow {
    fn create(&self, request: Arc<ConnectInfo>, id: Id, listener: ListenerConfig) -> FitterType {
        let listener = Builder::clone(&listener).max_inflight(IN_FLIGHT);
        Arc::new(DefaultFitter::new(request, id, Arc::new(listener)))
    }
}

/// Has rmqtt offer retained messages and `$share` to clients, and do nothing about either.
struct LeftToTheHub;

#[async_trait]
impl SharedSubscription for LeftToTheHub {
    fn is_supported(&self) -> bool {
        true
    }
}

#[async_trait]
impl RetainStorage for LeftToTheHub {
    fn enable(&self) -> bool {
        true
    }

    async fn set(&self, _: &TopicName, _: Retain, _: Option<Duration>) -> anyhow::Result<()> {
        Ok(())
    }

    async fn get(&self, _: &TopicFilter) -> anyhow::Result<Vec<(TopicName, Retain)>> {
        Ok(Vec::new())
    }

    async fn count(&self) -> isize {
        0
    }

    async fn max(&self) -> isize {
        0
    }
}

#[cfg(test)]
mod tests {
    /// A test cannot load the machine, so this reads the switch that each handshake consults.
    #[tokio::test]
    async fn a_busy_machine_turns_no_client_away() {
        assert!(!super::context().await.busy_check_enable);
    }

    /// rmqtt's `tls` feature would bring it: a large C build for every target.
    #[test]
    fn cross_builds_need_no_aws_lc() {
        assert!(!include_str!("../../../../Cargo.lock").contains("aws-lc-sys"));
    }
}
