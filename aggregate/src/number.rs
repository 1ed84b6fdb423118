//! Decimal numbers, held exactly as they were typed. Floats would make a sum depend on the order of
//! its terms, and so on the parallelism and on where a crash fell.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

/// The range of exponents, which is wide enough for every finite double.
const MAX_EXPONENT: i64 = 400;

/// `digits` times ten to the `exponent`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Number {
    pub digits: i128,
    pub exponent: i32,
}

impl Number {
    /// Takes the plain spelling that the source gives, which is empty for a missing value.
    /// The error completes a sentence about the text.
    #[inline(always)]
    pub(crate) fn parse(text: &str) -> Result<Option<Self>, &'static str> {
        if let Ok(integer) = text.parse::<i64>() {
            return Ok(Some(Self { digits: integer.into(), exponent: 0 }));
        }
        if text.is_empty() {
            return Ok(None);
        }
        Self::parse_decimal(text).map(Some)
    }

    #[inline(never)]
    fn parse_decimal(text: &str) -> Result<Self, &'static str> {
        const MALFORMED: &str = "is not a number such as 12, -0.5 or 1e6";
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (decimal, power) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
        let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
        if whole.len() + fraction.len() == 0 || !is_digits(whole) || !is_digits(fraction) {
            return Err(MALFORMED);
        }
        let fraction = fraction.trim_end_matches('0');
        let power: i32 = power.parse().map_err(|_| MALFORMED)?;
        let exponent = i64::from(power) - fraction.len() as i64;
        if exponent.abs() > MAX_EXPONENT {
            return Err("has an exponent beyond 400");
        }
        let digits = whole.bytes().chain(fraction.bytes()).try_fold(0, |digits: i128, byte| {
            (digits < 10i128.pow(37)).then(|| digits * 10 + i128::from(byte - b'0'))
        });
        let digits = digits.ok_or("has more than 38 digits")?;
        let digits = if text.starts_with('-') { -digits } else { digits };
        Ok(Self { digits, exponent: exponent as i32 })
    }

    /// The digits of this number when written with `exponent`, which is no greater than its own.
    #[inline]
    pub(crate) fn digits_at(self, exponent: i32) -> Option<i128> {
        match (self.exponent - exponent) as u32 {
            shift if shift == 0 || self.digits == 0 => Some(self.digits),
            shift => self.digits.checked_mul(10i128.checked_pow(shift)?),
        }
    }

    #[inline]
    pub(crate) fn checked_add(self, other: Self) -> Option<Self> {
        if self.exponent != other.exponent {
            return self.add_rescaled(other);
        }
        Some(Self { digits: self.digits.checked_add(other.digits)?, ..self })
    }

    #[inline(never)]
    fn add_rescaled(self, other: Self) -> Option<Self> {
        let exponent = self.exponent.min(other.exponent);
        let digits = self.digits_at(exponent)?.checked_add(other.digits_at(exponent)?)?;
        Some(Self { digits, exponent })
    }

    #[inline]
    pub(crate) fn compare(self, other: Self) -> Ordering {
        if self.exponent != other.exponent {
            return self.compare_rescaled(other);
        }
        self.digits.cmp(&other.digits)
    }

    #[inline(never)]
    fn compare_rescaled(self, other: Self) -> Ordering {
        let exponent = self.exponent.min(other.exponent);
        match (self.digits_at(exponent), other.digits_at(exponent)) {
            (Some(left), Some(right)) => left.cmp(&right),
            // The one that overflowed is the farther from zero.
            (None, _) => self.digits.cmp(&0),
            (_, None) => 0.cmp(&other.digits),
        }
    }

    /// The same value with no zeros at the end of its fraction.
    pub(crate) fn trimmed(mut self) -> Self {
        while self.exponent < 0 && self.digits % 10 == 0 {
            self = Self { digits: self.digits / 10, exponent: self.exponent + 1 };
        }
        self
    }

    /// Writes plain decimal notation, which is the same for equal values.
    pub(crate) fn write(self, to: &mut Vec<u8>) {
        let Self { digits, exponent } = self.trimmed();
        let mut buffer = itoa::Buffer::new();
        let text = buffer.format(digits.unsigned_abs()).as_bytes();
        let zeros = |count: usize| std::iter::repeat_n(b'0', count);
        if digits < 0 {
            to.push(b'-');
        }
        if exponent >= 0 {
            to.extend_from_slice(text);
            to.extend(zeros(if digits == 0 { 0 } else { exponent as usize }));
            return;
        }
        let places = exponent.unsigned_abs() as usize;
        let (whole, fraction) = text.split_at(text.len().saturating_sub(places));
        to.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
        to.push(b'.');
        to.extend(zeros(places - fraction.len()));
        to.extend_from_slice(fraction);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> Number {
        Number::parse(text).unwrap().unwrap()
    }

    #[test]
    fn every_spelling_of_a_value_is_written_one_way() {
        for (spellings, written) in [
            (&["12", "+12", "012", "12.", "12.000", "1.2E1", "1200e-2"][..], "12"),
            (&["0", "-0", "0.00", "0e9", "-0e-9"], "0"),
            (&["-.05", "-5e-2", "-0.050"], "-0.05"),
            (&["1.5e20"], "150000000000000000000"),
            (
                &["-99999999999999999999999999999999999999"],
                "-99999999999999999999999999999999999999",
            ),
        ] {
            for spelling in spellings {
                let mut text = Vec::new();
                number(spelling).write(&mut text);
                assert_eq!(String::from_utf8(text).unwrap(), written, "{spelling}");
            }
        }
    }

    #[test]
    fn missing_values_are_skipped_and_anything_doubtful_is_refused() {
        assert!(Number::parse("").unwrap().is_none());
        let too_long = "1".repeat(39);
        for text in ["-", ".", "e5", "1e", "1,234", "1 2", "--1", "NaN", "inf", "1e401", &too_long]
        {
            assert!(Number::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn numbers_of_any_size_compare_by_value() {
        let rising = ["-1e300", "-2", "-1e-300", "0e300", "1e-300", "0.5", "1", "1.01", "1e300"];
        for (left, left_text) in rising.iter().enumerate() {
            for (right, right_text) in rising.iter().enumerate() {
                assert_eq!(number(left_text).compare(number(right_text)), left.cmp(&right));
            }
        }
    }
}
