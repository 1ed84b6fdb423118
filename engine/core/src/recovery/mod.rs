//! Restoring: which task gets what of a checkpoint, and how its records get back into a gate.

mod fetcher;
mod share;

pub use fetcher::{Fetcher, RecoveryMode};
pub use share::{RestoreMessage, Share, match_sinks, match_stages};
