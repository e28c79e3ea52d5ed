//! The storage clock, by which stored data expires. Setting the wall clock does not move it.
//!
//! It starts at the wall clock's time when a data folder is new, and from then on counts only time that is known to have
//! passed: the steady clock's while the gateway runs, and the machine's uptime while it does not. A long power cut cannot
//! be told from a wall clock that is ahead, so the time for which the machine was off is left out.

use std::fs;
use std::sync::OnceLock;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::changes::{Key, Table};

/// A process has one data folder, and so one clock.
static START: OnceLock<(Instant, StorageTime)> = OnceLock::new();

/// Milliseconds on the storage clock. The first release stored the wall clock's, from which this one carries on.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct StorageTime(u64);

impl StorageTime {
    pub fn now() -> StorageTime {
        StorageTime::at(Instant::now())
    }

    pub fn at(instant: Instant) -> StorageTime {
        let (started, time) = START.get_or_init(|| (Instant::now(), StorageTime::of_wall(SystemTime::now())));
        time.plus(instant.saturating_duration_since(*started))
    }

    pub fn of_wall(time: SystemTime) -> StorageTime {
        StorageTime(0).plus(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
    }

    pub fn plus(self, span: Duration) -> StorageTime {
        StorageTime(self.0.saturating_add(span.as_millis() as u64))
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: StorageTime) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    pub fn time_left(self) -> Duration {
        self.since(StorageTime::now())
    }
}

/// A stored format: the only change allowed is a new field with a default.
#[derive(Serialize, Deserialize)]
pub struct Reading {
    time: StorageTime,
    boot: Option<Boot>,
}

#[derive(Serialize, Deserialize)]
struct Boot {
    id: String,
    uptime_millis: u64,
}

impl Boot {
    /// `None` except on Linux.
    fn current() -> Option<Boot> {
        let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().into();
        let seconds: f64 = fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
        Some(Boot { id, uptime_millis: (seconds * 1000.0) as u64 })
    }
}

impl Reading {
    pub fn key() -> Key {
        Key::only(Table::Clock, &"reading".into())
    }

    pub fn now() -> Reading {
        Reading { time: StorageTime::now(), boot: Boot::current() }
    }

    fn advanced_to(&self, boot: Option<&Boot>) -> StorageTime {
        let passed = match (&self.boot, boot) {
            (Some(then), Some(now)) if then.id == now.id => {
                now.uptime_millis.saturating_sub(then.uptime_millis)
            }
            (Some(_), Some(now)) => now.uptime_millis,
            _ => 0,
        };
        self.time.plus(Duration::from_millis(passed))
    }
}

/// Sets the clock from a folder's last reading, or else from when the folder was last written.
pub fn start(reading: Option<&Reading>, last_written: Option<SystemTime>) {
    let time = match reading {
        Some(reading) => reading.advanced_to(Boot::current().as_ref()),
        None => StorageTime::of_wall(last_written.unwrap_or_else(SystemTime::now).min(SystemTime::now())),
    };
    START.get_or_init(|| (Instant::now(), time));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_time_that_is_known_to_have_passed_is_counted() {
        let boot = |id: &str, uptime_millis| Some(Boot { id: id.into(), uptime_millis });
        for (then, now, passed) in [
            (boot("a", 500), boot("a", 800), 300),
            (boot("a", 500), boot("b", 800), 800),
            // A container has an uptime of its own.
            (boot("a", 500), boot("a", 100), 0),
            (None, boot("a", 800), 0),
            (boot("a", 500), None, 0),
        ] {
            let reading = Reading { time: StorageTime(1_000), boot: then };
            assert_eq!(reading.advanced_to(now.as_ref()), StorageTime(1_000 + passed));
        }
    }
}
