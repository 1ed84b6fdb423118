//! Notices an input that holds event time back, so that a job whose timers have stopped says why.

use std::time::Duration;

use crate::channel::Gate;
use crate::graph::{Graph, HeadPlan};
use crate::operator::Context;
use crate::runtime::messages::JobEvent;

/// Event time may stand still for this long without a word.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct StallWatch {
    operator: String,
    /// For each edge that leads here, the stage that it comes from and the sources behind that.
    edges: Vec<(String, Vec<String>)>,
    parallelism: usize,
    /// Where event time stands, and when to warn of that unless it has been done.
    standing: Option<(i64, Option<Duration>)>,
}

impl StallWatch {
    pub(crate) fn new(graph: &Graph, stage: usize, parallelism: usize) -> Self {
        let name = |stage: usize| graph.stages[stage].name.clone();
        let edges = graph.edges.iter().filter(|edge| edge.to == stage);
        let edges = edges.map(|edge| (name(edge.from), sources_behind(graph, edge.from))).collect();
        Self { operator: name(stage), edges, parallelism, standing: None }
    }

    /// `time` is how far event time has come, and `awaited` the next that the operator waits for.
    pub(super) fn poll(
        &mut self,
        gate: &Gate,
        (time, awaited): (i64, Option<i64>),
        cx: &mut Context<'_>,
    ) -> Option<JobEvent> {
        self.standing.take_if(|(standing, _)| *standing != time || awaited.is_none());
        let awaited = awaited?;
        let (_, warn_at) = self.standing.get_or_insert((time, Some(cx.now() + PATIENCE)));
        if (*warn_at)? > cx.now() {
            cx.wake_at((*warn_at)?);
            return None;
        }
        let (input, sources) =
            self.edges[gate.input_that_holds_back(awaited)? / self.parallelism].clone();
        *warn_at = None;
        Some(JobEvent::TimeHeldBack { operator: self.operator.clone(), input, sources })
    }
}

fn sources_behind(graph: &Graph, stage: usize) -> Vec<String> {
    let mut leads_here = vec![false; graph.stages.len()];
    leads_here[stage] = true;
    // Edges are in the order of the stages that they lead to.
    for edge in graph.edges.iter().rev() {
        leads_here[edge.from] |= leads_here[edge.to];
    }
    let stages = graph.stages.iter().zip(leads_here);
    let sources =
        stages.filter(|(plan, leads)| *leads && matches!(plan.head, HeadPlan::Source { .. }));
    sources.map(|(plan, _)| plan.name.clone()).collect()
}
