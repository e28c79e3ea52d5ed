//! The shape of another gateway's readings, which is as they describe it.
//!
//! A publisher's rights, here or on a cluster between, vouch for the topic alone. So each device is named within the
//! prefix that its message has come under, and no payload can speak for a device of another prefix.

use std::sync::Arc;

use tildemq_relatedness::words;

use super::description::{DeviceDescription, PointDescription};
use super::identity::{Identity, SenderFields};
use super::shape::{Draft, ShapeBuilder};
use super::time::Clock;
use crate::decode::relayed::{ONLINE, TIME, VALUES};
use crate::device::{Availability, Spellings, exact_hash, stable_hash};
use crate::site::{FactDescription, Given, Links, Supply};
use crate::tag;

const MAX_FACTS: usize = 64;
/// Twice what a topic or a cell may have.
const MAX_TEXT_BYTES: usize = 2048;

pub struct Relay {
    /// Its description is damaged, and it has no readings.
    pub is_unreadable: bool,
    /// As the other gateway has them.
    pub topic: String,
    pub source: String,
    /// There, its device is named by its topic.
    pub is_only_topic: bool,
    pub name: Option<String>,
    pub facts: Vec<Given>,
    /// The answer to `site` where no fact has one.
    pub site: Option<Given>,
    pub supply: Option<Arc<Supply>>,
    /// The key of the site's name, and the levels that are all that site's.
    pub claim: Option<(String, String)>,
    /// How many bytes at the start of its device's id say no more than its site does.
    pub site_bytes: usize,
    /// Equal for the devices of one gateway.
    pub gateway: String,
    /// Without one, only the client tells gateways apart.
    pub has_prefix: bool,
    /// `None` is every device of its gateway.
    pub speaks_for: Option<Vec<String>>,
    /// A hash of its device, which tells it from the others on its topic.
    pub ids: u64,
}

impl Relay {
    pub fn bytes(&self) -> usize {
        let texts = [&self.topic, &self.source, &self.gateway].into_iter().chain(&self.name);
        size_of::<Relay>()
            + texts.chain(self.speaks_for.iter().flatten()).map(|text| 2 * text.len() + 32).sum::<usize>()
            + self.facts.iter().chain(&self.site).map(Given::bytes).sum::<usize>()
            + self.supply.as_ref().map_or(0, |supply| supply.bytes())
    }
}

impl ShapeBuilder<'_> {
    pub(super) fn build_relayed(&self, (stated_topic, description): (&str, &str)) -> Draft {
        let read = serde_json::from_str::<(DeviceDescription, Vec<PointDescription>)>(description).ok();
        let read = read.filter(|(device, _)| device.longest_text() <= MAX_TEXT_BYTES);
        let (is_unreadable, (device, points)) = (read.is_none(), read.unwrap_or_default());
        let prefix = prefix_of(self.topic, stated_topic);
        let is_site = |fact: &Given| fact.name.place.is_some_and(|place| place.is_site());
        let mut facts: Vec<_> =
            device.context.into_iter().take(MAX_FACTS).map(FactDescription::read).collect();
        facts.retain(|fact| !(self.is_apart && is_site(fact)));
        let stated_site = device.site.as_deref().filter(|name| !name.is_empty() && !self.is_apart);
        let scope = match stated_site {
            _ if !prefix.is_empty() => prefix,
            _ if self.is_apart => self.topic,
            name => name.unwrap_or_default(),
        };
        let site = stated_site.or(Some(scope).filter(|scope| !scope.is_empty())).map(Given::site);
        let shown_site = facts.iter().find(|fact| is_site(fact)).or(site.as_ref());
        let claim = shown_site.map(|site| (words::key(&site.value), root_of(prefix, &site.value).to_owned()));
        let within = |separator: &str, own: &str| match scope {
            "" => own.to_owned(),
            _ => format!("{scope}{separator}{own}"),
        };
        let own_id = if device.id.is_empty() { stated_topic } else { &device.id };
        let (id, source) = (within(":", own_id), device.source.unwrap_or(stated_topic.into()));
        let gateway = format!("\0{scope}");
        let links = Links {
            fields: shown_site.iter().map(|site| ("site".into(), site.value.to_string())).collect(),
            ..Links::default()
        };
        // Two prefixes may give one site, but only one is spelt so.
        let first_level = scope.split('/').next().unwrap_or_default();
        let is_shown =
            |levels: &&str| shown_site.is_some_and(|site| words::key(&site.value) == words::key(levels));
        let site_bytes = [scope, first_level].into_iter().find(is_shown).map_or(0, |levels| levels.len() + 1);
        let count = self.outline.len() - VALUES;
        let readings = (VALUES..).zip(points).take(count).map(|(node, point)| point.read(node, self.lexicon));
        let mut tags: Vec<_> = tag::given(&device.tags).map(String::from).collect();
        tiny_sort::stable::sort(&mut tags);
        let speaks_for = device.speaks_for.iter().map(|other| within(":", other)).collect();
        Draft {
            has_ignored: false,
            source: within("/", &source),
            with_ids: id.clone(),
            identity: Identity::relayed(
                &id,
                stable_hash(self.topic).wrapping_add(device.key),
                gateway.clone(),
                !prefix.is_empty(),
            ),
            sender: SenderFields {
                availability: self
                    .outline
                    .says_online()
                    .then(|| Availability::Fields(vec![(ONLINE, Spellings::All)])),
                is_relayed: true,
                ..SenderFields::default()
            },
            readings: readings.collect(),
            tags,
            clock: if device.listed { Clock::Sample(TIME) } else { Clock::Fields(vec![(TIME, true)]) },
            links,
            study: None,
            is_delivery: false,
            relay: Some(Relay {
                is_unreadable,
                topic: stated_topic.into(),
                source,
                is_only_topic: own_id == stated_topic,
                name: device.name,
                facts,
                site,
                supply: device.meters.map(|supply| supply.within(scope).into()),
                claim,
                site_bytes: if scope.is_empty() { 0 } else { site_bytes },
                gateway,
                has_prefix: !prefix.is_empty(),
                speaks_for: (!device.gateway).then_some(speaks_for),
                ids: exact_hash(id.bytes()),
            }),
        }
    }
}

/// The levels before the topic that the payload states, or all if it does not end so.
///
/// RabbitMQ turns each `.` of a topic into `/`. It would turn `*` into `+`, so a bridge sends `_` for that.
fn prefix_of<'a>(topic: &'a str, stated: &str) -> &'a str {
    let is_alike = |pair: (u8, u8)| pair.0 == pair.1 || [(b'/', b'.'), (b'_', b'*')].contains(&pair);
    match topic.len().checked_sub(stated.len()).and_then(|start| topic.split_at_checked(start)) {
        Some(("", own)) if own.bytes().zip(stated.bytes()).all(is_alike) => "",
        Some((above, own)) if own.bytes().zip(stated.bytes()).all(is_alike) => {
            above.strip_suffix('/').unwrap_or(topic)
        }
        _ => topic,
    }
}

/// A prefix up to the level that is the site's name. Several gateways of one site are below that.
fn root_of<'a>(prefix: &'a str, site: &str) -> &'a str {
    let (key, mut end) = (words::key(site), 0);
    for level in prefix.split('/') {
        end += level.len();
        if words::key(level) == key {
            return &prefix[..end];
        }
        end += 1;
    }
    prefix
}
