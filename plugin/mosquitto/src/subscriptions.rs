//! The `$match` subscriptions that Mosquitto is thought to have.
//!
//! Mosquitto routes by its own table, so one too many here costs only work. It does not say when a session ends. So now
//! and then a probe is published for each filter, and a subscription is dropped if Mosquitto did not try to deliver it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tildemq_plugin::{Engine, QueryId};

use crate::outbox::{Outbox, Outgoing};

const MAX_A_CLIENT: usize = 1_000;
const MAX_IN_ALL: usize = 20_000;
const MAX_FILTER_BYTES: usize = 2_048;
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const SWEEP_AFTER_LEAVING: Duration = Duration::from_secs(2);

pub struct Subscription {
    query: QueryId,
    /// The user who made it, and the edition of the ACL at the time. `None` if it is from before a restart.
    pub made: Option<(Option<String>, u64)>,
    is_confirmed: bool,
}

/// The subscriptions to one query.
pub struct Audience {
    /// `$match/<query>`.
    pub prefix: String,
    /// How many hold each whole filter.
    pub filters: HashMap<String, usize>,
}

pub struct Subscriptions {
    by_client: HashMap<String, HashMap<String, Subscription>>,
    pub by_query: HashMap<QueryId, Audience>,
    count: usize,
    /// Starts a probe's payload. No device can guess it.
    token: String,
    next_sweep: Instant,
    is_sweeping: bool,
}

impl Subscriptions {
    pub fn new(now: Instant) -> Subscriptions {
        let ((by_client, by_query), token) = (Default::default(), format!("{:032x}", fastrand::u128(..)));
        Subscriptions {
            by_client,
            by_query,
            count: 0,
            token,
            next_sweep: now + SWEEP_INTERVAL,
            is_sweeping: false,
        }
    }

    pub fn get(&self, client: &str, filter: &str) -> Option<&Subscription> {
        self.by_client.get(client)?.get(filter)
    }

    /// `text` is the query in `filter`.
    pub fn add(
        &mut self,
        engine: &mut Engine,
        (client, filter, text): (&str, &str, &str),
        made: Option<(Option<String>, u64)>,
    ) -> anyhow::Result<QueryId> {
        self.remove(engine, client, filter);
        let has_room =
            self.count < MAX_IN_ALL && self.by_client.get(client).is_none_or(|own| own.len() < MAX_A_CLIENT);
        anyhow::ensure!(has_room, "the limit is {MAX_A_CLIENT} queries a client, and {MAX_IN_ALL} in all");
        anyhow::ensure!(
            filter.len() <= MAX_FILTER_BYTES,
            "the filter is over the limit of {MAX_FILTER_BYTES} bytes"
        );
        let query = engine.subscribe(text)?;
        if engine.is_situation(query) || engine.since(query).is_some() {
            engine.unsubscribe(query);
            anyhow::bail!("situations, reports, `recent=` and `since=` need the gateway");
        }
        let new = || Audience { prefix: format!("$match/{text}"), filters: HashMap::new() };
        *self.by_query.entry(query).or_insert_with(new).filters.entry(filter.into()).or_default() += 1;
        let own = self.by_client.entry(client.into()).or_default();
        own.insert(filter.into(), Subscription { query, made, is_confirmed: true });
        self.count += 1;
        Ok(query)
    }

    pub fn remove(&mut self, engine: &mut Engine, client: &str, filter: &str) -> Option<()> {
        let own = self.by_client.get_mut(client)?;
        let Subscription { query, .. } = own.remove(filter)?;
        if own.is_empty() {
            self.by_client.remove(client);
        }
        engine.unsubscribe(query);
        self.count -= 1;
        let filters = &mut self.by_query.get_mut(&query)?.filters;
        *filters.get_mut(filter)? -= 1;
        if filters[filter] == 0 && filters.remove(filter).is_some() && filters.is_empty() {
            self.by_query.remove(&query);
        }
        Some(())
    }

    pub fn note_leaving(&mut self, client: Option<&str>, now: Instant) {
        if client.is_none_or(|client| self.by_client.contains_key(client)) {
            self.next_sweep = self.next_sweep.min(now + SWEEP_AFTER_LEAVING);
        }
    }

    /// Whether a payload that Mosquitto wants to deliver is a probe.
    pub fn confirm(&mut self, client: &str, payload: &[u8]) -> bool {
        let Some(filter) = payload.strip_prefix(self.token.as_bytes()) else { return false };
        let held =
            self.by_client.get_mut(client).and_then(|own| own.get_mut(&*String::from_utf8_lossy(filter)));
        if let Some(held) = held {
            held.is_confirmed = true;
        }
        true
    }

    /// Sends the probes in one turn, and reads their answers in the next.
    pub fn sweep(&mut self, engine: &mut Engine, outbox: &mut Outbox, now: Instant) {
        if std::mem::take(&mut self.is_sweeping) {
            let all =
                self.by_client.iter().flat_map(|(client, own)| own.iter().map(move |held| (client, held)));
            let gone = all.filter(|(_, (_, held))| !held.is_confirmed);
            for (client, filter) in
                gone.map(|(client, (filter, _))| (client.clone(), filter.clone())).collect::<Vec<_>>()
            {
                self.remove(engine, &client, &filter);
            }
        } else if now >= self.next_sweep {
            for filter in self.by_query.values().flat_map(|audience| audience.filters.keys()) {
                let (topic, payload) =
                    (filter.replace(['+', '#'], "probe"), format!("{}{filter}", self.token).into());
                outbox.send(Outgoing { topic, payload, ..Outgoing::default() });
            }
            self.by_client
                .values_mut()
                .flat_map(HashMap::values_mut)
                .for_each(|held| held.is_confirmed = false);
            // A probe that found no room proves nothing.
            (self.is_sweeping, self.next_sweep) = (!outbox.is_full(), now + SWEEP_INTERVAL);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_is_freed_when_no_probe_reaches_its_subscriber() {
        let (now, mut engine, mut outbox) =
            (Instant::now(), crate::settings::engine(None).unwrap().0, Outbox::default());
        let mut all = Subscriptions::new(now);
        all.add(&mut engine, ("stays", "$match/a/#", "a"), None).unwrap();
        all.add(&mut engine, ("leaves", "$match/b/+", "b"), None).unwrap();
        all.note_leaving(Some("leaves"), now);
        all.sweep(&mut engine, &mut outbox, now + SWEEP_AFTER_LEAVING);
        let probe = outbox.take_messages().into_iter().find(|probe| probe.topic == "$match/a/probe").unwrap();
        assert!(all.confirm("stays", &probe.payload) && !all.confirm("leaves", b"$match/b/+"));
        all.sweep(&mut engine, &mut outbox, now + SWEEP_AFTER_LEAVING);
        assert!(all.get("stays", "$match/a/#").is_some());
        assert_eq!((engine.query_count(), all.by_query.len(), all.by_client.len(), all.count), (1, 1, 1, 1));
    }
}
