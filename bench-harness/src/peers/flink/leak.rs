//! `leak` on Flink: its live heap after a full collection, as splits finish.

use serde::Deserialize;
use serde_json::json;

use super::protocol::{Finished, Kind, Workload, seconds};
use super::settings::{Mode, Settings};
use super::{Demand, FlinkFlags, FlinkScenario, Trial, unsupported};
use crate::cli::Result;
use crate::results::Growth;
use crate::scenario::{Cycle, Leak, Measurement, params};

/// Millions of splits would exhaust the heap before there was a figure.
const MOST_SPLITS: u64 = 200_000;

#[derive(Deserialize)]
struct Churned {
    finished: Finished,
    /// After each step.
    heap_bytes: Vec<f64>,
    working_nanos: u64,
}

impl FlinkScenario for Leak {
    fn demand(&self) -> Demand<'_> {
        Demand::new(Leak::LANES, &self.engine)
    }

    fn refuse(&self, flags: &FlinkFlags) -> Result<()> {
        unsupported([
            (self.cycle != Cycle::Splits, "a --cycle other than splits"),
            (flags.cluster.is_some(), "leak on an existing cluster, whose heap it cannot read"),
        ])
    }

    fn settings(&self, mode: Mode) -> Settings {
        Settings::job(mode.backend, &self.engine)
    }

    fn measure(&self, trial: &mut Trial<'_>) -> Result<Measurement> {
        let (settings, splits) = (self.settings(trial.mode), self.splits.min(MOST_SPLITS));
        let workload = Workload {
            kind: Kind::Leak,
            parallelism: self.engine.tasks(),
            seed: self.seed.cast_signed(),
            keys: Leak::LANES,
            splits: Leak::LANES,
            record_size: Leak::RECORD_BYTES,
            lap_records: Leak::RECORDS_PER_SPLIT,
            steps: Leak::steps(splits).collect(),
            ..Workload::default()
        };
        let warm_up = Workload { steps: vec![splits / 2], ..workload.clone() };
        trial.session.warm_up(&warm_up, &settings, trial.deadline)?;
        let churned: Churned = trial.session.run(&workload, &settings, trial.deadline)?;
        let mut growth = Growth::per("split");
        for (done, bytes) in Leak::steps(splits).zip(churned.heap_bytes) {
            growth.note(done, "heap_bytes", bytes);
        }
        let mut measurement = Measurement {
            metrics: growth.judge(),
            audit: churned.finished.audit(),
            params: params(json!({"splits_run": splits})),
            growth: Some(growth),
            ..Measurement::default()
        };
        measurement.set("splits_per_s", splits as f64 / seconds(churned.working_nanos));
        Ok(measurement)
    }
}
