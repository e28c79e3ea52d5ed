//! The latest things that have happened to alarms, mirrored in the store.

use std::collections::VecDeque;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::alarm::{Alarm, Signature, Subject};
use crate::store::{Contents, Key, Store, Table, records};

const OVERHEAD_BYTES: usize = 96;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Fired,
    Acknowledged,
    Shelved,
    Unshelved,
    Cleared,
}

/// A stored format: a field may be added, with a default, and no more.
#[derive(Deserialize, Serialize)]
pub struct Entry {
    pub alarm: i64,
    pub event: Event,
    pub by: Signature,
    /// Of a shelving.
    pub until: Option<i64>,
    /// With the clearing's summary, for a clearing.
    pub subject: Subject,
}

pub struct Log {
    store: Store,
    /// Encoded, by their numbers.
    entries: VecDeque<(i64, Bytes)>,
    bytes: usize,
    pub most_bytes: usize,
}

impl Log {
    pub fn new(store: Store) -> Log {
        Log { store, entries: VecDeque::new(), bytes: 0, most_bytes: 0 }
    }

    pub fn restore(&mut self, contents: &mut Contents) {
        let mut rows = contents.rows.remove(&Table::AlarmLog).unwrap_or_default();
        tiny_sort::stable::sort_by_key(&mut rows, |(key, _)| key.number());
        self.entries = rows.into_iter().map(|(key, row)| (key.number(), row)).collect();
        self.bytes = self.entries.iter().map(|(_, row)| OVERHEAD_BYTES + row.len()).sum();
    }

    pub fn next_number(&self) -> i64 {
        self.entries.back().map_or(1, |(number, _)| number + 1)
    }

    pub fn add(&mut self, event: Event, alarm: &Alarm, by: Signature) {
        let mut subject = alarm.subject.clone();
        if let (Event::Cleared, Some(clearing)) = (event, &alarm.cleared) {
            subject.summary = clearing.clone();
        }
        let until = alarm.shelved.as_ref().filter(|_| event == Event::Shelved).map(|(until, _)| *until);
        let (number, row) =
            (self.next_number(), records::encode(&Entry { alarm: alarm.id, event, by, until, subject }));
        // The newest always stays, since the next number follows it.
        while let Some((number, row)) = self.entries.pop_front_if(|_| self.bytes > self.most_bytes) {
            self.bytes -= OVERHEAD_BYTES + row.len();
            self.store.delete(key(number));
        }
        self.store.update_bytes(key(number), row.clone());
        self.bytes += OVERHEAD_BYTES + row.len();
        self.entries.push_back((number, row));
    }

    /// The newest first. They are decoded as they are asked for, which needs no lock.
    pub fn entries(&self) -> impl Iterator<Item = (i64, Entry)> + use<> {
        self.entries
            .clone()
            .into_iter()
            .rev()
            .filter_map(|(number, row)| Some((number, records::decode(&row)?)))
    }
}

fn key(number: i64) -> Key {
    Key::new(Table::AlarmLog, &"".into(), number)
}
