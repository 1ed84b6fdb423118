//! Loads the keyed state of format 1: a chain of deltas, each a record for every key group.

use super::table::ErasedTable;
use crate::channel::Gatherer;
use crate::error::Result;
use crate::memory::Account;
use crate::metrics::TaskCounters;
use crate::record::frame::{self, Frame};
use crate::store::{Extent, ExtentReader, StoreHandle};

const BLOCKS_PER_STEP_MAX: usize = 16;

pub(crate) struct LegacyLoader {
    reader: ExtentReader,
    gatherer: Gatherer,
    staging: Account,
}

impl LegacyLoader {
    pub(crate) fn new(store: StoreHandle, extents: Vec<Extent>, staging: Account) -> Self {
        let gatherer = Gatherer::new(store.io.clone(), usize::MAX);
        Self { reader: ExtentReader::new(store, extents), gatherer, staging }
    }

    pub(super) fn is_done(&self) -> bool {
        self.reader.rest().is_empty()
    }

    /// Says whether anything moved.
    pub(super) fn poll(
        &mut self,
        table: &mut dyn ErasedTable,
        counters: &TaskCounters,
    ) -> Result<bool> {
        for blocks in 0..BLOCKS_PER_STEP_MAX {
            let Some(live) = self.reader.rest().front().map(|extent| extent.live) else { break };
            let Some(block) = self.reader.take(&self.staging)? else { return Ok(blocks > 0) };
            let mut frames = block.bytes();
            counters.read_bytes.add(frames.len() as u64);
            while !frames.is_empty() {
                match frame::take_frame(&mut frames)? {
                    frame if !frame.is_in(live) => {}
                    Frame::Record(hash, bytes) => table.load_legacy(hash.group(), bytes)?,
                    Frame::Fragment(place, bytes) => {
                        let load = |whole: &[u8]| table.load_legacy(place.hash.group(), whole);
                        self.gatherer.add(place, bytes, load)?;
                    }
                    Frame::Watermark(_) => {}
                }
            }
        }
        if self.is_done() {
            self.gatherer.end()?;
        }
        Ok(true)
    }
}
