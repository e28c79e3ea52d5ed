//! The devices' last messages, as read by a snapshot of the engine. One request uses the view at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use serde::Serialize;
use tildemq_plugin::introspection::{Doubt, Field, Mark};
use tildemq_plugin::{Engine, Event, QueryId};
use tokio::runtime::Handle;

use super::call::{ApiError, ApiResult, Call};
use crate::broker::Broker;
use crate::devices::LastMessage;
use crate::diagnostics::text;
use crate::history::{Entry, number_at};
use crate::input::Input;
use crate::router::Revision;

/// How many fields, and short texts from the site and the message, a summary keeps.
const MAX_SUMMARY_FIELDS: usize = 200;
const MAX_SUMMARY_TEXTS: usize = 16;
const TEXT_BYTES: usize = 48;

pub struct DeviceViewCache {
    broker: Broker,
    view: Option<DeviceView>,
    has_restored: bool,
    used: Instant,
}

pub struct DeviceView {
    pub snapshot: EngineSnapshot,
    revision: Revision,
    messages: Vec<LastMessage>,
    /// By kind, each with the engine revision at which it was last checked.
    summaries: HashMap<u64, (Revision, Arc<KindSummary>)>,
    /// Interned, so that devices of one model share a list.
    field_lists: HashSet<Arc<[FieldSummary]>>,
}

pub struct EngineSnapshot {
    pub engine: Engine,
    /// Matches everything, since `Engine::replay` needs some query.
    pub any: QueryId,
}

/// What is the same in all messages of one kind.
pub struct KindSummary {
    mark: Mark,
    pub topic: String,
    pub source: String,
    /// The source is one of several on its topic.
    pub shares_topic: bool,
    pub floor: Option<String>,
    pub room: Option<String>,
    pub tags: Vec<String>,
    /// Names and values, from the site and from the message that was summarised.
    pub texts: Vec<(String, String)>,
    pub fields: Arc<[FieldSummary]>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct FieldSummary {
    pub path: String,
    pub name: String,
    pub quantity: Option<String>,
    /// The unit that the device sends.
    pub unit: Option<String>,
    pub doubt: Option<Doubt>,
    pub minor: bool,
}

pub fn is_minor(field: &Field<'_>) -> bool {
    let is_listed = |list: &str, wanted: &str| {
        let lines = text::entries(include_str!("minor.txt")).filter_map(|(_, line)| line.strip_prefix(list));
        lines.flat_map(str::split_whitespace).any(|word| word == wanted)
    };
    let start = field.name.rfind(|c: char| c.is_ascii_uppercase() || !c.is_alphanumeric()).unwrap_or(0);
    let last_word = field.name[start..].trim_matches(|c: char| !c.is_alphanumeric());
    match field.doubt {
        Some(Doubt::GuessedUnit) => field.sent_in.is_some_and(|unit| is_listed("unit", unit)),
        Some(Doubt::Unrecognised) => {
            [last_word, field.name].iter().any(|word| is_listed("word", &word.to_lowercase()))
        }
        None => false,
    }
}

/// A device's messages, newest first. Each has a field that no later message on its topic has.
pub struct Device {
    pub messages: Vec<(LastMessage, Arc<KindSummary>)>,
}

impl Device {
    pub fn summaries(&self) -> impl Iterator<Item = &KindSummary> {
        self.messages.iter().map(|(_, summary)| &**summary)
    }

    pub fn source(&self) -> &str {
        &self.messages[0].1.source
    }

    pub fn floor(&self) -> Option<&str> {
        self.summaries().find_map(|summary| summary.floor.as_deref())
    }

    pub fn room(&self) -> Option<&str> {
        self.summaries().find_map(|summary| summary.room.as_deref())
    }
}

/// Runs `work` on a blocking thread, with the view up to date.
pub async fn with_device_view(
    call: &Call,
    work: impl FnOnce(&mut DeviceView) -> ApiResult + Send + 'static,
) -> ApiResult {
    let mut cache = call.api.device_view.clone().lock_owned().await;
    tokio::task::spawn_blocking(move || work(cache.refresh()?)).await.map_err(ApiError::failed)?
}

impl DeviceViewCache {
    pub fn new(broker: Broker) -> DeviceViewCache {
        DeviceViewCache { has_restored: false, broker, view: None, used: Instant::now() }
    }

    pub fn clear_if_unused_for(&mut self, time: Duration) -> Option<DeviceView> {
        self.view.take_if(|_| self.used.elapsed() >= time)
    }

    fn refresh(&mut self) -> Result<&mut DeviceView, ApiError> {
        self.used = Instant::now();
        let mut view = match self.view.take() {
            Some(view) if view.revision == self.broker.pipeline().router().revision() => view,
            outdated => {
                let summaries = outdated.map(|view| view.summaries).unwrap_or_default();
                let (revision, snapshot) = EngineSnapshot::of(&self.broker)?;
                DeviceView {
                    snapshot,
                    revision,
                    messages: Vec::new(),
                    summaries,
                    field_lists: HashSet::default(),
                }
            }
        };
        if !std::mem::replace(&mut self.has_restored, true) {
            self.recall(&mut view.snapshot);
        }
        view.messages = self.broker.pipeline().last_messages().all();
        if view.summaries.len() > view.messages.len() + view.messages.len() / 4 {
            let kinds: HashSet<u64> =
                view.messages.iter().filter_map(|last| Some(last.entry()?.kind)).collect();
            view.summaries.retain(|kind, _| kinds.contains(kind));
            view.field_lists.retain(|list| Arc::strong_count(list) > 1);
        }
        Ok(self.view.insert(view))
    }

    /// Adds the devices whose last message came before the gateway started, so that a dead sensor is listed too.
    fn recall(&self, snapshot: &mut EngineSnapshot) {
        Handle::current().block_on(self.broker.recall_devices());
        let retained = self.broker.pipeline().router().retained("#");
        for kept in retained.iter().filter(|kept| kept.received.is_none()) {
            let input @ Input { topic, payload, client, original_topic, has_source_apart, .. } = kept.input();
            let (event, arrival) =
                (snapshot.engine.replay(snapshot.any, &input.message()), number_at(kept.arrived));
            let (fault, kind, themes) =
                (event.decode_error().map(|error| error.to_string()), event.kind(), &kept.themes.join(","));
            if event.has_readings() || fault.is_some() {
                self.broker.pipeline().last_messages().recall(
                    &Entry {
                        kind,
                        arrival,
                        qos: 0,
                        retain: true,
                        topic,
                        client,
                        original_topic,
                        has_source_apart,
                        themes,
                        payload,
                    },
                    fault.as_deref(),
                );
            }
        }
    }
}

impl EngineSnapshot {
    pub fn of(broker: &Broker) -> Result<(Revision, EngineSnapshot), ApiError> {
        let (revision, build) = {
            let mut pipeline = broker.pipeline();
            (pipeline.router().revision(), pipeline.router().engine().snapshot())
        };
        let mut engine = build();
        Ok((revision, EngineSnapshot { any: engine.subscribe("*")?, engine }))
    }

    /// Of a message that could not be decoded, only the topic is read.
    pub fn read<T>(&mut self, last: &LastMessage, look: impl FnOnce(&Event<'_>) -> T) -> Option<T> {
        let entry = last.entry()?;
        let (entry, tags) = (
            Entry { payload: if last.fault.is_some() { &[] } else { entry.payload }, ..entry },
            entry.tags(),
        );
        Some(look(&self.engine.replay(self.any, &entry.input(&tags).message())))
    }
}

impl DeviceView {
    /// With `only`, the device of that source.
    pub fn devices(&mut self, is_visible: impl Fn(&str) -> bool, only: Option<&str>) -> Vec<Device> {
        let mut messages = Vec::new();
        for last in std::mem::take(&mut self.messages) {
            let Some(Entry { kind, arrival, .. }) = last.entry().filter(|entry| is_visible(entry.topic))
            else {
                continue;
            };
            let is_wanted = |summary: &Arc<KindSummary>| only.is_none_or(|source| source == summary.source);
            let summary = match self.summaries.get_mut(&kind) {
                Some((revision, summary)) if *revision == self.revision || !is_wanted(summary) => {
                    Some(summary.clone())
                }
                Some((revision, summary))
                    if self.snapshot.read(&last, |event| event.mark() == summary.mark) == Some(true) =>
                {
                    *revision = self.revision;
                    Some(summary.clone())
                }
                _ => self.summarise(kind, &last),
            };
            messages
                .extend(summary.filter(is_wanted).map(|summary| (std::cmp::Reverse(arrival), last, summary)));
        }
        messages.sort_unstable_by(|a, b| (&a.2.source, a.0).cmp(&(&b.2.source, b.0)));
        let device = |own: &[(_, LastMessage, Arc<KindSummary>)]| {
            let mut covered = HashSet::default();
            let has_news = own.iter().filter(|(_, _, summary)| {
                let paths = summary.fields.iter().map(|field| Some(&field.path)).chain([None]);
                own.len() == 1 || paths.filter(|path| covered.insert((&summary.topic, *path))).count() > 0
            });
            Device { messages: has_news.map(|(_, last, summary)| (last.clone(), summary.clone())).collect() }
        };
        messages.chunk_by(|a, b| a.2.source == b.2.source).map(device).collect()
    }

    fn summarise(&mut self, kind: u64, last: &LastMessage) -> Option<Arc<KindSummary>> {
        let topic = last.entry()?.topic.into();
        let summary = self.snapshot.read(last, |event| {
            let (mut texts, mut fields) = (event.context(), Vec::new());
            for field in event.fields().take(MAX_SUMMARY_FIELDS) {
                texts.extend(
                    field
                        .value
                        .as_str()
                        .filter(|_| field.quantity.is_none())
                        .map(|text| (field.name.into(), text.into())),
                );
                let [quantity, unit] = [field.quantity, field.sent_in].map(|text| text.map(String::from));
                fields.push(FieldSummary {
                    path: field.path.into(),
                    name: field.name.into(),
                    quantity,
                    unit,
                    doubt: field.doubt,
                    minor: is_minor(&field),
                });
            }
            let fields = self.field_lists.get(fields.as_slice()).cloned().unwrap_or_else(|| fields.into());
            self.field_lists.insert(fields.clone());
            KindSummary {
                mark: event.mark(),
                topic,
                source: event.source().into(),
                shares_topic: event.identity().is_some(),
                floor: event.place("floor"),
                room: event.place("room"),
                tags: event.tags().into(),
                texts: texts
                    .into_iter()
                    .filter(|(_, text)| (1..=TEXT_BYTES).contains(&text.len()))
                    .take(MAX_SUMMARY_TEXTS)
                    .collect(),
                fields,
            }
        })?;
        let summary = Arc::new(summary);
        // A message that states its own floor or room is not cached, since the next may state another.
        if !summary
            .fields
            .iter()
            .any(|field| ["floor", "room"].iter().any(|place| field.name.eq_ignore_ascii_case(place)))
        {
            self.summaries.insert(kind, (self.revision, summary.clone()));
        }
        Some(summary)
    }
}
