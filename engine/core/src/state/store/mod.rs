//! One task's store: its layers, and all that moves buckets between them and the table.
//!
//! - `fetch` brings in what the next records and timers need.
//! - `restore` makes the store ready after a start, and warms the table.
//! - `save` flushes changes, for a checkpoint or for room.
//! - `upkeep` does the work between batches: the two above, expiry, eviction, compaction and verifying.
//! - `drain` goes through every key at the end of input.

mod drain;
mod fetch;
mod restore;
mod save;
mod upkeep;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use self::drain::Drain;
pub use self::restore::RestoreMode;
pub(crate) use self::restore::Restored;
use self::restore::Startup;
#[cfg(test)]
pub(super) use self::save::Saved;
use self::save::Saving;
pub(crate) use self::upkeep::Workload;
use super::budget::StateBudget;
use super::codec::ItemCodec;
use super::compaction::Compaction;
use super::expiry::{Expiry, Lifetime};
use super::layer::{self, LayerFiles, Layers};
use super::lookups::Lookups;
use super::memory::Memory;
use super::scrub::Scrub;
use super::table::ErasedTable;
use super::timer_index::{TimerIndex, TimerIndexes};
use super::warm::Warmer;
use crate::ids::{ByDomain, GroupRange, KeyHash};
use crate::metrics::TaskCounters;

const LOG_TARGET: &str = "resurge::state";
/// One step of background work covers about this many blocks' worth of bytes, which is 256 KiB.
const STEP_BLOCKS: usize = 8;

/// What a keyed operator's store is built from.
pub(crate) struct StateSpec {
    pub groups: GroupRange,
    pub files: Rc<LayerFiles>,
    pub budget: StateBudget,
    pub restored: Restored,
    pub codec: ItemCodec,
    pub lifetime: Option<Lifetime>,
    pub counters: Arc<TaskCounters>,
}

pub(crate) struct StateStore {
    pub timers: TimerIndexes,
    pub expiry: Expiry,
    groups: GroupRange,
    files: Rc<LayerFiles>,
    layers: Layers,
    /// The most layers that any key group has.
    depth: usize,
    memory: Memory,
    /// Whether memory has been short since the table was last complete.
    is_evicting: bool,
    is_stalled: bool,

    lookups: Lookups,
    /// The bucket that the next record or timer waits for. It is not evicted, so the task moves on.
    awaited: Option<KeyHash>,
    /// How many more lookups may start before the next upkeep.
    lookups_allowed: usize,
    /// Lookups whose records have not been counted yet.
    uncounted_misses: usize,

    startup: Startup,
    warmer: Option<Warmer>,

    scrub: Scrub,
    saving: Saving,
    compaction: Option<Compaction>,
    /// Whether the layers have changed since the policy last found nothing to do.
    needs_plan: bool,
    /// The version of the state's type. Compaction rewrites older values.
    version: u32,
    drain: Drain,
    last_upkeep: Duration,
    counters: Arc<TaskCounters>,
}

impl StateStore {
    /// Reads nothing. `table` must be new.
    pub(crate) fn new(spec: StateSpec, table: &mut dyn ErasedTable) -> Self {
        let StateSpec { groups, files, budget, restored, codec, lifetime, counters } = spec;
        let layers = layer::restore(&files, &restored.layers);
        let mut store = Self {
            timers: ByDomain::from_fn(TimerIndex::new),
            expiry: Expiry::new(lifetime),
            groups,
            depth: 0,
            memory: Memory::new(budget, files.io.block_bytes()),
            is_evicting: false,
            is_stalled: false,
            lookups: Lookups::default(),
            awaited: None,
            lookups_allowed: usize::MAX,
            uncounted_misses: 0,
            startup: Startup::Ready,
            warmer: None,

            scrub: Scrub::new(&layers, files.page_bytes()),
            saving: Saving::new(restored.checkpoint),
            compaction: None,
            needs_plan: false,
            version: codec.version,
            drain: Drain::Resident,
            last_upkeep: Duration::ZERO,
            counters,
            files,
            layers: Layers::default(),
        };
        store.set_layers(layers);
        store.begin_restore(restored, table);
        store
    }

    /// Whether the task may take input. It may not while the table is over its limit, for as long as
    /// something is under way that will make room.
    #[inline]
    pub(crate) fn admits_input(&self) -> bool {
        !self.is_stalled
    }

    /// Whether every restored page has passed its checksum.
    pub(crate) fn is_verified(&self) -> bool {
        self.is_ready() && self.scrub.has_ended()
    }

    fn step_bytes(&self) -> usize {
        STEP_BLOCKS * self.files.io.block_bytes()
    }

    fn set_layers(&mut self, layers: Layers) {
        self.layers = layers;
        self.depth = super::policy::depth(&self.layer_list());
        self.needs_plan = true;
        let bytes = self.layers.iter().map(layer::LiveLayer::live_bytes).sum();
        self.counters.state_stored_bytes.set(bytes);
        self.counters.state_layers.set(self.depth as u64);
    }

    fn layer_list(&self) -> Vec<(&crate::store::LayerLayout, GroupRange)> {
        self.layers.iter().map(|layer| (&layer.file.layout, layer.live)).collect()
    }
}
