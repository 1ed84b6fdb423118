//! Measures the source alone beside a bare consumer on the same client, each with one thread that
//! polls. It first fills a new topic with 100-byte records.
//!
//!     cargo run --release -p resurge-kafka --example source_rate -- 127.0.0.1:9092 new-topic

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use resurge::connectors::{Discard, Generator};
use resurge::{Config, Dataflow, Result};
use resurge_kafka::{Client, KafkaSink, KafkaSource};

const RECORDS: u64 = 10_000_000;
const VALUE_BYTES: usize = 100;
const RUNS: usize = 5;

/// Each value begins with its record's number, so their sum audits a run.
fn number_of(value: Option<&[u8]>) -> u64 {
    u64::from_le_bytes(*value.and_then(<[u8]>::first_chunk).expect("each record has a number"))
}

fn run(flow: Dataflow) -> Result<()> {
    let state = tempfile::tempdir().expect("there is a folder for temporary files");
    flow.start(Config::default().parallelism(1).state_dir(state.path()))?.wait()
}

fn fill(client: &Client, topic: &str) -> Result<()> {
    let flow = Dataflow::new("fill");
    let sink = KafkaSink::<u64>::new(client, topic, topic, |number, draft| {
        draft.value().extend(number.to_le_bytes());
        draft.value().resize(VALUE_BYTES, 0);
        Ok(())
    });
    flow.source("numbers", Generator::new(RECORDS, |number| number)).sink("topic", sink);
    run(flow)
}

fn read_by_source(client: &Client, topic: &str) -> Result<u64> {
    let (flow, sum) = (Dataflow::new("read"), Arc::new(AtomicU64::new(0)));
    let total = Arc::clone(&sum);
    flow.source("topic", KafkaSource::new(client, topic).bounded())
        .map(move |message| total.store(total.load(Relaxed) + number_of(message.value()), Relaxed))
        .sink("nowhere", Discard::new());
    run(flow).map(|()| sum.load(Relaxed))
}

/// It has the source's settings, without which it would be slower.
fn read_bare(brokers: &str, topic: &str) -> rdkafka::error::KafkaResult<u64> {
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("group.id", "bare")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("check.crcs", "true")
        .set("fetch.queue.backoff.ms", "5")
        .set("fetch.wait.max.ms", "100")
        .create()?;
    let mut partitions = TopicPartitionList::new();
    let metadata = consumer.fetch_metadata(Some(topic), Duration::from_secs(10))?;
    for partition in metadata.topics()[0].partitions() {
        partitions.add_partition_offset(topic, partition.id(), Offset::Offset(0))?;
    }
    consumer.assign(&partitions)?;
    consumer.iter().take(RECORDS as usize).map(|record| Ok(number_of(record?.payload()))).sum()
}

/// Million records a second, from the client's start to its end.
fn rate(read: impl FnOnce() -> u64) -> f64 {
    let start = Instant::now();
    assert_eq!(read(), RECORDS * (RECORDS - 1) / 2, "a record was lost or doubled");
    RECORDS as f64 / start.elapsed().as_secs_f64() / 1e6
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [brokers, topic] = &arguments[..] else { panic!("usage: source_rate HOST:PORT TOPIC") };
    let client = Client::new(brokers);
    let start = Instant::now();
    fill(&client, topic)?;
    println!(
        "the sink wrote {:.2} million a second",
        RECORDS as f64 / start.elapsed().as_secs_f64() / 1e6
    );
    for _ in 0..RUNS {
        let bare = rate(|| read_bare(brokers, topic).expect("the bare consumer reads"));
        let source = rate(|| read_by_source(&client, topic).expect("the source reads"));
        println!(
            "bare {bare:.2}, source {source:.2} million a second: {:.0}%",
            100.0 * source / bare
        );
    }
    Ok(())
}
