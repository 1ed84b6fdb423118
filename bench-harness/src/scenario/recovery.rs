//! The `recovery` scenario: how soon a killed job is safe again, and how soon it has caught up.

use std::path::PathBuf;

use clap::Args;
use resurge_cli::{EngineFlags, Failure, Result, units};
use resurge_workload::WorkloadFlags;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::flags::params_with_workload;
use super::{Engine, Measurement, Scenario};
use crate::results::Params;

#[derive(Args, Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Recovery {
    /// Bytes of records queued when the job is killed
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = units::size)]
    pub in_flight: u64,
    /// Parallelism before the crash
    #[arg(long, value_name = "P", default_value = "2", value_parser = units::parallelism)]
    pub from: usize,
    /// Parallelism after the crash
    #[arg(long, value_name = "P", default_value = "3", value_parser = units::parallelism)]
    pub to: usize,
    /// Pad the keyed state to this size, every key alike
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    pub state_size: Option<u64>,
    /// Keep the checkpoints in a scratch folder under this one, and not under --work-dir
    #[arg(long, value_name = "DIR|s3://…")]
    pub state: Option<PathBuf>,
    /// Slow the restored consumer, all tasks together, until a checkpoint has saved progress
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

impl Recovery {
    /// The bytes that each of `keys` keys carries in its state, beside its audit.
    pub(crate) fn padding_bytes(&self, keys: u64) -> u64 {
        self.state_size.unwrap_or_default().div_ceil(keys)
    }

    /// How many records of this mean size make the backlog.
    pub(crate) fn backlog_records(&self, mean_size: f64) -> u64 {
        ((self.in_flight as f64 / mean_size).round() as u64).max(1)
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.state.as_deref().is_some_and(resurge::internals::is_url)
    }

    fn is_missed_by(&self, bytes: f64) -> bool {
        (bytes - self.in_flight as f64).abs() > 0.1 * self.in_flight as f64
    }
}

impl Scenario for Recovery {
    const NAME: &str = "recovery";
    const ACROSS_PROCESSES: &[Engine] = &[Engine::Resurge];

    fn params(&self) -> Params {
        params_with_workload(
            &self.workload,
            json!({
                "in_flight": self.in_flight,
                "from": self.from,
                "to": self.to,
                "processes": self.engine.processes,
                "state_size": self.state_size,
                "state": self.state.as_ref().map(|path| path.to_string_lossy()),
                "throttle": self.throttle,
                "crashes": self.crashes,
                "cache": if self.cold { "cold" } else if self.is_remote() { "remote" } else { "warm" },
            }),
        )
    }

    fn check(&self) -> Result<()> {
        if let Some(tasks) = self.engine.parallelism {
            return Err(Failure::usage(
                "recovery has one parallelism before the crash and one after",
            )
            .with_hint(format!("--from {tasks} --to {tasks} in place of --parallelism")));
        }
        self.engine.check_shared("--from", self.from)?;
        self.engine.check_shared("--to", self.to)?;
        if self.cold && self.is_remote() {
            return Err(Failure::usage("--cold cannot empty the caches of an object store")
                .with_hint("a local folder for --state, or no --cold"));
        }
        let size = self.workload.record_size;
        let nearest = (self.in_flight.saturating_add(size / 2) / size).max(1).saturating_mul(size);
        if self.in_flight == 0 || self.workload.input.is_none() && self.is_missed_by(nearest as f64)
        {
            return Err(Failure::usage(format!(
                "no number of {size}-byte records comes within 10% of {} bytes in flight",
                self.in_flight
            ))
            .with_hint(format!("--in-flight {nearest}, or another --record-size")));
        }
        self.workload.check()
    }

    fn conclude(&self, measurement: &mut Measurement) -> Result<()> {
        let [restored, ready_s, drained_s] = ["in_flight_bytes", "ready_s", "drained_s"]
            .map(|name| measurement.metrics.get(name).copied());
        let restored = restored.unwrap_or_default();
        if self.is_missed_by(restored) {
            return Err(Failure::new(format!(
                "{restored} bytes were in flight, which misses the {} asked for by over 10%",
                self.in_flight
            )));
        }
        if let Some((ready_s, drained_s)) = ready_s.zip(drained_s) {
            measurement.set("recovery_bytes_per_s", restored / drained_s);
            measurement.set("drained_after_ready_s", (drained_s - ready_s).max(0.0));
        }
        Ok(())
    }
}
