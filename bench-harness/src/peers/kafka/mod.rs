//! What the peers on Kafka topics share: the jars, the broker, and the harness's own clients.

mod broker;
mod jars;
mod topic_client;

use std::collections::BTreeMap;

pub(crate) use self::broker::Broker;
pub(crate) use self::jars::{
    Kafka, flink_connector, flink_connector_version, install, jvm_options,
};
pub(crate) use self::topic_client::TopicClient;
use crate::scenario::Failover;

/// The settings of the Java clients in every peer. docs/failover.md gives the reasons.
pub(crate) fn client_settings(point: &Failover) -> BTreeMap<String, String> {
    let both = [
        ("enable.metrics.push", "false"),
        ("receive.buffer.bytes", "-1"),
        ("send.buffer.bytes", "-1"),
        ("retry.backoff.ms", "10"),
    ];
    let own = [
        ("consumer.check.crcs", "false"),
        ("consumer.max.poll.records", "10000"),
        // A fetch that is under way holds up the first one for a partition that has just been assigned.
        ("consumer.fetch.max.wait.ms", if point.backlog.is_some() { "500" } else { "20" }),
        ("producer.batch.size", "262144"),
        ("producer.linger.ms", "100"),
    ];
    let both = ["consumer", "producer"]
        .into_iter()
        .flat_map(|client| both.map(|(key, value)| (format!("{client}.{key}"), value.into())));
    both.chain(own.map(|(key, value)| (key.into(), value.into()))).collect()
}
