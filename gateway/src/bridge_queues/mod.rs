//! The broker's end of the bridges and exports: which messages leave, and the spools in which they wait.

mod queue;
mod route;
mod spool;

use std::collections::BTreeMap;

use bytestring::ByteString;
use tildemq_plugin::{Engine, Occurrence, QueryId};

pub use queue::BridgeQueue;
pub use route::Status;
pub use spool::Spool;

use crate::destination::Destination;
use crate::metrics::Metric;
use crate::mqtt::{ClientId, Outcome, Publisher};
use crate::report::Report;
use crate::router::{Observer, Routed, Router};
use crate::store::{Contents, Store, Table, records};

pub struct BridgeQueues {
    /// One for each bridge that the config or the store knows. They are only ever added, so an index stays good.
    queues: Vec<BridgeQueue>,
    store: Store,
    report: Report,
}

impl BridgeQueues {
    pub fn new(store: Store, report: Report) -> BridgeQueues {
        BridgeQueues { queues: Vec::new(), store, report }
    }

    pub fn restore(&mut self, contents: &mut Contents, bridges: &[Destination]) {
        let mut stored: BTreeMap<_, _> =
            contents.spools.keys().map(|name| (name.clone(), records::Bridge::default())).collect();
        let rows = self.report.take_records(&self.store, contents, Table::Bridges);
        stored.extend(rows.into_iter().map(|(key, record)| (key.owner, record)));
        for (name, record) in stored {
            let spooled = contents.spools.get(&name).copied().unwrap_or_default();
            if spooled.0 > 0 || bridges.iter().any(|bridge| bridge.name == *name) {
                self.add(name, record, spooled);
            }
        }
    }

    fn add(&mut self, name: ByteString, record: records::Bridge, spooled: (u64, u64)) {
        let spool = Spool::new(name, self.store.clone(), spooled);
        self.queues.push(BridgeQueue::new(spool, record, self.store.clone(), self.report.clone()));
    }

    pub fn find(&self, name: &str) -> Option<(usize, &BridgeQueue)> {
        self.queues.iter().enumerate().find(|(_, queue)| queue.spool.name == name)
    }

    /// Each bridge's name and client id.
    pub fn client_ids(&self) -> Vec<(ClientId, String)> {
        self.queues.iter().map(|queue| (queue.spool.name.clone(), queue.client_id.clone())).collect()
    }

    /// Whether every connected bridge has sent all that it has.
    pub fn are_flushed(&self) -> bool {
        self.queues.iter().all(|queue| !queue.spool.is_draining())
    }

    pub fn problems(&self) -> Vec<serde_json::Value> {
        self.queues.iter().filter_map(|queue| queue.spool.problem()).collect()
    }

    pub fn metrics(&self) -> impl Iterator<Item = Metric> {
        self.queues.iter().flat_map(|queue| queue.spool.metrics())
    }

    /// Stops taking messages, after the clearings that are owed by the situations which the `next` config lacks.
    /// Returns the queries that are to be unsubscribed.
    pub fn close(&mut self, next: &[Destination], engine: &mut Engine) -> Vec<QueryId> {
        self.release_summaries(None);
        for queue in &mut self.queues {
            if let Some(bridge) = next.iter().find(|bridge| bridge.name == *queue.spool.name) {
                queue.clear_removed(bridge, engine);
            }
        }
        self.queues.iter_mut().flat_map(BridgeQueue::close).collect()
    }

    /// `bytes` are for the readings that wait for their summary.
    pub fn open(&mut self, bridges: &[Destination], router: &mut Router, bytes: usize) {
        let routes = bridges.iter().flat_map(|bridge| &bridge.outbound);
        let bytes = bytes / routes.filter(|route| route.reduction != Default::default()).count().max(1);
        for bridge in bridges {
            let index = self.find(&bridge.name).map_or(self.queues.len(), |(index, _)| index);
            if index == self.queues.len() {
                self.add(bridge.name.as_str().into(), records::Bridge::default(), (0, 0));
            }
            self.queues[index].open(bridge, router, bytes);
        }
        for BridgeQueue { spool, .. } in &self.queues {
            let (name, spooled) = (&spool.name, spool.messages());
            let is_orphan = bridges.iter().all(|bridge| bridge.name != **name);
            spool.set_orphan(is_orphan);
            if spooled > 0 && is_orphan {
                let (kind, name) = spool.title();
                let article = if kind == "export" { "an" } else { "a" };
                tracing::warn!(
                    "{spooled} messages are kept for {article} {kind} called `{name}`, which the config does not have"
                );
            }
        }
    }

    /// Spools the summaries that are due, or with `None` all that are held. The time is in microseconds since 1970.
    pub fn release_summaries(&mut self, now: Option<i64>) {
        self.queues.iter_mut().for_each(|queue| queue.release_summaries(now));
    }
}

impl Observer for BridgeQueues {
    fn on_message(&mut self, routed: &Routed<'_>, outcome: &mut Outcome) {
        for (own, queue) in self.queues.iter_mut().enumerate() {
            if !matches!(routed.publisher, Publisher::Bridge { index, .. } if *index == own) {
                queue.offer(routed, outcome);
            }
        }
    }

    fn on_occurrence(&mut self, occurrence: &Occurrence, _: bool, outcome: &mut Outcome) {
        self.queues.iter().for_each(|queue| queue.offer_occurrence(occurrence, outcome));
    }
}
