//! Reads a list of runs from a core, and can say at any moment what is left of it.

use std::collections::VecDeque;

use super::Shelf;
use super::names::{FileId, Name};
use super::run::Run;
use crate::error::Result;
use crate::io::{BlockFile, BlockReader, Mode};
use crate::memory::{Account, Segment};
use crate::record::frame;

pub struct RunReader {
    shelf: Shelf,
    /// The first run is kept trimmed to its first unconsumed byte.
    runs: VecDeque<Run>,
    /// Kept between runs, since neighbours are often in one file.
    file: Option<(FileId, BlockFile)>,
    blocks: Option<BlockReader>,
    /// The unconsumed part of the first run's first block, once it has arrived.
    block: Option<Segment>,
}

impl RunReader {
    pub fn new(shelf: Shelf, runs: Vec<Run>) -> Self {
        Self { shelf, runs: runs.into(), file: None, blocks: None, block: None }
    }

    /// What has not been consumed. It may have been read.
    pub fn rest(&self) -> &VecDeque<Run> {
        &self.runs
    }

    /// The next unconsumed frames if they have arrived. Reads into segments from `account`.
    pub fn peek(&mut self, account: &Account) -> Result<Option<&Segment>> {
        if let (None, Some(run)) = (&self.block, self.runs.front()) {
            let blocks = self.blocks.get_or_insert_with(|| {
                self.file.take_if(|(id, _)| *id != run.file);
                let (_, file) = self.file.get_or_insert_with(|| {
                    let name = Name::Data(run.file).to_string();
                    (run.file, self.shelf.io.open(&self.shelf.dir, &name, Mode::Read))
                });
                BlockReader::new(file.clone(), run.slots.clone())
            });
            if let Some(mut block) = blocks.poll(account)? {
                if run.skip > block.bytes().len() {
                    return Err(frame::malformed());
                }
                block.skip(run.skip);
                self.block = Some(block);
            }
        }
        Ok(self.block.as_ref())
    }

    /// Moves past `bytes` of what [`Self::peek`] gave.
    pub fn consume(&mut self, bytes: usize) {
        let (Some(block), Some(run)) = (&mut self.block, self.runs.front_mut()) else { return };
        block.skip(bytes);
        run.skip += bytes;
        run.bytes = run.bytes.saturating_sub(bytes as u64);
        if block.is_empty() {
            (self.block, run.skip) = (None, 0);
            run.slots.start += 1;
            if run.slots.is_empty() {
                self.runs.pop_front();
                self.blocks = None;
            }
        }
    }

    /// Consumes the next block whole.
    pub fn take(&mut self, account: &Account) -> Result<Option<Segment>> {
        let block = self.peek(account)?.cloned();
        Ok(block.inspect(|block| self.consume(block.bytes().len())))
    }
}
