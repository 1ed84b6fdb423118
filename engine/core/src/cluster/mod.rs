//! How a job's processes find each other, and talk outside the data path.
//!
//! Rank 0 listens, and leaves its address and a secret in the state folder. The others connect to
//! it, and each is told where the rest are. Then every core connects to every core of the other
//! processes. After that nobody listens any more.

mod listener;
mod launcher;
mod control;
mod rendezvous;
mod sent;
#[cfg(test)]
mod tests;
mod keepalive;

pub use launcher::Cluster;
pub use control::{Line, Post};
pub use rendezvous::{Meeting, Peer};
pub use sent::{sent_error, sent_result};
pub use keepalive::Watch;
#[cfg(feature = "internals")]
pub use {
    control::{frame, read_message},
    rendezvous::{Greeting, Member},
    sent::SentError,
};
