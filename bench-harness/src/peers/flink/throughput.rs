//! `throughput` on Flink.

use std::time::Duration;

use resurge_cli::Result;

use super::protocol::{JobSpec, Kind, seconds};
use super::settings::{Mode, Settings};
use super::{FlinkFlags, FlinkScenario, FlinkTrial, Requirements, replay_on_cluster, unsupported};
use crate::scenario::{Measurement, Throughput};

/// Long enough for the optimizing compiler to finish beside a job that takes every core.
pub(super) const WARM_UP: Duration = Duration::from_secs(4);

impl FlinkScenario for Throughput {
    fn requirements(&self) -> Requirements<'_> {
        Requirements::new(self.workload.keys, &self.engine)
    }

    fn check_supported(&self, flags: &FlinkFlags) -> Result<()> {
        unsupported([
            replay_on_cluster(&self.workload, flags),
            (self.state_size.is_some() || self.cold, "--state-size or --cold here"),
        ])
    }

    fn settings(&self, mode: Mode) -> Settings {
        Settings::job(mode.backend, &self.engine)
    }

    fn measure(&self, trial: &mut FlinkTrial<'_>) -> Result<Measurement> {
        let settings = self.settings(trial.mode);
        let stream = trial.session.stream(&self.workload, self.engine.tasks())?;
        let endless = JobSpec::of(Kind::Throughput, &stream, self.engine.tasks());
        let lasting =
            |time: Duration| JobSpec { duration_nanos: time.as_nanos(), ..endless.clone() };
        trial.session.warm_up(&lasting(WARM_UP), &settings, trial.deadline)?;
        let spec = match self.records {
            Some(records) => JobSpec { records, ..endless },
            None => lasting(self.duration),
        };
        let (outcome, mut measurement) = trial.time(&spec, &settings)?;
        if let Some((began, ended)) =
            outcome.first("first_emitted_at").zip(outcome.last("ended_at"))
        {
            measurement.set("records_per_s", measurement.audit.records as f64 / (ended - began));
        }
        measurement.set("checkpoints", outcome.checkpoints());
        if trial.session.is_local() {
            measurement.set("cpu_s", seconds(outcome.cpu_nanos));
        }
        Ok(measurement)
    }
}
