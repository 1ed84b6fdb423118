//! Resurge as a peer. Its jobs use the engine's public API and nothing else.

mod checkpoint;
mod consumer;
mod latency;
mod leak;
mod nexmark;
mod per_task;
mod recovery;
mod running;
mod source;
mod throughput;
mod valve;
mod wire;

use std::time::Instant;

use resurge::{Cluster, Config};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::cli::{EngineFlags, Io, Result};
use crate::crew::Crew;
use crate::results::Params;
use crate::scenario::{Measurement, params};
use crate::{child, host};

pub struct Resurge;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// A table entry with the table's spare room, at least.
const BYTES_PER_KEY: u64 = 40;

/// One job, for a child process to run.
#[derive(Serialize, Deserialize)]
pub enum Assignment {
    Throughput(throughput::Flood),
    Latency(latency::OpenLoop),
    Fill(recovery::Fill),
    Restore(recovery::Restore),
    Checkpoints(checkpoint::Series),
    Reload(checkpoint::Reload),
    Leak(leak::Soak),
    Nexmark(nexmark::TimedQuery),
}

impl Assignment {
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

impl child::Assignment for Assignment {
    const COMMAND: &str = "child";

    fn malloc_tunables(&self) -> Option<&'static str> {
        match self {
            Self::Restore(job) => recovery::malloc_tunables(&job.plan.point),
            _ => None,
        }
    }

    fn carry_out(self, crew: &Crew) -> Result<Measurement> {
        match self {
            Self::Throughput(job) => job.carry_out(crew),
            Self::Latency(job) => job.carry_out(),
            Self::Fill(job) => job.carry_out(crew),
            Self::Restore(job) => job.carry_out(crew),
            Self::Checkpoints(job) => job.carry_out(),
            Self::Leak(job) => job.carry_out(),
            Self::Reload(job) => job.carry_out(),
            Self::Nexmark(job) => job.carry_out(),
        }
    }
}

/// The settings of one of a job's processes.
fn member(flags: &EngineFlags, crew: &Crew) -> Config {
    flags.config().cores(flags.cores_each()).cluster(Cluster::new(crew.rank, crew.size))
}

/// The flags that bear on every scenario, followed by those that bear on one. A running job adds
/// what was left to the engine.
fn settings(flags: &EngineFlags, own: serde_json::Value) -> Params {
    let mut all = params(json!({
        "cores": flags.cores,
        "memory": flags.memory,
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

/// Refuses a job that cannot fit. The kernel would kill something, and perhaps not the job.
fn check_memory(keys: u64, other_bytes: u64, hint: &str) -> Result<()> {
    host::check_memory("the job", other_bytes.saturating_add(keys * BYTES_PER_KEY), hint)
}
