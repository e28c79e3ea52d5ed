//! The stages of a message, joined up.

mod event;
mod explaining;
mod exporting;
mod hearing;
mod learning;
mod lookahead;
mod modelling;
mod observations;
mod parts;
mod regrouping;
mod relaying;
mod situations;
mod summaries;
mod tables;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

pub use event::{DecodeError, DiscoveryUpdate, Event};
pub use explaining::DeliveryKeys;
pub(crate) use exporting::QUIET_DEVICE;
pub(crate) use hearing::Pass;
use jiff::tz::TimeZone;
use lookahead::Lookahead;
use parts::Parts;
pub use situations::RestoreError;
use tildemq_relatedness::{Relatedness, Table};

use crate::cache::Cache;
use crate::calendar::Calendar;
use crate::decode::{Decoder, MAX_TOPIC_BYTES, NodeId, Refusal, data_topic, is_birth, relayed};
use crate::device::{Directory, Senders};
use crate::discovery::{Announcement, Discovery, MayWrite, is_gateways_own, may_announce};
use crate::learning::{Circuits, Learnt};
use crate::lexicon::{Lexicon, covers};
use crate::matcher::{Matcher, QueryId, Scores, Woken};
use crate::message::Message;
use crate::profile::Profiles;
use crate::query::{self, Filter, QueryError};
use crate::resolve::{PointDescription, Resolver};
use crate::settings::{Overrides, Settings, SettingsError, check_device};
use crate::site::Site;
use crate::situation::{Freshness, Situations};

/// `$explain` lists cached shapes, so some are kept even when caching is off.
const MIN_SHAPE_BYTES: usize = 1 << 20;
/// Checking every shape against more changed topics would hold up the next message, so all are outdated instead.
const MAX_CHECKED_TOPICS: usize = 32;
/// Even decoding a longer payload takes too long to count as a look-up.
const MAX_PREPARED_BYTES: usize = 16 * 1024;

/// Understands messages and matches them against standing queries.
///
/// It has no socket, thread or clock. A broker hands it each publish and each subscription, and
/// delivers what comes back.
pub struct Engine {
    pub(crate) lexicon: Arc<Lexicon>,
    pub(crate) zone: TimeZone,
    pub(crate) resolver: Resolver,
    pub(crate) matcher: Matcher,
    /// The latest message's fields and matches, kept here so that their buffers are reused.
    pub(crate) parts: Parts,
    pub(crate) woken: Woken,
    pub(crate) old_readings: Vec<(NodeId, Freshness)>,
    pub(crate) senders: Senders,
    pub(crate) directory: Directory,
    pub(crate) lookahead: Lookahead,
    pub(crate) situations: Situations,
    /// Their lists of rules start with those of `overrides`.
    pub(crate) settings: Settings,
    pub(crate) overrides: Overrides,
    /// Incremented when `overrides` change.
    pub(crate) overrides_revision: u64,
    pub(crate) table: Table,
    pub(crate) decoder: Decoder,
    pub(crate) discovery: Discovery,
    pub(crate) circuits: Circuits,
    /// What to store for the latest topic that has taught something.
    pub(crate) record: Vec<u8>,
    /// By shape, for the formats that give every point.
    pub(crate) described: RefCell<Cache<u64, Arc<[PointDescription]>>>,
}

impl Engine {
    /// An engine with no queries, and no known devices.
    pub fn new(settings: &Settings, table: Table) -> Result<Engine, SettingsError> {
        let lexicon = settings.lexicon();
        let mut faults = settings.faults(&lexicon);
        let zone = settings.time_zone().unwrap_or_else(|cause| {
            faults.push(("zone".into(), cause));
            TimeZone::UTC
        });
        if !faults.is_empty() {
            return Err(SettingsError(faults));
        }
        Ok(Engine::with(lexicon.into(), zone, settings, table))
    }

    pub(crate) fn with(lexicon: Arc<Lexicon>, zone: TimeZone, settings: &Settings, table: Table) -> Engine {
        let limits = settings.memory_limits();
        // Scored texts get 9 parts of the cache, shapes 19, and the matcher's plans and index 20.
        let part = limits.cache / 48;
        let scores =
            Scores::new(Relatedness::new(table.clone(), &settings.synonyms, &settings.opposites), 9 * part);
        let profiles = Profiles::new(&settings.own_profiles, settings.profiles);
        let learnt = Learnt::new(limits.announcements / 8);
        let calendar = Calendar::new(zone.clone(), &settings.schedule);
        Engine {
            lexicon,
            zone,
            resolver: Resolver::new(
                MIN_SHAPE_BYTES.max(19 * part),
                part > 0,
                limits.devices / 24,
                profiles,
                learnt,
            ),
            circuits: Circuits::new(limits.devices / 24),
            record: Vec::new(),
            described: Cache::new(4 * part).into(),
            matcher: Matcher::new(scores, calendar, 20 * part),
            parts: Parts::default(),
            old_readings: Vec::new(),
            senders: Senders::new(limits.devices / 4),
            directory: Directory::new(&settings.device),
            woken: Woken::default(),
            lookahead: Lookahead::default(),
            situations: Situations::new(settings.situations, &limits),
            settings: settings.clone(),
            overrides: Overrides::default(),
            overrides_revision: 0,
            table,
            decoder: Decoder::new(settings.layout.clone(), limits.sparkplug_births),
            discovery: Discovery::new(settings.discovery_prefixes.clone(), limits.announcements),
        }
    }

    /// Takes over the site of an engine with other settings, and what devices have announced to it.
    ///
    /// Its queries are left behind, but a situation goes on if its viewer subscribes to it again before the next message.
    pub fn inherit(&mut self, earlier: Engine) {
        self.lookahead.clear();
        self.decoder.inherit(earlier.decoder);
        self.resolver.inherit(earlier.resolver);
        self.senders.inherit(earlier.senders);
        self.discovery.inherit(earlier.discovery);
        self.situations.inherit(earlier.situations);
        self.set_site(earlier.matcher.enricher.site);
    }

    /// Replaces the site, and returns the earlier one. Standing queries use it from the next message on.
    pub fn set_site(&mut self, site: Site) -> Site {
        self.resolver.generation += 1;
        self.matcher.set_site(site)
    }

    /// Checks overrides as [`Self::set_overrides`] would, without applying them.
    pub fn check_overrides(&self, overrides: &Overrides) -> Result<(), SettingsError> {
        let fields = overrides.field.iter().map(|rule| rule.check(&self.lexicon)).enumerate();
        let devices = overrides.device.iter().map(check_device).enumerate();
        let checked = fields.map(|one| ("field", one)).chain(devices.map(|one| ("device", one)));
        let faults: Vec<_> = checked
            .filter_map(|(list, (index, rule))| Some((format!("{list}.{index}"), rule.err()?)))
            .collect();
        if faults.is_empty() { Ok(()) } else { Err(SettingsError(faults)) }
    }

    /// Replaces the overrides. They win over the settings, from the next message on, and situations go on.
    ///
    /// Where they correct fields, or join, split or forget devices, situations may clear. Take the occurrences afterwards.
    pub fn set_overrides(&mut self, overrides: &Overrides) -> Result<(), SettingsError> {
        self.check_overrides(overrides)?;
        let earlier = std::mem::replace(&mut self.overrides, overrides.clone());
        self.settings.field.splice(..earlier.field.len(), overrides.field.iter().cloned());
        self.settings.theme.splice(..earlier.theme.len(), overrides.theme.iter().cloned());
        self.settings.source.splice(..earlier.source.len(), overrides.source.iter().cloned());
        self.settings.device.splice(..earlier.device.len(), overrides.device.iter().cloned());
        let changed = earlier.differences(overrides);
        self.overrides_revision += u64::from(!changed.is_empty());
        if changed.iter().map(|topics| topics.len()).sum::<usize>() > MAX_CHECKED_TOPICS {
            self.resolver.generation += 1;
        } else if !changed.is_empty() {
            self.resolver.forget(|shape| changed.iter().any(|topics| covers(topics, &shape.topic)));
        }
        if earlier.field != overrides.field {
            self.read_groups_again(&|watch| {
                watch.keys_with(&|topic| changed.iter().any(|topics| covers(topics, topic)))
            });
        }
        if (&earlier.device, &earlier.source) != (&overrides.device, &overrides.source) {
            self.apply_device_rules(!earlier.identifies_as(overrides));
        }
        Ok(())
    }

    fn apply_device_rules(&mut self, has_other_devices: bool) {
        self.directory = Directory::new(&self.settings.device);
        self.overrides_revision += 1;
        if has_other_devices {
            self.resolver.generation += 1;
            self.reidentify(None);
        }
        self.situations.forget_devices(&self.directory.forgotten);
    }

    /// The URLs of the Linked Data documents that queries have needed since the last call, all under the site's bases.
    ///
    /// The engine waits for none. Fetch those that you do not have, and set a site that includes them.
    pub fn take_requests(&mut self) -> Vec<String> {
        self.matcher.enricher.requests.take().into_iter().collect()
    }

    /// Says what a topic filter asks for, once any `$share/<group>/` is taken off it.
    ///
    /// An error means that the subscription is to be refused. A bad query under `$explain` is no
    /// error, since its explanation says what is wrong.
    pub fn read_filter<'a>(&self, filter: &'a str) -> Result<Filter<'a>, QueryError> {
        let filter = query::split_filter(filter, &self.lexicon.units)?;
        if let Filter::Match { query, .. } = filter {
            self.matcher.read(query, &self.lexicon)?;
        }
        Ok(filter)
    }

    /// Checks a query as [`Self::subscribe`] would, without adding it.
    #[doc(hidden)]
    pub fn check_query(&self, query: &str) -> Result<(), QueryError> {
        self.matcher.read(query, &self.lexicon).map(drop)
    }

    /// Adds a subscriber to a query.
    pub fn subscribe(&mut self, query: &str) -> Result<QueryId, QueryError> {
        self.subscribe_as(query, "", |_| true)
    }

    /// Takes a subscriber from a query, and frees the query with its last one.
    pub fn unsubscribe(&mut self, query: QueryId) {
        if self.matcher.unsubscribe(query) {
            self.situations.remove(query);
        }
    }

    /// How far back a query asks for stored messages, with `since=`. Give it each of them by [`Self::replay`].
    pub fn since(&self, query: QueryId) -> Option<Duration> {
        Some(Duration::from_micros(self.matcher.options(query)?.since? as u64))
    }

    /// How many distinct queries have subscribers.
    pub fn query_count(&self) -> usize {
        self.matcher.query_count()
    }

    /// How often a payload's shape had to be resolved, or queries' terms bound to one, because no cache held the result.
    ///
    /// It rises with new devices and queries. If it keeps rising without them, the cache is too small.
    pub fn cache_misses(&self) -> u64 {
        self.resolver.misses() + self.matcher.misses()
    }

    /// Whether publishing a message would take only look-ups. It is quick, learns nothing and changes no result.
    ///
    /// If the same message is published next, it is not decoded again.
    #[doc(hidden)]
    pub fn is_prepared_for(&mut self, message: &Message<'_>) -> bool {
        let Message { topic, payload, .. } = *message;
        let is_long = payload.len() > MAX_PREPARED_BYTES || topic.len() > MAX_TOPIC_BYTES;
        if is_long || may_update_discovery(topic) || is_gateways_own(topic) {
            return false;
        }
        let refusal = self.decode(message, None).err();
        let shape = self.whole_shape(message).and_then(Result::ok);
        let Some(shape) = shape.filter(|shape| self.matcher.has_plan(shape)) else {
            // Without values there is nothing to resolve or to bind.
            return (0..self.parts.whole.nodes().len()).all(|node| !self.parts.whole.is_leaf(node));
        };
        self.lookahead.keep(message, self.revision(), (shape, refusal));
        true
    }

    /// Matches a new message against every query. Pass every publish, since discovery messages say what others mean.
    ///
    /// Its publisher is believed about any topic. A broker with access rules calls [`Self::publish_as`] instead.
    pub fn publish<'a>(&'a mut self, message: &Message<'a>) -> Event<'a> {
        self.publish_with(message, None)
    }

    /// As [`Self::publish`], for a publisher who `may_write` only some topics, and so cannot speak for the others.
    ///
    /// An announcement counts only for those topics, unless it is under one of the settings' `discovery_prefixes`.
    pub fn publish_as<'a>(
        &'a mut self,
        message: &Message<'a>,
        may_write: &dyn Fn(&str) -> bool,
    ) -> Event<'a> {
        self.publish_with(message, Some(may_write))
    }

    fn publish_with<'a>(&'a mut self, message: &Message<'a>, may_write: Option<MayWrite<'_>>) -> Event<'a> {
        // A message that has waited in a queue is in no cache. Asked for together, its ends arrive together.
        let (topic, payload) = (message.topic.as_bytes(), message.payload);
        let ends = [topic.first(), topic.last(), payload.first(), payload.last()];
        std::hint::black_box(ends.map(Option::<&u8>::copied));
        self.situations.inherited.clear();
        let steady = message.steady_micros();
        self.situations.set_wall_offset(message.arrival_micros() - steady);
        self.advance_to(steady);
        self.process(message, Pass::Live(may_write))
    }

    /// Applies a stored [discovery update](Event::discovery_update), with the rights that its publisher had. It is matched against no
    /// query, and no clock moves.
    pub fn learn(&mut self, topic: &str, payload: &[u8], may_write: &dyn Fn(&str) -> bool) {
        if !self.resolver.learnt.restore(topic, payload, may_write) {
            let _ = self.decode(&Message::new(topic, payload, UNIX_EPOCH), Some(Pass::Live(Some(may_write))));
        }
    }

    /// Matches a retained message against one query, and learns nothing from it.
    pub fn replay<'a>(&'a mut self, query: QueryId, message: &Message<'a>) -> Event<'a> {
        self.process(message, Pass::Replay(query))
    }

    fn process<'a>(&'a mut self, message: &Message<'a>, pass: Pass<'_>) -> Event<'a> {
        let replayed_for = if let Pass::Replay(query) = pass { Some(query) } else { None };
        let mut message = *message;
        let revision = self.discovery.revision();
        // A report that a rule has published is of no topic, and would count each value again.
        let is_repeat = is_gateways_own(message.topic) || message.original_topic == Some("");
        let found = self.lookahead.take(&message, self.revision()).filter(|_| !is_repeat);
        let refusal = if let Some((_, refusal)) = found {
            refusal
        } else if is_repeat {
            self.parts.whole.clear();
            self.parts.whole.remark(match message.original_topic {
                Some("") => "this is a gateway's report or command, and is not read back",
                _ => "this is what a gateway tells Home Assistant, and is not read back",
            });
            None
        } else {
            self.decode(&message, Some(pass)).err()
        };
        let discovery_update = match self.discovery.revision() {
            now if now != revision && self.discovery.has_announcement(message.topic) => Some(message.payload),
            now if now != revision => Some(&[][..]),
            _ => (refusal.is_none() && is_birth(message.topic)).then_some(message.payload),
        };
        message.topic = &message.topic[..message.topic.floor_char_boundary(MAX_TOPIC_BYTES)];
        // The gateway's own Home Assistant topics have no readings, so all share one shape.
        let read_as = if is_repeat { Message::new("", &[], UNIX_EPOCH) } else { message };
        self.read_parts(&read_as, found.map(|(shape, _)| shape));
        let has_learnt =
            matches!(pass, Pass::Live(may_write) if !is_repeat && self.study(&message, may_write));
        // Also when no situation listens, since one may start from it later.
        let may_write = if let Pass::Live(may_write) = pass { may_write } else { None };
        let is_relayed = self.parts.list[0].shape.relay.is_some();
        let is_unreadable =
            |part: &parts::Part| part.shape.relay.as_ref().is_some_and(|relay| relay.is_unreadable);
        let refusal = refusal
            .or((is_relayed && self.parts.list.iter().any(is_unreadable)).then_some(relayed::MALFORMED));
        if let Some(may_write) = may_write {
            message.is_apart = is_relayed && self.claims_anothers_site(Some(may_write))
                || self.is_intruder(message.topic, may_write);
            if is_relayed && message.is_apart {
                self.read_parts(&message, None);
            }
        } else if is_relayed {
            self.claims_anothers_site(None);
        }
        self.settle_devices(&message);
        self.note_senders(&message, replayed_for.is_none());
        if has_learnt {
            self.apply_to_situations();
        }
        if replayed_for.is_none() && !self.situations.watches.is_empty() {
            self.notify_situations(&message, pass);
        }
        self.match_parts(replayed_for);
        if !self.matcher.relaying.is_empty() {
            self.match_relaying(replayed_for);
        }
        if self.matcher.has_hours() {
            self.woken.matched.retain(|query| self.matcher.is_open(*query, message.arrival_micros()));
        }
        Event::new(self, message, refusal, has_learnt.then_some(&self.record[..]).or(discovery_update))
    }

    /// Notes which device each part is of. Where that is another than before, its state moves there.
    fn note_senders(&mut self, message: &Message<'_>, is_live: bool) {
        let (Engine { parts, senders, resolver, situations, lexicon, .. }, mut earlier) =
            (&mut *self, Vec::new());
        for part in parts.list.iter().filter(|part| !part.shape.readings().is_empty()) {
            let (sender, place) = (parts.sender(part, message.client), part.shape.identity.place);
            if is_live {
                resolver.remember(&part.shape, sender.key, parts.document(part), lexicon);
                earlier.extend(senders.note(&sender, place));
            } else {
                situations.owners.restore(message.topic, sender.device, message.is_apart);
                senders.note_past(&sender, place);
            }
        }
        earlier.iter().for_each(|device| self.reidentify(Some(device)));
    }

    fn match_parts(&mut self, only: Option<QueryId>) {
        let Engine { lexicon, resolver, matcher, parts, woken, .. } = self;
        let (mut matched, mut by_envelope) = (std::mem::take(&mut parts.matched), Vec::new());
        matched.clear();
        for (at, part) in parts.list.iter().enumerate() {
            parts.turn_to(at, matcher);
            let resolved = parts.resolved(at, resolver, lexicon);
            woken.matched.clear();
            match only {
                Some(query) => woken
                    .matched
                    .extend(matcher.evaluation(&part.plan, resolved).matches(query).then_some(query)),
                None => matcher.match_all(&part.plan, resolved, woken),
            }
            for &query in woken.matched.iter().filter(|_| parts.list.len() > 1) {
                let is_by_envelope = matcher.evaluation(&part.plan, resolved).is_matched_by_envelope(query);
                if is_by_envelope { &mut by_envelope } else { &mut matched }.push((query, at));
            }
        }
        if parts.list.len() > 1 {
            // What only the envelope says is delivered once.
            matched.sort_unstable();
            by_envelope.sort_unstable();
            by_envelope.dedup_by_key(|(query, _)| *query);
            by_envelope.retain(|(query, _)| matched.binary_search_by_key(query, |(own, _)| *own).is_err());
            matched.extend(by_envelope);
            matched.sort_unstable();
            woken.matched.clear();
            woken.matched.extend(matched.iter().map(|(query, _)| *query));
            woken.matched.dedup();
        }
        parts.matched = matched;
    }

    fn decode(&mut self, message: &Message<'_>, pass: Option<Pass<'_>>) -> Result<(), Refusal> {
        self.lookahead.clear();
        let (publisher, learns_birth): (Option<MayWrite<'_>>, _) = match pass {
            Some(Pass::Live(may_write)) => (Some(may_write.unwrap_or(&|_| true)), true),
            // Past Sparkplug data needs the birth of its time. A retained birth may be one that was refused.
            Some(Pass::Replay(_)) => (None, !message.is_retained),
            _ => (None, false),
        };
        if let Some(may_write) = publisher
            && data_topic(message.topic).is_some_and(|topic| !may_write(&topic))
        {
            self.parts.whole.clear();
            return Err(Refusal::Announcement("the birth's publisher may not write its device's data"));
        }
        let remark = match self.discovery.hear(message.topic, message.payload, publisher) {
            Some(Announcement::Whole) => "this announces what other topics mean, and holds no readings",
            Some(Announcement::Refused(reason)) => {
                self.parts.whole.clear();
                return Err(Refusal::Announcement(reason));
            }
            Some(Announcement::Part) | None => {
                return self.decoder.decode(
                    message.topic,
                    message.payload,
                    learns_birth,
                    &mut self.parts.whole,
                );
            }
        };
        self.parts.whole.clear();
        self.parts.whole.remark(remark);
        Ok(())
    }

    /// Gives each later query its own predicates, for the benchmark of what sharing gains.
    #[doc(hidden)]
    pub fn stop_sharing_predicates(&mut self) {
        self.matcher.shares = false;
    }
}

/// Whether a message on this topic could have a [discovery update](Event::discovery_update).
#[doc(hidden)]
pub fn may_update_discovery(topic: &str) -> bool {
    may_announce(topic) || is_birth(topic)
}
