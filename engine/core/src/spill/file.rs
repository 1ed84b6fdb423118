//! The part of a spill queue that is on disk.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

use crate::error::Result;
use crate::io::{BlockFile, BlockReader, Completion, Io};
use crate::memory::{Account, Segment};
use crate::metrics::Rare;

const WRITES_IN_FLIGHT_MAX: usize = 8;
/// Drained space is given back in steps of this many blocks, since each step costs the file system
/// a journal entry.
const DISCARD_BLOCKS: u64 = 64;

pub(super) struct SpillFile {
    file: BlockFile,
    /// How many blocks can be read back. Each checkpoint that is reading the file holds a clone.
    written: Rc<Cell<u64>>,
    writes: VecDeque<Completion>,
    reader: BlockReader,
    discarded: u64,
}

impl SpillFile {
    pub(super) fn create(io: &Io) -> Self {
        let file = io.open_spill();
        let reader = BlockReader::new(file.clone(), 0..0);
        Self { file, written: Rc::default(), writes: VecDeque::new(), reader, discarded: 0 }
    }

    pub(super) fn write(&mut self, segment: Segment) {
        self.writes.push_back(self.file.write(self.end(), segment));
    }

    pub(super) fn is_busy(&self) -> bool {
        self.writes.len() >= WRITES_IN_FLIGHT_MAX
    }

    /// The segment of the oldest write, if that has finished.
    pub(super) fn take_written(&mut self) -> Result<Option<Segment>> {
        let Some(result) = self.writes.front().and_then(Completion::take_result) else {
            return Ok(None);
        };
        let segment = result?;
        self.writes.pop_front();
        self.written.set(self.written.get() + 1);
        self.reader.extend_to(self.written.get());
        Ok(segment)
    }

    pub(super) fn read(&mut self, account: &Account) -> Result<Option<Segment>> {
        let drained = self.reader.remaining().start;
        debug_assert!(self.discarded <= drained, "unread blocks were discarded (I6)");
        let checkpoint_is_reading = Rc::strong_count(&self.written) > 1;
        if drained - self.discarded >= DISCARD_BLOCKS && !checkpoint_is_reading {
            Rare::SpillSpaceReturned.reached();
            self.file.discard(self.discarded..drained);
            self.discarded = drained;
        }
        self.reader.poll(account)
    }

    pub(super) fn is_drained(&self) -> bool {
        self.reader.remaining().start == self.end()
    }

    pub(super) fn pending(&self) -> Spilled {
        let start = self.reader.remaining().start;
        let reader = BlockReader::new(self.file.clone(), start..start);
        Spilled { reader, written: self.written.clone(), end: self.end() }
    }

    fn end(&self) -> u64 {
        self.written.get() + self.writes.len() as u64
    }
}

/// A checkpoint's reader of the blocks that were on disk at its barrier. Their space is not given
/// back until this is dropped.
pub(crate) struct Spilled {
    reader: BlockReader,
    written: Rc<Cell<u64>>,
    end: u64,
}

impl Spilled {
    pub(crate) fn read(&mut self, account: &Account) -> Result<Option<Segment>> {
        self.reader.extend_to(self.end.min(self.written.get()));
        self.reader.poll(account)
    }

    pub(crate) fn is_read(&self) -> bool {
        self.reader.remaining().start == self.end
    }
}
