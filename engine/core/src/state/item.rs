//! The stored form of a bucket, as far as it can be read without the job's types.
//!
//! ```text
//! record: hash u32 | body length | body
//! body:   item ...
//! item:   flags u8 | with timers: their count, and a time i64 each | length | key | value
//! ```
//!
//! Lengths and counts are LEB128. An empty body says that the bucket's keys are gone. An item is one
//! key, unless it is a *patch*: that changes the item before it, which may be in an older layer.

use crate::error::Result;
use crate::ids::KeyHash;
use crate::record::frame::malformed;

const HAS_STATE: u8 = 1;
const IS_PATCH: u8 = 2;
const HAS_TIMERS: u8 = 4;

pub(super) struct Item<'a> {
    pub has_state: bool,
    pub is_patch: bool,
    times: &'a [[u8; 8]],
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
        if flags > HAS_STATE | IS_PATCH | HAS_TIMERS {
            return None;
        }
        let timers = if flags & HAS_TIMERS == 0 { 0 } else { take_length(body)? };
        let times = body.split_off(..timers.checked_mul(8)?)?.as_chunks().0;
        let bytes = take_sized(body)?;
        Some(Self {
            has_state: flags & HAS_STATE != 0,
            is_patch: flags & IS_PATCH != 0,
            times,
            bytes,
        })
    }

    /// All of the key's timers, in a patch too.
    pub(super) fn times(&self) -> impl Iterator<Item = i64> + use<'a> {
        self.times.iter().copied().map(i64::from_le_bytes)
    }
}

/// Appends an item whose key and value `encode` writes.
#[inline]
pub(super) fn append_item<I: Iterator<Item = i64>>(
    (has_state, is_patch): (bool, bool),
    times: impl Fn() -> I,
    to: &mut Vec<u8>,
    encode: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    let timers = times().count();
    let flag = |is_set: bool, flag: u8| u8::from(is_set) * flag;
    to.push(flag(has_state, HAS_STATE) | flag(is_patch, IS_PATCH) | flag(timers > 0, HAS_TIMERS));
    if timers > 0 {
        append_length(timers, to);
        times().for_each(|time| to.extend_from_slice(&time.to_le_bytes()));
    }
    // Most items are short enough for one byte of length. The others are moved along afterwards.
    to.push(0);
    let start = to.len();
    encode(to)?;
    match to.len() - start {
        length @ ..0x80 => to[start - 1] = length as u8,
        length => widen_length(length, start, to),
    }
    Ok(())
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

/// Calls `each` with the time of every timer that is set in the bucket.
#[inline]
pub(super) fn for_each_timer(mut body: &[u8], mut each: impl FnMut(i64)) -> Result<()> {
    while !body.is_empty() {
        let item = Item::take(&mut body)?;
        let is_superseded = needs_older(body);
        if !is_superseded {
            item.times().for_each(&mut each);
        }
    }
    Ok(())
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

    fn append(is_patch: bool, times: &[i64], bytes: &[u8], to: &mut Vec<u8>) {
        let encode = |to: &mut Vec<u8>| {
            to.extend_from_slice(bytes);
            Ok(())
        };
        append_item((true, is_patch), || times.iter().copied(), to, encode).unwrap();
    }

    #[test]
    fn an_item_of_any_length_is_read_back_and_a_cut_one_is_refused() {
        for length in [0, 1, 127, 128, 129, 16_383, 16_384] {
            let (bytes, mut body) = (Vec::from_iter((0..length).map(|n| n as u8)), Vec::new());
            append(false, &[-1, i64::MAX], &bytes, &mut body);
            let rest = &mut &body[..];
            let item = Item::take(rest).unwrap();
            assert!(item.bytes == bytes && item.times().eq([-1, i64::MAX]) && rest.is_empty());
            assert!(Item::take(&mut &body[..body.len() - 1]).is_err());
        }
    }

    #[test]
    fn a_patch_replaces_the_timers_of_its_own_key_alone() {
        let (mut body, mut times) = (Vec::new(), Vec::new());
        append(false, &[1], b"one key", &mut body);
        append(false, &[2], b"another", &mut body);
        append(true, &[3, 4], b"its patch", &mut body);
        for_each_timer(&body, |time| times.push(time)).unwrap();
        assert_eq!(times, [1, 3, 4]);
    }
}
