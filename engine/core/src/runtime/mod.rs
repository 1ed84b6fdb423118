//! Runs a job: places its tasks on cores, steps them, and coordinates their checkpoints.
//!
//! A start takes the state folder over and lays out a seed for each core. Threads then drive the
//! cores and the controller in a real job, and the simulator drives the same ones by hand.

mod budget;
mod config;
mod contacts;
mod controller;
mod core;
mod follower;
mod graph;
mod intake;
mod job;
mod layout;
mod leader;
mod messages;
mod platform;
mod seed;
mod snapshot;
mod start;
mod takeover;
mod task;
mod threads;
mod throttle;

pub use budget::Budget;
pub use config::{Config, IoMode};
pub use graph::{Build, Edge, Graph, HeadPlan, SinkPlan, StagePlan, Wiring};
pub use job::{Job, Stats};
pub use messages::JobEvent;
pub use platform::Platform;
pub use start::start;
pub use throttle::Throttle;
#[cfg(any(test, feature = "internals"))]
pub use {
    self::core::Core,
    contacts::Contacts,
    controller::Controller,
    layout::{Site, lay_out},
    messages::{Notice, Report, Reporter, Request},
    seed::{CoreSeed, Plan},
    takeover::take_over,
};
#[cfg(feature = "internals")]
pub use {
    messages::{Down, Up},
    takeover::Briefing,
};
