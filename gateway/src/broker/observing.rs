//! What the console is shown of the broker. Each is a copy, so that routing waits for no more than the copying.

use std::collections::BTreeMap;

use bytestring::ByteString;
use serde::Serialize;
use serde_json::{Value, json};
use tildemq_plugin::Engine;
use tildemq_plugin::survey::Active;

use super::Broker;
use super::hub::Hub;
use super::retained::Retained;
use super::running_rule::{Record, Running};
use super::subscriptions::Interest;
use crate::devices::LastMessage;
use crate::history::Entry;
use crate::rules::Rule;

const LISTED_FILTERS: usize = 50;
/// Rendering these takes a few milliseconds.
const LISTED_OCCURRENCES: usize = 200;
const LISTED_OF_ONE: usize = 25;
const LISTED_SUBSCRIBED: usize = 100;

/// Equal for as long as messages are read alike.
pub type Revision = (u64, u64);

/// A rule, or a situation that a client has subscribed to.
pub struct Standing {
    pub rule: Option<String>,
    pub client: Option<String>,
    pub query: String,
    pub topics: String,
    /// `None` for a query that never clears.
    pub active: Option<Active>,
}

#[derive(Serialize)]
pub struct ClientView {
    id: String,
    user: Option<String>,
    connected: bool,
    persistent: bool,
    waiting_bytes: usize,
    subscriptions: usize,
    /// The first few of them, queries first.
    filters: Vec<String>,
}

impl Hub {
    fn revision(&self) -> Revision {
        (self.engines, self.engine.revision())
    }
}

impl Broker {
    pub fn revision(&self) -> Revision {
        self.hub.lock().revision()
    }

    /// See [`Engine::twin`].
    pub fn twin(&self) -> (Revision, impl FnOnce() -> Engine + Send + use<>) {
        let hub = self.hub.lock();
        (hub.revision(), hub.engine.twin())
    }

    pub fn heard(&self) -> Vec<LastMessage> {
        self.hub.lock().roster.all()
    }

    pub fn recall(&self, entry: &Entry<'_>, fault: Option<&str>) {
        self.hub.lock().roster.recall(entry, fault);
    }

    /// The retained messages from before the start.
    pub fn earlier_retained(&self) -> Vec<Retained> {
        self.hub.lock().retained.matching("#").filter(|kept| kept.received.is_none()).cloned().collect()
    }

    /// The number of the history's last batch in the store, and the batch that is still open.
    pub fn history_end(&self) -> (i64, Vec<u8>) {
        let history = &self.hub.lock().history;
        (history.last_sealed, history.open().into())
    }

    /// See [`crate::history::Scan::ordered_after`].
    pub fn history_ordered_after(&self) -> i64 {
        self.hub.lock().history.ordered_after
    }

    /// Each with its record, and whether the config has one of that name.
    pub fn rules(&self) -> Vec<(Rule, Record, bool)> {
        let hub = self.hub.lock();
        let is_in_config = |rule: &Rule| hub.config.rules.iter().any(|own| own.name == rule.name);
        hub.rules
            .running
            .iter()
            .map(|Running { rule, record, .. }| (rule.clone(), record.clone(), is_in_config(rule)))
            .collect()
    }

    /// With `subscribed`, clients' situations follow the rules.
    pub fn standing(&self, subscribed: bool) -> Vec<Standing> {
        let hub = &mut *self.hub.lock();
        hub.advance();
        let of_rule = |Running { rule: Rule { name, query: text, topics, .. }, query, .. }: &Running| {
            (
                *query,
                Standing {
                    rule: Some(name.clone()),
                    client: None,
                    query: text.clone(),
                    topics: topics.clone(),
                    active: None,
                },
            )
        };
        let (rules, mut others) =
            (hub.rules.running.iter().map(of_rule).collect::<Vec<_>>(), BTreeMap::new());
        for session in hub.sessions.values().filter(|session| subscribed && session.queries > 0) {
            for held in session.subscriptions.values() {
                let Interest::Match { query, prefix, topics } = &held.interest else { continue };
                if hub.engine.can_clear(*query) && others.len() < LISTED_SUBSCRIBED {
                    let (text, topics) = (
                        prefix.trim_start_matches("$match/").into(),
                        topics.as_deref().unwrap_or("#").into(),
                    );
                    let client = Some(session.client.to_string());
                    others.insert(*query, Standing { rule: None, client, query: text, topics, active: None });
                }
            }
        }
        let mut room = LISTED_OCCURRENCES;
        let with_active = |(query, standing)| {
            let active =
                hub.engine.can_clear(query).then(|| hub.engine.active(query, room.min(LISTED_OF_ONE)));
            room -= active.as_ref().map_or(0, |active| active.latest.len());
            Standing { active, ..standing }
        };
        rules.into_iter().chain(others).map(with_active).collect()
    }

    /// How many clients have `search` in their id, user or filters, and the first of them: those with queries lead.
    pub fn clients(&self, search: &str, most: usize) -> (usize, Vec<ClientView>) {
        let (hub, search) = (self.hub.lock(), search.to_lowercase());
        let mut found: Vec<_> = hub.sessions.values().collect();
        found.retain(|session| {
            let filters = session.subscriptions.keys().take(LISTED_FILTERS).map(|(_, filter)| &**filter);
            let mut texts =
                [&*session.client].into_iter().chain(session.terms.user.as_deref()).chain(filters);
            search.is_empty() || texts.any(|text| text.to_lowercase().contains(&search))
        });
        found.sort_unstable_by_key(|session| {
            (session.queries == 0, session.subscriptions.is_empty(), &session.client)
        });
        let views = found.iter().take(most).map(|session| {
            let mut names: Vec<_> = session.subscriptions.keys().collect();
            names.sort_unstable_by_key(|(group, filter)| (!filter.starts_with("$match/"), filter, group));
            let written = |(group, filter): &&(Option<ByteString>, ByteString)| {
                let filter = &filter[..filter.floor_char_boundary(512)];
                group.as_ref().map_or_else(|| filter.into(), |group| format!("$share/{group}/{filter}"))
            };
            ClientView {
                id: session.client.to_string(),
                user: session.terms.user.clone(),
                connected: session.connection.is_some(),
                persistent: session.is_persistent,
                waiting_bytes: session.backlog.bytes(),
                subscriptions: names.len(),
                filters: names.iter().take(LISTED_FILTERS).map(written).collect(),
            }
        });
        (found.len(), views.collect())
    }

    /// What the figures do not say: the time since the start, the recent rates, and the limits.
    pub fn vitals(&self) -> Value {
        let hub = self.hub.lock();
        let (totals, config) = (&hub.report.totals, &hub.config);
        let rates = |at: usize| {
            totals.iter().zip(totals.iter().skip(1)).map(|(a, b)| b[at] - a[at]).collect::<Vec<_>>()
        };
        let quota = self.store.is_durable().then_some(config.storage.quota_bytes.0);
        json!({
            "uptime_seconds": hub.started.elapsed().as_secs(),
            "rates": {"received": rates(0), "delivered": rates(1)},
            "limits": {
                "storage/bytes": quota,
                "history/bytes": config.history.most_bytes(quota),
                "retained/bytes": config.limits.retained_bytes,
                "backlog/bytes": config.limits.total_backlog_bytes,
            },
        })
    }
}
