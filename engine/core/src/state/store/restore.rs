//! Makes a store ready for its first record (I15), and then warms its table.

use std::task::Poll;

use super::upkeep::Workload;
use super::{LOG_TARGET, StateStore};
use crate::error::Result;
use crate::ids::{CheckpointId, DOMAINS, TimeDomain};
use crate::metrics::Rare;
use crate::state::layer::{Layers, Merge};
use crate::state::legacy::LegacyLoader;
use crate::state::table::ErasedTable;
use crate::state::timer_index::TimerIndex;
use crate::state::warm::{self, Warmer};
use crate::store::Layer;

/// While a backlog would touch most keys anyway, one key is looked up for every so many warmed.
const WARMED_PER_LOOKUP: usize = 128;
/// A lookup takes about as long as warming this many bytes, besides the key's own.
const LOOKUP_WORK: usize = 2048;

/// When keyed state is loaded after a start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RestoreMode {
    /// Each key is read just before its first record, and the rest in spare time.
    #[default]
    Lazy,
    /// All of it, or as much as fits, is read before the first record.
    Eager,
}

/// What a store starts from.
#[derive(Default)]
pub(crate) struct Restored {
    pub checkpoint: CheckpointId,
    pub layers: Vec<Layer>,
    /// For a checkpoint of format 1, which has no layers.
    pub legacy: Option<LegacyLoader>,
    pub mode: RestoreMode,
}

pub(super) enum Startup {
    /// Format 1 has no index, so all of it is loaded as changes. The next flush stores it anew.
    Migrating(Box<LegacyLoader>),
    /// One key is decoded first, so that a changed type is refused before any record is processed.
    /// If the layers begin with too many deletions, it is taken from the oldest alone.
    Probing {
        layers: Box<Merge>,
        may_retry: bool,
    },
    /// The whole state is loaded first.
    Loading,
    Ready,
}

impl StateStore {
    pub(crate) fn is_ready(&self) -> bool {
        matches!(self.startup, Startup::Ready)
    }

    pub(super) fn is_migrating(&self) -> bool {
        matches!(self.startup, Startup::Migrating(_))
    }

    /// Whether all state is in memory, or as much as will be loaded without being asked for.
    pub(crate) fn is_loaded(&self) -> bool {
        self.is_ready() && !self.is_warming()
    }

    pub(crate) fn is_warming(&self) -> bool {
        self.warmer.is_some()
    }

    pub(super) fn begin_restore(&mut self, restored: Restored, table: &mut dyn ErasedTable) {
        if let Some(loader) = restored.legacy {
            self.startup = Startup::Migrating(Box::new(loader));
            return;
        }
        if self.layers.is_empty() {
            return;
        }
        table.set_complete(false);
        for (stored, layer) in restored.layers.iter().zip(self.layers.iter()) {
            for domain in DOMAINS {
                if let Some(time) = stored.timers_from[domain] {
                    self.timers[domain].read_from(&layer.file, time);
                }
            }
        }
        let (keys, bytes) = warm::least_size(&self.layers, self.groups);
        let least_bytes = bytes.saturating_add(keys.saturating_mul(table.entry_bytes() as u64));
        let may_fit = least_bytes <= self.memory.target() as u64;
        let group_entries = if may_fit { keys as usize / self.groups.count() } else { 0 };
        table.split_for(group_entries);
        let is_small = self.counters.state_stored_bytes.get() <= self.step_bytes() as u64;
        let is_lazy = restored.mode == RestoreMode::Lazy && !is_small;
        self.warmer = (may_fit || !is_lazy).then(|| Warmer::new(&self.layers, group_entries));
        self.startup = match is_lazy {
            true => Startup::Probing {
                layers: Box::new(Merge::new(self.layers.to_vec())),
                may_retry: true,
            },
            false => Startup::Loading,
        };
    }

    /// One step of the startup, or else of warming.
    pub(super) fn restore(
        &mut self,
        table: &mut dyn ErasedTable,
        workload: Workload,
        moved: &mut bool,
    ) -> Result<()> {
        let step_bytes = self.step_bytes();
        match self.startup {
            Startup::Migrating(ref mut loader) => {
                *moved |= loader.poll(table, &self.counters)?;
                if loader.is_done() {
                    let timers = &mut self.timers[TimeDomain::Event];
                    table.for_each_timer(&mut |time, hash| timers.add(time, hash));
                    (self.startup, *moved) = (Startup::Ready, true);
                }
            }
            Startup::Probing { ref mut layers, ref mut may_retry } => {
                let Poll::Ready(is_checked) = probe(layers, table, step_bytes)? else {
                    return Ok(());
                };
                if !is_checked && std::mem::take(may_retry) {
                    **layers = Merge::new(self.layers[..1].to_vec());
                } else {
                    self.startup = Startup::Ready;
                }
                *moved = true;
            }
            Startup::Loading => {
                self.warm(table, step_bytes, moved)?;
                if self.warmer.is_none() {
                    (self.startup, *moved) = (Startup::Ready, true);
                }
            }
            Startup::Ready => self.warm_beside_input(table, workload, moved)?,
        }
        Ok(())
    }

    /// Shares the core between warming and the input.
    fn warm_beside_input(
        &mut self,
        table: &mut dyn ErasedTable,
        workload: Workload,
        moved: &mut bool,
    ) -> Result<()> {
        let Some(warmer) = &self.warmer else { return Ok(()) };
        let (step_bytes, loaded_before) = (self.step_bytes(), warmer.loaded);
        let keys_left = (warmer.group_entries * self.groups.count()).saturating_sub(warmer.loaded);
        // Loading in file order costs about a third of a lookup for each key.
        let is_cheaper = workload.backlog_records > keys_left as u64 / 2;
        // Otherwise warming gets as long as the lookups took. That is at worst twice the time that
        // the better choice would have needed.
        let lookup_work = self.lookups.found_bytes + LOOKUP_WORK * self.lookups.ended;
        let budget = match workload.is_busy && !is_cheaper {
            true => lookup_work.clamp(step_bytes / 16, step_bytes),
            false => step_bytes,
        };
        self.warm(table, budget, moved)?;
        if let (Some(warmer), true) = (&self.warmer, is_cheaper)
            && warmer.loaded > loaded_before
        {
            self.lookups_allowed = (warmer.loaded - loaded_before).div_ceil(WARMED_PER_LOOKUP);
        }
        Ok(())
    }

    fn warm(&mut self, table: &mut dyn ErasedTable, budget: usize, moved: &mut bool) -> Result<()> {
        let Some(warmer) = &mut self.warmer else { return Ok(()) };
        let bytes_before = warmer.loaded_bytes;
        let ended = warmer.poll(table, &mut self.timers, budget, moved)?;
        self.counters.read_bytes.add(warmer.loaded_bytes - bytes_before);
        self.memory.sample(table);
        if ended.is_ready() {
            tracing::debug!(target: LOG_TARGET, groups = ?self.groups, keys = table.entries(), "the table is complete");
            self.warmer = None;
            self.complete_table(table);
        }
        Ok(())
    }

    /// The table has every key that is stored, and the index a hint for every timer.
    pub(super) fn complete_table(&mut self, table: &mut dyn ErasedTable) {
        debug_assert!(!self.is_shedding_timers(), "a complete table's timers are all in memory");
        table.set_complete(true);
        self.is_evicting = false;
        self.timers.0.iter_mut().for_each(TimerIndex::close_lists);
        self.cancel_lookups();
        self.layers.iter().for_each(|layer| layer.file.drop_index());
        self.memory.drop_markers();
    }

    /// Must come before any eviction. A lookup that warming has overtaken could otherwise bring an
    /// old value back, after the new one was evicted.
    pub(super) fn stop_warming(&mut self) {
        if self.warmer.take().is_some() {
            Rare::WarmingStopped.reached();
            tracing::debug!(target: LOG_TARGET, groups = ?self.groups, "the state does not fit, so warming stops");
            self.cancel_lookups();
        }
    }

    /// Warms again if the state has shrunk so far that it surely fits.
    pub(super) fn warm_if_shrunk(&mut self, table: &mut dyn ErasedTable) {
        let stored = |layers: &Layers| {
            let each = layers.iter().map(|layer| {
                let layout = &layer.file.layout;
                let keys = layout.share(layout.records, layer.live);
                layer.live_bytes() + keys * (table.entry_bytes() + self.memory.mean_heap()) as u64
            });
            each.sum::<u64>()
        };
        let may_start = !(table.is_complete() || self.is_warming() || self.is_shedding_timers());
        if may_start
            && self.drain.has_not_begun()
            && stored(&self.layers) < self.memory.limit as u64 / 4
        {
            Rare::WarmedAgain.reached();
            self.warmer = Some(Warmer::new(&self.layers, 0));
        }
    }
}

/// Decodes the first key, if there is one. Gives false if it lies behind `work_max` of deletions.
fn probe(layers: &mut Merge, table: &dyn ErasedTable, work_max: usize) -> Result<Poll<bool>> {
    while layers.work() < work_max {
        match layers.poll_next()? {
            Poll::Pending => return Ok(Poll::Pending),
            Poll::Ready(Some((_, []))) => {}
            Poll::Ready(Some((hash, body))) => {
                return table.check(hash, body).map(|()| Poll::Ready(true));
            }
            Poll::Ready(None) => return Ok(Poll::Ready(true)),
        }
    }
    Ok(Poll::Ready(false))
}
