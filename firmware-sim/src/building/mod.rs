//! A seeded building whose devices report in turn, once a simulated minute each.

mod appliance;
mod installed;
mod plan;
mod room;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;

use crate::{Message, Truth};
use installed::Installed;
use room::Room;

/// The size of the demo building, which has every room once.
pub const DEFAULT_DEVICES: usize = plan::device_count();

const MINUTES_A_DAY: u64 = 24 * 60;
/// Monday 2 March 2026, 00:00 UTC, in seconds since the Unix epoch.
const FIRST_MIDNIGHT: u64 = 1_772_409_600;
const FIRST_MINUTE: u64 = 9 * 60;

/// One MQTT message, and what it means.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Publication {
    /// Which device sent it, from 0.
    pub device: usize,
    /// The topic.
    pub topic: String,
    /// The payload.
    pub payload: Vec<u8>,
    /// Whether the broker should retain it.
    pub retain: bool,
    /// The readings that the payload states.
    pub truth: Vec<Truth>,
    /// When it was sent, by the simulated clock. A [`Building`]'s starts at 09:00 UTC on 2 March 2026.
    pub time: SystemTime,
}

impl Publication {
    pub(crate) fn new(device: usize, message: &Message, time: SystemTime) -> Self {
        Self {
            device,
            topic: message.topic().to_owned(),
            payload: message.payload().to_vec(),
            retain: message.retain(),
            truth: message.truth().to_vec(),
            time,
        }
    }
}

/// An endless stream of publications, the same for the same seed and size. Start-up messages come first.
///
/// ```
/// use tildemq_firmware_sim::{Building, DEFAULT_DEVICES};
///
/// let hot = Building::new(1, DEFAULT_DEVICES).take(125).filter(|publication| {
///     publication.truth.iter().any(|t| t.quantity == "temperature" && !t.internal && t.value > 26.0)
/// });
/// assert!(hot.count() >= 5);
/// ```
pub struct Building {
    rng: Rng,
    rooms: Vec<Room>,
    devices: Vec<Installed>,
    /// Who reports when. It is the same each minute, which bounds the gap between a device's reports.
    order: Vec<usize>,
    turn: usize,
    minute: u64,
    unannounced: Range<usize>,
    buffer: Box<Message>,
    ready: VecDeque<Publication>,
}

impl Building {
    /// Fewer devices than [`DEFAULT_DEVICES`] leave out the last rooms, and more repeat the rooms in further
    /// wings. With no devices the stream is empty.
    pub fn new(seed: u64, devices: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let first_serial = rng.u32(..);
        let (mut rooms, mut installed) = (Vec::new(), Vec::with_capacity(devices));
        for plan in plan::ROOMS.iter().cycle() {
            if installed.len() == devices {
                break;
            }
            let name = match rooms.len() / plan::ROOMS.len() {
                0 => plan.name.to_owned(),
                wing => format!("wing {} {}", wing + 1, plan.name),
            };
            for device in plan.devices.iter().take(devices - installed.len()) {
                // An odd step visits every 24-bit address before it repeats one.
                let serial = first_serial.wrapping_add((installed.len() as u32).wrapping_mul(0x9E_3779));
                installed.push(Installed::new(device, rooms.len(), &name, serial, &mut rng));
            }
            rooms.push(Room::new(plan, name, FIRST_MINUTE, &mut rng));
        }
        let mut order: Vec<usize> = (0..devices).collect();
        order.sort_by_cached_key(|_| rng.u32(..));
        Self {
            rng,
            rooms,
            devices: installed,
            order,
            turn: 0,
            minute: FIRST_MINUTE,
            unannounced: 0..devices,
            buffer: Box::default(),
            ready: VecDeque::new(),
        }
    }

    /// Queues the start-up messages again, as devices do when they reconnect.
    #[cfg(feature = "fleet")]
    pub(crate) fn announce_again(&mut self) {
        self.ready.clear();
        self.unannounced = 0..self.devices.len();
    }

    /// The next publication. Timestamps in its payload say `now`, if given, instead of the building's time.
    pub(crate) fn next_stamped(&mut self, now: Option<SystemTime>) -> Option<Publication> {
        while self.ready.is_empty() && !self.devices.is_empty() {
            self.write_next_device(now);
        }
        self.ready.pop_front()
    }

    fn write_next_device(&mut self, now: Option<SystemTime>) {
        let time = now.unwrap_or_else(|| self.clock());
        let announcing = self.unannounced.next();
        let index = announcing.unwrap_or(self.order[self.turn]);
        let installed = &mut self.devices[index];
        let room = &self.rooms[installed.room];
        let queue = |message: &Message| self.ready.push_back(Publication::new(index, message, time));
        let written = if announcing.is_some() {
            installed.device(room).announce(&mut self.buffer, queue)
        } else {
            let unix_millis = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
            let sensed = installed.sense(room, self.minute, unix_millis, &mut self.rng);
            let written = installed.device(room).report(&sensed, &mut self.buffer, queue);
            self.pass_turn();
            written
        };
        written.expect("the plan's names are short and plain");
    }

    fn pass_turn(&mut self) {
        self.turn += 1;
        if self.turn == self.order.len() {
            self.turn = 0;
            self.minute += 1;
            for room in &mut self.rooms {
                room.step(self.minute, &mut self.rng);
            }
        }
    }

    fn clock(&self) -> SystemTime {
        let into_minute = Duration::from_millis(self.turn as u64 * 60_000 / self.order.len() as u64);
        UNIX_EPOCH + Duration::from_secs(FIRST_MIDNIGHT + self.minute * 60) + into_minute
    }
}

impl Iterator for Building {
    type Item = Publication;

    fn next(&mut self) -> Option<Publication> {
        self.next_stamped(None)
    }
}

/// Uniform noise between `-reach` and `reach`.
pub(crate) fn jitter(rng: &mut Rng, reach: f64) -> f64 {
    (rng.f64() * 2.0 - 1.0) * reach
}
