//! What the seed decides: where and when the faults are, and the harmless events that resemble them.

use std::ops::Range;

use fastrand::Rng;

use super::FaultKind;
use super::clock::{END, HOUR, MINUTE, Seconds, at};
use super::plan::{CIRCUITS, FLOORS, HALL, ROOMS, Role};
use crate::Model;

/// Something that happens to one device.
pub struct Event {
    pub role: Role,
    pub span: Range<Seconds>,
}

impl Event {
    pub fn affects(&self, role: Role, time: Seconds) -> bool {
        self.role == role && self.span.contains(&time)
    }
}

pub struct Script {
    pub cold_room: Event,
    pub low_spread: Event,
    /// Its span is empty.
    pub meter_reset: Event,
    pub night_leak: Event,
    pub stuck_sensor: Event,
    pub dead_sensor: Event,
    /// The first report in its span says 0.
    pub meter_glitch: Event,
    pub meter_gap: Event,
    /// When the hall is full, outside school hours.
    pub evening_event: Range<Seconds>,
    pub low_batteries: [Role; 2],
}

impl Script {
    pub fn new(rng: &mut Rng) -> Self {
        let mut rooms = shuffled(ROOMS.len(), rng);
        // The broker would announce the death of a device that has a will, and the hall's sensor has the
        // evening event to report.
        let silent = rooms.iter().position(|&room| room != HALL && !has_will(ROOMS[room].thermometer));
        let dead = rooms.remove(silent.expect("some thermometers run on batteries"));
        let meters = shuffled(FLOORS.len(), rng);
        let (reset, unsteady) = (Role::SubMeter(meters[0]), Role::SubMeter(meters[1]));
        let circuit = Role::Circuit(shuffled(CIRCUITS.len(), rng)[0]);
        let day = rng.i64(0..6);
        let night = at(day, rng.i64(22 * HOUR..23 * HOUR))..at(day + 1, 6 * HOUR + rng.i64(1..30 * MINUTE));

        let mut event = |role, days: Range<i64>, start: Range<Seconds>, length: Range<Seconds>| {
            let start = at(rng.i64(days), rng.i64(start));
            let length = if length.is_empty() { length.start } else { rng.i64(length) };
            Event { role, span: start..END.min(start + length) }
        };
        // A sensor sticks or dies while its room is warm, so that its last value is no cold room.
        let midday = || 10 * HOUR..14 * HOUR;
        let gap_start = 23 * HOUR + 15 * MINUTE..23 * HOUR + 45 * MINUTE;
        Self {
            cold_room: event(Role::Thermometer(rooms[0]), 0..5, 9 * HOUR..10 * HOUR, 4 * HOUR..5 * HOUR),
            low_spread: event(circuit, 0..5, 8 * HOUR..10 * HOUR, 4 * HOUR..6 * HOUR),
            meter_reset: event(reset, 1..5, 8 * HOUR..16 * HOUR, 0..0),
            night_leak: Event { role: Role::WaterMeter, span: night },
            stuck_sensor: event(Role::Thermometer(rooms[1]), 0..4, midday(), 26 * HOUR..40 * HOUR),
            dead_sensor: event(Role::Thermometer(dead), 1..5, midday(), END..END),
            meter_glitch: event(unsteady, 1..5, midday(), HOUR..HOUR),
            meter_gap: event(unsteady, 0..5, gap_start, 55 * MINUTE..65 * MINUTE),
            evening_event: {
                let day = rng.i64(1..4);
                at(day, 19 * HOUR)..at(day, 21 * HOUR)
            },
            low_batteries: [Role::Valve(rooms[2]), Role::Valve(rooms[3])],
        }
    }

    pub fn faults(&self) -> [(FaultKind, &Event); 6] {
        [
            (FaultKind::ColdRoom, &self.cold_room),
            (FaultKind::LowSpread, &self.low_spread),
            (FaultKind::MeterReset, &self.meter_reset),
            (FaultKind::NightLeak, &self.night_leak),
            (FaultKind::StuckSensor, &self.stuck_sensor),
            (FaultKind::DeadSensor, &self.dead_sensor),
        ]
    }

    pub fn silences(&self, role: Role, time: Seconds) -> bool {
        self.dead_sensor.affects(role, time) || self.meter_gap.affects(role, time)
    }
}

fn has_will(model: Model) -> bool {
    matches!(model, Model::TasmotaClimate | Model::TasmotaClimateUs | Model::EsphomeAir)
}

/// Unlike `Rng::shuffle`, the same on 32 and 64 bits.
fn shuffled(count: usize, rng: &mut Rng) -> Vec<usize> {
    let mut order: Vec<usize> = (0..count).collect();
    order.sort_by_cached_key(|_| rng.u32(..));
    order
}
