//! What passes between a job's handle, its controller and its tasks.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::checkpoint::{Ack, CheckpointRequest, Milestone};
use crate::cluster::{sent_error, sent_result};
use crate::error::{Error, Result};
use crate::ids::{Barrier, CheckpointId};
use crate::operator::StateQuery;
use crate::store::CheckpointInfo;

const LOG_TARGET: &str = "resurge::runtime::messages";

/// Something that has happened to a running job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum JobEvent {
    /// All tasks run, and a checkpoint can complete.
    Running,
    /// All keyed state is in memory, or has been found too large for it. Records are processed before
    /// that, so it may come after [`Recovered`](Self::Recovered).
    StateRestored,
    /// All restored records have been processed.
    Recovered,
    /// A checkpoint is durable, and its output published.
    CheckpointCompleted(CheckpointInfo),
    /// A checkpoint was given up. Nothing is lost: the next one covers what it would have.
    #[non_exhaustive]
    CheckpointFailed {
        /// Its number.
        id: u64,
        /// Why.
        error: Error,
    },
    /// A sink could not publish a checkpoint's output, and will be asked again.
    #[non_exhaustive]
    CommitFailed {
        /// The checkpoint's number.
        id: u64,
        /// Why.
        error: Error,
    },
    /// The job has failed, and will [restore](crate::Config::restarts) from its latest checkpoint.
    #[non_exhaustive]
    Restarting {
        /// Why it failed.
        error: Error,
        /// How long it waits first.
        delay: Duration,
    },
    /// The job had reached the end of its input before this start. It reads nothing, not even input
    /// that has been added since.
    AlreadyFinished,
    /// A task's event time has stood still for ten seconds because of one input, so its timers do not
    /// fire. Each task says so once, until its time moves again.
    #[non_exhaustive]
    TimeHeldBack {
        /// The operator that waits.
        operator: String,
        /// The source or operator whose watermark it waits for.
        input: String,
        /// The sources that feed `input`, or that itself if it is one.
        sources: Vec<String>,
    },
}

/// What a job says of [`JobEvent::AlreadyFinished`].
pub(super) const ALREADY_FINISHED: &str = "the job had already finished, so it reads nothing, not even input that was added since; \
    a new state folder starts it over";

impl JobEvent {
    pub(super) fn log(&self) {
        match self {
            Self::Running => tracing::info!(target: LOG_TARGET, "all tasks run"),
            Self::StateRestored => {
                tracing::info!(target: LOG_TARGET, "all keyed state is in memory")
            }
            Self::Recovered => {
                tracing::info!(target: LOG_TARGET, "no restored record is left to process")
            }
            Self::CheckpointCompleted(info) => tracing::debug!(
                target: LOG_TARGET,
                { info.id, info.in_flight_bytes, info.state_bytes, info.written_bytes },
                "a checkpoint is complete"
            ),
            Self::CheckpointFailed { error, .. } => tracing::warn!(target: LOG_TARGET, "{error}"),
            Self::CommitFailed { error, .. } => {
                tracing::warn!(target: LOG_TARGET, %error, "a commit has failed, and will be retried")
            }
            Self::Restarting { error, delay } => {
                tracing::warn!(target: LOG_TARGET, %error, ?delay, "the job has failed, and will restart")
            }
            Self::AlreadyFinished => tracing::warn!(target: LOG_TARGET, "{ALREADY_FINISHED}"),
            Self::TimeHeldBack { operator, input, sources } => tracing::warn!(
                target: LOG_TARGET,
                "the timers of {operator:?} wait for a watermark from {input:?}, which reads {sources:?}; \
                 a source without event time should be an `untimed_source` or a `side_input`, and a \
                 silent one should report `Watermark::Idle`"
            ),
        }
    }
}

/// What a task, a worker, a job's handle or rank 0 tells the control thread.
pub(crate) enum Report {
    MilestoneReached(Milestone),
    Acknowledged(Box<Ack>),
    Declined(CheckpointId, Error),
    /// A sink's writer has become full since this snapshot, which is 0 before the task's first.
    SinkFull(CheckpointId),
    /// From a task that has died, or from a handle that cancels.
    Failed(Error),
    Requested(Request),
    /// From a task, for the listener.
    Event(JobEvent),
    /// A try at the one commit that is under way has ended.
    Committed(Result<()>),
    /// The copy of this checkpoint into a savepoint has ended.
    Copied(CheckpointId, Result<()>),
    /// Only in a process other than rank 0.
    FromLeader(LeaderMessage),
}

/// What the controller tells the tasks. The control thread, or the simulator, puts each notice in
/// their mailboxes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Notice {
    /// For source tasks only.
    Trigger(Barrier),
    Complete(CheckpointId),
    Abort(CheckpointId),
    /// This checkpoint's commit is overdue, so sinks take no records until it is complete.
    Hold(CheckpointId),
}

/// A report on its way from another process to rank 0.
#[derive(Serialize, Deserialize)]
pub enum FollowerMessage {
    MilestoneReached(Milestone),
    Acknowledged(Box<Ack>),
    Declined(CheckpointId, #[serde(with = "sent_error")] Error),
    Failed(#[serde(with = "sent_error")] Error),
    Requested { number: u64, savepoint: Option<OsString>, stop: bool },
    SinkFull(CheckpointId),
}

/// From rank 0 to another process.
#[derive(Serialize, Deserialize)]
pub enum LeaderMessage {
    Notice(Notice),
    Event(#[serde(with = "SentEvent")] JobEvent),
    Answer(u64, #[serde(with = "sent_result")] Result<CheckpointInfo>),
    End(#[serde(with = "sent_result")] Result<()>),
}

/// Keeps serde's traits off the public type, whose layout may change.
#[derive(Serialize, Deserialize)]
#[serde(remote = "JobEvent")]
enum SentEvent {
    Running,
    StateRestored,
    Recovered,
    CheckpointCompleted(CheckpointInfo),
    CheckpointFailed {
        id: u64,
        #[serde(with = "sent_error")]
        error: Error,
    },
    CommitFailed {
        id: u64,
        #[serde(with = "sent_error")]
        error: Error,
    },
    Restarting {
        #[serde(with = "sent_error")]
        error: Error,
        delay: Duration,
    },
    AlreadyFinished,
    TimeHeldBack {
        operator: String,
        input: String,
        sources: Vec<String>,
    },
}

/// Takes the answer to a request. It is dropped without a call if the job ends first.
pub(super) type Reply = Box<dyn FnOnce(Result<CheckpointInfo>) + Send>;

/// A request from the job's handle for a checkpoint, perhaps with a savepoint or a stop.
pub(crate) struct Request {
    pub savepoint: Option<PathBuf>,
    pub stop: bool,
    pub reply: Reply,
}

impl Request {
    pub(crate) fn kind(&self) -> CheckpointRequest {
        CheckpointRequest { savepoint: self.savepoint.is_some(), stop: self.stop }
    }
}

/// A message that reaches a task through its mailbox's queue.
pub(crate) enum TaskMessage {
    /// Asks the task for the time at which it read this message.
    Ping(mpsc::Sender<Duration>),
    /// See [`Notice::Hold`].
    Hold(CheckpointId),
    /// For a keyed task.
    Query(Box<StateQuery>),
}

/// Sends a task's reports to the controller. A failed send is ignored: the controller has ended, so
/// the task is about to be cancelled.
#[derive(Clone)]
pub(crate) struct Reporter(pub mpsc::Sender<Report>);

impl Reporter {
    pub(crate) fn send(&self, report: Report) {
        let _ = self.0.send(report);
    }
}
