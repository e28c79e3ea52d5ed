//! What is already true, for a situation that starts late: each device's last messages, also from before the start.

use std::time::{Duration, SystemTime};

use foldhash::HashSet;
use tildemq_plugin::{Occurrence, QueryId, Remembered, topic_matches};

use crate::devices::LastMessages;
use crate::history::{number_at, time_at};
use crate::input::{Input, OWN_CLIENT};
use crate::router::Router;

pub struct Past<'a> {
    last_messages: &'a LastMessages,
    /// When the gateway last stopped, as far as the history's end shows.
    stopped: SystemTime,
}

impl Past<'_> {
    pub fn new(last_messages: &LastMessages, last_arrival_at_start: i64) -> Past<'_> {
        Past { last_messages, stopped: time_at(last_arrival_at_start) }
    }

    /// Starts a situation from three sources: the last messages, the retained ones, and what its predecessor
    /// `remembered`, which may be in no history. Returns what is active then.
    ///
    /// `is_own` says on which topics the situation's own rule publishes.
    pub fn catch_up(
        &self,
        router: &mut Router,
        query: QueryId,
        topics: &str,
        remembered: &[Remembered],
        is_own: impl Fn(&str) -> bool,
    ) -> Vec<Occurrence> {
        if !router.engine().can_clear(query) {
            return Vec::new();
        }
        self.start(router, query, topics, remembered, is_own);
        router.engine_mut().take_occurrences()
    }

    /// As [`Self::catch_up`], for any situation or report. What is active is left among the engine's occurrences.
    pub fn start(
        &self,
        router: &mut Router,
        query: QueryId,
        topics: &str,
        remembered: &[Remembered],
        is_own: impl Fn(&str) -> bool,
    ) {
        let topics = if router.engine().heeds_wills(query) { "#" } else { topics };
        let (clock, retained) = (router.clock(), router.retained(topics));
        let (now, wall_time) = (clock.uptime(), clock.now().wall);
        // Each is paired with when it came by the steady clock, unless that was before the start.
        let last = self.last_messages.current().filter_map(|last| Some((last.entry()?, last.received)));
        let last = last.filter(|(entry, _)| topic_matches(topics, entry.topic));
        let last: Vec<_> = last.map(|(entry, received)| (entry, entry.tags(), received)).collect();
        let mut inputs: Vec<_> =
            last.iter().map(|(entry, tags, received)| (entry.input(tags), *received)).collect();

        let known: HashSet<_> = inputs.iter().map(|(input, _)| (input.topic, input.payload)).collect();
        let known_topics: HashSet<_> = known.iter().map(|(topic, _)| *topic).collect();
        // What was stamped while the clock was ahead would pass for the newest.
        let is_misdated = |topic: &str, arrival| arrival > wall_time && known_topics.contains(topic);
        let retained =
            retained.iter().map(|kept| (kept.input(), kept.received.map(|time| clock.uptime_at(time))));
        inputs.extend(retained.filter(|(Input { topic, payload, client, arrival, .. }, received)| {
            !(known.contains(&(*topic, *payload))
                || *client == OWN_CLIENT && is_own(topic)
                || received.is_none() && is_misdated(topic, *arrival))
        }));

        // The history keeps whole microseconds.
        let mut arrivals: HashSet<_> =
            inputs.iter().map(|(input, _)| (input.topic, number_at(input.arrival))).collect();
        let remembered = remembered.iter().filter(|one| {
            !one.payload().is_empty()
                && !is_misdated(one.topic(), one.arrival())
                && arrivals.insert((one.topic(), number_at(one.arrival())))
        });
        let remembered = remembered
            .map(|one| (one.message(), one.arrival(), one.arrival().duration_since(wall_time - now).ok()));

        // Time stands still while the gateway is down.
        let age = |arrival: SystemTime, received: Option<Duration>| match received {
            Some(received) => now.saturating_sub(received),
            None => now + self.stopped.duration_since(arrival).unwrap_or_default(),
        };
        let all = inputs
            .into_iter()
            .map(|(input, received)| (input.message(), input.arrival, received))
            .chain(remembered);
        let mut all: Vec<_> =
            all.map(|(message, arrival, received)| (age(arrival, received), arrival, message)).collect();
        tiny_sort::stable::sort_by_key(&mut all, |(age, arrival, _)| (std::cmp::Reverse(*age), *arrival));
        router.engine_mut().start_from(query, all.into_iter().map(|(age, _, message)| (message, age)));
    }
}
