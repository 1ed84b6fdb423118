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

pub use checkpointer::{Saved, StateCheckpointer};
pub use table::{BeforeChange, Stored, Table, Value};
