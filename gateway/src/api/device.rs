//! One device of the view: its names, its place, and which of its readings are current.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::HashSet;
use serde::Serialize;
use serde_json::{Value, json};
use tildemq_plugin::introspection::{Part, Recency, natural_order};

use super::call;
use super::device_view::{EngineSnapshot, KindSummary};
use crate::devices::{LastMessage, Presence};
use crate::history::time_at;

#[derive(Clone, Copy)]
pub struct Timing {
    /// By the steady clock and by the wall clock.
    pub now: (Duration, SystemTime),
    /// The least and the most time for which a message counts.
    pub stale: [Duration; 2],
}

/// A device's messages, newest first. Each has a field that no later message on its topic has.
pub struct Device {
    pub messages: Vec<(LastMessage, Arc<KindSummary>)>,
    pub presence: Option<Presence>,
    /// The kinds of the messages that have no other device's parts.
    pub own_kinds: Vec<u64>,
    pub timing: Timing,
}

impl Device {
    pub fn summaries(&self) -> impl Iterator<Item = &KindSummary> {
        self.messages.iter().map(|(_, summary)| &**summary)
    }

    pub fn id(&self) -> &str {
        &self.messages[0].1.device
    }

    pub fn name(&self) -> Option<&str> {
        self.summaries().find_map(|summary| summary.name.as_deref())
    }

    /// The one that has the most measurements.
    pub fn source(&self) -> &str {
        let measured =
            |summary: &KindSummary| summary.fields.iter().filter(|field| field.quantity.is_some()).count();
        let main = self.summaries().max_by_key(|summary| (measured(summary), Reverse(&summary.source)));
        main.map_or("", |summary| &summary.source)
    }

    pub fn sources(&self) -> Vec<&str> {
        BTreeSet::from_iter(self.summaries().map(|summary| summary.source.as_str())).into_iter().collect()
    }

    pub fn topics(&self) -> Vec<&str> {
        BTreeSet::from_iter(self.summaries().map(|summary| summary.topic.as_str())).into_iter().collect()
    }

    pub fn floor(&self) -> Option<&str> {
        self.summaries().find_map(|summary| summary.floor.as_deref())
    }

    pub fn room(&self) -> Option<&str> {
        self.summaries().find_map(|summary| summary.room.as_deref())
    }

    /// `None` for a device that has no will and no availability topic.
    pub fn is_online(&self) -> Option<bool> {
        self.presence.as_ref().map(|presence| presence.offline.is_none())
    }

    /// Whether it should have been heard again by now. One that sends only states has the longest time for that.
    pub fn is_silent(&self) -> bool {
        let Timing { now, stale: stale @ [_, longest] } = self.timing;
        let age = self.messages[0].0.age(now);
        let regular = self.messages.iter().filter(|(last, summary)| {
            last.age(now) <= age + longest && summary.fields.iter().any(|field| field.is_regular)
        });
        age > regular.map(|(last, _)| last.lifetime(stale)).min().unwrap_or(longest)
    }

    /// Whether nothing is known of it now.
    pub fn is_absent(&self) -> bool {
        self.is_online() == Some(false) || self.is_silent()
    }

    /// Whether a message's measurements are too old to be the present ones.
    pub fn is_overdue(&self, last: &LastMessage, part: Part<'_>) -> bool {
        last.age(self.timing.now) > last.lifetime(self.timing.stale) || part.is_backdated()
    }

    /// Reads its messages, the newest first, each with what still counts of it. An absent device is read as it was
    /// when it was last heard.
    pub fn read(
        &self,
        snapshot: &mut EngineSnapshot,
        mut look: impl FnMut(Part<'_>, &KindSummary, &Recency),
    ) {
        let (mut recency, mut topics, is_absent) = (Recency::default(), HashSet::default(), self.is_absent());
        for (position, (last, summary)) in (1..).zip(&self.messages) {
            recency.is_followed = !topics.insert((&summary.topic, &summary.source));
            snapshot.read_part(last, summary, |part| {
                recency.is_overdue = !is_absent && self.is_overdue(last, part);
                look(part, summary, &recency);
                if position < self.messages.len() {
                    recency.pass(part);
                }
            });
        }
    }

    pub fn place(&self) -> [Option<&str>; 2] {
        [self.floor(), self.room()]
    }

    /// By floor, room and name, with what is not known last.
    pub fn order(&self) -> impl Ord + use<> {
        [self.floor(), self.room(), self.name().or(Some(self.id()))].map(missing_last)
    }

    /// Who and where it is, and whether it is heard.
    pub fn label(&self) -> Value {
        let heard = self.messages[0].0.entry().map(|entry| call::time(time_at(entry.arrival)));
        json!({
            "device": self.id(), "name": self.name(), "floor": self.floor(), "room": self.room(),
            "heard": heard, "online": self.is_online(), "silent": self.is_silent(),
        })
    }
}

/// Some devices, of which only the first are listed.
#[derive(Default, Serialize)]
pub struct Listing<const MOST: usize> {
    count: usize,
    devices: Vec<Value>,
}

impl<const MOST: usize> Listing<MOST> {
    pub fn add(&mut self, entry: impl FnOnce() -> Value) {
        self.count += 1;
        self.devices.extend((self.count <= MOST).then(entry));
    }
}

/// Equal for `Meeting_Room` and `meeting room`.
pub fn place_key(name: &str) -> String {
    name.to_lowercase().replace('_', " ")
}

/// Whether a place is the one that is wanted, if any is. An empty name asks for no place.
pub fn is_in(wanted: &Option<String>, own: Option<&str>) -> bool {
    wanted.as_ref().is_none_or(|wanted| place_key(wanted) == place_key(own.unwrap_or_default()))
}

pub fn missing_last(text: Option<&str>) -> (bool, (i64, String)) {
    (text.is_none(), natural_order(&place_key(text.unwrap_or_default())))
}
