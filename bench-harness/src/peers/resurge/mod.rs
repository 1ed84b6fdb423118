//! Resurge as a peer: what each scenario does to a job, and reads from it. The jobs themselves are
//! in `timed/audited-job` and `timed/nexmark`.

mod checkpoint;
pub(super) mod failover;
mod latency;
mod leak;
mod nexmark;
mod recovery;
mod running;
mod throughput;

use std::time::Instant;

use resurge::{Cluster, Config};
use resurge_cli::{EngineFlags, Io, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::host;
use crate::peers::child::{self, ProcessGroup};
use crate::results::Params;
use crate::scenario::{Measurement, params};

pub(crate) struct Resurge;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const HEAP_ON_HUGE_PAGES: &str = "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864";
/// A table entry with the table's spare room, at least.
const BYTES_PER_KEY: u64 = 40;

/// One job, for a child process to run.
#[derive(Serialize, Deserialize)]
pub(crate) enum ResurgeJob {
    Throughput(throughput::ThroughputJob),
    Latency(latency::LatencyJob),
    Fill(recovery::FillJob),
    Restore(recovery::RestoreJob),
    Checkpoints(checkpoint::SeriesJob),
    Reload(checkpoint::ReloadJob),
    Leak(leak::LeakJob),
    Nexmark(nexmark::NexmarkJob),
}

impl ResurgeJob {
    fn run_in_child(self, name: &str, deadline: Instant) -> Result<Measurement> {
        self.run_in_children(1, name, deadline)
    }

    fn run_in_children(
        self,
        processes: usize,
        name: &str,
        deadline: Instant,
    ) -> Result<Measurement> {
        child::run(&self, processes, name, deadline)
    }
}

impl child::ChildJob for ResurgeJob {
    const COMMAND: &str = "child";

    fn malloc_tunables(&self) -> Option<&'static str> {
        match self {
            Self::Fill(job) => recovery::malloc_tunables(&job.0.point),
            Self::Restore(job) => recovery::malloc_tunables(&job.plan.point),
            Self::Nexmark(_) => Some(HEAP_ON_HUGE_PAGES),
            _ => None,
        }
    }

    fn run(self, group: &ProcessGroup) -> Result<Measurement> {
        match self {
            Self::Throughput(job) => job.run(group),
            Self::Latency(job) => job.run(),
            Self::Fill(job) => job.run(group),
            Self::Restore(job) => job.run(group),
            Self::Checkpoints(job) => job.run(),
            Self::Leak(job) => job.run(),
            Self::Reload(job) => job.run(),
            Self::Nexmark(job) => job.run(),
        }
    }
}

/// The settings of one of a job's processes.
fn process_config(flags: &EngineFlags, group: &ProcessGroup) -> Config {
    flags.config().cores(flags.cores_each()).cluster(Cluster::new(group.rank, group.size))
}

/// The settings that every scenario records, followed by the scenario's `own`. A running job adds
/// those that the engine chose.
fn settings(flags: &EngineFlags, own: serde_json::Value) -> Params {
    let mut all = params(json!({
        "cores": flags.cores,
        "memory": flags.memory,
        "state_memory": flags.state_memory,
        "restore": flags.restore,
        "checkpoint_mode": flags.checkpoint_mode,
        "io": (flags.io != Io::Auto).then_some(flags.io),
        "pin": !flags.no_pin,
        "metrics": flags.metrics,
        "spill_dir": flags.spill_dir.as_ref().map(|path| path.to_string_lossy()),
    }));
    all.extend(params(own));
    all
}

fn interval(flags: &EngineFlags) -> serde_json::Value {
    flags.checkpoint_every.as_setting()
}

/// The memory that the state of `keys` keys and their padding takes, in all processes together.
fn resident_state_bytes(flags: &EngineFlags, keys: u64, padding_bytes: Option<u64>) -> u64 {
    let whole = (keys * BYTES_PER_KEY).saturating_add(padding_bytes.unwrap_or_default());
    flags.state_memory.map_or(whole, |each| whole.min(each.saturating_mul(flags.processes as u64)))
}

/// Refuses a job that cannot fit in memory. The kernel would kill some process, and perhaps not the
/// job.
fn check_memory(bytes: u64, hint: &str) -> Result<()> {
    host::check_memory("the job", bytes, hint)
}
