//! A source that a test fills.

use std::cell::Cell;
use std::fmt;
use std::task::Waker;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::sim::world::Shared;
use crate::{
    Context, Out, Record, Result, Source, SourceReader, SourceStatus, TaskInfo, Watermark,
};

/// A simulation reads the whole input in about this long, so that its crashes fall within it.
const PACED_READ: Duration = Duration::from_millis(400);

thread_local! {
    static IS_PACED: Cell<bool> = const { Cell::new(false) };
}

/// Paces the readers that are opened on this thread, until it is dropped.
pub(super) struct Pace(());

impl Pace {
    pub(super) fn slow_down() -> Self {
        IS_PACED.set(true);
        Self(())
    }
}

impl Drop for Pace {
    fn drop(&mut self) {
        IS_PACED.set(false);
    }
}

/// A log of records and watermarks in memory, with one split. Clones share it.
///
/// One that is [collected](FromIterator) from an iterator has already ended.
pub struct TestSource<T>(Shared<Log<T>>);

struct Log<T> {
    entries: Vec<Entry<T>>,
    readers: Vec<Waker>,
}

enum Entry<T> {
    Record(T),
    Time(i64),
    End,
}

impl<T> TestSource<T> {
    /// An empty source, which holds event time back until it is [advanced](Self::advance_to).
    pub fn new() -> Self {
        Self(Shared::new(Log { entries: Vec::new(), readers: Vec::new() }))
    }

    /// Appends a record.
    pub fn push(&self, record: T) {
        self.append(Entry::Record(record));
    }

    /// Moves the source's watermark to `time`, after the records so far.
    pub fn advance_to(&self, time: i64) {
        self.append(Entry::Time(time));
    }

    /// Ends the input. Nothing may be added after this.
    pub fn end(&self) {
        self.append(Entry::End);
    }

    fn append(&self, entry: Entry<T>) {
        let log = &mut *self.0.get();
        assert!(!matches!(log.entries.last(), Some(Entry::End)), "this `TestSource` has ended");
        log.entries.push(entry);
        log.readers.drain(..).for_each(Waker::wake);
    }
}

impl<T> FromIterator<T> for TestSource<T> {
    fn from_iter<I: IntoIterator<Item = T>>(records: I) -> Self {
        let source = Self::new();
        records.into_iter().for_each(|record| source.push(record));
        source.end();
        source
    }
}

impl<T> Default for TestSource<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Clone for TestSource<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for TestSource<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestSource").finish_non_exhaustive()
    }
}

/// The next entry of a [`TestSource`], and its watermark.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Position((usize, i64));

impl<T: for<'a> Record<View<'a> = T> + Clone + Send> Source for TestSource<T> {
    type Record = T;
    type Split = Position;
    type Reader = Reader<T>;

    fn splits(&self, restored: Option<Vec<Position>>) -> Result<Vec<Position>> {
        Ok(restored.unwrap_or_else(|| vec![Position((0, i64::MIN))]))
    }

    fn open(&self, mut splits: Vec<Position>, _: &TaskInfo) -> Result<Reader<T>> {
        let entries = u32::try_from(self.0.get().entries.len()).unwrap_or(u32::MAX).max(1);
        let pause = if IS_PACED.get() { PACED_READ / entries } else { Duration::ZERO };
        Ok(Reader { source: self.clone(), position: splits.pop(), pause, due: Duration::ZERO })
    }
}

/// Reads a [`TestSource`].
pub struct Reader<T> {
    source: TestSource<T>,
    position: Option<Position>,
    /// The time between two entries, and that of the next.
    pause: Duration,
    due: Duration,
}

impl<T: for<'a> Record<View<'a> = T> + Clone> SourceReader for Reader<T> {
    type Record = T;
    type Split = Position;

    fn poll(&mut self, out: &mut Out<'_, T>, cx: &mut Context<'_>) -> Result<SourceStatus> {
        let Some(Position((next, watermark))) = &mut self.position else {
            return Ok(SourceStatus::Finished);
        };
        while out.has_room() {
            if self.due > cx.now() {
                cx.wake_at(self.due);
                return Ok(SourceStatus::Idle);
            }
            let mut log = self.source.0.get();
            let record = match log.entries.get(*next) {
                Some(Entry::Record(record)) => Some(record.clone()),
                Some(Entry::Time(time)) => {
                    *watermark = (*time).max(*watermark);
                    None
                }
                Some(Entry::End) => return Ok(SourceStatus::Finished),
                None => {
                    if !log.readers.iter().any(|other| other.will_wake(cx.waker())) {
                        log.readers.push(cx.waker().clone());
                    }
                    return Ok(SourceStatus::Idle);
                }
            };
            drop(log);
            (*next, self.due) = (*next + 1, self.due + self.pause);
            // A watermark is sent after the poll, and must go ahead of the next record.
            let Some(record) = record else { break };
            out.emit(record);
        }
        Ok(SourceStatus::Active)
    }

    fn positions(&self) -> Vec<Position> {
        Vec::from_iter(self.position)
    }

    fn watermark(&self) -> Watermark {
        self.position.map_or(Watermark::START, |Position((_, time))| Watermark::At(time))
    }
}
