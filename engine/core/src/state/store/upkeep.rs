//! The store's work between batches. Each part does a bounded step, and none waits.

use std::task::Poll;
use std::time::Duration;

use super::{LOG_TARGET, StateStore};
use crate::error::{ErrorKind, Result};
use crate::ids::DOMAINS;
use crate::metrics::Rare;
use crate::state::compaction::Compaction;
use crate::state::journal::FlushKind;
use crate::state::policy::{self, DEPTH_MAX, Limits};
use crate::state::table::{ErasedTable, ShardPass};
use crate::state::timer_index::TimerIndex;

/// Without haste, a step writes a byte for every so many nanoseconds since the last, which takes up
/// to half as long. So a core that keeps up with its input is hardly delayed, and a busy one still
/// gets done.
const NANOS_PER_BYTE: u128 = 32;
/// A task that has borrowed memory looks this often whether the others want it back.
const BORROWER_RECHECK: Duration = Duration::from_millis(100);
/// A compaction may always cover this many blocks' worth, which is 64 MiB.
const RANGE_BLOCKS: u64 = 2048;

/// What the task is doing, by which the store paces itself.
#[derive(Clone, Copy, Default)]
pub(crate) struct Workload {
    /// Whether the last batch did anything.
    pub is_busy: bool,
    /// About how many restored records are still to be processed.
    pub backlog_records: u64,
    /// Whether the input has ended and everything has been emitted.
    pub is_drained: bool,
}

/// What came of an upkeep.
#[derive(Default)]
pub(crate) struct Upkeep {
    pub moved: bool,
    pub wake_at: Option<Duration>,
}

impl StateStore {
    pub(crate) fn upkeep(
        &mut self,
        table: &mut dyn ErasedTable,
        workload: Workload,
        now: Duration,
    ) -> Result<Upkeep> {
        let since_last = now.saturating_sub(std::mem::replace(&mut self.last_upkeep, now));
        // Lookups that ended during the batch may have stopped it short, so it is tried again.
        let mut moved = self.lookups.poll(table)? || self.lookups.ended > 0;
        self.lookups_allowed = usize::MAX;
        if workload.is_busy || moved {
            self.memory.sample(table);
        }
        self.restore(table, workload, &mut moved)?;
        (self.lookups.ended, self.lookups.found_bytes) = (0, 0);

        let budget = self.budget(since_last);
        self.sweep(table, &mut moved)?;
        self.make_room(table, &mut moved)?;
        self.flush(table, budget, &mut moved)?;
        let durable = table.journal().durable();
        for timers in &mut self.timers.0 {
            moved |= timers.free(durable, &self.layers);
        }
        self.needs_plan |= self.expiry.note_durable(durable);
        self.compact(table, workload, 2 * budget, &mut moved)?;

        let is_stalled = self.must_stall(table);
        moved |= std::mem::replace(&mut self.is_stalled, is_stalled) != is_stalled;
        let recheck = self.memory.is_borrowing().then(|| now + BORROWER_RECHECK);
        let may_scrub = self.is_ready() && !self.is_warming() && !workload.is_drained;
        let scrub = if may_scrub { self.scrub.poll(now, &mut moved)? } else { None };
        let wake_at = [recheck, scrub, self.memory.tidy(table, now)].into_iter().flatten().min();
        Ok(Upkeep { moved, wake_at })
    }

    fn sweep(&mut self, table: &mut dyn ErasedTable, moved: &mut bool) -> Result<()> {
        if self.is_ready()
            && let Some(expired) = self.expiry.sweep(table)?
        {
            Rare::ExpiredInMemory.reached_if(expired > 0);
            self.counters.state_expired_keys.add(expired as u64);
            *moved = true;
        }
        Ok(())
    }

    pub(super) fn is_shedding_timers(&self) -> bool {
        self.timers.0.iter().any(TimerIndex::is_shedding)
    }

    /// How many bytes a flush may encode in this step.
    fn budget(&self, since_last: Duration) -> usize {
        let block_bytes = self.files.io.block_bytes();
        if self.is_evicting || self.depth > DEPTH_MAX + DEPTH_MAX / 2 {
            return self.step_bytes();
        }
        let paced = usize::try_from(since_last.as_nanos() / NANOS_PER_BYTE).unwrap_or(usize::MAX);
        paced.clamp(block_bytes / 16, block_bytes).max(self.files.page_bytes() / 2)
    }

    fn measure(&mut self, table: &mut dyn ErasedTable) -> usize {
        let timers = self.timers.0.iter();
        let other_bytes =
            self.files.index_bytes() + timers.clone().map(TimerIndex::bytes).sum::<usize>();
        self.counters.timers.set(timers.map(TimerIndex::count).sum::<usize>() as u64);
        self.counters.state_keys.set(table.entries() as u64);
        self.memory.measure(table, other_bytes);
        self.counters.state_resident_bytes.set(self.memory.used as u64);
        other_bytes
    }

    fn make_room(&mut self, table: &mut dyn ErasedTable, moved: &mut bool) -> Result<()> {
        if self.has_too_much_index() && self.lookups.len() == 0 {
            self.evict_index();
        }
        let other_bytes = self.measure(table);
        if self.is_migrating() || table.journal().flushing() == Some(FlushKind::Everything) {
            return Ok(());
        }
        if self.memory.is_short() {
            *moved |= self.is_warming();
            self.stop_warming();
            self.is_evicting = true;
            for domain in DOMAINS {
                let timers = &self.timers[domain];
                if !timers.is_shedding() && timers.sheddable_bytes() > self.memory.limit / 4 {
                    table.set_complete(false);
                    let epoch = self.freeze(table)?;
                    self.timers[domain].shed(epoch);
                    *moved = true;
                }
            }
            if !self.memory.is_stuck(table) {
                self.memory.evict(table, ShardPass::Evict { keep: self.awaited }, other_bytes);
                *moved = true;
            }
        }
        if self.must_flush(table)
            && table.journal().flushing().is_none()
            && !self.lags_in_compaction()
        {
            Rare::FlushedForRoom.reached();
            self.freeze(table)?;
        }
        Ok(())
    }

    /// Changes are flushed at nearly half of the memory, so the next half fills while they are written.
    fn must_flush(&self, table: &mut dyn ErasedTable) -> bool {
        if !self.is_evicting || !table.journal().has_unfrozen_changes() {
            return false;
        }
        let table_bytes = table.table_bytes().0 + table.entries() * self.memory.mean_heap();
        let bucket_bytes = table_bytes / (table.entries() + table.markers()).max(1);
        let changed_bytes = table.journal().changed().saturating_mul(bucket_bytes);
        changed_bytes > self.memory.target() / 16 * 7
            || (self.memory.is_short() && self.memory.is_stuck(table))
    }

    /// More layers would slow every miss and fill the disk, so flushes for room wait.
    fn lags_in_compaction(&self) -> bool {
        self.depth > 2 * DEPTH_MAX && self.compaction.is_some()
    }

    fn must_stall(&self, table: &mut dyn ErasedTable) -> bool {
        let will_flush =
            table.journal().flushing().is_some() || table.journal().has_unfrozen_changes();
        self.memory.used > self.memory.limit && (will_flush || !self.memory.is_stuck(table))
    }

    /// Starts with the oldest layers, whose indexes are the largest for what they answer.
    fn evict_index(&mut self) {
        for layer in self.layers.iter() {
            if self.has_too_much_index() {
                Rare::IndexEvicted.reached();
                layer.file.evict_index();
            }
        }
    }

    fn compact(
        &mut self,
        table: &mut dyn ErasedTable,
        workload: Workload,
        budget: usize,
        moved: &mut bool,
    ) -> Result<()> {
        if workload.is_drained {
            self.compaction = None;
            return Ok(());
        }
        // After a start, the disk is first for getting safe again and for warming.
        let is_safe = self.saving.has_saved_progress() || self.expiry.droppable_until().is_some();
        let may_start = (is_safe || self.is_evicting) && !self.is_warming();
        if self.compaction.is_none() && may_start && std::mem::take(&mut self.needs_plan) {
            self.start_compaction(table);
            *moved = true;
        }
        let Some(compaction) = &mut self.compaction else { return Ok(()) };
        let output = match compaction.poll(table, budget, moved) {
            Ok(Poll::Pending) => return Ok(()),
            Ok(Poll::Ready(output)) => output,
            // The inputs are all still there. The next flush has it planned again.
            Err(error) if error.kind() == ErrorKind::Io => {
                tracing::warn!(target: LOG_TARGET, %error, "a compaction of keyed state has failed");
                // A handle that has failed once stays failed.
                self.files.release_handles();
                (self.compaction, self.needs_plan, *moved) = (None, false, true);
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        Rare::StateCompacted.reached();
        let bytes = output.as_ref().map_or(0, |file| file.layout.bytes);
        tracing::trace!(target: LOG_TARGET, groups = ?self.groups, bytes, "a compaction is durable");
        self.counters.state_compactions.add(1);
        self.counters.state_compacted_bytes.add(bytes);
        let layers = compaction.replace(&self.layers, output.clone());
        let inputs = compaction.inputs(&self.layers);
        for timers in &mut self.timers.0 {
            timers.compacted(&inputs, output.as_ref(), &layers);
        }
        (self.compaction, *moved) = (None, true);
        self.set_layers(layers);
        Ok(())
    }

    fn start_compaction(&mut self, table: &mut dyn ErasedTable) {
        let block_bytes = self.files.io.block_bytes();
        let limits = Limits {
            range_bytes: RANGE_BLOCKS * block_bytes as u64,
            timers: ((self.memory.limit / 8).max(32 * block_bytes) / size_of::<(i64, u32)>())
                as u64,
            // At the end of input every key is about to be deleted anyway.
            depth_only: !self.drain.has_not_begun(),
            version: self.version,
            expired_until: self.expiry.droppable_until(),
        };
        match policy::plan(&self.layer_list(), &limits) {
            Some(plan) => {
                let next = self.saving.next_checkpoint();
                self.compaction =
                    Some(Compaction::new(plan, &self.layers, &self.files, next, &limits));
            }
            None => self.warm_if_shrunk(table),
        }
    }
}

/// The simulator must show that it has crashed in the middle of a compaction.
#[cfg(any(test, feature = "simulator"))]
impl Drop for StateStore {
    fn drop(&mut self) {
        Rare::CrashDuringCompaction.reached_if(self.compaction.is_some());
    }
}
