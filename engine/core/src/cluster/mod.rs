//! How a job's processes find each other, and talk outside the data path.
//!
//! Rank 0 listens, and leaves its address and a secret in the state folder. The others connect to
//! it, and each is told where the rest are. Then every core connects to every core of the other
//! processes. After that nobody listens any more.

mod control;
mod keepalive;
mod launcher;
mod listener;
mod rendezvous;
mod sent;
#[cfg(test)]
mod tests;

pub(crate) use control::{ControlConnection, ControlSender};
pub(crate) use keepalive::LinkWatcher;
pub use launcher::Cluster;
pub(crate) use rendezvous::{Peer, Rendezvous};
pub(crate) use sent::{sent_error, sent_result};
#[cfg(feature = "internals")]
pub use {
    control::{frame, read_message},
    rendezvous::{Greeting, Member},
    sent::SentError,
};
