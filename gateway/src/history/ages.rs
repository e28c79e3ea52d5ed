//! The age of the batches. Their numbers follow the wall clock, which may have been wrong, so the newest batch is
//! regularly marked with the storage clock's time.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::store::{Contents, Key, StorageTime, Store, Table, records};

const MARKS: &str = "history";

/// When a batch and all earlier ones had been sealed. A stored format: fields may only be added, with a default.
#[derive(Serialize, Deserialize)]
struct Mark {
    sealed_by: StorageTime,
    /// Set for the batches of the first release, which made no marks. Their ages are derived from their numbers.
    is_dated: bool,
}

pub struct Ages {
    store: Store,
    /// By the batch's number, in order.
    marks: VecDeque<(i64, Mark)>,
}

impl Ages {
    pub fn new(store: Store) -> Ages {
        Ages { store, marks: VecDeque::new() }
    }

    pub fn restore(&mut self, contents: &Contents, now: StorageTime) {
        let rows = contents.rows.get(&Table::Clock).into_iter().flatten();
        for (key, row) in rows.filter(|(key, _)| key.owner == MARKS) {
            match records::decode(row) {
                // A mark beyond the last batch is stale, since a new batch may get that number.
                Some(mark) if key.number() <= contents.last_batch => {
                    self.marks.push_back((key.number(), mark))
                }
                _ => self.store.delete(key.clone()),
            }
        }
        self.add(contents.last_batch, Mark { sealed_by: now, is_dated: !contents.has_clock });
    }

    pub fn mark(&mut self, last_batch: i64, now: StorageTime) {
        self.add(last_batch, Mark { sealed_by: now, is_dated: false });
    }

    fn add(&mut self, number: i64, mark: Mark) {
        if number > self.marks.back().map_or(0, |(last, _)| *last) {
            self.store.update(key(number), &mark);
            self.marks.push_back((number, mark));
        }
    }

    /// The batches before this number are older than `keep`.
    pub fn oldest_kept(&mut self, keep: Duration, now: StorageTime) -> i64 {
        let life_left = |mark: &Mark| keep.saturating_sub(now.since(mark.sealed_by));
        while self.marks.get(1).is_some_and(|(_, next)| life_left(next).is_zero())
            && let Some((number, _)) = self.marks.pop_front()
        {
            self.store.delete(key(number));
        }
        match self.marks.front() {
            Some((number, mark)) if mark.is_dated || life_left(mark).is_zero() => {
                number + 1 - life_left(mark).as_micros() as i64
            }
            _ => 0,
        }
    }
}

fn key(number: i64) -> Key {
    Key::new(Table::Clock, &MARKS.into(), number)
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::store::Settings;

    const DAY: Duration = Duration::from_secs(86_400);
    const DAY_MICROS: i64 = DAY.as_micros() as i64;

    fn day(count: u32) -> StorageTime {
        StorageTime::of_wall(SystemTime::UNIX_EPOCH + DAY * count)
    }

    fn restored(last_batch: i64, has_clock: bool) -> Ages {
        let (store, mut contents) = Store::open(None, &Settings::default()).unwrap();
        (contents.last_batch, contents.has_clock) = (last_batch, has_clock);
        let mut ages = Ages::new(store);
        ages.restore(&contents, day(0));
        ages
    }

    #[test]
    fn a_batch_is_kept_for_its_days_whatever_its_number() {
        let (mut ages, ahead) = (restored(5, true), 400 * DAY_MICROS);
        ages.mark(ahead, day(1));
        ages.mark(ahead + 1, day(2));
        let oldest = [6, 7, 8, 9, 99].map(|now| ages.oldest_kept(7 * DAY, day(now)));
        assert_eq!(oldest, [0, 6, ahead + 1, ahead + 2, ahead + 2]);
        assert_eq!(ages.marks.len(), 1);
    }

    #[test]
    fn the_first_releases_batches_go_one_by_one() {
        let mut ages = restored(100 * DAY_MICROS, false);
        ages.mark(500 * DAY_MICROS, day(1));
        let oldest = [0, 3, 7, 8].map(|now| ages.oldest_kept(7 * DAY, day(now)) / DAY_MICROS);
        assert_eq!(oldest, [93, 96, 100, 500]);
    }
}
