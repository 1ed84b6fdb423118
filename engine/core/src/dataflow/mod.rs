//! The public way to describe a job: sources, streams, operators and sinks.

mod aggregate;
mod builder;
mod calls;
mod changes;
mod early;
mod expiry;
mod flow;
mod inspect;
mod interval_join;
mod join;
mod keyed;
mod open_windows;
mod side_input;
mod slot;
mod stream;
mod window;

pub use calls::AsyncCalls;
pub use flow::Dataflow;
pub use inspect::{inspect, verify};
pub use keyed::KeyedStream;
pub use stream::Stream;
pub use window::{Window, Windows};
