//! The `latency` scenario: an open loop, with each record timed from when it was due.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use resurge_cli::{EngineFlags, Failure, Result, units};
use resurge_workload::WorkloadFlags;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::flags::params_with_workload;
use super::{Measurement, Scenario};
use crate::results::Params;

#[derive(Args, Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Latency {
    /// Records due per second, all sources together
    #[arg(long, value_name = "RECORDS_PER_S", default_value = "1M")]
    #[arg(value_parser = units::count_up_to::<1_000_000_000>)]
    pub rate: u64,
    /// How long records fall due
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = units::positive_duration)]
    pub duration: Duration,
    /// Halfway through, put one of Resurge's consumers to sleep, to see that the percentiles show it
    #[arg(long, value_name = "DURATION", value_parser = units::positive_duration)]
    pub stall: Option<Duration>,
    /// Write every run's histogram to this HdrHistogram interval log
    #[arg(long, value_name = "FILE")]
    pub hlog: Option<PathBuf>,
    #[command(flatten)]
    pub workload: WorkloadFlags,
    #[command(flatten)]
    pub engine: EngineFlags,
}

impl Scenario for Latency {
    const NAME: &str = "latency";

    fn params(&self) -> Params {
        params_with_workload(
            &self.workload,
            json!({
                "rate": self.rate,
                "duration_s": self.duration.as_secs_f64(),
                "parallelism": self.engine.tasks(),
            }),
        )
    }

    fn check(&self) -> Result<()> {
        if self.workload.input.is_some() {
            return Err(Failure::usage(
                "latency cannot replay a file: a row has no time when it is due",
            )
            .with_hint("--record-size and --keys like the file's"));
        }
        Ok(())
    }

    fn conclude(&self, measurement: &mut Measurement) -> Result<()> {
        let latencies = measurement.latencies.iter().flat_map(|histogram| {
            [("p50_s", 0.5), ("p99_s", 0.99), ("p999_s", 0.999), ("max_s", 1.0)].map(
                |(name, quantile)| {
                    (name.into(), histogram.value_at_quantile(quantile) as f64 / 1e9)
                },
            )
        });
        measurement.metrics.extend(latencies);
        Ok(())
    }

    fn hlog(&self) -> Option<&Path> {
        self.hlog.as_deref()
    }
}
