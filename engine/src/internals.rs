//! What the loom models, the benches and `resurge simulate` need.
//!
//! **Unstable.** Nothing here is covered by the promise that programs keep working.
#![allow(missing_docs)]

pub use crate::io::{Op, Outcome, Request};
pub use crate::memory::Pool;
pub use crate::metrics::Rare;
