//! The control thread: one for each process, and never pinned.
//!
//! In rank 0 it is the `leader`, which drives the `controller`. In any other process it is a
//! `follower`, which relays between its own tasks and the leader.

pub(super) mod controller;
pub(super) mod follower;
pub(super) mod leader;
pub(super) mod links;
