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
mod status;
mod subscriptions;
mod transport;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::ClientConfig;
use tokio::task::JoinSet;

use crate::bridge_settings::{self, Bridge};
use crate::broker::{BridgeHandle, Broker};
pub use dead_letters::set_aside;
use forwarder::{Disconnection, Forwarder};

const MIN_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(15);
/// The delay between the reconnections that isolate a refused message.
const SEARCH_PAUSE: Duration = Duration::from_millis(200);

/// A subscriber that is back before RabbitMQ has noticed the loss of a node gets every other message out of order.
const FAILOVER_PAUSE: Duration = Duration::from_secs(3);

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
    // Each gateway starts at a node of its own, which spreads the load over a cluster.
    let nodes = &remote.settings.address.0;
    let mut failures = 0;
    for node in nodes.iter().cycle().skip(fastrand::usize(..nodes.len())) {
        let start = Instant::now();
        let Disconnection { cause, may_be_refusal, was_connected } = forwarder.run(node).await;
        let bridge_settings::Remote { host, port: number, .. } = node;
        handle.report_outage(format!("no link to {host}:{number}: {cause}"));
        if start.elapsed() > MAX_BACKOFF {
            (pause, failures) = (MIN_BACKOFF, 0);
        }
        failures += 1;
        // Each node is tried before the pause grows.
        let is_round_over = failures % nodes.len() == 0;
        let wait = match () {
            _ if was_connected && nodes.len() > 1 && !remote.settings.inbound().is_empty() => {
                pause.max(FAILOVER_PAUSE)
            }
            _ if may_be_refusal || !is_round_over => SEARCH_PAUSE,
            _ => pause,
        };
        if may_be_refusal {
            pause = MIN_BACKOFF;
        } else if is_round_over {
            pause = MAX_BACKOFF.min(2 * pause);
        }
        // Jitter, so that gateways that lost the same broker do not all reconnect at once.
        tokio::time::sleep(wait.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}
