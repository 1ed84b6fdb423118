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
mod timed;
mod timers;
mod times;
mod untimed;

pub use context::{Context, TaskInfo};
pub use head::{Process, Pull, Unkeyed};
pub use keyed::{KeySelector, Keyed, Logic, Sealed};
pub use out::{Brake, Out, Push, Tail, Visit};
pub use sink::{Commit, Sink, SinkTail, SinkWriter};
pub use source::{Deal, Source, SourceHead, SourceReader, SourceStatus};
pub use split_clock::SplitClock;
pub use state::State;
pub use stateless::{FlatMap, Fork, Route};
pub use timed::Timed;
pub use timers::{Agenda, Timers};
pub use untimed::Untimed;
