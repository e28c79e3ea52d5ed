//! Sends the notifications that are due.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::Broker;

pub async fn run(broker: Broker) {
    let changed = broker.pipeline().rule_runner().alarms.outbox.changed.clone();
    let clock = broker.pipeline().router().clock();
    let uptime = || clock.uptime_at(Instant::now());
    let mut tries = FuturesUnordered::new();
    loop {
        let pause = {
            let mut pipeline = broker.pipeline();
            let (local_clock, now) = (pipeline.local_clock(), uptime());
            let outbox = &mut pipeline.rule_runner().alarms.outbox;
            let due = outbox.take_due(now, &local_clock).into_iter();
            tries.extend(
                due.map(|one| async move { (one.channel.send(&one.letter, one.recipient).await, one) }),
            );
            outbox.next_due().map_or(Duration::MAX, |due| due.saturating_sub(now))
        };
        tokio::select! {
            Some((outcome, sending)) = tries.next() => broker.pipeline().rule_runner().alarms.outbox.finish(&sending, outcome, uptime()),
            _ = tokio::time::timeout(pause, changed.notified()) => {}
        }
    }
}
