//! `latency` on Resurge: a job at the given rate, then one at full load for the mailbox's figure.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use resurge::{Config, Throttle};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::consumer::{Judge, Lean, audited_flow};
use super::per_task::PerTask;
use super::running::Running;
use super::source::Lane;
use super::throughput::plain_flow;
use super::valve::{Valve, due_after, records_due};
use super::wire::ANY;
use super::{Assignment, Resurge, VERSION, interval, settings};
use crate::cli::Result;
use crate::host::Moment;
use crate::results::Params;
use crate::scenario::{Latency, Measurement, Peer, Run, latency_histogram};
use crate::workload::{Workload, is_intact, key_of, sequence_of};

const LONGEST_FULL_LOAD: Duration = Duration::from_secs(2);
const LETTER_EVERY: Duration = Duration::from_millis(1);

impl Peer<Latency> for Resurge {
    fn version(&self) -> String {
        VERSION.into()
    }

    fn params(&self, point: &Latency) -> Params {
        let stall_s = point.stall.map(|stall| stall.as_secs_f64());
        let own = json!({"checkpoint_every_s": interval(&point.engine), "stall_s": stall_s});
        settings(&point.engine, own)
    }

    fn measure(&mut self, point: &Latency, run: &Run<'_>) -> Result<Measurement> {
        let workload = Workload::prepare(&point.workload, point.engine.tasks(), run.scratch)?;
        let job = OpenLoop { point: point.clone(), workload, folder: run.scratch.into() };
        Assignment::Latency(job).run_in_child("the job", run.deadline)
    }
}

#[derive(Serialize, Deserialize)]
pub struct OpenLoop {
    point: Latency,
    workload: Workload,
    folder: PathBuf,
}

/// In nanoseconds.
struct Waits(Histogram<u64>);

impl Default for Waits {
    fn default() -> Self {
        Self(latency_histogram())
    }
}

impl Waits {
    fn record(&mut self, wait: Duration) {
        self.0.saturating_record(wait.as_nanos() as u64);
    }
}

impl OpenLoop {
    pub fn carry_out(self) -> Result<Measurement> {
        let mut measurement = self.time_records()?;
        self.time_letters(&mut measurement)?;
        Ok(measurement)
    }

    fn time_records(&self) -> Result<Measurement> {
        let Latency { rate, duration, .. } = self.point;
        let records = records_due(duration - Duration::from_nanos(1), rate);
        let (valve, waits) = (Valve::new(), PerTask::default());
        valve.pace(Some(rate));
        let judge = self.timing_judge(Arc::clone(&valve), waits.clone(), records / 2);
        let lanes = vec![Lane::new(&self.workload, &valve)];
        let (flow, findings) = audited_flow::<ANY>(lanes, Throttle::unlimited(), Lean, judge);
        let running = Running::start(flow, self.config("paced"), &self.point.engine)?;
        let mut measurement = running.measurement();
        valve.end_at(records);
        let timeline = running.finish()?;
        let (audit, ended) = findings.against(records);
        measurement.audit = audit;
        if let Some(ended) = ended {
            measurement.set("checkpoints", timeline.checkpoints_until(ended.at) as f64);
            measurement.phase = valve.opened_at().zip(Some(ended.at));
        }
        measurement.latencies = Some(waits.collect().into_iter().map(|task| task.0).sum());
        Ok(measurement)
    }

    fn timing_judge(
        &self,
        valve: Arc<Valve>,
        mut waits: PerTask<Waits>,
        stall_at: u64,
    ) -> impl Judge {
        let Latency { rate, stall, .. } = self.point;
        let (seed, keys) = (self.workload.seed, self.workload.keys());
        move |record: &[u8]| {
            let Some(start) = valve.opened_at().filter(|_| is_intact(record, seed)) else {
                return false;
            };
            let number = sequence_of(record) * keys + u64::from(key_of(record));
            if let Some(stall) = stall.filter(|_| number == stall_at) {
                std::thread::sleep(stall);
            }
            waits.own().record(Moment::now().since(start + due_after(number, rate)));
            true
        }
    }

    fn time_letters(&self, measurement: &mut Measurement) -> Result<()> {
        let (valve, mut waits) = (Valve::new(), Waits::default());
        let (flow, findings) = plain_flow(&self.workload, &valve);
        let running = Running::start(flow, self.config("full-load"), &self.point.engine)?;
        valve.open_to(u64::MAX);
        let end = Instant::now() + self.point.duration.min(LONGEST_FULL_LOAD);
        while waits.0.is_empty() || Instant::now() < end {
            running.rest(LETTER_EVERY)?;
            waits.record(running.job.ping()?);
        }
        valve.end_now();
        running.finish()?;
        measurement.audit += findings.against(valve.passed()).0;
        measurement.set("mailbox_p99_s", waits.0.value_at_quantile(0.99) as f64 / 1e9);
        Ok(())
    }

    fn config(&self, job: &str) -> Config {
        self.point.engine.config().state_dir(self.folder.join(job))
    }
}
