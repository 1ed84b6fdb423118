//! Resurge.
#![allow(dead_code, unused_imports)]
mod error;
mod ids;
mod io;
mod mailbox;
mod memory;
mod metrics;
mod record;
mod spill;
mod store;
mod sync;
#[cfg(test)]
mod testing;
