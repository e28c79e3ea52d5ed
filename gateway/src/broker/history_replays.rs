//! Fetches the history's batches for `since=`. Replays take turns, and routing goes on during each fetch.

use std::time::Duration;

use super::Broker;
use crate::pipeline::HistoryReplay;
use crate::store::Order;

/// How long to wait when every replay's subscriber is behind, and when every one is absent.
const BEHIND_PAUSE: Duration = Duration::from_millis(2);
const ABSENT_PAUSE: Duration = Duration::from_millis(100);

pub async fn run(broker: Broker) {
    let started = broker.pipeline().history_replay_started();
    loop {
        let next = broker.pipeline().take_history_replay();
        if let Some((replay, sealed)) = next {
            take_turn(&broker, replay, sealed).await;
            continue;
        }
        let pause = match broker.pipeline().has_connected_history_replay() {
            Some(true) => BEHIND_PAUSE,
            Some(false) => ABSENT_PAUSE,
            None => Duration::MAX,
        };
        let _ = tokio::time::timeout(pause, started.notified()).await;
    }
}

async fn take_turn(broker: &Broker, mut replay: HistoryReplay, sealed: i64) {
    let summaries = broker.store.read_summaries(replay.next_batch()..=i64::MAX, Order::OldestFirst).await;
    if summaries.is_empty() {
        return broker.pipeline().finish_history_replay(replay, sealed);
    }
    for (number, summary) in summaries {
        let row =
            if replay.needs(number, &summary) { Some(broker.store.read_batch(number).await) } else { None };
        if !broker.pipeline().play_batch(&mut replay, number, &summary, row.as_deref()) {
            break;
        }
    }
    broker.pipeline().return_history_replay(replay);
}
