//! `leak` on Flink: its live heap after a full collection, as splits finish.

use resurge_cli::Result;
use resurge_workload::leak;
use serde::Deserialize;
use serde_json::json;

use super::protocol::{JobOutcome, JobSpec, Kind, seconds};
use super::settings::{Mode, Settings};
use super::{FlinkFlags, FlinkScenario, FlinkTrial, Requirements, unsupported};
use crate::results::Growth;
use crate::scenario::{Cycle, Leak, Measurement, params};

/// Millions of splits would exhaust the heap before there was a figure.
const MOST_SPLITS: u64 = 200_000;

#[derive(Deserialize)]
struct LeakOutcome {
    job: JobOutcome,
    /// The live heap after each step.
    heap_bytes: Vec<f64>,
    working_nanos: u64,
}

impl FlinkScenario for Leak {
    fn requirements(&self) -> Requirements<'_> {
        Requirements::new(leak::SLOTS, &self.engine)
    }

    fn check_supported(&self, flags: &FlinkFlags) -> Result<()> {
        unsupported([
            (self.cycle != Cycle::Splits, "a --cycle other than splits"),
            (flags.cluster.is_some(), "leak on an existing cluster, whose heap it cannot read"),
        ])
    }

    fn settings(&self, mode: Mode) -> Settings {
        Settings::job(mode, &self.engine)
    }

    fn measure(&self, trial: &mut FlinkTrial<'_>) -> Result<Measurement> {
        let (settings, splits) = (self.settings(trial.mode), self.splits.min(MOST_SPLITS));
        let spec = JobSpec {
            kind: Kind::Leak,
            parallelism: self.engine.tasks(),
            seed: self.seed.cast_signed(),
            keys: leak::SLOTS,
            splits: leak::SLOTS,
            record_size: leak::RECORD_BYTES,
            pass_records: leak::RECORDS_PER_SPLIT,
            steps: Leak::steps(splits).collect(),
            ..JobSpec::default()
        };
        let warm_up = JobSpec { steps: vec![splits / 2], ..spec.clone() };
        trial.session.warm_up(&warm_up, &settings, trial.deadline)?;
        let outcome: LeakOutcome = trial.session.run(&spec, &settings, trial.deadline)?;
        let mut growth = Growth::per("split");
        for (done, bytes) in Leak::steps(splits).zip(outcome.heap_bytes) {
            growth.note(done, "heap_bytes", bytes);
        }
        let mut measurement = Measurement {
            metrics: growth.find_leaks(),
            audit: outcome.job.audit(),
            params: params(json!({"splits_run": splits})),
            growth: Some(growth),
            ..Measurement::default()
        };
        measurement.set("splits_per_s", splits as f64 / seconds(outcome.working_nanos));
        Ok(measurement)
    }
}
