//! Which profiles a message is of, and what they say of each field.

use std::sync::{Arc, LazyLock};

use super::fields::Field;
use super::outline::{Class, Outline};
use crate::decode::{NodeId, Role};
use crate::learning::{Fact, Learnt, Lesson};
use crate::lexicon::{Command, FieldRule, Lexicon, Range, ShortKey};
use crate::profile::{Profile, Profiles, Rank, conditions, entry, pattern};

/// A message with more is not told more by them.
const MAX_BASES: usize = 64;
const FAHRENHEIT: &str = "°F";

/// A topic's levels, and then keys and positions.
pub type Address<'a> = Vec<&'a str>;

/// What a profile says of a field.
pub enum Listing<'a> {
    /// With the profile's name, and whether the value has shown which unit the device is set to.
    Rule(&'a Arc<str>, Box<FieldRule>, bool),
    /// It lists all measurements here, and this is not among them.
    Unlisted,
}

pub struct Recognition<'a> {
    /// In order of precedence, each with the address that its fields start after.
    found: Vec<(Rank, &'a Profile, Address<'a>)>,
    topic: Address<'a>,
    outline: &'a Outline<'a>,
    lexicon: &'a Lexicon,
    pub lessons: Vec<Lesson>,
}

/// List positions as text, so that an address can borrow them.
static POSITIONS: LazyLock<Vec<String>> =
    LazyLock::new(|| (0..64).map(|position: u8| position.to_string()).collect());

impl<'a> Recognition<'a> {
    pub fn new(
        topic: &'a str,
        fields: &[Field<'a>],
        (outline, lexicon): (&'a Outline<'a>, &'a Lexicon),
        (profiles, learnt): (&'a Profiles, &Learnt),
    ) -> Recognition<'a> {
        let levels: Address<'a> = topic.split('/').collect();
        let mut this =
            Recognition { found: Vec::new(), topic: levels.clone(), outline, lexicon, lessons: Vec::new() };
        for end in 1..=levels.len() {
            profiles
                .with_base(&levels[..end])
                .into_iter()
                .for_each(|rank| this.add(profiles, rank, &levels[..end]));
        }
        for (length, fact) in learnt.about(topic) {
            let Fact::Sign(sign) = fact else { continue };
            let base = &levels[..topic[..length].split('/').count()];
            profiles.with_sign(sign).into_iter().for_each(|rank| this.add(profiles, rank, base));
        }
        let addresses: Vec<(NodeId, Address<'a>)> = fields
            .iter()
            .flat_map(|field| this.addresses(field, false).into_iter().map(|address| (field.node, address)))
            .collect();
        let mut tried = Vec::new();
        for (_, address) in &addresses {
            for (rank, sign, start) in profiles.signs_in(address) {
                let base = &address[..start];
                if tried.len() >= MAX_BASES || tried.contains(&(sign, rank, base)) {
                    continue;
                }
                tried.push((sign, rank, base));
                if this.has(rank, base) || !conditions(sign).all(|one| this.holds(one, base, &addresses)) {
                    continue;
                }
                this.add(profiles, rank, base);
                if (1..levels.len()).contains(&start) {
                    let length = base.iter().map(|level| level.len() + 1).sum::<usize>() - 1;
                    this.lessons.push((length, Fact::Sign(sign.into())));
                }
            }
        }
        tiny_sort::stable::sort_by_key(&mut this.found, |(rank, _, base)| {
            (*rank, std::cmp::Reverse(base.len()))
        });
        this
    }

    fn has(&self, rank: Rank, base: &[&str]) -> bool {
        self.found.iter().any(|(own, _, same)| *own == rank && same == base)
    }

    fn add(&mut self, profiles: &'a Profiles, rank: Rank, base: &[&'a str]) {
        if let Some(profile) = profiles.get(rank).filter(|_| !self.has(rank, base)) {
            self.found.push((rank, profile, base.to_vec()));
        }
    }

    fn holds(
        &self,
        (wanted, value): (&str, Option<&str>),
        base: &[&str],
        all: &[(NodeId, Address<'_>)],
    ) -> bool {
        let has_value = |node: NodeId| {
            let written = || self.outline.name(node).or_else(|| Some(self.outline.truth(node)?.to_string()));
            value.is_none_or(|value| written().is_some_and(|own| pattern::fits(value, &[&own])))
        };
        all.iter().any(|(node, address)| {
            address.strip_prefix(base).is_some_and(|rest| pattern::fits(wanted, rest)) && has_value(*node)
        })
    }

    /// The ways to name a field: in full, without the keys that only say "value", and by its record's name.
    ///
    /// Only with `has_names` are the keys given that name a part's device or channel, since they tell shapes apart.
    fn addresses(&self, field: &Field<'a>, has_names: bool) -> Vec<Address<'a>> {
        let outline = self.outline;
        let upwards = std::iter::successors(Some(field.node), |node| outline.parent(*node));
        let mut nodes: Vec<NodeId> = upwards.filter(|node| *node > 0).collect();
        nodes.reverse();
        let is_item = |node: NodeId| matches!(outline.class(outline.parent(node).unwrap_or(0)), Class::Array);
        let step = |node: NodeId| match outline.placing(node) {
            placing if placing.has_step && has_names && placing.role != Role::Time && !is_item(node) => {
                outline.step(node)
            }
            placing if placing.has_step => "*",
            _ if is_item(node) => {
                let items = outline.children(outline.parent(node).unwrap_or(0)).take(POSITIONS.len());
                POSITIONS.get(items.take_while(|item| *item < node).count()).map_or("*", String::as_str)
            }
            _ => outline.key(node),
        };
        let address = |nodes: &[NodeId], label: Option<&'a str>| -> Address<'a> {
            let steps = nodes.iter().map(|node| step(*node)).chain(label).flat_map(|step| step.split('/'));
            self.topic.iter().copied().chain(steps).collect()
        };
        let mut addresses = vec![address(&nodes, None)];
        while nodes.pop_if(|last| self.lexicon.grammar.keys.value.has(outline.key(*last))).is_some() {
            addresses.push(address(&nodes, None));
        }
        nodes.pop_if(|last| is_item(*last));
        addresses.extend(field.labels.iter().map(|label| address(&nodes, Some(label))));
        addresses
    }

    pub fn equipment(&self) -> impl Iterator<Item = &'a str> {
        self.found.iter().filter_map(|(_, profile, _)| profile.equipment.as_deref())
    }

    /// The first line that fits the value. Whether a device sends °F is a setting, and stays what it first was.
    fn choose(
        &self,
        mut rules: Vec<FieldRule>,
        node: NodeId,
        chosen: Option<&str>,
    ) -> Option<(FieldRule, bool)> {
        let fits_quantity = |unit: &&str| {
            let quantity = rules.first().and_then(|rule| self.lexicon.quantity(rule.quantity.as_ref()?));
            quantity.zip(self.lexicon.units.parse(unit)).is_some_and(|(quantity, unit)| quantity.fits(unit))
        };
        let is_fahrenheit = |rule: &FieldRule| rule.unit.as_deref() == Some(FAHRENHEIT);
        let has_choice = rules.len() > 1 && rules.iter().any(is_fahrenheit);
        let chosen = chosen.filter(fits_quantity).filter(|_| has_choice || rules[0].unit.is_none());
        if let Some(unit) = chosen {
            let errors = rules.iter().flat_map(|rule| rule.errors.clone()).collect();
            let at = rules.iter().position(|rule| rule.unit.as_deref() == chosen).unwrap_or(0);
            return Some((FieldRule { unit: Some(unit.into()), errors, ..rules.swap_remove(at) }, false));
        }
        let fits = |rule: &FieldRule| rule.range.is_none_or(|range| self.outline.is_within(node, range));
        let rule = rules.into_iter().find(fits)?;
        let is_error = || rule.errors.iter().any(|error| self.outline.is_within(node, Range(*error, *error)));
        let shows_unit = has_choice && rule.range.is_some() && rule.unit.is_some() && !is_error();
        Some((rule, shows_unit))
    }

    pub fn command(&self, field: &Field<'a>) -> Option<Arc<Command>> {
        let mut with_commands = self.found.iter().filter(|(_, profile, _)| profile.has_commands());
        with_commands
            .find_map(|(_, profile, base)| profile.command(&below(&self.addresses(field, true), base)))
    }

    pub fn listing(&self, field: &Field<'a>, chosen_unit: Option<&str>) -> Option<Listing<'a>> {
        if self.found.is_empty() {
            return None;
        }
        let addresses = self.addresses(field, true);
        let below = |base: &Address<'_>| below(&addresses, base);
        let listed = self.found.iter().find_map(|(_, profile, base)| {
            let lines = profile.entries(below(base).into_iter())?.iter();
            let rules = lines.filter_map(|text| entry::read(text, self.lexicon).ok()).collect();
            let (rule, shows_unit) = self.choose(rules, field.node, chosen_unit)?;
            Some(Listing::Rule(&profile.name, rule.into(), shows_unit))
        });
        listed.or_else(|| {
            let is_complete = |(_, profile, base): &(_, &Profile, _)| {
                below(base).into_iter().any(|rest| profile.is_complete_at(rest))
            };
            self.found.iter().any(is_complete).then_some(Listing::Unlisted)
        })
    }
}

/// What follows a base in those addresses that start with it.
fn below<'s, 'a>(addresses: &'s [Address<'a>], base: &[&str]) -> Vec<&'s [&'a str]> {
    let is_below = |address: &&Address<'_>| {
        address.len() >= base.len() && base.iter().zip(*address).all(|(a, b)| a == b || *a == "*")
    };
    addresses.iter().filter(is_below).map(|address| &address[base.len()..]).collect()
}

/// Whether a payload's text is one that a rule lists, whatever its case and separators.
pub fn is_listed_as(listed: &str, written: &str) -> bool {
    let key = |text| ShortKey::new(text).filter(|_| text.starts_with(char::is_alphabetic));
    listed.eq_ignore_ascii_case(written)
        || key(listed).zip(key(written)).is_some_and(|(a, b)| a.as_str() == b.as_str())
}
