//! An ordered queue of frames that overflows to disk instead of blocking or growing the heap.
//!
//! ```text
//! oldest   ready segments  <-P3-  blocks in the spill file  <-P2-  open segment  <-P1-   newest
//! ```
//!
//! P1 writes into the open segment. A full one joins the ready segments if nothing is on disk and
//! there is a fresh one to go on with. Otherwise P2 writes it to the file and then reuses it, so the
//! open segment is all the staging that a spill needs. P3 reads the oldest block back as soon as a
//! segment is free. While anything is on disk, new bytes queue behind it (I6).

mod file;

use std::collections::VecDeque;
use std::sync::Arc;

use self::file::SpillFile;
pub(crate) use self::file::Spilled;
use crate::error::Result;
use crate::io::Io;
use crate::memory::{Account, Segment, SegmentMut};
use crate::metrics::{Rare, TaskCounters};

pub(crate) struct SpillQueue {
    ready: VecDeque<Segment>,
    disk: Option<SpillFile>,
    /// Missing only while the queue waits for a segment, or once it is closed.
    open: Option<SegmentMut>,
    closed: bool,
    account: Account,
    io: Io,
    counters: Arc<TaskCounters>,
}

impl SpillQueue {
    /// With two segments reserved in `account`, the queue can always make progress.
    pub(crate) fn new(account: Account, io: Io, counters: Arc<TaskCounters>) -> Self {
        let open = account.take();
        Self { ready: VecDeque::new(), disk: None, open, closed: false, account, io, counters }
    }

    pub(crate) fn account(&self) -> &Account {
        &self.account
    }

    pub(crate) fn counters(&self) -> &TaskCounters {
        &self.counters
    }

    /// P1: where to write. It is empty if there is no open segment.
    #[inline]
    pub(crate) fn room(&mut self) -> &mut [u8] {
        self.open.as_mut().map_or(&mut [], SegmentMut::room)
    }

    /// Counts the first `bytes` of the room as written.
    #[inline]
    pub(crate) fn advance(&mut self, bytes: usize) {
        debug_assert!(bytes <= self.room().len(), "more was written than there is room for");
        if let Some(open) = &mut self.open {
            open.advance(bytes);
        }
    }

    pub(crate) fn has_unflushed(&self) -> bool {
        self.open.as_ref().is_some_and(|open| !open.is_empty())
    }

    pub(crate) fn is_spilling(&self) -> bool {
        self.disk.is_some()
    }

    /// Whether the open segment can fill up without anything going to disk.
    pub(crate) fn has_room(&self) -> bool {
        self.disk.is_none() && self.open.is_some() && self.account.can_take()
    }

    /// Seals what has been written. It goes to disk only to keep its place behind spilled bytes.
    pub(crate) fn flush(&mut self) {
        self.seal(self.disk.is_some());
    }

    /// Seals what has been written, and spills it if that is the only way to get room again.
    pub(crate) fn overflow(&mut self) {
        self.seal(!self.has_room());
    }

    /// Like [`Self::overflow`], but waits for the disk until there is room. This is for a writer
    /// that cannot be paused, such as an operator in the middle of a call.
    pub(crate) fn make_room(&mut self) -> Result<()> {
        debug_assert!(!self.closed, "a closed queue was written to");
        self.overflow();
        loop {
            self.reap_writes()?;
            if self.open.is_some() {
                return Ok(());
            }
            Rare::WaitedForSpill.reached();
            self.io.wait();
        }
    }

    /// Appends a whole segment without copying it. The queue must have nothing unflushed or on disk.
    pub(crate) fn push(&mut self, segment: Segment) {
        assert!(self.disk.is_none() && !self.has_unflushed());
        debug_assert!(!self.closed, "a closed queue was written to");
        self.ready.push_back(segment);
    }

    /// Ends the queue. It [is drained](Self::is_drained) once all of it has been taken.
    pub(crate) fn close(&mut self) {
        self.flush();
        (self.open, self.closed) = (None, true);
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.closed && self.disk.is_none() && self.ready.is_empty()
    }

    /// The oldest bytes. The reader takes them from the front.
    pub(crate) fn ready(&mut self) -> &mut VecDeque<Segment> {
        &mut self.ready
    }

    /// What is on disk, for a checkpoint. It lies after the ready segments.
    pub(crate) fn spilled(&self) -> Option<Spilled> {
        self.disk.as_ref().map(SpillFile::pending)
    }

    /// Finishes writes, does P3 and replaces a missing open segment. Says if anything moved.
    pub(crate) fn poll(&mut self) -> Result<bool> {
        let mut moved = self.reap_writes()?;
        if let Some(disk) = &mut self.disk {
            while let Some(segment) = disk.read(&self.account)? {
                self.ready.push_back(segment);
                moved = true;
            }
            if disk.is_drained() {
                self.disk = None;
            }
        }
        if self.open.is_none() && !self.closed {
            self.open = self.account.take();
            moved |= self.open.is_some();
        }
        Ok(moved)
    }

    fn seal(&mut self, to_disk: bool) {
        let Some(segment) = self.open.take_if(|open| !open.is_empty()).map(SegmentMut::seal) else {
            return;
        };
        if to_disk {
            Rare::Spilled.reached();
            self.counters.spilled_bytes.add(segment.bytes().len() as u64);
            let disk = self.disk.get_or_insert_with(|| SpillFile::create(&self.io));
            disk.write(segment);
            if disk.is_busy() {
                return;
            }
        } else {
            debug_assert!(self.disk.is_none(), "new bytes overtook spilled ones (I6)");
            self.ready.push_back(segment);
        }
        self.open = self.account.take();
    }

    /// Collects finished writes. Their segments are reused directly, because another holder might
    /// take one that went back to the pool.
    fn reap_writes(&mut self) -> Result<bool> {
        let mut moved = false;
        while let Some(written) = self.disk.as_mut().map_or(Ok(None), SpillFile::take_written)? {
            if self.open.is_none() && !self.closed {
                self.open = written.reuse();
            }
            moved = true;
        }
        Ok(moved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::{Rig, on_both_back_ends};

    fn write(queue: &mut SpillQueue, number: u32) {
        if queue.room().len() < 4 {
            queue.make_room().unwrap();
        }
        queue.room()[..4].copy_from_slice(&number.to_le_bytes());
        queue.advance(4);
    }

    fn read(queue: &mut SpillQueue, rig: &Rig, numbers: &mut Vec<u32>) {
        rig.io.poll();
        queue.poll().unwrap();
        if let Some(segment) = queue.ready().pop_front() {
            let chunks = segment.bytes().as_chunks().0;
            numbers.extend(chunks.iter().copied().map(u32::from_le_bytes));
        }
    }

    #[test]
    fn bytes_keep_their_order_through_all_three_paths() {
        on_both_back_ends(2, |rig| {
            let mut queue =
                SpillQueue::new(rig.pool.account(2), rig.io.clone(), rig.counters.clone());
            let mut numbers = Vec::new();
            for number in 0..20_000 {
                write(&mut queue, number);
                if number % 150 == 0 {
                    read(&mut queue, rig, &mut numbers);
                }
            }
            assert!(queue.is_spilling() && rig.counters.spilled_bytes.get() > 40_000);
            assert_eq!(std::fs::read_dir(rig.dir.path()).unwrap().count(), 0, "it has no name");
            let returns = Rare::SpillSpaceReturned.visits();
            queue.close();
            while !queue.is_drained() {
                read(&mut queue, rig, &mut numbers);
            }
            assert!(numbers.into_iter().eq(0..20_000));
            assert!(Rare::SpillSpaceReturned.visits() > returns);
        });
    }

    #[test]
    fn a_checkpoint_can_read_what_the_queue_has_since_drained() {
        on_both_back_ends(3, |rig| {
            let staging = rig.pool.account(1);
            let mut queue =
                SpillQueue::new(rig.pool.account(2), rig.io.clone(), rig.counters.clone());
            (0..20_000).for_each(|number| write(&mut queue, number));
            queue.close();
            let in_memory: usize = queue.ready().iter().map(|segment| segment.bytes().len()).sum();
            let mut spilled = queue.spilled().unwrap();
            while !queue.is_drained() {
                read(&mut queue, rig, &mut Vec::new());
            }
            let mut saved = 0;
            while !spilled.is_read() {
                saved += spilled.read(&staging).unwrap().map_or(0, |block| block.bytes().len());
            }
            assert_eq!(in_memory + saved, 80_000);
        });
    }
}
