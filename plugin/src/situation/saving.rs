//! A situation's state as rows that outlast a restart. Its clock stands still in between.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Situations;
use super::group::Group;
use super::record::Record;
use super::reporting::{Reporting, is_set};
use crate::matcher::{Definition, QueryId};
use crate::query::{Form, Micros, SECOND};

/// Version 1 kept its state by source, and had no points. It is [moved to devices](super::regrouping) when it is read.
const VERSION: u32 = 2;
const LONGEST_DOWNTIME: Micros = 31 * 86_400 * SECOND;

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
    /// What `now` was by the wall clock.
    #[serde(default)]
    wall: Option<Micros>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reporting: Option<Reporting>,
}

pub struct Saved {
    pub groups: Vec<(Arc<str>, Group)>,
    /// The messages that the situation is yet to hear.
    pub delayed: Vec<Arc<Record>>,
}

fn to_cbor(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).expect("memory takes any bytes");
    bytes
}

/// How far the situation's clock is to move for the time since it was saved, and how much of that comes after a report
/// that it owes. Meters have run on, and what they have added is not to seem sudden. A report's window is its period's.
fn downtime(head: &Head, definition: &Definition, wall: Micros) -> (Micros, Micros) {
    let (Form::Aggregate(aggregate), Some(saved)) = (definition.form, head.wall.filter(|wall| is_set(*wall)))
    else {
        return (0, 0);
    };
    let period = definition.options.period.as_ref().filter(|_| aggregate.window.is_some());
    if !definition.form.is_trend() && period.is_none() {
        return (0, 0);
    }
    // A clock that is years ahead must not make it forget its meters.
    let whole = (wall - saved).clamp(0, LONGEST_DOWNTIME + aggregate.window.unwrap_or(0));
    let owed = period.map(|period| period.up_to(wall - 1)).filter(|boundary| *boundary > saved);
    (whole, owed.map_or(0, |boundary| whole.min(wall - boundary)))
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
            || watch.groups.values().any(|entry| entry.group.deadline(&watch.definition, 0, None).is_some());
        if std::mem::take(&mut watch.reporting.is_unsaved)
            || !rows.is_empty()
            || watch.delayed.needs_saving(in_full)
            || in_full && has_timer()
        {
            let head = Head {
                version: VERSION,
                query: watch.definition.text.clone(),
                now,
                saved_in_full: watch.saved_in_full,
                delayed: watch.delayed.save(self.shared.now),
                wall: Some(self.shared.now + self.shared.wall_offset),
                reporting: watch.definition.options.period.as_ref().map(|_| watch.reporting.clone()),
            };
            rows.push((String::new(), Some(to_cbor(&head))));
        }
        rows
    }

    /// Has the next [save](Self::save) give all of a situation's groups.
    pub fn mark_changed(&mut self, id: QueryId) {
        let Some(watch) = self.watches.get_mut(&id) else { return };
        watch.changes.get_or_insert_default().extend(watch.groups.keys().map(|key| (key.clone(), true)));
        watch.reporting.is_unsaved = true;
    }

    /// Sets a situation's clock by its rows, and returns what they hold. `None` if they are damaged or another query's.
    pub fn read_rows(&mut self, id: QueryId, rows: &[(&str, &[u8])]) -> Option<Saved> {
        let watch = self.watches.get_mut(&id)?;
        watch.changes = Some(Default::default());
        let head = rows
            .iter()
            .find(|(key, _)| key.is_empty())
            .and_then(|(_, row)| ciborium::from_reader::<Head, _>(*row).ok());
        let groups = rows.iter().filter(|(key, _)| !key.is_empty());
        let groups: Option<Vec<(_, Group)>> =
            groups.map(|(key, row)| Some(((*key).into(), ciborium::from_reader(*row).ok()?))).collect();
        let is_usable =
            |head: &Head| (1..=VERSION).contains(&head.version) && head.query == watch.definition.text;
        let (head, mut groups) = head.filter(is_usable).zip(groups)?;
        watch.delayed.is_saved = !head.delayed.is_empty();
        let (downtime, after_report) =
            downtime(&head, &watch.definition, self.shared.now + self.shared.wall_offset);
        watch.offset = head.now + downtime - after_report - self.shared.now;
        if let Some(reporting) = head.reporting.clone() {
            watch.cancel_report(&mut self.shared);
            watch.reporting = reporting;
            watch.reporting.downtime = after_report;
            self.calendar.outdate();
            self.new_reports.retain(|other| *other != id);
        }
        watch.saved_in_full = head.saved_in_full;
        // After a crash, a device may have reported at any time since the last full save.
        if let Form::Silence(time) = watch.definition.form {
            let unsaved = head.now - head.saved_in_full.unwrap_or(head.now);
            groups.iter_mut().for_each(|(_, group)| group.put_off_silence(unsaved, head.now + time + 1));
        }
        Some(Saved { groups, delayed: head.delayed })
    }
}
