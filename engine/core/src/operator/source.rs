//! Sources: where records come from, and how a job finds its place in them again.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::batch::Next;
use super::context::{Context, TaskInfo};
use super::head::SourceOperator;
use super::out::{Chain, Out, Visit};
use crate::error::Result;
use crate::ids::{CheckpointId, Watermark};
use crate::record::{self, Record};
use crate::schema::Form;

/// An input that can be read again from saved positions.
///
/// It is cut into splits, such as files or partitions. Each is read in order by one task.
///
/// One whose reads block is a `connectors::BlockingSource`.
///
/// ```
/// use std::ops::Range;
/// use resurge::connectors::Discard;
/// use resurge::{Config, Context, Dataflow, Out, Result};
/// use resurge::{Source, SourceReader, SourceStatus, TaskInfo};
///
/// struct Numbers;
/// struct Reader(Vec<Range<u64>>);
///
/// impl Source for Numbers {
///     type Record = u64;
///     /// The numbers still to come.
///     type Split = Range<u64>;
///     type Reader = Reader;
///
///     fn splits(&self, restored: Option<Vec<Range<u64>>>) -> Result<Vec<Range<u64>>> {
///         Ok(restored.unwrap_or_else(|| vec![0..500, 500..1000]))
///     }
///
///     fn open(&self, splits: Vec<Range<u64>>, _: &TaskInfo) -> Result<Reader> {
///         Ok(Reader(splits))
///     }
/// }
///
/// impl SourceReader for Reader {
///     type Record = u64;
///     type Split = Range<u64>;
///
///     fn poll(&mut self, out: &mut Out<'_, u64>, _: &mut Context<'_>) -> Result<SourceStatus> {
///         while out.has_room() {
///             match self.0.iter_mut().find_map(Range::next) {
///                 Some(number) => out.emit(number),
///                 None => return Ok(SourceStatus::Finished),
///             }
///         }
///         Ok(SourceStatus::Active)
///     }
///
///     fn positions(&self) -> Vec<Range<u64>> {
///         self.0.clone()
///     }
/// }
///
/// let flow = Dataflow::new("numbers");
/// flow.source("numbers", Numbers).sink("nowhere", Discard::new());
/// flow.start(Config::default())?.wait()?;
/// # Ok::<(), resurge::Error>(())
/// ```
pub trait Source: Send + Sync + 'static {
    /// What it emits.
    type Record: Record;
    /// A part of the input, with the position reached in it. Checkpoints store these.
    type Split: Clone + Serialize + DeserializeOwned + Send;
    /// What reads one task's splits, on that task's core.
    type Reader: SourceReader<Record = Self::Record, Split = Self::Split>;

    /// The splits to read, given those in the checkpoint that the job starts from, if any. Split
    /// `i` goes to task `i` modulo the parallelism. This is the place to refuse an input that has
    /// changed: it runs before anything is written.
    fn splits(&self, restored: Option<Vec<Self::Split>>) -> Result<Vec<Self::Split>>;

    /// Opens one task's reader. There may be no splits for it.
    fn open(&self, splits: Vec<Self::Split>, task: &TaskInfo) -> Result<Self::Reader>;

    /// Hears the positions of a checkpoint whose output has been published. No restart reads what
    /// lies before them, so that may be acknowledged upstream.
    ///
    /// It runs in rank 0, as the last part of the [commit](crate::Sink::commit), and may block, fail
    /// and be repeated as that may. It also runs at a start, for the restored checkpoint.
    fn acknowledge(&self, _splits: &mut dyn Iterator<Item = Self::Split>) -> Result<()> {
        Ok(())
    }
}

/// Reads one task's splits. Its methods must not block.
pub trait SourceReader: 'static {
    /// What it emits.
    type Record: Record;
    /// A part of the input, with a position.
    type Split;

    /// Emits records while [`Out::has_room`] says so.
    fn poll(
        &mut self,
        out: &mut Out<'_, Self::Record>,
        cx: &mut Context<'_>,
    ) -> Result<SourceStatus>;

    /// The splits, each positioned after the last record emitted from it.
    fn positions(&self) -> Vec<Self::Split>;

    /// How far event time has come in the records emitted so far: the least watermark of the splits
    /// that are neither finished nor idle. It is asked after each poll.
    fn watermark(&self) -> Watermark {
        Watermark::START
    }
}

/// What a reader has to say after a poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SourceStatus {
    /// There may be more at once.
    Active,
    /// There is nothing now. The reader has arranged through its [`Context`] to be woken.
    Idle,
    /// There will be no more.
    Finished,
}

/// A source of any type, as the start of a job and its commits see it.
pub(crate) trait ErasedSource: Send + Sync {
    fn deal(&self, restored: Option<&[Vec<u8>]>, form: Form) -> Result<Vec<Vec<u8>>>;
    fn acknowledge(&self, splits: &[Vec<u8>]) -> Result<()>;
}

impl<S: Source> ErasedSource for S {
    fn deal(&self, restored: Option<&[Vec<u8>]>, form: Form) -> Result<Vec<Vec<u8>>> {
        let restored = restored.map(record::decode_all).transpose()?;
        record::encode_all(&self.splits(restored)?, form)
    }

    /// Splits are decoded as they are taken, so a source that takes none pays nothing.
    fn acknowledge(&self, splits: &[Vec<u8>]) -> Result<()> {
        let decode = |bytes| record::deserialize(bytes).expect("it has been read back (I17)");
        Source::acknowledge(self, &mut splits.iter().map(Vec::as_slice).map(decode))
    }
}

pub(crate) struct SourceHead<S: Source> {
    pub reader: S::Reader,
    pub split_form: Form,
    /// Whether the reader's watermark counts.
    pub is_timed: bool,
    pub next: Next<S::Record>,
}

impl<S: Source> Chain for SourceHead<S> {
    fn tails(&mut self, visit: &mut Visit<'_>) -> Result<()> {
        self.next.tails(visit)
    }
}

impl<S: Source> SourceOperator for SourceHead<S> {
    fn poll(&mut self, limit: usize, cx: &mut Context<'_>) -> Result<(SourceStatus, usize)> {
        let mut out = self.next.out();
        out.limit(limit);
        let status = self.reader.poll(&mut out, cx)?;
        Ok((status, out.room.abs_diff(limit as isize)))
    }

    fn snapshot(&mut self, _: CheckpointId) -> Result<Vec<Vec<u8>>> {
        record::encode_all(&self.reader.positions(), self.split_form)
    }

    fn watermark(&self) -> Watermark {
        if self.is_timed { self.reader.watermark() } else { Watermark::Idle }
    }
}
