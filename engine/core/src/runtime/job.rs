//! The handle to a running job.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use super::control::links::JobLinks;
use super::messages::{Report, Reporter, Request, TaskMessage};
use super::start::platform::Platform;
use crate::error::{Error, ErrorKind, Result};
use crate::io::Clock;
use crate::metrics::{Metrics, Number, TaskCounters};
use crate::store::CheckpointInfo;

/// A running job. Any thread may use it. Dropping it cancels the job and waits for its threads.
///
/// ```
/// # use resurge::connectors::{Discard, Generator};
/// # use resurge::{Config, Dataflow};
/// # let scratch = tempfile::tempdir().unwrap();
/// # let state = scratch.path();
/// let flow = Dataflow::new("endless");
/// flow.source("numbers", Generator::new(u64::MAX, |n| n)).sink("nowhere", Discard::new());
/// let job = flow.start(Config::default().state_dir(state))?;
/// let first = job.checkpoint()?;
/// job.stop()?;
/// assert!(resurge::inspect(state)?.iter().any(|last| last.id > first.id));
/// # Ok::<(), resurge::Error>(())
/// ```
#[must_use = "dropping a job cancels it"]
pub struct Job {
    platform: Platform,
    clock: Clock,
    links: JobLinks,
    outcome: Arc<Outcome>,
    control: Option<JoinHandle<()>>,
}

/// The totals of this process's tasks since this start.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Records that sources have emitted.
    pub source_records: u64,
    /// Records that tasks have taken from channels, restored ones included.
    pub processed_records: u64,
    /// Records that came too late for their windows.
    pub late_records: u64,
    /// Bytes read to restore state and in-flight records.
    pub read_bytes: u64,
    /// Bytes written to spill files.
    pub spilled_bytes: u64,
    /// The most source segments that any one task's filter has held.
    pub source_segments_peak: u64,
    /// An estimate of the restored bytes still to be processed.
    pub backlog_bytes: u64,
    /// An estimate of the memory that keyed state takes now.
    pub state_resident_bytes: u64,
    /// How often a key was not in memory, and was looked up in the stored state.
    pub state_misses: u64,
    /// Checkpoints completed.
    pub checkpoints: u64,
    /// The encoded size of all acknowledgements.
    pub ack_bytes: u64,
    /// The encoded size of the largest message that told a task what to restore.
    pub restore_message_bytes: u64,
}

/// How the job ended, once it has.
#[derive(Default)]
pub(super) struct Outcome {
    result: Mutex<Option<Result<()>>>,
    changed: Condvar,
}

impl Outcome {
    pub(super) fn set(&self, result: Result<()>) {
        *self.lock() = Some(result);
        self.changed.notify_all();
    }

    fn lock(&self) -> MutexGuard<'_, Option<Result<()>>> {
        self.result.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Job {
    pub(super) fn running(
        platform: Platform,
        clock: Clock,
        links: JobLinks,
        outcome: Arc<Outcome>,
        control: JoinHandle<()>,
    ) -> Self {
        Self { platform, clock, links, outcome, control: Some(control) }
    }

    /// A job whose last checkpoint says that it has nothing left to do.
    pub(super) fn finished(platform: Platform, clock: Clock) -> Self {
        let (tasks, job_counters, metrics) = Default::default();
        let links =
            JobLinks { reporter: Reporter(mpsc::channel().0), tasks, job_counters, metrics };
        let outcome =
            Arc::new(Outcome { result: Mutex::new(Some(Ok(()))), changed: Condvar::new() });
        Self { platform, clock, links, outcome, control: None }
    }

    /// Waits until the job has finished or stopped, with all its output published, or has failed.
    pub fn wait(self) -> Result<()> {
        self.join()
    }

    /// Like [`wait`](Self::wait), but `None` if the job is still running after `timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<()>> {
        let waited =
            self.outcome
                .changed
                .wait_timeout_while(self.outcome.lock(), timeout, |result| result.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.clone()
    }

    /// Takes a checkpoint, and waits until it is complete and its output published.
    pub fn checkpoint(&self) -> Result<CheckpointInfo> {
        self.request(None, false).unwrap_or_else(|| Err(self.ended()))
    }

    /// Takes a checkpoint and copies it into `dir`, which can then be moved anywhere. Queued records
    /// are processed first, except during recovery. If this fails, the job goes on.
    pub fn savepoint(&self, dir: impl Into<PathBuf>) -> Result<CheckpointInfo> {
        self.request(Some(dir.into()), false).unwrap_or_else(|| Err(self.ended()))
    }

    /// Takes a last checkpoint, publishes its output, and waits for the job to end. This is not an
    /// end of input: the next start goes on from here. If the checkpoint fails, the job goes on.
    pub fn stop(&self) -> Result<()> {
        self.request(None, true).transpose()?;
        self.join()
    }

    /// [Stops](Self::stop) with a [savepoint](Self::savepoint). If either fails, the job goes on.
    pub fn stop_with_savepoint(&self, dir: impl Into<PathBuf>) -> Result<CheckpointInfo> {
        let info = self.request(Some(dir.into()), true).unwrap_or_else(|| Err(self.ended()))?;
        self.join().map(|()| info)
    }

    /// Ends the job without a checkpoint, and does not wait. To its state this is like a crash.
    pub fn cancel(&self) {
        self.links.reporter.send(Report::Failed(Error::cancelled()));
    }

    /// Posts a message to every task, and gives the longest that one waited to be read.
    pub fn ping(&self) -> Result<Duration> {
        const RECHECK: Duration = Duration::from_millis(10);
        let (reply, replies) = mpsc::channel();
        let sent = self.clock.now();
        for task in &self.links.tasks {
            while task.address.post(TaskMessage::Ping(reply.clone())).is_err() {
                self.wait_timeout(RECHECK).map_or(Ok(()), |_| Err(self.ended()))?;
            }
        }
        let (mut missing, mut latest) = (self.links.tasks.len(), sent);
        while missing > 0 {
            match replies.recv_timeout(RECHECK) {
                Ok(read) => (missing, latest) = (missing - 1, latest.max(read)),
                Err(_) if self.outcome.lock().is_some() => return Err(self.ended()),
                Err(_) => {}
            }
        }
        Ok(latest - sent)
    }

    /// The totals so far.
    pub fn stats(&self) -> Stats {
        self.links.stats()
    }

    /// Every series of the job, for an exporter. They are shown until the job is dropped.
    pub fn metrics(&self) -> Metrics {
        Metrics::new(&self.links.metrics, self.clock)
    }

    /// What the job got from the system.
    pub fn platform(&self) -> &Platform {
        &self.platform
    }

    /// `None` if the job ended first.
    fn request(&self, savepoint: Option<PathBuf>, stop: bool) -> Option<Result<CheckpointInfo>> {
        let (sender, answer) = mpsc::channel();
        let reply = Box::new(move |answer| drop(sender.send(answer)));
        self.links.reporter.send(Report::Requested(Request { savepoint, stop, reply }));
        answer.recv().ok()
    }

    fn join(&self) -> Result<()> {
        let waited =
            self.outcome.changed.wait_while(self.outcome.lock(), |result| result.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).clone().expect("it has ended")
    }

    fn ended(&self) -> Error {
        self.join()
            .err()
            .unwrap_or_else(|| Error::new(ErrorKind::Other, "the job has already ended"))
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("platform", &self.platform).finish_non_exhaustive()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.cancel();
        self.control.take().map(JoinHandle::join);
    }
}

impl JobLinks {
    pub(crate) fn stats(&self) -> Stats {
        let JobLinks { tasks, job_counters, .. } = self;
        let each = |pick: fn(&TaskCounters) -> &Number| {
            tasks.iter().map(move |task| pick(&task.counters).get())
        };
        Stats {
            source_records: each(|task| &task.source_records).sum(),
            processed_records: each(|task| &task.processed_records).sum(),
            late_records: each(|task| &task.late_records).sum(),
            read_bytes: each(|task| &task.read_bytes).sum(),
            spilled_bytes: each(|task| &task.spilled_bytes).sum(),
            source_segments_peak: each(|task| &task.source_segments_peak).max().unwrap_or(0),
            backlog_bytes: each(|task| &task.backlog_bytes).sum(),
            state_resident_bytes: each(|task| &task.state_resident_bytes).sum(),
            state_misses: each(|task| &task.state_misses).sum(),
            checkpoints: job_counters.checkpoints.get(),
            ack_bytes: job_counters.ack_bytes.get(),
            restore_message_bytes: job_counters.restore_message_bytes.get(),
        }
    }
}
