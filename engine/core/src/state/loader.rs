//! Loads a chain of runs into a table, a few blocks at a time.

use super::table::Stored;
use crate::channel::Gatherer;
use crate::error::Result;
use crate::memory::Account;
use crate::metrics::TaskCounters;
use crate::record::frame::{self, Frame};
use crate::store::{Extent, ExtentReader, StoreHandle};

const BLOCKS_PER_STEP_MAX: usize = 16;

pub(super) struct Loader {
    reader: ExtentReader,
    gatherer: Gatherer,
}

impl Loader {
    pub(super) fn new(store: StoreHandle, extents: Vec<Extent>) -> Self {
        let gatherer = Gatherer::new(store.io.clone(), usize::MAX);
        Self { reader: ExtentReader::new(store, extents), gatherer }
    }

    pub(super) fn is_done(&self) -> bool {
        self.reader.rest().is_empty()
    }

    /// Says whether anything moved.
    pub(super) fn poll(
        &mut self,
        table: &mut dyn Stored,
        staging: &Account,
        counters: &TaskCounters,
    ) -> Result<bool> {
        for blocks in 0..BLOCKS_PER_STEP_MAX {
            let Some(live) = self.reader.rest().front().map(|extent| extent.live) else {
                return self.gatherer.end().map(|()| true);
            };
            let Some(block) = self.reader.take(staging)? else { return Ok(blocks > 0) };
            let mut frames = block.bytes();
            counters.read_bytes.add(frames.len() as u64);
            while !frames.is_empty() {
                match Some(frame::take_frame(&mut frames)?).filter(|frame| frame.is_in(live)) {
                    Some(Frame::Record(hash, bytes)) => table.load_group(hash.group(), bytes)?,
                    Some(Frame::Fragment(place, bytes)) => {
                        let load = |whole: &[u8]| table.load_group(place.hash.group(), whole);
                        self.gatherer.add(place, bytes, load)?;
                    }
                    _ => {}
                }
            }
        }
        Ok(true)
    }
}
