//! Finds the devices that were last heard before the start, in the history. A dead sensor is among them.

use std::time::{Duration, Instant};

use foldhash::HashSet;

use super::Broker;
use crate::devices::LastMessages;
use crate::history::{Batch, Summary, unpack};
use crate::rules::Rule;
use crate::store::Order;

const SEARCH_TIMEOUT: Duration = Duration::from_secs(3);

/// A walk through the history from its end, which takes the last message of each kind.
#[derive(Default)]
struct Recall {
    kinds: HashSet<u64>,
    /// The topics whose earlier messages an empty retained one has withdrawn.
    cleared: HashSet<String>,
}

impl Recall {
    fn read(&mut self, bytes: &[u8], last_messages: &mut LastMessages, is_before_start: bool) {
        let Some(mut batch) = Batch::read(bytes) else { return };
        let entries: Vec<_> =
            std::iter::from_fn(|| batch.next_where(|kind, _| !self.kinds.contains(&kind))).collect();
        for entry in entries.iter().rev().filter(|entry| self.kinds.insert(entry.kind)) {
            if entry.payload.is_empty() {
                self.cleared.insert(entry.topic.into());
            } else if is_before_start && !self.cleared.contains(entry.topic) {
                last_messages.recall(entry, None);
            }
        }
    }
}

impl Broker {
    /// Call it before these rules are put into effect, since a new one, and one that sets points, needs the devices from before the start.
    pub async fn prepare_for(&self, rules: &[Rule]) {
        let has_new = self.pipeline().lacks_any(rules);
        if has_new || rules.iter().flat_map(|rule| &rule.actions).any(|action| action.set.is_some()) {
            self.recall_devices().await;
        }
    }

    /// Adds them to the last messages, once.
    pub async fn recall_devices(&self) {
        self.recalled.get_or_init(|| self.search_history()).await;
    }

    /// The number of the history's last batch in the store, and the batch that is still open.
    pub fn history_end(&self) -> (i64, Vec<u8>) {
        let pipeline = self.pipeline();
        (pipeline.history().last_sealed, pipeline.history().open().into())
    }

    async fn search_history(&self) {
        let (mut recall, deadline) = (Recall::default(), Instant::now() + SEARCH_TIMEOUT);
        let (mut last, open) = self.history_end();
        let at_start = self.pipeline().last_batch_at_start();
        recall.read(&open, self.pipeline().last_messages(), false);
        while at_start > 0 && Instant::now() < deadline {
            let rows = self.store.read_summaries(0..=last, Order::NewestFirst).await;
            let Some((oldest, _)) = rows.last() else { break };
            last = oldest - 1;
            for (number, summary) in rows {
                if Summary::read(&summary)
                    .is_some_and(|summary| summary.kinds().any(|kind| !recall.kinds.contains(&kind)))
                {
                    let row = self.store.read_batch(number).await;
                    recall.read(&unpack(&row), self.pipeline().last_messages(), number <= at_start);
                }
            }
        }
    }
}
