//! Searches of the history, each on a thread and an engine of its own, within a limit of time. `/api/history` is one.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use tildemq_plugin::introspection::Warning;
use tildemq_plugin::{Delivery, Engine, Event, QueryId};
use tokio::runtime::Handle;

use super::call::{self, ApiError, ApiResult, Call};
use super::device_view::EngineSnapshot;
use crate::broker::Broker;
use crate::delivery::{Trigger, as_object};
use crate::history::{Batch, Entry, Scan, Summary, number_at, rollups, time_at, unpack};
use crate::rules::every_topic;
use crate::store::{Order, Store};
use crate::time_parsing;

const SEARCH_TIME: Duration = Duration::from_secs(10);
const DEFAULT_SPAN: Duration = Duration::from_secs(3600);
const MAX_DELIVERIES: usize = 10_000;
const MAX_BYTES: usize = 4 << 20;

/// A snapshot of the history. Reading it blocks the thread.
pub struct Batches {
    store: Store,
    numbers: RangeInclusive<i64>,
    order: Order,
    summaries: VecDeque<(i64, Bytes)>,
    open: Option<Vec<u8>>,
    deadline: Instant,
    is_cut_short: bool,
}

impl Batches {
    pub fn new(broker: &Broker, from: SystemTime, order: Order, time: Duration) -> Batches {
        let ((last, open), store) = (broker.history_end(), broker.store().clone());
        let (numbers, deadline) = (number_at(from)..=last, Instant::now() + time);
        Batches {
            store,
            numbers,
            order,
            summaries: VecDeque::new(),
            open: Some(open),
            deadline,
            is_cut_short: false,
        }
    }

    /// The next batch that `is_wanted`, by its number and its summary.
    pub fn next(&mut self, mut is_wanted: impl FnMut(i64, &Summary<'_>) -> bool) -> Option<Vec<u8>> {
        let runtime = Handle::current();
        while self.order == Order::OldestFirst || self.open.is_none() {
            self.is_cut_short = Instant::now() >= self.deadline;
            if self.is_cut_short {
                return None;
            } else if self.summaries.is_empty() {
                self.summaries =
                    runtime.block_on(self.store.read_summaries(self.numbers.clone(), self.order)).into();
            }
            let Some((number, summary)) = self.summaries.pop_front() else { break };
            self.numbers = match self.order {
                Order::OldestFirst => number + 1..=*self.numbers.end(),
                Order::NewestFirst => *self.numbers.start()..=number - 1,
            };
            if Summary::read(&summary).is_some_and(|summary| is_wanted(number, &summary)) {
                return Some(unpack(&runtime.block_on(self.store.read_batch(number))).into_owned());
            }
        }
        self.open.take()
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Range {
    pub query: String,
    #[serde(default = "every_topic")]
    pub topics: String,
    pub since: Option<String>,
    pub until: Option<String>,
    pub limit: Option<usize>,
    /// With `every=`, the period that has not ended is reported too.
    #[serde(default)]
    pub so_far: bool,
}

pub struct Search {
    pub engine: Engine,
    pub query: QueryId,
    pub from: SystemTime,
    pub until: SystemTime,
    pub is_visible: Box<dyn Fn(&str) -> bool + Send>,
    pub broker: Broker,
    /// Timers go on after the last message, up to `until` or the present.
    pub runs_to_the_end: bool,
    so_far: bool,
    scan: Scan,
    batches: Batches,
    /// Dropped when the client disconnects, which ends the search.
    request_alive: Weak<()>,
    has_finished: bool,
}

/// A situation is always searched from the oldest on.
pub async fn search(
    call: &Call,
    range: Range,
    order: Order,
    work: impl FnOnce(Search) -> ApiResult + Send + 'static,
) -> ApiResult {
    let read = |name, text: Option<String>| {
        text.map(|text| {
            time_parsing::parse(&text).map_err(|fault| ApiError::bad(format_args!("`{name}`: {fault}")))
        })
    };
    let (since, until) = (read("since", range.since).transpose()?, read("until", range.until).transpose()?);
    let (is_visible, broker, request_alive) =
        (call.visibility(&range.topics)?, call.api.broker.clone(), Arc::new(()));
    let (permit, request_handle) = (
        call.api.searches.clone().acquire_owned().await.map_err(ApiError::failed)?,
        Arc::downgrade(&request_alive),
    );
    let searching = move || {
        let (_permit, (_, EngineSnapshot { mut engine, any })) = (permit, EngineSnapshot::of(&broker)?);
        engine.unsubscribe(any);
        let query = engine.subscribe_as(&range.query, "", is_visible.clone())?;
        let until = until.unwrap_or_else(SystemTime::now);
        let default_start = || {
            until.checked_sub(engine.since(query).unwrap_or(DEFAULT_SPAN)).unwrap_or(SystemTime::UNIX_EPOCH)
        };
        let from = since.unwrap_or_else(default_start);
        if from > until {
            return Err(ApiError::bad("`until` is before `since`"));
        }
        let order = if engine.is_situation(query) { Order::OldestFirst } else { order };
        let start = time_at(engine.lead_in(query, number_at(from)));
        let batches = Batches::new(&broker, start, order, SEARCH_TIME);
        let scan = Scan::new(start, Some(until)).ordered_after(broker.pipeline().history().ordered_after);
        work(Search {
            runs_to_the_end: engine.is_report(query),
            so_far: range.so_far,
            broker,
            engine,
            query,
            from,
            until,
            is_visible: Box::new(is_visible),
            scan,
            batches,
            request_alive: request_handle,
            has_finished: false,
        })
    };
    tokio::task::spawn_blocking(searching).await.map_err(ApiError::failed)?
}

impl Search {
    /// Has its deliveries come with their summaries, as a rule's do.
    pub fn summarise(&mut self) {
        self.engine.summarise(self.query);
        self.scan.is_summarised = true;
    }

    pub fn is_complete(&self) -> bool {
        !self.batches.is_cut_short
    }

    pub fn warnings(&self) -> Vec<Warning> {
        self.engine.warnings(self.engine.query_text(self.query).unwrap_or_default(), &self.is_visible)
    }

    fn end(&self) -> SystemTime {
        self.until.min(SystemTime::now())
    }

    /// The part of the range that the history has messages for.
    pub fn covered(&self) -> Value {
        let first = self.broker.archive().first_arrival().map_or(self.end(), time_at);
        let from = first.max(self.from).min(self.end());
        let seconds = self.end().duration_since(from).unwrap_or_default().as_secs();
        json!({"from": call::time(from), "until": call::time(self.end()), "seconds": seconds})
    }

    /// Gives a report's deliveries if the rollups are the better source of them, and says whether they were.
    fn report_from_rollups(&mut self, each: &mut dyn FnMut(Delivery)) -> bool {
        let span = (number_at(self.from), number_at(self.end()), self.so_far);
        let _held = self.engine.is_report(self.query).then(|| self.broker.hold_rollups());
        rollups::report(
            (&mut self.engine, self.query),
            &mut self.broker.archive(),
            span,
            &self.is_visible,
            &mut |report| {
                each(report);
                self.batches.is_cut_short = Instant::now() >= self.batches.deadline;
                !self.batches.is_cut_short && self.request_alive.strong_count() > 0
            },
        )
    }

    fn finish(&mut self) -> Vec<(i64, Trigger)> {
        let end = Some(self.end()).filter(|_| self.runs_to_the_end && self.is_complete());
        let mut found = self.scan.finish(&mut self.engine, end);
        let so_far = end.filter(|_| self.so_far).and_then(|_| self.engine.report_so_far(self.query));
        found.extend(so_far.map(|delivery| {
            (number_at(self.end()), Trigger { topic: String::new(), group: None, delivery, summary: None })
        }));
        found
    }

    fn next_batch(&mut self) -> Option<Vec<u8>> {
        self.request_alive.upgrade()?;
        self.batches
            .next(|number, summary| !self.scan.is_past(summary) && !self.scan.passes_over(number, summary))
    }

    /// What the next batch delivers, in the order of arrival.
    pub fn next_deliveries(&mut self) -> Option<Vec<(i64, Trigger)>> {
        let Some(bytes) = self.next_batch() else {
            return (!std::mem::replace(&mut self.has_finished, true)).then(|| self.finish());
        };
        Some(Batch::read(&bytes).map_or(Vec::new(), |batch| {
            self.scan.deliveries(batch, &mut self.engine, self.query, &self.is_visible)
        }))
    }

    /// Calls `each` for every message that could match.
    pub fn visit(&mut self, mut each: impl FnMut(&Entry<'_>, &Event<'_>)) {
        while let Some(bytes) = self.next_batch() {
            if let Some(batch) = Batch::read(&bytes) {
                self.scan.run(batch, &mut self.engine, self.query, &self.is_visible, &mut each);
            }
        }
    }
}

/// The latest deliveries in a range, the oldest of them first.
pub async fn history(call: Call) -> ApiResult {
    let range: Range = call.parameters()?;
    let limit = range.limit.unwrap_or(100).min(MAX_DELIVERIES);
    search(&call, range, Order::NewestFirst, move |mut search| {
        let (mut kept, mut bytes, mut has_more) = (VecDeque::<Vec<u8>>::new(), 0, false);
        let goes_back = search.batches.order == Order::NewestFirst;
        // Returns whether there is still room.
        let mut keep = |objects: Vec<Vec<u8>>| {
            bytes += objects.iter().map(Vec::len).sum::<usize>();
            match goes_back {
                true => objects.into_iter().rev().for_each(|object| kept.push_front(object)),
                false => kept.extend(objects),
            }
            while kept.len() > limit || bytes > MAX_BYTES {
                (bytes, has_more) = (bytes - kept.pop_front().map_or(0, |object| object.len()), true);
            }
            !has_more
        };
        let is_rolled_up = search.report_from_rollups(&mut |report| _ = keep(vec![as_object(report, "")]));
        while !is_rolled_up && let Some(found) = search.next_deliveries() {
            if !keep(found.into_iter().map(|(_, one)| one.into_object()).collect()) && goes_back {
                break;
            }
        }
        let whole = json!({
            "more": has_more, "complete": search.is_complete(), "rollups": is_rolled_up,
            "history": search.covered(), "warnings": search.warnings(),
        });
        call::json(&call::with_deliveries(&whole, "deliveries", kept.make_contiguous())?)
    })
    .await
}
