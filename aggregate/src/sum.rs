//! An exact sum. What it writes depends on its value alone, never on the order of the terms.

use std::io::Write;

use bigdecimal::{BigDecimal, ToPrimitive};
use serde::{Deserialize, Serialize};

use super::number::Number;

/// The significant digits that tell any two doubles apart.
const DOUBLE_DIGITS: u64 = 17;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Sum {
    recent: Number,
    /// What `recent` held each time that it would have overflowed. Ordinary data never needs it.
    carried: Option<Box<Carried>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
struct Carried(BigDecimal);

impl From<Carried> for String {
    fn from(carried: Carried) -> Self {
        carried.0.to_string()
    }
}

impl TryFrom<String> for Carried {
    type Error = bigdecimal::ParseBigDecimalError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

fn widen(number: Number) -> BigDecimal {
    BigDecimal::new(number.digits.into(), (-number.exponent).into())
}

impl Sum {
    #[inline]
    pub(crate) fn add(&mut self, term: Number) {
        self.recent = self.recent.checked_add(term).unwrap_or_else(|| {
            self.carried.get_or_insert_default().0 += widen(self.recent);
            term
        });
    }

    /// The value, in the small form whenever that can hold it.
    fn total(&self) -> Result<Number, BigDecimal> {
        let Some(carried) = &self.carried else { return Ok(self.recent) };
        let total = (&carried.0 + widen(self.recent)).normalized();
        let (digits, scale) = total.as_bigint_and_exponent();
        digits.to_i128().map(|digits| Number { digits, exponent: -scale as i32 }).ok_or(total)
    }

    pub(crate) fn write(&self, to: &mut Vec<u8>) {
        match self.total() {
            Ok(number) => number.write(to),
            Err(large) => to.extend_from_slice(large.to_plain_string().as_bytes()),
        }
    }

    /// Writes the sum divided by `count`, with a double's precision.
    pub(crate) fn write_mean(&self, count: u64, to: &mut Vec<u8>) {
        let total = self.total();
        if let Some(mean) = total.as_ref().ok().and_then(|&total| quotient(total, count, to)) {
            return to.extend_from_slice(zmij::Buffer::new().format_finite(mean).as_bytes());
        }
        let mean = total.map_or_else(|large| large, widen).normalized() / BigDecimal::from(count);
        let text = mean.with_prec(DOUBLE_DIGITS).normalized().to_scientific_notation();
        to.extend_from_slice(text.as_bytes());
    }
}

/// The double nearest to the exact quotient. The end of `scratch` is used, and left as it was.
fn quotient(total: Number, count: u64, scratch: &mut Vec<u8>) -> Option<f64> {
    const EXACT_IN_A_DOUBLE: u128 = 1 << f64::MANTISSA_DIGITS;
    const DIGITS_PER_STEP: usize = 19;
    let total = total.trimmed();
    let exponent = total.exponent.min(0);
    let divisor = Number { digits: count.into(), exponent: 0 }.digits_at(exponent)?;
    let dividend = total.digits_at(exponent)?;
    if dividend.unsigned_abs().max(divisor.unsigned_abs()) <= EXACT_IN_A_DOUBLE {
        return Some(dividend as f64 / divisor as f64);
    }
    // Converting the two integers would round each, so divide in decimal and round only the result.
    let (start, count, magnitude) = (scratch.len(), u128::from(count), dividend.unsigned_abs());
    write!(scratch, "{}.", magnitude / count).ok()?;
    let mut remainder = magnitude % count;
    for _ in 0..3 {
        remainder *= 10u128.pow(DIGITS_PER_STEP as u32);
        write!(scratch, "{:0DIGITS_PER_STEP$}", remainder / count).ok()?;
        remainder %= count;
    }
    write!(scratch, "{}e{exponent}", u8::from(remainder > 0)).ok()?;
    let mean = str::from_utf8(&scratch[start..]).ok().and_then(|text| text.parse::<f64>().ok());
    scratch.truncate(start);
    mean.map(|mean| if dividend < 0 { -mean } else { mean })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sum and the mean, checked to be the same from every starting term and through a save.
    fn sum_and_mean(terms: &[&str]) -> String {
        let from = |first: usize| {
            let mut sum = Sum::default();
            for term in terms[first..].iter().chain(&terms[..first]) {
                sum.add(Number::parse(term).unwrap().unwrap());
                sum = postcard::from_bytes(&postcard::to_stdvec(&sum).unwrap()).unwrap();
            }
            let mut text = Vec::new();
            sum.write(&mut text);
            text.push(b' ');
            sum.write_mean(terms.len() as u64, &mut text);
            String::from_utf8(text).unwrap()
        };
        (1..terms.len()).for_each(|first| assert_eq!(from(first), from(0)));
        from(0)
    }

    #[test]
    fn decimal_fractions_add_up_exactly() {
        assert_eq!(sum_and_mean(&["0.1", "0.1", "0.1"]), "0.3 0.1");
        assert_eq!(sum_and_mean(&["0.25", "0.75", "-4"]), "-3 -1.0");
    }

    #[test]
    fn the_mean_of_equal_values_is_that_value() {
        for value in ["90.71071371502413", "-0.30000000000000004", "123456789.12345679"] {
            for count in [1, 3, 7] {
                assert!(
                    sum_and_mean(&vec![value; count]).ends_with(&format!(" {value}")),
                    "{value}"
                );
            }
        }
    }

    #[test]
    fn a_small_term_survives_large_ones_that_cancel() {
        assert_eq!(sum_and_mean(&["1e300", "1.5", "-1e300"]), "1.5 0.5");
    }

    #[test]
    fn integers_stay_exact_past_every_machine_size() {
        assert!(sum_and_mean(&["9223372036854775807", "2"]).starts_with("9223372036854775809 "));
        let largest = "9".repeat(38);
        let sum = format!("2{}7", "9".repeat(37));
        assert_eq!(sum_and_mean(&[&largest, &largest, &largest]), format!("{sum} 1e38"));
    }
}
