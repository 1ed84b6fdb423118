//! Whole jobs on real threads and files, through the public API.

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
