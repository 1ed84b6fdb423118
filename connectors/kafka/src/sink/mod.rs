//! Writes to a topic, exactly once or at least once.
//!
//! A task's `writer` formats records, and checkpoints hold them as `staged` output. `transactions`
//! commits that with a `marker`. At least once, `direct` sends them instead. Both use a `producer`.

mod direct;
mod marker;
mod producer;
mod staged;
mod topics;
mod transactions;
mod writer;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use resurge::{Error, ErrorKind, Record, Result, Sink, TaskInfo};

use crate::Client;
pub use staged::Draft;
use staged::Staged;
use topics::Topics;
use transactions::Transactions;
use writer::Writer;

type Format<T> = dyn Fn(<T as Record>::View<'_>, &mut Draft) -> Result<()> + Send + Sync;

/// Writes records to a topic, so that a `read_committed` consumer sees each once, and those of one
/// key from one task in order.
///
/// Output waits in the job's checkpoint, and is then written in one short transaction. So none is
/// open while the job is down, and no outage is too long. Each transaction also writes a marker to
/// the compacted topic `ID-commits`, which the sink creates. A start fences the older runs with
/// that id, and reads the marker to learn whether the last transaction was committed.
pub struct KafkaSink<T: Record> {
    settings: Settings,
    format: Arc<Format<T>>,
    is_at_least_once: bool,
    /// Only rank 0 has any.
    recovered: Mutex<Recovered>,
}

#[derive(Clone, Debug)]
struct Settings {
    client: Client,
    topic: String,
    id: String,
    too_large_topic: Option<String>,
}

#[derive(Default)]
struct Recovered {
    transactions: Option<Transactions>,
    /// The highest run that the checkpoint or the marker names.
    last_run: u64,
}

impl<T: Record> fmt::Debug for KafkaSink<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaSink")
            .field("settings", &self.settings)
            .field("is_at_least_once", &self.is_at_least_once)
            .finish_non_exhaustive()
    }
}

impl<T: Record> KafkaSink<T> {
    /// `format` fills in the Kafka record for each of the job's. It runs on the core, so it must not
    /// block.
    ///
    /// `id` becomes the `transactional.id`. It must stay the same for the job's whole life, and no
    /// other sink on the cluster may have it.
    pub fn new(
        client: &Client,
        topic: impl Into<String>,
        id: impl Into<String>,
        format: impl Fn(T::View<'_>, &mut Draft) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let (client, topic, id) = (client.clone(), topic.into(), id.into());
        Self {
            settings: Settings { client, topic, id, too_large_topic: None },
            format: Arc::new(format),
            is_at_least_once: false,
            recovered: Mutex::default(),
        }
    }

    /// Sends records within milliseconds, and not with the next checkpoint. None is lost, but a
    /// restart repeats those since the last checkpoint, and an older run is not fenced.
    #[must_use]
    pub fn at_least_once(self) -> Self {
        Self { is_at_least_once: true, ..self }
    }

    /// Drops a record that is too large for the broker, and writes a note of JSON to `topic` in its
    /// place. By default such a record ends the job, with an error that is never retried.
    #[must_use]
    pub fn set_aside_too_large(mut self, topic: impl Into<String>) -> Self {
        self.settings.too_large_topic = Some(topic.into());
        self
    }

    fn recovered(&self) -> MutexGuard<'_, Recovered> {
        self.recovered.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: Record> Sink for KafkaSink<T> {
    type Record = T;
    type Pending = Staged;
    type Writer = Writer<T>;

    fn recover(&self, pending: Option<Vec<Staged>>) -> Result<()> {
        let is_new_job = pending.is_none();
        let (staged, Settings { client, topic, id, .. }) =
            (pending.unwrap_or_default(), &self.settings);
        if let Some(other) = staged.iter().find(|it| it.sink_id != *id) {
            let message =
                format!("the job's Kafka sink had the id {:?}, and now has {id:?}", other.sink_id);
            return Err(Error::new(ErrorKind::Mismatch, message).with_hint(
                "the earlier id, which `run` takes as --kafka-option transactional.id=ID",
            ));
        }
        let mut recovered = self.recovered();
        *recovered =
            Recovered { transactions: None, last_run: staged.first().map_or(0, |it| it.run) };
        // A job that has become at least once may still have staged output.
        if self.is_at_least_once && staged.iter().all(Staged::is_empty) {
            return Topics::open(client)?.require(topic);
        }
        let mut transactions = Transactions::take_over(&self.settings, &staged)?;
        if is_new_job && transactions.last_run() > 0 {
            client.notice(&format!(
                "an earlier job has used the sink id {id:?}; if it still runs, it is now fenced"
            ));
        }
        if let records @ 1.. = transactions.commit(&staged)? {
            client.notice(&format!(
                "wrote {records} records to {topic:?} that the last run had staged and not committed"
            ));
        }
        recovered.last_run = recovered.last_run.max(transactions.last_run());
        recovered.transactions = (!self.is_at_least_once).then_some(transactions);
        Ok(())
    }

    /// Only a transactional sink knows which numbers its output has used.
    fn run_number(&self, run: u64) -> u64 {
        if run == 0 && self.is_at_least_once { 0 } else { run.max(self.recovered().last_run + 1) }
    }

    fn commit(&self, pending: Vec<Staged>) -> Result<()> {
        self.recovered().transactions.iter_mut().try_for_each(|it| it.commit(&pending).map(drop))
    }

    fn open(&self, task: &TaskInfo) -> Result<Writer<T>> {
        Writer::open(self, task)
    }
}
