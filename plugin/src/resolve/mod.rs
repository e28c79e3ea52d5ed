//! From fields to readings. A shape is understood the first time that it is seen, and looked up afterwards.

mod air;
mod candidates;
mod confidence;
mod context;
mod decoding;
mod description;
mod fields;
mod guessing;
mod identity;
mod ids;
mod interpret;
mod linking;
mod lwm2m;
mod meaning;
mod models;
mod names;
mod outline;
mod points;
mod qualifiers;
mod reading;
mod readings;
mod recognition;
mod relayed;
mod roles;
mod segments;
mod shape;
mod shape_cache;
mod study;
mod survey;
mod time;
mod typical;
mod unit;

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use foldhash::quality::FixedState;

pub use candidates::Clues;
pub use confidence::Confidence;
pub use context::{CONTEXT_BYTES, Context};
pub use description::{DeviceDescription, PointDescription};
pub use meaning::{Segment, understand};
use models::Models;
use outline::{Outline, Probe, append_outline, append_relayed, append_text};
pub use qualifiers::Qualifiers;
pub use reading::{Reading, Value, View, Why};
use segments::Segments;
use shape::ShapeBuilder;
pub use shape::{Shape, UserRules};
use shape_cache::{Entry, ShapeCache, Signature};
pub use study::MAX_WATCHED;
pub use time::Clock;
pub use unit::UnitFrom;

use crate::cache::Cache;
use crate::decode::{Document, NodeId};
use crate::discovery::Discovery;
use crate::learning::Learnt;
use crate::lexicon::Lexicon;
use crate::profile::Profiles;
use crate::site::Graph;
use crate::tag;

/// How far from its last good value a reset value must be, in the device's unit, to be taken for one.
const RESET_JUMP: f64 = 10.0;

/// What a shape depends on besides the payload.
#[derive(Clone, Copy)]
pub struct Envelope<'a> {
    pub topic: &'a str,
    pub client: Option<&'a str>,
    pub tags: &'a [String],
    /// It counts only for another gateway's readings.
    pub is_apart: bool,
}

/// A clone shares its shapes.
#[derive(Clone)]
pub struct Resolver {
    shapes: ShapeCache,
    models: Models,
    segments: Segments,
    reuses: bool,
    /// That of the latest message.
    signature: Vec<u8>,
    /// Where the answers start in `signature`.
    outline_length: usize,
    shapes_made: u64,
    /// Incremented by a change that outdates every shape.
    pub generation: u64,
    last_values: Cache<u64, f64>,
    hasher: RandomState,
    profiles: Profiles,
    pub learnt: Learnt,
}

/// A message's values, with what they mean.
#[derive(Clone, Copy)]
pub struct Resolved<'a> {
    pub shape: &'a Shape,
    pub document: &'a Document,
    pub lexicon: &'a Lexicon,
    pub whose: Whose<'a>,
    last_values: &'a Cache<u64, f64>,
}

/// The sender of a message, or of a part of one.
#[derive(Clone, Copy)]
pub struct Whose<'a> {
    pub source: &'a str,
    pub device: &'a str,
    /// The same for as long as the topic and the ids in the payload are.
    pub key: u64,
}

impl<'a> Resolved<'a> {
    /// The document that holds a reading's value.
    pub fn document_of(&self, reading: &'a Reading) -> &'a Document {
        reading.context.as_ref().map_or(self.document, |context| &context.document)
    }

    /// The source, where it is one of several on its topic.
    pub fn shared_source(&self) -> Option<&'a str> {
        let source = self.whose.source;
        source.strip_prefix(&*self.shape.topic).filter(|rest| rest.starts_with('/')).map(|_| source)
    }

    /// Whether its device is named by its topic, here or at the gateway that has relayed it.
    pub fn is_only_topic(&self) -> bool {
        match &self.shape.relay {
            None => *self.whose.device == *self.shape.topic,
            Some(relay) => relay.is_only_topic && *self.whose.device == *self.shape.identity.device,
        }
    }

    /// A reading's point, by an id that is the same on each topic that carries it.
    pub fn point(&self, reading: &Reading) -> u64 {
        self.shape.identity.scope.id.wrapping_add(reading.point.id)
    }

    pub fn point_name(&self, reading: &Reading) -> String {
        let steps = [&*self.shape.identity.scope.name, &reading.point.name];
        let name = steps.into_iter().filter(|step| !step.is_empty()).collect::<Vec<_>>().join("/");
        if name.is_empty() { reading.names.own.to_string() } else { name }
    }

    /// The names of its readings' points. Where two points would have one name, the later is numbered.
    pub fn point_names(&self) -> Vec<String> {
        let mut points = HashMap::<String, Vec<u64>>::default();
        let name = |reading: &Reading| {
            let (name, id) = (self.point_name(reading), reading.point.id);
            let ids = points.entry(name.clone()).or_default();
            let earlier = ids.iter().position(|other| *other == id).unwrap_or(ids.len());
            ids.extend((earlier == ids.len()).then_some(id));
            if earlier == 0 { name } else { format!("{name} ({})", earlier + 1) }
        };
        self.shape.readings().iter().map(name).collect()
    }

    /// What a rule calls a reading. A part's position in its list may change, and is left open.
    pub fn rule_path(&self, reading: &'a Reading) -> Cow<'a, str> {
        let path = reading.lasting_path(self.document);
        let upwards = || std::iter::successors(Some(reading.node), |node| self.document.parent(*node));
        let is_position =
            |node: NodeId| self.document.placing(node).has_step && self.document.key(node).is_empty();
        if *path == *reading.names.own || !upwards().any(is_position) {
            return path;
        }
        let is_number = |step: &str| step.parse::<usize>().is_ok();
        let mut open: Vec<bool> = upwards().filter(|node| *node > 0).map(is_position).collect();
        let steps =
            path.split('.').map(|step| if open.pop() == Some(true) && is_number(step) { "*" } else { step });
        steps.collect::<Vec<_>>().join(".").into()
    }

    /// Whether it says that its device is online, if it is a will or an availability message.
    pub fn is_online(&self) -> Option<bool> {
        self.shape.model.sender.availability.as_ref()?.read(self.document, self.lexicon)
    }

    #[inline(always)]
    pub fn value(&self, reading: &'a Reading) -> Value<'a> {
        match (reading.value(self.document_of(reading), self.lexicon), reading.decoding.reset) {
            (Value::Number(number), Some((reset, key)))
                if is_reset(number.as_f64(), reset, key ^ self.whose.key, self.last_values) =>
            {
                Value::Suspect("is what a probe reads after a reset, and far from its last value")
            }
            (value, _) => value,
        }
    }
}

fn is_reset(value: f64, reset: f64, key: u64, last_values: &Cache<u64, f64>) -> bool {
    value == reset && last_values.get(&key).is_some_and(|last| (last - reset).abs() > RESET_JUMP)
}

/// A hash of all that other messages have said about a topic.
fn fingerprint(topic: &str, discovery: &Discovery, learnt: &Learnt) -> u64 {
    discovery.fingerprint(topic) ^ learnt.fingerprint(topic)
}

impl Resolver {
    /// Without `reuses`, shapes are remembered only for explanations.
    pub fn new(
        bytes: usize,
        reuses: bool,
        last_value_bytes: usize,
        profiles: Profiles,
        learnt: Learnt,
    ) -> Resolver {
        let last_values = Cache::new(last_value_bytes);
        Resolver {
            shapes: ShapeCache::new(bytes / 32 * 28),
            models: Models::new(bytes / 32 * 3),
            segments: Segments::new(if reuses { bytes / 32 } else { 0 }),
            reuses,
            signature: Vec::new(),
            outline_length: 0,
            shapes_made: 0,
            generation: 0,
            last_values,
            hasher: RandomState::default(),
            profiles,
            learnt,
        }
    }

    /// Keeps what has been learnt and each probe's last good value, and drops the shapes, whose keys for those values are by another hasher.
    pub fn inherit(&mut self, earlier: Resolver) {
        self.last_values.inherit(earlier.last_values);
        self.hasher = earlier.hasher;
        self.learnt.inherit(earlier.learnt);
        self.shapes.retain(|_| false);
    }

    pub fn misses(&self) -> u64 {
        self.shapes_made
    }

    pub fn forget(&mut self, is_outdated: impl Fn(&Shape) -> bool) {
        self.shapes.retain(|shape| !is_outdated(shape));
    }

    /// The message's shape, if that is known and up to date.
    pub fn known_shape(
        &mut self,
        message: Envelope<'_>,
        document: &Document,
        lexicon: &Lexicon,
        (discovery, site): (&Discovery, &Graph),
    ) -> Option<Arc<Shape>> {
        let signature = &mut self.signature;
        signature.clear();
        if let Some(id) = message.client.filter(|id| site.knows(id)) {
            signature.extend_from_slice(id.as_bytes());
        }
        append_text(signature, "");
        tag::given(message.tags).for_each(|tag| append_text(signature, tag));
        signature.push(0xfe);
        match document.relayed_digest() {
            None => append_outline(signature, document, lexicon),
            Some(digest) => append_relayed(signature, digest, document, message.is_apart),
        }
        self.outline_length = signature.len();

        let first = self.shapes.first(message.topic, signature)?;
        first.signature.probes.iter().for_each(|probe| probe.append_answer(signature, document, site));
        let entry = self.shapes.answered(first, signature)?;
        let revision = discovery.revision() + self.learnt.revision;
        if entry.checked.get() != revision
            && entry.announced == fingerprint(message.topic, discovery, &self.learnt)
        {
            entry.checked.set(revision);
        }
        let is_current = entry.generation == self.generation && entry.checked.get() == revision;
        (is_current && self.reuses).then(|| entry.shape.clone())
    }

    pub fn shape(
        &mut self,
        message: Envelope<'_>,
        document: &Document,
        lexicon: &Lexicon,
        (settings, may_split): (UserRules<'_>, bool),
        (discovery, site): (&Discovery, &Graph),
    ) -> Arc<Shape> {
        if let Some(shape) = self.known_shape(message, document, lexicon, (discovery, site)) {
            return shape;
        }
        let (signature, outline_length) = (&mut self.signature, self.outline_length);
        signature.truncate(outline_length);
        let announced = fingerprint(message.topic, discovery, &self.learnt);
        // What has been learnt since may have settled them, and each question can double the shapes.
        let first = self.shapes.first(message.topic, signature).filter(|first| first.announced == announced);
        let asked: &[Probe] = first.map_or(&[], |first| &first.signature.probes);
        let client = message.client.filter(|id| site.knows(id));
        self.shapes_made += 1;
        let outline = Outline::new(document, lexicon);
        let builder = ShapeBuilder {
            lexicon,
            segments: &self.segments,
            settings,
            discovery,
            profiles: &self.profiles,
            learnt: &self.learnt,
            outline: &outline,
            site,
            topic: message.topic,
            client,
            is_apart: message.is_apart,
        };
        let draft = builder.build(message.tags, &self.hasher);
        // Earlier questions stay, or two shapes of one outline would keep displacing each other.
        let mut probes = [asked, &outline.into_probes()].concat();
        tiny_sort::stable::sort_by(&mut probes, Probe::order);
        probes.dedup();
        probes.iter().for_each(|probe| probe.append_answer(signature, document, site));
        let kind = FixedState::default().hash_one([message.topic.as_bytes(), &[0xff], signature].concat());
        let (shape, mut bytes) = Shape::new(
            draft,
            message.topic,
            (self.shapes_made, kind, may_split),
            &mut self.models,
            &self.hasher,
        );
        let (shape, signature) = (
            Arc::new(shape),
            Signature { bytes: signature[..].into(), outline_length, probes: probes.into() },
        );
        let entry = Entry {
            shape: shape.clone(),
            signature: self.shapes.share(signature, &mut bytes),
            generation: self.generation,
            announced,
            checked: (discovery.revision() + self.learnt.revision).into(),
        };
        self.shapes.insert(entry, bytes);
        shape
    }

    /// Notes the good values that later ones are checked against.
    pub fn remember(&mut self, shape: &Shape, sender: u64, document: &Document, lexicon: &Lexicon) {
        for reading in shape.model.resettable.iter().map(|at| &shape.readings()[*at]) {
            let Some((reset, key)) = reading.decoding.reset.map(|(reset, key)| (reset, key ^ sender)) else {
                continue;
            };
            let Value::Number(number) = reading.value(document, lexicon) else { continue };
            let is_near = |value: f64| (value - reset).abs() <= RESET_JUMP;
            // Only nearness matters, so most messages need no write.
            let is_news =
                self.last_values.get(&key).is_none_or(|&last| is_near(last) != is_near(number.as_f64()));
            if is_news && !is_reset(number.as_f64(), reset, key, &self.last_values) {
                self.last_values.insert(key, number.as_f64(), 0);
            }
        }
    }

    pub fn resolved<'a>(
        &'a self,
        shape: &'a Shape,
        document: &'a Document,
        whose: Whose<'a>,
        lexicon: &'a Lexicon,
    ) -> Resolved<'a> {
        Resolved { shape, document, lexicon, whose, last_values: &self.last_values }
    }

    /// The shapes that are remembered, the newest first.
    pub fn known(&self) -> Vec<&Shape> {
        let mut shapes: Vec<&Shape> = self.shapes.shapes().collect();
        tiny_sort::stable::sort_by_key(&mut shapes, |shape| std::cmp::Reverse(shape.id));
        shapes
    }
}
