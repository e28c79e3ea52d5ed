//! Runs one query over the history. It reads one message of each kind, and the rest only if they could match.

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use tildemq_plugin::{Engine, Event, QueryId};

use super::{Batch, Entry, Summary, number_at};
use crate::delivery::{INSTANT, Trigger};

const MAX_KINDS: usize = 100_000;

pub struct Scan {
    times: RangeInclusive<i64>,
    ordered_after: i64,
    is_worth_reading: HashMap<u64, bool>,
    /// The latest arrival within `times`, whether that message was read or skipped.
    latest: i64,
    occurred: Vec<(i64, Trigger)>,
    /// Plain matches come with their summaries.
    pub is_summarised: bool,
}

impl Scan {
    pub fn new(from: SystemTime, until: Option<SystemTime>) -> Scan {
        let times = number_at(from)..=until.map_or(i64::MAX, number_at);
        Scan {
            times,
            ordered_after: 0,
            is_worth_reading: HashMap::default(),
            latest: 0,
            occurred: Vec::new(),
            is_summarised: false,
        }
    }

    /// Up to this number, a batch may hold earlier arrivals than the one before it, since the wall clock was set back.
    pub fn ordered_after(self, number: i64) -> Scan {
        Scan { ordered_after: number, ..self }
    }

    pub fn is_past(&self, summary: &Summary<'_>) -> bool {
        summary.previous > self.ordered_after.max(*self.times.end())
    }

    /// Whether nothing can match in this batch, which then counts as read.
    pub fn passes_over(&mut self, number: i64, summary: &Summary<'_>) -> bool {
        let is_useless = self.times.contains(&number)
            && summary.kinds().all(|kind| self.is_worth_reading.get(&kind) == Some(&false));
        self.latest = self.latest.max(if is_useless { number } else { 0 });
        is_useless
    }

    /// Calls `each` for the messages that the engine is given, whether or not they match. A situation needs an
    /// engine of its own, since this sets the engine's clock, and must have been subscribed to with what it `sees`.
    pub fn run(
        &mut self,
        mut batch: Batch<'_>,
        engine: &mut Engine,
        query: QueryId,
        sees: impl Fn(&str) -> bool,
        mut each: impl FnMut(&Entry<'_>, &Event<'_>),
    ) {
        let (is_situation, heeds_wills) = (engine.is_situation(query), engine.heeds_wills(query));
        while let Some(entry) = batch.next_where(|kind, arrival| {
            let is_in_time = self.times.contains(&arrival);
            self.latest = self.latest.max(if is_in_time { arrival } else { 0 });
            is_in_time && self.is_worth_reading.get(&kind) != Some(&false)
        }) {
            let is_seen = sees(entry.topic);
            let mut is_worth_reading = is_seen || heeds_wills;
            if is_worth_reading {
                let tags = entry.tags();
                let original_topic = entry.original_topic.filter(|topic| sees(topic));
                let input = Entry { original_topic, ..entry }.input(&tags);
                let event = match is_situation {
                    true => input.publish_recorded(engine),
                    false => engine.replay(query, &input.message()),
                };
                // With other settings or another site, messages that were of one kind may no longer be.
                is_worth_reading = self.is_worth_reading.contains_key(&entry.kind)
                    || event.kind() != entry.kind
                    || event.could_match(query);
                if is_seen && event.is_news_to(query, &sees) {
                    each(&entry, &event);
                }
                if is_situation {
                    self.occurred
                        .extend(engine.take_occurrences().into_iter().map(|one| (entry.arrival, one.into())));
                }
            }
            if self.is_worth_reading.len() < MAX_KINDS {
                self.is_worth_reading.insert(entry.kind, is_worth_reading);
            }
        }
    }

    /// A batch's deliveries, each with the arrival time of the message that caused it.
    pub fn deliveries(
        &mut self,
        batch: Batch<'_>,
        engine: &mut Engine,
        query: QueryId,
        sees: impl Fn(&str) -> bool,
    ) -> Vec<(i64, Trigger)> {
        let (mut found, is_summarised) = (Vec::new(), self.is_summarised);
        self.run(batch, engine, query, sees, |entry, event| {
            let triggers =
                event.matched().flat_map(|query| Trigger::of_match(event, query, entry.topic, is_summarised));
            found.extend(triggers.map(|trigger| (entry.arrival, trigger)));
        });
        found.append(&mut self.occurred);
        found
    }

    /// What a situation's timers deliver up to the last message, or up to a later time.
    pub fn finish(&self, engine: &mut Engine, until: Option<SystemTime>) -> Vec<(i64, Trigger)> {
        let end = self.latest.max(until.map_or(0, number_at));
        engine.finish(Duration::from_micros(end as u64) + INSTANT);
        engine.take_occurrences().into_iter().map(|one| (end, one.into())).collect()
    }
}
