//! Bridges to other brokers. `docs/bridge.md` is the guide.
//!
//! Each connection starts again from the oldest message in the spool, and a message leaves the spool only when the
//! other broker has acknowledged it or is shown to refuse it. So nothing is lost, order is kept, and a few may arrive twice.

mod codec;
mod dead_letters;
mod echoes;
mod failure;
mod forwarder;
mod isolation;
mod link;
mod outbound;
mod probe;
mod remote_limits;
mod subscriptions;
mod transport;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::ClientConfig;
use tokio::task::JoinSet;

use crate::bridge_settings::{self, Bridge};
use crate::broker::{BridgeHandle, Broker};
use forwarder::{Disconnection, Forwarder};

const MIN_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(15);
/// The delay between the reconnections that isolate a refused message.
const SEARCH_PAUSE: Duration = Duration::from_millis(200);

/// Another broker, and how to reach it.
pub struct Remote {
    settings: Bridge,
    tls: Option<Arc<ClientConfig>>,
    largest_incoming: u32,
    data_folder: Option<PathBuf>,
}

/// Pairs each bridge with its TLS config. `largest_incoming` is `limits.packet_bytes`.
pub fn plan(
    bridges: &[Bridge],
    tls: Vec<Option<Arc<ClientConfig>>>,
    largest_incoming: u32,
    data_folder: Option<&Path>,
) -> Vec<Remote> {
    let remote = |(settings, tls)| Remote {
        settings,
        tls,
        largest_incoming,
        data_folder: data_folder.map(PathBuf::from),
    };
    bridges.iter().cloned().zip(tls).map(remote).collect()
}

pub fn start(remotes: Vec<Remote>, broker: &Broker) -> JoinSet<()> {
    remotes
        .into_iter()
        .filter_map(|remote| Some(stay_connected(broker.bridge_handle(&remote.settings.name)?, remote)))
        .collect()
}

async fn stay_connected(handle: BridgeHandle, remote: Remote) {
    let (mut forwarder, mut pause) = (Forwarder::new(&handle, &remote), MIN_BACKOFF);
    loop {
        let start = Instant::now();
        let Disconnection { cause, may_be_refusal } = forwarder.run().await;
        let bridge_settings::Remote { host, port: number, .. } = &remote.settings.address;
        handle.warn(format_args!("no link to {host}:{number}: {cause}"));
        if start.elapsed() > MAX_BACKOFF {
            pause = MIN_BACKOFF;
        }
        let wait = if may_be_refusal { SEARCH_PAUSE } else { pause };
        pause = if may_be_refusal { MIN_BACKOFF } else { MAX_BACKOFF.min(2 * pause) };
        // Jitter, so that gateways that lost the same broker do not all reconnect at once.
        tokio::time::sleep(wait.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}
