//! The flags that only the Kafka Streams peer reads.

use clap::{Args, ValueEnum};
use serde::Serialize;

use super::flink_flags::Collector;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Kafka Streams")]
pub(crate) struct KafkaStreamsFlags {
    /// The kind of state store
    #[arg(long = "kafka-streams-store", value_name = "STORE", default_value = "hash-map")]
    pub store: Store,
    /// The JVM's garbage collector
    #[arg(long = "kafka-streams-collector", value_name = "COLLECTOR", default_value = "parallel")]
    pub streams_collector: Collector,
    /// Any Kafka Streams setting, in place of the harness's choice; may be repeated
    #[arg(long = "kafka-streams-set", value_name = "KEY=VALUE", value_parser = setting)]
    pub streams_settings: Vec<String>,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Store {
    /// The LRU map, with room for every key
    HashMap,
    /// The usual in-memory store
    TreeMap,
    Rocksdb,
}

fn setting(text: &str) -> Result<String, &'static str> {
    let is_pair = text.split_once('=').is_some_and(|(key, _)| !key.is_empty());
    is_pair.then(|| text.into()).ok_or("expected KEY=VALUE, such as producer.linger.ms=5")
}
