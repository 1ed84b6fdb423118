//! Starts a call for each queued record ahead of its turn, and feeds the record once it has its answer.
//!
//! Until then the record stays in the gate's queue. So order, watermarks and barriers are as they would
//! be without calls, and a checkpoint saves an unanswered record like any other that is in flight.

use std::collections::VecDeque;

use super::feed::{Consume, FeedOutcome, feed};
use super::gather::Gatherer;
use crate::error::Result;
use crate::memory::Segment;
use crate::metrics::Rare;
use crate::record::frame::{self, Frame};

/// An operator that makes a call for each record. It keeps each of the gate's queues' calls in order.
pub(crate) trait LookAhead {
    fn may_start(&mut self, queue: usize) -> bool;
    fn start(&mut self, queue: usize, record: &[u8]) -> Result<()>;
    /// Says that the next records come from `queue`. Gives how many of them, up to `limit`, have
    /// their answers.
    fn turn_to(&mut self, queue: usize, limit: usize) -> usize;
}

/// How far into one queue the calls have been started.
pub(super) struct Cursor {
    queue: usize,
    bytes: usize,
}

impl Cursor {
    pub(super) fn new(queue: usize) -> Self {
        Self { queue, bytes: 0 }
    }

    /// Starts up to `limit` calls, and gives their number.
    pub(super) fn start_calls(
        &mut self,
        segments: &VecDeque<Segment>,
        gatherer: &Gatherer,
        calls: &mut dyn LookAhead,
        limit: usize,
    ) -> Result<usize> {
        let (mut skip, mut started) = (self.bytes, 0);
        for segment in segments {
            let mut frames = segment.bytes().get(skip..).unwrap_or_default();
            skip = skip.saturating_sub(segment.bytes().len());
            while !frames.is_empty() {
                if started == limit || !calls.may_start(self.queue) {
                    return Ok(started);
                }
                let before = frames.len();
                let frame = frame::take_frame(&mut frames)?;
                match frame {
                    _ if !ends_record(&frame) => {}
                    Frame::Record(_, record) => calls.start(self.queue, record)?,
                    // A large record is whole only once all else before this has been consumed.
                    Frame::Fragment(place, last) if self.bytes == 0 => {
                        Rare::CallForLargeRecord.reached();
                        calls.start(self.queue, &gatherer.joined_with(place, last)?)?;
                    }
                    _ => return Ok(started),
                }
                started += usize::from(ends_record(&frame));
                self.bytes += before - frames.len();
            }
        }
        Ok(started)
    }

    /// Like [`feed`], for the records that have their answers.
    pub(super) fn feed(
        &mut self,
        segments: &mut VecDeque<Segment>,
        gatherer: &mut Gatherer,
        consumer: &mut dyn Consume,
        limit: usize,
    ) -> Result<Option<FeedOutcome>> {
        let (Some(first), Some(calls)) = (segments.front(), consumer.look_ahead()) else {
            return Ok(None);
        };
        let answered = calls.turn_to(self.queue, limit);
        let needs_answer = ends_record(&frame::take_frame(&mut first.bytes())?);
        let fed = feed(segments, gatherer, consumer, if needs_answer { answered } else { 1 })?;
        // A frame that needs no call may be consumed before the cursor has passed it.
        self.bytes = self.bytes.saturating_sub(fed.as_ref().map_or(0, |fed| fed.bytes));
        Ok(fed)
    }
}

fn ends_record(frame: &Frame<'_>) -> bool {
    match frame {
        Frame::Record(..) => true,
        Frame::Fragment(place, bytes) => place.offset + bytes.len() >= place.total,
        Frame::Watermark(_) => false,
    }
}
