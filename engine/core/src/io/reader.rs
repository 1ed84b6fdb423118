//! Reads consecutive blocks in order, with several in flight.

use std::collections::VecDeque;
use std::ops::Range;

use super::backend::ReadBy;
use super::driver::{BlockFile, Completion};
use crate::error::Result;
use crate::memory::{Account, Segment};

/// Enough to keep a disk busy, and few enough that a block is still in cache when it is used.
const READS_IN_FLIGHT_MAX: usize = 8;
/// A helper thread needs more reads in flight, to have time to wake before the core runs out.
const HELPED_READS_IN_FLIGHT_MAX: usize = 16;
/// A read goes to a helper only if this many are ahead of it. Otherwise the core would wait for it.
const HELPED_LEAD_MIN: usize = 3;

pub(crate) struct BlockReader {
    file: BlockFile,
    /// The blocks not yet handed out. `reads` are under way for the first few of them.
    slots: Range<u64>,
    reads: VecDeque<Completion>,
}

impl BlockReader {
    pub(crate) fn new(file: BlockFile, slots: Range<u64>) -> Self {
        Self { file, slots, reads: VecDeque::new() }
    }

    pub(crate) fn remaining(&self) -> Range<u64> {
        self.slots.clone()
    }

    /// Lets the reader follow a file that is still being written.
    pub(crate) fn extend_to(&mut self, end: u64) {
        self.slots.end = end;
    }

    /// The next block if it has arrived. Reads ahead into segments from `account`.
    pub(crate) fn poll(&mut self, account: &Account) -> Result<Option<Segment>> {
        let arrived = self.reads.front().and_then(Completion::take_result);
        // After a failed read, start no more: they would take its freed segment for nothing.
        let failed = matches!(arrived, Some(Err(_)));
        let unasked = self.slots.start + self.reads.len() as u64..self.slots.end;
        let is_helped = !unasked.is_empty() && self.file.io().has_spare_cpu();
        let most = if is_helped { HELPED_READS_IN_FLIGHT_MAX } else { READS_IN_FLIGHT_MAX };
        // Refilling only when half are gone makes one wake-up or one entry to the ring serve several.
        if !failed && self.reads.len() <= most / 2 {
            for slot in unasked.take(most - self.reads.len()) {
                let Some(segment) = account.take() else { break };
                let can_wait = is_helped && self.reads.len() >= HELPED_LEAD_MIN;
                let by = if can_wait { ReadBy::Helper(None) } else { ReadBy::Core };
                self.reads.push_back(self.file.read(slot, segment, by));
            }
        }
        let Some(oldest) = self.reads.front() else { return Ok(None) };
        // A read from the page cache finishes as it is submitted, so the oldest may be ready now.
        if arrived.is_none() {
            self.file.io().poll();
        }
        let Some(block) = arrived.or_else(|| oldest.take_result()) else { return Ok(None) };
        self.reads.pop_front();
        self.slots.start += 1;
        block
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::error::ErrorKind;
    use crate::io::{Mode, SpareCpu, block};
    use crate::test_support::{Rig, SEGMENT_BYTES, on_both_back_ends};

    const BLOCKS: u8 = 40;
    const PAYLOAD_BYTES: usize = SEGMENT_BYTES - size_of::<block::Header>();

    /// The blocks that came before the end or an error. Block `n` holds only the byte `n`.
    fn read_helped(rig: &Rig, damage: fn(&mut Vec<u8>)) -> (u8, Result<()>) {
        let block = |n: u8| block::whole("blocks", n.into(), &[n; PAYLOAD_BYTES]);
        let mut bytes = (0..BLOCKS).flat_map(block).collect();
        damage(&mut bytes);
        fs::write(rig.dir.path().join("blocks"), bytes).unwrap();
        rig.io.set_spare_cpu(SpareCpu { is_permanent: true, ..SpareCpu::default() });
        let file = rig.io.open(rig.dir.path(), "blocks", Mode::Read);
        let (mut reader, account) = (BlockReader::new(file, 0..BLOCKS.into()), rig.pool.account(1));
        let (mut next, mut most_ahead) = (0, 0);
        while next < BLOCKS {
            match reader.poll(&account) {
                Ok(Some(block)) => {
                    assert_eq!(block.bytes(), [next; PAYLOAD_BYTES]);
                    next += 1;
                }
                Ok(None) => rig.wait_unless(false),
                Err(error) => return (next, Err(error)),
            }
            most_ahead = most_ahead.max(reader.reads.len());
        }
        assert!(most_ahead > READS_IN_FLIGHT_MAX, "a helper was asked");
        (next, Ok(()))
    }

    #[test]
    fn a_helper_gives_sound_blocks_in_order_and_no_damaged_one() {
        const IN_BLOCK_TEN: usize = 10 * SEGMENT_BYTES + 100;
        let damages: [fn(&mut Vec<u8>); 3] = [
            |file| file[IN_BLOCK_TEN] ^= 1,
            |file| file.truncate(IN_BLOCK_TEN),
            |file| file.copy_within(..SEGMENT_BYTES, 10 * SEGMENT_BYTES),
        ];
        on_both_back_ends(20, |rig| assert!(matches!(read_helped(rig, |_| ()), (BLOCKS, Ok(())))));
        for damage in damages {
            on_both_back_ends(20, |rig| {
                let (blocks, outcome) = read_helped(rig, damage);
                assert_eq!((blocks, outcome.unwrap_err().kind()), (10, ErrorKind::Damaged));
            });
        }
    }
}
