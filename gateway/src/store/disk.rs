//! The disk's free space, and the ballast: a file that holds some of it back for the database.
//!
//! SQLite writes every change to its log first, a deletion too, and can use the log again only once it has been copied into
//! the database. If the disk has no room for that copy, nothing can be deleted any more. So the database never grows to
//! the end of the disk, and the ballast is released when another program has filled it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

const BALLAST: &str = "tildemq.ballast";
/// The ballast is released in steps, since whatever has filled the disk will take what the database leaves.
const STEP_BYTES: u64 = 128 << 10;

pub struct Disk {
    database: PathBuf,
    ballast: PathBuf,
    ballast_bytes: u64,
}

impl Disk {
    pub fn of(database: &Path) -> Disk {
        let ballast = database.with_file_name(BALLAST);
        Disk { database: database.into(), ballast_bytes: file_bytes(&ballast), ballast }
    }

    pub fn database_bytes(&self) -> u64 {
        file_bytes(&self.database)
    }

    pub fn ballast_bytes(&self) -> u64 {
        self.ballast_bytes
    }

    /// Without the ballast. If the system cannot tell, it counts as unlimited.
    pub fn free_bytes(&self) -> u64 {
        self.database.parent().and_then(free_bytes).unwrap_or(u64::MAX / 2)
    }

    /// Returns whether the disk was full, and there was ballast to release.
    pub fn release_if_full(&mut self) -> bool {
        let before = self.ballast_bytes;
        if before > 0 && self.free_bytes() < STEP_BYTES {
            self.set_ballast(before.saturating_sub(STEP_BYTES));
        }
        self.ballast_bytes < before
    }

    /// Resizes the ballast, as far as the disk allows.
    pub fn set_ballast(&mut self, bytes: u64) {
        let _ = File::options().create(true).append(true).open(&self.ballast).and_then(|mut file| {
            match bytes.checked_sub(self.ballast_bytes) {
                // `set_len` would make a sparse file, which reserves nothing.
                Some(more) => io::copy(&mut io::repeat(0).take(more), &mut file).map(drop),
                None => file.set_len(bytes),
            }
        });
        self.ballast_bytes = file_bytes(&self.ballast);
    }
}

fn file_bytes(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |file| file.len())
}

#[cfg(unix)]
fn free_bytes(folder: &Path) -> Option<u64> {
    let disk = nix::sys::statvfs::statvfs(folder).ok().filter(|disk| disk.blocks() > 0)?;
    let bytes = u128::from(disk.blocks_available()) * u128::from(disk.fragment_size());
    i64::try_from(bytes).ok().map(i64::unsigned_abs)
}

#[cfg(not(unix))]
fn free_bytes(_: &Path) -> Option<u64> {
    None
}
