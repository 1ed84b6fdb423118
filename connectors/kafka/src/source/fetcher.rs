//! One task's consumer. It hands on only what is known to come from the topic that the job began on.
//!
//! librdkafka goes on at the same offsets in a topic that was deleted and made anew. So records are
//! taken a round at a time, and the topic's id is looked up after each round.

use std::collections::VecDeque;
use std::fmt::Display;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};
use resurge::{Error, ErrorKind, Result};

use super::KafkaSource;
use super::plan::{check_offset, look_up};
use super::split::{Position, Split};
use crate::connection::{Connection, REQUEST_TIMEOUT};
use crate::native::{Fetched, RecordQueue};
use crate::reports::is_denied;

/// Also the longest that the end of the job goes unnoticed.
const POLL_TIMEOUT: Duration = Duration::from_millis(50);
/// A slow trickle of records must not cost the brokers a look-up for each.
const ROUND_TIME_MIN: Duration = Duration::from_millis(5);
/// A round costs a trip to a broker, so these limit the rate over a slow network.
const ROUND_EVENTS_MAX: usize = 16_384;
const ROUND_BYTES_MAX: usize = 8 << 20;

pub(super) type Round<'a> = VecDeque<Fetched<'a>>;

pub(super) struct Fetcher<'a> {
    source: &'a KafkaSource,
    /// Any of the task's, for the topic's id.
    split: &'a Split,
    end_check: &'a dyn Fn() -> Result<()>,
    connection: &'a Connection,
    queue: RecordQueue<'a>,
}

impl<'a> Fetcher<'a> {
    pub(super) fn new(
        source: &'a KafkaSource,
        split: &'a Split,
        end_check: &'a dyn Fn() -> Result<()>,
        connection: &'a Connection,
    ) -> Self {
        let queue = RecordQueue::new(connection.consumer.client().native_client());
        Self { source, split, end_check, connection, queue }
    }

    /// Fills `round`, which stays empty if nothing comes soon. `previous` is when the round before
    /// was taken.
    pub(super) fn next_round(&self, round: &mut Round<'a>, previous: &mut Instant) -> Result<()> {
        (self.end_check)()?;
        if self.queue.take(POLL_TIMEOUT, round) == 0 {
            return Ok(());
        }
        let (mut bytes, mut has_waited) = (0, false);
        while round.len() < ROUND_EVENTS_MAX && bytes < ROUND_BYTES_MAX {
            let taken = self.queue.take(Duration::ZERO, round);
            let sizes = round.iter().rev().take(taken).map(|it| it.value().map_or(0, <[u8]>::len));
            bytes += sizes.sum::<usize>();
            if taken == 0 {
                if std::mem::replace(&mut has_waited, true) {
                    break;
                }
                std::thread::sleep(ROUND_TIME_MIN.saturating_sub(previous.elapsed()));
            }
        }
        *previous = Instant::now();
        self.check_topic().map(drop)
    }

    /// Fails if the brokers no longer let this client in, or it has given up.
    pub(super) fn check_connection(&self) -> Result<()> {
        self.connection.collect_reports();
        self.connection.reports().check_refusal(&self.source.client)?;
        self.connection
            .consumer
            .client()
            .fatal_error()
            .map_or(Ok(()), |(_, reason)| Err(self.failure(&reason)))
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
        positions.iter().for_each(|it| self.queue.choose(&self.source.topic, it.partition));
        let assigned = self.connection.consumer.incremental_assign(&self.list(positions));
        assigned.map_err(|error| self.failure(&error))
    }

    pub(super) fn stop_fetching(&self, position: Position) -> Result<()> {
        self.connection
            .consumer
            .pause(&self.list(&[position]))
            .map_err(|error| self.failure(&error))
    }

    /// Fails for an error that the consumer would not get past, or would get past by skipping.
    pub(super) fn judge(&self, error: &Fetched<'_>, positions: &[Position]) -> Result<()> {
        let failure = || self.failure(&String::from_utf8_lossy(error.value().unwrap_or_default()));
        match error.code() {
            Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation => {
                self.check_offsets(positions)?;
                Err(failure())
            }
            code if is_denied(code) => Err(failure()),
            // After one of these, librdkafka goes on with the next batch of records.
            Code::BadMessage
            | Code::BadCompression
            | Code::NotImplemented
            | Code::InvalidMessage
            | Code::MessageSizeTooLarge
            | Code::UnsupportedCompressionType => Err(failure()),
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

    fn failure(&self, reason: &dyn Display) -> Error {
        Error::new(
            ErrorKind::Input,
            format!("cannot read the topic {:?}: {reason}", self.source.topic),
        )
    }
}
