//! What a rule's firings and clearings mean for its alarms, its channels and the points that it sets.

use std::collections::BTreeMap;

use tildemq_plugin::control::Scope;
use tildemq_plugin::introspection::Summary;
use tildemq_plugin::{Engine, SituationState, topic_matches};

use super::facts::{self, Facts};
use super::{Action, Rule, RuleRunner};
use crate::alarms::{Name, Step, Subject, Time};
use crate::control::{FAULT_PREFIX, Fault, Manner, Order};
use crate::delivery::Trigger;
use crate::devices::LastMessages;
use crate::notifications::{Kind, Notice, Severity, wording};
use crate::report::Loss;
use crate::tables::{Sheet, Table};

const MAX_REPORT_ROWS: usize = 1_000;

/// What rules act with.
pub struct Context<'a> {
    pub engine: &'a mut Engine,
    pub messages: &'a LastMessages,
    pub time: Time,
}

impl Context<'_> {
    pub(super) fn order<'r>(&self, rule: &'r str) -> Order<'r> {
        Order { rule, wall: self.time.wall, now: self.time.uptime }
    }
}

fn steps(rule: &Rule, facts: Option<&Facts>) -> Vec<Step> {
    rule.actions.iter().filter_map(|action| action.step(facts)).collect()
}

fn summary(trigger: &Trigger) -> Summary {
    trigger.summary.as_deref().cloned().unwrap_or_default()
}

fn subject(rule: &Rule, trigger: &Trigger) -> Subject {
    Subject {
        rule: rule.name.clone(),
        topics: rule.topics.clone(),
        severity: rule.severity(),
        summary: summary(trigger),
    }
}

pub fn nothing_to_set(set: &str) -> String {
    format!("`{set}` binds no point; without `by room` or `by *`, a rule sets only the device that has fired")
}

/// What a step tells of a delivery that has no alarm.
pub fn notice(rule: &Rule, trigger: &Trigger, step: Step, engine: &Engine) -> Notice {
    let mut notice = Notice {
        text: step.text,
        ..Notice::new(facts::kind(trigger), &rule.name, rule.severity(), summary(trigger))
    };
    let table = (notice.kind == Kind::Report)
        .then(|| serde_json::from_slice::<Table>(&trigger.delivery.payload).ok());
    if let Some(mut table) = table.flatten() {
        let omitted = table.omitted + table.rows.len().saturating_sub(MAX_REPORT_ROWS);
        table.rows.truncate(MAX_REPORT_ROWS);
        let mut sheet = Sheet::default();
        sheet.add(&table, None);
        notice.table =
            sheet.cells().iter().map(|row| row.iter().map(|cell| wording::text(cell)).collect()).collect();
        let clock = wording::Clock { zone: engine.zone(), now: jiff::Timestamp::UNIX_EPOCH };
        let period = table
            .start()
            .map(|from| format!("From {} to {}", clock.time(from), clock.time(notice.summary.time)));
        let more = (omitted > 0).then(|| format!("{omitted} more rows are left out."));
        notice.text = Some(notice.text.into_iter().chain(period).chain(more).collect::<Vec<_>>().join("\n"));
    }
    notice
}

impl RuleRunner {
    /// Raises or clears the alarm, or else notifies at once. A clearing also gives back the points that were set.
    pub(super) fn respond(
        &mut self,
        position: usize,
        trigger: &Trigger,
        facts: &Facts,
        context: &mut Context<'_>,
    ) {
        let (rule, state) = (&self.running[position].rule, trigger.delivery.situation_state());
        let (name, steps) =
            ((rule.name.clone(), trigger.group.clone().unwrap_or_default()), steps(rule, Some(facts)));
        match state {
            Some(SituationState::Fired) if rule.severity() != Severity::None => {
                return self.alarms.raise(name, subject(rule, trigger), steps, context.time);
            }
            Some(SituationState::Cleared) => {
                self.control.release(&name, context.order(&rule.name));
                if self.alarms.clear(&name, summary(trigger), Some(steps.clone()), context.time) {
                    return;
                }
            }
            _ => {}
        }
        let is_due = |step: &Step| {
            step.after_seconds == 0
                && if trigger.is_clearing() { step.tells_clearing } else { step.tells_firing }
        };
        for step in steps.into_iter().filter(is_due) {
            let channel = step.channel.clone();
            self.alarms.outbox.push(
                &channel,
                notice(rule, trigger, step, context.engine),
                context.time.uptime,
            );
        }
    }

    /// For a change that a cool-down keeps from the actions. Its alarm is listed and escalated all the same.
    pub(super) fn respond_quietly(&mut self, position: usize, trigger: &Trigger, time: Time) {
        let rule = &self.running[position].rule;
        let name = (rule.name.clone(), trigger.group.clone().unwrap_or_default());
        if trigger.is_clearing() {
            self.alarms.clear(&name, summary(trigger), None, time);
        } else if rule.severity() != Severity::None {
            let mut escalations = steps(rule, Some(&Facts::new(trigger, &rule.name)));
            escalations.retain(|step| step.after_seconds > 0);
            self.alarms.raise(name, subject(rule, trigger), escalations, time);
        }
    }

    pub fn tick_alarms(&mut self, context: &mut Context<'_>) {
        self.alarms.tick(context.time, &mut |(rule, group)| {
            let running = self.running.iter().find(|running| running.rule.name == *rule)?;
            context.engine.summary_now(running.query, group)
        });
    }

    /// The error names the devices to which nothing could be sent. The others have their commands.
    pub(super) fn set_points(
        &mut self,
        position: usize,
        action: &Action,
        trigger: &Trigger,
        context: &mut Context<'_>,
    ) -> anyhow::Result<()> {
        let (running, Some((set, to))) = (&self.running[position], action.goal()) else { return Ok(()) };
        let (rule, device) =
            (&running.rule, trigger.summary.as_ref().and_then(|summary| summary.device.as_deref()));
        let scope = match (facts::kind(trigger), &trigger.group) {
            (Kind::Report, _) => Scope::All,
            (_, Some(group)) => Scope::Group(running.query, Some(group)),
            (_, None) => Scope::Device(device.unwrap_or_default()),
        };
        let topics = action.topics.as_ref().unwrap_or(&rule.topics);
        let (messages, sees) = (&mut context.messages.current(), &|topic: &str| topic_matches(topics, topic));
        let targets = self
            .finder
            .find(context.engine, (set, &to), scope, messages, sees)
            .map_err(anyhow::Error::msg)?;
        let active = trigger
            .group
            .clone()
            .filter(|_| facts::kind(trigger) == Kind::Fired)
            .map(|group| (rule.name.clone(), group));
        let manner = match active {
            Some(name) if action.restore => Manner::Holding(name),
            active => Manner::Lasting(active),
        };
        if targets.is_empty() {
            // A room may rightly have no radiator.
            let place = trigger
                .summary
                .as_deref()
                .filter(|summary| !summary.place.is_empty())
                .and_then(wording::place);
            let place = place.ok_or_else(|| anyhow::anyhow!(nothing_to_set(set)))?;
            self.report.warn(
                "nothing to set",
                (&rule.name, &place),
                format_args!("{:?}: `{set}` binds no point for {place:?}", rule.name),
            );
        }
        let mut faults = Vec::new();
        for target in &targets {
            if let Ok((point, value, true)) = &target.outcome {
                let unit = point.unit.as_deref().unwrap_or_default();
                let details =
                    format_args!("{:?}: {:?} goes no further than {value} {unit}", rule.name, target.device);
                self.report.warn("command out of range", (&rule.name, &target.device), details);
            }
            let outcome = self.control.command(target, &manner, context.order(&rule.name));
            faults.extend(outcome.err().map(|error| format!("{}, {}: {error}", target.device, target.point)));
        }
        let more = if faults.len() > 1 { format!(" (and {} more)", faults.len() - 1) } else { String::new() };
        faults.first().map_or(Ok(()), |first| Err(anyhow::anyhow!("nothing was sent to {first}{more}")))
    }

    /// Passes on what has become of commanded points. Returns whether a situation may have cleared by that.
    pub fn follow_points(&mut self, context: &mut Context<'_>) -> bool {
        for Fault { name, summary, is_over } in std::mem::take(&mut self.control.faults) {
            if is_over {
                self.alarms.clear(&name, summary, None, context.time);
                continue;
            }
            let own = self.running.iter().find(|running| running.rule.name == name.0);
            let mut steps = own.map_or(Vec::new(), |running| steps(&running.rule, None));
            steps.retain(|step| step.tells_firing);
            let general = self
                .control
                .settings
                .notify
                .clone()
                .filter(|channel| steps.iter().all(|step| step.channel != *channel));
            steps.extend(general.map(|channel| Step {
                channel,
                tells_firing: true,
                tells_clearing: true,
                ..Step::default()
            }));
            let text =
                format_args!("{:?} (rule {:?})", summary.device.as_deref().unwrap_or_default(), name.0);
            self.report.warn("command had no effect", &name, text);
            let subject = Subject {
                rule: name.0.clone(),
                topics: super::every_topic(),
                severity: Severity::High,
                summary,
            };
            self.alarms.raise(name, subject, steps, context.time);
        }
        let mut has_released = false;
        for name in std::mem::take(&mut self.control.regrouped) {
            let Some(running) = self.running.iter().find(|running| running.rule.name == name.0) else {
                continue;
            };
            let undoes = |action: &Action| {
                action.restore || action.set.is_some() && action.is_due(Some(SituationState::Cleared))
            };
            match self.control.points_of(&name) {
                points if points.is_empty() => {
                    context.engine.release(running.query, &name.1);
                    has_released = true;
                }
                points => context.engine.hold(
                    running.query,
                    &name.1,
                    points,
                    running.rule.actions.iter().any(undoes),
                ),
            }
        }
        has_released
    }

    /// Gives an edited or restored rule's active groups the alarms that it now asks for.
    pub(super) fn renew_alarms(&mut self, position: usize, context: &mut Context<'_>) {
        let running = &self.running[position];
        let has_alarms = running.rule.severity() != Severity::None && context.engine.can_clear(running.query);
        let active = if has_alarms {
            context.engine.active(running.query, usize::MAX, &|_| true).latest
        } else {
            Vec::new()
        };
        for firing in
            active.into_iter().rev().filter(|firing| running.cooldowns.waiting(&firing.group).is_none())
        {
            let (name, trigger) = ((running.rule.name.clone(), firing.group.clone()), Trigger::from(firing));
            let steps = steps(&running.rule, Some(&Facts::new(&trigger, &running.rule.name)));
            self.alarms.raise(name, subject(&running.rule, &trigger), steps, context.time);
        }
    }

    /// Ends the alarms and gives back the points of groups that are not active, as when a rule's rows were damaged.
    pub fn drop_orphans(&mut self, context: &mut Context<'_>) {
        let rules: BTreeMap<_, _> =
            self.running.iter().map(|running| (&running.rule.name, running)).collect();
        let active_rule = |(rule, group): &Name| {
            rules.get(rule).filter(|running| context.engine.is_active(running.query, group))
        };
        let is_orphan = |name: &Name| {
            !name.1.starts_with(FAULT_PREFIX)
                && active_rule(name).is_none_or(|running| running.rule.severity() == Severity::None)
        };
        let orphans = self.alarms.all().filter(|(name, alarm)| alarm.cleared.is_none() && is_orphan(name));
        let orphans: Vec<_> =
            orphans.map(|(name, alarm)| (name.clone(), alarm.subject.summary.clone())).collect();
        for (name, summary) in orphans {
            let summary = Summary { time: context.time.wall, reason: Some("rule".into()), ..summary };
            self.alarms.clear(&name, summary, None, context.time);
        }
        for name in self.control.claimants() {
            if active_rule(&name).is_none() {
                self.control.release(&name, context.order(&name.0));
            }
            // A new engine holds nothing yet.
            self.control.regrouped.insert(name);
        }
    }

    pub(super) fn note_outcome(&mut self, (position, at): (usize, usize), outcome: anyhow::Result<()>) {
        let running = &mut self.running[position];
        let (rule, record) = (&running.rule, &mut running.record);
        let (action, cause) = (&rule.actions[at], outcome.err().map(|error| format!("{error:#}")));
        if let Some(cause) = &cause {
            self.report.lost(Loss::ActionFailed, &format!("{}: {cause}", rule.name));
        }
        // A webhook has only been queued.
        if cause.is_some() || !action.is_webhook() {
            record.note(rule, action, cause);
        }
    }
}
