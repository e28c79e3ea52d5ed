//! The devices that have been heard, as a twin of the engine reads them. One request has it at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use serde::Serialize;
use tildemq_plugin::survey::{Doubt, Field, Mark};
use tildemq_plugin::{Engine, Event, QueryId};
use tokio::runtime::Handle;

use super::call::{Answer, Call, Refusal};
use crate::broker::{Broker, Revision};
use crate::config::text;
use crate::history::{Entry, number_at};
use crate::input::Input;
use crate::roster::Heard;

/// A note keeps so many of a message's fields, and of the site's and the message's short texts.
const NOTED_FIELDS: usize = 200;
const NOTED_TEXTS: usize = 16;
const TEXT_BYTES: usize = 48;

pub struct Desk {
    broker: Broker,
    open: Option<Open>,
    has_recalled: bool,
    used: Instant,
}

pub struct Open {
    pub twin: Twin,
    revision: Revision,
    heard: Vec<Heard>,
    /// Each with the revision at which it was last found true.
    notes: HashMap<u64, (Revision, Arc<Note>)>,
    /// Devices of one model share theirs.
    field_lists: HashSet<Arc<[NotedField]>>,
}

pub struct Twin {
    pub engine: Engine,
    /// A replay needs a query.
    pub any: QueryId,
}

/// What is the same in all messages of one kind.
pub struct Note {
    mark: Mark,
    pub topic: String,
    pub source: String,
    /// The source is one of several on its topic.
    pub shares_topic: bool,
    pub floor: Option<String>,
    pub room: Option<String>,
    pub tags: Vec<String>,
    /// Names and values, from the site and from the message that it was made of.
    pub texts: Vec<(String, String)>,
    pub fields: Arc<[NotedField]>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct NotedField {
    pub path: String,
    pub name: String,
    pub quantity: Option<String>,
    /// What the device sends.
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

/// Its messages are the newest first, and each has some field that no later one on its topic has.
pub struct Device {
    pub messages: Vec<(Heard, Arc<Note>)>,
}

impl Device {
    pub fn notes(&self) -> impl Iterator<Item = &Note> {
        self.messages.iter().map(|(_, note)| &**note)
    }

    pub fn source(&self) -> &str {
        &self.messages[0].1.source
    }

    pub fn floor(&self) -> Option<&str> {
        self.notes().find_map(|note| note.floor.as_deref())
    }

    pub fn room(&self) -> Option<&str> {
        self.notes().find_map(|note| note.room.as_deref())
    }
}

/// Does some work at the desk, on another thread.
pub async fn at_desk(call: &Call, work: impl FnOnce(&mut Open) -> Answer + Send + 'static) -> Answer {
    let mut desk = call.console.desk.clone().lock_owned().await;
    tokio::task::spawn_blocking(move || work(desk.open()?)).await.map_err(Refusal::failed)?
}

impl Desk {
    pub fn new(broker: Broker) -> Desk {
        Desk { has_recalled: false, broker, open: None, used: Instant::now() }
    }

    pub fn clear_if_unused_for(&mut self, time: Duration) -> Option<Open> {
        self.open.take_if(|_| self.used.elapsed() >= time)
    }

    fn open(&mut self) -> Result<&mut Open, Refusal> {
        self.used = Instant::now();
        let mut open = match self.open.take() {
            Some(open) if open.revision == self.broker.revision() => open,
            outdated => {
                let notes = outdated.map(|open| open.notes).unwrap_or_default();
                let (revision, twin) = Twin::of(&self.broker)?;
                Open { twin, revision, heard: Vec::new(), notes, field_lists: HashSet::default() }
            }
        };
        if !std::mem::replace(&mut self.has_recalled, true) {
            self.recall(&mut open.twin);
        }
        open.heard = self.broker.heard();
        if open.notes.len() > open.heard.len() + open.heard.len() / 4 {
            let kinds: HashSet<u64> =
                open.heard.iter().filter_map(|heard| Some(heard.entry()?.kind)).collect();
            open.notes.retain(|kind, _| kinds.contains(kind));
            open.field_lists.retain(|list| Arc::strong_count(list) > 1);
        }
        Ok(self.open.insert(open))
    }

    /// Adds the devices that were last heard before the start. A dead sensor is among them.
    fn recall(&self, twin: &mut Twin) {
        Handle::current().block_on(self.broker.recall_devices());
        for kept in self.broker.earlier_retained() {
            let input @ Input { topic, payload, client, original_topic, has_source_apart, .. } = kept.input();
            let (event, arrival) = (twin.engine.replay(twin.any, &input.message()), number_at(kept.arrived));
            let (fault, kind, themes) = (event.undecodable(), event.kind(), &kept.themes.join(","));
            if event.has_readings() || fault.is_some() {
                self.broker.recall(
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

impl Twin {
    pub fn of(broker: &Broker) -> Result<(Revision, Twin), Refusal> {
        let (revision, build) = broker.twin();
        let mut engine = build();
        Ok((revision, Twin { any: engine.subscribe("*")?, engine }))
    }

    /// Of a message that could not be decoded, only the topic is read.
    pub fn read<T>(&mut self, heard: &Heard, look: impl FnOnce(&Event<'_>) -> T) -> Option<T> {
        let entry = heard.entry()?;
        let (entry, tags) = (
            Entry { payload: if heard.fault.is_some() { &[] } else { entry.payload }, ..entry },
            entry.tags(),
        );
        Some(look(&self.engine.replay(self.any, &entry.input(&tags).message())))
    }
}

impl Open {
    /// With `only`, the device of that source.
    pub fn devices(&mut self, sees: impl Fn(&str) -> bool, only: Option<&str>) -> Vec<Device> {
        let mut messages = Vec::new();
        for heard in std::mem::take(&mut self.heard) {
            let Some(Entry { kind, arrival, .. }) = heard.entry().filter(|entry| sees(entry.topic)) else {
                continue;
            };
            let is_wanted = |note: &Arc<Note>| only.is_none_or(|source| source == note.source);
            let note = match self.notes.get_mut(&kind) {
                Some((revision, note)) if *revision == self.revision || !is_wanted(note) => {
                    Some(note.clone())
                }
                Some((revision, note))
                    if self.twin.read(&heard, |event| event.mark() == note.mark) == Some(true) =>
                {
                    *revision = self.revision;
                    Some(note.clone())
                }
                _ => self.note(kind, &heard),
            };
            messages.extend(note.filter(is_wanted).map(|note| (std::cmp::Reverse(arrival), heard, note)));
        }
        messages.sort_unstable_by(|a, b| (&a.2.source, a.0).cmp(&(&b.2.source, b.0)));
        let device = |own: &[(_, Heard, Arc<Note>)]| {
            let mut covered = HashSet::default();
            let has_news = own.iter().filter(|(_, _, note)| {
                let paths = note.fields.iter().map(|field| Some(&field.path)).chain([None]);
                own.len() == 1 || paths.filter(|path| covered.insert((&note.topic, *path))).count() > 0
            });
            Device { messages: has_news.map(|(_, heard, note)| (heard.clone(), note.clone())).collect() }
        };
        messages.chunk_by(|a, b| a.2.source == b.2.source).map(device).collect()
    }

    fn note(&mut self, kind: u64, heard: &Heard) -> Option<Arc<Note>> {
        let topic = heard.entry()?.topic.into();
        let note = self.twin.read(heard, |event| {
            let (mut texts, mut fields) = (event.context(), Vec::new());
            for field in event.fields().take(NOTED_FIELDS) {
                texts.extend(
                    field
                        .value
                        .as_str()
                        .filter(|_| field.quantity.is_none())
                        .map(|text| (field.name.into(), text.into())),
                );
                let [quantity, unit] = [field.quantity, field.sent_in].map(|text| text.map(String::from));
                fields.push(NotedField {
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
            Note {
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
                    .take(NOTED_TEXTS)
                    .collect(),
                fields,
            }
        })?;
        let note = Arc::new(note);
        // Where the message itself says where it is from, the next may say otherwise.
        if !note
            .fields
            .iter()
            .any(|field| ["floor", "room"].iter().any(|place| field.name.eq_ignore_ascii_case(place)))
        {
            self.notes.insert(kind, (self.revision, note.clone()));
        }
        Some(note)
    }
}
