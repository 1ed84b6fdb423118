//! What the loom models, the benches and `resurge simulate` need.
//!
//! **Unstable.** Nothing here is covered by the promise that programs keep working.

pub use crate::memory::Pool;
pub use crate::metrics::Rare;
pub use crate::sim::{Summary, simulate};
