//! Numbers that keep 64-bit integers exact.

use std::cmp::Ordering;
use std::fmt;

use serde::{Serialize, Serializer};

/// Above this, a float no longer holds every integer.
const EXACT_FLOATS: f64 = 9_007_199_254_740_992.0;

#[derive(Clone, Copy, Debug)]
pub enum Number {
    Integer(i128),
    Float(f64),
}

impl Number {
    /// Reads a plain decimal such as `-12`, `.5` or `1.2e3`.
    pub fn parse(text: &str) -> Option<Number> {
        if let Some((number, [])) = Number::short_decimal(text.as_bytes()) {
            return Some(number);
        } else if let Ok(integer) = text.parse::<i128>() {
            return Some(Number::Integer(integer));
        }
        text.parse::<f64>().ok().filter(|float| float.is_finite()).map(Number::Float)
    }

    /// The usual kind of number, and the bytes after it. With up to 15 digits, one division gives the nearest float.
    #[inline(always)]
    pub fn short_decimal(bytes: &[u8]) -> Option<(Number, &[u8])> {
        let (sign, mut rest) = bytes.strip_prefix(b"-").map_or((1, bytes), |rest| (-1, rest));
        let mut digits = 0i64;
        let mut read = |rest: &mut &[u8]| {
            let length = rest.len();
            while let [digit @ b'0'..=b'9', later @ ..] = *rest {
                (digits, *rest) = (digits.wrapping_mul(10).wrapping_add((digit - b'0').into()), later);
            }
            length - rest.len()
        };
        let whole = read(&mut rest);
        let Some(mut rest) = rest.strip_prefix(b".") else {
            return (1..=15).contains(&whole).then(|| (Number::Integer((sign * digits).into()), rest));
        };
        let decimals = read(&mut rest);
        let is_short = (1..=15).contains(&(whole + decimals));
        is_short.then(|| (Number::Float(sign as f64 * digits as f64 / POWERS[decimals]), rest))
    }

    /// The decimal that a device meant by a 32-bit float: 26.1, not 26.100000381.
    pub fn from_f32(float: f32) -> Number {
        let wide = f64::from(float);
        Number::Float(
            (6..9).map(|digits| round(wide, digits)).find(|&short| short as f32 == float).unwrap_or(wide),
        )
    }

    /// The result of arithmetic, without its rounding noise: 78.8 °F must be 26 °C exactly.
    pub fn computed(float: f64) -> Number {
        Number::Float(round(float, 13))
    }

    /// A sum without its rounding noise, which goes by the larger of the two: 1000.1 less 1000 is 0.1.
    pub fn sum(a: f64, b: f64) -> f64 {
        let size = a.abs().max(b.abs());
        let power = POWERS.iter().find(|&power| size * power >= POWERS[12]).filter(|_| size < POWERS[13]);
        power.map_or(a + b, |power| ((a + b) * power).round() / power)
    }

    pub fn as_f64(self) -> f64 {
        match self {
            Number::Integer(integer) => {
                i64::try_from(integer).map_or_else(|_| widen(integer), |small| small as f64)
            }
            Number::Float(float) => float,
        }
    }

    /// The value as an integer, where it is one.
    pub fn whole(self) -> Option<i128> {
        match self {
            Number::Integer(integer) => Some(integer),
            Number::Float(float) => {
                (float.fract() == 0.0 && float.abs() <= EXACT_FLOATS).then_some(float as i128)
            }
        }
    }
}

/// Kept apart, or the compiler would take this slow way for all integers.
#[cold]
#[inline(never)]
fn widen(integer: i128) -> f64 {
    integer as f64
}

/// Powers of ten are exact up to the last of these, and rounding is only as good as they are.
const POWERS: [f64; 23] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18,
    1e19, 1e20, 1e21, 1e22,
];

/// To so many significant digits. It takes no logarithm, whose last bit differs between machines.
fn round(value: f64, digits: usize) -> f64 {
    let size = value.abs();
    // 1233 / 4096 is the logarithm of 2, so this is at most two too few.
    let guess = digits as i32 - 2 - ((((size.to_bits() >> 52) as i32 - 1023) * 1233) >> 12);
    let mut powers = POWERS.iter().skip(guess.max(0) as usize);
    match powers.find(|&power| size * power >= POWERS[digits - 1]) {
        Some(power) if size < POWERS[digits] => ((size * power + 0.5) as i64 as f64 / power).copysign(value),
        _ => value,
    }
}

impl PartialOrd for Number {
    #[inline]
    fn partial_cmp(&self, other: &Number) -> Option<Ordering> {
        match (*self, *other) {
            (Number::Integer(a), Number::Integer(b)) => Some(a.cmp(&b)),
            (Number::Float(a), Number::Float(b)) => a.partial_cmp(&b),
            (Number::Integer(a), Number::Float(b)) => match self.as_f64().partial_cmp(&b)? {
                Ordering::Equal => Some(a.cmp(&(b as i128))),
                unequal => Some(unequal),
            },
            (Number::Float(a), Number::Integer(b)) => match a.partial_cmp(&other.as_f64())? {
                Ordering::Equal => Some((a as i128).cmp(&b)),
                unequal => Some(unequal),
            },
        }
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Number) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.whole() {
            Some(integer) => integer.fmt(f),
            None if (1e-9..1e21).contains(&self.as_f64().abs()) => self.as_f64().fmt(f),
            None => write!(f, "{:e}", self.as_f64()),
        }
    }
}

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.whole().map(|whole| (i64::try_from(whole), u64::try_from(whole))) {
            Some((Ok(signed), _)) => serializer.serialize_i64(signed),
            Some((_, Ok(unsigned))) => serializer.serialize_u64(unsigned),
            _ => serializer.serialize_f64(self.as_f64()),
        }
    }
}

/// Whether a score is a match at this threshold. Nothing that scores 0 ever is.
pub fn reaches(score: f32, min: f32) -> bool {
    score > 0.0 && score + 1e-6 >= min
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(4096))]

        #[test]
        fn a_short_decimal_is_what_the_standard_library_reads(text in r"-?[0-9]{0,17}(\.[0-9]{0,12})?") {
            let expected = text.parse().map(Number::Integer).or(text.parse().map(Number::Float)).ok();
            prop_assert_eq!(format!("{:?}", Number::parse(&text)), format!("{expected:?}"));
        }

        #[test]
        fn rounding_takes_away_noise_and_nothing_else(digits in -999_999_999_999..999_999_999_999i64, exponent in -10..1) {
            let exact: f64 = format!("{digits}e{exponent}").parse().unwrap();
            prop_assert_eq!(round(exact * (1.0 + 4.0 * f64::EPSILON), 13), exact);
        }
    }
}
