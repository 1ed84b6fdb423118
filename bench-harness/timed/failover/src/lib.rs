//! What `failover` does for each record: the job's description, Resurge's job, and the audit of
//! any engine's output. docs/peer-protocol.md defines the records and the messages.

#![warn(unreachable_pub)]

mod audit;
mod flows;
mod job;
mod progress;
mod source;
#[cfg(feature = "kafka")]
mod topics;

pub use audit::OutputAudit;
pub use flows::flow;
pub use job::{Fault, Job, Topics, Workload, key_bounds};
pub use progress::{Progress, now_us};

/// Whether Resurge's job was built with its Kafka connector.
pub const TAKES_TOPICS: bool = cfg!(feature = "kafka");
