//! The router's time. It is that of the message being routed, so a backlog fires no timer that the message would stop.

use std::time::{Duration, Instant};

use crate::clock::Now;
use crate::delivery::INSTANT;

#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
    now: Now,
}

impl Clock {
    pub(super) fn new(now: Now) -> Clock {
        Clock { started: now.steady, now }
    }

    pub fn now(&self) -> Now {
        self.now
    }

    /// The steady time, as engines, rules and the history count it.
    pub fn uptime(&self) -> Duration {
        self.uptime_at(self.now.steady)
    }

    pub fn uptime_at(&self, time: Instant) -> Duration {
        time.saturating_duration_since(self.started)
    }

    /// Threads read the time before they take their turn, so it may be given a little out of order.
    pub(super) fn advance(&mut self, now: Now) {
        if now.steady >= self.now.steady {
            self.now = now;
        }
    }

    /// As [`Self::advance`], but it always moves.
    pub(super) fn step(&mut self, now: Now) -> Now {
        self.now = Now { steady: self.now.steady + INSTANT, wall: self.now.wall + INSTANT };
        self.advance(now);
        self.now
    }
}
