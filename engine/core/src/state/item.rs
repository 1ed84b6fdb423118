//! The stored form of a bucket, as far as it can be read without the job's types.
//!
//! ```text
//! record: hash u32 | body length | body
//! body:   item ...
//! item:   flags u8 | a large version | timers | extras | length | key | value
//! timers: their count | time i64 ...
//! extras: flags u8 | timers of the wall clock | the time of the latest write i64
//! ```
//!
//! The top three bits of the flags are the version of the value's type. Lengths and counts are
//! LEB128. An empty body says that the bucket's keys are gone. An item is one key, unless it is a
//! *patch*: that changes the item before it, which may be in an older layer.

use crate::error::Result;
use crate::ids::{ByDomain, DOMAINS, KeyHash, TimeDomain};
use crate::record::frame::malformed;

const HAS_STATE: u8 = 1;
const IS_PATCH: u8 = 2;
const HAS_TIMERS: u8 = 4;
/// The value's bytes follow the key's, so a mark alone could not show this.
const IS_KEY_DESCRIBED: u8 = 8;
const HAS_EXTRAS: u8 = 16;
const VERSION_SHIFT: u32 = 5;
/// A version from this one on follows the flags.
const LARGE_VERSION: u32 = 7;
/// The flags of the extras. Any other is refused.
const HAS_WALL_TIMERS: u8 = 1;
const HAS_WRITE_TIME: u8 = 2;

pub(super) struct Item<'a> {
    pub has_state: bool,
    pub is_patch: bool,
    pub is_key_described: bool,
    pub version: u32,
    pub written: Option<i64>,
    times: ByDomain<&'a [[u8; 8]]>,
    /// The key and the value. A patch has no key.
    pub bytes: &'a [u8],
}

impl<'a> Item<'a> {
    #[inline]
    pub(super) fn take(body: &mut &'a [u8]) -> Result<Self> {
        Self::parse(body).ok_or_else(malformed)
    }

    #[inline]
    fn parse(body: &mut &'a [u8]) -> Option<Self> {
        let flags = *body.split_off_first()?;
        let version = match u32::from(flags >> VERSION_SHIFT) {
            LARGE_VERSION => take_length(body)?.try_into().ok()?,
            small => small,
        };
        let (mut times, mut written) = (ByDomain::<&[_]>::default(), None);
        if flags & HAS_TIMERS != 0 {
            times[TimeDomain::Event] = take_times(body)?;
        }
        if flags & HAS_EXTRAS != 0 {
            let extras = *body.split_off_first()?;
            if extras & !(HAS_WALL_TIMERS | HAS_WRITE_TIME) != 0 {
                return None;
            }
            if extras & HAS_WALL_TIMERS != 0 {
                times[TimeDomain::Wall] = take_times(body)?;
            }
            if extras & HAS_WRITE_TIME != 0 {
                written = Some(i64::from_le_bytes(*body.split_off(..8)?.first_chunk()?));
            }
        }
        let bytes = take_sized(body)?;
        Some(Self {
            has_state: flags & HAS_STATE != 0,
            is_patch: flags & IS_PATCH != 0,
            is_key_described: flags & IS_KEY_DESCRIBED != 0,
            version,
            written,
            times,
            bytes,
        })
    }

    /// All of the key's timers, in a patch too.
    #[inline]
    pub(super) fn times(&self, domain: TimeDomain) -> impl Iterator<Item = i64> + use<'a> {
        self.times[domain].iter().copied().map(i64::from_le_bytes)
    }
}

/// Appends an item whose key and value `encode` writes. That says whether it described the key.
#[inline]
pub(super) fn append_item<I: Iterator<Item = i64>>(
    (has_state, is_patch, version): (bool, bool, u32),
    (times, written): (impl Fn(TimeDomain) -> I, Option<i64>),
    to: &mut Vec<u8>,
    encode: impl FnOnce(&mut Vec<u8>) -> Result<bool>,
) -> Result<()> {
    let ([timers, wall_timers], flags_at) = (DOMAINS.map(|it| times(it).count()), to.len());
    let flag = |is_set: bool, flag: u8| u8::from(is_set) * flag;
    let extras = flag(wall_timers > 0, HAS_WALL_TIMERS) | flag(written.is_some(), HAS_WRITE_TIME);
    let flags = flag(has_state, HAS_STATE)
        | flag(is_patch, IS_PATCH)
        | flag(timers > 0, HAS_TIMERS)
        | flag(extras != 0, HAS_EXTRAS);
    to.push(flags | (version.min(LARGE_VERSION) as u8) << VERSION_SHIFT);
    if version >= LARGE_VERSION {
        append_length(version as usize, to);
    }
    append_times(timers, times(TimeDomain::Event), to);
    if extras != 0 {
        to.push(extras);
        append_times(wall_timers, times(TimeDomain::Wall), to);
        written.into_iter().for_each(|time| to.extend_from_slice(&time.to_le_bytes()));
    }
    // Most items are short enough for one byte of length. The others are moved along afterwards.
    to.push(0);
    let start = to.len();
    if encode(to)? {
        to[flags_at] |= IS_KEY_DESCRIBED;
    }
    match to.len() - start {
        length @ ..0x80 => to[start - 1] = length as u8,
        length => widen_length(length, start, to),
    }
    Ok(())
}

#[inline]
fn append_times(count: usize, times: impl Iterator<Item = i64>, to: &mut Vec<u8>) {
    if count > 0 {
        append_length(count, to);
        times.for_each(|time| to.extend_from_slice(&time.to_le_bytes()));
    }
}

#[inline]
fn take_times<'a>(bytes: &mut &'a [u8]) -> Option<&'a [[u8; 8]]> {
    let count = take_length(bytes)?;
    Some(bytes.split_off(..count.checked_mul(8)?)?.as_chunks().0)
}

#[inline(never)]
fn widen_length(length: usize, start: usize, to: &mut Vec<u8>) {
    append_length(length, to);
    let mut digits = [0; 10];
    let digits = &mut digits[..to.len() - start - length];
    digits.copy_from_slice(&to[start + length..]);
    to.pop();
    to.copy_within(start..start + length, start - 1 + digits.len());
    to[start - 1..][..digits.len()].copy_from_slice(digits);
}

/// Whether the body means nothing without the one in an older layer.
#[inline]
pub(super) fn needs_older(body: &[u8]) -> bool {
    body.first().is_some_and(|flags| flags & IS_PATCH != 0)
}

/// What a bucket's items say of it as a whole.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Survey {
    /// Of its values, if it has any.
    pub oldest_version: Option<u32>,
    /// The latest write, if every key has the time of one and none has a timer. Only such a bucket
    /// can expire whole.
    pub last_written: Option<i64>,
}

/// Calls `each` with every timer that is set in the bucket.
#[inline]
pub(super) fn survey(mut body: &[u8], mut each: impl FnMut(TimeDomain, i64)) -> Result<Survey> {
    let (mut oldest_version, mut last_written, mut can_expire) = (None, None, true);
    while !body.is_empty() {
        let item = Item::take(&mut body)?;
        oldest_version = older_of(oldest_version, item.has_state.then_some(item.version));
        let is_superseded = needs_older(body);
        if !is_superseded {
            last_written = last_written.max(item.written);
            can_expire &= item.written.is_some() && item.times.0.iter().all(|it| it.is_empty());
            for domain in DOMAINS {
                item.times(domain).for_each(|time| each(domain, time));
            }
        }
    }
    Ok(Survey { oldest_version, last_written: last_written.filter(|_| can_expire) })
}

#[inline]
pub(super) fn older_of(one: Option<u32>, other: Option<u32>) -> Option<u32> {
    one.zip(other).map(|(one, other)| one.min(other)).or(one).or(other)
}

#[inline]
pub(super) fn append_record(hash: KeyHash, body: &[u8], to: &mut Vec<u8>) {
    to.extend_from_slice(&hash.0.to_le_bytes());
    append_length(body.len(), to);
    to.extend_from_slice(body);
}

#[inline]
pub(super) fn take_record<'a>(records: &mut &'a [u8]) -> Result<(KeyHash, &'a [u8])> {
    let (hash, mut rest) = records.split_first_chunk().ok_or_else(malformed)?;
    let body = take_sized(&mut rest).ok_or_else(malformed)?;
    *records = rest;
    Ok((KeyHash(u32::from_le_bytes(*hash)), body))
}

#[inline]
fn append_length(mut length: usize, to: &mut Vec<u8>) {
    while length >= 0x80 {
        to.push(length as u8 | 0x80);
        length >>= 7;
    }
    to.push(length as u8);
}

#[inline]
fn take_length(bytes: &mut &[u8]) -> Option<usize> {
    let mut length = 0;
    for shift in (0..usize::BITS).step_by(7) {
        let digit = *bytes.split_off_first()?;
        length |= usize::from(digit & 0x7f) << shift;
        if digit < 0x80 {
            return Some(length);
        }
    }
    None
}

#[inline]
fn take_sized<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_length(bytes)?;
    bytes.split_off(..length)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Odd times are of the wall clock.
    fn append(is_patch: bool, times: &[i64], written: Option<i64>, bytes: &[u8], to: &mut Vec<u8>) {
        let encode = |to: &mut Vec<u8>| {
            to.extend_from_slice(bytes);
            Ok(bytes.len() % 2 == 1)
        };
        let times = |domain| times.iter().copied().filter(move |time| time & 1 == domain as i64);
        append_item((true, is_patch, bytes.len() as u32), (times, written), to, encode).unwrap();
    }

    #[test]
    fn an_item_of_any_length_is_read_back_and_a_cut_one_is_refused() {
        for length in [0, 1, 6, 7, 127, 128, 129, 16_383, 16_384] {
            let (bytes, mut body) = (Vec::from_iter((0..length).map(|n| n as u8)), Vec::new());
            append(false, &[-2, 3, 4, i64::MAX], Some(-9), &bytes, &mut body);
            let rest = &mut &body[..];
            let item = Item::take(rest).unwrap();
            assert!(item.bytes == bytes && item.written == Some(-9) && rest.is_empty());
            assert_eq!(DOMAINS.map(|it| Vec::from_iter(item.times(it))), [[-2, 4], [3, i64::MAX]]);
            assert_eq!((item.version as usize, item.is_key_described), (length, length % 2 == 1));
            assert!(Item::take(&mut &body[..body.len() - 1]).is_err());
        }
    }

    #[test]
    fn a_patch_replaces_the_timers_of_its_own_key_alone() {
        let (mut body, mut times) = (Vec::new(), Vec::new());
        append(false, &[1], None, b"one key", &mut body);
        append(false, &[2], None, b"another", &mut body);
        append(true, &[4, 5], None, b"its patch", &mut body);
        assert_eq!(survey(&body, |_, time| times.push(time)).unwrap().oldest_version, Some(7));
        assert_eq!(times, [1, 4, 5]);
    }

    #[test]
    fn a_bucket_expires_with_its_last_key_unless_one_has_a_timer_or_no_time() {
        let last_written = |times, written| {
            let mut body = Vec::new();
            append(false, &[1], Some(3), b"one key", &mut body);
            append(true, &[], Some(7), b"its patch", &mut body);
            append(false, times, written, b"another", &mut body);
            survey(&body, |_, _| {}).unwrap().last_written
        };
        assert_eq!(last_written(&[], Some(5)), Some(7));
        assert_eq!([last_written(&[1], Some(5)), last_written(&[], None)], [None; 2]);
    }
}
