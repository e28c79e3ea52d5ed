//! The changes that are not written yet: the last one of each row.
//!
//! Every row but a spool's or a rollup's mirrors something in memory, so the limits on memory bound these too.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use bytes::Bytes;
use bytestring::ByteString;

/// In the order of writing: a row comes after those that it depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    Bridges,
    Sessions,
    /// The wills of connected clients, and those that wait for their delay.
    Wills,
    Subscriptions,
    Announcements,
    Retained,
    /// Messages that were acknowledged before the matching engine had read them.
    Inbox,
    Queue,
    Spool,
    /// The packet ids of QoS 2 publishes that are not released yet.
    Receipts,
    Situations,
    Rules,
    Outbox,
    /// Notifications that wait.
    Notices,
    Alarms,
    AlarmLog,
    /// The points that have been commanded, and what they are to get back.
    Commands,
    /// Devices' latest messages, and whether they are online.
    Devices,
    /// The state of subscribers' and bridges' reports and trends.
    Reports,
    /// Its rows are not in memory, and are read when they are needed.
    Rollups,
    Clock,
    /// Its rows are written by [`super::history`], and are never among [`Changes`].
    History,
}

impl Table {
    pub const ALL: [(Table, &str); 22] = [
        (Table::Bridges, "bridges"),
        (Table::Sessions, "sessions"),
        (Table::Wills, "wills"),
        (Table::Subscriptions, "subscriptions"),
        (Table::Announcements, "announcements"),
        (Table::Retained, "retained"),
        (Table::Inbox, "inbox"),
        (Table::Queue, "queue"),
        (Table::Spool, "spool"),
        (Table::Receipts, "receipts"),
        (Table::Situations, "situations"),
        (Table::Rules, "rules"),
        (Table::Outbox, "outbox"),
        (Table::Notices, "notices"),
        (Table::Alarms, "alarms"),
        (Table::AlarmLog, "alarm_log"),
        (Table::Commands, "commands"),
        (Table::Devices, "devices"),
        (Table::Reports, "reports"),
        (Table::Rollups, "rollups"),
        (Table::Clock, "clock"),
        (Table::History, "history"),
    ];

    pub fn name(self) -> &'static str {
        Table::ALL[self as usize].1
    }

    /// Whether an owner's rows are read in the order of their numbers, and so must be written in it.
    pub fn is_sequence(self) -> bool {
        matches!(self, Table::Inbox | Table::Queue | Table::Spool | Table::Outbox | Table::Notices)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub table: Table,
    /// A client id, a bridge's name or a topic.
    pub owner: ByteString,
    pub item: Item,
}

/// Tells one owner's rows apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    Number(i64),
    Text(ByteString),
}

impl Key {
    pub fn new(table: Table, owner: &ByteString, number: i64) -> Key {
        Key { table, owner: owner.clone(), item: Item::Number(number) }
    }

    /// The key of an owner's only row.
    pub fn only(table: Table, owner: &ByteString) -> Key {
        Key::new(table, owner, 0)
    }

    /// The bytes of its texts.
    pub(super) fn size(&self) -> usize {
        match &self.item {
            Item::Number(_) => self.owner.len(),
            Item::Text(text) => self.owner.len() + text.len(),
        }
    }

    pub fn number(&self) -> i64 {
        match self.item {
            Item::Number(number) => number,
            Item::Text(_) => 0,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// `None` deletes the row.
    pub data: Option<Bytes>,
    /// The database has no such row.
    pub is_new: bool,
    /// It was made in a [transaction](super::Store::transaction), or replaces a change that was.
    pub is_atomic: bool,
}

impl Change {
    pub fn size(&self) -> usize {
        self.data.as_ref().map_or(0, Bytes::len)
    }

    pub fn is_lone_deletion(&self) -> bool {
        self.data.is_none() && !self.is_atomic
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    /// First, since they make room.
    Deletions,
    /// Sessions, wills, subscriptions and bridges, and what is ahead of a transaction's row in its sequence.
    Prerequisites,
    Transactions,
    Rest,
}

#[derive(Default)]
pub struct Changes {
    rows: BTreeMap<Key, Change>,
    message_bytes: usize,
    scattered_atomic_rows: usize,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Change)> {
        self.rows.iter()
    }

    /// The transactions' rows outside sequences. Each may change a page of its own, all in one SQLite transaction.
    pub fn scattered_atomic_rows(&self) -> usize {
        self.scattered_atomic_rows
    }

    /// The approximate size of the rows of the inbox, queues and spools.
    pub fn message_bytes(&self) -> usize {
        self.message_bytes
    }

    pub fn put(&mut self, key: Key, data: Bytes, is_new: bool) {
        self.apply(key, Change { data: Some(data), is_new, is_atomic: false });
    }

    pub fn delete(&mut self, key: Key) {
        self.apply(key, Change { data: None, is_new: false, is_atomic: false });
    }

    /// Adds the changes that were made after these.
    pub fn extend(&mut self, later: Changes) {
        for (key, change) in later.rows {
            self.apply(key, change);
        }
    }

    /// Takes out the deletions that are in no transaction.
    pub fn take_lone_deletions(&mut self) -> Changes {
        let rows = self.rows.extract_if(.., |_, change| change.is_lone_deletion()).collect();
        Changes { rows, ..Changes::default() }
    }

    /// Marks them all as one transaction's.
    pub fn into_atomic(mut self) -> Changes {
        for change in self.rows.values_mut() {
            change.is_atomic = true;
        }
        self.scattered_atomic_rows = self.rows.keys().filter(|key| !key.table.is_sequence()).count();
        self
    }

    pub fn apply(&mut self, key: Key, mut change: Change) {
        if let Some(earlier) = self.remove(&key) {
            (change.is_new, change.is_atomic) = (earlier.is_new, change.is_atomic || earlier.is_atomic);
        }
        if change.data.is_some() || !change.is_new {
            self.message_bytes += message_weight(&key, &change);
            self.scattered_atomic_rows += usize::from(is_scattered_atomic(&key, &change));
            self.rows.insert(key, change);
        }
    }

    pub fn remove(&mut self, key: &Key) -> Option<Change> {
        let change = self.rows.remove(key)?;
        self.message_bytes -= message_weight(key, &change);
        self.scattered_atomic_rows -= usize::from(is_scattered_atomic(key, &change));
        Some(change)
    }

    /// The order of writing. The atomic rows are next to each other, and ahead of all that they do not depend on, so that
    /// no other row can keep a transaction from fitting.
    pub fn in_order(&self) -> Vec<(Key, Change)> {
        let mut spans = BTreeMap::new();
        for (key, change) in &self.rows {
            if change.is_atomic && change.data.is_some() && key.table.is_sequence() {
                spans.entry((key.table, &key.owner)).or_insert((key.number(), 0)).1 = key.number();
            }
        }
        let stage_of = |key: &Key, change: &Change| match spans.get(&(key.table, &key.owner)) {
            _ if change.is_atomic => Stage::Transactions,
            _ if change.data.is_none() => Stage::Deletions,
            _ if key.table <= Table::Subscriptions => Stage::Prerequisites,
            Some(&(first, _)) if key.number() < first => Stage::Prerequisites,
            Some(&(_, last)) if key.number() < last => Stage::Transactions,
            _ => Stage::Rest,
        };
        let mut rows: Vec<_> =
            self.rows.iter().map(|(key, change)| (stage_of(key, change), key, change)).collect();
        tiny_sort::stable::sort_by_key(&mut rows, |(stage, _, change)| (*stage, change.data.is_some()));
        let copy = |(stage, key, change): (Stage, &Key, &Change)| {
            (key.clone(), Change { is_atomic: stage == Stage::Transactions, ..change.clone() })
        };
        rows.into_iter().map(copy).collect()
    }

    pub fn get(&self, key: &Key) -> Option<&Change> {
        self.rows.get(key)
    }

    /// The changes to a bridge's spool that have these numbers. `None` is a deletion.
    pub fn of_spool(
        &self,
        bridge: &ByteString,
        numbers: RangeInclusive<i64>,
    ) -> impl Iterator<Item = (i64, Option<&Bytes>)> {
        self.of_owner(Table::Spool, bridge, numbers)
    }

    pub fn of_owner(
        &self,
        table: Table,
        owner: &ByteString,
        numbers: RangeInclusive<i64>,
    ) -> impl Iterator<Item = (i64, Option<&Bytes>)> + use<'_> {
        let key = |number: &i64| Key::new(table, owner, *number);
        let rows = self.rows.range(key(numbers.start())..=key(numbers.end()));
        rows.map(|(key, change)| (key.number(), change.data.as_ref()))
    }
}

fn is_scattered_atomic(key: &Key, change: &Change) -> bool {
    change.is_atomic && !key.table.is_sequence()
}

fn message_weight(key: &Key, change: &Change) -> usize {
    let data =
        change.data.as_ref().filter(|_| matches!(key.table, Table::Inbox | Table::Queue | Table::Spool));
    data.map_or(0, |data| data.len() + 2 * size_of::<(Key, Change)>())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every sequence of five steps on one row, where a write may also fail while the next step is made.
    #[test]
    fn the_database_ends_up_as_memory_is_and_nothing_is_kept_of_a_row_that_it_never_had() {
        let key = Key::only(Table::Spool, &"a".into());
        for sequence in 0..4u32.pow(5) {
            let (mut changes, mut failing) = (Changes::default(), None::<Changes>);
            let (mut memory, mut disk) = (None::<Bytes>, None);
            for (index, step) in (0..5).map(|digit| sequence / 4u32.pow(digit) % 4).chain([2, 2]).enumerate()
            {
                let failed = failing.take();
                match step {
                    0 => {
                        let data = Bytes::from(vec![index as u8]);
                        changes.put(key.clone(), data.clone(), memory.replace(data).is_none());
                    }
                    1 if memory.take().is_some() => changes.delete(key.clone()),
                    2 if failed.is_none() => disk = changes.remove(&key).map_or(disk, |change| change.data),
                    3 if failed.is_none() => failing = Some(std::mem::take(&mut changes)),
                    _ => {}
                }
                if let Some(earlier) = failed {
                    let later = std::mem::replace(&mut changes, earlier);
                    changes.extend(later);
                }
                let deletes = changes.get(&key).is_some_and(|change| change.data.is_none());
                assert!(disk.is_some() || !deletes, "{sequence}");
            }
            assert_eq!((disk, changes.message_bytes), (memory, 0), "{sequence}");
        }
    }
}
