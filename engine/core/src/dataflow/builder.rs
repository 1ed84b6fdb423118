//! The graph of a job that is being described.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::changes::Change;
use crate::error::{Error, ErrorKind};
use crate::graph::{Build, Edge, Graph, HeadPlan, KeyedPlan, SinkPlan, StagePlan};
use crate::operator::{ErasedSink, GateOperator, Throttle};
use crate::schema::StoredType;
use crate::store::StageKind;

#[derive(Default)]
pub(super) struct GraphBuilder {
    pub graph: Graph,
    /// For each stage, how many of its streams lead nowhere yet.
    pub open_ends: Vec<usize>,
    /// Each with its operator's name, which may be described later.
    pub changes: Vec<(String, Change)>,
    /// The first mistake in the description, which starting the job reports.
    pub error: Option<Error>,
}

/// A job's streams share one.
pub(super) type SharedBuilder = Rc<RefCell<GraphBuilder>>;

impl GraphBuilder {
    pub(super) fn next_stage(&self) -> usize {
        self.graph.stages.len()
    }

    pub(super) fn add_stage(&mut self, stage: StagePlan) {
        self.check_unique(&stage.name);
        self.graph.stages.push(stage);
        self.open_ends.push(1);
    }

    /// Ends one of a stage's streams in channels to the next stage, and gives the edge's index.
    pub(super) fn add_edge(&mut self, from: usize) -> usize {
        let to = self.next_stage();
        self.open_ends[from] -= 1;
        self.graph.edges.push(Edge { from, to, leads_to_calls: false });
        self.graph.edges.len() - 1
    }

    /// Adds a stage that takes `records` from channels. A keyed one has a plan, and a type of state.
    pub(super) fn add_gate_stage(
        &mut self,
        name: &str,
        records: StoredType,
        keyed: Option<(KeyedPlan, StoredType)>,
        throttle: Option<Throttle>,
        build: Build<dyn GateOperator>,
    ) {
        let (keyed, state) = keyed.unzip();
        self.add_stage(StagePlan {
            name: name.to_owned(),
            kind: if keyed.is_some() { StageKind::Keyed } else { StageKind::Rebalanced },
            head: HeadPlan::Gate { throttle, build },
            records: Some(records.into()),
            state: state.map(Into::into),
            keyed,
        });
    }

    /// Ends one of a stage's streams in a sink, and gives the sink's index.
    pub(super) fn add_sink(
        &mut self,
        stage: usize,
        name: &str,
        sink: Arc<dyn ErasedSink>,
        pending: StoredType,
    ) -> usize {
        self.check_unique(name);
        self.open_ends[stage] -= 1;
        self.graph.sinks.push(SinkPlan { name: name.to_owned(), sink, pending: pending.into() });
        self.graph.sinks.len() - 1
    }

    /// A rebalance may hold in-flight records, so it needs a name that survives other changes to
    /// the job.
    pub(super) fn name_rebalance_after(&self, stage: usize) -> String {
        let stages = &self.graph.stages;
        let mut names =
            (1..).map(|number| format!("rebalance {number} after {}", stages[stage].name));
        names
            .find(|name| stages.iter().all(|stage| stage.name != *name))
            .expect("numbers never end")
    }

    fn check_unique(&mut self, name: &str) {
        let Graph { stages, sinks, .. } = &self.graph;
        if stages.iter().any(|stage| stage.name == name)
            || sinks.iter().any(|sink| sink.name == name)
        {
            self.refuse(
                format!("two operators are named {name:?}"),
                "a name of its own for each, since state is stored by name",
            );
        }
    }

    pub(super) fn refuse(&mut self, message: String, hint: &str) {
        self.error.get_or_insert(Error::new(ErrorKind::Config, message).with_hint(hint));
    }
}
