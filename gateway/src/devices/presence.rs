//! Whether each device is online, as far as its wills and availability messages have said.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tildemq_plugin::introspection::{Cause, Part};

const OVERHEAD_BYTES: usize = 128;

/// It is a stored format: a field may be added, with a default, and no more.
#[derive(Clone, Serialize, Deserialize)]
pub struct Presence {
    /// `None` while it is online.
    pub offline: Option<Cause>,
    /// In microseconds since 1970.
    pub since: i64,
}

#[derive(Default)]
pub struct Presences {
    by_device: HashMap<Arc<str>, Presence>,
    offline: usize,
    bytes: usize,
    pub most_bytes: usize,
    /// Those that have changed since they were saved.
    pub(super) changed: BTreeSet<Arc<str>>,
}

impl Presences {
    pub fn get(&self, device: &str) -> Option<&Presence> {
        self.by_device.get(device)
    }

    pub fn all(&self) -> HashMap<Arc<str>, Presence> {
        self.by_device.clone()
    }

    pub(super) fn hear(&mut self, part: Part<'_>, arrival: i64) {
        let Some((is_online, devices)) = part.availability() else {
            // A device that reports is online, whatever has been said of it.
            if self.offline > 0
                && part.is_measured()
                && self.get(part.device()).is_some_and(|own| own.offline.is_some())
            {
                self.set(part.device().into(), Presence { offline: None, since: arrival });
            }
            return;
        };
        for (device, cause) in devices {
            let new = match self.get(&device).map(|known| (known.offline, known.since)) {
                Some((Some(earlier), _)) if !cause.overrules(earlier) || !is_online && cause == earlier => {
                    continue;
                }
                Some((Some(_), since)) if !is_online => Presence { offline: Some(cause), since },
                Some((None, _)) if is_online => continue,
                // A hub's return only undoes its will.
                None if is_online && *device != *part.device() => continue,
                _ => Presence { offline: (!is_online).then_some(cause), since: arrival },
            };
            self.set(device, new);
        }
    }

    pub(super) fn set(&mut self, device: Arc<str>, presence: Presence) {
        self.remove(&device);
        self.bytes += OVERHEAD_BYTES + device.len();
        self.offline += usize::from(presence.offline.is_some());
        self.by_device.insert(device.clone(), presence);
        self.changed.insert(device);
        if self.bytes > self.most_bytes {
            self.evict();
        }
    }

    pub(super) fn remove(&mut self, device: &str) {
        if let Some((device, presence)) = self.by_device.remove_entry(device) {
            self.bytes -= OVERHEAD_BYTES + device.len();
            self.offline -= usize::from(presence.offline.is_some());
            self.changed.insert(device);
        }
    }

    /// The newest go first, so that a flood of new topics displaces no device that was known.
    fn evict(&mut self) {
        let mut all: Vec<_> =
            self.by_device.iter().map(|(device, own)| (own.since, device.clone())).collect();
        tiny_sort::stable::sort(&mut all);
        while let Some((_, device)) = all.pop().filter(|_| self.bytes > self.most_bytes / 4 * 3) {
            self.remove(&device);
        }
    }
}
