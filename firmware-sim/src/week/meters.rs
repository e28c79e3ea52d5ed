//! What the school uses of electricity and water, and what its meters make of that.

use fastrand::Rng;

use super::clock::{self, END, HOUR, MINUTE, Seconds, at, on_school_day};
use super::plan::{FLOORS, Role};
use super::script::Script;
use crate::Sensed;
use crate::building::jitter;

/// Watt-hours or litres, used since the start of the week, at each whole minute.
pub struct Usage(Vec<f64>);

impl Usage {
    fn new(mut hourly_rate: impl FnMut(Seconds) -> f64) -> Self {
        let mut totals = vec![0.0];
        for minute in 0..=END / MINUTE {
            totals.push(totals[minute as usize] + hourly_rate(minute * MINUTE) / 60.0);
        }
        Self(totals)
    }

    fn hourly_rate(&self, time: Seconds) -> f64 {
        let minute = (time / MINUTE) as usize;
        (self.0[minute + 1] - self.0[minute]) * 60.0
    }

    /// In whole units, so that a counter's steps add up exactly.
    fn until(&self, time: Seconds) -> i64 {
        let this_minute = self.hourly_rate(time) * (time % MINUTE) as f64 / HOUR as f64;
        (self.0[(time / MINUTE) as usize] + this_minute) as i64
    }
}

pub struct Electricity {
    pub floors: [Usage; FLOORS.len()],
    pub main: Usage,
}

impl Electricity {
    pub fn new(script: &Script, rng: &mut Rng) -> Self {
        // Watts at rest, in lessons and in the evening event.
        let floors = [(650.0, 5200.0, 3400.0), (420.0, 3900.0, 420.0)].map(|(rest, lessons, event)| {
            Usage::new(|time| {
                let watts = if on_school_day(time, 7 * HOUR + 30 * MINUTE..16 * HOUR) {
                    lessons
                } else if script.evening_event.contains(&time) {
                    event
                } else {
                    rest
                };
                watts * (1.0 + jitter(rng, 0.2))
            })
        });
        // The heating's pumps are on neither sub-meter.
        let main = Usage::new(|time| {
            floors.iter().map(|floor| floor.hourly_rate(time)).sum::<f64>() + 300.0 + jitter(rng, 30.0)
        });
        Self { floors, main }
    }
}

/// What an electricity meter senses at each of `times`, and the watt-hours that it measured on each day.
pub fn electricity(
    role: Role,
    usage: &Usage,
    times: &[Seconds],
    script: &Script,
    rng: &mut Rng,
) -> (Vec<Sensed>, [i64; 7]) {
    // The days before the week were like its Sunday.
    let day_before = usage.until(at(7, 0)) - usage.until(at(6, 0));
    let before_week = usage.until(END) * rng.i64(24..27);
    let glitch = times.iter().find(|&&time| script.meter_glitch.affects(role, time));
    let (mut reports, mut by_day) = (Vec::new(), [0; 7]);
    let mut previous = None;
    for &time in times {
        let reset = script.meter_reset.span.start;
        let is_reset = script.meter_reset.role == role && time >= reset;
        let counted_from = if is_reset { reset } else { 0 };
        let between = |from: Seconds, to: Seconds| {
            usage.until(to.max(counted_from)) - usage.until(from.max(counted_from))
        };
        let day = clock::local(time).0;
        let step = previous.replace(time).map_or(0, |previous| between(previous, time));
        if let Some(sum) = by_day.get_mut(day as usize) {
            *sum += step;
        }
        let lifetime = between(0, time) + if is_reset { 0 } else { before_week };
        let yesterday = if day == 0 { day_before } else { between(at(day - 1, 0), at(day, 0)) };
        reports.push(Sensed {
            energy: if glitch == Some(&time) { 0.0 } else { thousands(lifetime) },
            energy_today: thousands(between(at(day, 0), time)),
            energy_yesterday: thousands(yesterday),
            energy_since_report: thousands(step),
            power: usage.hourly_rate(time),
            power_factor: 0.94 + jitter(rng, 0.02),
            voltage: 231.0 + jitter(rng, 2.0),
            ..Sensed::default()
        });
    }
    (reports, by_day)
}

/// What the water meter senses at each of `times`.
pub fn water(times: &[Seconds], script: &Script, rng: &mut Rng) -> Vec<Sensed> {
    let leak = 190.0 + jitter(rng, 50.0);
    let usage = Usage::new(|time| {
        // A urinal flushes 9 L, in one minute of every two hours.
        let flush = if time % (2 * HOUR) == 0 { 9.0 * 60.0 } else { 0.0 };
        let taps = if on_school_day(time, 7 * HOUR + 30 * MINUTE..16 * HOUR) {
            260.0 + jitter(rng, 250.0)
        } else if on_school_day(time, 5 * HOUR..5 * HOUR + 20 * MINUTE) {
            // The cleaner's buckets.
            75.0
        } else if script.evening_event.contains(&time) {
            120.0 + jitter(rng, 100.0)
        } else {
            0.0
        };
        flush + taps + if script.night_leak.span.contains(&time) { leak } else { 0.0 }
    });
    let before_week = rng.i64(800_000..1_600_000);
    let sense = |&time| Sensed { volume: thousands(before_week + usage.until(time)), ..Sensed::default() };
    times.iter().map(sense).collect()
}

/// Watt-hours as kWh, or litres as m³.
pub fn thousands(count: i64) -> f64 {
    count as f64 / 1000.0
}
