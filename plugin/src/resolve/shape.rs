//! Everything about a message that its values do not change, worked out once.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use tildemq_relatedness::words::is_number;

use super::fields::{Field, fields};
use super::identity::{Identity, SenderFields};
use super::interpret::Interpreter;
use super::meaning::{Segment, names_equipment};
use super::models::{Model, Models};
use super::outline::Outline;
use super::reading::{Reading, View};
use super::readings::{Read, add_measured, mark_echoes};
use super::recognition::Recognition;
use super::relayed::Relay;
use super::segments::Segments;
use super::study::Study;
use super::time::Clock;
use crate::decode::Layout;
use crate::device::Naming;
use crate::discovery::Discovery;
use crate::learning::Learnt;
use crate::lexicon::{
    DeviceRule, FieldRule, Lexicon, PathPattern, SourceRule, ThemeRule, UnitSystem, covers,
};
use crate::profile::Profiles;
use crate::site::{Graph, Links, Walk};
use crate::tag;

/// Levels before these are not read for meaning.
const MAX_LEVELS: usize = 12;

pub struct Shape {
    /// Never used twice, so whatever is cached under it stays true.
    pub id: u64,
    /// A hash of its signature that is the same in every run.
    pub kind: u64,
    pub topic: Arc<str>,
    /// Without the ids that only its messages tell.
    pub source: Arc<str>,
    pub identity: Identity,
    /// Other messages of this shape may have parts.
    pub may_split: bool,
    /// Its messages are a gateway's deliveries, published again.
    pub is_delivery: bool,
    /// An override leaves out one of its fields.
    pub has_ignored: bool,
    pub model: Arc<Model>,
    /// A hash of its topic, and of the ids that a rule names.
    pub salt: u64,
    /// Most shapes have none.
    links: Option<Box<Links>>,
    pub study: Option<Box<Study>>,
    /// Of another gateway's readings.
    pub relay: Option<Box<Relay>>,
}

/// A shape before it shares anything with others.
pub struct Draft {
    pub(super) source: String,
    /// The topic, and the ids that a rule names.
    pub(super) with_ids: String,
    pub(super) identity: Identity,
    pub(super) sender: SenderFields,
    pub(super) readings: Vec<Reading>,
    pub(super) tags: Vec<String>,
    pub(super) clock: Clock,
    pub(super) links: Links,
    pub(super) study: Option<Study>,
    pub(super) is_delivery: bool,
    pub(super) has_ignored: bool,
    pub(super) relay: Option<Relay>,
}

impl Shape {
    /// Also returns the bytes that it shares with no other.
    pub fn new(
        draft: Draft,
        topic: &str,
        (id, kind, may_split): (u64, u64, bool),
        models: &mut Models,
        hasher: &RandomState,
    ) -> (Shape, usize) {
        let Draft {
            source,
            with_ids,
            mut identity,
            sender,
            readings,
            tags,
            clock,
            links,
            study,
            is_delivery,
            has_ignored,
            relay,
        } = draft;
        let (salt, topic) = (hasher.hash_one((topic, with_ids)), Arc::<str>::from(topic));
        let mut bytes = size_of::<Shape>() + 32 + topic.len();
        let source = if *source == *topic {
            topic.clone()
        } else {
            bytes += 16 + source.len();
            source.into()
        };
        let links = (links.heap_bytes() > 0).then(|| Box::new(links));
        bytes += links.as_ref().map_or(0, |links| size_of::<Links>() + links.heap_bytes());
        bytes += study.as_ref().map_or(0, Study::heap_bytes) + relay.as_ref().map_or(0, Relay::bytes);
        bytes += identity.share_texts(&source);
        let model = models.share(readings, tags, (clock, sender), &mut bytes);
        (
            Shape {
                id,
                kind,
                topic,
                source,
                identity,
                may_split,
                is_delivery,
                has_ignored,
                model,
                salt,
                links,
                study: study.map(Box::new),
                relay: relay.map(Box::new),
            },
            bytes,
        )
    }

    pub fn readings(&self) -> &[Reading] {
        &self.model.readings
    }

    /// Those that are shown, with their positions, in the order of their fields.
    pub fn listed_readings(&self) -> impl Iterator<Item = (usize, &Reading)> {
        let all = || self.readings().iter().enumerate();
        let mut measured = all().filter(|(_, reading)| reading.view == View::Measured);
        all().filter(|(_, reading)| !reading.is_shared).filter_map(move |own| match own.1.view {
            View::Only => Some(own),
            View::Written => measured.next(),
            View::Measured => None,
        })
    }

    /// Sorted.
    pub fn tags(&self) -> &[String] {
        &self.model.tags
    }

    pub fn links(&self) -> &Links {
        static NONE: Links = Links { client: None, fields: Vec::new(), points: Vec::new() };
        self.links.as_deref().unwrap_or(&NONE)
    }
}

/// The settings that bear on how a message is read.
#[derive(Clone, Copy)]
pub struct UserRules<'a> {
    pub units: UnitSystem,
    pub field: &'a [FieldRule],
    pub theme: &'a [ThemeRule],
    pub source: &'a [SourceRule],
    pub layout: &'a [Layout],
    pub device: &'a [DeviceRule],
}

pub struct ShapeBuilder<'a> {
    pub lexicon: &'a Lexicon,
    pub segments: &'a Segments,
    pub settings: UserRules<'a>,
    pub discovery: &'a Discovery,
    pub profiles: &'a Profiles,
    pub learnt: &'a Learnt,
    pub outline: &'a Outline<'a>,
    pub site: &'a Graph,
    pub topic: &'a str,
    /// Its id, if the site knows that.
    pub client: Option<&'a str>,
    /// Its publisher may not speak for the site that it names.
    pub is_apart: bool,
}

impl<'a> ShapeBuilder<'a> {
    pub fn build(&self, published_tags: &[String], hasher: &RandomState) -> Draft {
        let Self { lexicon, settings, outline, topic, .. } = *self;
        if let Some(relayed) = outline.relayed() {
            return self.build_relayed(relayed);
        }
        let names_paths =
            |rule: &FieldRule| covers(&rule.topic, topic) && rule.path.len() + rule.with.len() > 0;
        let is_literal = settings.field.iter().any(names_paths) || self.discovery.speaks_of(topic);
        let fields = fields(outline, lexicon, is_literal);
        let levels: Vec<&'a str> = topic.split('/').collect();
        let skipped = levels.len().saturating_sub(MAX_LEVELS);
        let near_equipment = names_equipment(topic, lexicon);
        let read = |level: &&'a str| self.segments.read(level, true, near_equipment, lexicon);
        let segments: Vec<_> = levels[skipped..].iter().map(read).collect();
        let recognition = Recognition::new(topic, &fields, (outline, lexicon), (self.profiles, self.learnt));
        let survey = self.survey(&segments, &fields, recognition.equipment());
        let interpreter = Interpreter {
            lexicon,
            segments: self.segments,
            outline,
            topic: segments,
            near_equipment,
            assumes_us_units: settings.units == UnitSystem::Us,
            topic_length: topic.len(),
            survey: &survey,
        };
        let links = self.links(&fields);
        let Read { mut readings, measured, named_by_level, is_by_unit, has_ignored, lessons, watched } =
            self.read_fields(&fields, &interpreter, &recognition, &links);
        let with_ids = self.with_ruled_ids(&fields);
        let merged = match named_by_level {
            Some(level) if self.is_one_of_siblings(&interpreter.topic[level], &readings) => {
                self.without_name(&levels, skipped + level, &interpreter.topic[level..])
            }
            _ => with_ids.clone(),
        };
        let names_quantity = !is_by_unit && readings.iter().any(|reading| reading.quantity.is_some());
        let naming = named_by_level.map(|level| Naming { level: skipped + level, names_quantity });
        let (source, identity, sender) =
            self.identify((&fields, &mut readings), (naming, &links), &with_ids, merged);
        add_measured(&mut readings, measured);
        mark_echoes(&mut readings);
        let lessons = [recognition.lessons, survey.lessons.clone(), lessons].concat();
        let study = Study::new(lessons, watched, self.is_bare(&fields), &readings);
        for reading in &mut readings {
            if let Some((_, key)) = &mut reading.decoding.reset {
                *key = hasher.hash_one((&reading.path, &reading.names.own));
            }
        }
        let chosen = [published_tags, &Walk::tags(self.site, topic, &links)].concat();
        let themes = settings
            .theme
            .iter()
            .filter(|rule| covers(&rule.topic, topic) && self.is_for(&rule.source, &fields));
        let tags = tag::tags(
            lexicon,
            themes.flat_map(|rule| tag::given(&rule.tags)),
            topic,
            &chosen,
            readings
                .iter()
                .filter(|reading| reading.view == View::Only)
                .filter_map(|reading| reading.quantity.as_ref()),
        );
        Draft {
            is_delivery: outline.is_delivery(),
            has_ignored,
            source,
            with_ids,
            identity,
            sender,
            readings,
            tags,
            clock: Clock::find(&fields, outline, &lexicon.grammar),
            links,
            study,
            relay: None,
        }
    }

    /// Whether the level that names a bare value is a property of some device, not the device.
    fn is_one_of_siblings(&self, level: &Segment<'_>, readings: &[Reading]) -> bool {
        readings.iter().any(|reading| reading.quantity.is_some()) || !level.meanings().any(is_number)
    }

    /// `lab` for `lab/sensor/temperature/state`, and `kitchen` for `temperature/kitchen`.
    fn without_name(&self, levels: &[&str], name: usize, from_name: &[Segment<'_>]) -> String {
        let mut kept = levels[..name].to_vec();
        kept.pop_if(|last| ["sensor", "binary_sensor", "text_sensor", "switch", "number"].contains(last));
        let says_only_value =
            |segment: &&Segment<'_>| segment.meanings().all(|word| self.lexicon.grammar.values.has(word));
        kept.extend(
            from_name[1..].iter().filter(|segment| !says_only_value(segment)).map(|segment| segment.text),
        );
        if kept.iter().all(|level| level.is_empty()) { self.topic.into() } else { kept.join("/") }
    }
}

pub(super) fn has_all(fields: &[Field<'_>], paths: &[PathPattern]) -> bool {
    paths.iter().all(|path| fields.iter().any(|field| path.matches(&field.path)))
}
