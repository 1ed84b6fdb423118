//! Loom models of the engine's own code. `scripts/checks/loom.sh` runs them.
#![cfg(all(test, resurge_loom))]

mod doorbell;
mod messages;
mod metrics;
mod notices;
mod ring;
mod segments;
mod stop;
mod support;
