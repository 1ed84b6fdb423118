//! The commit of one checkpoint: when to try it, when to hold the sinks back, and when to give up.
//!
//! [`Commit`] is pure logic on the control thread. Each try is a [`CommitTry`], which calls the
//! sinks on another.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use crate::checkpoint::Reminder;
use crate::error::{Error, ErrorKind, Result};
use crate::graph::{Graph, HeadPlan};
use crate::ids::CheckpointId;
use crate::metrics::Rare;
use crate::retry::RetryPolicy;
use crate::runtime::config::Config;
use crate::store::Manifest;

/// A commit is overdue when the next checkpoint is due, but never sooner than this after its start.
/// Otherwise a job with a short interval would be held back by every ordinary sync.
const OVERDUE_AFTER_MIN: Duration = Duration::from_millis(50);
/// Stands in for the interval of a job that has no periodic checkpoints.
const INTERVAL_IF_NONE: Duration = Duration::from_secs(1);

pub(super) struct Commit {
    graph: Arc<Graph>,
    manifest: Arc<Manifest>,
    /// How many sinks have committed. A retry goes on with the next.
    committed: Arc<AtomicUsize>,
    policy: RetryPolicy,
    timeout: Duration,
    retries: u32,
    step: Step,
    next_checkpoint_due: Duration,
    /// When the first try began.
    began: Option<Duration>,
    hold: Reminder,
    has_held: bool,
}

enum Step {
    Waiting { until: Duration },
    Trying { until: Duration },
}

impl Commit {
    /// For a checkpoint that was `triggered` at that time, and is now durable.
    pub(super) fn new(
        graph: Arc<Graph>,
        manifest: Manifest,
        config: &Config,
        triggered: Duration,
    ) -> Self {
        let interval = config.checkpoint_every.unwrap_or(INTERVAL_IF_NONE);
        Self {
            graph,
            manifest: Arc::new(manifest),
            committed: Arc::default(),
            policy: config.commit_retries,
            timeout: config.checkpoint_timeout,
            retries: 0,
            step: Step::Waiting { until: Duration::ZERO },
            next_checkpoint_due: triggered.saturating_add(interval),
            began: None,
            hold: Reminder::default(),
            has_held: false,
        }
    }

    pub(super) fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Gives a try to carry out, if one is due. Fails if the present one has taken too long. That is
    /// not retried, since it may still be running.
    pub(super) fn poll_try(&mut self, now: Duration) -> Result<Option<CommitTry>> {
        match self.step {
            Step::Waiting { until } | Step::Trying { until } if now < until => Ok(None),
            Step::Trying { .. } => Err(self.timed_out()),
            Step::Waiting { .. } => {
                if self.began.is_none() {
                    let overdue = self.next_checkpoint_due.max(now + OVERDUE_AFTER_MIN);
                    self.hold = Reminder::from_time(self.manifest.id, overdue);
                    self.began = Some(now);
                }
                self.step = Step::Trying { until: now.saturating_add(self.timeout) };
                Ok(Some(CommitTry {
                    graph: self.graph.clone(),
                    manifest: self.manifest.clone(),
                    committed: self.committed.clone(),
                }))
            }
        }
    }

    /// Gives the checkpoint if it is time to tell the tasks to hold their sinks. Without that, a
    /// slow commit would leave more output for the next, which would be slower still.
    pub(super) fn poll_hold(&mut self, now: Duration) -> Option<CheckpointId> {
        let id = self.hold.poll(now)?;
        self.has_held = true;
        Some(id)
    }

    pub(super) fn has_held(&self) -> bool {
        self.has_held
    }

    /// Takes the error of a failed try, and says whether there will be another.
    pub(super) fn retries_after(&mut self, error: &Error, now: Duration) -> bool {
        let may_pass = matches!(
            error.kind(),
            ErrorKind::Io | ErrorKind::Locked | ErrorKind::Peer | ErrorKind::Other
        );
        let Some(delay) = self.policy.delay(self.retries).filter(|_| may_pass) else {
            return false;
        };
        Rare::CommitRetried.reached();
        self.retries += 1;
        self.step = Step::Waiting { until: now.saturating_add(delay) };
        true
    }

    /// When to poll again if the try has not ended before.
    pub(super) fn deadline(&self) -> Duration {
        let (Step::Waiting { until } | Step::Trying { until }) = self.step;
        self.hold.due().map_or(until, |due| due.min(until))
    }

    /// The time since the first try began.
    pub(super) fn took(&self, now: Duration) -> Duration {
        now.saturating_sub(self.began.unwrap_or(now))
    }

    fn timed_out(&self) -> Error {
        Rare::CommitTimedOut.reached();
        let sink = self.graph.sinks.get(self.committed.load(Relaxed));
        let message = format!(
            "{} took longer than {:?} to commit checkpoint {}",
            sink.map_or("a source".into(), |sink| format!("the sink {:?}", sink.name)),
            self.timeout,
            self.manifest.id.0
        );
        Error::new(ErrorKind::Other, message)
            .with_hint("see what it waits for, or raise the checkpoint time-out")
    }
}

/// One try at having every sink publish a checkpoint's output, and then at telling the sources.
pub(crate) struct CommitTry {
    graph: Arc<Graph>,
    manifest: Arc<Manifest>,
    committed: Arc<AtomicUsize>,
}

impl CommitTry {
    /// Calls no further sink once `abandoned` is set. The next start publishes the rest.
    pub(super) fn run(self, abandoned: &AtomicBool) -> Result<()> {
        let sinks = self.graph.sinks.iter().zip(&self.manifest.sinks);
        for (plan, record) in sinks.skip(self.committed.load(Relaxed)) {
            if abandoned.load(Relaxed) {
                return Err(Error::cancelled());
            }
            let place = format!("the sink {:?}", plan.name);
            Error::catch(&place, || plan.sink.commit(&record.pending))?;
            self.committed.fetch_add(1, Relaxed);
        }
        for (plan, record) in self.graph.stages.iter().zip(&self.manifest.stages) {
            if let HeadPlan::Source { source, .. } = &plan.head {
                let place = format!("the source {:?}", plan.name);
                Error::catch(&place, || source.acknowledge(&record.splits))?;
            }
        }
        Ok(())
    }
}
