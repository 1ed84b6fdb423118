//! `nexmark` on Resurge.

use std::path::PathBuf;

use resurge_cli::Result;
use resurge_nexmark::{Digest, digest_flow};
use resurge_workload::Usage;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::running::RunningJob;
use super::{HEAP_ON_HUGE_PAGES, Resurge, ResurgeJob, VERSION, check_memory, interval, settings};
use crate::results::Params;
use crate::scenario::{Measurement, Nexmark, Peer, Trial};

impl Peer<Nexmark> for Resurge {
    fn version(&self) -> String {
        VERSION.into()
    }

    fn takes(&self, point: &Nexmark) -> Result<bool> {
        let state_bytes = point.events.events * point.state_bytes_per_event();
        check_memory(state_bytes + point.premade_bytes(), "fewer --events")?;
        Ok(true)
    }

    fn params(&self, point: &Nexmark) -> Params {
        let mut params = settings(
            &point.engine,
            json!({"checkpoint_every_s": interval(&point.engine), "malloc_tunables": HEAP_ON_HUGE_PAGES}),
        );
        // Another allocator changes the queries that keep many small values by up to a half.
        params.extend(std::env::var("LD_PRELOAD").map(|it| ("ld_preload".into(), it.into())));
        params
    }

    fn measure(&mut self, point: &Nexmark, trial: &Trial<'_>) -> Result<Measurement> {
        let (expected, folder) = (point.expected(), trial.scratch.into());
        let job = NexmarkJob { point: point.clone(), expected, folder };
        ResurgeJob::Nexmark(job).run_in_child("the job", trial.deadline)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct NexmarkJob {
    point: Nexmark,
    expected: Digest,
    folder: PathBuf,
}

impl NexmarkJob {
    /// The sources do not wait for a signal, so the clock has to include the job's start.
    pub(crate) fn run(self) -> Result<Measurement> {
        let Nexmark { query, premade, events, engine, .. } = self.point;
        let (flow, digests) = digest_flow(query, &events, premade);
        let began = Usage::now();
        let running =
            RunningJob::start(flow, engine.config().state_dir(self.folder.join("state")), &engine)?;
        let mut measurement = running.measurement();
        let timeline = running.finish()?;
        measurement.set_rate("events_per_s", events.events, began, Usage::now());
        measurement.set("checkpoints", timeline.checkpoints.len() as f64);
        measurement.audit = digests.committed().against(self.expected);
        Ok(measurement)
    }
}
