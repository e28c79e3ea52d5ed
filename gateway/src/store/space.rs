//! How the quota and the disk are shared between the database, its log, the journal and the [ballast](super::disk).

use super::disk::Disk;
use super::journal;

const MAX_LOG_BYTES: u64 = 8 << 20;
const MAX_BALLAST_BYTES: u64 = 4 << 20;
/// Free space that the database leaves on the disk, for the log of one transaction.
const MARGIN_BYTES: u64 = 512 << 10;
/// A log's limit is set at the start, when the disk may be full only for the moment.
const MIN_LOG_BYTES: u64 = 256 << 10;

pub struct Space {
    pub disk: Disk,
    pub log_bytes: u64,
    pub journal_bytes: u64,
    /// The database's part of the quota.
    max_bytes: u64,
    full_ballast_bytes: u64,
}

impl Space {
    /// `size` is the database's, here and below, with the pages that are only in the log so far.
    pub fn new(mut disk: Disk, quota: u64, size: u64) -> Space {
        let log_of = |total: u64| (total / 4).clamp(MIN_LOG_BYTES, MAX_LOG_BYTES);
        let ballast_of = |total: u64| (total / 16).min(MAX_BALLAST_BYTES);
        // A database may have grown into the ballast's part under a larger quota.
        let max_ballast = ballast_of(quota).min(quota.saturating_sub(log_of(quota) + size));
        if disk.ballast_bytes() > max_ballast {
            disk.set_ballast(max_ballast);
        }
        let total = quota.min(size + disk.free_bytes() + disk.ballast_bytes());
        // The journal takes its room from the log's part.
        let journal_bytes = (log_of(total) / 8).min(journal::MAX_BYTES);
        Space {
            disk,
            log_bytes: log_of(total) - journal_bytes,
            journal_bytes,
            max_bytes: quota - log_of(quota) - ballast_of(quota),
            full_ballast_bytes: ballast_of(total).min(max_ballast),
        }
    }

    /// The size that the database may have after its next transaction.
    pub fn capacity(&self, size: u64) -> u64 {
        // A new page takes room twice: in the log, and then in the database.
        self.max_bytes.min(size + self.spare_bytes(size) / 2).max(size)
    }

    /// Whether the log should be copied into the database now, while that is sure to find room.
    pub fn needs_checkpoint(&self, size: u64) -> bool {
        self.uncopied_bytes(size) > self.disk.ballast_bytes() || self.spare_bytes(size) < MARGIN_BYTES
    }

    /// Needs plenty of room, so that the ballast is not written and released over and over.
    pub fn refill_ballast(&mut self, size: u64) {
        let full = self.full_ballast_bytes;
        if self.disk.ballast_bytes() < full && self.spare_bytes(size) >= 4 * full {
            self.disk.set_ballast(full);
        }
    }

    fn uncopied_bytes(&self, size: u64) -> u64 {
        size.saturating_sub(self.disk.database_bytes())
    }

    fn spare_bytes(&self, size: u64) -> u64 {
        (self.disk.free_bytes() + self.disk.ballast_bytes())
            .saturating_sub(self.uncopied_bytes(size) + MARGIN_BYTES)
    }
}
