//! Sinks: output in two phases, so that it is published exactly once.

use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::context::{Context, TaskInfo};
use super::out::{BatchInterrupt, Chain, Push, Tail, Visit};
use crate::error::Result;
use crate::ids::CheckpointId;
use crate::record::{self, Record};
use crate::schema::Form;

/// An output whose writers prepare data out of sight, for a completed checkpoint to publish.
///
/// One whose writes block is a `connectors::BlockingSink`.
///
/// ```
/// use std::collections::BTreeSet;
/// use std::sync::{Arc, Mutex};
/// use resurge::connectors::Generator;
/// use resurge::{Config, Dataflow, Result, Sink, SinkWriter, TaskInfo};
///
/// /// A set takes no harm from a repeated commit.
/// struct Set(Arc<Mutex<BTreeSet<u64>>>);
/// struct Writer(Vec<u64>);
///
/// impl Sink for Set {
///     type Record = u64;
///     type Pending = Vec<u64>;
///     type Writer = Writer;
///
///     fn recover(&self, pending: Option<Vec<Vec<u64>>>) -> Result<()> {
///         self.commit(pending.unwrap_or_default())
///     }
///
///     fn commit(&self, pending: Vec<Vec<u64>>) -> Result<()> {
///         self.0.lock().unwrap().extend(pending.concat());
///         Ok(())
///     }
///
///     fn open(&self, _: &TaskInfo) -> Result<Writer> {
///         Ok(Writer(Vec::new()))
///     }
/// }
///
/// impl SinkWriter for Writer {
///     type Record = u64;
///     type Pending = Vec<u64>;
///
///     fn write(&mut self, number: u64) -> Result<()> {
///         self.0.push(number);
///         Ok(())
///     }
///
///     fn prepare(&mut self) -> Result<Option<Vec<u64>>> {
///         Ok(Some(std::mem::take(&mut self.0)))
///     }
/// }
///
/// let (flow, set) = (Dataflow::new("collect"), Arc::default());
/// flow.source("numbers", Generator::new(100, |n| n)).sink("set", Set(Arc::clone(&set)));
/// flow.start(Config::default())?.wait()?;
/// assert_eq!(*set.lock().unwrap(), (0..100).collect());
/// # Ok::<(), resurge::Error>(())
/// ```
pub trait Sink: Send + Sync + 'static {
    /// What it takes.
    type Record: Record;
    /// Names some prepared output. Checkpoints store these.
    type Pending: Serialize + DeserializeOwned + Send;
    /// What writes one task's output, on that task's core.
    type Writer: SinkWriter<Record = Self::Record, Pending = Self::Pending>;

    /// Fails if another job is using the output, and otherwise keeps others from it. With state on
    /// an object store this runs first, so that a job that cannot write supersedes no job that can.
    fn reserve(&self) -> Result<()> {
        Ok(())
    }

    /// Runs at each start and restart, before any writer opens. It must publish `pending`, which
    /// comes from the checkpoint that the job starts from, if any. Then it may discard all other
    /// unpublished output.
    fn recover(&self, pending: Option<Vec<Self::Pending>>) -> Result<()>;

    /// Raises [`TaskInfo::run`], in every process. A new job in a new state folder starts again at 1,
    /// so a sink that keeps older output must go higher. It runs after `recover`.
    ///
    /// A sink that raises even 0 is taken to know the numbers that its output has used. If all of a
    /// job's sinks do, its numbers stay small after a start from a savepoint.
    fn run_number(&self, run: u64) -> u64 {
        run
    }

    /// Publishes output durably. It may be given the same again, after a crash or when a failure is
    /// [retried](crate::Config::commit_retries). It runs on a thread of its own, and may block.
    ///
    /// A slow commit holds the job's sinks back, and one that exceeds the
    /// [time-out](crate::Config::checkpoint_timeout) fails the job. It cannot be interrupted, and
    /// the state folder stays locked until it returns, so give each call that it makes a time limit.
    fn commit(&self, pending: Vec<Self::Pending>) -> Result<()>;

    /// Opens one task's writer.
    fn open(&self, task: &TaskInfo) -> Result<Self::Writer>;
}

/// Writes one task's output. Its methods must not block, and an error from any fails the job.
pub trait SinkWriter: 'static {
    /// What it takes.
    type Record: Record;
    /// Names some prepared output.
    type Pending;

    /// Takes a record.
    fn write(&mut self, view: <Self::Record as Record>::View<'_>) -> Result<()>;

    /// Whether it can take another batch of records. If not, it must arrange to wake the task.
    fn poll_ready(&mut self, _cx: &mut Context<'_>) -> Result<bool> {
        Ok(true)
    }

    /// Whether it holds as much output as one checkpoint should carry. The job then takes a
    /// checkpoint as soon as it can, and the task waits for the one before to be over.
    ///
    /// A writer must not wait for a checkpoint in `poll_ready`, since an aligned one would wait for it
    /// in turn. A job without a state folder fails once a writer is full.
    fn is_full(&self) -> bool {
        false
    }

    /// Ends the output written since the last call, and names it if there was any. A checkpoint
    /// calls this whether or not the writer is ready, or its earlier output durable.
    fn prepare(&mut self) -> Result<Option<Self::Pending>>;

    /// Takes the place of `prepare` for a stop, for a savepoint, and once the input has ended. No
    /// later commit may follow, so a writer that holds output back across checkpoints must let this
    /// one publish all of it. Records may still come afterwards.
    fn prepare_all(&mut self) -> Result<Option<Self::Pending>> {
        self.prepare()
    }

    /// Whether all prepared output would survive a crash. If not, it must arrange to wake the task.
    fn poll_durable(&mut self, _cx: &mut Context<'_>) -> Result<bool> {
        Ok(true)
    }
}

/// A sink of any type, as the start of a job and its commits see it.
pub(crate) trait ErasedSink: Send + Sync {
    fn reserve(&self) -> Result<()>;
    fn recover(&self, pending: Option<&[Vec<u8>]>) -> Result<()>;
    fn run_number(&self, run: u64) -> u64;
    fn commit(&self, pending: &[Vec<u8>]) -> Result<()>;
}

impl<S: Sink> ErasedSink for S {
    fn reserve(&self) -> Result<()> {
        Sink::reserve(self)
    }

    fn recover(&self, pending: Option<&[Vec<u8>]>) -> Result<()> {
        Sink::recover(self, pending.map(record::decode_all).transpose()?)
    }

    fn run_number(&self, run: u64) -> u64 {
        Sink::run_number(self, run)
    }

    fn commit(&self, pending: &[Vec<u8>]) -> Result<()> {
        Sink::commit(self, record::decode_all(pending)?)
    }
}

/// A writer of any type, as its task sees it.
pub(crate) trait ErasedWriter {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Result<bool>;
    fn is_full(&self) -> bool;
    /// Prepares, and lists everything that is not known to be published, by sink (I3). With
    /// `all`, the writer may hold nothing back.
    fn prepare(
        &mut self,
        id: CheckpointId,
        all: bool,
        pending: &mut Vec<(usize, Vec<u8>)>,
    ) -> Result<()>;
    fn poll_durable(&mut self, cx: &mut Context<'_>) -> Result<bool>;
    fn published(&mut self, completed: CheckpointId);
}

pub(crate) struct SinkTail<S: Sink> {
    sink: usize,
    writer: S::Writer,
    prepared: Vec<(CheckpointId, Vec<u8>)>,
    pending_form: Form,
    interrupt: Rc<BatchInterrupt>,
}

impl<S: Sink> SinkTail<S> {
    pub(crate) fn new(
        sink: usize,
        writer: S::Writer,
        pending_form: Form,
        interrupt: Rc<BatchInterrupt>,
    ) -> Self {
        Self { sink, writer, prepared: Vec::new(), pending_form, interrupt }
    }
}

impl<S: Sink> Push<S::Record> for SinkTail<S> {
    #[inline(always)]
    fn push(&mut self, view: <S::Record as Record>::View<'_>) {
        if let Err(error) = self.writer.write(view) {
            self.interrupt.fail(error);
        }
    }
}

impl<S: Sink> Chain for SinkTail<S> {
    fn tails(&mut self, visit: &mut Visit<'_>) -> Result<()> {
        visit(Tail::Sink(self))
    }
}

impl<S: Sink> ErasedWriter for SinkTail<S> {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        self.writer.poll_ready(cx)
    }

    fn is_full(&self) -> bool {
        self.writer.is_full()
    }

    fn prepare(
        &mut self,
        id: CheckpointId,
        all: bool,
        pending: &mut Vec<(usize, Vec<u8>)>,
    ) -> Result<()> {
        let prepared = if all { self.writer.prepare_all() } else { self.writer.prepare() };
        if let Some(prepared) = prepared? {
            self.prepared.push((id, record::encode(&prepared, self.pending_form)?));
        }
        pending.extend(self.prepared.iter().map(|(_, prepared)| (self.sink, prepared.clone())));
        Ok(())
    }

    fn poll_durable(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        self.writer.poll_durable(cx)
    }

    fn published(&mut self, completed: CheckpointId) {
        self.prepared.retain(|(id, _)| *id > completed);
    }
}
