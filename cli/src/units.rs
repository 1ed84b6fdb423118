//! Sizes, counts and durations as they are typed: `64MiB`, `100k`, `50ms`.

use std::time::Duration;

const SIZE_UNITS: &[(&str, u64)] = &[
    ("", 1),
    ("B", 1),
    ("kB", 1_000),
    ("KB", 1_000),
    ("MB", 1_000_000),
    ("GB", 1_000_000_000),
    ("TB", 1_000_000_000_000),
    ("KiB", 1 << 10),
    ("MiB", 1 << 20),
    ("GiB", 1 << 30),
    ("TiB", 1 << 40),
];
const COUNT_UNITS: &[(&str, u64)] =
    &[("", 1), ("k", 1_000), ("M", 1_000_000), ("G", 1_000_000_000)];
const SECOND_NS: u64 = 1_000_000_000;
const DURATION_UNITS: &[(&str, u64)] = &[
    ("ns", 1),
    ("us", 1_000),
    ("ms", 1_000_000),
    ("s", SECOND_NS),
    ("m", 60 * SECOND_NS),
    ("min", 60 * SECOND_NS),
    ("h", 3_600 * SECOND_NS),
    ("d", 86_400 * SECOND_NS),
];

/// Bytes, from `100`, `64MiB` or `1.5GB`.
pub fn size(text: &str) -> Result<u64, String> {
    scaled(text, SIZE_UNITS, "a size such as 100, 64MiB or 1GB")
}

/// A number of things, from `100000`, `100k` or `2M`.
pub fn count(text: &str) -> Result<u64, String> {
    scaled(text, COUNT_UNITS, "a count such as 100000, 100k or 2M")
}

/// A length of time, from `50ms` or `1h`. Only zero needs no unit.
pub fn duration(text: &str) -> Result<Duration, String> {
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    scaled(text, DURATION_UNITS, "a duration such as 50ms, 10s or 1h").map(Duration::from_nanos)
}

/// A duration above zero.
pub fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|time| !time.is_zero()).ok_or("it must be above zero".into())
}

/// A count from 1 to `MAX`.
pub fn count_up_to<const MAX: u64>(text: &str) -> Result<u64, String> {
    match count(text)? {
        0 => Err("it must be at least 1".into()),
        count if count > MAX => Err(format!("it must be at most {MAX}")),
        count => Ok(count),
    }
}

/// A count above zero.
pub fn positive_count(text: &str) -> Result<u64, String> {
    count_up_to::<{ u64::MAX }>(text)
}

/// A number of tasks or cores.
pub fn parallelism(text: &str) -> Result<usize, String> {
    count_up_to::<1024>(text).map(|count| count as usize)
}

/// A decimal number times its unit, in integers, so that `0.1s` is exact.
fn scaled(text: &str, units: &[(&str, u64)], expected: &str) -> Result<u64, String> {
    let malformed = || format!("expected {expected}");
    let digits_end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(digits_end);
    let &(_, scale) = units.iter().find(|(name, _)| *name == unit.trim()).ok_or_else(malformed)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().map_err(|_| malformed())?;
    let divisor = 10u128.checked_pow(fraction.len() as u32).ok_or_else(malformed)?;
    let value = digits.checked_mul(scale.into()).map(|product| product / divisor);
    value.and_then(|value| value.try_into().ok()).ok_or_else(|| "it is too large".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_scale_exactly() {
        assert_eq!(size("64MiB"), Ok(64 << 20));
        assert_eq!(size("1.5 GB"), Ok(1_500_000_000));
        assert_eq!(count("2.3M"), Ok(2_300_000));
        assert_eq!(duration("0.1s"), Ok(Duration::from_millis(100)));
        assert_eq!(duration("1h"), Ok(Duration::from_secs(3600)));
    }

    #[test]
    fn malformed_and_oversized_values_are_refused() {
        for text in ["", ".", "MiB", "-1", "1.2.3", "1e3", "12 parsecs", "99999999999TiB", "１"] {
            assert!(size(text).is_err(), "{text}");
        }
        assert!(duration("5").is_err());
        assert!(positive_duration("0ms").is_err());
        assert!(parallelism("0").is_err() && parallelism("2k").is_err());
    }
}
