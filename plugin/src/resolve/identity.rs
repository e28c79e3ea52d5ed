//! Which device a shape is of: by the user's word, a vendor's convention, an announcement, the site, or its topic.

use std::sync::Arc;

use super::fields::Field;
use super::outline::Class;
use super::reading::{Reading, Why};
use super::shape::ShapeBuilder;
use crate::decode::{NodeId, Role};
use crate::device::{Address, Availability, Naming, PointKey, stable_hash};
use crate::lexicon::covers;
use crate::site::Links;

pub struct Identity {
    /// Without the ids that only its messages tell.
    pub device: Arc<str>,
    /// The id that the topic alone gives.
    pub root: Arc<str>,
    /// What the topic adds to each of its points.
    pub scope: PointKey,
    /// A user or its prefix says whose the topic is, so its publisher needs no right to speak for that device.
    pub is_vouched: bool,
    /// A hash of the root and the hubs.
    pub place: u64,
    /// Equal for those of a device's messages that are surely in one place, in every run.
    pub sender: u64,
    /// Few shapes have any of these.
    rare: Option<Box<Rare>>,
}

#[derive(Default, PartialEq)]
struct Rare {
    hubs: Vec<String>,
    covers: Option<String>,
    merged_source: Option<String>,
}

/// The fields that say whose a message is, and whether that device is online.
#[derive(Default, PartialEq)]
pub struct SenderFields {
    /// The outermost first. Each with whether it is a bare `id`, which may be the message's own.
    pub ids: Vec<(NodeId, bool)>,
    /// The message lists its devices, so its topic is surely shared.
    pub is_listed: bool,
    /// The ids tell sources apart, but a user has said that they are one device.
    pub is_one_device: bool,
    /// A rule names the fields that tell its topic's devices apart.
    pub has_ruled_ids: bool,
    pub availability: Option<Availability>,
    /// It is another gateway's, and brings its context along.
    pub is_relayed: bool,
}

impl Identity {
    /// Of another gateway's device. That gateway is its hub.
    pub(super) fn relayed(device: &str, sender: u64, gateway: String, is_vouched: bool) -> Identity {
        Identity {
            device: device.into(),
            root: device.into(),
            scope: PointKey::default(),
            is_vouched,
            place: stable_hash(device),
            sender,
            rare: Some(Rare { hubs: vec![gateway], ..Rare::default() }.into()),
        }
    }

    /// The availability topics that were announced for it.
    pub fn hubs(&self) -> &[String] {
        self.rare.as_ref().map_or(&[], |rare| &rare.hubs)
    }

    /// What its availability speaks for, by its vendor's convention.
    pub fn covers(&self) -> Option<&str> {
        self.rare.as_ref()?.covers.as_deref()
    }

    /// The source that version 0.1 gave it, where that merged several devices. Ids that must last are made from it.
    pub fn merged_source(&self) -> Option<&str> {
        self.rare.as_ref()?.merged_source.as_deref()
    }

    /// Lets equal texts share their bytes, and returns how many are left.
    pub(super) fn share_texts(&mut self, source: &Arc<str>) -> usize {
        let mut bytes = self.scope.name.len() + self.rare.as_ref().map_or(0, |_| 256);
        bytes += self.hubs().iter().map(String::len).sum::<usize>();
        if self.root == *source {
            self.root = source.clone();
        } else {
            bytes += 16 + self.root.len();
        }
        if self.device == self.root {
            self.device = self.root.clone();
        } else {
            bytes += 16 + self.device.len();
        }
        bytes
    }
}

impl ShapeBuilder<'_> {
    /// Returns the source first. `merged` is what that would be if no level named a device and a point at once.
    pub(super) fn identify(
        &self,
        (fields, readings): (&[Field<'_>], &mut [Reading]),
        (naming, links): (Option<Naming>, &Links),
        with_ids: &str,
        merged: String,
    ) -> (String, Identity, SenderFields) {
        let Self { topic, lexicon, outline, .. } = *self;
        let is_phased = readings.iter().filter_map(|reading| reading.quantity.as_ref()).any(|one| one.phased);
        let address = Address::of(topic, naming, is_phased, lexicon);
        let ruled_ids = &with_ids[topic.len()..];
        let searches = address.convention.is_none() && ruled_ids.is_empty();
        let mut ids = self.ids(fields, searches);
        let mut owner = None;
        if searches && ids.is_empty() {
            let is_shared = address.is_shared(lexicon);
            owner = self.owner(fields, readings, is_shared).filter(|owner| !address.id.ends_with(owner));
            if is_shared && owner.is_none() {
                ids.extend(self.doubtful_id(fields).map(|node| (node, false)));
            }
        }
        let owner = owner.map(|owner| format!("/{owner}")).unwrap_or_default();
        let is_listed = ids.iter().any(|(node, _)| outline.placing(*node).role == Role::Device);

        let ruled =
            self.settings.device.iter().find(|rule| !rule.topic.is_empty() && covers(&rule.topic, topic));
        let is_open = address.convention.is_none() && ruled_ids.is_empty() && !is_listed;
        let announced = self.discovery.device(topic).filter(|_| is_open);
        let of_site = self.site.device(topic, &address.id).filter(|_| is_open);
        // Where the topic is a point of some other device, all of it tells that point from the others.
        let (device, is_by_point) = match (ruled, announced, of_site) {
            (Some(rule), ..) => (rule.id.clone(), rule.id != address.id),
            (_, Some(id), _) => (id.into(), true),
            (_, _, Some(device)) if device.prefix.is_empty() => (device.id.into(), device.is_by_point),
            (_, _, Some(device)) => (format!("{}:{}", device.prefix, device.id), device.is_by_point),
            _ => (format!("{}{ruled_ids}{owner}", address.id), false),
        };
        let mut scope = match is_by_point {
            true => PointKey::of(topic.split('/').map(|level| (level, false)), lexicon),
            false => PointKey::of(address.rest.iter().map(|level| (*level, false)), lexicon),
        };
        if is_by_point {
            scope.channel = PointKey::of(address.rest.iter().map(|level| (*level, false)), lexicon).channel;
            scope.flow = scope.id;
        } else if address.convention.is_some_and(|convention| convention.id.is_some()) {
            // A vendor sends one point under several kinds of topic.
            let is_kind = |level: &str| self.is_kind_of_message(level, &address);
            scope = PointKey::of(
                address.rest.iter().filter(|level| !is_kind(level)).map(|level| (*level, false)),
                lexicon,
            );
        } else if !device.starts_with(&address.id) {
            scope.id = scope.id.wrapping_add(stable_hash(&address.id));
        }
        self.tell_apart(readings, ruled_ids.is_empty());

        let availability = self.availability(&address, fields, readings);
        let loses_a_level = naming
            .is_some_and(|naming| !naming.names_quantity && merged.len() < address.id.len())
            && readings.iter().any(|reading| reading.quantity.is_some());
        let source = match () {
            _ if loses_a_level => topic.into(),
            _ if !owner.is_empty() && outline.placing(0).is_shared => format!("{topic}{owner}"),
            _ if address.is_in_name && merged != topic => address.id.clone(),
            _ => merged.clone(),
        };
        let rare = Rare {
            hubs: self.discovery.availability_topics(topic),
            covers: address.covers,
            merged_source: (source != merged).then_some(merged),
        };
        // A part may be one that the site has in a place of its own.
        let channels = (0..outline.len()).filter(|node| outline.placing(*node).role == Role::Channel);
        let points = links.points.iter().filter(|_| outline.placing(0).is_shared).min().cloned();
        let places = channels.filter_map(|node| outline.name(node)).chain(points);
        let identity = Identity {
            sender: places.map(|name| stable_hash(&name)).fold(stable_hash(topic), u64::wrapping_add),
            device: device.into(),
            place: rare
                .hubs
                .iter()
                .map(|hub| stable_hash(hub))
                .fold(stable_hash(&address.id), u64::wrapping_add),
            root: address.id.into(),
            scope,
            is_vouched: ruled.is_some(),
            rare: (rare != Rare::default()).then(|| rare.into()),
        };
        let is_one_device = ruled.is_some() || announced.is_some();
        (
            source,
            identity,
            SenderFields {
                ids,
                is_listed,
                is_one_device,
                has_ruled_ids: !ruled_ids.is_empty(),
                availability,
                is_relayed: false,
            },
        )
    }

    fn is_kind_of_message(&self, level: &str, address: &Address<'_>) -> bool {
        let topics = &self.lexicon.devices.topics;
        let is_listed =
            address.convention.is_some_and(|rule| rule.last.iter().any(|last| last.matches(level)));
        // Tasmota's `POWER2` is a point, where `STATUS10` wraps some.
        is_listed && !self.outline.is_empty() && !self.outline.is_leaf(0)
            || topics.kinds.has(level)
            || topics.last_kinds.has(level) && !self.lexicon.grammar.totals.has(level)
    }

    fn availability(
        &self,
        address: &Address<'_>,
        fields: &[Field<'_>],
        readings: &mut [Reading],
    ) -> Option<Availability> {
        let Self { topic, outline, .. } = *self;
        if readings.iter().any(|reading| reading.why == Why::Convention("commands")) || outline.is_delivery()
        {
            return None;
        }
        let announced = |field: &Field<'_>| {
            let truths = self.discovery.availability_payloads(topic, &field.path)?;
            Some(Availability::Announced(field.node, truths.clone().into()))
        };
        let is_in_device = |field: &&Field<'_>| {
            let parent = outline.parent(field.node).unwrap_or(0);
            let names_device = |node: NodeId| outline.placing(node).role == Role::Device;
            !outline.placing(field.node).is_shared
                && (parent == 0 || names_device(parent) || outline.children(parent).any(names_device))
        };
        let is_number = |field: &&Field<'_>| matches!(outline.class(field.node), Class::Number);
        let is_measured = |field: &&Field<'_>| {
            is_number(field)
                && readings.iter().any(|reading| reading.node == field.node && reading.quantity.is_some())
        };
        let own = fields.iter().filter(is_in_device).filter(|field| !is_measured(field));
        let own = own.map(|field| (field.node, outline.key(field.node)));
        let found = fields
            .iter()
            .find_map(announced)
            .or_else(|| Availability::find(topic, address, own, self.lexicon));
        // `LWT` is also a leaving water temperature.
        let is_named_so =
            self.lexicon.devices.availability.names.has(topic.rsplit('/').next().unwrap_or_default());
        for reading in
            readings.iter_mut().filter(|reading| found.is_some() && is_named_so && reading.node == 0)
        {
            reading.dismiss("availability");
        }
        found
    }
}
