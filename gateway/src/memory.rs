//! `memory_mb`: the gateway's memory, and how it is shared out among all that clients can fill.

use std::path::Path;

use serde::Deserialize;
use tildemq_plugin::MemoryLimits;

const MIB: usize = 1 << 20;
const MB: u64 = 1_000_000;
/// The program itself, the database's cache, a password check, and one large message while it is understood.
const FIXED_BYTES: usize = 56 * MIB;
/// Less than this leaves the shares too small to work with.
const LEAST_MB: u32 = 96;
/// Where the system does not say how much there is.
const ASSUMED_MB: u32 = 1024;

#[derive(Clone, Copy)]
pub enum Share {
    Connections,
    Sessions,
    Buffers,
    Inbox,
    Wills,
    Backlogs,
    Retained,
    Subscriptions,
    Cache,
    SituationStates,
    SituationPayloads,
    Announcements,
    SparkplugBirths,
    Devices,
    StoredAnnouncements,
    LastMessages,
    Outbox,
    /// A quarter each for the alarms, their log, the notifications that wait, and the commanded points.
    Alarms,
    StoreInMemory,
    /// Each of the history and the spools has one.
    UnwrittenRows,
    Entities,
    /// The readings that wait for a bridge's next summary.
    Summaries,
}

impl Share {
    /// Its percentage of what is not fixed, and the MiB beyond which it does not grow. The percentages leave a fifth
    /// for the backlogs' reserve and the allocator's gaps.
    fn size(self) -> (usize, usize) {
        match self {
            Share::Connections => (10, 80),
            Share::Sessions => (2, 10),
            Share::Buffers => (8, 64),
            Share::Inbox => (1, 4),
            Share::Wills => (1, 16),
            Share::Backlogs => (11, 128),
            Share::Retained => (9, 32),
            Share::Subscriptions => (8, 128),
            Share::Cache => (8, 48),
            Share::SituationStates => (4, 240),
            Share::SituationPayloads => (2, 40),
            Share::Announcements => (3, 20),
            Share::SparkplugBirths => (1, 4),
            Share::Devices => (2, 24),
            Share::StoredAnnouncements => (2, 32),
            Share::LastMessages => (3, 16),
            Share::Outbox => (1, 16),
            Share::Alarms => (2, 24),
            Share::StoreInMemory => (4, 32),
            Share::UnwrittenRows => (1, 8),
            Share::Entities => (1, 8),
            Share::Summaries => (2, 32),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(try_from = "u32")]
pub struct Budget {
    pub megabytes: u32,
}

impl TryFrom<u32> for Budget {
    type Error = String;

    fn try_from(megabytes: u32) -> Result<Budget, String> {
        if megabytes < LEAST_MB {
            Err(format!("it must be {LEAST_MB} or more"))
        } else {
            Ok(Budget { megabytes })
        }
    }
}

impl Default for Budget {
    fn default() -> Budget {
        Machine::read(Path::new("/")).budget()
    }
}

impl Budget {
    pub fn bytes(self, share: Share) -> usize {
        let shared = (self.megabytes as usize).saturating_mul(MB as usize).saturating_sub(FIXED_BYTES);
        let (percent, most) = share.size();
        (shared / 100 * percent).min(most * MIB)
    }

    pub fn for_engine(self) -> MemoryLimits {
        let mut limits = MemoryLimits::default();
        limits.cache = self.bytes(Share::Cache);
        limits.situation_states = self.bytes(Share::SituationStates);
        limits.situation_payloads = self.bytes(Share::SituationPayloads);
        limits.announcements = self.bytes(Share::Announcements);
        limits.sparkplug_births = self.bytes(Share::SparkplugBirths);
        limits.devices = self.bytes(Share::Devices);
        limits
    }

    /// The megabytes that the process can have, if they are fewer than these.
    pub fn exceeds(self) -> Option<u64> {
        let Machine { total, cgroup } = Machine::read(Path::new("/"));
        total
            .into_iter()
            .chain(cgroup)
            .min()
            .map(|bytes| bytes / MB)
            .filter(|most| *most < self.megabytes.into())
    }
}

/// In bytes, as far as Linux tells.
struct Machine {
    total: Option<u64>,
    /// The least limit of the process's control group and those above it.
    cgroup: Option<u64>,
}

impl Machine {
    fn read(root: &Path) -> Machine {
        let read = |path: &Path| std::fs::read_to_string(root.join(path)).unwrap_or_default();
        let (meminfo, groups) = (read("proc/meminfo".as_ref()), read("proc/self/cgroup".as_ref()));
        let kibibytes = meminfo.lines().find_map(|line| line.strip_prefix("MemTotal:")?.strip_suffix("kB"));
        let mut limits = Vec::<u64>::new();
        for (controllers, group) in groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"))
        {
            let (mount, file) = match controllers {
                "" => ("sys/fs/cgroup", "memory.max"),
                "memory" => ("sys/fs/cgroup/memory", "memory.limit_in_bytes"),
                _ => continue,
            };
            let texts =
                Path::new(group).ancestors().map(|group| read(&Path::new(mount).join(group).join(file)));
            limits.extend(texts.filter_map(|text| text.trim().parse::<u64>().ok()));
        }
        let total = kibibytes.and_then(|text| text.trim().parse::<u64>().ok()).map(|count| count << 10);
        Machine { total, cgroup: limits.into_iter().min() }
    }

    /// Half of the machine's memory, or nine tenths of the control group's if that is less.
    fn budget(&self) -> Budget {
        let bytes = self
            .total
            .map(|total| total / 2)
            .into_iter()
            .chain(self.cgroup.map(|limit| limit / 10 * 9))
            .min();
        let megabytes = bytes.map_or(ASSUMED_MB, |bytes| u32::try_from(bytes / MB).unwrap_or(u32::MAX));
        Budget { megabytes: megabytes.max(LEAST_MB) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_follows_the_machine_and_the_tightest_control_group() {
        let machine = ("proc/meminfo", "MemTotal:        1953125 kB\nMemFree: 1 kB\n");
        let service = ("proc/self/cgroup", "0::/system.slice/tildemq.service\n");
        let own = |limit| ("sys/fs/cgroup/system.slice/tildemq.service/memory.max", limit);
        let version_1 = ("proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n");
        for (files, expected) in [
            (&[][..], ASSUMED_MB),
            (&[machine], 1000),
            (&[machine, service, own("max\n")], 1000),
            (&[machine, service, own("1200000000\n")], 1000),
            (&[machine, service, own("500000000\n")], 450),
            (
                &[
                    machine,
                    service,
                    own("500000000\n"),
                    ("sys/fs/cgroup/system.slice/memory.max", "300000000\n"),
                ],
                270,
            ),
            (&[machine, ("proc/self/cgroup", "0::/\n"), ("sys/fs/cgroup/memory.max", "200000000\n")], 180),
            (&[machine, version_1, ("sys/fs/cgroup/memory/memory.limit_in_bytes", "400000000\n")], 360),
            (&[machine, service, own("1000000\n")], LEAST_MB),
        ] {
            let root = tempfile::tempdir().unwrap();
            for (path, text) in files.iter().map(|(path, text)| (root.path().join(path), text)) {
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                std::fs::write(path, text).unwrap();
            }
            assert_eq!(Machine::read(root.path()).budget().megabytes, expected, "{files:?}");
        }
    }
}
