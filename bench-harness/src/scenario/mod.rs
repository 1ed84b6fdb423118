//! The benchmark scenarios: their flags, and the runner that sweeps them over the engines.

mod checkpoint;
mod entry;
mod flags;
pub mod flink_flags;
mod latency;
mod leak;
mod measurement;
mod nexmark;
mod peer;
mod progress;
mod recovery;
mod runner;
mod throughput;

pub use checkpoint::Checkpoint;
pub use flags::{CommonFlags, Engine, ScenarioFlags};
pub use latency::Latency;
pub use leak::{Cycle, Leak};
pub use measurement::{Measurement, latency_histogram};
pub use nexmark::Nexmark;
pub use peer::{Peer, Peers, Run, Scenario, params};
pub use recovery::Recovery;
pub use runner::run;
pub use throughput::Throughput;
