//! Runs connectors that block on threads of their own, so that no core ever waits for them.
//!
//! This adapter uses only the public API. It is in the core because it implements `Source` and
//! `Sink` for other crates' types, which only the crate that defines those traits may do.
//! `resurge::connectors` takes the place of this module, and re-exports it.

mod sink;
mod source;
mod worker;

pub use sink::{BlockingSink, Part, PartId};
pub use source::{BlockingSource, Feed, SourceBatch};
