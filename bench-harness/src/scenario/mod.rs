//! The benchmark scenarios: their flags, and the runner that sweeps them over the engines.

mod checkpoint;
mod entry;
mod flags;
pub mod flink_flags;
mod latency;
mod leak;
mod nexmark;
mod peer;
mod progress;
mod recovery;
mod runner;
mod throughput;

pub use checkpoint::Checkpoint;
pub use flags::{CommonFlags, Engine, ScenarioFlags, WorkloadFlags};
pub use latency::Latency;
pub use leak::{Cycle, Leak};
pub use nexmark::Nexmark;
pub use peer::{Measurement, Peer, Peers, Run, Scenario, latency_histogram, params};
pub use recovery::Recovery;
pub use runner::run;
pub use throughput::Throughput;
