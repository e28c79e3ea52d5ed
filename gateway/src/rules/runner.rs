//! The rule runner: from a delivery to its actions, with cooldowns and a guard against loops.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use tildemq_plugin::{Engine, Occurrence, QueryId, topic_matches};
use tokio::sync::Notify;

use super::running::{Record, RuleId, Running};
use super::{Action, Context, Facts, Outbox, RenderedAction, Rule, Try};
use crate::alarms::{Alarm, Alarms, State};
use crate::control::{Controller, Finder};
use crate::delivery::Trigger;
use crate::history::number_at;
use crate::input::OWN_CLIENT;
use crate::metrics::Metric;
use crate::mqtt::{Message, Outcome, QoS, qos};
use crate::report::{Loss, Report};
use crate::router::{Observer, Routed};
use crate::store::Store;

/// How often rules' state is saved in full. What a restart must not lose is saved at once.
const SAVE_INTERVAL: Duration = Duration::from_secs(300);
/// A small state that has changed is saved sooner, since a crash sets an aggregate's values back to the last save.
const LEAST_SAVE_INTERVAL: Duration = Duration::from_secs(5);
const SAVED_BYTES_A_SECOND: u64 = 2048;
/// How often the counts of rules with plain queries are saved.
const COUNT_INTERVAL: Duration = Duration::from_secs(10);
/// The most messages that rules publish on account of one.
const MAX_CASCADE: usize = 10_000;

/// The rules whose actions have led to a message.
pub type Chain = Arc<[RuleId]>;

pub struct Publication {
    pub message: Message,
    pub chain: Chain,
    /// Of a delivery that is published as it is.
    pub original_topic: Option<String>,
}

pub struct RuleRunner {
    pub(super) running: Vec<Running>,
    pub(super) store: Store,
    pub(super) report: Report,
    last_id: u64,
    /// Rules have been restored, and their alarms not yet compared with them.
    pub(super) has_restored: bool,
    /// Deliveries that have not been acted on. Both queues are empty between two messages.
    triggers: VecDeque<(RuleId, Trigger, Chain)>,
    publications: VecDeque<Publication>,
    pub outbox: Outbox,
    pub call_queued: Arc<Notify>,
    pub alarms: Alarms,
    pub control: Controller,
    pub(super) finder: Finder,
    /// How many messages have been published since the queues were last empty.
    cascade: usize,
    actions: u64,
    /// When the situations' state and the counts were last saved.
    saved: Duration,
    counts_saved: Duration,
}

/// The runner, as it listens to one message and what that leads to.
pub struct Listening<'a> {
    runner: &'a mut RuleRunner,
    chain: &'a [RuleId],
}

impl Observer for Listening<'_> {
    fn on_message(&mut self, routed: &Routed<'_>, outcome: &mut Outcome) {
        for Running { id, rule, query, is_summarised, .. } in &self.runner.running {
            if routed.matches(*query, |topic| topic_matches(&rule.topics, topic))
                && !routed.publisher.is_replay()
            {
                for trigger in Trigger::of_match(routed.event, *query, routed.input.topic, *is_summarised) {
                    outcome.has_subscriber = true;
                    self.runner.triggers.push_back((*id, trigger, self.chain.into()));
                }
            }
        }
        if !self.runner.control.is_empty() && routed.input.client != OWN_CLIENT {
            let wall = number_at(routed.input.arrival);
            routed.event.parts().for_each(|part| self.runner.control.hear(part, wall, routed.now));
        }
    }

    fn on_occurrence(&mut self, occurrence: &Occurrence, is_replay: bool, outcome: &mut Outcome) {
        // A replay is no new match. But a state that it changes is true, and nothing else may come to say so.
        if !is_replay || occurrence.delivery.situation_state().is_some() {
            outcome.has_subscriber |= self.runner.offer_occurrence(occurrence, self.chain);
        }
    }
}

impl RuleRunner {
    pub fn new(store: Store, report: Report) -> RuleRunner {
        let (running, triggers, publications, call_queued, saved, counts_saved) = Default::default();
        let (outbox, last_id, cascade, actions) = (Outbox::new(store.clone()), 0, 0, 0);
        RuleRunner {
            alarms: Alarms::new(store.clone(), report.clone()),
            control: Controller::new(store.clone()),
            finder: Finder::default(),
            has_restored: false,
            running,
            store,
            report,
            last_id,
            triggers,
            publications,
            outbox,
            call_queued,
            cascade,
            actions,
            saved,
            counts_saved,
        }
    }

    /// `chain` has led to the message.
    pub fn listening<'a>(&'a mut self, chain: &'a [RuleId]) -> Listening<'a> {
        Listening { runner: self, chain }
    }

    /// Those that run, each with its query and what it has done.
    pub fn rules(&self) -> impl Iterator<Item = (&Rule, QueryId, &Record)> {
        self.running.iter().map(|running| (&running.rule, running.query, &running.record))
    }

    pub fn metrics(&self) -> [Metric; 10] {
        let count = |is_counted: fn(&Alarm) -> bool| {
            self.alarms.all().filter(|(_, alarm)| is_counted(alarm)).count() as u64
        };
        [
            Metric::Gauge("alarms/active", count(|alarm| alarm.cleared.is_none() && alarm.shelved.is_none())),
            Metric::Gauge("alarms/unacknowledged", count(|alarm| alarm.state() == State::Unacknowledged)),
            Metric::Gauge("alarms/shelved", count(|alarm| alarm.shelved.is_some())),
            Metric::Gauge("notifications/waiting", self.alarms.outbox.len() as u64),
            Metric::Gauge("notifications/failing_channels", self.alarms.outbox.failing() as u64),
            Metric::Counter("notifications/sent", self.alarms.outbox.sent),
            Metric::Gauge("control/held_points", self.control.held() as u64),
            Metric::Counter("control/commands", self.control.sent),
            Metric::Gauge("rules/waiting_calls", self.outbox.len() as u64),
            Metric::Counter("rules/actions", self.actions),
        ]
    }

    pub(super) fn new_id(&mut self) -> RuleId {
        self.last_id += 1;
        RuleId(self.last_id)
    }

    fn find(&self, id: RuleId) -> Option<&Running> {
        self.running.iter().find(|running| running.id == id)
    }

    pub fn queries_of(&self, chain: &[RuleId]) -> Vec<QueryId> {
        chain.iter().filter_map(|id| Some(self.find(*id)?.query)).collect()
    }

    /// Stores what a restart must not lose.
    pub fn save_changes(&mut self, engine: &mut Engine) {
        self.running.iter_mut().for_each(|running| running.store_state(engine, false));
    }

    pub fn save_all(&mut self, engine: &mut Engine) {
        let _transaction = self.store.transaction();
        for running in &mut self.running {
            running.store_state(engine, true);
            running.store_record();
        }
    }

    /// With `spares_disk`, a small state is saved no sooner than a large one.
    pub fn save_if_due(&mut self, engine: &mut Engine, now: Duration, spares_disk: bool) {
        let elapsed = now.saturating_sub(self.saved);
        let is_worth_saving = || {
            let bytes = self.running.iter().map(Running::state_bytes).sum::<usize>() as u64;
            self.running.iter().any(|rule| engine.has_unsaved_changes(rule.query))
                && bytes <= elapsed.as_secs() * SAVED_BYTES_A_SECOND
        };
        if elapsed >= SAVE_INTERVAL || elapsed >= LEAST_SAVE_INTERVAL && !spares_disk && is_worth_saving() {
            self.saved = now;
            self.save_all(engine);
        } else if now >= self.counts_saved + COUNT_INTERVAL {
            self.counts_saved = now;
            self.running.iter_mut().for_each(Running::store_record);
        }
    }

    /// Tells the rule whose situation this is. Returns whether it is a rule's.
    pub(super) fn offer_occurrence(&mut self, occurrence: &Occurrence, chain: &[RuleId]) -> bool {
        let Some(own) = self.running.iter().find(|running| running.query == occurrence.query) else {
            return false;
        };
        self.triggers.push_back((own.id, occurrence.clone().into(), chain.into()));
        true
    }

    /// The next message that an action has asked for.
    pub fn next_publication(&mut self) -> Option<Publication> {
        if self.publications.is_empty() {
            self.cascade = 0;
        }
        self.publications.pop_front()
    }

    /// Offers the firings that have outlasted their cooldowns.
    pub fn offer_due(&mut self, now: Duration) {
        for running in &mut self.running {
            let due = running.cooldowns.take_due(now).into_iter();
            self.triggers.extend(due.map(|(.., trigger)| (running.id, trigger, Chain::default())));
        }
    }

    #[inline(always)]
    pub fn has_situation_to_act_on(&self) -> bool {
        self.triggers.iter().any(|(_, trigger, _)| trigger.delivery.situation_state().is_some())
    }

    pub fn has_work(&self) -> bool {
        !self.triggers.is_empty() || self.control.has_news()
    }

    /// Acts on all that has been offered. Returns whether a call, a notification or a command was queued.
    pub fn act(&mut self, context: &mut Context<'_>) -> bool {
        let mut has_called = false;
        while let Some((id, trigger, chain)) = self.triggers.pop_front() {
            if let Some(start) = chain.iter().position(|earlier| *earlier == id) {
                let names = chain[start..]
                    .iter()
                    .chain([&id])
                    .filter_map(|id| Some(self.find(*id)?.rule.name.as_str()));
                self.report.lost(Loss::RuleLoop, &names.collect::<Vec<_>>().join(" > "));
            } else if let Some(position) = self.running.iter().position(|running| running.id == id) {
                has_called |= self.act_on(position, trigger, &chain, context);
            }
        }
        has_called
    }

    /// Returns whether a call, a notification or a command was queued.
    pub(super) fn act_on(
        &mut self,
        position: usize,
        trigger: Trigger,
        chain: &[RuleId],
        context: &mut Context<'_>,
    ) -> bool {
        let running = &mut self.running[position];
        let chain: Chain = chain.iter().copied().chain([running.id]).collect();
        let group = trigger.group.clone().filter(|_| trigger.delivery.situation_state().is_some());
        let withdrawals = group
            .as_ref()
            .filter(|_| trigger.is_clearing())
            .and_then(|group| running.withdrawals.remove(group));
        let replaced = withdrawals
            .as_ref()
            .map(|_| running.rule.retained_topics(&trigger, |_| true))
            .unwrap_or_default();
        for topic in withdrawals.into_iter().flatten().filter(|topic| !replaced.contains(topic)) {
            let message = Message { retain: true, ..Message::new(topic, "", QoS::AtLeastOnce) };
            self.publications.push_back(Publication { message, chain: chain.clone(), original_topic: None });
        }
        let change = (group.is_some() && running.rule.cooldown_seconds > 0).then(|| trigger.clone());
        let admitted = running.cooldowns.admit(&running.rule, trigger, context.time.uptime);
        if let Some(group) = &group {
            let firing = admitted.iter().map(|(_, trigger)| trigger).filter(|trigger| !trigger.is_clearing());
            for topic in
                firing.flat_map(|firing| running.rule.retained_topics(firing, Action::retains_by_device))
            {
                running.withdrawals.entry(group.clone()).or_default().push(topic);
            }
            running.store_owed(group);
        }
        let Some((facts, trigger)) = admitted else {
            change.iter().for_each(|change| self.respond_quietly(position, change, context.time));
            return false;
        };
        self.respond(position, &trigger, &facts, context);
        let mut has_queued = false;
        for at in 0..self.running[position].rule.actions.len() {
            let action = &self.running[position].rule.actions[at];
            if !action.is_due(trigger.delivery.situation_state()) {
                continue;
            }
            has_queued |= action.publish.is_none();
            let outcome = match &action.set {
                Some(_) => self.set_points(position, &action.clone(), &trigger, context),
                None if action.is_message() => {
                    self.send((position, at), (&trigger, &facts), &chain, context.time.uptime)
                }
                None => Ok(()),
            };
            self.actions += u64::from(outcome.is_ok());
            self.note_outcome((position, at), outcome);
        }
        let running = &mut self.running[position];
        if !trigger.is_clearing() {
            running.note_firing(trigger);
        }
        if group.is_some() || has_queued {
            running.store_record();
        }
        has_queued
    }

    /// Queues the message or the call of a rule's action.
    fn send(
        &mut self,
        (position, at): (usize, usize),
        (trigger, facts): (&Trigger, &Facts),
        chain: &Chain,
        now: Duration,
    ) -> anyhow::Result<()> {
        let rule = &self.running[position].rule;
        let action = &rule.actions[at];
        let RenderedAction::Publish { topic, payload, qos: level, retain } =
            action.render(facts, &trigger.delivery)?
        else {
            self.call_queued.notify_one();
            return self.outbox.push(&rule.name, action, trigger, now);
        };
        // Only what one action leads to can run away. One moment may rightly set off any number of situations.
        if chain.len() > 1 {
            self.cascade += 1;
            ensure!(
                self.cascade <= MAX_CASCADE,
                "rules have published {MAX_CASCADE} messages on account of one"
            );
        }
        let message = Message { retain, ..Message::new(topic, payload, qos(level)) };
        let original_topic = action.republishes().then(|| trigger.topic.clone());
        self.publications.push_back(Publication { message, chain: chain.clone(), original_topic });
        Ok(())
    }

    /// Reports what webhooks have met with.
    pub fn report_problems(&mut self) {
        for Try { rule, action, cause, is_final } in std::mem::take(&mut self.outbox.tries) {
            let own = self.running.iter_mut().filter(|running| running.rule.name == rule);
            own.for_each(|running| running.record.note(&running.rule, &action, cause.clone()));
            let Some(cause) = cause else { continue };
            match is_final {
                true => self.report.lost(Loss::ActionFailed, &format!("{rule}: {cause}")),
                false => {
                    self.report.warn("webhook will be tried again", &rule, format_args!("{rule:?}: {cause}"))
                }
            }
        }
    }
}
