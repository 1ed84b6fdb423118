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
mod look_ahead;
mod output;
mod remote;

pub(crate) use exchange::Exchange;
pub(crate) use feed::{Consume, Fetch};
pub(crate) use gate::Gate;
pub(crate) use gather::Gatherer;
pub(crate) use in_flight::Part;
pub(crate) use in_flight::{BacklogPosition, InFlight, Side};
pub(crate) use link::Sender;
pub use link::{Receiver, RecoveryFlag, link};
pub(crate) use look_ahead::LookAhead;
pub(crate) use output::Output;
pub(crate) use remote::{Connection, Incoming, Outgoing, remote_link};
#[cfg(feature = "internals")]
pub use {barriers::Barriers, link::Message, remote::wire};
