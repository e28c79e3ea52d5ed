//! Which of its device's points a field is.

use foldhash::HashMap;

use super::fields::Field;
use super::outline::Class;
use super::reading::Reading;
use super::shape::ShapeBuilder;
use crate::decode::{NodeId, Role};
use crate::device::{PointKey, channel_in};

/// So many members of an object or a list are looked through for each field in it.
const MAX_SEARCHED: usize = 64;

impl ShapeBuilder<'_> {
    /// By its path, without what only says whose it is, when it was measured or where in a list it came.
    pub(super) fn point(&self, field: &Field<'_>, reading: &Reading) -> PointKey {
        let outline = self.outline;
        let mut steps: Vec<(String, bool)> =
            field.labels.iter().take(2).map(|label| (label.to_string(), false)).collect();
        let upwards =
            std::iter::successors(Some(field.node), |node| outline.parent(*node)).filter(|node| *node > 0);
        for node in upwards {
            let (placing, parent) = (outline.placing(node), outline.parent(node).unwrap_or(0));
            let named_by = |role: Role| {
                let is_marked = |other: &NodeId| {
                    outline.placing(*other).role == role && !outline.is_named_by_step(*other)
                };
                outline.children(node).find(is_marked)
            };
            // What is above a device says only how the message packs it.
            if placing.role == Role::Device && outline.is_named_by_step(node)
                || named_by(Role::Device).is_some() && outline.key(node).is_empty()
            {
                break;
            } else if let Some(name) = named_by(Role::Channel).and_then(|id| outline.name(id)) {
                steps.push((name, true));
            } else if !matches!(outline.class(parent), Class::Array) {
                steps.extend(
                    (!placing.has_step).then(|| (outline.key(node).into(), placing.role == Role::Channel)),
                );
            } else if field.labels.is_empty() || node == field.node && field.index.is_some() {
                let position = outline.children(parent).take_while(|item| *item < node).count();
                let is_sample =
                    placing.has_step && position == 0 || node == field.node && field.index.is_none();
                steps.extend(
                    (!is_sample).then(|| (self.channel_number(node).unwrap_or(position.to_string()), false)),
                );
            }
        }
        steps.reverse();
        let mut point =
            PointKey::of(steps.iter().map(|(step, is_channel)| (step.as_str(), *is_channel)), self.lexicon);
        point.flow = point.flow.wrapping_add(reading.qualifiers.digest());
        point.is_regular =
            reading.quantity.as_ref().is_some_and(|quantity| self.lexicon.is_regular(quantity));
        point
    }

    /// The `id` of an item in a list of channels, which may come in any order, or the word that makes it their total.
    fn channel_number(&self, item: NodeId) -> Option<String> {
        let outline = self.outline;
        let is_of_channels = self.lexicon.devices.keys.channel_lists.has(outline.key(outline.parent(item)?));
        let member =
            |key: &str| outline.children(item).find(|own| is_of_channels && outline.key(*own) == key);
        let names = ["id", "name", "label", "phase", "channel"]
            .into_iter()
            .filter_map(|key| outline.text(member(key)?));
        let total = names.map(str::to_lowercase).find(|name| self.lexicon.grammar.totals.has(name));
        total.or_else(|| outline.name(member("id")?).filter(|name| name.len() <= 3))
    }

    /// Which phase or channel a field is, counted from 1: by a label beside it, its place in a list, or its topic.
    pub(super) fn channel_of(&self, field: &Field<'_>) -> Option<u8> {
        let (outline, words) = (self.outline, &self.lexicon.devices);
        let number = |name: &str| {
            let name = channel_in(name, self.lexicon).map_or(name, |(_, number)| number);
            let lettered = self
                .lexicon
                .grammar
                .phases
                .iter()
                .take(3)
                .position(|letter| name.eq_ignore_ascii_case(letter));
            lettered.map(|at| at as u8 + 1).or_else(|| name.parse().ok())
        };
        let of_object = |object: NodeId| {
            let list = outline.parent(object).filter(|list| {
                matches!(outline.class(*list), Class::Array)
                    && words.keys.channel_lists.has(outline.key(*list))
            });
            let is_label = |node: &NodeId| {
                let key = outline.key(*node);
                key.eq_ignore_ascii_case("phase")
                    || list.is_some() && (key == "name" || words.keys.channel.has(key))
            };
            let could_be = |node: &NodeId| matches!(outline.class(*node), Class::Number | Class::Text);
            let labelled = outline
                .children(object)
                .take(MAX_SEARCHED)
                .filter(is_label)
                .filter(could_be)
                .find_map(|node| number(&outline.name(node)?));
            labelled.or_else(|| {
                u8::try_from(outline.children(list?).take(MAX_SEARCHED).position(|item| item == object)? + 1)
                    .ok()
            })
        };
        let mut levels = self.topic.split('/').skip_while(|level| !words.channels.from_zero.has(level));
        let by_topic = || levels.nth(1)?.parse::<u8>().ok()?.checked_add(1);
        outline.parent(field.node).and_then(of_object).or_else(by_topic)
    }

    /// Adds the channel that a field beside them names, if `by_channel`, and numbers those that would be one point.
    pub(super) fn tell_apart(&self, readings: &mut [Reading], by_channel: bool) {
        let outline = self.outline;
        let names_channel = |node: &NodeId| {
            by_channel
                && self.lexicon.devices.keys.channel.has(outline.key(*node))
                && matches!(outline.class(*node), Class::Number | Class::Text | Class::Amount { .. })
        };
        let channels: HashMap<_, _> =
            (1..outline.len()).filter(names_channel).map(|node| (outline.parent(node), node)).collect();
        // Beside a signal strength alone, it is the radio's.
        let is_measured =
            |reading: &Reading| reading.quantity.as_ref().is_some_and(|one| !one.name.starts_with("signal"));
        let mut keys = HashMap::default();
        for reading in readings.iter().filter(|reading| is_measured(reading)) {
            let parent = outline.parent(reading.node);
            if let Some(name) = channels
                .get(&parent)
                .and_then(|node| outline.name(*node))
                .filter(|name| !self.lexicon.grammar.totals.has(name))
            {
                keys.entry(parent).or_insert_with(|| PointKey::of([(name.as_str(), true)], self.lexicon));
            }
        }
        let mut counts: HashMap<u64, u64> = HashMap::default();
        for Reading { point, node, .. } in readings {
            if let Some(channel) = keys.get(&outline.parent(*node)) {
                (point.id, point.channel) =
                    (point.id.wrapping_add(channel.id), point.channel.and(channel.channel));
                point.name = format!("{}/{}", channel.name, point.name).into();
            }
            let count = counts.entry(point.id).or_default();
            point.id = point.id.wrapping_add(*count);
            *count += 1;
        }
    }
}
