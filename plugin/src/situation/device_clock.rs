//! How far each device's clock is behind the gateway's, and whether a message is from a backlog.
//!
//! A message's lag is its arrival less its own time. A wrong clock gives the same lag again and again. A backlog gives
//! lags that shrink as it is sent, or that lie between those of live messages.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use super::record::{ClockEpoch, When};
use crate::cache::Cache;
use crate::query::{Micros, SECOND};

/// A greater lag is that of a clock which was never set, and the message's arrival takes the place of its time.
pub const LONGEST_BACKLOG: Micros = 31 * 86_400 * SECOND;
/// A lag up to this, or up to the lateness, is the time that the message was on its way.
const TRANSIT: Micros = SECOND;
const JITTER: Micros = SECOND / 10;
/// A poor crystal loses one part in so many.
const DRIFT: Micros = 5_000;
/// A new lag that has held for this long is the clock's.
const CONFIRMATION: Micros = 2 * SECOND;
/// A clock that is never corrected may come to be this slow.
const LIKELY_ERROR: Micros = 300 * SECOND;
/// After this long a quiet, an earlier time than the last may be that of a clock which was set back.
const QUIET: Micros = 600 * SECOND;

/// A message's two times, by the wall clock.
#[derive(Clone, Copy)]
pub struct Timestamps {
    pub stated: Micros,
    pub arrival: Micros,
    pub epoch: ClockEpoch,
    /// It is a sample in a list, as stored ones are sent.
    pub is_listed: bool,
}

#[derive(Clone, Copy)]
struct DeviceClock {
    /// It gets a new one when it has been set back.
    id: u64,
    offset: Micros,
    last: Timestamps,
    /// The first of the latest messages whose lags are alike, and greater than the offset.
    candidate: Option<Timestamps>,
}

pub struct DeviceClocks {
    clocks: Cache<u64, DeviceClock>,
    hasher: RandomState,
    last_id: u64,
}

impl Timestamps {
    fn lag(self) -> Micros {
        self.arrival - self.stated
    }

    fn rounding(self) -> Micros {
        if self.stated % SECOND == 0 { SECOND } else { 0 }
    }

    /// The time between two arrivals, without the steps of the gateway's clock.
    fn since(self, earlier: Timestamps) -> Micros {
        self.arrival - earlier.arrival - (self.epoch.stepped - earlier.epoch.stepped)
    }

    fn is_on_time(self, lateness: Micros) -> bool {
        self.lag() <= lateness.max(TRANSIT) + self.rounding()
    }

    /// Whether a slow clock or a wrong time zone explains its lag, with nothing else to go by.
    fn has_likely_lag(self) -> bool {
        const HOUR: Micros = 3600 * SECOND;
        self.lag() <= LIKELY_ERROR || self.lag() < 24 * HOUR && self.lag() % HOUR <= 2 * SECOND
    }

    /// Its stated time, if it is old and no wrong clock is likely to explain that.
    pub fn backlog_time(self) -> Option<Micros> {
        (!self.has_likely_lag() && self.lag() <= LONGEST_BACKLOG).then_some(self.stated)
    }

    /// Whether the device's clock has run at the gateway's pace since an earlier message.
    fn keeps_pace_with(self, earlier: Timestamps) -> bool {
        let elapsed = self.since(earlier);
        let tolerance = (elapsed / 4).min(2 * SECOND + elapsed / DRIFT) + self.rounding();
        (self.stated - earlier.stated - elapsed).abs() <= tolerance
    }

    /// Whether it shows at once that its clock was set back. A lag of days is a backlog's, whatever came before.
    fn is_set_back_after(self, earlier: Timestamps) -> bool {
        self.since(earlier) >= QUIET
            && self.stated < earlier.stated
            && self.has_likely_lag()
            && !self.is_listed
    }

    /// Whether it is from a backlog, judging by one earlier message of its sender alone.
    pub fn is_backlog_after(self, earlier: Timestamps) -> bool {
        self.stated + self.rounding() < earlier.stated
            && !self.is_set_back_after(earlier)
            && self.lag() <= LONGEST_BACKLOG
    }

    /// Its time as that of a device which has not been heard before: a lag is taken for a wrong clock.
    pub fn when(self, lateness: Micros) -> When {
        let Timestamps { stated, arrival, epoch, .. } = self;
        // No message is from the future, whatever its sender's clock says.
        if !(1..=LONGEST_BACKLOG).contains(&self.lag()) {
            return When { time: arrival, epoch, ..When::default() };
        }
        let offset = if self.is_on_time(lateness) { 0 } else { self.lag() };
        When { time: stated, offset, is_rounded: self.rounding() > 0, is_own: true, clock: 0, epoch }
    }
}

impl DeviceClock {
    /// Returns whether the clock has been set back.
    fn learn(&mut self, stamps: Timestamps, lateness: Micros) -> bool {
        let earlier = std::mem::replace(&mut self.last, stamps);
        self.offset = (self.offset + stamps.epoch.stepped - earlier.epoch.stepped).max(0);
        let slack = JITTER + stamps.rounding() + stamps.since(earlier).max(0) / DRIFT;
        if stamps.is_on_time(lateness) || stamps.lag() <= self.offset + slack {
            (self.offset, self.candidate) = (stamps.when(lateness).offset, None);
            return false;
        }
        let first = self.candidate.take().filter(|first| stamps.keeps_pace_with(*first)).unwrap_or(stamps);
        let is_confirmed = stamps.since(first) >= CONFIRMATION && stamps.stated > first.stated
            || stamps.is_set_back_after(earlier);
        if is_confirmed {
            self.offset = stamps.lag();
        } else {
            self.candidate = Some(first);
        }
        is_confirmed
    }
}

impl DeviceClocks {
    pub fn new(bytes: usize) -> DeviceClocks {
        DeviceClocks { clocks: Cache::new(bytes), hasher: RandomState::default(), last_id: 0 }
    }

    pub fn inherit(&mut self, earlier: DeviceClocks) {
        self.clocks.inherit(earlier.clocks);
        (self.hasher, self.last_id) = (earlier.hasher, earlier.last_id);
    }

    fn new_clock(&mut self, last: Timestamps, offset: Micros) -> DeviceClock {
        self.last_id += 1;
        DeviceClock { id: self.last_id, offset, last, candidate: None }
    }

    /// Learns from a live message that states its time, and says when it was measured. `sender` is its topic and device.
    pub fn read(&mut self, sender: (&str, &str), stamps: Timestamps, lateness: Micros) -> When {
        let (key, when) = (self.hasher.hash_one(sender), stamps.when(lateness));
        if stamps.lag() > LONGEST_BACKLOG {
            // Samples are as old as they say, if their sender's clock has just been seen to be set.
            let known =
                self.clocks.get(&key).filter(|known| stamps.is_listed && stamps.since(known.last) < QUIET);
            return known.map_or(when, |known| When {
                time: stamps.stated,
                offset: known.offset,
                is_own: true,
                clock: known.id,
                ..when
            });
        }
        // A fast clock counts as a right one.
        let stamps = Timestamps { stated: when.time, ..stamps };
        let clock = match self.clocks.get(&key).copied() {
            Some(mut known) => {
                if known.learn(stamps, lateness) {
                    self.new_clock(stamps, when.offset)
                } else {
                    known
                }
            }
            None if stamps.has_likely_lag() => self.new_clock(stamps, when.offset),
            None => DeviceClock { candidate: Some(stamps), ..self.new_clock(stamps, 0) },
        };
        self.clocks.insert(key, clock, 0);
        When { offset: clock.offset, clock: if when.is_own { clock.id } else { 0 }, ..when }
    }

    /// Takes on what a saved message shows of its sender's clock. Returns its time as one by that clock.
    pub fn restore(&mut self, sender: (&str, &str), when: When, epoch: ClockEpoch) -> When {
        let key = self.hasher.hash_one(sender);
        if !when.is_own {
            return when;
        }
        let last =
            Timestamps { stated: when.time, arrival: when.time + when.offset, epoch, is_listed: false };
        let clock = match self.clocks.get(&key).copied() {
            Some(known) if known.last.stated >= when.time => known,
            Some(known) => DeviceClock { last, offset: when.offset, ..known },
            None => self.new_clock(last, when.offset),
        };
        self.clocks.insert(key, clock, 0);
        When { clock: clock.id, ..when }
    }
}
