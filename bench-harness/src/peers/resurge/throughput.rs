//! `throughput` on Resurge.

use std::path::PathBuf;

use resurge_audited_job::{SourceLimit, throughput_flow};
use resurge_cli::Result;
use resurge_workload::{Usage, Workload};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::running::RunningJob;
use super::{Resurge, ResurgeJob, VERSION, interval, process_config, settings};
use crate::peers::child::ProcessGroup;
use crate::results::Params;
use crate::scenario::{Measurement, Peer, Throughput, Trial};

impl Peer<Throughput> for Resurge {
    fn version(&self) -> String {
        VERSION.into()
    }

    fn params(&self, point: &Throughput) -> Params {
        settings(&point.engine, json!({"checkpoint_every_s": interval(&point.engine)}))
    }

    fn measure(&mut self, point: &Throughput, trial: &Trial<'_>) -> Result<Measurement> {
        let workload = Workload::prepare(&point.workload, point.engine.tasks(), trial.scratch)?;
        let job = ThroughputJob { point: point.clone(), workload, folder: trial.scratch.into() };
        ResurgeJob::Throughput(job).run_in_children(
            point.engine.processes,
            "the job",
            trial.deadline,
        )
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ThroughputJob {
    point: Throughput,
    workload: Workload,
    folder: PathBuf,
}

impl ThroughputJob {
    pub(crate) fn run(self, group: &ProcessGroup) -> Result<Measurement> {
        let limit = SourceLimit::new();
        let config = process_config(&self.point.engine, group).state_dir(self.folder.join("state"));
        let (flow, results) = throughput_flow(&self.workload, &limit);
        let running = RunningJob::start(flow, config, &self.point.engine.of_rank(group.rank)?)?;
        let mut measurement = running.measurement();
        group.barrier()?;
        let began = Usage::now();
        if let Some(records) = self.point.records {
            limit.end_at(records);
        } else {
            limit.open_to(u64::MAX);
            group.on_leader(|| running.sleep(self.point.duration))?;
            // On a busy machine, a short time may pass before any source has had a turn.
            running.wait_for_total(group, 1, |job| job.stats().source_records)?;
            limit.end_now();
        }
        let timeline = running.finish()?;
        let emitted = self.point.records.unwrap_or(group.sum(limit.emitted())?);
        let (totals, ended) = results.collect();
        measurement.audit = group.audit(totals, emitted)?;
        // A process that got no key adds its CPU time, but must not decide when the clock stops.
        let mut keyless = Usage::now();
        keyless.at = began.at;
        let end = group.set_record_rate(began, ended.unwrap_or(keyless), &mut measurement)?;
        measurement.set("checkpoints", timeline.checkpoints_until(end) as f64);
        Ok(measurement)
    }
}
