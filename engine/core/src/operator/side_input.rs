//! A side input: one task in each process folds a source into a value, which all the others read.
//!
//! An update from after the reader's snapshot stays unseen until that checkpoint is over. So no state
//! in a checkpoint has felt an update that the checkpoint's value lacks (I20).

use std::fmt;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::batch::Batch;
use super::context::{Context, TaskInfo};
use super::head::SourceOperator;
use super::out::{BatchInterrupt, Chain, Out, Push, Visit};
use super::source::{ErasedSource, Source, SourceReader, SourceStatus};
use crate::error::Result;
use crate::ids::{CheckpointId, Watermark};
use crate::metrics::Rare;
use crate::record::{self, Record};
use crate::schema::Form;

/// A job that has waited this long for a side input says so.
const WARN_AFTER: Duration = Duration::from_secs(10);

/// A value that every task can read, such as rules or a small table. See
/// [`Dataflow::side_input`](crate::Dataflow::side_input).
///
/// Move a clone into each closure that needs it.
pub struct SideInput<V> {
    shared: Arc<Shared<V>>,
    version: u64,
    value: Arc<V>,
}

type Condition<V> = Box<dyn Fn(&V) -> bool + Send>;

struct Shared<V> {
    /// Rises after each change of `latest`, so that a reader takes the lock only then (I1).
    version: AtomicU64,
    latest: Mutex<Arc<V>>,
    awaited: Mutex<Option<Condition<V>>>,
}

impl<V> SideInput<V> {
    pub(crate) fn new(value: V) -> Self {
        let value = Arc::new(value);
        let (version, latest, awaited) = (0.into(), value.clone().into(), None.into());
        Self { shared: Arc::new(Shared { version, latest, awaited }), version: 0, value }
    }

    /// The value with all the updates so far.
    #[inline]
    pub fn get(&mut self) -> &V {
        let version = self.shared.version.load(Ordering::Acquire);
        if version != self.version {
            (self.version, self.value) = (version, lock(&self.shared.latest).clone());
        }
        &self.value
    }

    /// Keeps the job from taking any record until `is_ready` has accepted the value, or the side
    /// input's source has ended. So with `|_| false` it waits for the whole of a table.
    #[must_use]
    pub fn wait_until(self, is_ready: impl Fn(&V) -> bool + Send + 'static) -> Self {
        *lock(&self.shared.awaited) = Some(Box::new(is_ready));
        self
    }

    fn publish(&self, value: &Arc<V>) {
        let replaced = std::mem::replace(&mut *lock(&self.shared.latest), value.clone());
        self.shared.version.fetch_add(1, Ordering::Release);
        // Freeing a table is slow, so no reader may be kept waiting for the lock meanwhile.
        drop(replaced);
    }
}

impl<V> Clone for SideInput<V> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), version: self.version, value: self.value.clone() }
    }
}

impl<V> fmt::Debug for SideInput<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SideInput").finish_non_exhaustive()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Holds an attempt's other tasks back until each side input is ready.
pub(crate) struct SideInputLatch(Mutex<(usize, Vec<Waker>)>);

impl SideInputLatch {
    pub(crate) fn new(side_inputs: usize) -> Self {
        Self(Mutex::new((side_inputs, Vec::new())))
    }

    /// If it is not, `waker` is woken once it is.
    pub(crate) fn is_open(&self, waker: &Waker) -> bool {
        let (missing, waiting) = &mut *lock(&self.0);
        if *missing > 0 && !waiting.iter().any(|other| other.will_wake(waker)) {
            Rare::SideInputAwaited.reached();
            waiting.push(waker.clone());
        }
        *missing == 0
    }

    fn count_down(&self) {
        let (missing, waiting) = &mut *lock(&self.0);
        *missing -= 1;
        waiting.drain(..).for_each(Waker::wake);
    }
}

/// What each process's reader saves. It is stored as the one split of a source.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedSideInput<P, V> {
    updates: u64,
    was_ready: bool,
    splits: Vec<P>,
    value: V,
}

/// A side input as the start of a job and its commits see it.
pub(crate) struct SideSource<S, V>(pub S, pub PhantomData<fn(V)>);

impl<S: Source, V: DeserializeOwned> SideSource<S, V> {
    /// The processes' copies, from the one that has come least far to the furthest.
    fn in_order(copies: &[Vec<u8>]) -> Result<Vec<SavedSideInput<S::Split, V>>> {
        let mut copies = record::decode_all::<SavedSideInput<_, _>>(copies)?;
        copies.sort_by_key(|copy| (copy.updates, copy.was_ready));
        Ok(copies)
    }
}

impl<S: Source, V: Default + Serialize + DeserializeOwned> ErasedSource for SideSource<S, V> {
    fn deal(&self, restored: Option<&[Vec<u8>]>, form: Form) -> Result<Vec<Vec<u8>>> {
        // No task of any process was ahead of the furthest.
        let start = match Self::in_order(restored.unwrap_or_default())?.pop() {
            Some(saved) => SavedSideInput { splits: self.0.splits(Some(saved.splits))?, ..saved },
            None => {
                let splits = self.0.splits(None)?;
                SavedSideInput { updates: 0, was_ready: false, splits, value: V::default() }
            }
        };
        record::encode_all(&[start], form)
    }

    fn acknowledge(&self, splits: &[Vec<u8>]) -> Result<()> {
        // The slowest process has yet to read what the others have.
        let slowest = Self::in_order(splits)?.into_iter().take(1);
        self.0.acknowledge(&mut slowest.flat_map(|saved| saved.splits))
    }
}

struct Fold<V, F> {
    function: F,
    /// Copied before a change if it has been published.
    value: Arc<V>,
    updates: u64,
}

impl<T: Record, V: Clone, F: FnMut(&mut V, T::View<'_>)> Push<T> for Fold<V, F> {
    fn push(&mut self, update: T::View<'_>) {
        (self.function)(Arc::make_mut(&mut self.value), update);
        self.updates += 1;
    }
}

impl<V, F> Chain for Fold<V, F> {
    fn tails(&mut self, _: &mut Visit<'_>) -> Result<()> {
        Ok(())
    }
}

/// What a [`SideReader`] is built from, besides the user's own parts.
pub(crate) struct SideSpec {
    pub name: String,
    pub form: Form,
    pub latch: Arc<SideInputLatch>,
    pub interrupt: Rc<BatchInterrupt>,
}

/// The head of a side input's stage in a process's first task.
pub(crate) struct SideReader<S: Source, V, F> {
    spec: SideSpec,
    reader: S::Reader,
    fold: Fold<V, F>,
    /// It holds nothing back, so the value is never behind the positions.
    batch: Batch<S::Record>,
    side_input: SideInput<V>,
    published_updates: u64,
    /// The checkpoint whose snapshot it has taken, until that is over.
    running: Option<CheckpointId>,
    has_ended: bool,
    is_ready: bool,
    /// When to say that the job is still waiting. It is set at the first poll.
    warn_at: Option<Duration>,
}

impl<S: Source, V: Clone + Serialize + DeserializeOwned, F> SideReader<S, V, F> {
    pub(crate) fn open(
        (source, side_input, function): (&S, SideInput<V>, F),
        saved: &[u8],
        task: &TaskInfo,
        spec: SideSpec,
    ) -> Result<Self> {
        let SavedSideInput { updates, was_ready, splits, value } = record::deserialize(saved)?;
        let fold = Fold { function, value: Arc::new(value), updates };
        side_input.publish(&fold.value);
        let mut reader = Self {
            spec,
            reader: source.open(splits, &TaskInfo { index: 0, parallelism: 1, ..task.clone() })?,
            fold,
            batch: Batch::of_at_most(1),
            side_input,
            published_updates: updates,
            running: None,
            has_ended: false,
            is_ready: false,
            warn_at: None,
        };
        reader.open_latch_if(was_ready);
        Ok(reader)
    }

    fn publish(&mut self) {
        let updates = self.fold.updates;
        if std::mem::replace(&mut self.published_updates, updates) < updates {
            self.side_input.publish(&self.fold.value);
        }
        self.open_latch_if(self.has_ended);
    }

    /// Opens it also if the value is ready.
    fn open_latch_if(&mut self, condition: bool) {
        let awaited = &self.side_input.shared.awaited;
        if !self.is_ready
            && (condition
                || lock(awaited).as_ref().is_none_or(|is_ready| is_ready(&self.fold.value)))
        {
            self.is_ready = true;
            self.spec.latch.count_down();
        }
    }

    fn warn_if_awaited(&mut self, cx: &mut Context<'_>) {
        match *self.warn_at.get_or_insert(cx.now() + WARN_AFTER) {
            time if self.is_ready || time == Duration::MAX => {}
            time if time > cx.now() => cx.wake_at(time),
            _ => {
                let name = &self.spec.name;
                tracing::warn!(target: "resurge::runtime", "the job still waits for the side input {name:?}");
                self.warn_at = Some(Duration::MAX);
            }
        }
    }
}

impl<S: Source, V, F> Chain for SideReader<S, V, F> {
    fn tails(&mut self, _: &mut Visit<'_>) -> Result<()> {
        Ok(())
    }
}

impl<S: Source, V: Clone + Serialize + DeserializeOwned, F> SourceOperator for SideReader<S, V, F>
where
    F: FnMut(&mut V, <S::Record as Record>::View<'_>),
{
    fn poll(&mut self, limit: usize, cx: &mut Context<'_>) -> Result<(SourceStatus, usize)> {
        let (before, mut status) = (self.fold.updates, SourceStatus::Finished);
        if !self.has_ended {
            let mut out = Out::new(&mut self.fold, &mut self.batch, &self.spec.interrupt);
            out.limit(limit);
            status = self.reader.poll(&mut out, cx)?;
            // A value that a failed reader has left must not be seen.
            self.spec.interrupt.clear()?;
            self.has_ended = status == SourceStatus::Finished;
        }
        match self.running {
            Some(_) => Rare::SideUpdateHeld.reached_if(self.fold.updates > before),
            None => self.publish(),
        }
        self.warn_if_awaited(cx);
        // The task goes on after the source's end, since it may have yet to publish.
        let status = if self.has_ended { SourceStatus::Idle } else { status };
        Ok((status, (self.fold.updates - before) as usize))
    }

    fn snapshot(&mut self, id: CheckpointId) -> Result<Vec<Vec<u8>>> {
        // Any earlier checkpoint is over, and this one will have all the updates so far.
        self.publish();
        self.running = Some(id);
        let saved = SavedSideInput {
            updates: self.fold.updates,
            was_ready: self.is_ready,
            splits: self.reader.positions(),
            value: V::clone(&self.fold.value),
        };
        record::encode_all(&[saved], self.spec.form)
    }

    fn end_checkpoint(&mut self, id: CheckpointId) {
        self.running.take_if(|running| *running <= id);
    }

    fn watermark(&self) -> Watermark {
        Watermark::Idle
    }
}

/// The head of a side input's stage in every other task.
pub(crate) struct NoReader;

impl Chain for NoReader {
    fn tails(&mut self, _: &mut Visit<'_>) -> Result<()> {
        Ok(())
    }
}

impl SourceOperator for NoReader {
    fn poll(&mut self, _: usize, _: &mut Context<'_>) -> Result<(SourceStatus, usize)> {
        Ok((SourceStatus::Finished, 0))
    }

    fn snapshot(&mut self, _: CheckpointId) -> Result<Vec<Vec<u8>>> {
        Ok(Vec::new())
    }

    fn watermark(&self) -> Watermark {
        Watermark::Idle
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct OnDrop(Box<dyn Fn() + Send + Sync>);

    impl Drop for OnDrop {
        fn drop(&mut self) {
            (self.0)();
        }
    }

    #[test]
    fn a_replaced_value_is_freed_outside_the_lock() {
        let plain = || OnDrop(Box::new(|| ()));
        let side_input = SideInput::new(plain());
        let shared = side_input.shared.clone();
        let (report, was_unlocked) = std::sync::mpsc::channel();
        let probe = move || report.send(shared.latest.try_lock().is_ok()).unwrap();
        side_input.publish(&Arc::new(OnDrop(Box::new(probe))));
        side_input.publish(&Arc::new(plain()));
        assert_eq!(was_unlocked.try_recv(), Ok(true));
    }
}
