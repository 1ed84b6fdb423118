//! A sink that a test reads.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::sim::world::Shared;
use crate::{Record, Result, Sink, SinkWriter, TaskInfo};

/// Publishes records into memory, exactly once. Clones share them.
pub struct TestSink<T>(Shared<Output<T>>);

struct Output<T> {
    /// The batches that no commit has published yet, by their numbers.
    prepared: BTreeMap<u64, Vec<T>>,
    batches: u64,
    published: Vec<T>,
}

impl<T> TestSink<T> {
    /// An empty sink.
    pub fn new() -> Self {
        Self(Shared::new(Output { prepared: BTreeMap::new(), batches: 0, published: Vec::new() }))
    }

    /// The records that were published since the last call. Each task's are in their order.
    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.get().published)
    }

    /// The same in ascending order, for a job of several tasks.
    pub fn take_sorted(&self) -> Vec<T>
    where
        T: Ord,
    {
        let mut records = self.take();
        records.sort();
        records
    }
}

impl<T> Default for TestSink<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Clone for TestSink<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for TestSink<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestSink").finish_non_exhaustive()
    }
}

/// The number of a batch that a [`TestSink`] has prepared.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Pending(u64);

impl<T: for<'a> Record<View<'a> = T> + Send> Sink for TestSink<T> {
    type Record = T;
    type Pending = Pending;
    type Writer = Writer<T>;

    fn recover(&self, pending: Option<Vec<Pending>>) -> Result<()> {
        self.commit(pending.unwrap_or_default())?;
        self.0.get().prepared.clear();
        Ok(())
    }

    fn commit(&self, pending: Vec<Pending>) -> Result<()> {
        let Output { prepared, published, .. } = &mut *self.0.get();
        published.extend(pending.iter().filter_map(|batch| prepared.remove(&batch.0)).flatten());
        Ok(())
    }

    fn open(&self, _: &TaskInfo) -> Result<Writer<T>> {
        Ok(Writer { sink: self.clone(), batch: Vec::new() })
    }
}

/// Writes to a [`TestSink`].
pub struct Writer<T> {
    sink: TestSink<T>,
    batch: Vec<T>,
}

impl<T: for<'a> Record<View<'a> = T>> SinkWriter for Writer<T> {
    type Record = T;
    type Pending = Pending;

    fn write(&mut self, record: T) -> Result<()> {
        self.batch.push(record);
        Ok(())
    }

    fn prepare(&mut self) -> Result<Option<Pending>> {
        if self.batch.is_empty() {
            return Ok(None);
        }
        let Output { prepared, batches, .. } = &mut *self.sink.0.get();
        *batches += 1;
        prepared.insert(*batches, std::mem::take(&mut self.batch));
        Ok(Some(Pending(*batches)))
    }
}
