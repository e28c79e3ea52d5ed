//! The time, as the layers that read no clock are given it.

use std::time::{Instant, SystemTime};

#[derive(Clone, Copy)]
pub struct Now {
    /// For timers. Setting the clock does not move it.
    pub steady: Instant,
    /// For dating messages.
    pub wall: SystemTime,
}

impl Now {
    pub fn read() -> Now {
        Now { steady: Instant::now(), wall: SystemTime::now() }
    }
}
