//! Whole jobs on real threads and files, through the public API.

mod bad_jobs;
mod recovery;
mod stopping;
mod support;
