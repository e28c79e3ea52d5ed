//! Keeps a rule from being cleared by its own command.
//!
//! A radiator that is turned down stops heating, which would end "open while heating", and turn it up again. So while a
//! group is held, what its equipment is doing counts as it was. The real samples are heard when it is released.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::SharedState;
use super::answers::Answers;
use super::group::Step;
use super::hearing::Hearing;
use super::record::Record;
use super::report::{Heard, Origin, Report, Sample};
use super::watch::Watch;
use crate::decode::NodeId;
use crate::lexicon::is_output;
use crate::query::{Form, MAX_PREDICATES};
use crate::resolve::Resolved;

const MAX_KEPT_SAMPLES: usize = 256;

pub struct Held {
    /// Those that were commanded, each with its device.
    points: Vec<(String, u64)>,
    /// Only their own devices show an effect.
    is_narrow: bool,
    /// By device and point, the latest sample that was kept from the group.
    kept: BTreeMap<(Arc<str>, u64), Kept>,
}

struct Kept {
    report: Report,
    sender: u64,
    record: Arc<Record>,
}

impl Held {
    pub fn new(points: Vec<(String, u64)>, is_narrow: bool) -> Held {
        Held { points, is_narrow, kept: BTreeMap::new() }
    }

    pub fn is_effect(&self, message: Resolved<'_>, node: NodeId, point: u64) -> bool {
        if self.is_narrow && self.points.iter().all(|(device, _)| device != message.whose.device) {
            return false;
        }
        let mut readings = message.shape.readings().iter().filter(|reading| reading.node == node);
        readings.any(|reading| reading.quantity.as_ref().is_some_and(|quantity| is_output(&quantity.name)))
            || self.points.iter().any(|(device, own)| *own == point && device == message.whose.device)
    }
}

impl Watch {
    /// No command makes a device silent.
    pub fn can_be_held(&self) -> bool {
        !matches!(self.definition.form, Form::Reading | Form::Silence(_) | Form::Offline | Form::Unchanged(_))
    }

    pub fn hold(&mut self, key: &str, held: Held) {
        let kept = self.held.remove(key).map(|earlier| earlier.kept).unwrap_or_default();
        self.held.insert(key.into(), Held { kept, ..held });
    }

    /// Replaces the samples that are effects by those that their points had.
    pub(super) fn keep_effects(&mut self, heard: &Heard<'_>, key: &str, report: &mut Report) {
        let Some(held) = self.held.get_mut(key).filter(|_| (self.sees)(heard.origin.topic)) else { return };
        let points = self.groups.get(key).and_then(|entry| entry.group.devices.get(heard.origin.device));
        let (context, scores, message) = (report.context, report.scores, heard.evaluation.message());
        report.samples.retain_mut(|sample| {
            if sample.is_of_site || !held.is_effect(message, sample.node.into(), sample.point) {
                return true;
            }
            let record = (heard.record)(&self.account);
            let name = (record.device.clone(), sample.point);
            if held.kept.len() < MAX_KEPT_SAMPLES || held.kept.contains_key(&name) {
                let answers = context.or(sample.answers);
                let report = Report { samples: vec![*sample], context, answers, scores, supply: None };
                held.kept.insert(name, Kept { report, sender: heard.origin.sender, record });
            }
            let earlier = points.and_then(|points| {
                points.0.iter().find(|point| point.key() == (sample.channel, sample.point))
            });
            earlier.map(|earlier| *sample = Sample { is_held: true, ..earlier.sample }).is_some()
        });
        report.answers = report.samples.iter().map(|sample| sample.answers).fold(context, Answers::or);
        for sample in report.samples.iter().filter(|sample| sample.is_held) {
            let answered = (0..MAX_PREDICATES).filter(|at| sample.answers.truth(*at).is_some());
            answered.for_each(|at| report.scores[at] = sample.score);
        }
    }

    pub fn release(&mut self, key: &str, shared: &mut SharedState) {
        for Kept { report, sender, record } in
            self.held.remove(key).into_iter().flat_map(|held| held.kept.into_values())
        {
            let Record { topic, source, device, when, .. } = &*record;
            let origin = Origin {
                is_only_topic: record.device[..] == record.topic[..],
                topic,
                source,
                device,
                sender,
                when: *when,
                is_sign_of_life: false,
                is_replay: true,
            };
            let hearing = Hearing {
                origin,
                report: &report,
                has_room: shared.has_room(self),
                record: &|| record.clone(),
            };
            self.step(key, Step::Hear(&hearing), shared);
        }
    }
}
