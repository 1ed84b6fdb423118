//! `recovery` on Resurge: one child builds the backlog and is killed, and others restore it.

mod fill;
mod restore;

use std::path::PathBuf;

use resurge::{Dataflow, Throttle};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use fill::Fill;
pub use restore::Restore;

use super::consumer::{Findings, Judge, Lean, Padded, audited_flow};
use super::source::Lane;
use super::wire::ANY;
use super::{Assignment, Resurge, VERSION, interval, settings};
use crate::cli::Result;
use crate::host::{Moment, StateFolder, page_cache};
use crate::results::Params;
use crate::scenario::{Measurement, Peer, Recovery, Run};
use crate::workload::Workload;

/// What all the children of one run are told.
#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub point: Recovery,
    workload: Workload,
    /// For the checkpoints alone.
    folder: PathBuf,
}

impl Peer<Recovery> for Resurge {
    fn version(&self) -> String {
        VERSION.into()
    }

    fn params(&self, point: &Recovery) -> Params {
        let own = json!({
            "checkpoint_every_s": interval(&point.engine),
            "recovery_mode": point.engine.recovery_mode,
            "malloc_tunables": malloc_tunables(point),
            "recovery_checkpoints": point.engine.recovery_checkpoints,
        });
        settings(&point.engine, own)
    }

    fn measure(&mut self, point: &Recovery, run: &Run<'_>) -> Result<Measurement> {
        let workload = Workload::prepare(&point.workload, point.from.max(point.to), run.scratch)?;
        let folder = StateFolder::new_in(point.state.as_deref().unwrap_or(run.scratch))?;
        let plan = Plan { point: point.clone(), workload, folder: folder.path().into() };
        let processes = point.engine.processes;
        Assignment::Fill(Fill(plan.clone())).run_in_children(
            processes,
            "the first job",
            run.deadline,
        )?;
        let bare_read = match &folder {
            StateFolder::Local(local) if point.cold => {
                Some(page_cache::time_cold_read(local.path())?)
            }
            _ => None,
        };
        let restore = |is_last| {
            if let StateFolder::Local(local) = &folder {
                let prepare = if point.cold { page_cache::evict } else { page_cache::load };
                prepare(local.path())?;
            }
            let job = Restore { plan: plan.clone(), is_last, spawned: Moment::now() };
            Assignment::Restore(job).run_in_children(processes, "the restoring job", run.deadline)
        };
        let mut peaks = Vec::new();
        for _ in 1..point.crashes {
            peaks.extend(restore(false)?.metrics);
        }
        let mut measurement = restore(true)?;
        measurement.set_known([("bare_read_s", bare_read.map(|took| took.as_secs_f64()))]);
        for (name, peak) in peaks {
            measurement.metrics.entry(name).and_modify(|last| *last = peak.max(*last));
        }
        Ok(measurement)
    }
}

/// Padding lives on the heap, which glibc would otherwise grow by a system call and a fault for each
/// small page. Flink's heap is on huge pages too.
pub fn malloc_tunables(point: &Recovery) -> Option<&'static str> {
    point.state_size.map(|_| "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864")
}

impl Plan {
    fn backlog_records(&self) -> u64 {
        self.point.backlog_records(self.workload.mean_size())
    }

    /// One lap, which gives every key its state, and then the backlog.
    fn saved_records(&self) -> u64 {
        self.workload.records_per_lap() + self.backlog_records()
    }

    /// `size` is that of every record, if they are all alike.
    fn flow(
        &self,
        size: Option<usize>,
        lane: Lane,
        throttle: &Throttle,
        judge: impl Judge,
    ) -> (Dataflow, Findings) {
        let (lanes, throttle) = (vec![lane], throttle.clone());
        match (self.point.padding_bytes(self.workload.keys()) as usize, size) {
            (0, Some(16)) => audited_flow::<16>(lanes, throttle, Lean, judge),
            (0, Some(100)) => audited_flow::<100>(lanes, throttle, Lean, judge),
            (0, _) => audited_flow::<ANY>(lanes, throttle, Lean, judge),
            (padding, _) => audited_flow::<ANY>(lanes, throttle, Padded(padding), judge),
        }
    }
}
