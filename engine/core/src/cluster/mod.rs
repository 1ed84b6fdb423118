//! How a job's processes find each other, and talk outside the data path.
//!
//! Rank 0 listens, and leaves its address and a secret in the state folder. The others connect to
//! it, and each is told where the rest are. Then every core connects to every core of the other
//! processes. After that nobody listens any more.

mod door;
mod launcher;
mod line;
mod meeting;
mod sent;
#[cfg(test)]
mod tests;
mod watch;

pub use launcher::Cluster;
pub use line::{Line, Post};
pub use meeting::{Meeting, Peer};
pub use sent::{sent_error, sent_result};
pub use watch::Watch;
#[cfg(feature = "internals")]
pub use {
    line::{frame, read_message},
    meeting::{Greeting, Member},
    sent::SentError,
};
