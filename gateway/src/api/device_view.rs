//! The devices' last messages, as read by a snapshot of the engine. One request uses the view at a time.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use foldhash::{HashMap, HashSet};
use serde::Serialize;
use tildemq_plugin::introspection::{Doubt, Field, Mark, Part, Withheld};
use tildemq_plugin::{Engine, Event, QueryId};
use tokio::runtime::Handle;

use super::call::{ApiError, Call};
use super::device::{Device, Timing};
use crate::broker::Broker;
use crate::devices::{LastMessage, Presence};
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
    presences: HashMap<Arc<str>, Presence>,
    /// When the messages were taken, by the steady clock.
    uptime: Duration,
    /// By kind of message, those of its parts, with the engine revision at which they were last checked.
    summaries: HashMap<u64, (Revision, Vec<Arc<KindSummary>>)>,
    /// Interned, so that devices of one model share a list.
    field_lists: HashSet<Arc<[FieldSummary]>>,
}

pub struct EngineSnapshot {
    pub engine: Engine,
    /// Matches everything, since `Engine::replay` needs some query.
    pub any: QueryId,
}

/// What is the same in all parts of one kind.
pub struct KindSummary {
    mark: Mark,
    kind: u64,
    pub device: String,
    pub name: Option<String>,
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

impl KindSummary {
    /// Its source, if that is one of several on its topic.
    pub fn shared_source(&self) -> Option<&str> {
        self.shares_topic.then_some(&self.source)
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct FieldSummary {
    pub path: String,
    pub name: String,
    pub quantity: Option<String>,
    /// The unit that the device sends.
    pub unit: Option<String>,
    pub doubt: Option<Doubt>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub withheld: Option<Withheld>,
    pub minor: bool,
    #[serde(skip)]
    pub is_regular: bool,
    #[serde(skip)]
    pub is_keyed: bool,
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
        Some(Doubt::Withheld) | None => false,
    }
}

/// Runs `work` on a blocking thread, with the view up to date.
pub async fn with_device_view<T: Send + 'static>(
    call: &Call,
    work: impl FnOnce(&mut DeviceView) -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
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
                DeviceView { summaries, ..DeviceView::new(revision, snapshot) }
            }
        };
        if !std::mem::replace(&mut self.has_restored, true) {
            self.recall(&mut view.snapshot);
        }
        view.load(&self.broker);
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
            if event.has_fields() || fault.is_some() {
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

    /// Shows the newest of a message's parts that a summary is of.
    pub fn read_part<T>(
        &mut self,
        last: &LastMessage,
        summary: &KindSummary,
        look: impl FnOnce(Part<'_>) -> T,
    ) -> Option<T> {
        self.read(last, |event| {
            // A rule for one source of a topic makes its neighbours' ids count too, which changes their kinds.
            let by_source = || event.parts().rfind(|part| part.source() == summary.source);
            event.parts().rfind(|part| part.kind() == summary.kind).or_else(by_source).map(look)
        })?
    }
}

impl DeviceView {
    pub fn new(revision: Revision, snapshot: EngineSnapshot) -> DeviceView {
        let (messages, presences, uptime, summaries, field_lists) = Default::default();
        DeviceView { snapshot, revision, messages, presences, uptime, summaries, field_lists }
    }

    /// Takes the messages for one call of [`Self::devices`].
    pub fn load(&mut self, broker: &Broker) {
        let mut pipeline = broker.pipeline();
        (self.messages, self.presences) = (pipeline.last_messages().all(), pipeline.presences().all());
        self.uptime = pipeline.router().clock().uptime_at(Instant::now());
    }

    pub fn devices(&mut self, is_visible: impl Fn(&str) -> bool) -> Vec<Device> {
        let timing =
            Timing { now: (self.uptime, SystemTime::now()), stale: self.snapshot.engine.stale_times() };
        let mut messages = Vec::new();
        for last in std::mem::take(&mut self.messages) {
            let Some(kind) = last.entry().filter(|entry| is_visible(entry.topic)).map(|entry| entry.kind)
            else {
                continue;
            };
            let is_same = |event: &Event<'_>, known: &[Arc<KindSummary>]| {
                let is_alike = |(part, known): (Part<'_>, &Arc<KindSummary>)| {
                    (part.source(), part.device(), part.name())
                        == (&known.source, &known.device, known.name.as_deref())
                        && part.mark() == known.mark
                };
                event.parts().len() == known.len() && event.parts().zip(known).all(is_alike)
            };
            let summaries = match self.summaries.get_mut(&kind) {
                Some((revision, known)) if *revision == self.revision => known.clone(),
                Some((revision, known))
                    if self.snapshot.read(&last, |event| is_same(event, known)) == Some(true) =>
                {
                    *revision = self.revision;
                    known.clone()
                }
                _ => self.summarise(kind, &last),
            };
            let own_kind =
                Some(kind).filter(|_| summaries.iter().all(|one| one.device == summaries[0].device));
            let known = summaries
                .into_iter()
                .filter(|one| !self.snapshot.engine.has_forgotten(&one.device, last.arrival));
            messages.extend(known.map(|summary| (own_kind, last.clone(), summary)));
        }
        tiny_sort::stable::sort_by(&mut messages, |a, b| {
            (&a.2.device, b.1.arrival).cmp(&(&b.2.device, a.1.arrival))
        });
        let device = |own: &[(Option<u64>, LastMessage, Arc<KindSummary>)]| {
            let mut covered = HashSet::default();
            let has_news = own.iter().filter(|(_, _, summary)| {
                let paths = summary.fields.iter().map(|field| Some(&field.path)).chain([None]);
                own.len() == 1
                    || paths.filter(|path| covered.insert((&summary.topic, &summary.source, *path))).count()
                        > 0
            });
            Device {
                messages: has_news.map(|(_, last, summary)| (last.clone(), summary.clone())).collect(),
                presence: self.presences.get(own[0].2.device.as_str()).cloned(),
                own_kinds: own.iter().filter_map(|(kind, ..)| *kind).collect(),
                timing,
            }
        };
        messages.chunk_by(|a, b| a.2.device == b.2.device).map(device).collect()
    }

    fn summarise(&mut self, kind: u64, last: &LastMessage) -> Vec<Arc<KindSummary>> {
        let topic = last.entry().map_or("", |entry| entry.topic);
        let summaries = self.snapshot.read(last, |event| {
            let mut kinds = HashSet::default();
            // An envelope that says only when the message was sent is no device.
            let is_envelope =
                |part: &Part<'_>| event.parts().len() > 1 && part.ids() == 0 && !part.is_measured();
            let has_others = event.parts().any(|part| part.ids() != 0);
            let parts = event
                .parts()
                .rev()
                .filter(|part| !(has_others && is_envelope(part)) && kinds.insert(part.kind()));
            parts.map(|part| Arc::new(summary(part, topic, &mut self.field_lists))).collect::<Vec<_>>()
        });
        let summaries = summaries.unwrap_or_default();
        // A message that states its own floor or room is not cached, since the next may state another.
        let is_place = |field: &FieldSummary| {
            ["floor", "room"].iter().any(|place| field.name.eq_ignore_ascii_case(place))
        };
        if !summaries.iter().flat_map(|summary| summary.fields.iter()).any(is_place) {
            self.summaries.insert(kind, (self.revision, summaries.clone()));
        }
        summaries
    }
}

fn summary(part: Part<'_>, topic: &str, field_lists: &mut HashSet<Arc<[FieldSummary]>>) -> KindSummary {
    let (mut texts, mut fields) = (part.context(), Vec::new());
    for field in part.fields().take(MAX_SUMMARY_FIELDS) {
        let text = field.value.as_str().filter(|_| field.quantity.is_none());
        texts.extend(text.map(|text| (field.name.into(), text.into())));
        let [quantity, unit] = [field.quantity, field.sent_in].map(|text| text.map(String::from));
        let (path, name, minor) = (field.path.to_string(), field.name.into(), is_minor(&field));
        fields.push(FieldSummary {
            path,
            name,
            quantity,
            unit,
            doubt: field.doubt,
            withheld: field.withheld,
            minor,
            is_regular: field.is_regular,
            is_keyed: field.is_keyed,
        });
    }
    let fields = field_lists.get(fields.as_slice()).cloned().unwrap_or_else(|| fields.into());
    field_lists.insert(fields.clone());
    texts.retain(|(_, text)| (1..=TEXT_BYTES).contains(&text.len()));
    KindSummary {
        mark: part.mark(),
        kind: part.kind(),
        device: part.device().into(),
        name: part.name().map(String::from),
        topic: topic.into(),
        source: part.source().into(),
        shares_topic: part.shares_topic(),
        floor: part.place("floor"),
        room: part.place("room"),
        tags: part.tags().into(),
        texts: texts.into_iter().take(MAX_SUMMARY_TEXTS).collect(),
        fields,
    }
}
