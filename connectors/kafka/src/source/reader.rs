//! One task's thread: packs what it fetches into batches, and watches its partitions.

use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::error::RDKafkaErrorCode as Code;
use resurge::connectors::Feed;
use resurge::{Result, Watermark};

use super::batch::Batch;
use super::fetcher::{Fetcher, Round};
use super::partitions::{Activity, Partition, Partitions};
use super::split::Split;
use super::{KafkaSource, TimeOf};
use crate::connection::Connection;
use crate::native::Fetched;

/// How often to look for new and idle partitions.
const WATCH_EVERY: Duration = Duration::from_secs(1);

pub(super) fn read(source: &KafkaSource, splits: &[Split], feed: &mut Feed<Batch>) -> Result<()> {
    let partitions = Partitions::of(splits);
    let positions = partitions.unfinished_positions();
    if positions.is_empty() {
        return Ok(());
    }
    let (end_check, connection) = (feed.end_check(), Connection::open(&source.client)?);
    let fetcher = Fetcher::new(source, &splits[0], &end_check, &connection);
    fetcher.assign(&positions)?;
    Reader { source, splits, fetcher, feed, time_of: (source.time_of)(), partitions }.run()
}

struct Reader<'a> {
    source: &'a KafkaSource,
    splits: &'a [Split],
    fetcher: Fetcher<'a>,
    feed: &'a mut Feed<Batch>,
    time_of: TimeOf,
    partitions: Partitions,
}

impl<'a> Reader<'a> {
    fn run(mut self) -> Result<()> {
        let (mut round, mut fetched, mut watched) = (Round::new(), Instant::now(), Instant::now());
        while self.partitions.unfinished().next().is_some() {
            self.fetcher.next_round(&mut round, &mut fetched)?;
            while let Some(event) = round.pop_front() {
                match event.code() {
                    Code::NoError => self.send_records(event, &mut round)?,
                    Code::PartitionEOF => self.catch_up(event.partition(), event.offset())?,
                    _ => self.fetcher.judge(&event, &self.partitions.unfinished_positions())?,
                }
            }
            if watched.elapsed() >= WATCH_EVERY {
                self.fetcher.check_connection()?;
                self.adopt_partitions()?;
                self.find_idle_partitions()?;
                watched = Instant::now();
            }
        }
        Ok(())
    }

    /// Sends `first`, with those behind it in the round that are of its partition.
    fn send_records(&mut self, first: Fetched<'a>, round: &mut Round<'a>) -> Result<()> {
        let number = first.partition();
        let partition = self.partitions.get(number);
        let (split, mut position) = (partition.split, partition.position);
        if position.is_finished() {
            return Ok(());
        }
        let (lateness, time_of) = (self.source.lateness, &mut self.time_of);
        self.feed.fill(split, |batch| {
            batch.clear(&self.source.topic);
            let mut next = Some(first);
            while let Some(record) = next.take() {
                if let Some(end) = position.end.filter(|&end| record.offset() >= end) {
                    position.next = end;
                    break;
                }
                batch.push(&record, &mut position, |message, clock| {
                    let timed = lateness.and_then(|lateness| Some((time_of(message)?, lateness)));
                    timed.is_none_or(|(time, lateness)| clock.admit(time, lateness))
                });
                if !batch.is_full()
                    && round
                        .front()
                        .is_some_and(|it| it.code() == Code::NoError && it.partition() == number)
                {
                    next = round.pop_front();
                }
            }
            let partition = self.partitions.get(number);
            (partition.position, partition.activity) = (position, Activity::Reading);
            (batch.end, batch.watermark) = (position, self.partitions.watermark());
            Ok(())
        })?;
        if position.is_finished() { self.fetcher.stop_fetching(position) } else { Ok(()) }
    }

    /// Sends a batch of no records, which only updates a partition's position and the watermark.
    fn send_position(&mut self, number: i32, watermark: Watermark) -> Result<()> {
        let partition = self.partitions.get(number);
        self.feed.fill(partition.split, |batch| {
            batch.clear(&self.source.topic);
            (batch.end, batch.watermark) = (partition.position, watermark);
            Ok(())
        })
    }

    /// The last offsets before `end` hold no record if they are a transaction's marker, were aborted,
    /// or have been compacted away. The position passes them, so that the partition's lag is 0.
    fn catch_up(&mut self, number: i32, end: i64) -> Result<()> {
        let Partition { position, activity, .. } = self.partitions.get(number);
        if *activity == Activity::Reading {
            *activity = Activity::CaughtUp(Instant::now());
        }
        let end = position.end.map_or(end, |bound| bound.min(end));
        if end <= position.next {
            return Ok(());
        }
        position.next = end;
        if position.is_finished() {
            self.fetcher.stop_fetching(*position)?;
        }
        self.send_position(number, self.partitions.watermark())
    }

    fn adopt_partitions(&mut self) -> Result<()> {
        let count = self.fetcher.check_topic()?;
        if self.source.is_bounded {
            return Ok(());
        }
        for position in self.partitions.adopt(self.splits, count) {
            self.fetcher.assign(&[position])?;
            self.send_position(position.partition, self.partitions.watermark())?;
        }
        Ok(())
    }

    /// Silence alone shows nothing: records may wait in the consumer's queue, or at a broker that is
    /// down. If the brokers do not say where the partitions end, the next call asks again.
    fn find_idle_partitions(&mut self) -> Result<()> {
        let KafkaSource { topic, idle_after, .. } = self.source;
        let silent = self.partitions.silent_for(*idle_after);
        let ends = self.source.monitor()?.offsets(topic, &silent, Offset::End, WATCH_EVERY);
        for (number, end) in silent.into_iter().zip(ends.unwrap_or_default()) {
            let partition = self.partitions.get(number);
            if partition.position.next >= end {
                partition.activity = Activity::Idle;
                // The order in which partitions fall silent must not decide how far time gets.
                if self.partitions.watermark() == Watermark::Idle {
                    self.send_position(number, self.partitions.highest_watermark())?;
                }
                self.send_position(number, self.partitions.watermark())?;
            }
        }
        Ok(())
    }
}
