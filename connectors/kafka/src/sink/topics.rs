//! What a sink needs of its topics before it writes: that they exist, the size limit of its output,
//! and its last marker.

use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset, TopicPartitionList};
use resurge::{Error, ErrorKind, Result};

use super::marker::Marker;
use crate::Client;
use crate::connection::{CONNECT_TIMEOUT, Connection, REQUEST_TIMEOUT, check_name};
use crate::reports::{Reports, code_of, create, is_denied};

const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Topics {
    connection: Connection,
    admin: AdminClient<Reports>,
}

fn admin_options() -> AdminOptions {
    AdminOptions::new()
        .request_timeout(Some(REQUEST_TIMEOUT))
        .operation_timeout(Some(CONNECT_TIMEOUT))
}

impl Topics {
    pub(super) fn open(client: &Client) -> Result<Self> {
        // The end of the marker topic shows only in a fetch that has waited in vain.
        let connection = Connection::open_with(client, |config| {
            config.set("fetch.wait.max.ms", "1").set("allow.auto.create.topics", "true")
        })?;
        Ok(Self { connection, admin: create(client, &client.config(&[])?)? })
    }

    /// Fails unless the topic exists, or the broker creates topics on first use.
    pub(super) fn require(&self, topic: &str) -> Result<()> {
        check_name("a topic's name", topic)?;
        let client = &self.connection.client;
        let mut first_use: Option<Instant> = None;
        while self.connection.describe(topic, || Ok(()))?.is_none() {
            if first_use.is_some_and(|time| time.elapsed() >= CONNECT_TIMEOUT) {
                let message = format!("there is no topic {topic:?} at {}", client.brokers());
                return Err(Error::new(ErrorKind::Config, message)
                    .with_hint("check its name, or create it"));
            }
            // This request is a first use. The next round finds out what came of it.
            self.connection.refresh(topic, CONNECT_TIMEOUT);
            first_use.get_or_insert_with(Instant::now);
            std::thread::sleep(RETRY_PAUSE);
        }
        Ok(())
    }

    /// One of a topic's settings. `None` if this user may not see them.
    fn setting(&self, topic: &str, name: &str) -> Result<Option<String>> {
        let resource = ResourceSpecifier::Topic(topic);
        let answer = pollster::block_on(self.admin.describe_configs([&resource], &admin_options()));
        let action = format!("read the settings of the topic {topic:?}");
        let mut found =
            answer.map_err(|error| self.connection.explain(&action, code_of(&error)))?;
        Ok(found.pop().and_then(|it| it.ok()?.get(name)?.value.clone()))
    }

    /// The most bytes that the topic takes in one batch of records.
    pub(super) fn size_limit(&self, topic: &str) -> Result<Option<u64>> {
        Ok(self.setting(topic, "max.message.bytes")?.and_then(|limit| limit.parse().ok()))
    }

    /// Creates the marker topic if need be. It is compacted, so that the last marker never expires.
    pub(super) fn require_markers(&self, topic: &str) -> Result<()> {
        check_name("the name of a sink's marker topic", topic)?;
        if self.connection.describe(topic, || Ok(()))?.is_none() {
            return self.create_markers(topic);
        }
        match self.setting(topic, "cleanup.policy")? {
            Some(policy) if policy != "compact" => {
                let message = format!(
                    "the topic {topic:?} has cleanup.policy={policy}, so the sink's marker could expire"
                );
                Err(Error::new(ErrorKind::Config, message).with_hint("set cleanup.policy=compact"))
            }
            _ => Ok(()),
        }
    }

    fn create_markers(&self, topic: &str) -> Result<()> {
        const BROKERS_DEFAULT: i32 = -1;
        let new = NewTopic::new(topic, 1, TopicReplication::Fixed(BROKERS_DEFAULT))
            .set("cleanup.policy", "compact")
            // Only closed segments are compacted.
            .set("segment.bytes", "16777216");
        let answer = pollster::block_on(self.admin.create_topics([&new], &admin_options()));
        let failure = match answer {
            Ok(mut results) => results.pop().and_then(|result| Some(result.err()?.1)),
            Err(error) => Some(code_of(&error)),
        };
        match failure {
            None | Some(Code::TopicAlreadyExists) => Ok(()),
            Some(code) => Err(self
                .connection
                .explain(&format!("create the marker topic {topic:?}"), code)
                .with_hint("create it with one partition and cleanup.policy=compact")),
        }
    }

    /// The latest committed marker. Until older producers are fenced, a later one may follow.
    pub(super) fn last_marker(&self, topic: &str) -> Result<Option<Marker>> {
        let offset = |at| self.connection.offsets(topic, &[0], at, REQUEST_TIMEOUT).map(|it| it[0]);
        let (first, end) = (offset(Offset::Beginning)?, offset(Offset::End)?);
        // It is near the end, unless many transactions in a row were aborted.
        let (mut start, mut span) = (end, 16);
        while start > first {
            (start, span) = (first.max(end - span), span.saturating_mul(16));
            if let Some(marker) = self.last_marker_from(topic, start)? {
                return Ok(Some(marker));
            }
        }
        Ok(None)
    }

    fn last_marker_from(&self, topic: &str, start: i64) -> Result<Option<Marker>> {
        let consumer = &self.connection.consumer;
        let failure = |code| self.connection.explain(&format!("read the topic {topic:?}"), code);
        let mut partitions = TopicPartitionList::new();
        let added = partitions.add_partition_offset(topic, 0, Offset::Offset(start));
        added.and_then(|()| consumer.assign(&partitions)).map_err(|it| failure(code_of(&it)))?;
        let (mut last, mut heard) = (None, Instant::now());
        loop {
            match consumer.poll(RETRY_PAUSE) {
                Some(Ok(record)) => {
                    (last, heard) = (record.payload().map(Vec::from), Instant::now())
                }
                Some(Err(KafkaError::PartitionEOF(_))) => break,
                Some(Err(error)) => match code_of(&error) {
                    Code::GroupAuthorizationFailed => {}
                    code if is_denied(code) || code == Code::BadMessage => {
                        return Err(failure(code));
                    }
                    _ => {}
                },
                None => {}
            }
            if heard.elapsed() > REQUEST_TIMEOUT {
                return Err(failure(Code::OperationTimedOut));
            }
        }
        consumer.unassign().map_err(|error| failure(code_of(&error)))?;
        last.map(|json| serde_json::from_slice(&json)).transpose().map_err(|cause| {
            let message =
                format!("the topic {topic:?} ends with a record that is no marker: {cause}");
            Error::new(ErrorKind::Mismatch, message).with_hint("another id for the sink")
        })
    }
}
