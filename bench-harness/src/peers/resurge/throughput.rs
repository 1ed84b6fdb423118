//! `throughput` on Resurge.

use std::path::PathBuf;

use resurge_audited_job::{SourceLimit, padded_throughput_flow, throughput_flow};
use resurge_cli::Result;
use resurge_workload::{Usage, Workload};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::running::RunningJob;
use super::{
    Resurge, ResurgeJob, VERSION, check_memory, interval, process_config, resident_state_bytes,
    settings,
};
use crate::host::{self, page_cache};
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
        let mut workload = Workload::prepare(&point.workload, point.engine.tasks(), trial.scratch)?;
        if point.state_size.is_some() {
            let bytes = resident_state_bytes(&point.engine, workload.keys(), point.state_size);
            check_memory(bytes, "a smaller --state-size, or a --state-memory that fits")?;
            workload = workload.with_first_pass();
        }
        let state = host::scratch_in(trial.scratch)?;
        let job = ThroughputJob { point: point.clone(), workload, folder: state.path().into() };
        let processes = point.engine.processes;
        let run =
            || ResurgeJob::Throughput(job).run_in_children(processes, "the job", trial.deadline);
        if point.cold { page_cache::keep_cold(state.path(), run) } else { run() }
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
        let config = process_config(&self.point.engine, group).state_dir(&self.folder);
        let padding_bytes = self.point.padding_bytes(self.workload.keys());
        let (flow, results) = match padding_bytes {
            Some(bytes) => padded_throughput_flow(&self.workload, bytes as usize, &limit),
            None => throughput_flow(&self.workload, &limit),
        };
        let running = RunningJob::start(flow, config, &self.point.engine.of_rank(group.rank)?)?;
        let mut measurement = running.measurement();
        let untimed = if padding_bytes.is_some() { self.fill(&running, &limit, group)? } else { 0 };
        group.barrier()?;
        let (misses_before, read_before) =
            (running.job.stats().state_misses, host::disk_read_bytes());
        let began = Usage::now();
        if let Some(records) = self.point.records {
            limit.end_at(untimed.saturating_add(records));
        } else {
            limit.open_to(u64::MAX);
            group.on_leader(|| running.sleep(self.point.duration))?;
            // On a busy machine, a short time may pass before any source has had a turn.
            running.wait_for_total(group, untimed + 1, |job| job.stats().source_records)?;
            limit.end_now();
        }
        let misses = running.final_stats()?.state_misses - misses_before;
        measurement.set("state_misses", group.sum(misses)? as f64);
        if self.point.cold {
            let read_bytes = group.sum(host::disk_read_bytes() - read_before)?;
            measurement.set("disk_read_bytes", read_bytes as f64);
        }
        let timeline = running.finish()?;
        let timed = self.point.records.unwrap_or(group.sum(limit.emitted())? - untimed);
        let (totals, ended) = results.collect();
        measurement.audit = group.audit(totals, untimed + timed)?;
        // A process that got no key adds its CPU time, but must not decide when the clock stops.
        let mut keyless = Usage::now();
        keyless.at = began.at;
        let end =
            group.set_record_rate(timed, began, ended.unwrap_or(keyless), &mut measurement)?;
        let checkpoints = timeline.checkpoints_until(end) - timeline.checkpoints_until(began.at);
        measurement.set("checkpoints", checkpoints as f64);
        Ok(measurement)
    }

    /// Gives every key its state, and returns the number of records that this took.
    fn fill(&self, running: &RunningJob, limit: &SourceLimit, group: &ProcessGroup) -> Result<u64> {
        let pass = self.workload.records_per_pass();
        limit.open_to(pass);
        running.wait_for_total(group, pass, |job| job.stats().processed_records)?;
        // The first timed checkpoint would otherwise write what is left of the fill.
        if self.point.engine.checkpoint_every.0.is_some() {
            group.on_leader(|| Ok(running.job.checkpoint()?))?;
        }
        Ok(pass)
    }
}
