//! A source that blocks: a thread fills batches, and the task emits records straight from them.

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::worker::{BUFFERS, Reply, TaskEnd, WorkerEnd};
use crate::{
    Context, Out, Record, Result, Source, SourceReader, SourceStatus, TaskInfo, Watermark,
};

/// A [`Source`] whose reads may block. Each task reads its splits on a thread of its own
/// and with its own clone of the source.
///
/// ```
/// use std::ops::Range;
/// use resurge::connectors::{BlockingSource, Discard, Feed, SourceBatch};
/// use resurge::{Config, Dataflow, Result};
///
/// /// Fetches orders by their numbers, a page at a time.
/// #[derive(Clone)]
/// struct Shop;
/// #[derive(Default)]
/// struct Page(Vec<String>);
///
/// impl BlockingSource for Shop {
///     type Batch = Page;
///
///     fn plan(&self, saved: Option<Vec<Range<usize>>>) -> Result<Vec<Range<usize>>> {
///         Ok(saved.unwrap_or_else(|| vec![0..500, 500..1000]))
///     }
///
///     fn read(&self, splits: Vec<Range<usize>>, feed: &mut Feed<Page>) -> Result<()> {
///         for (index, mut numbers) in splits.into_iter().enumerate() {
///             while !numbers.is_empty() {
///                 feed.fill(index, |page| {
///                     page.0.clear();
///                     page.0.extend(numbers.by_ref().take(64).map(|n| format!("order {n}")));
///                     Ok(())
///                 })?;
///             }
///         }
///         Ok(())
///     }
/// }
///
/// impl SourceBatch for Page {
///     type Record = String;
///     /// The orders still to come.
///     type Split = Range<usize>;
///
///     fn count(&self) -> usize {
///         self.0.len()
///     }
///
///     fn record(&self, index: usize) -> String {
///         self.0[index].clone()
///     }
///
///     fn advance(&self, split: &mut Range<usize>, emitted: usize) {
///         split.start += emitted;
///     }
/// }
///
/// let flow = Dataflow::new("orders");
/// flow.source("shop", Shop).sink("nowhere", Discard::new());
/// flow.start(Config::default())?.wait()?;
/// # Ok::<(), resurge::Error>(())
/// ```
pub trait BlockingSource: Clone + Send + Sync + 'static {
    /// What the source reads at a time. It names the types of the records and splits.
    type Batch: SourceBatch;

    /// Lists the splits, as [`Source::splits`] does.
    fn plan(&self, saved: Option<Vec<SplitOf<Self>>>) -> Result<Vec<SplitOf<Self>>>;

    /// Reads a task's splits from their positions to their ends. A job cannot end until this returns
    /// or uses `feed`, so a source that may wait for ever does it with [`Feed::pause`].
    fn read(&self, splits: Vec<SplitOf<Self>>, feed: &mut Feed<Self::Batch>) -> Result<()>;

    /// Hears the positions that a checkpoint has made safe, as [`Source::acknowledge`] does.
    fn confirm(&self, _splits: &mut dyn Iterator<Item = SplitOf<Self>>) -> Result<()> {
        Ok(())
    }
}

type SplitOf<S> = <<S as BlockingSource>::Batch as SourceBatch>::Split;

/// Consecutive records of one split. A few batches go round between the thread and its task, so
/// their buffers are allocated once.
pub trait SourceBatch: Default + Send + 'static {
    /// What the source emits.
    type Record: Record;
    /// A piece of input and the position in it.
    type Split: Clone + Serialize + DeserializeOwned + Send + 'static;

    /// How many records the batch holds.
    fn count(&self) -> usize;

    /// One of the records. Called on the core.
    fn record(&self, index: usize) -> <Self::Record as Record>::View<'_>;

    /// Moves a split from the start of this batch to just after its first `emitted` records.
    fn advance(&self, split: &mut Self::Split, emitted: usize);

    /// The task's [watermark](SourceReader::watermark) once the whole batch has been emitted.
    fn watermark(&self) -> Watermark {
        Watermark::START
    }
}

/// A batch, and the number of its split among the task's.
#[derive(Default)]
struct Buffer<B> {
    split: usize,
    batch: B,
}

/// Carries batches from a [`BlockingSource`] to its task.
pub struct Feed<B> {
    end: WorkerEnd<Buffer<B>>,
    task: TaskInfo,
}

impl<B> fmt::Debug for Feed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").field("task", &self.task).finish_non_exhaustive()
    }
}

impl<B> Feed<B> {
    /// Waits for a used batch, lets `refill` replace its contents with records of the task's split
    /// number `split`, and sends it to the task. If `refill` fails, nothing is sent.
    ///
    /// Fails once the job has ended; `read` should then return that error.
    pub fn fill<T>(&mut self, split: usize, refill: impl FnOnce(&mut B) -> Result<T>) -> Result<T> {
        let mut batch = self.end.take()?.batch;
        let outcome = refill(&mut batch)?;
        self.end.give_back(Buffer { split, batch });
        Ok(outcome)
    }

    /// The task that is fed, for its [metrics](TaskInfo::split_metrics).
    pub fn task(&self) -> &TaskInfo {
        &self.task
    }

    /// Sleeps for `time`, but fails as soon as the job has ended.
    pub fn pause(&self, time: Duration) -> Result<()> {
        self.end.pause(time)
    }

    /// A test that fails once the job has ended, for long work between batches.
    pub fn end_check(&self) -> impl Fn() -> Result<()> + use<B> {
        self.end.end_check()
    }
}

impl<S: BlockingSource> Source for S {
    type Record = <S::Batch as SourceBatch>::Record;
    type Split = SplitOf<S>;
    type Reader = BatchReader<S::Batch>;

    fn splits(&self, saved: Option<Vec<Self::Split>>) -> Result<Vec<Self::Split>> {
        self.plan(saved)
    }

    fn acknowledge(&self, splits: &mut dyn Iterator<Item = Self::Split>) -> Result<()> {
        self.confirm(splits)
    }

    fn open(&self, splits: Vec<Self::Split>, task: &TaskInfo) -> Result<Self::Reader> {
        let (source, starts, fed) = (self.clone(), splits.clone(), task.clone());
        let read = move |end| source.read(starts, &mut Feed { end, task: fed });
        let mut worker = TaskEnd::spawn(task, "source", read)?;
        for _ in 0..BUFFERS {
            worker.send(Buffer::default());
        }
        Ok(BatchReader { worker, splits, current: None, emitted: 0, watermark: Watermark::START })
    }
}

/// The core's side of a [`BlockingSource`].
pub struct BatchReader<B: SourceBatch> {
    worker: TaskEnd<Buffer<B>>,
    /// Positions up to the start of the current batch.
    splits: Vec<B::Split>,
    current: Option<Buffer<B>>,
    emitted: usize,
    watermark: Watermark,
}

impl<B: SourceBatch> SourceReader for BatchReader<B> {
    type Record = B::Record;
    type Split = B::Split;

    fn poll(&mut self, out: &mut Out<'_, B::Record>, cx: &mut Context<'_>) -> Result<SourceStatus> {
        let buffer = match self.current.take() {
            Some(buffer) => buffer,
            None => match self.worker.receive(cx.waker())? {
                Reply::Buffer(buffer) => buffer,
                Reply::NotYet => return Ok(SourceStatus::Idle),
                Reply::Ended => return Ok(SourceStatus::Finished),
            },
        };
        let count = buffer.batch.count();
        self.emitted +=
            out.emit_from((self.emitted..count).map(|index| buffer.batch.record(index)));
        if self.emitted < count {
            self.current = Some(buffer);
        } else {
            buffer.batch.advance(&mut self.splits[buffer.split], count);
            self.watermark = buffer.batch.watermark();
            self.emitted = 0;
            self.worker.send(buffer);
        }
        Ok(SourceStatus::Active)
    }

    fn positions(&self) -> Vec<B::Split> {
        let mut splits = self.splits.clone();
        if let Some(buffer) = &self.current {
            buffer.batch.advance(&mut splits[buffer.split], self.emitted);
        }
        splits
    }

    fn watermark(&self) -> Watermark {
        self.watermark
    }
}
