//! Keyed state: hash tables in memory, saved by key group as chains of deltas.

mod chain;
mod checkpointer;
mod journal;
mod loader;
mod saver;
mod shards;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use checkpointer::{Saved, StateCheckpointer};
pub(crate) use table::{BeforeChange, Value};
pub use table::{Stored, Table};
