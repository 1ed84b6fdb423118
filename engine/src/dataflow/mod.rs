//! The public way to describe a job: sources, streams, operators and sinks.

mod flow;
mod inspect;
mod keyed;
mod slot;
mod stream;

pub use flow::Dataflow;
pub use inspect::{inspect, verify};
pub use keyed::KeyedStream;
pub use stream::Stream;
