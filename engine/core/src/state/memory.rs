//! Estimates a task's memory for keyed state, and frees some when it is short.

use std::time::Duration;

use super::budget::StateBudget;
use super::heap::HeapEstimate;
use super::table::{ErasedTable, ShardPass};

/// A step of a pass visits about this many buckets.
const PASS_BUCKETS_PER_STEP: usize = 4096;
/// Tables shrink once they have been mostly empty for this long. A job that fills and empties them
/// with every window so keeps its room.
const SHRINK_AFTER: Duration = Duration::from_secs(1);
const SHRINK_FROM_BLOCKS: usize = 32;

pub(super) struct Memory {
    budget: StateBudget,
    /// Less than this would leave no room for a batch.
    least_limit: usize,
    shrink_from_bytes: usize,
    pub heap: HeapEstimate,
    pub used: usize,
    pub limit: usize,
    /// The eviction clock's next shard, and how many it has passed since it last freed anything.
    hand: usize,
    fruitless_shards: usize,
    /// The next shard of a pass that tidies, and whether that shrinks.
    tidying: Option<(usize, bool)>,
    sparse_since: Option<Duration>,
}

impl Memory {
    pub(super) fn new(mut budget: StateBudget, block_bytes: usize) -> Self {
        let least_limit = 8 * block_bytes;
        Self {
            limit: budget.limit(0).max(least_limit),
            budget,
            least_limit,
            shrink_from_bytes: SHRINK_FROM_BLOCKS * block_bytes,
            heap: HeapEstimate::default(),
            used: 0,
            hand: 0,
            fruitless_shards: 0,
            tidying: None,
            sparse_since: None,
        }
    }

    /// Eviction starts here, so that input need not wait at the limit itself.
    pub(super) fn target(&self) -> usize {
        self.limit - self.limit / 8
    }

    pub(super) fn is_short(&self) -> bool {
        self.used > self.target()
    }

    pub(super) fn is_borrowing(&self) -> bool {
        self.budget.is_borrowing()
    }

    pub(super) fn mean_heap(&self) -> usize {
        self.heap.mean
    }

    pub(super) fn sample(&mut self, table: &mut dyn ErasedTable) {
        self.heap.sample(table, self.limit);
    }

    /// Works out `used` and `limit`. `other_bytes` is what the task holds outside the table.
    pub(super) fn measure(&mut self, table: &mut dyn ErasedTable, other_bytes: usize) {
        let heap = table.entries().saturating_mul(self.heap.mean);
        self.used = table.table_bytes().0 + heap + table.journal().captured_bytes() + other_bytes;
        // A key that is larger than the budget would otherwise be written and read for each record.
        self.limit = self.budget.limit(self.used).max(self.least_limit).max(2 * self.heap.largest);
    }

    /// Says that some buckets may have become evictable.
    pub(super) fn retry_eviction(&mut self) {
        self.fruitless_shards = 0;
    }

    /// Whether the clock has gone round twice, which takes every second chance, and freed nothing.
    pub(super) fn is_stuck(&self, table: &dyn ErasedTable) -> bool {
        self.fruitless_shards > 2 * table.shards()
    }

    /// Moves the clock on until enough is freed, for one step at most.
    pub(super) fn evict(
        &mut self,
        table: &mut dyn ErasedTable,
        pass: ShardPass,
        other_bytes: usize,
    ) {
        let mut visited = 0;
        while self.is_short() && visited < PASS_BUCKETS_PER_STEP && !self.is_stuck(table) {
            self.hand = (self.hand + 1) % table.shards();
            let (buckets, dropped) = table.pass_over(self.hand, pass);
            visited += buckets + 1;
            self.fruitless_shards += 1;
            if dropped > 0 {
                self.fruitless_shards = 0;
                self.measure(table, other_bytes);
            }
        }
    }

    /// Starts a pass that drops the markers which are no longer needed.
    pub(super) fn drop_markers(&mut self) {
        self.tidying = Some((0, self.tidying.is_some_and(|(_, shrink)| shrink)));
    }

    /// Gives memory back after keys have gone. Gives the time at which it has more to do.
    pub(super) fn tidy(&mut self, table: &mut dyn ErasedTable, now: Duration) -> Option<Duration> {
        let Some((mut shard, shrink)) = self.tidying else {
            let (allocated, filled) = table.table_bytes();
            if allocated < self.shrink_from_bytes || filled > allocated / 8 {
                self.sparse_since = None;
                return None;
            }
            // After a pass it is set to the end of time, since another would find nothing more.
            let due = self.sparse_since.get_or_insert(now).checked_add(SHRINK_AFTER)?;
            if due <= now {
                (self.tidying, self.sparse_since) = (Some((0, true)), Some(Duration::MAX));
            }
            return Some(due);
        };
        let mut visited = 0;
        while shard < table.shards() && visited < PASS_BUCKETS_PER_STEP {
            visited += table.pass_over(shard, ShardPass::Tidy { shrink }).0 + 8;
            shard += 1;
        }
        self.tidying = (shard < table.shards()).then_some((shard, shrink));
        Some(now)
    }
}
