//! `throughput` on Flink.

use std::time::Duration;

use super::protocol::{Kind, Workload, seconds};
use super::settings::{Mode, Settings};
use super::{Demand, FlinkFlags, FlinkScenario, Trial, replay_on_cluster, unsupported};
use crate::cli::Result;
use crate::scenario::{Measurement, Throughput};

/// Long enough for the optimizing compiler to finish beside a job that takes every core.
pub const WARM_UP: Duration = Duration::from_secs(4);

impl FlinkScenario for Throughput {
    fn demand(&self) -> Demand<'_> {
        Demand::new(self.workload.keys, &self.engine)
    }

    fn refuse(&self, flags: &FlinkFlags) -> Result<()> {
        unsupported([replay_on_cluster(&self.workload, flags)])
    }

    fn settings(&self, mode: Mode) -> Settings {
        Settings::job(mode.backend, &self.engine)
    }

    fn measure(&self, trial: &mut Trial<'_>) -> Result<Measurement> {
        let settings = self.settings(trial.mode);
        let stream = trial.session.stream(&self.workload, self.engine.tasks())?;
        let endless = Workload::of(Kind::Throughput, &stream, self.engine.tasks());
        let lasting =
            |time: Duration| Workload { duration_nanos: time.as_nanos(), ..endless.clone() };
        trial.session.warm_up(&lasting(WARM_UP), &settings, trial.deadline)?;
        let workload = match self.records {
            Some(records) => Workload { records, ..endless },
            None => lasting(self.duration),
        };
        let (finished, mut measurement) = trial.time(&workload, &settings)?;
        if let Some((began, ended)) =
            finished.first("first_emitted_at").zip(finished.last("ended_at"))
        {
            measurement.set("records_per_s", measurement.audit.records as f64 / (ended - began));
        }
        measurement.set("checkpoints", finished.checkpoints());
        if trial.session.is_local() {
            measurement.set("cpu_s", seconds(finished.cpu_nanos));
        }
        Ok(measurement)
    }
}
