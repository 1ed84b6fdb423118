//! Channels between tasks. Bytes stay in the segment they were encoded into; only handles move.
//!
//! ```text
//! Exchange --> Output (a spill queue) --> link (a ring) --> Gate --> Consume
//! ```

mod barriers;
mod exchange;
mod feed;
mod gate;
mod gather;
mod in_flight;
mod link;
mod output;
mod remote;

pub use exchange::Exchange;
pub use feed::Consume;
pub use gate::Gate;
pub use gather::Gatherer;
pub use in_flight::{BacklogPosition, InFlight, Part, Side};
pub use link::{Receiver, RecoveryFlag, Sender, link};
pub use output::Output;
pub use remote::{Connection, Incoming, Outgoing, remote_link};
#[cfg(feature = "internals")]
pub use {barriers::Barriers, link::Message, remote::wire};
