//! Runs a job: places its tasks on cores, steps them, and coordinates their checkpoints.
//!
//! - `start` decides what runs where, and starts the threads.
//! - `core` is one thread that steps its tasks in turn.
//! - `task` is one step of one task.
//! - `control` is the control thread, which triggers and completes checkpoints.
//! - `supervisor` restarts a job that has failed, and keeps the `status` that its handle reads.
//!
//! The simulator drives the same cores and controller without threads.

mod config;
mod control;
mod core;
mod job;
mod messages;
mod requests;
mod start;
mod status;
mod supervisor;
mod task;
#[cfg(feature = "tokio")]
mod tokio;

pub use config::{Config, IoMode};
pub use job::{Job, Stats};
pub use messages::JobEvent;
#[cfg(any(test, feature = "simulator"))]
pub use messages::Notice;
#[cfg(feature = "testing")]
pub(crate) use messages::TaskMessage;
#[cfg(feature = "internals")]
pub use messages::{FollowerMessage, LeaderMessage};
pub(crate) use start::budget::Budget;
pub use start::platform::Platform;
pub(crate) use start::start;
#[cfg(any(test, feature = "simulator"))]
pub(crate) use {
    self::core::Core,
    self::core::spec::{CoreSpec, Plan},
    control::controller::Controller,
    control::links::JobLinks,
    control::work::Work,
    messages::{Report, Reporter, Request},
    start::layout::{Topology, lay_out},
};
