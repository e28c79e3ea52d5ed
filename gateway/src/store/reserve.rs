//! The reserve: the last part of the database, which the history, spools and queues leave to everything else.
//!
//! They are kept out when a message is routed, and not when it is written, so that none of their rows waits for room with
//! others behind it.

use super::{Store, Table};

pub const ONLY_THE_RESERVE: &str =
    "the disk or storage.quota_bytes is nearly full; what is left is not for spools and queues";
const MOST_RESERVE_BYTES: u64 = 32 << 20;
/// With this much unwritten, publishers wait for the disk whatever their QoS.
const BEHIND_BYTES: usize = 1 << 20;
/// What spools may hold in memory while the disk takes nothing.
const UNWRITTEN_SPOOL_BYTES: usize = 8 << 20;

/// In bytes.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub capacity: u64,
    pub used: u64,
    pub history: u64,
}

impl Usage {
    fn reserve(&self) -> i64 {
        (self.capacity / 8).min(MOST_RESERVE_BYTES) as i64
    }

    /// What is left outside the reserve once the history has given way. It is negative when the reserve is in use.
    pub fn room(&self) -> i64 {
        (self.capacity + self.history) as i64 - self.used as i64 - self.reserve()
    }

    pub fn is_low(&self) -> bool {
        self.room() < self.reserve()
    }
}

impl Store {
    /// Whether a message of this size may join a spool, a queue or the inbox, which has `held` bytes.
    pub fn has_room(&self, table: Table, held: u64, size: usize) -> bool {
        let mut state = self.0.state.lock();
        let waiting = state.changes.message_bytes() + state.staged.message_bytes() + state.writing_bytes;
        let (reserve, shortfall) = (state.usage.reserve(), (waiting + size) as i64 - state.usage.room());
        // Another's outage is not to stop a bridge or a subscriber that keeps up.
        let is_short = held as i64 + size as i64 <= reserve / 16;
        let has_room = match table {
            Table::Spool if state.fault.is_some() && waiting >= UNWRITTEN_SPOOL_BYTES => false,
            // A bridge sends only what is in its spool, written or not.
            Table::Spool if is_short => true,
            // Only situations that fire or clear are stored in transactions.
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

    /// Rows take more room on disk than their length, so this also bounds how far they can reach into the reserve.
    pub fn is_behind(&self) -> bool {
        let state = self.0.state.lock();
        state.changes.message_bytes() > BEHIND_BYTES.min(state.usage.reserve() as usize / 4)
    }
}
