//! What every command shares: the engine's flags, units, output, and how a failure is reported.

mod engine_flags;
mod failure;
pub mod output;
pub mod units;

pub use engine_flags::{CheckpointMode, EngineFlags, Io, RecoveryCheckpoints, cores};
pub use failure::{Failure, Result};
