//! The benchmark scenarios: their flags, and the runner that sweeps them over the engines.

mod checkpoint;
mod failover;
mod flags;
pub(crate) mod flink_flags;
pub(crate) mod kafka_streams_flags;
mod latency;
mod leak;
mod measurement;
mod nexmark;
mod order;
mod peer;
mod progress;
mod recovery;
mod result_builder;
mod runner;
mod throughput;
mod topic_throughput;

pub(crate) use checkpoint::Checkpoint;
pub(crate) use failover::{Backlog, Failover};
pub(crate) use flags::{CommonFlags, Engine, ScenarioFlags, command_words};
pub(crate) use latency::Latency;
pub(crate) use leak::{Cycle, Leak};
pub(crate) use measurement::Measurement;
pub(crate) use nexmark::Nexmark;
pub(crate) use peer::{Peer, Peers, Scenario, Trial, params};
pub(crate) use recovery::Recovery;
pub(crate) use runner::{EnginePeer, run};
pub(crate) use throughput::Throughput;
pub(crate) use topic_throughput::TopicThroughput;
