//! `tildemq serve`: the gateway, until it is told to stop.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use rustls::ClientConfig;
use tokio::task::JoinSet;

use super::signals::{Signal, Signals};
use crate::api::{AdvertisedListener, Api, RuntimeSettings};
use crate::broker::Broker;
use crate::config::{Config, Flags, LoadMode, Setup};
use crate::diagnostics::logging;
use crate::export_settings::Export;
use crate::listener::Address;
use crate::site_updater::SiteUpdater;
use crate::{bridge, export, http, store};

/// Adjusts each config after it is loaded, at the start and on reloads.
pub type Prepare = fn(&mut Setup);

pub fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    let setup = Setup::load(&flags, LoadMode::Start)?;
    run_with(flags, setup, |_| {}, async |_, _| std::future::pending().await)
}

/// Runs the gateway and, once it listens, `companion`, which is given the first listener's address and the console's.
/// The gateway stops on a signal, or when the companion ends.
pub fn run_with(
    flags: Flags,
    mut setup: Setup,
    prepare: Prepare,
    companion: impl AsyncFnOnce(SocketAddr, Option<SocketAddr>) -> anyhow::Result<()>,
) -> anyhow::Result<ExitCode> {
    prepare(&mut setup);
    logging::start(setup.config.log_level);
    log_warnings(&setup);
    // For HTTP, bridges and webhooks. The network and the router have threads of their own.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let mut signals = Signals::watch().context("cannot watch for signals")?;
        let (mut gateway, address, web) = Gateway::start(flags, prepare, setup).await?;
        let handle_signals = async {
            while signals.next().await == Signal::Reload {
                gateway.reload().await;
            }
        };
        let outcome = tokio::select! {
            () = handle_signals => Ok(()),
            outcome = companion(address, web) => outcome,
        };
        tracing::info!("stopping");
        gateway.listeners.shutdown().await;
        gateway.broker.drain().await;
        gateway.bridges.shutdown().await;
        gateway.broker.stop().await;
        outcome.map(|()| ExitCode::SUCCESS)
    });
    // A bridge may be waiting for a name server that is out of reach.
    runtime.shutdown_background();
    outcome
}

struct Gateway {
    flags: Flags,
    prepare: Prepare,
    broker: Broker,
    api: Arc<Api>,
    restart_only: RestartOnly,
    engine_fingerprint: String,
    site: SiteUpdater,
    listeners: JoinSet<()>,
    /// And the exports.
    bridges: JoinSet<()>,
}

/// The settings that a reload cannot change.
struct RestartOnly {
    /// Each one's address, and whether it has WebSocket and TLS.
    listeners: Vec<(Address, bool, bool)>,
    http: Option<Address>,
    storage: store::Settings,
    packet_bytes: usize,
}

impl RestartOnly {
    fn of(config: &Config) -> RestartOnly {
        RestartOnly {
            listeners: config
                .listeners
                .iter()
                .map(|one| (one.address, one.websocket, one.certificate.is_some()))
                .collect(),
            http: config.http,
            storage: config.storage.clone(),
            packet_bytes: config.packet_bytes(),
        }
    }

    fn differences(&self, other: &RestartOnly) -> impl Iterator<Item = &'static str> + use<> {
        let changes = [
            ("[[listener]]", self.listeners != other.listeners),
            ("http", self.http != other.http),
            ("[storage]", self.storage != other.storage),
            (
                "limits.packet_bytes, whose default follows memory_mb,",
                self.packet_bytes != other.packet_bytes,
            ),
        ];
        changes.into_iter().filter_map(|(key, differs)| differs.then_some(key))
    }
}

fn api_settings(Setup { config, console_tls, overrides_path, .. }: &Setup) -> RuntimeSettings {
    RuntimeSettings {
        console: config.console.clone(),
        tls: console_tls.clone(),
        overrides_path: overrides_path.clone(),
        data_folder: config.storage.folder.clone(),
        packet_bytes: config.packet_bytes(),
        metric_series: config.metric_series(),
    }
}

fn log_warnings(setup: &Setup) {
    setup.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
}

fn check_memory(Config { memory, .. }: &Config) {
    if let Some(most) = memory.exceeds() {
        tracing::warn!("memory_mb is {}, but the system allows this process only {most}", memory.megabytes);
    }
}

/// The other brokers and the stores that the gateway sends to.
struct Remotes {
    bridges: Vec<bridge::Remote>,
    exports: Vec<Export>,
    data_folder: Option<PathBuf>,
}

impl Remotes {
    fn plan(config: &Config, tls: Vec<Option<Arc<ClientConfig>>>) -> Remotes {
        let data_folder = config.storage.folder.clone();
        let bridges =
            bridge::plan(&config.bridges, tls, config.packet_bytes() as u32, data_folder.as_deref());
        Remotes { bridges, exports: config.opened_exports.clone(), data_folder }
    }

    fn start(self, broker: &Broker) -> JoinSet<()> {
        let mut tasks = bridge::start(self.bridges, broker);
        export::start(self.exports, self.data_folder.as_deref(), broker, &mut tasks);
        tasks
    }
}

impl Gateway {
    async fn start(
        flags: Flags,
        prepare: Prepare,
        setup: Setup,
    ) -> anyhow::Result<(Gateway, SocketAddr, Option<SocketAddr>)> {
        let (settings, overrides_fault) = (api_settings(&setup), setup.overrides_fault.clone());
        let Setup {
            config,
            engine,
            engine_fingerprint,
            sources,
            access,
            channels,
            server_tls,
            bridge_tls,
            overrides,
            ..
        } = setup;
        if let Some(fault) = &overrides_fault {
            tracing::error!("the overrides are left out until they are mended: {fault}");
        }
        let (restart_only, remotes, mut listeners) =
            (RestartOnly::of(&config), Remotes::plan(&config, bridge_tls), JoinSet::new());
        check_memory(&config);
        let (sockets, broker_settings) =
            (config.listeners.clone(), config.into_broker_settings(access, channels));
        let (broker, addresses) =
            Broker::start(broker_settings, engine, overrides, (&sockets, server_tls), &mut listeners).await?;
        match &restart_only.storage.folder {
            Some(folder) => tracing::info!("keeping data in {}", folder.display()),
            None => tracing::info!("keeping data in memory only; --data DIR makes it last"),
        }
        let site = SiteUpdater::new(sources, broker.clone());
        listeners.spawn(site.clone().run());
        let web = http::bind(restart_only.http).await?;
        addresses.iter().for_each(|address| tracing::info!("listening on {address}"));
        let tcp_listeners =
            addresses.iter().zip(&restart_only.listeners).filter(|(_, (_, is_websocket, _))| !is_websocket);
        let advertised_listener = tcp_listeners
            .map(|(address, (.., has_tls))| AdvertisedListener { address: *address, has_tls: *has_tls })
            .min_by_key(|listener| Address(listener.address).is_loopback());
        let (has_tls, web_address) =
            (settings.tls.is_some(), web.as_ref().map(|socket| socket.local_addr()).transpose()?);
        let api = Api::new(broker.clone(), site.clone(), settings, advertised_listener, overrides_fault);
        if let Some((socket, address)) = web.zip(web_address) {
            let is_exposed = !Address(address).is_loopback();
            tracing::info!(
                "the console is at http{}://{address}",
                if has_tls && is_exposed { "s" } else { "" }
            );
            if is_exposed && !broker.has_users() {
                tracing::warn!(
                    "nobody can use the console: beyond loopback it needs a login, and there are no users"
                );
            }
            listeners.spawn(http::serve(socket, api.clone()));
            listeners.spawn(api.clone().evict_idle_view());
        }
        let bridges = remotes.start(&broker);
        Ok((
            Gateway {
                flags,
                prepare,
                broker,
                api,
                restart_only,
                engine_fingerprint,
                site,
                listeners,
                bridges,
            },
            addresses[0],
            web_address,
        ))
    }

    async fn reload(&mut self) {
        let (flags, api) = (self.flags.clone(), self.api.clone());
        // Locked, so that the reload does not undo a change that the console makes meanwhile.
        let _editing = api.editing.lock().await;
        let loaded = tokio::task::spawn_blocking(move || Setup::load(&flags, LoadMode::Reload)).await;
        let mut setup = match loaded.map_err(Into::into).flatten() {
            Ok(setup) => setup,
            Err(error) => {
                api.faults.lock().reload = Some(format!("{error:#}"));
                return tracing::error!("the config was not reloaded, and the old one stays: {error:#}");
            }
        };
        (self.prepare)(&mut setup);
        log_warnings(&setup);
        *api.faults.lock() = Default::default();
        api.set_settings(api_settings(&setup));
        let Setup {
            config,
            engine,
            engine_fingerprint,
            sources,
            access,
            channels,
            server_tls,
            bridge_tls,
            overrides,
            overrides_path,
            ..
        } = setup;
        let (wanted, remotes) = (RestartOnly::of(&config), Remotes::plan(&config, bridge_tls));
        self.restart_only
            .differences(&wanted)
            .for_each(|key| tracing::warn!("the change to {key} needs a restart"));
        let engine = (std::mem::replace(&mut self.engine_fingerprint, engine_fingerprint)
            != self.engine_fingerprint)
            .then_some(engine);
        self.site.reload(sources).await;
        self.broker.prepare_for(&overrides.rules_beside(&config.rules)).await;
        self.bridges.shutdown().await;
        logging::set_level(config.log_level);
        check_memory(&config);
        self.broker.reload(
            config.into_broker_settings(access, channels),
            engine,
            overrides_path.map(|_| overrides),
            (wanted.listeners == self.restart_only.listeners).then_some(server_tls),
        );
        self.bridges = remotes.start(&self.broker);
        tracing::info!("the config was reloaded");
    }
}
