//! `throughput` on Resurge.

use std::path::PathBuf;
use std::sync::Arc;

use resurge::{Dataflow, Throttle};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::consumer::{Findings, Lean, audited_flow, plain_judge};
use super::running::Running;
use super::source::Lane;
use super::valve::Valve;
use super::wire::ANY;
use super::{Assignment, Resurge, VERSION, interval, member, settings};
use crate::cli::Result;
use crate::crew::Crew;
use crate::host::Usage;
use crate::results::Params;
use crate::scenario::{Measurement, Peer, Run, Throughput};
use crate::workload::Workload;

impl Peer<Throughput> for Resurge {
    fn version(&self) -> String {
        VERSION.into()
    }

    fn params(&self, point: &Throughput) -> Params {
        settings(&point.engine, json!({"checkpoint_every_s": interval(&point.engine)}))
    }

    fn measure(&mut self, point: &Throughput, run: &Run<'_>) -> Result<Measurement> {
        let workload = Workload::prepare(&point.workload, point.engine.tasks(), run.scratch)?;
        let job = Flood { point: point.clone(), workload, folder: run.scratch.into() };
        Assignment::Throughput(job).run_in_children(point.engine.processes, "the job", run.deadline)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Flood {
    point: Throughput,
    workload: Workload,
    folder: PathBuf,
}

impl Flood {
    pub fn carry_out(self, crew: &Crew) -> Result<Measurement> {
        let valve = Valve::new();
        let config = member(&self.point.engine, crew).state_dir(self.folder.join("state"));
        let (flow, findings) = plain_flow(&self.workload, &valve);
        let running = Running::start(flow, config, &self.point.engine.of_rank(crew.rank)?)?;
        let mut measurement = running.measurement();
        crew.meet()?;
        let began = Usage::now();
        if let Some(records) = self.point.records {
            valve.end_at(records);
        } else {
            valve.open_to(u64::MAX);
            crew.once(|| running.rest(self.point.duration))?;
            // On a busy machine, a short time may pass before any source has had a turn.
            running.wait_for_total(crew, 1, |job| job.stats().source_records)?;
            valve.end_now();
        }
        let timeline = running.finish()?;
        let emitted = self.point.records.unwrap_or(crew.sum(valve.passed())?);
        let (audit, ended) = findings.pooled_against(emitted, crew)?;
        measurement.audit = audit;
        // A process that got no key has spent CPU time, but does not stop the clock.
        let mut keyless = Usage::now();
        keyless.at = began.at;
        let end = crew.charge(began, ended.unwrap_or(keyless), &mut measurement)?;
        measurement.set("checkpoints", timeline.checkpoints_until(end) as f64);
        Ok(measurement)
    }
}

/// The job with nothing to note but its audit.
pub fn plain_flow(workload: &Workload, valve: &Arc<Valve>) -> (Dataflow, Findings) {
    let flow = match workload.fixed_size() {
        Some(16) => audited_flow::<16>,
        Some(100) => audited_flow::<100>,
        _ => audited_flow::<ANY>,
    };
    flow(vec![Lane::new(workload, valve)], Throttle::unlimited(), Lean, plain_judge(workload.seed))
}
