//! What runs inside a task: a head that takes the input, a chain of fused operators, and tails.

mod context;
mod head;
mod keyed;
mod out;
mod sink;
mod source;
mod split_clock;
mod state;
mod stateless;
mod throttle;
mod timed;
mod timers;
mod times;
mod untimed;

pub use context::{Context, TaskInfo};
pub use head::{GateOperator, SourceOperator, Unkeyed};
pub use keyed::{KeySelector, Keyed, Logic, Sealed};
pub use out::{BatchInterrupt, Out, Push, Tail, Visit};
pub use sink::{ErasedSink, Sink, SinkTail, SinkWriter};
pub use source::{ErasedSource, Source, SourceHead, SourceReader, SourceStatus};
pub use split_clock::SplitClock;
pub use state::State;
pub use stateless::{FlatMap, Fork, Route};
pub use throttle::{Pacer, Throttle};
pub use timed::Timed;
pub use timers::{TimerQueue, Timers};
pub use untimed::Untimed;
