//! Kafka Streams as a peer, with `exactly_once_v2`. docs/failover.md gives the reasons for its settings.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use resurge_cli::{Failure, Result};
use resurge_failover::Fault;
use serde_json::json;

use super::external::{Launch, Launches};
use super::jvm;
use super::kafka::{self, Kafka};
use crate::results::Params;
use crate::scenario::kafka_streams_flags::Store;
use crate::scenario::{Failover, params};

const SOURCES: [(&str, &str); 4] = [
    ("CountTopology.java", include_str!("CountTopology.java")),
    ("StandbyAssignor.java", include_str!("StandbyAssignor.java")),
    ("StreamsLauncher.java", include_str!("StreamsLauncher.java")),
    ("StreamsWorker.java", include_str!("StreamsWorker.java")),
];
const LEAST_HEAP_BYTES: u64 = 1 << 30;
/// A key's entries in the store, and in the cache in front of it.
const HEAP_BYTES_PER_KEY: u64 = 400;
/// How long an instance may be silent under `pause`.
const SILENCE_MS: u128 = 1000;
/// Under the other faults nothing waits for a time-out, and a short one could only go off by mistake.
const PATIENT_SILENCE_MS: u128 = 30_000;

pub(crate) fn launches() -> Result<Launches> {
    Ok(vec![Box::new(StreamsLauncher(Kafka::with_classes("Kafka-Streams", &SOURCES)?))])
}

struct StreamsLauncher(Kafka);

fn settings(point: &Failover) -> BTreeMap<String, String> {
    let (workers, interval) = (if point.fault == Fault::Kill { 1 } else { 2 }, point.interval());
    let silence = if point.fault == Fault::Pause { SILENCE_MS } else { PATIENT_SILENCE_MS };
    let is_timed_for_recovery = point.backlog.is_none();
    let own = params(json!({
        "processing.guarantee": "exactly_once_v2",
        "commit.interval.ms": interval.as_millis(),
        "num.stream.threads": point.from.div_ceil(workers),
        "task.assignor.class": "resurge.StandbyAssignor",
        "resurge.workers": workers,
        "num.standby.replicas": 1,
        "statestore.cache.max.bytes": 0,
        "enable.metrics.push": false,
        "buffered.records.per.partition": 20_000,
        "consumer.session.timeout.ms": silence,
        "producer.transaction.timeout.ms": silence + interval.as_millis(),
        // An instance hears of a rebalance by its heartbeat, and acts on it between two polls.
        "consumer.heartbeat.interval.ms": is_timed_for_recovery.then_some(20),
        "poll.ms": is_timed_for_recovery.then_some(10),
        "admin.retry.backoff.ms": 10,
    }));
    let mut settings = kafka::client_settings(point);
    settings.extend(
        own.into_iter().map(|(key, value)| {
            (key, value.as_str().map_or_else(|| value.to_string(), String::from))
        }),
    );
    let overrides = point.kafka_streams.streams_settings.iter().filter_map(|it| it.split_once('='));
    settings.extend(overrides.map(|(key, value)| (key.into(), value.into())));
    settings
}

fn heap_options(point: &Failover) -> Vec<String> {
    let state_bytes = match point.kafka_streams.store {
        Store::Rocksdb => 0,
        Store::HashMap | Store::TreeMap => {
            point.state_size.unwrap_or(0).saturating_mul(3) + point.keys * HEAP_BYTES_PER_KEY
        }
    };
    jvm::fixed_heap(state_bytes.max(LEAST_HEAP_BYTES), point.kafka_streams.streams_collector)
}

impl Launch for StreamsLauncher {
    fn takes(&self, point: &Failover) -> Result<bool> {
        if point.from != point.to {
            return Err(Failure::usage(
                "kafka-streams has a task for each partition, and cannot rescale",
            )
            .with_hint("the same --from and --to"));
        }
        Ok(true)
    }

    fn command(&self, point: &Failover, folder: &Path) -> Result<Command> {
        let worker_options = Vec::from_iter(kafka::jvm_options().chain(heap_options(point)));
        let mut command = self.0.command(folder);
        command.args(["-XX:+UseSerialGC", "resurge.StreamsLauncher", &worker_options.join(" ")]);
        command.args(json!(point.kafka_streams.store).as_str());
        command.arg(json!(settings(point)).to_string());
        Ok(command)
    }

    fn params(&self, point: &Failover) -> Params {
        params(json!({
            "store": point.kafka_streams.store,
            "collector": point.kafka_streams.streams_collector,
            "kafka_streams": settings(point),
            "jvm": {"version": self.0.java.version, "options": heap_options(point).join(" ")},
        }))
    }
}
