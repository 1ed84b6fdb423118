//! Sends staged records, and deals with those that are too large.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, PurgeConfig};
use resurge::{Error, ErrorKind, Result};

use super::Settings;
use super::staged::{StagedRecord, records};
use super::topics::Topics;
use crate::connection::REQUEST_TIMEOUT;
use crate::headers;
use crate::native::{KeyValue, produce};
use crate::reports::{Reports, code_of, create};

/// The library's own flush waits in steps of 100 ms.
const WAIT_STEP: Duration = Duration::from_micros(500);
const BATCH_RECORDS: usize = 512;
/// A topic's limit counts a batch's header, which the client's does not.
const BATCH_HEADER_BYTES: u64 = 128;
const DEFAULT_TRANSACTION_TIMEOUT_MS: u64 = 60_000;
/// How much of a key and a value is kept of a record that is too large.
const EXCERPT_BYTES: usize = 60;

pub(super) struct Producer {
    pub settings: Settings,
    pub client: BaseProducer<Reports>,
    pub topics: Topics,
    /// When the latest transaction began, until it has ended.
    pub transaction_began: Option<Instant>,
    /// The topics that are known to exist, besides the sink's own.
    other_topics: BTreeSet<String>,
}

impl Producer {
    pub(super) fn open(settings: &Settings, is_transactional: bool) -> Result<Self> {
        let topics = Topics::open(&settings.client)?;
        topics.require(&settings.topic)?;
        // The broker refuses a whole batch that passes the topic's limit, and librdkafka does not
        // split one. So it must know the limit.
        let limit = topics.size_limit(&settings.topic)?.map(|limit| {
            limit.saturating_sub(BATCH_HEADER_BYTES).clamp(1_000, 1_000_000_000).to_string()
        });
        let mut defaults = vec![("delivery.report.only.error", "true")];
        defaults.extend(limit.as_deref().map(|limit| ("message.max.bytes", limit)));
        let mut config = settings.client.config(&defaults)?;
        if is_transactional {
            config.set("transactional.id", &settings.id);
        } else {
            // A record that fails must not let later ones of its key pass it.
            config.set("enable.gapless.guarantee", "true");
        }
        let client = create(&settings.client, &config)?;
        let (settings, other_topics) = (settings.clone(), BTreeSet::new());
        Ok(Self { settings, client, topics, transaction_began: None, other_topics })
    }

    /// `keep_waiting` is asked while the client's queue is full.
    pub(super) fn send_all(
        &mut self,
        bytes: &[u8],
        keep_waiting: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let mut batch = Vec::with_capacity(BATCH_RECORDS);
        for record in records(bytes) {
            let is_plain = record.topic.is_empty()
                && record.timestamp_ms.is_none()
                && record.headers.is_empty();
            if !is_plain || batch.len() == BATCH_RECORDS {
                self.send_batch(&mut batch, keep_waiting)?;
            }
            if is_plain {
                batch.push((record.key, record.value));
            } else {
                self.require(record.topic)?;
                if !self.send(record, keep_waiting)? {
                    self.set_aside(record, keep_waiting)?;
                }
            }
        }
        self.send_batch(&mut batch, keep_waiting)
    }

    /// Empties `batch`. The client takes many records in one call only if each is just a key and a value.
    fn send_batch(
        &mut self,
        batch: &mut Vec<KeyValue<'_>>,
        keep_waiting: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        while !batch.is_empty() {
            let mut done = batch.len();
            for (index, code) in produce(self.client.client(), &self.settings.topic, batch) {
                match (code, batch[index]) {
                    (Code::MessageSizeTooLarge, (key, value)) => {
                        self.set_aside(
                            StagedRecord { key, value, ..Default::default() },
                            keep_waiting,
                        )?;
                    }
                    (Code::QueueFull, _) => {
                        done = index;
                        self.wait(keep_waiting)?;
                        break;
                    }
                    _ => return Err(self.failure(code)),
                }
            }
            batch.drain(..done);
        }
        Ok(())
    }

    fn require(&mut self, topic: &str) -> Result<()> {
        if !topic.is_empty() && !self.other_topics.contains(topic) {
            self.topics.require(topic)?;
            self.other_topics.insert(topic.to_owned());
        }
        Ok(())
    }

    fn topic_of<'a>(&'a self, record: &StagedRecord<'a>) -> &'a str {
        if record.topic.is_empty() { &self.settings.topic } else { record.topic }
    }

    /// Gives `false` if the record is too large.
    fn send(
        &self,
        record: StagedRecord<'_>,
        keep_waiting: &dyn Fn() -> Result<()>,
    ) -> Result<bool> {
        let add = |all: OwnedHeaders, (key, value)| all.insert(Header { key, value });
        let headers = (!record.headers.is_empty())
            .then(|| headers::iter(record.headers).fold(OwnedHeaders::new(), add));
        // The client takes 0 for "now", and the broker has no earlier time.
        let timestamp = record.timestamp_ms.map(|time_ms| time_ms.max(1));
        let (key, payload) = (record.key, record.value);
        let to = BaseRecord::to(self.topic_of(&record));
        self.enqueue(BaseRecord { key, payload, timestamp, headers, ..to }, keep_waiting)
    }

    pub(super) fn enqueue(
        &self,
        mut record: BaseRecord<'_, [u8], [u8]>,
        keep_waiting: &dyn Fn() -> Result<()>,
    ) -> Result<bool> {
        loop {
            match self.client.send(record) {
                Ok(()) => return Ok(true),
                Err((error, unsent)) => match code_of(&error) {
                    Code::MessageSizeTooLarge => return Ok(false),
                    Code::QueueFull => record = unsent,
                    code => return Err(self.failure(code)),
                },
            }
            self.wait(keep_waiting)?;
        }
    }

    fn set_aside(
        &mut self,
        record: StagedRecord<'_>,
        keep_waiting: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let excerpt = |bytes: Option<&[u8]>| {
            bytes.map(|it| String::from_utf8_lossy(&it[..it.len().min(EXCERPT_BYTES)]).into_owned())
        };
        let (key, value, bytes) = (excerpt(record.key), excerpt(record.value), record.size());
        let topic = self.topic_of(&record).to_owned();
        let with_key = key.as_ref().map(|key| format!(", whose key begins {key:?},"));
        let cause = format!(
            "a record of {bytes} bytes{} is too large for the topic {topic:?}",
            with_key.unwrap_or_default()
        );
        if let Some(aside) = self.settings.too_large_topic.clone() {
            self.require(&aside)?;
            let note = serde_json::json!({
                "cause": "the record is too large",
                "topic": topic,
                "bytes": bytes,
                "key_start": key,
                "value_start": value,
            });
            let note = note.to_string();
            let note =
                StagedRecord { topic: &aside, value: Some(note.as_bytes()), ..Default::default() };
            if self.send(note, keep_waiting)? {
                self.settings.client.notice(&format!("{cause}, and is noted in {aside:?} instead"));
                return Ok(());
            }
        }
        Err(Error::new(ErrorKind::Input, cause).with_hint(
            "raise the topic's max.message.bytes, or use set_aside_too_large (--on-bad-row set-aside); \
             then start the job again",
        ))
    }

    fn wait(&self, keep_waiting: &dyn Fn() -> Result<()>) -> Result<()> {
        std::thread::sleep(WAIT_STEP);
        self.check()?;
        keep_waiting()
    }

    /// Fails if a record could not be delivered.
    pub(super) fn check(&self) -> Result<()> {
        self.client.poll(Duration::ZERO);
        match self.client.context().with(|it| it.failed_delivery) {
            Some(code) => Err(self.failure(code)),
            None if self.client.client().fatal_error().is_some() => Err(self.failure(Code::Fatal)),
            None => Ok(()),
        }
    }

    /// Waits until the brokers have every record. The client gives one up after a time of its own.
    pub(super) fn flush(&self, keep_waiting: &dyn Fn() -> Result<()>) -> Result<()> {
        // This ends the wait for fuller batches.
        while self.client.flush(Duration::ZERO).is_err() {
            self.wait(keep_waiting)?;
        }
        self.check()
    }

    /// Drops the records that are not yet sent, and takes in the reports of all others. The abort of a
    /// transaction would wait for ever for a report that nobody takes.
    pub(super) fn discard_queued(&self) {
        self.client.purge(PurgeConfig::default().queue());
        let _ = self.client.flush(REQUEST_TIMEOUT);
    }

    pub(super) fn forget_failures(&self) {
        self.client.context().with(|it| it.failed_delivery = None);
    }

    pub(super) fn failure_of(&self, error: &KafkaError) -> Error {
        self.failure(code_of(error))
    }

    fn has_timed_out(&self) -> bool {
        let timeout_ms =
            self.settings.client.get("transaction.timeout.ms").and_then(|it| it.parse().ok());
        let timeout = Duration::from_millis(timeout_ms.unwrap_or(DEFAULT_TRANSACTION_TIMEOUT_MS));
        self.transaction_began.is_some_and(|began| began.elapsed() >= timeout)
    }

    fn failure(&self, code: Code) -> Error {
        let Settings { client, topic, id, .. } = &self.settings;
        let reports = self.client.context();
        let code = match self.client.client().fatal_error() {
            Some((fatal, _)) => fatal,
            None if code == Code::State => reports.with(|it| it.failed_delivery).unwrap_or(code),
            None => code,
        };
        match code {
            // The broker ends a transaction that times out by fencing its producer.
            Code::Fenced
            | Code::ProducerFenced
            | Code::InvalidProducerEpoch
            | Code::InvalidTransactionalState
                if self.has_timed_out() =>
            {
                let message = format!(
                    "the Kafka sink {id:?} is fenced: its transaction has timed out, or a later run \
                     with that id has started"
                );
                Error::new(ErrorKind::Other, message)
                    .with_hint("unless the job runs elsewhere, start it again; nothing is lost")
            }
            // No retry may follow, and no restart, which would fence the successor in turn.
            Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch => {
                let message = format!(
                    "the Kafka sink {id:?} is fenced: a later run with that id has started"
                );
                Error::new(ErrorKind::Mismatch, message)
                    .with_hint("let that run go on; if it is another job, stop it and give it an id of its own")
            }
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
                let message = format!(
                    "the broker finds a batch of records too large for {topic:?}, or for another of the sink's topics"
                );
                Error::new(ErrorKind::Input, message).with_hint(
                    "a higher max.message.bytes for that topic, or a lower message.max.bytes for the client",
                )
            }
            // The same records would be refused again, so no retry or restart may follow.
            Code::InvalidRecord | Code::InvalidTimestamp | Code::InvalidTransactionTimeout => {
                let message = format!("the broker refuses the output for {topic:?}: {code}");
                Error::new(ErrorKind::Input, message).with_hint(
                    "a compacted topic needs keys, and a broker limits timestamps and transaction.timeout.ms",
                )
            }
            code => reports.explain(client, &format!("write to the topic {topic:?}"), code),
        }
    }
}
