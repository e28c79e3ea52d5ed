//! `tildemq serve`: the gateway, until it is told to stop.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use tokio::task::JoinSet;

use crate::broker::Broker;
use crate::config::{Address, Config, Flags, Occasion, Setup};
use crate::console::{Console, Terms};
use crate::signals::{Signal, Signals};
use crate::site::Keeper;
use crate::{bridge, http, logging, store};

/// Adds to each config that is loaded.
pub type Prepare = fn(&mut Setup);

pub fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    let setup = Setup::load(&flags, Occasion::Start)?;
    run_beside(flags, setup, |_| {}, async |_, _| std::future::pending().await)
}

/// Runs the gateway and, once it listens, `companion`, which is given the first listener's address and the console's.
/// The gateway stops on a signal, or when the companion ends.
pub fn run_beside(
    flags: Flags,
    mut setup: Setup,
    prepare: Prepare,
    companion: impl AsyncFnOnce(SocketAddr, Option<SocketAddr>) -> anyhow::Result<()>,
) -> anyhow::Result<ExitCode> {
    prepare(&mut setup);
    logging::start(setup.config.log_level);
    // One thread: routing is under one lock, so more would only add wake-ups to each message.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let mut signals = Signals::watch().context("cannot watch for signals")?;
        let (mut gateway, address, web) = Gateway::start(flags, prepare, setup).await?;
        let obey = async {
            while signals.next().await == Signal::Reload {
                gateway.reload().await;
            }
        };
        let outcome = tokio::select! {
            () = obey => Ok(()),
            outcome = companion(address, web) => outcome,
        };
        tracing::info!("stopping");
        gateway.listeners.shutdown().await;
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
    console: Arc<Console>,
    fixed: Fixed,
    engine_mark: String,
    site: Keeper,
    listeners: JoinSet<()>,
    bridges: JoinSet<()>,
}

/// What only a restart changes.
struct Fixed {
    /// Each one's address, and whether it has WebSocket and TLS.
    listeners: Vec<(Address, bool, bool)>,
    http: Option<Address>,
    storage: store::Settings,
    packet_bytes: u32,
}

impl Fixed {
    fn of(config: &Config) -> Fixed {
        Fixed {
            listeners: config
                .listeners
                .iter()
                .map(|one| (one.address, one.websocket, one.certificate.is_some()))
                .collect(),
            http: config.http,
            storage: config.storage.clone(),
            packet_bytes: config.limits.packet_bytes.get(),
        }
    }

    fn differences(&self, other: &Fixed) -> impl Iterator<Item = &'static str> + use<> {
        let changes = [
            ("[[listener]]", self.listeners != other.listeners),
            ("http", self.http != other.http),
            ("[storage]", self.storage != other.storage),
            ("limits.packet_bytes", self.packet_bytes != other.packet_bytes),
        ];
        changes.into_iter().filter_map(|(key, differs)| differs.then_some(key))
    }
}

impl Gateway {
    async fn start(
        flags: Flags,
        prepare: Prepare,
        setup: Setup,
    ) -> anyhow::Result<(Gateway, SocketAddr, Option<SocketAddr>)> {
        let (terms, overrides_fault) = (Terms::of(&setup), setup.overrides_fault.clone());
        let Setup { config, engine, engine_mark, sources, access, server_tls, bridge_tls, overrides, .. } =
            setup;
        overrides_fault
            .iter()
            .for_each(|fault| tracing::error!("the overrides are left out until they are mended: {fault}"));
        let (fixed, remotes, mut listeners) =
            (Fixed::of(&config), bridge::plan(&config, bridge_tls), JoinSet::new());
        let (broker, addresses) =
            Broker::start(config, access, engine, overrides, server_tls, &mut listeners).await?;
        match &fixed.storage.folder {
            Some(folder) => tracing::info!("keeping data in {}", folder.display()),
            None => tracing::info!("keeping data in memory only; --data DIR makes it last"),
        }
        let site = Keeper::new(sources, broker.clone());
        listeners.spawn(site.clone().run());
        let web = http::bind(fixed.http).await?;
        addresses.iter().for_each(|address| tracing::info!("listening on {address}"));
        let doors = addresses.iter().zip(&fixed.listeners).filter(|(_, (_, is_websocket, _))| !is_websocket);
        let door = doors
            .map(|(address, (.., has_tls))| (*address, *has_tls))
            .min_by_key(|(address, _)| Address(*address).is_loopback());
        let (has_tls, web_address) =
            (terms.tls.is_some(), web.as_ref().map(|socket| socket.local_addr()).transpose()?);
        let console = Console::new(broker.clone(), terms, door, overrides_fault);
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
            listeners.spawn(http::serve(socket, console.clone()));
            listeners.spawn(console.clone().tidy());
        }
        let bridges = bridge::start(remotes, &broker);
        Ok((
            Gateway { flags, prepare, broker, console, fixed, engine_mark, site, listeners, bridges },
            addresses[0],
            web_address,
        ))
    }

    async fn reload(&mut self) {
        let (flags, console) = (self.flags.clone(), self.console.clone());
        // Or a change that the console makes meanwhile would be undone.
        let mut overrides_fault = console.editing.lock().await;
        let loaded = tokio::task::spawn_blocking(move || Setup::load(&flags, Occasion::Reload)).await;
        let mut setup = match loaded.map_err(Into::into).flatten() {
            Ok(setup) => setup,
            Err(error) => {
                return tracing::error!("the config was not reloaded, and the old one stays: {error:#}");
            }
        };
        (self.prepare)(&mut setup);
        *overrides_fault = None;
        console.set_terms(Terms::of(&setup));
        let Setup {
            config,
            engine,
            engine_mark,
            sources,
            access,
            server_tls,
            bridge_tls,
            overrides,
            overrides_path,
            ..
        } = setup;
        let (wanted, remotes) = (Fixed::of(&config), bridge::plan(&config, bridge_tls));
        self.fixed.differences(&wanted).for_each(|key| tracing::warn!("the change to {key} needs a restart"));
        let engine =
            (std::mem::replace(&mut self.engine_mark, engine_mark) != self.engine_mark).then_some(engine);
        self.site.reload(sources).await;
        self.broker.prepare_for(&overrides.rules_beside(&config.rules)).await;
        self.bridges.shutdown().await;
        logging::set_level(config.log_level);
        self.broker.reload(
            config,
            access,
            engine,
            overrides_path.map(|_| overrides),
            (wanted.listeners == self.fixed.listeners).then_some(server_tls),
        );
        self.bridges = bridge::start(remotes, &self.broker);
        tracing::info!("the config was reloaded");
    }
}
