//! Notices when a point that can be set has changed. `restore` gives back what its last message says, so that must not
//! wait an hour to be stored.

use std::hash::BuildHasher;

use foldhash::{HashMap, HashSet};
use tildemq_plugin::Event;

const MAX_KINDS: usize = 20_000;

#[derive(Default)]
pub struct SettableValues {
    /// Some rule restores.
    pub is_needed: bool,
    /// By kind of message: a digest of its values, if it has any, and the revision of the engine that read it.
    digests: HashMap<u64, (Option<u64>, u64)>,
    pub(super) changed: HashSet<u64>,
}

impl SettableValues {
    pub(super) fn hear(&mut self, kind: u64, event: &Event<'_>) {
        let Some(revision) = event.parts().next().map(|part| part.revision()) else { return };
        if self.digests.get(&kind) == Some(&(None, revision)) {
            return;
        } else if self.digests.len() >= MAX_KINDS {
            self.digests.clear();
        }
        let values: Vec<_> = event
            .parts()
            .flat_map(|part| part.writables())
            .map(|point| point.value.map(f64::to_bits))
            .collect();
        let digest = (!values.is_empty()).then(|| self.digests.hasher().hash_one(values));
        let earlier = self.digests.insert(kind, (digest, revision)).and_then(|(digest, _)| digest);
        if digest.is_some() && digest != earlier && self.changed.len() < MAX_KINDS {
            self.changed.insert(kind);
        }
    }
}
