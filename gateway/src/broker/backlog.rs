//! The messages that one session is owed, in order.
//!
//! rmqtt's own channel to a connection has no bound, and its queue drops what does not fit. So it is
//! handed a few messages at a time, and each stays here until rmqtt starts to write it. For a persistent
//! session, each at QoS 1 or 2 also stays in the store until the client has acknowledged it.

use std::collections::VecDeque;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rmqtt::inflight::{MomentStatus, OutInflight, OutInflightMessage};
use rmqtt::types::{ClientId, From, HashMap, Id, QoS};

use super::connection::Connection;
use super::message::{LONGEST_STRING, packet_size};
use super::parcel::{Cause, Parcel};
use super::report::{Loss, Report};
use crate::access::Rights;
use crate::limits::Limits;
use crate::store::{Key, Store, Table, records};

/// The most messages that rmqtt holds for a connection, unwritten.
pub const HANDFUL: usize = 64;
/// A client with less than this waiting keeps up, and is not made to pay for those that do not.
const KEEPING_UP_BYTES: usize = 64 << 10;

/// The weight of all backlogs.
#[derive(Clone, Default)]
pub struct Total(Arc<AtomicUsize>);

impl Total {
    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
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

pub struct Backlog {
    client: ClientId,
    store: Option<Store>,
    /// Written to an earlier connection and never acknowledged. These go first.
    unacknowledged: VecDeque<OutInflightMessage>,
    /// The stored parcels that have been written, by packet id.
    written: HashMap<u16, Parcel>,
    parcels: VecDeque<Parcel>,
    /// How many parcels, from the front, rmqtt has a copy of.
    handed: usize,
    weights: [usize; 2],
    total: Total,
}

impl Backlog {
    /// With a `store`, it outlasts the process.
    pub fn new(client: ClientId, store: Option<Store>, total: Total) -> Backlog {
        let (unacknowledged, written, parcels) = Default::default();
        Backlog { client, store, unacknowledged, written, parcels, handed: 0, weights: [0; 2], total }
    }

    pub fn has_room(&self, cause: Cause, limits: &Limits) -> bool {
        let weight = self.weights[cause as usize];
        weight < limits.backlog_bytes.get()
            && (weight < KEEPING_UP_BYTES || self.total.get() < limits.total_backlog_bytes.get())
    }

    pub fn bytes(&self) -> usize {
        self.weights.iter().sum()
    }

    pub fn is_empty(&self) -> bool {
        self.parcels.is_empty() && self.unacknowledged.is_empty()
    }

    /// Whether a replay may add to it.
    pub fn takes_history(&self, limits: &Limits) -> bool {
        self.parcels.len() < 16 * HANDFUL && self.has_room(Cause::Subscribe, limits)
    }

    pub fn is_behind(&self) -> bool {
        self.parcels.len() > HANDFUL
    }

    pub fn push(&mut self, mut parcel: Parcel) -> Keeping {
        let keeping = match self.store.as_ref().filter(|_| parcel.qos != QoS::AtMostOnce) {
            None => Keeping::InMemory,
            Some(store) if store.has_room(Table::Queue, self.bytes() as u64, parcel.message.size()) => {
                let row = *parcel.row.insert(store.next_number());
                store.insert(Key::new(Table::Queue, &self.client, row), &parcel.record(None));
                Keeping::Stored
            }
            Some(_) => Keeping::NoRoom,
        };
        self.append(parcel);
        keeping
    }

    /// Takes on a row of the store.
    pub fn restore(&mut self, row: i64, record: records::Queued) {
        let (begun, parcel) = (record.begun, Parcel::from_record(row, record));
        let Some((packet_id, is_received)) = begun else { return self.append(parcel) };
        let mut packet = parcel.packet(true);
        packet.packet_id = NonZeroU16::new(packet_id);
        let status = if is_received { MomentStatus::UnComplete } else { MomentStatus::UnReceived };
        let from = From::from_system(Id::new(0, 0, None, None, self.client.clone(), None));
        self.unacknowledged.push_back(OutInflightMessage::new(status, from, packet));
        self.written.insert(packet_id, parcel);
    }

    fn append(&mut self, parcel: Parcel) {
        self.weights[parcel.cause as usize] += parcel.message.weight();
        self.total.0.fetch_add(parcel.message.weight(), Ordering::Relaxed);
        self.parcels.push_back(parcel);
    }

    /// Tops up what rmqtt holds.
    pub fn hand_over(&mut self, connection: &Connection, report: &mut Report) {
        while self.handed < HANDFUL
            && let Some(parcel) = self.parcels.get(self.handed)
        {
            let message = &parcel.message;
            let loss = if message.has_expired() {
                Loss::Expired
            } else if message.size() > connection.largest_packet || message.topic.len() > LONGEST_STRING {
                Loss::TooLarge
            } else {
                connection.send(parcel.packet(connection.is_v5));
                self.handed += 1;
                continue;
            };
            self.give_up(self.handed, loss, report);
        }
    }

    /// rmqtt is done with the oldest packet that it was handed: it writes it now, under this id if it has one.
    /// Returns whether the store must have the id first, so that a repeat is known for one.
    pub fn taken(&mut self, packet_id: Option<NonZeroU16>) -> bool {
        if self.unacknowledged.pop_front().is_some() || self.handed == 0 {
            return false;
        }
        self.handed -= 1;
        match (self.remove(0).filter(|parcel| parcel.row.is_some()), packet_id) {
            (Some(parcel), Some(id)) => {
                let is_once = parcel.qos == QoS::ExactlyOnce;
                if is_once {
                    self.note_begun(&parcel, (id.get(), false));
                }
                self.written.insert(id.get(), parcel);
                return is_once;
            }
            (Some(parcel), None) => self.forget(&parcel),
            (None, _) => {}
        }
        false
    }

    /// rmqtt has dropped the oldest packet that it was handed, as expired. It goes by the wall clock, which may have been
    /// set forward, so the parcel is left for [`Self::hand_over`] to judge.
    pub fn take_back(&mut self) {
        if self.handed > 0 {
            self.parcels.make_contiguous()[..self.handed].rotate_left(1);
            self.handed -= 1;
        }
    }

    pub fn acknowledged(&mut self, packet_id: u16) {
        let Some(parcel) = self.written.remove(&packet_id) else { return };
        self.forget(&parcel);
        // The client has forgotten the id, so after a crash it would take a repeat for a new message.
        self.store.iter().filter(|_| parcel.qos == QoS::ExactlyOnce).for_each(Store::hurry);
    }

    fn note_begun(&self, parcel: &Parcel, begun: (u16, bool)) {
        if let (Some(store), Some(row)) = (&self.store, parcel.row) {
            store.update(Key::new(Table::Queue, &self.client, row), &parcel.record(Some(begun)));
        }
    }

    fn forget(&self, parcel: &Parcel) {
        if let (Some(store), Some(row)) = (&self.store, parcel.row) {
            store.delete(Key::new(Table::Queue, &self.client, row));
        }
    }

    fn remove(&mut self, index: usize) -> Option<Parcel> {
        let parcel = self.parcels.remove(index)?;
        self.weights[parcel.cause as usize] -= parcel.message.weight();
        self.total.0.fetch_sub(parcel.message.weight(), Ordering::Relaxed);
        if self.parcels.is_empty() {
            self.parcels.shrink_to(HANDFUL);
        }
        Some(parcel)
    }

    fn give_up(&mut self, index: usize, loss: Loss, report: &mut Report) {
        report.lost(loss, &self.client);
        self.remove(index).inspect(|parcel| self.forget(parcel));
    }

    /// Takes back what a connection that has ended did not finish.
    pub fn suspend(&mut self, in_flight: Vec<OutInflightMessage>) {
        self.handed = 0;
        for message in in_flight.into_iter().rev() {
            if let (MomentStatus::UnComplete, Some(id)) = (message.status, message.publish.packet_id) {
                self.written.get(&id.get()).inspect(|parcel| self.note_begun(parcel, (id.get(), true)));
            }
            self.unacknowledged.push_front(message);
        }
    }

    /// Carries on over a new connection, beginning with the unfinished handshakes under their old ids.
    pub fn resume(&mut self, connection: &Connection, in_flight: &mut OutInflight, report: &mut Report) {
        for mut message in std::mem::take(&mut self.unacknowledged) {
            let packet = &mut message.publish;
            let properties = packet.properties.clone().unwrap_or_default();
            if message.status == MomentStatus::UnComplete {
                in_flight.push_back(message.clone());
                connection.release(message);
            } else if packet_size(&packet.topic, &packet.payload, &properties) > connection.largest_packet {
                report.lost(Loss::TooLarge, &self.client);
                self.acknowledged(packet.packet_id.map_or(0, NonZeroU16::get));
            } else {
                packet.dup = true;
                // A delivery that has begun does not expire.
                packet.create_time = None;
                connection.send(packet.clone());
                self.unacknowledged.push_back(message);
            }
        }
        self.hand_over(connection, report);
    }

    /// Makes room, by giving up what has expired while it waited.
    pub fn drop_expired(&mut self, report: &mut Report) {
        while self.parcels.get(self.handed).is_some_and(|parcel| parcel.message.has_expired()) {
            self.give_up(self.handed, Loss::Expired, report);
        }
    }

    /// Gives up what waits and may no longer be read. What is on its way already goes on.
    pub fn drop_forbidden(&mut self, rights: &Rights, report: &mut Report) {
        for _ in self.handed..self.parcels.len() {
            let message = &self.parcels[self.handed].message;
            if rights.may_read(message.origin.as_ref().unwrap_or(&message.topic)) {
                self.remove(self.handed).into_iter().for_each(|parcel| self.append(parcel));
            } else {
                self.give_up(self.handed, Loss::Forbidden, report);
            }
        }
    }

    /// Gives up everything, as its session has ended.
    pub fn clear(&mut self, report: &mut Report) {
        while !self.parcels.is_empty() {
            self.give_up(0, Loss::SessionEnded, report);
        }
        self.written.values().for_each(|parcel| self.forget(parcel));
    }
}
