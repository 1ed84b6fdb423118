//! The `recovery` scenario: how soon a killed job is safe again, and how soon it has caught up.

use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{CommonFlags, Engine, Peers, Scenario, WorkloadFlags};
use crate::cli::{EngineFlags, Failure, Result, units};
use crate::results::Params;

#[derive(Args, Clone, Debug, Serialize, Deserialize)]
pub struct Recovery {
    /// Bytes of records queued when the job is killed
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = units::size)]
    pub in_flight: u64,
    /// Parallelism before the crash
    #[arg(long, value_name = "P", default_value = "2", value_parser = units::parallelism)]
    pub from: usize,
    /// Parallelism after the crash
    #[arg(long, value_name = "P", default_value = "3", value_parser = units::parallelism)]
    pub to: usize,
    /// Slow the restored consumer, all tasks together, until the first checkpoint is complete
    #[arg(long, value_name = "RECORDS_PER_S", value_parser = units::positive_count)]
    pub throttle: Option<u64>,
    /// Kills in all; each after the first strikes while the job recovers
    #[arg(long, value_name = "N", default_value = "1", value_parser = units::count_up_to::<10_000>)]
    pub crashes: u64,
    /// Evict the checkpoint from the page cache before the restore
    #[arg(long)]
    pub cold: bool,
    #[command(flatten)]
    pub workload: WorkloadFlags,
    #[command(flatten)]
    pub engine: EngineFlags,
}

impl Scenario for Recovery {
    const NAME: &str = "recovery";

    fn params(&self) -> Params {
        self.workload.params_with(json!({
            "in_flight": self.in_flight,
            "from": self.from,
            "to": self.to,
            "throttle": self.throttle,
            "crashes": self.crashes,
            "cache": if self.cold { "cold" } else { "warm" },
        }))
    }

    fn peers(engine: Engine, _flags: &CommonFlags) -> Result<Peers<Self>> {
        Err(Failure::usage(format!("{} does not run this scenario", engine.name())))
    }
}
