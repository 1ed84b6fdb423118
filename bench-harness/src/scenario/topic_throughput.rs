//! The `topic-throughput` scenario: `failover`'s keyed count over a topic that is already full.

use std::time::Duration;

use clap::Args;
use resurge_cli::{EngineFlags, Failure, Result, units};
use resurge_failover::{Fault, Workload};
use resurge_workload::KeyDistribution;
use serde_json::json;

use super::kafka_streams_flags::KafkaStreamsFlags;
use super::{Backlog, Failover, Scenario, params};
use crate::results::Params;

/// With fewer, commit markers would be too large a share of the offsets that stop the clock.
const RECORDS_MIN: u64 = 50_000;

#[derive(Args, Clone, Debug)]
pub(crate) struct TopicThroughput {
    /// The records that are timed
    #[arg(long, value_name = "N", default_value = "5M", value_parser = units::count_up_to::<1_000_000_000>)]
    pub records: u64,
    /// The records that the job processes before those
    #[arg(long, value_name = "N", default_value = "2M", value_parser = units::count_up_to::<1_000_000_000>)]
    pub warm_up_records: u64,
    /// Distinct keys
    #[arg(long, value_name = "N", default_value = "100k")]
    #[arg(value_parser = units::count_up_to::<{ u32::MAX as u64 }>)]
    pub keys: u64,
    /// The order of the keys
    #[arg(long, value_name = "NAME", default_value = "turn")]
    pub key_distribution: KeyDistribution,
    /// Varies the keys
    #[arg(long, value_name = "N", default_value = "0", value_parser = clap::value_parser!(u64).range(..1 << 53))]
    pub seed: u64,
    #[command(flatten)]
    pub engine: EngineFlags,
    #[command(flatten)]
    pub kafka_streams: KafkaStreamsFlags,
}

impl TopicThroughput {
    /// The job as the launchers know it. Under `kill` they run all tasks in one process.
    pub(crate) fn job(&self) -> Failover {
        let tasks = self.engine.tasks();
        Failover {
            rate: 0,
            duration: Duration::ZERO,
            fault: Fault::Kill,
            faults: 0,
            workload: Workload::Count,
            keys: self.keys,
            key_distribution: self.key_distribution,
            state_size: None,
            from: tasks,
            to: tasks,
            seed: self.seed,
            topics: true,
            backlog: Some(Backlog {
                warm_up_records: self.warm_up_records,
                timed_records: self.records,
            }),
            engine: EngineFlags { parallelism: None, ..self.engine.clone() },
            kafka_streams: self.kafka_streams.clone(),
        }
    }
}

impl Scenario for TopicThroughput {
    const NAME: &str = "topic-throughput";
    const TAKES_EXTERNAL_PEERS: bool = true;

    fn params(&self) -> Params {
        params(json!({
            "records": self.records,
            "warm_up_records": self.warm_up_records,
            "keys": self.keys,
            "key_distribution": self.key_distribution,
            "parallelism": self.engine.tasks(),
            "checkpoint_every_s": self.engine.checkpoint_every.as_setting(),
            "seed": self.seed,
        }))
    }

    fn check(&self) -> Result<()> {
        if self.records < RECORDS_MIN {
            return Err(Failure::usage("so few records cannot be timed")
                .with_hint(format!("--records {RECORDS_MIN} or more")));
        }
        self.job().check()
    }
}
