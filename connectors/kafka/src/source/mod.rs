//! Reads a topic, and resumes after any record.
//!
//! `plan` finds each partition's position at a start. `reader` is one task's thread, which packs
//! what its `fetcher` gets into a `batch`, and keeps track of its `partitions`.

mod batch;
mod fetcher;
mod message;
mod partitions;
mod plan;
mod reader;
mod split;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rdkafka::consumer::{CommitMode, Consumer};
use resurge::Result;
use resurge::connectors::{BlockingSource, Feed};

use crate::Client;
use crate::connection::Connection;
use crate::reports::code_of;
use batch::Batch;
pub use message::{Message, Messages};
use split::{Position, Split};

const UNANSWERED_COMMITS_MAX: usize = 64;

/// Where a job with no checkpoint begins. A partition that is added later is read from its start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest record that the topic holds.
    #[default]
    Earliest,
    /// After the last committed record.
    Latest,
    /// At each partition's first record with this timestamp or a later one, in milliseconds since
    /// the epoch.
    Time(i64),
    /// At these offsets, by partition. Other partitions begin at their oldest record.
    Offsets(BTreeMap<i32, i64>),
}

/// Gives a record's event time.
type TimeOf = Box<dyn FnMut(Message<'_>) -> Option<i64>>;

/// Reads the committed records of a topic. Its offsets are in the job's checkpoints.
///
/// Each partition is read in order by one task, and has its own watermark. The job fails if records
/// that it has not read were removed, or if the topic was deleted and made anew. It waits for
/// brokers that go away after its start.
#[derive(Clone)]
pub struct KafkaSource {
    client: Client,
    topic: String,
    start: Start,
    is_bounded: bool,
    skips_removed: bool,
    lateness: Option<Duration>,
    idle_after: Duration,
    /// Makes each task's own copy of the user's function.
    time_of: Arc<dyn Fn() -> TimeOf + Send + Sync>,
    shared: Arc<Shared>,
}

/// What a process's tasks share.
#[derive(Default)]
struct Shared {
    /// It fetches no records, so its requests never wait behind a fetch.
    monitor: OnceLock<Connection>,
    is_commit_failing: AtomicBool,
}

impl fmt::Debug for KafkaSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaSource")
            .field("client", &self.client)
            .field("topic", &self.topic)
            .field("start", &self.start)
            .field("is_bounded", &self.is_bounded)
            .finish_non_exhaustive()
    }
}

impl KafkaSource {
    /// A source that reads all of `topic`, and then waits for more. The topic must exist.
    pub fn new(client: &Client, topic: impl Into<String>) -> Self {
        Self {
            client: client.clone(),
            topic: topic.into(),
            start: Start::default(),
            is_bounded: false,
            skips_removed: false,
            lateness: None,
            idle_after: Duration::from_secs(5),
            time_of: Arc::new(|| Box::new(|message| message.timestamp_ms())),
            shared: Arc::default(),
        }
    }

    /// Says where to begin. A job that resumes from a checkpoint ignores it.
    #[must_use]
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Ends at the offsets that the job first saw, whatever is written later.
    #[must_use]
    pub fn bounded(self) -> Self {
        Self { is_bounded: true, ..self }
    }

    /// Lets a start go on, with a [notice](Client::on_notice), after unread records that retention
    /// has removed.
    #[must_use]
    pub fn skip_removed(self, skip: bool) -> Self {
        Self { skips_removed: skip, ..self }
    }

    /// Marks a record [late](Message::is_late) if it is older, by more than `lateness`, than the
    /// newest before it in its partition. That limit is also the partition's watermark. By default
    /// no record is late, and event time stands still until the input ends.
    #[must_use]
    pub fn lateness(self, lateness: Duration) -> Self {
        Self { lateness: Some(lateness), ..self }
    }

    /// Takes event time from `time_of`, in milliseconds, and not from a record's timestamp. A record
    /// without a time is never late.
    #[must_use]
    pub fn time(
        self,
        time_of: impl FnMut(Message<'_>) -> Option<i64> + Clone + Send + Sync + 'static,
    ) -> Self {
        Self { time_of: Arc::new(move || Box::new(time_of.clone())), ..self }
    }

    /// A partition that has had nothing to read for this long stops holding event time back, until
    /// its next record. The default is 5 s.
    #[must_use]
    pub fn idle_after(self, idle_after: Duration) -> Self {
        Self { idle_after, ..self }
    }

    fn monitor(&self) -> Result<&Connection> {
        match self.shared.monitor.get() {
            Some(monitor) => Ok(monitor),
            None => Connection::open(&self.client).map(|it| self.shared.monitor.get_or_init(|| it)),
        }
    }
}

impl BlockingSource for KafkaSource {
    type Batch = Batch;

    fn plan(&self, saved: Option<Vec<Split>>) -> Result<Vec<Split>> {
        plan::splits(self, saved)
    }

    fn read(&self, splits: Vec<Split>, feed: &mut Feed<Batch>) -> Result<()> {
        reader::read(self, &splits, feed)
    }

    /// Only lag monitors read the group's offsets, so their commit neither delays nor fails the job.
    fn confirm(&self, splits: &mut dyn Iterator<Item = Split>) -> Result<()> {
        let Some(group) = self.client.get("group.id") else { return Ok(()) };
        let offsets = Position::list(&self.topic, splits.flat_map(|split| split.positions));
        let monitor = self.monitor()?;
        monitor.collect_reports();
        // While the brokers are away, the client would queue each commit.
        if monitor.reports().with(|it| it.unanswered_commits >= UNANSWERED_COMMITS_MAX) {
            return Ok(());
        }
        let sent = monitor.consumer.commit(&offsets, CommitMode::Async);
        monitor.reports().with(|it| it.unanswered_commits += usize::from(sent.is_ok()));
        let failure = monitor.reports().with(|it| it.failed_commit);
        let failure = sent.err().as_ref().map(code_of).or(failure);
        let was_failing = self.shared.is_commit_failing.swap(failure.is_some(), Relaxed);
        if let (Some(code), false) = (failure, was_failing) {
            self.client.notice(&format!(
                "cannot commit offsets to the group {group:?}, so its lag will look too high: {code}"
            ));
        }
        Ok(())
    }
}
