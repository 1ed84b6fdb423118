//! Keyed state: a log-structured store in the checkpoint's own files, with a table as its cache.
//!
//! ```text
//!            operator
//!               |
//!             Table  <------ lookups, warming ------+
//!               |                                   |
//!             flush ----> Layers (newest ... oldest) ----> compaction
//! ```
//!
//! The unit of everything is a *bucket*: all the keys that share a 32-bit hash, which is nearly always
//! one. A bucket is stored, loaded, changed and evicted whole. So only the `Table` knows the job's
//! types, and a record's frame is enough to fetch its state before any user code runs.

mod budget;
mod codec;
mod collections;
mod compaction;
mod expiry;
mod flush;
mod footprint;
#[cfg(feature = "internals")]
pub(crate) mod fuzzing;
mod heap;
mod item;
mod journal;
mod layer;
mod legacy;
mod lookups;
mod markers;
mod memory;
mod policy;
mod scrub;
mod shards;
mod store;
mod table;
#[cfg(test)]
mod tests;
mod timer_index;
mod times;
mod value;
mod warm;

pub(crate) use budget::StateBudget;
pub(crate) use codec::{ItemCodec, SkipKey, changed_key_function, skip_key, take_values};
pub use collections::{List, Map};
pub(crate) use expiry::{Lifetime, Moment, WriteTime, Written};
#[cfg(feature = "internals")]
pub use journal::Encoded;
pub(crate) use layer::LayerFiles;
pub(crate) use legacy::LegacyLoader;
pub use store::RestoreMode;
pub(crate) use store::{Restored, StateSpec, StateStore, Workload};
pub use table::{ErasedTable, Table};
#[cfg(test)]
pub(crate) use timer_index::TimerIndex;
pub(crate) use timer_index::{NextTimer, TimerIndexes};
pub(crate) use times::{KeyTimers, Times};
pub use value::StateValue;
pub(crate) use value::{Persist, Value};
