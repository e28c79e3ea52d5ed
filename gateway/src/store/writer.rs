//! The thread that has the database.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use bytestring::ByteString;
use parking_lot::MutexGuard;

use super::changes::{Change, Changes, Key};
use super::database::{Database, FULL};
use super::history::Bounds;
use super::settings::Sync;
use super::{Order, Request, Rows, Shared, State, history};

/// How long a change may wait for the card, which leaves the rest of a second for the write.
const PATIENCE: Duration = Duration::from_millis(700);
/// Small transactions keep the log short, and a failed one cheap to repeat.
const TRANSACTION_BYTES: usize = 64 << 10;
const TRANSACTION_ROWS: usize = 256;
/// How often the disk is looked at while spools find no room. Another program may make some.
const MEASURE_INTERVAL: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 1 << 20;
const READ_ROWS: usize = 256;

pub fn run(shared: &Shared, mut database: Database, sync: Sync) {
    let mut state = shared.state.lock();
    loop {
        write_history(&mut state, &mut database);
        let deadline = state.unsafe_since.map(|since| since + PATIENCE);
        let is_due = state.closer.is_some() || deadline.is_some_and(|deadline| deadline <= Instant::now());
        if is_due || !state.waiters.is_empty() {
            let is_last = state.closer.is_some();
            if is_last {
                MutexGuard::unlocked(&mut state, || database.store_clock());
            }
            write(&mut state, &mut database, is_due || sync == Sync::Always);
            if is_last {
                while write_history(&mut state, &mut database) {}
                break;
            }
        } else if state.reads.is_empty() && state.history.batches.is_empty() && !state.history.needs_trimming
        {
            match deadline.or(state.is_refusing.then(|| Instant::now() + MEASURE_INTERVAL)) {
                Some(deadline) => drop(shared.work.wait_until(&mut state, deadline)),
                None => shared.work.wait(&mut state),
            }
            if state.is_refusing {
                measure(&mut state, &mut database);
            }
        }
        for (request, answer) in std::mem::take(&mut state.reads) {
            let rows = read(&mut state, &mut database, &request).unwrap_or_else(|fault| {
                state.fault = Some(fault);
                state.unsafe_since.get_or_insert_with(Instant::now);
                Vec::new()
            });
            let last = rows.last().map_or(i64::MAX, |(number, _)| *number);
            if let Request::Spool { bridge, .. } = &request
                && let Some(group) = state.staged.blocking_read(bridge, last)
            {
                group.reads.push((request, answer));
            } else {
                let _ = answer.send(rows);
            }
        }
    }
    if let Some(fault) = state.fault.replace("the gateway is stopping".into()) {
        tracing::error!("some changes were never stored: {fault}");
    }
    drop(database);
    state.waiters.clear();
    state.reads.clear();
    state.closer = None;
}

fn write(state: &mut MutexGuard<'_, State>, database: &mut Database, syncs: bool) {
    let (mut changes, waiters) = (std::mem::take(&mut state.changes), std::mem::take(&mut state.waiters));
    (state.is_writing, state.writing_bytes) = (true, changes.message_bytes());
    state.unsafe_since.take_if(|_| syncs);
    let outcome = MutexGuard::unlocked(state, || {
        let mut written = write_all(&mut changes, |rows| database.write(rows));
        while written.as_ref().is_err_and(|fault| fault == FULL) && database.give_up_some_history() {
            written = write_all(&mut changes, |rows| database.write(rows));
        }
        written.and(if syncs { database.sync() } else { Ok(()) })
    });
    measure(state, database);
    (state.is_writing, state.writing_bytes, state.fault) = (false, 0, outcome.err());
    state.syncs = database.syncs;
    if state.fault.is_some() {
        let later = std::mem::replace(&mut state.changes, changes);
        state.changes.extend(later);
        // That sets the time of the next try.
        state.unsafe_since.get_or_insert_with(Instant::now);
    }
    for waiter in waiters {
        let _ = waiter.send(state.fault.is_none());
    }
}

/// Notes how much room is left, and has the history give up what it holds of the reserve.
fn measure(state: &mut MutexGuard<'_, State>, database: &mut Database) {
    let usage = MutexGuard::unlocked(state, || Database::usage(database));
    state.usage = usage;
    state.is_refusing &= usage.is_low();
    state.history.needs_trimming |= usage.history > usage.room().max(0) as u64;
}

/// Writes or deletes a few batches, so that an acknowledgement never waits for many. Returns whether any were waiting.
fn write_history(state: &mut MutexGuard<'_, State>, database: &mut Database) -> bool {
    let count = count_within(
        state.history.batches.iter().map(|(_, data)| data.len()),
        TRANSACTION_ROWS,
        history::TRANSACTION_BYTES,
    );
    let has_work = std::mem::take(&mut state.history.needs_trimming) || count > 0;
    let Some(retention) = state.history.retention.filter(|_| has_work) else { return false };
    let batches: Vec<_> = state.history.batches.drain(..count).collect();
    state.history.waiting_bytes -= batches.iter().map(|(_, data)| data.len()).sum::<usize>();
    if state.fault.is_some() {
        state.history.dropped += count as u64;
        return count > 0;
    }
    let (written, usage) = MutexGuard::unlocked(state, || {
        let write = |database: &mut Database| {
            let room = database.usage().room().max(0) as u64;
            database
                .write_history(&batches, Bounds { bytes: retention.bytes, room, oldest: retention.oldest })
        };
        // On a full disk, the oldest rows make room for the newest.
        let written = write(database)
            .or_else(|| (count > 0 && database.give_up_some_history()).then(|| write(database))?);
        (written, database.usage())
    });
    state.usage = usage;
    state.history.needs_trimming |= written.as_ref().is_some_and(|written| written.has_more_to_delete);
    if !written.is_some_and(|written| written.had_room) {
        state.history.dropped += count as u64;
    }
    count > 0
}

/// Leaves in `changes` what was not written.
pub(super) fn write_all(
    changes: &mut Changes,
    mut write: impl FnMut(&[(Key, Change)]) -> Result<(), String>,
) -> Result<(), String> {
    let rows = changes.in_order();
    let mut rest = rows.as_slice();
    while !rest.is_empty() {
        let weight = |(_, change): &(Key, Change)| change.data.as_ref().map_or(0, Bytes::len);
        let mut count = count_within(rest.iter().map(weight), TRANSACTION_ROWS, TRANSACTION_BYTES);
        if rest[count - 1].1.is_atomic {
            count += rest[count..].iter().take_while(|(_, change)| change.is_atomic).count();
        }
        let mut outcome = write(&rest[..count]);
        // The transactions may fit without what follows them. The deletions may fit by themselves, and make room.
        let transactions =
            rest[..count].iter().rposition(|(_, change)| change.is_atomic).map_or(0, |last| last + 1);
        let deletions = rest[..count].partition_point(|(_, change)| change.is_lone_deletion());
        for fewer in [transactions, deletions] {
            if outcome.is_err() && (1..count).contains(&fewer) {
                (count, outcome) = (fewer, write(&rest[..fewer]));
            }
        }
        outcome?;
        for (key, _) in &rest[..count] {
            changes.remove(key);
        }
        rest = &rest[count..];
    }
    Ok(())
}

/// How many items to take: one at least, and none after the one that reaches `most_bytes`.
fn count_within(sizes: impl Iterator<Item = usize>, most: usize, most_bytes: usize) -> usize {
    sizes.take(most).scan(0, |bytes, size| (*bytes < most_bytes).then(|| *bytes += size)).count()
}

/// Batches are written in order, so those on disk come before those that wait.
fn read(
    state: &mut MutexGuard<'_, State>,
    database: &mut Database,
    request: &Request,
) -> Result<Rows, String> {
    match request {
        Request::Spool { bridge, after } => read_spool(state, database, bridge, *after),
        Request::Summaries(numbers, order) => {
            let written = MutexGuard::unlocked(state, || {
                database.read(|connection| history::summaries(connection, numbers, *order))
            })?;
            if *order == Order::OldestFirst && !written.is_empty() {
                return Ok(written);
            }
            let waiting = state.history.summaries(numbers, *order);
            Ok(if waiting.is_empty() { written } else { waiting })
        }
        &Request::Batch(number) => {
            if let Some(waiting) = state.history.batches.iter().find(|(own, _)| *own == number) {
                return Ok(vec![waiting.clone()]);
            }
            let row = MutexGuard::unlocked(state, || {
                database.read(|connection| history::batch(connection, number))
            })?;
            Ok(row.map(|row| (number, row)).into_iter().collect())
        }
    }
}

fn read_spool(
    state: &mut MutexGuard<'_, State>,
    database: &mut Database,
    bridge: &ByteString,
    mut after: i64,
) -> Result<Rows, String> {
    loop {
        let written =
            MutexGuard::unlocked(state, || database.read_spool(bridge, after, READ_ROWS, READ_BYTES))?;
        // A transaction's row can be written after rows with higher numbers, so the two are merged.
        let last = written.last().map_or(i64::MAX, |(number, _)| *number);
        let mut rows = BTreeMap::from_iter(written);
        for (number, data) in state.changes.of_spool(bridge, after + 1..=last) {
            match data {
                Some(data) => rows.insert(number, data.clone()),
                None => rows.remove(&number),
            };
        }
        if !rows.is_empty() || last == i64::MAX {
            return Ok(rows.into_iter().take(READ_ROWS).collect());
        }
        after = last;
    }
}
