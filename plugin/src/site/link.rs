//! Which entities a message is from: by its topic, an identifying field or its client, never by a measured value.

use tildemq_relatedness::words;

use super::graph::{Entity, EntityId, Graph, Identified, Mention, Role};
use super::identifier::{identifier, is_small_number};
use super::vocabulary::{Name, VOCABULARY};
use crate::topic::topic_matches;

/// More rows than this with one name say nothing about any one device.
const MAX_NAMESAKES: usize = 64;
const MAX_ADDRESS_LEVELS: usize = 3;

/// What a message says of its sender, besides its topic.
#[derive(Default)]
pub struct Links {
    pub client: Option<String>,
    /// Each a field's name and its value, the least nested first.
    pub fields: Vec<(String, String)>,
    /// The keys that are the names of points.
    pub points: Vec<String>,
}

/// What the site says of a point's value.
#[derive(Clone, Copy, Default)]
pub struct Point<'a> {
    pub class: Option<&'a str>,
    pub unit: Option<&'a str>,
}

impl Links {
    pub fn heap_bytes(&self) -> usize {
        let fields = self.fields.iter().flat_map(|(name, value)| [name, value]);
        fields.chain(&self.client).chain(&self.points).map(|text| text.len() + 40).sum()
    }
}

impl Graph {
    /// Whether a field of this name could say which entity a message is from.
    pub fn is_identifying(&self, key: &str) -> bool {
        let name = Name::new(key);
        let is_own = name.place.is_some() || self.own_fields.contains(&name.bare);
        name.identifies()
            || self.has_addresses && VOCABULARY.address_fields.has(&name)
            || is_own && !VOCABULARY.aside.has(&name)
    }

    /// Whether a value names an entity, or a document that may be fetched.
    pub fn knows(&self, value: &str) -> bool {
        !self.is_empty()
            && (!self.look_up(value).is_empty() || self.by_iri.contains_key(value) || self.may_fetch(value))
    }

    pub(super) fn may_fetch(&self, iri: &str) -> bool {
        self.bases.iter().any(|base| iri.starts_with(base))
    }

    /// The entities to start from, in groups, the surest first. A group's members are alternatives.
    pub(super) fn starts(&self, topic: &str, links: &Links) -> Vec<Vec<EntityId>> {
        let levels: Vec<_> = topic.split('/').collect();
        let by_level = |wants_place: bool| {
            let above = |position: usize| position.checked_sub(1).map(|above| Name::of_rows(levels[above]));
            let at = |position| self.named(levels[position], || above(position), false, wants_place);
            (0..levels.len()).rev().map(at).find(|found| !found.is_empty())
        };
        let by_field = |wants_place: bool| {
            let of = |(name, value): &(String, String)| {
                self.named(value, || Some(Name::new(name)), true, wants_place)
            };
            links.fields.iter().map(of).filter(|found| !found.is_empty()).collect::<Vec<_>>()
        };
        let mut stems = std::iter::successors(Some(topic), |topic| Some(topic.rsplit_once('/')?.0));
        let by_topic = stems.find_map(|stem| self.by_topic.get(stem.to_lowercase().as_str()).cloned());
        let by_topic = by_topic.or_else(|| Some(self.by_address(&levels)?.0));
        let points: Vec<_> =
            links.points.iter().flat_map(|key| self.named(key, || None, false, false)).collect();

        // A field can tell apart the devices on one topic, and a room that a message names is newer than any list.
        let mut places = by_field(true);
        tiny_sort::stable::sort_by_key(&mut places, |group| self.place_of(group[0]).map(|place| place.size));
        let mut starts: Vec<_> = places.iter().cloned().chain(by_field(false).into_iter().take(1)).collect();
        starts.extend(by_topic.or_else(|| by_level(false).filter(|_| starts.len() == places.len())));
        starts.extend((!points.is_empty()).then_some(points));
        starts.extend(self.by_filter(topic, &levels).into_iter().map(|entity| vec![entity]));
        starts.extend(by_level(true));
        if starts.is_empty() {
            starts.extend(
                links.client.iter().map(|id| self.named(id, || Some(Name::new("client")), false, false)),
            );
        }
        starts.into_iter().flat_map(|group| self.by_table(group)).collect()
    }

    /// The points whose address on a bus takes several of a topic's levels, as in `knx/3/1/1`, and the levels after it.
    pub(super) fn by_address<'a>(&self, levels: &'a [&'a str]) -> Option<(Vec<EntityId>, &'a [&'a str])> {
        let is_number = |level: &&str| level.bytes().all(|byte| byte.is_ascii_digit());
        if !self.has_addresses || levels.iter().any(|level| VOCABULARY.address_commands.has_key(level)) {
            return None;
        }
        let ends = (2..=levels.len()).rev().take(3);
        let mut spans = ends
            .flat_map(|end| (end.saturating_sub(MAX_ADDRESS_LEVELS)..end - 1).map(move |start| start..end));
        spans.find_map(|span| {
            // The address 1/1 is no part of 3/1/1.
            let beside = [span.start.checked_sub(1).map(|before| &levels[before]), levels.get(span.end)];
            let address = levels[span.clone()].join("/");
            let entries = self
                .look_up(
                    address
                        .strip_prefix("device")
                        .map_or(&*address, |rest| rest.trim_start_matches(['_', '-', ':'])),
                )
                .iter();
            let own = entries.filter(|entry| VOCABULARY.addresses.has(self.name(entry.under)));
            let mut found: Vec<_> = own.map(|entry| entry.entity).take(MAX_NAMESAKES).collect();
            found.dedup();
            (!found.is_empty() && !beside.into_iter().flatten().any(is_number))
                .then(|| (found, &levels[span.end..]))
        })
    }

    /// The entities of the filters that match, the narrowest first.
    fn by_filter(&self, topic: &str, levels: &[&str]) -> Vec<EntityId> {
        let filters = levels.iter().chain(&["#"]).filter_map(|level| self.by_level.get(*level)).flatten();
        let mut matching: Vec<_> = filters.filter(|(filter, _)| topic_matches(filter, topic)).collect();
        let literals = |filter: &str| filter.split('/').filter(|level| !matches!(*level, "+" | "#")).count();
        tiny_sort::stable::sort_by_key(&mut matching, |(filter, entity)| {
            (std::cmp::Reverse(literals(filter)), *entity)
        });
        matching.dedup();
        matching.into_iter().map(|(_, entity)| *entity).take(MAX_NAMESAKES).collect()
    }

    /// The places, or the other entities, that a text names. `under` is the name of its field, or the level above it.
    pub(super) fn named(
        &self,
        text: &str,
        under: impl Fn() -> Option<Name>,
        is_field: bool,
        wants_place: bool,
    ) -> Vec<EntityId> {
        let entries = self.look_up(text);
        if entries.is_empty() {
            return self.by_iri.get(text).copied().filter(|_| !wants_place).into_iter().collect();
        }
        let (under, key) = (under(), identifier(text).unwrap_or_default());
        let is_number = !key.contains(char::is_alphabetic);
        let fits = |entry: &&Identified| {
            let (column, kind) = (self.name(entry.under), self.kind_of(entry.entity));
            // A dimmer's `level` is no floor.
            let is_like = |name: &Name, other: &Name| {
                if is_number { name.bare == other.bare } else { name.means(other) }
            };
            let is_named = |name: &Name| is_like(name, kind) || is_like(name, column) && !is_generic(column);
            let suits = |name: &Name| match name.place {
                Some(place) => wants_place && place.size == 0 && !is_number,
                None => {
                    !wants_place
                        && (!is_number
                            || is_generic(name)
                            || name.key != name.bare
                            || VOCABULARY.addresses.has(name)
                            || VOCABULARY.address_fields.has(name))
                }
            };
            let may_be = !is_small_number(&key) && (!is_field || under.as_ref().is_some_and(suits));
            column.place.is_some() == wants_place && (may_be || under.as_ref().is_some_and(is_named))
        };
        let mut found: Vec<_> =
            entries.iter().filter(fits).map(|entry| entry.entity).take(MAX_NAMESAKES + 1).collect();
        found.dedup();
        found.truncate(if found.len() > MAX_NAMESAKES { 0 } else { MAX_NAMESAKES });
        found
    }

    /// Rows of different tables add to each other. Only those of one table, or of one model, are alternatives.
    fn by_table(&self, mut group: Vec<EntityId>) -> Vec<Vec<EntityId>> {
        let table = |entity: &EntityId| {
            let own = &self.entities[*entity];
            (self.source_of(*entity), own.iri.is_none().then_some(own.kind))
        };
        tiny_sort::stable::sort_by_key(&mut group, table);
        group.chunk_by(|a, b| table(a) == table(b)).map(<[_]>::to_vec).collect()
    }

    /// An entity, and itself in other tables.
    pub(super) fn selves(&self, entity: EntityId) -> impl Iterator<Item = &Entity> {
        let same = self.entities[entity]
            .edges
            .iter()
            .filter_map(|edge| edge.to)
            .filter(|(role, _)| *role == Role::Same);
        [entity].into_iter().chain(same.map(|(_, to)| to)).map(|id| &self.entities[id])
    }

    pub fn linked(&self, topic: &str, links: &Links) -> Vec<Mention<'_>> {
        let mut all: Vec<&Entity> = Vec::new();
        for entity in self.starts(topic, links).into_iter().flatten().flat_map(|entity| self.selves(entity)) {
            all.extend(all.iter().all(|known| !std::ptr::eq(*known, entity)).then_some(entity));
        }
        all.into_iter().map(|entity| self.mention(entity)).collect()
    }

    /// The point whose value a message is. `subject` is its topic without a last level such as `value`. A topic further
    /// down, such as `p1/uptime`, is about something else.
    pub fn sender(&self, topic: &str, subject: &str, links: &Links) -> Point<'_> {
        let is_its_own = |topic: &str| {
            let levels: Vec<_> = topic.split('/').collect();
            let mut filters = levels.iter().filter_map(|level| self.by_level.get(*level)).flatten();
            self.by_topic.contains_key(topic.to_lowercase().as_str())
                || levels.last().is_some_and(|last| self.knows(last))
                || self.by_address(&levels).is_some_and(|(_, after)| {
                    VOCABULARY.address_ends.has_key(&words::key(&after.concat())) || after.is_empty()
                })
                || filters.any(|(filter, _)| topic_matches(filter.trim_end_matches("/#"), topic))
        };
        let is_direct = !links.fields.is_empty() || is_its_own(topic) || is_its_own(subject);
        self.point(if is_direct { self.starts(topic, links) } else { Vec::new() })
    }

    /// The point that a key names.
    pub fn point_named(&self, key: &str) -> Option<Point<'_>> {
        let point = self.point(self.by_table(self.named(key, || None, false, false)));
        (point.class.is_some() || point.unit.is_some()).then_some(point)
    }

    fn point(&self, groups: Vec<Vec<EntityId>>) -> Point<'_> {
        let sure = || groups.iter().filter(|group| group.len() == 1).flat_map(|group| self.selves(group[0]));
        let unit = sure().find_map(|entity| entity.unit.as_deref()).filter(|unit| !unit.is_empty());
        Point { class: sure().find_map(|entity| entity.class.as_deref()), unit }
    }
}

fn is_generic(name: &Name) -> bool {
    VOCABULARY.identifiers.has_key(&name.key)
}
