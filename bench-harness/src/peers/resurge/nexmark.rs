//! `nexmark` on Resurge.

use std::path::PathBuf;

use resurge::Dataflow;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::running::Running;
use super::{Assignment, Resurge, VERSION, check_memory, interval, settings};
use crate::cli::Result;
use crate::host::Usage;
use crate::nexmark::{Digest, Digests, Query};
use crate::results::Params;
use crate::scenario::{Measurement, Nexmark, Peer, Run};

/// q3's state grows with the events, and so does the reference of q3, q8 and q11.
const BYTES_PER_EVENT: u64 = 6;

impl Peer<Nexmark> for Resurge {
    fn version(&self) -> String {
        VERSION.into()
    }

    fn takes(&self, point: &Nexmark) -> Result<bool> {
        if matches!(point.query, Query::Q3 | Query::Q8 | Query::Q11) {
            check_memory(0, point.events.events * BYTES_PER_EVENT, "fewer --events")?;
        }
        Ok(true)
    }

    fn params(&self, point: &Nexmark) -> Params {
        settings(&point.engine, json!({"checkpoint_every_s": interval(&point.engine)}))
    }

    fn measure(&mut self, point: &Nexmark, run: &Run<'_>) -> Result<Measurement> {
        let (expected, folder) = (point.expected(), run.scratch.into());
        let job = TimedQuery { point: point.clone(), expected, folder };
        Assignment::Nexmark(job).run_in_child("the job", run.deadline)
    }
}

#[derive(Serialize, Deserialize)]
pub struct TimedQuery {
    point: Nexmark,
    expected: Digest,
    folder: PathBuf,
}

impl TimedQuery {
    /// The sources do not wait for a signal, so the clock has to include the job's start.
    pub fn carry_out(self) -> Result<Measurement> {
        let Nexmark { query, events, engine, .. } = self.point;
        let (flow, digests) = (Dataflow::new("nexmark"), Digests::default());
        query.build(events.stream(&flow, |_| ()), digests.clone());
        let began = Usage::now();
        let running =
            Running::start(flow, engine.config().state_dir(self.folder.join("state")), &engine)?;
        let mut measurement = running.measurement();
        let timeline = running.finish()?;
        began.charge_for(("events_per_s", events.events), Usage::now(), &mut measurement);
        measurement.set("checkpoints", timeline.checkpoints.len() as f64);
        measurement.audit = digests.committed().against(self.expected);
        Ok(measurement)
    }
}
