//! The notices that wait for each channel, mirrored in the store. Those that wait together are sent as one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tokio::sync::Notify;

use super::wording::Clock;
use super::{Channel, Kind, Letter, Notice};
use crate::report::{Loss, Report};
use crate::store::{Contents, Key, Store, Table};
use crate::webhook::{Failure, MAX_WAIT, Retry};

/// Notices that keep coming put a letter off for no longer than so many times its channel's `gather_seconds`.
const MAX_GATHERINGS: u32 = 6;
/// A channel sends so many letters as they come, and then one in each interval.
const BURST: u32 = 5;
const INTERVAL: Duration = Duration::from_secs(60);
/// After a refusal, such as of a password, that trying again is unlikely to change.
const REFUSAL_PAUSE: Duration = Duration::from_secs(900);

struct Waiting {
    number: i64,
    queued: Duration,
    notice: Notice,
    is_in_flight: bool,
}

#[derive(Default)]
struct Queue {
    channel: Option<Arc<Channel>>,
    waiting: VecDeque<Waiting>,
    bytes: usize,
    not_before: Duration,
    failures: u32,
    is_sending: bool,
    /// When the letters that it has sent will all have been allowed for.
    paid_until: Duration,
    /// How many have found no room, and nobody has been told so.
    dropped: u64,
    fault: Option<(SystemTime, String)>,
}

impl Queue {
    fn due(&self) -> Option<Duration> {
        let (channel, first, last) = (self.channel.as_ref()?, self.waiting.front()?, self.waiting.back()?);
        let gathered = (last.queued + channel.gather).min(first.queued + channel.gather * MAX_GATHERINGS);
        let allowed = self.paid_until.saturating_sub(INTERVAL * (BURST - 1));
        (!self.is_sending).then(|| gathered.max(allowed).max(self.not_before))
    }

    /// Returns how many there were.
    fn remove(&mut self, name: &str, store: &Store, is_gone: &dyn Fn(&Waiting) -> bool) -> usize {
        let before = self.waiting.len();
        self.waiting.retain(|one| {
            if is_gone(one) {
                self.bytes -= one.notice.bytes();
                store.delete(key(name, one.number));
            }
            !is_gone(one)
        });
        before - self.waiting.len()
    }
}

pub struct Outbox {
    store: Store,
    report: Report,
    queues: BTreeMap<String, Queue>,
    /// For each channel, so that one's outage takes no room from another.
    most_bytes: usize,
    pub changed: Arc<Notify>,
    pub sent: u64,
}

impl Outbox {
    pub fn new(store: Store, report: Report) -> Outbox {
        Outbox { store, report, queues: BTreeMap::new(), most_bytes: 0, changed: Arc::default(), sent: 0 }
    }

    /// Follow it with [`Self::configure`].
    pub fn restore(&mut self, contents: &mut Contents) {
        for (key, notice) in self.report.take_records::<Notice>(&self.store, contents, Table::Notices) {
            self.enqueue(&key.owner, key.number(), notice, Duration::ZERO);
        }
        self.queues.values_mut().for_each(|queue| {
            tiny_sort::stable::sort_by_key(queue.waiting.make_contiguous(), |one| one.number)
        });
    }

    /// What has failed is tried again at once, since its channel may have been mended.
    pub fn configure(&mut self, channels: &[Arc<Channel>], bytes: usize) {
        self.most_bytes = bytes / channels.len().max(1);
        self.queues.values_mut().for_each(|queue| queue.channel = None);
        for channel in channels {
            let queue = self.queues.entry(channel.name.clone()).or_default();
            (queue.channel, queue.not_before, queue.failures) = (Some(channel.clone()), Duration::ZERO, 0);
        }
        for (name, mut queue) in self.queues.extract_if(.., |_, queue| queue.channel.is_none()) {
            let lost = queue.remove(&name, &self.store, &|_| true);
            (0..lost).for_each(|_| {
                self.report.lost(Loss::NotificationFailed, &format!("{name}: the channel is gone"))
            });
        }
        self.changed.notify_one();
    }

    pub fn channel(&self, name: &str) -> Option<Arc<Channel>> {
        self.queues.get(name)?.channel.clone()
    }

    pub fn len(&self) -> usize {
        self.queues.values().map(|queue| queue.waiting.len()).sum()
    }

    /// How many channels have failed at their last try.
    pub fn failing(&self) -> usize {
        self.queues.values().filter(|queue| queue.fault.is_some()).count()
    }

    /// For the API. `time` spells a time.
    pub fn describe(&self, time: fn(SystemTime) -> String) -> Vec<Value> {
        let describe = |queue: &Queue| {
            let (channel, fault) = (queue.channel.as_ref()?, queue.fault.as_ref());
            let fault = fault.map(|(when, cause)| json!({"time": time(*when), "cause": cause}));
            Some(
                json!({"name": channel.name, "kind": channel.kind, "waiting": queue.waiting.len(), "fault": fault}),
            )
        };
        self.queues.values().filter_map(describe).collect()
    }

    pub fn push(&mut self, channel: &str, notice: Notice, now: Duration) {
        let Some(queue) = self.queues.get_mut(channel) else {
            return self
                .report
                .lost(Loss::NotificationFailed, &format!("{channel}: there is no such channel"));
        };
        // Plain matches may come without end, and must leave room for alarms.
        let most = if notice.kind == Kind::Match { self.most_bytes / 2 } else { self.most_bytes };
        if queue.bytes > most {
            queue.dropped += 1;
            return self.report.lost(
                Loss::NotificationFailed,
                &format!("{channel}: those that wait have their share of memory_mb"),
            );
        }
        let number = self.store.next_number();
        self.store.insert(key(channel, number), &notice);
        self.enqueue(channel, number, notice, now);
        self.changed.notify_one();
    }

    fn enqueue(&mut self, channel: &str, number: i64, notice: Notice, queued: Duration) {
        let queue = self.queues.entry(channel.into()).or_default();
        queue.bytes += notice.bytes();
        queue.waiting.push_back(Waiting { number, queued, notice, is_in_flight: false });
    }

    /// Drops the reminders of an alarm that have not gone out. Returns the channels that they were for.
    pub fn withdraw_reminders(&mut self, alarm: i64) -> Vec<String> {
        let is_reminder = |one: &Waiting| {
            (one.notice.kind, one.notice.alarm, one.is_in_flight) == (Kind::Reminder, Some(alarm), false)
        };
        let all = self.queues.iter_mut();
        all.filter_map(|(name, queue)| {
            (queue.remove(name, &self.store, &is_reminder) > 0).then(|| name.clone())
        })
        .collect()
    }

    pub fn has_reminder(&self, channel: &str, alarm: i64) -> bool {
        let mut waiting = self.queues.get(channel).into_iter().flat_map(|queue| &queue.waiting);
        waiting.any(|one| (one.notice.kind, one.notice.alarm) == (Kind::Reminder, Some(alarm)))
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.queues.values().filter_map(Queue::due).min()
    }

    /// The letters to send now. Follow each with [`Self::finish`].
    pub fn take_due(&mut self, now: Duration, clock: &Clock) -> Vec<(Arc<Channel>, Letter)> {
        let due = self.queues.values_mut().filter(|queue| queue.due().is_some_and(|due| due <= now));
        due.filter_map(|queue| {
            // Alarms go before reports, each of which is a letter of its own.
            let is_report = |one: &Waiting| one.notice.kind == Kind::Report;
            let has_others = !queue.waiting.iter().all(is_report);
            for (at, one) in queue.waiting.iter_mut().enumerate() {
                one.is_in_flight = if has_others { !is_report(one) } else { at == 0 };
            }
            queue.is_sending = true;
            let notices: Vec<_> =
                queue.waiting.iter().filter(|one| one.is_in_flight).map(|one| &one.notice).collect();
            Some((queue.channel.clone()?, Letter::new(&notices, queue.dropped, clock)))
        })
        .collect()
    }

    pub fn finish(&mut self, channel: &str, outcome: Result<Option<String>, Failure>, now: Duration) {
        let Some(queue) = self.queues.get_mut(channel) else { return };
        queue.is_sending = false;
        let Failure { cause, retry } = match outcome {
            Err(failure) => failure,
            Ok(shortfall) => {
                queue.remove(channel, &self.store, &|one| one.is_in_flight);
                shortfall.iter().for_each(|cause| {
                    self.report.lost(Loss::NotificationFailed, &format!("{channel}: {cause}"))
                });
                (queue.failures, queue.dropped, queue.fault) =
                    (0, 0, shortfall.map(|cause| (SystemTime::now(), cause)));
                queue.paid_until = queue.paid_until.max(now) + INTERVAL;
                self.sent += 1;
                return self.store.hurry();
            }
        };
        queue.waiting.iter_mut().for_each(|one| one.is_in_flight = false);
        let lost = queue.remove(channel, &self.store, &|one| now >= one.queued + MAX_WAIT);
        (0..lost).for_each(|_| self.report.lost(Loss::NotificationFailed, &format!("{channel}: {cause}")));
        self.report.warn(
            "notification will be tried again",
            (channel, &cause),
            format_args!("{channel:?}: {cause}"),
        );
        // A wrong password is mended one day, and the alarms are then still wanted.
        let is_refused = retry == Retry::Never && queue.failures >= 2;
        queue.not_before = now + if is_refused { REFUSAL_PAUSE } else { retry.pause(queue.failures) };
        (queue.failures, queue.dropped) = (queue.failures + 1, queue.dropped + lost as u64);
        queue.fault = Some((SystemTime::now(), cause));
    }
}

fn key(channel: &str, number: i64) -> Key {
    Key::new(Table::Notices, &channel.into(), number)
}
