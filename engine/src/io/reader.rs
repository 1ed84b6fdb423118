//! Reads consecutive blocks in order, with several in flight.

use std::collections::VecDeque;
use std::ops::Range;

use super::driver::{BlockFile, Ticket};
use crate::error::Result;
use crate::memory::{Account, Segment};

/// Enough to keep a disk busy, and few enough that a block is still in cache when it is used.
const READS_IN_FLIGHT_MAX: usize = 8;

pub struct BlockReader {
    file: BlockFile,
    /// The blocks not yet handed out. `reads` are under way for the first of them.
    slots: Range<u64>,
    reads: VecDeque<Ticket>,
}

impl BlockReader {
    pub fn new(file: BlockFile, slots: Range<u64>) -> Self {
        Self { file, slots, reads: VecDeque::new() }
    }

    pub fn remaining(&self) -> Range<u64> {
        self.slots.clone()
    }

    /// Lets the reader follow a file that is still being written.
    pub fn extend_to(&mut self, end: u64) {
        self.slots.end = end;
    }

    /// The next block if it has arrived. Reads ahead into segments from `account`.
    pub fn poll(&mut self, account: &Account) -> Result<Option<Segment>> {
        let arrived = self.reads.front().and_then(Ticket::redeem);
        // A failed read has freed its segment, which must not go out again for a read nobody wants.
        let failed = matches!(arrived, Some(Err(_)));
        // Refilling only when half are gone makes one system call serve several reads.
        if !failed && self.reads.len() <= READS_IN_FLIGHT_MAX / 2 {
            let unasked = self.slots.start + self.reads.len() as u64..self.slots.end;
            for slot in unasked.take(READS_IN_FLIGHT_MAX - self.reads.len()) {
                let Some(segment) = account.take() else { break };
                self.reads.push_back(self.file.read(slot, segment));
            }
        }
        let Some(oldest) = self.reads.front() else { return Ok(None) };
        // A read from the page cache finishes as it is submitted.
        let Some(block) = arrived.or_else(|| {
            self.file.io().poll();
            oldest.redeem()
        }) else {
            return Ok(None);
        };
        self.reads.pop_front();
        self.slots.start += 1;
        block
    }
}
