//! Frames: how records lie in a segment or a stored block. All numbers are little-endian.
//!
//! ```text
//! record:    length u16 (below 0x8000) | key hash u32 | bytes
//! fragment:  0x8000 | key hash u32 | length u16 | offset u32 | total u32 | bytes
//! watermark: 0x8001 | idle u32 | time i64
//! ```
//!
//! A frame never spans two segments. A record too large for one travels as fragments, each with
//! the key's hash, so that a filter can judge any frame alone and without user code.

use crate::error::{Error, ErrorKind, Result};
use crate::ids::{GroupRange, KeyHash, Watermark};

pub const HEADER_BYTES: usize = 6;
pub const FRAGMENT_HEADER_BYTES: usize = 16;
const FRAGMENT: u16 = 0x8000;
const WATERMARK: u16 = 0x8001;
const WATERMARK_BYTES: usize = 14;

/// A fragment's place in its record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FragmentPosition {
    pub hash: KeyHash,
    pub offset: usize,
    pub total: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    Record(KeyHash, &'a [u8]),
    Fragment(FragmentPosition, &'a [u8]),
    Watermark(Watermark),
}

#[inline]
pub fn header(length: usize, hash: KeyHash) -> [u8; HEADER_BYTES] {
    let [a, b, c, d, e, f, ..] = (length as u64 | u64::from(hash.0) << 16).to_le_bytes();
    [a, b, c, d, e, f]
}

/// Writes a fragment's header at the front of `room`.
pub fn put_fragment_header(room: &mut [u8], place: FragmentPosition, length: usize) {
    room[..6].copy_from_slice(&header(FRAGMENT.into(), place.hash));
    room[6..8].copy_from_slice(&(length as u16).to_le_bytes());
    room[8..12].copy_from_slice(&(place.offset as u32).to_le_bytes());
    room[12..16].copy_from_slice(&(place.total as u32).to_le_bytes());
}

pub fn watermark(watermark: Watermark) -> [u8; WATERMARK_BYTES] {
    let (idle, time) = if let Watermark::At(time) = watermark { (0, time) } else { (1, 0) };
    let mut frame = [0; WATERMARK_BYTES];
    frame[..HEADER_BYTES].copy_from_slice(&header(WATERMARK.into(), KeyHash(idle)));
    frame[HEADER_BYTES..].copy_from_slice(&time.to_le_bytes());
    frame
}

/// Takes a whole record off the front. `None` at the end, and at any other kind of frame.
#[inline]
pub fn take_record<'a>(frames: &mut &'a [u8]) -> Option<(KeyHash, &'a [u8])> {
    let (&[a, b, c, d, e, f], rest) = frames.split_first_chunk()?;
    // The tags of other frames are larger than any segment, so the bounds check also refuses those.
    let (bytes, rest) = rest.split_at_checked(u16::from_le_bytes([a, b]).into())?;
    *frames = rest;
    Some((KeyHash(u32::from_le_bytes([c, d, e, f])), bytes))
}

/// Takes a frame of any kind off the front.
#[inline]
pub fn take_frame<'a>(frames: &mut &'a [u8]) -> Result<Frame<'a>> {
    match take_record(frames) {
        Some((hash, bytes)) => Ok(Frame::Record(hash, bytes)),
        None => take_watermark(frames).or_else(|| take_fragment(frames)).ok_or_else(malformed),
    }
}

fn take_watermark<'a>(frames: &mut &'a [u8]) -> Option<Frame<'a>> {
    let (idle, rest) = frames.strip_prefix(&WATERMARK.to_le_bytes())?.split_first_chunk::<4>()?;
    let (time, rest) = rest.split_first_chunk()?;
    *frames = rest;
    let time = Watermark::At(i64::from_le_bytes(*time));
    Some(Frame::Watermark(if *idle == [0; 4] { time } else { Watermark::Idle }))
}

fn take_fragment<'a>(frames: &mut &'a [u8]) -> Option<Frame<'a>> {
    let (header, rest) = frames.split_first_chunk::<FRAGMENT_HEADER_BYTES>()?;
    let header = u128::from_le_bytes(*header);
    let (bytes, rest) = rest.split_at_checked(((header >> 48) as u16).into())?;
    let place = FragmentPosition {
        hash: KeyHash((header >> 16) as u32),
        offset: (header >> 64) as u32 as usize,
        total: (header >> 96) as usize,
    };
    *frames = rest;
    (header as u16 == FRAGMENT).then_some(Frame::Fragment(place, bytes))
}

#[cold]
pub fn malformed() -> Error {
    Error::new(ErrorKind::Damaged, "restored data passes its checksum but is not well formed")
}

impl Frame<'_> {
    /// Whether the frame belongs to one of `groups`. A watermark belongs to none, so a filter drops
    /// it.
    #[inline]
    pub fn is_in(&self, groups: GroupRange) -> bool {
        match *self {
            Self::Record(hash, _) | Self::Fragment(FragmentPosition { hash, .. }, _) => {
                groups.contains(hash.group())
            }
            Self::Watermark(_) => false,
        }
    }
}

/// How far a [`filter`] got.
#[derive(Debug, PartialEq, Eq)]
pub struct Filtered {
    pub read: usize,
    pub written: usize,
}

/// Copies the frames whose key group is in `keep`, until `frames` ends or one does not fit.
pub fn filter(frames: &[u8], keep: GroupRange, room: &mut [u8]) -> Result<Filtered> {
    const SHORT: usize = 128;
    let (mut rest, mut written) = (frames, 0);
    while !rest.is_empty() {
        let from = rest;
        let kept = take_frame(&mut rest)?.is_in(keep);
        let length = from.len() - rest.len();
        let to = &mut room[written..];
        // Keys are hashed, so a branch on `kept` cannot be predicted. A short frame is cheaper to
        // copy regardless, at a fixed size, and to overwrite if it was not wanted.
        if let (true, Some(from), Some(to)) =
            (length <= SHORT, from.first_chunk::<SHORT>(), to.first_chunk_mut::<SHORT>())
        {
            if length <= SHORT / 4 {
                to[..SHORT / 4].copy_from_slice(&from[..SHORT / 4]);
            } else {
                *to = *from;
            }
            written += std::hint::select_unpredictable(kept, length, 0);
        } else if kept {
            let Some(to) = to.get_mut(..length) else {
                return Ok(Filtered { read: frames.len() - from.len(), written });
            };
            to.copy_from_slice(&from[..length]);
            written += length;
        }
    }
    Ok(Filtered { read: frames.len(), written })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(group: usize, length: usize) -> Vec<u8> {
        [&header(length, KeyHash::first_in(group))[..], &vec![length as u8; length]].concat()
    }

    #[test]
    fn the_filter_keeps_its_range_in_order_whatever_the_room() {
        let records: Vec<_> = (0..300).map(|n| (n % 5, record(n % 5, n * 7 % 150))).collect();
        let frames: Vec<u8> = records.iter().flat_map(|(_, frame)| frame.clone()).collect();
        let keep = GroupRange { start: 1, end: 3 };
        let kept = records.into_iter().filter(|(group, _)| keep.contains(*group));
        let expected: Vec<u8> = kept.flat_map(|(_, frame)| frame).collect();
        for room_bytes in [156, 200, 1000, frames.len()] {
            let (mut rest, mut copied, mut room) = (&frames[..], Vec::new(), vec![0; room_bytes]);
            while !rest.is_empty() {
                let Filtered { read, written } = filter(rest, keep, &mut room).unwrap();
                copied.extend_from_slice(&room[..written]);
                rest = &rest[read..];
            }
            assert_eq!(copied, expected);
        }
    }

    #[test]
    fn a_fragment_is_read_back_and_a_cut_one_is_refused() {
        let place = FragmentPosition { hash: KeyHash(0xdead_beef), offset: 70_000, total: 1 << 30 };
        let mut frames = [9; FRAGMENT_HEADER_BYTES + 3];
        put_fragment_header(&mut frames, place, 3);
        assert_eq!(take_record(&mut &frames[..]), None);
        assert_eq!(take_frame(&mut &frames[..]).unwrap(), Frame::Fragment(place, &[9; 3]));
        assert!((0..frames.len()).all(|cut| take_frame(&mut &frames[..cut]).is_err()));
    }
}
