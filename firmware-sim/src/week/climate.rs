//! The rooms' air and the heating circuits' water.

use std::f64::consts::TAU;
use std::ops::Range;

use fastrand::Rng;

use super::clock::{self, HOUR, MINUTE, Seconds, at, progress};
use super::plan::{HALL, ROOMS, Role};
use super::script::Script;
use crate::Sensed;
use crate::building::jitter;

const HEATING: Range<Seconds> = 6 * HOUR..17 * HOUR;
/// How far setpoints are lowered outside `HEATING`, in K.
const SETBACK: f64 = 4.0;
const LESSON_STARTS: [Seconds; 4] = [8 * HOUR, 9 * HOUR + 50 * MINUTE, 11 * HOUR + 40 * MINUTE, 14 * HOUR];
const LESSON: Seconds = 90 * MINUTE;

/// What a room's thermometer or valve senses at each of `times`.
pub fn room(role: Role, room: usize, times: &[Seconds], script: &Script, rng: &mut Rng) -> Vec<Sensed> {
    // A valve sits on the radiator.
    let bias = if role == Role::Valve(room) { 0.3 } else { 0.0 } + jitter(rng, 0.15);
    let steady_start = at(rng.i64(0..6), rng.i64(HOUR..2 * HOUR));
    let steady = steady_start..steady_start + rng.i64(70 * MINUTE..100 * MINUTE);
    let hold = if script.stuck_sensor.role == role { &script.stuck_sensor.span } else { &steady };
    let mut held = None;
    let sense = |&time: &Seconds| {
        let measured = temperature(room, time, script) + bias + jitter(rng, 0.06);
        let is_held = hold.contains(&time);
        held = is_held.then(|| held.unwrap_or(measured));
        let breath = exhaled_co2(room, time, script);
        let is_occupied = breath > 100.0;
        Sensed {
            temperature: held.unwrap_or(measured),
            chip_temperature: measured + 24.0 + jitter(rng, 0.5),
            setpoint: ROOMS[room].comfort - if is_heated(room, time, script) { 0.0 } else { SETBACK },
            humidity: 42.0 + breath / 120.0 + jitter(rng, 0.8),
            pressure: 1012.0 + 6.0 * wave(time, 110 * HOUR) + jitter(rng, 0.2),
            co2: 430.0 + breath + jitter(rng, 12.0),
            pm2_5: 4.0 + breath / 150.0 + jitter(rng, 1.5),
            illuminance: if is_occupied { 450.0 + jitter(rng, 40.0) } else { 0.0 },
            people: if is_occupied { 24 } else { 0 },
            ..Sensed::default()
        }
    };
    times.iter().map(sense).collect()
}

/// The evening event keeps the hall's heating on.
fn heating_hours(room: usize, day: i64, script: &Script) -> Range<Seconds> {
    let (event_day, event_end) = clock::local(script.evening_event.end);
    if room == HALL && day == event_day { HEATING.start..event_end } else { HEATING }
}

fn is_heated(room: usize, time: Seconds, script: &Script) -> bool {
    clock::on_school_day(time, heating_hours(room, clock::local(time).0, script))
}

fn temperature(room: usize, time: Seconds, script: &Script) -> f64 {
    let today = clock::local(time).0;
    let warm_up = 30 * MINUTE + room as i64 * 2 * MINUTE;
    let warmth_from = |day| {
        let hours = heating_hours(room, day, script);
        progress(time - at(day, hours.start), warm_up) * decay(time - at(day, hours.end), 4 * HOUR)
    };
    let warmth = (today - 3..=today).filter(|&day| clock::is_school_day(day)).map(warmth_from);
    let warmth = warmth.fold(0.0, f64::max);
    // The valve's hunting keeps even a coarse thermometer from repeating itself for long.
    let hunting = 0.25 * wave(time + room as i64 * 17 * MINUTE, 100 * MINUTE);
    ROOMS[room].comfort - SETBACK * (1.0 - warmth) + hunting - chill(room, time, script)
}

/// How many kelvins the cold room has lost: 4 at either end of the fault, and 5 in between.
fn chill(room: usize, time: Seconds, script: &Script) -> f64 {
    if script.cold_room.role != Role::Thermometer(room) {
        return 0.0;
    }
    let span = &script.cold_room.span;
    let inside = (time - span.start).min(span.end - time);
    5.0 * progress(inside + 24 * MINUTE, 30 * MINUTE)
}

/// The ppm that people have added. It climbs through a lesson, and is aired out in the break.
fn exhaled_co2(room: usize, time: Seconds, script: &Script) -> f64 {
    let from = |span: Range<Seconds>, peak: f64| {
        peak * progress(time - span.start, LESSON) * decay(time - span.end, 7 * MINUTE)
    };
    let day = clock::local(time).0;
    let mut added = if room == HALL { from(script.evening_event.clone(), 1400.0) } else { 0.0 };
    if clock::is_school_day(day) {
        for (lesson, start) in (0..).zip(LESSON_STARTS) {
            let class_size = ((day + lesson + room as i64) % 4) as f64;
            let peak = if room == HALL { 350.0 } else { 500.0 + 240.0 * class_size };
            added += from(at(day, start)..at(day, start + LESSON), peak);
        }
    }
    added
}

/// A circuit's temperatures at each of `times`. It keeps running, cooler, through the setback.
pub fn circuit(role: Role, times: &[Seconds], script: &Script, rng: &mut Rng) -> Vec<Sensed> {
    let bias = jitter(rng, 3.0);
    let sense = |&time: &Seconds| {
        let (supply, spread) = if clock::on_school_day(time, HEATING) { (56.0, 13.0) } else { (38.0, 6.5) };
        // Until the valves have opened, the water comes straight back through the bypass.
        let is_starting = clock::on_school_day(time, HEATING.start..HEATING.start + 8 * MINUTE);
        let is_bypassed = is_starting || script.low_spread.affects(role, time);
        let spread = if is_bypassed { 1.0 + jitter(rng, 0.4) } else { spread + jitter(rng, 1.0) };
        let supply = supply + bias + 1.5 * wave(time, 47 * MINUTE) + jitter(rng, 0.3);
        Sensed { supply_temperature: supply, return_temperature: supply - spread, ..Sensed::default() }
    };
    times.iter().map(sense).collect()
}

/// 1 until `elapsed` is positive, and then falling towards 0.
fn decay(elapsed: Seconds, time_constant: Seconds) -> f64 {
    libm::exp(-(elapsed.max(0) as f64) / time_constant as f64)
}

fn wave(time: Seconds, period: Seconds) -> f64 {
    libm::sin(TAU * time as f64 / period as f64)
}
