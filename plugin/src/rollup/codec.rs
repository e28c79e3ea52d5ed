//! The bytes of the rows. Each starts with its version. Days are not deflated, since a report reads them all.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use prost::encoding::{decode_varint, encode_varint};

use super::{Cell, QUARTER};
use crate::query::Micros;

const VERSION: u8 = 1;
/// A damaged row could inflate to any size.
const MAX_BYTES: u64 = 64 << 20;
/// No day has more, whatever its zone does.
pub const MAX_QUARTERS: usize = 200;
/// A quarter's values are rounded to a power of ten that leaves at most so many steps in their day's range.
const VALUE_STEPS: f64 = 5_000.0;
const INCREASE_STEPS: f64 = 100_000.0;

pub fn pack(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = DeflateEncoder::new(vec![VERSION], Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("memory takes any bytes")
}

pub fn unpack(row: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    DeflateDecoder::new(row.strip_prefix(&[VERSION])?).take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// Each point's whole day, exactly.
#[derive(Debug, Default, PartialEq)]
pub struct Day {
    pub end: Micros,
    pub cells: BTreeMap<u64, Cell>,
}

impl Day {
    pub fn to_row(&self) -> Vec<u8> {
        let mut bytes = [&[VERSION][..], &self.end.to_le_bytes()].concat();
        for (key, Cell { count, min, max, sum, increase, last }) in &self.cells {
            let floats = [min, max, sum, increase].map(|number| number.to_bits());
            let before_end = (self.end - last) as u64 / 1000;
            let numbers = [*key, u64::from(*count) << 32 | before_end].into_iter().chain(floats);
            bytes.extend(numbers.flat_map(u64::to_le_bytes));
        }
        bytes
    }

    /// With the points whose keys are wanted.
    pub fn from_row(row: &[u8], is_wanted: &dyn Fn(u64) -> bool) -> Option<Day> {
        let (end, numbers) = row.strip_prefix(&[VERSION])?.as_chunks::<8>().0.split_first()?;
        let end = Micros::from_le_bytes(*end).clamp(0, 1 << 58);
        let cell = |numbers: &[[u8; 8]; 6]| {
            let [key, counted, floats @ ..] = numbers.map(u64::from_le_bytes);
            let [min, max, sum, increase] = floats.map(f64::from_bits);
            let last = end - Micros::from(counted as u32) * 1000;
            (key, Cell { count: (counted >> 32) as u32, min, max, sum, increase, last })
        };
        let mut cells = BTreeMap::new();
        cells.extend(numbers.as_chunks().0.iter().map(cell).filter(|(key, _)| is_wanted(*key)));
        Some(Day { end, cells })
    }
}

/// Each point's quarters of one day, which stay encoded until they are needed.
#[derive(Default)]
pub struct Quarters(BTreeMap<u64, Vec<u8>>);

impl Quarters {
    pub fn to_row(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (key, own) in &self.0 {
            bytes.extend(key.to_le_bytes());
            encode_varint(own.len() as u64, &mut bytes);
            bytes.extend(own);
        }
        pack(&bytes)
    }

    pub fn from_row(row: &[u8]) -> Option<Quarters> {
        let (bytes, mut all) = (unpack(row)?, BTreeMap::new());
        let mut rest = &bytes[..];
        while let Some((key, mut after)) = rest.split_first_chunk() {
            let length = decode_varint(&mut after).ok()?.try_into().ok()?;
            all.insert(u64::from_le_bytes(*key), after.split_off(..length)?.to_vec());
            rest = after;
        }
        Some(Quarters(all))
    }

    /// From the start of the day up to the last that has samples.
    pub fn get(&self, key: u64, day: Micros) -> Vec<Cell> {
        self.0.get(&key).and_then(|bytes| decode(bytes, day)).unwrap_or_default()
    }

    pub fn set(&mut self, key: u64, cells: &[Cell]) {
        self.0.insert(key, encode(cells));
    }
}

/// A power of ten to round to.
#[derive(Clone, Copy)]
struct Step(i32);

impl Step {
    /// The largest that keeps these values as they are, or else the smallest that has only so many steps in their range.
    fn of(values: impl Iterator<Item = f64> + Clone, steps: f64) -> Step {
        let (low, high) =
            values.clone().fold((f64::MAX, f64::MIN), |(low, high), one| (low.min(one), high.max(one)));
        let least = ((high - low) / steps).max(high.abs().max(low.abs()) / 1e12).max(1e-9);
        let finest = (-9..300).map(Step).find(|step| step.value(1) >= least).unwrap_or(Step(300));
        let is_exact =
            |step: &Step| values.clone().all(|one| (step.value(step.count(one)) - one).abs() <= least / 1e3);
        (finest.0..=0).rev().map(Step).find(is_exact).unwrap_or(finest)
    }

    fn count(self, value: f64) -> i64 {
        (if self.0 < 0 { value * 10f64.powi(-self.0) } else { value / 10f64.powi(self.0) }).round() as i64
    }

    fn value(self, count: i64) -> f64 {
        if self.0 < 0 { count as f64 / 10f64.powi(-self.0) } else { count as f64 * 10f64.powi(self.0) }
    }
}

/// Column by column, and each number as its difference from the one before, which is mostly small.
fn encode(cells: &[Cell]) -> Vec<u8> {
    let filled = cells.iter().filter(|cell| cell.count > 0);
    let step = Step::of(filled.clone().flat_map(|cell| [cell.min, cell.max]), VALUE_STEPS);
    let increase_step = Step::of(filled.clone().map(|cell| cell.increase).chain([0.0]), INCREASE_STEPS);
    let mut bytes = Vec::new();
    let mut column = |numbers: &mut dyn Iterator<Item = i64>, as_differences: bool| {
        let mut before = 0i64;
        for number in numbers {
            let difference =
                number.wrapping_sub(std::mem::replace(&mut before, if as_differences { number } else { 0 }));
            encode_varint((difference << 1 ^ difference >> 63) as u64, &mut bytes);
        }
    };
    column(&mut [cells.len() as i64, step.0.into(), increase_step.0.into()].into_iter(), false);
    column(&mut cells.iter().map(|cell| cell.count.into()), false);
    let mean = |cell: &Cell| step.count(cell.mean().max(cell.min).min(cell.max));
    column(&mut filled.clone().map(mean), true);
    column(&mut filled.clone().map(|cell| mean(cell).wrapping_sub(step.count(cell.min))), false);
    column(&mut filled.clone().map(|cell| step.count(cell.max).wrapping_sub(mean(cell))), false);
    // The running total is rounded, so that errors do not add up.
    let totals = filled.scan(0.0, |total, cell| {
        *total += cell.increase;
        Some(increase_step.count(*total))
    });
    column(&mut totals.into_iter(), true);
    bytes
}

fn decode(mut bytes: &[u8], day: Micros) -> Option<Vec<Cell>> {
    let mut column = |length: usize| -> Option<Vec<i64>> {
        let number =
            |_| decode_varint(&mut bytes).ok().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        (0..length).map(number).collect()
    };
    let [length, step, increase_step] = column(3)?[..] else { return None };
    let [step, increase_step] = [step, increase_step].map(|exponent| Step(exponent.clamp(-9, 300) as i32));
    let counts = column(usize::try_from(length).ok().filter(|length| *length <= MAX_QUARTERS)?)?;
    let filled = counts.iter().filter(|count| **count > 0).count();
    let [means, below, above, increases] =
        [column(filled)?, column(filled)?, column(filled)?, column(filled)?];
    let (mut cells, mut mean) = (vec![Cell::EMPTY; counts.len()], 0i64);
    for (at, (quarter, &count)) in counts.iter().enumerate().filter(|(_, count)| **count > 0).enumerate() {
        mean = mean.wrapping_add(means[at]);
        cells[quarter] = Cell {
            count: count as u32,
            min: step.value(mean.wrapping_sub(below[at])),
            max: step.value(mean.wrapping_add(above[at])),
            sum: step.value(mean) * count as f64,
            increase: increase_step.value(increases[at]),
            last: day + (quarter as Micros + 1) * QUARTER,
        };
    }
    Some(cells)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn cell((quarter, samples): (usize, &Vec<i32>), scale: f64) -> Cell {
        let mut cell = Cell::EMPTY;
        for value in samples.iter().map(|sample| f64::from(*sample) / scale) {
            let last = (quarter as Micros + 1) * QUARTER;
            cell.add(Cell { count: 1, min: value, max: value, sum: value, increase: value.abs(), last });
        }
        cell
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(128))]

        #[test]
        fn quarters_keep_their_values_to_a_thousandth_of_the_days_range(
            samples in vec(vec(-2_000_000..2_000_000, 0..4), 1..100), decimals in 0..5, divisor in 0..4u32,
        ) {
            let samples: Vec<Vec<_>> = samples.iter().map(|own| own.iter().map(|one| one / 10i32.pow(divisor)).collect()).collect();
            let cells: Vec<_> = samples.iter().enumerate().map(|one| cell(one, 10f64.powi(decimals))).collect();
            let (mut quarters, mut day) = (Quarters::default(), Cell::EMPTY);
            quarters.set(7, &cells);
            cells.iter().for_each(|cell| day.add(*cell));
            let read = Quarters::from_row(&quarters.to_row()).unwrap().get(7, 0);
            prop_assert_eq!(read.len(), cells.len());
            // So few steps are kept exactly.
            let tolerance = if divisor == 3 { 0.0 } else { (day.max - day.min) / 1000.0 };
            for (read, cell) in read.iter().zip(&cells) {
                prop_assert_eq!((read.count, read.last), (cell.count, cell.last));
                prop_assert!(cell.count == 0 || (read.min - cell.min).abs().max((read.max - cell.max).abs()) <= tolerance);
                prop_assert!(cell.count == 0 || (read.mean() - cell.mean()).abs() <= tolerance + 10f64.powi(-decimals));
            }
            let increase: f64 = read.iter().map(|cell| cell.increase).sum();
            prop_assert!((increase - day.increase).abs() <= day.increase / 10_000.0);

            let day = Day { end: 100 * QUARTER, cells: [(7, day)].into() };
            prop_assert_eq!(Day::from_row(&day.to_row(), &|_| true), Some(day));
        }

        #[test]
        fn damaged_rows_cause_no_panic(bytes in vec(prop_oneof![0..8u8, any::<u8>()], 0..200)) {
            prop_assert!(decode(&bytes, 0).is_none_or(|cells| cells.len() <= MAX_QUARTERS));
            prop_assert!(Day::from_row(&[&[VERSION], &bytes[..]].concat(), &|_| true).is_none_or(|day| day.cells.len() <= 4));
            prop_assert!(Quarters::from_row(&pack(&bytes)).is_none_or(|all| all.0.len() < 25));
        }
    }
}
