//! One task's consumer. It hands on only what is known to come from the topic that the job began on.
//!
//! librdkafka goes on at the same offsets in a topic that was deleted and made anew. So records are
//! taken a round at a time, and the topic's id is looked up after each round.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Offset, TopicPartitionList};
use resurge::{Error, ErrorKind, Result};

use super::KafkaSource;
use super::plan::{check_offset, look_up};
use super::split::{Position, Split};
use crate::connection::{Connection, REQUEST_TIMEOUT};
use crate::reports::{code_of, is_denied};

/// Also the longest that the end of the job goes unnoticed.
const POLL_TIMEOUT: Duration = Duration::from_millis(50);
/// A slow trickle of records must not cost the brokers a look-up for each.
const ROUND_TIME_MIN: Duration = Duration::from_millis(5);
/// A round costs a trip to a broker, so these limit the rate over a slow network.
const ROUND_EVENTS_MAX: usize = 16_384;
const ROUND_BYTES_MAX: usize = 8 << 20;

pub(super) type Round<'a> = VecDeque<Result<BorrowedMessage<'a>, KafkaError>>;

pub(super) struct Fetcher<'a> {
    source: &'a KafkaSource,
    /// Any of the task's, for the topic's id.
    split: &'a Split,
    end_check: &'a dyn Fn() -> Result<()>,
    connection: Connection,
}

impl<'a> Fetcher<'a> {
    pub(super) fn open(
        source: &'a KafkaSource,
        split: &'a Split,
        end_check: &'a dyn Fn() -> Result<()>,
    ) -> Result<Self> {
        Ok(Self { source, split, end_check, connection: Connection::open(&source.client)? })
    }

    /// Adds what the consumer has to `round`, which stays empty if nothing comes soon. `previous` is
    /// when the round before began.
    pub(super) fn next_round<'b>(
        &'b self,
        round: &mut Round<'b>,
        previous: &mut Instant,
    ) -> Result<()> {
        (self.end_check)()?;
        let consumer = &self.connection.consumer;
        let Some(first) = consumer.poll(POLL_TIMEOUT) else { return Ok(()) };
        let (mut first, mut bytes, mut has_waited) = (Some(first), 0, false);
        while round.len() < ROUND_EVENTS_MAX && bytes < ROUND_BYTES_MAX {
            if let Some(event) = first.take().or_else(|| consumer.poll(Duration::ZERO)) {
                bytes += event.as_ref().map_or(0, |record| record.key_len() + record.payload_len());
                round.push_back(event);
            } else if std::mem::replace(&mut has_waited, true) {
                break;
            } else {
                std::thread::sleep(ROUND_TIME_MIN.saturating_sub(previous.elapsed()));
            }
        }
        *previous = Instant::now();
        self.check_topic().map(drop)
    }

    /// Gives the number of partitions. It waits for the brokers for as long as it takes.
    pub(super) fn check_topic(&self) -> Result<i32> {
        let (client, mut has_waited) = (&self.source.client, false);
        let found = loop {
            match look_up(self.source, std::slice::from_ref(self.split), self.end_check) {
                Err(error) if error.kind() == ErrorKind::Io => {
                    // Each task would say the same, so only the one with the first partition does.
                    if !std::mem::replace(&mut has_waited, true) && self.split.index == 0 {
                        client.notice(&format!("{error}; waiting"));
                    }
                    std::thread::sleep(POLL_TIMEOUT);
                    (self.end_check)()?;
                }
                found => break found?,
            }
        };
        Ok(found.partitions)
    }

    fn list(&self, positions: &[Position]) -> TopicPartitionList {
        Position::list(&self.source.topic, positions.iter().copied())
    }

    pub(super) fn assign(&self, positions: &[Position]) -> Result<()> {
        self.connection.refresh(&self.source.topic, REQUEST_TIMEOUT);
        let assigned = self.connection.consumer.incremental_assign(&self.list(positions));
        assigned.map_err(|error| self.failure(&error))
    }

    pub(super) fn stop_fetching(&self, position: Position) -> Result<()> {
        self.connection
            .consumer
            .pause(&self.list(&[position]))
            .map_err(|error| self.failure(&error))
    }

    /// Each partition, and the offset after all that the rounds have taken or passed over.
    pub(super) fn consumed(&self) -> Result<Vec<(i32, i64)>> {
        let list = self.connection.consumer.position().map_err(|error| self.failure(&error))?;
        let known = list.elements().into_iter().filter_map(|it| match it.offset() {
            Offset::Offset(next) => Some((it.partition(), next)),
            _ => None,
        });
        Ok(known.collect())
    }

    /// Fails for an error that the consumer would not get past, or would get past by skipping.
    pub(super) fn judge(&self, error: &KafkaError, positions: &[Position]) -> Result<()> {
        self.connection.reports().check_refusal(&self.source.client)?;
        match code_of(error) {
            Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation => {
                self.check_offsets(positions)?;
                Err(self.failure(error))
            }
            // The group is only for `confirm`, which reports this.
            Code::GroupAuthorizationFailed => Ok(()),
            code if is_denied(code) || matches!(error, KafkaError::MessageConsumptionFatal(_)) => {
                Err(self.failure(error))
            }
            // After one of these, librdkafka goes on with the next batch of records.
            Code::BadMessage
            | Code::BadCompression
            | Code::NotImplemented
            | Code::InvalidMessage
            | Code::MessageSizeTooLarge
            | Code::UnsupportedCompressionType => Err(self.failure(error)),
            _ => Ok(()),
        }
    }

    fn check_offsets(&self, positions: &[Position]) -> Result<()> {
        let numbers = Vec::from_iter(positions.iter().map(|position| position.partition));
        let monitor = self.source.monitor()?;
        let offsets = |at| monitor.offsets(&self.source.topic, &numbers, at, REQUEST_TIMEOUT);
        let held = offsets(Offset::Beginning)?.into_iter().zip(offsets(Offset::End)?);
        (positions.iter().zip(held)).try_for_each(|(position, (first, end))| {
            check_offset(self.source, position, first, end)
        })
    }

    fn failure(&self, error: &KafkaError) -> Error {
        let reason = self.connection.reports().with(|it| it.error.take());
        let reason = reason.map_or(error.to_string(), |(_, reason)| reason);
        let message = format!("cannot read the topic {:?}: {reason}", self.source.topic);
        Error::new(ErrorKind::Input, message)
    }
}
