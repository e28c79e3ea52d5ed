//! Writes the registry to the store: a new device within a minute, later messages once an hour, and all at a stop.
//! While a rule restores, a message that changes a settable point is written within a second.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use bytestring::ByteString;
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use tildemq_plugin::Engine;

use super::{LastMessage, Presence, Registry};
use crate::history::Entry;
use crate::report::Report;
use crate::store::{Contents, Item, Key, Reader, Store, Table, records};

/// That of the rows, each of which is CBOR.
const VERSION: u32 = 1;
const LOOK_INTERVAL: Duration = Duration::from_secs(60);
const UPDATE_INTERVAL: Duration = Duration::from_secs(3600);
/// What may be written at once, and on average in a second, so that no traffic can wear the disk through this.
const BURST_BYTES: usize = 2 << 20;
const BYTES_A_SECOND: usize = 256;
/// The rows may take this part of the data folder's quota.
const QUOTA_PARTS: u64 = 16;
const ROW_BYTES: usize = 64;

/// A field may be added, with a default, and no more.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Row {
    version: u32,
    /// A message as the history has it.
    #[serde(skip_serializing_if = "Bytes::is_empty")]
    entry: Bytes,
    /// When the last message of its kind came, so that the history's copy of a backlog does not take its place.
    heard: i64,
    /// The kinds of its parts, where it has several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    parts: Vec<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fault: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    presence: Option<Presence>,
}

pub struct Saver {
    store: Store,
    /// By kind, the arrival and the size of each message that has a row.
    messages: HashMap<u64, (i64, usize)>,
    presences: HashSet<Arc<str>>,
    bytes: usize,
    most_bytes: usize,
    allowance: usize,
    looked: Duration,
    updated: Duration,
}

/// The entries of the last messages that could be decoded, as far as a gateway has stored them.
pub fn stored_messages(reader: &Reader) -> anyhow::Result<Vec<Bytes>> {
    let rows = reader.table(Table::Devices)?.into_iter().filter_map(|row| records::decode::<Row>(&row));
    Ok(rows
        .filter(|row| row.version <= VERSION && row.fault.is_none() && !row.entry.is_empty())
        .map(|row| row.entry)
        .collect())
}

fn message_key(kind: u64) -> Key {
    Key::new(Table::Devices, &ByteString::new(), kind as i64)
}

fn presence_key(device: &str) -> Key {
    Key { table: Table::Devices, owner: device.into(), item: Item::Text("presence".into()) }
}

impl Saver {
    pub fn new(store: Store) -> Saver {
        let (messages, presences, looked, updated) = Default::default();
        Saver { store, messages, presences, bytes: 0, most_bytes: 0, allowance: BURST_BYTES, looked, updated }
    }

    pub fn set_quota(&mut self, quota: Option<u64>) {
        self.most_bytes = quota.map_or(0, |quota| usize::try_from(quota / QUOTA_PARTS).unwrap_or(usize::MAX));
    }

    /// Takes a row's bytes from what is allowed, if they fit.
    fn admit(&mut self, bytes: usize, replaced: usize) -> bool {
        let fits = bytes <= self.allowance && self.bytes + bytes - replaced <= self.most_bytes;
        if fits {
            (self.allowance, self.bytes) = (self.allowance - bytes, self.bytes + bytes - replaced);
        }
        fits
    }

    /// Returns whether there was room.
    fn save_message(&mut self, kind: u64, last: &LastMessage) -> bool {
        let bytes = ROW_BYTES + last.bytes.len();
        let fits = self.admit(bytes, self.messages.get(&kind).map_or(0, |(_, bytes)| *bytes));
        if fits {
            let (entry, fault) =
                (Bytes::copy_from_slice(&last.bytes), last.fault.as_deref().map(String::from));
            let row = Row {
                version: VERSION,
                entry,
                heard: last.heard,
                parts: last.parts.to_vec(),
                fault,
                presence: None,
            };
            self.store.update(message_key(kind), &row);
            self.messages.insert(kind, (last.heard, bytes));
        }
        fits
    }
}

impl Registry {
    /// Call it after [`Self::configure`].
    pub fn restore(&mut self, contents: &mut Contents, report: &Report) {
        let rows = report.take_records::<Row>(&self.saver.store, contents, Table::Devices);
        let mut rows: Vec<_> = rows.into_iter().filter(|(_, row)| row.version <= VERSION).collect();
        tiny_sort::stable::sort_by_key(&mut rows, |(_, row)| {
            Entry::read(&row.entry).map(|entry| entry.arrival)
        });
        for (key, Row { entry, heard, parts, fault, presence, .. }) in rows {
            if let Some(presence) = presence {
                self.saver.bytes += ROW_BYTES + key.owner.len();
                self.saver.presences.insert((*key.owner).into());
                self.presences.set((*key.owner).into(), presence);
                self.presences.changed.remove(&*key.owner);
            } else if let Some(read) = Entry::read(&entry) {
                self.saver.bytes += ROW_BYTES + entry.len();
                self.saver.messages.insert(read.kind, (heard, ROW_BYTES + entry.len()));
                self.messages.restore(&read, &parts, fault.as_deref(), heard);
            }
        }
    }

    /// Shows an engine the messages of topics with several kinds, from which it learns which topics are shared.
    pub fn introduce(&self, engine: &mut Engine) {
        const INTRODUCED: usize = 2000;
        // A replay needs a query.
        let Ok(query) = engine.subscribe("*") else { return };
        for entry in self.messages.of_mixed_topics().take(INTRODUCED) {
            engine.replay(query, &entry.input(&entry.tags()).message());
        }
        engine.unsubscribe(query);
    }

    pub fn save_if_due(&mut self, now: Duration) {
        for kind in std::mem::take(&mut self.settable.changed) {
            if self.messages.of_kind(kind).is_some_and(|last| self.saver.save_message(kind, last)) {
                self.saver.store.hurry();
            }
        }
        // A will is sent once, so it does not wait while there is allowance to spare.
        if self.saver.allowance > BURST_BYTES / 2 {
            self.save_presences();
        }
        let Some(elapsed) = now.checked_sub(self.saver.looked).filter(|elapsed| *elapsed >= LOOK_INTERVAL)
        else {
            return;
        };
        self.saver.looked = now;
        self.saver.allowance =
            BURST_BYTES.min(self.saver.allowance + elapsed.as_secs() as usize * BYTES_A_SECOND);
        let is_update = now >= self.saver.updated + UPDATE_INTERVAL;
        if is_update {
            self.saver.updated = now;
        }
        self.save(is_update);
    }

    pub fn save_all(&mut self) {
        self.saver.allowance = usize::MAX / 2;
        self.save(true);
    }

    fn save(&mut self, is_update: bool) {
        self.save_presences();
        let Registry { messages, saver, .. } = self;
        let gone = saver.messages.extract_if(|kind, _| !messages.is_current(*kind));
        for (kind, (_, bytes)) in gone {
            saver.bytes -= bytes;
            saver.store.delete(message_key(kind));
        }
        let with_saved =
            messages.current_by_kind().map(|(kind, last)| (saver.messages.get(&kind).copied(), kind, last));
        let is_due =
            |saved: Option<(i64, usize)>, arrival| saved.is_none_or(|(own, _)| is_update && own != arrival);
        let mut due: Vec<_> = with_saved.filter(|(saved, _, last)| is_due(*saved, last.heard)).collect();
        // New ones come first, and then those whose rows are oldest.
        tiny_sort::stable::sort_by_key(&mut due, |(saved, kind, last)| (*saved, !last.has_repeated, *kind));
        due.into_iter().for_each(|(_, kind, last)| _ = saver.save_message(kind, last));
    }

    fn save_presences(&mut self) {
        let Registry { presences, saver, .. } = self;
        for device in std::mem::take(&mut presences.changed) {
            let (bytes, is_saved) = (ROW_BYTES + device.len(), saver.presences.contains(&device));
            match presences.get(&device).cloned() {
                Some(presence) if saver.admit(bytes, if is_saved { bytes } else { 0 }) => {
                    let row = Row { version: VERSION, presence: Some(presence), ..Row::default() };
                    saver.store.update(presence_key(&device), &row);
                    saver.presences.insert(device);
                }
                // No row is better than a wrong one.
                _ if is_saved => {
                    saver.bytes -= bytes;
                    saver.store.delete(presence_key(&device));
                    saver.presences.remove(&device);
                }
                _ => {}
            }
        }
    }
}
