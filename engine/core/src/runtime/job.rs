//! The handle to a running job.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use super::control::links::JobLinks;
use super::messages::TaskMessage;
use super::requests::{RECHECK, Requests};
use super::start::platform::Platform;
use super::status::Status;
use crate::error::{Error, Result};
use crate::io::Clock;
use crate::metrics::{Metrics, Number, TaskCounters};
use crate::record::Key;
use crate::store::CheckpointInfo;

/// A running job. Any thread may use it. Dropping it cancels the job and waits for its tasks to end.
///
/// A checkpoint, savepoint or stop that is asked of a job that [restarts](crate::Config::restarts)
/// waits until the job runs again.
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
    pub(super) requests: Requests,
    control: Option<JoinHandle<()>>,
}

/// The totals of this process's tasks since the latest start or restart.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Records that sources have emitted.
    pub source_records: u64,
    /// Records that tasks have taken from channels, restored ones included.
    pub processed_records: u64,
    /// Records that came too late for their windows.
    pub late_records: u64,
    /// Records that an operator has [set aside](crate::KeyedStream::set_aside).
    pub set_aside_records: u64,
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
    /// How often the job has [restarted](crate::Config::restarts) inside this process.
    pub restarts: u64,
}

impl Job {
    /// `control` is the thread that runs the job, unless that has already ended.
    pub(super) fn new(
        platform: Platform,
        clock: Clock,
        status: Arc<Status>,
        control: Option<JoinHandle<()>>,
    ) -> Self {
        Self { platform, clock, requests: Requests { status }, control }
    }

    /// Waits until the job has finished or stopped, with all its output published, or has failed.
    pub fn wait(self) -> Result<()> {
        self.requests.join()
    }

    /// Like [`wait`](Self::wait), but `None` if the job is still running after `timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<()>> {
        self.requests.status.await_end(timeout)
    }

    /// Takes a checkpoint, and waits until it is complete and its output published.
    pub fn checkpoint(&self) -> Result<CheckpointInfo> {
        self.requests.checkpoint(None)
    }

    /// Takes a checkpoint and copies it into `dir`, which can then be moved anywhere. Queued records
    /// are processed first, except during recovery or while a side input is awaited. The job goes on
    /// during the copy, and if this fails.
    pub fn savepoint(&self, dir: impl Into<PathBuf>) -> Result<CheckpointInfo> {
        self.requests.checkpoint(Some(dir.into()))
    }

    /// Takes a last checkpoint, publishes its output, and waits for the job to end. This is not an
    /// end of input: the next start goes on from here. If the checkpoint fails, the job goes on.
    pub fn stop(&self) -> Result<()> {
        self.requests.stop()
    }

    /// [Stops](Self::stop) with a [savepoint](Self::savepoint). If either fails, the job goes on.
    pub fn stop_with_savepoint(&self, dir: impl Into<PathBuf>) -> Result<CheckpointInfo> {
        self.requests.stop_with_savepoint(dir.into())
    }

    /// Ends the job without a checkpoint, and does not wait. To its state this is like a crash.
    ///
    /// The job does not wait for a commit that is stuck. That goes on by itself, and the next start
    /// on the same state folder waits for it.
    pub fn cancel(&self) {
        self.requests.status.interrupt(Error::cancelled());
    }

    /// Posts a message to every task, and gives the longest that one waited to be read.
    pub fn ping(&self) -> Result<Duration> {
        loop {
            let links = self.requests.status.with_links(JobLinks::clone);
            if let Some(waited) = self.ping_attempt(&links) {
                return Ok(waited);
            }
            if !self.requests.status.await_restart(&links.job_counters) {
                return Err(self.requests.ended());
            }
        }
    }

    /// Gives what `read` makes of one key's state in a keyed operator, or `None` if it has none.
    ///
    /// This is the state as it is now, which a crash may take back. `read` runs on the core of the key's
    /// task, between two batches, so keep it short. Across processes, ask the one that has the key.
    ///
    /// ```
    /// # use resurge::connectors::{Discard, Generator};
    /// # use resurge::{Config, Dataflow};
    /// let flow = Dataflow::new("visits");
    /// flow.source("visits", Generator::new(u64::MAX, |n| format!("page {}", n % 10)))
    ///     .key_by(|page| page.as_str())
    ///     .fold("counts", |count: &mut u64, _| *count += 1)
    ///     .sink("nowhere", Discard::new());
    /// let job = flow.start(Config::default())?;
    /// assert_eq!(job.state("counts", "page 77", |count: &u64| *count)?, None);
    /// # Ok::<(), resurge::Error>(())
    /// ```
    pub fn state<K, S: 'static, R: Send + 'static>(
        &self,
        operator: &str,
        key: &K,
        read: impl Fn(&S) -> R + Send + Sync + 'static,
    ) -> Result<Option<R>>
    where
        K: Key + ToOwned<Owned: Send> + ?Sized,
    {
        self.requests.state(operator, key, Arc::new(read))
    }

    /// The totals so far.
    pub fn stats(&self) -> Stats {
        self.requests.status.with_links(JobLinks::stats)
    }

    /// Every series of the job, for an exporter. They are shown until the job is dropped.
    pub fn metrics(&self) -> Metrics {
        self.requests.status.with_links(|links| Metrics::new(&links.metrics, self.clock))
    }

    /// What the job got from the system.
    pub fn platform(&self) -> &Platform {
        &self.platform
    }

    /// `None` if the attempt that `links` lead to ended first.
    fn ping_attempt(&self, links: &JobLinks) -> Option<Duration> {
        let goes_on = || self.requests.status.is_current(&links.job_counters).then_some(());
        let (reply, replies) = mpsc::channel();
        let sent = self.clock.now();
        for task in &links.tasks {
            while task.address.post(TaskMessage::Ping(reply.clone())).is_err() {
                self.wait_timeout(RECHECK);
                goes_on()?;
            }
        }
        let (mut missing, mut latest) = (links.tasks.len(), sent);
        while missing > 0 {
            match replies.recv_timeout(RECHECK) {
                Ok(read) => (missing, latest) = (missing - 1, latest.max(read)),
                Err(_) => goes_on()?,
            }
        }
        Some(latest - sent)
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
        self.requests.status.disconnect();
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
            set_aside_records: each(|task| &task.set_aside_records).sum(),
            read_bytes: each(|task| &task.read_bytes).sum(),
            spilled_bytes: each(|task| &task.spilled_bytes).sum(),
            source_segments_peak: each(|task| &task.source_segments_peak).max().unwrap_or(0),
            backlog_bytes: each(|task| &task.backlog_bytes).sum(),
            state_resident_bytes: each(|task| &task.state_resident_bytes).sum(),
            state_misses: each(|task| &task.state_misses).sum(),
            checkpoints: job_counters.checkpoints.get(),
            ack_bytes: job_counters.ack_bytes.get(),
            restore_message_bytes: job_counters.restore_message_bytes.get(),
            restarts: job_counters.restarts.get(),
        }
    }
}
