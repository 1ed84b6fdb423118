//! What runs inside a task. Its first operator, the head, takes the input, and fused operators
//! follow. Each branch ends in a tail: an exchange to another stage, or a sink's writer.

mod batch;
mod calls;
mod combiner;
mod context;
mod head;
mod keyed;
mod out;
mod poison;
mod query;
mod route;
mod side_input;
mod sink;
mod source;
mod split_clock;
mod state;
mod stateless;
mod throttle;
mod timed;
mod timers;
mod untimed;

pub(crate) use batch::Next;
pub(crate) use calls::{CallLimits, Calls, Try};
pub(crate) use combiner::{Combiner, Partial, WINDOW_LENGTH_MAX};
pub use context::{Context, TaskInfo};
pub(crate) use head::{GateOperator, Progress, SourceOperator, Unkeyed};
pub use keyed::KeySelector;
pub(crate) use keyed::{Keyed, Logic, Sealed};
pub use out::Out;
pub(crate) use out::{BatchInterrupt, Push, Tail, Visit};
pub(crate) use poison::PoisonGuard;
pub use poison::PoisonRecord;
pub(crate) use query::StateQuery;
pub(crate) use route::{RecordWriter, Route};
pub use side_input::SideInput;
pub(crate) use side_input::{
    NoReader, SavedSideInput, SideInputLatch, SideReader, SideSource, SideSpec,
};
pub(crate) use sink::{ErasedSink, SinkTail};
pub use sink::{Sink, SinkWriter};
pub(crate) use source::{ErasedSource, SourceHead};
pub use source::{Source, SourceReader, SourceStatus};
pub use split_clock::SplitClock;
pub use state::State;
pub(crate) use stateless::{Filter, FlatMap, Fork, Tee};
pub(crate) use throttle::Pacer;
pub use throttle::Throttle;
pub(crate) use timed::Timed;
pub(crate) use timers::Clocks;
pub use timers::Timers;
pub(crate) use untimed::Untimed;
