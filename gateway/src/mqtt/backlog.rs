//! The messages that one session is owed, in order, until the client has acknowledged them. For a persistent session,
//! those at QoS 1 and 2 are in the store too.

use std::collections::{BTreeSet, VecDeque};
use std::iter::once;
use std::num::NonZeroU16;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use rmqtt_codec::types::QoS;
use rmqtt_codec::v5::{Packet, PublishAck2, PublishAck2Reason};
use tildemq_plugin::topic_matches;

use super::commits::{Commit, Commits};
use super::connection::Connection;
use super::ids::{ClientId, ConnectionId};
use super::message::Message;
use super::queued::{Cause, Queued, SHARED_BYTES};
use crate::access::Rights;
use crate::limits::Limits;
use crate::report::{Loss, Report};
use crate::store::{Key, Store, Table, records};

/// A client with less than this waiting keeps up, and is not made to pay for those that do not.
const KEEPING_UP_BYTES: usize = 64 << 10;
/// So much may wait for any client, however full the other backlogs are.
const ASSURED_BYTES: usize = 4 << 10;
/// A replay of the history pauses at this many.
const PREFETCHED_MESSAGES: usize = 1024;
/// More than any replay has.
const RESERVED_ROWS: i64 = 1 << 24;
/// Enough for most bursts, which then allocate nothing.
const IDLE_CAPACITY: usize = 16;

/// The weight of all backlogs, by cause.
#[derive(Clone, Default)]
pub struct Total(Arc<[AtomicUsize; 2]>);

impl Total {
    pub fn get(&self) -> usize {
        self.of(Cause::Publish) + self.of(Cause::Subscribe)
    }

    pub fn of(&self, cause: Cause) -> usize {
        self.0[cause as usize].load(Ordering::Relaxed)
    }

    pub fn add(&self, cause: Cause, weight: usize) {
        self.0[cause as usize].fetch_add(weight, Ordering::Relaxed);
    }

    pub fn subtract(&self, cause: Cause, weight: usize) {
        self.0[cause as usize].fetch_sub(weight, Ordering::Relaxed);
    }
}

/// Where a message waits for its subscriber.
pub enum Keeping {
    InMemory,
    /// In the store too, once that has committed.
    Stored,
    /// In memory, although it should be stored.
    NoRoom,
}

/// A delivery that has its packet id.
struct InFlight {
    id: NonZeroU16,
    queued: Queued,
    /// The client has sent its PUBREC, so a PUBREL is due.
    is_received: bool,
    /// Over the present connection.
    is_sent: bool,
    is_repeat: bool,
    /// Each step of QoS 2 is stored before it is sent, so that a crash repeats the step and not the message.
    commit: Commit,
}

/// While a SUBSCRIBE goes through the retained messages, the live ones that are to follow those.
struct Deferral {
    messages: VecDeque<Queued>,
    /// The numbers that keep the stored rows in that order too.
    reserved_rows: Range<i64>,
    /// Whose SUBSCRIBEs it is for. One goes on after its connection has ended, and so beside the next one's.
    connections: BTreeSet<ConnectionId>,
}

/// What [`Backlog::transmit`] sends through.
pub struct Sink<'a> {
    pub id: ConnectionId,
    pub connection: &'a mut Connection,
    pub output_limit: usize,
    pub commits: &'a mut Commits,
    pub now: Instant,
}

pub struct Backlog {
    client: ClientId,
    store: Option<Store>,
    report: Report,
    in_flight: VecDeque<InFlight>,
    last_id: u16,
    queue: VecDeque<Queued>,
    deferral: Option<Box<Deferral>>,
    weights: [usize; 2],
    /// A QoS 0 message whose payload the connection may still hold.
    writing: Option<Queued>,
    total: Total,
}

impl Backlog {
    /// With a `store`, it outlasts the process.
    pub fn new(client: ClientId, store: Option<Store>, report: Report, total: Total) -> Backlog {
        let (in_flight, queue) = Default::default();
        Backlog {
            client,
            store,
            report,
            in_flight,
            last_id: 0,
            queue,
            deferral: None,
            weights: [0; 2],
            writing: None,
            total,
        }
    }

    /// For a new message, which it is to get at this QoS.
    pub fn has_room(&self, message: &Message, qos: QoS, limits: &Limits) -> bool {
        let is_shared =
            message.sharers.0.load(Ordering::Relaxed) > 0 && (self.store.is_none() || qos == QoS::AtMostOnce);
        let weight = if is_shared { SHARED_BYTES } else { message.weight() };
        self.fits(Cause::Publish, weight, limits.backlog_bytes, limits)
    }

    /// Filters that do not overlap never reach its own limit, however many SUBSCRIBEs they come in.
    pub fn takes_replay(&self, limits: &Limits) -> bool {
        self.fits(Cause::Subscribe, 0, limits.backlog_bytes.max(limits.retained_bytes), limits)
    }

    fn fits(&self, cause: Cause, weight: usize, own_limit: usize, limits: &Limits) -> bool {
        let (own, total, most) = (self.weights[cause as usize], self.total.get(), limits.total_backlog_bytes);
        own < own_limit
            && (total < most
                || own < KEEPING_UP_BYTES && total < most + limits.backlog_reserve_bytes
                || own + weight <= ASSURED_BYTES)
    }

    pub fn is_behind(&self, limits: &Limits) -> bool {
        self.weights[Cause::Publish as usize] >= limits.backlog_bytes / 4
    }

    pub fn bytes(&self) -> usize {
        self.weights.iter().sum()
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
            && self.in_flight.is_empty()
            && self.deferral.as_ref().is_none_or(|deferral| deferral.messages.is_empty())
    }

    pub fn takes_history(&self, limits: &Limits) -> bool {
        self.queue.len() < PREFETCHED_MESSAGES && self.fits(Cause::Subscribe, 0, limits.backlog_bytes, limits)
    }

    pub fn push(&mut self, mut queued: Queued) -> Keeping {
        let keeping = match self.store.as_ref().filter(|_| queued.qos != QoS::AtMostOnce) {
            None => Keeping::InMemory,
            Some(store) if store.has_room(Table::Queue, self.bytes() as u64, queued.message.size()) => {
                let deferral = self.deferral.as_mut().filter(|_| queued.cause == Cause::Subscribe);
                let reserved = deferral.and_then(|deferral| deferral.reserved_rows.next());
                let row = *queued.row.insert(reserved.unwrap_or_else(|| store.next_number()));
                queued.is_lent = false;
                store.insert(Key::new(Table::Queue, &self.client, row), &queued.record(None));
                Keeping::Stored
            }
            Some(_) => Keeping::NoRoom,
        };
        self.charge(&queued);
        match self.deferral.as_mut().filter(|_| queued.cause == Cause::Publish) {
            Some(deferral) => deferral.messages.push_back(queued),
            None => self.queue.push_back(queued),
        }
        keeping
    }

    /// Until [`Self::end_deferral`], what a SUBSCRIBE has asked for goes ahead of new messages. Call it for each filter.
    pub fn defer_live_messages(&mut self, connection: ConnectionId, filter: &str) {
        // Where filters overlap, what has come for an earlier one is no newer than this one's retained messages.
        if self.deferral.as_ref().is_some_and(|deferral| {
            deferral.messages.iter().any(|queued| topic_matches(filter, &queued.message.topic))
        }) {
            self.end_deferral(connection);
        }
        let new = || {
            let reserved_rows =
                self.store.as_ref().map_or(0..0, |store| store.reserve_numbers(RESERVED_ROWS));
            Box::new(Deferral { messages: VecDeque::new(), reserved_rows, connections: BTreeSet::new() })
        };
        self.deferral.get_or_insert_with(new).connections.insert(connection);
    }

    pub fn end_deferral(&mut self, connection: ConnectionId) {
        if let Some(deferral) = &mut self.deferral {
            deferral.connections.remove(&connection);
        }
        let ended = self.deferral.take_if(|deferral| deferral.connections.is_empty());
        self.queue.extend(ended.into_iter().flat_map(|deferral| deferral.messages));
    }

    pub fn restore(&mut self, row: i64, record: records::Queued, now: Instant) {
        let begun = record.begun.and_then(|(id, is_received)| Some((NonZeroU16::new(id)?, is_received)));
        let queued = Queued::from_record(row, record, now);
        self.charge(&queued);
        match begun {
            Some((id, is_received)) => {
                self.last_id = id.get();
                let commit = Commit::NONE;
                self.in_flight.push_back(InFlight {
                    id,
                    queued,
                    is_received,
                    is_sent: false,
                    is_repeat: true,
                    commit,
                });
            }
            None => self.queue.push_back(queued),
        }
    }

    /// Encodes what is due, until the connection is congested or must acknowledge some.
    pub fn transmit(&mut self, sink: &mut Sink<'_>) {
        let expected =
            self.queue.front().map_or(0, |first| first.message.size().saturating_mul(self.queue.len()));
        sink.connection.expect_output(expected.min(sink.output_limit));
        while !sink.connection.is_congested(sink.output_limit) {
            self.end_writing();
            self.begin_deliveries(sink);
            if !self.send_in_flight(sink) {
                return;
            }
            match self.queue.pop_front_if(|queued| queued.qos == QoS::AtMostOnce) {
                Some(queued) => self.send_once(queued, sink),
                None if self.queue.is_empty() => return self.queue.shrink_to(IDLE_CAPACITY),
                None if self.in_flight.len() >= sink.connection.send_maximum() => return,
                None => {}
            }
        }
    }

    fn begin_deliveries(&mut self, sink: &mut Sink<'_>) {
        while self.in_flight.len() < sink.connection.send_maximum()
            && let Some(queued) = self.queue.pop_front_if(|queued| queued.qos != QoS::AtMostOnce)
        {
            // [MQTT-3.3.2-5]
            if queued.message.has_expired(sink.now) {
                self.give_up(queued, Loss::Expired);
                continue;
            }
            let id = self.next_id();
            let is_stored = queued.qos == QoS::ExactlyOnce && self.store_step(&queued, id, false);
            let commit = if is_stored { sink.commits.request(sink.id) } else { Commit::NONE };
            self.in_flight.push_back(InFlight {
                id,
                queued,
                is_received: false,
                is_sent: false,
                is_repeat: false,
                commit,
            });
        }
    }

    /// [MQTT-2.2.1-4]
    fn next_id(&mut self) -> NonZeroU16 {
        loop {
            self.last_id = self.last_id.wrapping_add(1);
            let id = NonZeroU16::new(self.last_id);
            if let Some(id) = id.filter(|id| self.in_flight.iter().all(|other| other.id != *id)) {
                return id;
            }
        }
    }

    /// Returns whether none is left unsent.
    fn send_in_flight(&mut self, sink: &mut Sink<'_>) -> bool {
        let mut index = 0;
        while let Some(delivery) = self.in_flight.get_mut(index) {
            let InFlight { id, is_received, is_repeat, .. } = *delivery;
            if delivery.is_sent {
                index += 1;
            } else if delivery.commit > sink.commits.finished()
                || sink.connection.is_congested(sink.output_limit)
                // A new connection may take fewer than the last.
                || index >= sink.connection.send_maximum() && !is_received
            {
                return false;
            } else if is_received {
                sink.connection.send(release(id, PublishAck2Reason::Success));
                delivery.is_sent = true;
            } else {
                let packet = delivery.queued.packet(Some(id), is_repeat, sink.now);
                delivery.is_sent = sink.connection.send_publish(packet);
                // [MQTT-3.1.2-25]
                if !delivery.is_sent
                    && let Some(delivery) = self.in_flight.remove(index)
                {
                    self.give_up(delivery.queued, Loss::TooLarge);
                }
            }
        }
        true
    }

    fn send_once(&mut self, queued: Queued, sink: &mut Sink<'_>) {
        if queued.message.has_expired(sink.now) {
            self.give_up(queued, Loss::Expired);
        } else if sink.connection.send_publish(queued.packet(None, false, sink.now)) {
            self.writing = Some(queued);
        } else {
            self.give_up(queued, Loss::TooLarge);
        }
    }

    fn end_writing(&mut self) {
        if let Some(queued) = self.writing.take() {
            self.remove(queued);
        }
    }

    fn position(&self, id: NonZeroU16) -> Option<usize> {
        self.in_flight.iter().position(|delivery| delivery.id == id)
    }

    /// For a PUBACK, a PUBCOMP, or a PUBREC that refuses the message.
    pub fn acknowledge(&mut self, id: NonZeroU16) {
        if let Some(delivery) = self.position(id).and_then(|index| self.in_flight.remove(index)) {
            self.remove(delivery.queued);
        }
        if self.in_flight.is_empty() && self.queue.is_empty() {
            self.in_flight.shrink_to(IDLE_CAPACITY);
        }
    }

    /// For a PUBREC. Returns false if no delivery has this id.
    pub fn note_received(&mut self, id: NonZeroU16, request_commit: impl FnOnce() -> Commit) -> bool {
        let Some(index) = self.position(id) else { return false };
        let is_stored =
            !self.in_flight[index].is_received && self.store_step(&self.in_flight[index].queued, id, true);
        let delivery = &mut self.in_flight[index];
        (delivery.is_received, delivery.is_sent) = (true, false);
        if is_stored {
            delivery.commit = request_commit();
        }
        true
    }

    /// Returns whether it is kept in the store.
    fn store_step(&self, queued: &Queued, id: NonZeroU16, is_received: bool) -> bool {
        let (Some(store), Some(row)) = (&self.store, queued.row) else { return false };
        store
            .update(Key::new(Table::Queue, &self.client, row), &queued.record(Some((id.get(), is_received))));
        true
    }

    /// The connection has ended. What it did not finish goes first on the next, by [MQTT-4.4.0-1].
    pub fn suspend(&mut self) {
        self.end_writing();
        for delivery in &mut self.in_flight {
            delivery.is_repeat |= std::mem::take(&mut delivery.is_sent);
            // Its commit would wake the connection that has ended.
            delivery.commit = Commit::NONE;
        }
    }

    fn charge(&mut self, queued: &Queued) {
        self.weights[queued.cause as usize] += queued.message.weight();
        self.total.add(queued.cause, queued.join());
    }

    fn remove(&mut self, queued: Queued) {
        self.weights[queued.cause as usize] -= queued.message.weight();
        self.total.subtract(queued.cause, queued.leave());
        if let (Some(store), Some(row)) = (&self.store, queued.row) {
            store.delete(Key::new(Table::Queue, &self.client, row));
        }
    }

    fn give_up(&mut self, queued: Queued, loss: Loss) {
        self.report.lost(loss, &self.client);
        self.remove(queued);
    }

    /// Makes room, by giving up what has expired while it waited.
    pub fn drop_expired(&mut self, now: Instant) {
        while let Some(queued) = self.queue.pop_front_if(|queued| queued.message.has_expired(now)) {
            self.give_up(queued, Loss::Expired);
        }
    }

    /// Gives up what waits and may no longer be read. What is on its way already goes on.
    pub fn drop_forbidden(&mut self, rights: &Rights) {
        let may_read = |message: &Message| rights.may_read(message.origin.as_ref().unwrap_or(&message.topic));
        self.give_up_unless(may_read, Loss::Forbidden);
    }

    fn give_up_unless(&mut self, is_kept: impl Fn(&Message) -> bool, loss: Loss) {
        let mut lost = Vec::new();
        for queue in
            once(&mut self.queue).chain(self.deferral.as_mut().map(|deferral| &mut deferral.messages))
        {
            for queued in std::mem::take(queue) {
                if is_kept(&queued.message) { queue.push_back(queued) } else { lost.push(queued) }
            }
        }
        lost.into_iter().for_each(|queued| self.give_up(queued, loss));
    }

    /// Gives up everything, as its session has ended.
    pub fn clear(&mut self) {
        self.give_up_unless(|_| false, Loss::SessionEnded);
        while let Some(delivery) = self.in_flight.pop_front() {
            self.remove(delivery.queued);
        }
    }
}

pub fn release(packet_id: NonZeroU16, reason_code: PublishAck2Reason) -> Packet {
    Packet::PublishRelease(PublishAck2 {
        packet_id,
        reason_code,
        properties: Vec::new(),
        reason_string: None,
    })
}
