//! The store's commits, as far as packets wait for them. All that is wanted in one round of the network shares one.

use std::collections::VecDeque;

use super::ids::ConnectionId;

/// Later ones are greater, and include the earlier.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Commit(u64);

impl Commit {
    pub const NONE: Commit = Commit(0);
}

#[derive(Default)]
pub struct Commits {
    started: Commit,
    finished: Commit,
    is_wanted: bool,
    waiting: VecDeque<(Commit, ConnectionId)>,
}

impl Commits {
    /// The commit that will hold every change so far.
    pub fn request(&mut self, waiter: ConnectionId) -> Commit {
        let next = Commit(self.started.0 + 1);
        self.is_wanted = true;
        if self.waiting.back() != Some(&(next, waiter)) {
            self.waiting.push_back((next, waiter));
        }
        next
    }

    pub fn is_wanted(&self) -> bool {
        self.is_wanted
    }

    pub fn start(&mut self) -> Option<Commit> {
        std::mem::take(&mut self.is_wanted).then(|| {
            self.started.0 += 1;
            self.started
        })
    }

    /// Returns those who waited for it.
    pub fn finish(&mut self, commit: Commit) -> Vec<ConnectionId> {
        self.finished = commit;
        let count = self.waiting.partition_point(|(own, _)| *own <= commit);
        self.waiting.drain(..count).map(|(_, waiter)| waiter).collect()
    }

    pub fn finished(&self) -> Commit {
        self.finished
    }
}
