//! A job as the runtime sees it: stages, the edges between them, and how to build each task.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use crate::channel::Exchange;
use crate::error::Result;
use crate::ids::GroupRange;
use crate::metrics::TaskCounters;
use crate::operator::{
    BatchInterrupt, ErasedSink, ErasedSource, GateOperator, SourceOperator, TaskInfo, Throttle,
};
use crate::state::StateSpec;
use crate::store::StageKind;

#[derive(Default)]
pub(crate) struct Graph {
    pub identity: String,
    /// The stages in topological order: each comes after all that send to it.
    pub stages: Vec<StagePlan>,
    pub edges: Vec<Edge>,
    pub sinks: Vec<SinkPlan>,
}

pub(crate) struct StagePlan {
    pub name: String,
    pub kind: StageKind,
    pub head: HeadPlan,
}

/// Makes an operator, with all that is fused behind it, on the core that will run it.
pub(crate) type Build<T> = Box<dyn Fn(&mut Wiring) -> Result<Box<T>> + Send + Sync>;

pub(crate) enum HeadPlan {
    Source { source: Arc<dyn ErasedSource>, build: Build<dyn SourceOperator> },
    Gate { throttle: Option<Throttle>, build: Build<dyn GateOperator> },
}

/// A channel from each task of one stage to each task of another.
#[derive(Clone, Copy)]
pub(crate) struct Edge {
    pub from: usize,
    pub to: usize,
}

pub(crate) struct SinkPlan {
    pub name: String,
    pub sink: Arc<dyn ErasedSink>,
}

/// What a task's operators are built from.
pub(crate) struct Wiring {
    pub task: TaskInfo,
    pub groups: GroupRange,
    pub interrupt: Rc<BatchInterrupt>,
    pub counters: Arc<TaskCounters>,
    pub splits: Vec<Vec<u8>>,
    pub watermarks: Vec<(GroupRange, i64)>,
    /// For a keyed stage.
    pub state: Option<StateSpec>,
    /// The task's outputs, by the index of their edge.
    pub exchanges: BTreeMap<usize, Exchange>,
}
