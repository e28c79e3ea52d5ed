//! Reads situations' remembered messages again, when they may be of other devices than they were, or mean something else.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Engine;
use crate::matcher::QueryId;
use crate::message::name_apart;
use crate::resolve::Whose;
use crate::situation::{Group, Heard, Origin, Record, Report, Reread, Watch};

impl Engine {
    /// Moves the state of a device, or of all, to the devices that its messages read as now.
    pub(super) fn reidentify(&mut self, device: Option<&str>) {
        self.read_groups_again(&|watch| {
            device.map_or_else(|| watch.groups.keys().cloned().collect(), |device| watch.keys_of(device))
        });
    }

    pub(super) fn read_groups_again(&mut self, keys: &dyn Fn(&Watch) -> BTreeSet<Arc<str>>) {
        let mut ids: Vec<QueryId> = self.situations.watches.keys().copied().collect();
        tiny_sort::stable::sort(&mut ids);
        let current = std::mem::take(&mut self.parts);
        for id in ids {
            self.with_watch(id, |engine, watch| {
                let keys = keys(watch);
                let shared = &mut engine.situations.shared;
                let groups = keys
                    .into_iter()
                    .filter_map(|key| Some((key.clone(), watch.remove(&key, shared)?)))
                    .collect();
                engine.put_back(watch, groups, false);
            });
        }
        self.parts = current;
        self.parts.turn_away();
    }

    /// Lends a situation, so that the engine can read messages meanwhile.
    pub(super) fn with_watch(&mut self, id: QueryId, work: impl FnOnce(&mut Engine, &mut Watch)) {
        if let Some(mut watch) = self.situations.watches.remove(&id) {
            work(self, &mut watch);
            self.situations.watches.insert(id, watch);
        }
    }

    /// With `is_restart`, the engine also learns from their messages what it knew of their senders.
    pub(super) fn put_back(&mut self, watch: &mut Watch, groups: Vec<(Arc<str>, Group)>, is_restart: bool) {
        let (now, mut changed) = (self.situations.now() + watch.offset, Vec::new());
        let mut retractions = Vec::new();
        for (key, mut group) in groups {
            let (read, mut retracted) =
                (&mut |record: &_| self.reread(record, watch, is_restart), BTreeSet::new());
            let has_moved = group.reidentify(&watch.definition, now, read, &mut retracted);
            retractions.extend(retracted.into_iter().map(|device| (key.clone(), device)));
            if has_moved {
                changed.push((key, group));
            } else {
                watch.restore(&key, group, &mut self.situations.shared);
            }
        }
        changed.into_iter().for_each(|(key, group)| watch.regroup(&key, group, &mut self.situations.shared));
        retractions.iter().for_each(|(key, device)| watch.retract(key, device, &mut self.situations.shared));
    }

    fn reread(&mut self, record: &Arc<Record>, watch: &Watch, is_restart: bool) -> Vec<Reread> {
        self.read_record(record);
        let (message, mut all) = (record.message(), Vec::new());
        for at in 0..self.parts.list.len() {
            if self.parts.list[at].shape.readings().is_empty()
                && self.parts.list[at].shape.model.sender.availability.is_none()
            {
                continue;
            }
            let stated = self.timestamps(at, &message).map(|stamps| stamps.stated);
            let Engine { situations, matcher, resolver, parts, lexicon, senders, .. } = self;
            parts.turn_to(at, matcher);
            let (part, resolved) = (&parts.list[at], parts.resolved(at, resolver, lexicon));
            let evaluation = matcher.evaluation(&part.plan, resolved);
            let apart = message.is_apart.then(|| name_apart(message.topic, resolved.whose.source));
            let whose = Whose { source: apart.as_deref().unwrap_or(resolved.whose.source), ..resolved.whose };
            let budget = &situations.budgets[0];
            let own = if parts.is_split() && record.part.is_none() {
                // What has fired is to clear under the source that it fired with.
                let whose = Whose { source: &record.source, ..whose };
                Record::of_part(&message, (resolved.document, whose), record.when, budget, || record.clone())
                    .into()
            } else if *record.device == *whose.device {
                record.clone()
            } else {
                record.of_device(whose.device).into()
            };
            let (topic, device, sender) = (message.topic, whose.device, part.shape.identity.sender);
            if is_restart {
                let when = situations.clocks.restore((topic, device), record.when, situations.epoch);
                situations.order.admit_all(&evaluation, when, stated, &mut Vec::new());
                situations.owners.restore(topic, device, message.is_apart);
                if message.is_retained || part.shape.relay.is_some() {
                    situations.owners.note_retained(topic, device);
                }
            }
            senders.note_past(&parts.sender(part, message.client), part.shape.identity.place);
            let heard = Heard {
                evaluation: &evaluation,
                origin: Origin {
                    topic,
                    source: whose.source,
                    device,
                    sender,
                    when: record.when,
                    is_only_topic: resolved.is_only_topic(),
                    is_sign_of_life: false,
                    is_replay: true,
                },
                old: &[],
                original_topic: None,
                causes: &[],
                record: &|_| Arc::clone(&own),
            };
            let mut report = Report::default();
            report.read(&heard, watch.id, &watch.definition, false);
            all.push(Reread { record: own, sender, report });
        }
        all
    }
}
