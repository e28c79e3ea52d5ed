//! Sends the spool: what is in flight, and the outcome of each message.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::failure::{Blame, Failure, Reason};
use super::isolation::{Attempt, Isolation};
use super::link::{Link, Receipt};
use super::probe::ProbeSearch;
use super::{Remote, dead_letters};
use crate::broker::{BridgeHandle, SpoolEntry};
use crate::mqtt::VIA;
use crate::report::Loss;
use crate::store::records::Message;

pub struct Outbound<'a> {
    handle: &'a BridgeHandle,
    remote: &'a Remote,
    isolation: Isolation,
    search: ProbeSearch,
    in_flight: InFlight,
}

/// What lasts for one connection.
#[derive(Default)]
struct InFlight {
    /// Read from the spool, and not yet sent.
    queue: VecDeque<(SpoolEntry, Option<Message>)>,
    last_read: i64,
    /// The row of the message that goes first, out of turn. It stays in the spool.
    probe: Option<i64>,
    /// In order. An entry stays until all before it are acknowledged too.
    sent: VecDeque<Sent>,
    published: u64,
    last_answer: Option<Instant>,
    has_failed_puback: bool,
}

struct Sent {
    entry: SpoolEntry,
    message: Message,
    receipt: Receipt,
    time: Instant,
    is_answered: bool,
}

impl<'a> Outbound<'a> {
    pub fn new(handle: &'a BridgeHandle, remote: &'a Remote) -> Outbound<'a> {
        let (isolation, search, in_flight) = Default::default();
        Outbound { handle, remote, isolation, search, in_flight }
    }

    pub async fn connected(&mut self) {
        let Some((suspect, _)) = self.isolation.needs_probe() else { return };
        let Some((entry, message)) = self.search.find(self.handle, &self.isolation, suspect).await else {
            return self.probe_failed(None);
        };
        self.isolation.start_probe(Instant::now());
        self.in_flight.probe = Some(entry.row);
        self.in_flight.queue.push_back((entry, Some(message)));
    }

    /// The row after which the spool is to be read, if more is needed.
    pub fn wants_after(&self) -> Option<i64> {
        (self.in_flight.queue.is_empty() && self.in_flight.probe.is_none())
            .then_some(self.in_flight.last_read)
    }

    pub fn enqueue(&mut self, messages: Vec<(SpoolEntry, Option<Message>)>) {
        self.in_flight.last_read = messages.last().map_or(self.in_flight.last_read, |(entry, _)| entry.row);
        self.in_flight.queue.extend(messages);
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.sent.is_empty()
    }

    /// When a pause in sending ends.
    pub fn held_until(&self) -> Option<Instant> {
        self.isolation.held_until()
    }

    /// When the oldest message's acknowledgement is overdue.
    pub fn deadline(&self, link: &Link) -> Option<Instant> {
        let sent = self.in_flight.sent.front()?.time;
        Some(self.in_flight.last_answer.map_or(sent, |answer| answer.max(sent)) + link.limits.timeout)
    }

    /// Whether the other broker has read the oldest message, and not answered it.
    pub fn is_ignored(&self, link: &Link) -> bool {
        self.in_flight.sent.front().is_some_and(|sent| link.was_read(sent.receipt))
    }

    /// Sends as much as may be in flight, and shows each message to `on_send`.
    pub async fn send(&mut self, link: &mut Link, mut on_send: impl FnMut(&Message)) {
        let published = self.in_flight.published;
        while self.has_room(link)
            && let Some((entry, message)) = self.in_flight.queue.pop_front()
        {
            let Some(message) = message else {
                self.finish(entry, Some(Loss::Damaged));
                continue;
            };
            if self.in_flight.probe.is_none() && self.isolation.has_arrived(entry.row) {
                self.finish(entry, None);
            } else if message.time_left() == Some(Duration::ZERO) {
                self.finish(entry, Some(Loss::Expired));
            } else if let Some(receipt) = link.publish(self.with_via_property(&message)) {
                on_send(&message);
                self.in_flight.published += 1;
                self.in_flight.sent.push_back(Sent {
                    entry,
                    message,
                    receipt,
                    time: Instant::now(),
                    is_answered: false,
                });
            } else {
                let reason = "the packet or its topic is longer than the other broker takes";
                self.set_aside(entry, &message, Loss::TooLarge, reason).await;
            }
        }
        if !link.limits.supports_qos_1 && self.in_flight.published > published {
            link.ping();
        }
    }

    fn has_room(&self, link: &Link) -> bool {
        match self.in_flight.sent.front() {
            Some(oldest) => {
                !self.isolation.is_isolated(oldest.entry.row)
                    && self.in_flight.sent.len() < link.limits.window
            }
            None => self.held_until().is_none_or(|until| until <= Instant::now()),
        }
    }

    fn with_via_property(&self, message: &Message) -> Message {
        let mut message = message.clone();
        message.user_properties.push((VIA.into(), self.handle.client_id.clone()));
        message
    }

    pub async fn answered(&mut self, packet_id: u16, reason: Reason) -> Result<(), Failure> {
        let is_awaited = |sent: &Sent| !sent.is_answered && sent.receipt.packet_id == Some(packet_id);
        let index = self.in_flight.sent.iter().position(is_awaited);
        let index = index.ok_or_else(|| Failure::of_link("it acknowledged what was not sent"))?;
        // A PUBACK names its message, so a topic that is known to be refused need not cost a connection each time.
        let has_precedent =
            || self.isolation.has_precedent(&self.in_flight.sent[index].message, Instant::now());
        if reason.is_success() {
            self.accepted(index);
        } else if reason.blame() == Blame::Packet || reason.blame() == Blame::Unclear && has_precedent() {
            let (entry, message) =
                (self.in_flight.sent[index].entry, self.in_flight.sent[index].message.clone());
            self.set_aside(entry, &message, Loss::Rejected, &reason.to_string()).await;
            self.settle(index);
        } else {
            // A new connection starts again from this message, which keeps the order.
            self.in_flight.has_failed_puback = true;
            return Err(reason.into());
        }
        Ok(())
    }

    /// At QoS 0, the answer to a ping stands for the acknowledgement of all that went before it.
    pub fn ping_answered(&mut self, link: &Link) {
        while !link.limits.supports_qos_1 && self.is_ignored(link) {
            self.accepted(0);
        }
    }

    fn accepted(&mut self, index: usize) {
        let Sent { entry, ref message, .. } = self.in_flight.sent[index];
        if self.in_flight.probe.take().is_some() {
            self.isolation.probe_passed(entry.row, &message.topic);
        } else {
            self.isolation.accepted(&message.topic);
            self.finish(entry, None);
        }
        self.settle(index);
    }

    fn settle(&mut self, index: usize) {
        self.in_flight.sent[index].is_answered = true;
        self.in_flight.last_answer = Some(Instant::now());
        while self.in_flight.sent.pop_front_if(|sent| sent.is_answered).is_some() {}
    }

    /// Returns whether a message may have ended the connection.
    pub async fn disconnected(&mut self, failure: &Failure, was_overdue: bool) -> bool {
        let InFlight { probe, sent, published, has_failed_puback, .. } = std::mem::take(&mut self.in_flight);
        if probe.is_some() {
            self.probe_failed(probe);
        } else if let Some((oldest, newest)) = sent.front().zip(sent.back()) {
            let attempt = Attempt {
                row: oldest.entry.row,
                message: &oldest.message,
                last_row: newest.entry.row,
                was_only: published == 1,
                was_answered: has_failed_puback,
                time_to_fail: if was_overdue { Duration::ZERO } else { oldest.time.elapsed() },
            };
            if self.isolation.failed(&attempt, failure.blame, Instant::now()) {
                self.set_aside(oldest.entry, &oldest.message, Loss::Rejected, &failure.cause).await;
            }
        } else {
            self.isolation.interrupted();
        }
        !sent.is_empty() && failure.blame.may_be_refusal()
    }

    fn probe_failed(&mut self, row: Option<i64>) {
        if let Some((_, topic)) = self.isolation.needs_probe() {
            self.handle.warn(format_args!(
                "the message on {topic:?} does not get across; it is kept until the other broker takes a later one"
            ));
        }
        self.isolation.probe_failed(row, Instant::now());
    }

    async fn set_aside(&mut self, entry: SpoolEntry, message: &Message, loss: Loss, reason: &str) {
        dead_letters::set_aside(self.handle, self.remote.data_folder.as_deref(), message, reason).await;
        self.finish(entry, Some(loss));
    }

    fn finish(&mut self, entry: SpoolEntry, loss: Option<Loss>) {
        if let Some(probe) = self.in_flight.probe.take() {
            self.probe_failed(Some(probe));
        }
        self.isolation.finished(entry.row);
        self.handle.finish(entry, loss);
    }
}
