//! Checkpoints: when to take one, what a task saves for it, and which files it keeps alive.

mod ack;
mod coordinator;
mod halt;
mod in_flight;
mod registry;
mod retention;

pub use ack::{Ack, assemble};
pub use coordinator::{
    CheckpointMode, CheckpointRequest, Coordinator, Milestone, Policy, RecoveryCheckpoints, Round,
};
pub use halt::Halt;
pub use in_flight::{InFlightSaver, InFlightStaging};
pub use retention::CheckpointStore;
