//! Resurge as a peer. Its jobs use the engine's public API and nothing else.

mod checkpoint;
mod consumer;
mod latency;
mod per_task;
mod recovery;
mod running;
mod source;
mod throughput;
mod valve;
mod wire;

use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::child;
use crate::cli::{EngineFlags, Result};
use crate::results::Params;
use crate::scenario::{Measurement, params};

pub struct Resurge;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// One job, for a child process to run.
#[derive(Serialize, Deserialize)]
pub enum Assignment {
    Throughput(throughput::Flood),
    Latency(latency::OpenLoop),
    Fill(recovery::Fill),
    Restore(recovery::Restore),
    Checkpoints(checkpoint::Series),
    Reload(checkpoint::Reload),
}

impl Assignment {
    fn run_in_child(self, name: &str, deadline: Instant) -> Result<Measurement> {
        child::Assignment::Resurge(Box::new(self)).run_in_child(name, deadline)
    }

    pub fn carry_out(self) -> Result<Measurement> {
        match self {
            Self::Throughput(job) => job.carry_out(),
            Self::Latency(job) => job.carry_out(),
            Self::Fill(job) => job.carry_out(),
            Self::Restore(job) => job.carry_out(),
            Self::Checkpoints(job) => job.carry_out(),
            Self::Reload(job) => job.carry_out(),
        }
    }
}

/// The flags that bear on every scenario, followed by those that bear on one. A running job adds
/// what was left to the engine.
fn settings(flags: &EngineFlags, own: serde_json::Value) -> Params {
    let mut all = params(json!({
        "cores": flags.cores,
        "memory": flags.memory,
        "checkpoint_mode": flags.checkpoint_mode,
        "io": flags.io,
        "pin": !flags.no_pin,
        "spill_dir": flags.spill_dir.as_ref().map(|path| path.to_string_lossy()),
    }));
    all.extend(params(own));
    all
}

fn interval(flags: &EngineFlags) -> serde_json::Value {
    flags.checkpoint_every.0.map_or(json!("off"), |every| json!(every.as_secs_f64()))
}
