//! Changes that reach the disk together, or not at all.
//!
//! Each thread stages its own, so a long transaction on one thread does not hold up another's commits.

use std::thread::{self, ThreadId};

use bytestring::ByteString;
use tokio::sync::oneshot;

use super::changes::{Changes, Key};
use super::{Read, Store};

/// The changes of the open transactions, which the writer does not see yet. No key is in two groups.
#[derive(Default)]
pub struct Staged(Vec<Group>);

/// The nested transactions of one thread, or of several threads once they have changed the same row.
#[derive(Default)]
pub struct Group {
    guards: Vec<Guard>,
    /// The threads whose commits must wait for this group.
    threads: Vec<ThreadId>,
    changes: Changes,
    starts_write: bool,
    pub waiters: Vec<(ThreadId, oneshot::Sender<bool>)>,
    /// Spool reads that would skip a row of this group.
    pub reads: Vec<Read>,
}

#[derive(Clone, Copy, PartialEq)]
struct Guard {
    thread: ThreadId,
    /// It may use the reserve, and starts a write when it ends.
    is_urgent: bool,
}

impl Group {
    fn add_thread(&mut self, thread: ThreadId) {
        if !self.threads.contains(&thread) {
            self.threads.push(thread);
        }
    }

    fn merge(&mut self, other: Group) {
        self.guards.extend(other.guards);
        for thread in other.threads {
            self.add_thread(thread);
        }
        self.changes.extend(other.changes);
        self.starts_write |= other.starts_write;
        self.waiters.extend(other.waiters);
        self.reads.extend(other.reads);
    }
}

impl Staged {
    fn opened_by(&self, thread: ThreadId) -> Option<usize> {
        self.0.iter().position(|group| group.guards.iter().any(|guard| guard.thread == thread))
    }

    /// Stages a change if this thread has a transaction open, or if another's has the key. Otherwise hands it back.
    pub fn stage<F: FnOnce(&mut Changes, Key)>(&mut self, key: Key, change: F) -> Option<(Key, F)> {
        if self.0.is_empty() {
            return Some((key, change));
        }
        let thread = thread::current().id();
        let with_key = self.0.iter().position(|group| group.changes.get(&key).is_some());
        let index = match (self.opened_by(thread), with_key) {
            (None, None) => return Some((key, change)),
            // The row's changes keep their order, and both transactions stay whole, only if they are written as one.
            (Some(own), Some(other)) if own != other => {
                let later = self.0.remove(own.max(other));
                self.0[own.min(other)].merge(later);
                own.min(other)
            }
            (Some(index), _) | (_, Some(index)) => index,
        };
        let group = &mut self.0[index];
        change(&mut group.changes, key.clone());
        // Deleting a row that the disk never had leaves nothing to wait for.
        if group.changes.get(&key).is_some() {
            group.add_thread(thread);
        }
        None
    }

    /// A group that a commit by this thread must wait for.
    pub fn blocking_commit(&mut self, thread: ThreadId) -> Option<&mut Group> {
        self.0.iter_mut().find(|group| group.threads.contains(&thread))
    }

    /// A group that adds to this spool at or before the number `last`.
    pub fn blocking_read(&mut self, bridge: &ByteString, last: i64) -> Option<&mut Group> {
        self.0.iter_mut().find(|group| group.changes.of_spool(bridge, 0..=last).any(|(_, row)| row.is_some()))
    }

    pub fn may_use_reserve(&self) -> bool {
        let mut guards = self.0.iter().flat_map(|group| &group.guards);
        guards.any(|guard| guard.is_urgent && guard.thread == thread::current().id())
    }

    pub fn message_bytes(&self) -> usize {
        self.0.iter().map(|group| group.changes.message_bytes()).sum()
    }

    fn open(&mut self, guard: Guard) {
        let index = self.opened_by(guard.thread).unwrap_or_else(|| {
            self.0.push(Group { threads: vec![guard.thread], ..Group::default() });
            self.0.len() - 1
        });
        self.0[index].guards.push(guard);
        self.0[index].starts_write |= guard.is_urgent;
    }

    /// Returns the guard's group if nothing else holds it open.
    fn close(&mut self, guard: Guard) -> Option<Group> {
        let index = self.opened_by(guard.thread)?;
        let guards = &mut self.0[index].guards;
        guards.swap_remove(guards.iter().position(|other| *other == guard)?);
        guards.is_empty().then(|| self.0.remove(index))
    }
}

/// See [`Store::transaction`] and [`Store::atomic`].
#[must_use]
pub struct Transaction {
    store: Store,
    guard: Guard,
}

impl Store {
    /// The changes that this thread makes until the result is dropped reach the disk together, or not at all. They may
    /// use the reserve, and their writing starts when the last of the thread's open transactions ends. There is no
    /// rollback, since the store mirrors memory.
    ///
    /// Another thread's change to a row that is staged here joins the transaction, and that thread's commits then wait
    /// for it. Never hold one across an `await`.
    pub fn transaction(&self) -> Transaction {
        self.begin(true)
    }

    /// As [`Self::transaction`], but it may not use the reserve and starts no write. Either may be nested in the other.
    pub fn atomic(&self) -> Transaction {
        self.begin(false)
    }

    fn begin(&self, is_urgent: bool) -> Transaction {
        let guard = Guard { thread: thread::current().id(), is_urgent };
        self.0.state.lock().staged.open(guard);
        Transaction { store: self.clone(), guard }
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        let shared = &self.store.0;
        let mut state = shared.state.lock();
        let Some(Group { changes, starts_write, waiters, reads, .. }) = state.staged.close(self.guard) else {
            return;
        };
        if !changes.is_empty() {
            shared.unwritten(&mut state).extend(changes.into_atomic());
            if starts_write {
                shared.start_writing(&mut state, oneshot::channel().0);
            }
        }
        for (thread, waiter) in waiters {
            shared.commit(&mut state, thread, waiter);
        }
        if !reads.is_empty() {
            state.reads.extend(reads);
            shared.work.notify_one();
        }
    }
}
