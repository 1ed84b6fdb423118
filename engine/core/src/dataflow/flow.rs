//! A job's description as a whole.

use std::fmt;
use std::sync::Arc;

use super::builder::SharedBuilder;
use super::slot::Slot;
use super::stream::Stream;
use crate::error::Result;
use crate::graph::{Graph, HeadPlan, StagePlan, Wiring};
use crate::memory::SEGMENT_BYTES;
use crate::operator::{Source, SourceHead, SourceOperator};
use crate::record;
use crate::runtime::{self, Budget, Config, Job};
use crate::store::StageKind;

/// The description of a job: streams that lead from sources, through operators, to sinks.
///
/// Sources, keyed operators and sinks have names, by which a restart finds their state.
///
/// ```
/// use resurge::connectors::{Discard, Generator};
/// use resurge::{Config, Dataflow};
///
/// let flow = Dataflow::new("squares");
/// flow.source("numbers", Generator::new(100, |n| n * n)).sink("nowhere", Discard::new());
/// flow.start(Config::default())?.wait()?;
/// # Ok::<(), resurge::Error>(())
/// ```
pub struct Dataflow {
    pub(super) builder: SharedBuilder,
}

impl fmt::Debug for Dataflow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dataflow")
            .field("identity", &self.builder.borrow().graph.identity)
            .finish_non_exhaustive()
    }
}

impl Dataflow {
    /// `identity` is stored in each checkpoint, and a job refuses those of another identity. Put
    /// in it whatever would make the stored state wrong if it changed.
    pub fn new(identity: &str) -> Self {
        let builder = SharedBuilder::default();
        builder.borrow_mut().graph.identity = identity.to_owned();
        Self { builder }
    }

    /// The records of `source`.
    pub fn source<S: Source>(&self, name: &str, source: S) -> Stream<S::Record> {
        self.add_source(name, source, true)
    }

    /// The records of a source that has no event time, such as commands. It counts as always
    /// [idle](crate::Watermark::Idle), so timers and windows do not wait for it.
    pub fn untimed_source<S: Source>(&self, name: &str, source: S) -> Stream<S::Record> {
        self.add_source(name, source, false)
    }

    fn add_source<S: Source>(&self, name: &str, source: S, is_timed: bool) -> Stream<S::Record> {
        let mut builder = self.builder.borrow_mut();
        let (source, slot) = (Arc::new(source), Slot::new(builder.next_stage()));
        let (opened, next) = (source.clone(), slot.clone());
        let splits = record::stored_type::<S::Split>();
        let split_form = splits.form();
        let build = Box::new(move |wiring: &mut Wiring| -> Result<Box<dyn SourceOperator>> {
            let reader = opened.open(record::decode_all(&wiring.splits)?, &wiring.task)?;
            Ok(Box::new(SourceHead::<S> {
                reader,
                split_form,
                is_timed,
                next: next.build(wiring)?,
            }))
        });
        builder.add_stage(StagePlan {
            name: name.to_owned(),
            kind: StageKind::Source,
            head: HeadPlan::Source { source, build, is_side_input: false },
            records: None,
            state: Some(splits.into()),
            keyed: None,
        });
        Stream::new(self.builder.clone(), vec![slot])
    }

    /// The least [memory](Config::memory), in bytes, with which this job starts. With that much it
    /// always makes progress.
    pub fn least_memory(&self, config: &Config) -> u64 {
        Budget::new(&self.builder.borrow().graph, config, SEGMENT_BYTES).least_bytes()
    }

    /// Starts the job, from the latest checkpoint in its state folder if there is one.
    pub fn start(self, config: Config) -> Result<Job> {
        runtime::start(self.into_graph()?, config)
    }

    pub(crate) fn into_graph(self) -> Result<Graph> {
        let mut builder = self.builder.borrow_mut();
        if builder.graph.stages.iter().all(StagePlan::is_side_input) {
            builder.refuse("the job has no source".into(), "add one with `Dataflow::source`");
        }
        if let Some(stage) = builder.open_ends.iter().position(|&open| open > 0) {
            let message =
                format!("a stream after {:?} leads to no sink", builder.graph.stages[stage].name);
            builder.refuse(message, "end it with `sink`; `connectors::Discard` drops its records");
        }
        builder.apply_changes();
        match builder.error.take() {
            Some(error) => Err(error),
            None => Ok(std::mem::take(&mut builder.graph)),
        }
    }
}
