//! A message's parts, with their fields and context, as data.

use std::borrow::{Borrow, Cow};
use std::sync::{Arc, Weak};

use serde::Serialize;
use serde_json::Value;

use crate::device::Cause;
use crate::engine::{Engine, Event};
use crate::matcher::{Target, Term, plainness};
use crate::render::{Naming, Withheld, shown};
use crate::resolve::{self, Resolved, Shape, UnitFrom, Why};
use crate::site::Enrichment;
use crate::situation::Timestamps;

/// Devices, each with what would make it offline.
type SpokenFor = Vec<(Arc<str>, Cause)>;

/// Equal for messages that were read by the very same shape, in an engine or in its snapshots.
pub struct Mark(Weak<Shape>);

impl PartialEq for Mark {
    fn eq(&self, other: &Mark) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

/// The time that a part states, and its arrival.
#[derive(Clone, Copy)]
pub struct Times(Timestamps);

impl Times {
    pub fn is_backlog_after(self, earlier: Times) -> bool {
        self.0.is_backlog_after(earlier.0)
    }
}

pub struct Field<'a> {
    /// As a rule about it would give it.
    pub path: Cow<'a, str>,
    /// As the first release gave it, with a part's position in its list.
    pub first_path: Cow<'a, str>,
    /// Equal on each of its device's topics.
    pub point: u64,
    position: usize,
    /// As an exact term would give it.
    pub name: &'a str,
    /// One that is withheld has none, and its value is as it was sent.
    pub quantity: Option<&'a str>,
    /// `null` where it is suspect.
    pub value: Value,
    pub unit: Option<&'a str>,
    pub sent_in: Option<&'a str>,
    /// For a quantity that is true or false: which, and whether the device says the opposite.
    pub truth: Option<bool>,
    pub is_flag: bool,
    pub is_inverted: bool,
    /// It is about the device itself.
    pub is_internal: bool,
    /// It repeats another in a second unit.
    pub is_echo: bool,
    /// Its device is expected to send it again, unlike a state or a counter.
    pub is_regular: bool,
    /// Its path is the keys that lead to it, and not a record's name or a place in a list.
    pub is_keyed: bool,
    pub doubt: Option<Doubt>,
    pub confidence: Option<f64>,
    pub withheld: Option<Withheld>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    Withheld,
    GuessedUnit,
    Unrecognised,
}

/// One device's samples of one time, within a message.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub(super) event: &'a Event<'a>,
    pub(super) at: usize,
}

impl Event<'_> {
    /// The oldest first. There is always one.
    #[doc(hidden)]
    pub fn parts(&self) -> impl DoubleEndedIterator<Item = Part<'_>> + ExactSizeIterator {
        (0..self.engine.parts.list.len()).map(|at| Part { event: self, at })
    }
}

impl<'a> Part<'a> {
    pub(crate) fn engine(self) -> &'a Engine {
        self.event.engine
    }

    pub(crate) fn resolved(self) -> Resolved<'a> {
        self.event.engine.resolved(self.at)
    }

    fn shape(self) -> &'a Arc<Shape> {
        &self.event.engine.parts.list[self.at].shape
    }

    /// Equal for parts of one device and topic that were read alike, in every run.
    pub fn kind(self) -> u64 {
        self.shape().kind ^ self.event.engine.parts.list[self.at].ids
    }

    pub fn source(self) -> &'a str {
        self.resolved().whose.source
    }

    pub fn device(self) -> &'a str {
        self.resolved().whose.device
    }

    /// The source that the first release gave it, which ids that must last are made from.
    pub fn first_source(self) -> &'a str {
        self.shape().identity.merged_source().unwrap_or(&self.shape().source)
    }

    pub fn tags(self) -> &'a [String] {
        self.shape().tags()
    }

    pub fn mark(self) -> Mark {
        Mark(Arc::downgrade(self.shape()))
    }

    /// Whether its source is one of several on its topic.
    pub fn shares_topic(self) -> bool {
        self.resolved().shared_source().is_some()
    }

    pub fn is_measured(self) -> bool {
        self.shape().model.is_measured
    }

    /// When it was measured, in microseconds since 1970.
    pub fn time(self) -> i64 {
        self.event.time(self.at).as_microsecond()
    }

    /// A hash of the ids in its payload, or 0.
    pub fn ids(self) -> u64 {
        self.event.engine.parts.list[self.at].ids
    }

    /// Its times, if it states one, by which it is told from a backlog.
    pub fn times(self) -> Option<Times> {
        let stamps = self.event.engine.timestamps(self.at, &self.event.message)?;
        Some(Times(Timestamps { stated: stamps.stated.min(stamps.arrival), ..stamps }))
    }

    /// For a will or an availability message: whether it says online, and the devices that it speaks for.
    pub fn availability(self) -> Option<(bool, SpokenFor)> {
        let (is_online, Event { engine, message, .. }) = (self.resolved().is_online()?, self.event);
        let devices =
            engine.parts.spoken_for(&engine.parts.list[self.at], message, &engine.senders, is_online);
        Some((
            is_online,
            devices.into_iter().map(|(device, is_own)| (device, Cause::new(message.topic, is_own))).collect(),
        ))
    }

    /// What its device is called.
    pub fn name(self) -> Option<&'a str> {
        self.event.engine.device_name(self.at)
    }

    /// As [`Event::inspect`], of this part alone.
    pub fn inspect(self) -> Vec<u8> {
        self.event.inspect_parts(self.at..self.at + 1)
    }

    /// In the order of `inspect`.
    pub fn fields(self) -> impl Iterator<Item = Field<'a>> {
        let message = self.resolved();
        self.shape().listed_readings().map(move |(position, reading)| {
            let is_withheld = reading.is_withheld();
            let (value, quantity) =
                (message.value(reading), reading.quantity.as_ref().filter(|_| !is_withheld));
            let doubt = match (&reading.unit, &reading.why, value) {
                // Only its own gateway can correct it.
                _ if message.shape.relay.is_some() => None,
                _ if is_withheld => Some(Doubt::Withheld),
                (Some((_, UnitFrom::Assumed)), ..) => Some(Doubt::GuessedUnit),
                (_, Why::UnknownName, resolve::Value::Number(_) | resolve::Value::Truth(_)) => {
                    Some(Doubt::Unrecognised)
                }
                _ => None,
            };
            let is_flag = quantity.is_some_and(|quantity| quantity.is_flag);
            let path = message.rule_path(reading);
            Field {
                is_keyed: *path == *reading.path && !path.is_empty() && !path.contains('*'),
                is_regular: reading.point.is_regular,
                path,
                first_path: reading.lasting_path(message.document),
                point: message.point(reading),
                position,
                name: &reading.names.own,
                quantity: quantity.map(|quantity| quantity.name.as_str()),
                value: shown(reading, message, reading.sent_in().filter(|_| is_withheld)),
                unit: reading.delivered_in().filter(|_| !is_withheld).map(|unit| unit.symbol.as_str()),
                sent_in: reading.sent_in().map(|unit| unit.symbol.as_str()),
                truth: if let resolve::Value::Truth(truth) = value { Some(truth) } else { None },
                is_flag,
                is_inverted: is_flag && reading.is_read_inverted(message.document, message.lexicon),
                is_internal: quantity.is_some() && plainness(reading, message.lexicon) == 0.0,
                is_echo: reading.is_echo,
                doubt,
                confidence: reading.quantity.as_ref().map(|_| reading.confidence.chance()),
                withheld: Withheld::of(reading),
            }
        })
    }

    /// What one of its fields is called among its device's points.
    pub fn point_name(self, field: &Field<'_>) -> String {
        self.resolved().point_name(&self.shape().readings()[field.position])
    }

    /// The meanings of the words of a field's name, path and topic, the nearest to its value first.
    pub fn words(self, field: &Field<'_>) -> Vec<String> {
        let steps =
            [field.name].into_iter().chain(field.path.rsplit('.')).chain(self.shape().topic.rsplit('/'));
        let words = steps.flat_map(|step| self.event.engine.lexicon.words(step, false).into_iter().rev());
        words.map(|word| word.meaning).collect()
    }

    /// Whether the device has announced this field to Home Assistant itself.
    pub fn is_known_to_home_assistant(self, path: &str) -> bool {
        self.event.engine.discovery.is_known_to_home_assistant(&self.shape().topic, path)
    }

    /// The `floor` or the `room` that the message is from. A field of its own must have that very name: a dimmer has a
    /// `level` too.
    pub fn place(self, kind: &str) -> Option<String> {
        let Engine { matcher, lexicon, .. } = self.event.engine;
        self.place_by(kind, || matcher.read(&format!("{kind}~"), lexicon).ok()?.1.pop())
    }

    /// With the terms `room~` and `floor~`.
    pub(crate) fn naming(self, [room, floor]: &[Option<Term>; 2]) -> Naming {
        let place = |kind, term: &Option<Term>| self.place_by(kind, || term.as_ref());
        Naming {
            name: self.name().map(String::from),
            room: place("room", room),
            floor: place("floor", floor),
        }
    }

    pub(crate) fn place_by<T: Borrow<Term>>(
        self,
        kind: &str,
        term: impl FnOnce() -> Option<T>,
    ) -> Option<String> {
        let own = self
            .shape()
            .readings()
            .iter()
            .find(|reading| reading.quantity.is_none() && reading.names.has(kind));
        match own.map(|reading| shown(reading, self.resolved(), None)) {
            Some(Value::String(text)) => return Some(text),
            Some(Value::Number(number)) => return Some(number.to_string()),
            _ if self.shape().relay.is_none()
                && self.engine().matcher.enricher.graph(self.shape()).is_empty() =>
            {
                return None;
            }
            _ => {}
        }
        let term = term()?;
        let (found, _) = self
            .with_target(|target| target.enricher.find(term.borrow(), target, &mut 0))
            .into_iter()
            .next()?;
        let fact = &found.reading.context.as_ref()?.fact;
        Some(fact.alias.as_deref().unwrap_or(&fact.value).into())
    }

    /// The names and values of all that the site says of the sender.
    pub fn context(self) -> Vec<(String, String)> {
        let all = self.engine().context(self.at, &Enrichment::default());
        let facts =
            all.iter().filter_map(|value| value.reading.context.as_ref()).map(|context| &context.fact);
        facts.map(|fact| (fact.name.text.to_string(), fact.value.to_string())).collect()
    }

    pub(crate) fn with_target<T>(self, work: impl FnOnce(Target<'_>) -> T) -> T {
        let matcher = &self.event.engine.matcher;
        work(matcher.target(
            self.shape(),
            &matcher.scores.themes(self.shape().tags()),
            &self.event.engine.lexicon,
        ))
    }
}
