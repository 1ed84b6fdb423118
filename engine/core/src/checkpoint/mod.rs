//! Checkpoints: when to take one, what a task saves for it, and which files it keeps alive.

mod ack;
mod archive;
mod coordinator;
mod flight;
mod halt;
mod opening;
#[cfg(test)]
mod races;
mod registry;

pub use ack::{Ack, assemble};
pub use archive::Archive;
pub use coordinator::{
    CheckpointMode, Coordinator, Milestone, Policy, RecoveryCheckpoints, Round, Wish,
};
pub use flight::{FlightSaver, FlightStaging};
pub use halt::Halt;
pub use opening::{Opening, Origin};
