//! The restore path, in the order in which it runs.
//!
//! 1. `opening` locks the state folder, and finds the checkpoint to start from.
//! 2. `upgrade` matches its operators and types to the program's, and `trial` tries a sample.
//! 3. `leader_start` has `opening` claim the folder, recovers the sinks, and tells each task what to
//!    restore.
//! 4. `share` picks one task's part out of the manifest.
//! 5. `task` takes that task from its start to live input.
//! 6. `fetcher` reads its restored records, just ahead of their use.
//! 7. `converter` reads those that an earlier program wrote.
//!
//! Keyed state is not read here. A task only lists its layers, and `state::store::restore` goes on
//! from there while the task already runs.

mod converter;
mod fetcher;
mod leader_start;
mod opening;
#[cfg(test)]
mod races;
mod share;
mod task;
mod trial;
mod upgrade;

pub(crate) use fetcher::Fetcher;
pub use fetcher::RecoveryMode;
pub use leader_start::TaskAssignments;
pub(crate) use leader_start::{LeaderStart, RestoreSettings, TaskAssignment, take_over};
pub(crate) use opening::{Origin, real_path};
pub use share::Share;
pub(crate) use task::TaskRecovery;
pub(crate) use upgrade::Upgrade;
