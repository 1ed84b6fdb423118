//! The job before the crash. Nothing that it does is timed.

use resurge::{CheckpointMode, Throttle};
use serde::{Deserialize, Serialize};

use super::Plan;
use super::restore::Generations;
use crate::cli::Result;
use crate::native::check_memory;
use crate::native::running::Running;
use crate::native::source::Lane;
use crate::native::valve::Valve;
use crate::scenario::Measurement;

/// The engine's documented framing.
const SEGMENT_BYTES: f64 = 32_768.0;
const FRAME_HEADER_BYTES: f64 = 6.0;

#[derive(Serialize, Deserialize)]
pub struct Fill(pub(super) Plan);

impl Fill {
    pub fn carry_out(self) -> Result<Measurement> {
        let Plan { point, workload, folder } = &self.0;
        let (valve, throttle) = (Valve::new(), Throttle::unlimited());
        let lane = Lane::new(workload, &valve).with_bare_first_lap();
        let judge = Generations::new(workload.seed).judge();
        let (flow, _) = self.0.flow(None, lane, &throttle, judge);
        // With one core there is one slab, which any source can fill, however uneven their shares.
        let config = point
            .engine
            .config()
            .state_dir(folder)
            .parallelism(point.from)
            .cores(1)
            .checkpoint_every(None)
            .checkpoint_mode(CheckpointMode::Unaligned);
        let memory = flow.least_memory(&config).saturating_add(self.queue_bytes());
        check_memory(
            workload.keys(),
            memory.saturating_add(point.state_size.unwrap_or_default()),
            "a smaller --in-flight, --state-size, --keys or --from",
        )?;
        let running = Running::start(flow, config.memory(memory), &point.engine)?;

        let lap = workload.records_per_lap();
        valve.open_to(lap);
        running.wait_until(|job| job.stats().processed_records >= lap)?;
        throttle.set(Some(0));
        // A task that has read its mail has finished any step that began before the hold.
        running.job.ping()?;
        valve.open_to(self.0.saved_records());
        running.wait_until(|_| valve.passed() == self.0.saved_records())?;
        running.job.checkpoint()?;
        running.leave_to_be_killed();
        Ok(Measurement::default())
    }

    /// A record that does not fit the rest of a segment leaves it empty. That wastes up to half,
    /// and less the further a record's size is from a segment's.
    fn queue_bytes(&self) -> u64 {
        let frame = self.0.workload.mean_size() + FRAME_HEADER_BYTES;
        let waste = (2.0 * (frame / SEGMENT_BYTES).min(SEGMENT_BYTES / frame)).min(1.0);
        let uneven = if self.0.workload.fixed_size().is_some() { 0.02 } else { 0.5 };
        (self.0.backlog_records() as f64 * frame * (1.0 + waste + uneven)) as u64
    }
}
