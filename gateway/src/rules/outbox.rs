//! The webhook calls that wait, mirrored in the store. One rule's calls to one server are made in order.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use anyhow::{bail, ensure};
use serde::{Deserialize, Serialize};

use super::{Action, Facts, RenderedAction, Rule};
use crate::delivery::Trigger;
use crate::store::{Key, Store, Table};
use crate::webhook::{Failure, MAX_WAIT, Post, Retry};

const MAX_WAITING: usize = 1_000;
const MAX_BODY_BYTES: usize = 32 << 10;
/// A rule with less than this queued is exempt from the total limit, so that other rules' outages cannot block it.
const RESERVE_BYTES: usize = 32 << 10;
const TRIES_OF_ORPHAN: u32 = 5;
const TRIES_BEFORE_OTHERS: u32 = 3;

/// It is rendered for each try, so that it can follow a change of its action. A stored format: a field may be added,
/// with a default, and no more.
#[derive(Deserialize, Serialize)]
pub struct Call {
    action: Action,
    trigger: Trigger,
    /// Its rule or its action is gone.
    is_orphan: bool,
    #[serde(skip)]
    number: i64,
    #[serde(skip)]
    queued: Duration,
    #[serde(skip)]
    tries: u32,
}

impl Call {
    fn render(&self, rule: &str) -> anyhow::Result<Post> {
        let RenderedAction::Post(post) =
            self.action.render(&Facts::new(&self.trigger, rule), &self.trigger.delivery)?
        else {
            bail!("its action is no webhook");
        };
        ensure!(post.body.len() <= MAX_BODY_BYTES, "a webhook's body is over the limit of 32 KiB");
        Ok(post)
    }

    fn weight(&self) -> usize {
        const OVERHEAD_BYTES: usize = 512;
        let summary = self.trigger.summary.as_ref().map_or(0, |summary| summary.bytes());
        OVERHEAD_BYTES + summary + self.trigger.topic.len() + self.trigger.delivery.payload.len()
    }

    fn group(&self) -> &str {
        self.trigger.group.as_deref().unwrap_or(&self.trigger.topic)
    }
}

#[derive(Default)]
struct Queue {
    calls: VecDeque<Call>,
    bytes: usize,
    not_before: Duration,
    failures: u32,
    /// The number of the call that is being tried.
    in_flight: Option<i64>,
}

/// How one try of a call has ended.
pub struct Try {
    pub rule: String,
    pub action: Action,
    /// `None` if it has worked.
    pub cause: Option<String>,
    pub is_final: bool,
}

pub struct Outbox {
    store: Store,
    /// By rule and server.
    queues: BTreeMap<(String, String), Queue>,
    pub most_bytes: usize,
    pub tries: Vec<Try>,
}

impl Outbox {
    pub fn new(store: Store) -> Outbox {
        Outbox { store, queues: BTreeMap::new(), most_bytes: 0, tries: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.queues.values().map(|queue| queue.calls.len()).sum()
    }

    pub fn push(
        &mut self,
        rule: &str,
        action: &Action,
        trigger: &Trigger,
        now: Duration,
    ) -> anyhow::Result<()> {
        let own = || self.queues.iter().filter(|((name, _), _)| name == rule).map(|(_, queue)| queue);
        // Clearings get extra room, since a receiver that was told of a firing must learn of its end.
        let most = if trigger.is_clearing() { 2 * MAX_WAITING } else { MAX_WAITING };
        ensure!(
            own().map(|queue| queue.calls.len()).sum::<usize>() < most,
            "{most} calls of its webhooks wait already"
        );
        ensure!(
            own().map(|queue| queue.bytes).sum::<usize>() < RESERVE_BYTES
                || self.queues.values().map(|queue| queue.bytes).sum::<usize>() < self.most_bytes,
            "the webhook calls that wait have their share of memory_mb"
        );
        let (action, trigger, number) = (action.clone(), trigger.clone(), self.store.next_number());
        let call = Call { action, trigger, is_orphan: false, number, queued: now, tries: 0 };
        let server = server(&call.render(rule)?);
        self.store.insert(key(rule, number), &call);
        self.enqueue((rule.into(), server), call);
        Ok(())
    }

    fn enqueue(&mut self, name: (String, String), call: Call) {
        let queue = self.queues.entry(name).or_default();
        queue.bytes += call.weight();
        queue.calls.push_back(call);
    }

    /// Queues a stored call. Calls must be restored in the order of their numbers.
    pub fn restore(&mut self, rule: &str, number: i64, call: Call) {
        let server = call.render(rule).map_or(String::new(), |post| server(&post));
        self.enqueue((rule.into(), server), Call { number, ..call });
    }

    /// Moves queued calls to the rules that replace theirs. Each change is an old rule and its successor, if any.
    ///
    /// A call whose action has been edited is due at once, with the new one. One whose action is gone is dropped, unless it
    /// is the clearing of a firing that the receiver has had.
    pub fn follow(&mut self, changes: &[(Rule, Option<Rule>)]) {
        let mut moved = Vec::new();
        for (old, new) in changes {
            let queues = self.queues.extract_if(.., |(name, _), _| *name == old.name);
            moved.extend(queues.map(|((_, server), queue)| (old, new, server, queue)));
        }
        let mut calls = Vec::new();
        for (old, new, server, mut queue) in moved {
            let name = new.as_ref().map_or(&old.name, |new| &new.name);
            let mut is_readdressed = false;
            for mut call in std::mem::take(&mut queue.calls) {
                let former = call.action.clone();
                match new.as_ref().and_then(|new| successor(&call, old, new)) {
                    Some(action) if *action == call.action => {}
                    Some(action) => (call.action, call.tries, is_readdressed) = (action.clone(), 0, true),
                    None if !call.is_orphan => (call.is_orphan, call.tries) = (true, 0),
                    None => {}
                }
                self.store.delete(key(&old.name, call.number));
                self.store.update(key(name, call.number), &call);
                calls.push((name, former, call));
            }
            if !is_readdressed {
                self.queues.entry((name.clone(), server)).or_insert(Queue { bytes: 0, ..queue });
            }
        }
        tiny_sort::stable::sort_by_key(&mut calls, |(.., call)| call.number);
        // Two actions may have become one.
        calls.dedup_by(|(name, former, call), (kept_name, kept_former, kept)| {
            let is_duplicate = name == kept_name
                && former != kept_former
                && call.action == kept.action
                && (call.group(), &call.trigger.delivery.payload)
                    == (kept.group(), &kept.trigger.delivery.payload)
                && call.trigger.is_clearing() == kept.trigger.is_clearing();
            if is_duplicate {
                self.store.delete(key(name, call.number));
            }
            is_duplicate
        });
        for (name, _, call) in calls {
            self.restore(name, call.number, call);
        }
        self.drop_unsent_orphans();
    }

    /// Drops unsent firings whose rule or action is gone, together with their clearings.
    fn drop_unsent_orphans(&mut self) {
        for ((rule, _), queue) in &mut self.queues {
            let mut dropped_groups = BTreeSet::new();
            queue.calls.retain(|call| {
                let is_dropped = call.is_orphan
                    && queue.in_flight != Some(call.number)
                    && (!call.trigger.is_clearing() || dropped_groups.contains(call.group()));
                if is_dropped {
                    dropped_groups.insert(call.group().to_owned());
                    queue.bytes -= call.weight();
                    self.store.delete(key(rule, call.number));
                }
                !is_dropped
            });
        }
        self.queues.retain(|_, queue| !queue.calls.is_empty());
    }

    /// The calls to try now, each with its number, for [`Self::finish`].
    pub fn take_due(&mut self, now: Duration) -> Vec<(i64, anyhow::Result<Post>)> {
        let due =
            self.queues.iter_mut().filter(|(_, queue)| queue.in_flight.is_none() && queue.not_before <= now);
        due.filter_map(|((rule, _), queue)| {
            let call = queue.calls.front()?;
            queue.in_flight = Some(call.number);
            Some((call.number, call.render(rule)))
        })
        .collect()
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.queues.values().filter(|queue| queue.in_flight.is_none()).map(|queue| queue.not_before).min()
    }

    /// Records the outcome of a try. It is ignored if the call's action has been edited meanwhile.
    pub fn finish(&mut self, number: i64, outcome: Result<(), Failure>, now: Duration) {
        let Some(((rule, _), queue)) =
            self.queues.iter_mut().find(|(_, queue)| queue.in_flight == Some(number))
        else {
            return;
        };
        queue.in_flight = None;
        let Some(position) = queue.calls.iter().position(|call| call.number == number) else { return };
        let call = &mut queue.calls[position];
        call.tries += 1;
        let is_over = now >= call.queued + MAX_WAIT
            || call.is_orphan && call.trigger.is_clearing() && call.tries >= TRIES_OF_ORPHAN;
        let retry = outcome.as_ref().err().map_or(Retry::Never, |failure| failure.retry);
        let is_final = retry == Retry::Never || is_over;
        let cause = outcome.err().map(|failure| failure.cause);
        self.tries.push(Try { rule: rule.clone(), action: call.action.clone(), cause, is_final });
        if is_final {
            queue.bytes -= call.weight();
            queue.calls.remove(position);
            self.store.delete(key(rule, number));
            self.store.hurry();
        } else if retry == Retry::AfterOthers && call.tries >= TRIES_BEFORE_OTHERS {
            let group = call.group().to_owned();
            tiny_sort::stable::sort_by_key(queue.calls.make_contiguous(), |call| call.group() == group);
        }
        if retry == Retry::Never {
            queue.failures = 0;
        } else {
            queue.not_before = now + retry.pause(queue.failures);
            queue.failures += 1;
        }
        if queue.calls.front().is_none_or(|next| next.is_orphan) {
            self.drop_unsent_orphans();
        }
    }
}

/// The same action, or else the one that has taken its place.
fn successor<'a>(call: &Call, old: &Rule, new: &'a Rule) -> Option<&'a Action> {
    let same = new.actions.iter().find(|action| **action == call.action);
    let removed = old.actions.iter().filter(|action| action.is_webhook() && !new.actions.contains(action));
    let added = || new.actions.iter().filter(|action| action.is_webhook() && !old.actions.contains(action));
    same.or_else(|| {
        let position = removed.into_iter().position(|action| *action == call.action)?;
        added()
            .nth(position)
            .into_iter()
            .chain(added())
            .find(|action| action.is_due(call.trigger.delivery.situation_state()))
    })
}

fn server(post: &Post) -> String {
    post.url.authority().map_or(String::new(), ToString::to_string)
}

fn key(rule: &str, number: i64) -> Key {
    Key::new(Table::Outbox, &rule.into(), number)
}
