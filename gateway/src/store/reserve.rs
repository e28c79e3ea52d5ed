//! The reserve: the last part of the database, which the history, spools and queues leave to everything else.
//!
//! A message is refused when it is routed, and not when it is written, so that no row blocks the writer for lack of room.

use super::{State, Store, Table};

pub const ONLY_THE_RESERVE: &str =
    "the disk or storage.quota_bytes is nearly full; what is left is not for spools and queues";
const MAX_RESERVE_BYTES: u64 = 32 << 20;
/// With this much unwritten, publishers wait for the disk whatever their QoS.
const BEHIND_BYTES: usize = 1 << 20;

/// In bytes.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub capacity: u64,
    pub used: u64,
    pub history: u64,
}

impl Usage {
    fn reserve(&self) -> i64 {
        (self.capacity / 8).min(MAX_RESERVE_BYTES) as i64
    }

    /// What is left outside the reserve if the history is deleted. It is negative when the reserve is in use.
    pub fn room(&self) -> i64 {
        (self.capacity + self.history) as i64 - self.used as i64 - self.reserve()
    }

    pub fn is_low(&self) -> bool {
        self.is_low_after(0)
    }

    pub fn is_low_after(&self, bytes: u64) -> bool {
        self.room() - (bytes as i64) < self.reserve()
    }
}

impl State {
    /// Has the writer delete as much of the history as reaches into the reserve.
    pub(super) fn trim_history_in_reserve(&mut self) {
        self.history.needs_trimming |= self.usage.history > self.usage.room().max(0) as u64;
    }
}

impl Store {
    /// Whether a message of this size may join a spool, a queue or the inbox, which has `held` bytes.
    pub fn has_room(&self, table: Table, held: u64, size: usize) -> bool {
        let mut state = self.0.state.lock();
        let waiting = state.changes.message_bytes()
            + state.staged.message_bytes()
            + state.writing_bytes
            + state.unflushed_bytes;
        let (reserve, shortfall) = (state.usage.reserve(), (waiting + size) as i64 - state.usage.room());
        // One bridge's or subscriber's outage must not stop another that keeps up.
        let is_short = held as i64 + size as i64 <= reserve / 16;
        let has_room = match table {
            Table::Spool if state.fault.is_some() && waiting >= state.memory_limits.spool_bytes => false,
            // A bridge sends only what is in its spool, written or not.
            Table::Spool if is_short => true,
            // An alarm that fires or clears matters more than the backlog ahead of it.
            _ if state.staged.may_use_reserve() => shortfall <= reserve / 2,
            _ if is_short => shortfall <= reserve / 4,
            _ => shortfall <= 0,
        };
        if !has_room && !state.is_refusing && state.usage.is_low() {
            state.is_refusing = true;
            self.0.work.notify_one();
        }
        has_room
    }

    /// Whether so much is unwritten that publishers should wait for the disk. Rows take more room on disk than their
    /// length, so this also bounds how far they can reach into the reserve.
    pub fn is_behind(&self) -> bool {
        let state = self.0.state.lock();
        state.changes.message_bytes() > BEHIND_BYTES.min(state.usage.reserve() as usize / 4)
    }
}
