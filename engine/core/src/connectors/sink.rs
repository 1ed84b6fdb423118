//! A sink that blocks: the task formats records into buffers, and a thread writes them out.

use std::collections::VecDeque;
use std::mem;
use std::task::Waker;

use serde::{Deserialize, Serialize};

use super::worker::{BUFFERS, Reply, TaskEnd, WorkerEnd};
use crate::{Context, Record, Result, Sink, SinkWriter, TaskInfo};

/// Large enough that a hand-over and a system call cost little beside the formatting.
const BUFFER_BYTES: usize = 128 << 10;

/// Names what one task wrote to one output between two checkpoints. No name is used twice for one
/// state folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PartId {
    /// Which of the sink's outputs the part belongs to.
    pub output: usize,
    /// The run that wrote it: [`TaskInfo::run`].
    pub run: u64,
    /// The task that wrote it.
    pub task: usize,
    /// How many parts that task had written to the output earlier in the run.
    pub number: u64,
}

/// A part as a checkpoint records it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Part {
    /// Its name.
    pub id: PartId,
    /// Its length. A part of no bytes was never begun: it only tells how far its task had come.
    pub bytes: u64,
}

/// A two-phase [`Sink`] whose writes may block. Each task writes on a thread of its own, with its
/// own clone of the sink.
///
/// ```
/// use std::collections::BTreeMap;
/// use std::sync::{Arc, Mutex};
/// use resurge::connectors::{BlockingSink, Generator, Part, PartId};
/// use resurge::{Config, Dataflow, Result};
///
/// /// Stands for a store that outlives the job. Each part has a flag that shows it to readers.
/// #[derive(Clone, Default)]
/// struct Store(Arc<Mutex<BTreeMap<PartId, (Vec<u8>, bool)>>>);
///
/// impl BlockingSink for Store {
///     type Record = u8;
///     type Draft = (PartId, Vec<u8>);
///
///     fn format(&self, byte: u8, to: &mut Vec<u8>) -> Result<()> {
///         to.push(byte);
///         Ok(())
///     }
///
///     fn begin(&self, id: PartId) -> Result<Self::Draft> {
///         Ok((id, Vec::new()))
///     }
///
///     fn append(&self, (_, content): &mut Self::Draft, bytes: &[u8]) -> Result<()> {
///         content.extend_from_slice(bytes);
///         Ok(())
///     }
///
///     fn seal(&self, (id, content): Self::Draft) -> Result<()> {
///         self.0.lock().unwrap().insert(id, (content, false));
///         Ok(())
///     }
///
///     fn publish(&self, parts: &[Part]) -> Result<()> {
///         for part in parts.iter().filter(|part| part.bytes > 0) {
///             self.0.lock().unwrap().entry(part.id).and_modify(|(_, shown)| *shown = true);
///         }
///         Ok(())
///     }
///
///     fn restore(&self, parts: Option<&[Part]>) -> Result<()> {
///         self.publish(parts.unwrap_or_default())?;
///         self.0.lock().unwrap().retain(|_, (_, shown)| *shown);
///         Ok(())
///     }
/// }
///
/// let (flow, store) = (Dataflow::new("bytes"), Store::default());
/// flow.source("bytes", Generator::new(100, |n| n as u8)).sink("store", store.clone());
/// flow.start(Config::default())?.wait()?;
/// let parts = store.0.lock().unwrap();
/// let shown = parts.values().filter(|(_, shown)| *shown);
/// assert_eq!(shown.map(|(content, _)| content.len()).sum::<usize>(), 100);
/// # Ok::<(), resurge::Error>(())
/// ```
pub trait BlockingSink: Clone + Send + Sync + 'static {
    /// What the sink takes.
    type Record: Record;
    /// A part that is being written.
    type Draft;

    /// How many separate outputs the sink has.
    fn outputs(&self) -> usize {
        1
    }

    /// The output that a record goes to. Called on the core.
    fn output_of(&self, _record: &<Self::Record as Record>::View<'_>) -> usize {
        0
    }

    /// Raises the number in this run's part names, as [`Sink::run_number`] does.
    fn run_number(&self, run: u64) -> u64 {
        run
    }

    /// What each part of an output begins with. Called on the core.
    fn header_of(&self, _output: usize) -> &[u8] {
        &[]
    }

    /// Appends a record's bytes. Called on the core, so it must not block.
    fn format(&self, record: <Self::Record as Record>::View<'_>, to: &mut Vec<u8>) -> Result<()>;

    /// Starts a part that readers cannot see yet.
    fn begin(&self, id: PartId) -> Result<Self::Draft>;

    /// Adds whole records to a part.
    fn append(&self, draft: &mut Self::Draft, bytes: &[u8]) -> Result<()>;

    /// Makes a part durable, still unseen. An error fails the job.
    fn seal(&self, draft: Self::Draft) -> Result<()>;

    /// Shows sealed parts to readers, as [`Sink::commit`] does. It may be repeated.
    fn publish(&self, parts: &[Part]) -> Result<()>;

    /// Keeps other jobs from the output, as [`Sink::reserve`] does.
    fn lock(&self) -> Result<()> {
        Ok(())
    }

    /// Publishes a restored checkpoint's parts and discards all other unpublished ones, as
    /// [`Sink::recover`] does. Every checkpoint lists a part for each task, so an empty list means that
    /// the job was told to go back, to a savepoint or an older checkpoint.
    fn restore(&self, parts: Option<&[Part]>) -> Result<()>;
}

impl<S: BlockingSink> Sink for S {
    type Record = S::Record;
    type Pending = Vec<Part>;
    type Writer = PartWriter<S>;

    fn reserve(&self) -> Result<()> {
        self.lock()
    }

    fn recover(&self, pending: Option<Vec<Vec<Part>>>) -> Result<()> {
        self.restore(pending.map(|pending| pending.concat()).as_deref())
    }

    fn run_number(&self, run: u64) -> u64 {
        BlockingSink::run_number(self, run)
    }

    fn commit(&self, pending: Vec<Vec<Part>>) -> Result<()> {
        self.publish(&pending.concat())
    }

    fn open(&self, task: &TaskInfo) -> Result<PartWriter<S>> {
        let sink = self.clone();
        let worker = TaskEnd::spawn(task, "sink", move |end| write_parts(&sink, end))?;
        let first_part = |output| {
            let id = PartId { output, run: task.run(), task: task.index(), number: 0 };
            OpenPart { part: Part { id, bytes: 0 }, buffer: Vec::new() }
        };
        let open = (0..self.outputs()).map(first_part).collect();
        let sender = BufferSender { worker, waiting: VecDeque::new(), spare: Vec::new(), seals: 0 };
        Ok(PartWriter { sink: self.clone(), open, sender })
    }
}

/// Formatted records on their way to the thread. The empty buffer comes back to be reused.
struct Buffer {
    id: PartId,
    bytes: Vec<u8>,
    seals_part: bool,
}

fn write_parts<S: BlockingSink>(sink: &S, mut end: WorkerEnd<Buffer>) -> Result<()> {
    let mut drafts: Vec<Option<S::Draft>> = (0..sink.outputs()).map(|_| None).collect();
    loop {
        let mut buffer = end.take()?;
        let slot = &mut drafts[buffer.id.output];
        let mut draft = match slot.take() {
            Some(draft) => draft,
            None => sink.begin(buffer.id)?,
        };
        sink.append(&mut draft, &buffer.bytes)?;
        if buffer.seals_part {
            sink.seal(draft)?;
        } else {
            *slot = Some(draft);
        }
        buffer.bytes.clear();
        end.give_back(buffer);
    }
}

struct OpenPart {
    /// The part's length includes the bytes in `buffer`.
    part: Part,
    buffer: Vec<u8>,
}

/// Sends full buffers to the thread, and collects the empty ones.
struct BufferSender {
    worker: TaskEnd<Buffer>,
    /// Full buffers for which the ring has no room. A write cannot be refused, so they wait here.
    waiting: VecDeque<Buffer>,
    spare: Vec<Vec<u8>>,
    /// How many parts are prepared and not yet durable.
    seals: usize,
}

impl BufferSender {
    fn dispatch(&mut self, open: &mut OpenPart, seals_part: bool) {
        let bytes = mem::replace(&mut open.buffer, self.spare.pop().unwrap_or_default());
        self.waiting.push_back(Buffer { id: open.part.id, bytes, seals_part });
        self.seals += usize::from(seals_part);
        self.send_waiting();
    }

    fn send_waiting(&mut self) {
        while self.worker.outstanding() < BUFFERS
            && let Some(buffer) = self.waiting.pop_front()
        {
            self.worker.send(buffer);
        }
    }

    fn collect(&mut self, waker: &Waker) -> Result<()> {
        while self.worker.outstanding() > 0
            && let Reply::Buffer(buffer) = self.worker.receive(waker)?
        {
            self.seals -= usize::from(buffer.seals_part);
            self.spare.push(buffer.bytes);
            self.send_waiting();
        }
        Ok(())
    }
}

/// The core's side of a [`BlockingSink`].
pub struct PartWriter<S> {
    sink: S,
    open: Vec<OpenPart>,
    sender: BufferSender,
}

impl<S: BlockingSink> SinkWriter for PartWriter<S> {
    type Record = S::Record;
    type Pending = Vec<Part>;

    fn write(&mut self, record: <S::Record as Record>::View<'_>) -> Result<()> {
        let open = &mut self.open[self.sink.output_of(&record)];
        let before = open.buffer.len();
        if open.part.bytes == 0 {
            open.buffer.extend_from_slice(self.sink.header_of(open.part.id.output));
        }
        self.sink.format(record, &mut open.buffer)?;
        open.part.bytes += (open.buffer.len() - before) as u64;
        if open.buffer.len() >= BUFFER_BYTES {
            self.sender.dispatch(open, false);
        }
        Ok(())
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        self.sender.collect(cx.waker())?;
        Ok(self.sender.waiting.is_empty())
    }

    fn prepare(&mut self) -> Result<Option<Vec<Part>>> {
        let parts = self.open.iter().map(|open| open.part).collect();
        for open in self.open.iter_mut().filter(|open| open.part.bytes > 0) {
            self.sender.dispatch(open, true);
            open.part.id.number += 1;
            open.part.bytes = 0;
        }
        Ok(Some(parts))
    }

    fn poll_durable(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        self.sender.collect(cx.waker())?;
        Ok(self.sender.seals == 0)
    }
}
