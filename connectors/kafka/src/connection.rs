//! A client that asks the brokers questions, and says why when it gets no answer.

use std::ops::Deref;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use resurge::{Error, ErrorKind, Result};

use crate::Client;
use crate::native::{Description, describe};
use crate::reports::{Reports, code_of, create, is_denied};

/// The longest that a start waits for a first answer from the brokers.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest wait for a request to brokers that have answered before.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the end of a job waits for its last commit of offsets.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Refuses what Kafka would, and so also what librdkafka would take for a pattern.
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
    if (1..250).contains(&name.len()) && name.chars().all(is_allowed) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Config, format!("{name:?} cannot be {what}"))
        .with_hint("up to 249 letters, digits, dots, hyphens and underscores"))
}

/// A consumer whose drop takes a bounded time. librdkafka's own close waits for each commit of
/// offsets, for as long as the brokers are away.
pub(crate) struct BoundedConsumer(Option<BaseConsumer<Reports>>);

impl Deref for BoundedConsumer {
    type Target = BaseConsumer<Reports>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        self.0.as_ref().expect("only the drop takes it")
    }
}

impl Drop for BoundedConsumer {
    fn drop(&mut self) {
        let (consumer, (closed, wait)) = (self.0.take(), mpsc::channel::<()>());
        let _ = std::thread::Builder::new().spawn(move || drop((consumer, closed)));
        let _ = wait.recv_timeout(CLOSE_TIMEOUT);
    }
}

/// A consumer that never joins a group.
pub(crate) struct Connection {
    pub client: Client,
    pub consumer: BoundedConsumer,
}

impl Connection {
    pub(crate) fn open(client: &Client) -> Result<Self> {
        Self::open_with(client, |config| config)
    }

    pub(crate) fn open_with(
        client: &Client,
        adjust: impl FnOnce(&mut ClientConfig) -> &mut ClientConfig,
    ) -> Result<Self> {
        // librdkafka assigns partitions only to a consumer that names a group.
        let mut config = client.config(&[("group.id", "resurge")])?;
        let consumer = BoundedConsumer(Some(create(client, adjust(&mut config))?));
        Ok(Self { client: client.clone(), consumer })
    }

    pub(crate) fn reports(&self) -> &Reports {
        self.consumer.context()
    }

    /// Takes the waiting reports in. It would drop records, so no partition may be assigned.
    pub(crate) fn collect_reports(&self) {
        // A poll also gives `None` after a log line, so one `None` does not show an empty queue.
        const EMPTY_POLLS: usize = 16;
        (0..EMPTY_POLLS).for_each(|_| while self.consumer.poll(Duration::ZERO).is_some() {});
    }

    pub(crate) fn explain(&self, action: &str, code: Code) -> Error {
        self.collect_reports();
        self.reports().explain(&self.client, action, code)
    }

    /// `None` if there is no such topic. `keep_waiting` is asked several times a second.
    pub(crate) fn describe(
        &self,
        topic: &str,
        keep_waiting: impl Fn() -> Result<()>,
    ) -> Result<Option<Description>> {
        let keep_waiting = || {
            self.collect_reports();
            self.reports().check_refusal(&self.client)?;
            keep_waiting()
        };
        match describe(self.consumer.client(), topic, CONNECT_TIMEOUT, keep_waiting)? {
            Ok(description) => Ok(Some(description)),
            Err(Code::UnknownTopicOrPartition) => Ok(None),
            Err(code) => Err(self.explain(&format!("look up the topic {topic:?}"), code)),
        }
    }

    /// The client remembers for minutes that a topic or a partition did not exist. If this fails,
    /// the call that needs the topic says why.
    pub(crate) fn refresh(&self, topic: &str, timeout: Duration) {
        let _ = self.consumer.fetch_metadata(Some(topic), timeout);
    }

    /// Each partition's first offset, its end, or its first offset at or after a time. The end is
    /// where the oldest open transaction begins. A time after the last record gives the end.
    pub(crate) fn offsets(
        &self,
        topic: &str,
        partitions: &[i32],
        at: Offset,
        timeout: Duration,
    ) -> Result<Vec<i64>> {
        let deadline = Instant::now() + timeout;
        let mut list = TopicPartitionList::new();
        for &partition in partitions {
            list.add_partition_offset(topic, partition, at).expect("the offset is not negative");
        }
        let found = loop {
            if partitions.is_empty() {
                break list;
            }
            let left = deadline.saturating_duration_since(Instant::now());
            let found = self.consumer.offsets_for_times(list.clone(), left);
            match found
                .and_then(|it| it.elements().iter().try_for_each(|it| it.error()).map(|()| it))
            {
                Ok(found) => break found,
                // A partition that is new, or whose broker has just started, has no leader yet.
                Err(error) if !left.is_zero() && !is_denied(code_of(&error)) => {
                    std::thread::sleep(left.min(Duration::from_millis(50)));
                    self.refresh(topic, left);
                }
                Err(error) => {
                    let action = format!("list the offsets of the topic {topic:?}");
                    return Err(self.explain(&action, code_of(&error)));
                }
            }
        };
        let offset_of =
            |&partition| match found.find_partition(topic, partition).map(|it| it.offset()) {
                Some(Offset::Offset(offset)) => Ok(offset),
                _ if matches!(at, Offset::Offset(_)) => {
                    Ok(self.offsets(topic, &[partition], Offset::End, timeout)?[0])
                }
                _ => Err(self.explain(&format!("list the offsets of {topic:?}"), Code::NoOffset)),
            };
        partitions.iter().map(offset_of).collect()
    }
}
