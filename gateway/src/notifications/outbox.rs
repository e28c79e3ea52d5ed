//! The notices that wait for each of a channel's recipients, mirrored in the store. Those that wait together are sent as one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tokio::sync::Notify;

use super::wording::Clock;
use super::{Channel, Kind, Letter, Notice, Severity};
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
    /// That of the gravest firing in its last letter. A graver one does not wait for the interval.
    last_severity: Option<Severity>,
    /// The highest alarm number that it has told of. A newer alarm that is critical does not wait either.
    newest_alarm: Option<i64>,
}

impl Queue {
    fn due(&self) -> Option<Duration> {
        let (channel, first, last) = (self.channel.as_ref()?, self.waiting.front()?, self.waiting.back()?);
        let gathered = (last.queued + channel.gather).min(first.queued + channel.gather * MAX_GATHERINGS);
        let allowed = self.paid_until.saturating_sub(INTERVAL * (BURST - 1));
        let is_new = |Waiting { notice, .. }: &Waiting| {
            notice.severity == Severity::Critical && notice.alarm > self.newest_alarm
        };
        let is_urgent = self.gravest_firing() > self.last_severity || self.waiting.iter().any(is_new);
        (!self.is_sending)
            .then(|| gathered.max(if is_urgent { gathered } else { allowed }).max(self.not_before))
    }

    fn gravest_firing(&self) -> Option<Severity> {
        let firings = self.waiting.iter().filter(|one| one.notice.kind == Kind::Fired);
        firings.map(|one| one.notice.severity).max()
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

    fn withdraw_reminders(&mut self, name: &str, store: &Store, alarm: i64) -> usize {
        self.remove(name, store, &|one| {
            (one.notice.kind, one.notice.alarm, one.is_in_flight) == (Kind::Reminder, Some(alarm), false)
        })
    }
}

/// A letter to send now.
pub struct Sending {
    pub channel: Arc<Channel>,
    pub recipient: usize,
    pub letter: Letter,
}

pub struct Outbox {
    store: Store,
    report: Report,
    /// By channel and recipient.
    queues: BTreeMap<String, Vec<Queue>>,
    /// For each queue, so that one's outage takes no room from another.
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
        self.queues.values_mut().flatten().for_each(|queue| {
            tiny_sort::stable::sort_by_key(queue.waiting.make_contiguous(), |one| one.number)
        });
    }

    /// What has failed is tried again at once, since its channel may have been mended.
    pub fn configure(&mut self, channels: &[Arc<Channel>], bytes: usize) {
        self.most_bytes = bytes / channels.iter().map(|channel| channel.recipients()).sum::<usize>().max(1);
        for channel in channels {
            self.queue(&channel.name, channel.recipients() - 1);
        }
        self.queues.retain(|name, queues| {
            let channel = channels.iter().find(|channel| channel.name == *name);
            for mut gone in queues.split_off(channel.map_or(0, |channel| channel.recipients())) {
                for _ in 0..gone.remove(name, &self.store, &|_| true) {
                    self.report.lost(
                        Loss::NotificationFailed,
                        &format!("{name}: the channel or its address is gone"),
                    );
                }
            }
            for queue in queues {
                (queue.channel, queue.not_before, queue.failures) = (channel.cloned(), Duration::ZERO, 0);
            }
            channel.is_some()
        });
        self.changed.notify_one();
    }

    fn queue(&mut self, channel: &str, recipient: usize) -> &mut Queue {
        let queues = self.queues.entry(channel.into()).or_default();
        queues.resize_with(queues.len().max(recipient + 1), Queue::default);
        &mut queues[recipient]
    }

    pub fn channel(&self, name: &str) -> Option<Arc<Channel>> {
        self.queues.get(name)?.first()?.channel.clone()
    }

    pub fn len(&self) -> usize {
        self.queues.values().flatten().map(|queue| queue.waiting.len()).sum()
    }

    /// How many channels have failed at their last try.
    pub fn failing(&self) -> usize {
        self.queues.values().filter(|queues| queues.iter().any(|queue| queue.fault.is_some())).count()
    }

    /// For the API. `time` spells a time.
    pub fn describe(&self, time: fn(SystemTime) -> String) -> Vec<Value> {
        let describe = |queues: &Vec<Queue>| {
            let (channel, fault) =
                (queues.first()?.channel.as_ref()?, queues.iter().find_map(|queue| queue.fault.as_ref()));
            let fault = fault.map(|(when, cause)| json!({"time": time(*when), "cause": cause}));
            let waiting = queues.iter().map(|queue| queue.waiting.len()).max();
            Some(json!({"name": channel.name, "kind": channel.kind, "waiting": waiting, "fault": fault}))
        };
        self.queues.values().filter_map(describe).collect()
    }

    pub fn push(&mut self, channel: &str, notice: Notice, now: Duration) {
        let Some(recipients) = self.queues.get(channel).map(Vec::len) else {
            return self
                .report
                .lost(Loss::NotificationFailed, &format!("{channel}: there is no such channel"));
        };
        // Plain matches may come without end, and must leave room for alarms.
        let most = if notice.kind == Kind::Match { self.most_bytes / 2 } else { self.most_bytes };
        for recipient in 0..recipients {
            // Through an outage, the latest reminder says as much as many.
            if let Some((alarm, queues)) = notice.alarm.zip(self.queues.get_mut(channel))
                && notice.kind == Kind::Reminder
            {
                queues[recipient].withdraw_reminders(channel, &self.store, alarm);
            }
            let queue = self.queue(channel, recipient);
            if queue.bytes > most {
                queue.dropped += 1;
                self.report.lost(
                    Loss::NotificationFailed,
                    &format!("{channel}: those that wait have their share of memory_mb"),
                );
                continue;
            }
            let (number, notice) = (self.store.next_number(), Notice { recipient, ..notice.clone() });
            self.store.insert(key(channel, number), &notice);
            self.enqueue(channel, number, notice, now);
        }
        self.changed.notify_one();
    }

    fn enqueue(&mut self, channel: &str, number: i64, notice: Notice, queued: Duration) {
        let queue = self.queue(channel, notice.recipient);
        queue.bytes += notice.bytes();
        queue.waiting.push_back(Waiting { number, queued, notice, is_in_flight: false });
    }

    /// Drops the reminders of an alarm that have not gone out. Returns the channels on which nobody has had theirs.
    pub fn withdraw_reminders(&mut self, alarm: i64) -> Vec<String> {
        let mut untold = Vec::new();
        for (name, queues) in &mut self.queues {
            let withdrawn = queues.iter_mut().map(|queue| queue.withdraw_reminders(name, &self.store, alarm));
            untold.extend(withdrawn.min().filter(|fewest| *fewest > 0).map(|_| name.clone()));
        }
        untold
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.queues.values().flatten().filter_map(Queue::due).min()
    }

    /// Follow each with [`Self::finish`].
    pub fn take_due(&mut self, now: Duration, clock: &Clock) -> Vec<Sending> {
        let all = self.queues.values_mut().flat_map(|queues| queues.iter_mut().enumerate());
        let due = all.filter(|(_, queue)| queue.due().is_some_and(|due| due <= now));
        due.filter_map(|(recipient, queue)| {
            // Alarms go before reports, each of which is a letter of its own.
            let is_report = |one: &Waiting| one.notice.kind == Kind::Report;
            let has_others = !queue.waiting.iter().all(is_report);
            for (at, one) in queue.waiting.iter_mut().enumerate() {
                one.is_in_flight = if has_others { !is_report(one) } else { at == 0 };
            }
            (queue.is_sending, queue.last_severity) = (true, queue.gravest_firing());
            let notices: Vec<_> =
                queue.waiting.iter().filter(|one| one.is_in_flight).map(|one| &one.notice).collect();
            queue.newest_alarm =
                notices.iter().map(|notice| notice.alarm).fold(queue.newest_alarm, Option::max);
            let letter = Letter::new(&notices, queue.dropped, clock);
            Some(Sending { channel: queue.channel.clone()?, recipient, letter })
        })
        .collect()
    }

    pub fn finish(&mut self, sending: &Sending, outcome: Result<(), Failure>, now: Duration) {
        let channel = sending.channel.name.as_str();
        let Some(queue) = self.queues.get_mut(channel).and_then(|queues| queues.get_mut(sending.recipient))
        else {
            return;
        };
        queue.is_sending = false;
        let Err(Failure { cause, retry }) = outcome else {
            queue.remove(channel, &self.store, &|one| one.is_in_flight);
            (queue.failures, queue.dropped, queue.fault) = (0, 0, None);
            queue.paid_until = (queue.paid_until.max(now) + INTERVAL).min(now + INTERVAL * BURST);
            self.sent += 1;
            return self.store.hurry();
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
