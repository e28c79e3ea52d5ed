//! The rules at work: from a delivery to its actions, with cool-downs and a guard against loops.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use rmqtt::types::QoS;
use tildemq_plugin::{Engine, Event, QueryId, topic_matches};
use tokio::sync::Notify;

use super::message::{Message, qos};
use super::report::{Loss, Report};
use super::running_rule::{RuleId, Running};
use crate::delivery::Trigger;
use crate::rules::{Action, Outbox, Problem, RenderedAction};
use crate::store::Store;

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

pub struct Rules {
    pub running: Vec<Running>,
    last_id: u64,
    /// Deliveries that have not been acted on. Both queues are empty whenever the broker's lock is free.
    triggers: VecDeque<(RuleId, Trigger, Chain)>,
    pub publications: VecDeque<Publication>,
    pub outbox: Outbox,
    pub call_queued: Arc<Notify>,
    /// How many messages have been published since the queues were last empty.
    pub cascade: usize,
    pub actions: u64,
}

impl Rules {
    pub fn new(store: Store) -> Rules {
        let (running, triggers, publications, call_queued) = Default::default();
        let outbox = Outbox::new(store);
        Rules { running, last_id: 0, triggers, publications, outbox, call_queued, cascade: 0, actions: 0 }
    }

    pub fn new_id(&mut self) -> RuleId {
        self.last_id += 1;
        RuleId(self.last_id)
    }

    fn find(&self, id: RuleId) -> Option<&Running> {
        self.running.iter().find(|running| running.id == id)
    }

    pub fn queries_of(&self, chain: &[RuleId]) -> Vec<QueryId> {
        chain.iter().filter_map(|id| Some(self.find(*id)?.query)).collect()
    }

    pub fn store_state(&mut self, engine: &mut Engine, in_full: bool) {
        self.running.iter_mut().for_each(|running| running.store_state(engine, in_full));
    }

    pub fn store_records(&mut self) {
        self.running.iter_mut().for_each(Running::store_record);
    }

    /// Tells the rules whose plain queries a message has matched.
    pub fn offer(&mut self, topic: &str, event: &Event<'_>, chain: &[RuleId]) {
        for Running { id, rule, query, .. } in &self.running {
            let sees = |topic: &str| topic_matches(&rule.topics, topic);
            if event.matched().any(|matched| matched == *query)
                && sees(topic)
                && event.is_news_to(*query, sees)
                && let Some(delivery) = event.render(*query)
            {
                self.triggers.push_back((
                    *id,
                    Trigger { topic: topic.into(), group: None, delivery },
                    chain.into(),
                ));
            }
        }
    }

    /// Tells the rule whose situation this is, if it is a rule's.
    pub fn offer_occurrence(&mut self, query: QueryId, trigger: Trigger, chain: &[RuleId]) {
        let own = self.running.iter().find(|running| running.query == query);
        self.triggers.extend(own.map(|running| (running.id, trigger, chain.into())));
    }

    /// Offers the firings that have outlasted their cool-downs.
    pub fn offer_due(&mut self, now: Duration) {
        for running in &mut self.running {
            let due = running.cooling.take_due(now).into_iter();
            self.triggers.extend(due.map(|(.., trigger)| (running.id, trigger, Chain::default())));
        }
    }

    pub fn has_situation_to_act_on(&self) -> bool {
        self.triggers.iter().any(|(_, trigger, _)| trigger.delivery.state.is_some())
    }

    /// Acts on all that has been offered. Returns whether a webhook call was queued.
    pub fn act(&mut self, now: Duration, report: &mut Report) -> bool {
        let mut has_called = false;
        while let Some((id, trigger, chain)) = self.triggers.pop_front() {
            if let Some(start) = chain.iter().position(|earlier| *earlier == id) {
                let names = chain[start..]
                    .iter()
                    .chain([&id])
                    .filter_map(|id| Some(self.find(*id)?.rule.name.as_str()));
                report.lost(Loss::RuleLoop, &names.collect::<Vec<_>>().join(" > "));
            } else if let Some(position) = self.running.iter().position(|running| running.id == id) {
                has_called |= self.act_on(position, trigger, &chain, now, report);
            }
        }
        has_called
    }

    /// Returns whether a webhook call was queued.
    pub fn act_on(
        &mut self,
        position: usize,
        trigger: Trigger,
        chain: &[RuleId],
        now: Duration,
        report: &mut Report,
    ) -> bool {
        let running = &mut self.running[position];
        let chain: Chain = chain.iter().copied().chain([running.id]).collect();
        let group = trigger.group.clone().filter(|_| trigger.delivery.state.is_some());
        let withdrawals = group
            .as_ref()
            .filter(|_| trigger.is_clearing())
            .and_then(|group| running.withdrawals.remove(group));
        let replaced = withdrawals
            .as_ref()
            .map(|_| running.rule.retained_topics(&trigger, |_| true))
            .unwrap_or_default();
        for topic in withdrawals.into_iter().flatten().filter(|topic| !replaced.contains(topic)) {
            let message = Message { retain: true, ..Message::from_broker(topic, "", QoS::AtLeastOnce) };
            self.publications.push_back(Publication { message, chain: chain.clone(), original_topic: None });
        }
        let admitted = running.cooling.admit(&running.rule, trigger, now);
        if let Some(group) = &group {
            let firing = admitted.iter().map(|(_, trigger)| trigger).filter(|trigger| !trigger.is_clearing());
            for topic in
                firing.flat_map(|firing| running.rule.retained_topics(firing, Action::retains_by_device))
            {
                running.withdrawals.entry(group.clone()).or_default().push(topic);
            }
            running.store_owed(group);
        }
        let Some((facts, trigger)) = admitted else { return false };
        // Only what one action leads to can run away. One moment may rightly set off any number of situations.
        let (name, is_chained, mut has_called) = (&running.rule.name, chain.len() > 1, false);
        for action in running.rule.actions.iter().filter(|action| action.is_due(trigger.delivery.state)) {
            let outcome = action.render(&facts, &trigger.delivery).and_then(|deed| match deed {
                RenderedAction::Publish { topic, payload, qos: level, retain } => {
                    self.cascade += usize::from(is_chained);
                    ensure!(
                        !is_chained || self.cascade <= MAX_CASCADE,
                        "rules have published {MAX_CASCADE} messages on account of one"
                    );
                    let message = Message { retain, ..Message::from_broker(topic, payload, qos(level)) };
                    let original_topic = action.republishes().then(|| trigger.topic.clone());
                    self.publications.push_back(Publication {
                        message,
                        chain: chain.clone(),
                        original_topic,
                    });
                    Ok(())
                }
                RenderedAction::Post(_) => {
                    self.outbox.push(name, action, &trigger, now).inspect(|()| has_called = true)
                }
            });
            match outcome {
                Ok(()) => self.actions += 1,
                Err(error) => {
                    report.lost(Loss::ActionFailed, &format!("{name}: {error:#}"));
                    running.record.fault = Some((SystemTime::now(), format!("{error:#}")));
                }
            }
        }
        if !trigger.is_clearing() {
            running.note_firing(trigger);
        }
        if group.is_some() || has_called {
            running.store_record();
        }
        if has_called {
            self.call_queued.notify_one();
        }
        has_called
    }

    /// Reports what webhooks have met with.
    pub fn report_problems(&mut self, report: &mut Report) {
        for Problem { rule, cause, is_final } in std::mem::take(&mut self.outbox.problems) {
            let own = self.running.iter_mut().filter(|running| running.rule.name == rule);
            own.for_each(|running| running.record.fault = Some((SystemTime::now(), cause.clone())));
            match is_final {
                true => report.lost(Loss::ActionFailed, &format!("{rule}: {cause}")),
                false => report.warnings.warn(
                    "webhook will be tried again",
                    &rule,
                    format_args!("{rule:?}: {cause}"),
                ),
            }
        }
    }
}
