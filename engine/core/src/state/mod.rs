//! Keyed state: hash tables in memory, saved by key group as chains of deltas.

mod chain;
mod journal;
mod keeper;
mod loader;
mod saver;
mod shards;
mod table;
#[cfg(test)]
mod tests;

pub use keeper::{Keeper, Saved};
pub use table::{BeforeChange, Stored, Table, Value};
