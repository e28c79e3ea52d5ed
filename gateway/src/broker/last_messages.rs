//! What is already true, for a situation that starts late: each device's last messages, also from before the start.

use std::time::{Duration, Instant, SystemTime};

use foldhash::HashSet;
use tildemq_plugin::{Occurrence, QueryId, Remembered, topic_matches};

use super::Broker;
use super::hub::Hub;
use crate::devices::OWN_CLIENT;
use crate::history::{Batch, Summary, number_at, time_at, unpack};
use crate::input::Input;
use crate::rules::Rule;
use crate::store::Order;

/// How long the search of the history for earlier devices may take.
const RECALL_TIME: Duration = Duration::from_secs(3);

impl Hub {
    /// Returns what is active then. `is_own` says on which topics the situation's own rule publishes.
    /// `remembered` is what its predecessor knew, which may be in no history.
    pub fn start_from_last_messages(
        &mut self,
        query: QueryId,
        topics: &str,
        remembered: &[Remembered],
        is_own: impl Fn(&str) -> bool,
    ) -> Vec<Occurrence> {
        if !self.engine.can_clear(query) {
            return Vec::new();
        }
        let heard = self.roster.current().filter_map(|heard| Some((heard.entry()?, heard.received)));
        let heard: Vec<_> = heard
            .filter(|(entry, _)| topic_matches(topics, entry.topic))
            .map(|(entry, received)| (entry, entry.tags(), received))
            .collect();
        let mut past: Vec<_> =
            heard.iter().map(|(entry, tags, received)| (entry.input(tags), *received)).collect();
        let known: HashSet<_> = past.iter().map(|(input, _)| (input.topic, input.payload)).collect();
        let (known_topics, wall_time): (HashSet<_>, _) =
            (known.iter().map(|(topic, _)| *topic).collect(), SystemTime::now());
        // What was stamped while the clock was ahead would pass for the newest.
        let is_misdated = |topic: &str, arrival| arrival > wall_time && known_topics.contains(topic);
        let retained = self.retained.matching(topics).map(|kept| (kept.input(), kept.received));
        past.extend(retained.filter(|(Input { topic, payload, client, arrival, .. }, received)| {
            !(known.contains(&(*topic, *payload))
                || *client == OWN_CLIENT && is_own(topic)
                || received.is_none() && is_misdated(topic, *arrival))
        }));
        // Time stands still while the gateway is down. The history's end shows how long it had run.
        let (stopped, started) = (time_at(self.last_arrival_at_start), wall_time - self.now);
        let age = |arrival: SystemTime, received: Option<Duration>| match received {
            Some(received) => self.now.saturating_sub(received),
            None => self.now + stopped.duration_since(arrival).unwrap_or_default(),
        };
        // The history keeps whole microseconds.
        let mut arrivals: HashSet<_> =
            past.iter().map(|(input, _)| (input.topic, number_at(input.arrival))).collect();
        let remembered = remembered.iter().filter(|one| {
            !one.payload().is_empty()
                && !is_misdated(one.topic(), one.arrival())
                && arrivals.insert((one.topic(), number_at(one.arrival())))
        });
        let mut past: Vec<_> = past
            .into_iter()
            .map(|(input, received)| (age(input.arrival, received), input.arrival, input.message()))
            .chain(remembered.map(|one| {
                (age(one.arrival(), one.arrival().duration_since(started).ok()), one.arrival(), one.message())
            }))
            .collect();
        past.sort_by_key(|(age, arrival, _)| (std::cmp::Reverse(*age), *arrival));
        self.engine.start_from(query, past.into_iter().map(|(age, _, message)| (message, age)));
        self.engine.take_occurrences()
    }
}

/// A walk through the history from its end, which takes the last message of each kind.
#[derive(Default)]
struct Recall {
    kinds: HashSet<u64>,
    /// The topics whose earlier messages an empty retained one has withdrawn.
    cleared: HashSet<String>,
}

impl Recall {
    fn read(&mut self, bytes: &[u8], hub: &mut Hub, is_before_start: bool) {
        let Some(mut batch) = Batch::read(bytes) else { return };
        let entries: Vec<_> =
            std::iter::from_fn(|| batch.next_where(|kind, _| !self.kinds.contains(&kind))).collect();
        for entry in entries.iter().rev().filter(|entry| self.kinds.insert(entry.kind)) {
            if entry.payload.is_empty() {
                self.cleared.insert(entry.topic.into());
            } else if is_before_start && !self.cleared.contains(entry.topic) {
                hub.roster.recall(entry, None);
            }
        }
    }
}

impl Broker {
    /// Call it before these rules are put into effect, since a new one needs the devices from before the start.
    pub async fn prepare_for(&self, rules: &[Rule]) {
        let has_new = {
            let running = &self.hub.lock().rules.running;
            rules.iter().any(|rule| !running.iter().any(|old| old.rule.hears_the_same(rule)))
        };
        if has_new {
            self.recall_devices().await;
        }
    }

    /// Adds the devices that were last heard before the start, once. A dead sensor is among them.
    pub async fn recall_devices(&self) {
        self.recalled.get_or_init(|| self.search_history()).await;
    }

    async fn search_history(&self) {
        let (mut recall, deadline) = (Recall::default(), Instant::now() + RECALL_TIME);
        let ((mut last, open), at_start) = (self.history_end(), self.hub.lock().last_batch_at_start);
        recall.read(&open, &mut self.hub.lock(), false);
        while at_start > 0 && Instant::now() < deadline {
            let rows = self.store.read_summaries(0..=last, Order::NewestFirst).await;
            let Some((oldest, _)) = rows.last() else { break };
            last = oldest - 1;
            for (number, summary) in rows {
                if Summary::read(&summary)
                    .is_some_and(|summary| summary.kinds().any(|kind| !recall.kinds.contains(&kind)))
                {
                    let row = self.store.read_batch(number).await;
                    recall.read(&unpack(&row), &mut self.hub.lock(), number <= at_start);
                }
            }
        }
    }
}
