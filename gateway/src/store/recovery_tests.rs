//! The journal with the database: what a crash leaves at each step, and what readers see.

use std::collections::BTreeMap;
use std::fs;

use tempfile::TempDir;

use super::tests::{filler, key, snapshot};
use super::*;

const QUOTA: u64 = 2_000_000;

fn open(folder: &TempDir) -> (Backend, Contents) {
    Backend::open(folder.path(), QUOTA, false).ok().unwrap()
}

fn put(backend: &mut Backend, key: Key, data: Bytes) -> Result<(), String> {
    let mut changes = Changes::default();
    changes.put(key, data, false);
    backend.write(&mut changes)
}

fn rows(contents: Contents) -> BTreeMap<Key, Bytes> {
    contents.rows.into_values().flatten().filter(|(key, _)| key.table != Table::Clock).collect()
}

fn count_in_database(folder: &TempDir, table: Table) -> i64 {
    let connection = rusqlite::Connection::open(folder.path().join(database::FILE_NAME)).unwrap();
    connection.query_row(&format!("SELECT count(*) FROM {}", table.name()), [], |row| row.get(0)).unwrap()
}

/// It does not compress.
fn batch(previous: i64, size: usize) -> Bytes {
    let (mut bytes, mut payload) = (Vec::new(), vec![0; size]);
    fastrand::Rng::with_seed(1).fill(&mut payload);
    batch::begin(&mut bytes, previous);
    let frame = batch::Frame { kind: 1, arrival: previous, flags: 0, texts: [b""; 3], payload: &payload };
    frame.append_to(&mut bytes);
    bytes.into()
}

/// Writes of all sizes, flushes, flushes that are cut short and restarts, at random.
#[test]
fn a_crash_after_any_step_leaves_exactly_what_was_written() {
    for seed in 0..4 {
        let (mut random, mut folder) = (fastrand::Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let (mut backend, mut expected, mut batches) = (open(&folder).0, BTreeMap::new(), 0);
        for step in 0..80 {
            let size = if random.u8(..8) == 0 { 40_000 } else { 2_000 };
            match random.u8(..10) {
                0 => backend.flush().unwrap(),
                1 => {
                    let rows = backend.unflushed.in_order();
                    let some = &rows[..random.usize(..=rows.len())];
                    backend.database.write(some).unwrap();
                    folder = snapshot(&folder);
                    backend = open(&folder).0;
                }
                2 | 3 => {
                    backend.write_history(vec![(batches + 1, batch(batches, size))], false);
                    batches += 1;
                }
                _ => {
                    let mut changes = Changes::default();
                    for _ in 0..3 {
                        let key = key(Table::Queue, random.i64(..).rem_euclid(8));
                        if random.bool() {
                            let data = filler(random.usize(..size));
                            let is_new = expected.insert(key.clone(), data.clone()).is_none();
                            changes.put(key, data, is_new);
                        } else if expected.remove(&key).is_some() {
                            changes.delete(key);
                        }
                    }
                    let mut changes = if random.bool() { changes.into_atomic() } else { changes };
                    backend.write(&mut changes).unwrap();
                }
            }
            let copy = snapshot(&folder);
            let summaries = Reader::open(copy.path()).unwrap().history_summaries(batches - 1).unwrap();
            let (_, contents) = open(&copy);
            assert_eq!((contents.last_batch, summaries.len() as i64), (batches, batches.min(1)));
            assert!(rows(contents) == expected, "seed {seed}, step {step}");
        }
        backend.close();
        assert!(!folder.path().join(journal::FILE_NAME).exists());
        let counts = [Table::Queue, Table::History].map(|table| count_in_database(&folder, table));
        assert_eq!(counts, [expected.len() as i64, 2 * batches]);
    }
}

#[test]
fn a_journal_that_was_flushed_undoes_no_later_write() {
    let folder = tempfile::tempdir().unwrap();
    let (mut backend, key) = (open(&folder).0, key(Table::Retained, 0));
    put(&mut backend, key.clone(), "old".into()).unwrap();
    assert_eq!(count_in_database(&folder, Table::Retained), 0);
    put(&mut backend, key.clone(), filler(100_000)).unwrap();
    assert!(fs::metadata(folder.path().join(journal::FILE_NAME)).unwrap().len() > 0);
    assert_eq!(rows(open(&snapshot(&folder)).1)[&key].len(), 100_000);
}

#[test]
fn a_journal_that_does_not_fit_in_the_database_is_kept_until_a_deletion_makes_room() {
    let folder = tempfile::tempdir().unwrap();
    let (mut backend, _) = Backend::open(folder.path(), 100 * QUOTA, false).ok().unwrap();
    put(&mut backend, key(Table::Retained, 0), filler(1_500_000)).unwrap();
    put(&mut backend, key(Table::Queue, 1), filler(20_000)).unwrap();

    // It starts again under a smaller quota.
    let folder = snapshot(&folder);
    let (mut backend, contents) = open(&folder);
    assert_eq!(rows(contents).len(), 2);
    assert!(backend.flush().is_err() && put(&mut backend, key(Table::Queue, 2), "later".into()).is_err());
    backend.close();

    let (mut backend, contents) = open(&folder);
    assert_eq!(rows(contents).len(), 2);
    let mut changes = Changes::default();
    changes.delete(key(Table::Retained, 0));
    backend.write(&mut changes).unwrap();
    assert_eq!([Table::Retained, Table::Queue].map(|table| count_in_database(&folder, table)), [0, 1]);
}

#[test]
fn a_backup_of_the_database_takes_its_own_journal_and_opens_without_one_or_beside_a_later_one() {
    let folder = tempfile::tempdir().unwrap();
    let mut backend = open(&folder).0;
    put(&mut backend, key(Table::Queue, 1), "flushed".into()).unwrap();
    backend.flush().unwrap();
    put(&mut backend, key(Table::Queue, 2), "in the journal".into()).unwrap();
    let copy_journal = |backup: &TempDir| {
        fs::copy(folder.path().join(journal::FILE_NAME), backup.path().join(journal::FILE_NAME)).unwrap()
    };
    let [alone, with_own, with_later] = [(); 3].map(|()| {
        let backup = tempfile::tempdir().unwrap();
        let connection = rusqlite::Connection::open(folder.path().join(database::FILE_NAME)).unwrap();
        connection.execute("VACUUM INTO ?", [backup.path().join(database::FILE_NAME).to_str()]).unwrap();
        backup
    });
    copy_journal(&with_own);
    backend.flush().unwrap();
    put(&mut backend, key(Table::Queue, 3), "later".into()).unwrap();
    copy_journal(&with_later);

    let values = |backup| Vec::from_iter(rows(open(backup).1).into_values());
    assert_eq!(values(&with_own), ["flushed", "in the journal"]);
    assert_eq!([values(&alone), values(&with_later)], [["flushed"]; 2]);
}

#[test]
fn a_full_history_still_uses_the_journal_and_keeps_its_limit() {
    let folder = tempfile::tempdir().unwrap();
    let mut backend = open(&folder).0;
    backend.retention.bytes = 200_000;
    let mut appended = 0;
    for number in 1..=600 {
        if number % 12 == 0 {
            backend.flush().unwrap();
        }
        backend.write_history(vec![(number, batch(number - 1, 500))], false);
        assert!(backend.usage.history + backend.unflushed_batch_bytes <= 200_000, "{number}");
        appended += usize::from(number > 500 && !backend.unflushed_batches.is_empty());
    }
    assert!(appended > 70 && backend.usage.history > 190_000, "{appended}");
}

/// The release was killed, so part of the data is in SQLite's log.
#[test]
fn the_first_releases_folder_keeps_every_row_through_the_migration_and_a_crash() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(database::FILE_NAME);
    fs::write(&path, include_bytes!("../../../tests/data/release-1/data/tildemq.db")).unwrap();
    let log = include_bytes!("../../../tests/data/release-1/data/tildemq.db-wal");
    fs::write(path.with_extension("db-wal"), log).unwrap();
    let dump = |folder: &TempDir| {
        let connection = rusqlite::Connection::open(folder.path().join(database::FILE_NAME)).unwrap();
        let mut rows = Vec::<String>::new();
        for (table, name) in Table::ALL {
            if table != Table::Clock && schema::has_table(&connection, table).unwrap() {
                let sql =
                    format!("SELECT '{name}' || quote(owner) || quote(item) || quote(data) FROM {name}");
                let mut select = connection.prepare(&sql).unwrap();
                rows.extend(select.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap));
            }
        }
        (connection.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0)).unwrap(), rows)
    };
    let (format, mut expected) = dump(&snapshot(&folder));
    assert!(format == 1 && expected.len() > 10);

    let mut backend = open(&folder).0;
    put(&mut backend, key(Table::Wills, 0), "x".into()).unwrap();
    let crashed = snapshot(&folder);
    open(&crashed).0.close();
    let (format, mut found) = dump(&crashed);
    expected.push("wills'a'0X'78'".into());
    expected.sort();
    found.sort();
    assert_eq!((format, found), (schema::FORMAT, expected));
}

#[test]
fn writes_go_to_the_database_when_the_journal_cannot_be_created() {
    let folder = tempfile::tempdir().unwrap();
    let mut backend = open(&folder).0;
    fs::create_dir(folder.path().join(journal::FILE_NAME)).unwrap();
    put(&mut backend, key(Table::Retained, 0), "x".into()).unwrap();
    assert_eq!((count_in_database(&folder, Table::Retained), backend.flush_deadline()), (1, None));
}

#[tokio::test]
async fn spools_announcements_and_batches_are_read_from_the_journal_too() {
    let (folder, bridge) = (tempfile::tempdir().unwrap(), "a".into());
    let (store, _) = Store::open(Some(folder.path()), &Settings::default()).unwrap();
    store.spool(&bridge, filler(40_000));
    store.spool(&bridge, "in the database".into());
    assert!(store.commit().await);
    store.delete(key(Table::Spool, 1));
    store.spool(&bridge, "in the journal".into());
    let announcement = records::Announcement { payload: "x".into(), order: 0, forbidden: None };
    store.insert(key(Table::Announcements, 0), &announcement);
    store.set_history_ordered_after(7);
    assert!(store.commit().await);
    store.append_history(5, batch(0, 10));
    store.insert(key(Table::Retained, 0), &"x");
    assert!(store.commit().await);
    assert_eq!(store.read_batch(5).await, batch(0, 10));
    assert_eq!(store.read_summaries(0..=9, Order::NewestFirst).await.len(), 1);
    assert_eq!([Table::Spool, Table::History].map(|table| count_in_database(&folder, table)), [2, 0]);

    let reader = Reader::open(folder.path()).unwrap();
    assert_eq!((reader.announcements().unwrap().len(), reader.history_ordered_after().unwrap()), (1, 7));
    let contents = open(&snapshot(&folder)).1;
    assert_eq!((contents.spools[&bridge], contents.last_number, contents.ordered_after), ((2, 29), 3, 7));

    store.spool(&bridge, "in memory".into());
    assert_eq!(store.read_spool(&bridge, 0).await, [(2, "in the database".into())]);
    assert_eq!(store.read_spool(&bridge, 2).await, [(3, "in the journal".into()), (4, "in memory".into())]);
}
