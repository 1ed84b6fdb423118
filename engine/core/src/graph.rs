//! A job as the runtime sees it: stages, the edges between them, and how to build each task.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use crate::channel::Exchange;
use crate::error::Result;
use crate::ids::{GroupRange, KeyHash};
use crate::io::WallClock;
use crate::metrics::TaskCounters;
use crate::operator::{
    BatchInterrupt, ErasedSink, ErasedSource, GateOperator, SideInputLatch, SourceOperator,
    TaskInfo, Throttle,
};
use crate::schema::{Migration, StoredType};
use crate::state::{Lifetime, SkipKey, StateSpec};
use crate::store::StageKind;

#[derive(Default)]
pub(crate) struct Graph {
    pub identity: String,
    /// The stages in topological order: each comes after all that send to it.
    pub stages: Vec<StagePlan>,
    pub edges: Vec<Edge>,
    pub sinks: Vec<SinkPlan>,
    /// The names of operators that have gone, and whose stored data may be dropped.
    pub dropped: Vec<String>,
}

impl Graph {
    /// Tells programs apart that would read or write each other's data differently.
    pub(crate) fn types_hash(&self) -> u32 {
        let of_stages =
            self.stages.iter().flat_map(|stage| [&stage.records, &stage.state]).flatten();
        let plans = of_stages.chain(self.sinks.iter().map(|sink| &sink.pending));
        let types = plans.map(|plan| {
            let labels = Vec::from_iter(plan.migrations.iter().map(|migration| &migration.label));
            format!("{} {labels:?}", plan.stored.shape)
        });
        let keyed = self.stages.iter().flat_map(|stage| &stage.keyed);
        let keys = keyed.map(|keyed| format!("{} {:?}", keyed.key.shape, keyed.windows));
        xxhash_rust::xxh3::xxh3_64(String::from_iter(types.chain(keys)).as_bytes()) as u32
    }
}

pub(crate) struct StagePlan {
    pub name: String,
    pub kind: StageKind,
    pub head: HeadPlan,
    /// Of the records that are sent to it. A source has none.
    pub records: Option<TypePlan>,
    /// Of its keyed state, or a source's splits. A rebalance has neither.
    pub state: Option<TypePlan>,
    pub keyed: Option<KeyedPlan>,
}

/// A type that checkpoints store, and what the user has said of its changes.
pub(crate) struct TypePlan {
    pub stored: StoredType,
    pub migrations: Vec<Migration>,
    pub dropped_fields: Vec<String>,
}

impl From<StoredType> for TypePlan {
    fn from(stored: StoredType) -> Self {
        Self { stored, migrations: Vec::new(), dropped_fields: Vec::new() }
    }
}

/// What else a start compares with the stored state of a keyed stage.
pub(crate) struct KeyedPlan {
    pub key: StoredType,
    pub skip_key: SkipKey,
    /// Fails if the record's key does not have this hash.
    pub check_key: CheckKey,
    pub has_patches: bool,
    pub has_timers: bool,
    /// How it cuts time into windows, if it does.
    pub windows: Option<String>,
    pub sets_aside: bool,
    pub lifetime: Option<Lifetime>,
}

pub(crate) type CheckKey = Box<dyn Fn(KeyHash, &[u8]) -> Result<()> + Send + Sync>;

impl StagePlan {
    pub(crate) fn is_side_input(&self) -> bool {
        matches!(self.head, HeadPlan::Source { is_side_input: true, .. })
    }

    pub(crate) fn sets_aside(&self) -> bool {
        self.keyed.as_ref().is_some_and(|keyed| keyed.sets_aside)
    }
}

/// Makes an operator, with all that is fused behind it, on the core that will run it.
pub(crate) type Build<T> = Box<dyn Fn(&mut Wiring) -> Result<Box<T>> + Send + Sync>;

pub(crate) enum HeadPlan {
    Source { source: Arc<dyn ErasedSource>, build: Build<dyn SourceOperator>, is_side_input: bool },
    Gate { throttle: Option<Throttle>, build: Build<dyn GateOperator> },
}

/// A channel from each task of one stage to each task of another.
#[derive(Clone, Copy)]
pub(crate) struct Edge {
    pub from: usize,
    pub to: usize,
    pub leads_to_calls: bool,
}

pub(crate) struct SinkPlan {
    pub name: String,
    pub sink: Arc<dyn ErasedSink>,
    pub pending: TypePlan,
}

/// What a task's operators are built from.
pub(crate) struct Wiring {
    pub task: TaskInfo,
    pub groups: GroupRange,
    pub interrupt: Rc<BatchInterrupt>,
    pub counters: Arc<TaskCounters>,
    pub wall_clock: WallClock,
    pub side_inputs: Arc<SideInputLatch>,
    pub splits: Vec<Vec<u8>>,
    pub watermarks: Vec<(GroupRange, i64)>,
    /// For a keyed stage.
    pub state: Option<StateSpec>,
    /// The task's outputs, by the index of their edge.
    pub exchanges: BTreeMap<usize, Exchange>,
}

impl Wiring {
    pub(crate) fn take_exchange(&mut self, edge: usize) -> Exchange {
        self.exchanges.remove(&edge).expect("each edge has its channels")
    }

    /// How far event time had come in all of the task's key groups.
    pub(crate) fn restored_time(&self) -> i64 {
        self.watermarks.iter().map(|(_, time)| *time).min().unwrap_or(i64::MIN)
    }
}
