//! `latency` on Flink.

use std::time::Duration;

use super::protocol::{Finished, Kind, Workload, seconds};
use super::settings::{Mode, Settings};
use super::throughput::WARM_UP;
use super::{Demand, FlinkFlags, FlinkScenario, Trial};
use crate::cli::Result;
use crate::scenario::{Latency, Measurement};

/// How long letters are posted to tasks under full load, at most.
const MAILBOX_TIME: Duration = Duration::from_secs(2);

impl FlinkScenario for Latency {
    fn demand(&self) -> Demand<'_> {
        Demand::new(self.workload.keys, &self.engine)
    }

    fn refuse(&self, _flags: &FlinkFlags) -> Result<()> {
        Ok(())
    }

    fn settings(&self, mode: Mode) -> Settings {
        Settings::job(mode.backend, &self.engine).with_prompt_flushes()
    }

    fn measure(&self, trial: &mut Trial<'_>) -> Result<Measurement> {
        let settings = self.settings(trial.mode);
        let stream = trial.session.stream(&self.workload, self.engine.tasks())?;
        let job = |kind| Workload::of(kind, &stream, self.engine.tasks());
        let paced = |time: Duration| Workload {
            rate: self.rate,
            records: (self.rate as f64 * time.as_secs_f64()).ceil() as u64,
            ..job(Kind::Latency)
        };
        let loaded = Workload {
            duration_nanos: MAILBOX_TIME.min(self.duration).as_nanos(),
            ..job(Kind::Mailbox)
        };
        trial.session.warm_up(&loaded, &settings, trial.deadline)?;
        trial.session.warm_up(&paced(WARM_UP.min(self.duration)), &settings, trial.deadline)?;

        let (finished, mut measurement) = trial.time(&paced(self.duration), &settings)?;
        measurement.set("checkpoints", finished.checkpoints());
        measurement.latencies = Some(finished.waits());
        let finished: Finished = trial.session.run(&loaded, &settings, trial.deadline)?;
        measurement.audit += finished.audit();
        let letters = finished.waits();
        if !letters.is_empty() {
            measurement.set("mailbox_p99_s", seconds(letters.value_at_quantile(0.99)));
        }
        Ok(measurement)
    }
}
