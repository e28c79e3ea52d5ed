//! The thread that does all of the store's I/O. It releases the lock on the state for each operation.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use bytestring::ByteString;
use parking_lot::MutexGuard;

use super::backend::Backend;
use super::chunks::count_within;
use super::settings::Sync;
use super::{Order, Request, Rows, Shared, State, history, rollups};

/// How long a change may stay unsynced, which leaves the rest of a second for the sync.
const SYNC_DELAY: Duration = Duration::from_millis(700);
/// How often free space is measured while spools find no room. Another program may free some.
const MEASURE_INTERVAL: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 1 << 20;
const READ_ROWS: usize = 256;

struct Writer<'a> {
    state: MutexGuard<'a, State>,
    backend: Backend,
}

pub fn run(shared: &Shared, backend: Backend, sync: Sync) {
    let mut writer = Writer { state: shared.state.lock(), backend };
    while writer.state.on_closed.is_none() {
        writer.write_history();
        let state = &writer.state;
        let sync_deadline = state.unsynced_since.map(|since| since + SYNC_DELAY);
        // A flush that has failed is tried again with the next sync.
        let flush_deadline = writer.backend.flush_deadline().filter(|_| state.fault.is_none());
        let has_passed = |deadline: Option<Instant>| deadline.is_some_and(|time| time <= Instant::now());
        let is_sync_due = has_passed(sync_deadline);
        if is_sync_due || !state.waiters.is_empty() {
            writer.write(is_sync_due || sync == Sync::Always);
        } else if state.reads.is_empty()
            && !state.history.has_work()
            && state.on_closed.is_none()
            && !has_passed(flush_deadline)
        {
            let measure_deadline = state.is_refusing.then(|| Instant::now() + MEASURE_INTERVAL);
            match [sync_deadline, flush_deadline, measure_deadline].into_iter().flatten().min() {
                Some(deadline) => drop(shared.work.wait_until(&mut writer.state, deadline)),
                None => shared.work.wait(&mut writer.state),
            }
            if writer.state.is_refusing {
                writer.unlocked(Backend::measure);
                writer.state.trim_history_in_reserve();
            }
        }
        writer.flush_if_due();
        writer.answer_reads();
    }
    writer.close();
}

impl Writer<'_> {
    /// Runs `work` without the lock, and then tells the other threads how much room is left.
    fn unlocked<T>(&mut self, work: impl FnOnce(&mut Backend) -> T) -> T {
        let (state, backend) = (&mut self.state, &mut self.backend);
        backend.retention = state.history.retention;
        let outcome = MutexGuard::unlocked(state, || work(backend));
        (state.usage, state.syncs) = (backend.usage, backend.syncs);
        state.is_refusing &= backend.usage.is_low();
        state.unflushed_bytes = backend.unflushed.message_bytes();
        state.history.unflushed_bytes = backend.unflushed_batch_bytes;
        state.history.dropped += std::mem::take(&mut backend.dropped_batches);
        state.history.needs_trimming |= std::mem::take(&mut backend.needs_trimming);
        outcome
    }

    fn write(&mut self, sync: bool) {
        let state = &mut self.state;
        let (mut changes, waiters) = (std::mem::take(&mut state.changes), std::mem::take(&mut state.waiters));
        (state.is_writing, state.writing_bytes) = (true, changes.message_bytes());
        if sync {
            state.unsynced_since = None;
        }
        let outcome = self.unlocked(|backend| {
            let written = backend.write(&mut changes);
            // Also after a failure, for the sake of the earlier writes.
            let synced = if sync { backend.sync() } else { Ok(()) };
            written.and(synced)
        });
        let state = &mut self.state;
        (state.is_writing, state.writing_bytes, state.fault) = (false, 0, None);
        state.trim_history_in_reserve();
        if let Err(fault) = outcome {
            let later = std::mem::replace(&mut state.changes, changes);
            state.changes.extend(later);
            self.fail(fault);
        }
        for waiter in waiters {
            let _ = waiter.send(self.state.fault.is_none());
        }
    }

    /// Notes the fault, and schedules the next try.
    fn fail(&mut self, fault: String) {
        self.state.fault = Some(fault);
        self.state.unsynced_since.get_or_insert_with(Instant::now);
    }

    fn flush_if_due(&mut self) {
        if self.state.fault.is_none()
            && self.backend.flush_deadline().is_some_and(|deadline| deadline <= Instant::now())
            && let Err(fault) = self.unlocked(Backend::flush)
        {
            self.fail(fault);
        }
    }

    /// Writes or deletes only a few batches, so that an acknowledgement never waits for many.
    fn write_history(&mut self) {
        let pending = &mut self.state.history;
        if !pending.has_work() {
            return;
        }
        let sizes = pending.batches.iter().map(|(_, batch)| batch.len());
        let count = count_within(sizes, history::TRANSACTION_BATCHES, history::TRANSACTION_BYTES);
        let batches: Rows = pending.batches.drain(..count).collect();
        pending.waiting_bytes -= batches.iter().map(|(_, batch)| batch.len()).sum::<usize>();
        let trim = std::mem::take(&mut pending.needs_trimming);
        if self.state.fault.is_some() {
            self.state.history.dropped += count as u64;
        } else {
            self.unlocked(|backend| backend.write_history(batches, trim));
        }
    }

    fn close(mut self) {
        self.write(true);
        loop {
            self.write_history();
            if self.state.history.batches.is_empty() {
                break;
            }
        }
        let Writer { mut state, backend } = self;
        if let Some(fault) = state.fault.replace("the gateway is stopping".into()) {
            tracing::error!("some changes were never stored: {fault}");
        }
        MutexGuard::unlocked(&mut state, || backend.close());
        state.waiters.clear();
        state.reads.clear();
        state.on_closed = None;
    }

    fn answer_reads(&mut self) {
        for (request, answer) in std::mem::take(&mut self.state.reads) {
            let rows = self.read(&request).unwrap_or_else(|fault| {
                self.fail(fault);
                Vec::new()
            });
            let last = rows.last().map_or(i64::MAX, |(number, _)| *number);
            if let Request::Spool { bridge, .. } = &request
                && let Some(group) = self.state.staged.blocking_read(bridge, last)
            {
                group.reads.push((request, answer));
            } else {
                let _ = answer.send(rows);
            }
        }
    }

    /// These follow all the batches that the database has.
    fn batches_in_memory(&self) -> impl Iterator<Item = &(i64, Bytes)> {
        self.backend.unflushed_batches.iter().chain(&self.state.history.batches)
    }

    fn read(&mut self, request: &Request) -> Result<Rows, String> {
        match request {
            Request::Spool { bridge, after } => self.read_spool(bridge, *after),
            Request::Summaries(numbers, order) => {
                let written = self.unlocked(|backend| {
                    backend.database.read(|connection| history::summaries(connection, numbers, *order))
                })?;
                if *order == Order::OldestFirst && !written.is_empty() {
                    return Ok(written);
                }
                let newer = history::summaries_of(self.batches_in_memory(), numbers, *order);
                Ok(if newer.is_empty() { written } else { newer })
            }
            Request::Rollups(owner, wanted) => {
                let written = self.unlocked(|backend| {
                    backend.database.read(|connection| rollups::written(connection, owner, *wanted))
                })?;
                Ok(rollups::with_changes(
                    written,
                    &[&self.backend.unflushed, &self.state.changes],
                    owner,
                    *wanted,
                ))
            }
            &Request::Batch(number) => {
                if let Some(batch) = self.batches_in_memory().find(|(own, _)| *own == number) {
                    return Ok(vec![batch.clone()]);
                }
                let row = self.unlocked(|backend| {
                    backend.database.read(|connection| history::batch(connection, number))
                })?;
                Ok(row.map(|row| (number, row)).into_iter().collect())
            }
        }
    }

    fn read_spool(&mut self, bridge: &ByteString, mut after: i64) -> Result<Rows, String> {
        loop {
            let written =
                self.unlocked(|backend| backend.database.read_spool(bridge, after, READ_ROWS, READ_BYTES))?;
            // A transaction's row can be written after rows with higher numbers, so all three are merged.
            let last = written.last().map_or(i64::MAX, |(number, _)| *number);
            let mut rows = BTreeMap::from_iter(written);
            for changes in [&self.backend.unflushed, &self.state.changes] {
                for (number, data) in changes.of_spool(bridge, after + 1..=last) {
                    match data {
                        Some(data) => rows.insert(number, data.clone()),
                        None => rows.remove(&number),
                    };
                }
            }
            if !rows.is_empty() || last == i64::MAX {
                return Ok(rows.into_iter().take(READ_ROWS).collect());
            }
            after = last;
        }
    }
}
