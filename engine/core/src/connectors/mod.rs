//! Runs connectors that block on threads of their own, so that no core ever waits for them.

mod sink;
mod source;
mod worker;

pub use sink::{BlockingSink, Part, PartId};
pub use source::{BlockingSource, Feed, SourceBatch};
