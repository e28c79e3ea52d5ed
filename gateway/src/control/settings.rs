//! The `[control]` table.

use std::time::Duration;

use serde::Deserialize;

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The least time between two commands to one point.
    pub interval_seconds: u32,
    /// How long a device has to report what it was told. A command expires after as long.
    pub confirm_seconds: u32,
    /// The channel that is told of every command which has had no effect.
    pub notify: Option<String>,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings { interval_seconds: 5, confirm_seconds: 120, notify: None }
    }
}

impl Settings {
    pub fn interval(&self) -> Duration {
        Duration::from_secs(self.interval_seconds.into())
    }

    pub fn confirm(&self) -> Duration {
        Duration::from_secs(self.confirm_seconds.into())
    }
}
