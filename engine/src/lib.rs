//! A thread-per-core stream engine with exactly-once checkpoints.
//!
//! Describe a job with a [`Dataflow`], and start it with a [`Config`]. After any crash, the same
//! program goes on from its last checkpoint, at any parallelism.
//!
//! ```
//! use resurge::connectors::{Discard, Generator};
//! use resurge::{Config, Dataflow};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let state = folder.path();
//! let flow = Dataflow::new("sums by last digit");
//! flow.source("numbers", Generator::new(1_000_000, |number| number))
//!     .key_by_value(|number| number % 10)
//!     .fold("sum", |sum: &mut u64, number| *sum += number)
//!     .sink("nowhere", Discard::new());
//! flow.start(Config::default().state_dir(state))?.wait()?;
//! # Ok::<(), resurge::Error>(())
//! ```
//!
//! # Compatibility
//!
//! A program that uses what these pages show keeps working in later releases. That leaves out the
//! `internals` feature, and the text of messages and of `Debug` output. The only other crates in
//! the API are `serde` 1, `bytemuck` 1 for [`Plain`], and with the `tokio` feature `tokio` 1 and
//! `futures-core` 0.3.
//!
//! A later release also opens the checkpoints and savepoints of this one. The job's own stored types
//! may change too: see "Changing a job" at [`Dataflow`].

/// Sources and sinks.
pub mod connectors {
    #[doc(inline)]
    pub use resurge_connectors::*;
}

#[doc(inline)]
pub use resurge_core::*;
