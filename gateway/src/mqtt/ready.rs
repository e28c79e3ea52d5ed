//! The connections that have something to do which no socket will announce.

use std::task::Waker;

use super::ids::ConnectionId;

pub struct Ready {
    connections: Vec<ConnectionId>,
    waker: Waker,
    is_asleep: bool,
}

impl Ready {
    pub fn new(waker: Waker) -> Ready {
        Ready { connections: Vec::new(), waker, is_asleep: false }
    }

    pub fn push(&mut self, connection: ConnectionId) {
        // A burst asks once for each message.
        if !self.connections.iter().rev().take(2).any(|last| *last == connection) {
            self.connections.push(connection);
        }
        self.wake();
    }

    pub fn wake(&mut self) {
        if std::mem::take(&mut self.is_asleep) {
            self.waker.wake_by_ref();
        }
    }

    pub fn note_awake(&mut self) {
        self.is_asleep = false;
    }

    pub fn take(&mut self, into: &mut Vec<ConnectionId>) {
        into.append(&mut self.connections);
    }

    /// Returns whether the network may sleep. It is woken by the next push.
    pub fn sleep(&mut self) -> bool {
        self.is_asleep = self.connections.is_empty();
        self.is_asleep
    }
}
