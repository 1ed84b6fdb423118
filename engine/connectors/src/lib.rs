//! Sources and sinks, written against the public API alone.
//!
//! Depend on `resurge`, which re-exports this crate as `resurge::connectors`.
#![warn(missing_docs)]
#![warn(unreachable_pub)]

mod file_sink;
mod generator;
mod rows;
#[cfg(feature = "tokio")]
mod stream;

pub use file_sink::FileSink;
pub use generator::Generator;
pub use resurge_core::connectors::{
    BlockingSink, BlockingSource, Discard, Feed, Part, PartId, SourceBatch,
};
/// For `resurge run`. Like the `internals` feature, it may change in any release.
#[doc(hidden)]
pub use rows::JsonReader;
/// For the benchmarks. It too may change in any release.
#[doc(hidden)]
pub use rows::WholeRows;
pub use rows::{DecimalMark, Quoting, Row, RowSource, Rows, TimeFormat};
#[cfg(feature = "tokio")]
pub use stream::StreamSource;
