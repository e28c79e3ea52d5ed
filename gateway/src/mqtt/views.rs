//! What the core shows of itself.

use serde::Serialize;

use super::Core;
use super::session::Session;
use crate::metrics::Metric;

const LISTED_FILTERS: usize = 50;
const LISTED_FILTER_BYTES: usize = 512;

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

impl Core {
    /// How many messages have been received and delivered.
    pub fn totals(&self) -> [u64; 2] {
        [self.received, self.delivered]
    }

    pub fn metrics(&self) -> Vec<Metric> {
        let gauges = [
            ("clients", self.connected),
            ("sessions", self.sessions.count()),
            ("subscriptions", self.subscription_count),
            ("retained/bytes", self.retained.bytes()),
            ("backlog/bytes", self.sessions.backlog_bytes()),
            ("inbox/bytes", self.inbox.bytes()),
        ];
        let counters = [("messages/received", self.received), ("messages/delivered", self.delivered)];
        let gauges = gauges.into_iter().map(|(name, value)| Metric::Gauge(name, value as u64));
        gauges.chain(counters.map(|(name, value)| Metric::Counter(name, value))).collect()
    }

    /// How many clients have `search` in their id, user or filters, and the first of them: those with queries lead.
    pub fn clients(&self, search: &str, most: usize) -> (usize, Vec<ClientView>) {
        let search = search.to_lowercase();
        let mut found: Vec<_> = self.sessions.iter().map(|(_, session)| session).collect();
        found.retain(|session| {
            let filters = session.subscriptions.keys().take(LISTED_FILTERS).map(|name| &*name.filter);
            let mut texts =
                [&*session.client].into_iter().chain(session.record.user.as_deref()).chain(filters);
            search.is_empty() || texts.any(|text| text.to_lowercase().contains(&search))
        });
        tiny_sort::stable::sort_by_key(&mut found, |session| {
            (session.queries == 0, session.subscriptions.is_empty(), &session.client)
        });
        (found.len(), found.into_iter().take(most).map(view).collect())
    }
}

fn view(session: &Session) -> ClientView {
    let mut names: Vec<_> = session.subscriptions.keys().collect();
    tiny_sort::stable::sort_by_key(&mut names, |name| (!name.is_query(), *name));
    let written = names.iter().take(LISTED_FILTERS).map(ToString::to_string);
    ClientView {
        id: session.client.to_string(),
        user: session.record.user.clone(),
        connected: session.connection.is_some(),
        persistent: session.is_persistent,
        waiting_bytes: session.backlog.bytes(),
        subscriptions: names.len(),
        filters: written.map(|text| text[..text.floor_char_boundary(LISTED_FILTER_BYTES)].into()).collect(),
    }
}
