//! The job before the crash. Nothing that it does is timed.

use resurge::{CheckpointMode, Throttle};
use resurge_audited_job::{BacklogTracker, Input, SourceLimit};
use resurge_cli::Result;
use serde::{Deserialize, Serialize};

use super::Plan;
use crate::peers::child::ProcessGroup;
use crate::peers::resurge::running::RunningJob;
use crate::peers::resurge::{check_memory, process_config, resident_state_bytes};
use crate::scenario::Measurement;

/// The sizes of the engine's segments and frame headers, as docs/formats.md gives them.
const SEGMENT_BYTES: f64 = 32_768.0;
const FRAME_HEADER_BYTES: f64 = 6.0;
/// The most that a receiver sets aside for one channel from another process.
const REMOTE_CHANNEL_BYTES: u64 = 16 * SEGMENT_BYTES as u64;

#[derive(Serialize, Deserialize)]
pub(crate) struct FillJob(pub Plan);

impl FillJob {
    pub(crate) fn run(self, group: &ProcessGroup) -> Result<Measurement> {
        let Plan { point, workload, folder } = &self.0;
        let (limit, throttle) = (SourceLimit::new(), Throttle::unlimited());
        let input = Input::new(workload, &limit).with_bare_first_pass();
        let (flow, _) = self.0.flow(None, input, &throttle, &BacklogTracker::new(workload.seed));
        // With one core there is one slab, which any source can fill, however uneven their shares.
        let config = process_config(&point.engine, group)
            .state_dir(folder)
            .parallelism(point.from)
            .cores(1)
            .checkpoint_every(None)
            .checkpoint_mode(CheckpointMode::Unaligned);
        let memory = flow.least_memory(&config).saturating_add(self.queue_bytes(group));
        let state_bytes = resident_state_bytes(&point.engine, workload.keys(), point.state_size);
        check_memory(
            group.gather(memory)?.into_iter().fold(state_bytes, u64::saturating_add),
            "a smaller --in-flight, --state-size, --keys or --from, or a --state-memory that fits",
        )?;
        let running =
            RunningJob::start(flow, config.memory(memory), &point.engine.of_rank(group.rank)?)?;

        let pass = workload.records_per_pass();
        limit.open_to(pass);
        running.wait_for_total(group, pass, |job| job.stats().processed_records)?;
        throttle.set(Some(0));
        // A task that has answered the ping has finished any step that began before the throttle
        // closed.
        running.job.ping()?;
        group.barrier()?;
        limit.open_to(self.0.saved_records());
        running.wait_for_total(group, self.0.saved_records(), |_| limit.emitted())?;
        group.on_leader(|| Ok(running.job.checkpoint()?))?;
        running.leave_to_be_killed();
        Ok(Measurement::default())
    }

    /// A record that does not fit the rest of a segment leaves it empty. That wastes up to half,
    /// and less the further a record's size is from a segment's.
    fn queue_bytes(&self, group: &ProcessGroup) -> u64 {
        let frame = self.0.workload.mean_size() + FRAME_HEADER_BYTES;
        let waste = (2.0 * (frame / SEGMENT_BYTES).min(SEGMENT_BYTES / frame)).min(1.0);
        let uneven = if self.0.workload.fixed_size().is_some() { 0.02 } else { 0.5 };
        let bytes =
            (self.own_backlog_records(group) as f64 * frame * (1.0 + waste + uneven)) as u64;
        let tasks = self.0.point.from;
        let own_tasks = (tasks - group.rank).div_ceil(group.size);
        bytes.saturating_add((own_tasks * (tasks - own_tasks)) as u64 * REMOTE_CHANNEL_BYTES)
    }

    /// The part of the backlog that this process holds. Records queue at their source; splits are
    /// assigned to tasks in turn, and tasks to processes.
    fn own_backlog_records(&self, group: &ProcessGroup) -> u64 {
        let Plan { point, workload, .. } = &self.0;
        let queued = |split| {
            let processed = workload.share(split, workload.records_per_pass());
            workload.share(split, self.0.saved_records()) - processed
        };
        let own =
            (0..workload.splits).filter(|split| split % point.from % group.size == group.rank);
        own.map(queued).sum()
    }
}
