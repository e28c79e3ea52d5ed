//! Past messages, kept in batches in the store. `docs/storage.md` has the format.

mod ages;
mod archive;
mod batch;
mod outlook;
pub mod rollups;
mod scan;

use std::time::Duration;

use ages::Ages;
pub use archive::Archive;
pub use batch::{Batch, Entry};
pub use outlook::{Outlook, most_rollup_bytes};
pub use scan::Scan;
use serde::Deserialize;

use crate::mqtt::Outcome;
use crate::router::{Observer, Routed};
pub use crate::store::batch::{number_at, time_at};
use crate::store::records::Progress;
pub use crate::store::row::{Summary, unpack};
use crate::store::{self, Contents, Retention, StorageTime, Store};

/// A batch is sealed at this size or this age. A larger one takes longer to unpack for one rare message. A longer
/// wait would write less to the disk, but lose more in a crash.
const BATCH_BYTES: usize = 32 << 10;
const BATCH_TIME: Duration = Duration::from_secs(5);
/// Old batches must expire even when no message arrives.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(3600);
/// After the wall clock is set back, batches are numbered consecutively. This many are flagged as unordered at
/// once, so that the flag is rarely written.
const UNORDERED_BATCHES: i64 = 1_000_000;
const MEMORY_BYTES: u64 = 4 << 20;

/// The `[history]` table.
#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// 0 keeps nothing.
    days: u16,
    /// At most half of the folder's quota.
    bytes: Option<u64>,
    /// How many days have their quarters of an hour. 0 keeps no rollups.
    rollup_days: u16,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings { days: 7, bytes: None, rollup_days: 400 }
    }
}

impl Settings {
    pub fn keep(&self) -> Duration {
        Duration::from_secs(86_400 * u64::from(self.days))
    }

    pub fn rollup_days(&self) -> usize {
        if self.days == 0 { 0 } else { self.rollup_days.into() }
    }

    /// `quota` is the data folder's, if there is one.
    pub fn most_bytes(&self, quota: Option<u64>) -> u64 {
        let most = quota.map_or(4 * MEMORY_BYTES, |quota| quota / 2);
        let bytes = self.bytes.unwrap_or(if quota.is_some() { most } else { MEMORY_BYTES }).min(most);
        if self.days == 0 { 0 } else { bytes }
    }
}

pub struct History {
    store: Store,
    most_bytes: u64,
    keep: Duration,
    ages: Ages,
    open: Vec<u8>,
    /// When the open batch was begun, by the steady clock, and the latest arrival in it.
    begun: Duration,
    latest: i64,
    pub last_sealed: i64,
    /// See [`Scan::ordered_after`].
    pub ordered_after: i64,
    expired: Duration,
    /// The bytes of the batches that have been sealed since the start, before compression.
    pub sealed_bytes: u64,
    pub rolled_up: Progress,
    pub outlook: Outlook,
}

impl History {
    pub fn new(store: Store) -> History {
        History {
            ages: Ages::new(store.clone()),
            store,
            most_bytes: 0,
            keep: Duration::ZERO,
            open: Vec::new(),
            begun: Duration::ZERO,
            latest: 0,
            last_sealed: 0,
            ordered_after: 0,
            expired: Duration::ZERO,
            sealed_bytes: 0,
            rolled_up: Progress::default(),
            outlook: Outlook::default(),
        }
    }

    pub fn restore(&mut self, contents: &Contents) {
        (self.rolled_up, self.ordered_after) = (contents.rolled_up, contents.ordered_after);
        // The rollups would pass over a batch with a number that they have had.
        self.last_sealed = contents.last_batch.max(self.rolled_up.through);
        self.ages.restore(contents, StorageTime::now());
    }

    /// `quota` is the data folder's, if there is one.
    pub fn configure(&mut self, settings: &Settings, quota: Option<u64>) {
        (self.most_bytes, self.keep) = (settings.most_bytes(quota), settings.keep());
        self.trim();
    }

    fn trim(&mut self) {
        let oldest = self.ages.oldest_kept(self.keep, StorageTime::now());
        self.store.retain_history(Retention { bytes: self.most_bytes, oldest });
    }

    fn record(&mut self, entry: &Entry<'_>, now: Duration) {
        if self.most_bytes == 0 {
            return;
        } else if self.open.is_empty() {
            store::batch::begin(&mut self.open, self.last_sealed);
            self.begun = now;
        }
        if entry.arrival < self.last_sealed && self.ordered_after <= self.last_sealed {
            self.ordered_after = self.last_sealed + UNORDERED_BATCHES;
            self.store.set_history_ordered_after(self.ordered_after);
        }
        self.latest = self.latest.max(entry.arrival);
        entry.append_to(&mut self.open);
        if self.open.len() >= BATCH_BYTES {
            self.seal();
        }
    }

    /// The batch that is not in the store yet.
    pub fn open(&self) -> &[u8] {
        &self.open
    }

    pub fn tick(&mut self, now: Duration) {
        if now >= self.begun + BATCH_TIME {
            self.seal();
        }
        self.store.write_history();
        if now >= self.expired + EXPIRY_INTERVAL {
            self.expired = now;
            self.ages.mark(self.last_sealed, StorageTime::now());
            self.trim();
        }
    }

    /// Seals the open batch and records its age, before a shutdown.
    pub fn close(&mut self) {
        self.seal();
        self.ages.mark(self.last_sealed, StorageTime::now());
    }

    pub fn seal(&mut self) {
        if !self.open.is_empty() {
            self.last_sealed = std::mem::take(&mut self.latest).max(self.last_sealed + 1);
            self.sealed_bytes += self.open.len() as u64;
            self.store.append_history(self.last_sealed, self.open.as_slice().to_vec().into());
            self.open.clear();
        }
    }
}

impl Observer for History {
    fn on_message(&mut self, routed: &Routed<'_>, _: &mut Outcome) {
        if routed.is_from_device_topic() && (routed.event.has_readings() || routed.is_clearing()) {
            self.record(&Entry::of(routed, &routed.input.themes.join(",")), routed.now);
        }
    }
}
