//! Bridges to other brokers. `docs/bridge.md` is the guide.
//!
//! Each connection starts again from the oldest message in the spool, and a message leaves the spool only when the
//! other broker has acknowledged it or is shown to refuse it. So nothing is lost, order is kept, and a few may arrive twice.

mod codec;
mod crossing;
mod dead_letters;
mod echoes;
mod failure;
mod isolation;
mod link;
mod outbound;
mod probe;
mod subscriptions;
mod terms;
mod transport;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::ClientConfig;
use tokio::task::JoinSet;

use crate::broker::{Broker, Port};
use crate::config::{self, Config};
use crossing::{Crossing, Ending};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// Between the connections that it takes to find what is being refused.
const SEARCH_PAUSE: Duration = Duration::from_millis(200);

/// Another broker, and how to reach it.
pub struct Remote {
    settings: config::Bridge,
    tls: Option<Arc<ClientConfig>>,
    largest_incoming: u32,
    data_folder: Option<PathBuf>,
}

pub fn plan(config: &Config, tls: Vec<Option<Arc<ClientConfig>>>) -> Vec<Remote> {
    let largest_incoming = config.limits.packet_bytes.get();
    config
        .bridges
        .iter()
        .cloned()
        .zip(tls)
        .map(|(settings, tls)| Remote {
            settings,
            tls,
            largest_incoming,
            data_folder: config.storage.folder.clone(),
        })
        .collect()
}

pub fn start(remotes: Vec<Remote>, broker: &Broker) -> JoinSet<()> {
    remotes
        .into_iter()
        .filter_map(|remote| Some(keep_up(broker.port(&remote.settings.name)?, remote)))
        .collect()
}

async fn keep_up(port: Port, remote: Remote) {
    let (mut crossing, mut pause) = (Crossing::new(&port, &remote), FIRST_PAUSE);
    loop {
        let start = Instant::now();
        let Ending { cause, may_be_refusal } = crossing.run().await;
        let config::Remote { host, port: number, .. } = &remote.settings.address;
        port.warn(format_args!("no link to {host}:{number}: {cause}"));
        if start.elapsed() > LONGEST_PAUSE {
            pause = FIRST_PAUSE;
        }
        let wait = if may_be_refusal { SEARCH_PAUSE } else { pause };
        pause = if may_be_refusal { FIRST_PAUSE } else { LONGEST_PAUSE.min(2 * pause) };
        // At random, or a fleet that lost its cluster would come back as one.
        tokio::time::sleep(wait.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}
