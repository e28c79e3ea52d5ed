//! What a meter's register has added, through resets, wrap-arounds and glitches.
//!
//! A sample that is lower than the last, or absurdly higher, is doubted until the next one shows whether it was real.

use serde::{Deserialize, Serialize};

use crate::number::Number;
use crate::query::{Micros, SECOND};

/// Two samples that are closer than this say little about a rate.
const SHORTEST_INTERVAL: Micros = 60 * SECOND;
/// Multiples of what the highest rate so far would have added: a step that is no surprise, one that is still
/// believed, and one that is doubted.
const LIKELY: f64 = 3.0;
const POSSIBLE: f64 = 100.0;
const ABSURD: f64 = 1000.0;
/// For so many samples after a reset, a leap back to the earlier value is taken for the end of a glitch at any rate.
const GLITCH_SAMPLES: u8 = 4;
/// For so many samples after a leap, a fall back to the earlier value is taken for the end of a spike.
const SPIKE_SAMPLES: u8 = 24;
/// A first sample this large, in its device's unit, may be a driver's way to say that it has no value.
const HUGE: f64 = 1e8;

type Sample = (Micros, f64);

#[derive(Clone, Serialize, Deserialize)]
pub struct Counter {
    /// The last sample that was believed, and the value before it.
    last: Sample,
    prior: Option<f64>,
    doubted: Option<Sample>,
    total: f64,
    /// The highest so far, for each microsecond.
    rate: f64,
    reset: Option<Before>,
    leap: Option<Before>,
    /// What 1 of the device's own unit is, since registers wrap at round numbers of that.
    unit: f64,
}

/// What it was before a reset or a leap, in case that comes back.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Before {
    time: Micros,
    value: f64,
    total: f64,
    rate: f64,
    samples: u8,
}

impl Counter {
    pub fn new(time: Micros, value: f64, unit: f64) -> Counter {
        Counter {
            last: (time, value),
            prior: None,
            doubted: None,
            total: 0.0,
            rate: 0.0,
            reset: None,
            leap: None,
            unit,
        }
    }

    /// Since its first sample. It can fall, where something turns out to have been a glitch.
    pub fn total(&self) -> f64 {
        let is_likely = |(time, value): &Sample| match self.expected(*time) {
            Some(expected) => *value <= LIKELY * expected,
            None => *value <= self.last.1 / 25.0,
        };
        let dip = self.doubted.filter(|(_, value)| *value < self.last.1).filter(is_likely);
        Number::sum(self.total, dip.map_or(0.0, |dip| self.added_by_restart(dip)))
    }

    /// Whether the last sample has added all that it will.
    pub fn is_settled(&self) -> bool {
        self.doubted.is_none()
    }

    /// What all that it has counted is to be multiplied by, if a sample shows that its unit has been corrected: the
    /// device's own number has run on, which it does not where the device has changed its unit.
    pub fn correction(&self, value: f64, unit: f64) -> Option<f64> {
        let ratio = value / unit / (self.last.1 / self.unit);
        (unit != self.unit && (1.0..2.0).contains(&ratio)).then_some(unit / self.unit)
    }

    pub fn add(&mut self, time: Micros, value: f64, unit: f64) {
        if let Some(factor) = self.correction(value, unit) {
            let [total, last] =
                [self.total(), self.last.1].map(|own| Number::computed(own * factor).as_f64());
            *self = Counter { total, ..Counter::new(self.last.0, last, unit) };
        } else if unit != self.unit {
            *self = Counter { total: self.total(), ..Counter::new(time, value, unit) };
            return;
        }
        match self.doubted.take() {
            Some(dip) if dip.1 < self.last.1 && value < self.last.1 => self.believe_dip(dip, (time, value)),
            Some(leap) if leap.1 > self.last.1 && value > self.last.1.midpoint(leap.1) => {
                self.believe_leap(leap, (time, value))
            }
            _ => {}
        }
        self.take((time, value));
    }

    /// What it would have added by then at its highest rate.
    fn expected(&self, time: Micros) -> Option<f64> {
        (self.rate > 0.0).then(|| self.rate * interval(self.last.0, time))
    }

    fn take(&mut self, sample @ (time, value): Sample) {
        let (last, expected) = (self.last.1, self.expected(time));
        let step = Number::sum(value, -last);
        let is_back = |reset: &Before| {
            let is_sudden = reset.samples > 0 || expected.is_some_and(|expected| step > 10.0 * expected);
            let reach = (LIKELY * self.rate * interval(reset.time, time)).max(reset.value / 2.0);
            (0.0..=reach).contains(&(value - reset.value)) && step > reset.value / 2.0 && is_sudden
        };
        let is_absurd = match expected {
            Some(expected) => step > ABSURD * expected || step > 10.0 * last && step > 20.0 * expected,
            None => last > 0.0 && step > ABSURD * last,
        };
        if let Some(reset) = self.reset.filter(is_back) {
            self.total = Number::sum(reset.total, Number::sum(value, -reset.value));
            (self.reset, self.last, self.prior) = (None, sample, None);
        } else if step < 0.0 || is_absurd {
            self.doubted = Some(sample);
        } else {
            // Many devices say 0 until they have read their register.
            let was_unread = self.prior == Some(0.0) && self.total == last;
            if was_unread && step > 0.0 && expected.is_some_and(|expected| expected > ABSURD * step) {
                (self.total, self.rate) = (0.0, 0.0);
            }
            self.count(step, sample);
        }
    }

    fn count(&mut self, step: f64, (time, value): Sample) {
        self.total = Number::sum(self.total, step);
        self.rate = self.rate.max(step / interval(self.last.0, time));
        self.prior = if step > 0.0 { Some(self.last.1) } else { self.prior };
        self.last = (time, value);
        let older = |before: Before| Before { samples: before.samples.saturating_sub(1), ..before };
        self.leap = self.leap.map(older).filter(|leap| leap.samples > 0);
        self.reset = self.reset.filter(|reset| value < reset.value / 2.0).map(older);
    }

    fn before(&self, samples: u8) -> Option<Before> {
        Some(Before { time: self.last.0, value: self.last.1, total: self.total, rate: self.rate, samples })
    }

    fn believe_dip(&mut self, dip @ (time, value): Sample, next: Sample) {
        let (last, expected) = (self.last.1, self.expected(time));
        let is_after_spike =
            |prior: f64| prior > 0.0 && value >= prior && value - prior <= (last - prior) / 4.0;
        if last - value < last.abs() / 1000.0
            && expected.is_none_or(|expected| last - value <= LIKELY * expected)
        {
            // Rounding, or two sources that differ a little. It counts again from its highest value.
            return;
        } else if let Some(leap) = self.leap.take().filter(|leap| is_after_spike(leap.value)) {
            (self.total, self.rate) = (Number::sum(leap.total, Number::sum(value, -leap.value)), leap.rate);
        } else if self.prior.is_some_and(is_after_spike) {
            (self.total, self.rate) = (Number::sum(self.total, Number::sum(value, -last)), 0.0);
        } else {
            // With no rate so far, only its pace from here on shows whether it can have come from 0.
            let pace = (next.1 - value) / interval(time, next.0);
            let is_in_reach = match pace > 0.0 {
                true => value <= POSSIBLE * pace * interval(self.last.0, time),
                false => last < HUGE * self.unit,
            };
            self.reset = self.before(GLITCH_SAMPLES);
            if expected.is_some() || is_in_reach {
                self.total = Number::sum(self.total, self.added_by_restart(dip));
            }
        }
        (self.last, self.prior) = (dip, None);
    }

    /// One that more than doubles the register, and does not go on at that pace, is another meter in its place.
    fn believe_leap(&mut self, leap @ (time, value): Sample, next: Sample) {
        let (step, pace) = (Number::sum(value, -self.last.1), (next.1 - value) / interval(time, next.0));
        let is_used = step <= self.last.1 || step <= POSSIBLE * pace * interval(self.last.0, time);
        self.leap = self.before(SPIKE_SAMPLES);
        self.count(if is_used { step } else { 0.0 }, leap);
        // Only `leap` knows how much of the step was counted.
        self.prior = None;
    }

    /// What was used up to a lower sample. That is unknown, and taken as nothing, if the register has not started again
    /// from 0: it has lost its last hours in a power cut, or is another meter's.
    fn added_by_restart(&self, (time, value): Sample) -> f64 {
        let (last, expected) = (self.last.1, self.expected(time));
        let is_from_zero = match expected {
            Some(expected) if value <= LIKELY * expected => value < 0.9 * last,
            _ => value < last / 2.0 && expected.is_none_or(|expected| value <= POSSIBLE * expected),
        };
        if value < 0.0 || !is_from_zero {
            return 0.0;
        }
        let binary = [16, 24, 31, 32].map(|bits| 2f64.powi(bits)).into_iter();
        let binary = binary.flat_map(|limit| [1.0, 10.0, 100.0, 1000.0].map(|scale| limit / scale));
        let limits = binary.chain((4..=9).map(|digits| 10f64.powi(digits))).map(|limit| limit * self.unit);
        let is_near = |limit: &f64| match expected {
            Some(expected) => last >= 0.95 * limit && limit - last <= LIKELY * expected,
            None => last >= 0.995 * limit,
        };
        let limit = limits.filter(|limit| *limit >= last).filter(is_near).reduce(f64::min);
        Number::sum(value, limit.map_or(0.0, |limit| Number::sum(limit, -last)))
    }
}

fn interval(from: Micros, to: Micros) -> f64 {
    (to - from).max(SHORTEST_INTERVAL) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_corrected_unit_applies_to_the_past_and_a_changed_one_does_not() {
        for (value, expected) in [(0.111, 0.011), (110.5, 10.0)] {
            let mut counter = Counter::new(0, 100.0, 1.0);
            counter.add(600 * SECOND, 110.0, 1.0);
            counter.add(1200 * SECOND, value, 0.001);
            assert_eq!(counter.total(), expected);
        }
    }

    #[test]
    fn a_register_adds_what_was_used() {
        for (name, values, expected) in [
            ("steady", &[100.0, 100.1, 100.1, 100.4][..], 0.4),
            ("a reset", &[100.0, 110.0, 0.5, 1.5, 3.0], 13.0),
            ("a reset at the end", &[100.0, 110.0, 3.0], 13.0),
            ("a reset at once", &[100.0, 3.0], 3.0),
            ("two resets", &[5.0, 9.0, 1.0, 4.0, 8.0, 2.0, 3.0], 15.0),
            ("a zero", &[5000.0, 5001.0, 0.0, 5003.0], 3.0),
            ("three zeros", &[5000.0, 5001.0, 0.0, 0.0, 0.0, 5005.0, 5006.0], 6.0),
            ("zeros for hours", &[5000.0, 5001.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 5009.0], 9.0),
            ("a dip", &[5000.0, 5001.0, 2000.0, 5003.0], 3.0),
            ("a dip that is the last", &[5000.0, 5001.0, 2000.0], 1.0),
            ("a spike", &[5000.0, 5001.0, 4294967.0, 5003.0], 3.0),
            ("a spike that is the last", &[5000.0, 5001.0, 4294967.0], 1.0),
            ("a spike after a reset", &[5000.0, 5001.0, 1.0, 2.0, 4294967.0, 4.0, 5.0], 6.0),
            ("a spike of two samples", &[500.0, 501.0, 99999.0, 99999.0, 504.0, 505.0], 5.0),
            ("a spike that counts on", &[500.0, 501.0, 99998.0, 99999.0, 100000.0, 505.0, 506.0], 6.0),
            ("a spike at first", &[429496729.5, 50001.0, 50002.0, 50003.0], 2.0),
            ("a spike at first, and no use", &[429496729.5, 50001.0, 50001.0], 0.0),
            ("a low spike", &[5000.0, 5001.0, 5400.0, 5003.0, 5004.0], 4.0),
            ("unread at first", &[0.0, 8123.0, 8123.0, 8124.0, 8125.0], 2.0),
            ("new at first", &[0.0, 2.0, 3.0], 3.0),
            ("16 bits", &[65510.0, 65530.0, 4.0, 24.0], 50.0),
            ("16 bits in tenths", &[6552.0, 6553.0, 0.4], 2.0),
            ("five digits", &[99990.0, 99997.0, 2.0, 9.0], 19.0),
            ("a reset far from a limit", &[64000.0, 64010.0, 5.0, 15.0], 25.0),
            ("jitter", &[700.1, 700.2, 700.1, 700.1, 700.2, 700.3], 0.2),
            ("hours lost in a power cut", &[700.0, 701.0, 690.0, 691.0, 692.0], 3.0),
            ("a used meter in its place", &[90000.0, 90001.0, 5000.0, 5001.0], 2.0),
            ("a higher one", &[500.0, 501.0, 80000.0, 80001.0], 2.0),
            ("a burst after a trickle", &[900.0, 900.001, 905.0, 905.0], 5.0),
            ("running backwards", &[3.0, 1.0, -1.0, -3.0, -2.0], 2.0),
        ] {
            let mut counter = Counter::new(0, values[0], 1.0);
            (1..).zip(&values[1..]).for_each(|(at, value)| counter.add(at * 600 * SECOND, *value, 1.0));
            assert_eq!(counter.total(), expected, "{name}");
        }
    }
}
