//! Makes the calls of the webhooks' outbox.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::Broker;
use crate::webhook::{self, Failure, Retry};

pub async fn run(broker: Broker) {
    let queued = broker.pipeline().rule_runner().call_queued.clone();
    let clock = broker.pipeline().router().clock();
    let uptime = || clock.uptime_at(Instant::now());
    let mut tries = FuturesUnordered::new();
    loop {
        let pause = {
            let mut pipeline = broker.pipeline();
            let (outbox, now) = (&mut pipeline.rule_runner().outbox, uptime());
            tries.extend(outbox.take_due(now).into_iter().map(|(number, post)| async move {
                match post {
                    Ok(post) => (number, webhook::post(post).await),
                    Err(error) => (number, Err(Failure { cause: format!("{error:#}"), retry: Retry::Never })),
                }
            }));
            outbox.next_due().map_or(Duration::MAX, |due| due.saturating_sub(now))
        };
        tokio::select! {
            Some((number, outcome)) = tries.next() => broker.pipeline().rule_runner().outbox.finish(number, outcome, uptime()),
            _ = tokio::time::timeout(pause, queued.notified()) => {}
        }
    }
}
