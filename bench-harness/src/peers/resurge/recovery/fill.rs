//! The job before the crash. Nothing that it does is timed.

use resurge::{CheckpointMode, Throttle};
use serde::{Deserialize, Serialize};

use super::Plan;
use super::restore::Generations;
use crate::cli::Result;
use crate::crew::Crew;
use crate::native::running::Running;
use crate::native::source::Lane;
use crate::native::valve::Valve;
use crate::native::{check_memory, member};
use crate::scenario::Measurement;

/// The engine's documented framing.
const SEGMENT_BYTES: f64 = 32_768.0;
const FRAME_HEADER_BYTES: f64 = 6.0;
/// The most that a receiver sets aside for one channel from another process.
const REMOTE_CHANNEL_BYTES: u64 = 16 * SEGMENT_BYTES as u64;

#[derive(Serialize, Deserialize)]
pub struct Fill(pub(super) Plan);

impl Fill {
    pub fn carry_out(self, crew: &Crew) -> Result<Measurement> {
        let Plan { point, workload, folder } = &self.0;
        let (valve, throttle) = (Valve::new(), Throttle::unlimited());
        let lane = Lane::new(workload, &valve).with_bare_first_lap();
        let judge = Generations::new(workload.seed).judge();
        let (flow, _) = self.0.flow(None, lane, &throttle, judge);
        // With one core there is one slab, which any source can fill, however uneven their shares.
        let config = member(&point.engine, crew)
            .state_dir(folder)
            .parallelism(point.from)
            .cores(1)
            .checkpoint_every(None)
            .checkpoint_mode(CheckpointMode::Unaligned);
        let memory = flow.least_memory(&config).saturating_add(self.queue_bytes(crew));
        let padding = point.state_size.unwrap_or_default();
        check_memory(
            workload.keys(),
            crew.gather(memory)?.into_iter().fold(padding, u64::saturating_add),
            "a smaller --in-flight, --state-size, --keys or --from",
        )?;
        let running =
            Running::start(flow, config.memory(memory), &point.engine.of_rank(crew.rank)?)?;

        let lap = workload.records_per_lap();
        valve.open_to(lap);
        running.wait_for_total(crew, lap, |job| job.stats().processed_records)?;
        throttle.set(Some(0));
        // A task that has read its mail has finished any step that began before the hold.
        running.job.ping()?;
        crew.meet()?;
        valve.open_to(self.0.saved_records());
        running.wait_for_total(crew, self.0.saved_records(), |_| valve.passed())?;
        crew.once(|| Ok(running.job.checkpoint()?))?;
        running.leave_to_be_killed();
        Ok(Measurement::default())
    }

    /// A record that does not fit the rest of a segment leaves it empty. That wastes up to half,
    /// and less the further a record's size is from a segment's.
    fn queue_bytes(&self, crew: &Crew) -> u64 {
        let frame = self.0.workload.mean_size() + FRAME_HEADER_BYTES;
        let waste = (2.0 * (frame / SEGMENT_BYTES).min(SEGMENT_BYTES / frame)).min(1.0);
        let uneven = if self.0.workload.fixed_size().is_some() { 0.02 } else { 0.5 };
        let bytes = (self.own_backlog_records(crew) as f64 * frame * (1.0 + waste + uneven)) as u64;
        let tasks = self.0.point.from;
        let own_tasks = (tasks - crew.rank).div_ceil(crew.size);
        bytes.saturating_add((own_tasks * (tasks - own_tasks)) as u64 * REMOTE_CHANNEL_BYTES)
    }

    /// A backlog waits with its sources. Splits are dealt to tasks in turn, and tasks to processes.
    fn own_backlog_records(&self, crew: &Crew) -> u64 {
        let Plan { point, workload, .. } = &self.0;
        let queued = |split| {
            let processed = workload.share(split, workload.records_per_lap());
            workload.share(split, self.0.saved_records()) - processed
        };
        let own = (0..workload.splits).filter(|split| split % point.from % crew.size == crew.rank);
        own.map(queued).sum()
    }
}
