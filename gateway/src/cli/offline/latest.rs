//! Each device's last messages, for a command.

use std::convert::Infallible;

use foldhash::HashMap;

use crate::devices;
use crate::history::{Archive, Entry};
use crate::input::OWN_CLIENT;
use crate::store::Reader;

/// A gateway stores its registry about once an hour. The history has what came since.
const UNSTORED_MICROS: i64 = 3 * 3600 * 1_000_000;

/// The last message of each kind, as the history has it, and when each topic's retained message was last cleared.
#[derive(Default)]
pub struct Latest {
    by_kind: HashMap<u64, (i64, Vec<u8>)>,
    cleared: HashMap<String, i64>,
}

impl Latest {
    pub fn add(&mut self, entry: &Entry<'_>) {
        if entry.retain && entry.payload.is_empty() {
            self.cleared.insert(entry.topic.into(), entry.arrival);
        } else if entry.client != OWN_CLIENT && entry.original_topic.is_none() {
            let (arrival, bytes) = self.by_kind.entry(entry.kind).or_default();
            if entry.arrival >= *arrival {
                *arrival = entry.arrival;
                bytes.clear();
                entry.append_to(bytes);
            }
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let all = self.by_kind.values().filter_map(|(_, bytes)| Entry::read(bytes));
        all.filter(|entry| self.cleared.get(entry.topic).is_none_or(|cleared| *cleared < entry.arrival))
    }

    pub fn of_folder(reader: &Reader) -> anyhow::Result<Latest> {
        let (mut latest, mut archive) = (Latest::default(), Archive::of_folder(reader)?);
        devices::stored_messages(reader)?
            .iter()
            .filter_map(|bytes| Entry::read(bytes))
            .for_each(|entry| latest.add(&entry));
        let newest = latest.by_kind.values().map(|(arrival, _)| *arrival).max();
        let from = newest.map_or(0, |newest| newest.min(archive.last) - UNSTORED_MICROS);
        let Ok(()) = archive.each_entry(from..=i64::MAX, 0, |entry| {
            latest.add(entry);
            Ok::<_, Infallible>(())
        });
        archive.check().map(|()| latest)
    }
}
