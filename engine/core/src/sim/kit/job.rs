//! A job that a test moves on, step by step.

use std::fmt;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::{close, launch, run_until};
use crate::memory::SEGMENT_BYTES;
use crate::operator::StateQuery;
use crate::runtime::{Report, Request, TaskMessage};
use crate::sim::disk::SimDisk;
use crate::sim::plan::AttemptPlan;
use crate::sim::scheduler::Scheduler;
use crate::sim::world::{Faults, Shared, World};
use crate::{Config, Dataflow, Error, ErrorKind, JobEvent, Key, Result};

/// Runs a job on the calling thread, and only while one of its methods is called.
///
/// It starts with one task in each stage, and with the wall clock at 0. That clock moves only when the
/// test moves it, and event time only by [`TestSource::advance_to`](super::TestSource::advance_to).
///
/// ```
/// use std::time::Duration;
/// use resurge::Dataflow;
/// use resurge::testing::{TestJob, TestSink, TestSource};
///
/// let (orders, overdue) = (TestSource::<u64>::new(), TestSink::new());
/// let flow = Dataflow::new("overdue orders");
/// flow.source("orders", orders.clone())
///     .key_by(|order| order)
///     .process_with_timers::<i64, u64>(
///         "deadlines",
///         |deadline, timers, _, _| timers.set_wall(*deadline.or_insert_with(|| timers.wall_time() + 500)),
///         |order, _, _, _, out| out.emit(*order),
///     )
///     .sink("overdue", overdue.clone());
///
/// let mut job = TestJob::start(flow)?;
/// orders.push(7);
/// job.run()?;
/// assert_eq!(job.state("deadlines", &7_u64, |deadline: &i64| *deadline)?, Some(500));
/// job.advance_clock(Duration::from_millis(499))?;
/// assert!(overdue.take().is_empty());
/// job.advance_clock(Duration::from_millis(1))?;
/// assert_eq!(overdue.take(), [7]);
/// # Ok::<(), resurge::Error>(())
/// ```
pub struct TestJob {
    world: World,
    disk: SimDisk,
    /// The attempt, or how the job has ended.
    running: Result<Scheduler, Result<()>>,
    events: Shared<Vec<JobEvent>>,
}

impl fmt::Debug for TestJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestJob").field("wall_time", &self.wall_time()).finish_non_exhaustive()
    }
}

impl TestJob {
    /// Fails as [`Dataflow::start`] would.
    pub fn start(flow: Dataflow) -> Result<Self> {
        let (world, events) = (World::with_steady_clock(), Shared::new(Vec::new()));
        let mut job =
            Self { disk: SimDisk::new(world.clone()), world, running: Err(Ok(())), events };
        job.restart(flow, 1, Duration::ZERO).map(|()| job)
    }

    /// Processes all that has been pushed, and takes a checkpoint, which publishes the output. Gives the
    /// job's error if it has failed.
    pub fn run(&mut self) -> Result<()> {
        self.advance_clock(Duration::ZERO)
    }

    /// Like [`run`](Self::run), and then lets so much time pass. That fires wall-clock timers, expires
    /// state and times calls out, each at its own time.
    pub fn advance_clock(&mut self, by: Duration) -> Result<()> {
        let until = self.world.now().saturating_add(by);
        let rests = |scheduler: &mut Scheduler| scheduler.next_due().is_none_or(|due| due > until);
        self.run_until(rests)?;
        self.world.advance_to(until);
        let (sender, answer) = mpsc::channel();
        if let Ok(scheduler) = &self.running {
            let reply = Box::new(move |answer| drop(sender.send(answer)));
            let request = Request { savepoint: None, stop: false, reply };
            scheduler.links.reporter.send(Report::Requested(request));
        }
        self.await_answer(&answer)?.transpose()?;
        self.run_until(rests)
    }

    /// What [`Timers::wall_time`](crate::Timers::wall_time) now gives.
    pub fn wall_time(&self) -> i64 {
        self.world.wall_time().as_millis().try_into().unwrap_or(i64::MAX)
    }

    /// Reads one key's state, as [`Job::state`](crate::Job::state) does. Call `run` first.
    pub fn state<K, S: 'static, R: Send + 'static>(
        &mut self,
        operator: &str,
        key: &K,
        read: impl Fn(&S) -> R + Send + Sync + 'static,
    ) -> Result<Option<R>>
    where
        K: Key + ToOwned<Owned: Send> + ?Sized,
    {
        let (query, answer) = StateQuery::new(key, Arc::new(read))?;
        if let Ok(scheduler) = &self.running {
            let task = &scheduler.links.owner(operator, query.hash)?.address;
            assert!(task.post(TaskMessage::Query(Box::new(query))).is_ok(), "the job was at rest");
        }
        self.await_answer(&answer)?
            .unwrap_or_else(|| Err(Error::new(ErrorKind::Other, "the job has ended")))
    }

    /// Crashes the job, lets `downtime` pass, and starts `flow` from the latest checkpoint. That may be
    /// a [changed](Dataflow#changing-a-job) job, on clones of the same sources and sinks.
    pub fn restart(
        &mut self,
        flow: Dataflow,
        parallelism: usize,
        downtime: Duration,
    ) -> Result<()> {
        self.running = Err(Err(Error::cancelled()));
        self.world.begin_after(downtime, Faults::default());
        let events = self.events.clone();
        let config = Config::default().parallelism(parallelism).cores(1).checkpoint_every(None);
        let config = config.on_event(move |event| events.get().push(event.clone()));
        config.check()?;
        let (plan, graph) = (AttemptPlan::plain(config), Arc::new(flow.into_graph()?));
        let started =
            launch((&self.world, &self.disk), &plan, SEGMENT_BYTES, &|| Ok(graph.clone()))?;
        self.running = started.ok_or(Ok(()));
        Ok(())
    }

    /// Whether every source has ended, and all output is published.
    pub fn has_finished(&self) -> bool {
        matches!(self.running, Err(Ok(())))
    }

    /// What [`Config::on_event`] would have heard since the last call.
    pub fn take_events(&mut self) -> Vec<JobEvent> {
        std::mem::take(&mut self.events.get())
    }

    /// `None` if the job has finished first.
    fn await_answer<T>(&mut self, answers: &mpsc::Receiver<T>) -> Result<Option<T>> {
        let mut answer = None;
        self.run_until(|_| {
            answer = answers.try_recv().ok();
            answer.is_some()
        })?;
        Ok(answer)
    }

    fn run_until(&mut self, is_done: impl FnMut(&mut Scheduler) -> bool) -> Result<()> {
        if let Ok(scheduler) = &mut self.running {
            run_until(scheduler, is_done)?;
        }
        self.running = match std::mem::replace(&mut self.running, Err(Ok(()))) {
            Ok(scheduler) if scheduler.controller.has_ended() => Err(close(scheduler)),
            other => other,
        };
        self.running.as_ref().map_or_else(Result::clone, |_| Ok(()))
    }
}
