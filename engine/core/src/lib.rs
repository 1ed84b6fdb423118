//! The runtime of the Resurge stream engine.
//!
//! Depend on `resurge`, which re-exports this crate. Only its paths are promised to keep working.
#![cfg_attr(not(feature = "internals"), warn(missing_docs))]
// Without `internals`, the items that only it exports would be reported too.
#![cfg_attr(feature = "internals", warn(unreachable_pub))]

mod channel;
mod checkpoint;
mod cluster;
pub mod connectors;
mod dataflow;
mod error;
mod graph;
mod ids;
#[cfg(feature = "internals")]
pub mod internals;
mod io;
mod mailbox;
mod memory;
mod metrics;
mod operator;
mod record;
mod recovery;
mod retry;
mod runtime;
mod schema;
#[cfg(any(test, feature = "simulator"))]
#[cfg_attr(
    not(any(test, feature = "internals")),
    allow(dead_code, reason = "the test kit needs only part")
)]
mod sim;
mod spill;
mod state;
mod store;
mod sync;
#[cfg(test)]
mod test_support;
#[cfg(feature = "testing")]
pub mod testing;

pub use checkpoint::{CheckpointMode, RecoveryCheckpoints};
pub use cluster::Cluster;
pub use dataflow::{AsyncCalls, Dataflow, KeyedStream, Stream, Window, Windows, inspect, verify};
pub use error::{Error, ErrorKind, Result};
pub use ids::{MAX_PARALLELISM, TimeDomain, Watermark};
pub use metrics::{Counter, Gauge, Histogram, MetricGroup, Metrics};
pub use operator::{
    Context, KeySelector, Out, PoisonRecord, SideInput, Sink, SinkWriter, Source, SourceReader,
    SourceStatus, SplitClock, State, TaskInfo, Throttle, Timers,
};
pub use record::{
    Either, Encoder, Key, MAX_RECORD_BYTES, OneOf, Plain, Record, RecordShape, deserialize,
};
pub use recovery::RecoveryMode;
pub use retry::RetryPolicy;
pub use runtime::{Config, IoMode, Job, JobEvent, Platform, Stats};
pub use state::{List, Map, RestoreMode, StateValue};
pub use store::{CheckpointInfo, OperatorInfo, TypeInfo};
