//! What the pipeline shows and lends to the rest of the gateway.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use tildemq_plugin::introspection::Active;

use super::Pipeline;
use crate::access::{Login, Rights};
use crate::bridge_queues::BridgeQueues;
use crate::clock::Now;
use crate::devices::{LastMessages, Presences};
use crate::event_streams::{Queue, StreamRefusal};
use crate::history::{self, History};
use crate::limits::SparqlLimits;
use crate::metrics::Metric;
use crate::router::Router;
use crate::rules::{Record, Rule, RuleRunner};
use crate::sparql::standing::Feed;

/// Rendering these takes a few milliseconds.
const LISTED_OCCURRENCES: usize = 200;
const LISTED_OF_ONE: usize = 25;
const LISTED_SUBSCRIBED: usize = 100;

/// A rule, or a situation that a client has subscribed to.
pub struct StandingQuery {
    pub rule: Option<String>,
    pub client: Option<String>,
    pub query: String,
    pub topics: String,
    /// `None` for a query that never clears.
    pub active: Option<Active>,
}

impl Pipeline {
    pub fn router(&mut self) -> &mut Router {
        &mut self.router
    }

    pub fn rule_runner(&mut self) -> &mut RuleRunner {
        &mut self.observers.rules
    }

    pub fn last_messages(&mut self) -> &mut LastMessages {
        &mut self.observers.registry.messages
    }

    pub fn presences(&self) -> &Presences {
        &self.observers.registry.presences
    }

    pub fn history(&self) -> &History {
        &self.observers.history
    }

    pub fn history_mut(&mut self) -> &mut History {
        &mut self.observers.history
    }

    pub fn history_settings(&self) -> history::Settings {
        self.settings.history
    }

    pub fn last_batch_at_start(&self) -> i64 {
        self.last_batch_at_start
    }

    pub fn bridge_queues(&self) -> &BridgeQueues {
        &self.observers.bridges
    }

    pub fn take_new_feeds(&mut self) -> Vec<Feed> {
        std::mem::take(&mut self.observers.sparql.new_feeds)
    }

    pub fn has_sparql_caught_up(&self) -> bool {
        self.observers.sparql.have_caught_up()
    }

    pub fn sparql_limits(&self) -> SparqlLimits {
        self.settings.sparql_limits
    }

    pub fn open_stream(
        &mut self,
        query: &str,
        topics: &str,
        login: Login,
        rights: Rights,
    ) -> Result<Arc<Queue>, StreamRefusal> {
        self.core.lock().let_messages_gather(false);
        self.advance(Now::read());
        self.observers.streams.open(&mut self.router, query, topics, login, rights)
    }

    pub fn close_stream(&mut self, queue: &Arc<Queue>) {
        self.observers.streams.close(queue, self.router.engine_mut());
    }

    pub fn metrics(&self) -> Vec<Metric> {
        let (engine, mut metrics) = (self.router.engine(), self.core.lock().metrics());
        metrics.extend([
            Metric::Gauge("queries", engine.query_count() as u64),
            Metric::Counter("messages/late", engine.late_messages()),
            Metric::Counter("cache/misses", engine.cache_misses()),
            Metric::Gauge("storage/failing", self.store.fault().is_some().into()),
            Metric::Gauge("storage/bytes", self.store.bytes_used()),
            Metric::Counter("storage/syncs", self.store.syncs()),
            Metric::Gauge("history/bytes", self.system_topics.history_bytes),
            Metric::Counter("console/forgotten", self.observers.registry.messages.forgotten),
        ]);
        metrics.extend(self.observers.history.outlook.metrics(&self.settings.history, self.quota()));
        metrics.extend(self.observers.rules.metrics());
        metrics.extend(self.report.metrics());
        metrics.extend(self.observers.bridges.metrics());
        metrics.extend(self.observers.sparql.metrics());
        metrics
    }

    /// What the metrics do not say: the time since the start, the recent rates, and the limits.
    pub fn status(&self) -> Value {
        let (limits, [received, delivered]) = (*self.core.lock().limits(), self.system_topics.rates());
        json!({
            "uptime_seconds": self.router.clock().uptime_at(Now::read().steady).as_secs(),
            "rates": {"received": received, "delivered": delivered},
            "limits": {
                "storage/bytes": self.quota(),
                "history/bytes": self.settings.history.most_bytes(self.quota()),
                "retained/bytes": limits.retained_bytes,
                "backlog/bytes": limits.total_backlog_bytes,
            },
        })
    }

    /// Each with its record, and whether the config has one of that name.
    pub fn rules(&self) -> Vec<(Rule, Record, bool)> {
        let is_in_config = |rule: &Rule| self.settings.rules.iter().any(|own| own.name == rule.name);
        self.observers
            .rules
            .rules()
            .map(|(rule, _, record)| (rule.clone(), record.clone(), is_in_config(rule)))
            .collect()
    }

    /// With `rights`, only the rules' groups that those may see. Without, clients' situations follow the rules.
    pub fn standing_queries(&mut self, rights: Option<&Rights>) -> Vec<StandingQuery> {
        self.advance(Now::read());
        let rules = self.observers.rules.rules().map(|(rule, id, _)| {
            let Rule { name, query, topics, .. } = rule.clone();
            (id, StandingQuery { rule: Some(name), client: None, query, topics, active: None })
        });
        let mut others = BTreeMap::new();
        for one in self.router.subscribed_situations().take_while(|_| rights.is_none()) {
            let client = Some(one.client.to_string());
            others.insert(
                one.query,
                StandingQuery { rule: None, client, query: one.text, topics: one.topics, active: None },
            );
            if others.len() == LISTED_SUBSCRIBED {
                break;
            }
        }
        let (engine, mut room) = (self.router.engine_mut(), LISTED_OCCURRENCES);
        let with_active = |(query, standing): (_, StandingQuery)| {
            let is_shown = |topics: Option<Vec<&str>>| {
                rights.is_none_or(|own| own.may_see_result(&standing.topics, topics))
            };
            let active =
                engine.can_clear(query).then(|| engine.active(query, room.min(LISTED_OF_ONE), &is_shown));
            room -= active.as_ref().map_or(0, |active| active.latest.len());
            StandingQuery { active, ..standing }
        };
        rules.chain(others).map(with_active).collect()
    }
}
