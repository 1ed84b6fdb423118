//! The `failover` scenario: a job runs at a constant rate, and is hit while it runs.

use std::time::Duration;

use clap::Args;
use resurge_cli::{EngineFlags, Failure, Result, units};
use resurge_failover::{Fault, Workload};
use resurge_workload::KeyDistribution;
use serde_json::json;

use super::kafka_streams_flags::KafkaStreamsFlags;
use super::{Engine, Scenario, params};
use crate::results::Params;

/// With fewer, a task might own no key, and so never be seen to process a record.
const KEYS_PER_TASK_MIN: u64 = 32;

#[derive(Args, Clone, Debug)]
pub(crate) struct Failover {
    /// Records fall due at this rate, through the outage too
    #[arg(long, value_name = "RECORDS_PER_S", default_value = "200k", value_parser = units::count_up_to::<1_000_000_000>)]
    pub rate: u64,
    /// How long each run lasts, or longer until the job has caught up
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = units::positive_duration)]
    pub duration: Duration,
    /// What hits the job
    #[arg(long, value_name = "KIND", default_value = "kill")]
    pub fault: Fault,
    /// Faults in each run, at seeded random moments
    #[arg(long, value_name = "N", default_value = "1", value_parser = units::count_up_to::<10_000>)]
    pub faults: u64,
    /// The job
    #[arg(long, value_name = "NAME", default_value = "count")]
    pub workload: Workload,
    /// Distinct keys, for count
    #[arg(long, value_name = "N", default_value = "100k")]
    #[arg(value_parser = units::count_up_to::<{ u32::MAX as u64 }>)]
    pub keys: u64,
    /// The order of the keys, for count
    #[arg(long, value_name = "NAME", default_value = "turn")]
    pub key_distribution: KeyDistribution,
    /// Pads each key's state so that all of it has this size, for count
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    pub state_size: Option<u64>,
    /// Parallelism before the first fault
    #[arg(long, value_name = "P", default_value = "2", value_parser = units::parallelism)]
    pub from: usize,
    /// Parallelism after it
    #[arg(long, value_name = "P", default_value = "2", value_parser = units::parallelism)]
    pub to: usize,
    /// Varies the keys and the moments of the faults
    #[arg(long, value_name = "N", default_value = "0", value_parser = clap::value_parser!(u64).range(..1 << 53))]
    pub seed: u64,
    /// Read and write Kafka topics, for count. This is implied by --engine kafka-streams
    #[arg(long)]
    pub topics: bool,
    /// Only `topic-throughput` has one.
    #[arg(skip)]
    pub backlog: Option<Backlog>,
    #[command(flatten)]
    pub engine: EngineFlags,
    #[command(flatten)]
    pub kafka_streams: KafkaStreamsFlags,
}

/// Records that the job works through as fast as it can, with no fault.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backlog {
    pub warm_up_records: u64,
    pub timed_records: u64,
}

impl Failover {
    pub(crate) fn interval(&self) -> Duration {
        self.engine.checkpoint_every.0.expect("`check` refuses a job without checkpoints")
    }
}

impl Scenario for Failover {
    const NAME: &str = "failover";
    const TAKES_EXTERNAL_PEERS: bool = true;

    fn params(&self) -> Params {
        let is_count = self.workload == Workload::Count;
        params(json!({
            "workload": self.workload,
            "rate": self.rate,
            "duration_s": self.duration.as_secs_f64(),
            "fault": self.fault,
            "faults": self.faults,
            "keys": is_count.then_some(self.keys),
            "key_distribution": is_count.then_some(self.key_distribution),
            "state_size": self.state_size,
            "from": self.from,
            "to": self.to,
            "checkpoint_every_s": self.engine.checkpoint_every.as_setting(),
            "seed": self.seed,
            "topics": self.topics.then_some(true),
        }))
    }

    fn suit(&mut self, engines: &[Engine]) {
        self.topics |= engines.contains(&Engine::KafkaStreams);
    }

    fn check(&self) -> Result<()> {
        let records = self.rate as f64 * self.duration.as_secs_f64();
        if self.workload == Workload::Count
            && self.state_size.is_none()
            && self.backlog.is_none()
            && records < self.keys as f64
        {
            resurge_cli::notice!(
                "notice: few keys will repeat, so the audit could miss lost state\n  try: fewer --keys"
            );
        }
        // On topics a task must also own a key of each partition, to see how far each has come.
        let tasks = self.from.max(self.to) as u64;
        let least_keys = KEYS_PER_TASK_MIN * tasks * if self.topics { tasks } else { 1 };
        let is_alone = self.from < 2 || (self.to < 2 && self.faults > 1);
        let (problem, hint) = if self.engine.checkpoint_every.0.is_none_or(|it| it.as_millis() == 0)
        {
            (
                "a job commits its output with its checkpoints",
                "--checkpoint-every 1ms or more".into(),
            )
        } else if self.engine.parallelism.is_some() {
            (
                "this scenario has a parallelism before the fault and one after it",
                "--from and --to".into(),
            )
        } else if self.fault != Fault::Kill && is_alone {
            (
                "this fault hits one of two processes, and each needs a task",
                "--from 2 --to 2, or more".into(),
            )
        } else if self.workload != Workload::Count && self.state_size.is_some() {
            ("a query's state has the size that its windows give it", "--workload count".into())
        } else if self.workload != Workload::Count && self.topics {
            ("only `count` runs on topics", "--workload count".into())
        } else if self.keys < least_keys {
            ("with so few keys a task may have none", format!("--keys {least_keys} or more"))
        } else if self.state_size.is_some_and(|bytes| bytes / self.keys > 1 << 29) {
            ("a key's state would be over 512 MiB", "more --keys".into())
        } else {
            return Ok(());
        };
        Err(Failure::usage(problem).with_hint(hint))
    }
}
