//! Transactions, through a real data folder and through the splitting into chunks alone.

use std::collections::BTreeMap;

use futures_util::FutureExt;
use tempfile::TempDir;

use super::*;

pub fn key(table: Table, number: i64) -> Key {
    Key::new(table, &"a".into(), number)
}

pub fn filler(size: usize) -> Bytes {
    vec![b'a'; size].into()
}

/// A store with the smallest quota.
fn open() -> (Store, TempDir) {
    let (folder, quota_bytes) = (tempfile::tempdir().unwrap(), 2_000_000.try_into().unwrap());
    let settings = Settings { quota_bytes, ..Settings::default() };
    (Store::open(Some(folder.path()), &settings).unwrap().0, folder)
}

/// A copy of the files, as a crash would leave them.
pub fn snapshot(folder: &TempDir) -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    for name in [database::FILE_NAME, "tildemq.db-wal", journal::FILE_NAME] {
        if folder.path().join(name).exists() {
            std::fs::copy(folder.path().join(name), copy.path().join(name)).unwrap();
        }
    }
    copy
}

/// The numbers of the rows that a crash would leave.
fn on_disk(folder: &TempDir, table: Table) -> Vec<i64> {
    let (_, contents) = Backend::open(snapshot(folder).path(), 2_000_000, false).ok().unwrap();
    contents.rows[&table].iter().map(|(key, _)| key.number()).collect()
}

#[tokio::test]
async fn nothing_is_written_or_confirmed_until_the_last_open_transaction_ends() {
    let (store, folder) = open();
    let (first, second) = (store.transaction(), store.transaction());
    store.insert(key(Table::Rules, 0), &"fired");
    drop(first);
    let mut committed = Box::pin(store.commit());
    store.insert(key(Table::Outbox, 1), &"call");
    assert!(store.0.state.lock().changes.is_empty());
    assert_eq!((&mut committed).now_or_never(), None);
    drop(second);
    assert!(committed.await);
    assert_eq!((on_disk(&folder, Table::Rules), on_disk(&folder, Table::Outbox)), (vec![0], vec![1]));
}

fn on_another_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join().unwrap())
}

#[tokio::test]
async fn another_threads_transaction_holds_up_only_a_thread_that_changes_its_rows() {
    let (store, folder) = open();
    let theirs = on_another_thread(|| {
        let transaction = store.transaction();
        store.insert(key(Table::Rules, 0), &"fired");
        store.insert(key(Table::Queue, 1), &"alarm");
        transaction
    });
    let ours = store.atomic();
    store.insert(key(Table::Inbox, 2), &"message");
    drop(ours);
    store.delete(key(Table::Queue, 1));
    assert!(store.commit().await);
    assert_eq!([Table::Inbox, Table::Rules].map(|table| on_disk(&folder, table).len()), [1, 0]);

    store.update(key(Table::Rules, 0), &"cleared");
    let mut committed = Box::pin(store.commit());
    assert!(store.0.state.lock().changes.is_empty() && (&mut committed).now_or_never().is_none());
    drop(theirs);
    assert!(committed.await);
    assert_eq!([Table::Queue, Table::Rules].map(|table| on_disk(&folder, table).len()), [0, 1]);
}

#[tokio::test]
async fn two_transactions_that_change_one_row_are_written_as_one() {
    for ends_first in 0..2 {
        let (store, folder) = open();
        let begin = |number| {
            let transaction = store.atomic();
            store.insert(key(Table::Queue, number), &"own");
            store.update(key(Table::Retained, 0), &number);
            transaction
        };
        let mut open = vec![on_another_thread(|| begin(1)), begin(2)];
        drop(open.remove(ends_first));
        let committed = store.commit();
        assert!(store.0.state.lock().changes.is_empty());
        drop(open);
        assert!(committed.await);
        assert_eq!(on_disk(&folder, Table::Queue), [1, 2]);
    }
}

#[tokio::test]
async fn only_a_transaction_of_this_thread_may_use_the_reserve() {
    let (store, _folder) = open();
    let size = store.0.state.lock().usage.room() as usize + 1;
    let has_room = || store.has_room(Table::Inbox, 0, size);
    let (_theirs, _atomic) = (on_another_thread(|| store.transaction()), store.atomic());
    assert!(!has_room());
    let nested = store.transaction();
    assert!(has_room());
    drop(nested);
    assert!(!has_room());
}

#[tokio::test]
async fn batches_and_spooled_messages_beyond_the_memory_limits_are_dropped() {
    let (store, _folder) = open();
    // Once the writer has stopped, nothing leaves memory and writes count as failing.
    store.close().await;
    store.set_memory_limits(MemoryLimits { history_bytes: 3_000, spool_bytes: 3_000 });
    for number in 1..=5 {
        store.append_history(number, filler(1_000));
        assert_eq!(store.has_room(Table::Spool, 0, 1_000), number <= 3);
        store.spool(&"a".into(), filler(1_000));
    }
    assert_eq!(store.history_metrics(), (0, 2));
}

#[tokio::test]
async fn a_spool_is_read_in_order_although_a_later_row_was_written_first() {
    let ((store, _folder), bridge) = (open(), "a".into());
    let theirs = on_another_thread(|| {
        let transaction = store.transaction();
        store.spool(&bridge, "first".into());
        transaction
    });
    store.spool(&bridge, "second".into());
    assert!(store.commit().await);
    let mut read = Box::pin(store.read_spool(&bridge, 0));
    assert_eq!((&mut read).now_or_never(), None);
    // Reads are answered in turn, so the writer has seen the first by now.
    store.read_batch(0).await;
    drop(theirs);
    assert_eq!(read.await, [(1, "first".into()), (2, "second".into())]);
}

#[tokio::test]
async fn a_transaction_that_does_not_fit_leaves_no_trace_and_is_written_whole_once_it_does() {
    let (store, folder) = open();
    store.insert(key(Table::Outbox, 1), &"answered");
    store.insert(key(Table::Retained, 0), &filler(900_000));
    assert!(store.commit().await);

    let transaction = store.transaction();
    store.delete(key(Table::Outbox, 1));
    (2..602).for_each(|number| store.insert(key(Table::Outbox, number), &filler(1_200)));
    let committed = store.commit();
    drop(transaction);
    assert!(!committed.await);
    assert_eq!(on_disk(&folder, Table::Outbox), [1]);

    store.delete(key(Table::Retained, 0));
    store.close().await;
    assert_eq!(on_disk(&folder, Table::Outbox), Vec::from_iter(2..602));
}

#[tokio::test]
async fn a_row_that_does_not_fit_holds_up_no_transaction() {
    let (store, folder) = open();
    store.insert(key(Table::Retained, 0), &filler(1_900_000));
    let transaction = store.transaction();
    store.insert(key(Table::Queue, 1), &"alarm");
    store.insert(key(Table::Rules, 0), &"fired");
    drop(transaction);
    store.close().await;
    let rows = [Table::Retained, Table::Queue, Table::Rules].map(|table| on_disk(&folder, table).len());
    assert_eq!(rows, [0, 1, 1]);
}

/// Each transaction raises a rule's count and replaces its one call. Writes fail at random, and other rows come between.
#[test]
fn no_split_or_failure_divides_a_transaction_or_leaves_a_hole_in_a_spool() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut changes, mut disk) = (Changes::default(), BTreeMap::new());
        let (mut firings, mut spooled) = (0, 0);
        for step in 0..=60 {
            let is_last = step == 60;
            let mut staged = Changes::default();
            if random.bool() {
                spooled += 1;
                staged.put(key(Table::Spool, spooled), filler(random.usize(..40_000)), true);
            }
            staged.put(key(Table::Retained, random.i64(0..4)), filler(random.usize(..40_000)), false);
            if random.bool() {
                firings += 1;
                staged.put(key(Table::Rules, 0), filler(firings), false);
                staged.put(key(Table::Outbox, firings as i64), filler(random.usize(..40_000)), true);
                if firings > 1 {
                    staged.delete(key(Table::Outbox, firings as i64 - 1));
                }
                staged = staged.into_atomic();
            }
            changes.extend(staged);
            if !is_last && random.u8(..4) > 0 {
                continue;
            }
            let _ = chunks::write_all(&mut changes, |rows| {
                if !is_last && random.bool() {
                    return Err("full".into());
                }
                for (key, change) in rows {
                    match &change.data {
                        Some(data) => disk.insert(key.clone(), data.len() as i64),
                        None => disk.remove(key),
                    };
                }
                let numbers =
                    |table| Vec::from_iter(disk.keys().filter(|key| key.table == table).map(Key::number));
                let (count, spool) = (disk.get(&key(Table::Rules, 0)).copied(), numbers(Table::Spool));
                assert_eq!(numbers(Table::Outbox), Vec::from_iter(count), "seed {seed}");
                assert_eq!(spool, Vec::from_iter(1..=spool.len() as i64), "seed {seed}");
                Ok(())
            });
        }
        assert!(changes.is_empty() && disk[&key(Table::Rules, 0)] == firings as i64, "seed {seed}");
    }
}
