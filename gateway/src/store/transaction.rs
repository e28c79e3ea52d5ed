//! Changes that reach the disk together, or not at all.

use tokio::sync::oneshot;

use super::Store;
use super::changes::Changes;

/// What the open transactions have done, which the writer does not see yet.
#[derive(Default)]
pub struct Staged {
    depth: usize,
    pub changes: Changes,
    pub waiters: Vec<oneshot::Sender<bool>>,
}

impl Staged {
    pub fn is_open(&self) -> bool {
        self.depth > 0
    }
}

/// See [`Store::transaction`].
#[must_use]
pub struct Transaction(Store);

impl Store {
    /// The changes that are made until the result is dropped reach the disk together, or not at all. Their writing
    /// starts then, or with the last of several that overlap. There is no rolling back, since the store mirrors memory.
    ///
    /// Hold it under the broker's lock, and never across an `await`.
    pub fn transaction(&self) -> Transaction {
        self.0.state.lock().staged.depth += 1;
        Transaction(self.clone())
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        let shared = &self.0.0;
        let mut state = shared.state.lock();
        state.staged.depth -= 1;
        if state.staged.is_open() || state.staged.changes.is_empty() && state.staged.waiters.is_empty() {
            return;
        }
        let Staged { changes, mut waiters, .. } = std::mem::take(&mut state.staged);
        shared.change(&mut state, |earlier| earlier.extend(changes.into_atomic()));
        if waiters.is_empty() {
            waiters.push(oneshot::channel().0);
        }
        for waiter in waiters {
            shared.start_writing(&mut state, waiter);
        }
    }
}
