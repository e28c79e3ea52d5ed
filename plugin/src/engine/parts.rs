//! The latest message as its parts: one for each device and sample time, each resolved and named.

use std::cell::Cell;
use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::{Engine, Event};
use crate::decode::{Content, Document};
use crate::device::{Sender, exact_hash};
use crate::discovery::MayWrite;
use crate::lexicon::Lexicon;
use crate::matcher::{Evaluation, Matcher, Plan, QueryId};
use crate::message::{Message, name_apart};
use crate::resolve::{Resolved, Resolver, Shape, Whose};
use crate::situation::Record;
use crate::split::{Splitter, is_device_id};
use crate::topic::is_solution;

/// The buffers of more parts than these are freed after their message.
const KEPT_DOCUMENTS: usize = 64;
const MAX_ID_BYTES: usize = 64;

pub struct Part {
    pub shape: Arc<Shape>,
    pub plan: Plan,
    /// Its place among the documents, unless it is the whole message.
    document: Option<usize>,
    /// Where they differ from its shape's, as stretches of the texts.
    source: Option<Range<usize>>,
    device: Option<Range<usize>>,
    /// A hash of the ids in its payload that is the same in every run, or 0.
    pub ids: u64,
    /// Known only where a message has several parts.
    pub stated: Option<Timestamp>,
}

/// It keeps its buffers from one message to the next.
#[derive(Default)]
pub struct Parts {
    pub whole: Document,
    splitter: Splitter,
    documents: Vec<Document>,
    /// The oldest first. There is always one.
    pub list: Vec<Part>,
    texts: String,
    /// The one that the matcher is turned to.
    current: Cell<usize>,
    /// Where there are several: each query that has matched, with each part that it has matched. Sorted.
    pub matched: Vec<(QueryId, usize)>,
}

impl Parts {
    pub fn document(&self, part: &Part) -> &Document {
        part.document.map_or(&self.whole, |at| &self.documents[at])
    }

    pub fn is_split(&self) -> bool {
        self.list.first().is_some_and(|part| part.document.is_some())
    }

    pub fn whose<'a>(&'a self, part: &'a Part) -> Whose<'a> {
        let text = |range: &Option<Range<usize>>| range.clone().map(|range| &self.texts[range]);
        Whose {
            source: text(&part.source).unwrap_or(&part.shape.source),
            device: text(&part.device).unwrap_or(&part.shape.identity.device),
            key: part.shape.salt ^ part.ids,
        }
    }

    pub fn sender<'a>(&'a self, part: &'a Part, client: Option<&'a str>) -> Sender<'a> {
        let (Whose { device, key, .. }, identity) = (self.whose(part), &part.shape.identity);
        let has_id = part.ids != 0 || part.shape.model.sender.has_ruled_ids;
        Sender { key, device, root: &identity.root, hubs: identity.hubs(), client, has_id }
    }

    fn add_text(&mut self, pieces: &[&str]) -> Option<Range<usize>> {
        let start = self.texts.len();
        self.texts.extend(pieces.iter().copied());
        Some(start..self.texts.len())
    }

    /// Writes the ids in a part's payload, each after a `/`. Those that its topic has already are left out.
    fn write_ids(&self, part: &Part, ids: &mut Ids) {
        let document = self.document(part);
        for &(node, is_bare) in &part.shape.model.sender.ids {
            let mut digits = heapless::String::<40>::new();
            let id = match document.content(node) {
                _ if document.is_named_by_step(node) => document.step(node),
                _ if !is_device_id(document, node, is_bare) => continue,
                Content::Number(number) => write!(digits, "{number}").map_or("", |()| &digits),
                _ => document.text(node).unwrap_or_default(),
            };
            let id = &id[..id.floor_char_boundary(MAX_ID_BYTES)];
            if !is_among(id, &part.shape.identity.root) && !is_among(id, ids) {
                _ = write!(ids, "/{id}");
            }
        }
    }
}

type Ids = heapless::String<256>;

/// Whether an id is one of some levels, or ends one, however it is spelt: `A4:C1:38:11:22:33` is `ble-a4c138112233`.
fn is_among(id: &str, levels: &str) -> bool {
    const DISTINCTIVE: usize = 4;
    fn backwards(text: &str) -> impl Iterator<Item = u8> {
        text.bytes().rev().filter(|byte| !b":-_ ".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    let id = id.strip_prefix("0x").unwrap_or(id);
    let length = backwards(id).count();
    let compared = if length < DISTINCTIVE { usize::MAX } else { length };
    levels.split('/').any(|level| backwards(level).take(compared).eq(backwards(id)))
}

impl Engine {
    /// Splits and resolves the message that has just been decoded. `known` is its shape, if it is known to be whole.
    pub(super) fn read_parts(&mut self, message: &Message<'_>, known: Option<Arc<Shape>>) {
        self.parts.list.clear();
        self.parts.texts.clear();
        self.parts.documents.truncate(KEPT_DOCUMENTS);
        let found = known.map_or_else(|| self.whole_shape(message), |shape| Some(Ok(shape)));
        if let Some(found) = found {
            let shape = found.unwrap_or_else(|may_split| self.resolve(message, None, may_split));
            return self.add_part(shape, None);
        }
        let (mut splitter, mut count) = (std::mem::take(&mut self.parts.splitter), 0);
        let is_relayed = self.parts.whole.is_relayed_list();
        let mut relayed =
            if is_relayed { self.parts.whole.children(0).collect() } else { Vec::new() }.into_iter();
        while let Some(part) = if is_relayed { relayed.next() } else { splitter.next_part() } {
            let Parts { whole, documents, .. } = &mut self.parts;
            documents.resize_with(documents.len().max(count + 1), Document::default);
            match is_relayed {
                true => whole.copy_relayed(part, &mut documents[count]),
                false => splitter.copy(whole, part, &mut documents[count]),
            }
            let shape = self.resolve(message, Some(count), true);
            self.add_part(shape, Some(count));
            count += 1;
        }
        self.parts.splitter = splitter;
        for at in 0..count {
            let part = &self.parts.list[at];
            self.parts.list[at].stated =
                part.shape.model.clock.stated(self.parts.document(part), message.arrival(), &self.zone);
        }
        self.parts
            .list
            .sort_unstable_by_key(|part| (part.stated.unwrap_or(message.arrival()), part.document));
        self.parts.turn_away();
    }

    /// `None` if the message has parts. Otherwise its shape, or if that is unknown, whether others like it may have parts.
    pub(super) fn whole_shape(&mut self, message: &Message<'_>) -> Option<Result<Arc<Shape>, bool>> {
        let (Parts { whole, splitter, .. }, site) =
            (&mut self.parts, self.matcher.enricher.site.0.of_topic(message.topic));
        if whole.is_relayed_list() {
            return None;
        }
        match self.resolver.known_shape(message.envelope(), whole, &self.lexicon, (&self.discovery, site)) {
            Some(shape) if !shape.may_split => Some(Ok(shape)),
            _ if whole.relayed_digest().is_some() => Some(Err(false)),
            known => {
                let split = splitter.split(whole, &self.lexicon, site);
                (!split.has_parts).then(|| known.ok_or(split.depends_on_values))
            }
        }
    }

    fn resolve(&mut self, message: &Message<'_>, document: Option<usize>, may_split: bool) -> Arc<Shape> {
        let document = document.map_or(&self.parts.whole, |at| &self.parts.documents[at]);
        let knowledge = (&self.discovery, self.matcher.enricher.site.0.of_topic(message.topic));
        self.resolver.shape(
            message.envelope(),
            document,
            &self.lexicon,
            (self.settings.rules(), may_split),
            knowledge,
        )
    }

    fn add_part(&mut self, shape: Arc<Shape>, document: Option<usize>) {
        let plan = self.matcher.begin(&shape, &self.lexicon);
        self.parts.current.set(self.parts.list.len());
        let mut part = Part { shape, plan, document, source: None, device: None, ids: 0, stated: None };
        if is_solution(&part.shape.topic) {
            self.name_solution(&mut part);
        } else if !part.shape.model.sender.ids.is_empty() {
            self.name_by_ids(&mut part);
        } else if let Some(relay) = &part.shape.relay {
            part.ids = relay.ids;
        }
        self.parts.list.push(part);
    }

    /// All of a standing SPARQL query's solutions have one topic. What each is about is its `device`, or else its texts.
    #[cold]
    fn name_solution(&mut self, part: &mut Part) {
        let document = self.parts.document(part);
        let device = document.children(0).find(|node| document.key(*node) == "device");
        let nodes = document.children(0).filter(|node| device.is_none_or(|device| device == *node));
        let text = |node| match document.content(node) {
            Content::Number(number) if device.is_some() => Some(number.to_string()),
            _ => document.text(node).filter(|text| text.parse::<Timestamp>().is_err()).map(String::from),
        };
        let texts: Vec<_> = nodes.filter_map(text).collect();
        let (joined, topic) = (texts.join("/"), &part.shape.topic);
        if !texts.is_empty() {
            part.ids = exact_hash(joined.bytes());
            let name = if joined.len() <= MAX_ID_BYTES { joined } else { format!("{:x}", part.ids) };
            part.device = self.parts.add_text(&[topic, "/", &name]);
            part.source = part.device.clone();
        }
    }

    fn name_by_ids(&mut self, part: &mut Part) {
        let mut ids = Ids::new();
        self.parts.write_ids(part, &mut ids);
        if ids.is_empty() {
            return;
        }
        let Shape { topic, source, identity, model, salt, .. } = &*part.shape;
        part.ids = exact_hash(ids.bytes());
        if !model.sender.is_one_device {
            part.device = self.parts.add_text(&[&identity.device, &ids]);
        }
        // The source stays as it was for as long as the topic has only one device.
        if model.sender.is_listed || self.senders.is_shared(*salt, part.ids) && !model.sender.is_one_device {
            part.source =
                self.parts.add_text(&[if model.sender.has_ruled_ids { source } else { topic }, &ids]);
        }
    }

    /// Whether a publisher may not speak for one of the devices that its message reads as.
    pub(super) fn is_intruder(&mut self, topic: &str, may_write: MayWrite<'_>) -> bool {
        let (owners, mut is_apart) = (&mut self.situations.owners, false);
        for part in self.parts.list.iter().filter(|part| !part.shape.readings().is_empty()) {
            let device = self.parts.whose(part).device;
            if part.shape.identity.is_vouched {
                owners.vouch(topic, device);
            } else {
                is_apart |= owners.keeps_apart(topic, device, may_write);
            }
        }
        is_apart
    }

    /// Gives the parts of an intruder's message devices of their own, and applies the joins that users have made.
    pub(super) fn settle_devices(&mut self, message: &Message<'_>) {
        for at in 0..self.parts.list.len() {
            let part = &self.parts.list[at];
            let device = self.parts.whose(part).device;
            // Relayed readings that are apart have a prefix of their own.
            let is_apart = message.is_apart && part.shape.relay.is_none();
            let apart = is_apart.then(|| name_apart(message.topic, device).into_owned());
            // A site's file or an announcement may have given it another id since it was joined.
            let by_topic = || {
                self.directory.joined(&part.shape.identity.root).filter(|_| part.ids == 0 && apart.is_none())
            };
            let joined = self.directory.joined(apart.as_deref().unwrap_or(device)).or_else(by_topic);
            if let Some(device) = joined.or(apart.as_deref()) {
                self.parts.list[at].device = self.parts.add_text(&[device]);
            }
        }
    }

    /// Decodes and resolves a stored message, without applying any announcement in it.
    pub(crate) fn read_again(&mut self, message: &Message<'_>) {
        let _ = self.decode(message, None);
        self.read_parts(message, None);
        self.settle_devices(message);
    }

    /// Reads a stored message, with no query to match, and learns nothing from it.
    #[doc(hidden)]
    pub fn read_stored<'a>(&'a mut self, message: &Message<'a>) -> Event<'a> {
        self.read_again(message);
        Event::new(self, *message, None, None)
    }

    /// Returns the part that it stands for.
    pub(crate) fn read_record(&mut self, record: &Record) -> usize {
        let message = record.message();
        let Some(bytes) = &record.part else {
            self.read_again(&message);
            let is_own = |part: &Part| *self.parts.whose(part).device == *record.device;
            return self.parts.list.iter().position(is_own).unwrap_or(0);
        };
        self.lookahead.clear();
        self.parts.list.clear();
        self.parts.texts.clear();
        self.parts.documents.resize_with(1, Document::default);
        self.parts.documents[0].fill_from(bytes);
        let shape = self.resolve(&message, Some(0), true);
        self.add_part(shape, Some(0));
        self.settle_devices(&message);
        0
    }

    pub(crate) fn resolved(&self, at: usize) -> Resolved<'_> {
        self.parts.resolved(at, &self.resolver, &self.lexicon)
    }

    /// It is valid until that of another part is made.
    pub(crate) fn evaluation(&self, at: usize) -> Evaluation<'_> {
        self.parts.turn_to(at, &self.matcher);
        self.matcher.evaluation(&self.parts.list[at].plan, self.resolved(at))
    }
}

impl Parts {
    pub fn resolved<'a>(&'a self, at: usize, resolver: &'a Resolver, lexicon: &'a Lexicon) -> Resolved<'a> {
        let part = &self.list[at];
        resolver.resolved(&part.shape, self.document(part), self.whose(part), lexicon)
    }

    pub fn turn_to(&self, at: usize, matcher: &Matcher) {
        if self.current.replace(at) != at {
            matcher.resume(&self.list[at].plan);
        }
    }

    /// Notes that the matcher is turned to none of them.
    pub fn turn_away(&self) {
        self.current.set(usize::MAX);
    }

    /// The time that a part states.
    pub fn stated(&self, at: usize, arrival: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let part = &self.list[at];
        part.stated.or_else(|| part.shape.model.clock.stated(self.document(part), arrival, zone))
    }
}
