//! What the subcommands of `resurge` share: the engine's flags, units, output, signals, the
//! `/metrics` server, and how a failure is reported.

#![warn(clippy::print_stderr)]
#![warn(unreachable_pub)]

mod engine_flags;
mod failure;
pub mod interrupt;
pub mod metrics_server;
pub mod output;
pub mod units;

pub use engine_flags::{CheckpointMode, EngineFlags, Io, RecoveryCheckpoints, cores};
pub use failure::{Failure, Result};
