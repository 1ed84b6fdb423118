//! Feeds frames to an operator, in place.

use std::collections::VecDeque;

use super::gather::Gatherer;
use crate::error::Result;
use crate::ids::{KeyHash, Watermark};
use crate::memory::Segment;
use crate::record::frame::{self, Frame};

/// About as many cache misses as a core can have under way.
const RECORDS_FORESEEN: usize = 12;

/// What takes a gate's records.
pub trait Consume {
    fn record(&mut self, hash: KeyHash, bytes: &[u8]) -> Result<()>;

    /// A hint that a record of this hash is a few places ahead.
    #[inline]
    fn foresee(&self, _hash: KeyHash) {}

    /// Whether the task must see to its outputs before it takes another record.
    fn is_braked(&self) -> bool;

    /// Takes up to `limit` whole records off the front. It is compiled once for each operator, so
    /// a batch costs one dynamic call.
    fn records(&mut self, frames: &mut &[u8], limit: usize) -> Result<usize> {
        let (mut rest, mut count) = (*frames, 0);
        let mut ahead = rest;
        let mut look_ahead = |consumer: &Self| {
            if let Some((hash, _)) = frame::take_record(&mut ahead) {
                consumer.foresee(hash);
            }
        };
        (0..RECORDS_FORESEEN).for_each(|_| look_ahead(self));
        while let Some((hash, bytes)) = frame::take_record(&mut rest) {
            look_ahead(self);
            self.record(hash, bytes)?;
            count += 1;
            if count == limit || self.is_braked() {
                break;
            }
        }
        *frames = rest;
        Ok(count)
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
                let whole =
                    gatherer.add(place, bytes, |whole| consumer.record(place.hash, whole))?;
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
