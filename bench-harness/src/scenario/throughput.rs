//! The `throughput` scenario: records per second through a keyed exchange.

use std::time::Duration;

use clap::Args;
use resurge_cli::{EngineFlags, Result, units};
use resurge_workload::WorkloadFlags;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::flags::params_with_workload;
use super::{Engine, Scenario};
use crate::results::Params;

#[derive(Args, Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Throughput {
    /// Process this many records, and not for a set time
    #[arg(long, value_name = "N", value_parser = units::positive_count, conflicts_with = "duration")]
    pub records: Option<u64>,
    /// How long the sources run
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = units::positive_duration)]
    pub duration: Duration,
    /// Pad the keyed state to this size, and start the clock once every key has its state
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    pub state_size: Option<u64>,
    /// Keep evicting the state's files from the page cache
    #[arg(long)]
    pub cold: bool,
    #[command(flatten)]
    pub workload: WorkloadFlags,
    #[command(flatten)]
    pub engine: EngineFlags,
}

impl Throughput {
    /// The bytes that each of `keys` keys carries in its state, beside its audit.
    pub(crate) fn padding_bytes(&self, keys: u64) -> Option<u64> {
        self.state_size.map(|bytes| bytes.div_ceil(keys))
    }
}

impl Scenario for Throughput {
    const NAME: &str = "throughput";
    const ACROSS_PROCESSES: &[Engine] = &[Engine::Resurge, Engine::Timely];

    fn params(&self) -> Params {
        params_with_workload(
            &self.workload,
            json!({
                "records": self.records,
                "duration_s": self.records.is_none().then_some(self.duration.as_secs_f64()),
                "parallelism": self.engine.tasks(),
                "processes": self.engine.processes,
                "state_size": self.state_size,
                "cache": if self.cold { "cold" } else { "warm" },
            }),
        )
    }

    fn check(&self) -> Result<()> {
        self.engine.check_shared("--parallelism", self.engine.tasks())?;
        self.workload.check()
    }
}
