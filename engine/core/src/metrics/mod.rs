//! The metric tree: numbers that a core writes without contention and any thread may read (I14).

mod builtin;
mod custom;
mod exposition;
mod rare;
mod series;
mod tree;
mod twins;

pub(crate) use builtin::{CoreCounters, JobCounters, JobTree, TaskCounters};
pub use custom::{Counter, Gauge, Histogram, MetricGroup};
pub use exposition::Metrics;
pub use rare::Rare;
pub(crate) use series::Number;
#[cfg(feature = "internals")]
pub use tree::{Group, Tree};
