//! The `[storage]` table, and the store's limits on memory.

use std::path::PathBuf;

use serde::Deserialize;

#[derive(Clone, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Without one, everything is in memory.
    pub folder: Option<PathBuf>,
    pub quota_bytes: Quota,
    pub sync: Sync,
    /// Without a folder, the memory that spools and the history share, if it is to be less than usual.
    #[serde(skip)]
    pub memory_bytes: Option<usize>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(try_from = "u64")]
pub struct Quota(pub u64);

impl Default for Quota {
    fn default() -> Quota {
        Quota(512 << 20)
    }
}

impl TryFrom<u64> for Quota {
    type Error = &'static str;

    fn try_from(bytes: u64) -> Result<Quota, Self::Error> {
        if bytes < 2_000_000 { Err("the quota must be 2_000_000 bytes or more") } else { Ok(Quota(bytes)) }
    }
}

/// When writes are made safe from a power cut.
#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Sync {
    #[default]
    EverySecond,
    /// Before each acknowledgement.
    Always,
}

/// How much may wait in memory for a slow or failing disk. What comes after that is dropped.
#[derive(Clone, Copy)]
pub struct MemoryLimits {
    /// For the history's batches. The last one that is accepted may pass it.
    pub history_bytes: usize,
    /// Spools refuse messages once this much is unwritten and writes fail.
    pub spool_bytes: usize,
}

impl Default for MemoryLimits {
    fn default() -> MemoryLimits {
        MemoryLimits { history_bytes: 8 << 20, spool_bytes: 8 << 20 }
    }
}
