//! A rule's cool-down: when each source or group may fire again, and the situation that waits for that.

use std::collections::BTreeMap;
use std::time::Duration;

use tildemq_plugin::SituationState;

use super::{Facts, Rule};
use crate::delivery::Trigger;

const MAX_GROUPS: usize = 20_000;

#[derive(Default)]
pub struct Cooldowns(BTreeMap<String, (Duration, Option<Trigger>)>);

impl Cooldowns {
    pub fn waiting(&self, group: &str) -> Option<&Trigger> {
        self.0.get(group)?.1.as_ref()
    }

    /// Restores a firing that was held back before a restart. It is due at once.
    pub fn restore(&mut self, group: &str, waiting: Trigger) {
        self.0.insert(group.into(), (Duration::ZERO, Some(waiting)));
    }

    /// The trigger and its facts, if the rule is to act now.
    pub fn admit(&mut self, rule: &Rule, trigger: Trigger, now: Duration) -> Option<(Facts, Trigger)> {
        let (facts, has_room) = (Facts::new(&trigger, &rule.name), self.0.len() < MAX_GROUPS);
        let group = trigger.group.as_deref().or(facts.all["source"].as_str()).unwrap_or(&trigger.topic);
        let cooldown = self.0.get_mut(group).filter(|(until, waiting)| *until > now || waiting.is_some());
        match (cooldown, trigger.delivery.situation_state()) {
            // Its firing was still held back, so the clearing is dropped too.
            (Some((_, waiting @ Some(_))), Some(SituationState::Cleared)) => {
                *waiting = None;
                return None;
            }
            (_, Some(SituationState::Cleared)) => {}
            (Some((_, waiting)), Some(_)) => {
                *waiting = Some(trigger);
                return None;
            }
            (Some(_), None) => return None,
            (None, _) if rule.cooldown_seconds > 0 && has_room => {
                self.0.insert(group.into(), (now + Duration::from_secs(rule.cooldown_seconds.into()), None));
            }
            (None, _) => {}
        }
        Some((facts, trigger))
    }

    /// The situations that have outlasted their cool-down, each with its end and its group.
    pub fn take_due(&mut self, now: Duration) -> Vec<(Duration, String, Trigger)> {
        let over = self.0.extract_if(.., |_, (until, _)| *until <= now);
        over.filter_map(|(group, (until, waiting))| Some((until, group, waiting?))).collect()
    }
}
