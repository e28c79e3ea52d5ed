//! The running broker: the [core](crate::mqtt), its [network](crate::net) and the [pipeline](crate::pipeline), and the
//! handle by which the rest of the gateway reaches them.
//!
//! Whoever needs both locks takes the pipeline's first. Neither is held across an `await`.

mod bridge_handle;
mod commands;
mod event_stream;
mod history_replays;
mod ingesting;
mod notifications;
mod present;
mod recalling;
mod rolling_up;
mod standing_sparql;
mod webhooks;
mod worker;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard, RwLock};
use tildemq_plugin::Engine;
use tokio::sync::OnceCell;
use tokio::task::JoinSet;

pub use bridge_handle::{BridgeHandle, SpoolEntry};
pub use event_stream::EventStream;
pub use ingesting::{IngestError, Posted};
use worker::Worker;

use crate::access::{Denial, Login, LoginLimiter, Peer, Rights};
use crate::clock::Now;
use crate::listener::Listener;
use crate::mqtt::{self, ClientView, Core, SharedCore};
use crate::net::{Backend, Network, ServerTls};
use crate::overrides::Overrides;
use crate::pipeline::{self, Pipeline};
use crate::report::{Refused, Report};
use crate::store::Store;

/// How long a stopping broker waits for its subscribers to take what it owes them.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Settings {
    pub core: mqtt::Settings,
    pub pipeline: pipeline::Settings,
}

#[derive(Clone)]
pub struct Broker {
    core: SharedCore,
    worker: Arc<Worker>,
    store: Store,
    report: Report,
    limiter: Arc<LoginLimiter>,
    tls: Arc<Mutex<ServerTls>>,
    /// Set once the devices from before the start have been looked for.
    recalled: Arc<OnceCell<()>>,
    /// Taken before any other lock, and only on threads that may block.
    rollups: Arc<RwLock<()>>,
}

impl Broker {
    /// Takes up what the data folder holds, and serves clients. Also returns the listeners' real addresses.
    pub async fn start(
        settings: Settings,
        engine: Engine,
        overrides: Overrides,
        (listeners, tls): (&[Listener], ServerTls),
        tasks: &mut JoinSet<()>,
    ) -> anyhow::Result<(Broker, Vec<SocketAddr>)> {
        let storage = &settings.pipeline.storage;
        let (store, mut contents) = Store::open(storage.folder.as_deref(), storage)?;
        let (network, now) = (Network::new()?, Now::read());
        let report = Report::new(now.steady);
        let mut core = Core::new(settings.core, store.clone(), report.clone(), network.waker(), now.steady);
        core.restore(&mut contents, now);
        let core = Arc::new(Mutex::new(core));
        let shared = (core.clone(), store.clone(), report.clone());
        let pipeline = Pipeline::restore(settings.pipeline, engine, overrides, shared, contents, now);
        let (rules, worker) = (pipeline.wanted_rules(), Arc::new(Worker::new(pipeline)));
        let (limiter, tls) = (LoginLimiter::new()?.into(), Arc::new(tls.into()));
        let broker = Broker {
            core,
            worker,
            store,
            report,
            limiter,
            tls,
            recalled: Arc::default(),
            rollups: Arc::default(),
        };
        broker.prepare_for(&rules).await;
        broker.pipeline().apply_rules(None);
        broker.pipeline().tick(Now::read());

        let Broker { core, worker, store, report, limiter, tls, .. } = broker.clone();
        let notify_router = Box::new(move || worker.notify());
        let addresses =
            network.start(listeners, Backend { core, store, report, limiter, tls, notify_router })?;
        broker.worker.start()?;
        standing_sparql::start(&broker);
        tasks.spawn(history_replays::run(broker.clone()));
        tasks.spawn(webhooks::run(broker.clone()));
        tasks.spawn(notifications::run(broker.clone()));
        tasks.spawn(commands::run(broker.clone()));
        tasks.spawn(present::run(broker.clone()));
        tasks.spawn(rolling_up::run(broker.clone()));
        Ok((broker, addresses))
    }

    /// `engine` is given where the matching has changed, and `tls` where the listeners have not.
    pub fn reload(
        &self,
        settings: Settings,
        engine: Option<Engine>,
        overrides: Option<Overrides>,
        tls: Option<ServerTls>,
    ) {
        self.pipeline().reload(settings.pipeline, settings.core, engine, overrides);
        standing_sparql::start(self);
        if let Some(tls) = tls {
            *self.tls.lock() = tls;
        }
    }

    /// Matching waits while this is held, so what is done with it must be brief. Plain traffic goes on.
    pub fn pipeline(&self) -> MutexGuard<'_, Pipeline> {
        let mut pipeline = self.worker.pipeline.lock();
        pipeline.run_gathered_jobs();
        pipeline
    }

    /// `work` must leave no query behind.
    pub fn with_engine<T>(&self, work: impl FnOnce(&mut Engine) -> T) -> T {
        work(self.pipeline().router().engine_mut())
    }

    pub fn overrides(&self) -> Arc<Overrides> {
        self.pipeline().overrides().clone()
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn report(&self) -> &Report {
        &self.report
    }

    /// See [`Core::clients`].
    pub fn clients(&self, search: &str, most: usize) -> (usize, Vec<ClientView>) {
        self.core.lock().clients(search, most)
    }

    /// Checks a login that does not come over MQTT, and so has no client id.
    pub async fn log_in(&self, peer: &Peer, user: Option<&str>, password: &[u8]) -> Result<Login, Denial> {
        let access = self.core.lock().access().clone();
        let login = access.log_in(&self.limiter, peer, user, password).await;
        if let (Err(_), Some(user), address) = (&login, user, peer.address.ip()) {
            self.report.refused(
                Refused::Login,
                (address, user),
                format_args!("over HTTP (from {address}, user {user:?})"),
            );
        }
        login
    }

    /// `None` if the login is no longer good.
    pub fn rights(&self, login: &Login) -> Option<Rights> {
        let access = self.core.lock().access().clone();
        access.admits(login).then(|| access.rights("", login.user()))
    }

    pub fn has_users(&self) -> bool {
        self.core.lock().access().has_users()
    }

    /// Takes no more messages, and delivers what waits for connected clients and bridges.
    pub async fn drain(&self) {
        self.core.lock().begin_stopping();
        self.pipeline().release_summaries();
        // With the pipeline's lock, so that no message is half routed.
        let is_flushed = |pipeline: MutexGuard<'_, Pipeline>| {
            pipeline.has_sparql_caught_up()
                && pipeline.bridge_queues().are_flushed()
                && self.core.lock().is_flushed()
        };
        wait_until(|| self.worker.pipeline.try_lock().is_some_and(is_flushed), FLUSH_TIMEOUT).await;
    }

    /// Closes the connections, and stores the rest. The bridges must have stopped, or what they send from now on is sent again
    /// after the restart.
    pub async fn stop(&self) {
        self.pipeline().router().begin_to_stop();
        self.core.lock().close_all(Now::read());
        wait_until(|| self.core.lock().is_all_written(), CLOSE_TIMEOUT).await;
        self.worker.stop();
        self.store.close().await;
    }
}

async fn wait_until(is_done: impl Fn() -> bool, timeout: Duration) {
    let deadline = Instant::now() + timeout;
    while !is_done() && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
