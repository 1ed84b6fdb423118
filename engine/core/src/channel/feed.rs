//! Feeds frames to an operator, in place.

use std::collections::VecDeque;

use super::gather::Gatherer;
use crate::error::Result;
use crate::ids::{BucketIndex, KeyHash, Watermark};
use crate::memory::{Segment, prefetch};
use crate::record::frame::{self, Frame};

/// Records are looked up this many at a time before any is processed, so that their cache misses
/// overlap.
const RECORDS_PREFETCHED: usize = 32;
/// The sender's core has the frames in its cache, and each one's length must arrive before the next
/// can be found. So they are fetched this far ahead.
const BYTES_FETCHED_AHEAD: usize = 4096;

/// What takes a gate's records.
pub trait Consume {
    /// `guess` is what [`Self::prefetch`] said. It may be out of date, or no guess at all.
    fn record(&mut self, hash: KeyHash, guess: BucketIndex, bytes: &[u8]) -> Result<()>;

    /// Starts to load what a record of this hash will need, and says where that probably is.
    #[inline]
    fn prefetch(&self, _hash: KeyHash) -> BucketIndex {
        BucketIndex::default()
    }

    /// Whether the task must see to its outputs before it takes another record.
    fn is_interrupted(&self) -> bool;

    /// Takes up to `limit` whole records off the front. It is compiled once for each operator, so
    /// a batch costs one dynamic call.
    fn records(&mut self, frames: &mut &[u8], limit: usize) -> Result<usize> {
        let (mut guesses, mut count) = ([BucketIndex::default(); RECORDS_PREFETCHED], 0);
        loop {
            let (mut ahead, mut prefetched) = (*frames, 0);
            for guess in guesses.iter_mut().take(limit - count) {
                let Some((hash, _)) = frame::take_record(&mut ahead) else { break };
                *guess = self.prefetch(hash);
                prefetched += 1;
            }
            let mut rest = *frames;
            for (done, &guess) in guesses[..prefetched].iter().enumerate() {
                let later = rest.as_ptr().wrapping_add(BYTES_FETCHED_AHEAD);
                prefetch(later);
                prefetch(later.wrapping_add(64));
                let (hash, bytes) = frame::take_record(&mut rest).expect("it was foreseen");
                self.record(hash, guess, bytes)?;
                if self.is_interrupted() {
                    *frames = rest;
                    return Ok(count + done + 1);
                }
            }
            (*frames, count) = (rest, count + prefetched);
            if prefetched < RECORDS_PREFETCHED {
                return Ok(count);
            }
        }
    }
}

/// What one call of [`feed`] did.
#[derive(Default)]
pub struct Fed {
    pub records: usize,
    pub bytes: usize,
    pub watermark: Option<Watermark>,
    pub finished_segment: bool,
}

/// Consumes from the first segment: up to `limit` records, or else one frame of another kind.
pub fn feed(
    queue: &mut VecDeque<Segment>,
    gatherer: &mut Gatherer,
    consumer: &mut dyn Consume,
    limit: usize,
) -> Result<Option<Fed>> {
    let Some(segment) = queue.front_mut() else { return Ok(None) };
    let mut frames = segment.bytes();
    let mut fed = Fed { records: consumer.records(&mut frames, limit)?, ..Fed::default() };
    if fed.records == 0 {
        match frame::take_frame(&mut frames)? {
            Frame::Fragment(place, bytes) => {
                let whole = gatherer.add(place, bytes, |whole| {
                    consumer.record(place.hash, BucketIndex::default(), whole)
                })?;
                fed.records = whole.into();
            }
            Frame::Watermark(watermark) => fed.watermark = Some(watermark),
            Frame::Record(..) => unreachable!("a consumer takes at least one record"),
        }
    }
    fed.bytes = segment.bytes().len() - frames.len();
    segment.skip(fed.bytes);
    fed.finished_segment = segment.is_empty();
    if fed.finished_segment {
        queue.pop_front();
    }
    Ok(Some(fed))
}
