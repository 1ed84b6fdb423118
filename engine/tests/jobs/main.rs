//! Whole jobs on real threads and files, through the public API.
#![allow(clippy::disallowed_methods, reason = "these jobs run on real threads")]

mod bad_jobs;
mod cluster;
mod event_time;
mod logs;
mod metrics;
mod recovery;
mod state;
mod stopping;
mod stored;
mod support;
