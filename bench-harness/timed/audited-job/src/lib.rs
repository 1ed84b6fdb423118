//! The job that every scenario but `nexmark` runs on Resurge: sources, an exchange by key, and an
//! audit of each record. It uses the engine's public API alone.
//!
//! No exported function is generic. The compiler therefore builds all code that touches a record
//! here, at this crate's optimisation level and not at the harness's.

#![warn(unreachable_pub)]

mod audit;
mod backlog;
mod codec;
mod flows;
mod latency;
mod per_task;
mod short_splits;
mod source;
mod source_limit;

pub use audit::AuditResults;
pub use backlog::{BacklogTracker, TaskProgress, live_seed};
pub use flows::{
    checkpoint_flow, latency_flow, leak_flow, padded_throughput_flow, recovery_flow,
    tasks_with_keys, throughput_flow,
};
pub use latency::LatencyRecorder;
pub use short_splits::ShortSplits;
pub use source::Input;
pub use source_limit::{SourceLimit, records_due};
