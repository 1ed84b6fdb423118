//! Feeds frames to an operator, in place.

use std::any::Any;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::gather::Gatherer;
use super::look_ahead::LookAhead;
use crate::error::{Error, Result};
use crate::ids::{BucketIndex, KeyHash, Watermark};
use crate::memory::{Segment, prefetch};
use crate::record::frame::{self, Frame};

/// This many records have their keys looked up before any is processed, so that their cache misses
/// overlap.
const RECORDS_PREFETCHED: usize = 32;
/// How far ahead frames are prefetched. They are in the cache of the sender's core, and the next
/// frame cannot be found until this one's length has arrived, so each miss would stall the loop.
const BYTES_FETCHED_AHEAD: usize = 4096;

/// While a record waits for its state, that of up to this many after it is fetched too.
const RECORDS_FETCHED_AHEAD: usize = 1024;

/// How a record's state stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fetch {
    Ready,
    /// It is being read, and the core will be woken.
    Pending,
    /// No further read can start for now.
    Full,
}

/// The operator to which a gate feeds its records.
pub(crate) trait Consume {
    /// `guess` comes from [`Self::prefetch`]. It may be out of date, or only the default.
    fn record(&mut self, hash: KeyHash, guess: BucketIndex, bytes: &[u8]) -> Result<()>;

    /// Starts to load the state for this hash into the cache, and returns where it probably is.
    #[inline]
    fn prefetch(&self, _hash: KeyHash) -> BucketIndex {
        BucketIndex::default()
    }

    /// Whether some state is not in memory. A record must then be [fetched](Self::fetch) first.
    fn may_miss(&self) -> bool {
        false
    }

    /// Starts to bring in the state for this hash. `is_next` says that all else waits for it.
    fn fetch(&mut self, _hash: KeyHash, _is_next: bool) -> Result<Fetch> {
        Ok(Fetch::Ready)
    }

    /// Present if a record must have the answer to a call before it is fed.
    fn look_ahead(&mut self) -> Option<&mut dyn LookAhead> {
        None
    }

    /// Whether the batch must end now, so that the task can attend to its outputs or to an error.
    fn is_interrupted(&self) -> bool;

    /// The record's key, as an error shows it.
    fn key_of(&self, _bytes: &[u8]) -> Option<String> {
        None
    }

    /// Takes up to `limit` whole records off the front of `frames`, each once it is processed. This
    /// method is compiled once for each operator, so a batch costs one dynamic call.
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
                *frames = rest;
                if self.is_interrupted() {
                    return Ok(count + done + 1);
                }
            }
            count += prefetched;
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
    pub started_calls: usize,
}

/// Consumes from the first segment: up to `limit` records, or else one frame of another kind.
/// Gives `None` if there is no segment, or its first record waits for its state.
pub(super) fn feed(
    queue: &mut VecDeque<Segment>,
    gatherer: &mut Gatherer,
    consumer: &mut dyn Consume,
    limit: usize,
) -> Result<Option<FeedOutcome>> {
    let limit = if consumer.may_miss() { fetch(queue, consumer, limit)? } else { limit };
    let Some(segment) = queue.front_mut().filter(|_| limit > 0) else { return Ok(None) };
    let mut frames = segment.bytes();
    let records = match catch_unwind(AssertUnwindSafe(|| consumer.records(&mut frames, limit))) {
        Ok(records) => records?,
        Err(panic) => name_key(panic, consumer, frame::take_record(&mut frames).map(|it| it.1)),
    };
    let mut fed = FeedOutcome { records, ..FeedOutcome::default() };
    if fed.records == 0 {
        match frame::take_frame(&mut frames)? {
            Frame::Fragment(place, bytes) => {
                let whole = gatherer.add(place, bytes, |whole| {
                    let process = || consumer.record(place.hash, BucketIndex::default(), whole);
                    let processed = catch_unwind(AssertUnwindSafe(process));
                    processed.unwrap_or_else(|panic| name_key(panic, consumer, Some(whole)))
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

/// Adds to a panic the key of the record that caused it, if there is one.
#[cold]
fn name_key(panic: Box<dyn Any + Send>, consumer: &dyn Consume, record: Option<&[u8]>) -> ! {
    let key = catch_unwind(AssertUnwindSafe(|| consumer.key_of(record?)));
    let Ok(Some(key)) = key else { std::panic::resume_unwind(panic) };
    let hint = "mend the operator, or get past such records with `KeyedStream::set_aside`";
    Error::resume_panic(&*panic, &format!(", at a record of the key {key}"), hint)
}

/// Gives how many of the first segment's frames, up to `limit`, have their state in memory.
///
/// A record that must wait stays in the queue with all after it, so order, watermarks and barriers
/// are as they would be with all state in memory.
fn fetch(queue: &VecDeque<Segment>, consumer: &mut dyn Consume, limit: usize) -> Result<usize> {
    let mut ready = 0;
    for hash in queue.iter().take(1).flat_map(hashes).take(limit) {
        // No call feeds records past another kind of frame.
        let Some(hash) = hash else { return Ok(ready.max(1)) };
        if consumer.fetch(hash, ready == 0)? != Fetch::Ready {
            let later = queue.iter().flat_map(hashes).skip(ready + 1).take(RECORDS_FETCHED_AHEAD);
            for hash in later.flatten() {
                if consumer.fetch(hash, false)? == Fetch::Full {
                    break;
                }
            }
            break;
        }
        ready += 1;
    }
    Ok(ready)
}

/// Each frame's key hash, if it has one. A malformed frame ends them, and counts as one without, so
/// that feeding it reports the fault.
fn hashes(segment: &Segment) -> impl Iterator<Item = Option<KeyHash>> {
    let mut frames = Some(segment.bytes());
    std::iter::from_fn(move || {
        let mut rest = frames.take().filter(|rest| !rest.is_empty())?;
        let Ok(frame) = frame::take_frame(&mut rest) else { return Some(None) };
        frames = Some(rest);
        Some(match frame {
            Frame::Record(hash, _) => Some(hash),
            Frame::Fragment(place, _) => Some(place.hash),
            Frame::Watermark(_) => None,
        })
    })
}
