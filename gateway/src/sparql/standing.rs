//! `[[sparql]]`: the standing queries, and the events that wait for them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};

use serde::Deserialize;
use tildemq_plugin::{Engine, SOLUTIONS_PREFIX, Site, duration, topic_matches};

use super::is_event;
use super::protocol::{Event, Request, Start, line};
use super::query::Query;
use super::results::N_TRIPLES_TYPE;
use crate::destination::OneOrMore;
use crate::diagnostics::Faults;
use crate::history::number_at;
use crate::limits::SparqlLimits;
use crate::metrics::Metric;
use crate::mqtt::Outcome;
use crate::report::{Loss, Report};
use crate::router::{Observer, Routed};
use crate::topic;

/// Each has a process.
const MAX_QUERIES: usize = 16;
/// About what a waiting event takes besides its statements.
const OVERHEAD_BYTES: usize = 128;

#[derive(Clone, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub name: String,
    query: String,
    /// How long an event stays in sight. Without it, each is seen alone.
    window: Option<String>,
    /// Only each point's newest sample within the window.
    #[serde(default)]
    latest: bool,
    #[serde(default = "every_topic")]
    topics: OneOrMore<String>,
}

fn every_topic() -> OneOrMore<String> {
    OneOrMore::One("#".into())
}

impl Settings {
    pub fn topic(&self) -> String {
        format!("{SOLUTIONS_PREFIX}{}", self.name)
    }

    pub fn hears(&self, topic: &str) -> bool {
        self.topics.all().iter().any(|filter| topic_matches(filter, topic))
    }

    /// Whether all that it can have in its window is in the history.
    pub fn can_be_refilled(&self) -> bool {
        self.window() > 0 && self.topics.all().iter().all(|filter| !filter.starts_with('$'))
    }

    /// In microseconds.
    pub fn window(&self) -> i64 {
        self.window.as_deref().and_then(|text| duration(text).ok()).unwrap_or(0)
    }

    pub fn start(&self, limits: SparqlLimits) -> Start {
        Start {
            query: self.query.clone(),
            limits,
            is_latest: self.latest,
            window: Some(self.window()),
            graphs: Default::default(),
        }
    }

    /// The media type of a payload that a worker has made.
    pub fn content_type(payload: &str) -> &'static str {
        if payload.starts_with('{') { "application/json" } else { N_TRIPLES_TYPE }
    }
}

pub fn check_all(all: &[Settings], engine: Option<&Engine>, faults: &mut Faults) {
    for (index, own) in all.iter().enumerate() {
        let key = |name: &str| format!("sparql.{index}.{name}");
        if own.name.is_empty() || !own.name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)) {
            faults.add(&key("name"), "a name is made of letters, digits, `-`, `_` and `.`");
        } else if all[..index].iter().any(|earlier| earlier.name == own.name) {
            faults.add(&key("name"), format_args!("there are two queries called `{}`", own.name));
        } else if index == MAX_QUERIES {
            faults.add(&key("name"), format_args!("there may be {MAX_QUERIES} standing queries"));
        }
        let named =
            faults.check(&key("query"), Query::read(&own.query, true)).map(|query| query.quantities());
        if let Some(name) =
            named.iter().flatten().find(|name| engine.is_some_and(|engine| !engine.has_quantity(name)))
        {
            faults.add(
                &key("query"),
                format_args!("there is no quantity `{name}`; docs/devices.md lists them"),
            );
        }
        if let Some(Err(expected)) = own.window.as_deref().map(duration) {
            faults.add(&key("window"), format_args!("expected {expected}"));
        } else if own.latest && own.window.is_none() {
            faults.add(&key("latest"), "it needs a `window`, which says how old a sample may be");
        }
        own.topics
            .all()
            .iter()
            .for_each(|filter| _ = faults.check(&key("topics"), topic::check_filter(filter)));
        let hears_nothing = |filter: &&String| {
            filter.starts_with('$') && !all.iter().any(|other| topic_matches(filter, &other.topic()))
        };
        if let Some(later) = all[index..].iter().find(|later| own.hears(&later.topic())) {
            let cause = format_args!(
                "a query takes only the results of those above it, so that none feeds itself, and `{}` is not",
                later.name
            );
            faults.add(&key("topics"), cause);
        } else if let Some(filter) = own.topics.all().iter().find(hears_nothing) {
            faults.add(&key("topics"), format_args!("no [[sparql]] publishes on `{filter}`"));
        } else if own.topics.all().is_empty() {
            faults.add(&key("topics"), "it needs a topic filter");
        }
    }
}

/// One message's events.
pub struct Waiting {
    /// Lines of [`Request::News`], compressed, since a burst may be long.
    packed: Vec<u8>,
    pub arrival: i64,
    /// Its topic, if it clears a retained message.
    pub cleared: Option<String>,
    pub site: Site,
    pub overrides_revision: u64,
}

impl Waiting {
    pub fn lines(&self) -> Vec<u8> {
        lz4_flex::decompress_size_prepended(&self.packed).unwrap_or_default()
    }

    fn bytes(&self) -> usize {
        OVERHEAD_BYTES + self.packed.len() + self.cleared.as_ref().map_or(0, String::len)
    }
}

/// What a query's thread takes its events from. It is closed when the query has been changed or removed.
pub struct Feed {
    pub settings: Settings,
    pub limits: SparqlLimits,
    pub is_failing: Arc<AtomicBool>,
    events: Receiver<Arc<Waiting>>,
    bytes: Arc<AtomicUsize>,
}

impl Feed {
    /// Calls `each` for every message, until the feed is closed and empty.
    pub fn run(&self, mut each: impl FnMut(&Waiting)) {
        for waiting in &self.events {
            each(&waiting);
            self.bytes.fetch_sub(waiting.bytes(), Ordering::Relaxed);
        }
    }

    pub fn is_closed(&self) -> bool {
        Arc::strong_count(&self.bytes) == 1
    }
}

struct Queue {
    settings: Settings,
    limits: SparqlLimits,
    is_failing: Arc<AtomicBool>,
    events: Sender<Arc<Waiting>>,
    /// Of the events that wait or are being evaluated.
    bytes: Arc<AtomicUsize>,
}

pub struct StandingQueries {
    queues: Vec<Queue>,
    /// Those that have no thread yet.
    pub new_feeds: Vec<Feed>,
    report: Report,
}

impl StandingQueries {
    pub fn new(report: Report) -> StandingQueries {
        StandingQueries { queues: Vec::new(), new_feeds: Vec::new(), report }
    }

    /// A query that has not changed goes on, with its window.
    pub fn configure(&mut self, all: &[Settings], limits: SparqlLimits) {
        self.queues.retain(|queue| all.contains(&queue.settings) && queue.limits == limits);
        for settings in all {
            if self.queues.iter().all(|queue| queue.settings != *settings) {
                let ((sender, events), bytes) = (mpsc::channel(), Arc::<AtomicUsize>::default());
                let is_failing = Arc::<AtomicBool>::default();
                self.queues.push(Queue {
                    is_failing: is_failing.clone(),
                    settings: settings.clone(),
                    limits,
                    events: sender,
                    bytes: bytes.clone(),
                });
                self.new_feeds.push(Feed { settings: settings.clone(), limits, is_failing, events, bytes });
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn metrics(&self) -> impl Iterator<Item = Metric> {
        self.queues.iter().map(|queue| {
            let failing = Metric::Gauge("failing", queue.is_failing.load(Ordering::Relaxed).into());
            Metric::Of("sparql", queue.settings.name.clone(), failing.into())
        })
    }

    pub fn have_caught_up(&self) -> bool {
        self.queues.iter().all(|queue| queue.bytes.load(Ordering::Relaxed) == 0)
    }

    fn offer(&self, routed: &Routed<'_>, outcome: &mut Outcome) {
        let topic = routed.input.topic;
        let is_heard = is_event(&routed.input) || topic.starts_with(SOLUTIONS_PREFIX);
        let mut waiting = None;
        for queue in self.queues.iter().filter(|queue| is_heard && queue.settings.hears(topic)) {
            if queue.bytes.load(Ordering::Relaxed) > queue.limits.held_bytes() {
                self.report.lost(Loss::SparqlBehind, &queue.settings.topic());
            } else if let Some(waiting) = waiting.get_or_insert_with(|| pack(routed)) {
                outcome.has_subscriber = true;
                queue.bytes.fetch_add(waiting.bytes(), Ordering::Relaxed);
                let _ = queue.events.send(waiting.clone());
            }
        }
    }
}

impl Observer for StandingQueries {
    #[inline]
    fn on_message(&mut self, routed: &Routed<'_>, outcome: &mut Outcome) {
        // Another broker's retained message is no news when it is sent again.
        if !self.is_empty() && !routed.publisher.is_replay() {
            self.offer(routed, outcome);
        }
    }
}

fn pack(Routed { input, event, .. }: &Routed<'_>) -> Option<Arc<Waiting>> {
    let (arrival, mut lines) = (number_at(input.arrival), Vec::new());
    let constructed = str::from_utf8(input.payload).ok().filter(|text| {
        input.topic.starts_with(SOLUTIONS_PREFIX) && Settings::content_type(text) == N_TRIPLES_TYPE
    });
    let of_construct = constructed.map(|text| Event {
        name: format!("urn:tildemq:event:{arrival}"),
        topic: input.topic.into(),
        arrival,
        time: arrival,
        about: text.into(),
        points: Vec::new(),
    });
    for one in event.graphs(0).map(|graph| Event::new(&graph, input)).chain(of_construct) {
        lines.extend(line(&Request::News(one)));
    }
    (!lines.is_empty() || input.is_clearing()).then(|| {
        let mut packed = lz4_flex::compress_prepend_size(&lines);
        packed.shrink_to_fit();
        Waiting {
            packed,
            arrival,
            cleared: input.is_clearing().then(|| input.topic.into()),
            site: event.site().clone(),
            overrides_revision: event.overrides_revision(),
        }
        .into()
    })
}
