//! A message that situations remember. It is kept once for all of them, and read again when one is delivered.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::decode::Document;
use crate::matcher::QueryId;
use crate::message::Message;
use crate::query::{Computed, Micros, SECOND};
use crate::resolve::Whose;

/// The parts of a longer message do not each keep a copy of it.
const MAX_COPIED_BYTES: usize = 1024;

/// When something happened, by the wall clock.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct When {
    pub time: Micros,
    /// How far the device's clock was behind the gateway's.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub offset: Micros,
    /// Equal for times by one device's clock, and 0 for the gateway's.
    #[serde(skip)]
    pub clock: u64,
    /// A device gave it in whole seconds, so it may have been up to a second later.
    pub is_rounded: bool,
    /// It is by the device's clock, which a step of ours does not move.
    #[serde(default)]
    pub is_own: bool,
    #[serde(skip)]
    pub epoch: ClockEpoch,
}

/// The time between two steps of the wall clock.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct ClockEpoch {
    /// 0 is before the last restart.
    pub number: u64,
    /// The sum of the steps so far.
    pub stepped: Micros,
}

fn is_zero(offset: &Micros) -> bool {
    *offset == 0
}

impl When {
    /// By the gateway's clock.
    pub fn corrected(self) -> Micros {
        self.time + self.offset
    }

    pub fn shares_clock_with(self, other: When) -> bool {
        self.clock != 0 && self.clock == other.clock
    }

    pub fn is_surely_before(self, other: When) -> bool {
        let is_direct = self.shares_clock_with(other);
        let spans_steps = self.is_own && other.is_own && self.epoch.number.min(other.epoch.number) > 0;
        if self.epoch.number != other.epoch.number && !is_direct && !spans_steps {
            return self.epoch.number < other.epoch.number;
        }
        // An offset is taken from an arrival, which is exact.
        let is_rounded = self.is_rounded && (is_direct || self.offset == 0);
        other.since(self) > if is_rounded { SECOND - 1 } else { 0 }
    }

    /// Without the steps of the wall clock in between.
    pub fn since(self, other: When) -> Micros {
        if self.shares_clock_with(other) {
            return self.time - other.time;
        }
        let spans_restart = self.epoch.number.min(other.epoch.number) == 0;
        self.corrected()
            - other.corrected()
            - if spans_restart { 0 } else { self.epoch.stepped - other.epoch.stepped }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub topic: Box<str>,
    pub source: Arc<str>,
    /// Version 1 saved none.
    #[serde(default)]
    pub device: Arc<str>,
    /// Of a long message with parts, this is empty.
    #[serde(with = "serde_bytes")]
    payload: Box<[u8]>,
    /// The one part that it stands for, as a [stored document](crate::decode::Document::to_bytes).
    #[serde(default, with = "serde_bytes", skip_serializing_if = "Option::is_none")]
    pub part: Option<Box<[u8]>>,
    /// That long message, which all its parts share, and which is not saved.
    #[serde(skip)]
    whole: Option<Arc<Record>>,
    tags: Vec<String>,
    client: Option<Box<str>>,
    pub arrival: Micros,
    pub when: When,
    pub is_retained: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_apart: bool,
    #[serde(skip)]
    original_topic: Option<Box<str>>,
    #[serde(skip)]
    causes: Box<[QueryId]>,
    #[serde(skip)]
    budget: Option<Budget>,
}

/// The bytes of all kept payloads. Past the limit, records have none, and deliveries list them without values.
#[derive(Clone)]
pub struct Budget {
    used: Arc<AtomicUsize>,
    limit: usize,
}

impl Budget {
    /// The one that all situations share, and the reserve for the broker's own.
    pub fn pair(bytes: usize) -> [Budget; 2] {
        [bytes - bytes / 5, bytes / 5].map(|limit| Budget { used: Arc::default(), limit })
    }

    /// Goes on counting the records that an earlier budget has admitted.
    pub fn inherit(&mut self, earlier: &Budget) {
        self.used = earlier.used.clone();
    }

    pub fn has_room(&self, bytes: usize) -> bool {
        self.used.load(Ordering::Relaxed) + bytes <= self.limit
    }
}

impl Record {
    pub fn new(message: &Message<'_>, whose: Whose<'_>, when: When, budget: &Budget) -> Record {
        let payload = if budget.has_room(message.payload.len()) { message.payload } else { &[] };
        budget.used.fetch_add(payload.len(), Ordering::Relaxed);
        let source = Arc::<str>::from(whose.source);
        Record {
            topic: message.topic.into(),
            device: if whose.device == whose.source { source.clone() } else { whose.device.into() },
            source,
            payload: payload.into(),
            part: None,
            whole: None,
            tags: crate::tag::given(message.tags).map(String::from).collect(),
            client: message.client.map(Into::into),
            arrival: message.arrival_micros(),
            when,
            is_retained: message.is_retained,
            is_apart: message.is_apart,
            original_topic: message.original_topic.map(Into::into),
            causes: message.causes.into(),
            budget: Some(budget.clone()),
        }
    }

    /// Of one part of a message. `whole` gives the record of all of it.
    pub fn of_part(
        message: &Message<'_>,
        (part, whose): (&Document, Whose<'_>),
        when: When,
        budget: &Budget,
        whole: impl FnOnce() -> Arc<Record>,
    ) -> Record {
        let (mut own, is_long) = (*message, message.payload.len() > MAX_COPIED_BYTES);
        own.payload = if is_long { &[] } else { message.payload };
        let (mut record, part) = (Record::new(&own, whose, when, budget), part.to_bytes());
        let part = if budget.has_room(part.len()) { part } else { Vec::new() };
        budget.used.fetch_add(part.len(), Ordering::Relaxed);
        (record.part, record.whole) = (Some(part.into()), is_long.then(whole));
        record
    }

    /// The same, but another device's. It counts against no budget.
    pub fn of_device(&self, device: &str) -> Record {
        let Record { topic, source, payload, part, whole, tags, client, original_topic, causes, .. } = self;
        Record {
            topic: topic.clone(),
            source: source.clone(),
            device: device.into(),
            payload: payload.clone(),
            part: part.clone(),
            whole: whole.clone(),
            tags: tags.clone(),
            client: client.clone(),
            original_topic: original_topic.clone(),
            causes: causes.clone(),
            budget: None,
            ..*self
        }
    }

    pub fn payload(&self) -> &[u8] {
        self.whole.as_ref().map_or(&self.payload, |whole| &whole.payload)
    }

    pub fn message(&self) -> Message<'_> {
        let arrival = SystemTime::UNIX_EPOCH + Duration::from_micros(self.arrival.max(0) as u64);
        let mut message = Message::new(&self.topic, self.payload(), arrival).with_tags(&self.tags);
        (message.client, message.is_retained) = (self.client.as_deref(), self.is_retained);
        message
            .with_original_topic(self.original_topic.as_deref())
            .with_causes(&self.causes)
            .with_source_apart(self.is_apart)
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let bytes = self.payload.len() + self.part.as_ref().map_or(0, |part| part.len());
        self.budget.iter().for_each(|budget| _ = budget.used.fetch_sub(bytes, Ordering::Relaxed));
    }
}

/// A message that a situation's state refers to.
pub struct Remembered(pub(crate) Arc<Record>);

impl Remembered {
    /// It is left out where there was no room for it.
    pub fn payload(&self) -> &[u8] {
        self.0.payload()
    }

    /// The topic that it came on.
    pub fn topic(&self) -> &str {
        &self.0.topic
    }

    /// Its publisher's client id, or nothing.
    pub fn client(&self) -> &str {
        self.0.client.as_deref().unwrap_or_default()
    }

    /// By the wall clock.
    pub fn arrival(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_micros(self.0.arrival.max(0) as u64)
    }

    /// For an engine to read again.
    pub fn message(&self) -> Message<'_> {
        self.0.message()
    }
}

/// A message that contributed to a state, as evidence for some of a query's predicates.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contribution {
    pub record: Arc<Record>,
    pub positions: u32,
    pub score: f32,
    /// The device's messages that gave the other predicates.
    pub earlier: Box<[Contribution]>,
    /// It is a hub's will: evidence about a device, but not from it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_from_hub: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub computed: Option<Box<Computed>>,
}

impl Contribution {
    pub fn new(record: Arc<Record>, positions: u32, score: f32) -> Contribution {
        Contribution { record, positions, score, earlier: Box::default(), is_from_hub: false, computed: None }
    }
}
