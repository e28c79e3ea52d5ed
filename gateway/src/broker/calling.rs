//! Makes the calls of the webhooks' outbox.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::SharedHub;
use crate::rules::webhook::{self, Failure, Retry};

pub async fn run(hub: SharedHub) {
    let (queued, started) = {
        let hub = hub.lock();
        (hub.rules.call_queued.clone(), hub.started)
    };
    let mut tries = FuturesUnordered::new();
    loop {
        let pause = {
            let (outbox, now) = (&mut hub.lock().rules.outbox, started.elapsed());
            tries.extend(outbox.take_due(now).into_iter().map(|(number, post)| async move {
                match post {
                    Ok(post) => (number, webhook::post(post).await),
                    Err(error) => (number, Err(Failure { cause: format!("{error:#}"), retry: Retry::Never })),
                }
            }));
            outbox.next_due().map_or(Duration::MAX, |due| due.saturating_sub(now))
        };
        tokio::select! {
            Some((number, outcome)) = tries.next() => hub.lock().rules.outbox.finish(number, outcome, started.elapsed()),
            _ = tokio::time::timeout(pause, queued.notified()) => {}
        }
    }
}
