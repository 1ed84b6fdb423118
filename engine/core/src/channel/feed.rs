//! Feeds frames to an operator, in place.

use std::collections::VecDeque;

use super::gather::Gatherer;
use crate::error::Result;
use crate::ids::{BucketIndex, KeyHash, Watermark};
use crate::memory::{Segment, prefetch};
use crate::record::frame::{self, Frame};

/// This many records have their keys looked up before any is processed, so that their cache misses
/// overlap.
const RECORDS_PREFETCHED: usize = 32;
/// How far ahead frames are prefetched. They are in the cache of the sender's core, and the next
/// frame cannot be found until this one's length has arrived, so each miss would stall the loop.
const BYTES_FETCHED_AHEAD: usize = 4096;

/// The operator to which a gate feeds its records.
pub(crate) trait Consume {
    /// `guess` comes from [`Self::prefetch`]. It may be out of date, or only the default.
    fn record(&mut self, hash: KeyHash, guess: BucketIndex, bytes: &[u8]) -> Result<()>;

    /// Starts to load the state for this hash into the cache, and returns where it probably is.
    #[inline]
    fn prefetch(&self, _hash: KeyHash) -> BucketIndex {
        BucketIndex::default()
    }

    /// Whether the batch must end now, so that the task can attend to its outputs or to an error.
    fn is_interrupted(&self) -> bool;

    /// Takes up to `limit` whole records off the front of `frames`. This method is compiled once
    /// for each operator, so a batch costs one dynamic call.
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
                let (hash, bytes) = frame::take_record(&mut rest).expect("the first pass found it");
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
pub(crate) struct FeedOutcome {
    pub records: usize,
    pub bytes: usize,
    pub watermark: Option<Watermark>,
    pub finished_segment: bool,
}

/// Consumes from the first segment: up to `limit` records, or else one frame of another kind.
pub(super) fn feed(
    queue: &mut VecDeque<Segment>,
    gatherer: &mut Gatherer,
    consumer: &mut dyn Consume,
    limit: usize,
) -> Result<Option<FeedOutcome>> {
    let Some(segment) = queue.front_mut() else { return Ok(None) };
    let mut frames = segment.bytes();
    let mut fed =
        FeedOutcome { records: consumer.records(&mut frames, limit)?, ..FeedOutcome::default() };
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
