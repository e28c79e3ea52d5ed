//! The MQTT broker. Nothing outside this module knows that it is built on rmqtt.
//!
//! rmqtt runs each connection: packets, keep-alive and the QoS handshakes. `wire` plugs into it.
//! What outlives a connection (sessions, subscriptions, backlogs, wills, retained messages) is in the
//! [`Hub`], behind one lock that is never held across an `await`, and mirrored in the store.

mod announcements;
mod backlog;
mod calling;
mod connecting;
mod connection;
mod filter_tree;
mod hub;
mod ingesting;
mod last_messages;
mod message;
mod observing;
mod outlet;
mod parcel;
mod port;
mod publishing;
mod reloading;
mod renewing;
mod repeats;
mod replaying;
mod report;
mod restoring;
mod retained;
mod round;
mod rule_changes;
mod ruling;
mod running_rule;
mod session;
mod situations;
mod subscribing;
mod subscriptions;
mod tap;
mod wire;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustls::ServerConfig;
use tildemq_plugin::{Engine, Site};
use tokio::sync::OnceCell;
use tokio::task::JoinSet;

use hub::Hub;
pub use ingesting::{Posted, Unaccepted};
pub use observing::{Revision, Standing};
pub use outlet::VIA;
pub use port::{Port, Slot};
pub use report::Loss;
use report::Refused;
pub use tap::{Stream, Untapped};
use wire::Wire;

use crate::access::{Access, Denial, Login, Peer, Rights};
use crate::config::Config;
use crate::metrics::Metric;
use crate::overrides::Overrides;
use crate::rules::Rename;
use crate::store::Store;

/// How often expiry is looked at and changed counters are published.
const TICK: Duration = Duration::from_secs(1);
/// Situations' timers are looked at this much more often.
const STEPS_A_TICK: u32 = 5;
/// How long a stopping broker waits for its subscribers to take what it owes them.
const FLUSH_TIME: Duration = Duration::from_secs(3);
const CLOSE_TIME: Duration = Duration::from_secs(1);

type SharedHub = Arc<Mutex<Hub>>;
/// For each listener.
type ServerTls = Vec<Option<Arc<ServerConfig>>>;

/// A handle on the running broker.
#[derive(Clone)]
pub struct Broker {
    hub: SharedHub,
    wire: Arc<Wire>,
    store: Store,
    /// Set once the devices from before the start have been looked for.
    recalled: Arc<OnceCell<()>>,
}

impl Broker {
    /// Takes up what the data folder holds, and serves clients in `tasks`. Also returns the listeners' real addresses.
    pub async fn start(
        config: Config,
        access: Access,
        engine: Engine,
        overrides: Overrides,
        tls: ServerTls,
        tasks: &mut JoinSet<()>,
    ) -> anyhow::Result<(Broker, Vec<SocketAddr>)> {
        let (store, contents) = Store::open(config.storage.folder.as_deref(), &config.storage)?;
        let (listeners, limits) = (config.listeners.clone(), config.limits);
        let mut hub = Hub::new(config, access, engine, overrides, store.clone());
        hub.restore(contents);
        hub.apply_config();
        let (rules, hub) = (hub.wanted_rules(), Arc::new(Mutex::new(hub)));
        let wire = Wire::new(hub.clone(), store.clone(), tls)?;
        let broker =
            Broker { hub: hub.clone(), wire: wire.clone(), store: store.clone(), recalled: Arc::default() };
        broker.prepare_for(&rules).await;
        hub.lock().apply_rules(None);
        hub.lock().tick(Instant::now());
        let addresses = wire::listen(&wire, &listeners, &limits, tasks).await?;
        tasks.spawn(keep_time(hub.clone()));
        tasks.spawn(replaying::run(hub.clone(), store.clone()));
        tasks.spawn(calling::run(hub));
        Ok((broker, addresses))
    }

    /// `engine` is given where the matching has changed, and `tls` where the listeners have not.
    pub fn reload(
        &self,
        config: Config,
        access: Access,
        engine: Option<Engine>,
        overrides: Option<Overrides>,
        tls: Option<ServerTls>,
    ) {
        self.hub.lock().reload(config, access, engine, overrides);
        tls.into_iter().for_each(|tls| *self.wire.tls.lock() = tls);
    }

    pub fn set_site(&self, site: Site) {
        let earlier = self.hub.lock().engine.set_site(site);
        // Freeing a large one takes a while, so the lock is let go first.
        drop(earlier);
    }

    /// See [`Engine::take_requests`].
    pub fn site_requests(&self) -> Vec<String> {
        self.hub.lock().engine.take_requests()
    }

    /// Logs it, unless the same subject has been logged lately.
    pub fn warn(&self, kind: &'static str, subject: &str, details: impl std::fmt::Display) {
        self.hub.lock().report.warnings.warn(kind, subject, details);
    }

    pub fn port(&self, bridge: &str) -> Option<Port> {
        let hub = self.hub.lock();
        let (index, outlet) = hub.outlets.iter().enumerate().find(|(_, outlet)| outlet.name == bridge)?;
        let (name, client_id) = (outlet.name.clone(), outlet.client_id.clone());
        Some(Port { hub: self.hub.clone(), store: self.store.clone(), index, name, client_id })
    }

    pub fn figures(&self) -> Vec<Metric> {
        self.hub.lock().figures()
    }

    /// Why what must be stored cannot be.
    pub fn storage_fault(&self) -> Option<String> {
        self.store.fault()
    }

    /// Checks a login that does not come over MQTT, and so has no client id.
    pub async fn log_in(&self, caller: &Peer, user: Option<&str>, password: &[u8]) -> Result<Login, Denial> {
        let access = self.hub.lock().access.clone();
        let login = access.log_in(&self.wire.limiter, caller, user, password).await;
        if let (Err(_), Some(user), address) = (&login, user, caller.address.ip()) {
            let details = format_args!("over HTTP (from {address}, user {user:?})");
            self.hub.lock().report.refused(Refused::Login, (address, user), details);
        }
        login
    }

    /// `None` if the login is no longer good.
    pub fn rights(&self, login: &Login) -> Option<Rights> {
        let access = &self.hub.lock().access;
        access.admits(login).then(|| access.rights("", login.user()))
    }

    pub fn has_users(&self) -> bool {
        self.hub.lock().access.has_users()
    }

    pub fn overrides(&self) -> Arc<Overrides> {
        self.hub.lock().overrides.clone()
    }

    pub fn set_overrides(&self, overrides: Overrides, rename: Option<Rename>) {
        let mut hub = self.hub.lock();
        hub.overrides = overrides.into();
        hub.apply_corrections();
        hub.apply_rules(rename);
    }

    /// Routing waits for `work`, which must be brief and leave no query behind.
    pub fn with_engine<T>(&self, work: impl FnOnce(&mut Engine) -> T) -> T {
        work(&mut self.hub.lock().engine)
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Takes no more messages, delivers what waits for connected clients, closes, and stores the rest.
    pub async fn stop(&self) {
        self.hub.lock().stopping = true;
        self.wait_until(Hub::is_flushed, FLUSH_TIME).await;
        self.hub.lock().connections().for_each(connection::Connection::close);
        self.wait_until(|hub| hub.connected == 0, CLOSE_TIME).await;
        self.hub.lock().put_away();
        self.store.close().await;
    }

    async fn wait_until(&self, done: impl Fn(&Hub) -> bool, patience: Duration) {
        let deadline = Instant::now() + patience;
        while !done(&self.hub.lock()) && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

async fn keep_time(hub: SharedHub) {
    loop {
        let steps = if hub.lock().engine.query_count() > 0 { STEPS_A_TICK } else { 1 };
        for _ in 0..steps {
            tokio::time::sleep(TICK / steps).await;
            hub.lock().advance();
        }
        wire::close_departed(&hub).await;
        hub.lock().tick(Instant::now());
    }
}
