//! Runs a job: places its tasks on cores, steps them, and coordinates their checkpoints.
//!
//! [`prepare`] gives a [`Controller`] and a [`CoreSeed`] for each core. Threads drive those in a
//! real job, and the simulator drives the same ones by hand.

mod budget;
mod config;
mod controller;
mod core;
mod graph;
mod intake;
mod job;
mod messages;
mod prepare;
mod seed;
mod snapshot;
mod task;
mod threads;
mod throttle;

pub use budget::Budget;
pub use config::{Config, IoMode};
pub use graph::{Build, Edge, Graph, HeadPlan, SinkPlan, StagePlan, Wiring};
pub use job::{Job, Platform, Stats};
pub use messages::JobEvent;
pub use threads::start;
pub use throttle::Throttle;
#[cfg(any(test, feature = "internals"))]
pub use {
    self::core::Core,
    controller::{Controller, Notice},
    messages::{Report, Request},
    prepare::{Contacts, Prepared, Surroundings, prepare},
    seed::CoreSeed,
};
