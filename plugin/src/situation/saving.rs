//! A situation's state as rows that outlast a restart. Its clock stands still in between.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Situations;
use super::group::Group;
use super::record::Record;
use crate::matcher::QueryId;
use crate::query::{Form, Micros};

const VERSION: u32 = 1;

/// The row with the empty name. It is saved with any other.
#[derive(Serialize, Deserialize)]
struct Head {
    version: u32,
    /// The state of another query would mean nothing.
    query: String,
    now: Micros,
    /// Some groups may not have been saved since then.
    #[serde(default)]
    saved_in_full: Option<Micros>,
    #[serde(rename = "unheard", default, skip_serializing_if = "Vec::is_empty")]
    delayed: Vec<Arc<Record>>,
}

fn to_cbor(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).expect("memory takes any bytes");
    bytes
}

impl Situations {
    pub fn save(&mut self, id: QueryId, in_full: bool) -> Vec<(String, Option<Vec<u8>>)> {
        let Some(watch) = self.watches.get_mut(&id) else { return Vec::new() };
        let now = self.shared.now + watch.offset;
        if in_full || watch.saved_in_full.is_none() {
            watch.saved_in_full = Some(now);
        }
        let changed =
            watch.changes.get_or_insert_default().extract_if(.., |_, is_urgent| *is_urgent || in_full);
        let mut rows: Vec<_> = changed
            .map(|(key, _)| (key.to_string(), watch.groups.get(&key).map(|entry| to_cbor(&entry.group))))
            .collect();
        let has_timer =
            || watch.groups.values().any(|entry| entry.group.deadline(&watch.definition, 0).is_some());
        if !rows.is_empty() || watch.delayed.needs_saving(in_full) || in_full && has_timer() {
            let head = Head {
                version: VERSION,
                query: watch.definition.text.clone(),
                now,
                saved_in_full: watch.saved_in_full,
                delayed: watch.delayed.save(self.shared.now),
            };
            rows.push((String::new(), Some(to_cbor(&head))));
        }
        rows
    }

    /// Returns the messages that it is yet to hear, or `None` if the rows are damaged or another query's.
    pub fn restore(&mut self, id: QueryId, rows: &[(&str, &[u8])]) -> Option<Vec<Arc<Record>>> {
        let watch = self.watches.get_mut(&id)?;
        watch.changes = Some(Default::default());
        let head = rows
            .iter()
            .find(|(key, _)| key.is_empty())
            .and_then(|(_, row)| ciborium::from_reader::<Head, _>(*row).ok());
        let groups = rows.iter().filter(|(key, _)| !key.is_empty());
        let groups: Option<Vec<(_, Group)>> =
            groups.map(|(key, row)| Some((key, ciborium::from_reader(*row).ok()?))).collect();
        let (head, groups) =
            head.filter(|head| head.version == VERSION && head.query == watch.definition.text).zip(groups)?;
        watch.delayed.is_saved = !head.delayed.is_empty();
        watch.offset = head.now - self.shared.now;
        watch.saved_in_full = head.saved_in_full;
        for (key, mut group) in groups {
            // After a crash, a source may have reported at any time since the last full save.
            if let Form::Silence(time) = watch.definition.form {
                group.put_off_silence(head.now - head.saved_in_full.unwrap_or(head.now), head.now + time + 1);
            }
            for Record { topic, source, when, is_retained, is_apart, .. } in
                group.contributions().iter().map(|one| &*one.record)
            {
                self.clocks.restore((topic, source), *when, self.epoch);
                self.sources.restore(topic, source, *is_apart);
                if *is_retained {
                    self.sources.note_retained(topic, source);
                }
            }
            watch.restore(key, group, &mut self.shared);
        }
        Some(head.delayed)
    }
}
