//! Tests a job in a plain `#[test]`, with no threads, files or sleeps. It needs the `testing` feature.
//!
//! Write the job as a function of its sources and sinks, and give it a [`TestSource`] and a
//! [`TestSink`]. A [`TestJob`] then runs it step by step, and [`simulate`] through crashes and rescales.
//! Both run the real engine, on a simulated disk and clock.
//!
//! Connectors that have threads of their own, as the file source and sink do, cannot take part. Nor
//! can async calls that need a runtime.

pub use crate::sim::kit::{Simulated, TestJob, TestSink, TestSource, simulate};
