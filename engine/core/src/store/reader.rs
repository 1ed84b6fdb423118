//! Reads a list of extents from a core, and can say at any moment what is left of it.

use std::collections::VecDeque;

use super::StoreHandle;
use super::extent::Extent;
use super::names::{FileId, Name};
use crate::error::Result;
use crate::io::{BlockFile, BlockReader, Mode};
use crate::memory::{Account, Segment};
use crate::record::frame;

pub(crate) struct ExtentReader {
    store: StoreHandle,
    /// The first extent is kept trimmed to its first unconsumed byte.
    extents: VecDeque<Extent>,
    /// The open file is kept from one extent to the next, since neighbours are often in one file.
    file: Option<(FileId, BlockFile)>,
    blocks: Option<BlockReader>,
    /// The unconsumed part of the first extent's first block, once it has arrived.
    block: Option<Segment>,
}

impl ExtentReader {
    pub(crate) fn new(store: StoreHandle, extents: Vec<Extent>) -> Self {
        Self { store, extents: extents.into(), file: None, blocks: None, block: None }
    }

    /// The extents that have not been consumed, although some of their blocks may have been read.
    pub(crate) fn rest(&self) -> &VecDeque<Extent> {
        &self.extents
    }

    /// The next unconsumed frames if they have arrived. Reads into segments from `account`.
    pub(crate) fn peek(&mut self, account: &Account) -> Result<Option<&Segment>> {
        if let (None, Some(extent)) = (&self.block, self.extents.front()) {
            let blocks = self.blocks.get_or_insert_with(|| {
                self.file.take_if(|(id, _)| *id != extent.file);
                let (_, file) = self.file.get_or_insert_with(|| {
                    let name = Name::Data(extent.file).to_string();
                    (extent.file, self.store.io.open(&self.store.dir, &name, Mode::Read))
                });
                BlockReader::new(file.clone(), extent.slots.clone())
            });
            if let Some(mut block) = blocks.poll(account)? {
                if extent.skip > block.bytes().len() {
                    return Err(frame::malformed());
                }
                block.skip(extent.skip);
                self.block = Some(block);
            }
        }
        Ok(self.block.as_ref())
    }

    /// Moves past `bytes` of what [`Self::peek`] gave.
    pub(crate) fn consume(&mut self, bytes: usize) {
        let (Some(block), Some(extent)) = (&mut self.block, self.extents.front_mut()) else {
            return;
        };
        block.skip(bytes);
        extent.skip += bytes;
        extent.bytes = extent.bytes.saturating_sub(bytes as u64);
        if block.is_empty() {
            (self.block, extent.skip) = (None, 0);
            extent.slots.start += 1;
            if extent.slots.is_empty() {
                self.extents.pop_front();
                self.blocks = None;
            }
        }
    }

    /// Consumes the next block whole.
    pub(crate) fn take(&mut self, account: &Account) -> Result<Option<Segment>> {
        let Some(block) = self.peek(account)?.cloned() else { return Ok(None) };
        self.consume(block.bytes().len());
        Ok(Some(block))
    }
}
