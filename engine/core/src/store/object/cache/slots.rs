//! Which chunk is in which slot of the cache file, and the clock that chooses one to evict.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::ChunkId;

#[derive(Default)]
pub(super) struct Slots {
    by_chunk: BTreeMap<ChunkId, usize>,
    slots: Vec<Slot>,
    /// Slots whose chunks were removed. They are used first, so the file grows only when it must.
    free: Vec<usize>,
    hand: usize,
}

#[derive(Default)]
struct Slot {
    chunk: Option<ChunkId>,
    bytes: usize,
    /// Whether the chunk has been read since the hand last passed.
    referenced: bool,
    /// Each [`Pin`] holds a clone, so letting go of one takes no lock.
    pins: Arc<()>,
}

/// Keeps a slot from being given to another chunk while it is read or written.
pub(super) struct Pin {
    pub slot: usize,
    /// The size of the chunk in the slot.
    pub bytes: usize,
    _held: Arc<()>,
}

impl Slot {
    fn is_pinned(&mut self) -> bool {
        // Unlike a look at the count, this orders the last pin's read before the next write.
        Arc::get_mut(&mut self.pins).is_none()
    }
}

impl Slots {
    pub(super) fn find(&mut self, chunk: ChunkId) -> Option<Pin> {
        let slot = *self.by_chunk.get(&chunk)?;
        self.slots[slot].referenced = true;
        Some(self.pin(slot))
    }

    /// An empty slot to write to, and then to [fill](Self::fill) or [give back](Self::give_back).
    /// `None` if all `slots_max` are pinned.
    pub(super) fn take(&mut self, slots_max: usize) -> Option<Pin> {
        if self.free.is_empty() && self.slots.len() < slots_max {
            self.free.push(self.slots.len());
            self.slots.push(Slot::default());
        }
        let place = self.free.iter().rposition(|&slot| !self.slots[slot].is_pinned());
        let slot = place.map(|place| self.free.swap_remove(place)).or_else(|| self.evict())?;
        Some(self.pin(slot))
    }

    pub(super) fn fill(&mut self, pin: Pin, chunk: ChunkId, bytes: usize) {
        self.remove(chunk..=chunk);
        self.by_chunk.insert(chunk, pin.slot);
        let slot = &mut self.slots[pin.slot];
        (slot.chunk, slot.bytes, slot.referenced) = (Some(chunk), bytes, false);
    }

    pub(super) fn give_back(&mut self, pin: Pin) {
        self.free.push(pin.slot);
    }

    pub(super) fn remove(&mut self, chunks: RangeInclusive<ChunkId>) {
        while let Some((&chunk, &slot)) = self.by_chunk.range(chunks.clone()).next() {
            self.by_chunk.remove(&chunk);
            self.slots[slot].chunk = None;
            self.free.push(slot);
        }
    }

    fn evict(&mut self) -> Option<usize> {
        // The first turn of the hand may do no more than clear the marks.
        for _ in 0..2 * self.slots.len() {
            let index = self.hand;
            self.hand = (index + 1) % self.slots.len();
            let slot = &mut self.slots[index];
            if std::mem::take(&mut slot.referenced) || slot.is_pinned() {
                continue;
            }
            if let Some(chunk) = slot.chunk.take() {
                self.by_chunk.remove(&chunk);
                return Some(index);
            }
        }
        None
    }

    fn pin(&self, slot: usize) -> Pin {
        Pin { slot, bytes: self.slots[slot].bytes, _held: self.slots[slot].pins.clone() }
    }
}
